//! Sums a scatter's term over the axes that its index ignores, before it is scattered.
//!
//! That sum is then an ordinary reduction: accurate, in vectors, and if it is stored, shared among threads.
//!
//! ```text
//! for c, i: grad_mean[c / D] += f(c, i)     =>     let part[c] = sum(i => f(c, i));  for c: grad_mean[c / D] += part[c]
//! ```

use super::factor::guarded_sum;
use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::{Definition, ExprId, Graph, Storage, Term, ValueId};

pub fn presum(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) {
    let Definition::Scatter(terms) = graph[value].definition.clone() else { return };
    let terms = terms.into_iter().map(|term| presummed(graph, value, term, oracle)).collect();
    graph.redefine(value, graph[value].shape.clone(), Definition::Scatter(terms));
}

fn presummed(graph: &mut Graph, target: ValueId, term: Term, oracle: &mut Oracle) -> Term {
    let exprs = &mut graph.exprs;
    let is_indexed = |axis: &ExprId| term.index.iter().any(|&index| exprs.depends_on(index, *axis));
    let (domain, summed): (Vec<_>, Vec<_>) = term.domain.iter().copied().partition(is_indexed);
    if summed.iter().all(|&axis| exprs.is_short(axis)) {
        return term;
    }
    let is_inner = |part: &ExprId| summed.iter().any(|&axis| exprs.depends_on(*part, axis));
    let (inner, outer): (Vec<_>, Vec<_>) = exprs.conjuncts(term.guard).into_iter().partition(is_inner);
    let (inner, guard) = (exprs.all(inner), exprs.all(outer));
    let mut value = guarded_sum(exprs, &summed, inner, term.value);

    let axes = exprs.free_axes(value).to_vec();
    let shape = Vec::from_iter(axes.iter().map(|&axis| exprs.extent(axis)));
    if !shape.iter().any(|&size| graph.is_capped(size)) {
        let bytes = Count::elements(&graph.exprs, &shape) * oracle.prim(graph.exprs[value].ty).bytes() as f64;
        let is_large = bytes.exceeds(&cost::FREE_BYTES.into(), &mut graph.exprs);
        if !oracle.holds_rarely(graph, is_large) {
            let part = graph.add_let(format!("{}_sum{}", graph[target].name, graph.value_count()), axes.clone(), value);
            graph.storage.insert(part, Storage::Store);
            value = graph.read(part, axes);
        }
    }
    Term { domain, index: term.index, guard, value }
}
