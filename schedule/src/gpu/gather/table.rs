//! The taps of one item, in shared memory.
//!
//! The table has a column for each bin of each group, and a fixed number of slots in each. Longer lists are taken in
//! *rounds*, each of which lists the taps again and keeps the next part.

use std::ops::Range;

use super::THREADS;
use crate::gpu::{CROWDED_TAPS, WARP, divide, narrow, share, wide};
use crate::items::Items;
use crate::loops::{Builder, Cell, MaskOp, Ty, Val};
use crate::lower::Tensor;
use crate::reduce::ExactSum;
use gatherfuse_ir::{DType, Prim, Reduction};

/// The slots of the table, for all bins together.
const SLOTS: i64 = 1536;
/// A tap is merged with an equal index among this many entries before it.
const LOOK_BACK: usize = 4;

pub(super) struct Table<'a, 'b> {
    b: &'b Builder,
    items: &'a Items<'a, 'b>,
    source: &'a Tensor<'b>,
    prim: Prim,
    /// The first column of each group, and last the number of columns.
    columns: Vec<Val<'b>>,
    slots: Val<'b>,
    /// For each slot of each column: a weight, then an index of the same size.
    entries: Val<'b>,
    /// For each column: the entries in this round, and the rounds that it needs.
    filled: Val<'b>,
    needed: Val<'b>,
    /// The rounds of each group, which every thread knows.
    rounds: Vec<Cell<'b>>,
}

impl<'a, 'b> Table<'a, 'b> {
    pub fn new(items: &'a Items<'a, 'b>, source: &'a Tensor<'b>) -> Self {
        let (lowering, b, groups) = (items.lowering, items.lowering.b, &items.form.groups);
        let prim = lowering.prim(items.form.ty);
        let columns: Vec<_> = (0..=groups.len())
            .map(|group| items.block[..group].iter().fold(b.int(0), |sum, &bins| sum + bins))
            .collect();
        let width = columns[groups.len()];
        let longest = groups.iter().fold(b.int(1), |longest, group| longest.max(lowering.value(group.capacity)));
        let slots = (b.int(SLOTS) / width).min(longest);
        Table {
            entries: b.shared(slots * width * (2 * prim.bytes())),
            filled: b.shared(width * 4),
            needed: b.shared(width * 4),
            columns: columns.into_iter().map(narrow).collect(),
            slots: narrow(slots),
            rounds: groups.iter().map(|_| b.cell(b.int32(1))).collect(),
            b,
            items,
            source,
            prim,
        }
    }

    fn width(&self) -> Val<'b> {
        self.columns[self.rounds.len()]
    }

    fn entry(&self, slot: Val<'b>, column: Val<'b>) -> Val<'b> {
        self.entries + (slot * self.width() + column) * (2 * self.prim.bytes())
    }

    /// The weight and the index of an entry, in one load.
    fn load(&self, entry: Val<'b>) -> (Val<'b>, Val<'b>) {
        let b = self.b;
        if self.prim == Prim::F32 {
            let both = b.load(DType::I64, entry, 0);
            (narrow(both).reinterpret(self.prim), b.mask(MaskOp::ShiftRight, &[both, b.int32(32)]))
        } else {
            let both = b.load_as(Ty::vector(Prim::I64), DType::I64, entry, 0);
            (both.extract(0).reinterpret(self.prim), both.extract(1))
        }
    }

    /// Runs `body` with each combination of one round from every group in the table. Usually there is just one, and
    /// the table is built on the first pass only.
    pub fn for_rounds(&self, bins: &[Range<Val<'b>>], is_first_pass: Val<'b>, body: impl FnOnce()) {
        let b = self.b;
        let (round, is_left) =
            (Vec::from_iter(self.rounds.iter().map(|_| b.cell(b.int32(0)))), b.cell(b.boolean(true)));
        b.while_loop(
            || is_left.get(),
            || {
                let is_whole = b.all(self.rounds.iter().map(|rounds| rounds.get().eq(1)));
                b.when_unhoisted(is_first_pass | !is_whole, || {
                    self.build(bins, &Vec::from_iter(round.iter().map(|round| round.get())))
                });
                body();
                let mut carries = b.boolean(true);
                for (round, rounds) in round.iter().zip(&self.rounds).rev() {
                    let next = round.get() + carries.cast(Prim::I32);
                    carries = next.eq(rounds.get());
                    round.set(carries.select(b.int32(0), next));
                }
                is_left.set(!carries);
            },
        );
    }

    fn build(&self, bins: &[Range<Val<'b>>], round: &[Val<'b>]) {
        let (b, items) = (self.b, self.items);
        b.note("build the tap table");
        b.barrier();
        for (group, &round) in round.iter().enumerate() {
            share(b, narrow(items.block[group]), group as i64 * WARP..THREADS, |bin| {
                let (bins, count) = (&bins[group], b.cell(b.int32(0)));
                let (column, skipped) = (self.columns[group] + bin, round * self.slots);
                b.when((bins.start + wide(bin)).lt(bins.end), || {
                    items.bind_bin(&items.form.groups[group], bins.start + wide(bin));
                    self.list_taps(group, column, skipped..skipped + self.slots, count);
                });
                b.store(DType::I32, self.filled + column * 4, 0, (count.get() - skipped).min(self.slots));
                b.store(
                    DType::I32,
                    self.needed + column * 4,
                    0,
                    divide(b, count.get() + (self.slots - 1), self.slots).0,
                );
            });
        }
        b.barrier();
        for (group, rounds) in self.rounds.iter().enumerate() {
            b.for_each(self.columns[group]..self.columns[group + 1], |column| {
                rounds.update(|rounds| rounds.max(b.load_i32(self.needed + column * 4)));
            });
        }
    }

    /// Counts the entries of the current bin, and writes those whose numbers are in `kept`.
    fn list_taps(&self, group: usize, column: Val<'b>, kept: Range<Val<'b>>, count: Cell<'b>) {
        let (b, dtype, merges) = (self.b, self.prim.dtype(), self.b.cell(self.b.int32(0)));
        let weight = || self.items.lowering.value(self.items.form.groups[group].weight);
        self.for_taps(group, count, &|index, entry, is_new| {
            b.when(entry.within(kept.start, kept.end), || {
                let (at, weight) = (self.entry(entry - kept.start, column), weight());
                let append = || {
                    let index = if self.prim == Prim::F32 { narrow(index) } else { index };
                    b.store(index.ty().prim.dtype(), at, self.prim.bytes(), index);
                    b.store(dtype, at, 0, weight);
                };
                b.branch(is_new, append, || {
                    b.store(dtype, at, 0, b.load(dtype, at, 0) + weight);
                    merges.update(|merges| merges + 1);
                });
            });
        });
        // Where many taps were merged, each entry's weights are summed again, as precisely as in `f64`.
        let end = count.get().min(kept.end);
        let is_crowded = merges.get().gt(((end - kept.start) * CROWDED_TAPS).max(Reduction::BLOCK));
        b.when_unhoisted(b.boolean(self.prim == Prim::F32) & is_crowded, || {
            b.for_each(kept.start..end, |wanted| {
                let sum = ExactSum::new(b, self.prim);
                self.for_taps(group, b.cell(b.int32(0)), &|_, entry, _| b.when(entry.eq(wanted), || sum.add(weight())));
                b.store(dtype, self.entry(wanted - kept.start, column), 0, sum.result());
            })
        });
    }

    /// Gives `body` the index of each tap of the current bin, its entry, and whether that is new. Counts the entries.
    fn for_taps(&self, group: usize, count: Cell<'b>, body: &dyn Fn(Val<'b>, Val<'b>, Val<'b>)) {
        let (b, items) = (self.b, self.items);
        let (clip, group) = (items.plane().1.swap_remove(group), &items.form.groups[group]);
        let recent: Vec<_> = (0..LOOK_BACK).map(|_| b.cell(b.int32(-1))).collect();
        items.for_taps(group, &clip, &|index| {
            let (short, next) = (narrow(index), count.get());
            let entry =
                (1..).zip(&recent).fold(next, |entry, (age, recent)| recent.get().eq(short).select(next - age, entry));
            body(index, entry, entry.eq(next));
            b.when(entry.eq(next), || {
                recent.windows(2).rev().for_each(|pair| pair[1].set(pair[0].get()));
                recent[0].set(short);
                count.set(next + 1);
            });
        });
    }

    /// The combinations of entries that `bin` has in this round.
    pub fn count(&self, bin: &[Val<'b>]) -> Val<'b> {
        let filled =
            |(&position, &first): (&Val<'b>, &Val<'b>)| self.b.load_i32(self.filled + (first + position) * 4).max(0);
        bin.iter().zip(&self.columns).map(filled).reduce(|a, b| a * b).expect("a form has a group")
    }

    /// Gives `body` the address and the weight of each combination of one entry from every group of `bin`, and whether it
    /// is new. The last group's are taken so many `at_once`, and past their end the last is repeated.
    pub fn for_entries(
        &self,
        bin: &[Val<'b>],
        (address, outer): (Val<'b>, Option<Val<'b>>),
        at_once: i64,
        body: &dyn Fn(Val<'b>, Val<'b>, Val<'b>),
    ) {
        let (b, position, group) = (self.b, bin[0], self.rounds.len() - bin.len());
        let (column, stride) = (self.columns[group] + position, self.source.strides[self.items.form.groups[group].dim]);
        let [first, end] = [b.int32(0), b.load_i32(self.filled + column * 4)].map(|slot| self.entry(slot, column));
        let (pitch, count) = (self.width() * (2 * self.prim.bytes()), if bin.len() == 1 { at_once } else { 1 });
        b.for_step(first..end, pitch * count, |start| {
            for entry in (0..count).map(|step| start + pitch * step) {
                let is_new = if entry.var == start.var { b.boolean(true) } else { entry.lt(end) };
                let (weight, index) = self.load(is_new.select(entry, end - pitch));
                let (address, weight) = (address + index * stride, outer.map_or(weight, |outer| outer * weight));
                match bin.len() {
                    1 => body(address, weight, is_new),
                    _ => self.for_entries(&bin[1..], (address, Some(weight)), at_once, body),
                }
            }
        });
    }
}
