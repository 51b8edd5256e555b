//! The gradient of a scan is a scan in the other direction. It does not divide, so it is right where a factor is zero.
//!
//! ```text
//! s[t] = a[t] * s[t - 1] + x[t]     =>     grad_x[t] = a[t + 1] * grad_x[t + 1] + grad[t];  grad_a[t] = grad_x[t] * s[t - 1]
//! ```

use super::{Adjoint, Autodiff};
use crate::{BinaryOp, Reduction, Scan, ValueId};

impl Autodiff<'_> {
    pub(super) fn pull_back_scan(&mut self, id: ValueId, scan: Scan) {
        let Some(received) = self.received.remove(&id) else { return };
        let (axes, axis, name) = (&scan.axes, scan.axes[scan.dim], self.gradient_name(id));
        let incoming = self.scatter_into(id, received)(&mut self.graph, axes);
        if let Some(search) = scan.reduction.search() {
            let winners = self.graph.add_scan(format!("{name}_winners"), Scan { reduction: search, ..scan.clone() });
            let winner = self.graph.read(winners, axes.clone());
            let term = self.graph.exprs.substitute(scan.term, &[axis], &[winner]);
            return self.propagate(axes, term, incoming);
        }

        let graph = &mut self.graph;
        let back =
            |reduction, term, factor| Scan { is_reversed: !scan.is_reversed, reduction, term, factor, ..scan.clone() };
        let mut guard = incoming.guard;
        if guard != graph.exprs.always() {
            let reached = graph.add_scan(format!("has_{name}"), back(Reduction::Any, guard, None));
            guard = graph.read(reached, axes.clone());
        }
        let onwards = if scan.is_reversed { -1 } else { 1 };
        let [earlier, later] = [-onwards, onwards].map(|step| {
            let (mut index, step) = (axes.clone(), graph.exprs.int(step));
            index[scan.dim] = graph.exprs.binary(BinaryOp::Add, axis, step);
            index
        });
        let is_product = scan.reduction == Reduction::Product;
        let factor = if is_product { Some(scan.term) } else { scan.factor };
        let next_factor = factor.map(|factor| {
            let (inside, factor) = graph.exprs.element(factor, axes, &later);
            let is_reached = graph.exprs.substitute(guard, axes, &later);
            let counts = graph.exprs.all([inside, is_reached]);
            graph.exprs.guarded(counts, factor)
        });
        let sums = graph.add_scan(name, back(Reduction::Sum, incoming.seed, next_factor));
        let seed = graph.read(sums, axes.clone());

        if let Some(factor) = factor {
            let (before, shape) = (graph.read(id, earlier.clone()), graph[id].shape.clone());
            let exprs = &mut graph.exprs;
            let (has_earlier, share) = (exprs.in_range(&earlier, &shape), exprs.binary(BinaryOp::Mul, seed, before));
            let adjoint = match is_product {
                true => Adjoint { guard, seed: exprs.select(has_earlier, share, seed) },
                false => Adjoint { guard: exprs.all([guard, has_earlier]), seed: share },
            };
            self.propagate(axes, factor, adjoint);
        }
        if !is_product {
            self.propagate(axes, scan.term, Adjoint { guard, seed });
        }
    }
}
