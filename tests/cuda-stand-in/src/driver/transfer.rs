//! Copies and fills. A range must lie inside one allocation, unless it is empty.

use std::sync::Arc;

use gatherfuse_ptx_interpreter::Allocation;

use super::hooks::count;
use super::host_memory;
use super::state::{self, Handle};
use super::status::{Error, Status};
use super::stream::stream_device;

const NULL_STREAM: Handle = 0;

fn locate(address: u64, size: usize, stream: Handle) -> Result<(Arc<Allocation>, usize), Error> {
    stream_device(stream)?;
    if size == 0 {
        return Ok((Allocation::new(0), 0));
    }
    state::lock()?.block(address, size).map(|(block, offset)| (block.allocation.clone(), offset))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, size: usize, stream: Handle) -> Status {
    let (allocation, offset) = locate(to, size, stream)?;
    // SAFETY: the caller gives `size` bytes.
    allocation.write(offset, unsafe { host_memory::read(from, size) }?);
    count(|counters| counters.copies += 1);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, stream: Handle) -> Status {
    let (allocation, offset) = locate(from, size, stream)?;
    // SAFETY: the caller gives room for `size` bytes.
    unsafe { host_memory::write(to, &allocation.read(offset, size)) }?;
    count(|counters| counters.copies += 1);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) -> Status {
    let (destination, offset) = locate(to, size, stream)?;
    let (source, source_offset) = locate(from, size, stream)?;
    destination.copy_from(offset, &source, source_offset, size);
    count(|counters| counters.copies += 1);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    _to_context: Handle,
    from: u64,
    _from_context: Handle,
    size: usize,
    stream: Handle,
) -> Status {
    cuMemcpyDtoDAsync_v2(to, from, size, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, size: usize, stream: Handle) -> Status {
    let (allocation, offset) = locate(to, size, stream)?;
    allocation.write(offset, &vec![value; size]);
    count(|counters| counters.memsets += 1);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, size: usize) -> Status {
    // SAFETY: both forms ask the same of the caller.
    unsafe { cuMemcpyHtoDAsync_v2(to, from, size, NULL_STREAM) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: usize) -> Status {
    // SAFETY: both forms ask the same of the caller.
    unsafe { cuMemcpyDtoHAsync_v2(to, from, size, NULL_STREAM) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, size: usize) -> Status {
    cuMemcpyDtoDAsync_v2(to, from, size, NULL_STREAM)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: u64, value: u8, size: usize) -> Status {
    cuMemsetD8Async(to, value, size, NULL_STREAM)
}
