//! The table in which the routines for [patches](super::patch_sums) find each lane's operands, and the calls of those.

use std::mem::offset_of;

use super::arrays::{MAX_TILE_VECTORS, TileArray};
use super::gather::Gather;
use super::patch_sums::{Patch, PatchAxis};
use super::vectoriser::Vectoriser;
use crate::cpu::prefetch::ROWS_AHEAD;
use crate::loops::{VECTOR_BYTES, Val};
use gatherfuse_ir::{ExprId, Op, Prim, UnaryOp};
use gatherfuse_routines::{NEAR_BYTES, PATCH_LANES, PatchArray, PatchTable, Patches};

const _: () = assert!(MAX_TILE_VECTORS * VECTOR_BYTES + 4 * PATCH_LANES <= size_of::<PatchArray>() as i64);

/// Where a [`PatchTable`] lies among the arrays.
#[derive(Clone, Copy)]
pub(super) struct Table(i64);

impl Table {
    pub fn new(vectoriser: &Vectoriser) -> Table {
        Table(vectoriser.arrays.offset_for(size_of::<PatchTable>() as i64))
    }

    fn array(self, offset: usize, prim: Prim) -> TileArray {
        TileArray { offset: self.0 + offset as i64, prim, bytes: Prim::F32.bytes() }
    }

    fn arrays(self, first: usize) -> impl Iterator<Item = TileArray> {
        (first..).step_by(size_of::<PatchArray>()).map(move |offset| self.array(offset, Prim::F32))
    }

    pub fn positions(self, axes: &[PatchAxis]) -> impl Iterator<Item = (ExprId, TileArray)> {
        axes.iter().map(|axis| axis.position).zip(self.arrays(offset_of!(PatchTable, positions)))
    }

    pub fn weights(self) -> impl Iterator<Item = TileArray> {
        self.arrays(offset_of!(PatchTable, weights))
    }

    pub fn factors(self) -> TileArray {
        self.array(offset_of!(PatchTable, factors), Prim::F32)
    }

    pub fn choice(self) -> [TileArray; 2] {
        let [conditions, otherwise] = [offset_of!(PatchTable, conditions), offset_of!(PatchTable, otherwise)];
        [self.array(conditions, Prim::Bool), self.array(otherwise, Prim::F32)]
    }

    /// The arguments that locate `patch` for whole vectors of the tile, with no condition.
    pub fn located<'b>(self, vectoriser: &Vectoriser<'_, 'b>, patch: &Patch) -> Patches<Val<'b>> {
        let Op::Read(value) = vectoriser.exprs[patch.corner].op else { unreachable!("an element is a read") };
        let tensor = vectoriser.lowering.tensor(value);
        self.located_in(vectoriser, &patch.axes, |dim| [tensor.sizes[dim], tensor.strides[dim]])
    }

    /// The same, given the size and the stride of each axis.
    pub fn located_in<'b>(
        self,
        vectoriser: &Vectoriser<'_, 'b>,
        axes: &[PatchAxis],
        layout: impl Fn(usize) -> [Val<'b>; 2],
    ) -> Patches<Val<'b>> {
        let (b, tile, width) = (vectoriser.lowering.b, &vectoriser.tile, vectoriser.registers.width());
        let zero = b.int(0);
        let axis = |axis: usize| {
            axes.get(axis).map_or([zero; 3], |it| [b.int(it.shift), layout(it.dim)[0], layout(it.dim)[1]])
        };
        let [columns, rows, layers] = [0, 1, 2].map(axis);
        let span = |[_, size, stride]: [Val<'b>; 3]| size * stride.unary(UnaryOp::Abs).max(1);
        Patches {
            table: vectoriser.address(self.array(0, Prim::F32), tile.start) + self.0,
            lanes: (tile.end - tile.start + (width - 1)) & -width,
            axes: b.int(axes.len() as i64),
            column_shift: columns[0],
            column_size: columns[1],
            column_stride: columns[2],
            row_shift: rows[0],
            row_size: rows[1],
            row_stride: rows[2],
            layer_shift: layers[0],
            layer_size: layers[1],
            layer_stride: layers[2],
            is_near: (span(columns) + span(rows) + span(layers)).le(NEAR_BYTES).cast(Prim::I64),
            is_conditional: zero,
            origin: zero,
            exists: zero,
            ahead: zero,
            is_nested: zero,
            zero,
            results: zero,
        }
    }

    /// Those that also read it, at the current positions of the other axes.
    pub fn read<'b>(self, vectoriser: &Vectoriser<'_, 'b>, patch: &Patch) -> Patches<Val<'b>> {
        let (located, (origin, exists)) =
            (self.located(vectoriser, patch), Gather::new(vectoriser, patch.corner).row());
        Patches { origin, exists: exists.cast(Prim::I64), ahead: located.row_stride * ROWS_AHEAD, ..located }
    }
}
