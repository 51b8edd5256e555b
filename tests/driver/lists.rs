//! Lists on a GPU. Their tables travel as the arguments of launches, 64 words at a time.

use cudarc::driver::{CudaContext, DevicePtr};
use gatherfuse::cuda::{Device, Foreign};
use gatherfuse::ndarray::{Array2, Array3, Array4};
use gatherfuse::ops::{roi_align_list, roi_align_list_backward};
use gatherfuse_cuda_stand_in::{Counters, counters};

use crate::{device, message};

fn maps(count: usize) -> Vec<Array3<f32>> {
    let map = |n| Array3::from_shape_fn((2, 3 + n % 4, 8 - n % 5), |(c, y, x)| (n * 100 + c * 10 + y * x) as f32);
    (0..count).map(map).collect()
}

/// One in each map, the last map's first.
fn boxes(count: usize) -> Array2<f32> {
    Array2::from_shape_fn((count, 5), |(k, n)| [(count - 1 - k) as f32, 0.5, 0.0, 3.5, 2.5][n])
}

/// A map takes 6 words: its address, its strides, and the two sizes that are its own.
#[test]
fn a_list_of_any_length_needs_only_launches_on_a_foreign_stream() {
    let (device, _turn) = device();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    for (count, uploads) in [(10, 1), (11, 2), (32, 3), (33, 4)] {
        let (maps, boxes) = (maps(count), boxes(count));
        let on_device: Vec<_> = maps.iter().map(|map| device.upload(map).unwrap()).collect();
        let rois = device.upload(&boxes).unwrap();
        let call = roi_align_list(&on_device, &rois, [2, 2], 1.0, 2, false);
        // This loads the module.
        call.launch(&device).unwrap();

        let mut output = device.upload(&Array4::<f32>::zeros((count, 2, 2, 2))).unwrap();
        let bytes = call.plan_cuda().unwrap().workspace_bytes;
        let workspace = stream.alloc_zeros::<u8>(bytes + 1).unwrap();
        // An odd address, with no byte to spare behind it.
        let address = workspace.device_ptr(&stream).0 as usize + 1;
        let mut launch = |workspace_bytes| {
            let foreign = Foreign { stream: stream.cu_stream().cast(), workspace: address, workspace_bytes };
            // SAFETY: the stream is of the primary context, and the memory outlives the launch.
            unsafe { call.launch_on(&device, foreign, [&mut output]) }
        };
        let before = counters();
        assert!(message(launch(bytes - 1)).ends_with(&format!("but the launch needs {bytes}")));
        launch(bytes).unwrap();
        let spent = Counters { instructions: 0, longest_warp_instructions: 0, ..counters() - before };
        assert_eq!(spent, Counters { launches: uploads + 2, ..Counters::default() }, "{count} maps");
        device.check().unwrap();
        let expected = roi_align_list(&maps, &boxes, [2, 2], 1.0, 2, false).run().unwrap();
        assert_eq!(output.download().unwrap(), expected.into_dyn());
    }
}

#[test]
fn the_gradient_of_a_list_is_a_vec_of_typed_tensors() {
    let (device, _turn) = device();
    let shapes: Vec<[usize; 3]> = maps(33).iter().map(|map| map.dim().into()).collect();
    let (grad, boxes) = (Array4::<f32>::ones((33, 2, 2, 2)), boxes(33));
    let (on_device, rois) = (device.upload(&grad).unwrap(), device.upload(&boxes).unwrap());
    let gradients = roi_align_list_backward(&on_device, shapes.clone(), &rois, [2, 2], 1.0, 2, false).launch(&device);
    let expected = roi_align_list_backward(&grad, shapes, &boxes, [2, 2], 1.0, 2, false).run().unwrap();
    assert_eq!(
        Vec::from_iter(gradients.unwrap().iter().map(|gradient| gradient.download().unwrap())),
        Vec::from_iter(expected.into_iter().map(|gradient| gradient.into_dyn()))
    );
}

#[test]
fn a_tensor_of_a_list_on_another_device_is_named() {
    let (device, _turn) = device();
    let maps = maps(2);
    let maps = [device.upload(&maps[0]).unwrap(), Device::new(1).unwrap().upload(&maps[1]).unwrap()];
    let rois = device.upload(&boxes(2)).unwrap();
    assert_eq!(
        message(roi_align_list(&maps, &rois, [2, 2], 1.0, 2, false).launch(&device)),
        "roi_align_list: `inputs` at 1 is on cuda:1, but the call runs on cuda:0"
    );
}
