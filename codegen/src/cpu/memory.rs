//! Loads and stores, with the conversion between each element type and the type it is computed in.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value, types};
use gatherfuse_ir::DType;
use gatherfuse_ir::loops::{Access, Ty, Var};

use super::arithmetic::reinterpret;
use super::half;
use super::translate::{Translator, machine_type};

/// Vectors are aligned only as their elements are.
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// What a guarded load reads in place of the tensor.
static ZERO: u64 = 0;

impl Translator<'_> {
    pub(super) fn load(&mut self, ty: Ty, Access { dtype, offset, .. }: Access, address: Value) -> Value {
        let (builder, target) = (&mut self.builder, machine_type(ty));
        match dtype {
            DType::F16 | DType::BF16 if ty.is_vector => {
                let bits = builder.ins().uload16x4(FLAGS, address, offset);
                half::widen(builder, dtype, bits)
            }
            DType::F16 | DType::BF16 => {
                let bits = builder.ins().uload16(types::I32, FLAGS, address, offset);
                let bits = builder.ins().scalar_to_vector(types::I32X4, bits);
                let wide = half::widen(builder, dtype, bits);
                builder.ins().extractlane(wide, 0)
            }
            DType::Bool => {
                let (byte, zero) =
                    (builder.ins().load(target, FLAGS, address, offset), builder.ins().iconst(target, 0));
                builder.ins().icmp(IntCC::NotEqual, byte, zero)
            }
            DType::U8 => builder.ins().uload8(target, FLAGS, address, offset),
            DType::I32 if target == types::I64 => builder.ins().sload32(FLAGS, address, offset),
            _ => builder.ins().load(target, FLAGS, address, offset),
        }
    }

    pub(super) fn guarded_load(&mut self, ty: Ty, access: Access, guard: Value) -> Value {
        let zero = self.builder.ins().iconst(types::I64, &raw const ZERO as i64 - i64::from(access.offset));
        let address = self.builder.ins().select(guard, self.values[&access.address], zero);
        self.load(ty, access, address)
    }

    pub(super) fn store(&mut self, Access { dtype, address, offset }: Access, var: Var) {
        let (builder, address, value, ty) =
            (&mut self.builder, self.values[&address], self.values[&var], self.kernel.ty(var));
        match dtype {
            DType::F16 | DType::BF16 if ty.is_vector => {
                let bits = half::narrow(builder, dtype, value);
                let packed = builder.ins().unarrow(bits, bits);
                let packed = reinterpret(builder, types::I64X2, packed);
                let four = builder.ins().extractlane(packed, 0);
                builder.ins().store(FLAGS, four, address, offset)
            }
            DType::F16 | DType::BF16 => {
                let value = builder.ins().scalar_to_vector(types::F32X4, value);
                let bits = half::narrow(builder, dtype, value);
                let one = builder.ins().extractlane(bits, 0);
                builder.ins().istore16(FLAGS, one, address, offset)
            }
            DType::Bool if ty.is_vector => {
                let ones = builder.ins().ineg(value);
                let halves = builder.ins().snarrow(ones, ones);
                let bytes = builder.ins().snarrow(halves, halves);
                let bytes = reinterpret(builder, types::I32X4, bytes);
                let four = builder.ins().extractlane(bytes, 0);
                builder.ins().store(FLAGS, four, address, offset)
            }
            DType::U8 => builder.ins().istore8(FLAGS, value, address, offset),
            DType::I32 if machine_type(ty) == types::I64 => builder.ins().istore32(FLAGS, value, address, offset),
            _ => builder.ins().store(FLAGS, value, address, offset),
        };
    }
}
