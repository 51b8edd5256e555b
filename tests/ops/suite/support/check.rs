//! The comparisons that cases end in.

use gatherfuse::ndarray::Dimension;
use gatherfuse::{DType, Error, Tensor};

use super::{Case, Values, calls, formula, values};
use crate::suite::Mode;

/// For halves, the rounding of one element; `dtypes` holds them to the `f32` result.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-12,
        DType::F16 => 2f64.powi(-11),
        DType::BF16 => 2f64.powi(-8),
        _ => 1e-5,
    }
}

/// `|result - oracle| / |oracle|` in the 2-norm. Only zeros are near an oracle of zeros.
#[track_caller]
pub fn distance(result: &Values, oracle: &Values) -> f64 {
    assert_eq!(result.shape(), oracle.shape());
    let error = (result - oracle).pow2().sum();
    if error == 0.0 { 0.0 } else { (error / oracle.pow2().sum()).sqrt() }
}

#[track_caller]
pub fn check_close(result: &Values, oracle: &Values, dtype: DType, label: &str) {
    let error = distance(result, oracle);
    assert!(error <= tolerance(dtype), "{label}: the relative error is {error:e}");
}

/// Any NaN equals any other, and the two zeros differ.
#[track_caller]
pub fn check_bits(result: &Values, expected: &Values, label: &str) {
    assert_eq!(result.shape(), expected.shape(), "{label}");
    let is_same = |a: f64, b: f64| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    if let Some(position) = result.iter().zip(expected).position(|(&a, &b)| !is_same(a, b)) {
        let (index, value) = result.indexed_iter().nth(position).unwrap();
        panic!("{label}: {:?} is {value:e}, not {:e}", index.slice(), expected[&index]);
    }
}

/// What is not finite must be the same, and the rest close.
#[track_caller]
pub fn check_agrees(result: &Tensor, oracle: &Tensor, label: &str) {
    let part =
        |tensor, is_finite| values(tensor).mapv(|value| if value.is_finite() == is_finite { value } else { 0.0 });
    check_bits(&part(result, false), &part(oracle, false), label);
    check_close(&part(result, true), &part(oracle, true), result.dtype(), label);
}

/// Both directions agree with the formula.
#[track_caller]
pub fn check_formula<const N: usize>(case: &Case, modes: [Mode; N]) {
    for (direction, mode) in calls(modes) {
        check_close(&case.run(direction, mode), &formula(case, direction), case.dtype, &case.label(direction, mode));
    }
}

/// The output and the gradient are all zeros, in every mode.
#[track_caller]
pub fn check_zeros(case: &Case) {
    for (direction, mode) in calls(Mode::ALL) {
        let zeros = Values::zeros(case.result_shape(direction));
        assert_eq!(case.run(direction, mode), zeros, "{}", case.label(direction, mode));
    }
}

/// Both directions refuse the data with this message.
#[track_caller]
pub fn check_refused<const N: usize>(case: &Case, modes: [Mode; N], message: &str) {
    for (direction, mode) in calls(modes) {
        let expected = Error::Data { kernel: direction.kernel().name().into(), message: message.into() };
        assert_eq!(case.try_run(direction, mode).err(), Some(expected), "{}", case.label(direction, mode));
    }
}
