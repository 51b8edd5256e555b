//! Takes a stage that is too large to store whole in *chunks* along one axis, together with all that reads it.
//!
//! ```text
//! let h[p, j] = f(p, j);                          for each chunk of p {
//! a[p] = sum(j => h[p, j]);              =>           let h[p in 0..chunk, j] = f(start + p, j);
//! b[j] = sum(p => h[p, j]);                           a[start + p] = sum(j => h[p, j]);  b[j] += sum(p => h[p, j]);
//!                                                 }
//! ```
//!
//! The values that are computed for each chunk form a *region*. The chunks come from shapes alone.

mod region;
mod rewrite;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use region::Region;

use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, ExprId, Graph, Op, Storage, UnaryOp, ValueId};

/// What became of the stages that are too large.
#[derive(Default)]
pub struct Outcome {
    /// Each new value, with the one that it is a chunk or a total of.
    pub added: Vec<(ValueId, ValueId)>,
    /// Those that stay whole, as some reader needs more than a chunk along every axis.
    pub whole: BTreeSet<ValueId>,
}

/// `stages` are the stored values, in order.
pub fn take(graph: &mut Graph, stages: &[ValueId], oracle: &mut Oracle) -> Outcome {
    let is_free = |id: &ValueId| !graph.is_output(*id) && graph.storage.get(id) != Some(&Storage::Store);
    let stages = Vec::from_iter(stages.iter().copied().filter(is_free));
    let fits = Vec::from_iter(stages.iter().map(|&id| {
        let bytes = cost::bytes(graph, id, &oracle.guards.dtypes);
        has_room(graph, &bytes, oracle)
    }));
    // One question for all, as the answer is nearly always the same.
    let all_fit = graph.exprs.all(fits.clone());
    let some_is_large = graph.exprs.unary(UnaryOp::Not, all_fit);
    let mut outcome = Outcome::default();
    if !oracle.holds_rarely(graph, some_is_large) {
        return outcome;
    }
    let large = stages.into_iter().zip(fits).filter(|&(_, fits)| !oracle.holds(graph, fits));
    let mut large = BTreeSet::from_iter(large.map(|(id, _)| id));
    while let Some(&seed) = large.first() {
        let attempt = |graph: &mut Graph, dim, must_fit, oracle: &mut Oracle| {
            // A trial borrows the expressions, which only grow, and are most of a graph.
            let exprs = mem::take(&mut graph.exprs);
            let mut trial = graph.clone();
            trial.exprs = exprs;
            let region = Region::grow(&mut trial, (seed, dim), &large);
            let added = region.and_then(|region| rewrite::rewrite(region, must_fit, oracle));
            let added = added.filter(|_| phases(&trial).is_some());
            graph.exprs = mem::take(&mut trial.exprs);
            Some((trial, added?))
        };
        let dims = 0..graph[seed].shape.len();
        let mut found = dims.clone().find_map(|dim| attempt(graph, dim, true, oracle));
        // A scan or a scatter cannot be recomputed, so it takes one position at a time of its longest axis.
        if found.is_none() && !matches!(graph[seed].definition, Definition::Map { .. }) {
            let attempts = Vec::from_iter(
                dims.filter_map(|dim| Some((graph[seed].shape[dim], attempt(graph, dim, false, oracle)?))),
            );
            let longest = attempts.into_iter().reduce(|best, other| {
                let is_longer = graph.exprs.binary(BinaryOp::Lt, best.0, other.0);
                if oracle.holds(graph, is_longer) { other } else { best }
            });
            found = longest.map(|(_, attempt)| attempt);
        }
        match found {
            Some((mut trial, added)) => {
                trial.exprs = mem::take(&mut graph.exprs);
                *graph = trial;
                outcome.added.extend(added);
            }
            None => outcome.whole.extend(large.pop_first()),
        }
        large = &large & &graph.live();
    }
    outcome
}

fn has_room(graph: &mut Graph, bytes: &Count, oracle: &Oracle) -> ExprId {
    let Some(limit) = graph.stage_limit else { return cost::fits(graph, bytes, cost::FREE_BYTES, oracle) };
    let is_over = bytes.exceeds(&limit.into(), &mut graph.exprs);
    graph.exprs.unary(UnaryOp::Not, is_over)
}

/// Values that are computed one after another: once, or for each chunk whose length is this [`Op::Chunk`].
pub struct Phase {
    pub chunk: Option<ExprId>,
    pub values: Vec<ValueId>,
}

/// The live values that are no inputs, in order; nothing, if some region needs its own result.
pub fn phases(graph: &Graph) -> Option<Vec<Phase>> {
    let mut pending = graph.in_order()?;
    pending.retain(|&id| !graph.is_input(id));
    // The outputs come last, so that they can be joined.
    pending.sort_by_key(|&id| graph.is_output(id));
    let (mut chunks, is_collected) = (BTreeMap::new(), |id| matches!(graph[id].definition, Definition::Collected(_)));
    for &id in &pending {
        let mut parts = graph.exprs.reachable(graph[id].definition.roots()).into_iter();
        let own = parts.find(|&part| matches!(graph.exprs[part].op, Op::Chunk(_)));
        let read =
            graph.operands(id).into_iter().filter(|&read| !is_collected(read)).find_map(|it| chunks.get(&it).copied());
        chunks.extend(own.or(read).map(|chunk| (id, chunk)));
    }
    let mut phases = vec![];
    while !pending.is_empty() {
        let (mut unwritten, mut values) = (BTreeSet::from_iter(pending.clone()), vec![]);
        for &id in pending.iter().filter(|id| !chunks.contains_key(id)) {
            if graph.operands(id).is_disjoint(&unwritten) {
                values.extend(unwritten.take(&id));
            }
        }
        let region = |&chunk| {
            let values = Vec::from_iter(pending.iter().copied().filter(|id| chunks.get(id) == Some(&chunk)));
            let is_ready =
                |read: ValueId| !unwritten.contains(&read) || (values.contains(&read) && !is_collected(read));
            values
                .iter()
                .flat_map(|&id| graph.operands(id))
                .all(is_ready)
                .then_some(Phase { chunk: Some(chunk), values })
        };
        let phase = match values.is_empty() {
            true => pending.iter().filter_map(|id| chunks.get(id)).find_map(region)?,
            false => Phase { chunk: None, values },
        };
        pending.retain(|id| !phase.values.contains(id));
        phases.push(phase);
    }
    Some(phases)
}
