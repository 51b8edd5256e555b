//! Lets a long task be interrupted. Generated code counts its polls down, and now and then asks whether to go on.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, UserFuncName, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::translate::Translator;

/// The polls between two questions.
const FUEL: i64 = 256;

/// One thread's count of polls.
#[repr(C)]
pub struct Watch<'a> {
    /// Not positive once the thread has been told to stop.
    fuel: i64,
    trampoline: usize,
    goes_on: &'a dyn Fn() -> bool,
}

impl<'a> Watch<'a> {
    pub(super) fn new(trampoline: usize, goes_on: &'a dyn Fn() -> bool) -> Self {
        Watch { fuel: FUEL, trampoline, goes_on }
    }

    /// What generated code does at a poll. Tells whether to go on.
    pub fn poll(&mut self) -> bool {
        self.fuel -= 1;
        if self.fuel <= 0 {
            refuel(self);
        }
        self.fuel > 0
    }
}

extern "C" fn refuel(watch: &mut Watch) {
    watch.fuel = if (watch.goes_on)() { FUEL } else { 0 };
}

fn signature(convention: CallConv) -> Signature {
    Signature { params: vec![AbiParam::new(types::I64)], ..Signature::new(convention) }
}

/// Calls [`refuel`] and keeps every register, so that a poll spills nothing in the loop around it.
pub(super) fn trampoline(isa: &dyn TargetIsa) -> Function {
    let mut function = Function::with_name_signature(UserFuncName::testcase("poll"), signature(CallConv::PreserveAll));
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    builder.seal_block(entry);
    let (watch, signature) =
        (builder.block_params(entry)[0], builder.import_signature(signature(isa.default_call_conv())));
    let callee = builder.ins().iconst(types::I64, refuel as extern "C" fn(&mut Watch) as usize as i64);
    builder.ins().call_indirect(signature, callee, &[watch]);
    builder.ins().return_(&[]);
    builder.finalize(isa.frontend_config());
    function
}

impl Translator<'_> {
    pub(super) fn poll(&mut self) {
        let ([ask, stop, after], watch, flags) = (self.blocks(), self.params[4], MemFlagsData::trusted());
        let (fuel_at, trampoline_at) = (offset_of!(Watch, fuel) as i32, offset_of!(Watch, trampoline) as i32);
        [ask, stop].into_iter().for_each(|block| self.builder.set_cold_block(block));
        let (fuel, one) =
            (self.builder.ins().load(types::I64, flags, watch, fuel_at), self.builder.ins().iconst(types::I64, 1));
        let left = self.builder.ins().isub(fuel, one);
        self.builder.ins().store(flags, left, watch, fuel_at);
        let has_fuel = self.builder.ins().icmp(IntCC::SignedGreaterThanOrEqual, left, one);
        self.builder.ins().brif(has_fuel, after, &[], ask, &[]);

        self.enter(ask);
        let signature = self.builder.import_signature(signature(CallConv::PreserveAll));
        let trampoline = self.builder.ins().load(types::I64, flags, watch, trampoline_at);
        self.builder.ins().call_indirect(signature, trampoline, &[watch]);
        let fuel = self.builder.ins().load(types::I64, flags, watch, fuel_at);
        self.builder.ins().brif(fuel, after, &[], stop, &[]);

        self.enter(stop);
        self.builder.ins().return_(&[]);
        self.enter(after);
    }
}
