//! The limits on samples and on memory, at their bounds and just past them.

use gatherfuse::{Arg, DType, Error};

use super::Mode;
use super::support::*;
use crate::backend;

/// A small box, then one whose single bin has this many samples down and across.
fn with_samples(channels: usize, rows: u32, columns: u32) -> Case {
    Case::new([1, channels, 4, 4], &[[0., 0., 0., 1., 1.], [0., 0., 0., columns.into(), rows.into()]], [1, 1])
}

#[test]
fn a_bin_may_have_70_000_samples_along_a_side() {
    for mut case in [with_samples(1, 70_000, 1), with_samples(1, 1, 70_000)] {
        // Otherwise the small box would outweigh any error in the long one.
        case.rois[[0, 1]] = f64::NAN;
        check_formula(&case, Mode::ALL);
    }
}

#[test]
fn more_than_2_to_the_24_samples_along_a_side_are_an_error() {
    let message = |axis| format!("row k = 1 needs 16777218 samples along `{axis}`; the limit is 16777216");
    check_refused(&with_samples(1, (1 << 24) + 2, 1), Mode::ALL, &message("i"));
    check_refused(&with_samples(1, 1, (1 << 24) + 2), Mode::ALL, &message("j"));
}

#[test]
fn a_sampling_ratio_past_the_limit_is_an_error() {
    for ratio in [(1 << 24) + 1, i64::MAX] {
        let mut case = with_samples(1, 1, 1).sampled((ratio, false));
        case.rois[[0, 1]] = f64::NAN;
        check_refused(&case, Mode::ALL, &format!("row k = 1 needs {ratio} samples along `i`; the limit is 16777216"));
    }
}

#[test]
fn a_side_too_long_to_count_is_an_error() {
    let case = Case::new([1, 1, 4, 4], &[[0.0, 0.0, -3e38, 1.0, 3e38]], [1, 1]);
    check_refused(&case, Mode::ALL, &format!("row k = 0 needs {} samples along `i`; the limit is 16777216", i64::MAX));
}

#[test]
fn more_enumerated_samples_are_an_error() {
    let message = format!("row k = 1 needs {} samples, taken one by one; the limit is {}", 16388 * 16384, 1 << 28);
    let one_bin = with_samples(1, 16388, 16384);
    let many_bins = Case { grad: Values::zeros(vec![2, 1, 17, 2]), ..one_bin.clone() };
    for case in [one_bin, many_bins] {
        check_refused(&case, [Mode::Unfused, Mode::Interpreted], &message);
    }
}

/// The sizes are past any address space, so the outcome does not depend on how the system overcommits.
#[test]
fn a_result_that_cannot_be_allocated_is_an_error() {
    let case = Case::random([1, 1, 4, 4], 1, [1, 1]).sampled((1, false));
    let rois = tensor(&case.rois, DType::F32);
    for ((direction, mode), side) in calls(Mode::ALL).flat_map(|call| [(call, 1 << 24), (call, 1 << 40)]) {
        let source = tensor(case.source(direction), DType::F32);
        let mut args = case.args(direction, (&source).into(), (&rois).into());
        let (purpose, side) = match direction {
            Direction::Forward => ("`out`", side),
            Direction::Backward => ("`grad_input`", side.min(1 << 24)),
        };
        match direction {
            Direction::Forward => args[2] = Arg::Sizes(vec![side, side]),
            Direction::Backward => args[1] = Arg::Shape(DType::F32, vec![1, 1, side, side]),
        }
        let expected = Error::Allocation { bytes: 4 * (side as u128).pow(2), purpose: purpose.into() };
        assert_eq!(backend::run(direction.kernel(), args, mode).err(), Some(expected), "{direction:?} {mode:?}");
    }
}
