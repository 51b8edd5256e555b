//! Running kernels on NVIDIA GPUs. Only the driver is needed, and it is loaded when a [`Device`] is first opened.
//!
//! A launch does not wait for the device. So a row that fails a check cannot stop it: the failure is kept until
//! [`Device::check`] or a later launch reports it.

mod device;
mod driver;
mod foreign;
mod launch;
mod memory;
mod module;
mod status;
mod tensor;

pub(crate) use device::DEFAULT_STREAM;
pub use device::Device;
pub use foreign::Foreign;
pub(crate) use launch::Queue;
pub(crate) use memory::Allocation;
pub(crate) use module::Module;
pub use tensor::Tensor;
