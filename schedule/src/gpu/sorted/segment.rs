//! A block's sum of one segment of sorted records or carries, for some lanes.
//!
//! Their terms are first put in shared memory, by whichever threads read neighbours. Then each warp sums each *run*
//! of equal keys among its 32 terms, in order. So strides choose who reads and writes, and change no bit.

use super::layout::{Layout, NO_KEY, THREADS};
use super::target::sum_at;
use crate::gpu::warp::{ballot, for_ones, has_bit, rank, shuffle, warp};
use crate::gpu::{WARP, divide, narrow, wide};
use crate::loops::{Builder, Kernel, MaskOp, Place, Val};
use gatherfuse_ir::DType;

pub(super) const SEGMENT: i64 = THREADS;
/// With no more lanes than this, a thread takes a run and not a lane.
const FEW_LANES: i64 = 4;
/// A thread that adds to several lanes of a row has so many loads in flight.
const LOADS: i64 = 4;

/// One level of the tree. The records are level 0.
pub(super) struct Level<'a, 'b> {
    pub layout: &'a Layout<'a, 'b>,
    pub number: Val<'b>,
    /// The records or carries that the host allows for, and those that there are.
    pub most: Val<'b>,
    pub count: Val<'b>,
    /// The address of the first key, and the bytes to the next.
    pub keys: (Val<'b>, i64),
    /// The most lanes of a block.
    pub width: i64,
}

pub(super) struct Segment<'a, 'b> {
    b: &'b Builder,
    level: &'a Level<'a, 'b>,
    number: Val<'b>,
    /// This thread's record or carry, and its key.
    pub at: Val<'b>,
    pub key: Val<'b>,
    /// In the part; and how many there are, as an `i32`.
    pub first_lane: Val<'b>,
    pub lanes: Val<'b>,
    terms: Val<'b>,
}

impl<'b> Level<'_, 'b> {
    /// `fill` puts each term of a warp in its place, if it has a key.
    pub fn launch(&self, name: &str, fill: impl FnOnce(&Segment<'_, 'b>)) -> Kernel {
        let (layout, b) = (self.layout, self.layout.b);
        let lane_blocks = layout.lanes().div_ceil(self.width);
        let (number, lane_block) = divide(b, b.place(Place::Task), lane_blocks);
        let (at, first_lane) = (narrow(number) * SEGMENT + b.place(Place::Thread), lane_block * self.width);
        let lanes = if self.width == 1 { b.int(1) } else { (layout.lanes() - first_lane).min(self.width) };
        let terms = b.shared(b.int(SEGMENT * (self.width | 1) * layout.rows.prim.bytes()));
        let segment =
            Segment { b, level: self, number, at, key: self.key(at), first_lane, lanes: narrow(lanes), terms };
        fill(&segment);
        b.warp_barrier();
        segment.sum();
        layout.finish(name, self.most.div_ceil(SEGMENT) * lane_blocks)
    }

    fn key(&self, at: Val<'b>) -> Val<'b> {
        let exists = at.within(0, self.count);
        exists.select(narrow(self.layout.b.read(DType::I32, self.keys.0 + wide(at) * self.keys.1, exists)), NO_KEY)
    }
}

impl<'b> Segment<'_, 'b> {
    fn place(&self, warp: Val<'b>, rank: Val<'b>, lane: Val<'b>) -> Val<'b> {
        let (pitch, bytes) = (self.level.width | 1, self.level.layout.rows.prim.bytes());
        Val::sum_outermost_first([self.terms, warp * (WARP * pitch * bytes), rank * (pitch * bytes), lane * bytes])
    }

    /// Gives one lane its term of the warp's thread of this `rank`.
    pub fn set(&self, rank: Val<'b>, lane: Val<'b>, term: Val<'b>) {
        self.b.store(self.dtype(), self.place(warp(self.b), rank, lane), 0, term);
    }

    fn get(&self, rank: Val<'b>, lane: Val<'b>) -> Val<'b> {
        self.b.load(self.dtype(), self.place(warp(self.b), rank, lane), 0)
    }

    fn dtype(&self) -> DType {
        self.level.layout.rows.prim.dtype()
    }

    fn sum(&self) {
        let (b, level) = (self.b, self.level);
        let (has_key, is_last) = (self.key.ne(NO_KEY), self.key.ne(level.key(self.at + 1)));
        let starts = ballot(b, has_key & (rank(b).eq(0) | self.key.ne(shuffle(b, self.key, (rank(b) - 1).max(0)))));
        let ends = ballot(b, has_key & (rank(b).eq(WARP - 1) | is_last));
        let by_run = || {
            let start = b.mask(MaskOp::HighestOne, &[starts & (b.mask(MaskOp::Bit, &[rank(b)]) * 2 - 1)]);
            b.when(has_bit(b, ends, rank(b)), || b.repeat(self.lanes, |lane| self.sum_run(start, rank(b), lane)))
        };
        let by_lane = || b.when(rank(b).lt(self.lanes), || self.sum_runs(starts, ends));
        b.branch(b.boolean(level.width <= FEW_LANES) | level.layout.lanes().le(FEW_LANES), by_run, by_lane);
        let has_total = has_key & (is_last | b.place(Place::Thread).eq(SEGMENT - 1));
        self.join_warps(ends, ballot(b, has_total));
        b.warp_barrier();
        self.write(has_total);
    }

    /// Leaves the sum of one of the warp's runs in the place of its last term.
    fn sum_run(&self, first: Val<'b>, last: Val<'b>, lane: Val<'b>) {
        let (b, sum) = (self.b, self.b.cell(self.get(first, lane)));
        b.for_each(first + 1..last + 1, |at| sum.update(|sum| self.level.layout.rows.join(sum, self.get(at, lane))));
        self.set(last, lane, sum.get());
    }

    fn sum_runs(&self, starts: Val<'b>, ends: Val<'b>) {
        let (b, lane, starts) = (self.b, rank(self.b), self.b.cell(starts));
        for_ones(b, ends, |end| {
            let left = starts.get();
            starts.set(left & (left - 1));
            self.sum_run(b.mask(MaskOp::LowestOne, &[left]), end, lane);
        });
    }

    /// If the warp's first run ends in it, adds what the earlier warps have of that run.
    fn join_warps(&self, ends: Val<'b>, totals: Val<'b>) {
        let (b, lane, last_keys) = (self.b, rank(self.b), self.b.shared(self.b.int(4 * THREADS / WARP)));
        b.when(lane.eq(WARP - 1), || b.store(DType::I32, last_keys + warp(b) * 4, 0, self.key));
        b.barrier();
        let (key, end) = (shuffle(b, self.key, 0), b.mask(MaskOp::LowestOne, &[ends]));
        b.when_unhoisted(key.ne(NO_KEY) & has_bit(b, totals, end) & lane.lt(self.lanes), || {
            let other = b.cell(warp(b) - 1);
            b.while_loop(
                || other.get().ge(0) & b.load_i32(last_keys + other.get().max(0) * 4).eq(key),
                || {
                    let theirs = b.load(self.dtype(), self.place(other.get(), b.int32(WARP as i32 - 1), lane), 0);
                    self.set(end, lane, self.level.layout.rows.join(theirs, self.get(end, lane)));
                    other.update(|other| other - 1);
                },
            );
        });
    }

    /// Adds each run's total to its row, but for that of a run that began in an earlier segment, which is carried.
    fn write(&self, has_total: Val<'b>) {
        let (b, level, layout) = (self.b, self.level, self.level.layout);
        let (rows, carries) = (&layout.rows, layout.memory.carries(level.number));
        let is_carried = self.key.eq(level.key(narrow(self.number) * SEGMENT - 1));
        b.when(self.number.gt(0) & self.first_lane.eq(0) & b.place(Place::Thread).eq(0), || {
            b.store(DType::I32, carries.keys + (self.number - 1) * 4, 0, is_carried.select(self.key, NO_KEY))
        });
        let (row, row_stride) = sum_at(layout, wide(self.key.max(0)), self.first_lane);
        let address = is_carried.select(layout.wide_sum(carries.sums, self.number - 1, self.first_lane), row);
        let stride = is_carried.select(b.int(rows.prim.bytes()), row_stride);
        let is_first_sum = is_carried | (level.number.eq(0) & layout.is_first_chunk);

        let by_lane = || {
            for_ones(b, ballot(b, has_total), |source| {
                let address = shuffle(b, address, source) + wide(rank(b)) * rows.prim.bytes();
                let is_first_sum = shuffle(b, is_first_sum, source);
                b.when(rank(b).lt(self.lanes), || {
                    let total = b.cell(self.get(source, rank(b)));
                    b.when(!is_first_sum, || total.update(|total| rows.join(b.load(self.dtype(), address, 0), total)));
                    b.store(self.dtype(), address, 0, total.get());
                });
            })
        };
        let at = |lane: Val<'b>| address + wide(lane) * stride;
        let store = |lane: Val<'b>| b.store(self.dtype(), at(lane), 0, self.get(rank(b), lane));
        // Past the last lane, its sum is stored again.
        let add = |first: Val<'b>| {
            let lanes = (0..LOADS.min(level.width)).map(|step| (first + step).min(self.lanes - 1));
            let sums = Vec::from_iter(lanes.map(|lane| (lane, b.load(self.dtype(), at(lane), 0))));
            for (lane, sum) in sums {
                b.store(self.dtype(), at(lane), 0, rows.join(sum, self.get(rank(b), lane)));
            }
        };
        let by_row = || {
            b.when(has_total, || {
                b.branch(
                    is_first_sum,
                    || b.repeat(self.lanes, store),
                    || b.for_step(b.int32(0)..self.lanes, LOADS, add),
                )
            })
        };
        let may_adjoin = level.width > FEW_LANES && b.is_on_host(row_stride);
        let lanes_adjoin = b.boolean(may_adjoin) & row_stride.eq(rows.prim.bytes()) & layout.lanes().gt(FEW_LANES);
        b.branch(lanes_adjoin, by_lane, by_row);
    }
}
