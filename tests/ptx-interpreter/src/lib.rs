//! Runs PTX text on the CPU, so that generated kernels can be tested without a GPU.
//!
//! [`Module::parse`] checks and decodes the text once; [`Kernel::launch`] runs a grid over a
//! [`GlobalMemory`]. Whatever PTX leaves undefined or unspecified is a [`ParseError`] or a
//! [`Fault`] here, since a kernel that relies on it may work on one GPU and not on the next.
//!
//! Blocks run one at a time, in an order drawn from the seed. The threads of a block take turns,
//! also drawn from the seed, and nothing keeps the lanes of a warp in step.

#![forbid(unsafe_code)]

mod error;
mod execute;
mod global_memory;
mod instruction;
mod kernel;
mod parse;
mod semantics;
mod types;

pub use error::{Fault, FaultKind, LaunchError, ParseError, Space};
pub use execute::{Launch, Profile, Statistics};
pub use global_memory::{Allocation, GlobalMemory, UNINITIALISED_BYTE};
pub use kernel::{
    Kernel, MAX_BLOCK, MAX_GRID, MAX_PARAMETER_BYTES, MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES, MAX_THREADS_PER_BLOCK,
    Module, Parameter, WARP_SIZE,
};
