//! Calls a routine, with its arguments on the stack.

use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, types};
use gatherfuse_routines::{Routine, Width};
use gatherfuse_schedule::loops::Var;

use super::translate::Translator;

impl Translator<'_> {
    pub(super) fn call(&mut self, routine: Routine, width: Width, arguments: &[Var]) {
        let words = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * arguments.len() as u32, 3);
        let words = self.builder.create_sized_stack_slot(words);
        let words = self.builder.ins().stack_addr(types::I64, words, 0);
        for (word, argument) in (0..).zip(arguments) {
            self.builder.ins().store(MemFlagsData::trusted(), self.values[argument], words, 8 * word);
        }
        // A kernel has the platform's C convention too.
        let convention = self.builder.func.signature.call_conv;
        let signature = Signature { params: vec![AbiParam::new(types::I64)], ..Signature::new(convention) };
        let function = routine.function(width).expect("a program has a width that this machine has");
        let (signature, function) =
            (self.builder.import_signature(signature), self.own_address(function as usize as i64));
        self.builder.ins().call_indirect(signature, function, &[words]);
    }
}
