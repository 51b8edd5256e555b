//! Asks ahead for the rows that data chooses, as in `x[columns[starts[r] + e], d]`, which no cache can foresee.

use crate::loops::{LINE_BYTES, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Op};

/// The steps that cover the latency of memory.
const DISTANCE: i64 = 16;

/// If `index` is read from a tensor along `axis`, prefetches `bytes` from the `address` that a later step will have.
///
/// The axis must be ragged. Every index that depends on such an axis is tested, so it may be taken past its end, where
/// it finds the start of the next range.
pub(super) fn prefetch<'b>(
    lowering: &Lowering<'b>,
    index: &[ExprId],
    axis: ExprId,
    bytes: Val<'b>,
    address: impl FnOnce() -> Val<'b>,
) {
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let moving = Vec::from_iter(exprs.reachable(index.to_vec()).into_iter().filter(|&id| exprs.depends_on(id, axis)));
    let has = |test: fn(Op) -> bool| moving.iter().any(|&id| test(exprs[id].op));
    if exprs.is_uniform(exprs.extent(axis))
        || !has(|op| matches!(op, Op::Read(_)))
        || has(|op| matches!(op, Op::Reduce(_)))
    {
        return;
    }
    lowering.scoped(|| {
        lowering.bind(axis, lowering.value(axis) + DISTANCE);
        let start = address();
        match bytes.as_const() {
            Some(bytes) => (0..bytes.to_i64()).step_by(LINE_BYTES as usize).for_each(|at| b.prefetch(start + at)),
            None => b.for_brief(b.int(LINE_BYTES), |line| b.prefetch(line), || start..start + bytes),
        }
    });
}
