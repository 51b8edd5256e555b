//! Tensors in a GPU's memory.

use std::marker::PhantomData;
use std::ops::Range;

use gatherfuse_ir::DType;
use ndarray::{ArrayD, ArrayView, ShapeBuilder};

use super::device::DEFAULT_STREAM;
use super::memory::Allocation;
use super::{Device, driver};
use crate::bound::{Extent, is_too_large};
use crate::element::with_element;
use crate::view::Layout;
use crate::{Element, Error, Untyped, View, ViewMut, cpu};

/// A tensor on a [`Device`]. `&tensor` is an input of any kernel, and `&mut tensor` an output.
#[derive(Debug)]
pub struct Tensor<T = Untyped> {
    memory: Allocation,
    pub(crate) layout: Layout,
    element: PhantomData<T>,
}

/// The bytes from the lowest element of a layout to the end of the highest, relative to its first element.
fn span(layout: &Layout) -> Range<isize> {
    let reaches = || layout.shape.iter().zip(&layout.strides).map(|(&size, stride)| (size as isize - 1) * stride);
    let bytes = layout.dtype.bytes() as isize;
    match layout.shape.contains(&0) {
        true => 0..0,
        false => {
            reaches().map(|reach| reach.min(0)).sum::<isize>() * bytes
                ..(reaches().map(|reach| reach.max(0)).sum::<isize>() + 1) * bytes
        }
    }
}

/// A copy of a host layout's span with zeros between the elements, or none if the elements fill it.
///
/// A view does not borrow its gaps: another thread may be writing them.
fn with_zeroed_gaps(layout: &Layout) -> Result<Option<Vec<u8>>, Error> {
    let (span, mut run_bytes) = (span(layout), layout.dtype.bytes());
    let dims = layout.shape.iter().enumerate().filter(|&(_, &size)| size > 1 && !span.is_empty());
    let mut dims = Vec::from_iter(dims.map(|(dim, &size)| (layout.byte_stride(dim).unsigned_abs() as usize, size)));
    dims.sort_unstable();
    // The axes of least stride make runs of adjacent elements, and the others place those runs.
    let mut outer = dims.as_slice();
    while let [(stride, size), rest @ ..] = outer
        && *stride <= run_bytes
    {
        (run_bytes, outer) = (run_bytes + stride * (size - 1), rest);
    }
    if outer.is_empty() {
        return Ok(None);
    }
    let mut copy = cpu::reserve::<u8>(span.len(), "an upload")?;
    copy.resize(span.len(), 0);
    for_offsets(outer, 0, &mut |offset| {
        let run = std::ptr::with_exposed_provenance(layout.address.wrapping_add_signed(span.start) + offset);
        // SAFETY: a run holds nothing but elements, which the view borrows.
        copy[offset..][..run_bytes].copy_from_slice(unsafe { std::slice::from_raw_parts(run, run_bytes) });
    });
    Ok(Some(copy))
}

/// Visits the offset from `start` of each index of some axes, which are given as a stride and a size.
fn for_offsets(dims: &[(usize, usize)], start: usize, visit: &mut impl FnMut(usize)) {
    match dims {
        [] => visit(start),
        [inner @ .., (stride, size)] => (0..*size).for_each(|at| for_offsets(inner, start + at * stride, visit)),
    }
}

impl Device {
    /// Copies a tensor to the device, and waits. It keeps its strides, and the gaps in a strided view become zeros.
    pub fn upload<'a, T: 'a>(&self, view: impl Into<View<'a, T>>) -> Result<Tensor<T>, Error> {
        let source = view.into().layout;
        if let Some(ordinal) = source.device {
            return Err(Error::View(format!("only host memory can be uploaded, and this is on cuda:{ordinal}")));
        }
        if is_too_large(&source.shape) {
            return Err(Error::View(format!("shape {:?} is past the limit of 2^48 elements", source.shape)));
        }
        let span = span(&source);
        let (memory, _restore) = (Allocation::new(self, span.len(), "an upload")?, self.enter()?);
        if !span.is_empty() {
            let copy = with_zeroed_gaps(&source)?;
            let in_place = std::ptr::with_exposed_provenance(source.address.wrapping_add_signed(span.start));
            let start = copy.as_ref().map_or(in_place, Vec::as_ptr);
            // SAFETY: the bytes are the copy's, or all elements that the view borrows. They have been read on return.
            unsafe {
                driver::cuMemcpyHtoD_v2(memory.address as u64, start.cast(), span.len())
                    .or_cannot("copy to the device")?;
                // From pageable memory that call only stages the copy, which other streams would not wait for.
                driver::cuStreamSynchronize(DEFAULT_STREAM).or_cannot("copy to the device")?;
            }
        }
        let layout =
            Layout { address: memory.address + span.start.unsigned_abs(), device: Some(self.ordinal()), ..source };
        Ok(Tensor { memory, layout, element: PhantomData })
    }
}

impl<T> Tensor<T> {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The device address of the element at index zero, for other libraries.
    pub fn address(&self) -> usize {
        self.layout.address
    }

    fn download_as<E: Element>(&self) -> Result<ArrayD<E>, Error> {
        let (Layout { shape, strides, .. }, count) = (&self.layout, span(&self.layout).len() / size_of::<E>());
        let (mut elements, _restore) = (cpu::reserve::<E>(count, "a download")?, self.memory.device.enter()?);
        if count > 0 {
            let (start, bytes) = (elements.as_mut_ptr().cast::<u8>(), count * size_of::<E>());
            // SAFETY: the allocation is the span, and holds elements of `E` once each true byte is 1. The copy waits for
            // the default stream.
            unsafe {
                driver::cuMemcpyDtoH_v2(start.cast(), self.memory.address as u64, bytes)
                    .or_cannot("copy from the device")?;
                if E::DTYPE == DType::Bool {
                    std::slice::from_raw_parts_mut(start, bytes)
                        .iter_mut()
                        .for_each(|byte| *byte = u8::from(*byte != 0));
                }
                elements.set_len(count);
            }
        }
        let whole = "the span holds the whole layout";
        if count == 0 || *strides == Layout::row_major(E::DTYPE, 0, shape).strides {
            return Ok(ArrayD::from_shape_vec(shape.clone(), elements).expect(whole));
        }
        let strides: Vec<_> = strides.iter().map(|&stride| stride as usize).collect();
        let view = ArrayView::from_shape(shape.clone().strides(strides), &elements).expect(whole);
        let mut dense = cpu::reserve::<E>(view.len(), "a download")?;
        dense.extend(view.iter().copied());
        Ok(ArrayD::from_shape_vec(shape.clone(), dense).expect("it has every element"))
    }
}

impl<T: Element> Tensor<T> {
    /// Waits for the launches that write it, and copies it to the host.
    pub fn download(&self) -> Result<ArrayD<T>, Error> {
        self.download_as()
    }
}

impl Tensor {
    /// Waits for the launches that write it, and copies it to the host.
    pub fn download(&self) -> Result<crate::Tensor, Error> {
        fn download<E: Element>(tensor: &Tensor) -> Result<crate::Tensor, Error> {
            tensor.download_as::<E>().map(Into::into)
        }
        with_element!(self.dtype(), download(self))
    }

    /// A row-major output, for a launch to fill.
    pub(crate) fn uninitialised(device: &Device, extent: &Extent, name: &str) -> Result<Tensor, Error> {
        let memory = Allocation::new(device, extent.bytes() as usize, &format!("`{name}`"))?;
        let layout =
            Layout { device: Some(device.ordinal()), ..Layout::row_major(extent.dtype, memory.address, &extent.shape) };
        Ok(Tensor { memory, layout, element: PhantomData })
    }

    pub(crate) fn typed<T: Element>(self) -> Tensor<T> {
        assert_eq!(self.dtype(), T::DTYPE, "the macro declared the kernel's own output type");
        Tensor { memory: self.memory, layout: self.layout, element: PhantomData }
    }
}

impl<'a, T> From<&'a Tensor<T>> for View<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        View::of(tensor.layout.clone())
    }
}

impl<'a, T> From<&'a mut Tensor<T>> for ViewMut<'a> {
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        ViewMut::of(tensor.layout.clone())
    }
}
