//! A kernel compiler for ops that gather, interpolate and reduce.
//!
//! An op is written once, in index notation. gatherfuse differentiates it, fuses it so that its samples are never
//! stored, and compiles it at run time. Forward and backward give the same bits on every run, at any thread count.
//!
//! ```
//! use gatherfuse::ndarray::{Array4, array};
//! use gatherfuse::ops::{roi_align, roi_align_backward};
//!
//! let features = Array4::from_shape_fn((1, 1, 4, 4), |(_, _, _, x)| x as f32);
//! let boxes = array![[0.0, 1.0, 1.0, 1.5, 1.5]];
//! let pooled = roi_align(&features, &boxes, [1, 1], 1.0, 1, true).run()?;
//! assert_eq!(pooled[[0, 0, 0, 0]], 0.75);
//!
//! let incoming = Array4::<f32>::ones((1, 1, 1, 1));
//! let gradient = roi_align_backward(&incoming, [1, 1, 4, 4], &boxes, [1, 1], 1.0, 1, true).threads(2).run()?;
//! assert_eq!(gradient.sum(), 1.0);
//! # Ok::<(), gatherfuse::Error>(())
//! ```
//!
//! [`ops`] is the library of kernels. [`kernel!`] defines your own, and [`compile`] does so from text at run time.
//! Each gives a [`Call`], which can be planned or run.

#![warn(missing_docs)]

// The macro's output names this crate.
extern crate self as gatherfuse;

pub mod ops;
mod source;

pub use gatherfuse_ir::DType;
/// Defines kernels, and checks them when the crate is built.
///
/// For a kernel `name` it makes a function `name`, a function `name_backward` if there is a `#[grad(..)]`, and a module
/// `name` whose `kernel()` gives the [`Kernel`]. `docs/language.md`, in this crate's source, describes the language.
///
/// ```
/// use gatherfuse::ndarray::array;
///
/// gatherfuse::kernel! {
///     /// The weighted sum of some rows of a table.
///     #[grad(table)]
///     pub fn bag<T: Float>(table: T[V, D], ids: i64[B, L], weights: T[B, L]) -> T[B, D] {
///         out[b, d] = sum(l => weights[b, l] * table[ids[b, l], d]);
///     }
/// }
///
/// # fn main() -> Result<(), gatherfuse::Error> {
/// let (table, ids, weights) = (array![[1.0, 2.0], [3.0, 4.0]], array![[1, 0]], array![[0.5, 2.0]]);
/// assert_eq!(bag(&table, &ids, &weights).run()?, array![[3.5, 6.0]]);
/// let gradient = bag_backward(&array![[1.0, 1.0]], [2, 2], &ids, &weights).run()?;
/// assert_eq!(gradient, array![[2.0, 2.0], [0.5, 0.5]]);
/// # Ok(())
/// # }
/// ```
pub use gatherfuse_macros::kernel;
/// ```no_run
/// use gatherfuse::cuda::Device;
/// use gatherfuse::ndarray::{Array4, array};
/// use gatherfuse::ops::roi_align;
///
/// let device = Device::new(0)?;
/// let features = device.upload(&Array4::<f32>::ones((1, 256, 50, 50)))?;
/// let boxes = device.upload(&array![[0.0f32, 8.0, 8.0, 40.0, 24.0]])?;
/// let pooled = roi_align(&features, &boxes, [7, 7], 1.0, 2, true).launch(&device)?;
/// device.check()?;
/// assert_eq!(pooled.download()?[[0, 0, 0, 0]], 1.0);
/// # Ok::<(), gatherfuse::Error>(())
/// ```
#[doc(inline)]
pub use gatherfuse_runtime::cuda;
pub use gatherfuse_runtime::{
    Arg, Call, Element, Emit, Error, Float, Kernel, Outputs, Param, ParamKind, Plan, Tensor, Untyped, View, ViewMut,
};
pub use half::{bf16, f16};
pub use ndarray;
pub use source::{SourceError, compile, compile_file};

kernel! {
    /// What lies outside a tensor, for a kernel that has `use std::sampling;`.
    pub enum Padding {
        /// Zeros.
        Zeros,
        /// The nearest element, repeated.
        Border,
        /// The tensor, mirrored.
        Reflection,
    }
}

/// Runs the examples of the manual as doctests.
#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
struct LanguageReference;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct RustGuide;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// For the macro's output only.
#[doc(hidden)]
pub mod __private {
    pub use gatherfuse_runtime::typed;

    pub fn decode(bytes: &[u8]) -> crate::Kernel {
        gatherfuse_runtime::from_graph(gatherfuse_ir::Graph::decode(bytes))
    }
}
