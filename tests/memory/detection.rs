//! The ops of detector training: their plans are small at full size, and calls keep to their plans.

use gatherfuse::ndarray::{Array1, Array2, Array3, Array4, Array5, Array6, array};
use gatherfuse::{Arg, Call, DType, Kernel, Outputs, ops};

use crate::{MIB, counting};

const ANCHORS: usize = 268_569;

fn floats(shape: &[usize]) -> Arg<'static> {
    Arg::Shape(DType::F32, shape.into())
}

fn bytes(shape: &[usize]) -> Arg<'static> {
    Arg::Shape(DType::U8, shape.into())
}

fn list<T, const N: usize>(part: fn(T) -> Arg<'static>, numbers: [T; N]) -> Arg<'static> {
    Arg::List(numbers.map(part).into())
}

/// The workspace is within `limit` on two threads and on a GPU, in both directions.
#[track_caller]
fn check_small(kernel: &Kernel, args: &[&[Arg]], limit: usize) {
    let forward = kernel.call(args.concat());
    let (dtype, shape) = forward.output_shapes().unwrap().remove(0);
    let backward =
        kernel.backward().map(|kernel| kernel.call([vec![Arg::Shape(dtype, shape)], args.concat()].concat()));
    for (call, direction) in [forward].into_iter().chain(backward).zip(["forward", "backward"]) {
        let call = call.threads(2);
        let [cpu, gpu] = [call.plan(), call.plan_cuda()].map(|plan| plan.unwrap().workspace_bytes);
        println!("{}, {direction}: {cpu} bytes on the CPU, {gpu} on a GPU", kernel.name());
        assert!(cpu.max(gpu) <= limit, "{}, {direction}: {cpu} and {gpu} bytes", kernel.name());
    }
}

/// After a first call has compiled the kernel and started the threads, a call allocates what its plan says.
#[track_caller]
fn check_kept<Out: Outputs>(mut call: Call<Out>) {
    for threads in [1, 2, 8] {
        call = call.threads(threads);
        let plan = call.plan().unwrap();
        call.run().unwrap();
        let (peak, planned) = (counting::peak(|| drop(call.run().unwrap())), plan.output_bytes + plan.workspace_bytes);
        assert!(plan.output_bytes <= peak && peak <= planned, "{threads} threads: {peak} for {plan:?}");
    }
}

/// With `columns` of 5, each starts with image 0.
fn boxes(count: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((count, columns), |(k, n)| [0, k % 7, k % 5, 8 + k % 90, 6 + k % 70][n + 5 - columns] as f32)
}

#[test]
fn matching_a_crowd_takes_under_16_mib_with_its_labels() {
    let _turn = counting::turn();
    for objects in [500, 5000] {
        let boxes = [floats(&[objects, 4]), floats(&[ANCHORS, 4])];
        let options = [Arg::Float(0.7), Arg::Float(0.3), Arg::Bool(true)];
        check_small(ops::match_boxes::kernel(), &[&boxes, &options], 16 * MIB - 8 * ANCHORS);
        let unfused = ops::match_boxes::kernel().call([&boxes[..], &options].concat()).unfused(usize::MAX);
        assert!(unfused.plan().unwrap().workspace_bytes >= 4 * objects * ANCHORS);
        let options = [list(Arg::Float, [0.3, 0.7]), list(Arg::Int, [0, -1, 1]), Arg::Bool(true)];
        check_small(ops::label_boxes::kernel(), &[&boxes, &options], 16 * MIB - 12 * ANCHORS);
    }
}

#[test]
fn the_ious_of_a_crowd_take_16_mib_beside_their_result() {
    let _turn = counting::turn();
    let (xyxy, eps) = (&[false; 3].map(Arg::Bool)[..], &[Arg::Float(1e-7)][..]);
    for (plain, batched, options) in [
        (ops::box_iou::kernel(), ops::batched_box_iou::kernel(), xyxy),
        (ops::generalized_box_iou::kernel(), ops::batched_generalized_box_iou::kernel(), &[]),
        (ops::distance_box_iou::kernel(), ops::batched_distance_box_iou::kernel(), eps),
        (ops::complete_box_iou::kernel(), ops::batched_complete_box_iou::kernel(), eps),
    ] {
        check_small(plain, &[&[floats(&[500, 4]), floats(&[ANCHORS, 4])], options], 16 * MIB);
        check_small(batched, &[&[floats(&[2, 500, 4]), floats(&[2, ANCHORS, 4])], options], 16 * MIB);
    }
}

#[test]
fn a_pyramid_or_a_list_of_maps_takes_32_mib_beside_its_outputs() {
    let _turn = counting::turn();
    let (strides, rois) = ([4, 8, 16, 32], [floats(&[1024, 5]), Arg::Sizes(vec![7, 7])]);
    for sampling in [[Arg::Int(2), Arg::Bool(false)], [Arg::Int(0), Arg::Bool(true)]] {
        let levels = [list(|stride| floats(&[2, 256, 800 / stride, 1344 / stride]), strides)];
        let scales = [list(|stride| Arg::Float(1.0 / stride as f64), strides)];
        let canonical = [Arg::Float(224.0), Arg::Int(4)];
        check_small(ops::multi_scale_roi_align::kernel(), &[&levels, &rois, &scales, &sampling, &canonical], 32 * MIB);
        let maps = [list(floats, [&[256, 200, 336], &[256, 336, 200]])];
        check_small(ops::roi_align_list::kernel(), &[&maps, &rois, &[Arg::Float(0.25)], &sampling], 32 * MIB);
    }
}

#[test]
fn deformable_attention_takes_32_mib_beside_its_outputs() {
    let _turn = counting::turn();
    let (kernel, integers) = (ops::ms_deform_attn::kernel(), |shape: &[usize]| Arg::Shape(DType::I64, shape.into()));
    let (value, points) = (floats(&[2, 8500, 8, 32]), [floats(&[2, 8500, 8, 4, 4, 2]), floats(&[2, 8500, 8, 4, 4])]);
    let args = [&[value.clone(), integers(&[4, 2]), integers(&[4])][..], &points].concat();
    for call in [kernel.call(args.clone()), kernel.backward().unwrap().call([vec![value], args].concat())] {
        let call = call.threads(2);
        let [cpu, gpu] = [call.plan(), call.plan_cuda()].map(|plan| plan.unwrap().workspace_bytes);
        println!("{cpu} bytes on the CPU, {gpu} on a GPU");
        assert!(cpu <= 32 * MIB && gpu <= 128 * MIB, "{cpu} and {gpu} bytes");
    }
}

#[test]
fn calls_of_deformable_attention_keep_to_their_plans() {
    let _turn = counting::turn();
    let (value, shapes, starts) = (Array4::<f32>::ones((2, 500, 8, 32)), array![[20, 20], [10, 10]], array![0, 400]);
    let (points, weights) = (Array6::from_elem((2, 500, 8, 2, 4, 2), 0.4f32), Array5::<f32>::ones((2, 500, 8, 2, 4)));
    check_kept(ops::ms_deform_attn(&value, &shapes, &starts, &points, &weights));
    check_kept(ops::ms_deform_attn_backward(&value, &value, &shapes, &starts, &points, &weights));
}

#[test]
fn masks_and_images_take_16_mib_beside_their_result() {
    let _turn = counting::turn();
    let check = |kernel, args: &[&[Arg]]| check_small(kernel, args, 16 * MIB);
    let pasted = [floats(&[100, 1, 28, 28]), floats(&[100, 4]), Arg::Sizes(vec![800, 1344]), Arg::Int(1)];
    check(ops::paste_masks::kernel(), &[&pasted]);
    check(ops::paste_binary_masks::kernel(), &[&pasted, &[Arg::Float(0.5)]]);
    let options = [Arg::Float(0.5), Arg::Bool(false)];
    check(ops::paste_aligned_masks::kernel(), &[&[floats(&[100, 28, 28])], &pasted[1..3], &options]);
    check(ops::resize_masks::kernel(), &[&[bytes(&[100, 480, 640]), Arg::Sizes(vec![800, 1066])]]);
    let targets = [floats(&[128, 4]), Arg::Shape(DType::I64, vec![128]), Arg::Sizes(vec![28, 28]), Arg::Bool(true)];
    check(ops::mask_targets::kernel(), &[&[bytes(&[100, 1, 800, 1344])], &targets]);
    let images =
        [list(floats, [&[3, 384, 640], &[3, 640, 384]]), list(Arg::Int, [800, 1333]), list(Arg::Int, [1333, 800])];
    let options = [list(Arg::Float, [0.5; 3]), list(Arg::Float, [0.25; 3]), Arg::Sizes(vec![1333, 1333])];
    check(ops::resize_pad::kernel(), &[&images, &options]);
}

#[test]
fn calls_on_boxes_keep_to_their_plans() {
    let _turn = counting::turn();
    let (gt, anchors) = (boxes(100, 4), boxes(10_000, 4));
    check_kept(ops::match_boxes(&gt, &anchors, 0.7, 0.3, true));
    check_kept(ops::match_boxes(&gt, &anchors, 0.7, 0.3, true).unfused(usize::MAX));
    check_kept(ops::label_boxes(&gt, &anchors, &[0.3, 0.7], &[0, -1, 1], true));
    check_kept(ops::box_iou(&gt, &anchors, false, false, false));
    check_kept(ops::box_iou_backward(&Array2::ones((100, 10_000)), &gt, &anchors, false, false, false));
}

#[test]
fn calls_on_lists_keep_to_their_plans() {
    let _turn = counting::turn();
    let (shapes, scales) = ([1, 2, 4].map(|step| [2, 40, 48 / step, 64 / step]), [0.5, 0.25, 0.125]);
    let (levels, rois, grad) = (shapes.map(Array4::<f32>::ones), boxes(100, 5), Array4::<f32>::ones((100, 40, 7, 7)));
    check_kept(ops::multi_scale_roi_align(&levels, &rois, [7, 7], &scales, 2, false, 32.0, 2));
    check_kept(ops::multi_scale_roi_align_backward(&grad, shapes, &rois, [7, 7], &scales, 2, false, 32.0, 2));

    // What a call holds for each tensor of a list is planned too.
    let maps = vec![Array3::<f32>::ones((40, 2, 3)); 2000];
    check_kept(ops::roi_align_list(&maps, &rois, [7, 7], 1.0, 2, false));
    check_kept(ops::roi_align_list_backward(&grad, [[40, 2, 3]; 2000], &rois, [7, 7], 1.0, 2, false));
}

#[test]
fn calls_on_masks_and_images_keep_to_their_plans() {
    let _turn = counting::turn();
    let (heads, boxes, masks) =
        (Array4::<f32>::ones((20, 1, 28, 28)), boxes(20, 4), Array4::<u8>::ones((20, 1, 90, 120)));
    check_kept(ops::paste_masks(&heads, &boxes, [200, 300], 1));
    check_kept(ops::paste_binary_masks(&heads, &boxes, [200, 300], 1, 0.5));
    check_kept(ops::mask_targets(&masks, &boxes, &Array1::from_iter(0..20), [28, 28], false));
    let images = [(3, 60, 90), (3, 90, 60)].map(Array3::<u8>::ones);
    check_kept(ops::resize_masks(&images[0], [400, 600]));
    check_kept(ops::resize_pad(&images, &[200, 300], &[300, 200], &[0.5; 3], &[0.25; 3], [300, 300]));
}
