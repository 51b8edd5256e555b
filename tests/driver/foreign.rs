//! Launches on another library's stream, pointers and workspace. cudarc plays that library.

use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use gatherfuse::cuda::{Device, Foreign};
use gatherfuse::ndarray::{Array4, array};
use gatherfuse::ops::{roi_align, roi_align_backward};
use gatherfuse::{Arg, DType, ViewMut};
use gatherfuse_cuda_stand_in::{Counters, counters, set_capturing};

use crate::{boxes, device, features, message};

#[test]
fn a_warm_launch_does_nothing_but_launch() {
    let (device, _turn) = device();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (grad, shape) = (Array4::<f32>::ones((2, 3, 2, 2)), [2, 3, 6, 7]);
    let (on_device, rois) = (device.upload(&grad).unwrap(), device.upload(&boxes()).unwrap());
    let call = roi_align_backward(&on_device, shape, &rois, [2, 2], 1.0, 0, true);
    let bytes = call.plan_cuda().unwrap().workspace_bytes;
    let (output, workspace) = (stream.alloc_zeros::<f32>(252).unwrap(), stream.alloc_zeros::<u8>(bytes + 1).unwrap());
    let launch = |workspace_bytes| {
        // An odd address, with no byte to spare behind it.
        let workspace = workspace.device_ptr(&stream).0 as usize + 1;
        let foreign = Foreign { stream: stream.cu_stream().cast(), workspace, workspace_bytes };
        let address = output.device_ptr(&stream).0 as usize;
        // SAFETY: the stream is of the primary context, and the memory outlives the launch.
        unsafe {
            call.launch_on(
                &device,
                foreign,
                [ViewMut::from_raw(Some(0), DType::F32, address, &shape, &[126, 42, 7, 1])?],
            )
        }
    };
    assert_eq!(
        message(launch(bytes - 1)),
        format!("roi_align_backward: `workspace` has {} bytes, but the launch needs {bytes}", bytes - 1)
    );

    let before = counters();
    launch(bytes).unwrap();
    let spent = Counters { instructions: 0, longest_warp_instructions: 0, ..counters() - before };
    assert_eq!(spent, Counters { launches: 3, ..Counters::default() });
    let expected = roi_align_backward(&grad, shape, &boxes(), [2, 2], 1.0, 0, true).run().unwrap();
    assert_eq!(stream.clone_dtoh(&output).unwrap(), expected.as_slice().unwrap());
}

#[test]
fn the_thread_s_context_is_left_as_it_was() {
    let (device, _turn) = device();
    let work = |device: &Device| {
        let (x, rois) = (device.upload(&features()).unwrap(), device.upload(&boxes()).unwrap());
        roi_align(&x, &rois, [2, 2], 1.0, 2, true).launch(device).unwrap().download().unwrap();
        device.check().unwrap();
    };
    work(&Device::new(1).unwrap());
    assert_eq!(result::ctx::get_current().unwrap(), None);
    let other = CudaContext::new(1).unwrap();
    work(&device);
    assert_eq!(result::ctx::get_current().unwrap(), Some(other.cu_ctx()));
}

/// The module of a kernel with a check comes with page-locked memory, which a capture forbids allocating.
#[test]
fn a_first_launch_leaves_a_capture_whole() {
    let (device, _turn) = device();
    let source = r#"fn f(x: f32[N]) -> f32[N] { require[n](x[n] > 0, "row {}", n); out[n] = 2 * x[n]; }"#;
    let (kernel, x) = (&gatherfuse::compile(source).unwrap()[0], device.upload(&array![1f32, 2.0]).unwrap());
    let (_context, mut out) = (CudaContext::new(0).unwrap(), device.upload(&array![0f32, 0.0]).unwrap());
    let foreign = Foreign { stream: std::ptr::null_mut(), workspace: 0, workspace_bytes: 0 };
    let before = counters();
    set_capturing(true);
    // SAFETY: the tensors are on the default stream, and outlive the launch. Nothing uses the host's memory.
    let (launched, afterwards) =
        unsafe { (kernel.call([Arg::from(&x)]).launch_on(&device, foreign, [&mut out]), result::malloc_host(8, 0)) };
    set_capturing(false);
    launched.unwrap();
    assert_eq!(((counters() - before).allocations, out.download().unwrap()), (1, array![2.0, 4.0].into_dyn()));
    let forbidden = sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    assert_eq!(afterwards.unwrap_err().0, forbidden, "the thread has its own capture mode back");
}
