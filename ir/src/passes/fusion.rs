//! Puts the stored values in launches. Siblings over the same axes share one, and with it their common expressions.

use std::collections::BTreeSet;

use super::taps;
use crate::{Definition, Graph, Type, ValueId};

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
