//! Writes out short reductions of constant length, in their order, so that each tap is an expression of its own.
//!
//! A schedule can then keep what a tap's channels share, and reductions that lay under several taps become siblings.
//!
//! ```text
//! sum(a in 0..2 => w(a) * x[c, at + a])     =>     0 + w(0) * x[c, at] + w(1) * x[c, at + 1]
//! ```

use std::collections::HashMap;

use super::rewrite::{Rewriter, rewrite, rewritten};
use crate::{BinaryOp, Definition, Expr, ExprId, Exprs, Graph, Scalar, Term, ValueId};

/// Loops of at most this constant length are unrolled...
pub const MAX_UNROLLED: i64 = Exprs::MAX_SHORT;
/// ...unless the enclosing unrolled loops would make more than this many copies.
pub const MAX_COPIES: i64 = 16;

pub fn unroll(graph: &mut Graph, value: ValueId) {
    rewrite(graph, value, 1, &unrolled);
}

/// Gives each step of the short axes that end the domain of a scatter's term a term of its own.
pub fn unroll_terms(graph: &mut Graph, value: ValueId) {
    let whole = graph[value].definition.clone();
    let Some((terms, _)) = whole.scattered() else { return };
    let terms = terms.iter().cloned().flat_map(|term| {
        let (mut copies, exprs) = (vec![term], &mut graph.exprs);
        while let Some(&axis) = copies[0].domain.last()
            && let Some(steps) = steps(exprs, axis, Definition::Scatter(copies.clone()).roots())
            && steps * copies.len() as i64 <= MAX_COPIES
        {
            let pairs = (0..steps).flat_map(|step| copies.iter().map(move |term| (step, term)));
            let fixed = pairs.map(|(step, Term { domain, index, guard, value })| {
                let step = exprs.int(step);
                let mut at = |id| exprs.substitute(id, &[axis], &[step]);
                let (domain, index) =
                    (domain[..domain.len() - 1].to_vec(), index.iter().copied().map(&mut at).collect());
                Term { domain, index, guard: at(*guard), value: at(*value) }
            });
            copies = fixed.collect();
        }
        copies
    });
    let definition = whole.with_terms(terms.collect());
    graph.redefine(value, graph[value].shape.clone(), definition);
}

/// The terms of `id` written out, if it is a short reduction. The loops around it have made so many `copies` of it.
fn unrolled(rewriter: &mut Rewriter<i64>, id: ExprId, copies: i64) -> Option<ExprId> {
    let (op, steps) = short(rewriter.exprs, id).filter(|(_, steps)| steps * copies <= MAX_COPIES)?;
    let Expr { args, ty, .. } = rewriter.exprs[id].clone();
    let start = (op == BinaryOp::Add).then(|| rewriter.exprs.zero(ty));
    // What all steps share is not copied.
    let exprs = &*rewriter.exprs;
    let is_shared = |&part: &ExprId| exprs.free_axes(part).iter().all(|&axis| exprs.depends_on(id, axis));
    let inner = exprs.reachable([args[1]]).into_iter().filter(|&part| short(exprs, part).is_some());
    let shared = Vec::from_iter(inner.filter(is_shared));
    let shared: HashMap<_, _> = shared.into_iter().map(|part| (part, rewriter.rewritten(part, copies))).collect();
    let body = rewritten(rewriter.exprs, args[1], (), &|_, part, ()| shared.get(&part).copied());
    (0..steps).fold(start, |total, step| {
        let step = rewriter.exprs.int(step);
        let term = rewriter.exprs.substitute(body, &args[..1], &[step]);
        let term = rewriter.rewritten(term, copies * steps);
        Some(total.map_or(term, |total| rewriter.exprs.binary(op, total, term)))
    })
}

/// The operation and the steps of a short reduction.
fn short(exprs: &Exprs, id: ExprId) -> Option<(BinaryOp, i64)> {
    let (reduction, axis, body) = exprs.as_reduction(id)?;
    Some((reduction.operator()?, steps(exprs, axis, vec![body])?))
}

/// The length of `axis`, if it is short and no range under `roots` depends on it.
fn steps(exprs: &Exprs, axis: ExprId, roots: Vec<ExprId>) -> Option<i64> {
    let Scalar::I64(steps @ 1..=MAX_UNROLLED) = exprs.as_const(exprs.extent(axis))? else { return None };
    let is_ragged = |other| other != axis && exprs.is_axis(other) && exprs.depends_on(other, axis);
    (!exprs.reachable(roots).into_iter().any(is_ragged)).then_some(steps)
}
