//! Gives `bool` options their values, which removes the branches that a call does not take.
//!
//! ```text
//! if mirror { reflected(x) } else { x }     =>     x
//! ```

use super::rewrite::rewrite;
use crate::{Expr, Graph, Op, Scalar, SymbolId, Type, ValueId};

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
    rewrite(graph, value, (), &|rewriter, id, ()| {
        let &(_, is_set) = flags.iter().find(|&&(symbol, _)| rewriter.exprs[id].op == Op::Symbol(symbol))?;
        Some(rewriter.exprs.constant(Scalar::Bool(is_set), Type::Bool))
    });
}
