//! Operators over an [`Arithmetic`], so that a function reads like its formula.

use super::Arithmetic;
use crate::{BinaryOp, Prim, Scalar, UnaryOp};

#[derive(Clone, Copy)]
pub(super) struct Number<A>(pub A);

/// A second operand, which takes the type of the first.
pub(super) trait Operand<A>: Copy {
    fn like(self, other: Number<A>) -> Number<A>;
}

impl<A: Arithmetic> Operand<A> for Number<A> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<A: Arithmetic> Operand<A> for i64 {
    fn like(self, other: Number<A>) -> Number<A> {
        Number(other.0.constant(Scalar::I64(self)))
    }
}

impl<A: Arithmetic> Operand<A> for f64 {
    fn like(self, other: Number<A>) -> Number<A> {
        Number(other.0.constant(Scalar::F64(self)))
    }
}

impl<A: Arithmetic> Number<A> {
    pub fn unary(self, op: UnaryOp) -> Self {
        Number(self.0.unary(op))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<A>) -> Self {
        Number(self.0.binary(op, other.like(self).0))
    }

    pub fn select(self, a: Self, b: Self) -> Self {
        Number(self.0.select(a.0, b.0))
    }

    pub fn cast(self, to: Prim) -> Self {
        Number(self.0.cast(to))
    }

    pub fn reinterpret(self, to: Prim) -> Self {
        Number(self.0.reinterpret(to))
    }

    pub fn eq(self, other: impl Operand<A>) -> Self {
        self.binary(BinaryOp::Eq, other)
    }

    pub fn lt(self, other: impl Operand<A>) -> Self {
        self.binary(BinaryOp::Lt, other)
    }

    pub fn gt(self, other: impl Operand<A>) -> Self {
        other.like(self).lt(self)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<A: Arithmetic, Other: Operand<A>> std::ops::$name<Other> for Number<A> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And);

/// NaN stays NaN.
pub(super) fn held<A: Arithmetic>(x: Number<A>, low: f64, high: f64) -> Number<A> {
    let x = x.lt(low).select(low.like(x), x);
    x.gt(high).select(high.like(x), x)
}
