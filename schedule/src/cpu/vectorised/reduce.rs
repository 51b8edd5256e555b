//! Runs a tile's reductions, each of which accumulates in an array.

use std::ops::Range;

use super::arrays::TileArray;
use super::blocked::Nest;
use super::culling::{Cullable, Culling};
use super::listed_rows::RowList;
use super::patch_gradients::PatchGradient;
use super::step::VectorStep;
use super::vectoriser::Vectoriser;
use super::widened::Widened;
use crate::loops::{Cell, IntoVal, Val};
use crate::reduce::{Fold, compensate, first_position, has_blocks};
use gatherfuse_ir::{ExprId, Prim, Reduction};

/// A search runs in stretches of this many steps, within which a position fits a vector's lane.
const STRETCH: i64 = 1 << 16;

/// Gives a sum's next total and running sum.
type Update<'a, 'b> = dyn Fn(Val<'b>, Val<'b>) -> (Val<'b>, Val<'b>) + 'a;

/// A reduction under way.
#[derive(Clone, Copy)]
pub(super) struct Running {
    pub reduction: Reduction,
    pub body: ExprId,
    pub so_far: TileArray,
    /// For a search: the best position, and in vector lanes that within the current stretch, or -1.
    pub search: Option<(TileArray, TileArray)>,
    /// Whether a [`PatchGradient`] takes its steps.
    pub has_routine: bool,
    /// Of the earlier blocks, for a sum that has blocks.
    total: Option<TileArray>,
}

impl<'b> Vectoriser<'_, 'b> {
    /// Puts in arrays the reductions that `roots` need, and their sums of patches.
    pub fn reduce_all(&self, roots: &[ExprId]) {
        let mut pending = self.find(roots, |id| self.exprs.as_reduction(id).is_some());
        while let Some(first) = pending.pop() {
            let siblings = self.lowering.siblings(first, pending.iter().rev().copied(), |id| id);
            self.lowering.in_loop_of(&siblings, || self.reduce(&siblings));
            pending.retain(|&id| self.array_of(id).is_none());
        }
        self.sum_patches(roots);
    }

    /// Computes reductions over the same range in one loop.
    fn reduce(&self, ids: &[ExprId]) {
        let nests: Option<Vec<_>> = ids.iter().map(|&id| Nest::of(self, id)).collect();
        let run_alone =
            |nests: &Vec<Nest>| ids.len() > 1 && !Nest::are_joint(self, nests) && !Nest::share_a_read(nests);
        if nests.as_ref().is_some_and(run_alone) && ids.iter().any(|&id| RowList::of(self, id).is_some()) {
            return ids.iter().for_each(|&id| self.reduce(&[id]));
        }
        let (b, mut all) = (self.lowering.b, Vec::from_iter(ids.iter().map(|&id| self.begin(id))));
        let axes = Vec::from_iter(ids.iter().map(|&id| self.exprs[id].args[0]));
        let gradients = PatchGradient::find(self, &mut all, &axes);
        let list = if let [id] = *ids { RowList::of(self, id) } else { None };
        match list {
            Some(list) => {
                let is_done = list.compute(self, all[0].so_far, nests.is_some());
                b.when(!is_done, || self.scoped(|| self.reduce_in_loops(ids, &all, nests)));
            }
            None if gradients.is_empty() => self.reduce_in_loops(ids, &all, nests),
            None => self.reduce_in_arrays(ids, &all, false, &gradients),
        }
        let results = all.iter().map(|running| running.search.map_or(running.so_far, |(position, _)| position));
        self.keep(ids.iter().copied().zip(results));
    }

    fn reduce_in_loops(&self, ids: &[ExprId], all: &[Running], nests: Option<Vec<Nest>>) {
        let b = self.lowering.b;
        let are_joint = nests.as_ref().is_some_and(|nests| Nest::are_joint(self, nests));
        // Steps that are cheap enough for registers do not repay culling.
        let may_cull = nests.is_none() && !self.is_one_vector && !self.has_panels();
        let in_arrays = || self.scoped(|| self.reduce_in_arrays(ids, all, may_cull, &[]));
        let cullable_steps = ids.iter().map(|&id| may_cull.then(|| self.cullable_steps(id))?);
        match nests.filter(|nests| !self.is_one_vector && (are_joint || !Nest::share_a_read(nests))) {
            None if let Some(each) = cullable_steps.collect::<Option<Vec<_>>>() => {
                let along_steps = || {
                    for ((&id, running), cullable) in ids.iter().zip(all).zip(&each) {
                        self.reduce_along_steps(id, running, cullable);
                    }
                    self.settle_nans(all);
                };
                b.branch(self.has_more_steps(ids[0]), along_steps, in_arrays);
            }
            None => self.reduce_in_arrays(ids, all, may_cull, &[]),
            Some(nests) => {
                let applies = b.all(nests.iter().map(|nest| nest.applies(self)));
                let nests = if are_joint { Vec::from_iter(nests.into_iter().reduce(Nest::join)) } else { nests };
                let (each, results) = (ids.len() / nests.len(), Vec::from_iter(all.iter().map(|it| it.so_far)));
                let in_registers = || {
                    for ((nest, ids), results) in nests.iter().zip(ids.chunks(each)).zip(results.chunks(each)) {
                        nest.compute(self, ids, results);
                    }
                };
                b.branch(applies, || self.scoped(in_registers), in_arrays);
            }
        }
    }

    fn reduce_in_arrays(&self, ids: &[ExprId], all: &[Running], may_cull: bool, gradients: &[PatchGradient]) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let axes: Vec<_> = ids.iter().map(|&id| self.exprs[id].args[0]).collect();
        let steps = lowering.steps(ids, Some(self.lane));
        let own = Vec::from_iter(all.iter().filter(|running| !running.has_routine));
        let bodies = Vec::from_iter(own.iter().map(|it| it.body).chain(gradients.iter().map(|it| it.factor)));
        gradients.iter().for_each(|gradient| gradient.locate(self));
        self.for_vectors(|current| all.iter().for_each(|running| self.clear(current, running, steps)));
        let searches: Vec<_> = all.iter().filter_map(|running| running.search).collect();
        let has_blocks = all.iter().any(|running| running.total.is_some());
        let is_first = b.cell(b.boolean(true));
        let terms = Vec::from_iter(all.iter().map(|running| (running.reduction, running.body)));
        let cullable =
            may_cull.then(|| Cullable::of_terms((lowering, self.registers), self.lane, &axes, &terms)).flatten();
        let stretch = |culling: Option<&(Culling<'_, 'b>, Vec<Cell<'b>>)>, range: Range<Val<'b>>| {
            let step = |at: Val<'b>| {
                axes.iter().for_each(|&axis| lowering.bind(axis, at));
                let add = |part: &Vectoriser<'_, 'b>| {
                    part.for_vectors_of(&bodies, |current| {
                        own.iter().for_each(|running| self.add(current, running, at - range.start));
                        gradients.iter().for_each(|gradient| gradient.save_factor(current));
                    });
                    gradients.iter().for_each(|gradient| gradient.add(part, &axes));
                };
                match culling {
                    Some((culling, floors)) => culling.for_terms(&terms, floors, add),
                    None => add(self),
                }
            };
            let has_runs = culling.is_none() && gradients.is_empty();
            let rest = if has_runs { self.add_runs(all, &axes, &range) } else { range.start }..range.end;
            if has_blocks {
                b.for_block(rest, 1, step)
            } else {
                b.for_each(rest, step)
            }
            if !searches.is_empty() {
                self.for_vectors(|current| {
                    searches.iter().for_each(|&search| self.end_stretch(current, search, range.start))
                });
            }
        };
        let end_block = || {
            self.update_sums(all, &|total, sum| compensate(is_first.get().select(0.like(sum), total), sum));
            is_first.set(b.boolean(false));
        };
        self.around_loop(&bodies, &axes, &|| {
            let culling = cullable.as_ref().map(|cullable| {
                let culling = Culling::new(self, cullable, steps);
                let floors = all.iter().map(|running| culling.floor(running.reduction)).collect();
                (culling, floors)
            });
            let stretch = |range| stretch(culling.as_ref(), range);
            match (has_blocks, searches.is_empty()) {
                (true, _) => b.in_blocks(b.int(0)..steps, Reduction::BLOCK, stretch, end_block),
                (false, false) => b.in_blocks(b.int(0)..steps, STRETCH, stretch, || {}),
                (false, true) => stretch(b.int(0)..steps),
            }
        });
        if cullable.is_some() {
            self.settle_nans(all);
        }
        // A single block has no total to add.
        b.when(b.boolean(has_blocks) & steps.gt(Reduction::BLOCK), || {
            self.update_sums(all, &|total, sum| (total, total + sum));
            b.poll();
        });
    }

    /// The bits of a minimum that is NaN come from all its later terms. They may not depend on which were culled.
    fn settle_nans(&self, all: &[Running]) {
        for running in all.iter().filter(|running| running.reduction == Reduction::Min) {
            self.for_vectors(|current| {
                let least = current.load_vector(running.so_far, self.registers.floats());
                current.save_vector(running.so_far, least.eq(least).select(least, f64::NAN));
            });
        }
    }

    fn begin(&self, id: ExprId) -> Running {
        let (reduction, _, body) = self.exprs.as_reduction(id).expect("a reduction");
        let search = reduction.is_search().then(|| (self.new_array(Prim::I64), self.new_array(Prim::Bool)));
        let array = || self.new_array(self.lowering.prim_of(body));
        Running {
            reduction,
            body,
            so_far: array(),
            search,
            has_routine: false,
            total: has_blocks(self.exprs, id).then(array),
        }
    }

    fn update_sums(&self, all: &[Running], update: &Update<'_, 'b>) {
        let sums = || all.iter().filter_map(|running| Some((running.total?, running.so_far)));
        self.for_vectors(|current| sums().for_each(|arrays| self.update(current, arrays, update)));
    }

    fn update(&self, current: &VectorStep<'_, 'b>, (total, sum): (TileArray, TileArray), update: &Update<'_, 'b>) {
        let (totals, sums) = match (current.load(total), current.load(sum)) {
            (Widened::Varying(totals), Widened::Varying(sums)) => {
                let (totals, sums) = update(totals, sums);
                (Widened::Varying(totals), Widened::Varying(sums))
            }
            (totals, sums) => {
                let lane = |lane| update(self.registers.lane(&totals, lane), self.registers.lane(&sums, lane));
                let (totals, sums) = (0..self.registers.width()).map(lane).unzip();
                (Widened::Scalarised(totals), Widened::Scalarised(sums))
            }
        };
        current.save(total, &totals);
        current.save(sum, &sums);
    }

    /// `position` in each lane of an integer vector.
    pub fn positions(&self, position: Val<'b>) -> Val<'b> {
        let ty = self.registers.floats().condition();
        position.cast(ty.prim).splat(ty)
    }

    pub fn clear(&self, current: &VectorStep<'_, 'b>, running: &Running, steps: Val<'b>) {
        current.save(running.so_far, &Widened::Uniform(running.reduction.start(self.lowering.b, running.so_far.prim)));
        if let Some((position, recent)) = running.search {
            current.save(position, &Widened::Uniform(first_position(steps)));
            current.save_vector(recent, self.positions(self.lowering.b.int(-1)));
        }
    }

    pub fn add(&self, current: &VectorStep<'_, 'b>, running: &Running, at: Val<'b>) {
        let (registers, term, so_far) = (self.registers, current.value(running.body), current.load(running.so_far));
        let (next, wins) = if let Widened::Varying(so_far) = so_far {
            let (next, wins) = running.reduction.step(so_far, registers.vector(&term));
            (Widened::Varying(next), wins)
        } else {
            let step = |lane| running.reduction.step(registers.lane(&so_far, lane), registers.lane(&term, lane));
            let (next, wins): (Vec<_>, Vec<_>) = (0..registers.width()).map(step).unzip();
            let wins: Option<Vec<_>> = wins.into_iter().collect();
            (Widened::Scalarised(next), wins.map(|wins| registers.vector(&Widened::Scalarised(wins))))
        };
        current.save(running.so_far, &next);
        if let Some(((_, recent), wins)) = running.search.zip(wins) {
            current.save_vector(recent, wins.select(self.positions(at), current.load_vector(recent, wins.ty())));
        }
    }

    fn end_stretch(&self, current: &VectorStep<'_, 'b>, (position, recent): (TileArray, TileArray), start: Val<'b>) {
        let none = self.positions(self.lowering.b.int(-1));
        let (found, earlier) = (current.load_vector(recent, none.ty()), current.load(position));
        let latest = self.registers.each(|lane| {
            let found = found.extract(lane).cast(Prim::I64);
            found.ge(0).select(start + found, self.registers.lane(&earlier, lane))
        });
        current.save(position, &latest);
        current.save_vector(recent, none);
    }
}
