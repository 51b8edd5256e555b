//! The fault that `GATHERFUSE_STAND_IN_FAULT` plants in a process.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::status::{Error, Status};

static FAULT: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("GATHERFUSE_STAND_IN_FAULT").ok());
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

pub fn has_no_jit() -> bool {
    FAULT.as_deref() == Some("jit")
}

/// As on a GPU, the launch itself succeeds.
pub fn note_launch(kernel: &str) {
    HAS_FAULTED.fetch_or(FAULT.as_ref().is_some_and(|part| kernel.contains(part)), Ordering::Relaxed);
}

/// Every use of a context reports the fault, for as long as the process lives.
pub fn sticky_error() -> Status {
    if HAS_FAULTED.load(Ordering::Relaxed) { Err(Error::ILLEGAL_ADDRESS) } else { Ok(()) }
}
