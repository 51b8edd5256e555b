//! Boxes with coordinates that are not finite, or with an image that is not in the batch.

use gatherfuse::DType;
use gatherfuse::ndarray::Axis;

use super::Mode;
use super::support::*;

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

fn with_middle_row(roi: [f64; 5]) -> Case {
    Case::new([2, 2, 5, 5], &[[1.0, 0.5, 0.25, 3.0, 4.0], roi, [0.0, 1.0, 1.5, 4.5, 3.0]], [2, 1])
}

/// The middle row gives zeros and no gradient, and the others get the bits that they get without it.
#[track_caller]
fn check_ignored(mut case: Case) {
    case.grad.index_axis_mut(Axis(0), 1).fill(f64::NAN);
    let others = |array: &Values| array.select(Axis(0), &[0, 2]);
    let without = Case { rois: others(&case.rois), grad: others(&case.grad), ..case.clone() };
    for (direction, mode) in calls(Mode::ALL) {
        let label = format!("{}, row {}", case.label(direction, mode), case.rois.index_axis(Axis(0), 1));
        let mut result = case.run(direction, mode);
        if direction == Direction::Forward {
            assert!(result.index_axis(Axis(0), 1).iter().all(|&value| value == 0.0), "{label}: {result}");
            result = others(&result);
        }
        check_bits(&result, &without.run(direction, mode), &label);
    }
}

#[test]
fn a_box_that_is_not_finite_is_ignored() {
    for (column, value) in (1..5).flat_map(|column| NOT_FINITE.map(|value| (column, value))) {
        let mut roi = [0.0, 1.0, 1.0, 3.0, 3.0];
        roi[column] = value;
        for sampling in SAMPLINGS {
            check_ignored(with_middle_row(roi).sampled(sampling));
        }
    }
}

#[test]
fn a_box_that_is_not_finite_is_ignored_whatever_its_image() {
    for (column, value) in (1..5).flat_map(|column| NOT_FINITE.map(|value| (column, value))) {
        for image in [f64::NAN, -1.0, 2.0, f64::INFINITY] {
            let mut roi = [image, 1.0, 1.0, 3.0, 3.0];
            roi[column] = value;
            check_ignored(with_middle_row(roi));
        }
    }
}

#[test]
fn a_box_that_is_not_finite_is_ignored_in_every_dtype() {
    for (dtype, value) in FLOATS.into_iter().flat_map(|dtype| NOT_FINITE.map(|value| (dtype, value))) {
        check_ignored(Case { dtype, box_dtype: dtype, ..with_middle_row([0.0, 1.0, 1.0, 3.0, value]) });
    }
}

#[test]
fn a_box_that_is_not_finite_is_exempt_from_the_sample_limit() {
    check_ignored(with_middle_row([0.0, f64::NAN, 0.0, 3.0, 1e9]));
}

#[test]
fn a_finite_box_far_outside_is_ignored() {
    for far in [1e10, -1e10, 3e38, -3e38] {
        check_ignored(with_middle_row([0.0, far, far, far, far]));
    }
    check_ignored(with_middle_row([0.0, -3e38, -3e38, 3e38, 3e38]).sampled((2, true)));
}

#[test]
fn an_image_outside_the_batch_is_an_error() {
    for image in [-1.0, -1.5, 2.0, 2.5, 4294967296.0].into_iter().chain(NOT_FINITE) {
        let case = Case { box_dtype: DType::F64, ..with_middle_row([image, 1.0, 1.0, 3.0, 3.0]) };
        check_refused(&case, Mode::ALL, &format!("row 1 of `rois` has image index {image:?}, outside 0..2"));
    }
}

#[test]
fn the_error_names_the_first_bad_row() {
    let mut case = Case::random([2, 1, 4, 4], 300, [1, 1]);
    (case.rois[[170, 0]], case.rois[[171, 0]], case.rois[[299, 0]]) = (7.0, 8.0, -1.0);
    check_refused(&case, Mode::ALL, "row 170 of `rois` has image index 7.0, outside 0..2");
}

#[test]
fn the_image_index_is_truncated() {
    for image in [-0.99, -1e-7, -0.0, 0.99, 1.5, 1.99] {
        check_formula(&with_middle_row([image, 1.0, 1.0, 3.0, 3.0]), Mode::ALL);
    }
}
