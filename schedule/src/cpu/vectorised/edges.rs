//! Vectors that cross the end of a row, as at a stencil's border. In a tensor with no gaps they run on into the next row,
//! so they are loaded whole and masked.

use super::step::Row;
use super::vectoriser::Vectoriser;
use crate::loops::{VECTOR_BYTES, Val};
use gatherfuse_ir::DType;

/// Some neighbouring vectors along a row.
pub(super) struct Edge<'b> {
    /// Whether all their lanes lie within the tensor.
    pub is_readable: Val<'b>,
    dtype: DType,
    address: Val<'b>,
    /// Where the masks are that drop the lanes before the row, and those after it.
    masks: [Val<'b>; 2],
}

impl<'b> Edge<'b> {
    /// So many `vectors`, at most a block, from the lane's position `first`. They lie at `address`, which holds zeros
    /// if the row is out of range.
    pub fn new(
        vectoriser: &Vectoriser<'_, 'b>,
        row: &Row<'b>,
        (first, address): (Val<'b>, Val<'b>),
        vectors: i64,
    ) -> Self {
        let (b, registers, tensor) = (vectoriser.lowering.b, vectoriser.registers, &row.tensor);
        let (length, bytes) = (vectors * registers.width(), tensor.dtype.bytes() as i64);
        let (mut is_dense, mut span) = (row.stride().eq(bytes), b.int(bytes));
        for (&size, &stride) in tensor.sizes.iter().zip(&tensor.strides).rev() {
            (is_dense, span) = (is_dense & (size.eq(1) | stride.eq(span)), span * size);
        }
        let at = (first + row.shift).max(-length).min(row.size);
        let (start, end) = ((b.int(0) - at).max(0), (row.size - at).min(length));
        let starts = tensor.address..tensor.address + is_dense.select(span - (length * bytes - 1), 0);
        Edge {
            is_readable: address.within(starts.start, starts.end) | (is_dense & !row.is_inside),
            dtype: tensor.dtype,
            address,
            masks: vectoriser.arrays.masks(start * registers.prim.bytes()..end * registers.prim.bytes()),
        }
    }

    /// Zero outside the row.
    pub fn load(&self, vectoriser: &Vectoriser<'_, 'b>, vector: i64) -> Val<'b> {
        let (b, floats) = (vectoriser.lowering.b, vectoriser.registers.floats());
        let mask =
            |address| b.load_as(floats.condition(), floats.condition().prim.dtype(), address, vector * VECTOR_BYTES);
        let lanes = b.load_as(floats, self.dtype, self.address, vector * floats.width() * self.dtype.bytes() as i64);
        lanes.masked(mask(self.masks[0]) & mask(self.masks[1]))
    }
}
