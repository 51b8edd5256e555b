//! Chooses the axis of a map that a CPU's vectors run along, by its size and by the strides of what is read.
//!
//! Each axis that could have them gets an estimate of the time an element, once. A call then adds what its own sizes and
//! strides cost. The choice changes no bit.

use gatherfuse_ir::index::step_along;
use gatherfuse_ir::{Definition, ExprId, Exprs, Graph, Op, Term, Type, ValueId, ValueKind, cost};

use super::Adjoins;

const WIDTH: f64 = 4.0;
/// What all lanes share is computed once for so many vectors, at most.
const TILE_VECTORS: f64 = 128.0;
/// A guess at the steps of a loop whose length is not a constant.
const STEPS: f64 = 16.0;
/// In operations on vectors: an operation on integers, starting a tile's loop, and an access whose lanes are a stride
/// apart or lie anywhere.
const INTEGER: f64 = 2.0;
const LOOP: f64 = 10.0;
const STRIDED: f64 = 6.0;
const GATHERED: f64 = 8.0;
/// The usual axis is kept unless another is so many times as fast, as the estimates are rough.
const MARGIN: f64 = 1.5;

#[derive(Debug)]
pub(super) struct Candidate {
    pub dim: usize,
    size: ExprId,
    /// The operations for each vector, and for each tile.
    varying: f64,
    uniform: f64,
    /// Each access that steps with the lane: its tensor and axis, and how often it is made for each vector.
    accesses: Vec<(ValueId, usize, f64)>,
}

/// The expressions under `roots` that depend on `lane`; nothing, if it is short or if a range depends on it.
pub(crate) fn varying(exprs: &Exprs, roots: impl IntoIterator<Item = ExprId>, lane: ExprId) -> Option<Vec<ExprId>> {
    let varying: Vec<_> = exprs.reachable(roots).into_iter().filter(|&id| exprs.depends_on(id, lane)).collect();
    (!exprs.is_short(lane) && varying.iter().all(|&id| id == lane || !exprs.is_axis(id))).then_some(varying)
}

/// The usual axis comes first. That is the last, unless it would move a gather at every step of a reduction: along a
/// channel, the lanes share that step's coordinates.
pub(super) fn candidates(graph: &Graph, values: &[ValueId]) -> Vec<Candidate> {
    let exprs = &graph.exprs;
    let maps = values.iter().filter_map(|&value| match &graph[value].definition {
        Definition::Map { axes, body } => Some((axes, *body)),
        _ => None,
    });
    let (domains, bodies): (Vec<_>, Vec<_>) = maps.unzip();
    let Some(&axes) = domains.first().filter(|axes| axes.iter().all(|&axis| exprs.is_uniform(exprs.extent(axis))))
    else {
        return vec![];
    };
    let shared = (0..axes.len()).rev().filter(|&dim| domains.iter().all(|other| other.get(..=dim) == axes.get(..=dim)));
    let mut dims = Vec::from_iter(shared.filter_map(|dim| Some((dim, varying(exprs, bodies.clone(), axes[dim])?))));
    dims.sort_by_key(|(dim, varying)| {
        let gathers = varying
            .iter()
            .filter(|&&id| matches!(exprs[id].op, Op::Read(_)) && adjoining_dim(exprs, id, axes[*dim]).is_none());
        let mut moved = gathers.flat_map(|&id| &exprs[id].args).filter(|&&index| exprs.depends_on(index, axes[*dim]));
        moved.any(|&index| exprs.free_axes(index).iter().any(|axis| !axes.contains(axis) && !exprs.is_short(*axis)))
    });
    dims.into_iter().map(|(dim, _)| estimate(exprs, values, axes, &bodies, dim)).collect()
}

/// The axes of a scatter's target that vectors could run along: those that pass through, and then those along which
/// vectors can share the searches that place the taps.
pub(super) fn slice_dims(graph: &Graph, value: ValueId) -> Vec<usize> {
    let (exprs, Some((terms, _))) = (&graph.exprs, graph[value].definition.scattered()) else { return vec![] };
    let find = |suits: &dyn Fn(&Term, ExprId) -> bool| {
        let has_vectors = |term: &Term, dim: usize| {
            let lane = term.index[dim];
            term.is_plain(graph, value, dim) && suits(term, lane) && varying(exprs, term.roots(), lane).is_some()
        };
        let dims = (0..graph[value].shape.len()).rev().filter(|_| graph[value].kind == ValueKind::Tensor);
        Vec::from_iter(dims.filter(|&dim| terms.iter().all(|term| has_vectors(term, dim))))
    };
    let is_searched = |term: &Term, lane| {
        let mut parts = exprs.reachable(moved(exprs, term, lane)).into_iter();
        parts.any(|id| exprs.as_reduction(id).is_some() && exprs.depends_on(id, lane))
    };
    [find(&|term, lane| moved(exprs, term, lane).is_empty()), find(&is_searched)].concat()
}

/// The indices of a term that vary with `lane`, besides the first that is it.
pub(crate) fn moved(exprs: &Exprs, term: &Term, lane: ExprId) -> Vec<ExprId> {
    let own = term.index.iter().position(|&index| index == lane);
    let others = term.index.iter().enumerate().filter(|&(dim, _)| Some(dim) != own).map(|(_, &index)| index);
    others.filter(|&index| exprs.depends_on(index, lane)).collect()
}

/// If `id` is a read whose lanes are neighbours along one axis, and alike along the others: that axis.
pub(crate) fn adjoining_dim(exprs: &Exprs, id: ExprId, lane: ExprId) -> Option<usize> {
    let index = if matches!(exprs[id].op, Op::Read(_)) { exprs[id].args.as_slice() } else { &[] };
    let mut varying = (0..index.len()).filter(|&dim| exprs.depends_on(index[dim], lane));
    varying.next().filter(|&dim| varying.next().is_none() && step_along(exprs, index[dim], lane) == Some(1))
}

fn estimate(exprs: &Exprs, values: &[ValueId], axes: &[ExprId], bodies: &[ExprId], dim: usize) -> Candidate {
    let lane = axes[dim];
    let steps = |axis: ExprId| exprs.as_const(exprs.extent(axis)).map_or(STEPS, |steps| steps.to_f64().max(1.0));
    let stores = values.iter().map(|&value| (value, dim, 1.0));
    let mut candidate =
        Candidate { dim, size: exprs.extent(lane), varying: 0.0, uniform: LOOP, accesses: stores.collect() };
    for id in exprs.reachable(bodies.iter().copied()) {
        let (free, own) = (exprs.free_axes(id), exprs.as_reduction(id).map(|(_, axis, _)| axis));
        let inner: f64 = free.iter().copied().filter(|axis| !axes.contains(axis)).chain(own).map(steps).product();
        // Outside all reductions, what some other axis does not move is hoisted out of that axis's loop.
        let others = axes.iter().filter(|&&axis| axis != lane && !free.contains(&axis));
        let hoisted = if free.iter().all(|axis| axes.contains(axis) || exprs.is_short(*axis)) {
            others.count().min(1)
        } else {
            0
        };
        let (count, weight) = (inner / STEPS.powi(hoisted as i32), cost::weight(exprs, id));
        match exprs[id].op {
            _ if !free.contains(&lane) => candidate.uniform += count * weight,
            Op::Read(value) if let Some(dim) = adjoining_dim(exprs, id, lane) => {
                candidate.accesses.push((value, dim, count))
            }
            Op::Read(_) => candidate.varying += count * GATHERED,
            _ if exprs[id].ty == Type::Int => candidate.varying += count * weight * INTEGER,
            _ => candidate.varying += count * weight,
        }
        if own.is_some_and(|axis| !exprs.is_short(axis)) && free.contains(&lane) {
            candidate.uniform += count * LOOP;
        }
    }
    candidate
}

pub(super) fn choose(
    graph: &Graph,
    candidates: &[Candidate],
    size: &dyn Fn(ExprId) -> i64,
    adjoins: &Adjoins,
) -> Option<usize> {
    let time = |candidate: &Candidate| {
        // Only the class of a size counts, so that variants stay few.
        let size = f64::from(1u32 << size(candidate.size).clamp(1, (TILE_VECTORS * WIDTH) as i64).ilog2());
        let accesses = candidate.accesses.iter().map(|&(value, dim, count)| {
            count * if adjoins(value, dim).unwrap_or(dim + 1 == graph[value].shape.len()) { 1.0 } else { STRIDED }
        });
        ((candidate.varying + accesses.sum::<f64>()) * (size / WIDTH).ceil() + candidate.uniform) / size
    };
    let (usual, others) = candidates.split_first()?;
    let best = others.iter().map(|other| (time(other) * MARGIN, other.dim)).min_by(|a, b| a.0.total_cmp(&b.0));
    Some(best.filter(|&(best, _)| best < time(usual)).map_or(usual.dim, |(_, dim)| dim))
}
