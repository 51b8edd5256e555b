//! Every axis may be empty. What remains of the output and the gradient is zeros.

use super::Mode;
use super::support::*;

const ROI: [[f64; 5]; 1] = [[0.0, -1.0, -1.0, 2.0, 2.0]];

#[track_caller]
fn check(shape: [usize; 4], rois: &[[f64; 5]], bins: [usize; 2]) {
    for sampling in SAMPLINGS {
        check_zeros(&Case::new(shape, rois, bins).sampled(sampling));
    }
}

#[test]
fn no_boxes() {
    for channels in [1, 9, 33] {
        check([2, channels, 4, 5], &[], [2, 3]);
    }
}

#[test]
fn no_images() {
    check([0, 3, 4, 5], &[], [2, 3]);
    check([0, 3, 4, 5], &[[0.0, f64::NAN, 0.0, 1.0, 1.0]], [2, 3]);
    let message = "row 0 of `rois` has image index 0.0, outside 0..0";
    check_refused(&Case::new([0, 3, 4, 5], &ROI, [2, 3]), Mode::ALL, message);
}

#[test]
fn no_channels() {
    check([2, 0, 4, 5], &ROI, [2, 3]);
}

#[test]
fn no_pixels() {
    for shape in [[2, 3, 0, 5], [2, 3, 4, 0], [2, 3, 0, 0], [1, 9, 0, 5], [1, 9, 4, 0]] {
        check(shape, &ROI, [2, 3]);
    }
}

#[test]
fn no_bins() {
    for bins in [[0, 3], [2, 0], [0, 0]] {
        check([2, 9, 4, 5], &ROI, bins);
    }
}

#[test]
fn nothing_at_all() {
    check([0; 4], &[], [0; 2]);
}
