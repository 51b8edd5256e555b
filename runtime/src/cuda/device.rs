//! A GPU: its primary context, and the failures that launches on it have left.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};

use super::status::Status;
use crate::Error;
use crate::cache::Cache;

/// Devices stay open, since their modules and other libraries live in the same primary context.
static OPENED: LazyLock<Cache<usize, State>> = LazyLock::new(Cache::default);

/// One GPU. Its tensors and launches are ordered on the default stream of its primary context.
///
/// No call changes which context is current on the calling thread.
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    name: String,
    stream: Arc<CudaStream>,
    statuses: Mutex<Vec<Arc<Status>>>,
}

/// Turns the driver's error into ours, saying what was being done.
pub(super) fn failed(action: &str) -> impl FnOnce(DriverError) -> Error {
    move |error| {
        let meaning = error.error_string().map(|text| format!(" ({})", text.to_string_lossy())).unwrap_or_default();
        Error::Cuda(format!("cannot {action}: {:?}{meaning}", error.0))
    }
}

/// Makes current again, when dropped, the context that was current when it was made.
pub(super) struct Restore(Option<sys::CUcontext>);

impl Restore {
    fn new() -> Result<Restore, Error> {
        result::ctx::get_current().map(Restore).map_err(failed("find the current context"))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: it was current on this thread a moment ago. A failure here shows again in the next call.
        _ = unsafe { result::ctx::set_current(self.0.unwrap_or(std::ptr::null_mut())) };
    }
}

impl Device {
    /// Opens the device with this ordinal. It is an error if there is no driver, or no such device.
    pub fn new(ordinal: usize) -> Result<Device, Error> {
        OPENED.get(ordinal, || open(ordinal)).map(Device)
    }

    /// Its number, as the driver counts.
    pub fn ordinal(&self) -> usize {
        self.0.stream.context().ordinal()
    }

    /// The name of its model.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Waits for all work on the device, then reports and clears the failure that a launch has left, if one has.
    pub fn check(&self) -> Result<(), Error> {
        let _restore = self.enter()?;
        result::ctx::synchronize().map_err(failed("finish the device's work"))?;
        self.take_failure("").map_or(Ok(()), Err)
    }

    pub(super) fn stream(&self) -> &Arc<CudaStream> {
        &self.0.stream
    }

    /// Makes its context current for as long as the result lives.
    pub(super) fn enter(&self) -> Result<Restore, Error> {
        let restore = Restore::new()?;
        self.0.stream.context().bind_to_thread().map_err(failed("use the device"))?;
        Ok(restore)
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
    // SAFETY: this only tries to load the driver's library, which every other call of cudarc would panic without.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Cuda("no NVIDIA driver was found: libcuda could not be loaded".into()));
    }
    result::init().map_err(failed("start the NVIDIA driver"))?;
    let count = result::device::get_count().map_err(failed("count the devices"))?;
    if ordinal >= count as usize {
        return Err(Error::Cuda(format!("there is no device cuda:{ordinal}; the driver has {count}")));
    }
    let _restore = Restore::new()?;
    let context = CudaContext::new(ordinal).map_err(failed("open the device"))?;
    // SAFETY: all of this context's allocations are used and freed on its one stream, which orders them.
    unsafe { context.disable_event_tracking() };
    Ok(State {
        name: context.name().map_err(failed("name the device"))?,
        stream: context.default_stream(),
        statuses: Mutex::default(),
    })
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{} ({})", self.ordinal(), self.name())
    }
}
