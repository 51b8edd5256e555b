//! What the lanes of a tap share: one thread computes it, and hands it to the threads of its warp that have the lanes.
//!
//! ```text
//! grad[n, c, p, q] * (down * across)     hands on the address of grad[n, 0, p, q], and down * across
//! ```
//!
//! Whatever is not handed on is computed again from the tap's axes.

use std::collections::BTreeSet;

use super::rows::Rows;
use super::warp::shuffle;
use crate::loops::Val;
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Graph, Op, Term, ValueId, ValueKind};

const MAX_VALUES: usize = 8;

/// A read that an axis moves along one *row* of its tensor, and never out of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowRead {
    pub id: ExprId,
    pub tensor: ValueId,
    /// The axis of the tensor that the row runs along.
    pub dim: usize,
}

impl RowRead {
    /// If `id` is one along `axis`, whose row only the `outer` axes choose.
    pub fn new(graph: &Graph, id: ExprId, axis: ExprId, outer: &[ExprId]) -> Option<RowRead> {
        let (exprs, index) = (&graph.exprs, &graph.exprs[id].args);
        let Op::Read(tensor) = exprs[id].op else { return None };
        let dim = index.iter().position(|&at| at == axis)?;
        let is_outer = |other: usize| exprs.free_axes(index[other]).iter().all(|free| outer.contains(free));
        let is_row = exprs.is_within(axis, graph[tensor].shape[dim])
            && (0..index.len()).all(|other| other == dim || is_outer(other));
        (is_row && graph[tensor].kind != ValueKind::List).then_some(RowRead { id, tensor, dim })
    }

    /// The address of the current row, or 0 if it is outside the tensor.
    pub(super) fn start<'b>(self, lowering: &Lowering<'b>) -> Val<'b> {
        let (tensor, index) = (lowering.tensor(self.tensor), &lowering.graph.exprs[self.id].args);
        let (mut address, mut is_inside) = (tensor.address, lowering.b.boolean(true));
        for (dim, &at) in index.iter().enumerate().filter(|&(dim, _)| dim != self.dim) {
            address = address + lowering.value(at) * tensor.strides[dim];
            is_inside = is_inside & lowering.dim_in_range(self.tensor, &tensor, dim, at);
        }
        is_inside.select(address, 0)
    }

    pub(super) fn stride<'b>(self, lowering: &Lowering<'b>) -> Val<'b> {
        lowering.tensor(self.tensor).strides[self.dim]
    }

    /// What it reads at `position` in the row that has this `start`.
    pub(super) fn element<'b>(self, lowering: &Lowering<'b>, start: Val<'b>, position: Val<'b>) -> Val<'b> {
        let (dtype, address) = (lowering.dtype(self.tensor), start + position * self.stride(lowering));
        lowering.b.read(dtype, address, start.ne(0)).cast(lowering.prim_of(self.id))
    }
}

/// The largest parts of a term that no lane moves, and its reads along the lanes.
pub(super) fn parts(rows: &Rows, term: &Term) -> Vec<(ExprId, Option<RowRead>)> {
    let (graph, axes) = (rows.lowering.graph, rows.tap_axes(term));
    let (mut pending, mut found) = (BTreeSet::from_iter(rows.guards(term).0.into_iter().chain([term.value])), vec![]);
    while let Some(id) = pending.pop_last() {
        match rows.lane(term).and_then(|lane| RowRead::new(graph, id, lane, &axes)) {
            _ if graph.exprs.is_uniform(id) || graph.exprs.is_axis(id) => {}
            None if graph.exprs.free_axes(id).iter().any(|axis| !axes.contains(axis)) => {
                pending.extend(&graph.exprs[id].args)
            }
            read => found.push((id, read)),
        }
    }
    found.truncate(MAX_VALUES);
    found
}

/// Those parts of one thread's tap.
pub(super) struct SharedValues<'a, 'b> {
    lowering: &'a Lowering<'b>,
    lane: Option<ExprId>,
    positions: Vec<(ExprId, Val<'b>)>,
    /// For a read, the start of its row.
    values: Vec<(ExprId, Option<RowRead>, Val<'b>)>,
}

impl<'a, 'b> SharedValues<'a, 'b> {
    /// Computes them for the current tap.
    pub fn new(rows: &Rows<'a, 'b>, term: &Term) -> Self {
        let lowering = rows.lowering;
        let compute = |(id, read): (ExprId, Option<RowRead>)| {
            (id, read, read.map_or_else(|| lowering.value(id), |read| read.start(lowering)))
        };
        SharedValues {
            lowering,
            lane: rows.lane(term),
            positions: rows.tap_axes(term).into_iter().map(|axis| (axis, lowering.value(axis))).collect(),
            values: parts(rows, term).into_iter().map(compute).collect(),
        }
    }

    /// Binds the lane, for the thread's own tap.
    pub fn enter(&self, lane: Val<'b>) {
        self.provide(&self.values, lane);
    }

    /// Binds `axes` as the thread of rank `source` has them. For each of `lanes`, takes from it the parts that they move,
    /// but for those that the `later` axes move too.
    pub fn take(&self, source: Val<'b>, (axes, later): (&[ExprId], &[ExprId]), lanes: &[Val<'b>]) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        for &(axis, position) in self.positions.iter().filter(|(axis, _)| axes.contains(axis)) {
            lowering.bind(axis, shuffle(b, position, source));
        }
        let moves = |id, axes: &[ExprId]| axes.iter().any(|&axis| lowering.graph.exprs.depends_on(id, axis));
        let moved = self.values.iter().filter(|&&(id, ..)| moves(id, axes) && !moves(id, later));
        let theirs = Vec::from_iter(moved.map(|&(id, read, value)| (id, read, shuffle(b, value, source))));
        lanes.iter().for_each(|&lane| self.provide(&theirs, lane));
    }

    fn provide(&self, values: &[(ExprId, Option<RowRead>, Val<'b>)], lane: Val<'b>) {
        let lowering = self.lowering;
        self.lane.into_iter().for_each(|axis| lowering.bind_as_defined(axis, lane));
        for &(id, read, value) in values {
            lowering.provide(id, read.map_or(value, |read| read.element(lowering, value, lane)));
        }
    }
}
