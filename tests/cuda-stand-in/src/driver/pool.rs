//! Memory pools. They hold no memory here, but count the allocations that a real one would not keep for reuse.

use super::device::{device_index, has_memory_pools};
use super::hooks::count;
use super::memory::{allocate, free};
use super::state::{self, Handle, Object};
use super::status::{Error, Out, Status, answer};
use super::stream::stream_device;

/// The start of a `CUmemPoolProps`.
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    device: i32,
}

fn with_pools(device: usize) -> Result<usize, Error> {
    has_memory_pools(device).then_some(device).ok_or(Error::NOT_SUPPORTED)
}

fn allocate_in_pool(address: Out<u64>, size: usize, device: usize, release_threshold: u64) -> Status {
    if size == 0 {
        return answer(address, 0);
    }
    allocate(address, size, device)?;
    count(|counters| counters.unkept_allocations += u64::from(size as u64 > release_threshold));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&Properties>) -> Status {
    // Pinned memory on a device, which is not exported.
    let Some(&Properties { allocation_type: 1, handle_types: 0, location_type: 1, device }) = properties else {
        return Err(Error::INVALID_VALUE);
    };
    let device = with_pools(device_index(device)?)?;
    answer(pool, state::lock()?.create(device, Object::Pool { release_threshold: 0 }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: Option<&u64>) -> Status {
    const RELEASE_THRESHOLD: u32 = 4;
    let mut state = state::lock()?;
    let Some((_, Object::Pool { release_threshold })) = state.objects.get_mut(&pool) else {
        return Err(Error::INVALID_HANDLE);
    };
    if attribute != RELEASE_THRESHOLD {
        return Err(Error::NOT_SUPPORTED);
    }
    *release_threshold = *value.ok_or(Error::INVALID_VALUE)?;
    Ok(())
}

/// The default pool's release threshold is 0.
#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, size: usize, stream: Handle) -> Status {
    allocate_in_pool(address, size, with_pools(stream_device(stream)?)?, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(address: Out<u64>, size: usize, pool: Handle, stream: Handle) -> Status {
    stream_device(stream)?;
    let Some(&(device, Object::Pool { release_threshold })) = state::lock()?.objects.get(&pool) else {
        return Err(Error::INVALID_HANDLE);
    };
    allocate_in_pool(address, size, device, release_threshold)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Status {
    stream_device(stream)?;
    free(address, false)
}
