//! Tensors in NumPy's .npy format.

mod read;
mod write;

pub use read::read;
pub use write::write;
