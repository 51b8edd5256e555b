//! The tables of a batch of items, in shared memory. Each item has a *slot*.
//!
//! Along each group's axis they give the weight that each bin gives each position of the tile, and for each position a
//! mask of the bins that tap it.

use super::{Owned, THREADS};
use crate::gpu::lanes::Along;
use crate::gpu::{CROWDED_TAPS, digits, divide, narrow, share, wide};
use crate::items::Items;
use crate::loops::{MaskOp, Val};
use crate::reduce::ExactSum;
use gatherfuse_ir::{DType, Prim, Reduction};

/// A batch takes as many items as fit about this much shared memory, and at most one for each thread of a warp.
const BYTES: i64 = 20 << 10;
const MAX_SLOTS: i64 = 32;

/// Where the tables are: the masks of all items, then a record for each.
///
/// A record is the item's rows and each group's first bin, then each group's weights by bin and position.
pub(super) struct Layout<'b> {
    pub slots: Val<'b>,
    /// The masks of one item.
    masks: i64,
    /// From the start of a record, each group's weights, and last its end.
    weights: Vec<Val<'b>>,
    pub bytes: Val<'b>,
}

/// The weights of one bin, with one to spare so that neighbouring bins fall in different banks.
fn pitch(owned: &Owned, group: usize) -> i64 {
    (owned.sides[group] + 1) * owned.prim.bytes()
}

impl<'b> Layout<'b> {
    pub fn new(items: &Items<'_, 'b>, owned: &Owned) -> Self {
        let (b, form) = (items.lowering.b, items.form);
        let mut weights = vec![b.int(8 * (form.rows.len() + form.groups.len()) as i64)];
        for (group, &bins) in items.block.iter().enumerate() {
            weights.push(weights[group] + (bins * pitch(owned, group)).div_ceil(8) * 8);
        }
        // With two to spare, the masks of neighbouring slots start in different banks.
        let masks = owned.sides.iter().sum::<i64>() + 2;
        let item_bytes = weights[form.groups.len()] + 4 * masks;
        let slots = (b.int(BYTES) / item_bytes).min(MAX_SLOTS).min(items.count).max(1);
        let weights = weights.into_iter().map(narrow).collect();
        Layout { slots: narrow(slots), masks, weights, bytes: slots * item_bytes }
    }
}

/// Given an item's first bins, and some of its bins as counted from those: the dense factor in each lane.
pub(super) type Dense<'a, 'b> = dyn Fn(&[Val<'b>], &[Val<'b>]) -> Vec<Val<'b>> + 'a;

/// Of one term of the scatter.
pub(super) struct Batch<'a, 'b> {
    pub owned: &'a Owned<'a, 'b>,
    pub items: &'a Items<'a, 'b>,
    pub layout: Layout<'b>,
    pub address: Val<'b>,
}

impl<'b> Batch<'_, 'b> {
    /// The address of a mask.
    pub fn mask(&self, slot: Val<'b>, group: usize, position: Val<'b>) -> Val<'b> {
        let first = self.owned.sides[..group].iter().sum::<i64>();
        self.address + (position + first) * 4 + slot * (4 * self.layout.masks)
    }

    fn record(&self, slot: Val<'b>) -> Val<'b> {
        self.address + self.layout.slots * (4 * self.layout.masks) + slot * self.layout.weights[self.items.block.len()]
    }

    /// The address of a weight. It has been written only if the position's mask has the bin.
    pub fn weight(&self, slot: Val<'b>, group: usize, bin: Val<'b>, position: Val<'b>) -> Val<'b> {
        let owned = self.owned;
        self.record(slot) + self.layout.weights[group] + position * owned.prim.bytes() + bin * pitch(owned, group)
    }

    /// Binds the rows of the item in `slot`, and gives its first bins.
    pub fn enter(&self, slot: Val<'b>) -> Vec<Val<'b>> {
        let Items { lowering, form, .. } = *self.items;
        let word = |word: usize| lowering.b.load(DType::I64, self.record(slot), 8 * word as i64);
        form.rows.iter().enumerate().for_each(|(row, &axis)| lowering.bind(axis, word(row)));
        (0..form.groups.len()).map(|group| word(form.rows.len() + group)).collect()
    }

    /// Makes `body` once for each way in which the dense factor may be read, for `count` lanes from `first_lane` on.
    pub fn with_dense(&self, first_lane: Val<'b>, count: i64, body: impl Fn(&Dense<'_, 'b>)) {
        let (Items { lowering, form, .. }, lanes) = (self.items, self.owned.lanes(count));
        let Some(mut tensor) = self.items.dense_tensor() else {
            return body(&|firsts, bins| {
                for ((group, &first), &bin) in form.groups.iter().zip(firsts).zip(bins) {
                    self.items.bind_bin(group, first + wide(bin));
                }
                let in_lane = |step| {
                    lowering.bind(form.lane, first_lane + step);
                    lowering.value(form.dense)
                };
                lanes.steps().map(in_lane).collect()
            });
        };
        let along = Along::binned(&tensor, form);
        tensor.address = tensor.address + first_lane * along.stride;
        lanes.reading(&along, |read, _| {
            body(&|firsts, bins| {
                let offsets = form.groups.iter().zip(bins).map(|(group, &bin)| wide(bin) * tensor.stride(group.bin));
                read(offsets.fold(self.items.locate(&tensor, firsts.to_vec()), |address, offset| address + offset))
            })
        });
    }

    /// Fills so many `slots`, given the item of each.
    pub fn tabulate(&self, slots: Val<'b>, item: &dyn Fn(Val<'b>) -> Val<'b>) {
        let b = self.owned.b;
        b.note("tabulate a batch of items");
        share(b, slots * self.layout.masks, 0..THREADS, |mask| {
            b.store(DType::I32, self.address + mask * 4, 0, b.int32(0))
        });
        b.barrier();
        for (group, bins) in self.items.block.iter().copied().map(narrow).enumerate() {
            share(b, slots * bins, group as i64 * THREADS / 2 % THREADS..THREADS, |unit| {
                let (slot, bin) = divide(b, unit, bins);
                self.tabulate_bin(item(slot), slot, group, bin);
            });
        }
        b.barrier();
    }

    /// Enters one bin of one group of `item`.
    fn tabulate_bin(&self, item: Val<'b>, slot: Val<'b>, group: usize, bin: Val<'b>) {
        let (Items { lowering, form, .. }, &Owned { b, prim, ref tile, sides, .. }) = (self.items, self.owned);
        let (bins, dtype) = (self.items.enter_at(&digits(b, item, &self.items.grid)).swap_remove(group), prim.dtype());
        b.when(bin.eq(0), || {
            b.store(DType::I64, self.record(slot), 8 * (form.rows.len() + group) as i64, bins.start);
            if group == 0 {
                (0..)
                    .zip(lowering.values(&form.rows))
                    .for_each(|(word, row)| b.store(DType::I64, self.record(slot), 8 * word, row));
            }
        });
        b.when((bins.start + wide(bin)).lt(bins.end) & self.items.selects(tile), || {
            let (clip, bit) = (&tile.window()[group], b.mask(MaskOp::Bit, &[bin]));
            self.items.bind_bin(&form.groups[group], bins.start + wide(bin));
            let taps = b.cell(b.int(0));
            self.items.for_taps(&form.groups[group], clip, &|index| {
                taps.update(|taps| taps + 1);
                let (position, weight) = (narrow(index - clip.start), lowering.value(form.groups[group].weight));
                let at = self.weight(slot, group, bin, position);
                let is_first = (b.mask(MaskOp::FetchOr, &[self.mask(slot, group, position), bit]) & bit).eq(0);
                b.branch(
                    is_first,
                    || b.store(dtype, at, 0, weight),
                    || b.store(dtype, at, 0, b.load(dtype, at, 0) + weight),
                );
            });
            let is_crowded = taps.get().gt(Reduction::BLOCK.max(CROWDED_TAPS * sides[group]));
            b.when_unhoisted(b.boolean(prim == Prim::F32) & is_crowded, || self.tabulate_exactly(slot, group, bin));
        });
    }

    /// Sums the weights of the current bin again, as precisely as in `f64`, a position at a time.
    fn tabulate_exactly(&self, slot: Val<'b>, group: usize, bin: Val<'b>) {
        let (Items { lowering, form, .. }, &Owned { b, prim, ref tile, .. }) = (self.items, self.owned);
        let (clip, taps) = (&tile.window()[group], &form.groups[group]);
        b.for_each(clip.clone(), |index| {
            let sum = ExactSum::new(b, prim);
            self.items.for_taps(taps, &(index..index + 1), &|_| sum.add(lowering.value(taps.weight)));
            b.store(prim.dtype(), self.weight(slot, group, bin, narrow(index - clip.start)), 0, sum.result());
        });
    }
}
