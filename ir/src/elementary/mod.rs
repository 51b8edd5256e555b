//! The functions that no back end has an exact instruction for, written out in operations that all of them have.
//!
//! So they give the same bits on every machine, and at every vector width.

mod double;
mod number;
mod single;

use number::Number;

use crate::{BinaryOp, Prim, Scalar, UnaryOp};

/// What the functions are written in: [`Scalar`]s, or the variables of code that computes them.
pub trait Arithmetic: Copy {
    fn prim(self) -> Prim;
    /// `value`, in the type of `self`.
    fn constant(self, value: Scalar) -> Self;
    fn unary(self, op: UnaryOp) -> Self;
    fn binary(self, op: BinaryOp, other: Self) -> Self;
    fn select(self, a: Self, b: Self) -> Self;
    fn cast(self, to: Prim) -> Self;
    fn reinterpret(self, to: Prim) -> Self;
}

impl Arithmetic for Scalar {
    fn prim(self) -> Prim {
        self.prim()
    }

    fn constant(self, value: Scalar) -> Self {
        value.cast(self.prim())
    }

    fn unary(self, op: UnaryOp) -> Self {
        self.unary(op)
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.binary(op, other)
    }

    fn select(self, a: Self, b: Self) -> Self {
        if self.is_true() { a } else { b }
    }

    fn cast(self, to: Prim) -> Self {
        self.cast(to)
    }

    fn reinterpret(self, to: Prim) -> Self {
        Scalar::from_bits(to, self.to_bits())
    }
}

/// `op` of `x`, where `op` [is a series](UnaryOp::is_series).
pub fn apply<A: Arithmetic>(op: UnaryOp, x: A) -> A {
    let function = if x.prim() == Prim::F32 { single::apply } else { double::apply };
    function(op, Number(x)).0
}
