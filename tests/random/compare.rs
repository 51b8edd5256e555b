//! How alike two results must be.

use gatherfuse::{DType, Error};

use crate::data::Data;

pub type Outcome = Result<Vec<Data>, Error>;

#[derive(Clone, Copy, PartialEq)]
pub enum Likeness {
    /// The same bits, NaN payloads aside.
    Exact,
    /// As far apart as another order of sums explains.
    Close,
    /// The same, or neither is finite: a backward may take an infinite factor out of a sum.
    CloseOrNotFinite,
    /// Close where both are finite: the language lets a sum of taps differ elsewhere.
    CloseIfFinite,
}

pub fn compare(expected: &Outcome, found: &Outcome, likeness: Likeness, is_all_f64: bool) -> Result<(), String> {
    let (Ok(expected), Ok(found)) = (expected, found) else {
        let (expected, found) = (expected.as_ref().err(), found.as_ref().err());
        return if expected == found { Ok(()) } else { Err(format!("the error is {found:?}, not {expected:?}")) };
    };
    let shapes = |results: &[Data]| Vec::from_iter(results.iter().map(|data| (data.dtype, data.shape.clone())));
    assert_eq!(shapes(found), shapes(expected));
    for (output, (expected, found)) in expected.iter().zip(found).enumerate() {
        let scale = expected.floats().filter(|x| x.is_finite()).fold(1.0, |scale, x| x.abs().max(scale));
        let (is_float, tolerance) = (expected.dtype.is_float(), tolerance(expected.dtype, is_all_f64) * scale);
        for (at, (a, b)) in expected.floats().zip(found.floats()).enumerate() {
            let is_alike = match likeness {
                _ if expected.bits[at] == found.bits[at] || (a.is_nan() && b.is_nan()) => true,
                Likeness::Exact => false,
                Likeness::CloseOrNotFinite if !a.is_finite() && !b.is_finite() => true,
                Likeness::CloseIfFinite if !a.is_finite() || !b.is_finite() => true,
                _ => is_float && (a - b).abs() <= tolerance,
            };
            if !is_alike {
                return Err(format!("element {at} of result {output} is {b:?}, not {a:?}"));
            }
        }
    }
    Ok(())
}

/// Relative to a tensor's largest element. Unless `T` is `f64` too, an `f64` tensor holds what was computed in `f32`.
fn tolerance(dtype: DType, is_all_f64: bool) -> f64 {
    match dtype {
        DType::F64 if is_all_f64 => 1e-11,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => 1e-4,
    }
}
