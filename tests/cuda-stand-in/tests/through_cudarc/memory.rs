//! Allocation, copies, mapped host memory and pointer attributes.

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUpointer_attribute::*, CUresult::*};

use crate::harness::{address, affine, code, function, open, shape};

#[test]
fn bytes_travel_between_host_and_devices() {
    let (first, second) = (open(0).default_stream(), open(1).default_stream());
    let bytes: Vec<u8> = (0..11).collect();
    let near = first.clone_dtod(&first.clone_htod(&bytes).unwrap()).unwrap();
    let far = second.clone_dtod(&near).unwrap();
    assert_eq!(second.clone_dtoh(&far.slice(3..)).unwrap(), bytes[3..]);
    // SAFETY: the source is a live slice, and the stand-in checks the destination.
    let overrun = unsafe { result::memcpy_htod_sync(address(&far) + 1, &bytes) };
    assert_eq!(code(overrun), CUDA_ERROR_INVALID_VALUE);
}

#[test]
fn only_a_pool_gives_zero_bytes() {
    let stream = open(0).default_stream();
    let empty = stream.alloc_zeros::<f32>(0).unwrap();
    assert_eq!(stream.clone_dtoh(&empty).unwrap(), []);
    assert_eq!(code(open(1).default_stream().alloc_zeros::<f32>(0)), CUDA_ERROR_INVALID_VALUE);
}

#[test]
fn memory_runs_out_and_comes_back() {
    const OVER_HALF: usize = 600 << 20;
    for context in [open(0), open(1)] {
        // SAFETY: the memory is never read.
        let allocate = || unsafe { context.default_stream().alloc::<u8>(OVER_HALF) };
        let held = allocate().unwrap();
        let (free, total) = context.mem_get_info().unwrap();
        assert!(free <= total - OVER_HALF);
        assert_eq!(code(allocate()), CUDA_ERROR_OUT_OF_MEMORY);
        drop(held);
        assert_eq!(code(allocate()), CUDA_SUCCESS);
    }
}

#[test]
fn kernels_write_to_mapped_host_memory() {
    let context = open(1);
    let (stream, function) = (context.default_stream(), function(&context, "affine"));
    let mut mapped = 0;
    // SAFETY: the host block holds two floats, and is not touched after it is freed.
    unsafe {
        let host = result::malloc_host(8, sys::CU_MEMHOSTALLOC_DEVICEMAP).unwrap();
        host.cast::<[f32; 2]>().write([1.0, 2.0]);
        assert_eq!(sys::cuMemHostGetDevicePointer_v2(&mut mapped, host, 0), CUDA_SUCCESS);
        assert_eq!(affine(&stream, &function, mapped, shape(1, 2)), CUDA_SUCCESS);
        assert_eq!(host.cast::<[f32; 2]>().read(), [3.0, 5.0]);
        assert_eq!(affine(&stream, &function, mapped, shape(1, 3)), CUDA_ERROR_ILLEGAL_ADDRESS);
        result::free_host(host).unwrap();
    }
}

#[test]
fn pointers_know_their_device() {
    let device_of = |address| {
        let mut ordinal = -1i32;
        // SAFETY: this attribute is an int.
        let status = unsafe {
            sys::cuPointerGetAttribute((&raw mut ordinal).cast(), CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        };
        (status, ordinal)
    };
    for ordinal in 0..2 {
        let bytes = open(ordinal).default_stream().alloc_zeros::<u8>(8).unwrap();
        assert_eq!(device_of(address(&bytes) + 7), (CUDA_SUCCESS, ordinal as i32));
        assert_eq!(device_of(address(&bytes) + 8), (CUDA_ERROR_INVALID_VALUE, -1));
    }
}
