//! The walk of the passes that replace some expressions of a definition and rebuild the rest around them.
//!
//! Each expression is visited once for each context. Axes stay as they are, since limits know them by their extents.

use std::collections::HashMap;
use std::hash::Hash;

use crate::{Expr, ExprId, Exprs, Graph, ValueId};

/// Gives the replacement of an expression, or nothing to have its operands rewritten in the same context.
type Rule<'a, Context> = dyn Fn(&mut Rewriter<Context>, ExprId, Context) -> Option<ExprId> + 'a;

pub(super) struct Rewriter<'a, Context> {
    pub exprs: &'a mut Exprs,
    rule: &'a Rule<'a, Context>,
    done: HashMap<(ExprId, Context), ExprId>,
}

/// Applies `rule` to the definition of `value`, from the roots down.
pub(super) fn rewrite<Context: Copy + Eq + Hash>(
    graph: &mut Graph,
    value: ValueId,
    context: Context,
    rule: &Rule<Context>,
) {
    let definition = graph[value].definition.clone();
    let mut rewriter = Rewriter { exprs: &mut graph.exprs, rule, done: HashMap::new() };
    let definition = definition.map(|id| rewriter.rewritten(id, context));
    graph.redefine(value, graph[value].shape.clone(), definition);
}

/// The same, for one expression.
pub(super) fn rewritten<Context: Copy + Eq + Hash>(
    exprs: &mut Exprs,
    id: ExprId,
    context: Context,
    rule: &Rule<Context>,
) -> ExprId {
    Rewriter { exprs, rule, done: HashMap::new() }.rewritten(id, context)
}

impl<Context: Copy + Eq + Hash> Rewriter<'_, Context> {
    pub fn rewritten(&mut self, id: ExprId, context: Context) -> ExprId {
        if self.exprs.is_axis(id) {
            return id;
        }
        if let Some(&result) = self.done.get(&(id, context)) {
            return result;
        }
        let result = (self.rule)(self, id, context).unwrap_or_else(|| {
            let Expr { op, args, ty } = self.exprs[id].clone();
            let args = args.into_iter().map(|arg| self.rewritten(arg, context)).collect();
            self.exprs.make(op, args, ty)
        });
        self.done.insert((id, context), result);
        result
    }
}
