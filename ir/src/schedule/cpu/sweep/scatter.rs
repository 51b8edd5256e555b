//! Sweeps a scatter along an axis that passes through, so that a tile's lanes share each tap's index and weight.
//!
//! A task owns a tile of one slice, and walks the terms in the order of the plain scatter, whose bits it has. It sums
//! in a buffer where the lanes adjoin. Where the slice is too large for that, it sums in the target itself, or, if the
//! target is narrow, a part at a time.

use std::ops::Range;

use super::bundle::Registers;
use super::columns::Columns;
use super::stage::Stage;
use super::varying;
use crate::loops::{Kernel, Place, VECTOR_BYTES, Val};
use crate::schedule::cpu::{share_of, workers};
use crate::schedule::items::even_piece;
use crate::schedule::lower::{Lowering, Tensor};
use crate::{ExprId, Prim, Term, UnaryOp, ValueId};

const MAX_TILE_VECTORS: i64 = 8;
/// The points whose coordinates are computed together.
const POINT_VECTORS: i64 = 32;
/// A tile narrows until its sums stay in the second-level cache.
const CACHED_BYTES: i64 = 5 << 18;
/// Sums go to the target this many positions at a time, so that they stay in the first-level cache.
const RUN_POSITIONS: i64 = 128;
/// A guess at a range that depends on data, for choosing the number of threads.
const RAGGED_STEPS: i64 = 4;

/// Nothing, if the target is a list or if none of the `owned` axes passes through.
pub fn scatter(lowering: &Lowering, value: ValueId, terms: &[Term], owned: &[usize]) -> Option<Kernel> {
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let passes = |term: &Term, lane| {
        term.index.iter().filter(|&&index| exprs.depends_on(index, lane)).count() == 1
            && varying(exprs, term.domain.iter().copied().chain([term.guard, term.value]), lane).is_some()
    };
    let is_lane = |&dim: &usize| !lowering.is_list(value) && terms.iter().all(|term| passes(term, term.index[dim]));
    let lane_dim = owned.iter().copied().rfind(is_lane)?;
    let (target, chosen) =
        (lowering.tensor(value), Vec::from_iter(owned.iter().copied().filter(|&dim| dim != lane_dim)));
    let spanned: Vec<_> = (0..target.sizes.len()).filter(|dim| !owned.contains(dim)).collect();
    let sizes = |dims: &[usize]| Vec::from_iter(dims.iter().map(|&dim| target.sizes[dim]));
    let registers = Registers { b, prim: Prim::loaded_from(target.dtype) };

    let (elements, size) = (b.product(sizes(&spanned)), target.sizes[lane_dim]);
    let (slices, vectors) = (b.product(sizes(&chosen)) * elements.min(1), size.div_ceil(registers.width()));
    let steps = |&axis| if exprs.is_uniform(exprs.extent(axis)) { lowering.extent(axis) } else { b.int(RAGGED_STEPS) };
    let points = terms.iter().map(|term| b.product(term.domain.iter().map(steps)));
    let workers = workers(b, points.fold(slices * elements * size, Val::max));
    let wanted = vectors.div_ceil(workers.div_ceil(slices)).min(MAX_TILE_VECTORS);
    let (cached, room) = (b.int(CACHED_BYTES) / (elements * VECTOR_BYTES), share_of(b, 16 << 20, 2 << 20..=8 << 20));
    let lanes_adjoin = target.strides[lane_dim].eq(registers.prim.bytes());
    let is_direct = b.boolean(registers.prim.dtype() == target.dtype)
        & ((elements * VECTOR_BYTES).gt(room) | (lanes_adjoin & cached.lt(wanted)));
    let tile = even_piece(vectors, is_direct.select(lanes_adjoin.select(wanted, wanted.min(2)), wanted.min(cached)))
        * registers.width();
    let (tiles, tile_bytes) = (size.div_ceil(tile), tile * registers.prim.bytes());
    let held = is_direct.select(b.int(1), elements.min(room / tile_bytes).max(1));

    let task = b.place(Place::Task).digits(&[sizes(&chosen), vec![tiles]].concat());
    let first = task[chosen.len()] * tile;
    let corner = chosen.iter().zip(&task).map(|(&dim, &at)| at * target.strides[dim]);
    let corner = corner.fold(target.address + first * target.strides[lane_dim], |address, offset| address + offset);
    let (buffer, lanes) = (b.scratch(held * tile_bytes).named("sums"), first..(first + tile).min(size));
    let sums =
        Sums { lowering, value, registers, target, lane_dim, spanned, lanes, corner, buffer, tile_bytes, is_direct };
    let columns = Columns::new(b);
    b.for_step(b.int(0)..elements, is_direct.select(elements, held), |start| {
        let part = start..is_direct.select(elements, (start + held).min(elements));
        b.for_step(buffer..buffer + held * tile_bytes, VECTOR_BYTES, |address| {
            b.store(registers.prim.dtype(), address, 0, b.zero(registers.floats()))
        });
        b.when(is_direct, || sums.copy_out(&part, b.int(0)));
        for term in terms {
            chosen.iter().zip(&task).for_each(|(&dim, &at)| lowering.bind(term.index[dim], at));
            sums.add(term, &chosen, &part, &columns);
        }
        b.when(!is_direct, || sums.copy_out(&part, tile_bytes));
    });
    columns.reserve();
    Some(b.finish(lowering.name(&[value]), slices * tiles, workers, b.int(0)))
}

/// Runs `body` at every point of the axes `walked`, in order. Along the last long one, what the lanes share is first
/// computed in vectors. `roots` are what `stage` will sweep for.
fn walk(stage: &Stage, term: &Term, roots: &[ExprId], (bound, walked): (&[ExprId], &[ExprId]), body: &dyn Fn()) {
    let (lowering, exprs) = (stage.lowering, &stage.lowering.graph.exprs);
    let all = [&term.index, &exprs.conjuncts(term.guard), roots].concat();
    let has_vectors = |&axis: &ExprId| {
        exprs.is_uniform(exprs.extent(axis)) && varying(exprs, [&all, walked].concat(), axis).is_some()
    };
    let Some(last) = walked.iter().rposition(has_vectors) else { return stage.for_axes(roots, walked, body) };
    let (outer, axis, inner) = (&walked[..last], walked[last], &walked[last + 1..]);
    let (steps, length) = (lowering.extent(axis), POINT_VECTORS * stage.registers.width());
    let along = || {
        lowering.b.for_step(lowering.b.int(0)..steps, length, |start| {
            let (tile, bound) = (start..(start + length).min(steps), [bound, outer].concat());
            let points = Stage::new(lowering, (stage.registers, stage.columns), axis, tile, &bound);
            points.for_positions(&all, &|| stage.for_axes(roots, inner, body));
        })
    };
    stage.for_axes(roots, outer, &|| stage.around_loop(roots, &[axis], &along));
}

/// One task's sums.
struct Sums<'a, 'b> {
    lowering: &'a Lowering<'b>,
    value: ValueId,
    registers: Registers<'b>,
    target: Tensor<'b>,
    lane_dim: usize,
    /// The target's axes that lie within a slice.
    spanned: Vec<usize>,
    lanes: Range<Val<'b>>,
    /// The address in the target of the task's first element.
    corner: Val<'b>,
    buffer: Val<'b>,
    tile_bytes: Val<'b>,
    /// Whether the sums are kept in the target.
    is_direct: Val<'b>,
}

impl<'b> Sums<'_, 'b> {
    /// Adds what `term` sends to a part of the slice.
    fn add(&self, term: &Term, chosen: &[usize], part: &Range<Val<'b>>, columns: &Columns<'b>) {
        let (lowering, b, exprs) = (self.lowering, self.lowering.b, &self.lowering.graph.exprs);
        let (lane, bound) = (term.index[self.lane_dim], Vec::from_iter(chosen.iter().map(|&dim| term.index[dim])));
        let walked: Vec<_> =
            term.domain.iter().copied().filter(|axis| *axis != lane && !bound.contains(axis)).collect();
        let (masks, guards): (Vec<_>, Vec<_>) =
            exprs.conjuncts(term.guard).into_iter().partition(|&guard| exprs.depends_on(guard, lane));
        let roots = [masks.as_slice(), &[term.value]].concat();
        let stage = Stage::new(lowering, (self.registers, columns), lane, self.lanes.clone(), &bound);
        walk(&stage, term, &roots, (&bound, &walked), &|| {
            let in_range = |&dim: &usize| lowering.dim_in_range(self.value, &self.target, dim, term.index[dim]);
            let (row, is_held) = self.locate(term, part);
            let counts = b.all(lowering.values(&guards)) & b.all(self.spanned.iter().map(in_range)) & is_held;
            b.when(counts, || {
                stage.sweep_for(&roots, |slot| {
                    let value =
                        masks.iter().fold(slot.vector(term.value), |value, &mask| value.masked(slot.vector(mask)));
                    self.add_vector(row, slot.first, value);
                })
            });
        });
    }

    fn lane_stride(&self) -> Val<'b> {
        self.is_direct.select(self.target.strides[self.lane_dim], self.registers.prim.bytes())
    }

    /// Where lane 0 of the current tap's sums would be, and whether they are in `part`.
    fn locate(&self, term: &Term, part: &Range<Val<'b>>) -> (Val<'b>, Val<'b>) {
        let (b, skipped) = (self.lowering.b, part.start * self.tile_bytes);
        let (mut offset, mut in_buffer) = (b.int(0), self.tile_bytes);
        for &dim in self.spanned.iter().rev() {
            offset = offset
                + self.lowering.value(term.index[dim]) * self.is_direct.select(self.target.strides[dim], in_buffer);
            in_buffer = in_buffer * self.target.sizes[dim];
        }
        let origin = self.is_direct.select(self.corner, self.buffer - skipped) - self.lanes.start * self.lane_stride();
        let is_whole = self.registers.prim.dtype() == self.target.dtype;
        (origin + offset, if is_whole { b.boolean(true) } else { offset.within(skipped, part.end * self.tile_bytes) })
    }

    fn add_vector(&self, row: Val<'b>, first: Val<'b>, value: Val<'b>) {
        let (b, Registers { prim, .. }, width) = (self.lowering.b, self.registers, self.registers.width());
        let add = |address, value: Val<'b>| {
            b.store(prim.dtype(), address, 0, b.load_as(value.ty(), prim.dtype(), address, 0) + value)
        };
        let lane_by_lane = || {
            for lane in 0..width {
                let at = b.pinned(first) + lane;
                b.when(at.lt(self.lanes.end), || add(row + at * self.lane_stride(), b.pinned(value).extract(lane)));
            }
        };
        let last_in_target = self.lane_stride().eq(prim.bytes()).select(self.lanes.end - width, -1);
        let is_whole = match self.is_direct.as_const() {
            Some(_) => b.boolean(true),
            None => first.le(self.is_direct.select(last_in_target, self.lanes.end)),
        };
        b.branch(is_whole, || add(row + b.pinned(first) * prim.bytes(), value), lane_by_lane);
    }

    /// Fills a part of the target from the buffer, whose positions are `step` bytes apart.
    fn copy_out(&self, part: &Range<Val<'b>>, step: Val<'b>) {
        let (b, prim, target) = (self.lowering.b, self.registers.prim, &self.target);
        let sizes: Vec<_> = self.spanned.iter().map(|&dim| target.sizes[dim]).collect();
        let cursor = b.cell(part.start);
        let run = || {
            let place = cursor.get();
            let index = place.digits(&sizes);
            let to = self.spanned.iter().zip(&index).fold(self.corner, |to, (&dim, &at)| to + at * target.strides[dim]);
            let last = self.spanned.last().zip(index.last());
            let (rest, stride) =
                last.map_or((b.int(1), b.int(0)), |(&dim, &at)| (target.sizes[dim] - at, target.strides[dim]));
            let (length, from) =
                (rest.min(part.end - place).min(RUN_POSITIONS), self.buffer + (place - part.start) * step);
            // The steps, and the strides in the buffer and the target, of each loop. The target's nearer one is inner.
            let positions = [length, step, stride];
            let lanes = [self.lanes.end - self.lanes.start, b.int(prim.bytes()), target.strides[self.lane_dim]];
            let has_lanes_inner = lanes[2].unary(UnaryOp::Abs).lt(stride.unary(UnaryOp::Abs));
            let [outer, inner] = [(positions, lanes), (lanes, positions)]
                .map(|(either, or)| [0, 1, 2].map(|part| has_lanes_inner.select(either[part], or[part])));
            b.repeat(outer[0], |i| {
                b.repeat(inner[0], |j| {
                    let sum = b.load(prim.dtype(), from + i * outer[1] + j * inner[1], 0);
                    b.store(target.dtype, to + i * outer[2] + j * inner[2], 0, sum);
                })
            });
            cursor.set(place + length);
        };
        b.while_loop(|| cursor.get().lt(part.end), run);
    }
}
