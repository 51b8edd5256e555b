//! The arguments of a call.

use gatherfuse_ir::DType;

use crate::{Tensor, View, cuda};

/// One argument of a call whose types are known only at run time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// A tensor.
    Tensor(View<'a>),
    /// A tensor without its elements: enough for a plan, and for a tensor that the kernel does not read.
    Shape(DType, Vec<usize>),
    /// A `Size`, or a list of them such as `[PH, PW]`.
    Sizes(Vec<usize>),
    /// An `i64` option.
    Int(i64),
    /// A float option.
    Float(f64),
    /// A `bool` option.
    Bool(bool),
    /// An option that chooses among names: `"border"` for `Padding::Border`.
    Choice(String),
    /// A list of tensors, of shapes or of options.
    List(Vec<Arg<'a>>),
}

impl<'a, T> From<View<'a, T>> for Arg<'a> {
    fn from(view: View<'a, T>) -> Arg<'a> {
        Arg::Tensor(View::of(view.layout))
    }
}

impl<'a> From<&'a Tensor> for Arg<'a> {
    fn from(tensor: &'a Tensor) -> Arg<'a> {
        Arg::Tensor(tensor.into())
    }
}

impl<'a, T> From<&'a cuda::Tensor<T>> for Arg<'a> {
    fn from(tensor: &'a cuda::Tensor<T>) -> Arg<'a> {
        View::from(tensor).into()
    }
}

impl Arg<'_> {
    /// The parts of a list, or else the argument itself.
    pub(crate) fn parts(&self) -> &[Self] {
        if let Arg::List(parts) = self { parts } else { std::slice::from_ref(self) }
    }
}
