//! Decides what a tile keeps in columns, and runs its reductions.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::bundle::{Bundle, Registers};
use super::columns::{Column, Columns};
use super::gather::{Gather, sources};
use super::slot::Slot;
use crate::loops::Val;
use crate::schedule::lower::Lowering;
use crate::schedule::reduce::first_position;
use crate::{ExprId, Exprs, Prim, Reduction};

/// A search runs in stretches of this many steps, within which a position fits a vector's lane.
const STRETCH: i64 = 1 << 16;

#[derive(Clone, Default)]
struct Scope {
    /// The axes that have a position, the lane among them.
    axes: BTreeSet<ExprId>,
    columns: HashMap<ExprId, Column>,
    gathers: HashMap<ExprId, Gather>,
}

pub(super) struct Stage<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    exprs: &'b Exprs,
    pub registers: Registers<'b>,
    pub lane: ExprId,
    pub tile: Range<Val<'b>>,
    scope: RefCell<Scope>,
    pub columns: &'a Columns<'b>,
}

/// A reduction under way.
struct Running {
    reduction: Reduction,
    body: ExprId,
    so_far: Column,
    /// For a search: the best position, and in vector lanes that within the current stretch, or -1.
    search: Option<(Column, Column)>,
}

impl<'a, 'b> Stage<'a, 'b> {
    /// The axes `bound` have positions already.
    pub fn new(
        lowering: &'a Lowering<'b>,
        (registers, columns): (Registers<'b>, &'a Columns<'b>),
        lane: ExprId,
        tile: Range<Val<'b>>,
        bound: &[ExprId],
    ) -> Self {
        let scope = RefCell::new(Scope { axes: bound.iter().copied().chain([lane]).collect(), ..Scope::default() });
        Stage { lowering, exprs: &lowering.graph.exprs, registers, lane, tile, scope, columns }
    }

    fn new_column(&self, prim: Prim) -> Column {
        self.columns.add(prim, self.registers.prim)
    }

    /// The address of the lane's position `at` in a column, less the column's offset.
    pub fn address(&self, column: Column, at: Val<'b>) -> Val<'b> {
        (self.columns.address - self.tile.start * column.bytes) + at * column.bytes
    }

    pub fn varies(&self, id: ExprId) -> bool {
        self.exprs.depends_on(id, self.lane)
    }

    pub fn column_of(&self, id: ExprId) -> Option<Column> {
        self.scope.borrow().columns.get(&id).copied()
    }

    pub fn gather_of(&self, id: ExprId) -> Option<Gather> {
        self.scope.borrow().gathers.get(&id).copied()
    }

    /// The outermost expressions under `roots` that vary, have no column yet, and pass `test`.
    pub fn find(&self, roots: &[ExprId], test: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let (mut pending, mut found) = (BTreeSet::from_iter(roots.iter().copied()), vec![]);
        while let Some(id) = pending.pop_last() {
            match self.varies(id) && self.column_of(id).is_none() && id != self.lane {
                true if test(id) => found.push(id),
                true if self.gather_of(id).is_none() => pending.extend(&self.exprs[id].args),
                _ => {}
            }
        }
        found
    }

    fn sweep(&self, body: impl FnOnce(&Slot<'_, 'b>)) {
        self.lowering.b.for_step(self.tile.clone(), self.registers.width(), |first| {
            body(&Slot::new(self, first.named(self.exprs.axis_name(self.lane))))
        });
    }

    /// A sweep that evaluates `roots`, after the reductions that they need.
    pub fn sweep_for(&self, roots: &[ExprId], body: impl FnOnce(&Slot<'_, 'b>)) {
        self.reduce_all(roots);
        self.sweep(body);
    }

    /// Puts in columns the reductions that `roots` need.
    fn reduce_all(&self, roots: &[ExprId]) {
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

    /// Runs `repeat`, which loops over `axes`, after putting in columns the parts of `roots` that it would repeat.
    pub fn around_loop(&self, roots: &[ExprId], axes: &[ExprId], repeat: &dyn Fn()) {
        // A reduction may bind an axis that has a position already.
        let moves = |id: ExprId| axes.iter().any(|&axis| self.exprs.depends_on(id, axis));
        let mut outer = self.scope.borrow().clone();
        let is_ready = |id| !moves(id) && self.exprs.free_axes(id).iter().all(|axis| outer.axes.contains(axis));
        let has_offsets = |id| sources(self.lowering, id, self.lane).is_some_and(|all| all.into_iter().all(is_ready));
        self.scope.borrow_mut().columns.retain(|&id, _| !moves(id));
        self.scope.borrow_mut().gathers.retain(|&id, _| has_offsets(id));
        let found = self.find(roots, |id| is_ready(id) || (has_offsets(id) && self.gather_of(id).is_none()));
        let (ready, reads): (Vec<_>, Vec<_>) = found.into_iter().partition(|&id| is_ready(id));
        self.prepare(&ready, &reads);
        outer.columns.extend(&self.scope.borrow().columns);
        outer.gathers.extend(&self.scope.borrow().gathers);

        self.scope.borrow_mut().axes.extend(axes);
        self.lowering.scoped(repeat);
        self.scope.replace(outer);
    }

    /// Puts `values` in columns, and the offsets of `reads`.
    fn prepare(&self, values: &[ExprId], reads: &[ExprId]) {
        let rest = values.iter().filter(|&&id| self.exprs.as_reduction(id).is_none());
        let columns: Vec<_> = rest.map(|&id| (id, self.new_column(self.lowering.prim_of(id)))).collect();
        let gather = || Gather { offsets: self.new_column(Prim::I64), is_inside: self.new_column(Prim::Bool) };
        let gathers: Vec<_> = reads.iter().map(|&id| (id, gather())).collect();
        let indices = reads.iter().flat_map(|&id| sources(self.lowering, id, self.lane)).flatten();
        self.reduce_all(&Vec::from_iter(indices.chain(values.iter().copied())));
        if !(columns.is_empty() && gathers.is_empty()) {
            self.sweep(|slot| {
                columns.iter().for_each(|&(id, column)| slot.save(column, &slot.value(id)));
                slot.save_offsets(&gathers);
            });
        }
        self.scope.borrow_mut().columns.extend(columns);
        self.scope.borrow_mut().gathers.extend(gathers);
    }

    /// Runs `body` at each position of the tile in turn, with as much of `roots` as can be computed in vectors first.
    pub fn for_positions(&self, roots: &[ExprId], body: &dyn Fn()) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let is_ready = |id| self.exprs.free_axes(id).iter().all(|axis| self.scope.borrow().axes.contains(axis));
        let ready = self.find(roots, is_ready);
        self.prepare(&ready, &[]);
        b.for_each(self.tile.clone(), |at| {
            lowering.bind(self.lane, at);
            for &id in &ready {
                let column = self.column_of(id).expect("it was just prepared");
                let held = self.registers.ty(column.prim).map_or(column.prim, |ty| ty.prim);
                let value = b.load_as(held.into(), held.dtype(), self.address(column, at), column.offset);
                lowering.provide(id, value.cast(column.prim));
            }
            body();
        });
    }

    /// Runs `body` at every point of `axes`.
    pub fn for_axes(&self, roots: &[ExprId], axes: &[ExprId], body: &dyn Fn()) {
        let Some((&axis, inner)) = axes.split_first() else { return body() };
        // Unrolled, each step makes columns of its own.
        let step = || {
            let outer = self.scope.borrow().clone();
            self.for_axes(roots, inner, body);
            self.scope.replace(outer);
        };
        self.around_loop(roots, &[axis], &|| self.lowering.for_axes(&[axis], &step));
    }

    /// Computes reductions over the same range in one loop.
    fn reduce(&self, ids: &[ExprId]) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let axes: Vec<_> = ids.iter().map(|&id| self.exprs[id].args[0]).collect();
        let (all, steps) = (Vec::from_iter(ids.iter().map(|&id| self.begin(id))), lowering.extent(axes[0]));
        let bodies: Vec<_> = all.iter().map(|running| running.body).collect();
        self.sweep(|slot| all.iter().for_each(|running| self.clear(slot, running, steps)));
        let stretch = |range: Range<Val<'b>>| {
            b.for_each(range.clone(), |at| {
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
        self.scope.borrow_mut().columns.extend(ids.iter().copied().zip(results));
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
