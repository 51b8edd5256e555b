//! Devices, the context stack, streams, events and error texts.

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult::*};
use cudarc::driver::{CudaContext, DriverError, result};

use crate::harness::{code, open};

#[test]
fn there_are_two_devices() {
    for ordinal in 0..2 {
        let context = open(ordinal);
        assert_eq!(context.name().unwrap(), "gatherfuse PTX interpreter");
        assert_eq!(context.total_mem().unwrap(), 1 << 30);
        assert_eq!(context.compute_capability().unwrap(), (7, 0));
        assert_eq!(context.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y).unwrap(), 65535);
        assert_eq!(context.has_async_alloc(), ordinal == 0);
    }
    assert_eq!(CudaContext::device_count().unwrap(), 2);
    assert_eq!(code(CudaContext::new(2)), CUDA_ERROR_INVALID_DEVICE);
}

#[test]
fn contexts_stack_and_are_needed() {
    let (first, second) = (open(0), open(1));
    let current = || result::ctx::get_current().unwrap();
    let mut popped = std::ptr::null_mut();
    // SAFETY: the handles are live, and `popped` may be written.
    unsafe {
        assert_eq!(sys::cuCtxPushCurrent_v2(first.cu_ctx()), CUDA_SUCCESS);
        assert_eq!(current(), Some(first.cu_ctx()));
        assert_eq!(sys::cuCtxPopCurrent_v2(&mut popped), CUDA_SUCCESS);
        assert_eq!((popped, current()), (first.cu_ctx(), Some(second.cu_ctx())));
        assert_eq!(sys::cuCtxPopCurrent_v2(&mut popped), CUDA_SUCCESS);
        assert_eq!(sys::cuCtxPopCurrent_v2(&mut popped), CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(code(result::malloc_sync(4)), CUDA_ERROR_INVALID_CONTEXT);
    }
    assert_eq!(code(result::ctx::synchronize()), CUDA_ERROR_INVALID_CONTEXT);
    first.bind_to_thread().unwrap();
    assert_eq!(code(result::ctx::synchronize()), CUDA_SUCCESS);
}

#[test]
fn events_order_but_do_not_time() {
    let context = open(0);
    let stream = context.new_stream().unwrap();
    let record = || stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).unwrap();
    let (start, end) = (record(), record());
    context.default_stream().wait(&end).unwrap();
    end.synchronize().unwrap();
    assert!(end.is_complete());
    assert_eq!(code(start.elapsed_ms(&end)), CUDA_ERROR_NOT_SUPPORTED);
    assert_eq!(stream.capture_status().unwrap(), sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
    drop((start, end, stream));
    assert_eq!(code(context.check_err()), CUDA_SUCCESS);
}

#[test]
fn errors_have_names() {
    gatherfuse_cuda_stand_in::install();
    let error = DriverError(CUDA_ERROR_OUT_OF_MEMORY);
    assert_eq!(error.error_name().unwrap(), c"CUDA_ERROR_OUT_OF_MEMORY");
    assert_eq!(error.error_string().unwrap(), c"out of memory");
}
