//! Measures one call: its median time, and its peak memory as counted by the global allocator.

use std::alloc::System;
use std::time::{Duration, Instant};

use gatherfuse::{Error, Tensor};
use peakmem_alloc::{PeakMemAlloc, PeakMemAllocTrait};
use serde::Serialize;

#[global_allocator]
static ALLOCATOR: PeakMemAlloc<System> = PeakMemAlloc::system();

/// A call is repeated until this much time has passed.
const TIME_PER_CELL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Cell {
    /// The peak counts outputs and workspace, not inputs.
    Measured { median_ms: f64, peak_bytes: usize, runs: usize },
    /// The call was refused, or its memory could not be allocated.
    TooLarge { needed_bytes: u128 },
    /// The data is past a limit that only an unfused call has.
    Refused { refusal: String },
}

pub fn on_cpu(least_runs: usize, call: impl Fn() -> Result<Vec<Tensor>, Error>) -> Result<Cell, Error> {
    or_too_large(|| {
        repeat(least_runs, || {
            ALLOCATOR.reset_peak_memory();
            call().map(|outputs| (ALLOCATOR.get_peak_memory(), outputs))
        })
    })
}

pub fn or_too_large(measure: impl FnOnce() -> Result<Cell, Error>) -> Result<Cell, Error> {
    measure().or_else(|error| match error {
        Error::OverBudget { needed: bytes, .. } | Error::Allocation { bytes, .. } => {
            Ok(Cell::TooLarge { needed_bytes: bytes })
        }
        error => Err(error),
    })
}

/// `run` gives its peak bytes, and something to be dropped once the clock has stopped.
pub fn repeat<T>(least_runs: usize, mut run: impl FnMut() -> Result<(usize, T), Error>) -> Result<Cell, Error> {
    let (start, mut samples) = (Instant::now(), vec![]);
    while samples.len() < least_runs || start.elapsed() < TIME_PER_CELL {
        let before = Instant::now();
        let (bytes, _outputs) = run()?;
        samples.push((before.elapsed(), bytes));
    }
    // The first run also compiles. It counts only if it took all the time, and then compiling is a tiny part of it.
    if samples.len() > 1 {
        samples.remove(0);
    }
    samples.sort();
    let runs = samples.len();
    let median = (samples[(runs - 1) / 2].0 + samples[runs / 2].0) / 2;
    let peak_bytes = samples.iter().map(|&(_, bytes)| bytes).fold(0, usize::max);
    Ok(Cell::Measured { median_ms: median.as_secs_f64() * 1e3, peak_bytes, runs })
}
