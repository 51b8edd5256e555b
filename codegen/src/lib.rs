//! The back ends. They translate loop nests one statement at a time and decide nothing.
//!
//! This crate does no I/O. It is internal: only `gatherfuse` itself has a stable interface.

pub mod cpu;
pub mod ptx;
