//! A preflight's report in mapped host memory, which the host can look at without waiting for the device.

use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;
use gatherfuse_schedule::Report;

use super::driver;
use crate::Error;

pub(super) struct Status {
    kernel: String,
    report: Report,
    /// Never freed: a captured graph may write to them at any later time.
    words: &'static [AtomicU64],
    /// Their address on the device.
    pub address: usize,
}

impl Status {
    /// The device's context must be current.
    pub fn new(kernel: &str, report: &Report) -> Result<Status, Error> {
        let (count, mut host, mut address) = (report.words(), std::ptr::null_mut(), 0);
        // SAFETY: the allocation has room for `count` words, is aligned to a page, is cleared before it is shared, and
        // is never freed.
        let words = unsafe {
            driver::cuMemHostAlloc(&mut host, 8 * count, sys::CU_MEMHOSTALLOC_DEVICEMAP)
                .or_cannot("map a status word")?;
            driver::cuMemHostGetDevicePointer_v2(&mut address, host, 0).or_cannot("map a status word")?;
            host.cast::<u64>().write_bytes(0, count);
            std::slice::from_raw_parts(host.cast::<AtomicU64>(), count)
        };
        Ok(Status { kernel: kernel.to_owned(), report: report.clone(), words, address: address as usize })
    }

    /// The first word is read first: once it is set, the details behind it are complete.
    pub fn read(&self) -> Vec<u64> {
        self.words.iter().map(|word| word.load(Ordering::Acquire)).collect()
    }

    pub fn has_failure(&self) -> bool {
        self.words[0].load(Ordering::Relaxed) != 0
    }

    pub fn take_failure(&self, prefix: &str) -> Option<Error> {
        let message = self.report.failure(&self.read())?;
        self.words[0].store(0, Ordering::Release);
        Some(Error::Data { kernel: self.kernel.clone(), message: format!("{prefix}{message}") })
    }
}
