//! A stable sort of a chunk's records by key, a digit at a time from the lowest. The first pass drops those with no key.
//!
//! A block takes one *tile* of the records. In a pass, each tile counts its records by digit; each digit's counts become
//! sums over the earlier tiles; and each tile moves its records to their places. The first pass's counts are made with
//! the records, and a few tiles sum the counts themselves. The atomics are on integers in shared memory, and no result
//! depends on their order.

use std::ops::Range;

use super::layout::{Layout, NO_KEY, RECORD_BYTES, THREADS};
use crate::gpu::warp::{Block, earlier_in, rank, shuffle, warp};
use crate::gpu::{WARP, divide, narrow, share, wide};
use crate::loops::{Kernel, MaskOp, Place, Val};
use gatherfuse_ir::DType;

const RECORDS_PER_THREAD: i64 = 8;
pub(super) const TILE: i64 = THREADS * RECORDS_PER_THREAD;
const WARPS: i64 = THREADS / WARP;
const MAX_DIGIT_BITS: i64 = 9;
pub(super) const MAX_DIGITS: i64 = 1 << MAX_DIGIT_BITS;
/// With up to a tile for each multiprocessor of a large GPU, each reads all counts sooner than a launch would sum them.
const MAX_UNSCANNED_TILES: i64 = 128;
/// It has so many of those loads in flight.
const LOADS: i64 = 8;

fn key_bits<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    let b = layout.b;
    (1..3 * MAX_DIGIT_BITS).fold(b.int(1), |bits, log| layout.most_rows.gt(1 << log).select(b.int(log + 1), bits))
}

pub(super) fn passes<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    key_bits(layout).div_ceil(MAX_DIGIT_BITS)
}

pub(super) fn count(layout: &Layout) -> Kernel {
    let (b, pass) = (layout.b, Pass::new(layout, layout.inner_round()));
    pass.count_tile(&|at| b.load_i32(pass.record(at, false)));
    layout.finish("count", pass.number.eq(0).select(b.int(0), pass.most_tiles))
}

/// A block takes a digit.
pub(super) fn scan(layout: &Layout) -> Kernel {
    let (b, pass) = (layout.b, Pass::new(layout, layout.inner_round()));
    let (block, digit, total) = (Block::new(b, THREADS), narrow(b.place(Place::Task)), b.cell(b.int32(0)));
    b.for_step(b.int32(0)..pass.tiles(), THREADS, |first| {
        let (tile, own) = (first + b.place(Place::Thread), b.cell(b.int32(0)));
        b.when(tile.lt(pass.tiles()), || own.set(b.load_i32(pass.count(digit, tile))));
        let (earlier, all) = block.prefix_sum(own.get());
        b.when(tile.lt(pass.tiles()), || b.store(DType::I32, pass.count(digit, tile), 0, total.get() + earlier));
        total.update(|total| total + all);
    });
    b.when(b.place(Place::Thread).eq(0), || b.store(DType::I32, word(layout.memory.totals, digit), 0, total.get()));
    layout.finish("scan", pass.is_scanned.select(pass.digits, 0))
}

/// A tile is first sorted in shared memory, so that neighbouring threads write neighbouring records.
pub(super) fn place(layout: &Layout) -> Kernel {
    let (b, pass) = (layout.b, Pass::new(layout, layout.inner_round()));
    let (counts, shifts) = (b.shared(pass.digits * (4 * WARPS)), b.shared(pass.digits * 4));
    let (block, sorted) = (Block::new(b, THREADS), b.shared(b.int(TILE * RECORD_BYTES)));
    pass.for_tile(|tile, records| {
        share(b, narrow(pass.digits * WARPS), 0..THREADS, |at| b.store(DType::I32, word(counts, at), 0, b.int32(0)));
        b.barrier();
        let own_counts = word(counts, warp(b) * narrow(pass.digits));
        let ranked = pass.rank_in_warp(&records, own_counts);
        b.barrier();
        let kept = pass.find_places(block, tile, counts, shifts);
        b.barrier();
        for (record, rank) in ranked {
            b.when_unhoisted(rank.ge(0), || {
                let at = b.load_i32(word(own_counts, pass.digit(narrow(record)))) + rank;
                b.store(DType::I64, sorted + at * RECORD_BYTES, 0, record);
            });
        }
        b.barrier();
        share(b, kept, 0..THREADS, |at| {
            let record = b.load(DType::I64, sorted + at * RECORD_BYTES, 0);
            let place = at + b.load_i32(word(shifts, pass.digit(narrow(record))));
            b.store(DType::I64, pass.record(place, true), 0, record);
        });
    });
    layout.finish("place", pass.most_tiles)
}

/// The address of one of an array's `i32`s, in either kind of memory.
fn word<'b>(array: Val<'b>, at: Val<'b>) -> Val<'b> {
    array + (at * 4).cast(array.ty().prim)
}

pub(super) struct Pass<'a, 'b> {
    layout: &'a Layout<'a, 'b>,
    number: Val<'b>,
    /// Known to the host: the tiles before any record is dropped, whether a launch sums their counts, and the values of
    /// a digit.
    pub most_tiles: Val<'b>,
    is_scanned: Val<'b>,
    digits: Val<'b>,
    /// The bits below this pass's digit.
    shift: Val<'b>,
    records: Val<'b>,
}

impl<'a, 'b> Pass<'a, 'b> {
    pub fn new(layout: &'a Layout<'a, 'b>, number: Val<'b>) -> Self {
        let (b, is_first) = (layout.b, number.eq(0));
        let (bits, most_tiles) = (key_bits(layout).div_ceil(passes(layout)), layout.chunk_taps.div_ceil(TILE));
        Pass {
            layout,
            number,
            most_tiles,
            is_scanned: most_tiles.gt(MAX_UNSCANNED_TILES),
            digits: (2..=MAX_DIGIT_BITS).fold(b.int(2), |digits, log| bits.eq(log).select(b.int(1 << log), digits)),
            shift: narrow(number * bits),
            records: narrow(is_first.select(layout.chunk_taps, b.read(DType::I32, layout.memory.kept, !is_first))),
        }
    }

    fn tiles(&self) -> Val<'b> {
        divide(self.layout.b, self.records + (TILE - 1), TILE).0
    }

    /// Gives `body` this block's tile and its records, if it has any.
    fn for_tile(&self, body: impl FnOnce(Val<'b>, Range<Val<'b>>)) {
        let b = self.layout.b;
        let tile = narrow(b.place(Place::Task));
        b.when((tile * TILE).lt(self.records), || body(tile, tile * TILE..(tile * TILE + TILE).min(self.records)));
    }

    /// The address of one tile's count of one digit. Those that the summing threads read together adjoin.
    fn count(&self, digit: Val<'b>, tile: Val<'b>) -> Val<'b> {
        let b = self.layout.b;
        let [per_digit, per_tile] = [(self.most_tiles, b.int(1)), (b.int(1), self.digits)]
            .map(|(scanned, unscanned)| narrow(self.is_scanned.select(scanned, unscanned)));
        word(self.layout.memory.counts, digit * per_digit + tile * per_tile)
    }

    /// The address of a record before this pass, or after it.
    fn record(&self, at: Val<'b>, is_moved: bool) -> Val<'b> {
        self.layout.memory.records(self.number + i64::from(is_moved)) + wide(at * RECORD_BYTES)
    }

    fn digit(&self, key: Val<'b>) -> Val<'b> {
        self.layout.b.mask(MaskOp::ShiftRight, &[key, self.shift]) & narrow(self.digits - 1)
    }

    /// Counts this block's tile by digit, given the key of each record.
    pub fn count_tile(&self, key: &dyn Fn(Val<'b>) -> Val<'b>) {
        let b = self.layout.b;
        let counts = b.shared(self.digits * 4);
        let for_digits = |body: &dyn Fn(Val<'b>)| share(b, narrow(self.digits), 0..THREADS, body);
        self.for_tile(|tile, records| {
            for_digits(&|digit| b.store(DType::I32, word(counts, digit), 0, b.int32(0)));
            b.barrier();
            b.for_step(records.start + b.place(Place::Thread)..records.end, THREADS, |at| {
                let key = key(at);
                b.when(key.ne(NO_KEY), || _ = b.mask(MaskOp::FetchAdd, &[word(counts, self.digit(key)), b.int32(1)]));
            });
            b.barrier();
            for_digits(&|digit| b.store(DType::I32, self.count(digit, tile), 0, b.load_i32(word(counts, digit))));
        });
    }

    /// Counts a warp's run of the `records` by digit. Gives each of this thread's, with the number of the run's earlier
    /// ones that have its digit; or with -1, if it is dropped.
    fn rank_in_warp(&self, records: &Range<Val<'b>>, counts: Val<'b>) -> Vec<(Val<'b>, Val<'b>)> {
        let b = self.layout.b;
        let first = records.start + warp(b) * (WARP * RECORDS_PER_THREAD) + rank(b);
        let places = (0..RECORDS_PER_THREAD).map(|step| first + step * WARP);
        let own = Vec::from_iter(places.map(|at| (at, b.read(DType::I64, self.record(at, false), at.lt(records.end)))));
        let ranked = own.into_iter().map(|(at, record)| {
            let (is_kept, digit) = (at.lt(records.end) & narrow(record).ne(NO_KEY), self.digit(narrow(record)));
            let (peers, earlier) = (b.mask(MaskOp::Peers, &[is_kept.select(digit, -1)]), b.cell(b.int32(0)));
            let leader = b.mask(MaskOp::LowestOne, &[peers]);
            b.when(is_kept & leader.eq(rank(b)), || {
                earlier.set(b.mask(MaskOp::FetchAdd, &[word(counts, digit), b.mask(MaskOp::CountOnes, &[peers])]))
            });
            (record, is_kept.select(shuffle(b, earlier.get(), leader) + earlier_in(b, peers), -1))
        });
        ranked.collect()
    }

    /// Replaces each warp's count of each digit by where those records start in the sorted tile, and gives each digit
    /// the shift from there to the sorted chunk. Gives the records that the tile keeps.
    fn find_places(&self, block: Block<'b>, tile: Val<'b>, counts: Val<'b>, shifts: Val<'b>) -> Val<'b> {
        let (b, digits, thread) = (self.layout.b, narrow(self.digits), self.layout.b.place(Place::Thread));
        let [in_tile, in_chunk] = [(); 2].map(|()| b.cell(b.int32(0)));
        b.for_step(b.int32(0)..digits, THREADS, |first| {
            let digit = first + thread;
            let for_warps = |body: &dyn Fn(Val<'b>)| {
                b.for_step(word(counts, digit)..word(counts, digits * WARPS), digits * 4, body)
            };
            let [own, earlier, all] = [(); 3].map(|()| b.cell(b.int32(0)));
            let scanned = || {
                earlier.set(b.load_i32(self.count(digit, tile)));
                all.set(b.load_i32(word(self.layout.memory.totals, digit)));
            };
            let sum_tiles = |first: Val<'b>| {
                let (mut address, mut sums) = (self.count(digit, first), (earlier.get(), all.get()));
                for step in 0..LOADS {
                    let count = narrow(b.read(DType::I32, address, (self.tiles() - first).gt(step)));
                    sums = ((tile - first).eq(step).select(sums.1, sums.0), sums.1 + count);
                    address = address + self.digits * 4;
                }
                earlier.set(sums.0);
                all.set(sums.1);
            };
            b.when_unhoisted(digit.lt(digits), || {
                for_warps(&|count| own.update(|own| own + b.load_i32(count)));
                b.branch(self.is_scanned, scanned, || b.for_step(b.int32(0)..self.tiles(), LOADS, sum_tiles));
            });
            let [start, chunk_start] = [(in_tile, own), (in_chunk, all)].map(|(so_far, count)| {
                let ((before, total), first) = (block.prefix_sum(count.get()), so_far.get());
                so_far.set(first + total);
                first + before
            });
            b.when_unhoisted(digit.lt(digits), || {
                let next = b.cell(start);
                for_warps(&|count| {
                    let records = b.load_i32(count);
                    b.store(DType::I32, count, 0, next.get());
                    next.update(|next| next + records);
                });
                b.store(DType::I32, word(shifts, digit), 0, chunk_start + earlier.get() - start);
            });
        });
        let reports = self.number.eq(0) & tile.eq(0) & thread.eq(0);
        b.when(reports, || b.store(DType::I32, self.layout.memory.kept, 0, in_chunk.get()));
        in_tile.get()
    }
}
