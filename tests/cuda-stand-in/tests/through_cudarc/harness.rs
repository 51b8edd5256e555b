//! Opens a device, and launches the kernels of `kernels.ptx`.

use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, LaunchConfig, PushKernelArg,
};

pub const KERNELS: &str = include_str!("kernels.ptx");

pub fn open(ordinal: usize) -> Arc<CudaContext> {
    gatherfuse_cuda_stand_in::install();
    CudaContext::new(ordinal).unwrap()
}

pub fn function(context: &Arc<CudaContext>, name: &str) -> CudaFunction {
    context.load_module(KERNELS.into()).unwrap().load_function(name).unwrap()
}

pub fn code<T>(result: Result<T, DriverError>) -> CUresult {
    result.map_or_else(|error| error.0, |_| CUresult::CUDA_SUCCESS)
}

pub fn address<T>(slice: &CudaSlice<T>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

pub fn shape(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

#[repr(C)]
struct Job {
    values: u64,
    shift: [f32; 2],
}

// SAFETY: it is plain data with a C layout.
unsafe impl DeviceRepr for Job {}

/// Doubles each value and adds one.
pub fn affine(stream: &CudaStream, function: &CudaFunction, values: u64, shape: LaunchConfig) -> CUresult {
    let job = Job { values, shift: [1.0, 0.0] };
    // SAFETY: the arguments match the entry, and the stand-in checks every access.
    code(unsafe { stream.launch_builder(function).arg(&2f32).arg(&job).launch(shape) })
}
