//! An owned array whose element type is known only at run time.

use std::any::Any;
use std::fmt::Debug;

use gatherfuse_ir::DType;
use ndarray::{Array, ArrayD, Dimension};

use crate::view::Layout;
use crate::{Element, View};

/// An ndarray array of any [`Element`], for calls whose types are known only at run time.
#[derive(Debug)]
pub struct Tensor(Box<dyn AnyArray>);

trait AnyArray: Any + Debug + Send + Sync {
    fn dtype(&self) -> DType;
    fn sizes(&self) -> &[usize];
    fn layout(&self) -> Layout;
}

impl<T: Element> AnyArray for ArrayD<T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn sizes(&self) -> &[usize] {
        self.shape()
    }

    fn layout(&self) -> Layout {
        View::from(self).layout
    }
}

impl Tensor {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.sizes()
    }

    /// The array, if it holds `T`.
    pub fn as_array<T: Element>(&self) -> Option<&ArrayD<T>> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// The array, if it holds `T`.
    pub fn into_array<T: Element>(self) -> Option<ArrayD<T>> {
        (self.0 as Box<dyn Any>).downcast().ok().map(|array| *array)
    }
}

impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    fn from(array: Array<T, D>) -> Tensor {
        Tensor(Box::new(array.into_dyn()))
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> View<'a> {
        View::of(tensor.0.layout())
    }
}
