//! Functions that no back end has an instruction for, written out in operations that all of them have.

use gatherfuse_ir::elementary::Arithmetic;

use super::{IntoVal, Val};
use gatherfuse_ir::{BinaryOp, DType, Prim, Scalar, UnaryOp};

impl Arithmetic for Val<'_> {
    fn prim(self) -> Prim {
        self.ty().prim
    }

    fn constant(self, value: Scalar) -> Self {
        self.builder.constant(value.cast(self.ty().prim)).splat(self.ty())
    }

    fn unary(self, op: UnaryOp) -> Self {
        self.unary(op)
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.binary(op, other)
    }

    fn select(self, a: Self, b: Self) -> Self {
        self.select(a, b)
    }

    fn cast(self, to: Prim) -> Self {
        self.cast(to)
    }

    fn reinterpret(self, to: Prim) -> Self {
        self.reinterpret(to)
    }
}

impl Val<'_> {
    /// What storing this as `dtype` and loading it again would give, if that is a half-precision type.
    pub fn narrowed(self, dtype: DType) -> Self {
        let (places, least_exponent, greatest) = match dtype {
            DType::F16 => (10, -14, half::f16::MAX.to_f64()),
            DType::BF16 => (7, -126, half::bf16::MAX.to_f64()),
            _ => return self,
        };
        let leading_bit = (self.reinterpret(Prim::I32) & i64::from(f32::INFINITY.to_bits())).reinterpret(Prim::F32);
        let step = held(leading_bit, 2f64.powi(least_exponent), 2f64.powi(127)) * 2f64.powi(-places);
        let rounded = (self / step).unary(UnaryOp::Round) * step;
        rounded.unary(UnaryOp::Abs).gt(greatest).select(rounded * f64::INFINITY, rounded)
    }
}

/// NaN stays NaN.
fn held(x: Val, low: f64, high: f64) -> Val {
    let x = x.lt(low).select(low.like(x), x);
    x.gt(high).select(high.like(x), x)
}
