//! A stand-in for the CUDA driver that runs kernels in the PTX interpreter, so that tests go through
//! the real launch code without a GPU. It is never shipped and never timed.
//!
//! A test names this crate as a dev-dependency, on Linux, and calls [`install`] before anything in
//! its process uses cudarc.
//!
//! There are two devices. Device 0 reports memory pools and device 1 does not, so between them they
//! take cudarc through both of its ways to allocate. All work is done before the call returns, so a
//! missing synchronisation goes unnoticed. A fault fails its launch and leaves the context usable.

mod driver;
mod install;

pub use driver::{Counters, DEVICE_BYTES, DEVICE_COUNT, DEVICE_NAME, FORCED_FAILURE_LOG};
pub use install::{counters, fail_next_module_load, install, library_path, longest_warps_since, set_capturing};
