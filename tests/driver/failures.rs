//! Each thing that can go wrong has its message, and leaves the device usable.

use gatherfuse::cuda::Device;
use gatherfuse::ndarray::{Array4, Axis, array};
use gatherfuse::ops::{roi_align, roi_align_backward};
use gatherfuse::{Arg, Error, View};
use gatherfuse_cuda_stand_in::{FORCED_FAILURE_LOG, counters, fail_next_module_load, set_capturing};

use crate::{boxes, device, features, message};

#[test]
fn a_device_that_is_not_there() {
    let _device = device();
    assert_eq!(message(Device::new(2)), "there is no device cuda:2; the driver has 2");
}

#[test]
fn tensors_in_the_wrong_place() {
    let (device, _turn) = device();
    let (x, rois) = (features(), boxes());
    let (here, there) = (device.upload(&x).unwrap(), Device::new(1).unwrap().upload(&rois).unwrap());
    let mixed = roi_align(&here, &there, [1, 1], 1.0, 2, true);
    assert_eq!(message(mixed.launch(&device)), "roi_align: `rois` is on cuda:1, but the call runs on cuda:0");
    assert_eq!(message(mixed.run()), "roi_align: `input` is on cuda:0, but the call runs on the CPU");
    let on_host = roi_align(&x, &rois, [1, 1], 1.0, 2, true).launch(&device);
    assert_eq!(message(on_host), "roi_align: `input` is on the CPU, but the call runs on cuda:0");
    let rois = device.upload(&rois).unwrap();
    let into_host =
        roi_align(&here, &rois, [1, 1], 1.0, 2, true).launch_into(&device, [&mut Array4::<f32>::zeros((2, 3, 1, 1))]);
    assert_eq!(message(into_host), "roi_align: `out` is on the CPU, but the call runs on cuda:0");
    assert_eq!(message(device.upload(&here)), "invalid view: only host memory can be uploaded, and this is on cuda:0");
}

#[test]
fn out_of_memory() {
    let (device, _turn) = device();
    let (x, rois) = (device.upload(&features()).unwrap(), device.upload(&boxes()).unwrap());
    let too_large = roi_align(&x, &rois, [8192, 8192], 1.0, 2, true).launch(&device);
    assert_eq!(message(too_large), "cannot allocate 1610612736 bytes for `out`");
    let unfused = roi_align(&x, &rois, [256, 256], 1.0, 16, true).unfused(1 << 20).launch(&device);
    assert!(matches!(unfused, Err(Error::OverBudget { ref value, .. }) if value == "sample"), "{unfused:?}");
    roi_align(&x, &rois, [2, 2], 1.0, 2, true).launch(&device).unwrap();
}

#[test]
fn a_module_that_does_not_compile_gives_the_log_and_is_tried_again() {
    let (device, _turn) = device();
    let kernel = &gatherfuse::compile("fn seven() -> i64[1] { out[i] = 7; }").unwrap()[0];
    fail_next_module_load();
    let text = message(kernel.call([]).launch(&device));
    assert!(text.starts_with("cannot compile `seven` for cuda:0") && text.contains("CUDA_ERROR_INVALID_PTX"), "{text}");
    assert!(text.ends_with(FORCED_FAILURE_LOG.trim_end()), "{text}");
    let out = kernel.call([]).launch(&device).unwrap()[0].download().unwrap();
    assert_eq!(out.into_array::<i64>().unwrap(), array![7].into_dyn());
}

#[test]
fn a_bad_row_gives_zeros_and_no_gradient_until_it_is_reported() {
    let (device, _turn) = device();
    let (x, good, grad) = (features(), boxes(), Array4::<f32>::ones((3, 3, 2, 2)));
    let (on_device, grad_on_device) = (device.upload(&x).unwrap(), device.upload(&grad).unwrap());
    let too_long = "row k = 2 needs 50000000 samples along `j`; the limit is 16777216";
    let bad_image =
        |image: f32| ([image, 1.0, 1.0, 4.0, 4.0], format!("row 2 of `rois` has image index {image:?}, outside 0..2"));
    for (row, problem) in
        [-1.5, 2.0, f32::NAN].map(bad_image).into_iter().chain([([0.0, 0.0, 0.0, 1e8, 4.0], too_long.into())])
    {
        let mut rois = good.clone();
        rois.push_row(array![row].row(0)).unwrap();
        let rois = device.upload(&rois).unwrap();

        let before = counters();
        let out = roi_align(&on_device, &rois, [2, 2], 1.0, 0, true).launch(&device).unwrap();
        assert_eq!((counters() - before).synchronisations, 0);
        let mut expected = roi_align(&x, &good, [2, 2], 1.0, 0, true).run().unwrap();
        expected.append(Axis(0), Array4::zeros((1, 3, 2, 2)).view()).unwrap();
        assert_eq!(out.download().unwrap(), expected.into_dyn());
        assert_eq!(message(device.check()), format!("roi_align: {problem}"));
        device.check().unwrap();

        let gradient = roi_align_backward(&grad_on_device, [2, 3, 6, 7], &rois, [2, 2], 1.0, 0, true).launch(&device);
        let two_rows = Array4::<f32>::ones((2, 3, 2, 2));
        let expected = roi_align_backward(&two_rows, [2, 3, 6, 7], &good, [2, 2], 1.0, 0, true).run().unwrap();
        assert_eq!(gradient.unwrap().download().unwrap(), expected.into_dyn());
        assert_eq!(message(device.check()), format!("roi_align_backward: {problem}"));
    }
}

#[test]
fn a_later_launch_reports_a_bad_row_but_never_during_capture() {
    let (device, _turn) = device();
    let x = device.upload(&features()).unwrap();
    let launch = |image: f32| {
        let rois = device.upload(&array![[image, 1.0, 1.0, 4.0, 4.0]]).unwrap();
        roi_align(&x, &rois, [2, 2], 1.0, 2, true).launch(&device)
    };
    launch(5.0).unwrap();
    set_capturing(true);
    launch(6.0).unwrap();
    set_capturing(false);
    assert_eq!(
        message(launch(0.0)),
        "roi_align: in an earlier launch, row 0 of `rois` has image index 5.0, outside 0..2"
    );
    launch(0.0).unwrap();
    device.check().unwrap();
}

/// Taking them would be 2^32 steps.
#[test]
fn a_row_with_too_many_enumerated_samples_takes_none() {
    let (device, _turn) = device();
    let source = "fn pairs(n: i64[K]) -> i64[K] { out[k] = sum(i in 0..n[k], j in 0..n[k] => i * j); }";
    let (kernel, n) = (&gatherfuse::compile(source).unwrap()[0], device.upload(&array![3i64, 65536]).unwrap());
    let out = kernel.call([Arg::from(&n)]).launch(&device).unwrap()[0].download().unwrap();
    assert_eq!(out.into_array::<i64>().unwrap(), array![9, 0].into_dyn());
    assert_eq!(
        message(device.check()),
        "pairs: row k = 1 needs 4294967296 samples, taken one by one; the limit is 268435456"
    );
}

#[test]
fn a_view_too_large_to_bring_back_is_an_error() {
    let (device, _turn) = device();
    let empty = View::<f32>::new(&[], &[0, usize::MAX]).unwrap();
    assert!(message(device.upload(empty)).ends_with("is past the limit of 2^48 elements"));
    let repeated = device.upload(View::strided(&[1f32], &[1 << 48], &[0]).unwrap()).unwrap();
    assert_eq!(message(repeated.download()), format!("cannot allocate {} bytes for a download", 4u64 << 48));
}
