//! Interval arithmetic, on vectors: each lane bounds the values of an expression in one part of a tile.
//!
//! Rounding is monotone, so the bounds of an operation are that same operation at its operands' bounds, and exact.

use crate::loops::{IntoVal, Val};
use gatherfuse_ir::{BinaryOp, DType, UnaryOp};

#[derive(Clone, Copy)]
pub(super) enum Bounds<'b> {
    /// The least value and the greatest, where -0 is below +0. Both are NaN if any value may be.
    Floats(Val<'b>, Val<'b>),
    /// The masks of where a condition surely holds, and surely fails.
    Condition(Val<'b>, Val<'b>),
}

use Bounds::{Condition, Floats};

/// Whether [`Bounds::unary`] takes `op`. A series is not monotone to the last bit.
pub(super) fn has_unary(op: UnaryOp) -> bool {
    !op.is_series()
}

fn bits(x: Val) -> Val {
    x.reinterpret(x.ty().condition().prim)
}

pub(super) fn are_identical<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    bits(a).eq(bits(b)) & a.eq(a)
}

impl<'b> Bounds<'b> {
    /// Of a vector of floats or a mask, lane by lane.
    pub fn exact(value: Val<'b>) -> Self {
        if value.ty().prim.is_float() { Floats(value, value) } else { Condition(value, !value) }
    }

    /// Those of anything that has the type of `like`.
    pub fn unknown(like: Val<'b>) -> Self {
        if like.ty().prim.is_float() { Self::exact(f64::NAN.like(like)) } else { Condition(0.like(like), 0.like(like)) }
    }

    pub fn ends(self) -> (Val<'b>, Val<'b>) {
        let (Floats(first, second) | Condition(first, second)) = self;
        (first, second)
    }

    /// Where they allow one value only, and that value.
    pub fn constant(self) -> (Val<'b>, Val<'b>) {
        match self {
            Floats(low, high) => (are_identical(low, high), low),
            Condition(holds, fails) => (holds | fails, holds),
        }
    }

    /// The result of arithmetic. With an infinite operand there may be a NaN between its ends, and then they are not finite.
    fn checked(low: Val<'b>, high: Val<'b>, is_defined: Option<Val<'b>>) -> Self {
        let is_finite = (high - low).lt(f64::INFINITY);
        let nan = !is_defined.map_or(is_finite, |is_defined| is_defined & is_finite);
        let [low, high] = [low, high].map(|end| (bits(end) | nan).reinterpret(end.ty().prim));
        Floats(low, high)
    }

    fn monotone(self, function: impl Fn(Val<'b>) -> Val<'b>) -> Self {
        let (low, high) = self.ends();
        Floats(function(low), function(high))
    }

    pub fn narrowed(self, dtype: DType) -> Self {
        self.monotone(|end| end.narrowed(dtype))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        let (low, high) = self.ends();
        match op {
            UnaryOp::Not => Condition(high, low),
            UnaryOp::Neg => Floats(high.unary(op), low.unary(op)),
            UnaryOp::Abs => Floats(low.max(high.unary(UnaryOp::Neg)).max(0.0), low.unary(op).max(high.unary(op))),
            UnaryOp::Sqrt => Self::checked(low.unary(op), high.unary(op), None),
            _ => self.monotone(|end| end.unary(op)),
        }
    }

    pub fn square(self) -> Self {
        self.unary(UnaryOp::Abs).monotone(|end| end * end)
    }

    /// Of floats, or the `And` or `Or` of conditions.
    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        let ((a, b), (c, d)) = (self.ends(), other.ends());
        let corners = |is_defined| {
            let [first, rest @ ..] = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.binary(op, y));
            Self::checked(rest.into_iter().fold(first, Val::min), rest.into_iter().fold(first, Val::max), is_defined)
        };
        match op {
            BinaryOp::And => Condition(a & c, b | d),
            BinaryOp::Or => Condition(a | c, b & d),
            BinaryOp::Add => Self::checked(a + c, b + d, None),
            BinaryOp::Sub => Self::checked(a - d, b - c, None),
            BinaryOp::Mul => corners(None),
            BinaryOp::Div => corners(Some(c.gt(0) | d.lt(0))),
            BinaryOp::Min | BinaryOp::Max => Floats(a.binary(op, c), b.binary(op, d)),
            BinaryOp::Lt => Condition(b.lt(c), a.ge(d)),
            BinaryOp::Le => Condition(b.le(c), a.gt(d)),
            BinaryOp::Eq => Condition(a.eq(d) & b.eq(c), b.lt(c) | a.gt(d)),
            BinaryOp::Ne => self.binary(BinaryOp::Eq, other).unary(UnaryOp::Not),
            _ => unreachable!("{op:?} is for integers"),
        }
    }

    /// `self` is the condition.
    pub fn select(self, taken: Self, otherwise: Self) -> Self {
        let ((holds, fails), (a, b), (c, d)) = (self.ends(), taken.ends(), otherwise.ends());
        let choose = |first, second, either| holds.select(first, fails.select(second, either));
        match taken {
            Floats(..) => Floats(choose(a, c, a.min(c)), choose(b, d, b.max(d))),
            Condition(..) => Condition(choose(a, c, a & c), choose(b, d, b & d)),
        }
    }
}

/// Takes in vectors one by one, and bounds each lane.
pub(super) struct Hull<'b>([Val<'b>; 3]);

impl<'b> Hull<'b> {
    pub fn of(value: Val<'b>) -> Self {
        if value.ty().prim.is_float() { Hull([value, value, value.ne(value)]) } else { Hull([value, !value, value]) }
    }

    pub fn from_vectors(vectors: [Val<'b>; 3]) -> Self {
        Hull(vectors)
    }

    /// For floats the least, the greatest and where there was a NaN. For a condition, where it always held and never did.
    pub fn vectors(&self) -> [Val<'b>; 3] {
        self.0
    }

    pub fn join(self, other: Self) -> Self {
        let ([a, b, nan], [c, d, other_nan]) = (self.0, other.0);
        match a.ty().prim.is_float() {
            true => Hull([a.lt(c).select(a, c), b.gt(d).select(b, d), nan | other_nan]),
            false => Hull([a & c, b & d, nan]),
        }
    }

    pub fn bounds(self) -> Bounds<'b> {
        let [low, high, nan] = self.0;
        if !low.ty().prim.is_float() {
            return Condition(low, high);
        }
        // Either zero may have been passed over for the other.
        let ends = [(low, -0.0), (high, 0.0)].map(|(end, zero)| end.eq(0).select(zero.like(end), end));
        let [low, high] = ends.map(|end| (bits(end) | nan).reinterpret(end.ty().prim));
        Floats(low, high)
    }
}
