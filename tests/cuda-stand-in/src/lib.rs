//! A stand-in for the CUDA driver that runs kernels in the PTX interpreter, so that tests go through
//! the real launch code without a GPU. It is never shipped and never timed.
//!
//! A test names this crate as a dev-dependency, on Linux, and calls [`install`] before anything in
//! its process uses the driver.
//!
//! There are two devices. Device 0 reports memory pools and device 1 does not, so between them they
//! take the runtime through both of its ways to allocate. All work is done before the call returns, so a
//! missing synchronisation goes unnoticed. A fault fails its launch and leaves the context usable.
//!
//! To rehearse a broken machine, `GATHERFUSE_STAND_IN_FAULT` plants a fault in a whole process. If it is `jit`, no PTX
//! compiles. Otherwise a kernel whose name contains it makes an illegal access, and as on a GPU, all later work fails.

mod driver;
mod install;

pub use driver::{Counters, DEVICE_BYTES, DEVICE_COUNT, DEVICE_NAME, FORCED_FAILURE_LOG};
pub use gatherfuse_ptx_interpreter::Profile;
pub use install::{
    counters, fail_next_module_load, install, library_path, longest_warps_since, profiles, set_capturing,
};
