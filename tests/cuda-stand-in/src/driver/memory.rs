//! Allocation of device memory and of page-locked host memory, and questions about pointers.
//!
//! Addressing is unified: host memory has one address on both sides, and every device sees it.

use std::ffi::c_void;

use gatherfuse_ptx_interpreter::Allocation;

use super::capture::forbid_during_capture;
use super::context::{context_of, current_device};
use super::device::DEVICE_BYTES;
use super::hooks::count;
use super::host_memory;
use super::state;
use super::status::{Error, Out, Status, answer};

pub fn allocate(address: Out<u64>, size: usize, device: usize) -> Status {
    let mut state = state::lock()?;
    if size > DEVICE_BYTES - state.devices[device].used_bytes {
        return Err(Error::OUT_OF_MEMORY);
    }
    let allocation = Allocation::new(size);
    answer(address, allocation.address())?;
    state.add_block(device, allocation);
    count(|counters| counters.allocations += 1);
    Ok(())
}

pub fn free(address: u64, on_host: bool) -> Status {
    if address == 0 {
        return Ok(());
    }
    let mut state = state::lock()?;
    if state.block(address, 0)?.0.allocation.is_host_mapped() != on_host {
        return Err(Error::INVALID_VALUE);
    }
    state.remove_block(address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: usize) -> Status {
    let device = current_device()?;
    forbid_during_capture()?;
    if size == 0 { Err(Error::INVALID_VALUE) } else { allocate(address, size, device) }
}

/// The address names its own context, so none need be current.
#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    free(address, false)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    let device = current_device()?;
    answer(free, DEVICE_BYTES - state::lock()?.devices[device].used_bytes)?;
    answer(total, DEVICE_BYTES)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, size: usize, flags: u32) -> Status {
    /// PORTABLE, DEVICEMAP and WRITECOMBINED, none of which matters with unified addressing.
    const KNOWN_FLAGS: u32 = 0b111;
    let device = current_device()?;
    forbid_during_capture()?;
    if flags & !KNOWN_FLAGS != 0 {
        return Err(Error::INVALID_VALUE);
    }
    if size > DEVICE_BYTES {
        return Err(Error::OUT_OF_MEMORY);
    }
    let allocation = Allocation::host_mapped(size);
    answer(address, allocation.address())?;
    state::lock()?.add_block(device, allocation);
    count(|counters| counters.allocations += 1);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, flags: u32) -> Status {
    current_device()?;
    if flags != 0 || !state::lock()?.block(host, 1)?.0.allocation.is_host_mapped() {
        return Err(Error::INVALID_VALUE);
    }
    answer(address, host)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    free(address, true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttribute(value: *mut c_void, attribute: u32, address: u64) -> Status {
    const CONTEXT: u32 = 1;
    const MEMORY_TYPE: u32 = 2;
    const DEVICE_ORDINAL: u32 = 9;
    const HOST_MEMORY: u32 = 1;
    const DEVICE_MEMORY: u32 = 2;
    let state = state::lock()?;
    let (block, _) = state.block(address, 1)?;
    let bytes: &[u8] = match attribute {
        CONTEXT => &context_of(block.device).to_ne_bytes(),
        MEMORY_TYPE if block.allocation.is_host_mapped() => &HOST_MEMORY.to_ne_bytes(),
        MEMORY_TYPE => &DEVICE_MEMORY.to_ne_bytes(),
        DEVICE_ORDINAL => &(block.device as i32).to_ne_bytes(),
        _ => return Err(Error::NOT_SUPPORTED),
    };
    // SAFETY: the caller gives room for a value of the attribute's type.
    unsafe { host_memory::write(value.cast(), bytes) }
}
