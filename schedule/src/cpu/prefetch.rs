//! Asks ahead for what no cache can foresee: the rows that data chooses, as in `x[columns[starts[r] + e], d]`, and short
//! pieces that lie far apart.

use crate::loops::{Builder, LINE_BYTES, Val};
use crate::lower::{Lowering, Tensor};
use gatherfuse_ir::{ExprId, Op, Term};

/// The steps that cover the latency of memory.
const DISTANCE: i64 = 16;
/// Points that data places mostly move down a plane, and stray by fewer rows than this.
pub(super) const ROWS_AHEAD: i64 = 12;
/// The lines of a smaller tensor arrive soon enough.
const CACHED_BYTES: i64 = 4 << 20;

pub(super) fn is_large<'b>(b: &'b Builder, tensor: &Tensor<'b>) -> Val<'b> {
    b.product(tensor.sizes.clone()).gt(CACHED_BYTES / tensor.dtype.bytes() as i64)
}

/// If `index` is read from a tensor along `axis`, prefetches `bytes` from the `address` that a later step will have.
/// Tells whether it does.
///
/// The axis must be ragged. Every index that depends on such an axis is tested, so it may be taken past its end, where
/// it finds the start of the next range.
pub(super) fn prefetch<'b>(
    lowering: &Lowering<'b>,
    index: &[ExprId],
    axis: ExprId,
    bytes: Val<'b>,
    address: impl FnOnce() -> Val<'b>,
) -> bool {
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let moving = Vec::from_iter(exprs.reachable(index.to_vec()).into_iter().filter(|&id| exprs.depends_on(id, axis)));
    let has = |test: fn(Op) -> bool| moving.iter().any(|&id| test(exprs[id].op));
    if exprs.is_uniform(exprs.extent(axis))
        || !has(|op| matches!(op, Op::Read(_)))
        || has(|op| matches!(op, Op::Reduce(_)))
    {
        return false;
    }
    lowering.scoped(|| {
        lowering.bind(axis, lowering.value(axis) + DISTANCE);
        let start = address();
        match bytes.as_const() {
            Some(bytes) => (0..bytes.to_i64()).step_by(LINE_BYTES as usize).for_each(|at| b.prefetch(start + at)),
            None => b.for_brief(b.int(LINE_BYTES), |line| b.prefetch(line), || start..start + bytes),
        }
    });
    true
}

/// At a point of a scatter's walk, prefetches the same point of a later piece, in each tensor that is read in pieces: one in
/// which the slice's axis lies between two that are `walked`, as in `grad[k, c, p]` for one `c`.
pub(super) fn prefetch_pieces(lowering: &Lowering, terms: &[Term], walked: &[ExprId]) {
    const PIECES_AHEAD: i64 = 4;
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let roots = terms.iter().flat_map(|term| term.index.iter().copied().chain([term.guard, term.value]));
    for id in exprs.reachable(roots) {
        let (Op::Read(value), index) = (exprs[id].op, &exprs[id].args) else { continue };
        let Some(fixed) = index.iter().rposition(|axis| !walked.contains(axis)) else { continue };
        let Some(outer) = index[..fixed].iter().rposition(|axis| walked.contains(axis)) else { continue };
        if fixed + 1 < index.len()
            && index.iter().all(|axis| terms[0].domain.contains(axis))
            && !lowering.is_list(value)
        {
            let (tensor, index) = (lowering.tensor(value), lowering.values(index));
            let starts_line = (index[index.len() - 1] & (LINE_BYTES / tensor.dtype.bytes() as i64 - 1)).eq(0);
            let ahead = Tensor { address: tensor.address + tensor.strides[outer] * PIECES_AHEAD, ..tensor };
            b.when(starts_line, || b.prefetch(ahead.element(&index)));
        }
    }
}
