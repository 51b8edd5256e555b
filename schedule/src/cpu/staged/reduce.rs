//! Runs the reductions of a block of lanes, with their accumulators in registers. Those over one range share a loop.

use std::cell::RefCell;

use super::block::Block;
use crate::loops::{Cell, Val};
use crate::reduce::{Fold, compensate, has_blocks};
use gatherfuse_ir::{ExprId, Reduction};

/// A reduction under way, or a search with what it carries along.
struct Running<'b> {
    /// What it computes.
    id: ExprId,
    reduction: Reduction,
    term: ExprId,
    carried: Option<ExprId>,
    /// For each vector: the sum or the best term, and the total of earlier blocks or what that term carries.
    so_far: Vec<Cell<'b>>,
    second: Vec<Cell<'b>>,
}

impl<'b> Block<'_, 'b> {
    /// The reduction whose loop computes `id`, if one does.
    fn reduction_of(&self, id: ExprId) -> Option<ExprId> {
        let own = self.lowering.graph.exprs.as_reduction(id).map(|_| id);
        self.form.winners.get(&id).map(|winner| winner.search).or(own)
    }

    /// Runs the reductions that `roots` need.
    pub fn reduce_all(&self, roots: &[ExprId]) {
        let reduction = |id| self.reduction_of(id).expect("it was found as one");
        while let [ref others @ .., first] = self.find(roots, |id| self.reduction_of(id).is_some())[..] {
            let siblings = self.lowering.siblings(first, others.iter().copied(), reduction);
            self.lowering
                .in_loop_of(&Vec::from_iter(siblings.iter().copied().map(reduction)), || self.reduce(&siblings));
        }
    }

    fn begin(&self, id: ExprId) -> Running<'b> {
        let (b, exprs, winner) = (self.lanes.b, &self.lowering.graph.exprs, self.form.winners.get(&id));
        let own = self.reduction_of(id).expect("a reduction");
        let (reduction, _, term) = exprs.as_reduction(own).expect("a reduction");
        let cells =
            |initial: &dyn Fn(i64) -> Val<'b>| Vec::from_iter(self.lanes.registers().map(|it| b.cell(initial(it))));
        let start = || cells(&|_| self.constant(reduction.identity()));
        let second = match winner {
            Some(winner) => cells(&|lane| self.vector(winner.if_empty, lane)),
            None if has_blocks(exprs, id) => start(),
            None => vec![],
        };
        Running { id, reduction, term, carried: winner.map(|winner| winner.at_step), so_far: start(), second }
    }

    fn reduce(&self, ids: &[ExprId]) {
        let (lowering, b, exprs) = (self.lowering, self.lanes.b, &self.lowering.graph.exprs);
        let reductions = Vec::from_iter(ids.iter().filter_map(|&id| self.reduction_of(id)));
        let axes = Vec::from_iter(reductions.iter().map(|&id| exprs[id].args[0]));
        let moves = |id| axes.iter().any(|&axis| exprs.depends_on(id, axis));
        let carried = ids.iter().filter_map(|id| Some(self.form.winners.get(id)?.at_step));
        let roots = Vec::from_iter(reductions.iter().map(|&id| exprs[id].args[1]).chain(carried));
        let is_ready = |id| !moves(id) && exprs.free_axes(id).iter().all(|it| self.scope.borrow().axes.contains(it));
        let ready = self.find(&roots, is_ready);
        self.reduce_all(&ready);
        ready.iter().for_each(|&id| self.lanes.registers().for_each(|lane| _ = self.vector(id, lane)));

        let all = Vec::from_iter(ids.iter().map(|&id| self.begin(id)));
        let (outer, owners) = (self.scope.borrow().clone(), RefCell::new(vec![]));
        let step = |at: Val<'b>| {
            self.scope.borrow_mut().vectors.retain(|&(id, _), _| !moves(id));
            self.scope.borrow_mut().axes.extend(&axes);
            axes.iter().for_each(|&axis| lowering.bind(axis, at));
            self.reduce_all(&roots);
            owners.replace(self.add(&all, at));
        };
        let sums = || all.iter().filter(|it| it.carried.is_none()).flat_map(|it| it.second.iter().zip(&it.so_far));
        let end_block = || {
            for (total, sum) in sums() {
                let (next, rest) = compensate(total.get(), sum.get());
                total.set(next);
                sum.set(rest);
            }
        };
        let steps = b.int(0)..lowering.steps(&reductions, Some(self.lane()));
        lowering.scoped(|| match sums().next() {
            Some(_) => b.in_blocks(steps, Reduction::BLOCK, |block| b.for_block(block, 1, step), end_block),
            None => b.for_each(steps, step),
        });
        self.scope.replace(outer);
        let mut results: Vec<Vec<Val>> = vec![];
        for (running, owner) in all.iter().zip(owners.take()) {
            let result = |vector: usize| match (running.carried, running.second.get(vector)) {
                (Some(_), Some(carried)) => carried.get(),
                (_, Some(total)) => total.get() + running.so_far[vector].get(),
                (_, None) => results.get(owner).map_or_else(|| all[owner].so_far[vector].get(), |it| it[vector]),
            };
            let vectors = Vec::from_iter((0..running.so_far.len()).map(result));
            self.scope
                .borrow_mut()
                .vectors
                .extend(self.lanes.registers().map(|it| (running.id, it)).zip(vectors.clone()));
            results.push(vectors);
        }
    }

    /// Takes the step `at`. Extremes and searches of the same terms keep one best term: this gives the owner of each.
    fn add(&self, all: &[Running<'b>], at: Val<'b>) -> Vec<usize> {
        let owner = |(own, running): (usize, &Running)| {
            let finds = |other: &Running| {
                other.reduction.search().is_some_and(|it| [it, other.reduction].contains(&running.reduction))
            };
            all.iter()
                .position(|other| finds(other) && self.vector(other.term, 0).var == self.vector(running.term, 0).var)
                .unwrap_or(own)
        };
        let (owners, is_first) = (Vec::from_iter(all.iter().enumerate().map(owner)), self.splat(at.eq(0)));
        for (vector, lane) in self.lanes.registers().enumerate() {
            let before = Vec::from_iter(all.iter().map(|running| running.so_far[vector].get()));
            for (own, (running, &owner)) in all.iter().zip(&owners).enumerate() {
                let term = self.vector(running.term, lane);
                let (next, wins) = match self.is_never_nan(running.term) {
                    true => running.reduction.step_without_nan(before[owner], term),
                    false => running.reduction.step(before[owner], term),
                };
                if let Some((carried, wins)) = running.carried.zip(wins) {
                    let wins = if self.beats_start(running.term, running.reduction) { wins } else { wins | is_first };
                    running.second[vector].update(|old| wins.select(self.vector(carried, lane), old));
                }
                if owner == own {
                    running.so_far[vector].set(next);
                }
            }
        }
        owners
    }
}
