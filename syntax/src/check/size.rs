//! Bounds the size of a kernel, so that neither the checker nor a later pass can run out of stack or time.

use std::collections::HashMap;

use gatherfuse_ir::passes::inline::Inliner;
use gatherfuse_ir::{ExprId, Graph, Op, Storage, ValueId};
use proc_macro2::Span;
use syn::Result;

use super::{Checker, Operand, fail};
use crate::ast::Expr;

/// The most axes of a tensor, a statement or a reduction.
const MAX_RANK: usize = 16;

/// The most expressions inside one another, counting through calls of helpers.
const MAX_NESTING: usize = 250;

/// The longest chain of operations from an input to a value, counting through `let`s.
const MAX_DEPTH: usize = 500;

/// The most operations, once helpers and the `let`s that cannot be stored are written out.
const MAX_OPERATIONS: usize = 100_000;

#[derive(Default)]
pub(super) struct Size {
    nesting: usize,
    visits: usize,
    depths: HashMap<ExprId, usize>,
}

impl Size {
    fn depth(&mut self, graph: &Graph, id: ExprId) -> usize {
        if let Some(&depth) = self.depths.get(&id) {
            return depth;
        }
        let mut deepest = |ids: &[ExprId]| ids.iter().map(|&id| self.depth(graph, id)).max().unwrap_or(0);
        let expr = &graph.exprs[id];
        let through_let = match expr.op {
            Op::Read(value) if !graph.is_input(value) => expr.args.len() + deepest(&graph[value].definition.roots()),
            _ => 0,
        };
        // Inlined, a `let`'s chain goes on into its index. One that can be stored is, before that grows long.
        let depth = 1 + match expr.op {
            Op::Read(value) if may_store(graph, value) => deepest(&expr.args).max(through_let),
            _ => deepest(&expr.args) + through_let,
        };
        self.depths.insert(id, depth);
        depth
    }
}

/// `axes` has a place in the source for each axis.
pub(super) fn limit_rank(axes: impl IntoIterator<Item = Span>) -> Result<()> {
    match axes.into_iter().nth(MAX_RANK) {
        Some(span) => fail(span, format!("there may be {MAX_RANK} axes at most; flatten some into one")),
        None => Ok(()),
    }
}

pub(super) fn too_large<T>(span: Span) -> Result<T> {
    let problem = format!("written out in full, this kernel has over {MAX_OPERATIONS} operations");
    fail(span, format!("{problem}; use reductions, or split it in two"))
}

impl Checker<'_> {
    /// Checks `expr`, within the limits.
    pub(super) fn operand(&mut self, expr: &Expr) -> Result<Operand> {
        self.size.visits += 1;
        if self.size.visits > MAX_OPERATIONS {
            return too_large(expr.span);
        }
        if self.size.nesting == MAX_NESTING {
            let problem = format!("with its helpers written out, this nests over {MAX_NESTING} deep");
            return fail(expr.span, format!("{problem}; name a part with `let`"));
        }
        self.size.nesting += 1;
        let operand = self.unlimited_operand(expr);
        self.size.nesting -= 1;
        let operand = operand?;
        for part in if let Operand::Tuple(parts) = &operand { parts } else { std::slice::from_ref(&operand) } {
            let (Operand::Scalar(id) | Operand::Choice(_, id)) = *part else { continue };
            if self.size.depth(&self.graph, id) > MAX_DEPTH {
                let problem = format!("this ends a chain of over {MAX_DEPTH} operations");
                return fail(expr.span, format!("{problem}; use a reduction, or split the kernel in two"));
            }
        }
        Ok(operand)
    }
}

fn may_store(graph: &Graph, value: ValueId) -> bool {
    graph.storage.get(&value) != Some(&Storage::Inline) && !graph[value].shape.iter().any(|&size| graph.is_capped(size))
}

/// Whether `graph` stays within the limits when what must be inlined is: a chain of `let`s that each read the last
/// twice doubles at each step. Checks, and so the lengths of ranges, have every `let` inlined.
pub(super) fn fits(mut graph: Graph) -> bool {
    let order = graph.in_order().expect("a checked kernel is a valid graph");
    let (mut least, mut whole) = (Inliner::default(), Inliner::default());
    order.iter().filter(|&&id| may_store(&graph, id)).for_each(|&id| least.keep(id));
    let roots = Vec::from_iter(order.iter().flat_map(|&id| graph[id].definition.roots()));
    let ranges = graph.exprs.reachable(roots.clone()).into_iter().filter(|&id| graph.exprs.is_axis(id));
    let checked = Vec::from_iter(ranges.chain(graph.checks.iter().flat_map(|check| check.roots())));
    let sources = graph.needed_by(graph.values_read(checked.clone()));
    let sources = order.iter().filter(|id| sources.contains(id)).flat_map(|&id| graph[id].definition.roots());
    let checked = Vec::from_iter(sources.chain(checked));
    [(&mut least, roots), (&mut whole, checked)].into_iter().all(|(inliner, roots)| {
        roots.into_iter().all(|root| {
            let has_room = graph.exprs.reachable([root]).into_iter().all(|id| {
                inliner.expr(&mut graph, id);
                graph.exprs.count() <= MAX_OPERATIONS
            });
            let inlined = has_room.then(|| inliner.expr(&mut graph, root));
            inlined.is_some_and(|inlined| graph.exprs.depth(inlined) <= 4 * MAX_DEPTH)
        })
    })
}
