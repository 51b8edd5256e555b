//! Tensors of *records*, such as `points[n, 3]`, whose axes after the lane's are short. Where they have no gaps, the
//! lanes of a field lie a constant apart.

use super::step::{Row, VectorStep};
use crate::loops::{Permutation, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{DType, ExprId, Op, Prim, ValueId};

const MAX_FIELDS: i64 = 16;

/// The bytes of a record of `value`, if the axes after `dim` make one.
pub(super) fn record_bytes(lowering: &Lowering, value: ValueId, dim: usize) -> Option<i64> {
    let sizes = lowering.graph[value].shape[dim + 1..].iter().map(|&size| lowering.graph.exprs.as_const(size));
    let fields = sizes.map(|size| Some(size?.to_i64())).reduce(|a, b| a?.checked_mul(b?))??;
    (2..=MAX_FIELDS).contains(&fields).then(|| fields * lowering.dtype(value).bytes() as i64)
}

/// Those that a read takes one field of.
pub(super) struct Records<'b> {
    pub bytes: i64,
    pub have_no_gaps: Val<'b>,
    dtype: DType,
    /// Which field, if they are pairs of the vectors' own floats.
    of_pair: Option<i64>,
}

impl<'b> Records<'b> {
    pub fn of_read(current: &VectorStep<'_, 'b>, id: ExprId, row: &Row<'b>) -> Option<Self> {
        let (lowering, read) = (current.lowering, &current.vectoriser.exprs[id]);
        let Op::Read(value) = read.op else { return None };
        let (bytes, dtype, last) = (record_bytes(lowering, value, row.dim)?, row.tensor.dtype, read.args.len() - 1);
        let element = dtype.bytes() as i64;
        let is_pair = bytes == 2 * element && row.dim + 1 == last && lowering.prim_of(id) == current.registers.prim;
        let of_pair = lowering.graph.exprs.as_const(read.args[last]).map(|field| field.to_i64());
        let of_pair = of_pair.filter(|field| is_pair && (0..2).contains(field));
        let have_no_gaps =
            row.stride().eq(bytes) & (row.tensor.strides[last].eq(element) | lowering.b.boolean(of_pair.is_none()));
        Some(Records { bytes, have_no_gaps, dtype, of_pair })
    }

    /// A vector of the field, whose `first` lane is at that address.
    pub fn load(&self, current: &VectorStep<'_, 'b>, first: Val<'b>, prim: Prim) -> Val<'b> {
        let (b, registers) = (current.lowering.b, current.registers);
        let Some(field) = self.of_pair else {
            return registers.vector(&registers.each(|lane| b.load(self.dtype, first, lane * self.bytes).cast(prim)));
        };
        let [low, high] = [0, registers.width()]
            .map(|at| b.load_as(registers.floats(), self.dtype, first, (at - field) * self.dtype.bytes() as i64));
        low.permute(if field == 0 { Permutation::Even } else { Permutation::Odd }, high)
    }
}
