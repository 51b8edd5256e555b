//! Initialisation, and the two devices with their attributes, which are those of sm_70.

use std::ffi::{c_char, c_int};

use gatherfuse_ptx_interpreter::{
    MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES, MAX_THREADS_PER_BLOCK, WARP_SIZE,
};

use super::host_memory::write_text;
use super::state;
use super::status::{Error, Out, Status, answer};

pub const DEVICE_COUNT: usize = 2;
pub const DEVICE_NAME: &str = "gatherfuse PTX interpreter";
pub const DEVICE_BYTES: usize = 1 << 30;

pub fn device_index(ordinal: c_int) -> Result<usize, Error> {
    drop(state::lock()?);
    usize::try_from(ordinal).ok().filter(|&index| index < DEVICE_COUNT).ok_or(Error::INVALID_DEVICE)
}

pub fn has_memory_pools(device: usize) -> bool {
    device == 0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    if flags != 0 {
        return Err(Error::INVALID_VALUE);
    }
    state::lock_uninitialised().is_initialised = true;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    answer(version, 12000)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    answer(count, state::lock()?.devices.len() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    answer(device, device_index(ordinal)? as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: c_int, device: c_int) -> Status {
    device_index(device)?;
    let capacity = usize::try_from(capacity).map_err(|_| Error::INVALID_VALUE)?;
    // SAFETY: the caller gives a buffer of `capacity` bytes.
    unsafe { write_text(name.cast(), capacity, DEVICE_NAME) }.map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) -> Status {
    device_index(device)?;
    answer(bytes, DEVICE_BYTES)
}

/// An attribute that is not modelled is an error rather than a guess.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: c_int) -> Status {
    let device = device_index(device)?;
    let found = match attribute {
        1 => MAX_THREADS_PER_BLOCK,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => MAX_STATIC_SHARED_BYTES as u32, // MAX_SHARED_MEMORY_PER_BLOCK
        10 => WARP_SIZE as u32,
        12 | 82 => 65536,                   // MAX_REGISTERS_PER_BLOCK, _PER_MULTIPROCESSOR
        16 => 4,                            // MULTIPROCESSOR_COUNT
        19 | 41 => 1,                       // CAN_MAP_HOST_MEMORY, UNIFIED_ADDRESSING
        39 => 2048,                         // MAX_THREADS_PER_MULTIPROCESSOR
        75 => 7,                            // COMPUTE_CAPABILITY_MAJOR
        76 => 0,                            // COMPUTE_CAPABILITY_MINOR
        81 | 97 => MAX_SHARED_BYTES as u32, // _PER_MULTIPROCESSOR, _PER_BLOCK_OPTIN
        115 => has_memory_pools(device).into(),
        _ => return Err(Error::NOT_SUPPORTED),
    };
    answer(value, found)
}
