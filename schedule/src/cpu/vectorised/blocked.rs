//! Register blocking: a few vectors of a reduction's accumulators stay in registers, with its loops around their steps.
//!
//! ```text
//! for k { for x in tile { S[x] += w[k] * a[k, x] } }     =>     for block { s = 0; for k { s += w[k] * a[k, block] } }
//! ```
//!
//! It serves reductions whose steps are so cheap that the tile loop and the accumulator's array would cost as much.

use std::collections::BTreeSet;

use super::arrays::TileArray;
use super::step::{VectorStep, Version};
use super::vectoriser::Vectoriser;
use super::weighted_rows::WeightedRows;
use super::widened::Widened;
use crate::cpu::prefetch::prefetch;
use crate::loops::{Cell, IntoVal, Ty, VECTOR_BYTES, Val};
use crate::plan::adjoining_dim;
use crate::reduce::{Fold, compensate, has_blocks};
use gatherfuse_ir::{DType, Expr, ExprId, Op, Prim, Reduction, Scalar};

/// Half of x86-64's vector registers, which is enough to hide the latency of an addition.
pub(super) const BLOCK_VECTORS: i64 = 8;
/// The block that takes a short tile, or the rest of a long one.
const SMALL_BLOCK_VECTORS: i64 = 2;
/// A longer body gains little, and would be copied for each vector.
const MAX_OPERATIONS: usize = 16;
/// Each block repeats the scalar work of a step, such as placing taps, and that needs registers too.
const MAX_SCALAR_OPERATIONS: usize = 24;

/// An innermost loop of constant length is unrolled, up to so many operations. Its indices then fold.
const MAX_COPIES: i64 = 48;

/// A reduction and those within it, if they can be blocked.
#[derive(Default)]
pub(super) struct Nest {
    axes: BTreeSet<ExprId>,
    /// The reads that are loaded at each step, with the axis along which their lanes lie.
    reads: Vec<(ExprId, usize)>,
    operations: BTreeSet<ExprId>,
}

impl Nest {
    pub fn of(vectoriser: &Vectoriser, reduction: ExprId) -> Option<Nest> {
        let (mut nest, exprs) = (Nest::default(), vectoriser.exprs);
        nest.include(vectoriser, reduction, &[]).then_some(())?;
        let is_stepped = |id| nest.axes.iter().any(|&axis| exprs.depends_on(id, axis));
        let scalars = exprs.reachable([reduction]).into_iter().filter(|&id| !vectoriser.varies(id) && is_stepped(id));
        let scalars = Vec::from_iter(scalars);
        (scalars.len() <= MAX_SCALAR_OPERATIONS && !scalars.iter().any(|&id| exprs.is_loop(id))).then_some(nest)
    }

    /// Whether `id`, which lies in loops over `around`, is cheap and stays in vectors.
    fn include(&mut self, vectoriser: &Vectoriser, id: ExprId, around: &[ExprId]) -> bool {
        let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
        if !vectoriser.varies(id) {
            return true;
        }
        let is_invariant = !around.is_empty() && !around.iter().any(|&axis| exprs.depends_on(id, axis));
        let is_native = |id| lowering.prim_of(id) == vectoriser.registers.prim;
        let is_in_vectors = is_native(id) || lowering.prim_of(id) == Prim::Bool;
        if !is_in_vectors || is_invariant || vectoriser.panel_of(id).is_some() {
            return is_in_vectors;
        }
        let args = &exprs[id].args;
        if !self.operations.insert(id) {
            return exprs.as_reduction(id).is_none();
        }
        match exprs[id].op {
            _ if self.operations.len() > MAX_OPERATIONS => false,
            _ if vectoriser.interval(id).is_some() => true,
            Op::Read(value) => {
                let is_loaded = Prim::loaded_from(lowering.dtype(value)) == vectoriser.registers.prim;
                let dim = adjoining_dim(exprs, id, vectoriser.lane).filter(|_| is_loaded && !lowering.is_list(value));
                self.reads.extend(dim.map(|dim| (id, dim)));
                dim.is_some() && is_native(id)
            }
            Op::Reduce(_) => {
                let is_repeated = around.last().is_some_and(|&axis| !exprs.depends_on(id, axis));
                let is_new = !vectoriser.is_bound(args[0]) && self.axes.insert(args[0]);
                is_native(id)
                    && is_new
                    && !is_repeated
                    && self.include(vectoriser, args[1], &[around, &args[..1]].concat())
            }
            Op::Unary(op) if op.is_series() => false,
            _ => args.iter().all(|&arg| self.include(vectoriser, arg, around)),
        }
    }

    pub fn shares_a_read(&self, other: &Nest) -> bool {
        self.reads.iter().any(|read| other.reads.contains(read))
    }

    /// Whether the tile fills a block, and the lanes of each read adjoin in memory.
    pub fn applies<'b>(&self, vectoriser: &Vectoriser<'_, 'b>) -> Val<'b> {
        let (lowering, tile) = (vectoriser.lowering, &vectoriser.tile);
        let adjoins = |&(id, dim): &(ExprId, usize)| {
            let Op::Read(value) = vectoriser.exprs[id].op else { unreachable!("it is a read") };
            lowering.tensor(value).strides[dim].eq(lowering.dtype(value).bytes() as i64)
        };
        let is_filled = (tile.end - tile.start).ge(SMALL_BLOCK_VECTORS * vectoriser.registers.width());
        lowering.b.all(self.reads.iter().map(adjoins)) & (is_filled | lowering.b.boolean(self.reads.is_empty()))
    }

    /// Computes `reduction` into `result`, where the nest [applies](Self::applies).
    pub fn compute(&self, vectoriser: &Vectoriser, reduction: ExprId, result: TileArray) {
        let (b, width, tile) = (vectoriser.lowering.b, vectoriser.registers.width(), &vectoriser.tile);
        let (length, large) = (tile.end - tile.start, BLOCK_VECTORS * width);
        // Arrays and panels have room for a last block that runs past the tile. Over tensors, it is moved back.
        let is_padded = self.reads.is_empty();
        let rounded = (length + (large / 2 - 1)) / large * large;
        let split = tile.start + (length.ge(large) | b.boolean(is_padded)).select(rounded, 0);
        let body = vectoriser.exprs[reduction].args[1];
        vectoriser.around_loop(&[body], &Vec::from_iter(self.axes.iter().copied()), &|| {
            for (vectors, range) in [(BLOCK_VECTORS, tile.start..split), (SMALL_BLOCK_VECTORS, split..tile.end)] {
                let compute = |first| {
                    let first = if is_padded { first } else { (tile.end - vectors * width).min(first) };
                    let block = Block { vectoriser, nest: self, first, vectors };
                    block.copy_all(&block.reduce(reduction), &block.in_array(result));
                };
                b.for_brief(b.int(vectors * width), compute, || range);
            }
        });
        b.when(b.boolean(!is_padded) & (length / width * width).lt(length), || {
            let last = vectoriser.element(result, tile.end - 1, 0).splat(vectoriser.registers.floats());
            b.store(result.prim.dtype(), vectoriser.address(result, tile.end), result.offset, last);
        });
    }
}

/// Where a block finds an operand's vectors.
enum Source<'b> {
    Memory { ty: Ty, dtype: DType, address: Val<'b>, offset: i64 },
    Registers(Vec<Cell<'b>>),
}

/// Some neighbouring vectors of a tile.
struct Block<'a, 'b> {
    vectoriser: &'a Vectoriser<'a, 'b>,
    nest: &'a Nest,
    first: Val<'b>,
    vectors: i64,
}

impl<'b> Block<'_, 'b> {
    fn reduce(&self, id: ExprId) -> Source<'b> {
        let (vectoriser, b) = (self.vectoriser, self.vectoriser.lowering.b);
        let steps = vectoriser.lowering.steps(&[id], Some(vectoriser.lane));
        let is_long = self.vectors == BLOCK_VECTORS && has_blocks(vectoriser.exprs, id);
        let Some(rows) = is_long.then(|| WeightedRows::of(vectoriser, id, self.first, steps)).flatten() else {
            return self.reduce_by(id, None);
        };
        let result = self.in_new_array();
        let keep = |rows| self.copy_all(&self.reduce_by(id, rows), &result);
        b.branch(rows.applies, || keep(Some(&rows)), || keep(None));
        result
    }

    fn copy_all(&self, from: &Source<'b>, to: &Source<'b>) {
        (0..self.vectors as usize).for_each(|vector| self.set(to, vector, self.get(from, vector)));
    }

    /// A routine takes the steps, if they are `rows`.
    fn reduce_by(&self, id: ExprId, rows: Option<&WeightedRows<'b>>) -> Source<'b> {
        let (vectoriser, lowering, exprs) = (self.vectoriser, self.vectoriser.lowering, self.vectoriser.exprs);
        let (b, registers) = (lowering.b, vectoriser.registers);
        let (reduction, axis, body) = exprs.as_reduction(id).expect("a reduction");
        let start = reduction.start(b, registers.prim).splat(registers.floats());
        let steps = lowering.steps(&[id], Some(vectoriser.lane));
        // The registers go to the innermost loop.
        let is_innermost = vectoriser.find(&[body], |id| exprs.as_reduction(id).is_some()).is_empty();
        let so_far = if is_innermost && rows.is_none() { self.in_cells(start) } else { self.in_new_array() };
        let update = |next: &dyn Fn(usize, Val<'b>) -> Val<'b>| {
            (0..self.vectors as usize).for_each(|at| self.set(&so_far, at, next(at, self.get(&so_far, at))))
        };
        (0..self.vectors as usize).for_each(|vector| self.set(&so_far, vector, start));
        let step = |at| {
            lowering.bind_as_defined(axis, at);
            self.for_vectors(axis, body, |vector, term| {
                self.set(&so_far, vector, reduction.step(self.get(&so_far, vector), term).0)
            });
        };
        let is_unrolled = |steps: &i64| {
            let copies = steps.saturating_mul(self.nest.operations.len() as i64);
            is_innermost && self.vectors == BLOCK_VECTORS && self.nest.reads.is_empty() && copies <= MAX_COPIES
        };
        if has_blocks(exprs, id) {
            let (totals, is_first) = (self.in_new_array(), b.cell(b.boolean(true)));
            let end_block = || {
                update(&|vector, sum| {
                    let (total, rest) = compensate(is_first.get().select(0.like(sum), self.get(&totals, vector)), sum);
                    self.set(&totals, vector, total);
                    rest
                });
                is_first.set(b.boolean(false));
            };
            let block = |range| match (rows, &so_far) {
                (Some(rows), &Source::Memory { address, offset, .. }) => rows.add(vectoriser, range, address + offset),
                _ => b.for_block(range, 1, step),
            };
            b.in_blocks(b.int(0)..steps, Reduction::BLOCK, block, end_block);
            b.when(steps.gt(Reduction::BLOCK), || {
                update(&|vector, sum| self.get(&totals, vector) + sum);
                b.poll();
            });
        } else if let Some(steps) = steps.as_const().map(Scalar::to_i64).filter(is_unrolled) {
            (0..steps).for_each(|at| step(b.int(at)));
        } else {
            b.repeat(steps, step);
        }
        so_far
    }

    /// Gives `visit` each vector of `body`, at the current positions of the nest's axes, of which `axis` is the last.
    fn for_vectors(&self, axis: ExprId, body: ExprId, visit: impl Fn(usize, Val<'b>)) {
        let (vectoriser, exprs, version) = (self.vectoriser, self.vectoriser.exprs, Version::Fast(vec![]));
        let is_operand = |id| {
            vectoriser.is_kept(id)
                || matches!(exprs[id].op, Op::Read(_) | Op::Reduce(_))
                || vectoriser.interval(id).is_some()
        };
        let mut operands = vectoriser.outermost(&[body], is_operand);
        // Inner loops come first, so that no address waits in a register through them.
        operands.sort_by_key(|&id| exprs.as_reduction(id).is_none());
        let sources = Vec::from_iter(operands.iter().map(|&id| self.source(id, axis)));
        for vector in 0..self.vectors as usize {
            let first = self.first + vector as i64 * vectoriser.registers.width();
            let current = VectorStep::new(vectoriser, first, &version);
            for (&id, source) in operands.iter().zip(&sources) {
                current.provide(id, Widened::Varying(self.get(source, vector)));
            }
            visit(vector, current.vector(body));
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
            _ if vectoriser.exprs.as_reduction(id).is_some() => self.reduce(id),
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
        let &(_, lane_dim) = self.nest.reads.iter().find(|&&(read, _)| read == id).expect("the nest has checked");
        let Expr { op: Op::Read(value), args: ref index, .. } = vectoriser.exprs[id] else {
            unreachable!("it is a read")
        };
        let moved = Vec::from_iter((0..index.len()).filter(|&dim| vectoriser.exprs.depends_on(index[dim], axis)));
        let stays_inside =
            moved.iter().all(|&dim| dim == lane_dim || lowering.is_always_in_range(value, dim, index[dim]));
        let whole =
            row.address_or(self.first * bytes, vectoriser.arrays.address, if stays_inside { &moved } else { &[] });
        if row.is_always_covered {
            return Source::Memory { ty, dtype, address: whole, offset: 0 };
        }
        let address = b.cell(whole);
        let is_covered = (self.first + row.shift).within(0, row.size - (length - 1));
        b.when_unhoisted(!is_covered, || address.set(self.copy(id, dtype)));
        Source::Memory { ty, dtype, address: address.get(), offset: 0 }
    }

    /// A block that lies within the interval `id` takes the ones among the arrays.
    fn in_mask(&self, id: ExprId) -> Source<'b> {
        let (vectoriser, b) = (self.vectoriser, self.vectoriser.lowering.b);
        let ty = vectoriser.registers.floats().condition();
        let last = (self.first + self.vectors * ty.width()).min(vectoriser.tile.end) - 1;
        let (address, dtype) = (b.cell(vectoriser.arrays.ones()), ty.prim.dtype());
        b.when_unhoisted(!vectoriser.covers(id, self.first, last), || address.set(self.copy(id, dtype)));
        Source::Memory { ty, dtype, address: address.get(), offset: 0 }
    }

    /// Computes `id` into an array, a vector at a time. Gives its address.
    fn copy(&self, id: ExprId, dtype: DType) -> Val<'b> {
        let (vectoriser, b, version) = (self.vectoriser, self.vectoriser.lowering.b, Version::Fast(vec![]));
        let width = vectoriser.registers.width();
        let copy = vectoriser.arrays.address + vectoriser.new_array(vectoriser.registers.prim).offset;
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
        copy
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
