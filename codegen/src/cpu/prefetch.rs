//! Cranelift has no prefetch instruction, so generated code calls a function that is one, and that saves no register.

use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, Value, types};
use cranelift_codegen::isa::CallConv;

use super::translate::Translator;

/// Cranelift's `preserve_all` passes its first argument as System V does, on every system.
#[cfg(target_arch = "x86_64")]
// SAFETY: a prefetch changes no register and no memory, and faults at no address.
#[unsafe(naked)]
extern "sysv64" fn prefetch(_address: usize) {
    std::arch::naked_asm!("prefetcht1 [rdi]", "ret")
}

#[cfg(target_arch = "x86_64")]
const PREFETCH: Option<extern "sysv64" fn(usize)> = Some(prefetch);
#[cfg(not(target_arch = "x86_64"))]
const PREFETCH: Option<fn(usize)> = None;

impl Translator<'_> {
    pub(super) fn prefetch(&mut self, address: Value) {
        let Some(function) = PREFETCH else { return };
        let signature = Signature { params: vec![AbiParam::new(types::I64)], ..Signature::new(CallConv::PreserveAll) };
        let (signature, function) =
            (self.builder.import_signature(signature), self.own_address(function as usize as i64));
        self.builder.ins().call_indirect(signature, function, &[address]);
    }
}
