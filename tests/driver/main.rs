//! How the runtime uses the CUDA driver, seen through the stand-in.

#![cfg(target_os = "linux")]

mod failures;
mod foreign;
mod growth;
mod launches;
mod lists;
mod memory;
mod profiles;
mod scatters;

use std::sync::{Mutex, MutexGuard, PoisonError};

use gatherfuse::Error;
use gatherfuse::cuda::Device;
use gatherfuse::ndarray::{Array2, Array4, array};

/// Device 0, for one test at a time, since a failed check is kept for the whole device.
fn device() -> (Device, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    gatherfuse_cuda_stand_in::install();
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (Device::new(0).unwrap(), turn)
}

fn features() -> Array4<f32> {
    Array4::from_shape_fn((2, 3, 6, 7), |(n, c, y, x)| (1 + n * 100 + c * 10 + y * x) as f32)
}

fn boxes() -> Array2<f32> {
    array![[1.0, 0.5, 1.0, 5.0, 4.5], [0.0, 2.0, 0.0, 6.5, 3.0]]
}

#[track_caller]
fn message<T>(outcome: Result<T, Error>) -> String {
    outcome.err().expect("the call fails").to_string()
}
