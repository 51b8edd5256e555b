//! Splits a long sum into partial sums, and stores those, so that threads can share it.
//!
//! ```text
//! out[c] = sum(n => x[n, c])     =>     let part[block, c] = sum(step in 0..128 => x[128 * block + step, c]);
//!                                       out[c] = sum(block => part[block, c])
//! ```
//!
//! Where the terms adjoin in memory, a block has 32 partial sums that take them in turn, so that vectors and
//! warps read neighbours. The order of a sum depends on its text and its length alone: whether the partial sums are
//! stored changes no bit.

use std::collections::{BTreeSet, HashMap};

use super::rewrite::{Rewriter, rewrite};
use crate::guards::Oracle;
use crate::index::step_along;
use crate::{BinaryOp, ExprId, Exprs, Graph, Op, Reduction, Scalar, Type, ValueId};

/// A sum of more terms than this is split.
const LONG: i64 = 1 << 13;
const LANES: i64 = 32;
/// A partial sum is stored only if it stands for this many terms.
const MIN_STORED_TERMS: i64 = LANES;
/// The fewest neighbouring partial sums that repay vectors.
const MIN_COLUMNS: i64 = 8;
/// What the sums of one launch may store, in equal shares.
const MAX_STORED_BYTES: i64 = 8 << 20;

/// Splits the long sums of the maps of one launch, which fixes their order.
pub(super) fn split(graph: &mut Graph, values: &[ValueId], oracle: &mut Oracle) {
    values.iter().for_each(|&value| interchange(graph, value, oracle));
    let mut plans = HashMap::new();
    let sums = float_sums(graph, values.iter().flat_map(|&value| graph[value].definition.roots()));
    for sum in sums {
        let axis = graph.exprs[sum].args[0];
        if !has_capped_axis(graph, sum) && is_long(graph, graph.exprs.extent(axis), oracle) {
            let lanes = if fastest_axis(&graph.exprs, sum).is_none_or(|fastest| fastest == axis) { LANES } else { 1 };
            plans.insert(sum, (axis, lanes));
        }
    }
    // Sums over one axis get the same new axes, and so still share their loops.
    let mut nests = HashMap::new();
    for (axis, lanes) in BTreeSet::from_iter(plans.values().copied()) {
        nests.insert((axis, lanes), Nest::new(graph, axis, lanes, oracle));
    }
    let rule = |rewriter: &mut Rewriter<()>, id: ExprId, ()| {
        let nest = &nests[plans.get(&id)?];
        let body = rewriter.rewritten(rewriter.exprs[id].args[1], ());
        Some(nest.sum(rewriter.exprs, body))
    };
    values.iter().for_each(|&value| rewrite(graph, value, (), &rule));
}

/// Stores the partial sums of those that have been split. Gives the new `let`s, each after those that it reads.
pub(super) fn store_parts(graph: &mut Graph, values: &[ValueId], oracle: &mut Oracle) -> Vec<ValueId> {
    let mut lets = vec![];
    while let added @ [_, ..] = store_partial_sums(graph, values, oracle).as_slice() {
        lets.extend(added);
    }
    lets
}

/// In a long nest of sums, takes first the axis whose terms adjoin. Its partial sums are then neighbours.
///
/// ```text
/// sum(h, w => x[c, h, w])     =>     sum(w, h => x[c, h, w])
/// ```
fn interchange(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) {
    let (terms, visited, chosen) = Default::default();
    let mut search = Search { graph, oracle, share: 0, terms, visited, chosen };
    let mut pending = search.long_nests(&[value]);
    let mut nests = HashMap::new();
    while let Some(id) = pending.pop() {
        let (graph, mut axes, mut last) = (&mut *search.graph, vec![], id);
        let mut body = id;
        while is_float_sum(&graph.exprs, body) {
            axes.push(graph.exprs[body].args[0]);
            (last, body) = (body, graph.exprs[body].args[1]);
        }
        if let [others @ .., inner] = &axes[..]
            && !others.is_empty()
            && fastest_axis(&graph.exprs, id) == Some(*inner)
            && !axes.iter().any(|&axis| graph.is_capped(graph.exprs.extent(axis)))
            && BTreeSet::from_iter(&axes).len() == axes.len()
        {
            let exprs = &mut graph.exprs;
            let (rows, columns) = (Vec::from_iter(others.iter().map(|&axis| exprs.extent(axis))), exprs.extent(*inner));
            let (rows, least) = (exprs.volume(rows), exprs.float(MIN_STORED_TERMS as f64, Type::F64));
            let [narrow, long] = [MIN_COLUMNS, LONG].map(|count| exprs.int(count));
            let conditions = [(least, rows), (narrow, columns), (columns, long)];
            let conditions = conditions.map(|(a, b)| exprs.binary(BinaryOp::Le, a, b));
            let repays = exprs.all(conditions);
            if search.oracle.holds(graph, repays) {
                nests.insert(id, ([&[*inner], others].concat(), body));
            }
        }
        pending.extend(search.parts(last));
    }
    rewrite(graph, value, (), &|rewriter, id, ()| {
        let (axes, body) = nests.get(&id)?;
        let body = rewriter.rewritten(*body, ());
        Some(axes.iter().rfold(body, |sum, &axis| rewriter.exprs.reduce(Reduction::Sum, axis, sum)))
    });
}

fn is_float_sum(exprs: &Exprs, id: ExprId) -> bool {
    exprs[id].op == Op::Reduce(Reduction::Sum) && exprs[id].ty.is_float()
}

fn float_sums(graph: &Graph, roots: impl IntoIterator<Item = ExprId>) -> Vec<ExprId> {
    graph.exprs.reachable(roots).into_iter().filter(|&id| is_float_sum(&graph.exprs, id)).collect()
}

/// Limits know such axes by their extents, which must stay as they are.
pub(super) fn has_capped_axis(graph: &Graph, id: ExprId) -> bool {
    let exprs = &graph.exprs;
    exprs.reachable([id]).into_iter().any(|id| exprs.is_axis(id) && graph.is_capped(exprs.extent(id)))
}

pub(super) fn is_long(graph: &mut Graph, terms: ExprId, oracle: &mut Oracle) -> bool {
    let long = graph.exprs.constant(Scalar::I64(LONG), graph.exprs[terms].ty);
    let condition = graph.exprs.binary(BinaryOp::Lt, long, terms);
    oracle.holds_rarely(graph, condition)
}

/// The axis along which the most reads under `id` take neighbouring elements, if their tensors are row-major.
fn fastest_axis(exprs: &Exprs, id: ExprId) -> Option<ExprId> {
    // A stencil's index has two axes with a step of one.
    let long_axes = |&index: &ExprId| {
        let long = Vec::from_iter(exprs.free_axes(index).iter().copied().filter(|&axis| !exprs.is_short(axis)));
        let last = *long.last()?;
        Some(Vec::from_iter(long.into_iter().filter(|&axis| axis == last || step_along(exprs, index, axis) == Some(1))))
    };
    let reads = Vec::from_iter(exprs.reachable([id]).into_iter().filter(|&id| matches!(exprs[id].op, Op::Read(_))));
    // The reads that are made most often decide, and the others break a tie.
    let depth = |read: ExprId| exprs.free_axes(read).iter().filter(|&&axis| !exprs.is_short(axis)).count();
    let (deepest, mut votes) = (reads.iter().copied().map(depth).max()?, HashMap::<ExprId, [usize; 2]>::new());
    for &read in &reads {
        for axis in exprs[read].args.iter().rev().find_map(long_axes).unwrap_or_default() {
            votes.entry(axis).or_default()[usize::from(depth(read) < deepest)] += 1;
        }
    }
    let winner = votes.into_iter().filter(|(_, votes)| votes[0] > 0).max_by_key(|&(axis, votes)| (votes, axis));
    winner.map(|(axis, _)| axis)
}

/// The axes that take the place of a long one.
struct Nest {
    axis: ExprId,
    /// Outermost first, with the position that they stand for.
    axes: Vec<ExprId>,
    position: ExprId,
    /// The axis of the terms that fill no whole row of lanes, and their position.
    rest: Option<(ExprId, ExprId)>,
}

impl Nest {
    fn new(graph: &mut Graph, axis: ExprId, lanes: i64, oracle: &mut Oracle) -> Nest {
        let (name, extent) = (graph.exprs.axis_name(axis).to_owned(), graph.exprs.extent(axis));
        let width = graph.exprs.int(lanes);
        let rows = if lanes > 1 { graph.exprs.binary(BinaryOp::Div, extent, width) } else { extent };
        let (mut axes, first) = Nest::blocks(graph, &name, rows, oracle);
        let (left, most) = (graph.exprs.binary(BinaryOp::Sub, rows, first), graph.exprs.int(Reduction::BLOCK));
        let steps = graph.exprs.binary(BinaryOp::Min, left, most);
        let step = graph.exprs.new_axis(format!("{name}_step"), steps);
        let row = graph.exprs.binary(BinaryOp::Add, first, step);
        axes.push(step);
        if lanes == 1 {
            return Nest { axis, axes, position: row, rest: None };
        }
        let exprs = &mut graph.exprs;
        let lane = exprs.new_axis(format!("{name}_lane"), width);
        axes.insert(axes.len() - 1, lane);
        let [start, end] = [row, rows].map(|rows| exprs.binary(BinaryOp::Mul, rows, width));
        let left = exprs.binary(BinaryOp::Rem, extent, width);
        let rest = exprs.new_axis(format!("{name}_rest"), left);
        let rest = Some((rest, exprs.binary(BinaryOp::Add, end, rest)));
        Nest { axis, axes, position: exprs.binary(BinaryOp::Add, start, lane), rest }
    }

    /// Axes that enumerate the blocks of `0..count`, in blocks of blocks if they are many, and the start of a block.
    /// None is ragged, so some blocks may start past the end.
    fn blocks(graph: &mut Graph, name: &str, count: ExprId, oracle: &mut Oracle) -> (Vec<ExprId>, ExprId) {
        let length = graph.exprs.int(Reduction::BLOCK);
        let (blocks, name) = (graph.exprs.div_ceil(count, length), format!("{name}_block"));
        let (axes, block) = if is_long(graph, blocks, oracle) {
            let (outer, first) = Nest::blocks(graph, &name, blocks, oracle);
            let inner = graph.exprs.new_axis(name, length);
            ([outer, vec![inner]].concat(), graph.exprs.binary(BinaryOp::Add, first, inner))
        } else {
            let block = graph.exprs.new_axis(name, blocks);
            (vec![block], block)
        };
        (axes, graph.exprs.binary(BinaryOp::Mul, block, length))
    }

    fn sum(&self, exprs: &mut Exprs, body: ExprId) -> ExprId {
        let term = exprs.substitute(body, &[self.axis], &[self.position]);
        let whole = self.axes.iter().rfold(term, |sum, &axis| exprs.reduce(Reduction::Sum, axis, sum));
        let Some((axis, position)) = self.rest else { return whole };
        let term = exprs.substitute(body, &[self.axis], &[position]);
        let rest = exprs.reduce(Reduction::Sum, axis, term);
        exprs.binary(BinaryOp::Add, whole, rest)
    }
}

/// Stores the innermost reductions that are worth it, of those within a long nest of sums. Gives the new `let`s.
fn store_partial_sums(graph: &mut Graph, values: &[ValueId], oracle: &mut Oracle) -> Vec<ValueId> {
    let (terms, visited, chosen) = Default::default();
    let mut search = Search { graph, oracle, share: 0, terms, visited, chosen };
    let sums = search.long_nests(values);
    for &sum in &sums {
        search.share = MAX_STORED_BYTES / sums.len() as i64;
        search.choose_within(sum);
    }
    let (mut lets, mut reads) = (vec![], HashMap::new());
    for part in search.chosen {
        let (mut axes, fastest) = (graph.exprs.free_axes(part).to_vec(), fastest_axis(&graph.exprs, part));
        axes.sort_by_key(|&axis| (graph.exprs.is_short(axis), Some(axis) == fastest));
        let value = graph.add_let(format!("part{}", graph.value_count()), axes.clone(), part);
        reads.insert(part, graph.read(value, axes));
        lets.push(value);
    }
    values.iter().for_each(|&value| rewrite(graph, value, (), &|_, id, ()| reads.get(&id).copied()));
    lets
}

struct Search<'a> {
    graph: &'a mut Graph,
    oracle: &'a mut Oracle,
    /// The most bytes of one `let`.
    share: i64,
    terms: HashMap<ExprId, ExprId>,
    /// Whether a reduction, or one within it, has been chosen.
    visited: HashMap<ExprId, bool>,
    chosen: BTreeSet<ExprId>,
}

impl Search<'_> {
    /// The outermost sums of `values` that have sums within them, and many terms in all.
    fn long_nests(&mut self, values: &[ValueId]) -> Vec<ExprId> {
        let roots = values.iter().flat_map(|&value| self.graph[value].definition.roots());
        let mut sums = Vec::from_iter(self.graph.exprs.outermost_reductions(roots));
        sums.retain(|&sum| {
            is_float_sum(&self.graph.exprs, sum) && !self.parts(sum).is_empty() && {
                // A sum that has just been split may count as a little less than it is.
                let (terms, two) = (self.terms(sum), self.graph.exprs.int(2));
                let terms = self.graph.exprs.volume([terms, two]);
                is_long(self.graph, terms, self.oracle)
            }
        });
        sums
    }

    /// The reductions that each step of the reduction `id` computes afresh.
    fn parts(&self, id: ExprId) -> Vec<ExprId> {
        let (exprs, args) = (&self.graph.exprs, &self.graph.exprs[id].args);
        exprs.outermost_reductions([args[1]]).into_iter().filter(|&part| exprs.depends_on(part, args[0])).collect()
    }

    /// As a uniform `f64`, the terms of the longest nest from `id` down. A ragged range counts as a block.
    fn terms(&mut self, id: ExprId) -> ExprId {
        if let Some(&terms) = self.terms.get(&id) {
            return terms;
        }
        let inner = Vec::from_iter(self.parts(id).into_iter().map(|part| self.terms(part)));
        let exprs = &mut self.graph.exprs;
        let inner = inner.into_iter().reduce(|a, b| exprs.binary(BinaryOp::Max, a, b));
        let extent = exprs.extent(exprs[id].args[0]);
        let steps = if exprs.is_uniform(extent) { extent } else { exprs.int(Reduction::BLOCK) };
        let terms = exprs.volume([steps].into_iter().chain(inner));
        self.terms.insert(id, terms);
        terms
    }

    fn choose_within(&mut self, id: ExprId) -> bool {
        self.parts(id).into_iter().fold(false, |any, part| any | self.choose(part))
    }

    fn choose(&mut self, id: ExprId) -> bool {
        if let Some(&known) = self.visited.get(&id) {
            return known;
        }
        let is_chosen = self.choose_within(id) || (self.is_worth_storing(id) && self.chosen.insert(id));
        self.visited.insert(id, is_chosen);
        is_chosen
    }

    fn is_worth_storing(&mut self, id: ExprId) -> bool {
        let shape = Vec::from_iter(self.graph.exprs.free_axes(id).iter().map(|&axis| self.graph.exprs.extent(axis)));
        if shape.iter().any(|&size| self.graph.is_capped(size)) {
            return false;
        }
        let (terms, most) = (self.terms(id), self.share / self.oracle.prim(self.graph.exprs[id].ty).bytes());
        let exprs = &mut self.graph.exprs;
        let [least, most] = [MIN_STORED_TERMS, most].map(|count| exprs.float(count as f64, Type::F64));
        let elements = exprs.volume(shape);
        let conditions = [exprs.binary(BinaryOp::Le, least, terms), exprs.binary(BinaryOp::Le, elements, most)];
        let condition = exprs.all(conditions);
        self.oracle.holds(self.graph, condition)
    }
}
