//! The cases that every back end must pass.
//!
//! `crate::backend` provides `run` and `run_into`. Both wait for the result, and return a bad row as `Error::Data`.

mod bad_rows;
mod coordinates;
mod dtypes;
mod empty;
mod fixtures;
mod gradients;
mod known_values;
pub mod layouts;
mod limits;
pub mod matching;
mod modes;
mod odd_inputs;
mod pyramids;
mod recorded;
mod shapes;
mod strides;
pub mod support;

/// How a back end is to run a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Fused,
    Unfused,
    Interpreted,
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Fused, Mode::Unfused, Mode::Interpreted];
    pub const COMPILED: [Mode; 2] = [Mode::Fused, Mode::Unfused];
}
