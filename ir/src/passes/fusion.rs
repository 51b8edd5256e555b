//! Puts the stored values in launches. Siblings over the same axes share one, and with it their common expressions.

use std::collections::BTreeSet;

use super::taps;
use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::{Definition, Graph, Type, ValueId};

/// Of all the partial sums that are computed early.
const MAX_MOVED_BYTES: f64 = (4 << 20) as f64;

/// The launches that compute `values`, in order. Those of one have the same axes, fields aside, and none reads another.
pub fn group(graph: &mut Graph, values: impl IntoIterator<Item = ValueId>) -> Vec<Vec<ValueId>> {
    let mut launches: Vec<Vec<ValueId>> = vec![];
    for id in values {
        // A value may join any launch after the last one that it reads.
        let operands = graph.operands(id);
        let ready = launches.iter().rposition(|launch| launch.iter().any(|value| operands.contains(value)));
        match launches[ready.map_or(0, |last| last + 1)..].iter_mut().rfind(|launch| join(graph, launch, id)) {
            Some(launch) => launch.push(id),
            None => launches.push(vec![id]),
        }
    }
    shortest_lives(graph, launches)
}

/// Lets partial sums join the launch of earlier ones, where that passes over one of the same tensors.
#[derive(Default)]
pub struct PartialSums {
    /// Those that have stayed before their own launches.
    staying: BTreeSet<ValueId>,
    /// Of the others, which now live longer.
    moved_bytes: Count,
}

impl PartialSums {
    /// Moves those of `parts` that can join one of the `earlier` launches, latest first. Gives the rest.
    pub fn join(
        &mut self,
        graph: &mut Graph,
        earlier: &mut [&mut Vec<ValueId>],
        parts: Vec<ValueId>,
        oracle: &mut Oracle,
    ) -> Vec<ValueId> {
        let mut rest = vec![];
        for id in parts {
            let is_ready = graph.operands(id).iter().all(|operand| !rest.contains(operand));
            if !(is_ready && self.join_one(graph, earlier, id, oracle)) {
                rest.push(id);
            }
        }
        self.staying.extend(&rest);
        rest
    }

    fn join_one(
        &mut self,
        graph: &mut Graph,
        earlier: &mut [&mut Vec<ValueId>],
        id: ValueId,
        oracle: &mut Oracle,
    ) -> bool {
        let operands = graph.operands(id);
        let bytes = self.moved_bytes.clone() + cost::bytes(graph, id, &oracle.guards.dtypes);
        for launch in earlier.iter_mut().take_while(|launch| launch.iter().all(|value| !operands.contains(value))) {
            let shares_a_tensor = launch.iter().any(|&value| !graph.operands(value).is_disjoint(&operands));
            if !(self.staying.contains(&launch[0]) && shares_a_tensor && graph[launch[0]].shape == graph[id].shape) {
                continue;
            }
            let is_too_much = bytes.exceeds(&MAX_MOVED_BYTES.into(), &mut graph.exprs);
            if !oracle.holds_rarely(graph, is_too_much) && join(graph, launch, id) {
                launch.push(id);
                self.moved_bytes = bytes;
                return true;
            }
        }
        false
    }
}

/// Orders launches so that stored values are few at a time: one waits until the next output needs it, and an output
/// is written as soon as it can be.
fn shortest_lives(graph: &Graph, mut pending: Vec<Vec<ValueId>>) -> Vec<Vec<ValueId>> {
    let has_output = |launch: &Vec<ValueId>| launch.iter().any(|&value| graph.is_output(value));
    let mut order = vec![];
    while !pending.is_empty() {
        let unwritten = BTreeSet::from_iter(pending.concat());
        let is_ready = |launch: &Vec<_>| launch.iter().all(|&value| graph.operands(value).is_disjoint(&unwritten));
        let wanted = graph.needed_by(pending.iter().find(|launch| has_output(launch)).into_iter().flatten().copied());
        let first = |test: &dyn Fn(&Vec<ValueId>) -> bool| pending.iter().position(|it| test(it) && is_ready(it));
        let next = first(&has_output).or_else(|| first(&|launch| launch.iter().any(|value| wanted.contains(value))));
        order.push(pending.remove(next.unwrap_or(0)));
    }
    order
}

/// Puts `id` over the axes of a launch, if it can share that.
fn join(graph: &mut Graph, launch: &[ValueId], id: ValueId) -> bool {
    let first = launch[0];
    let (Definition::Map { axes: shared, .. }, Definition::Map { axes, body }, Some(common)) =
        (graph[first].definition.clone(), graph[id].definition.clone(), common_axes(graph, first, id))
    else {
        return false;
    };
    // A sum of taps has a schedule of its own.
    if taps::analyse(graph, first).is_ok() || taps::analyse(graph, id).is_ok() {
        return false;
    }
    // A field of this one may be among the launch's shared axes.
    let mut field = |&axis| if shared[..common].contains(&axis) { graph.exprs.renamed_axis(axis) } else { axis };
    let shared = [shared[..common].to_vec(), axes[common..].iter().map(&mut field).collect()].concat();
    let body = graph.exprs.substitute(body, &axes, &shared);
    // With nothing in common, each is better off with its own schedule and its own lifetime.
    let (exprs, theirs) = (&graph.exprs, launch.iter().flat_map(|&value| graph[value].definition.roots()));
    let both = &exprs.reachable(theirs) & &exprs.reachable([body]);
    let loops = exprs.reachable(launch.iter().chain([&id]).flat_map(|&value| graph[value].definition.roots()));
    let tensors = BTreeSet::from_iter(launch.iter().flat_map(|&value| graph.operands(value)));
    if loops.into_iter().any(|id| exprs.is_loop(id))
        && tensors.is_disjoint(&graph.operands(id))
        && both.into_iter().all(|id| exprs.is_axis(id) || exprs[id].ty == Type::Int || exprs.is_uniform(id))
    {
        return false;
    }
    graph.redefine(id, graph[id].shape.clone(), Definition::Map { axes: shared, body });
    true
}

/// How many axes two values have in common, if they differ at most in their fields.
fn common_axes(graph: &Graph, a: ValueId, b: ValueId) -> Option<usize> {
    let outer = |id: ValueId| match &graph[id].definition {
        Definition::Map { axes, body } if graph[a].shape != graph[b].shape => {
            &graph[id].shape[..graph.exprs.without_fields(axes, *body).len()]
        }
        _ => &graph[id].shape,
    };
    (outer(a) == outer(b)).then(|| outer(a).len())
}
