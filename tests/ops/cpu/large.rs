//! Problems that overflow the CPU schedules' fixed buffers, against the formula.

use gatherfuse::DType;

use crate::suite::Mode;
use crate::suite::support::*;

/// A block of 32 lanes of this plane takes 7.6 MB. The boxes fit the stage one by one, but not together.
#[test]
fn a_plane_too_large_to_stage() {
    check_formula(&Case::random([1, 33, 230, 260], 12, [7, 7]), [Mode::Fused]);
}

/// Enough small boxes for each band to be staged once, and some that are too tall for a band.
#[test]
fn a_plane_staged_in_bands() {
    let mut case = Case::random([2, 32, 230, 260], 600, [7, 7]).sampled((2, true));
    for mut roi in case.rois.rows_mut().into_iter().skip(20) {
        (roi[3], roi[4]) = (roi[1] + 25.0, roi[2] + 30.0);
    }
    check_formula(&case, [Mode::Fused]);
}

#[test]
fn a_box_too_large_to_stage() {
    let case = Case::new([1, 32, 200, 200], &[[0., -3., -3., 204., 202.], [0., 5., 5., 30., 30.]], [60, 60]);
    check_formula(&case, [Mode::Fused]);
}

#[test]
fn more_boxes_than_the_arena_has_tables_for() {
    check_formula(&Case::random([2, 9, 8, 8], 12_000, [4, 4]).stored_as(DType::F64), [Mode::Fused]);
}

#[test]
fn a_few_boxes_whose_tables_fill_the_arena() {
    let rois: Vec<_> = (0..24).map(|k| [0.0, f64::from(k), 0.0, 20_000.0 - f64::from(k), 1.0]).collect();
    check_formula(&Case::new([1, 9, 1, 20_000], &rois, [1, 3]), [Mode::Fused]);
}

#[test]
fn long_lists_of_footprints() {
    check_formula(&Case::random([40, 1, 6, 6], 70_000, [1, 1]), [Mode::Fused]);
}

/// Boxes in a row along a plane of many tiles, so that a tile jumps over most of them.
#[test]
fn footprints_that_lie_in_order() {
    let rois =
        Vec::from_iter((0..500).map(|k| [f64::from(k % 2), f64::from(k * 40), 0.0, f64::from(k * 40 + 70), 1.0]));
    check_formula(&Case::new([2, 32, 1, 20_000], &rois, [1, 3]), [Mode::Fused]);
}

#[test]
fn a_signal_too_long_for_tables() {
    check_formula(&Case::new([1, 2, 1, 300_000], &[[0.0, 0.0, 0.0, 299_999.0, 1.0]], [1, 2]), [Mode::Fused]);
}

#[test]
fn more_images_than_one_chunk_sorts() {
    check_formula(&Case::random([700, 33, 4, 4], 3000, [2, 2]), [Mode::Fused]);
}

#[test]
fn many_bins_in_many_channels() {
    check_formula(&Case::random([2, 33, 40, 50], 2, [70, 300]), [Mode::Fused]);
}

#[test]
fn a_half_gradient_larger_than_the_unfused_accumulator() {
    check_formula(&Case::random([2, 3, 400, 500], 20, [3, 3]).sampled((4, true)).stored_as(DType::F16), Mode::COMPILED);
}

#[test]
fn unfused_takes_millions_of_samples_in_a_box() {
    check_formula(&Case::new([1, 1, 4, 4], &[[0.0, 0.0, 0.0, 4096.0, 4096.0]], [1, 1]), [Mode::Unfused]);
}

#[test]
fn fused_takes_2_to_the_32_samples_in_a_bin() {
    check_formula(&Case::new([1, 1, 4, 4], &[[0.0, 0.0, 0.0, 65536.0, 65536.0]], [1, 1]), [Mode::Fused]);
}

/// With no channels the limit is checked, but no sample is taken.
#[test]
fn a_box_may_have_2_to_the_28_enumerated_samples() {
    check_zeros(&Case::new([1, 0, 4, 4], &[[0.0, 0.0, 0.0, 16384.0, 16384.0]], [1, 1]));
}
