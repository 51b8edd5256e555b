//! Where a part's sums are: in the target itself, unless that is narrow.

use super::layout::{Layout, THREADS};
use crate::gpu::{digits, wide};
use crate::loops::{Kernel, Place, Val};

/// The lanes that a thread clears or rounds, so that it finds a row once for all of them.
const LANES: i64 = 8;

/// The address of one lane's sum in a row of the part, and the bytes to the next lane's.
pub(super) fn sum_at<'b>(layout: &Layout<'_, 'b>, row: Val<'b>, lane: Val<'b>) -> (Val<'b>, Val<'b>) {
    let (rows, index) = (&layout.rows, index(layout, row));
    match rows.is_narrow() {
        true => (layout.wide_sum(layout.memory.sums, row, lane), layout.b.int(rows.prim.bytes())),
        false => (rows.element(&index, layout.part_lanes.start + lane).0, rows.lane_stride(&index)),
    }
}

/// The blocks that visit every element of the part.
pub(super) fn blocks<'b>(layout: &Layout<'_, 'b>) -> Val<'b> {
    ((layout.part_rows.end - layout.part_rows.start) * layout.lanes().div_ceil(LANES)).div_ceil(THREADS)
}

/// The work of one of those.
pub(super) fn clear<'b>(layout: &Layout<'_, 'b>, block: Val<'b>) {
    let Layout { b, rows, .. } = layout;
    for_elements(layout, block, |row, lane| match rows.is_narrow() {
        true => b.store(rows.prim.dtype(), sum_at(layout, row, lane).0, 0, rows.empty()),
        false => store(layout, row, lane, rows.empty()),
    })
}

/// Only for a narrow target.
pub(super) fn round(layout: &Layout) -> Kernel {
    for_elements(layout, layout.b.place(Place::Task), |row, lane| {
        store(layout, row, lane, layout.b.load(layout.rows.prim.dtype(), sum_at(layout, row, lane).0, 0))
    });
    layout.finish("round", blocks(layout))
}

fn for_elements<'b>(layout: &Layout<'_, 'b>, block: Val<'b>, body: impl FnOnce(Val<'b>, Val<'b>)) {
    let (b, rows, lanes) = (layout.b, layout.part_rows.end - layout.part_rows.start, layout.lanes());
    let (number, threads) = (block * THREADS + wide(b.place(Place::Thread)), lanes.div_ceil(LANES));
    b.when(number.lt(rows * threads), || {
        let (row, rank) = layout.rows.row_and_lane(b.hoisting_barrier(number), rows, threads);
        b.for_step(rank..lanes, threads, |lane| body(row, lane));
    });
}

/// The target's index of a row of the part.
fn index<'b>(layout: &Layout<'_, 'b>, row: Val<'b>) -> Vec<Val<'b>> {
    digits(layout.b, layout.part_rows.start + row, &layout.rows.sizes)
}

fn store<'b>(layout: &Layout<'_, 'b>, row: Val<'b>, lane: Val<'b>, sum: Val<'b>) {
    layout.rows.store(&index(layout, row), layout.part_lanes.start + lane, sum);
}
