//! Walks the taps of one bin: each combination of one table entry from every group.

use std::ops::{Range, RangeInclusive};

use super::lanes::Lanes;
use crate::items::length;
use crate::loops::{Builder, Cell, LINE_BYTES, Val};
use gatherfuse_ir::{DType, Reduction};

/// With so many entries in the last group, they stay in registers and their loop is written out.
const WRITTEN_OUT: RangeInclusive<i64> = 2..=4;
/// So many repay setting up strips.
const MIN_STRIPPED: i64 = 8;

/// The entries of one bin of one group.
pub(super) type Entries<'b> = Range<Val<'b>>;

/// An entry is a 32-bit index, then a weight, each in a slot the size of the weight.
pub(super) fn entry_bytes(lanes: Lanes) -> i64 {
    2 * lanes.prim.bytes()
}

/// Given the address and the weight of a tap.
pub(super) type Visit<'a, 'b> = dyn Fn(Val<'b>, Val<'b>) + 'a;

/// An address or an offset, and the product of the weights so far.
#[derive(Clone, Copy)]
struct Tap<'b>(Val<'b>, Option<Val<'b>>);

impl<'b> Tap<'b> {
    fn then(self, inner: Tap<'b>) -> Tap<'b> {
        Tap(self.0 + inner.0, self.1.into_iter().chain(inner.1).reduce(|outer, inner| outer * inner))
    }

    fn give(self, visit: &Visit<'_, 'b>) {
        visit(self.0, self.1.expect("a form has a group"));
    }
}

/// Where the innermost loop of a sum ends a [block](Reduction::BLOCK), and what ends one.
#[derive(Clone, Copy)]
pub(super) enum Blocks<'a, 'b> {
    Never,
    /// After each block of steps, counted across rows. The cell holds the steps that are left of the current one.
    Counted(Cell<'b>, &'a dyn Fn()),
    /// After each block of a row's steps, and at its end.
    PerRow(&'a dyn Fn()),
}

impl<'b> Blocks<'_, 'b> {
    fn for_steps(self, b: &'b Builder, range: Entries<'b>, step: i64, body: impl FnOnce(Val<'b>)) {
        match self {
            Blocks::Never => b.for_brief(b.int(step), body, || range),
            Blocks::PerRow(end_block) => {
                let block = |block| {
                    b.for_brief(b.int(step), body, || block);
                    end_block();
                };
                b.in_blocks(range, step * Reduction::BLOCK, block, || {})
            }
            Blocks::Counted(left, end_block) => {
                let cursor = b.cell(range.start);
                let piece = || {
                    let (start, steps) = (cursor.get(), left.get());
                    let end = (start + steps * step).min(range.end);
                    b.for_brief(b.int(step), body, || start..end);
                    cursor.set(end);
                    left.set(steps - (end - start) / step);
                    b.when(left.get().eq(0), || {
                        end_block();
                        left.set(Reduction::BLOCK);
                    });
                };
                b.while_loop(|| cursor.get().lt(range.end), piece);
            }
        }
    }
}

/// The memory that taps fall in.
pub(super) struct Tapped<'b> {
    pub lanes: Lanes<'b>,
    /// The address at which every group's index is zero.
    pub origin: Val<'b>,
    pub strides: Vec<Val<'b>>,
}

/// The taps of neighbouring entries of the last group, as many as fill a vector.
pub(super) struct Strip<'a, 'b> {
    /// Only the first, if their elements adjoin.
    pub addresses: &'a [Val<'b>],
    weights: Val<'b>,
    /// The taps that no earlier strip had.
    is_new: Val<'b>,
}

impl<'b> Strip<'_, 'b> {
    pub fn weigh(&self, values: Val<'b>) -> Val<'b> {
        (self.weights * values).masked(self.is_new)
    }
}

impl<'b> Tapped<'b> {
    /// Whether a sum of these taps has more than one block.
    pub fn is_long(&self, bin: &[Entries<'b>]) -> Val<'b> {
        let entry = entry_bytes(self.lanes);
        let bytes = bin.iter().map(|entries| entries.end - entries.start);
        let bytes = bytes.map(|bytes| if bin.len() > 2 { bytes.min((Reduction::BLOCK + 1) * entry) } else { bytes });
        self.lanes.b.product(bytes).gt(Reduction::BLOCK * entry.pow(bin.len() as u32))
    }

    /// In the least code.
    pub fn in_loops(&self, bin: &[Entries<'b>], blocks: Blocks<'_, 'b>, visit: &Visit<'_, 'b>) {
        self.for_rows(bin, 0, Tap(self.origin, None), blocks, &|tap| tap.give(visit));
    }

    /// In the least time. Where routines take the short bins, unrolling would not repay its compilation.
    pub fn quickly(&self, bin: &[Entries<'b>], visit: &Visit<'_, 'b>) {
        match self.lanes.have_routines() {
            true => self.in_loops(bin, Blocks::Never, visit),
            false => self.unrolled_from(*WRITTEN_OUT.start(), bin, visit),
        }
    }

    /// Whether vectors should run along the last group, as there are no lanes to fill them.
    pub fn has_strips(&self, bin: &[Entries<'b>]) -> Val<'b> {
        let is_long = length(&bin[bin.len() - 1]).ge(MIN_STRIPPED * entry_bytes(self.lanes));
        self.lanes.b.boolean(self.lanes.count == 1) & is_long
    }

    /// Strip by strip, and within each in row-major order. Elements adjoin if they are `element_bytes` apart.
    pub fn in_strips(
        &self,
        bin: &[Entries<'b>],
        element_bytes: Option<i64>,
        blocks: Blocks<'_, 'b>,
        visit: &dyn Fn(&Strip<'_, 'b>),
    ) {
        let (b, last, entry) = (self.lanes.b, bin.len() - 1, entry_bytes(self.lanes));
        let (ty, width) = (self.lanes.vector(), self.lanes.vector().width());
        let outer = if last == 0 { blocks } else { Blocks::Never };
        outer.for_steps(b, bin[last].clone(), width * entry, |first| {
            // The last strip moves back to end with the entries.
            let start = first.min(bin[last].end - width * entry);
            let taps: Vec<_> = (0..width).map(|number| self.tap(last, start, number)).collect();
            let weights = Val::pack(&Vec::from_iter(taps.iter().flat_map(|tap| tap.1)), ty);
            let places = Vec::from_iter((0..width).map(|number| b.int(number * entry).cast(ty.condition().prim)));
            let skipped = (first - start).cast(ty.condition().prim).splat(ty.condition());
            let is_new = Val::pack(&places, ty.condition()).ge(skipped);
            let rows = |taps: &[Tap<'b>]| {
                self.for_rows(&bin[..last], 0, Tap(self.origin, None), blocks, &|Tap(row, weight)| {
                    let addresses = &Vec::from_iter(taps.iter().map(|tap| row + tap.0));
                    visit(&Strip { addresses, weights: weight.map_or(weights, |row| row.splat(ty) * weights), is_new });
                })
            };
            let adjoin = |bytes| b.all(taps.windows(2).map(|pair| (pair[1].0 - pair[0].0).eq(bytes)));
            b.branch(element_bytes.map_or(b.boolean(false), adjoin), || rows(&taps[..1]), || rows(&taps));
        });
    }

    /// Prefetches what the next bin of the first group would tap, if it were like this one and its strips adjoined.
    pub fn prefetch_below(&self, bin: &[Entries<'b>]) {
        let (Lanes { b, prim, .. }, last, entry) = (self.lanes, bin.len() - 1, entry_bytes(self.lanes));
        if last == 0 {
            // Strips run along the only group, so the next bin is next in memory.
            return;
        }
        let below = self.origin + length(&bin[0]) / entry * self.strides[0];
        // A taller bin would have left the cache by then, and its rows would run long with no poll.
        let is_low = b.all(bin[..last].iter().map(|entries| length(entries).le(Reduction::BLOCK * entry)));
        let columns = bin[last].start..is_low.select(bin[last].end, bin[last].start);
        Blocks::Never.for_steps(b, columns, LINE_BYTES / prim.bytes() * entry, |first| {
            self.for_rows(&bin[..last], 0, Tap(below + self.tap(last, first, 0).0, None), Blocks::Never, &|row| {
                b.prefetch(row.0)
            })
        });
    }

    fn unrolled_from(&self, count: i64, bin: &[Entries<'b>], visit: &Visit<'_, 'b>) {
        if !WRITTEN_OUT.contains(&count) {
            return self.in_loops(bin, Blocks::Never, visit);
        }
        let last = bin.len() - 1;
        let written_out = || {
            let taps: Vec<_> = (0..count).map(|number| self.tap(last, bin[last].start, number)).collect();
            let row = |row: Tap<'b>| taps.iter().for_each(|&tap| row.then(tap).give(visit));
            self.for_rows(&bin[..last], 0, Tap(self.origin, None), Blocks::Never, &row);
        };
        let has_count = (bin[last].end - bin[last].start).eq(count * entry_bytes(self.lanes));
        self.lanes.b.branch(has_count, written_out, || self.unrolled_from(count + 1, bin, visit));
    }

    /// The entry that lies `number` after `entry`.
    fn tap(&self, group: usize, entry: Val<'b>, number: i64) -> Tap<'b> {
        let (Lanes { b, prim, .. }, at) = (self.lanes, number * entry_bytes(self.lanes));
        let weight = b.load(prim.dtype(), entry, at + prim.bytes()).splat(self.lanes.ty());
        Tap(b.load(DType::I32, entry, at) * self.strides[group], Some(weight))
    }

    fn for_rows(
        &self,
        outer: &[Entries<'b>],
        group: usize,
        so_far: Tap<'b>,
        blocks: Blocks<'_, 'b>,
        body: &dyn Fn(Tap<'b>),
    ) {
        let Some(entries) = outer.get(group) else { return body(so_far) };
        let own = if group + 1 == outer.len() { blocks } else { Blocks::Never };
        own.for_steps(self.lanes.b, entries.clone(), entry_bytes(self.lanes), |entry| {
            self.for_rows(outer, group + 1, so_far.then(self.tap(group, entry, 0)), blocks, body)
        });
    }
}
