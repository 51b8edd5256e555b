//! Streams and events. Work is finished when it is submitted, so these only check their handles.

use super::context::current_device;
use super::hooks::count;
use super::state::{self, Handle, Object};
use super::status::{Error, Out, Status, answer};

/// The null, legacy and per-thread streams, which belong to whichever context is current.
const BUILT_IN_STREAMS: Handle = 3;

pub fn stream_device(stream: Handle) -> Result<usize, Error> {
    if stream < BUILT_IN_STREAMS {
        return current_device();
    }
    match state::lock()?.objects.get(&stream) {
        Some(&(device, Object::Stream)) => Ok(device),
        _ => Err(Error::INVALID_HANDLE),
    }
}

fn event_device(event: Handle) -> Result<usize, Error> {
    match state::lock()?.objects.get(&event) {
        Some(&(device, Object::Event)) => Ok(device),
        _ => Err(Error::INVALID_HANDLE),
    }
}

fn create(handle: Out<Handle>, object: Object) -> Status {
    let device = current_device()?;
    answer(handle, state::lock()?.create(device, object))
}

fn destroy(handle: Handle) -> Status {
    state::lock()?.objects.remove(&handle).map(drop).ok_or(Error::INVALID_HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: u32) -> Status {
    create(stream, Object::Stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    stream_device(stream)?;
    destroy(stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    stream_device(stream)?;
    count(|counters| counters.synchronisations += 1);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    stream_device(stream).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> Status {
    stream_device(stream)?;
    event_device(event).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, _flags: u32) -> Status {
    create(event, Object::Event)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    event_device(event)?;
    destroy(event)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    (event_device(event)? == stream_device(stream)?).then_some(()).ok_or(Error::INVALID_HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Status {
    event_device(event).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    event_device(event)?;
    count(|counters| counters.synchronisations += 1);
    Ok(())
}

/// Refused, so that the interpreter's speed can never be reported as a GPU's.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(_milliseconds: Out<f32>, _start: Handle, _end: Handle) -> Status {
    Err(Error::NOT_SUPPORTED)
}
