//! Tensors in a GPU's memory.

use std::marker::PhantomData;
use std::ops::Range;

use cudarc::driver::{CudaSlice, DevicePtr, result, sys};
use gatherfuse_ir::DType;
use ndarray::{ArrayD, ArrayView, ShapeBuilder};

use super::Device;
use super::device::failed;
use crate::bound::{Extent, is_too_large};
use crate::element::with_element;
use crate::view::Layout;
use crate::{Element, Error, Untyped, View, ViewMut, cpu};

/// Memory on a device, freed in the order of its stream.
#[derive(Debug)]
pub(super) struct Allocation {
    device: Device,
    slice: Option<CudaSlice<u8>>,
    pub address: usize,
}

impl Allocation {
    pub fn new(device: &Device, bytes: usize, purpose: &str) -> Result<Allocation, Error> {
        let (_restore, stream) = (device.enter()?, device.stream());
        // SAFETY: no byte is read before a copy or a kernel has written it. The driver refuses a size of zero.
        let slice = unsafe { stream.alloc::<u8>(bytes.max(1)) }.map_err(|error| match error.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                Error::Allocation { bytes: bytes as u128, purpose: purpose.to_owned() }
            }
            _ => failed("allocate memory")(error),
        })?;
        let address = slice.device_ptr(stream).0 as usize;
        Ok(Allocation { device: device.clone(), slice: Some(slice), address })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _restore = self.device.enter();
        self.slice = None;
    }
}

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

impl Device {
    /// Copies a tensor to the device, and waits. It keeps its strides, so the gaps in a strided view are copied too.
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
            let start = std::ptr::with_exposed_provenance(source.address.wrapping_add_signed(span.start));
            // SAFETY: the span lies in one allocation that the view borrows, and has been read when this returns.
            unsafe { sys::cuMemcpyHtoD_v2(memory.address as u64, start, span.len()) }
                .result()
                .map_err(failed("copy to the device"))?;
            // From pageable memory that call only stages the copy, which other streams would not wait for.
            self.stream().synchronize().map_err(failed("copy to the device"))?;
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
            // SAFETY: the allocation is the span, and holds elements of `E`. The copy waits for the default stream.
            unsafe {
                let copy =
                    result::memcpy_dtoh_sync(&mut elements.spare_capacity_mut()[..count], self.memory.address as u64);
                copy.map_err(failed("copy from the device"))?;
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
    pub(super) fn uninitialised(device: &Device, extent: &Extent, name: &str) -> Result<Tensor, Error> {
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
