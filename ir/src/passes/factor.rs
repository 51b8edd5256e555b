//! Builds the sums of a gradient with each guard and factor as far out as it can go.
//!
//! ```text
//! sum(i => if wanted[k] { grad[k, i] / scale[k] } else { 0 })     =>     if wanted[k] { sum(i => grad[k, i]) / scale[k] } else { 0 }
//! ```

use crate::{BinaryOp, ExprId, Exprs, Op, Reduction, UnaryOp};

/// A product is opened to this depth, as its operands may be shared.
const MAX_DEPTH: usize = 6;

/// The sum over `axes` of `value` where `guard` holds.
pub(super) fn guarded_sum(exprs: &mut Exprs, axes: &[ExprId], guard: ExprId, value: ExprId) -> ExprId {
    let (guard, sum) = axes.iter().rfold((guard, value), |(guard, value), &axis| {
        let (inner, outer) = split_guard(exprs, guard, axis);
        let (term, always) = (exprs.guarded(inner, value), exprs.always());
        let sum = exprs.reduce(Reduction::Sum, axis, term);
        match if inner == always { factored_sum(exprs, axis, inner, value) } else { sum } {
            same if same == sum => (outer, sum),
            factored => {
                let has_steps = has_steps(exprs, axis);
                (exprs.all([outer, has_steps]), factored)
            }
        }
    });
    exprs.guarded(guard, sum)
}

/// The part of `guard` that depends on `axis`, and the rest.
pub(super) fn split_guard(exprs: &mut Exprs, guard: ExprId, axis: ExprId) -> (ExprId, ExprId) {
    let (inner, outer): (Vec<_>, Vec<_>) =
        exprs.conjuncts(guard).into_iter().partition(|&part| exprs.depends_on(part, axis));
    (exprs.all(inner), exprs.all(outer))
}

pub(super) fn has_steps(exprs: &mut Exprs, axis: ExprId) -> ExprId {
    let zero = exprs.int(0);
    exprs.binary(BinaryOp::Lt, zero, exprs.extent(axis))
}

/// The sum of `value` where `guard` holds, which it must somewhere: an infinite factor would make NaN of an empty sum.
pub(super) fn factored_sum(exprs: &mut Exprs, axis: ExprId, guard: ExprId, value: ExprId) -> ExprId {
    let (mut factors, depth) = (vec![], if exprs.is_short(axis) { 0 } else { MAX_DEPTH });
    let rest = peel(exprs, value, axis, depth, &mut factors);
    let term = exprs.guarded(guard, rest);
    let sum = exprs.reduce(Reduction::Sum, axis, term);
    factors.into_iter().rfold(sum, |sum, factor| match factor {
        Some((op, operand)) => exprs.binary(op, sum, operand),
        None => exprs.unary(UnaryOp::Neg, sum),
    })
}

/// `id` without the `factors` that ignore `axis`. Among those, nothing stands for a change of sign.
fn peel(
    exprs: &mut Exprs,
    id: ExprId,
    axis: ExprId,
    depth: usize,
    factors: &mut Vec<Option<(BinaryOp, ExprId)>>,
) -> ExprId {
    let varies = |id| exprs.depends_on(id, axis);
    let (factor, rest) = match (exprs[id].op, &exprs[id].args[..]) {
        _ if depth == 0 || !varies(id) => return id,
        (Op::Unary(UnaryOp::Neg), &[x]) => (None, x),
        (Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)), &[a, b]) if !varies(b) => (Some((op, b)), a),
        (Op::Binary(BinaryOp::Mul), &[a, b]) if !varies(a) => (Some((BinaryOp::Mul, a)), b),
        // The slope of a square.
        (Op::Binary(BinaryOp::Add), &[a, b]) if a == b => (Some((BinaryOp::Mul, exprs.float(2.0, exprs[id].ty))), a),
        (Op::Binary(BinaryOp::Mul), &[a, b]) => {
            let [a, b] = [a, b].map(|operand| peel(exprs, operand, axis, depth - 1, factors));
            return exprs.binary(BinaryOp::Mul, a, b);
        }
        _ => return id,
    };
    factors.push(factor);
    peel(exprs, rest, axis, depth - 1, factors)
}
