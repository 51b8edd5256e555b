//! Hands a tile's sum of weighted rows to a routine, where the rows are shifted or may be out of range, as in a stencil
//! or an interpolation. Each row is placed and tested once for the tile, in a table.
//!
//! ```text
//! sum(j => w[j] * x[y, lane + j])     =>     for j { T[j] = (&x[y, j], the lanes in range, w[j]) };  SumListedRows(T)
//! ```

use std::mem::offset_of;

use super::arrays::TileArray;
use super::row_sums::{Count, Operand, Term};
use super::step::{MAX_SHIFT, VectorStep, Version};
use super::vectoriser::Vectoriser;
use crate::cpu::prefetch::prefetch;
use crate::loops::{Cell, IntoVal, LINE_BYTES, Val};
use gatherfuse_ir::{DType, ExprId, Op, Prim, Reduction, UnaryOp, ValueId};
use gatherfuse_routines::{LANES, ListedRow, ListedRows, MAX_LEVELS, Routine};

/// No sum is then long enough to be taken in blocks.
const MAX_ROWS: i64 = Reduction::BLOCK;
const ROW_BYTES: i64 = size_of::<ListedRow>() as i64;

/// A sum that the routine can take.
pub(super) struct RowList {
    sum: ExprId,
    term: Term,
    /// The terms of each of its levels, from the rows outwards.
    counts: Vec<Count>,
    rows: Vec<Listed>,
    /// A bit for each level that has weights.
    weighted: i64,
}

#[derive(Clone, Copy)]
struct Listed {
    value: ValueId,
    /// The axis of `value` that the lanes lie along, and whether they may run past its ends.
    dim: usize,
    is_shifted: bool,
}

impl RowList {
    pub fn of(vectoriser: &Vectoriser, sum: ExprId) -> Option<RowList> {
        let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
        vectoriser.has_routines().then_some(())?;
        let term = Term::of(vectoriser, sum, MAX_LEVELS)?;
        let (counts, mut rows, mut axes, mut weighted) = (term.counts(exprs)?, vec![], vec![], 1);
        for (term, level) in term.all(counts.len()) {
            weighted |= i64::from(term.weight.is_some()) << level;
            match term.operand {
                Operand::Row(read, dim) => rows.push((read, dim)),
                // A condition is tested where its rows are, so no sum between them may bind its axes again.
                Operand::Loop(axis, _) if axes.iter().any(|&(other, at)| other == axis && at != level) => return None,
                Operand::Loop(axis, _) => axes.push((axis, level)),
                Operand::Chain(_) => {}
            }
        }
        let is_stepped = |id| axes.iter().any(|&(axis, _)| exprs.depends_on(id, axis));
        let listed = |(read, dim): (ExprId, usize)| {
            let (Op::Read(value), index) = (exprs[read].op, &exprs[read].args) else { unreachable!("it is a read") };
            let is_tested = |dim: usize| !lowering.is_always_in_range(value, dim, index[dim]);
            let is_placed = (0..index.len()).any(|dim| is_tested(dim) && is_stepped(index[dim]));
            is_placed.then(|| Listed { value, dim, is_shifted: is_tested(dim) })
        };
        let rows = rows.into_iter().map(listed).collect::<Option<_>>()?;
        let is_capped = |count: &Count| matches!(*count, Count::Extent(extent) if lowering.graph.is_capped(extent));
        // The work on a table that cannot be used is lost, and so must be brief.
        let is_scalar_loop = |id| exprs.is_loop(id) && !vectoriser.varies(id) && is_stepped(id);
        let suits = !counts[..counts.len() - 1].iter().any(is_capped)
            && !exprs.reachable([sum]).into_iter().any(is_scalar_loop);
        suits.then_some(RowList { sum, term, counts, rows, weighted })
    }

    /// Computes the sum into `result`, unless the tile or the terms do not suit the routine. Tells whether it has.
    pub fn compute<'b>(&self, vectoriser: &Vectoriser<'_, 'b>, result: TileArray, can_be_blocked: bool) -> Val<'b> {
        let (lowering, b, tile) = (vectoriser.lowering, vectoriser.lowering.b, &vectoriser.tile);
        let inner = self.counts[..self.counts.len() - 1].iter().map(|&count| match count {
            Count::Fixed(terms) => b.int(terms as i64),
            Count::Extent(extent) => lowering.value(extent).max(0),
        });
        let counts = Vec::from_iter(inner.chain([lowering.steps(&[self.sum], Some(vectoriser.lane))]));
        let fits = b.all(counts.iter().map(|count| count.le(MAX_ROWS)))
            & b.product(counts.clone()).within(1, MAX_ROWS + 1)
            & b.all(self.rows.iter().map(|row| lowering.tensor(row.value).strides[row.dim].eq(Prim::F32.bytes())));
        // One block in registers is as fast, unless it has to be copied.
        let has_fast_block = can_be_blocked && !self.rows.iter().any(|row| row.is_shifted);
        let lanes = tile.end - tile.start;
        let is_exact = b.cell(fits & lanes.ge(if has_fast_block { 2 * LANES } else { LANES }));
        let table = vectoriser.arrays.take(MAX_ROWS * ROW_BYTES);
        let writer = Writer { list: self, vectoriser, counts: &counts, is_exact };
        let around = Around { is_taken: b.boolean(true), intervals: vec![], axis: vectoriser.lane };
        b.when(is_exact.get(), || writer.term(&self.term, counts.len(), table, around));
        b.when(is_exact.get(), || {
            let [first, second, third, fourth] = [0, 1, 2, 3].map(|level| *counts.get(level).unwrap_or(&b.int(0)));
            let (sums, weighted) = (vectoriser.address(result, tile.start) + result.offset, b.int(self.weighted));
            b.call(Routine::SumListedRows, ListedRows { sums, lanes, table, weighted, first, second, third, fourth });
            vectoriser.repeat_last(result);
            b.poll();
        });
        is_exact.get()
    }
}

/// Fills the table.
struct Writer<'a, 'b> {
    list: &'a RowList,
    vectoriser: &'a Vectoriser<'a, 'b>,
    counts: &'a [Val<'b>],
    /// Whether the routine will take from it the terms as they are written.
    is_exact: Cell<'b>,
}

/// What a term lies in.
#[derive(Clone)]
struct Around<'b> {
    /// Whether the conditions hold that are the same for all lanes.
    is_taken: Val<'b>,
    /// The others.
    intervals: Vec<ExprId>,
    /// Of the innermost loop.
    axis: ExprId,
}

impl<'b> Writer<'_, 'b> {
    fn require(&self, holds: Val<'b>) {
        self.is_exact.update(|is_exact| is_exact & holds);
    }

    /// Lists a term that has so many levels of sums within it, from `entry` on.
    fn term(&self, term: &Term, level: usize, entry: Val<'b>, mut around: Around<'b>) {
        let (lowering, b) = (self.vectoriser.lowering, self.vectoriser.lowering.b);
        for &(condition, otherwise) in &term.conditions {
            if self.vectoriser.varies(condition) {
                around.intervals.push(condition);
            } else {
                around.is_taken = around.is_taken & lowering.value(condition);
            }
            if !self.vectoriser.exprs.is_zero(otherwise) {
                b.when_unhoisted(!around.is_taken, || self.require(lowering.value(otherwise).eq(0)));
            }
        }
        let weight = term.weight.map_or(1.like(b.zero(Prim::F32)), |weight| lowering.value(weight));
        if self.list.weighted >> level & 1 == 1 {
            let offset = offset_of!(ListedRow, weights) as i64 + level as i64 * Prim::F32.bytes();
            b.store(DType::F32, entry, offset, around.is_taken.select(weight, 0));
        }
        // Past its row, a term is a zero whether an interval holds or not, if its weights are finite.
        if !around.intervals.is_empty() {
            self.require(weight.unary(UnaryOp::Abs).lt(f64::INFINITY));
        }
        let part = |at: Val<'b>| entry + at * (b.product(self.counts[..level - 1].to_vec()) * ROW_BYTES);
        match term.operand {
            Operand::Row(read, _) => self.row(read, entry, &around),
            Operand::Chain(ref terms) => {
                (0..).zip(terms).for_each(|(at, term)| self.term(term, level - 1, part(b.int(at)), around.clone()))
            }
            Operand::Loop(axis, ref term) => lowering.scoped(|| {
                b.for_block(b.int(0)..self.counts[level - 1], 1, |at| {
                    lowering.bind_as_defined(axis, at);
                    self.term(term, level - 1, part(at), Around { axis, ..around });
                })
            }),
        }
    }

    fn row(&self, read: ExprId, entry: Val<'b>, around: &Around<'b>) {
        let (vectoriser, b, tile) = (self.vectoriser, self.vectoriser.lowering.b, &self.vectoriser.tile);
        let (version, lanes, bytes) = (Version::Fast(vec![]), tile.end - tile.start, Prim::F32.bytes());
        let current_row = || VectorStep::new(vectoriser, tile.start, &version).row(read).expect("it is a row");
        let (row, index) = (current_row(), &vectoriser.exprs[read].args);
        let ahead = || current_row().address_from(tile.start * bytes);
        let is_prefetched = prefetch(vectoriser.lowering, index, around.axis, lanes * bytes, ahead);

        let within_tile = |index: Val<'b>| (index - (tile.start + row.shift)).max(0).min(lanes);
        let (start, end) =
            if row.is_always_covered { (b.int(0), lanes) } else { (within_tile(b.int(0)), within_tile(row.size)) };
        let is_read = around.is_taken & row.is_inside & (b.boolean(row.is_always_covered) | start.lt(end));
        let store = |dtype, offset: usize, value| b.store(dtype, entry, offset as i64, value);
        let address = is_read.select(row.address_from(tile.start * bytes), vectoriser.arrays.address);
        // The first block of a row that data chooses arrives while the other rows are listed.
        if !is_prefetched && !vectoriser.lowering.graph.values_read(index.clone()).is_empty() {
            (0..LANES * bytes).step_by(LINE_BYTES as usize).for_each(|at| b.prefetch(address + at));
        }
        store(DType::I64, offset_of!(ListedRow, address), address);
        store(DType::I32, offset_of!(ListedRow, start), start.cast(Prim::I32));
        store(DType::I32, offset_of!(ListedRow, end), end.cast(Prim::I32));

        let is_idle = |&id: &ExprId| vectoriser.covers(id, tile.start + start, tile.start + end - 1);
        let is_near = b.boolean(row.is_always_covered) | row.shift.within(-MAX_SHIFT, MAX_SHIFT);
        self.require(b.all(around.intervals.iter().map(is_idle)) & is_near);
    }
}
