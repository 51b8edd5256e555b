//! A parsed module and its kernels, with the limits of the device that is modelled (sm_70).

use crate::instruction::Instruction;

pub const WARP_SIZE: usize = 32;
pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_PARAMETER_BYTES: usize = 4096;
pub const MAX_STATIC_SHARED_BYTES: usize = 48 * 1024;
/// Static and dynamic shared memory together.
pub const MAX_SHARED_BYTES: usize = 96 * 1024;

/// Each parameter and shared variable has a window of the address space to itself, far larger than
/// it is, so that running off its end never lands in its neighbour.
const WINDOW_BITS: u32 = 20;

pub(crate) fn window_address(index: usize, offset: usize) -> u64 {
    ((index as u64 + 1) << WINDOW_BITS) + offset as u64
}

/// The inverse of [`window_address`]. Below the first window, the index is one that nothing has.
pub(crate) fn window_and_offset(address: u64) -> (usize, usize) {
    let index = (address >> WINDOW_BITS).wrapping_sub(1);
    (index as usize, (address % (1 << WINDOW_BITS)) as usize)
}

#[derive(Debug)]
pub struct Module {
    pub(crate) kernels: Vec<Kernel>,
}

impl Module {
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }
}

/// Where one `.param` lies in the packed parameter bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: usize,
    pub size: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedVariable {
    /// Also its offset in its window, so that it is aligned no better than it asked.
    pub alignment: usize,
    /// `None` for the dynamic memory, which all `.extern` arrays share.
    pub size: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) max_threads: Option<u32>,
    pub(crate) required_block: Option<[u32; 3]>,
    pub(crate) shared_variables: Vec<SharedVariable>,
    pub(crate) instructions: Vec<Instruction>,
    /// For each slot, the literal that it holds, if it is not a register.
    pub(crate) literals: Vec<Option<u64>>,
    pub(crate) slot_names: Vec<String>,
}

impl Kernel {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn parameter_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.offset + last.size)
    }

    pub fn static_shared_bytes(&self) -> usize {
        self.shared_variables.iter().fold(0, |end, variable| match variable.size {
            Some(size) => end.next_multiple_of(variable.alignment) + size,
            None => end,
        })
    }

    pub fn max_threads_per_block(&self) -> u32 {
        self.max_threads.unwrap_or(u32::MAX).min(MAX_THREADS_PER_BLOCK)
    }
}
