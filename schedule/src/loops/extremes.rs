//! The minimum and maximum of float vectors, with NaN and the sign of zero as [`Scalar`](gatherfuse_ir::Scalar) has them.
//!
//! `a < b ? a : b` is one machine instruction, which gives `b` at a tie or a NaN. The rest is mended with bit
//! operations, in fewer steps than a back end's own exact form takes.

use super::{IntoVal, Val};
use gatherfuse_ir::BinaryOp;

impl<'b> Val<'b> {
    fn pick(self, op: BinaryOp, otherwise: Self) -> Self {
        if op == BinaryOp::Min { self.lt(otherwise) } else { self.gt(otherwise) }.select(self, otherwise)
    }

    /// A minimum keeps a NaN even so.
    pub fn extreme_without_nan(self, op: BinaryOp, other: Self) -> Self {
        let (prim, bits) = (self.ty().prim, self.ty().condition().prim);
        let [first, second] = [self.pick(op, other), other.pick(op, self)].map(|picked| picked.reinterpret(bits));
        if op == BinaryOp::Min { first | second } else { first & second }.reinterpret(prim)
    }

    pub(super) fn extreme(self, op: BinaryOp, other: Self) -> Self {
        let (extreme, bits) = (self.extreme_without_nan(op, other), self.ty().condition().prim);
        match op {
            BinaryOp::Min => extreme,
            _ => (extreme.reinterpret(bits) | (self.ne(self) | other.ne(other))).reinterpret(self.ty().prim),
        }
    }

    /// The same of this vector and a scalar. All but two steps depend on the scalar alone, and so leave the loop.
    pub fn extreme_with_scalar(self, op: BinaryOp, scalar: Self) -> Self {
        let (ty, bits) = (self.ty(), self.ty().condition().prim);
        let scalar = scalar.splat(ty);
        let sign_or_nan = (scalar.reinterpret(bits) & (-0.0).like(scalar).reinterpret(bits)) | scalar.ne(scalar);
        match op {
            BinaryOp::Min => (scalar.pick(op, self).reinterpret(bits) | sign_or_nan).reinterpret(ty.prim),
            _ => scalar.pick(op, self) + sign_or_nan.reinterpret(ty.prim),
        }
    }
}
