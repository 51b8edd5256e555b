//! The walk over expressions that the vectorised schedules share.

use std::collections::BTreeSet;

use gatherfuse_ir::{BinaryOp, ExprId, Exprs, Op};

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

/// An index as a base plus a constant, which is at most `limit` in size. It looks only into what `is_open`.
pub fn base_and_step(exprs: &Exprs, index: ExprId, limit: i64, is_open: &dyn Fn(ExprId) -> bool) -> (ExprId, i64) {
    if let (Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), &[base, step]) = (exprs[index].op, &exprs[index].args[..])
        && let Some(step) = exprs.as_const(step).map(|step| step.to_i64())
        && (-limit..=limit).contains(&step)
        && is_open(index)
    {
        let (base, before) = base_and_step(exprs, base, limit - step.abs(), is_open);
        return (base, before + if op == BinaryOp::Add { step } else { -step });
    }
    (index, 0)
}
