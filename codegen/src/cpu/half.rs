//! Converts four f16 or bf16 values to and from f32 with integer operations, since Cranelift has no such instruction.
//! No step involves a subnormal f32, so the thread's flush-to-zero mode cannot change a result.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};
use cranelift_frontend::FunctionBuilder;
use gatherfuse_ir::DType;

use super::arithmetic::reinterpret;

/// f32's exponent bias less f16's, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// f32's bits for infinity, for 2^16, for 2^-14 (the least normal f16), and for 0.5 (whose ulp is f16's least step).
const INFINITY: u32 = 0x7f80_0000;
const TOO_LARGE: u32 = (127 + 16) << 23;
const LEAST_NORMAL: u32 = (127 - 14) << 23;
const HALF: u32 = 126 << 23;

/// From the low halves of four 32-bit lanes.
pub(super) fn widen(builder: &mut FunctionBuilder, dtype: DType, bits: Value) -> Value {
    let mut lanes = Lanes(builder);
    let wide = if dtype == DType::BF16 {
        lanes.left(bits, 16)
    } else {
        let (sign, magnitude) = (lanes.and(bits, 0x8000), lanes.and(bits, 0x7fff));
        let shifted = lanes.left(magnitude, 13);
        let (normal, special) = (lanes.plus(shifted, REBIAS), lanes.plus(shifted, 2 * REBIAS));
        let above_half = lanes.plus(magnitude, HALF);
        let subnormal = lanes.float_plus(above_half, -0.5);
        let finite = lanes.if_below(magnitude, 0x0400, subnormal, normal);
        let (magnitude, sign) = (lanes.if_below(magnitude, 0x7c00, finite, special), lanes.left(sign, 16));
        lanes.0.ins().bor(magnitude, sign)
    };
    reinterpret(builder, types::F32X4, wide)
}

/// To the low halves of four 32-bit lanes, rounding to nearest even.
pub(super) fn narrow(builder: &mut FunctionBuilder, dtype: DType, value: Value) -> Value {
    let bits = reinterpret(builder, types::I32X4, value);
    let mut lanes = Lanes(builder);
    let magnitude = lanes.and(bits, 0x7fff_ffff);
    if dtype == DType::BF16 {
        let (rounded, nan) = (lanes.round_off(bits, 16), lanes.constant(0x7fc0));
        return lanes.if_below(magnitude, INFINITY + 1, rounded, nan);
    }
    let rebiased = lanes.plus(magnitude, REBIAS.wrapping_neg());
    let normal = lanes.round_off(rebiased, 13);
    let above_half = lanes.float_plus(magnitude, 0.5);
    let subnormal = lanes.plus(above_half, HALF.wrapping_neg());
    let (infinity, nan) = (lanes.constant(0x7c00), lanes.constant(0x7e00));
    let finite = lanes.if_below(magnitude, LEAST_NORMAL, subnormal, normal);
    let special = lanes.if_below(magnitude, INFINITY + 1, infinity, nan);
    let (magnitude, high) = (lanes.if_below(magnitude, TOO_LARGE, finite, special), lanes.right(bits, 16));
    let sign = lanes.and(high, 0x8000);
    builder.ins().bor(magnitude, sign)
}

/// Operations between four 32-bit lanes and a constant.
struct Lanes<'a, 'f>(&'a mut FunctionBuilder<'f>);

impl Lanes<'_, '_> {
    fn constant(&mut self, bits: u32) -> Value {
        let constant = self.0.func.dfg.constants.insert(bits.to_le_bytes().repeat(4).into());
        self.0.ins().vconst(types::I32X4, constant)
    }

    fn and(&mut self, x: Value, mask: u32) -> Value {
        let mask = self.constant(mask);
        self.0.ins().band(x, mask)
    }

    fn plus(&mut self, x: Value, addend: u32) -> Value {
        let addend = self.constant(addend);
        self.0.ins().iadd(x, addend)
    }

    fn float_plus(&mut self, x: Value, addend: f32) -> Value {
        let [x, addend] = [x, self.constant(addend.to_bits())].map(|bits| reinterpret(self.0, types::F32X4, bits));
        let sum = self.0.ins().fadd(x, addend);
        reinterpret(self.0, types::I32X4, sum)
    }

    fn left(&mut self, x: Value, places: i64) -> Value {
        let places = self.0.ins().iconst(types::I32, places);
        self.0.ins().ishl(x, places)
    }

    fn right(&mut self, x: Value, places: i64) -> Value {
        let places = self.0.ins().iconst(types::I32, places);
        self.0.ins().ushr(x, places)
    }

    /// Drops the low `places` bits, rounding to nearest even.
    fn round_off(&mut self, x: Value, places: i64) -> Value {
        let kept = self.right(x, places);
        let (is_odd, biased) = (self.and(kept, 1), self.plus(x, (1 << (places - 1)) - 1));
        let sum = self.0.ins().iadd(biased, is_odd);
        self.right(sum, places)
    }

    /// For `x` below 2^31.
    fn if_below(&mut self, x: Value, limit: u32, then: Value, otherwise: Value) -> Value {
        let limit = self.constant(limit);
        let is_below = self.0.ins().icmp(IntCC::SignedLessThan, x, limit);
        self.0.ins().bitselect(is_below, then, otherwise)
    }
}
