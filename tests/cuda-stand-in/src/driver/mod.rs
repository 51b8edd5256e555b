//! The exported driver API, one file for each family of calls.
//!
//! Handles are numbers that are looked up, never pointers, so a stale one is an error code. Only
//! the calls that take host buffers are unsafe; each asks of its caller what the real one does.

mod capture;
mod context;
mod device;
mod hooks;
mod host_memory;
mod launch;
mod memory;
mod module;
mod planted;
mod pool;
mod profiles;
mod state;
mod status;
mod stream;
mod transfer;

pub use device::{DEVICE_BYTES, DEVICE_COUNT, DEVICE_NAME};
pub use hooks::{Counters, FORCED_FAILURE_LOG};
pub use profiles::Listener;
