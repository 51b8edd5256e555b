//! A block of positions along the pass-through axis, held in a few vector registers.

use crate::loops::{Builder, Ty, Val};
use gatherfuse_ir::{DType, Prim};

/// Half of x86-64's vector registers; the rest hold weights and loads.
const MAX_VECTORS: i64 = 8;

/// How data places bins on a plane.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cover {
    /// So few that staging the plane is most of the work.
    Thin,
    Dense,
}

/// The widest block that an axis of `size` fills. So few classes keep the variants few.
///
/// A plane that is read thinly gets a narrow one, in which it is staged within the second-level cache. One with very
/// few channels is staged only if it is covered densely: else strips of single lanes are faster.
pub(crate) fn lane_count(prim: Prim, size: i64, cover: Option<Cover>) -> i64 {
    let widest = (cover != Some(Cover::Thin)).then_some(MAX_VECTORS * Ty::vector(prim).width());
    let fewest = (cover == Some(Cover::Dense)).then_some(size.clamp(1, 4));
    widest.into_iter().chain([8]).chain(fewest).find(|&count| count <= size).unwrap_or(1)
}

/// The longest run of lanes that divides an axis of `size`, if it is longer than a block. A scatter whose taps lie evenly
/// takes that many where they adjoin, and so reads whole lines in their order.
pub(crate) fn run_length(prim: Prim, size: i64) -> Option<i64> {
    [8, 2]
        .map(|blocks| blocks * MAX_VECTORS * Ty::vector(prim).width())
        .into_iter()
        .find(|run| size > 0 && size % run == 0)
}

#[derive(Clone, Copy)]
pub(super) struct Lanes<'b> {
    pub b: &'b Builder,
    pub prim: Prim,
    /// In the registers, and in a buffer.
    pub count: i64,
    /// Of the axis. The last of those is repeated in any others.
    pub filled: i64,
}

impl<'b> Lanes<'b> {
    pub fn new(b: &'b Builder, prim: Prim, filled: i64) -> Self {
        let width = if filled > 1 { Ty::vector(prim).width() } else { 1 };
        Lanes { b, prim, count: (filled + width - 1) / width * width, filled }
    }

    /// Whether they are whole vectors of a tensor in which they adjoin.
    pub fn are_whole(self) -> bool {
        self.count > 1 && self.filled == self.count
    }

    /// The position that `lane` holds, from the block's first.
    pub fn position(self, lane: Val<'b>) -> Val<'b> {
        if self.filled < self.count { lane.min(self.filled - 1) } else { lane }
    }

    /// The type of one register.
    pub fn ty(self) -> Ty {
        Ty { prim: self.prim, is_vector: self.count > 1 }
    }

    /// The type of a full register, which with a single lane runs along some other axis.
    pub fn vector(self) -> Ty {
        Ty::vector(self.prim)
    }

    /// The lanes in one register.
    pub fn width(self) -> i64 {
        self.ty().width()
    }

    pub fn bytes(self) -> i64 {
        self.count * self.prim.bytes()
    }

    pub fn one(self) -> Val<'b> {
        self.b.int(1).cast(self.prim)
    }

    /// As many of them as registers hold.
    pub fn block(self) -> Self {
        Lanes::new(self.b, self.prim, self.filled.min(MAX_VECTORS * self.width()))
    }

    /// Whether they are a [run](run_length) of several blocks.
    pub fn is_run(self) -> bool {
        self.count > self.block().count
    }

    /// The first lane of each register.
    pub fn registers(self) -> impl Iterator<Item = i64> {
        (0..self.count).step_by(self.width() as usize)
    }

    /// Whether vectors of `dtype` convert to and from these lanes.
    pub fn converts(self, dtype: DType) -> bool {
        Prim::loaded_from(dtype) == self.prim
    }

    /// The register that starts at `lane`, from consecutive elements.
    pub fn load_register(self, dtype: DType, address: Val<'b>, lane: i64) -> Val<'b> {
        self.b.load_as(self.ty(), dtype, address, lane * dtype.bytes() as i64)
    }

    pub fn store_register(self, dtype: DType, address: Val<'b>, lane: i64, value: Val<'b>) {
        self.b.store(dtype, address, lane * dtype.bytes() as i64, value);
    }

    pub fn load(self, address: Val<'b>) -> Vec<Val<'b>> {
        self.registers().map(|lane| self.load_register(self.prim.dtype(), address, lane)).collect()
    }

    pub fn store(self, address: Val<'b>, values: impl IntoIterator<Item = Val<'b>>) {
        self.registers()
            .zip(values)
            .for_each(|(lane, value)| self.store_register(self.prim.dtype(), address, lane, value));
    }

    /// How many tasks share an axis of `size`: one for each whole block.
    pub fn tasks(self, size: Val<'b>) -> Val<'b> {
        size / self.filled
    }

    /// Gives `body` the first lane of each block of one task.
    ///
    /// The last task also takes the remainder, as a whole block moved back over its first one. It writes some results
    /// twice, with the same bits, and in return no loop ever needs a mask.
    pub fn for_blocks(self, task: Val<'b>, size: Val<'b>, body: impl FnOnce(Val<'b>, Val<'b>)) {
        let start = task * self.filled;
        let end = (task + 1).eq(self.tasks(size)).select(size, start + self.filled);
        self.b.for_step(start..end, self.filled, |first| {
            body(first.min(size - self.filled).named("lane"), first.gt(start))
        });
    }
}
