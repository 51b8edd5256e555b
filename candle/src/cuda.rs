//! candle's memory and stream on a GPU.

use std::ffi::c_void;

use candle_core::cuda::CudaDType;
use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut, DeviceRepr};
use candle_core::{CudaDevice, CudaStorage, DType, Error, Result, Storage};

use crate::memory::{Allocation, with_element};

/// The same GPU as gatherfuse has it, and the stream that candle queues its own kernels on.
pub(crate) fn queue(device: &CudaDevice) -> Result<(gatherfuse::cuda::Device, *mut c_void)> {
    let stream = device.cuda_stream();
    Ok((gatherfuse::cuda::Device::new(stream.context().ordinal()).map_err(Error::wrap)?, stream.cu_stream().cast()))
}

/// This also makes the stream wait for any other that writes the storage, and records a read of it in this one.
pub(crate) fn address(storage: &CudaStorage, dtype: DType) -> Result<usize> {
    fn of<T: CudaDType>(storage: &CudaStorage) -> Result<usize> {
        Ok(storage.as_cuda_slice::<T>()?.device_ptr(&storage.device.cuda_stream()).0 as usize)
    }
    with_element!(dtype, of(storage))
}

pub(crate) fn allocate(device: &CudaDevice, dtype: DType, count: usize) -> Result<Allocation> {
    fn of<T: CudaDType + DeviceRepr + 'static>(device: CudaDevice, count: usize) -> Result<Allocation> {
        // SAFETY: nothing reads it before `assume_written`. The driver refuses to allocate nothing.
        let (mut slice, stream) = (unsafe { device.alloc::<T>(count.max(1)) }?, device.cuda_stream());
        let address = slice.device_ptr_mut(&stream).0 as usize;
        let finish = move || {
            // Records the write, now that it has been queued.
            drop(slice.device_ptr_mut(&stream));
            Storage::Cuda(CudaStorage::wrap_cuda_slice(slice, device))
        };
        Ok(Allocation { address, finish: Box::new(finish) })
    }
    with_element!(dtype, of(device.clone(), count))
}
