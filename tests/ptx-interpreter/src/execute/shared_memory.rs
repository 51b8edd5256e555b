//! A block's shared memory, with a record of who has touched each part of it.
//!
//! Accesses are aligned, so none splits a cell as large as the kernel's smallest access. Keeping
//! the record by such cells is as exact as keeping it by bytes.

use super::races::{Accessors, Order, Time};
use super::{Launch, volume};
use crate::error::{Checked, FaultKind, Space, fault};
use crate::instruction::Operation;
use crate::kernel::{Kernel, window_and_offset};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    writers: Accessors,
    readers: Accessors,
    atomics: Accessors,
}

/// A variable at its offset in its window. Both vectors start at the start of the window.
struct Window {
    start: usize,
    bytes: Vec<u8>,
    cells: Vec<Cell>,
}

pub(super) struct SharedMemory {
    windows: Vec<Window>,
    cell_shift: u32,
    /// A cell that was last written before this belongs to an earlier block.
    block_start: Time,
    pub order: Order,
}

impl SharedMemory {
    pub fn new(kernel: &Kernel, launch: &Launch) -> SharedMemory {
        let sizes = kernel.instructions.iter().filter_map(|instruction| {
            let (address, size) = match &instruction.operation {
                Operation::Load(transfer) | Operation::Store(transfer) => (transfer.address, transfer.size()),
                Operation::Atomic(atomic) => (atomic.address, atomic.size),
                _ => return None,
            };
            (address.space == Space::Shared).then_some(size)
        });
        let cell_size = sizes.min().unwrap_or(16);
        let windows = kernel.shared_variables.iter().map(|variable| {
            let end = variable.alignment + variable.size.unwrap_or(launch.dynamic_shared_bytes);
            Window { start: variable.alignment, bytes: vec![0; end], cells: vec![Cell::default(); end / cell_size] }
        });
        SharedMemory {
            windows: windows.collect(),
            cell_shift: cell_size.ilog2(),
            block_start: 0,
            order: Order::new(volume(launch.block) as usize),
        }
    }

    pub fn start_block(&mut self) {
        self.block_start = self.order.pass_block_barrier();
    }

    /// Checks and records an aligned access, and gives its bytes.
    pub fn access(&mut self, access: Access, thread: usize, address: u64, size: usize) -> Checked<&mut [u8]> {
        let space = Space::Shared;
        let (index, offset) = window_and_offset(address);
        let holds = |window: &&mut Window| offset >= window.start && offset + size <= window.bytes.len();
        let Some(window) = self.windows.get_mut(index).filter(holds) else {
            return fault(FaultKind::OutOfRange { space, address, size });
        };
        let order = &mut self.order;
        for cell in &mut window.cells[offset >> self.cell_shift..(offset + size) >> self.cell_shift] {
            let rival = |accessors| order.unordered(accessors, thread);
            let conflict = rival(&cell.writers).or_else(|| match access {
                Access::Read => rival(&cell.atomics),
                Access::Atomic => rival(&cell.readers),
                Access::Write => rival(&cell.readers).or_else(|| rival(&cell.atomics)),
            });
            if let Some(other_thread) = conflict {
                return fault(FaultKind::SharedMemoryRace { address, other_thread });
            }
            if access != Access::Write && cell.writers.time < self.block_start {
                return fault(FaultKind::UninitialisedMemory { space, address, size });
            }
            let accessors = match access {
                Access::Read => &mut cell.readers,
                Access::Write => &mut cell.writers,
                Access::Atomic => &mut cell.atomics,
            };
            order.record(accessors, thread);
        }
        Ok(&mut window.bytes[offset..offset + size])
    }
}
