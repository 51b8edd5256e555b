//! Reductions along rows, such as dot products: each lane has rows of its own, whose elements adjoin. A *run* of a
//! vector's worth of steps is computed for each lane and transposed, so the steps are still taken in order.
//!
//! ```text
//! out[r] = sum(d => q[d] * k[f(r), d])     =>     for d by 4 { P = transpose(q[d..d + 4] * k[f(r..r + 4), d..d + 4]);  s += P[0]; .. }
//! ```

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::arrays::TileArray;
use super::gather::Gather;
use super::reduce::Running;
use super::step::VectorStep;
use super::vectoriser::Vectoriser;
use super::walk::outermost;
use super::widened::Widened;
use crate::cpu::prefetch::is_large;
use crate::loops::{Cell, LINE_BYTES, Ty, Val};
use crate::plan::adjoining_dim;
use crate::reduce::Fold;
use gatherfuse_ir::{DType, Expr, ExprId, Op, Prim, Reduction};

/// Each reduction takes its runs alone, and has a copy of its body for each step. Beside a longer one, loads cost little.
const MAX_OPERATIONS: usize = 32;
/// Further along a row, the processor's own prefetcher has taken over.
const MAX_PREFETCHED_BYTES: i64 = 512;

/// The parts of one reduction's body that are computed along its axis.
struct Runs {
    axis: ExprId,
    /// Those that are then transposed.
    roots: Vec<ExprId>,
    /// All that lies under them and moves with the axis, operands first, and the reads among that.
    parts: BTreeSet<ExprId>,
    reads: Vec<ExprId>,
}

/// Where a lane finds an operand of a run.
#[derive(Clone, Copy)]
enum Operand<'b> {
    /// It is the same at every step.
    Scalar(Val<'b>),
    /// The address that the row would have at step 0.
    Row(DType, Val<'b>),
}

impl<'b> Vectoriser<'_, 'b> {
    /// Takes the steps of `range` in runs, if the reductions read along rows. Gives the first step that is left.
    pub fn add_runs(&self, all: &[Running], axes: &[ExprId], range: &Range<Val<'b>>) -> Val<'b> {
        let (lowering, b, exprs, width) = (self.lowering, self.lowering.b, self.exprs, self.registers.width());
        let bodies: Vec<_> = all.iter().map(|running| running.body).collect();
        let runs = Vec::from_iter(bodies.iter().zip(axes).map(|(&body, &axis)| self.runs(body, axis)));
        let inner = self.find(&bodies, |id| exprs.as_reduction(id).is_some() || self.located_sum(id).is_some());
        let is_long = |&body: &ExprId| self.pending(body).len() > MAX_OPERATIONS;
        if runs.iter().all(|runs| runs.roots.is_empty()) || !inner.is_empty() || bodies.iter().any(is_long) {
            return range.start;
        }
        axes.iter().for_each(|&axis| lowering.bind_as_defined(axis, range.start));
        let adjoin = b.all(runs.iter().flat_map(|runs| &runs.reads).map(|&id| {
            let gather = Gather::new(self, id);
            gather.row().1 & gather.tensor.strides[exprs[id].args.len() - 1].eq(gather.tensor.dtype.bytes() as i64)
        }));
        let end = adjoin.select(range.start + ((range.end - range.start) & -width), range.start);
        // A row that is out of range is the zeros among the arrays, which last for a block.
        let add_block = |block: Range<Val<'b>>| {
            self.for_vectors(|current| {
                all.iter().zip(&runs).for_each(|(running, runs)| current.add_runs(running, runs, &block, range.start))
            })
        };
        b.when(range.start.lt(end), || b.in_blocks(range.start..end, Reduction::BLOCK, add_block, || {}));
        end
    }

    fn runs(&self, body: ExprId, axis: ExprId) -> Runs {
        let exprs = self.exprs;
        let moves = |id| exprs.depends_on(id, axis);
        let (mut along, mut has_rows) = (BTreeSet::new(), BTreeSet::new());
        for id in exprs.reachable([body]).into_iter().filter(|&id| moves(id) && !self.is_kept(id)) {
            let Expr { op, args, .. } = &exprs[id];
            let is_native = |id| self.lowering.prim_of(id) == self.registers.prim;
            let are_along = |args: &[ExprId]| args.iter().all(|&arg| along.contains(&arg) || !moves(arg));
            let is_along = match op {
                Op::Read(_) => self.is_row(id, axis),
                Op::Unary(op) => !op.is_series() && are_along(args),
                Op::Binary(_) | Op::Detach | Op::Cast => are_along(args) && is_native(args[0]),
                Op::Select => are_along(args),
                _ => false,
            };
            if is_along && is_native(id) {
                along.insert(id);
                if (matches!(op, Op::Read(_)) && self.varies(id)) || args.iter().any(|arg| has_rows.contains(arg)) {
                    has_rows.insert(id);
                }
            }
        }
        let roots = self.find(&[body], |id| has_rows.contains(&id));
        let reads = outermost(exprs, &roots, moves, |id| matches!(exprs[id].op, Op::Read(_)));
        // An operand may hold a reduction over the same axis, whose terms are no parts of this one's.
        let (mut open, mut parts) = (roots.clone(), BTreeSet::new());
        while let Some(id) = open.pop() {
            if along.contains(&id) && parts.insert(id) {
                open.extend(&exprs[id].args);
            }
        }
        Runs { axis, parts, roots, reads }
    }

    /// Whether the last index of the read `id` is `axis`, which moves no other.
    fn is_row(&self, id: ExprId, axis: ExprId) -> bool {
        let (lowering, exprs) = (self.lowering, self.exprs);
        let (Op::Read(value), Some((&last, others))) = (exprs[id].op, exprs[id].args.split_last()) else {
            return false;
        };
        (!self.varies(id) || self.offsets_of(id).is_some() || adjoining_dim(exprs, id, self.lane).is_some())
            && Prim::loaded_from(lowering.dtype(value)) == self.registers.prim
            && last == axis
            && !lowering.is_list(value)
            && exprs.is_within(last, lowering.graph[value].shape[others.len()])
            && !others.iter().any(|&index| exprs.depends_on(index, axis))
    }
}

impl<'b> VectorStep<'_, 'b> {
    /// Takes a `block` of steps. A search counts its positions from `origin`.
    fn add_runs(&self, running: &Running, runs: &Runs, block: &Range<Val<'b>>, origin: Val<'b>) {
        let (lowering, b, registers) = (self.lowering, self.lowering.b, self.registers);
        let operands = self.operands(runs, block);
        let so_far = (running.so_far.prim == registers.prim).then(|| self.in_cell(running.so_far, registers.floats()));
        let search = running.search.filter(|_| so_far.is_some());
        let recent = search.map(|(_, recent)| self.in_cell(recent, registers.floats().condition()));
        b.for_block(block.clone(), registers.width(), |first| {
            let lanes = Vec::from_iter(operands.iter().map(|operands| self.along_rows(runs, operands, first)));
            let transposed = |root| Val::transposed(lanes.iter().map(|values| values[root]).collect());
            let steps = Vec::from_iter(runs.roots.iter().map(transposed));
            for step in 0..registers.width() {
                lowering.bind_as_defined(runs.axis, first + step);
                self.apart(|| {
                    for (&id, run) in runs.roots.iter().zip(&steps) {
                        self.provide(id, Widened::Varying(run[step as usize]));
                    }
                    let at = first + step - origin;
                    let Some((_, so_far)) = so_far else { return self.vectoriser.add(self, running, at) };
                    let term = self.vector(running.body);
                    let (next, wins) = running.reduction.step(so_far.get(), term);
                    so_far.set(next);
                    if let Some(((_, recent), wins)) = recent.zip(wins) {
                        recent.update(|recent| wins.select(self.vectoriser.positions(at), recent));
                    }
                });
            }
        });
        so_far.into_iter().chain(recent).for_each(|(array, cell)| self.save_vector(array, cell.get()));
    }

    fn in_cell(&self, array: TileArray, ty: Ty) -> (TileArray, Cell<'b>) {
        (array, self.lowering.b.cell(self.load_vector(array, ty)))
    }

    /// For each lane, the reads of `runs` and the operands that their steps share.
    fn operands(&self, runs: &Runs, block: &Range<Val<'b>>) -> Vec<HashMap<ExprId, Operand<'b>>> {
        let (vectoriser, exprs, registers) = (self.vectoriser, self.vectoriser.exprs, self.registers);
        let mut lanes = vec![HashMap::new(); registers.width() as usize];
        for &id in &runs.parts {
            if runs.reads.contains(&id) {
                lanes.iter_mut().zip(self.rows(id, runs.axis, block)).for_each(|(lane, row)| _ = lane.insert(id, row));
                continue;
            }
            for &arg in exprs[id].args.iter().filter(|arg| !runs.parts.contains(arg)) {
                let widened = vectoriser.array_of(arg).map_or_else(|| self.value(arg), |array| self.load_each(array));
                for (at, lane) in (0..).zip(&mut lanes) {
                    lane.insert(arg, Operand::Scalar(registers.lane(&widened, at)));
                }
            }
        }
        lanes
    }

    /// Each lane's row of the read `id`.
    fn rows(&self, id: ExprId, axis: ExprId, block: &Range<Val<'b>>) -> Vec<Operand<'b>> {
        let (vectoriser, b, lanes) = (self.vectoriser, self.lowering.b, 0..self.registers.width());
        self.lowering.bind_as_defined(axis, b.int(0));
        let gather = Gather::new(vectoriser, id);
        let (start, dtype) = (gather.adjoining_row(), gather.tensor.dtype);
        let skipped = block.start * dtype.bytes() as i64;
        let row = |is_inside: Val<'b>, offset: Val<'b>| {
            Operand::Row(dtype, is_inside.select(start + offset, vectoriser.arrays.address - skipped))
        };
        if !vectoriser.varies(id) {
            return lanes.map(|_| Operand::Row(dtype, start)).collect();
        }
        if let Some(offsets) = vectoriser.offsets_of(id) {
            self.prefetch_rows(id, start + skipped, block.end - block.start);
            let element = |array, lane| vectoriser.element(array, self.first_here(), lane);
            return lanes.map(|lane| row(element(offsets.is_inside, lane), element(offsets.bytes, lane))).collect();
        }
        let along = self.row(id).expect("a run has offsets or a row");
        let positions = lanes.map(|lane| self.position(lane) + along.shift);
        positions
            .map(|at| row(b.boolean(along.is_always_covered) | at.within(0, along.size), at * along.stride()))
            .collect()
    }

    /// Asks for so many `steps` of the next vector's rows, if data places those.
    fn prefetch_rows(&self, id: ExprId, start: Val<'b>, steps: Val<'b>) {
        let (vectoriser, b, width) = (self.vectoriser, self.lowering.b, self.registers.width());
        let is_placed = || !self.lowering.graph.values_read(vectoriser.exprs[id].args.clone()).is_empty();
        let Some(offsets) = vectoriser.offsets_of(id).filter(|_| is_placed()) else { return };
        let gather = Gather::new(vectoriser, id);
        let bytes = (steps * gather.tensor.dtype.bytes() as i64).min(MAX_PREFETCHED_BYTES);
        b.when((self.first + width).lt(is_large(b, &gather.tensor).select(vectoriser.tile.end, 0)), || {
            let offsets =
                Vec::from_iter((0..width).map(|lane| vectoriser.element(offsets.bytes, self.first, width + lane)));
            let ask = |line: Val<'b>| offsets.iter().for_each(|&offset| b.prefetch(line + offset));
            b.for_brief(b.int(LINE_BYTES), ask, || start..start + bytes);
        });
    }

    /// One lane's value of each part of `runs`, at the steps from `first` on.
    fn along_rows(
        &self,
        runs: &Runs,
        operands: &HashMap<ExprId, Operand<'b>>,
        first: Val<'b>,
    ) -> HashMap<ExprId, Val<'b>> {
        let (b, floats, mut values) = (self.lowering.b, self.registers.floats(), HashMap::new());
        for &id in &runs.parts {
            let Expr { op, args, .. } = &self.vectoriser.exprs[id];
            let arg = |at: usize| match operands.get(&args[at]) {
                Some(Operand::Scalar(scalar)) if scalar.ty().prim == Prim::Bool => *scalar,
                Some(Operand::Scalar(scalar)) => scalar.splat(floats),
                _ => values[&args[at]],
            };
            let value = match (*op, operands.get(&id)) {
                (_, Some(&Operand::Row(dtype, row))) => b.load_as(floats, dtype, row + first * dtype.bytes() as i64, 0),
                (Op::Unary(op), _) => Val::unary(arg(0), op),
                (Op::Binary(op), _) => Val::binary(arg(0), op, arg(1)),
                (Op::Select, _) => Val::select(arg(0), arg(1), arg(2)),
                _ => arg(0),
            };
            values.insert(id, value);
        }
        values
    }
}
