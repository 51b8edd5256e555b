//! What the stand-in exports beyond the driver API. It is all per thread, so parallel tests do not
//! disturb one another.

use std::cell::{Cell, RefCell};

use gatherfuse_ptx_interpreter::Statistics;

pub const FORCED_FAILURE_LOG: &str = "the stand-in driver was told to fail this module load";

/// Counts of the calls that succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counters {
    pub launches: u64,
    /// Of device memory and of page-locked host memory.
    pub allocations: u64,
    /// In any direction.
    pub copies: u64,
    pub memsets: u64,
    /// Of a context, a stream or an event.
    pub synchronisations: u64,
    pub module_loads: u64,
    /// Summed over all threads of all launches.
    pub instructions: u64,
    /// The length of each launch's longest warp, summed.
    pub longest_warp_instructions: u64,
    /// Those above their pool's release threshold. Once freed, they go back to the system at the next wait.
    pub unkept_allocations: u64,
}

impl std::ops::Sub for Counters {
    type Output = Counters;

    fn sub(self, earlier: Counters) -> Counters {
        Counters {
            launches: self.launches - earlier.launches,
            allocations: self.allocations - earlier.allocations,
            copies: self.copies - earlier.copies,
            memsets: self.memsets - earlier.memsets,
            synchronisations: self.synchronisations - earlier.synchronisations,
            module_loads: self.module_loads - earlier.module_loads,
            instructions: self.instructions - earlier.instructions,
            longest_warp_instructions: self.longest_warp_instructions - earlier.longest_warp_instructions,
            unkept_allocations: self.unkept_allocations - earlier.unkept_allocations,
        }
    }
}

thread_local! {
    static COUNTERS: RefCell<Counters> = RefCell::default();
    static FAIL_NEXT_MODULE_LOAD: Cell<bool> = const { Cell::new(false) };
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static LONGEST_WARPS: RefCell<Vec<u64>> = RefCell::default();
}

pub fn is_capturing() -> bool {
    IS_CAPTURING.get()
}

pub fn count(update: impl FnOnce(&mut Counters)) {
    COUNTERS.with_borrow_mut(update);
}

pub fn count_launch(Statistics { instructions, longest_warp_instructions }: Statistics) {
    LONGEST_WARPS.with_borrow_mut(|lengths| lengths.push(longest_warp_instructions));
    count(|counters| {
        counters.launches += 1;
        counters.instructions += instructions;
        counters.longest_warp_instructions += longest_warp_instructions;
    });
}

pub fn take_forced_failure() -> bool {
    FAIL_NEXT_MODULE_LOAD.take()
}

#[unsafe(no_mangle)]
extern "C" fn gatherfuse_stand_in_counters() -> Counters {
    COUNTERS.with_borrow(|counters| *counters)
}

#[unsafe(no_mangle)]
extern "C" fn gatherfuse_stand_in_longest_warp(launch: u64) -> u64 {
    LONGEST_WARPS.with_borrow(|lengths| lengths[launch as usize])
}

#[unsafe(no_mangle)]
extern "C" fn gatherfuse_stand_in_fail_next_module_load() {
    FAIL_NEXT_MODULE_LOAD.set(true);
}

#[unsafe(no_mangle)]
extern "C" fn gatherfuse_stand_in_set_capturing(is_capturing: bool) {
    IS_CAPTURING.set(is_capturing);
}
