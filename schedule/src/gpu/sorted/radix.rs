//! A stable sort of a chunk's records by key, a digit at a time from the lowest. The first pass drops those with no key.
//!
//! A warp takes one *tile* of the records. A pass has three launches: each tile counts its records by digit; each
//! digit's counts become sums over the earlier tiles; and each tile moves its records to their places. A lone tile
//! needs only the last. The atomics are on integers in shared memory, and no result depends on their order.

use std::ops::Range;

use super::layout::{Layout, NO_KEY, RECORD_BYTES};
use crate::gpu::{WARP, divide, narrow, share, wide};
use crate::loops::{Builder, Kernel, MaskOp, Place, Val};
use gatherfuse_ir::DType;

pub(super) const TILE: i64 = 1024;
const MAX_DIGIT_BITS: i64 = 9;
pub(super) const MAX_DIGITS: i64 = 1 << MAX_DIGIT_BITS;

fn key_bits<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    let b = layout.b;
    (1..3 * MAX_DIGIT_BITS).fold(b.int(1), |bits, log| layout.most_rows.gt(1 << log).select(b.int(log + 1), bits))
}

pub(super) fn passes<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    key_bits(layout).div_ceil(MAX_DIGIT_BITS)
}

pub(super) fn count(layout: &Layout) -> Kernel {
    let (b, pass) = (layout.b, Pass::new(layout));
    let counts = b.shared(pass.digits * 4);
    pass.for_tile(|tile, records| {
        pass.histogram(&records, counts);
        pass.for_digits(|digit| b.store(DType::I32, pass.count(digit, tile), 0, b.load_i32(word(counts, digit))));
    });
    layout.finish("count", pass.is_lone.select(b.int(0), pass.most_tiles), WARP)
}

pub(super) fn scan(layout: &Layout) -> Kernel {
    let (b, pass) = (layout.b, Pass::new(layout));
    let digit = narrow(b.place(Place::Task));
    let total = sum_earlier(b, pass.count(digit, b.int32(0)), divide(b, pass.records + (TILE - 1), TILE).0);
    b.when(b.place(Place::Thread).eq(WARP - 1), || b.store(DType::I32, word(layout.memory.totals, digit), 0, total));
    layout.finish("scan", pass.is_lone.select(b.int(0), pass.digits), WARP)
}

pub(super) fn place(layout: &Layout) -> Kernel {
    let (b, memory, pass) = (layout.b, &layout.memory, Pass::new(layout));
    let (places, peers) = (b.shared(pass.digits * 4), b.shared(pass.digits * 4));
    pass.for_tile(|tile, records| {
        b.note("find where this tile's first record with each digit goes");
        let copy_totals = || {
            pass.for_digits(|at| b.store(DType::I32, word(places, at), 0, b.load_i32(word(memory.totals, at))));
            b.barrier();
        };
        b.branch(pass.is_lone, || pass.histogram(&records, places), copy_totals);
        let kept = sum_earlier(b, places, narrow(pass.digits));
        let reports = pass.is_first & tile.eq(0) & b.place(Place::Thread).eq(WARP - 1);
        b.when(reports, || b.store(DType::I32, memory.kept, 0, kept));
        b.barrier();
        pass.for_digits(|digit| {
            let place = word(places, digit);
            b.store(DType::I32, word(peers, digit), 0, b.int32(0));
            b.when(!pass.is_lone, || {
                b.store(DType::I32, place, 0, b.load_i32(place) + b.load_i32(pass.count(digit, tile)))
            });
        });
        b.barrier();
        b.for_step(records.clone(), WARP, |first| pass.move_records(first..records.end, places, peers));
    });
    layout.finish("place", pass.most_tiles, WARP)
}

/// The address of one of an array's `i32`s, in either kind of memory.
fn word<'b>(array: Val<'b>, at: Val<'b>) -> Val<'b> {
    array + (at * 4).cast(array.ty().prim)
}

/// Has a warp replace each of `count` numbers by the sum of those before it. Its last thread gets the sum of all.
fn sum_earlier<'b>(b: &'b Builder, array: Val<'b>, count: Val<'b>) -> Val<'b> {
    let (thread, length, strips) =
        (b.place(Place::Thread), divide(b, count + (WARP - 1), WARP).0, b.shared(b.int(4 * WARP)));
    let strip = thread * length..(thread * length + length).min(count);
    let total = |array, range| {
        let sum = b.cell(b.int32(0));
        b.for_each(range, |at| sum.update(|sum| sum + b.load_i32(word(array, at))));
        sum
    };
    b.store(DType::I32, word(strips, thread), 0, total(array, strip.clone()).get());
    b.barrier();
    let sum = total(strips, b.int32(0)..thread.min(count));
    b.for_each(strip, |at| {
        let (earlier, own) = (sum.get(), b.load_i32(word(array, at)));
        b.store(DType::I32, word(array, at), 0, earlier);
        sum.set(earlier + own);
    });
    sum.get()
}

struct Pass<'a, 'b> {
    layout: &'a Layout<'a, 'b>,
    is_first: Val<'b>,
    /// Known to the host: the tiles before any record is dropped, whether that is one, and the values of a digit.
    most_tiles: Val<'b>,
    is_lone: Val<'b>,
    digits: Val<'b>,
    /// The bits below this pass's digit.
    shift: Val<'b>,
    records: Val<'b>,
}

impl<'a, 'b> Pass<'a, 'b> {
    fn new(layout: &'a Layout<'a, 'b>) -> Self {
        let (b, is_first) = (layout.b, layout.inner_round().eq(0));
        let (bits, most_tiles) = (key_bits(layout).div_ceil(passes(layout)), layout.chunk_taps.div_ceil(TILE));
        Pass {
            layout,
            is_first,
            most_tiles,
            is_lone: most_tiles.eq(1),
            digits: (2..=MAX_DIGIT_BITS).fold(b.int(2), |digits, log| bits.eq(log).select(b.int(1 << log), digits)),
            shift: narrow(layout.inner_round() * bits),
            records: narrow(is_first.select(layout.chunk_taps, b.read(DType::I32, layout.memory.kept, !is_first))),
        }
    }

    /// Gives `body` this block's tile and its records, if it has any.
    fn for_tile(&self, body: impl FnOnce(Val<'b>, Range<Val<'b>>)) {
        let b = self.layout.b;
        let tile = narrow(b.place(Place::Task));
        b.when((tile * TILE).lt(self.records), || body(tile, tile * TILE..(tile * TILE + TILE).min(self.records)));
    }

    fn for_digits(&self, body: impl FnOnce(Val<'b>)) {
        share(self.layout.b, narrow(self.digits), 0..WARP, body);
    }

    /// The address of one tile's count of one digit.
    fn count(&self, digit: Val<'b>, tile: Val<'b>) -> Val<'b> {
        word(self.layout.memory.counts, digit * narrow(self.most_tiles) + tile)
    }

    /// The address of a record before this pass, or after it.
    fn record(&self, at: Val<'b>, is_moved: bool) -> Val<'b> {
        self.layout.memory.records(self.layout.inner_round() + i64::from(is_moved)) + wide(at * RECORD_BYTES)
    }

    fn digit(&self, key: Val<'b>) -> Val<'b> {
        self.layout.b.mask(MaskOp::ShiftRight, &[key, self.shift]) & narrow(self.digits - 1)
    }

    /// Counts `records` by digit, in shared memory.
    fn histogram(&self, records: &Range<Val<'b>>, counts: Val<'b>) {
        let b = self.layout.b;
        self.for_digits(|digit| b.store(DType::I32, word(counts, digit), 0, b.int32(0)));
        b.barrier();
        b.for_step(records.start + b.place(Place::Thread)..records.end, WARP, |at| {
            let key = b.load_i32(self.record(at, false));
            b.when(key.ne(NO_KEY), || _ = b.mask(MaskOp::FetchAdd, &[word(counts, self.digit(key)), b.int32(1)]));
        });
        b.barrier();
    }

    /// Moves the first of `records`, one for each thread. Threads with equal digits find each other in `peers`, and take
    /// the digit's next places in their own order.
    fn move_records(&self, records: Range<Val<'b>>, places: Val<'b>, peers: Val<'b>) {
        let (b, thread) = (self.layout.b, self.layout.b.place(Place::Thread));
        let (at, own_bit) = (records.start + thread, b.mask(MaskOp::Bit, &[thread]));
        let record = b.load(DType::I64, self.record(at.min(records.end - 1), false), 0);
        let (is_kept, digit) = (at.lt(records.end) & narrow(record).ne(NO_KEY), self.digit(narrow(record)));
        let (place, peers) = (word(places, digit), word(peers, digit));
        b.when(is_kept, || _ = b.mask(MaskOp::FetchOr, &[peers, own_bit]));
        b.barrier();
        let (first, equals) = (b.load_i32(place), b.load_i32(peers));
        b.barrier();
        b.when(is_kept, || {
            let rank = b.mask(MaskOp::CountOnes, &[equals & (own_bit - 1)]);
            b.store(DType::I64, self.record(first + rank, true), 0, record);
            b.when(rank.eq(0), || {
                b.store(DType::I32, place, 0, first + b.mask(MaskOp::CountOnes, &[equals]));
                b.store(DType::I32, peers, 0, b.int32(0));
            });
        });
        b.barrier();
    }
}
