//! A thread's register file, which knows the slots that have been written.
//!
//! Files are reused from thread to thread. Literals stay in place, so starting a thread costs one
//! copied byte for each slot that the kernel uses.

use crate::error::{Checked, FaultKind};
use crate::instruction::{Condition, Slot};
use crate::kernel::Kernel;

#[derive(Clone, Default)]
pub(super) struct RegisterFile {
    values: Box<[u64]>,
    written: Box<[bool]>,
}

impl RegisterFile {
    /// A file that holds the kernel's literals and nothing else.
    pub fn blank(kernel: &Kernel) -> RegisterFile {
        RegisterFile {
            values: kernel.literals.iter().map(|literal| literal.unwrap_or(0)).collect(),
            written: kernel.literals.iter().map(Option::is_some).collect(),
        }
    }

    pub fn reset(&mut self, blank: &RegisterFile, special_registers: impl Iterator<Item = u32>) {
        self.written.copy_from_slice(&blank.written);
        for (slot, value) in special_registers.enumerate() {
            self.values[slot] = value.into();
            self.written[slot] = true;
        }
    }

    #[inline(always)]
    pub fn open<'a>(&'a mut self, kernel: &'a Kernel) -> Registers<'a> {
        // Slices of one length need one bounds check between them.
        let written = &mut self.written[..self.values.len()];
        Registers { values: &mut self.values, written, kernel }
    }
}

pub(super) struct Registers<'a> {
    values: &'a mut [u64],
    written: &'a mut [bool],
    kernel: &'a Kernel,
}

impl Registers<'_> {
    #[inline(always)]
    pub fn read(&self, slot: Slot) -> Checked<u64> {
        if self.written[slot as usize] { Ok(self.values[slot as usize]) } else { Err(unwritten(self.kernel, slot)) }
    }

    #[inline(always)]
    pub fn holds(&self, condition: Condition) -> Checked<bool> {
        Ok((self.read(condition.predicate)? != 0) != condition.negated)
    }

    #[inline(always)]
    pub fn write(&mut self, slot: Slot, value: u64) {
        self.values[slot as usize] = value;
        self.written[slot as usize] = true;
    }
}

#[cold]
#[inline(never)]
fn unwritten(kernel: &Kernel, slot: Slot) -> Box<FaultKind> {
    Box::new(FaultKind::UnwrittenRegister { name: kernel.slot_names[slot as usize].clone() })
}
