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

use super::layout::{Layout, NO_KEY, RECORD_BYTES};
use super::radix;
use crate::gpu::{digits, divide, narrow, wide};
use crate::loops::{Cell, Kernel, Val};
use gatherfuse_ir::{DType, Op};

pub(super) const SEGMENT: i64 = 32;
/// Enough for as many records as 32 bits can number.
const MAX_LEVELS: i64 = 6;
/// The lanes that a thread takes, so that it reads a record or finds a row once for all of them.
const LANES: i64 = 4;

pub(super) fn clear(layout: &Layout) -> Kernel {
    let Layout { b, rows, .. } = layout;
    for_elements(layout, "clear", |row, lane| match rows.is_narrow() {
        true => b.store(rows.prim.dtype(), sum_at(layout, row, lane), 0, rows.empty()),
        false => store(layout, row, lane, rows.empty()),
    })
}

/// Only for a narrow target.
pub(super) fn round(layout: &Layout) -> Kernel {
    for_elements(layout, "round", |row, lane| {
        store(layout, row, lane, layout.b.load(layout.rows.prim.dtype(), sum_at(layout, row, lane), 0))
    })
}

pub(super) fn of_records<'b>(layout: &Layout<'_, 'b>) -> Kernel {
    let Layout { b, rows, memory, .. } = layout;
    let record = |at: Val<'b>| memory.records(radix::passes(layout)) + wide(at) * RECORD_BYTES;
    let kept = narrow(b.read(DType::I32, memory.kept, b.boolean(true)));
    let level = Level { layout, number: b.int(0), most: layout.chunk_taps, count: kept };
    level.launch("sum", &record, &|at, lanes| {
        let tap = b.load(DType::I32, record(at), 4);
        layout.enter(tap, |taps| {
            let shared = taps.shared.load(memory.shared(tap));
            for lane in lanes {
                let position = layout.part_lanes.start + lane.position;
                rows.bind_lane(taps.term, position);
                taps.shared.provide(&shared, position);
                lane.sum.update(|sum| rows.added(taps.term, sum));
            }
        });
    })
}

/// The levels of the tree above the records.
pub(super) fn levels<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    (1..=MAX_LEVELS).fold(layout.b.int(0), |levels, level| levels + carries(layout, layout.b.int(level)).min(1))
}

pub(super) fn of_carries(layout: &Layout) -> Kernel {
    let (b, number) = (layout.b, layout.inner_round() + 1);
    let (below, count) = (layout.memory.carries(number - 1), carries(layout, number));
    let level = Level { layout, number, most: count, count: narrow(count) };
    level.launch("combine", &|at| below.keys + wide(at) * 4, &|at, lanes| {
        for lane in lanes {
            let address = lane_of(layout, below.sums, wide(at), lane.position);
            lane.sum.update(|sum| layout.rows.join(sum, b.load(layout.rows.prim.dtype(), address, 0)));
        }
    })
}

/// How many carries a level sums: one for each segment below it but the first.
fn carries<'b>(layout: &Layout<'_, 'b>, level: Val<'b>) -> Val<'b> {
    (1..=MAX_LEVELS).fold(layout.chunk_taps, |count, step| level.ge(step).select((count - 1) / SEGMENT, count))
}

/// A launch that visits each row and lane of the part.
fn for_elements<'b>(layout: &Layout<'_, 'b>, name: &str, body: impl FnOnce(Val<'b>, Val<'b>)) -> Kernel {
    let (rows, lanes) = (layout.part_rows.end - layout.part_rows.start, lane_count(layout));
    let threads = lanes.div_ceil(LANES);
    layout.for_threads(name, rows * threads, |number| {
        let (row, rank) = layout.rows.row_and_lane(number, rows, threads);
        layout.b.for_step(rank..lanes, threads, |lane| body(row, lane));
    })
}

fn lane_count<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    if layout.rows.has_lanes() { layout.part_lanes.end - layout.part_lanes.start } else { layout.b.int(1) }
}

/// An address in an array of wide sums.
fn lane_of<'b>(layout: &Layout<'_, 'b>, array: Val<'b>, row: Val<'b>, lane: Val<'b>) -> Val<'b> {
    let bytes = layout.rows.prim.bytes();
    array + row * (layout.most_lanes * bytes) + lane * bytes
}

/// The target's index of a row of the part.
fn index<'b>(layout: &Layout<'_, 'b>, row: Val<'b>) -> Vec<Val<'b>> {
    digits(layout.b, layout.part_rows.start + row, &layout.rows.sizes)
}

/// Where an element of the part is summed: in the target itself, unless that is narrow.
fn sum_at<'b>(layout: &Layout<'_, 'b>, row: Val<'b>, lane: Val<'b>) -> Val<'b> {
    match layout.rows.is_narrow() {
        true => lane_of(layout, layout.memory.sums, row, lane),
        false => layout.rows.element(&index(layout, row), layout.part_lanes.start + lane).0,
    }
}

fn store<'b>(layout: &Layout<'_, 'b>, row: Val<'b>, lane: Val<'b>, sum: Val<'b>) {
    layout.rows.store(&index(layout, row), layout.part_lanes.start + lane, sum);
}

/// One of a thread's lanes. A spare one repeats the part's last, and writes nothing.
struct Lane<'b> {
    position: Val<'b>,
    is_own: Val<'b>,
    sum: Cell<'b>,
}

/// Adds the record or carry at a position to each lane's sum.
type Add<'a, 'b> = dyn Fn(Val<'b>, &[Lane<'b>]) + 'a;

struct Level<'a, 'b> {
    layout: &'a Layout<'a, 'b>,
    number: Val<'b>,
    /// The records or carries that the host allows for, and those that there are.
    most: Val<'b>,
    count: Val<'b>,
}

impl<'b> Level<'_, 'b> {
    /// One, if each lane would have loops of its own.
    fn lanes_per_thread(&self) -> i64 {
        let rows = &self.layout.rows;
        let exprs = &rows.lowering.graph.exprs;
        let is_light = rows.terms.iter().all(|term| {
            let Some(lane) = rows.lane(term) else { return false };
            let parts = exprs.reachable([term.value, term.guard]).into_iter();
            !parts.filter(|&id| exprs.depends_on(id, lane)).any(|id| matches!(exprs[id].op, Op::Reduce(_)))
        });
        if is_light { LANES } else { 1 }
    }

    /// Neighbouring threads take neighbouring lanes of one segment. `key_at` gives the address of a key.
    fn launch(&self, name: &str, key_at: &dyn Fn(Val<'b>) -> Val<'b>, add: &Add<'_, 'b>) -> Kernel {
        let (layout, b) = (self.layout, self.layout.b);
        let (width, per_thread) = (lane_count(layout), self.lanes_per_thread());
        let threads = width.div_ceil(per_thread);
        layout.for_threads(name, self.most.div_ceil(SEGMENT) * threads, |number| {
            let (segment, rank) = divide(b, number, threads);
            let lanes = (0..per_thread).map(|step| rank + threads * step).map(|position| Lane {
                position: position.min(width - 1),
                is_own: position.lt(width),
                sum: b.cell(layout.rows.empty()),
            });
            let (lanes, key) = (Vec::from_iter(lanes), |at| b.load_i32(key_at(at)));
            let start = narrow(segment) * SEGMENT;
            let end = (start + SEGMENT).min(self.count);

            let carried = b.cell(b.int32(NO_KEY as i32));
            b.when(segment.gt(0), || {
                b.when(start.lt(end), || {
                    let first = key(start);
                    carried.set(first.eq(key(start - 1)).select(first, NO_KEY));
                });
                let slot = layout.memory.carries(self.number).keys + (segment - 1) * 4;
                b.when(rank.eq(0), || b.store(DType::I32, slot, 0, carried.get()));
            });
            b.for_each(start..end, |at| {
                let own = key(at);
                b.when(own.ne(NO_KEY), || {
                    add(at, &lanes);
                    let is_last = (at + 1).eq(end) | key((at + 1).min(end - 1)).ne(own);
                    b.when_unhoisted(is_last, || self.end_run(segment, wide(own), own.eq(carried.get()), &lanes));
                });
            });
        })
    }

    fn end_run(&self, segment: Val<'b>, row: Val<'b>, is_carried: Val<'b>, lanes: &[Lane<'b>]) {
        let (layout, b, prim) = (self.layout, self.layout.b, self.layout.rows.prim);
        let own = |write: &dyn Fn(&Lane<'b>)| lanes.iter().for_each(|lane| b.when(lane.is_own, || write(lane)));
        let carry = |lane: &Lane<'b>| {
            let slot = lane_of(layout, layout.memory.carries(self.number).sums, segment - 1, lane.position);
            b.store(prim.dtype(), slot, 0, lane.sum.get());
        };
        let add = |lane: &Lane<'b>| {
            let sum = sum_at(layout, row, lane.position);
            b.store(prim.dtype(), sum, 0, layout.rows.join(b.load(prim.dtype(), sum, 0), lane.sum.get()));
        };
        b.branch(is_carried, || b.without_hoisting(|| own(&carry)), || b.without_hoisting(|| own(&add)));
        lanes.iter().for_each(|lane| lane.sum.set(layout.rows.empty()));
    }
}
