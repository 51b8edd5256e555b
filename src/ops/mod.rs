//! The library of kernels. Each is written in the kernel language, and gets no help that yours would not.

mod roi;

pub use roi::*;

use crate::Kernel;

/// Every kernel of the library.
pub fn all() -> Vec<&'static Kernel> {
    vec![roi_align::kernel()]
}
