//! A launch: checks its configuration, then runs its blocks one by one in a seeded order.

mod block;
mod memory;
mod opening;
mod profile;
mod races;
mod registers;
mod shared_memory;
mod thread;
mod warp;

use crate::error::LaunchError;
use crate::global_memory::GlobalMemory;
use crate::kernel::{Kernel, MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES};
use block::Block;
pub use profile::Profile;

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
    /// Packed as [`Kernel::parameters`] says.
    pub parameters: &'a [u8],
    /// Fixes the schedule. A kernel without races gives the same result for every seed.
    pub seed: u64,
    /// The instructions that the threads of one block may run between them.
    pub block_instruction_budget: u64,
}

impl<'a> Launch<'a> {
    /// A launch with no dynamic shared memory, seed 0, and a budget that lasts some seconds.
    pub fn new(grid: [u32; 3], block: [u32; 3], parameters: &'a [u8]) -> Self {
        Launch { grid, block, dynamic_shared_bytes: 0, parameters, seed: 0, block_instruction_budget: 1 << 32 }
    }
}

/// Instruction counts. An instruction whose guard is false counts too, as it takes an issue slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Summed over all threads.
    pub instructions: u64,
    /// For the longest warp, the sum over the stretches between its synchronisation points of the
    /// count of its busiest lane.
    pub longest_warp_instructions: u64,
}

impl Kernel {
    pub fn launch(&self, launch: &Launch, memory: &GlobalMemory) -> Result<Statistics, LaunchError> {
        self.run(launch, memory, None)
    }

    /// The same, several times as slowly, with more counts.
    pub fn profile(&self, launch: &Launch, memory: &GlobalMemory) -> Result<(Statistics, Profile), LaunchError> {
        let mut profile = Profile::default();
        self.run(launch, memory, Some(&mut profile)).map(|statistics| (statistics, profile))
    }

    fn run(
        &self,
        launch: &Launch,
        memory: &GlobalMemory,
        mut profile: Option<&mut Profile>,
    ) -> Result<Statistics, LaunchError> {
        self.check(launch).map_err(LaunchError::Configuration)?;
        let mut random = fastrand::Rng::with_seed(launch.seed);
        let mut block = Block::new(self, launch, memory, random.fork());
        let mut statistics = Statistics::default();
        for index in shuffled(volume(launch.grid), &mut random) {
            let Statistics { instructions, longest_warp_instructions } =
                block.run(coordinates(index, launch.grid), profile.is_some())?;
            profile.iter_mut().for_each(|profile| profile.add_block(self, &block.traces()));
            statistics.instructions += instructions;
            statistics.longest_warp_instructions = statistics.longest_warp_instructions.max(longest_warp_instructions);
        }
        Ok(statistics)
    }

    fn check(&self, launch: &Launch) -> Result<(), String> {
        let Launch { grid, block, .. } = *launch;
        let fits = |extents: [u32; 3], limits: [u32; 3]| (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]));
        let max_threads = self.max_threads_per_block();
        if !fits(grid, MAX_GRID) {
            Err(format!("grid {grid:?} is empty or exceeds {MAX_GRID:?}"))
        } else if !fits(block, MAX_BLOCK) {
            Err(format!("block {block:?} is empty or exceeds {MAX_BLOCK:?}"))
        } else if volume(block) > max_threads.into() {
            Err(format!("block {block:?} has more than {max_threads} threads"))
        } else if let Some(required) = self.required_block.filter(|&required| required != block) {
            Err(format!("block {block:?} is not the required {required:?}"))
        } else if launch.dynamic_shared_bytes > MAX_SHARED_BYTES - self.static_shared_bytes() {
            Err(format!("shared memory exceeds {MAX_SHARED_BYTES} bytes"))
        } else if launch.parameters.len() != self.parameter_bytes() {
            Err(format!("the kernel takes {} bytes of parameters", self.parameter_bytes()))
        } else {
            Ok(())
        }
    }
}

fn volume(extents: [u32; 3]) -> u64 {
    extents.into_iter().map(u64::from).product()
}

fn coordinates(index: u64, extents: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = extents.map(u64::from);
    [index % width, index / width % height, index / width / height].map(|axis| axis as u32)
}

/// Visits `0..count` from a random start by a random stride that shares no factor with `count`.
/// Unlike a shuffled list, this needs no memory however large the grid is.
fn shuffled(count: u64, random: &mut fastrand::Rng) -> impl Iterator<Item = u64> + use<> {
    fn coprime(a: u64, b: u64) -> bool {
        if b == 0 { a == 1 } else { coprime(b, a % b) }
    }
    let mut stride = random.u64(1..=count);
    while !coprime(count, stride) {
        stride = random.u64(1..=count);
    }
    let mut index = random.u64(..count);
    (0..count).map(move |_| {
        index = (index + stride) % count;
        index
    })
}
