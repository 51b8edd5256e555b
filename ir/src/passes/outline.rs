//! Gives a `let` to each reduction or series that would be repeated, in a helper or a gradient too, so that
//! [`stages`](super::stages) may store it.
//!
//! ```text
//! out[r, c] = x[r, c] / sum(d => x[r, d])     =>     let sum1[r] = sum(d => x[r, d]);  out[r, c] = x[r, c] / sum1[r]
//! ```

use std::collections::{BTreeSet, HashMap};

use super::rewrite::{rewrite, rewritten};
use crate::{Definition, ExprId, Graph, Op, Storage, Term, ValueId, cost};

/// A `let` for all the expressions that differ from one only in the names of their axes.
pub(super) struct SharedLet {
    pub value: ValueId,
    /// For each of its axes, when the expression first uses it.
    order: Vec<usize>,
}

impl SharedLet {
    pub fn new(graph: &mut Graph, name: String, id: ExprId) -> SharedLet {
        let (axes, used) = (graph.exprs.free_axes(id).to_vec(), graph.exprs.axes_by_use(id));
        let order = axes.iter().filter_map(|axis| used.iter().position(|it| it == axis)).collect();
        SharedLet { value: graph.add_let(name, axes, id), order }
    }

    /// The read that takes the place of one of those expressions.
    pub fn read_for(&self, graph: &mut Graph, id: ExprId) -> ExprId {
        let used = graph.exprs.axes_by_use(id);
        graph.read(self.value, self.order.iter().map(|&place| used[place]).collect())
    }
}

/// Gives the new `let`s.
pub fn outline(graph: &mut Graph) -> BTreeSet<ValueId> {
    let mut pending = Vec::from_iter(graph.live());
    pending.retain(|value| graph.storage.get(value) != Some(&Storage::Inline));
    let mut users = HashMap::<ExprId, BTreeSet<ValueId>>::new();
    for &value in &pending {
        for id in graph.exprs.reachable(graph[value].definition.roots()) {
            if is_costly(graph, id) && (graph.exprs.is_loop(id) || graph.exprs.as_reduction(id).is_none()) {
                users.entry(graph.exprs.canonical(id).0).or_default().insert(value);
            }
        }
    }
    let mut lets = HashMap::new();
    while let Some(value) = pending.pop() {
        let mut reads = HashMap::new();
        let is_whole = |graph: &Graph, id| matches!(graph[value].definition, Definition::Map { body, .. } if body == id && !graph.is_output(value));
        for (domain, roots) in cost::domains(&graph[value].definition) {
            let (nests, mut open) = (cost::nests(&graph.exprs, &domain, &roots), BTreeSet::from_iter(roots));
            while let Some(id) = open.pop_last() {
                let (exprs, axes) = (&graph.exprs, graph.exprs.free_axes(id).to_vec());
                let is_repeated = nests[&id].iter().any(|&axis| !axes.contains(&axis) && !exprs.is_short(axis));
                if is_costly(graph, id)
                    && !is_whole(graph, id)
                    && !axes.iter().any(|&axis| graph.is_capped(exprs.extent(axis)))
                {
                    let key = graph.exprs.canonical(id).0;
                    if is_repeated || lets.contains_key(&key) || users.get(&key).is_some_and(|users| users.len() > 1) {
                        let stage = lets.entry(key).or_insert_with(|| {
                            let stage = SharedLet::new(graph, name(graph, id), id);
                            // What lies within it now has one user for all of those.
                            for inner in graph.exprs.reachable([id]) {
                                if is_costly(graph, inner) {
                                    let sharers = users.get(&key).cloned().unwrap_or_default();
                                    let inner = users.entry(graph.exprs.canonical(inner).0).or_default();
                                    *inner = &(&*inner - &sharers) | &BTreeSet::from([stage.value]);
                                }
                            }
                            pending.push(stage.value);
                            stage
                        });
                        reads.insert(id, stage.read_for(graph, id));
                        continue;
                    }
                }
                if !graph.exprs.is_axis(id) {
                    open.extend(&graph.exprs[id].args);
                }
            }
        }
        if !reads.is_empty() {
            rewrite(graph, value, (), &|_, id, ()| reads.get(&id).copied());
        }
    }
    lets.into_values().map(|stage| stage.value).collect()
}

/// Gives a `let` to each largest costly part of a scatter's term that some of its axes do not move. Once the term's
/// index has been solved for, those axes would move it too, and it would no longer be seen to repeat.
pub(super) fn outline_factors(graph: &mut Graph, target: ValueId, term: Term) -> Term {
    let (mut open, mut reads) = (BTreeSet::from([term.guard, term.value]), HashMap::new());
    while let Some(id) = open.pop_last() {
        let axes = graph.exprs.free_axes(id).to_vec();
        if graph.exprs.is_axis(id) || !graph.exprs.reachable([id]).into_iter().any(|part| is_costly(graph, part)) {
            continue;
        }
        if axes.len() < term.domain.len() && axes.iter().all(|axis| term.domain.contains(axis)) {
            let factor =
                graph.add_let(format!("{}_factor{}", graph[target].name, graph.value_count()), axes.clone(), id);
            reads.insert(id, graph.read(factor, axes));
        } else {
            open.extend(&graph.exprs[id].args);
        }
    }
    let [guard, value] =
        [term.guard, term.value].map(|id| rewritten(&mut graph.exprs, id, (), &|_, id, ()| reads.get(&id).copied()));
    Term { guard, value, ..term }
}

pub(super) fn is_costly(graph: &Graph, id: ExprId) -> bool {
    match graph.exprs[id].op {
        Op::Unary(op) => op.is_series() && !graph.exprs.is_uniform(id),
        op => matches!(op, Op::Reduce(_)),
    }
}

fn name(graph: &Graph, id: ExprId) -> String {
    let function = match graph.exprs[id].op {
        Op::Reduce(reduction) => format!("{reduction:?}"),
        Op::Unary(op) => format!("{op:?}"),
        op => unreachable!("{op:?} is not costly"),
    };
    format!("{}{}", function.to_lowercase(), graph.value_count())
}
