//! The runtime's own memory on a device, and the copies to and from it.

use cudarc::driver::{CudaContext, result};
use gatherfuse::ndarray::array;
use gatherfuse::ops::roi_align;
use gatherfuse::{DType, View};
use gatherfuse_cuda_stand_in::counters;

use crate::{boxes, device, features};

#[test]
fn freed_memory_is_kept_across_waits_and_the_default_pool_is_left_alone() {
    let (device, _turn) = device();
    let before = counters();
    let (x, rois) = (device.upload(&features()).unwrap(), device.upload(&boxes()).unwrap());
    roi_align(&x, &rois, [2, 2], 1.0, 2, true).launch(&device).unwrap();
    let spent = counters() - before;
    assert!(spent.allocations >= 3 && spent.unkept_allocations == 0, "{spent:?}");

    CudaContext::new(0).unwrap().default_stream().alloc_zeros::<u8>(8).unwrap();
    assert_eq!((counters() - before).unkept_allocations, 1);
}

#[test]
fn an_upload_reads_nothing_between_a_view_s_elements() {
    let (device, _turn) = device();
    let (_context, data) = (CudaContext::new(0).unwrap(), [1, 2, 3, 4, 5, 6, 7, 8]);
    for (shape, strides, first, expected) in [
        ([2, 2], [5, 1], 0, &[1, 2, 0, 0, 0, 6, 7][..]),
        ([2, 2], [-2, 5], 2, &[1, 0, 3, 0, 0, 6, 0, 8]),
        ([1 << 40, 3], [0, 3], 0, &[1, 0, 0, 4, 0, 0, 7]),
        ([3, 2], [2, 2], 0, &[1, 0, 3, 0, 5, 0, 7]),
        ([3, 3], [2, -1], 2, &[1, 2, 3, 4, 5, 6, 7]),
    ] {
        let tensor = device.upload(View::<i32>::strided(&data, &shape, &strides).unwrap()).unwrap();
        let mut span = vec![-1; expected.len()];
        // SAFETY: the tensor's memory starts `first` elements before its first, and spans this many.
        unsafe { result::memcpy_dtoh_sync(&mut span, (tensor.address() - 4 * first) as u64) }.unwrap();
        assert_eq!(span, expected, "{shape:?} with strides {strides:?}");
    }
}

#[test]
fn any_byte_but_zero_comes_back_as_true() {
    let (device, _turn) = device();
    let bytes = [0u8, 1, 2, 255];
    // SAFETY: the bytes outlive the view.
    let view = unsafe { View::from_raw(None, DType::Bool, bytes.as_ptr().expose_provenance(), &[4], &[1]) }.unwrap();
    let bools = device.upload(view).unwrap().download().unwrap().into_array::<bool>().unwrap();
    assert_eq!(bools, array![false, true, true, true].into_dyn());
}
