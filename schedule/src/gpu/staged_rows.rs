//! The schedule of a map whose reductions run along rows, as in `sum(d => a[n, d] * b[at[n], d])`.
//!
//! A thread has an element, and so neighbouring threads would read different rows. So a warp first copies a piece of each
//! of its 32 rows to shared memory, with neighbouring threads on neighbouring columns. Each thread then takes its own
//! terms in order, which keeps the CPU's bits.

use super::plain::sibling_reductions;
use super::shared_values::RowRead;
use super::warp::{rank, shuffle, steps_of_a_warp, warp};
use super::{WARP, digits, divide, narrow, wide};
use crate::loops::{Kernel, Place, Val};
use crate::lower::Lowering;
use crate::reduce::Accumulator;
use gatherfuse_ir::{ExprId, Graph, Reduction, ValueId};

const THREADS: i64 = 128;
/// Of a piece: a sector of `f32`s.
const COLUMNS: i64 = 8;
/// With an odd pitch, a column lies in all banks.
const PITCH: i64 = COLUMNS + 1;
/// The most bytes of one column of all the rows that a thread has staged.
const MAX_COLUMN_BYTES: i64 = 32;

/// The reads that run along a row in the reduction `id`, where neighbouring elements of a map have other rows.
pub(crate) fn rows_read(graph: &Graph, id: ExprId, map_axes: &[ExprId]) -> Vec<RowRead> {
    let (exprs, axis) = (&graph.exprs, graph.exprs[id].args[0]);
    let Some(&last) = map_axes.iter().rfind(|&&axis| !exprs.is_short(axis)) else { return vec![] };
    let reads = exprs.reachable([id]).into_iter().filter(|&part| exprs.depends_on(part, last));
    reads.filter_map(|part| RowRead::new(graph, part, axis, exprs.free_axes(id))).collect()
}

pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Kernel {
    let (b, graph, (axes, sizes)) = (lowering.b, lowering.graph, lowering.shared_axes(values));
    let bodies = Vec::from_iter(values.iter().map(|&value| lowering.map(value).1));
    let groups = sibling_reductions(&graph.exprs, (&bodies, axes), |_| true);
    let staged = Vec::from_iter(groups.iter().map(|group| {
        let mut reads = Vec::from_iter(group.iter().flat_map(|&id| rows_read(graph, id, axes)));
        reads.sort_by_key(|read| read.id);
        reads.dedup_by_key(|read| read.id);
        let placed = reads.into_iter().scan(0, |end, read| {
            let start = std::mem::replace(end, *end + lowering.prim_of(read.id).bytes());
            Some((read, start, *end))
        });
        Vec::from_iter(placed.filter(|&(.., end)| end <= MAX_COLUMN_BYTES))
    }));
    let column_bytes = staged.iter().flatten().map(|&(.., end)| end).max().unwrap_or(0);
    let warp_bytes = WARP * PITCH * column_bytes;
    let stage = b.shared(b.int(THREADS / WARP * warp_bytes)) + warp(b) * warp_bytes;

    let (elements, element) = (b.product(sizes.clone()), b.place(Place::Task) * THREADS + wide(b.place(Place::Thread)));
    lowering.expect(bodies);
    b.when_unhoisted((element - wide(rank(b))).lt(elements), || {
        // A warp's spare threads repeat the last element, and help to copy.
        axes.iter().zip(digits(b, element.min(elements - 1), &sizes)).for_each(|(&axis, at)| lowering.bind(axis, at));
        for (group, reads) in groups.iter().zip(staged).filter(|(_, reads)| !reads.is_empty()) {
            let pieces = reads.into_iter().map(|(read, start, end)| Piece {
                row: read.start(lowering),
                address: stage + WARP * PITCH * start,
                bytes: end - start,
                read,
            });
            lowering.in_loop_of(group, || reduce(lowering, group, &Vec::from_iter(pieces)));
        }
        b.when(element.lt(elements), || lowering.store_maps(values));
    });
    b.finish(lowering.name(values), elements.div_ceil(THREADS), b.int(THREADS), b.int(0))
}

/// Some columns of the rows that one read has in a warp's threads.
struct Piece<'b> {
    read: RowRead,
    /// Where this thread's row starts.
    row: Val<'b>,
    address: Val<'b>,
    bytes: i64,
}

impl<'b> Piece<'b> {
    fn element(&self, row: Val<'b>, column: Val<'b>) -> Val<'b> {
        self.address + (row * PITCH + column) * self.bytes
    }
}

/// Computes some reductions over the same range.
fn reduce<'b>(lowering: &Lowering<'b>, ids: &[ExprId], pieces: &[Piece<'b>]) {
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let accumulators = Vec::from_iter(ids.iter().map(|&id| Accumulator::new(lowering, id)));
    let steps = steps_of_a_warp(lowering, ids);
    let dtype = |piece: &Piece| lowering.prim_of(piece.read.id).dtype();
    let copy = |first: Val<'b>| {
        let (first_row, column) = divide(b, rank(b), COLUMNS);
        let position = (first + wide(column)).min(steps - 1);
        b.for_step(b.int32(0)..b.int32(WARP as i32), WARP / COLUMNS, |row| {
            for piece in pieces {
                let value = piece.read.element(lowering, shuffle(b, piece.row, row + first_row), position);
                b.store(dtype(piece), piece.element(row + first_row, column), 0, value);
            }
        });
    };
    let add = |first: Val<'b>, at: Val<'b>| {
        ids.iter().for_each(|&id| lowering.bind(exprs[id].args[0], at));
        for piece in pieces {
            lowering.provide(piece.read.id, b.load(dtype(piece), piece.element(rank(b), narrow(at - first)), 0));
        }
        ids.iter().zip(&accumulators).for_each(|(&id, sum)| sum.add(lowering.value(exprs[id].args[1]), at));
    };
    let block = |block: std::ops::Range<Val<'b>>| {
        b.for_step(block.clone(), COLUMNS, |first| {
            copy(first);
            b.warp_barrier();
            lowering.scoped(|| b.for_each(first..(first + COLUMNS).min(block.end), |at| add(first, at)));
            b.warp_barrier();
        })
    };
    b.in_blocks(b.int(0)..steps, Reduction::BLOCK, block, || accumulators.iter().for_each(Accumulator::end_block));
    ids.iter().zip(&accumulators).for_each(|(&id, sum)| lowering.provide(id, sum.result()));
}
