//! A variable of a nest under construction, with operators, so that a schedule reads like the code it makes.

use std::ops;

use super::{Builder, Operation, Permutation, Ty, Var};
use gatherfuse_ir::{BinaryOp, Prim, Scalar, UnaryOp};

#[derive(Clone, Copy)]
pub(crate) struct Val<'b> {
    pub(super) builder: &'b Builder,
    pub(crate) var: Var,
}

/// A second operand: a value, or a number that takes the first operand's type.
pub(crate) trait IntoVal<'b>: Copy {
    fn like(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> IntoVal<'b> for Val<'b> {
    fn like(self, _: Val<'b>) -> Val<'b> {
        self
    }
}

impl<'b> IntoVal<'b> for i64 {
    fn like(self, other: Val<'b>) -> Val<'b> {
        other.builder.constant(Scalar::I64(self).cast(other.ty().prim)).splat(other.ty())
    }
}

impl<'b> IntoVal<'b> for f64 {
    fn like(self, other: Val<'b>) -> Val<'b> {
        other.builder.constant(Scalar::F64(self).cast(other.ty().prim)).splat(other.ty())
    }
}

impl<'b> Val<'b> {
    pub fn ty(self) -> Ty {
        self.builder.ty(self.var)
    }

    pub fn as_const(self) -> Option<Scalar> {
        self.builder.constant_of(self.var).filter(|_| !self.ty().is_vector)
    }

    /// Gives the variable a name in dumps, unless it has one.
    pub fn named(self, name: &str) -> Self {
        self.builder.name(self.var, name);
        self
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        match self.as_const() {
            _ if op.is_series() => gatherfuse_ir::elementary::apply(op, self),
            Some(x) => self.builder.constant(x.unary(op)),
            None => self.builder.pure(Operation::Unary(op, self.var), self.ty()),
        }
    }

    pub fn binary(self, op: BinaryOp, other: impl IntoVal<'b>) -> Self {
        let other = other.like(self);
        let ty = self.ty();
        assert_eq!(ty, other.ty(), "the operands of {op:?}");
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            return self.builder.constant(a.binary(op, b));
        }
        if op == BinaryOp::Div
            && ty.prim.is_float()
            && let Some(reciprocal) = self.builder.constant_of(other.var).and_then(exact_reciprocal)
        {
            return self * reciprocal;
        }
        if op == BinaryOp::Add
            && ty.prim.is_float()
            && let Some(sum) = self.sum_with_zero(other)
        {
            return sum;
        }
        if ty.is_vector && matches!(op, BinaryOp::Min | BinaryOp::Max) {
            return self.extreme(op, other);
        }
        let exact = |value: Val| value.as_const().filter(|_| !ty.prim.is_float()).map(Scalar::to_i64);
        match (op, exact(self), exact(other)) {
            (BinaryOp::Add | BinaryOp::Or, Some(0), _) | (BinaryOp::Mul, Some(1), _) => other,
            (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Or, _, Some(0))
            | (BinaryOp::Mul | BinaryOp::Div, _, Some(1)) => self,
            (BinaryOp::Mul | BinaryOp::And, Some(0), _) | (BinaryOp::Mul | BinaryOp::And, _, Some(0)) => 0.like(self),
            (BinaryOp::Rem, _, Some(1)) => 0.like(self),
            (BinaryOp::Or, Some(1), _) | (BinaryOp::Or, _, Some(1)) if ty.prim == Prim::Bool => 1.like(self),
            (BinaryOp::And, Some(1), _) if ty.prim == Prim::Bool => other,
            (BinaryOp::And, _, Some(1)) if ty.prim == Prim::Bool => self,
            _ => {
                let ty = if op.is_comparison() { ty.condition() } else { ty };
                self.builder.pure(Operation::Binary(op, self.var, other.var), ty)
            }
        }
    }

    pub fn select(self, a: Self, b: impl IntoVal<'b>) -> Self {
        let b = b.like(a);
        assert!(a.ty() == b.ty() && [Prim::Bool.into(), a.ty().condition()].contains(&self.ty()));
        match self.as_const() {
            _ if a.var == b.var => a,
            Some(known) if known.is_true() => a,
            Some(_) => b,
            None => self.builder.pure(Operation::Select(self.var, a.var, b.var), a.ty()),
        }
    }

    /// This float, with the same bits for every NaN.
    pub fn with_one_nan(self) -> Self {
        self.eq(self).select(self, f64::NAN)
    }

    pub fn cast(self, to: Prim) -> Self {
        match self.as_const() {
            _ if self.ty().prim == to => self,
            Some(x) => self.builder.constant(x.cast(to)),
            None => self.builder.pure(Operation::Cast(self.var), Ty { prim: to, ..self.ty() }),
        }
    }

    pub fn reinterpret(self, to: Prim) -> Self {
        match self.as_const() {
            _ if self.ty().prim == to => self,
            Some(x) => self.builder.constant(Scalar::from_bits(to, x.to_bits())),
            None => self.builder.pure(Operation::Reinterpret(self.var), Ty { prim: to, ..self.ty() }),
        }
    }

    /// This scalar in every lane of `ty`.
    pub fn splat(self, ty: Ty) -> Self {
        if ty.is_vector { self.builder.pure(Operation::Splat(self.var), ty) } else { self }
    }

    /// A value of `ty` made of these scalars.
    pub fn pack(lanes: &[Self], ty: Ty) -> Self {
        match lanes {
            [only] => *only,
            _ => lanes[0].builder.pure(Operation::Pack(lanes.iter().map(|lane| lane.var).collect()), ty),
        }
    }

    pub fn extract(self, lane: i64) -> Self {
        self.builder.pure(Operation::Extract(self.var, lane as u8), self.ty().prim.into())
    }

    /// Whether this condition holds in some lane.
    pub fn any(self) -> Self {
        if self.ty().is_vector { self.builder.pure(Operation::Any(self.var), Prim::Bool.into()) } else { self }
    }

    /// Whether this mask holds in every lane.
    pub fn all(self) -> Self {
        self.builder.pure(Operation::All(self.var), Prim::Bool.into())
    }

    pub fn permute(self, permutation: Permutation, other: Self) -> Self {
        self.builder.pure(Operation::Permute(permutation, [self.var, other.var]), self.ty())
    }

    pub fn interleave(self, other: Self) -> [Self; 2] {
        [Permutation::Low, Permutation::High].map(|half| self.permute(half, other))
    }

    /// The transpose of a square of vectors. One register stays as it is.
    pub fn transposed(mut rows: Vec<Self>) -> Vec<Self> {
        for _ in 0..rows.len().ilog2() {
            let (low, high) = rows.split_at(rows.len() / 2);
            rows = low.iter().zip(high).flat_map(|(&a, &b)| a.interleave(b)).collect();
        }
        rows
    }

    pub fn min(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn eq(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Eq, other)
    }

    pub fn ne(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Ne, other)
    }

    pub fn lt(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Lt, other)
    }

    pub fn le(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Le, other)
    }

    pub fn gt(self, other: impl IntoVal<'b>) -> Self {
        other.like(self).lt(self)
    }

    pub fn ge(self, other: impl IntoVal<'b>) -> Self {
        other.like(self).le(self)
    }

    pub fn within(self, start: impl IntoVal<'b>, end: impl IntoVal<'b>) -> Self {
        self.ge(start) & self.lt(end)
    }

    /// The sum of some integers, in the order that leaves the fewest additions in inner blocks.
    pub fn sum_outermost_first(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut terms = Vec::from_iter(terms);
        terms.sort_by_key(|term| term.builder.depth(term.var));
        terms.into_iter().reduce(|sum, term| sum + term).expect("there is a term")
    }

    /// For operands that are not negative.
    pub fn div_ceil(self, divisor: impl IntoVal<'b>) -> Self {
        let divisor = divisor.like(self);
        (self + (divisor - 1)) / divisor
    }

    /// The digits of a row-major position in an array of `sizes`.
    pub fn digits(self, sizes: &[Self]) -> Vec<Self> {
        let mut rest = self;
        let mut digits = vec![self; sizes.len()];
        for (position, &size) in sizes.iter().enumerate().rev() {
            let quotient = rest / size;
            digits[position] = if position == 0 { rest } else { rest - quotient * size };
            rest = quotient;
        }
        digits
    }
}

/// To divide by a power of two is to multiply by its reciprocal, bit for bit.
fn exact_reciprocal(divisor: Scalar) -> Option<f64> {
    let divisor = divisor.to_f64();
    (divisor == f64::from(divisor as u32) && (divisor as u32).is_power_of_two()).then(|| divisor.recip())
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'b, Other: IntoVal<'b>> ops::$name<Other> for Val<'b> {
            type Output = Val<'b>;

            fn $method(self, other: Other) -> Val<'b> {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or);

impl ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
