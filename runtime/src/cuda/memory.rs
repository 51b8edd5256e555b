//! Memory on a device, allocated and freed in the order of its default stream.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED};

use super::Device;
use super::device::DEFAULT_STREAM;
use super::driver::{self, Code};
use crate::Error;

/// A memory pool that keeps what is freed. The device's default pool gives that back at every wait, and its settings
/// belong to the whole process.
pub(super) struct Pool(sys::CUmemoryPool);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// There is none if the device has no memory pools.
    pub fn new(device: &Device) -> Result<Option<Pool>, Error> {
        if device.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Ok(None);
        }
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: device.ordinal() as i32,
            },
            win32SecurityAttributes: null_mut(),
            reserved: [0; _],
        };
        let (mut pool, mut kept_bytes) = (null_mut(), u64::MAX);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pointers are to locals, and the threshold's value is a `u64`.
        unsafe {
            driver::cuMemPoolCreate(&mut pool, &properties).or_cannot("make a memory pool")?;
            driver::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept_bytes).cast())
                .or_cannot("make a memory pool")?;
        }
        Ok(Some(Pool(pool)))
    }
}

#[derive(Debug)]
pub(crate) struct Allocation {
    pub device: Device,
    pub address: usize,
    is_pooled: bool,
}

impl Allocation {
    pub fn new(device: &Device, bytes: usize, purpose: &str) -> Result<Allocation, Error> {
        let _restore = device.enter()?;
        // The driver refuses a size of zero.
        let (pool, size, mut address) = (device.pool()?, bytes.max(1), 0);
        // SAFETY: the device's context is current, and the pool is that device's.
        let code = unsafe {
            match &*pool {
                Some(pool) => driver::cuMemAllocFromPoolAsync(&mut address, size, pool.0, DEFAULT_STREAM),
                None => driver::cuMemAlloc_v2(&mut address, size),
            }
        };
        if code == Code::OUT_OF_MEMORY {
            return Err(Error::Allocation { bytes: bytes as u128, purpose: purpose.to_owned() });
        }
        code.or_cannot("allocate memory")?;
        Ok(Allocation { device: device.clone(), address: address as usize, is_pooled: pool.is_some() })
    }
}

impl Drop for Allocation {
    /// A failure here is the context's, and shows again in the next call.
    fn drop(&mut self) {
        let Ok(_restore) = self.device.enter() else { return };
        // SAFETY: the memory is freed once, after the work that the default stream holds.
        unsafe {
            if self.is_pooled {
                _ = driver::cuMemFreeAsync(self.address as u64, DEFAULT_STREAM);
            } else {
                _ = driver::cuStreamSynchronize(DEFAULT_STREAM);
                _ = driver::cuMemFree_v2(self.address as u64);
            }
        }
    }
}
