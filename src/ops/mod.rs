//! The library of kernels. Each is written in the kernel language, and gets no help that yours would not.

use crate::Kernel;

include!(concat!(env!("OUT_DIR"), "/ops.rs"));

/// Every kernel of the library, in the order of their names.
pub fn all() -> Vec<&'static Kernel> {
    KERNELS.iter().map(|kernel| kernel()).collect()
}
