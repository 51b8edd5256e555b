//! Hands the bins of a tap form to the routines that sum and add taps in wide vectors.

use std::ops::Range;

use super::entries::Tapped;
use super::lanes::Lanes;
use super::tables::{Record, Tables};
use super::transfer::Window;
use crate::items::length;
use crate::loops::Val;
use gatherfuse_ir::{Prim, Reduction};
use gatherfuse_routines::{FEW_LANES, LANES, Routine, Taps};

impl Lanes<'_> {
    pub fn have_routines(self) -> bool {
        self.b.has_routines() && self.prim == Prim::F32 && [LANES, FEW_LANES].contains(&self.count)
    }
}

impl<'b> Tables<'_, 'b> {
    /// A routine neither ends blocks nor polls, so it takes no item with a long bin.
    pub fn has_routine(&self, record: Record<'b>) -> Val<'b> {
        self.lanes.b.boolean(self.lanes.have_routines()) & record.most_taps().get().le(Reduction::BLOCK)
    }

    /// Runs `routine` on `bins`, which are in the buffer. Meanwhile it prefetches a window like `ahead`, at its address.
    pub fn call(
        &self,
        (routine, divisor): (Routine, Val<'b>),
        (record, bins): (Record<'b>, &[Range<Val<'b>>]),
        tapped: &Tapped<'b>,
        ahead: Option<(&Window<'b>, Val<'b>)>,
    ) {
        let (b, zero) = (self.lanes.b, self.lanes.b.int(0));
        let routine = match (routine, self.lanes.count) {
            (Routine::SumTaps, FEW_LANES) => Routine::SumNarrowTaps,
            (Routine::AddTaps, FEW_LANES) => Routine::AddNarrowTaps,
            _ => routine,
        };
        let [layers, rows, columns] = [3, 2, 1].map(|from_end| match bins.len().checked_sub(from_end) {
            Some(group) => {
                [self.boundaries(record, group) + bins[group].start * 8, tapped.strides[group], length(&bins[group])]
            }
            None => [zero, zero, b.int(1)],
        });
        let [ahead, ahead_stride, ahead_lane_stride] = ahead.map_or([self.buffer, zero, zero], |(window, address)| {
            // Lanes that follow each other with no gap are one run, which is asked for in its order.
            let (stride, positions) = (window.dims[window.dims.len() - 1].1, b.product(bins.iter().map(length)));
            let is_one_run = window.lane_stride.eq(stride * positions);
            [
                address,
                is_one_run.select(stride * self.lanes.count, stride),
                is_one_run.select(stride, window.lane_stride),
            ]
        });
        let call = |layer: Val<'b>| {
            let position = layer * (rows[2] * columns[2]);
            let taps = Taps {
                axes: b.int(bins.len() as i64),
                origin: tapped.origin,
                layer_boundaries: layers[0] + layer * 8,
                layer_stride: layers[1],
                row_boundaries: rows[0],
                row_stride: rows[1],
                rows: rows[2],
                column_boundaries: columns[0],
                column_stride: columns[1],
                columns: columns[2],
                bins: self.buffer + position * self.lanes.bytes(),
                divisor: divisor.reinterpret(Prim::I32).cast(Prim::I64),
                ahead: ahead + position * ahead_stride,
                ahead_stride,
                ahead_lane_stride,
            };
            b.call(routine, taps);
            b.poll();
        };
        if bins.len() > 2 { b.repeat(layers[2], call) } else { call(zero) }
    }
}
