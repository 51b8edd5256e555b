//! The launch that writes a record for each tap of a chunk, and counts them for the first pass of the sort. With the
//! first chunk, more blocks clear the part.

use super::layout::{Layout, NO_KEY, RECORD_BYTES};
use super::radix::Pass;
use super::target;
use crate::gpu::{narrow, wide};
use crate::loops::{Kernel, Place, Val};
use gatherfuse_ir::DType;

pub(super) fn record<'b>(layout: &Layout<'_, 'b>) -> Kernel {
    let Layout { b, rows, memory, part_rows, .. } = layout;
    let write = |tap: Val<'b>| {
        let (tap, key) = (wide(tap), b.cell(b.int32(NO_KEY as i32)));
        for taps in &layout.taps {
            b.when(layout.is_among(tap, taps), || {
                layout.bind(tap, taps);
                let (index, counts) = rows.landing(taps.term);
                let row = index.iter().zip(&rows.sizes).fold(b.int(0), |row, (&at, &size)| row * size + at);
                let is_kept = counts & row.within(part_rows.start, part_rows.end);
                key.set(is_kept.select(narrow(row - part_rows.start), NO_KEY));
            });
        }
        let record = tap * (1 << 32) + (wide(key.get()) & i64::from(u32::MAX));
        b.store(DType::I64, memory.records(b.int(0)) + tap * RECORD_BYTES, 0, record);
        key.get()
    };
    let (pass, task) = (Pass::new(layout, b.int(0)), b.place(Place::Task));
    b.branch(
        task.lt(pass.most_tiles),
        || b.without_hoisting(|| pass.count_tile(&write)),
        || b.without_hoisting(|| target::clear(layout, task - pass.most_tiles)),
    );
    layout.finish("record", pass.most_tiles + layout.is_first_chunk.select(target::blocks(layout), 0))
}
