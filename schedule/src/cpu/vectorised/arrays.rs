//! The scratch memory of a task's vector loops: arrays, each with a value for every element of a tile.

use std::cell::Cell;
use std::ops::Range;

use super::blocked::BLOCK_VECTORS;
use crate::cpu::clear;
use crate::loops::{Builder, IntoVal, Ty, VECTOR_BYTES, Val};
use gatherfuse_ir::Prim;

/// A few arrays of this length stay in the first-level cache.
pub(super) const MAX_TILE_VECTORS: i64 = 128;
/// So that one position of each array falls in a different set of the cache.
const GAP_BYTES: i64 = 64;
pub(super) const BLOCK_BYTES: i64 = BLOCK_VECTORS * VECTOR_BYTES;

#[derive(Clone, Copy)]
pub(super) struct TileArray {
    pub offset: i64,
    pub prim: Prim,
    /// Of one element. A condition takes a lane of a mask.
    pub bytes: i64,
}

pub struct TileArrays<'b> {
    b: &'b Builder,
    /// It starts with a tile's worth of zeros, and then a block's worth of true masks and one of false ones.
    pub address: Val<'b>,
    bytes: Cell<i64>,
}

impl<'b> TileArrays<'b> {
    /// No other scratch memory may be reserved until these are.
    pub fn new(b: &'b Builder) -> Self {
        let (address, bytes) = (b.scratch(b.int(0)).named("arrays"), MAX_TILE_VECTORS * VECTOR_BYTES);
        clear(b, address, b.int(bytes));
        let ones = (-1).like(b.zero(Ty::vector(Prim::F32).condition()));
        for vector in 0..2 * BLOCK_VECTORS {
            let mask = if vector < BLOCK_VECTORS { ones } else { b.zero(ones.ty()) };
            b.store(Prim::I32.dtype(), address, bytes + vector * VECTOR_BYTES, mask);
        }
        TileArrays { b, address, bytes: (bytes + 2 * BLOCK_BYTES + GAP_BYTES).into() }
    }

    pub fn ones(&self) -> Val<'b> {
        self.address + MAX_TILE_VECTORS * VECTOR_BYTES
    }

    /// The addresses of two blocks of masks, which are both true for just some `bytes` of the block.
    pub fn masks(&self, bytes: Range<Val<'b>>) -> [Val<'b>; 2] {
        [self.ones() - bytes.start, (self.ones() + BLOCK_BYTES) - bytes.end]
    }

    /// The first gap, where what is written is lost.
    pub fn sink(&self) -> Val<'b> {
        self.ones() + 2 * BLOCK_BYTES
    }

    /// An array of `prim`, in a loop whose vectors hold `lanes`.
    pub(super) fn add(&self, prim: Prim, lanes: Prim) -> TileArray {
        let bytes = if prim == Prim::Bool { lanes } else { prim }.bytes();
        let length = MAX_TILE_VECTORS * Ty::vector(lanes).width() * bytes + GAP_BYTES;
        TileArray { offset: self.bytes.replace(self.bytes.get() + length), prim, bytes }
    }

    /// The address of so many more `bytes`.
    pub(super) fn take(&self, bytes: i64) -> Val<'b> {
        self.address + self.offset_for(bytes)
    }

    /// The same, as an offset.
    pub(super) fn offset_for(&self, bytes: i64) -> i64 {
        self.bytes.replace(self.bytes.get() + bytes + GAP_BYTES)
    }

    /// Asks for the memory of all arrays, once they are known.
    pub fn reserve(self) {
        self.b.scratch(self.b.int(self.bytes.get()));
    }
}
