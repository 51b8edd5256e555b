//! Runs kernels: binds arguments, plans memory, compiles once a variant, and launches.
//!
//! Use it through `gatherfuse`, which re-exports what is stable.

mod arg;
mod bind;
mod bound;
mod cache;
mod call;
mod cpu;
pub mod cuda;
mod dump;
mod element;
mod error;
mod float_mode;
pub mod interop;
mod kernel;
mod outputs;
mod plan;
mod reference;
mod request;
mod tensor;
mod view;

pub use arg::Arg;
pub use call::{Call, typed};
pub use dump::Emit;
pub use element::{Element, Float};
pub use error::Error;
pub use kernel::{Kernel, Param, ParamKind, from_graph};
pub use outputs::Outputs;
pub use plan::Plan;
pub use tensor::Tensor;
pub use view::{Untyped, View, ViewMut};
