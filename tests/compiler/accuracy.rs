//! The functions of an `f32`, densely, against the standard library's of an `f64`.
//!
//! `GATHERFUSE_FLOAT_STRIDE=1` tries every `f32`.

use std::f64::consts::FRAC_PI_2;

use gatherfuse::ndarray::aview1;

/// The distance from `found` to `exact`, in steps between the `f32`s around `exact`.
fn ulps(found: f32, exact: f64) -> f64 {
    match exact as f32 {
        rounded if rounded.is_finite() && found.is_finite() => {
            let binade = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits());
            (f64::from(found) - exact).abs() / (binade.max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON))
        }
        rounded if rounded == found || (rounded.is_nan() && found.is_nan()) => 0.0,
        _ => f64::INFINITY,
    }
}

#[track_caller]
fn check(function: &str, reference: fn(f64) -> f64, mut inputs: impl Iterator<Item = f32>) {
    let source = format!("fn f(x: f32[N]) -> f32[N] {{ out[i] = {function}(x[i]); }}");
    let (kernel, mut worst) = (gatherfuse::compile(&source).unwrap().remove(0), 0.0);
    while let batch @ [_, ..] = Vec::from_iter(inputs.by_ref().take(1 << 16)).as_slice() {
        let output = kernel.call([gatherfuse::View::from(aview1(batch)).into()]).threads(1).run().unwrap().remove(0);
        for (&x, found) in batch.iter().zip(output.into_array::<f32>().unwrap()) {
            let error = ulps(found, reference(x.into()));
            assert!(error <= 2.0, "{function}({x:e}) is {found:e}, off by {error} units in the last place");
            worst = error.max(worst);
        }
    }
    println!("{function}: {worst:.3} units in the last place");
}

fn floats() -> impl Iterator<Item = f32> {
    let stride = std::env::var("GATHERFUSE_FLOAT_STRIDE").map_or(1021, |stride| stride.parse().unwrap());
    (0..=u32::MAX).step_by(stride).map(f32::from_bits)
}

/// Up to 10^6, with those next to each zero of the sine and the cosine.
fn angles() -> impl Iterator<Item = f32> {
    let zeros = (1..636_620).map(|turns| (f64::from(turns) * FRAC_PI_2) as f32);
    floats().filter(|x| x.abs() <= 1e6 || !x.is_finite()).chain(zeros.flat_map(|x| [x.next_down(), x, x.next_up()]))
}

#[test]
fn exp_log2_and_atan_are_within_two_units_everywhere() {
    check("exp", f64::exp, floats());
    check("log2", f64::log2, floats());
    check("atan", f64::atan, floats());
}

#[test]
fn sin_and_cos_are_within_two_units_up_to_a_million() {
    check("sin", f64::sin, angles());
    check("cos", f64::cos, angles());
}
