//! Copies a window of a tensor to or from a dense buffer in which the lanes of each position lie together.
//!
//! The strides choose the loop at run time, so one compilation serves every layout: whole vectors where the lanes are
//! adjacent (channels-last), transposed squares where the positions are (NCHW), and single elements otherwise.

use std::ops::Range;

use super::lanes::Lanes;
use crate::items::{Items, length};
use crate::loops::{LINE_BYTES, Val};
use crate::lower::Strided;
use gatherfuse_ir::{DType, Prim};
use gatherfuse_routines::{FEW_LANES, Routine, Transpose};

/// Transposes work on this many positions at a time, so that their part of the buffer stays in the first-level cache.
const RUN_POSITIONS: i64 = 128;
/// A routine waits for memory, which gives longer runs sooner.
const ROUTINE_POSITIONS: i64 = 4096;
/// A larger tensor would leave the caches before it was read again.
const STREAMED_BYTES: i64 = 16 << 20;

#[derive(Clone)]
pub(super) struct Window<'b> {
    pub dtype: DType,
    /// Of the first lane at the first position.
    pub address: Val<'b>,
    pub lane_stride: Val<'b>,
    /// The length and stride of each axis but the lanes', outermost first.
    pub dims: Vec<(Val<'b>, Val<'b>)>,
    /// Whether it is in a cache already. If not, each part is prefetched while the one before is copied.
    pub is_near: bool,
}

impl<'b> Window<'b> {
    /// Some bins of the current item, in a tensor that has an element for each, from `lane` on.
    pub fn of_bins(items: &Items<'_, 'b>, tensor: &Strided<'b>, lane: Val<'b>, bins: &[Range<Val<'b>>]) -> Self {
        let lane_stride = tensor.stride(Some(items.form.lane));
        let address = items.locate(tensor, bins.iter().map(|bins| bins.start)) + lane * lane_stride;
        let dims = items.form.groups.iter().zip(bins).map(|(group, bins)| (length(bins), tensor.stride(group.bin)));
        Window { dtype: tensor.dtype, address, lane_stride, dims: dims.collect(), is_near: true }
    }

    /// Prefetches a share of a window like this one at `address`. Called for each `position` in turn, between other
    /// work, it reaches every line at a pace that memory can keep.
    pub fn prefetch(&self, lanes: Lanes<'b>, address: Val<'b>, position: Val<'b>) {
        let (period, (_, stride)) =
            ((LINE_BYTES / self.dtype.bytes() as i64).min(lanes.count), self.dims[self.dims.len() - 1]);
        let first = address + position * stride + (position & (period - 1)) * self.lane_stride;
        (0..lanes.count).step_by(period as usize).for_each(|lane| lanes.b.prefetch(first + self.lane_stride * lane));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    ToBuffer,
    FromBuffer,
}

pub(super) fn transfer<'b>(lanes: Lanes<'b>, direction: Direction, window: Window<'b>, buffer: Val<'b>) {
    copy_runs(lanes, direction, window, buffer, false, lanes.b.boolean(false));
}

/// Copies from the buffer, to a tensor of so many `elements`. Tells whether that has left zeros in the buffer, which a
/// routine does in passing.
pub(super) fn write_out<'b>(lanes: Lanes<'b>, window: Window<'b>, buffer: Val<'b>, elements: Val<'b>) -> Val<'b> {
    let may_stream = elements.gt(STREAMED_BYTES / window.dtype.bytes() as i64);
    copy_runs(lanes, Direction::FromBuffer, window, buffer, true, may_stream)
}

fn copy_runs<'b>(
    lanes: Lanes<'b>,
    direction: Direction,
    window: Window<'b>,
    buffer: Val<'b>,
    may_clear: bool,
    may_stream: Val<'b>,
) -> Val<'b> {
    let Window { dtype, address, lane_stride, mut dims, is_near } = window;
    if let [.., (rows, row_stride), (length, stride)] = dims.as_mut_slice() {
        let is_one_run = row_stride.eq(*length * *stride);
        (*rows, *length) = (is_one_run.select(rows.min(1), *rows), is_one_run.select(*rows * *length, *length));
    }
    let (length, stride) = dims.pop().expect("a window has an axis");
    let (b, next_run) = (lanes.b, dims.last().map_or(length * stride, |&(_, stride)| stride));
    let clears = b.boolean(false);
    let mut run = Run { lanes, direction, dtype, lane_stride, length, stride, next_run, is_near, clears, may_stream };
    // A square that is moved back would be read again.
    let has_squares = !run.lanes_adjoin() & run.positions_adjoin() & (length & (run.width() - 1)).eq(0);
    run.clears = b.boolean(may_clear && run.has_routine()) & has_squares;
    let cursor = b.cell(buffer);
    for_each_run(lanes, &dims, address, &|address| {
        let buffer = cursor.get();
        b.briefly(|| run.copy(address, buffer));
        cursor.set(buffer + length * lanes.bytes());
    });
    run.clears
}

fn for_each_run<'b>(lanes: Lanes<'b>, dims: &[(Val<'b>, Val<'b>)], address: Val<'b>, body: &dyn Fn(Val<'b>)) {
    match *dims {
        [] => body(address),
        [(length, stride), ref inner @ ..] => {
            lanes.b.repeat(length, |at| for_each_run(lanes, inner, address + at * stride, body))
        }
    }
}

/// The innermost axis of a window.
struct Run<'b> {
    lanes: Lanes<'b>,
    direction: Direction,
    dtype: DType,
    lane_stride: Val<'b>,
    length: Val<'b>,
    stride: Val<'b>,
    /// The bytes from the start of this run to that of the next.
    next_run: Val<'b>,
    is_near: bool,
    clears: Val<'b>,
    may_stream: Val<'b>,
}

/// An address and a constant offset.
type At<'b> = (Val<'b>, i64);

impl<'b> Run<'b> {
    fn copy(&self, tensor: Val<'b>, buffer: Val<'b>) {
        let (b, in_squares) = (self.lanes.b, || self.copy_squares(tensor, buffer));
        let apart = || b.branch(self.positions_adjoin(), in_squares, || self.copy_elements(tensor, buffer));
        b.branch(self.lanes_adjoin(), || self.copy_vectors(tensor, buffer), apart);
    }

    fn lanes_adjoin(&self) -> Val<'b> {
        let has_vectors = self.lanes.converts(self.dtype) && self.lanes.are_whole();
        self.lanes.b.boolean(has_vectors) & self.lane_stride.eq(self.dtype.bytes() as i64)
    }

    fn positions_adjoin(&self) -> Val<'b> {
        let converts = self.lanes.b.boolean(self.lanes.converts(self.dtype));
        converts & self.stride.eq(self.dtype.bytes() as i64) & self.length.ge(self.width())
    }

    fn has_routine(&self) -> bool {
        self.lanes.b.has_routines()
            && matches!(self.dtype, DType::F32 | DType::BF16)
            && self.lanes.count % FEW_LANES == 0
    }

    fn width(&self) -> i64 {
        self.lanes.vector().width()
    }

    /// Moves registers between the two sides, transposing them if there are several.
    fn exchange(&self, is_vector: bool, tensor: &[At<'b>], buffer: &[At<'b>]) {
        let (b, prim) = (self.lanes.b, self.lanes.prim);
        let (mut from, mut to) = ((self.dtype, tensor), (prim.dtype(), buffer));
        if self.direction == Direction::FromBuffer {
            std::mem::swap(&mut from, &mut to);
        }
        let load = |&(address, offset): &At<'b>| match is_vector {
            true => b.load_as(self.lanes.vector(), from.0, address, offset),
            false => b.load(from.0, address, offset).cast(prim),
        };
        let rows = Val::transposed(from.1.iter().map(load).collect());
        to.1.iter().zip(rows).for_each(|(&(address, offset), row)| b.store(to.0, address, offset, row));
    }

    /// Gives `body` the positions in parts, each with the distance to what it should prefetch.
    fn for_parts(&self, positions: i64, body: impl FnOnce(Range<Val<'b>>, Val<'b>)) {
        let b = self.lanes.b;
        b.for_step(b.int(0)..self.length, positions, |start| {
            let end = (start + positions).min(self.length);
            let next_part = end.lt(self.length).select(self.stride * positions, self.next_run - start * self.stride);
            body(start..end, next_part);
        });
    }

    fn copy_vectors(&self, tensor: Val<'b>, buffer: Val<'b>) {
        let (lanes, element) = (self.lanes, self.dtype.bytes() as i64);
        self.for_parts(RUN_POSITIONS, |part, ahead| {
            lanes.b.for_each(part, |at| {
                let (tensor, buffer) = (tensor + at * self.stride, buffer + at * lanes.bytes());
                let last = lanes.count * element - 1;
                let lines = (0..last).step_by(LINE_BYTES as usize).chain([last]).filter(|_| !self.is_near);
                lines.for_each(|byte| lanes.b.prefetch(tensor + (ahead + byte)));
                for lane in lanes.registers() {
                    self.exchange(true, &[(tensor, lane * element)], &[(buffer, lane * lanes.prim.bytes())]);
                }
            })
        });
    }

    /// With one lane, a square is a single register of consecutive positions.
    fn copy_squares(&self, tensor: Val<'b>, buffer: Val<'b>) {
        let (lanes, b, side, element) = (self.lanes, self.lanes.b, self.lanes.width(), self.dtype.bytes() as i64);
        if self.has_routine() {
            return self.call_routine(tensor, buffer);
        }
        let line = LINE_BYTES / lanes.prim.bytes();
        self.for_parts(RUN_POSITIONS, |part, ahead| {
            let whole_lines = part.start + (length(&part) & -line);
            b.for_step(b.int(0)..b.int(lanes.count), side, |lane| {
                let first_row = tensor + lane * self.lane_stride;
                let row = |row: i64| match lanes.filled < lanes.count {
                    true => tensor + lanes.position(lane + row) * self.lane_stride,
                    false => first_row + self.lane_stride * row,
                };
                let rows: Vec<_> = (0..side).map(row).collect();
                let buffer = buffer + lane * lanes.prim.bytes();
                let prefetch = |at: Val<'b>| {
                    rows.iter().filter(|_| !self.is_near).for_each(|&row| b.prefetch(row + (at * element + ahead)))
                };
                let square = |at: Val<'b>, further: i64| {
                    let rows: Vec<_> = rows.iter().map(|&row| (row + at * element, further * element)).collect();
                    let column = |column| (buffer + at * lanes.bytes(), (further + column) * lanes.bytes());
                    self.exchange(true, &rows, &Vec::from_iter((0..side).map(column)));
                };
                b.for_step(part.start..whole_lines, line, |at| {
                    prefetch(at);
                    (0..line).step_by(self.width() as usize).for_each(|further| square(at, further));
                });
                prefetch(part.end - 1);
                b.when(b.boolean(!self.is_near) & whole_lines.lt(part.end - 1), || prefetch(whole_lines));
                // The last square moves back to end with the run.
                b.for_step(whole_lines..part.end, self.width(), |at| square(at.min(self.length - self.width()), 0));
            });
        });
    }

    fn call_routine(&self, tensor: Val<'b>, buffer: Val<'b>) {
        let (lanes, b) = (self.lanes, self.lanes.b);
        let routine = if self.direction == Direction::ToBuffer { Routine::ToLanes } else { Routine::FromLanes };
        self.for_parts(ROUTINE_POSITIONS, |part, ahead| {
            let start = part.start.min(self.length - self.width());
            let window = Transpose {
                tensor: tensor + start * self.dtype.bytes() as i64,
                is_bf16: b.int((self.dtype == DType::BF16).into()),
                lane_stride: self.lane_stride,
                lanes: b.int(lanes.count),
                length: part.end - start,
                buffer: buffer + start * lanes.bytes(),
                ahead: if self.is_near { b.int(0) } else { ahead },
                may_stream: self.may_stream.cast(Prim::I64),
            };
            b.branch(self.clears, || b.call(Routine::FromLanesClearing, window), || b.call(routine, window))
        });
    }

    fn copy_elements(&self, tensor: Val<'b>, buffer: Val<'b>) {
        let (lanes, b) = (self.lanes, self.lanes.b);
        b.repeat(b.int(lanes.count), |lane| {
            let (tensor, buffer) =
                (tensor + lanes.position(lane) * self.lane_stride, buffer + lane * lanes.prim.bytes());
            b.repeat(self.length, |at| {
                self.exchange(false, &[(tensor + at * self.stride, 0)], &[(buffer + at * lanes.bytes(), 0)]);
            });
        });
    }
}
