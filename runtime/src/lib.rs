//! Runs kernels: binds arguments, plans memory, compiles once a variant, and launches.
//!
//! [`Kernel`] and [`Call`] check the arguments and choose a program. Below them, the executors in `cpu` and `cuda`
//! take only that program and the bound arguments.
//!
//! Use it through `gatherfuse`, which re-exports what is stable.

mod arg;
mod batch;
mod bind;
mod bound;
mod cache;
mod call;
mod cpu;
pub mod cuda;
mod derivatives;
mod dump;
mod element;
mod error;
mod executable;
mod float_mode;
pub mod interop;
mod kernel;
mod outputs;
mod plan;
mod reference;
mod tensor;
pub mod testing;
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
