//! From a call's untyped results to the types that its kernel's signature promises.

use ndarray::{Array, Dimension};

use crate::{Element, Tensor, cuda};

/// What a [`Call`](crate::Call) returns: an array, a `Vec` of arrays, a tuple of those, or a `Vec` of [`Tensor`]s.
pub trait Outputs: Sized {
    /// The same on a GPU, with a [`cuda::Tensor`] for each array.
    type OnDevice;

    #[doc(hidden)]
    fn from_tensors(tensors: Vec<Vec<Tensor>>) -> Self;

    #[doc(hidden)]
    fn from_device(tensors: Vec<Vec<cuda::Tensor>>) -> Self::OnDevice;
}

impl Outputs for Vec<Tensor> {
    type OnDevice = Vec<cuda::Tensor>;

    fn from_tensors(tensors: Vec<Vec<Tensor>>) -> Self {
        tensors.into_iter().flatten().collect()
    }

    fn from_device(tensors: Vec<Vec<cuda::Tensor>>) -> Self::OnDevice {
        tensors.into_iter().flatten().collect()
    }
}

impl<T: Element, D: Dimension> Outputs for Vec<Array<T, D>> {
    type OnDevice = Vec<cuda::Tensor<T>>;

    fn from_tensors(tensors: Vec<Vec<Tensor>>) -> Self {
        let arrays = tensors.into_iter().flatten().map(|tensor| tensor.into_array()?.into_dimensionality().ok());
        arrays.collect::<Option<_>>().expect("the macro declared the kernel's own output type")
    }

    fn from_device(tensors: Vec<Vec<cuda::Tensor>>) -> Self::OnDevice {
        tensors.into_iter().flatten().map(cuda::Tensor::typed).collect()
    }
}

impl<T: Element, D: Dimension> Outputs for Array<T, D> {
    type OnDevice = cuda::Tensor<T>;

    fn from_tensors(tensors: Vec<Vec<Tensor>>) -> Self {
        Vec::<Self>::from_tensors(tensors).remove(0)
    }

    fn from_device(tensors: Vec<Vec<cuda::Tensor>>) -> Self::OnDevice {
        Vec::<Self>::from_device(tensors).remove(0)
    }
}

macro_rules! tuples {
    ($only:ident) => {};
    ($first:ident $($rest:ident)+) => {
        tuple!($first $($rest)+);
        tuples!($($rest)+);
    };
}

macro_rules! tuple {
    ($($part:ident)+) => {
        impl<$($part: Outputs),+> Outputs for ($($part),+) {
            type OnDevice = ($($part::OnDevice),+);

            fn from_tensors(tensors: Vec<Vec<Tensor>>) -> Self {
                let mut tensors = tensors.into_iter();
                ($($part::from_tensors(Vec::from_iter(tensors.next()))),+)
            }

            fn from_device(tensors: Vec<Vec<cuda::Tensor>>) -> Self::OnDevice {
                let mut tensors = tensors.into_iter();
                ($($part::from_device(Vec::from_iter(tensors.next()))),+)
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
