//! How a sum of taps is cut on the CPU: into blocks of lanes, regions of boxes, and tiles.

use gatherfuse::DType::{self, BF16, F32, F64};
use gatherfuse::ndarray::{Array2, Array4};
use gatherfuse::{Arg, View};

use crate::values::case::{Case, case};
use crate::values::data::{exact, tensor};
use crate::widths::check_both_ways;

/// Bins of `side` pixels, from the corner of each box. A row of `boxes` is its plane and that corner.
fn crop(rest: &str) -> Case {
    case(&format!(
        "#[grad(x)] fn f<T: Float>(x: T[N, C, H, W], boxes: i64[K, 3], side: i64, P: Size) -> T[K, C, P, P] {{
            out[k, c, p, q] = sum(i in 0..side, j in 0..side =>
                x[boxes[k, 0], c, boxes[k, 1] + p * side + i, boxes[k, 2] + q * side + j]) {rest};
        }}"
    ))
}

fn call(kernel: &Case, (dtype, shape): (DType, [usize; 4]), planes: &[f64], [side, bins]: [usize; 2]) -> Case {
    let corner = |at: usize, size: usize| (at % (size + 2)) as f64 - 3.0;
    let row = |(at, &plane)| [plane, corner(at * 7, shape[2]), corner(at * 11, shape[3])];
    let boxes = tensor(DType::I64, &[planes.len(), 3], &Vec::from_iter(planes.iter().enumerate().flat_map(row)));
    kernel.noise(dtype, &shape, -1.0..1.0).with(boxes).option(Arg::Int(side as i64)).option(Arg::Sizes(vec![bins]))
}

#[test]
fn the_lanes_of_a_block_follow_the_channels_and_how_densely_boxes_cover_a_plane() {
    for (channels, boxes, bins, lanes) in [
        (64, 50, 4, 32),
        (64, 2, 4, 8),
        (64, 2, 2, 32),
        (7, 50, 4, 4),
        (3, 50, 4, 3),
        (2, 50, 4, 2),
        (1, 50, 4, 1),
        (3, 2, 4, 1),
    ] {
        let plan = call(&crop(""), (F32, [1, channels, 30, 30]), &vec![0.0; boxes], [2, bins]).plan();
        assert!(plan.contains(&format!(", {lanes} at a time")), "{channels} channels, {boxes} boxes: {plan}");
    }
}

#[test]
fn a_block_that_does_not_fill_its_vectors() {
    for rest in ["", "* (c + 1)"] {
        for channels in 2..=7 {
            for (dtype, side, bins) in [(F32, 2, 5), (F64, 1, 3), (BF16, 3, 2), (F32, 13, 1)] {
                let call = call(
                    &crop(rest),
                    (dtype, [2, channels, 9, 14]),
                    &[0.0, 1.0, 1.0, 2.0, 0.0].repeat(8),
                    [side, bins],
                );
                call.agrees();
                call.backward().agrees();
            }
        }
    }
}

#[test]
fn three_channels_give_the_same_bits_where_they_adjoin() {
    let pixels = Array4::from_shape_fn([1, 9, 14, 3], |(_, y, x, c)| (y * 100 + x) as f32 / 7.0 + c as f32);
    let (x, kernel) = (pixels.view().permuted_axes([0, 3, 1, 2]), crop("").kernel());
    let boxes = Array2::from_shape_fn([20, 3], |(k, part)| (k * part % 9) as i64);
    let [adjoining, apart] = [x, x.as_standard_layout().view()].map(|x| {
        let args = [View::from(x).into(), View::from(boxes.view()).into(), Arg::Int(2), Arg::Sizes(vec![3])];
        exact(&kernel.call(args).run().unwrap()[0])
    });
    assert_eq!(adjoining, apart);
}

#[test]
fn regions_share_out_every_box_wherever_the_planes_change() {
    let orders: [fn(usize) -> usize; 5] =
        [|k| k / 37, |k| k * k % 5, |k| usize::from(k > 0), |k| k / 96, |k| [0, 9][k / 49]];
    for (planes, order) in [3, 12].into_iter().flat_map(|planes| orders.map(|order| (planes, order))) {
        let chosen = Vec::from_iter((0..97).map(|k| order(k) as f64));
        call(&crop(""), (F32, [planes, 33, 12, 12]), &chosen, [2, 4]).agrees();
    }
}

#[test]
fn each_tile_of_a_gradient_starts_from_zeros() {
    // Tiles of unequal sizes, whose runs are and are not whole squares.
    for shape in [[3, 72, 8, 8], [3, 40, 7, 9], [2, 64, 131, 36], [1, 16, 150, 301]] {
        let call = call(&crop(""), (F32, shape), &[0.0, 1.0, 2.0].repeat(4), [2, 3]);
        check_both_ways(&call);
        call.backward().agrees();
    }
}
