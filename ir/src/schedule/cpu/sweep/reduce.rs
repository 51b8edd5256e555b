//! Runs a tile's reductions, each of which accumulates in a column.

use std::ops::Range;

use super::bundle::Bundle;
use super::columns::Column;
use super::gather::Gather;
use super::slot::Slot;
use super::stage::Stage;
use crate::loops::Val;
use crate::schedule::reduce::first_position;
use crate::{ExprId, Op, Prim, Reduction};

/// A search runs in stretches of this many steps, within which a position fits a vector's lane.
const STRETCH: i64 = 1 << 16;

/// A reduction under way.
struct Running {
    reduction: Reduction,
    body: ExprId,
    so_far: Column,
    /// For a search: the best position, and in vector lanes that within the current stretch, or -1.
    search: Option<(Column, Column)>,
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
        let stretch = |range: Range<Val<'b>>| {
            b.for_each(self.add_runs(&all, &axes, &range)..range.end, |at| {
                axes.iter().for_each(|&axis| lowering.bind(axis, at));
                self.sweep_for(&bodies, |slot| {
                    all.iter().for_each(|running| self.add(slot, running, at - range.start))
                });
            });
        };
        let searches: Vec<_> = all.iter().filter_map(|running| running.search).collect();
        self.around_loop(&bodies, &axes, &|| match searches.is_empty() {
            true => stretch(b.int(0)..steps),
            false => b.for_step(b.int(0)..steps, STRETCH, |start| {
                stretch(start..(start + STRETCH).min(steps));
                self.sweep(|slot| searches.iter().for_each(|&search| self.end_stretch(slot, search, start)));
            }),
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
            })
        });
        end
    }

    fn begin(&self, id: ExprId) -> Running {
        let (reduction, _, body) = self.exprs.as_reduction(id).expect("a reduction");
        let search = reduction.is_search().then(|| (self.new_column(Prim::I64), self.new_column(Prim::Bool)));
        Running { reduction, body, so_far: self.new_column(self.lowering.prim_of(body)), search }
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
