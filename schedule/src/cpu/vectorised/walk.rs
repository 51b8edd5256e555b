//! The walk over expressions that the vectorised schedules share.

use std::collections::BTreeSet;

use gatherfuse_ir::{ExprId, Exprs};

/// The outermost expressions under `roots` that pass `test`, users first. Only those that `is_open` admits are seen.
pub fn outermost(
    exprs: &Exprs,
    roots: &[ExprId],
    is_open: impl Fn(ExprId) -> bool,
    test: impl Fn(ExprId) -> bool,
) -> Vec<ExprId> {
    let (mut pending, mut found) = (BTreeSet::from_iter(roots.iter().copied()), vec![]);
    while let Some(id) = pending.pop_last() {
        match is_open(id) {
            true if test(id) => found.push(id),
            true => pending.extend(&exprs[id].args),
            false => {}
        }
    }
    found
}
