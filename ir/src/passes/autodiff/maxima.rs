//! The gradient of a scatter of maxima. The terms that equal an element share its gradient evenly, as in PyTorch.
//!
//! ```text
//! for k: top[at[k]] max= x[k]     =>     for k: if x[k] == top[at[k]] { ties[at[k]] += 1 };
//!                                        grad_x[k] = if x[k] == top[at[k]] { grad[at[k]] / ties[at[k]] } else { 0 }
//! ```

use super::{Adjoint, Autodiff, Policy};
use crate::{BinaryOp, Definition, Op, Reduction, Storage, Term, Value, ValueId, cost};

/// No sum of fewer operations is [split](crate::passes::split_sums).
const LONG_OPERATIONS: f64 = 4096.0;

impl Autodiff<'_> {
    pub(super) fn pull_back_maxima(&mut self, id: ValueId, terms: Vec<Term>) {
        let Some(received) = self.received.remove(&id) else { return };
        let (gradient_at, shape) = (self.scatter_into(id, received), self.graph[id].shape.clone());
        let settled = Vec::from_iter(terms.iter().map(|term| self.settled(id, term)));
        self.graph.redefine(id, shape.clone(), Definition::ScatterMax(settled.clone()));

        let graph = &mut self.graph;
        let wins = Vec::from_iter(settled.into_iter().map(|term| {
            let (top, exprs) = (graph.read(id, term.index.clone()), &mut graph.exprs);
            let (is_top, is_nan) =
                (exprs.binary(BinaryOp::Eq, term.value, top), exprs.binary(BinaryOp::Ne, term.value, term.value));
            let (wins, one) = (exprs.binary(BinaryOp::Or, is_top, is_nan), exprs.float(1.0, exprs[top].ty));
            Term { guard: exprs.all([term.guard, wins]), value: one, ..term }
        }));
        let (name, definition) = (format!("{}_ties", graph[id].name), Definition::Scatter(wins.clone()));
        let ties = graph.add(Value { name, definition, ..graph[id].clone() });
        for (term, win) in terms.into_iter().zip(wins) {
            let Adjoint { guard, seed } = gradient_at(&mut self.graph, &term.index);
            let (ties, exprs) = (self.graph.read(ties, term.index.clone()), &mut self.graph.exprs);
            let inside = exprs.in_range(&term.index, &shape);
            let (guard, seed) = (exprs.all([win.guard, inside, guard]), exprs.binary(BinaryOp::Div, seed, ties));
            self.propagate(&term.domain, term.value, Adjoint { guard, seed });
        }
    }

    /// `term` with its value in a `let`, if that has a sum. Two launches may regroup a long one differently, and then
    /// disagree, so that is stored.
    fn settled(&mut self, id: ValueId, term: &Term) -> Term {
        let graph = &mut self.graph;
        let sources = graph.needed_by(graph.values_read([term.value])).into_iter();
        let parts = graph.exprs.reachable(sources.flat_map(|id| graph[id].definition.roots()).chain([term.value]));
        let is_sum = |id| graph.exprs[id].op == Op::Reduce(Reduction::Sum) && graph.exprs[id].ty.is_float();
        let axes = graph.exprs.free_axes(term.value).to_vec();
        if !parts.into_iter().any(is_sum) || axes.iter().any(|&axis| graph.is_capped(graph.exprs.extent(axis))) {
            return term.clone();
        }
        let values =
            graph.add_let(format!("{}_terms{}", graph[id].name, graph.value_count()), axes.clone(), term.value);
        let is_long = cost::operations(graph, &[term.value], &axes).exceeds(&LONG_OPERATIONS.into(), &mut graph.exprs);
        let is_stored = match &mut self.policy {
            Policy::ByCost(oracle) => oracle.holds_rarely(graph, is_long),
            _ => true,
        };
        graph.storage.extend(is_stored.then_some((values, Storage::Store)));
        Term { value: graph.read(values, axes), ..term.clone() }
    }
}
