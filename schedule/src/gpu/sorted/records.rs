//! The launch that writes a record for each tap of a chunk.

use super::layout::{Layout, NO_KEY, RECORD_BYTES};
use crate::gpu::narrow;
use crate::loops::Kernel;
use gatherfuse_ir::DType;

pub(super) fn record(layout: &Layout) -> Kernel {
    let Layout { b, rows, memory, part_rows, .. } = layout;
    layout.for_threads("record", layout.chunk_taps, |tap| {
        let record = memory.records(b.int(0)) + tap * RECORD_BYTES;
        b.store(DType::I32, record, 4, narrow(tap));
        layout.enter(tap, |taps| {
            let (index, counts) = rows.landing(taps.term);
            let row = index.iter().zip(&rows.sizes).fold(b.int(0), |row, (&at, &size)| row * size + at);
            let is_kept = counts & row.within(part_rows.start, part_rows.end);
            b.store(DType::I32, record, 0, is_kept.select(narrow(row - part_rows.start), NO_KEY));
            b.when_unhoisted(is_kept, || taps.shared.save(memory.shared(tap)));
        });
    })
}
