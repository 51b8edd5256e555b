//! The launches that write a part's sums.
//!
//! Sorted records form *runs* of equal keys, and are cut into segments of fixed length. The segment in which a run
//! begins adds its own piece of the run to the row, so a row has one writer in a launch. Each later segment *carries*
//! its piece. Carries form runs too, and the next level of the tree sums them in the same way.
//!
//! ```text
//! records   a a b b | b b b b | b c d d | e e f f     adds a, b; nothing; c, d; e, f
//! carries             b         b         none        adds b
//! ```

use super::layout::{Layout, NO_KEY, RECORD_BYTES, Taps};
use super::radix;
use super::segment::{Level, SEGMENT, Segment};
use crate::gpu::shared_values::{SharedValues, parts};
use crate::gpu::warp::{ballot, has_bit, rank, shuffle};
use crate::gpu::{WARP, narrow, wide};
use crate::loops::{Kernel, MaskOp, Val};
use gatherfuse_ir::DType;

/// Enough for as many records as 32 bits can number.
const MAX_LEVELS: i64 = 3;
/// A block takes a line's worth of the lanes of records. Carries are few, so their lanes are shared among more blocks.
const LINE_BYTES: i64 = 128;
const CARRIED_LANES: i64 = 4;
/// Fewer lanes would leave most of a warp idle, if each had a thread.
const MIN_SHARED_LANES: i64 = 8;

pub(super) fn of_records(layout: &Layout) -> Kernel {
    let Layout { b, rows, memory, .. } = layout;
    let records = memory.records(radix::passes(layout));
    let level = Level {
        layout,
        number: b.int(0),
        most: layout.chunk_taps,
        count: narrow(b.read(DType::I32, memory.kept, b.boolean(true))),
        keys: (records, RECORD_BYTES),
        width: if rows.has_lanes() { LINE_BYTES / rows.prim.bytes() } else { 1 },
    };
    level.launch("sum", |segment| {
        let has_key = segment.key.ne(NO_KEY);
        let tap = b.read(DType::I32, records + wide(segment.at) * RECORD_BYTES + 4, has_key);
        for taps in &layout.taps {
            let is_own = has_key & layout.is_among(tap, taps);
            let owners = ballot(b, is_own);
            b.when_unhoisted(owners.ne(0), || {
                // The other threads repeat a tap of this term, so that all can go on together.
                layout.bind(is_own.select(tap, shuffle(b, tap, b.mask(MaskOp::LowestOne, &[owners]))), taps);
                fill(layout, segment, taps, owners);
            });
        }
    })
}

/// Computes the terms of the current taps of the threads in `owners`.
fn fill<'b>(layout: &Layout<'_, 'b>, segment: &Segment<'_, 'b>, taps: &Taps<'_, 'b>, owners: Val<'b>) {
    let (Layout { b, rows, .. }, lowering) = (layout, layout.rows.lowering);
    let (shared, term) = (SharedValues::new(rows, taps.term), || rows.added(taps.term, rows.empty()));
    let position = |lane| layout.part_lanes.start + segment.first_lane + wide(lane);
    let by_tap = || {
        b.when(has_bit(b, owners, rank(b)), || {
            b.repeat(segment.lanes, |lane| {
                shared.enter(position(lane));
                segment.set(rank(b), lane, term());
            })
        })
    };
    let by_lane = || {
        let lane = position(rank(b).min(segment.lanes - 1));
        b.repeat(b.int32(WARP as i32), |source| {
            shared.take(source, (&taps.axes, &[]), &[lane]);
            b.when(has_bit(b, owners, source) & rank(b).lt(segment.lanes), || segment.set(source, rank(b), term()));
        })
    };
    let reads = parts(rows, taps.term).into_iter().filter_map(|(_, read)| read);
    let lanes_adjoin = reads
        .fold(b.boolean(false), |any, read| any | read.stride(lowering).eq(lowering.dtype(read.tensor).bytes() as i64));
    b.branch(lanes_adjoin & layout.lanes().ge(MIN_SHARED_LANES), || lowering.scoped(by_lane), by_tap);
}

/// The levels of the tree above the records.
pub(super) fn levels<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    (1..=MAX_LEVELS).fold(layout.b.int(0), |levels, level| levels + carries(layout, layout.b.int(level)).min(1))
}

pub(super) fn of_carries(layout: &Layout) -> Kernel {
    let (b, rows, number) = (layout.b, &layout.rows, layout.inner_round() + 1);
    let (below, most) = (layout.memory.carries(number - 1), carries(layout, number));
    let width = if rows.has_lanes() { CARRIED_LANES } else { 1 };
    Level { layout, number, most, count: narrow(most), keys: (below.keys, 4), width }.launch("combine", |segment| {
        let first = layout.wide_sum(below.sums, wide(segment.at), segment.first_lane);
        b.when_unhoisted(segment.key.ne(NO_KEY), || {
            for lane in (0..width as i32).map(|lane| b.int32(lane)) {
                let sum = b.read(rows.prim.dtype(), first + wide(lane) * rows.prim.bytes(), lane.lt(segment.lanes));
                segment.set(rank(b), lane, sum);
            }
        });
    })
}

/// How many carries a level sums: one for each segment below it but the first.
fn carries<'b>(layout: &Layout<'_, 'b>, level: Val<'b>) -> Val<'b> {
    (1..=MAX_LEVELS).fold(layout.chunk_taps, |count, step| level.ge(step).select((count - 1) / SEGMENT, count))
}
