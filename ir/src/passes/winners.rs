//! Turns what is computed from the result of a search into what the search could carry along, step by step.
//!
//! ```text
//! offset(argmax(i => x[i]))     =>     at each step that wins, keep offset(i)
//! ```
//!
//! That repays where the steps are shared by many searches, which each end somewhere else.

use super::rewrite::rewritten;
use crate::{BinaryOp, ExprId, Exprs, Op};

/// An expression as a function of the step at which a search ends.
#[derive(Clone, Copy, Debug)]
pub struct Winner {
    pub search: ExprId,
    /// The expression if the search's axis is at that step, and if it has no steps.
    pub at_step: ExprId,
    pub if_empty: ExprId,
}

/// Of the first search under `id` that depends on `lane`, if there is one and it lies in no other reduction.
pub fn winner(exprs: &mut Exprs, id: ExprId, lane: ExprId) -> Option<Winner> {
    let is_search = |part| exprs.as_reduction(part).is_some_and(|(reduction, ..)| reduction.is_search());
    let search = exprs.reachable([id]).into_iter().find(|&part| is_search(part) && exprs.depends_on(part, lane))?;
    let axis = exprs[search].args[0];
    // Inlining may have given each use of the search axes of its own.
    let id = rewritten(exprs, id, (), &|rewriter, part, ()| rewriter.exprs.are_alike(part, search).then_some(search));
    let is_free = exprs.free_axes(search).iter().all(|&other| exprs.depends_on(id, other));
    // An axis that is used elsewhere would be captured.
    let without = replaced(exprs, id, search, None);
    (is_free && !exprs.reachable([without]).contains(&axis)).then(|| Winner {
        search,
        at_step: replaced(exprs, id, search, Some(axis)),
        if_empty: without,
    })
}

/// `id` with `axis` for the result of `search`, or with -1.
fn replaced(exprs: &mut Exprs, id: ExprId, search: ExprId, axis: Option<ExprId>) -> ExprId {
    let result = axis.unwrap_or_else(|| exprs.int(-1));
    rewritten(exprs, id, (), &|rewriter, part, ()| {
        let exprs = &mut *rewriter.exprs;
        let is_in_range = match (exprs[part].op, exprs[part].args.as_slice()) {
            (Op::Binary(BinaryOp::Le), &[zero, at]) => at == search && exprs.is_zero(zero),
            (Op::Binary(BinaryOp::Lt), &[at, end]) => at == search && end == exprs.extent(exprs[search].args[0]),
            _ => false,
        };
        if is_in_range && axis.is_some() { Some(exprs.always()) } else { (part == search).then_some(result) }
    })
}
