//! The derivative of each pointwise operation.

use super::Adjoint;
use crate::{BinaryOp, Expr, ExprId, Exprs, Op, Type, UnaryOp};

/// The share of `adjoint` that goes to one operand of `id`.
pub(super) fn partial(exprs: &mut Exprs, id: ExprId, position: usize, Adjoint { mut guard, seed }: Adjoint) -> Adjoint {
    let Expr { op, args, ty } = exprs[id].clone();
    let (this, other) = (args[position], args[args.len() - 1 - position]);
    let seed = match (op, position) {
        (Op::Binary(BinaryOp::Add) | Op::Narrow(_), _) | (Op::Binary(BinaryOp::Sub), 0) => seed,
        (Op::Unary(UnaryOp::Neg) | Op::Binary(BinaryOp::Sub), _) => exprs.unary(UnaryOp::Neg, seed),
        (Op::Binary(BinaryOp::Mul), _) => exprs.binary(BinaryOp::Mul, seed, other),
        (Op::Binary(BinaryOp::Div), 0) => exprs.binary(BinaryOp::Div, seed, other),
        (Op::Binary(BinaryOp::Div), _) => {
            let (negated, slope) = (exprs.unary(UnaryOp::Neg, seed), exprs.binary(BinaryOp::Div, id, this));
            exprs.binary(BinaryOp::Mul, negated, slope)
        }
        (Op::Unary(UnaryOp::Sqrt), _) => {
            let twice = exprs.binary(BinaryOp::Add, id, id);
            exprs.binary(BinaryOp::Div, seed, twice)
        }
        (Op::Unary(op), _) if op.is_series() => {
            let slope = slope(exprs, op, this);
            exprs.binary(BinaryOp::Mul, seed, slope)
        }
        (Op::Unary(UnaryOp::Abs), _) => {
            let zero = exprs.zero(ty);
            let (nonzero, negative) = (exprs.binary(BinaryOp::Ne, this, zero), exprs.binary(BinaryOp::Lt, this, zero));
            guard = exprs.all([guard, nonzero]);
            let negated = exprs.unary(UnaryOp::Neg, seed);
            exprs.select(negative, negated, seed)
        }
        (Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)), _) => {
            let (low, high) = if op == BinaryOp::Max { (this, other) } else { (other, this) };
            let loses = exprs.binary(BinaryOp::Lt, low, high);
            let wins = exprs.unary(UnaryOp::Not, loses);
            guard = exprs.all([guard, wins]);
            let (tie, half) = (exprs.binary(BinaryOp::Eq, this, other), exprs.float(0.5, ty));
            let halved = exprs.binary(BinaryOp::Mul, seed, half);
            exprs.select(tie, halved, seed)
        }
        (Op::Select, _) => {
            debug_assert_eq!(exprs[args[0]].ty, Type::Bool);
            let taken = if position == 1 { args[0] } else { exprs.unary(UnaryOp::Not, args[0]) };
            guard = exprs.all([guard, taken]);
            seed
        }
        (Op::Cast, _) => exprs.cast(seed, exprs[this].ty),
        _ => unreachable!("{op:?} has no active operand"),
    };
    Adjoint { guard, seed }
}

/// The derivative at `x` of a function that is defined by a series.
fn slope(exprs: &mut Exprs, op: UnaryOp, x: ExprId) -> ExprId {
    let ty = exprs[x].ty;
    match op {
        UnaryOp::Exp => exprs.unary(op, x),
        UnaryOp::Sin => exprs.unary(UnaryOp::Cos, x),
        UnaryOp::Cos => {
            let sine = exprs.unary(UnaryOp::Sin, x);
            exprs.unary(UnaryOp::Neg, sine)
        }
        UnaryOp::Log2 => {
            let factor = exprs.float(std::f64::consts::LOG2_E, ty);
            exprs.binary(BinaryOp::Div, factor, x)
        }
        UnaryOp::Atan => {
            let (one, square) = (exprs.float(1.0, ty), exprs.binary(BinaryOp::Mul, x, x));
            let divisor = exprs.binary(BinaryOp::Add, square, one);
            exprs.binary(BinaryOp::Div, one, divisor)
        }
        _ => unreachable!("{op:?} is no series"),
    }
}
