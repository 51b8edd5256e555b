//! Loads, stores and atomics in the three state spaces, with range and alignment checks.

use std::sync::{Mutex, PoisonError};

use super::Launch;
use super::registers::Registers;
use super::shared_memory::{Access, SharedMemory};
use crate::error::{Checked, FaultKind, Space, fault};
use crate::global_memory::{Allocation, GlobalMemory};
use crate::instruction::{Address, Atomic, Transfer};
use crate::kernel::{Kernel, Parameter, window_and_offset};

/// Keeps global atomics atomic between launches that run on different host threads.
static GLOBAL_ATOMICS: Mutex<()> = Mutex::new(());

pub(super) struct Memory<'a> {
    parameter_layout: &'a [Parameter],
    parameters: &'a [u8],
    global: &'a GlobalMemory,
    pub shared: SharedMemory,
}

impl<'a> Memory<'a> {
    pub fn new(kernel: &'a Kernel, launch: &Launch<'a>, global: &'a GlobalMemory) -> Self {
        Memory {
            parameter_layout: &kernel.parameters,
            parameters: launch.parameters,
            global,
            shared: SharedMemory::new(kernel, launch),
        }
    }

    /// Like the others, it gives its address.
    #[inline(always)]
    pub fn load(&mut self, load: &Transfer, thread: usize, registers: &mut Registers) -> Checked<u64> {
        let (width, size) = (load.element.bytes(), load.size());
        let address = resolve(&load.address, size, registers)?;
        let slots = load.slots.iter().take(load.count.into()).enumerate();
        let bytes = match load.address.space {
            Space::Parameter => self.parameter(address, size)?,
            Space::Shared => self.shared.access(Access::Read, thread, address, size)?,
            Space::Global => {
                let (allocation, offset) = self.global(address, size)?;
                for (index, &slot) in slots {
                    let Some(value) = allocation.load(offset + index * width, width) else {
                        return uninitialised_global(address, size);
                    };
                    registers.write(slot, load.element.extend(value));
                }
                return Ok(address);
            }
        };
        for (index, &slot) in slots {
            registers.write(slot, load.element.extend(decode(&bytes[index * width..][..width])));
        }
        Ok(address)
    }

    #[inline(always)]
    pub fn store(&mut self, store: &Transfer, thread: usize, registers: &Registers) -> Checked<u64> {
        let (width, size) = (store.element.bytes(), store.size());
        let address = resolve(&store.address, size, registers)?;
        let slots = store.slots.iter().take(store.count.into()).enumerate();
        if store.address.space == Space::Shared {
            let bytes = self.shared.access(Access::Write, thread, address, size)?;
            for (index, &slot) in slots {
                encode(&mut bytes[index * width..][..width], registers.read(slot)?);
            }
        } else {
            let (allocation, offset) = self.global(address, size)?;
            for (index, &slot) in slots {
                allocation.store(offset + index * width, width, registers.read(slot)?);
            }
        }
        Ok(address)
    }

    #[inline(always)]
    pub fn atomic(&mut self, atomic: &Atomic, thread: usize, registers: &mut Registers) -> Checked<u64> {
        let Atomic { size, update, operands: [a, b], result, .. } = *atomic;
        let address = resolve(&atomic.address, size, registers)?;
        let (a, b) = (registers.read(a)?, registers.read(b)?);
        if atomic.address.space == Space::Shared {
            let bytes = self.shared.access(Access::Atomic, thread, address, size)?;
            let old = decode(bytes);
            encode(bytes, update(old, a, b));
            registers.write(result, old);
        } else {
            let (allocation, offset) = self.global(address, size)?;
            let _exclusive = GLOBAL_ATOMICS.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(old) = allocation.load(offset, size) else {
                return uninitialised_global(address, size);
            };
            allocation.store(offset, size, update(old, a, b));
            registers.write(result, old);
        }
        Ok(address)
    }

    #[inline]
    fn global(&self, address: u64, size: usize) -> Checked<(&'a Allocation, usize)> {
        match self.global.find(address, size) {
            Some((allocation, offset)) => Ok((allocation, offset)),
            None => fault(FaultKind::OutOfRange { space: Space::Global, address, size }),
        }
    }

    #[inline]
    fn parameter(&self, address: u64, size: usize) -> Checked<&'a [u8]> {
        let space = Space::Parameter;
        let (index, offset) = window_and_offset(address);
        match self.parameter_layout.get(index).filter(|found| offset + size <= found.size) {
            Some(found) if found.offset & (size - 1) == 0 => Ok(&self.parameters[found.offset + offset..][..size]),
            Some(_) => fault(FaultKind::Misaligned { space, address, size }),
            None => fault(FaultKind::OutOfRange { space, address, size }),
        }
    }
}

/// A vector must be aligned to its whole size.
#[inline(always)]
fn resolve(operand: &Address, size: usize, registers: &Registers) -> Checked<u64> {
    let sum = registers.read(operand.base)?.wrapping_add_signed(operand.offset);
    let address = sum & u64::MAX >> (64 - operand.bits);
    if address & (size as u64 - 1) != 0 {
        return fault(FaultKind::Misaligned { space: operand.space, address, size });
    }
    Ok(address)
}

fn uninitialised_global(address: u64, size: usize) -> Checked<u64> {
    fault(FaultKind::UninitialisedMemory { space: Space::Global, address, size })
}

#[inline(always)]
fn decode(bytes: &[u8]) -> u64 {
    if let Ok(word) = bytes.try_into() {
        u32::from_le_bytes(word).into()
    } else if let Ok(double_word) = bytes.try_into() {
        u64::from_le_bytes(double_word)
    } else {
        bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }
}

#[inline(always)]
fn encode(bytes: &mut [u8], value: u64) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}
