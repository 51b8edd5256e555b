//! The op tests and the compiler's tests of values, on CUDA.
//!
//! They run on the stand-in driver, which interprets the PTX. With `GATHERFUSE_TEST_GPU=1` they run on device 0 of the
//! real driver instead, and fail if there is none.

#![cfg(target_os = "linux")]

mod backend;
mod scatters;
mod schedules;
#[path = "../ops/suite/mod.rs"]
mod suite;
#[path = "../compiler/values/mod.rs"]
mod values;
