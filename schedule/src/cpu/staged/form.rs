//! Tells whether some maps can be [staged](super), and how.

use std::collections::{BTreeSet, HashMap};

use gatherfuse_ir::passes::winners::{Winner, winner};
use gatherfuse_ir::{
    DType, Definition, Element, Expr, ExprId, Graph, Op, Prim, Scalar, Type, ValueId, ValueKind, cost,
};

use crate::plan::adjoining_dim;

/// Each operation is written out for every vector of a block.
const MAX_OPERATIONS: usize = 96;

#[derive(Debug)]
pub(crate) struct Form {
    /// The maps' axes, and which of them passes through.
    pub axes: Vec<ExprId>,
    pub dim: usize,
    /// Of all floats that vary with that axis.
    pub prim: Prim,
    /// What is staged, and its axis that passes through.
    pub tensor: ValueId,
    pub lane_dim: usize,
    /// Its axes that choose a plane, each with an index that depends on the axes before `dim` alone, and those of a plane.
    pub selectors: Vec<(usize, ExprId)>,
    pub spanned: Vec<usize>,
    /// The reads of the plane, and how many a bin takes, unless a loop that is not short moves them.
    pub taps: Vec<ExprId>,
    pub fixed_taps: Option<f64>,
    pub winners: HashMap<ExprId, Winner>,
}

struct Analysis<'a> {
    graph: &'a mut Graph,
    dtypes: &'a [DType],
    axes: &'a [ExprId],
    lane: ExprId,
    prim: Prim,
    seen: BTreeSet<ExprId>,
    /// Those that the lane moves.
    reads: Vec<ExprId>,
    winners: HashMap<ExprId, Winner>,
}

impl Form {
    /// Needs taps that read one tensor where data says, and an axis `dim` before the last that moves none of them.
    pub fn of(graph: &mut Graph, dtypes: &[DType], values: &[ValueId], dim: usize) -> Option<Form> {
        let Definition::Map { axes, body } = graph[values[0]].definition.clone() else { return None };
        let mut floats = graph.exprs.reachable([body]).into_iter().map(|id| &graph.exprs[id]);
        let prim = floats.find(|it| matches!(it.op, Op::Read(_)) && it.args.contains(&axes[dim]))?.ty.resolve(dtypes);
        let is_sized = |&axis: &ExprId| graph.exprs.is_uniform(graph.exprs.extent(axis));
        (prim.is_float() && dim + 1 < axes.len() && axes.iter().all(is_sized)).then_some(())?;
        let (seen, reads, winners) = Default::default();
        let mut analysis = Analysis { graph, dtypes, axes: &axes, lane: axes[dim], prim, seen, reads, winners };
        values.iter().all(|&value| analysis.admits_map(value)).then_some(())?;

        let Analysis { graph, reads, winners, .. } = analysis;
        let taps = taps(graph, &axes, dim, &reads);
        let (exprs, first) = (&graph.exprs, &graph.exprs[*taps.first()?]);
        let Op::Read(tensor) = first.op else { unreachable!("it is a read") };
        let lane_dim = first.args.iter().position(|&index| index == axes[dim])?;
        let is_alike = |dim: usize| taps.iter().all(|&read| exprs[read].args[dim] == first.args[dim]);
        (taps.iter().all(|&read| exprs[read].op == first.op) && is_alike(lane_dim)).then_some(())?;
        let loops = |&read: &ExprId| exprs.free_axes(read).iter().copied().filter(|axis| !axes.contains(axis));
        let short_steps = |axis| exprs.as_const(exprs.extent(axis)).filter(|_| exprs.is_short(axis));
        let copies = |read| loops(read).map(|axis| short_steps(axis).map(Scalar::to_f64)).product::<Option<f64>>();
        let fixed_taps = taps.iter().map(copies).sum::<Option<f64>>();
        // A few taps gain nothing if neighbouring bins read neighbours, or beside a read that goes lane by lane for each bin.
        let suits = |&read: &ExprId| match taps.contains(&read) {
            true => {
                is_placed(graph, read, &axes[dim + 1..]) && adjoining_dim(exprs, read, axes[axes.len() - 1]).is_none()
            }
            false => !axes[dim + 1..].iter().any(|&bin| exprs.depends_on(read, bin)),
        };
        (fixed_taps.is_none() || reads.iter().all(suits)).then_some(())?;
        let selects = |&other: &usize| {
            is_alike(other) && exprs.free_axes(first.args[other]).iter().all(|axis| axes[..dim].contains(axis))
        };
        let (selectors, spanned): (Vec<_>, Vec<_>) =
            (0..first.args.len()).filter(|&other| other != lane_dim).partition(selects);
        let is_placed_by_data = spanned.iter().any(|&other| cost::is_from_data(graph, first.args[other]));
        let selectors = selectors.into_iter().map(|other| (other, first.args[other])).collect();
        (is_placed_by_data
            && graph[tensor].kind == ValueKind::Tensor
            && graph[tensor].shape[lane_dim] == exprs.extent(axes[dim]))
        .then_some(Form { axes, dim, prim, tensor, lane_dim, selectors, spanned, taps, fixed_taps, winners })
    }

    /// Whether the lanes that were chosen for `planned` suit this, which it has become with its options fixed.
    pub fn fits(&self, planned: &Form) -> bool {
        (self.tensor, self.fixed_taps.is_some()) == (planned.tensor, planned.fixed_taps.is_some())
            && self.spanned.iter().all(|dim| planned.spanned.contains(dim))
    }
}

/// The reads that a reduction moves or, if there is none, that data places for each bin.
fn taps(graph: &Graph, axes: &[ExprId], dim: usize, reads: &[ExprId]) -> Vec<ExprId> {
    let (in_loops, mut others): (Vec<_>, Vec<_>) =
        reads.iter().partition(|&&read| graph.exprs.free_axes(read).iter().any(|axis| !axes.contains(axis)));
    others.retain(|&read| is_placed(graph, read, &axes[dim + 1..]));
    if in_loops.is_empty() { others } else { in_loops }
}

/// Whether `read` has an index from data that moves with one of `bins`.
fn is_placed(graph: &Graph, read: ExprId, bins: &[ExprId]) -> bool {
    let moves = |index| bins.iter().any(|&bin| graph.exprs.depends_on(index, bin));
    graph.exprs[read].args.iter().any(|&index| moves(index) && cost::is_from_data(graph, index))
}

impl Analysis<'_> {
    fn admits_map(&mut self, value: ValueId) -> bool {
        let Definition::Map { axes, body } = self.graph[value].definition.clone() else { return false };
        // Integers are carried in the lanes of `f32` vectors, which is exact only if they are stored as `i32`s.
        let is_stored = match self.graph.exprs[body].ty {
            Type::Int => self.prim == Prim::F32 && self.graph[value].element == Element::Fixed(DType::I32),
            ty => {
                ty.resolve(self.dtypes) == self.prim
                    && Prim::loaded_from(self.graph[value].element.resolve(self.dtypes)) == self.prim
            }
        };
        axes == self.axes && is_stored && self.admits_result(body)
    }

    /// The same as [`admits`](Self::admits), for what may depend on where a search ends.
    fn admits_result(&mut self, id: ExprId) -> bool {
        let exprs = &self.graph.exprs;
        if let (Op::Select, &[condition, a, b]) = (exprs[id].op, exprs[id].args.as_slice())
            && !exprs.depends_on(condition, self.lane)
        {
            return self.admits_result(a) && self.admits_result(b);
        }
        let Some(found @ Winner { search, at_step, if_empty }) = winner(&mut self.graph.exprs, id, self.lane) else {
            return self.admits(id);
        };
        // What is carried along may take no loops but the search's own, at their own depths.
        let exprs = &self.graph.exprs;
        let loops = |root| {
            let reductions = exprs.reachable([root]).into_iter().filter_map(|id| exprs.as_reduction(id));
            BTreeSet::from_iter(reductions.map(|(_, axis, term)| (exprs.extent(axis), exprs.free_axes(term).len())))
        };
        let (axis, term) = (exprs[search].args[0], exprs[search].args[1]);
        let is_cheap = loops(at_step).is_subset(&loops(term)) && loops(if_empty).is_empty();
        self.winners.insert(id, found);
        is_cheap && self.admits_loop(axis, term) && self.admits(if_empty) && self.admits_result(at_step)
    }

    fn admits_loop(&mut self, axis: ExprId, term: ExprId) -> bool {
        let exprs = &self.graph.exprs;
        // A loop runs for every result, so it may not be one that many share.
        let is_own = |&own: &ExprId| exprs.is_short(own) || exprs.depends_on(term, own) || exprs.depends_on(axis, own);
        (exprs.is_short(axis) || self.axes.iter().all(is_own))
            && !self.axes.contains(&axis)
            && !exprs.depends_on(axis, self.lane)
            && exprs[term].ty.resolve(self.dtypes) == self.prim
            && self.admits(term)
    }

    /// Whether vectors can compute `id`, with no work lane by lane in a loop.
    fn admits(&mut self, id: ExprId) -> bool {
        let exprs = &self.graph.exprs;
        if !exprs.depends_on(id, self.lane) {
            return true;
        }
        if !self.seen.insert(id) || self.seen.len() > MAX_OPERATIONS {
            return self.seen.len() <= MAX_OPERATIONS;
        }
        let Expr { op, args, ty } = exprs[id].clone();
        let prim_of = |id: ExprId| exprs[id].ty.resolve(self.dtypes);
        let is_native = |id| prim_of(id) == self.prim || prim_of(id) == Prim::Bool;
        let has_vectors = match op {
            Op::Select => is_native(id) || ty == Type::Int,
            Op::Read(_) => {
                let moved = Vec::from_iter(args.iter().copied().filter(|&index| exprs.depends_on(index, self.lane)));
                self.reads.push(id);
                return moved == [self.lane] && prim_of(id) == self.prim;
            }
            Op::Reduce(reduction) => return !reduction.is_search() && self.admits_loop(args[0], args[1]),
            Op::Unary(op) => is_native(id) && (!op.is_series() || self.prim == Prim::F32),
            Op::Binary(_) | Op::Narrow(_) => is_native(id) && is_native(args[0]),
            Op::Cast | Op::Detach => is_native(id) && prim_of(args[0]) == prim_of(id),
            _ => false,
        };
        has_vectors && args.into_iter().all(|arg| self.admits(arg))
    }
}
