//! Sampling and pooling at coordinates that are huge, infinite or NaN.

use gatherfuse::DType::F32;
use gatherfuse::ndarray::{Array2, array};
use gatherfuse::{Arg, Kernel, Tensor, ops};

use super::Mode;
use super::support::*;
use crate::backend;

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const HUGE: [f64; 4] = [3e9, -3e9, 1e30, -1e30];

/// More than a vector.
const CHANNELS: usize = 5;

fn ones(shape: &[usize]) -> Tensor {
    tensor(&Values::ones(shape), F32)
}

/// `ordinary` with each of `odd` at each of `places` in turn: a row for each.
fn rows_with(ordinary: &[f64], places: std::ops::Range<usize>, odd: &[f64]) -> Values {
    let element = |(row, at)| match at == places.start + row / odd.len() {
        true => odd[row % odd.len()],
        false => ordinary[at],
    };
    Array2::from_shape_fn((places.len() * odd.len(), ordinary.len()), element).into_dyn()
}

/// The first argument is all ones. Every element of the result is `expected`, that argument's gradient adds up to the
/// result's sum, and any other gradient is zero.
#[track_caller]
fn check_flat(kernel: &Kernel, args: &[Arg], expected: f64) {
    for mode in Mode::ALL {
        let label = format!("{}, {mode:?}, {:?}", kernel.name(), &args[2..]);
        let out = values(&backend::run(kernel, args.into(), mode).unwrap()[0]);
        assert!(!out.is_empty() && out.iter().all(|&x| x == expected), "{label}: {out}");
        let grad = ones(out.shape());
        let gradients = backend::run(kernel.backward().unwrap(), [&[(&grad).into()], args].concat(), mode).unwrap();
        assert_eq!(values(&gradients[0]).sum(), out.sum(), "{label}");
        assert!(gradients[1..].iter().flat_map(values).all(|x| x == 0.0), "{label}: {gradients:?}");
    }
}

/// Every sample is NaN, and so is some of each point's gradient. The first argument gets no gradient.
#[track_caller]
fn check_nan(kernel: &Kernel, args: &[Arg]) {
    for mode in Mode::ALL {
        let label = format!("{}, {mode:?}, {:?}", kernel.name(), &args[2..]);
        let out = values(&backend::run(kernel, args.into(), mode).unwrap()[0]);
        assert!(!out.is_empty() && out.iter().all(|x| x.is_nan()), "{label}: {out}");
        let grad = ones(out.shape());
        let gradients = backend::run(kernel.backward().unwrap(), [&[(&grad).into()], args].concat(), mode).unwrap();
        assert!(values(&gradients[0]).iter().all(|&x| x == 0.0), "{label}: {gradients:?}");
        let points = values(&gradients[1]);
        assert!(points.rows().into_iter().all(|point| point.iter().any(|x| x.is_nan())), "{label}: {points}");
    }
}

#[test]
fn a_point_of_a_grid_gives_zero_unless_padding_brings_it_inside() {
    // Whether a point that is not finite gives NaN instead, with zeros padding and with the others.
    for (kernel, axes, gives_nan) in [
        (ops::grid_sample::kernel(), 2, [true, false]),
        (ops::grid_sample_nearest::kernel(), 2, [false, false]),
        (ops::grid_sample_bicubic::kernel(), 2, [true, true]),
        (ops::grid_sample_3d::kernel(), 3, [true, false]),
        (ops::grid_sample_3d_nearest::kernel(), 3, [false, false]),
    ] {
        let input = ones(&[1, CHANNELS, 3, 5, 3][..2 + axes]);
        for (odd, gives_nan) in [(&HUGE[..], [false; 2]), (&NOT_FINITE, gives_nan)] {
            let shape = [&vec![1; axes][..], &[axes * odd.len(), axes]].concat();
            let grid = tensor(&rows_with(&vec![0.0; axes], 0..axes, odd).into_shape_with_order(shape).unwrap(), F32);
            for (border, reflection) in [(false, false), (true, false), (false, true)] {
                for align_corners in [false, true] {
                    let options = [border, reflection, align_corners].map(Arg::Bool);
                    let args = [&[(&input).into(), (&grid).into()], &options[..]].concat();
                    match gives_nan[usize::from(border || reflection)] {
                        true => check_nan(kernel, &args),
                        false => check_flat(kernel, &args, f64::from(border || reflection)),
                    }
                }
            }
        }
    }
}

#[test]
fn a_point_that_overflows_in_pixels_gives_zero() {
    let (input, grid) = (ones(&[1, CHANNELS, 3, 5]), Tensor::from(array![[[[3e38f32, 0.0], [0.0, -3e38]]]]));
    let args = [&[(&input).into(), (&grid).into()], &[false; 3].map(Arg::Bool)[..]].concat();
    for kernel in [ops::grid_sample::kernel(), ops::grid_sample_bicubic::kernel()] {
        check_flat(kernel, &args, 0.0);
    }
}

#[test]
fn a_point_of_deformable_attention_adds_nothing_if_far_and_nan_if_not_finite() {
    let kernel = ops::ms_deform_attn::kernel();
    for odd in [&HUGE[..], &[3e38, -3e38], &NOT_FINITE] {
        let points = rows_with(&[0.5, 0.5], 0..2, odd);
        let queries = points.shape()[0];
        let locations = tensor(&points.into_shape_with_order(vec![1, queries, 1, 1, 1, 2]).unwrap(), F32);
        let (value, weights) = (ones(&[1, 6, 1, CHANNELS]), ones(&[1, queries, 1, 1, 1]));
        let args = [&value, &array![[2i64, 3]].into(), &array![0i64].into(), &locations, &weights];
        let args = args.map(Arg::from);
        if odd[0].is_finite() { check_flat(kernel, &args, 0.0) } else { check_nan(kernel, &args) }
    }
}

#[test]
fn a_box_that_is_not_finite_or_far_away_pools_to_zero() {
    let (input, plain) = (ones(&[1, 4 * CHANNELS, 4, 4]), [0.0, 1.0, 1.0, 3.0, 3.0]);
    let far = Array2::from(HUGE.map(|at| [0.0, at, at, at, at]).to_vec()).into_dyn();
    let rotated = [0.0, 2.0, 2.0, 2.0, 2.0, 30.0];
    for (kernel, options, boxes) in [
        (ops::roi_pool::kernel(), 2, [rows_with(&plain, 1..5, &NOT_FINITE), far.clone()]),
        (ops::ps_roi_align::kernel(), 3, [rows_with(&plain, 1..5, &NOT_FINITE), far]),
        (
            ops::roi_align_rotated::kernel(),
            3,
            [rows_with(&rotated, 1..6, &NOT_FINITE), rows_with(&rotated, 1..3, &HUGE)],
        ),
    ] {
        for rois in boxes.map(|rois| tensor(&rois, F32)) {
            let args = [(&input).into(), (&rois).into(), Arg::Sizes(vec![2, 2]), Arg::Float(1.0), Arg::Int(2)];
            check_flat(kernel, &args[..2 + options], 0.0);
        }
    }
}

#[test]
fn the_maximum_of_a_huge_box_is_that_of_the_map() {
    let (input, rois) = (ones(&[1, CHANNELS, 4, 4]), tensor(&array![[0.0, -3e9, -3e9, 3e9, 3e9]].into_dyn(), F32));
    let args = [(&input).into(), (&rois).into(), Arg::Sizes(vec![1, 1]), Arg::Float(1.0)];
    check_flat(ops::roi_pool::kernel(), &args, 1.0);
}
