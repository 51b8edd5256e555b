//! The scatter of very many taps into small planes, with no lane: each warp adds its share to a copy of one plane.
//!
//! A *plane* is what the target has at one position of its first axes, where every term indexes those plainly. The warps
//! of a plane take turns at 32 taps, and add those that count in order, in shared memory. A second launch adds up the
//! copies in order. Nothing is recorded, so two launches serve any number of taps, and one whose guard fails costs little.

use super::plain::MAP_THREADS;
use super::rows::Rows;
use super::{WARP, digits, divide, for_ones, narrow, share, wide};
use crate::loops::{Input, Kernel, MaskOp, Place, Val};
use gatherfuse_ir::{DType, Prim, Term};

/// The most rows of a plane, and the most copies of one.
const MAX_PLANE: i64 = 4096;
const MAX_COPIES: i64 = 4096;
/// A copy must be cleared, written and read again, which takes this many taps for each of its rows to repay.
const TAPS_PER_ROW: i64 = 8;
/// Up to one tap for so many bytes of the budget, a sort takes them all at once, and has more threads to do it with.
const BUDGET_PER_SORTED_TAP: i64 = 256;

pub(super) struct Copies<'a, 'b> {
    rows: &'a Rows<'a, 'b>,
    /// The number of axes that choose a plane, the planes, and the rows of one.
    outer: usize,
    planes: Val<'b>,
    plane: Val<'b>,
    /// Of each plane: 0, where the shapes are not for this schedule.
    pub count: Val<'b>,
}

impl<'a, 'b> Copies<'a, 'b> {
    pub fn new(rows: &'a Rows<'a, 'b>) -> Self {
        let (b, outer) = (rows.lowering.b, rows.terms.iter().map(|term| rows.plain_dims(term)).min().unwrap_or(0));
        let [planes, plane] = [&rows.sizes[..outer], &rows.sizes[outer..]].map(|sizes| b.product(sizes.to_vec()));
        let taps = rows.terms.iter().fold(b.int(0), |taps, term| taps + rows.points(&rows.split_axes(term, outer).1));
        let budget = b.input(Input::WorkspaceBudget, Prim::I64);
        let fitting = budget / 8 / (rows.count() * rows.prim.bytes());
        let count = (taps / (plane.max(WARP) * TAPS_PER_ROW)).min(fitting).min(MAX_COPIES);
        let serves =
            b.boolean(!rows.has_lanes()) & plane.le(MAX_PLANE) & taps.gt(budget / BUDGET_PER_SORTED_TAP / planes);
        Copies { rows, outer, planes, plane, count: serves.select(count, 0) }
    }

    /// The launch that fills the copies.
    pub fn fill(&self) -> Kernel {
        let (b, prim) = (self.rows.lowering.b, self.rows.prim);
        let (plane, copy) = divide(b, b.place(Place::Task), self.count);
        let posts = Posts { rows: b.shared(b.int(4 * WARP)), values: b.shared(b.int(prim.bytes() * WARP)) };
        let sums = b.shared(self.plane * prim.bytes());
        let for_rows = |body: &dyn Fn(Val<'b>)| share(b, narrow(self.plane), 0..WARP, body);
        for_rows(&|row| b.store(prim.dtype(), sums + row * prim.bytes(), 0, self.rows.empty()));
        b.barrier();
        let position = digits(b, plane, &self.rows.sizes[..self.outer]);
        self.rows.terms.iter().for_each(|term| self.add(term, (&position, copy), &posts, sums));
        for_rows(&|row| {
            let sum = b.load(prim.dtype(), sums + row * prim.bytes(), 0);
            b.store(prim.dtype(), self.address(plane * self.plane + wide(row), copy), 0, sum);
        });
        self.finish("copies", self.planes * self.count, WARP)
    }

    /// The launch that adds them up, with a thread for each row.
    pub fn join(&self) -> Kernel {
        let (rows, b) = (self.rows, self.rows.lowering.b);
        let (row, count) = (b.place(Place::Task) * MAP_THREADS + wide(b.place(Place::Thread)), rows.count());
        b.when(row.lt(count), || {
            let total = b.cell(rows.empty());
            b.repeat(self.count, |copy| {
                total.update(|total| rows.join(total, b.load(rows.prim.dtype(), self.address(row, copy), 0)))
            });
            rows.store(&digits(b, row, &rows.sizes), b.int(0), total.get());
        });
        self.finish("join", count.div_ceil(MAP_THREADS) * self.count.min(1), MAP_THREADS)
    }

    /// Adds to `sums` one copy's share of a term's taps, in the plane at `position`.
    fn add(&self, term: &Term, (position, copy): (&[Val<'b>], Val<'b>), posts: &Posts<'b>, sums: Val<'b>) {
        let (rows, lowering, b, prim) = (self.rows, self.rows.lowering, self.rows.lowering.b, self.rows.prim);
        let ((outer, inner), thread) = (rows.split_axes(term, self.outer), b.place(Place::Thread));
        let (sizes, taps) = (Vec::from_iter(inner.iter().map(|&axis| lowering.extent(axis))), rows.points(&inner));
        outer.iter().zip(position).for_each(|(&axis, &at)| lowering.bind(axis, at));
        b.for_step(copy * WARP..taps, self.count * WARP, |first| {
            let (tap, is_posted) = (first + wide(thread), b.cell(b.boolean(false)));
            // Binding again keeps in the block whatever depends on the tap, and no more.
            let point = digits(b, tap.min(taps - 1), &sizes);
            let bind = || inner.iter().zip(&point).for_each(|(&axis, &at)| lowering.bind(axis, at));
            bind();
            b.when(tap.lt(taps) & lowering.value(term.guard), || {
                bind();
                let (index, counts) = rows.landing(term);
                let within = index.iter().zip(&rows.sizes).skip(self.outer);
                let row = within.fold(b.int32(0), |row, (&at, &size)| row * narrow(size) + narrow(at));
                b.store(DType::I32, posts.rows + thread * 4, 0, row);
                b.store(prim.dtype(), posts.values + thread * prim.bytes(), 0, lowering.value(term.value));
                is_posted.set(counts);
            });
            let posted = b.mask(MaskOp::Ballot, &[is_posted.get()]);
            b.barrier();
            b.when(thread.eq(0), || {
                for_ones(b, posted, |post| {
                    let sum = sums + b.load_i32(posts.rows + post * 4) * prim.bytes();
                    let value = b.load(prim.dtype(), posts.values + post * prim.bytes(), 0);
                    b.store(prim.dtype(), sum, 0, rows.join(b.load(prim.dtype(), sum, 0), value));
                });
            });
            b.barrier();
        });
    }

    /// Where one copy of a row of the target is.
    fn address(&self, row: Val<'b>, copy: Val<'b>) -> Val<'b> {
        let (b, bytes) = (self.rows.lowering.b, self.rows.prim.bytes());
        b.input(Input::InterLaunch, Prim::I64) + row * bytes + copy * (self.rows.count() * bytes)
    }

    fn finish(&self, name: &str, tasks: Val<'b>, threads: i64) -> Kernel {
        let (b, bytes) = (self.rows.lowering.b, self.count * self.rows.count() * self.rows.prim.bytes());
        b.finish(self.rows.name(name), tasks, b.int(threads), bytes)
    }
}

/// In shared memory: the row and the value of each thread's tap.
struct Posts<'b> {
    rows: Val<'b>,
    values: Val<'b>,
}
