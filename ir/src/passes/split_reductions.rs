//! Turns a launch's long reductions into steps that many threads share: the [partial sums](super::split_sums), and on a
//! GPU the pieces of a search.
//!
//! A reduction that is the same in all the parts of a step gets a step of its own, as each part would compute it again:
//!
//! ```text
//! let part[block] = sum(step => exp(x[..] - max(j => x[j])))     =>     let inner = max(j => x[j]);
//!                                                                       let part[block] = sum(step => exp(x[..] - inner))
//! ```

use std::collections::{BTreeSet, HashMap};

use super::rewrite::rewrite;
use super::{split_searches, split_sums};
use crate::guards::Oracle;
use crate::{ExprId, Graph, ValueId};

/// Splits those of the maps of one launch. Gives the new `let`s, each after those that it reads.
pub fn split(graph: &mut Graph, values: &[ValueId], with_searches: bool, oracle: &mut Oracle) -> Vec<ValueId> {
    split_sums::split(graph, values, oracle);
    store_steps(graph, values, with_searches, oracle)
}

fn store_steps(graph: &mut Graph, values: &[ValueId], with_searches: bool, oracle: &mut Oracle) -> Vec<ValueId> {
    let mut steps = split_sums::store_parts(graph, values, oracle);
    if with_searches {
        steps.extend(split_searches::split(graph, values, oracle));
    }
    let own = Vec::from_iter(values.iter().flat_map(|&value| graph[value].definition.roots()));
    let (mut lets, mut reads) = (vec![], HashMap::new());
    for &step in &steps {
        for inner in invariants(graph, step, &own) {
            reads.entry(inner).or_insert_with(|| {
                let axes = graph.exprs.free_axes(inner).to_vec();
                let value = graph.add_let(format!("inner{}", graph.value_count()), axes.clone(), inner);
                lets.extend(store_steps(graph, &[value], with_searches, oracle).into_iter().chain([value]));
                graph.read(value, axes)
            });
        }
        lets.push(step);
    }
    if !reads.is_empty() {
        steps.iter().chain(values).for_each(|&value| rewrite(graph, value, (), &|_, id, ()| reads.get(&id).copied()));
    }
    lets
}

/// The outermost loops of `step` that depend on none of its axes but the launch's `own`.
fn invariants(graph: &Graph, step: ValueId, own: &[ExprId]) -> Vec<ExprId> {
    let (exprs, axes) = (&graph.exprs, graph[step].definition.roots());
    let (mut pending, mut found) = (BTreeSet::from_iter(axes.iter().copied()), vec![]);
    while let Some(id) = pending.pop_last() {
        let is_kept = |axis| own.contains(axis) && axes.contains(axis) && !graph.is_capped(exprs.extent(*axis));
        if exprs.is_loop(id) && exprs.free_axes(id).iter().all(is_kept) {
            found.push(id);
        } else if !exprs.is_axis(id) {
            pending.extend(&exprs[id].args);
        }
    }
    found
}
