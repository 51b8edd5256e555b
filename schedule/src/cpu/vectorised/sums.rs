//! Where a task of a vectorised scatter keeps its sums: in a buffer in which the lanes adjoin, or in the target itself.

use std::ops::Range;

use super::offsets::{Location, Placement};
use super::step::VectorStep;
use super::widened::Registers;
use crate::cpu::fill;
use crate::cpu::prefetch::prefetch;
use crate::loops::Val;
use crate::lower::{Lowering, Tensor};
use crate::reduce::Fold;
use gatherfuse_ir::{ExprId, Reduction, Term, UnaryOp};

/// Sums go to the target this many positions at a time, so that they stay in the first-level cache.
const RUN_POSITIONS: i64 = 128;

#[derive(Clone)]
pub(super) struct Sums<'b> {
    pub registers: Registers<'b>,
    pub joiner: Reduction,
    pub target: Tensor<'b>,
    pub lane_dim: usize,
    /// The target's axes that lie within a slice.
    pub spanned: Vec<usize>,
    pub lanes: Range<Val<'b>>,
    /// The address in the target of the task's first element.
    pub corner: Val<'b>,
    /// The positions of the slice that are being summed.
    pub part: Range<Val<'b>>,
    /// It has `tile_bytes` for each of those, and before them as many for the taps that do not count.
    pub buffer: Val<'b>,
    pub tile_bytes: Val<'b>,
    pub is_direct: bool,
    /// Whether the target gets only one NaN, so that a routine may choose among them.
    pub has_one_nan: bool,
}

impl<'b> Sums<'b> {
    /// Runs `add` between clearing the sums and putting them in the target.
    pub fn around(&self, add: impl FnOnce()) {
        let b = self.registers.b;
        let held = if self.is_direct { b.int(0) } else { self.part.end - self.part.start };
        fill(b, self.buffer, (held + 1) * self.tile_bytes, self.joiner.start(b, self.registers.prim));
        if self.is_direct {
            self.copy_out(self.buffer, b.int(0));
            add();
        } else {
            add();
            self.copy_out(self.buffer + self.tile_bytes, self.tile_bytes);
        }
    }

    /// Whether the buffer holds the whole slice.
    pub fn are_buffered_whole(&self) -> bool {
        !self.is_direct && self.registers.prim.dtype() == self.target.dtype
    }

    /// Puts `sums` in the target.
    fn store(&self, address: Val<'b>, sums: Val<'b>) {
        let sums = if self.has_one_nan { sums.with_one_nan() } else { sums };
        self.registers.b.store(self.target.dtype, address, 0, sums)
    }

    pub fn placement(&self, term: &Term, guards: &[ExprId]) -> Placement<'b> {
        let (mut in_buffer, mut axes) = (self.tile_bytes, vec![]);
        for &dim in self.spanned.iter().rev() {
            let (size, stride) = (self.target.sizes[dim], self.target.strides[dim]);
            axes.insert(0, (term.index[dim], size, if self.is_direct { stride } else { in_buffer }));
            in_buffer = in_buffer * size;
        }
        let origin = if self.is_direct { self.registers.b.int(0) } else { self.tile_bytes };
        Placement { axes, guards: guards.to_vec(), origin, run_bytes: None }
    }

    /// Asks for the row of the target that a later step along `axis` will add to. A buffer is cached already.
    pub fn prefetch(&self, lowering: &Lowering<'b>, placement: &Placement<'b>, axis: ExprId) {
        if self.is_direct {
            let bytes = (self.lanes.end - self.lanes.start) * self.registers.prim.bytes();
            prefetch(lowering, &placement.roots(), axis, bytes, || self.corner + placement.locate(lowering).1);
        }
    }

    /// Adds a vector to the sums at an offset that [`placement`](Self::placement) gave, if it `counts`.
    pub fn add(&self, current: &VectorStep<'_, 'b>, (counts, offset): Location<'b>, value: Val<'b>) {
        let (Registers { b, prim }, first) = (self.registers, current.first);
        let add = |address, value: Val<'b>| {
            let sums = self.joiner.join(b.load_as(value.ty(), prim.dtype(), address, 0), value);
            if self.is_direct { self.store(address, sums) } else { b.store(prim.dtype(), address, 0, sums) }
        };
        if !self.is_direct {
            let (skipped, end) = (self.part.start * self.tile_bytes, self.part.end * self.tile_bytes);
            let offset = if self.are_buffered_whole() {
                offset
            } else {
                (offset.gt(skipped) & offset.le(end)).select(offset - skipped, 0)
            };
            return add((self.buffer + (first - self.lanes.start) * prim.bytes()) + offset, value);
        }
        let stride = self.target.strides[self.lane_dim];
        let row = (self.corner - self.lanes.start * stride) + offset;
        let lane_by_lane = || {
            for lane in 0..self.registers.width() {
                let at = current.first_here() + lane;
                b.when(at.lt(self.lanes.end), || add(row + at * stride, b.hoisting_barrier(value).extract(lane)));
            }
        };
        b.when(counts, || {
            b.branch(current.is_whole(stride.eq(prim.bytes())), || add(row + first * prim.bytes(), value), lane_by_lane)
        });
    }

    /// The same, where each lane has a place of its own. The other lanes change nothing there.
    pub fn add_apart(&self, current: &VectorStep<'_, 'b>, places: &[Location<'b>], value: Val<'b>) {
        for (lane, &place) in (0..).zip(places) {
            let only = self.registers.each(|other| self.registers.b.boolean(other == lane));
            self.add(current, place, self.masked(value, self.registers.vector(&only)));
        }
    }

    /// `value` where `mask` holds, and elsewhere what changes no sum.
    pub fn masked(&self, value: Val<'b>, mask: Val<'b>) -> Val<'b> {
        if self.joiner == Reduction::Sum { value.masked(mask) } else { mask.select(value, self.joiner.identity()) }
    }

    /// Fills the target's part from `source`, whose positions are `step` bytes apart.
    fn copy_out(&self, source: Val<'b>, step: Val<'b>) {
        let (b, target, part) = (self.registers.b, &self.target, &self.part);
        let sizes: Vec<_> = self.spanned.iter().map(|&dim| target.sizes[dim]).collect();
        let cursor = b.cell(part.start);
        let run = || {
            let place = cursor.get();
            let index = place.digits(&sizes);
            let to = self.spanned.iter().zip(&index).fold(self.corner, |to, (&dim, &at)| to + at * target.strides[dim]);
            let last = self.spanned.last().zip(index.last());
            let (rest, stride) =
                last.map_or((b.int(1), b.int(0)), |(&dim, &at)| (target.sizes[dim] - at, target.strides[dim]));
            let (length, from) = (rest.min(part.end - place).min(RUN_POSITIONS), source + (place - part.start) * step);
            let width = self.registers.width();
            let has_squares = stride.eq(target.dtype.bytes() as i64) & length.ge(width);
            let length = has_squares.select(length / width * width, length);
            let positions = [length, step, stride];
            let squares = || self.copy_squares(from, to, positions);
            let lanes_adjoin = target.strides[self.lane_dim].eq(target.dtype.bytes() as i64);
            let has_rows = lanes_adjoin & (self.lanes.end - self.lanes.start).ge(width);
            let (rows, elements) = (|| self.copy_rows(from, to, positions), || self.copy_elements(from, to, positions));
            b.briefly(|| b.branch(has_squares, squares, || b.branch(has_rows, rows, elements)));
            cursor.set(place + length);
        };
        b.while_loop(|| cursor.get().lt(part.end), run);
    }

    /// `positions` has their number, and their strides in the source and the target, where they adjoin.
    fn copy_squares(&self, from: Val<'b>, to: Val<'b>, [length, step, _]: [Val<'b>; 3]) {
        let (Registers { b, prim }, width, dtype) = (self.registers, self.registers.width(), self.target.dtype);
        let (lanes, lane_stride) = (self.lanes.end - self.lanes.start, self.target.strides[self.lane_dim]);
        b.for_step(b.int(0)..lanes, width, |first| {
            b.for_step(b.int(0)..length, width, |at| {
                let corner = from + first * prim.bytes() + at * step;
                let rows =
                    (0..width).map(|row| b.load_as(self.registers.floats(), prim.dtype(), corner + step * row, 0));
                // A lane past the end is written first, where the last lane then overwrites it.
                for (lane, run) in Val::transposed(rows.collect()).into_iter().enumerate().rev() {
                    let start = to + (first + lane as i64).min(lanes - 1) * lane_stride;
                    self.store(start + at * dtype.bytes() as i64, run);
                }
            })
        });
    }

    /// As [`copy_squares`](Self::copy_squares), where the lanes adjoin and fill a vector. The last is moved back.
    fn copy_rows(&self, from: Val<'b>, to: Val<'b>, [length, step, stride]: [Val<'b>; 3]) {
        let (Registers { b, prim }, width, dtype) = (self.registers, self.registers.width(), self.target.dtype);
        let lanes = self.lanes.end - self.lanes.start;
        b.repeat(length, |at| {
            b.for_step(b.int(0)..lanes, width, |first| {
                let first = first.min(lanes - width);
                let sums = b.load_as(self.registers.floats(), prim.dtype(), from + at * step + first * prim.bytes(), 0);
                self.store(to + at * stride + first * dtype.bytes() as i64, sums);
            })
        });
    }

    /// As [`copy_squares`](Self::copy_squares), for any strides. The inner loop is the one that is nearer in the target.
    fn copy_elements(&self, from: Val<'b>, to: Val<'b>, positions: [Val<'b>; 3]) {
        let Registers { b, prim } = self.registers;
        let lanes = [self.lanes.end - self.lanes.start, b.int(prim.bytes()), self.target.strides[self.lane_dim]];
        let has_lanes_inner = lanes[2].unary(UnaryOp::Abs).lt(positions[2].unary(UnaryOp::Abs));
        let [outer, inner] = [(positions, lanes), (lanes, positions)]
            .map(|(either, or)| [0, 1, 2].map(|part| has_lanes_inner.select(either[part], or[part])));
        b.repeat(outer[0], |i| {
            let (from, to) = (b.cell(from + i * outer[1]), b.cell(to + i * outer[2]));
            b.repeat(inner[0], |_| {
                self.store(to.get(), b.load(prim.dtype(), from.get(), 0));
                from.update(|from| from + inner[1]);
                to.update(|to| to + inner[2]);
            })
        });
    }
}
