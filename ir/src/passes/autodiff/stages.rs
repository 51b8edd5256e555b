//! Sends the gradient of a gather into the `let` that it reads, as a scatter, and not through its definition again.
//!
//! ```text
//! out[i] = y[i - 1] * y[i + 1]     =>     for i: grad_y[i - 1] += ..;  for i: grad_y[i + 1] += ..;  and then y, once
//! ```

use std::collections::HashMap;

use super::{Adjoint, Autodiff, Policy};
use crate::cost::{self, Count};
use crate::{
    BinaryOp, Definition, Element, ExprId, Graph, Op, Reduction, Scan, Storage, Term, UnaryOp, Value, ValueId,
    ValueKind,
};

/// The operations that adding one term to a scatter stands for.
const SCATTERED: f64 = 2.0;
/// Differentiating through a definition stores nothing, so it is chosen unless it is this much more work.
const MARGIN: f64 = 1.25;

impl Autodiff<'_> {
    /// Whether the `terms` that the map `id` has received from gathers are to be summed before they go on.
    pub(super) fn should_scatter(&mut self, id: ValueId, terms: &[Term]) -> bool {
        let graph = &mut self.graph;
        let Definition::Map { axes, body } = graph[id].definition.clone() else { unreachable!("it is a map") };
        if terms.is_empty() || graph[id].shape.iter().any(|&size| graph.is_capped(size)) {
            return false;
        }
        let oracle = match (&mut self.policy, graph.storage.get(&id)) {
            (_, Some(Storage::Inline)) | (Policy::Through, _) => return false,
            (_, Some(Storage::Store)) | (Policy::Scatter, _) => return true,
            (Policy::ByCost(oracle), None) => oracle,
        };
        let indexed = |term: &Term| {
            Vec::from_iter(
                term.domain
                    .iter()
                    .copied()
                    .filter(|&axis| term.index.iter().any(|&index| graph.exprs.depends_on(index, axis))),
            )
        };
        let points: Count =
            Vec::from_iter(terms.iter().map(indexed)).into_iter().map(|axes| cost::points(graph, axes)).sum();
        let (each, elements) =
            (cost::operations(graph, &[body], &axes), Count::elements(&graph.exprs, &graph[id].shape));
        let scattering = (points.clone() * SCATTERED + elements * &(each.clone() + cost::STORE.into())) * MARGIN;
        let repays = (points * &each).exceeds(&scattering, &mut graph.exprs);
        let bytes = cost::bytes(graph, id, &oracle.guards.dtypes);
        let fits = cost::fits(graph, &bytes, cost::FREE_BYTES, oracle);
        let condition = graph.exprs.all([repays, fits]);
        oracle.holds(graph, condition)
    }

    /// Sums `terms` in a scatter shaped like `id`. Gives the element at `index`, with the condition that a term hit it.
    pub(super) fn scatter_into(
        &mut self,
        id: ValueId,
        terms: Vec<Term>,
    ) -> impl Fn(&mut Graph, &[ExprId]) -> Adjoint + use<> {
        let (name, ty) = (format!("{}_gathered", self.gradient_name(id)), self.graph[id].element.computed());
        let (is_linear, one) = (self.is_linear(id, &mut HashMap::new()), self.graph.exprs.float(1.0, ty));
        let mut add = |name, terms| {
            let (shape, definition) = (self.graph[id].shape.clone(), Definition::Scatter(terms));
            self.graph.add(Value { name, kind: ValueKind::Tensor, element: Element::Computed(ty), shape, definition })
        };
        // A zero would not do for an element that nothing hit: times an infinite slope, it is NaN.
        let hits = terms.iter().map(|term| Term { value: one, ..term.clone() });
        let hits = (!is_linear).then(|| add(format!("{name}_hits"), hits.collect()));
        let sums = add(name, terms);
        move |graph, index| {
            let (hits, zero) = (hits.map(|hits| graph.read(hits, index.to_vec())), graph.exprs.zero(ty));
            let is_hit = hits.map(|hits| graph.exprs.binary(BinaryOp::Lt, zero, hits));
            Adjoint { guard: graph.exprs.all(is_hit), seed: graph.read(sums, index.to_vec()) }
        }
    }

    /// Whether each slope of the value `id` in the wanted inputs is made of options and of elements as they are stored.
    fn is_linear(&mut self, id: ValueId, known: &mut HashMap<ValueId, bool>) -> bool {
        if let Some(&is_linear) = known.get(&id) {
            return is_linear;
        }
        let parts = self.graph.exprs.reachable(self.graph[id].definition.roots());
        let multiplies = |scan: &Scan| scan.reduction == Reduction::Product || scan.factor.is_some();
        let is_product = matches!(&self.graph[id].definition, Definition::Scan(scan) if multiplies(scan));
        let is_linear = !is_product
            && parts.into_iter().all(|part| {
                let (op, args) = (self.graph.exprs[part].op, self.graph.exprs[part].args.clone());
                let is_weight = |pass: &mut Self, factor: ExprId| {
                    let is_read = matches!(pass.graph.exprs[factor].op, Op::Read(value) if pass.graph.is_input(value));
                    pass.graph.exprs.is_uniform(factor) || (is_read && !pass.is_active(factor))
                };
                match op {
                    _ if !self.is_active(part) => true,
                    Op::Read(value) => self.is_linear(value, known),
                    Op::Binary(BinaryOp::Mul) => is_weight(self, args[0]) || is_weight(self, args[1]),
                    Op::Binary(BinaryOp::Div) => self.graph.exprs.is_uniform(args[1]),
                    Op::Reduce(reduction) => reduction != Reduction::Product,
                    Op::Unary(op) => op == UnaryOp::Neg,
                    _ => true,
                }
            });
        known.insert(id, is_linear);
        is_linear
    }
}
