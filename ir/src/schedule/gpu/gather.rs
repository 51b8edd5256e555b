//! The forward schedule of a tap form.
//!
//! A block takes one item and a range of lanes. A thread for each bin of each group lists that bin's merged taps in
//! shared memory. Then each thread takes one bin and several lanes, so that it reads each tap once for all of them.
//! Neighbouring threads take neighbouring bins, or neighbouring lanes where those are what lies together in memory.
//!
//! The table has a fixed number of slots for each bin. Longer lists are taken in *rounds*, each of which lists the
//! taps again and keeps the next part.

use std::ops::Range;

use super::{WARP, narrow, share, wide};
use crate::loops::{Builder, Cell, Kernel, Place, Val};
use crate::passes::taps::TapForm;
use crate::schedule::items::{Items, even_piece, length};
use crate::schedule::lower::{Lowering, Tensor};
use crate::{DType, Prim, ValueId};

const THREADS: i64 = 128;
/// More lanes in a thread would leave too few threads for an item with few bins.
const MAX_LANES: i64 = 8;
/// The most bins in an item, and the most along its last group when there are several.
const MAX_BINS: i64 = 256;
const MAX_INNER_BINS: i64 = 32;
/// The slots of the table, for all bins together.
const SLOTS: i64 = 1536;
/// A tap is merged with an equal index among this many entries before it.
const LOOK_BACK: usize = 4;
/// A block takes lanes until it has about this many bins times threads' worth of lanes, and at least `MIN_CREWS`...
const WANTED_UNITS: i64 = 512;
const MIN_CREWS: i64 = 8;
/// ...unless that leaves fewer blocks than this.
const WANTED_BLOCKS: i64 = 512;

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, value: ValueId, form: &TapForm, lanes: i64) -> Kernel {
    let (b, lanes) = (lowering.b, lanes.min(MAX_LANES));
    let items = Items::new(lowering, form, |group, later| match group > 0 && group + 1 == form.groups.len() {
        true => b.int(MAX_INNER_BINS),
        false => b.int(MAX_BINS) / later,
    });
    // A crew is the threads that have the same lanes, one for each bin.
    let (bins, channels) = (b.product(items.block.clone()), lowering.sizes(form.tensor)[form.lane_dim]);
    let all_crews = channels.div_ceil(lanes);
    let wanted = (b.int(WANTED_UNITS) / bins).max(MIN_CREWS).min(items.count * all_crews / WANTED_BLOCKS);
    let crews = even_piece(all_crews, wanted.min(channels / lanes));
    let lane_blocks = all_crews.div_ceil(crews);

    let digits = b.place(Place::Task).digits(&[lane_blocks, items.count]);
    // The last block of lanes moves back to end with the axis, and writes only those that are its own.
    let own_lanes = digits[0] * (crews * lanes);
    let (first_lane, item) = (own_lanes.min(channels - crews * lanes).named("lane"), digits[1].named("item"));
    let (ranges, source) = (items.enter(item), items.tensor());
    let table = Table::new(&items, &source);
    let (plane, lane_stride) = (source.address + items.plane().0, source.strides[form.lane_dim]);
    let (units, (axes, body)) = (narrow(bins * crews), lowering.map(value));

    b.for_step(b.int32(0)..units, THREADS, |pass| {
        let unit = pass + b.place(Place::Thread);
        let by_lane = lane_stride.eq(source.dtype.bytes() as i64);
        let (quotient, remainder) = divide(unit.min(units - 1), narrow(by_lane.select(crews, bins)));
        let (bin, crew) = (by_lane.select(quotient, remainder), by_lane.select(remainder, quotient));
        let bin = bin.digits(&items.block.iter().copied().map(narrow).collect::<Vec<_>>());
        let is_busy =
            unit.lt(units) & b.all(bin.iter().zip(&ranges).map(|(&bin, range)| bin.lt(narrow(length(range)))));

        let sums: Vec<_> = (0..lanes).map(|_| b.cell(b.zero(table.prim))).collect();
        table.for_rounds(&ranges, pass.eq(0), || {
            b.only_when(is_busy, || {
                b.note("sum the taps");
                let origin = plane + (first_lane + wide(crew)) * lane_stride;
                table.for_entries(&bin, (origin, None), &|pixel, weight| {
                    for (register, sum) in (0..).zip(&sums) {
                        let tap = b.read(source.dtype, pixel + crews * lane_stride * register, b.boolean(true));
                        sum.update(|sum| sum + weight * tap.cast(table.prim));
                    }
                });
            });
        });

        b.only_when(is_busy, || {
            let output = lowering.strided(value, axes);
            let bin: Vec<_> = bin.iter().zip(&ranges).map(|(&bin, range)| range.start + wide(bin)).collect();
            form.groups.iter().zip(&bin).for_each(|(group, &bin)| items.bind_bin(group, bin));
            let (lane, stride) = (first_lane + wide(crew), output.stride(Some(form.lane)));
            let address = items.locate(&output, bin) + lane * stride;
            for (register, sum) in (0..).zip(&sums) {
                b.when((crew + narrow(crews * register)).ge(narrow(own_lanes - first_lane)), || {
                    lowering.bind(form.lane, lane + crews * register);
                    lowering.provide(form.dense, sum.get());
                    b.store(output.dtype, address + crews * stride * register, 0, lowering.value(body));
                });
            }
        });
    });
    b.finish(lowering.name(&[value]), lane_blocks * items.count, b.int(THREADS), b.int(0))
}

fn divide<'b>(a: Val<'b>, divisor: Val<'b>) -> (Val<'b>, Val<'b>) {
    (a / divisor, a - a / divisor * divisor)
}

/// The taps of one item in shared memory. It has a column for each bin of each group, and a row for each slot.
struct Table<'a, 'b> {
    b: &'b Builder,
    items: &'a Items<'a, 'b>,
    source: &'a Tensor<'b>,
    prim: Prim,
    /// The first column of each group, and last the number of columns.
    columns: Vec<Val<'b>>,
    slots: Val<'b>,
    /// For each slot of each column.
    offsets: Val<'b>,
    weights: Val<'b>,
    /// For each column: the entries in this round, and the rounds that it needs.
    filled: Val<'b>,
    needed: Val<'b>,
    /// The rounds of each group, which every thread knows.
    rounds: Vec<Cell<'b>>,
}

impl<'a, 'b> Table<'a, 'b> {
    fn new(items: &'a Items<'a, 'b>, source: &'a Tensor<'b>) -> Self {
        let (lowering, b, groups) = (items.lowering, items.lowering.b, &items.form.groups);
        let prim = lowering.prim(items.form.ty);
        let columns: Vec<_> = (0..=groups.len())
            .map(|group| items.block[..group].iter().fold(b.int(0), |sum, &bins| sum + bins))
            .collect();
        let width = columns[groups.len()];
        let longest = groups.iter().fold(b.int(1), |longest, group| longest.max(lowering.value(group.capacity)));
        let slots = (b.int(SLOTS) / width).min(longest);
        Table {
            offsets: b.shared(slots * width * 8),
            weights: b.shared(slots * width * prim.bytes()),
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

    /// Runs `body` with each combination of one round from every group in the table. Usually there is just one, and
    /// the table is built on the first pass only.
    fn for_rounds(&self, bins: &[Range<Val<'b>>], is_first_pass: Val<'b>, body: impl FnOnce()) {
        let b = self.b;
        let round = b.cell(b.int(0));
        let rounds = || self.rounds.iter().map(|rounds| wide(rounds.get())).collect::<Vec<_>>();
        b.while_loop(
            || round.get().lt(b.product(rounds())),
            || {
                b.only_when(is_first_pass | b.product(rounds()).gt(1), || {
                    self.build(bins, &round.get().digits(&rounds()))
                });
                body();
                round.update(|round| round + 1);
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
                let (column, skipped) = (self.columns[group] + bin, narrow(round) * self.slots);
                b.when((bins.start + wide(bin)).lt(bins.end), || {
                    items.bind_bin(&items.form.groups[group], bins.start + wide(bin));
                    self.list_taps(group, column, skipped..skipped + self.slots, count);
                });
                b.store(DType::I32, self.filled + column * 4, 0, (count.get() - skipped).min(self.slots));
                b.store(DType::I32, self.needed + column * 4, 0, count.get().div_ceil(self.slots));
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
        let (b, items, dtype) = (self.b, self.items, self.prim.dtype());
        let (clip, group) = (items.plane().1.swap_remove(group), &items.form.groups[group]);
        let recent: Vec<_> = (0..LOOK_BACK).map(|_| b.cell(b.int32(-1))).collect();
        items.for_taps(group, &clip, &|index| {
            let (short, next) = (narrow(index), count.get());
            let entry =
                (1..).zip(&recent).fold(next, |entry, (age, recent)| recent.get().eq(short).select(next - age, entry));
            b.when(entry.within(kept.start, kept.end), || {
                let (slot, weight) = ((entry - kept.start) * self.width() + column, items.lowering.value(group.weight));
                let at = self.weights + slot * self.prim.bytes();
                let append = || {
                    b.store(DType::I64, self.offsets + slot * 8, 0, index * self.source.strides[group.dim]);
                    b.store(dtype, at, 0, weight);
                };
                b.branch(entry.eq(next), append, || b.store(dtype, at, 0, b.load(dtype, at, 0) + weight));
            });
            b.when(entry.eq(next), || {
                recent.windows(2).rev().for_each(|pair| pair[1].set(pair[0].get()));
                recent[0].set(short);
                count.set(next + 1);
            });
        });
    }

    /// Gives `body` the address and the weight of each combination of one entry from every group of `bin`.
    fn for_entries(
        &self,
        bin: &[Val<'b>],
        (address, outer): (Val<'b>, Option<Val<'b>>),
        body: &dyn Fn(Val<'b>, Val<'b>),
    ) {
        let b = self.b;
        let Some(&position) = bin.first() else { return body(address, outer.expect("a form has a group")) };
        let column = self.columns[self.rounds.len() - bin.len()] + position;
        b.for_step(column..column + b.load_i32(self.filled + column * 4) * self.width(), self.width(), |slot| {
            let address = address + b.load(DType::I64, self.offsets + slot * 8, 0);
            let weight = b.load(self.prim.dtype(), self.weights + slot * self.prim.bytes(), 0);
            self.for_entries(&bin[1..], (address, Some(outer.map_or(weight, |outer| outer * weight))), body);
        });
    }
}
