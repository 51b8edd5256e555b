//! `cuLaunchKernel`: packs the arguments, and interprets the kernel before it returns.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};

use gatherfuse_ptx_interpreter::{FaultKind, Kernel, Launch, LaunchError};

use super::context::current_device;
use super::hooks::count_launch;
use super::state::{self, Handle};
use super::status::{Error, Status};
use super::stream::stream_device;
use super::{host_memory, planted, profiles};

/// No two launches get the same seed, so repeating one tries another schedule.
static NEXT_SEED: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    stream: Handle,
    arguments: *const *const u8,
    extra: *const c_void,
) -> Status {
    let device = current_device()?;
    if !extra.is_null() {
        return Err(Error::NOT_SUPPORTED);
    }
    let stream_owner = stream_device(stream)?;
    let (function, memory) = {
        let mut state = state::lock()?;
        let (owner, function) = state.function(function)?;
        if owner != device || stream_owner != device {
            return Err(Error::INVALID_HANDLE);
        }
        (function.clone(), state.devices[device].visible.clone())
    };
    // SAFETY: the caller gives one pointer for each parameter, to a value of that size.
    let parameters = unsafe { pack(function.kernel(), arguments) }?;
    let launch = Launch {
        dynamic_shared_bytes: dynamic_shared_bytes as usize,
        seed: NEXT_SEED.fetch_add(1, Ordering::Relaxed),
        ..Launch::new([grid_x, grid_y, grid_z], [block_x, block_y, block_z], &parameters)
    };
    let limit = function.max_dynamic_shared_bytes;
    let outcome = if launch.dynamic_shared_bytes > limit {
        Err(LaunchError::Configuration(format!("dynamic shared memory exceeds {limit} bytes")))
    } else if profiles::are_wanted() {
        function.kernel().profile(&launch, &memory).map(|(statistics, profile)| {
            profiles::report(function.kernel().name(), profile);
            statistics
        })
    } else {
        function.kernel().launch(&launch, &memory)
    };
    count_launch(outcome.map_err(|error| report(&error, launch.seed))?);
    planted::note_launch(function.kernel().name());
    Ok(())
}

/// # Safety
/// `arguments` holds a pointer for each of the kernel's parameters, to a value of that size.
unsafe fn pack(kernel: &Kernel, arguments: *const *const u8) -> Result<Vec<u8>, Error> {
    let mut packed = vec![0; kernel.parameter_bytes()];
    // SAFETY: the caller's promise.
    let pointers = unsafe { host_memory::read(arguments, kernel.parameters().len()) }?;
    for (parameter, &pointer) in kernel.parameters().iter().zip(pointers) {
        // SAFETY: the caller's promise.
        let value = unsafe { host_memory::read(pointer, parameter.size) }?;
        packed[parameter.offset..][..parameter.size].copy_from_slice(value);
    }
    Ok(packed)
}

fn report(error: &LaunchError, seed: u64) -> Error {
    eprintln!("stand-in CUDA driver: {error} (seed {seed})");
    match error {
        LaunchError::Configuration(_) => Error::INVALID_VALUE,
        LaunchError::Fault(fault) => match fault.kind {
            FaultKind::OutOfRange { .. } | FaultKind::Misaligned { .. } => Error::ILLEGAL_ADDRESS,
            _ => Error::LAUNCH_FAILED,
        },
    }
}
