//! The NVIDIA driver's library, and the calls that we make of it.
//!
//! cudarc gives the types, but its loader cannot be used. That tries `libcuda.so` first, which may be the toolkit's stub
//! for linking, even in a process that has the driver loaded.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};
use libloading::Library;

use crate::Error;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// A `CUresult`. It is not that enum, since a newer driver has more codes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Code(c_uint);

type Describe = unsafe extern "C" fn(Code, *mut *const c_char) -> Code;

macro_rules! calls {
    ($($name:ident($($param:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> Code,)*
            error_name: Describe,
            error_string: Describe,
            _library: Library,
        }

        /// # Safety
        /// The library is the driver.
        unsafe fn find_calls(library: Library) -> Result<Driver, libloading::Error> {
            // cudarc's signatures are generated from the driver's header.
            $(let _: unsafe fn($($type),*) -> CUresult = sys::$name;)*
            // SAFETY: so each has its type, and the library is kept beside them.
            unsafe {
                Ok(Driver {
                    $($name: *library.get(stringify!($name))?,)*
                    error_name: *library.get("cuGetErrorName")?,
                    error_string: *library.get("cuGetErrorString")?,
                    _library: library,
                })
            }
        }

        $(
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub(super) unsafe fn $name($($param: $type),*) -> Code {
                // SAFETY: the caller does what the driver's manual asks.
                unsafe { (loaded().$name)($($param),*) }
            }
        )*
    };
}

calls! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();
    cuStreamSynchronize(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize);
}

/// Loads and starts the driver. It comes before any other call.
pub(super) fn start() -> Result<(), Error> {
    // SAFETY: the library of this name is the driver.
    let library = unsafe { Library::new(LIBRARY) }
        .map_err(|_| Error::Cuda("no NVIDIA driver was found: libcuda could not be loaded".into()))?;
    // SAFETY: as above.
    let driver = unsafe { find_calls(library) }
        .map_err(|_| Error::Cuda("the NVIDIA driver is too old: it lacks calls of CUDA 12".into()))?;
    DRIVER.get_or_init(|| driver);
    // SAFETY: it takes no pointer.
    unsafe { cuInit(0) }.or_cannot("start the NVIDIA driver")
}

fn loaded() -> &'static Driver {
    DRIVER.get().expect("a device has been opened")
}

impl Code {
    const SUCCESS: Code = Code(CUresult::CUDA_SUCCESS as c_uint);
    pub const OUT_OF_MEMORY: Code = Code(CUresult::CUDA_ERROR_OUT_OF_MEMORY as c_uint);

    /// Turns the driver's error into ours, saying what was being done.
    pub fn or_cannot(self, action: &str) -> Result<(), Error> {
        if self == Code::SUCCESS {
            return Ok(());
        }
        let name = self.text(loaded().error_name).unwrap_or_else(|| format!("error {}", self.0));
        let meaning = self.text(loaded().error_string).map(|text| format!(" ({text})")).unwrap_or_default();
        Err(Error::Cuda(format!("cannot {action}: {name}{meaning}")))
    }

    fn text(self, describe: Describe) -> Option<String> {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points at a static text that ends in a zero.
        unsafe { (describe(self, &mut text) == Code::SUCCESS).then(|| CStr::from_ptr(text).to_string_lossy().into()) }
    }
}

/// Runs `work`, which puts nothing in any stream, without spoiling a graph that some thread is capturing.
///
/// In a thread's default mode, the driver forbids calls such as allocations during any thread's capture.
pub(super) fn outside_capture<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the driver swaps one valid mode for another.
    let mut swap = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) }.or_cannot("set the capture mode");
    swap()?;
    let outcome = work();
    swap().and(outcome)
}
