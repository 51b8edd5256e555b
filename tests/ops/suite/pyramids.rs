//! Pooling from a list of maps is roi_align on each, in every class of channel count and across many tiles.

use gatherfuse::ndarray::Axis;
use gatherfuse::ops::{multi_scale_roi_align, roi_align_list};
use gatherfuse::{Arg, DType, Kernel, Tensor};

use super::Mode;
use super::support::*;
use crate::backend;

/// `whole` has the boxes. Each of `parts` is one map of the list, with the rows that go to it.
fn check(kernel: &Kernel, maps: &[Values], whole: &Case, options: &[Arg<'static>], parts: &[(Case, Vec<usize>)]) {
    let single = |array| tensor(array, DType::F32);
    let (maps, rois, grad) = (Vec::from_iter(maps.iter().map(single)), single(&whole.rois), single(&whole.grad));
    let list = Arg::List(maps.iter().map(Into::into).collect());
    let args = [&[(&grad).into(), list, (&rois).into(), Arg::Sizes(whole.grad.shape()[2..].into())], options].concat();
    let pooled = values(&backend::run(kernel, args[1..].into(), Mode::Fused).unwrap()[0]);
    let gradients = backend::run(kernel.backward().unwrap(), args, Mode::Fused).unwrap();
    assert!(gradients.iter().map(Tensor::shape).eq(maps.iter().map(Tensor::shape)));
    for ((part, rows), gradient) in parts.iter().zip(gradients) {
        let (label, select) = (part.label(Direction::Forward, Mode::Fused), |all: &Values| all.select(Axis(0), rows));
        let part = Case { grad: select(&whole.grad).as_standard_layout().into_owned(), ..part.clone() };
        check_close(&select(&pooled), &formula(&part, Direction::Forward), DType::F32, &label);
        let gradient = values(&gradient).into_shape_with_order(part.input.shape()).unwrap();
        check_close(&gradient, &formula(&part, Direction::Backward), DType::F32, &label);
    }
}

fn rows_where(case: &Case, test: impl Fn([f64; 5]) -> bool) -> Vec<usize> {
    (0..case.rois.shape()[0]).filter(|&k| test([0, 1, 2, 3, 4].map(|n| case.rois[[k, n]]))).collect()
}

fn check_list(channels: usize, sizes: &[[usize; 2]], count: usize, sampling: (i64, bool)) {
    let (whole, mut random) = (Case::random([sizes.len(), channels, 30, 30], count, [3, 2]), Random(3));
    let maps = Vec::from_iter(sizes.iter().map(|&[height, width]| random.array(&[channels, height, width])));
    let part = |(image, map): (usize, &Values)| {
        let rows = rows_where(&whole, |roi| roi[0] == image as f64);
        let mut rois = whole.rois.select(Axis(0), &rows);
        rois.index_axis_mut(Axis(1), 0).fill(0.0);
        (Case { input: map.clone().insert_axis(Axis(0)), rois, ..whole.sampled(sampling) }, rows)
    };
    let options = [Arg::Float(1.0), Arg::Int(sampling.0), Arg::Bool(sampling.1)];
    check(roi_align_list::kernel(), &maps, &whole, &options, &Vec::from_iter(maps.iter().enumerate().map(part)));
}

#[test]
fn a_wide_a_tall_and_an_empty_map() {
    for (channels, sampling) in [1, 9, 33, 5].into_iter().zip(SAMPLINGS) {
        check_list(channels, &[[7, 70], [0, 5], [40, 9], [1, 1]], 16, sampling);
    }
}

#[test]
fn a_hundred_maps() {
    check_list(2, &Vec::from_iter((0..100).map(|image| [8 + image % 7, 20 - image % 11])), 150, (1, false));
}

#[test]
fn each_box_is_pooled_from_its_level() {
    for (channels, sampling) in [1, 9, 33, 5].into_iter().zip(SAMPLINGS) {
        let (whole, mut random) = (Case::random([2, channels, 48, 80], 24, [2, 3]), Random(3));
        let strides = [2, 4, 8];
        let maps = strides.map(|stride| random.array(&[2, channels, 48 / stride, 80 / stride]));
        // A side of 8 goes to the level of stride 4.
        let level_of = |[_, x1, y1, x2, y2]: [f64; 5]| [8.0, 16.0].map(|side| (x2 - x1) * (y2 - y1) >= side * side);
        let parts = [0, 1, 2].map(|level| {
            let rows = rows_where(&whole, |roi| level_of(roi).into_iter().filter(|&is_past| is_past).count() == level);
            assert!(!rows.is_empty());
            let (rois, scale) = (whole.rois.select(Axis(0), &rows), 1.0 / strides[level] as f64);
            (Case { input: maps[level].clone(), rois, scale, ..whole.sampled(sampling) }, rows)
        });
        let scales = Arg::List(parts.iter().map(|(part, _)| Arg::Float(part.scale)).collect());
        let options = [scales, Arg::Int(sampling.0), Arg::Bool(sampling.1), Arg::Float(8.0), Arg::Int(2)];
        check(multi_scale_roi_align::kernel(), &maps, &whole, &options, &parts);
    }
}
