//! A GPU: its primary context, and the failures that launches on it have left.

use std::ffi::CStr;
use std::fmt;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudarc::driver::sys;

use super::driver;
use super::memory::Pool;
use super::status::Status;
use crate::Error;
use crate::cache::Cache;

pub(crate) const DEFAULT_STREAM: sys::CUstream = null_mut();

/// Devices stay open, since their modules and other libraries live in the same primary context.
static OPENED: LazyLock<Cache<usize, State>> = LazyLock::new(Cache::default);

/// One GPU. Its tensors and launches are ordered on the default stream of its primary context.
///
/// No call changes which context is current on the calling thread.
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    ordinal: usize,
    name: String,
    handle: sys::CUdevice,
    context: sys::CUcontext,
    /// Made by the first allocation, so never for a library that brings its own memory.
    pool: Cache<(), Option<Pool>>,
    statuses: Mutex<Vec<Arc<Status>>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

/// Makes current again, when dropped, the context that was current when it was made.
pub(super) struct Restore(sys::CUcontext);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: it was current on this thread a moment ago. A failure here shows again in the next call.
        _ = unsafe { driver::cuCtxSetCurrent(self.0) };
    }
}

impl Device {
    /// Opens the device with this ordinal. It is an error if there is no driver, or no such device.
    pub fn new(ordinal: usize) -> Result<Device, Error> {
        OPENED.get(ordinal, || open(ordinal)).map(Device)
    }

    /// Its number, as the driver counts.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The name of its model.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Waits for all work on the device, then reports and clears the failure that a launch has left, if one has.
    pub fn check(&self) -> Result<(), Error> {
        let _restore = self.enter()?;
        // SAFETY: it takes no pointer.
        unsafe { driver::cuCtxSynchronize() }.or_cannot("finish the device's work")?;
        self.take_failure("").map_or(Ok(()), Err)
    }

    pub(super) fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<i32, Error> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { driver::cuDeviceGetAttribute(&mut value, attribute, self.0.handle) }.or_cannot("query the device")?;
        Ok(value)
    }

    pub(super) fn pool(&self) -> Result<Arc<Option<Pool>>, Error> {
        self.0.pool.get((), || driver::outside_capture(|| Pool::new(self)))
    }

    /// Makes its context current for as long as the result lives.
    pub(super) fn enter(&self) -> Result<Restore, Error> {
        let mut current = null_mut();
        // SAFETY: the pointer is to a local, and the context is never released.
        unsafe {
            driver::cuCtxGetCurrent(&mut current).or_cannot("find the current context")?;
            driver::cuCtxSetCurrent(self.0.context).or_cannot("use the device")?;
        }
        Ok(Restore(current))
    }

    pub(super) fn watch(&self, status: Arc<Status>) {
        self.0.statuses.lock().unwrap_or_else(PoisonError::into_inner).push(status);
    }

    pub(super) fn has_failure(&self) -> bool {
        self.0.statuses.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|status| status.has_failure())
    }

    /// Clears every failure that is visible, and gives the first, with `prefix` before its message.
    pub(super) fn take_failure(&self, prefix: &str) -> Option<Error> {
        let statuses = self.0.statuses.lock().unwrap_or_else(PoisonError::into_inner);
        statuses.iter().filter_map(|status| status.take_failure(prefix)).reduce(|first, _| first)
    }
}

fn open(ordinal: usize) -> Result<State, Error> {
    driver::start()?;
    let (mut count, mut handle, mut context, mut name) = (0, 0, null_mut(), [0u8; 256]);
    // SAFETY: the pointer is to a local.
    unsafe { driver::cuDeviceGetCount(&mut count) }.or_cannot("count the devices")?;
    if ordinal >= count as usize {
        return Err(Error::Cuda(format!("there is no device cuda:{ordinal}; the driver has {count}")));
    }
    // SAFETY: the pointers are to locals, and the name has room for more than the driver is told.
    unsafe {
        driver::cuDeviceGet(&mut handle, ordinal as i32).or_cannot("open the device")?;
        driver::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, handle)
            .or_cannot("name the device")?;
        driver::cuDevicePrimaryCtxRetain(&mut context, handle).or_cannot("open the device")?;
    }
    let name = CStr::from_bytes_until_nul(&name).expect("its last byte is never written").to_string_lossy().into();
    Ok(State { ordinal, name, handle, context, pool: Cache::default(), statuses: Mutex::default() })
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{} ({})", self.ordinal(), self.name())
    }
}
