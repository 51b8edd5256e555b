//! The op tests on the CPU.
//!
//! `suite` holds the cases that every back end must pass. They are small, and reach the product only through
//! `crate::backend`, so a test binary for another device is its own `backend` and a `#[path]` to `suite/mod.rs`.

mod backend;
mod cpu;
mod suite;
