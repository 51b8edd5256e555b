//! Results that can be worked out on paper, where ports of roi_align tend to go wrong.

use super::Mode;
use super::support::*;

/// One box and one bin on a 4 x 4 plane of ones, with a gradient of one.
fn on_ones([x1, y1, x2, y2]: [f64; 4], sampling: (i64, bool)) -> Case {
    let mut case = Case::new([1, 1, 4, 4], &[[0.0, x1, y1, x2, y2]], [1, 1]).sampled(sampling);
    case.input.fill(1.0);
    case.grad.fill(1.0);
    case
}

/// The op is linear, so the gradient's product with the input is the output too.
#[track_caller]
fn check(case: &Case, expected: f64) {
    for dtype in FLOATS {
        let case = case.stored_as(dtype);
        for (direction, mode) in calls(Mode::ALL) {
            let result = case.run(direction, mode);
            let total = if direction == Direction::Forward { result.sum() } else { (result * &case.input).sum() };
            assert_eq!(total, expected, "{}", case.label(direction, mode));
        }
    }
}

#[test]
fn a_box_outside_the_plane_gives_zero() {
    check_zeros(&on_ones([10.0, 10.0, 12.0, 12.0], (1, false)));
}

#[test]
fn outside_samples_count_in_the_divisor() {
    check(&on_ones([-4.0, -4.0, 4.0, 4.0], (-1, false)), 25.0 / 64.0);
}

#[test]
fn an_aligned_adaptive_point_has_no_samples() {
    check_zeros(&on_ones([2.0, 2.0, 2.0, 2.0], (-1, true)));
}

#[test]
fn an_aligned_box_has_no_minimum_size() {
    let ramp = Values::from_shape_fn(vec![1, 1, 4, 4], |index| index[3] as f64);
    check(&Case { input: ramp, ..on_ones([1.0, 1.0, 1.5, 1.5], (1, true)) }, 0.75);
}

#[test]
fn an_aligned_adaptive_reversed_box_gives_zeros() {
    for corners in [[3.0, 0.0, 0.0, 3.0], [0.0, 3.0, 3.0, 0.0], [3.0, 3.0, 0.0, 0.0], [1e30, 1e30, 0.0, 0.0]] {
        check_zeros(&on_ones(corners, (-1, true)));
    }
}

#[test]
fn outside_samples_do_not_read_an_infinite_first_pixel() {
    for channels in [1, 8, 33] {
        let finite = Case::new([1, channels, 4, 4], &[[0., 10., 10., 12., 12.], [0., 2., 2., 9., 9.]], [2, 2]);
        let mut infinite = finite.clone();
        (0..channels).for_each(|c| infinite.input[[0, c, 0, 0]] = f64::INFINITY);
        for mode in Mode::ALL {
            let [result, expected] = [&infinite, &finite].map(|case| case.run(Direction::Forward, mode));
            check_bits(&result, &expected, &finite.label(Direction::Forward, mode));
        }
    }
}

#[test]
fn the_infinite_gradient_of_an_outside_box_reaches_no_pixel() {
    let mut case = on_ones([10.0, 10.0, 12.0, 12.0], (2, false));
    case.grad.fill(f64::INFINITY);
    check_zeros(&case);
}
