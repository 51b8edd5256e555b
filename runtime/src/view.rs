//! Borrowed, strided tensors. A view is checked when it is made, so every index in its shape is valid memory.

use std::marker::PhantomData;

use gatherfuse_ir::DType;
use ndarray::{ArrayBase, ArrayView, ArrayViewMut, Data, DataMut, Dimension, RawData};

use crate::{Element, Error};

/// Where the elements of a tensor are.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub dtype: DType,
    /// Of the element at index zero.
    pub address: usize,
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<isize>,
    /// The GPU whose memory it is in, if any.
    pub device: Option<usize>,
}

impl Layout {
    pub fn row_major(dtype: DType, address: usize, shape: &[usize]) -> Layout {
        let stride = |dim: usize| {
            shape[dim + 1..].iter().fold(1, |stride: usize, &size| stride.wrapping_mul(size.max(1))) as isize
        };
        Layout { dtype, address, shape: shape.to_vec(), strides: (0..shape.len()).map(stride).collect(), device: None }
    }

    /// With no gaps, and the second axis innermost. It needs two axes.
    pub fn channels_last(dtype: DType, address: usize, shape: &[usize]) -> Layout {
        let mut moved = shape.to_vec();
        moved[1..].rotate_left(1);
        let mut layout = Layout::row_major(dtype, address, &moved);
        layout.shape[1..].rotate_right(1);
        layout.strides[1..].rotate_right(1);
        layout
    }

    fn of_array<S: RawData<Elem: Element>, D: Dimension>(array: &ArrayBase<S, D>, first: *const S::Elem) -> Layout {
        let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
        Layout { dtype: S::Elem::DTYPE, address: first.expose_provenance(), shape, strides, device: None }
    }

    fn of_slice<T: Element>(data: *const [T], shape: &[usize]) -> Result<Layout, Error> {
        match shape.iter().fold(1, |count: u128, &size| count.saturating_mul(size as u128)) {
            count if count == data.len() as u128 => {
                Ok(Layout::row_major(T::DTYPE, data.cast::<T>().expose_provenance(), shape))
            }
            count => {
                Err(Error::View(format!("shape {shape:?} has {count} elements, but the slice has {}", data.len())))
            }
        }
    }

    /// The slice starts at the lowest address, which is not the first element if a stride is negative.
    fn of_strided_slice<T: Element>(data: *const [T], shape: &[usize], strides: &[isize]) -> Result<Layout, Error> {
        let reach = |backwards: bool| {
            let dims =
                shape.iter().zip(strides).filter(|&(_, &stride)| (stride < 0) == backwards && !shape.contains(&0));
            dims.fold(0, |reach: u128, (&size, stride)| {
                reach.saturating_add((size as u128 - 1) * stride.unsigned_abs() as u128)
            })
        };
        let needed = reach(true).saturating_add(reach(false)).saturating_add((!shape.contains(&0)).into());
        if needed > data.len() as u128 {
            let problem = format!(
                "shape {shape:?} with strides {strides:?} spans {needed} elements, but the slice has {}",
                data.len()
            );
            return Err(Error::View(problem));
        }
        let address = data.cast::<T>().wrapping_add(reach(true) as usize).expose_provenance();
        Layout::of_raw(None, T::DTYPE, address, shape, strides)
    }

    fn of_raw(
        device: Option<usize>,
        dtype: DType,
        address: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Layout, Error> {
        if shape.len() != strides.len() {
            return Err(Error::View(format!("shape {shape:?} and strides {strides:?} differ in length")));
        }
        if !address.is_multiple_of(dtype.bytes()) && !shape.contains(&0) {
            return Err(Error::View(format!("address {address:#x} is not aligned for {dtype}")));
        }
        Ok(Layout { dtype, address, shape: shape.to_vec(), strides: strides.to_vec(), device })
    }

    /// Requires each stride to step over all the smaller ones, so that no two indices share an element.
    pub fn without_overlap(self) -> Result<Layout, Error> {
        let dims = self.strides.iter().map(|stride| stride.unsigned_abs()).zip(self.shape.iter().copied());
        let mut dims: Vec<_> = dims.filter(|&(_, size)| size > 1 && !self.shape.contains(&0)).collect();
        dims.sort_unstable();
        match dims
            .into_iter()
            .try_fold(0, |reach, (stride, size)| (stride > reach).then(|| reach + stride * (size - 1)))
        {
            Some(_) => Ok(self),
            None => Err(Error::View(format!(
                "with shape {:?} and strides {:?}, elements of an output overlap",
                self.shape, self.strides
            ))),
        }
    }

    pub fn byte_stride(&self, dim: usize) -> i64 {
        (self.strides[dim] as i64).wrapping_mul(self.dtype.bytes() as i64)
    }
}

/// The element type of a [`View`] that is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

/// An input: borrowed elements with any strides.
///
/// Any `&ndarray` array or `ArrayView` converts to one, as does a `&`[`Tensor`](crate::Tensor).
#[derive(Clone, Debug)]
pub struct View<'a, T = Untyped> {
    pub(crate) layout: Layout,
    borrow: PhantomData<&'a T>,
}

impl<'a, T: Element> View<'a, T> {
    /// A row-major view of all of `data`.
    pub fn new(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        Layout::of_slice(data, shape).map(View::of)
    }

    /// A view with `strides` in elements, which may be zero or negative. `data` starts at the lowest address used.
    pub fn strided(data: &'a [T], shape: &[usize], strides: &[isize]) -> Result<Self, Error> {
        Layout::of_strided_slice(data, shape, strides).map(View::of)
    }
}

impl View<'_> {
    /// A view of another library's memory: on the GPU with the ordinal `device`, or else on the host. `address` is that
    /// of the element at index zero, and `strides` are in elements.
    ///
    /// # Safety
    /// Every index in `shape` is an initialised element, which nothing writes while the view or a launch uses it.
    pub unsafe fn from_raw(
        device: Option<usize>,
        dtype: DType,
        address: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        Layout::of_raw(device, dtype, address, shape, strides).map(View::of)
    }
}

impl<T> View<'_, T> {
    pub(crate) fn of(layout: Layout) -> Self {
        View { layout, borrow: PhantomData }
    }
}

impl<'a, S: Data<Elem: Element>, D: Dimension> From<&'a ArrayBase<S, D>> for View<'a, S::Elem> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        View::of(Layout::of_array(array, array.as_ptr()))
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for View<'a, T> {
    fn from(array: ArrayView<'a, T, D>) -> Self {
        View::of(Layout::of_array(&array, array.as_ptr()))
    }
}

/// An output that the caller supplies: borrowed elements with any strides that keep them apart.
///
/// Any `&mut ndarray` array or `ArrayViewMut` converts to one.
#[derive(Debug)]
pub struct ViewMut<'a> {
    pub(crate) layout: Layout,
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> ViewMut<'a> {
    /// A row-major view of all of `data`.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self, Error> {
        Layout::of_slice(std::ptr::from_mut(data), shape).map(ViewMut::of)
    }

    /// A view with `strides` in elements, which may be negative. `data` starts at the lowest address used.
    pub fn strided<T: Element>(data: &'a mut [T], shape: &[usize], strides: &[isize]) -> Result<Self, Error> {
        Layout::of_strided_slice(std::ptr::from_mut(data), shape, strides)?.without_overlap().map(ViewMut::of)
    }

    /// As [`View::from_raw`], for an output.
    ///
    /// # Safety
    /// Every index in `shape` is valid memory, which nothing else reads or writes while the view or a launch uses it.
    pub unsafe fn from_raw(
        device: Option<usize>,
        dtype: DType,
        address: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        Layout::of_raw(device, dtype, address, shape, strides)?.without_overlap().map(ViewMut::of)
    }

    pub(crate) fn of(layout: Layout) -> Self {
        ViewMut { layout, borrow: PhantomData }
    }
}

impl<'a, S: DataMut<Elem: Element>, D: Dimension> From<&'a mut ArrayBase<S, D>> for ViewMut<'a> {
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        array.view_mut().into()
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    fn from(mut array: ArrayViewMut<'a, T, D>) -> Self {
        let first = array.as_mut_ptr();
        ViewMut::of(Layout::of_array(&array, first))
    }
}
