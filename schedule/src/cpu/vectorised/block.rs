//! The loops of one block of a [blocked](super::blocked) reduction, and where they find their operands.

use super::arrays::{BLOCK_BYTES, TileArray};
use super::blocked::{BLOCK_VECTORS, Nest};
use super::edges::Edge;
use super::step::{VectorStep, Version};
use super::vectoriser::Vectoriser;
use super::weighted_rows::WeightedRows;
use super::widened::Widened;
use crate::cpu::prefetch::prefetch;
use crate::loops::{Cell, IntoVal, Ty, VECTOR_BYTES, Val};
use crate::reduce::{Fold, compensate, has_blocks};
use gatherfuse_ir::{DType, Expr, ExprId, Op, Reduction, Scalar};

/// An innermost loop of constant length is unrolled, up to so many operations. Its indices then fold.
const MAX_COPIES: i64 = 48;

/// Where a block finds an operand's vectors.
enum Source<'b> {
    Memory { ty: Ty, dtype: DType, address: Val<'b>, offset: i64 },
    Registers(Vec<Cell<'b>>),
}

impl Source<'_> {
    fn is(&self, other: &Self) -> bool {
        let place = |source: &Self| match *source {
            Source::Memory { ty, dtype, address, offset } => Some((ty, dtype, address.var, offset)),
            Source::Registers(_) => None,
        };
        place(self).is_some_and(|own| Some(own) == place(other))
    }
}

/// Some neighbouring vectors of a tile.
pub(super) struct Block<'a, 'b> {
    pub vectoriser: &'a Vectoriser<'a, 'b>,
    pub nest: &'a Nest,
    pub first: Val<'b>,
    pub vectors: i64,
}

impl<'b> Block<'_, 'b> {
    /// Puts one reduction, or some siblings, in `results`.
    pub fn compute(&self, reductions: &[ExprId], results: &[TileArray]) {
        for (source, &result) in self.reduce(reductions).iter().zip(results) {
            self.copy_all(source, &self.in_array(result));
        }
    }

    fn reduce(&self, ids: &[ExprId]) -> Vec<Source<'b>> {
        let (vectoriser, b) = (self.vectoriser, self.vectoriser.lowering.b);
        let steps = vectoriser.lowering.steps(ids, Some(vectoriser.lane));
        let is_long = self.vectors == BLOCK_VECTORS && has_blocks(vectoriser.exprs, ids[0]);
        let Some(rows) = is_long.then(|| WeightedRows::of(vectoriser, ids[0], self.first, steps)).flatten() else {
            return self.reduce_by(ids, None);
        };
        let result = self.in_new_array();
        let keep = |rows| self.copy_all(&self.reduce_by(ids, rows)[0], &result);
        b.branch(rows.applies, || keep(Some(&rows)), || keep(None));
        vec![result]
    }

    fn copy_all(&self, from: &Source<'b>, to: &Source<'b>) {
        self.fill(to, |vector| self.get(from, vector));
    }

    fn fill(&self, source: &Source<'b>, value: impl Fn(usize) -> Val<'b>) {
        (0..self.vectors as usize).for_each(|vector| self.set(source, vector, value(vector)));
    }

    /// A routine takes the steps, if they are `rows`.
    fn reduce_by(&self, ids: &[ExprId], rows: Option<&WeightedRows<'b>>) -> Vec<Source<'b>> {
        let (vectoriser, lowering, exprs) = (self.vectoriser, self.vectoriser.lowering, self.vectoriser.exprs);
        let (b, registers, steps) = (lowering.b, vectoriser.registers, lowering.steps(ids, Some(vectoriser.lane)));
        let parts = Vec::from_iter(ids.iter().map(|&id| exprs.as_reduction(id).expect("a reduction")));
        let (axes, bodies): (Vec<_>, Vec<_>) = parts.iter().map(|&(_, axis, body)| (axis, body)).unzip();
        // The registers go to the innermost loop.
        let is_innermost = vectoriser.find(&bodies, |id| exprs.as_reduction(id).is_some()).is_empty();
        let all = Vec::from_iter(parts.iter().map(|&(reduction, ..)| {
            let start = reduction.start(b, registers.prim).splat(registers.floats());
            let so_far = if is_innermost && rows.is_none() { self.in_cells(start) } else { self.in_new_array() };
            self.fill(&so_far, |_| start);
            so_far
        }));
        let step = |at| {
            axes.iter().for_each(|&axis| lowering.bind_as_defined(axis, at));
            self.for_vectors(&axes, &bodies, |vector, current| {
                for (&(reduction, _, body), so_far) in parts.iter().zip(&all) {
                    let term = current.vector(body);
                    self.set(so_far, vector, reduction.step(self.get(so_far, vector), term).0);
                }
            });
        };
        let is_unrolled = |steps: &i64| {
            let copies = steps.saturating_mul(self.nest.operations.len() as i64);
            is_innermost && self.vectors == BLOCK_VECTORS && self.nest.reads.is_empty() && copies <= MAX_COPIES
        };
        let long = ids.iter().zip(&all).filter(|&(&id, _)| has_blocks(exprs, id));
        let long = Vec::from_iter(long.map(|(_, so_far)| (so_far, self.in_new_array())));
        if !long.is_empty() {
            let is_first = b.cell(b.boolean(true));
            let end_block = || {
                for (so_far, totals) in &long {
                    self.fill(so_far, |vector| {
                        let sum = self.get(so_far, vector);
                        let total = is_first.get().select(0.like(sum), self.get(totals, vector));
                        let (total, rest) = compensate(total, sum);
                        self.set(totals, vector, total);
                        rest
                    });
                }
                is_first.set(b.boolean(false));
            };
            let block = |range| match (rows, &all[0]) {
                (Some(rows), &Source::Memory { address, offset, .. }) => rows.add(vectoriser, range, address + offset),
                _ => b.for_block(range, 1, step),
            };
            b.in_blocks(b.int(0)..steps, Reduction::BLOCK, block, end_block);
            b.when(steps.gt(Reduction::BLOCK), || {
                for (so_far, totals) in &long {
                    self.fill(so_far, |vector| self.get(totals, vector) + self.get(so_far, vector));
                }
                b.poll();
            });
        } else if let Some(steps) = steps.as_const().map(Scalar::to_i64).filter(is_unrolled) {
            (0..steps).for_each(|at| step(b.int(at)));
        } else {
            b.repeat(steps, step);
        }
        all
    }

    /// Gives `visit` each vector, with the operands of `bodies` loaded. Each body has one of `axes`, which step together.
    fn for_vectors(&self, axes: &[ExprId], bodies: &[ExprId], visit: impl Fn(usize, &VectorStep<'_, 'b>)) {
        let (vectoriser, exprs, version) = (self.vectoriser, self.vectoriser.exprs, Version::Fast(vec![]));
        let is_operand = |id| {
            vectoriser.is_kept(id)
                || matches!(exprs[id].op, Op::Read(_) | Op::Reduce(_))
                || vectoriser.interval(id).is_some()
        };
        let mut operands = vectoriser.outermost(bodies, is_operand);
        // Inner loops come first, so that no address waits in a register through them.
        operands.sort_by_key(|&id| exprs.as_reduction(id).is_none());
        let axis_of = |id| axes.iter().copied().find(|&axis| exprs.depends_on(id, axis)).unwrap_or(axes[0]);
        let sources = Vec::from_iter(operands.iter().map(|&id| self.source(id, axis_of(id))));
        for vector in 0..self.vectors as usize {
            let first = self.first + vector as i64 * vectoriser.registers.width();
            let current = VectorStep::new(vectoriser, first, &version);
            for (place, (&id, source)) in operands.iter().zip(&sources).enumerate() {
                // Siblings name one element by axes of their own.
                let twin = sources[..place].iter().position(|other| other.is(source));
                let load = || Widened::Varying(self.get(source, vector));
                current.provide(id, twin.map_or_else(load, |twin| current.value(operands[twin])));
            }
            visit(vector, &current);
        }
    }

    fn source(&self, id: ExprId, axis: ExprId) -> Source<'b> {
        let vectoriser = self.vectoriser;
        match (vectoriser.array_of(id), vectoriser.panel_of(id)) {
            (Some(array), _) => self.in_array(array),
            (_, Some(panel)) => {
                let address = panel.address(vectoriser, self.first);
                Source::Memory { ty: panel.ty, dtype: panel.ty.prim.dtype(), address, offset: 0 }
            }
            _ if vectoriser.interval(id).is_some() => self.in_mask(id),
            _ if vectoriser.exprs.as_reduction(id).is_some() => self.reduce(&[id]).remove(0),
            _ => self.in_tensor(id, axis),
        }
    }

    fn in_cells(&self, initial: Val<'b>) -> Source<'b> {
        Source::Registers((0..self.vectors).map(|_| self.vectoriser.lowering.b.cell(initial)).collect())
    }

    /// Every block uses the start of the array.
    fn in_new_array(&self) -> Source<'b> {
        let (ty, address) = (self.vectoriser.registers.floats(), self.vectoriser.arrays.address);
        Source::Memory { ty, dtype: ty.prim.dtype(), address, offset: self.vectoriser.new_array(ty.prim).offset }
    }

    fn in_array(&self, array: TileArray) -> Source<'b> {
        let ty = self.vectoriser.registers.ty(array.prim).expect("a type that vectors hold");
        let address = self.vectoriser.address(array, self.first);
        Source::Memory { ty, dtype: ty.prim.dtype(), address, offset: array.offset }
    }

    /// A row that is out of range is the zeros among the arrays. A block that crosses a row's end is first copied.
    fn in_tensor(&self, id: ExprId, axis: ExprId) -> Source<'b> {
        let (vectoriser, lowering, version) = (self.vectoriser, self.vectoriser.lowering, Version::Fast(vec![]));
        let (b, ty, width) = (lowering.b, vectoriser.registers.floats(), vectoriser.registers.width());
        let current_row = || VectorStep::new(vectoriser, self.first, &version).row(id).expect("the nest has checked");
        let row = current_row();
        let (dtype, length) = (row.tensor.dtype, self.vectors * width);
        let bytes = dtype.bytes() as i64;
        prefetch(lowering, &vectoriser.exprs[id].args, axis, b.int(length * bytes), || {
            current_row().address_from(self.first * bytes)
        });
        let Expr { op: Op::Read(value), args: ref index, .. } = vectoriser.exprs[id] else {
            unreachable!("it is a read")
        };
        let moved = Vec::from_iter((0..index.len()).filter(|&dim| vectoriser.exprs.depends_on(index[dim], axis)));
        let stays_inside =
            moved.iter().all(|&dim| dim == row.dim || lowering.is_always_in_range(value, dim, index[dim]));
        let whole =
            row.address_or(self.first * bytes, vectoriser.arrays.address, if stays_inside { &moved } else { &[] });
        if row.is_always_covered {
            return Source::Memory { ty, dtype, address: whole, offset: 0 };
        }
        let address = b.cell(whole);
        let is_covered = (self.first + row.shift).within(0, row.size - (length - 1));
        b.when_unhoisted(!is_covered, || {
            let (edge, copy) = (Edge::new(vectoriser, &row, (self.first, whole), self.vectors), self.new_copy());
            let masked =
                || (0..self.vectors).for_each(|at| b.store(dtype, copy, at * width * bytes, edge.load(vectoriser, at)));
            b.branch(edge.is_readable, masked, || self.copy(id, dtype, copy));
            address.set(copy);
        });
        Source::Memory { ty, dtype, address: address.get(), offset: 0 }
    }

    /// A block that lies within the interval `id` takes the ones among the arrays.
    fn in_mask(&self, id: ExprId) -> Source<'b> {
        let (vectoriser, b) = (self.vectoriser, self.vectoriser.lowering.b);
        let ty = vectoriser.registers.floats().condition();
        let last = (self.first + self.vectors * ty.width()).min(vectoriser.tile.end) - 1;
        let (address, dtype) = (b.cell(vectoriser.arrays.ones()), ty.prim.dtype());
        b.when_unhoisted(!vectoriser.covers(id, self.first, last), || {
            let copy = self.new_copy();
            self.copy(id, dtype, copy);
            address.set(copy);
        });
        Source::Memory { ty, dtype, address: address.get(), offset: 0 }
    }

    fn new_copy(&self) -> Val<'b> {
        self.vectoriser.arrays.take(BLOCK_BYTES)
    }

    /// Computes `id` at the address `copy`, a vector at a time.
    fn copy(&self, id: ExprId, dtype: DType, copy: Val<'b>) {
        let (vectoriser, b, version) = (self.vectoriser, self.vectoriser.lowering.b, Version::Fast(vec![]));
        let width = vectoriser.registers.width();
        let copy_vector = |at: Val<'b>| {
            let first = (self.first + at).min(vectoriser.tile.end - 1);
            b.store(
                dtype,
                copy + at * dtype.bytes() as i64,
                0,
                VectorStep::new(vectoriser, first, &version).vector(id),
            );
        };
        b.for_brief(b.int(width), copy_vector, || b.int(0)..b.int(self.vectors * width));
    }

    fn get(&self, source: &Source<'b>, vector: usize) -> Val<'b> {
        match *source {
            Source::Registers(ref cells) => cells[vector].get(),
            Source::Memory { ty, dtype, address, offset } => self.vectoriser.lowering.b.load_as(
                ty,
                dtype,
                address,
                offset + (vector * dtype.bytes()) as i64 * ty.width(),
            ),
        }
    }

    fn set(&self, source: &Source<'b>, vector: usize, value: Val<'b>) {
        match *source {
            Source::Registers(ref cells) => cells[vector].set(value),
            Source::Memory { dtype, address, offset, .. } => {
                self.vectoriser.lowering.b.store(dtype, address, offset + vector as i64 * VECTOR_BYTES, value)
            }
        }
    }
}
