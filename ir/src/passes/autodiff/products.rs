//! The gradient of a product: each factor gets the product of the others, also where some are zero.
//!
//! ```text
//! prod(j in 0..n => x[j])     =>     grad_x[j] = grad * prod(a in 0..j => x[a]) * prod(b in j + 1..n => x[b])
//! ```

use super::{Adjoint, Autodiff};
use crate::passes::limits::upper_bound;
use crate::{BinaryOp, ExprId, Exprs, Reduction, UnaryOp};

impl Autodiff<'_> {
    pub(super) fn propagate_product(&mut self, domain: &[ExprId], (axis, body): (ExprId, ExprId), to: Adjoint) {
        let graph = &mut self.graph;
        let is_ragged =
            graph.exprs.free_axes(body).iter().chain([&axis]).any(|&it| graph.is_capped(graph.exprs.extent(it)));
        let most = upper_bound(graph, axis);
        let (own, exprs) = (graph.exprs.renamed_axis(axis), &mut graph.exprs);
        let others = match is_ragged {
            _ if exprs.as_const(most).is_some_and(|most| most.to_i64() <= Exprs::MAX_SHORT) => {
                without_own(exprs, (axis, body), own)
            }
            true => by_division(exprs, (axis, body), own, self.orders_left),
            false => before_and_after(exprs, (axis, body), own),
        };
        let (body, seed) = (exprs.substitute(body, &[axis], &[own]), exprs.binary(BinaryOp::Mul, to.seed, others));
        self.propagate(&[domain, &[own]].concat(), body, Adjoint { seed, ..to });
    }
}

/// The few factors but `own`.
fn without_own(exprs: &mut Exprs, (axis, body): (ExprId, ExprId), own: ExprId) -> ExprId {
    let (over, one) = (exprs.renamed_axis(axis), exprs.float(1.0, exprs[body].ty));
    let (factor, is_own) = (exprs.substitute(body, &[axis], &[over]), exprs.binary(BinaryOp::Eq, over, own));
    let other = exprs.select(is_own, one, factor);
    exprs.reduce(Reduction::Product, over, other)
}

/// The same of many, in two products that then become scans.
fn before_and_after(exprs: &mut Exprs, (axis, body): (ExprId, ExprId), own: ExprId) -> ExprId {
    let one = exprs.int(1);
    let next = exprs.binary(BinaryOp::Add, own, one);
    let rest = exprs.binary(BinaryOp::Sub, exprs.extent(axis), next);
    let (before, after) = (exprs.new_axis("before", own), exprs.new_axis("after", rest));
    let others = [(before, before), (after, exprs.binary(BinaryOp::Add, next, after))].map(|(other, position)| {
        let factor = exprs.substitute(body, &[axis], &[position]);
        exprs.reduce(Reduction::Product, other, factor)
    });
    exprs.binary(BinaryOp::Mul, others[0], others[1])
}

/// The same where there can be no scan, with no loop for each `own`: one product, over that factor.
///
/// The smallest factors are kept out of that product, one for each of the `orders` to be taken. If another is zero too,
/// so are all derivatives of those orders.
fn by_division(exprs: &mut Exprs, (axis, body): (ExprId, ExprId), own: ExprId, orders: usize) -> ExprId {
    let [zero, one, infinity] = [0.0, 1.0, f64::INFINITY].map(|value| exprs.float(value, exprs[body].ty));
    let over = exprs.renamed_axis(axis);
    let factor = exprs.substitute(body, &[axis], &[over]);
    let (size, mut is_in, mut smallest) = (exprs.unary(UnaryOp::Abs, factor), exprs.always(), one);
    for _ in 0..orders {
        let size = exprs.select(is_in, size, infinity);
        let next = exprs.reduce(Reduction::ArgMin, over, size);
        let (is_found, factor) = exprs.element(body, &[axis], &[next]);
        let conditions = [is_found, exprs.substitute(is_in, &[over], &[next]), exprs.binary(BinaryOp::Ne, next, own)];
        let counts = exprs.all(conditions);
        let factor = exprs.select(counts, factor, one);
        smallest = exprs.binary(BinaryOp::Mul, smallest, factor);
        let is_other = exprs.binary(BinaryOp::Ne, over, next);
        is_in = exprs.all([is_in, is_other]);
    }
    let kept = exprs.select(is_in, factor, one);
    let rest = exprs.reduce(Reduction::Product, over, kept);

    let [is_in, divisor] = [is_in, factor].map(|id| exprs.substitute(id, &[over], &[own]));
    let (divides, quotient) = (exprs.binary(BinaryOp::Ne, divisor, zero), exprs.binary(BinaryOp::Div, rest, divisor));
    let quotient = exprs.guarded(divides, quotient);
    let rest = exprs.select(is_in, quotient, rest);
    exprs.binary(BinaryOp::Mul, rest, smallest)
}
