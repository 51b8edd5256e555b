//! Loads and stores, with the conversion between each element type and the type it is computed in.

use std::collections::{HashMap, HashSet};

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value, types};
use gatherfuse_ir::{DType, Prim};
use gatherfuse_schedule::loops::{Access, Kernel, Operation, Stmt, Var};

use super::arithmetic::reinterpret;
use super::half;
use super::translate::{Translator, machine_type};

/// Vectors are aligned only as their elements are.
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// What a guarded load reads in place of the tensor.
static ZERO: u64 = 0;

/// The addresses that many vectors are loaded from. Intel's cores split an instruction that both loads from the sum of
/// two registers and computes, so such a sum is worth a register of its own.
pub(super) fn shared_addresses(kernel: &Kernel) -> HashSet<Var> {
    const MANY: usize = 8;
    let mut loads = HashMap::<Var, usize>::new();
    Stmt::walk(&kernel.body, &mut |stmt| {
        if let Stmt::Let(var, Operation::Load(access)) = stmt {
            *loads.entry(access.address).or_default() += usize::from(kernel.ty(*var).is_vector);
        }
    });
    loads.into_iter().filter(|&(_, count)| count >= MANY).map(|(address, _)| address).collect()
}

impl Translator<'_> {
    /// `address`, in a form that no addressing mode takes apart.
    pub(super) fn in_register(&mut self, address: Value) -> Value {
        self.builder.ins().bor(address, address)
    }

    pub(super) fn load(&mut self, result: Var, Access { dtype, offset, .. }: Access, address: Value) -> Value {
        let ty = self.kernel.ty(result);
        let (builder, target) = (&mut self.builder, machine_type(ty));
        let value = match dtype {
            DType::F16 | DType::BF16 if ty.is_vector => {
                let bits = builder.ins().uload16x4(FLAGS, address, offset);
                half::widen(builder, dtype, bits)
            }
            DType::F16 | DType::BF16 => {
                let bits = builder.ins().uload16(types::I32, FLAGS, address, offset);
                self.narrow.insert(result, (dtype, bits));
                let bits = builder.ins().scalar_to_vector(types::I32X4, bits);
                let wide = half::widen(builder, dtype, bits);
                builder.ins().extractlane(wide, 0)
            }
            DType::U8 | DType::Bool if ty.is_vector => {
                let four = builder.ins().load(types::I32, FLAGS, address, offset);
                let four = builder.ins().scalar_to_vector(types::I32X4, four);
                let mut bytes = reinterpret(builder, types::I8X16, four);
                if dtype == DType::Bool {
                    let ones = builder.func.dfg.constants.insert(vec![1; 16].into());
                    let ones = builder.ins().vconst(types::I8X16, ones);
                    bytes = builder.ins().umin(bytes, ones);
                }
                let halves = builder.ins().uwiden_low(bytes);
                let words = builder.ins().uwiden_low(halves);
                builder.ins().fcvt_from_sint(target, words)
            }
            DType::Bool => {
                let (byte, zero) =
                    (builder.ins().load(target, FLAGS, address, offset), builder.ins().iconst(target, 0));
                builder.ins().icmp(IntCC::NotEqual, byte, zero)
            }
            DType::U8 => builder.ins().uload8(target, FLAGS, address, offset),
            DType::U16 => builder.ins().uload16(target, FLAGS, address, offset),
            DType::U32 if ty.is_vector => builder.ins().uload32x2(FLAGS, address, offset),
            DType::U32 => builder.ins().uload32(FLAGS, address, offset),
            DType::I8 => builder.ins().sload8(target, FLAGS, address, offset),
            DType::I16 => builder.ins().sload16(target, FLAGS, address, offset),
            DType::I32 if target == types::I64 => builder.ins().sload32(FLAGS, address, offset),
            _ => builder.ins().load(target, FLAGS, address, offset),
        };
        if !ty.is_vector && matches!(dtype, DType::U8 | DType::I8 | DType::U16 | DType::I16) {
            self.narrow.insert(result, (dtype, value));
        }
        value
    }

    /// The vector of some `f32`s, if all come from one narrow type: their bits are packed, and converted at once.
    /// Cranelift drops each lane's own conversion if nothing else uses it.
    pub(super) fn widened_together(&mut self, lanes: &[Var]) -> Option<Value> {
        let &(dtype, _) = self.narrow.get(&lanes[0]).filter(|_| self.kernel.ty(lanes[0]).prim == Prim::F32)?;
        let bits = lanes.iter().map(|lane| self.narrow.get(lane).filter(|it| it.0 == dtype).map(|it| it.1));
        let word = |bits: Value| match self.builder.func.dfg.value_type(bits) {
            types::I32 => bits,
            _ => self.builder.ins().ireduce(types::I32, bits),
        };
        let words = bits.collect::<Option<Vec<_>>>()?.into_iter().map(word).collect();
        let words = self.pack(types::I32X4, words);
        Some(match dtype {
            DType::F16 | DType::BF16 => half::widen(&mut self.builder, dtype, words),
            _ => self.builder.ins().fcvt_from_sint(types::F32X4, words),
        })
    }

    pub(super) fn guarded_load(&mut self, result: Var, access: Access, guard: Value) -> Value {
        let zero = self.own_address(&raw const ZERO as i64 - i64::from(access.offset));
        let address = self.builder.ins().select(guard, self.values[&access.address], zero);
        self.load(result, access, address)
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
            DType::U8 | DType::I8 => builder.ins().istore8(FLAGS, value, address, offset),
            DType::U16 | DType::I16 => builder.ins().istore16(FLAGS, value, address, offset),
            DType::U32 | DType::I32 if machine_type(ty) == types::I64 => {
                builder.ins().istore32(FLAGS, value, address, offset)
            }
            _ => builder.ins().store(FLAGS, value, address, offset),
        };
    }
}
