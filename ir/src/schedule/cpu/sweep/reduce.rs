//! Runs a tile's reductions, each of which accumulates in a column.

use std::ops::Range;

use super::bundle::Bundle;
use super::columns::Column;
use super::gather::Gather;
use super::slot::Slot;
use super::stage::Stage;
use crate::loops::{IntoVal, Val};
use crate::schedule::reduce::{compensate, first_position, has_blocks};
use crate::{ExprId, Op, Prim, Reduction};

/// A search runs in stretches of this many steps, within which a position fits a vector's lane.
const STRETCH: i64 = 1 << 16;

/// Gives a sum's next total and running sum.
type Update<'a, 'b> = dyn Fn(Val<'b>, Val<'b>) -> (Val<'b>, Val<'b>) + 'a;

/// A reduction under way.
struct Running {
    reduction: Reduction,
    body: ExprId,
    so_far: Column,
    /// For a search: the best position, and in vector lanes that within the current stretch, or -1.
    search: Option<(Column, Column)>,
    /// Of the earlier blocks, for a sum that has blocks.
    total: Option<Column>,
}

impl<'b> Stage<'_, 'b> {
    /// Puts in columns the reductions that `roots` need.
    pub fn reduce_all(&self, roots: &[ExprId]) {
        let exprs = self.exprs;
        let mut pending = self.find(roots, |id| exprs.as_reduction(id).is_some());
        let axis = |id: ExprId| exprs[id].args[0];
        let is_apart = |a, b| !exprs.reachable([a]).contains(&b) && !exprs.depends_on(a, axis(b));
        while let Some(first) = pending.pop() {
            let mut siblings = vec![first];
            for &other in pending.iter().rev().filter(|&&other| exprs.extent(axis(other)) == exprs.extent(axis(first)))
            {
                if siblings.iter().all(|&sibling| is_apart(sibling, other) && is_apart(other, sibling)) {
                    siblings.push(other);
                }
            }
            self.reduce(&siblings);
            pending.retain(|&id| self.column_of(id).is_none());
        }
    }

    /// Computes reductions over the same range in one loop.
    fn reduce(&self, ids: &[ExprId]) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let axes: Vec<_> = ids.iter().map(|&id| self.exprs[id].args[0]).collect();
        let (all, steps) = (Vec::from_iter(ids.iter().map(|&id| self.begin(id))), lowering.extent(axes[0]));
        let bodies: Vec<_> = all.iter().map(|running| running.body).collect();
        self.sweep(|slot| all.iter().for_each(|running| self.clear(slot, running, steps)));
        let searches: Vec<_> = all.iter().filter_map(|running| running.search).collect();
        let has_blocks = all.iter().any(|running| running.total.is_some());
        let is_first = b.cell(b.boolean(true));
        let stretch = |range: Range<Val<'b>>| {
            let step = |at: Val<'b>| {
                axes.iter().for_each(|&axis| lowering.bind(axis, at));
                self.sweep_for(&bodies, |slot| {
                    all.iter().for_each(|running| self.add(slot, running, at - range.start))
                });
            };
            let rest = self.add_runs(&all, &axes, &range)..range.end;
            if has_blocks {
                b.for_block(rest, 1, step)
            } else {
                b.for_each(rest, step)
            }
            if !searches.is_empty() {
                self.sweep(|slot| searches.iter().for_each(|&search| self.end_stretch(slot, search, range.start)));
            }
        };
        let end_block = || {
            self.update_sums(&all, &|total, sum| compensate(is_first.get().select(0.like(sum), total), sum));
            is_first.set(b.boolean(false));
        };
        self.around_loop(&bodies, &axes, &|| match (has_blocks, searches.is_empty()) {
            (true, _) => b.in_blocks(b.int(0)..steps, Reduction::BLOCK, stretch, end_block),
            (false, false) => b.in_blocks(b.int(0)..steps, STRETCH, stretch, || {}),
            (false, true) => stretch(b.int(0)..steps),
        });
        // A single block has no total to add.
        b.when(b.boolean(has_blocks) & steps.gt(Reduction::BLOCK), || {
            self.update_sums(&all, &|total, sum| (total, total + sum));
            b.poll();
        });
        let results = all.iter().map(|running| running.search.map_or(running.so_far, |(position, _)| position));
        self.keep(ids.iter().copied().zip(results));
    }

    /// Where gathers run along their last axis, takes the steps of `range` a vector's worth at a time, still in order.
    /// Gives the first step that is left.
    fn add_runs(&self, all: &[Running], axes: &[ExprId], range: &Range<Val<'b>>) -> Val<'b> {
        let (lowering, b, exprs, width) = (self.lowering, self.lowering.b, self.exprs, self.registers.width());
        let is_run = |id: ExprId| {
            let (Op::Read(value), Some((last, others))) = (exprs[id].op, exprs[id].args.split_last()) else {
                return false;
            };
            self.offsets_of(id).is_some()
                && Prim::loaded_from(lowering.dtype(value)) == self.registers.prim
                && axes.contains(last)
                && !lowering.is_list(value)
                && exprs.is_within(*last, lowering.graph[value].shape[others.len()])
                && !others.iter().any(|&index| axes.iter().any(|&axis| exprs.depends_on(index, axis)))
        };
        let bodies: Vec<_> = all.iter().map(|running| running.body).collect();
        let (runs, inner) = (self.find(&bodies, is_run), self.find(&bodies, |id| exprs.as_reduction(id).is_some()));
        if runs.is_empty() || !inner.is_empty() {
            return range.start;
        }
        let bind = |at| axes.iter().for_each(|&axis| lowering.bind_as_defined(axis, at));
        bind(range.start);
        let adjoin = b.all(runs.iter().map(|&id| {
            let gather = Gather::new(self, id);
            gather.row().1 & gather.tensor.strides[exprs[id].args.len() - 1].eq(gather.tensor.dtype.bytes() as i64)
        }));
        let end = adjoin.select(range.start + (range.end - range.start) / width * width, range.start);
        b.for_step(range.start..end, width, |first| {
            self.sweep(|slot| {
                for running in all {
                    bind(first);
                    let load = |id| (id, slot.gathered_run(id, self.offsets_of(id).expect("a run has offsets")));
                    let loaded: Vec<_> = self.find(&[running.body], is_run).into_iter().map(load).collect();
                    for step in 0..width {
                        bind(first + step);
                        slot.apart(|| {
                            loaded.iter().for_each(|(id, run)| slot.provide(*id, Bundle::Vector(run[step as usize])));
                            self.add(slot, running, first + step - range.start);
                        });
                    }
                }
            });
        });
        end
    }

    fn begin(&self, id: ExprId) -> Running {
        let (reduction, _, body) = self.exprs.as_reduction(id).expect("a reduction");
        let search = reduction.is_search().then(|| (self.new_column(Prim::I64), self.new_column(Prim::Bool)));
        let column = || self.new_column(self.lowering.prim_of(body));
        Running { reduction, body, so_far: column(), search, total: has_blocks(self.exprs, id).then(column) }
    }

    fn update_sums(&self, all: &[Running], update: &Update<'_, 'b>) {
        let sums = || all.iter().filter_map(|running| Some((running.total?, running.so_far)));
        self.sweep(|slot| sums().for_each(|columns| self.update(slot, columns, update)));
    }

    fn update(&self, slot: &Slot<'_, 'b>, (total, sum): (Column, Column), update: &Update<'_, 'b>) {
        let (totals, sums) = match (slot.load(total), slot.load(sum)) {
            (Bundle::Vector(totals), Bundle::Vector(sums)) => {
                let (totals, sums) = update(totals, sums);
                (Bundle::Vector(totals), Bundle::Vector(sums))
            }
            (totals, sums) => {
                let lane = |lane| update(self.registers.lane(&totals, lane), self.registers.lane(&sums, lane));
                let (totals, sums) = (0..self.registers.width()).map(lane).unzip();
                (Bundle::Each(totals), Bundle::Each(sums))
            }
        };
        slot.save(total, &totals);
        slot.save(sum, &sums);
    }

    /// `position` in each lane of an integer vector.
    fn positions(&self, position: Val<'b>) -> Val<'b> {
        let ty = self.registers.floats().condition();
        position.cast(ty.prim).spread(ty)
    }

    fn clear(&self, slot: &Slot<'_, 'b>, running: &Running, steps: Val<'b>) {
        slot.save(running.so_far, &Bundle::Same(running.reduction.start(self.lowering.b, running.so_far.prim)));
        if let Some((position, recent)) = running.search {
            slot.save(position, &Bundle::Same(first_position(steps)));
            slot.save_vector(recent, self.positions(self.lowering.b.int(-1)));
        }
    }

    fn add(&self, slot: &Slot<'_, 'b>, running: &Running, at: Val<'b>) {
        let (registers, term, so_far) = (self.registers, slot.value(running.body), slot.load(running.so_far));
        let (next, wins) = if let Bundle::Vector(so_far) = so_far {
            let (next, wins) = running.reduction.step(so_far, registers.vector(&term));
            (Bundle::Vector(next), wins)
        } else {
            let step = |lane| running.reduction.step(registers.lane(&so_far, lane), registers.lane(&term, lane));
            let (next, wins): (Vec<_>, Vec<_>) = (0..registers.width()).map(step).unzip();
            let wins: Option<Vec<_>> = wins.into_iter().collect();
            (Bundle::Each(next), wins.map(|wins| registers.vector(&Bundle::Each(wins))))
        };
        slot.save(running.so_far, &next);
        if let Some(((_, recent), wins)) = running.search.zip(wins) {
            slot.save_vector(recent, wins.select(self.positions(at), slot.load_vector(recent, wins.ty())));
        }
    }

    fn end_stretch(&self, slot: &Slot<'_, 'b>, (position, recent): (Column, Column), start: Val<'b>) {
        let none = self.positions(self.lowering.b.int(-1));
        let (found, earlier) = (slot.load_vector(recent, none.ty()), slot.load(position));
        let latest = self.registers.each(|lane| {
            let found = found.extract(lane).cast(Prim::I64);
            found.ge(0).select(start + found, self.registers.lane(&earlier, lane))
        });
        slot.save(position, &latest);
        slot.save_vector(recent, none);
    }
}
