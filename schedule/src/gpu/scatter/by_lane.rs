//! A warp owns a *run* of 8 pixels of the tile, and each of its threads a vector of lanes, so that all take the same taps.
//!
//! The bins that tap the tile are taken 32 at a time, in order. Their dense factors pass through shared memory: a thread
//! writes some lanes of one bin, and then reads its own lanes of each bin that taps its run. The sums go out the same way.

use super::batch::Batch;
use super::{MAX_COSTLY_LANES, Owned, Sums, THREADS};
use crate::gpu::warp::{ballot, for_ones, has_bit, rank, running_sum, shuffle, warp};
use crate::gpu::{WARP, divide, narrow, wide};
use crate::loops::{Builder, Cell, MaskOp, Ty, VECTOR_BYTES, Val};
use gatherfuse_ir::Prim;
use gatherfuse_ir::passes::taps::TapForm;

const RUN: i64 = 8;
const WARPS: i64 = THREADS / WARP;
/// Of the stage. With a vector to spare, neighbouring rows start in different banks.
const ROW_BYTES: i64 = (WARP + 1) * VECTOR_BYTES;

pub(crate) fn lanes_of_a_warp(prim: Prim) -> i64 {
    WARP * Ty::vector(prim).width()
}

/// The sides of a tile, which has a run for each warp. The form has several groups.
pub(super) fn sides(form: &TapForm) -> &'static [i64] {
    [&[8, RUN][..], &[2, 4, RUN]][form.groups.len() - 2]
}

pub(super) struct Runs<'a, 'b> {
    owned: &'a Owned<'a, 'b>,
    /// For each pixel of the run, those of the thread's lanes.
    sums: Vec<Vec<Cell<'b>>>,
    /// A row of all the block's lanes for each thread of a warp.
    stage: Val<'b>,
}

/// One of the bins of a batch: its item's slot, and its number in each group.
struct Bin<'b> {
    slot: Val<'b>,
    numbers: Vec<Val<'b>>,
}

impl<'a, 'b> Runs<'a, 'b> {
    pub fn new(owned: &'a Owned<'a, 'b>) -> Self {
        let Owned { b, prim, .. } = *owned;
        let lanes = || (0..Ty::vector(prim).width()).map(|_| b.cell(b.zero(prim))).collect();
        Runs { owned, sums: (0..RUN).map(|_| lanes()).collect(), stage: b.shared(b.int(WARP * ROW_BYTES)) }
    }

    /// The lanes that each warp moves between the stage and a tensor, and the first of this warp's.
    fn share(&self) -> (i64, Val<'b>) {
        let count = lanes_of_a_warp(self.owned.prim) / WARPS;
        (count, warp(self.owned.b) * count)
    }

    fn own_lane(&self) -> Val<'b> {
        rank(self.owned.b) * Ty::vector(self.owned.prim).width()
    }

    fn store(&self, row: Val<'b>, lane: Val<'b>, values: &[Val<'b>]) {
        let (&Owned { b, prim, .. }, ty) = (self.owned, Ty::vector(self.owned.prim));
        for (vector, values) in (0..).zip(values.chunks(ty.width() as usize)) {
            let first = self.stage + lane * prim.bytes() + row * ROW_BYTES;
            b.store(prim.dtype(), first, vector * VECTOR_BYTES, Val::pack(values, ty));
        }
    }

    fn load(&self, row: Val<'b>, lane: Val<'b>, count: i64) -> Vec<Val<'b>> {
        let (&Owned { b, prim, .. }, ty) = (self.owned, Ty::vector(self.owned.prim));
        let first = self.stage + lane * prim.bytes() + row * ROW_BYTES;
        let vectors = (0..count / ty.width()).map(|vector| b.load_as(ty, prim.dtype(), first, vector * VECTOR_BYTES));
        vectors.flat_map(|vector| (0..ty.width()).map(move |lane| vector.extract(lane))).collect()
    }

    /// Puts the dense factor of this thread's `bin` in the stage, for its warp's share of the lanes.
    fn stage(&self, batch: &Batch<'_, 'b>, bin: &Bin<'b>) {
        let (b, firsts, (count, first)) = (self.owned.b, batch.enter(bin.slot), self.share());
        let at_once = if batch.items.dense_tensor().is_some() { count } else { MAX_COSTLY_LANES };
        b.for_step(first..first + count, at_once, |lane| {
            batch.with_dense(self.owned.first_lane + wide(lane), at_once, |dense| {
                self.store(rank(b), lane, &dense(&firsts, &bin.numbers))
            })
        });
    }

    /// Adds each staged bin that taps this warp's run. A thread's `bin` counts if it `is_new`.
    fn add_staged(&self, batch: &Batch<'_, 'b>, Bin { slot, numbers }: Bin<'b>, is_new: Val<'b>) {
        let (&Owned { b, prim, .. }, last) = (self.owned, numbers.len() - 1);
        let run = self.owned.pixel(warp(b) * RUN);
        let taps = |group: usize, position| has_bit(b, b.load_i32(batch.mask(slot, group, position)), numbers[group]);
        let bits = (0..RUN as i32).map(|pixel| taps(last, b.int32(pixel)).select(b.int32(1 << pixel), 0));
        let (pixels, outer) = (bits.fold(b.int32(0), |all, bit| all | bit), b.cell(b.zero(prim)));
        let is_added = is_new & b.all((0..last).map(|group| taps(group, run[group]))) & pixels.ne(0);
        b.when_unhoisted(is_added, || {
            let weight = |group: usize| b.load(prim.dtype(), batch.weight(slot, group, numbers[group], run[group]), 0);
            outer.set((0..last).map(weight).reduce(|outer, inner| outer * inner).expect("there are several groups"));
        });
        let own = [pixels, outer.get(), batch.weight(slot, last, numbers[last], b.int32(0))];
        b.barrier();
        for_ones(b, ballot(b, is_added), |source| {
            let [pixels, outer, weights] = own.map(|value| shuffle(b, value, source));
            let incoming = self.load(source, self.own_lane(), self.sums[0].len() as i64);
            for (pixel, sums) in (0..).zip(&self.sums) {
                b.when((pixels & (1 << pixel)).ne(0), || {
                    let weight = outer * b.load(prim.dtype(), weights, pixel * prim.bytes());
                    sums.iter().zip(&incoming).for_each(|(sum, &incoming)| sum.update(|sum| weight * incoming + sum));
                });
            }
        });
        b.barrier();
    }
}

/// The number of bins from the first in `mask` to the last.
fn span<'b>(b: &'b Builder, mask: Val<'b>) -> Val<'b> {
    mask.eq(0).select(b.int32(0), b.mask(MaskOp::HighestOne, &[mask]) - b.mask(MaskOp::LowestOne, &[mask]) + 1)
}

impl<'b> Sums<'b> for Runs<'_, 'b> {
    fn add(&self, batch: &Batch<'_, 'b>, slots: Val<'b>) {
        // In each warp, a thread counts the bins of one slot.
        let (b, own_slot) = (self.owned.b, rank(self.owned.b).min(slots - 1));
        let tapping = self.owned.sides.iter().enumerate().map(|(group, &side)| {
            (0..side as i32).fold(b.int32(0), |all, at| all | b.load_i32(batch.mask(own_slot, group, b.int32(at))))
        });
        let tapping = Vec::from_iter(tapping);
        let count = tapping.iter().fold(rank(b).lt(slots).cast(Prim::I32), |count, &mask| count * span(b, mask));
        let end = running_sum(b, count);
        let total = shuffle(b, end, WARP - 1);
        b.for_step(b.int32(0)..total, WARP, |first| {
            let at = (first + rank(b)).min(total - 1);
            let slot = (0..WARP.ilog2()).rev().map(|log| 1 << log).fold(b.int32(0), |slot, step: i64| {
                shuffle(b, end, slot + (step - 1)).le(at).select(slot + step, slot)
            });
            let (mut rest, mut numbers) = (at - shuffle(b, end - count, slot), vec![]);
            for (group, &mask) in tapping.iter().enumerate().rev() {
                let mask = shuffle(b, mask, slot);
                // These are small enough to be divided as floats.
                let ratio = (rest.cast(Prim::F32) + 0.5) / span(b, mask).cast(Prim::F32);
                let quotient = if group == 0 { b.int32(0) } else { narrow(wide(ratio)) };
                numbers.insert(0, b.mask(MaskOp::LowestOne, &[mask]) + rest - quotient * span(b, mask));
                rest = quotient;
            }
            let bin = Bin { slot, numbers };
            b.without_hoisting(|| self.stage(batch, &bin));
            b.without_hoisting(|| self.add_staged(batch, bin, (first + rank(b)).lt(total)));
        });
    }

    fn write(&self) {
        let (b, (count, lane)) = (self.owned.b, self.share());
        let (own_half, first_row) = divide(b, warp(b) * RUN, WARP);
        b.repeat(b.int32((WARPS * RUN / WARP) as i32), |half| {
            b.when_unhoisted(half.eq(own_half), || {
                for (pixel, sums) in (0..).zip(&self.sums) {
                    self.store(first_row + pixel, self.own_lane(), &Vec::from_iter(sums.iter().map(|sum| sum.get())));
                }
            });
            b.barrier();
            self.owned.write(&self.owned.pixel(half * WARP + rank(b)), lane, || self.load(rank(b), lane, count));
            b.barrier();
        });
    }
}
