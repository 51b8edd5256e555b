//! What another library lends to a launch.

use std::ffi::c_void;

/// Another library's stream, and a workspace from its allocator, for [`Call::launch_on`](crate::Call::launch_on).
#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    /// A `CUstream` or `cudaStream_t` of the device's primary context; null for its default stream.
    pub stream: *mut c_void,
    /// The device address of the workspace, which needs no alignment.
    pub workspace: usize,
    /// Its size: at least what [`Call::plan_cuda`](crate::Call::plan_cuda) says.
    pub workspace_bytes: usize,
}
