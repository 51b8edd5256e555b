//! Tests of the language and the compiler, on kernels that are not in the library.
//!
//! [`values`] reaches compiled code only through [`backend`], so that a test binary for another device can include it
//! beside a `backend` of its own. The other modules are about the CPU, or about no device at all.

mod accuracy;
mod backend;
mod culling;
mod expansion;
mod interior;
mod lanes;
mod layouts;
mod long_calls;
mod nans;
mod patches;
mod schedules;
mod snapshots;
mod sources;
mod staged;
mod tasks;
mod values;
mod widths;
