//! What a thread may do while a graph is being captured. There are no graphs.

use std::cell::Cell;

use super::hooks::is_capturing;
use super::state::Handle;
use super::status::{Error, Out, Status, answer};
use super::stream::stream_device;

const GLOBAL_MODE: u32 = 0;
const RELAXED_MODE: u32 = 2;

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(GLOBAL_MODE) };
}

/// For a call that the driver's manual calls potentially unsafe during a capture.
pub fn forbid_during_capture() -> Status {
    if is_capturing() && MODE.get() != RELAXED_MODE { Err(Error::STREAM_CAPTURE_UNSUPPORTED) } else { Ok(()) }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
    stream_device(stream)?;
    answer(status, is_capturing().into())
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> Status {
    let mode = mode.filter(|mode| **mode <= RELAXED_MODE).ok_or(Error::INVALID_VALUE)?;
    *mode = MODE.replace(*mode);
    Ok(())
}
