//! What the ops other than roi_align refuse, and what they give where their originals fail.

use gatherfuse::ndarray::{Array, Array2, array};
use gatherfuse::{Arg, Error, Kernel, Tensor, ops};

use super::Mode;
use super::support::*;
use crate::backend;

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

fn ones(shape: &[usize]) -> Tensor {
    Array::<f32, _>::ones(shape).into()
}

fn list<T, const N: usize>(part: fn(T) -> Arg<'static>, numbers: [T; N]) -> Arg<'static> {
    Arg::List(numbers.map(part).into())
}

#[track_caller]
fn check_refuses(kernel: &Kernel, args: &[Arg], message: &str) {
    for mode in Mode::ALL {
        let expected = Error::Data { kernel: kernel.name().into(), message: message.into() };
        assert_eq!(backend::run(kernel, args.into(), mode).err(), Some(expected), "{mode:?}");
    }
}

/// The sum of each row of the first result, to four places.
#[track_caller]
fn check_sums(kernel: &Kernel, args: &[Arg], expected: &[f64]) {
    for mode in Mode::ALL {
        let result = values(&backend::run(kernel, args.into(), mode).unwrap()[0]);
        let sums = Vec::from_iter(result.outer_iter().map(|row| (row.sum() * 1e4).round() / 1e4));
        assert_eq!(sums, expected, "{}, {mode:?}", kernel.name());
    }
}

#[test]
fn options_that_contradict_each_other() {
    let boxes = &ones(&[2, 4]);
    let args = |options: [Arg<'static>; 3]| [&[boxes.into(), boxes.into()], &options[..]].concat();
    let both = args([true, true, false].map(Arg::Bool));
    check_refuses(ops::box_iou::kernel(), &both, "`xywh` and `cxcywh` exclude each other");
    let crossed = args([Arg::Float(0.25), Arg::Float(0.5), Arg::Bool(false)]);
    check_refuses(ops::match_boxes::kernel(), &crossed, "`low` is 0.5, above `high`, which is 0.25");
    let falling = args([list(Arg::Float, [0.1, 0.7, 0.3]), list(Arg::Int, [0; 4]), Arg::Bool(false)]);
    check_refuses(ops::label_boxes::kernel(), &falling, "`thresholds` falls after position 1");
}

#[test]
fn no_thresholds_give_the_only_label() {
    let boxes = &Tensor::from(array![[0f32, 0., 1., 1.], [0., 0., 2., 2.]]);
    let args = vec![boxes.into(), boxes.into(), list(Arg::Float, []), list(Arg::Int, [7]), Arg::Bool(false)];
    for mode in Mode::ALL {
        let results = backend::run(ops::label_boxes::kernel(), args.clone(), mode).unwrap();
        assert_eq!(Vec::from_iter(results.iter().flat_map(values)), [0.0, 1.0, 7.0, 7.0], "{mode:?}");
    }
}

/// torchvision's bytes wrap where two boxes are apart.
#[test]
fn boxes_of_bytes_are_numbers() {
    let boxes = &Tensor::from(array![[0u8, 0, 100, 100], [0, 0, 200, 200], [210, 210, 250, 250]]);
    let args = [boxes.into(), boxes.into(), Arg::Bool(false), Arg::Bool(false), Arg::Bool(false)];
    check_sums(ops::box_iou::kernel(), &args, &[1.25, 1.25, 1.0]);
}

#[test]
fn a_box_of_a_list_or_a_pyramid_that_is_not_finite_or_in_no_image() {
    let odd =
        array![[0., NAN, 0., 2., 2.], [9., 0., -INFINITY, 2., 2.], [0., 0., 0., INFINITY, 2.], [1., 0., 0., 2., 2.]];
    let (odd, stray) = (Tensor::from(odd), Tensor::from(array![[0f32, 0., 0., 2., 2.], [2., 0., 0., 2., 2.]]));
    let pyramid = [list(Arg::Float, [0.5, 0.25]), Arg::Int(-1), Arg::Bool(false), Arg::Float(224.0), Arg::Int(4)];
    let calls: [(_, _, &[Arg]); 2] = [
        (ops::roi_align_list::kernel(), ones(&[1, 4, 4]), &[Arg::Float(1.0), Arg::Int(-1), Arg::Bool(false)]),
        (ops::multi_scale_roi_align::kernel(), ones(&[2, 1, 4, 4]), &pyramid),
    ];
    for (kernel, map, options) in calls {
        let args = |rois| [&[Arg::List(vec![(&map).into(); 2]), rois, Arg::Sizes(vec![1, 1])], options].concat();
        check_sums(kernel, &args((&odd).into()), &[0.0, 0.0, 0.0, 1.0]);
        check_refuses(kernel, &args((&stray).into()), "row 1 of `rois` has image index 2.0, outside 0..2");
        let grad = ones(&[4, 1, 1, 1]);
        for mode in Mode::ALL {
            let args = [vec![(&grad).into()], args((&odd).into())].concat();
            let gradients = backend::run(kernel.backward().unwrap(), args, mode).unwrap();
            assert_eq!(gradients.iter().flat_map(values).sum::<f64>(), 1.0, "{}, {mode:?}", kernel.name());
        }
    }
}

#[test]
fn a_target_that_is_not_finite_or_has_no_mask() {
    let (masks, boxes) =
        (Tensor::from(Array::from_elem((2, 1, 4, 4), true)), array![[NAN, 0., 2., 2.], [0., 0., 2., 2.]]);
    let (boxes, [good, bad]) = (Tensor::from(boxes), [array![-1i64, 1], array![0, -1]].map(Tensor::from));
    let args = |matched| [(&masks).into(), (&boxes).into(), matched, Arg::Sizes(vec![2, 2]), Arg::Bool(false)];
    check_sums(ops::mask_targets::kernel(), &args((&good).into()), &[0.0, 4.0]);
    check_refuses(ops::mask_targets::kernel(), &args((&bad).into()), "row 1 of `matched` is -1, outside 0..2");
}

#[test]
fn a_pasted_box_that_is_outside_reversed_not_finite_or_huge() {
    let rows = [
        ([20., 20., 30., 30.], 0.0),
        ([-30., -30., -20., -20.], 0.0),
        ([4., 3., 1., 0.], 0.0),
        ([NAN, 0., 3., 3.], 0.0),
        ([0., 0., 3., INFINITY], 0.0),
        ([-1e9, -1e9, 1e9, 1e9], 20.0),
    ];
    let (masks, boxes) = (ones(&[6, 1, 4, 4]), Tensor::from(Array2::from(rows.map(|row| row.0).to_vec())));
    let args = |padding| [(&masks).into(), (&boxes).into(), Arg::Sizes(vec![4, 5]), Arg::Int(padding), Arg::Float(0.5)];
    for (kernel, count) in [(ops::paste_masks::kernel(), 4), (ops::paste_binary_masks::kernel(), 5)] {
        check_sums(kernel, &args(1)[..count], &rows.map(|row| row.1));
        check_refuses(kernel, &args(-1)[..count], "`padding` is -1, but may not be negative");
    }
}

#[test]
fn masks_with_no_pixels_give_zeros() {
    let (masks, boxes) = (ones(&[1, 1, 0, 0]), Tensor::from(array![[0f32, 0., 3., 3.]]));
    let args = [(&masks).into(), (&boxes).into(), Arg::Sizes(vec![4, 5]), Arg::Int(1)];
    check_sums(ops::paste_masks::kernel(), &args, &[0.0]);
    let masks = Tensor::from(Array::<u8, _>::ones((1, 0, 3)));
    check_sums(ops::resize_masks::kernel(), &[(&masks).into(), Arg::Sizes(vec![2, 2])], &[0.0]);
}

#[test]
fn an_image_that_is_empty_or_does_not_fit() {
    let check = |shape: [usize; 3], [height, width]: [i64; 2], message| {
        let images = [ones(&[1, 2, 2]), ones(&shape)];
        let args = [
            Arg::List(images.iter().map(Into::into).collect()),
            list(Arg::Int, [4, height]),
            list(Arg::Int, [5, width]),
            list(Arg::Float, [0.0]),
            list(Arg::Float, [1.0]),
            Arg::Sizes(vec![4, 5]),
        ];
        check_refuses(ops::resize_pad::kernel(), &args, message);
    };
    check([1, 0, 2], [2, 2], "image 1 has no pixels");
    check([1, 2, 2], [2, 6], "image 1 is to be 2 x 6, which is empty or does not fit 4 x 5");
    check([1, 2, 2], [0, 2], "image 1 is to be 0 x 2, which is empty or does not fit 4 x 5");
}

#[test]
fn a_scale_that_is_not_finite() {
    let (map, rois, turned) = (ones(&[1, 1, 4, 4]), ones(&[0, 5]), ones(&[0, 6]));
    let one = ones(&[1, 4, 4]);
    for scale in [f64::NAN, f64::INFINITY] {
        for (kernel, input, rois, count) in [
            (ops::roi_align::kernel(), (&map).into(), &rois, 6),
            (ops::roi_align_list::kernel(), Arg::List(vec![(&one).into()]), &rois, 6),
            (ops::roi_align_rotated::kernel(), (&map).into(), &turned, 5),
            (ops::roi_pool::kernel(), (&map).into(), &rois, 4),
            (ops::ps_roi_align::kernel(), (&map).into(), &rois, 5),
        ] {
            let args = [input, rois.into(), Arg::Sizes(vec![1, 1]), Arg::Float(scale), Arg::Int(2), Arg::Bool(true)];
            check_refuses(kernel, &args[..count], &format!("`spatial_scale` is {scale:?}, but must be finite"));
        }
    }
}

#[test]
fn scales_that_do_not_halve() {
    let (map, rois) = (ones(&[1, 1, 4, 4]), Tensor::from(array![[0f32, 0., 0., 2., 2.]]));
    let (kernel, levels) = (ops::multi_scale_roi_align::kernel(), Arg::List(vec![(&map).into(); 2]));
    let args = |scales, side| {
        let options = [list(Arg::Float, scales), Arg::Int(2), Arg::Bool(false), Arg::Float(side), Arg::Int(4)];
        [&[levels.clone(), (&rois).into(), Arg::Sizes(vec![1, 1])], &options[..]].concat()
    };
    for (scales, at) in [([4.0, 8.0], 1), ([0.5, 0.125], 1), ([0.75, 0.375], 0), ([0.0, 0.0], 0), ([0.5, f64::NAN], 1)]
    {
        let message =
            format!("`scales` has {:?} at {at}, but must be powers of two, each half the one before", scales[at]);
        check_refuses(kernel, &args(scales, 224.0), &message);
    }
    check_refuses(kernel, &args([0.5, 0.25], -1.0), "`canonical_scale` is -1.0, but must be positive and finite");
    (-20..1).for_each(|power| check_sums(kernel, &args([2f64.powi(power), 2f64.powi(power - 1)], 224.0), &[1.0]));
}
