#![doc = include_str!("../README.md")]

mod argument;
mod autograd;
#[cfg(feature = "cuda")]
mod cuda;
mod launch;
mod memory;
mod views;

pub use argument::{Argument, Arguments};
use candle_core::{Result, Tensor, bail};
use gatherfuse::Kernel;

/// Calls a [`Kernel`] on candle's tensors, and records its backward for those that track gradients.
///
/// The arguments are a tuple, in the order of the kernel's parameters. Options at the end may be left to their defaults.
pub trait Apply {
    /// The output of a kernel that has one.
    fn apply(&'static self, arguments: impl Arguments) -> Result<Tensor>;

    /// All outputs, in order. A list counts as its tensors.
    fn apply_all(&'static self, arguments: impl Arguments) -> Result<Vec<Tensor>>;
}

impl Apply for Kernel {
    fn apply(&'static self, arguments: impl Arguments) -> Result<Tensor> {
        match <[Tensor; 1]>::try_from(self.apply_all(arguments)?) {
            Ok([output]) => Ok(output),
            Err(outputs) => bail!("{} gives {} tensors; call `apply_all`", self.name(), outputs.len()),
        }
    }

    fn apply_all(&'static self, arguments: impl Arguments) -> Result<Vec<Tensor>> {
        autograd::call(self, argument::complete(self, arguments.into_vec())?)
    }
}
