//! Gives `bool` options their values, which removes the branches that a call does not take.
//!
//! ```text
//! if mirror { reflected(x) } else { x }     =>     x
//! ```

use std::collections::HashMap;

use crate::{Expr, ExprId, Exprs, Graph, Op, Scalar, SymbolId, Type, ValueId};

/// No more are fixed, so that variants stay few.
const MAX_FLAGS: usize = 4;

/// The first few `bool` options that `values` use.
pub fn flags(graph: &Graph, values: impl IntoIterator<Item = ValueId>) -> Vec<SymbolId> {
    let used = graph.exprs.reachable(values.into_iter().flat_map(|value| graph[value].definition.roots()));
    let flag = |id| match graph.exprs[id] {
        Expr { op: Op::Symbol(symbol), ty: Type::Bool, .. } => Some(symbol),
        _ => None,
    };
    used.into_iter().filter_map(flag).take(MAX_FLAGS).collect()
}

pub fn fix(graph: &mut Graph, value: ValueId, flags: &[(SymbolId, bool)]) {
    let constant = |&(symbol, is_set)| (graph.symbol(symbol), graph.exprs.constant(Scalar::Bool(is_set), Type::Bool));
    let mut done = flags.iter().map(constant).collect();
    let definition = graph[value].definition.clone().map(|id| fixed(&mut graph.exprs, id, &mut done));
    graph.redefine(value, graph[value].shape.clone(), definition);
}

/// Axes stay as they are, since limits know them by their extents.
fn fixed(exprs: &mut Exprs, id: ExprId, done: &mut HashMap<ExprId, ExprId>) -> ExprId {
    if let Some(&result) = done.get(&id) {
        return result;
    }
    if exprs.is_axis(id) {
        return id;
    }
    let Expr { op, args, ty } = exprs[id].clone();
    let args = args.into_iter().map(|arg| fixed(exprs, arg, done)).collect();
    let result = exprs.make(op, args, ty);
    done.insert(id, result);
    result
}
