//! The paths of the GPU's own schedules, against the CPU: with equal bits where the order of summation is the same.

use gatherfuse::DType;

use crate::suite::Mode;
use crate::suite::support::*;

fn on_cpu(case: &Case, direction: Direction, mode: Mode) -> Values {
    let (source, rois) = (tensor(case.source(direction), case.dtype), tensor(&case.rois, case.box_dtype));
    let call = direction.kernel().call(case.args(direction, (&source).into(), (&rois).into()));
    values(&if mode == Mode::Unfused { call.unfused(1 << 30) } else { call }.run().unwrap()[0])
}

#[track_caller]
fn check_cpu_bits(case: &Case, mode: Mode) {
    for direction in DIRECTIONS {
        check_bits(&case.run(direction, mode), &on_cpu(case, direction, mode), &case.label(direction, mode));
    }
}

#[test]
fn every_dtype_and_sampling_has_the_cpu_s_bits() {
    for (dtype, sampling) in FLOATS.into_iter().flat_map(|dtype| SAMPLINGS.map(|sampling| (dtype, sampling))) {
        let case = Case::random([2, 19, 23, 37], 9, [7, 5]).stored_as(dtype).sampled(sampling);
        check_cpu_bits(&case, Mode::Fused);
        check_cpu_bits(&Case::random([2, 3, 9, 11], 3, [2, 3]).stored_as(dtype).sampled(sampling), Mode::Unfused);
    }
}

#[test]
fn reversed_boxes_have_the_cpu_s_bits() {
    let case = Case::new([1, 5, 20, 20], &[[0.0, 17.5, 15.25, 2.0, 1.0], [0.0, 9.0, 3.0, 7.5, 2.5]], [3, 4]);
    check_cpu_bits(&case.sampled((5, true)), Mode::Fused);
}

#[test]
fn items_of_several_blocks_of_bins_have_the_cpu_s_bits() {
    for bins in [[14, 14], [28, 28], [70, 32]] {
        check_cpu_bits(&Case::random([1, 4, 20, 24], 2, bins), Mode::Fused);
    }
}

/// Enough boxes for a block to take several crews of lanes, and for a tile to poll three times, in many batches.
#[test]
fn crowds_of_boxes_have_the_cpu_s_bits() {
    check_cpu_bits(&Case::random([1, 37, 12, 14], 600, [2, 3]).sampled((1, true)), Mode::Fused);
}

#[test]
fn bins_too_long_for_the_table_are_taken_in_rounds() {
    // One bin a side leaves 768 slots for each; 1 x 32 bins leave 46.
    for (shape, bins) in [([1, 1, 2, 2000], [1, 1]), ([1, 4, 1700, 3], [1, 1]), ([1, 1, 100, 1600], [1, 32])] {
        let whole = [0.0, 0.25, 0.25, shape[3] as f64, shape[2] as f64];
        check_formula(
            &Case::new(shape, &[[0.0, 0.0, 0.0, 2.0, 2.0], whole], bins).stored_as(DType::F64),
            [Mode::Fused],
        );
    }
}

/// Only a fused launch can take so many: it never enumerates the pairs.
#[test]
fn a_bin_may_have_65536_samples_along_both_sides() {
    check_cpu_bits(&Case::new([1, 1, 4, 4], &[[0.0, 0.0, 0.0, 65536.0, 65536.0]], [1, 1]), Mode::Fused);
}

#[test]
fn more_items_than_footprints_share_them() {
    let mut case = Case::random([1, 1, 4, 4], (1 << 17) + 1, [1, 1]).sampled((1, false));
    for row in (0..case.rois.shape()[0]).filter(|row| row % 1000 > 2) {
        case.rois[[row, 1]] = f64::NAN;
    }
    let direction = Direction::Backward;
    check_bits(&case.run(direction, Mode::Fused), &on_cpu(&case, direction, Mode::Fused), "131,073 boxes");
}
