//! Primary contexts, and each thread's stack of current ones.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use super::device::{DEVICE_COUNT, device_index};
use super::hooks::count;
use super::planted;
use super::state::{self, Handle};
use super::status::{Error, Out, Status, answer};

/// The handle of device 0's context. The others follow it.
const FIRST_CONTEXT: Handle = 0x100;

thread_local! {
    /// Devices. It is never dropped, since the caller's own thread-local destructors may call in.
    static STACK: RefCell<ManuallyDrop<Vec<usize>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub fn context_of(device: usize) -> Handle {
    FIRST_CONTEXT + device
}

fn device_of(context: Handle) -> Result<usize, Error> {
    context.checked_sub(FIRST_CONTEXT).filter(|&device| device < DEVICE_COUNT).ok_or(Error::INVALID_CONTEXT)
}

fn top() -> Option<usize> {
    STACK.with_borrow(|stack| stack.last().copied())
}

/// The device of the calling thread's context, which must exist and be alive.
pub fn current_device() -> Result<usize, Error> {
    planted::sticky_error()?;
    let state = state::lock()?;
    let device = top().ok_or(Error::INVALID_CONTEXT)?;
    (state.devices[device].retained > 0).then_some(device).ok_or(Error::CONTEXT_IS_DESTROYED)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) -> Status {
    let device = device_index(device)?;
    answer(context, context_of(device))?;
    state::lock()?.devices[device].retained += 1;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Status {
    let device = device_index(device)?;
    let mut state = state::lock()?;
    let retained = &mut state.devices[device].retained;
    *retained = retained.checked_sub(1).ok_or(Error::INVALID_CONTEXT)?;
    if *retained == 0 { state.destroy_context(device) } else { Ok(()) }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    drop(state::lock()?);
    answer(context, top().map_or(0, context_of))
}

/// Replaces the top of the stack, or with a null handle pops it.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    let device = (context != 0).then(|| device_of(context)).transpose()?;
    STACK.with_borrow_mut(|stack| {
        stack.pop();
        stack.extend(device);
    });
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    let device = device_of(context)?;
    STACK.with_borrow_mut(|stack| stack.push(device));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
    let device = STACK.with_borrow_mut(|stack| stack.pop()).ok_or(Error::INVALID_CONTEXT)?;
    if let Some(context) = context {
        context.write(context_of(device));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<c_int>) -> Status {
    answer(device, current_device()? as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    current_device()?;
    count(|counters| counters.synchronisations += 1);
    Ok(())
}
