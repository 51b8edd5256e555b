//! A thread's register file, which knows the slots that have been written.
//!
//! Files are reused from thread to thread. Literals stay in place, so starting a thread costs one
//! copied byte for each slot that the kernel uses, and a copy of the parameters.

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

    #[inline(always)]
    pub fn open<'a>(&'a mut self, kernel: &'a Kernel) -> Registers<'a> {
        // Slices of one length need one bounds check between them.
        let written = &mut self.written[..self.values.len()];
        Registers { values: &mut self.values, written, kernel }
    }
}

/// The registers that every thread of a launch starts with.
pub(super) struct Template {
    file: RegisterFile,
    /// From this slot on, only literals have been written.
    end: usize,
}

impl Template {
    pub fn new(file: RegisterFile, kernel: &Kernel) -> Template {
        let last = (0..file.written.len()).rfind(|&slot| file.written[slot] && kernel.literals[slot].is_none());
        Template { file, end: last.map_or(0, |last| last + 1) }
    }

    /// A file for a new thread. `spare` is one that a thread of the same launch has done with.
    pub fn start(&self, spare: Option<RegisterFile>, special_registers: impl Iterator<Item = u32>) -> RegisterFile {
        let mut file = spare.unwrap_or_else(|| self.file.clone());
        file.written.copy_from_slice(&self.file.written);
        file.values[..self.end].copy_from_slice(&self.file.values[..self.end]);
        for (slot, value) in special_registers.enumerate() {
            file.values[slot] = value.into();
            file.written[slot] = true;
        }
        file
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
