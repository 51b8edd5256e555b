//! Arithmetic, made total where the machine's instruction would trap.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Type, Value, types};
use cranelift_frontend::FunctionBuilder;
use gatherfuse_ir::{BinaryOp, Prim, Scalar, UnaryOp};
use gatherfuse_schedule::loops::{Permutation, VECTOR_BYTES, Var};

use super::translate::{Translator, machine_type};

pub(super) fn reinterpret(builder: &mut FunctionBuilder, to: Type, value: Value) -> Value {
    builder.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
}

impl Translator<'_> {
    pub(super) fn constant(&mut self, value: Scalar) -> Value {
        match value {
            Scalar::F32(x) => self.builder.ins().f32const(x),
            Scalar::F64(x) => self.builder.ins().f64const(x),
            Scalar::I32(x) => self.builder.ins().iconst(types::I32, i64::from(x as u32)),
            _ => self.builder.ins().iconst(machine_type(value.prim().into()), value.to_i64()),
        }
    }

    fn integer(&mut self, value: i64, prim: Prim) -> Value {
        self.constant(Scalar::I64(value).cast(prim))
    }

    pub(super) fn unary(&mut self, op: UnaryOp, var: Var) -> Value {
        let (x, is_float) = (self.values[&var], self.kernel.ty(var).prim.is_float());
        if op == UnaryOp::Not && !self.kernel.ty(var).is_vector {
            let one = self.constant(Scalar::Bool(true));
            return self.builder.ins().bxor(x, one);
        }
        // Cranelift would build the sign's mask anew for each.
        if matches!(op, UnaryOp::Neg | UnaryOp::Abs) && is_float && self.kernel.ty(var).is_vector {
            let (ty, sign) = (self.kernel.ty(var), Scalar::F64(-0.0).cast(self.kernel.ty(var).prim).to_bits());
            let mask = self.vector_constant(ty, if op == UnaryOp::Neg { sign } else { !sign });
            return if op == UnaryOp::Neg {
                self.builder.ins().bxor(x, mask)
            } else {
                self.builder.ins().band(x, mask)
            };
        }
        let ins = self.builder.ins();
        match op {
            UnaryOp::Neg if is_float => ins.fneg(x),
            UnaryOp::Abs if is_float => ins.fabs(x),
            UnaryOp::Neg => ins.ineg(x),
            UnaryOp::Abs => ins.iabs(x),
            UnaryOp::Not => ins.bnot(x),
            UnaryOp::Sqrt => ins.sqrt(x),
            UnaryOp::Floor => ins.floor(x),
            UnaryOp::Ceil => ins.ceil(x),
            UnaryOp::Round => ins.nearest(x),
            _ => unreachable!("{op:?} is written out by now"),
        }
    }

    pub(super) fn binary(&mut self, op: BinaryOp, left: Var, right: Var) -> Value {
        let (a, b, is_float) = (self.values[&left], self.values[&right], self.kernel.ty(left).prim.is_float());
        if matches!(op, BinaryOp::Div | BinaryOp::Rem) && !is_float {
            return self.divide(op, a, right);
        }
        if let (BinaryOp::Mul, Some(places)) = (op, self.power_of_two(right)) {
            let places = self.integer(places, Prim::I32);
            return self.builder.ins().ishl(a, places);
        }
        let ins = self.builder.ins();
        match (op, is_float) {
            (BinaryOp::Add, true) => ins.fadd(a, b),
            (BinaryOp::Sub, true) => ins.fsub(a, b),
            (BinaryOp::Mul, true) => ins.fmul(a, b),
            (BinaryOp::Min, true) => ins.fmin(a, b),
            (BinaryOp::Max, true) => ins.fmax(a, b),
            (BinaryOp::Eq, true) => ins.fcmp(FloatCC::Equal, a, b),
            (BinaryOp::Ne, true) => ins.fcmp(FloatCC::NotEqual, a, b),
            (BinaryOp::Lt, true) => ins.fcmp(FloatCC::LessThan, a, b),
            (BinaryOp::Le, true) => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            (BinaryOp::Add, false) => ins.iadd(a, b),
            (BinaryOp::Sub, false) => ins.isub(a, b),
            (BinaryOp::Mul, false) => ins.imul(a, b),
            (BinaryOp::Min, false) => ins.smin(a, b),
            (BinaryOp::Max, false) => ins.smax(a, b),
            (BinaryOp::Eq, false) => ins.icmp(IntCC::Equal, a, b),
            (BinaryOp::Ne, false) => ins.icmp(IntCC::NotEqual, a, b),
            (BinaryOp::Lt, false) => ins.icmp(IntCC::SignedLessThan, a, b),
            (BinaryOp::Le, false) => ins.icmp(IntCC::SignedLessThanOrEqual, a, b),
            (BinaryOp::And | BinaryOp::BitAnd, _) => ins.band(a, b),
            (BinaryOp::Or | BinaryOp::BitOr, _) => ins.bor(a, b),
            (BinaryOp::BitXor, _) => ins.bxor(a, b),
            (BinaryOp::ShiftLeft, _) => ins.ishl(a, b),
            (BinaryOp::ShiftRight, _) => ins.sshr(a, b),
            (BinaryOp::Div, _) => ins.fdiv(a, b),
            (BinaryOp::Rem, _) => unreachable!("floats have no remainder"),
        }
    }

    /// The exponent, if `var` is an integer constant and a power of two.
    fn power_of_two(&self, var: Var) -> Option<i64> {
        let known = self.constants.get(&var).filter(|known| !known.prim().is_float())?.to_i64();
        (known > 0 && known.count_ones() == 1).then(|| known.ilog2().into())
    }

    /// A shift rounds down, so a negative dividend is first raised to just below the next multiple.
    fn shift_towards_zero(&mut self, a: Value, places: i64, prim: Prim) -> Value {
        let [sign_place, mask, places] =
            [8 * prim.bytes() - 1, (1 << places) - 1, places].map(|x| self.integer(x, prim));
        let sign = self.builder.ins().sshr(a, sign_place);
        let bias = self.builder.ins().band(sign, mask);
        let raised = self.builder.ins().iadd(a, bias);
        self.builder.ins().sshr(raised, places)
    }

    /// The quotient of an `i64` by a constant over 2 (Granlund and Montgomery 1994, figure 5.2).
    fn multiply_by_reciprocal(&mut self, a: Value, divisor: i64) -> Value {
        let places = (divisor - 1).ilog2();
        let reciprocal = ((1u128 << (64 + places)) / divisor as u128 + 1) as i64;
        let [reciprocal, places, sign_place] = [reciprocal, places.into(), 63].map(|x| self.integer(x, Prim::I64));
        let high = self.builder.ins().smulhi(a, reciprocal);
        let scaled = self.builder.ins().iadd(high, a);
        let (floor, sign) = (self.builder.ins().sshr(scaled, places), self.builder.ins().sshr(a, sign_place));
        self.builder.ins().isub(floor, sign)
    }

    /// Division traps on 0, and on -1 when it overflows. For both, the quotient is the product and the remainder 0.
    fn divide(&mut self, op: BinaryOp, a: Value, divisor: Var) -> Value {
        let (b, prim) = (self.values[&divisor], self.kernel.ty(divisor).prim);
        let quotient = match (self.power_of_two(divisor), self.constants.get(&divisor)) {
            (Some(places), _) => Some(self.shift_towards_zero(a, places, prim)),
            (_, Some(&Scalar::I64(known @ 3..))) => Some(self.multiply_by_reciprocal(a, known)),
            _ => None,
        };
        match (op, quotient) {
            (BinaryOp::Div, Some(quotient)) => return quotient,
            (_, Some(quotient)) => {
                let multiple = self.builder.ins().imul(quotient, b);
                return self.builder.ins().isub(a, multiple);
            }
            _ => {}
        }
        let divide = |builder: &mut FunctionBuilder, b| match op {
            BinaryOp::Div => builder.ins().sdiv(a, b),
            _ => builder.ins().srem(a, b),
        };
        if self.constants.get(&divisor).is_some_and(|known| known.to_i64() > 0) {
            return divide(&mut self.builder, b);
        }
        let one = self.integer(1, prim);
        let shifted = self.builder.ins().iadd(b, one);
        let is_special = self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, shifted, one);
        let safe = self.builder.ins().select(is_special, one, b);
        let result = divide(&mut self.builder, safe);
        if op == BinaryOp::Rem {
            return result;
        }
        let product = self.builder.ins().imul(a, b);
        self.builder.ins().select(is_special, product, result)
    }

    pub(super) fn cast(&mut self, var: Var, to: Prim) -> Value {
        let (x, from) = (self.values[&var], self.kernel.ty(var).prim);
        let target = machine_type(to.into());
        match (from, to) {
            (Prim::I32, Prim::F32) if self.kernel.ty(var).is_vector => {
                self.builder.ins().fcvt_from_sint(types::F32X4, x)
            }
            (_, Prim::Bool) => {
                let zero = self.integer(0, from);
                match from.is_float() {
                    true => self.builder.ins().fcmp(FloatCC::NotEqual, x, zero),
                    false => self.builder.ins().icmp(IntCC::NotEqual, x, zero),
                }
            }
            (Prim::F32, Prim::F64) => self.builder.ins().fpromote(target, x),
            (Prim::F64, Prim::F32) => self.builder.ins().fdemote(target, x),
            _ => {
                let wide = match from {
                    Prim::Bool => self.builder.ins().uextend(types::I64, x),
                    Prim::I32 => self.builder.ins().sextend(types::I64, x),
                    Prim::I64 => x,
                    Prim::F32 | Prim::F64 => self.builder.ins().fcvt_to_sint_sat(types::I64, x),
                };
                match to {
                    Prim::I64 => wide,
                    Prim::I32 => self.builder.ins().ireduce(target, wide),
                    _ => self.builder.ins().fcvt_from_sint(target, wide),
                }
            }
        }
    }

    pub(super) fn pack(&mut self, ty: Type, lanes: Vec<Value>) -> Value {
        // `scalar_to_vector` would take two more instructions to clear the other lanes.
        let first = self.builder.ins().splat(ty, lanes[0]);
        (1..).zip(&lanes[1..]).fold(first, |vector, (lane, &x)| self.builder.ins().insertlane(vector, x, lane))
    }

    pub(super) fn permute(&mut self, permutation: Permutation, of: [Var; 2]) -> Value {
        let ty = self.kernel.ty(of[0]);
        let bytes = ty.prim.bytes();
        let source = |byte: i64| (permutation.source(byte / bytes, ty.width()) * bytes + byte % bytes) as u8;
        let mask = self.builder.func.dfg.immediates.push(Vec::from_iter((0..VECTOR_BYTES).map(source)).into());
        let [a, b] = of.map(|var| reinterpret(&mut self.builder, types::I8X16, self.values[&var]));
        let bytes = self.builder.ins().shuffle(a, b, mask);
        reinterpret(&mut self.builder, machine_type(ty), bytes)
    }
}
