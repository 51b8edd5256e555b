//! Sizes on either side of where a schedule changes its blocks, against the formula.

use gatherfuse::DType;

use super::Mode;
use super::support::*;

#[test]
fn channel_counts_around_each_block_of_lanes() {
    for channels in [1, 3, 7, 8, 9, 16, 31, 32, 33, 70] {
        let case = Case::random([2, channels, 9, 11], 5, [3, 5]);
        for dtype in FLOATS {
            check_formula(&case.stored_as(dtype).sampled((2, false)), [Mode::Fused]);
            check_formula(&case.stored_as(dtype).sampled((0, true)), [Mode::Fused]);
        }
        check_formula(&case, [Mode::Unfused]);
    }
}

#[test]
fn more_bins_than_one_block() {
    for (channels, bins) in [(1, [70, 300]), (1, [300, 70]), (9, [65, 3]), (9, [2, 257]), (33, [1, 129])] {
        let case = Case::new([1, channels, 12, 20], &[[0.0, -2.5, 0.5, 19.0, 14.25]], bins);
        check_formula(&case, Mode::COMPILED);
    }
}

#[test]
fn boxes_across_the_tiles_of_a_gradient() {
    for shape in [[1, 1, 150, 170], [1, 9, 50, 70], [1, 32, 35, 40], [1, 1, 2, 9000], [1, 1, 9000, 2]] {
        check_formula(&Case::random(shape, 6, [3, 4]).sampled((3, true)), [Mode::Fused]);
    }
    check_formula(&Case::random([1, 8, 50, 70], 6, [3, 4]), [Mode::Fused]);
}

#[test]
fn hundreds_of_images_in_no_order() {
    let case = Case::random([300, 2, 3, 4], 900, [1, 2]);
    check_formula(&case, Mode::COMPILED);
}

#[test]
fn images_in_reverse_order_with_some_unused() {
    let rois = [4.0, 4.0, 2.0, 0.0, 2.0].map(|image| [image, image * 0.5, 0.25, 5.0, 2.0 + image]);
    check_formula(&Case::new([6, 9, 6, 7], &rois, [2, 2]), Mode::ALL);
}

#[test]
fn sampling_ratios_from_one_to_many() {
    for ratio in [i64::MIN, 1, 3, 4, 5, 17] {
        let case = Case::random([1, 8, 9, 11], 3, [2, 3]).sampled((ratio, true));
        check_formula(&case.stored_as(DType::F64), Mode::COMPILED);
    }
}

#[test]
fn scales_that_are_zero_negative_or_large() {
    for (scale, sampling) in [0.0, -1.0, 0.0625, 3.0].into_iter().flat_map(|scale| SAMPLINGS.map(|s| (scale, s))) {
        check_formula(&Case { scale, ..Case::random([1, 3, 9, 11], 8, [2, 3]).sampled(sampling) }, Mode::COMPILED);
    }
}
