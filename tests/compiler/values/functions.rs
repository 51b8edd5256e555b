//! The functions that are written out as series, and rounding to half precision.

use gatherfuse::DType::{self, *};
use gatherfuse::{bf16, f16};

use super::case::{Case, case};
use super::data::{are_same, floats, noise, tensor};

const INF: f64 = f64::INFINITY;
const EDGES: &[f64] = &[0.0, 1.0, -1.0, 1e-310, 1e-40, 1e-8, 88.7, -103.9, 709.7, -745.0, 1e5, INF, -INF, f64::NAN];

fn applied(function: &str, ty: DType, values: &[f64]) -> Case {
    case(&format!("#[grad(x)] fn f(x: {ty}[N]) -> {ty}[N] {{ out[i] = {function}(x[i]); }}")).list(ty, values)
}

/// Within 4 steps of an `f64`, and 2 of an `f32`, from 1e-3 to 1e6 of either sign.
#[track_caller]
fn check_against(function: &str, reference: fn(f64) -> f64) {
    let spread = noise(1).zip([1.0, -1.0].into_iter().cycle()).map(|(x, sign)| sign * 10f64.powf(9.0 * x - 3.0));
    let values: Vec<_> = spread.take(500).chain(EDGES.iter().copied()).collect();
    for (ty, step, least) in [(F64, 4.0 * f64::EPSILON, 5e-324), (F32, 2.0 * f64::from(f32::EPSILON), 1.5e-45)] {
        let (call, inputs) = (applied(function, ty, &values), floats(&tensor(ty, &[values.len()], &values)));
        call.agrees_exactly();
        let expected = floats(&tensor(ty, &[inputs.len()], &Vec::from_iter(inputs.iter().copied().map(reference))));
        for ((x, found), expected) in inputs.iter().zip(floats(&call.interpret().unwrap()[0])).zip(expected) {
            let is_close = are_same(found, expected) || (found - expected).abs() <= step * expected.abs() + least;
            assert!(is_close, "{function}({x:e}) in {ty} is {found:e}, not {expected:e}");
        }
    }
    applied(function, F64, &[0.3, 1.0, 2.5, 7.0]).differentiates();
}

#[test]
fn series_agree_with_the_standard_library() {
    check_against("exp", f64::exp);
    check_against("log2", f64::log2);
    check_against("sin", f64::sin);
    check_against("cos", f64::cos);
    check_against("atan", f64::atan);
}

#[test]
fn the_logarithm_of_a_power_of_two_is_exact() {
    let exponents = Vec::from_iter((-149..128).map(f64::from));
    applied("log2", F32, &Vec::from_iter(exponents.iter().copied().map(f64::exp2))).gives(&[&exponents]);
}

#[test]
fn the_sine_of_a_huge_number_is_bounded() {
    for function in ["sin", "cos"] {
        let call = applied(function, F32, &[3e6, -1e8, 7e12, 1e20, f32::MAX.into(), f32::MIN.into()]);
        call.agrees_exactly();
        assert!(floats(&call.interpret().unwrap()[0]).iter().all(|value| value.abs() <= 1.0));
    }
}

#[test]
fn round_like_rounds_as_storing_would() {
    let kernel = case("fn f<E: Element>(x: Wide<E>[N], like: E[1]) -> Wide<E>[N] { out[i] = round_like(x[i], like); }");
    let edges = [0.0, 2049.0, 2051.0, 257.0, 65519.0, 65520.0, -3e-8, 3.1e-8, 1e-40, 3.4e38, -INF, f64::NAN];
    let values: Vec<_> = noise(2).take(50).map(|x| (40.0 * x - 20.0).exp2()).chain(edges).map(|x| x as f32).collect();
    let check = |ty, round: fn(f32) -> f64| {
        let call = kernel.with(gatherfuse::ndarray::arr1(&values)).list(ty, &[0.0]);
        call.gives(&[&Vec::from_iter(values.iter().copied().map(round))]);
    };
    check(F16, |x| f16::from_f32(x).into());
    check(BF16, |x| bf16::from_f32(x).into());
    check(F32, f64::from);
    check(U8, f64::from);
}

/// These are written in the language, from several series.
#[test]
fn the_functions_of_the_prelude_agree_with_the_standard_library() {
    let spread = noise(1).zip([1.0, -1.0].into_iter().cycle()).map(|(x, sign)| sign * 10f64.powf(5.0 * x - 4.0));
    let values: Vec<_> = spread.take(300).chain([0.0, -0.0, 1.0, -1.0, 2.0, -3.0, INF, -INF, f64::NAN]).collect();
    type Reference = fn(f64) -> f64;
    let functions: [(&str, Reference); 15] = [
        ("ln(v)", f64::ln),
        ("tanh(v)", f64::tanh),
        ("sigmoid(v)", |x| 1.0 / (1.0 + (-x).exp())),
        ("acos(v)", f64::acos),
        ("atan2(v, -0.5)", |x| x.atan2(-0.5)),
        ("atan2(2, v)", |x| 2f64.atan2(x)),
        ("atan2(v, -v)", |x| x.atan2(-x)),
        ("pow(v, 3)", |x| x.powi(3)),
        ("pow(v, -2)", |x| x.powi(-2)),
        ("pow(abs(v), 0.5)", |x| x.abs().sqrt()),
        ("pow(v, 0)", |_| 1.0),
        ("pow(-1, v)", |x| (-1f64).powf(x)),
        ("pow(1.5, v)", |x| 1.5f64.powf(x)),
        ("pow(1, v)", |_| 1.0),
        ("pow(v, 1.5)", |x| x.powf(1.5)),
    ];
    for (text, reference) in functions {
        for (ty, step) in [(F64, 64.0 * f64::EPSILON), (F32, 64.0 * f64::from(f32::EPSILON))] {
            let kernel = case(&format!("fn f(x: {ty}[N]) -> {ty}[N] {{ out[i] = {{ let v = x[i]; {text} }}; }}"));
            let (call, inputs) = (kernel.list(ty, &values), floats(&tensor(ty, &[values.len()], &values)));
            call.agrees_exactly();
            for (&x, found) in inputs.iter().zip(floats(&call.interpret().unwrap()[0])) {
                let is_close = are_same(found, reference(x)) || (found / reference(x) - 1.0).abs() <= step;
                assert!(is_close, "{text} at {x:e} in {ty} is {found:e}, not {:e}", reference(x));
            }
        }
    }
    for function in ["tanh", "sigmoid", "acos", "erf"] {
        applied(function, F64, &[0.0, 0.3, -0.7, 0.9]).differentiates();
    }
    let kernel = case(
        "#[grad(x, y)] fn f(x: f64[N], y: f64[N]) -> f64[N] { out[i] = pow(abs(x[i]), y[i]) + atan2(y[i], x[i]); }",
    );
    kernel.list(F64, &[1.0, -2.0, 0.3, -0.5]).list(F64, &[0.0, 1.0, 2.5, -3.0]).differentiates();
}

#[test]
fn a_constant_power_has_its_derivatives_at_a_tiny_base() {
    let call = case("#[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = pow(x[i], 2); }").list(F32, &[0.5f64.powi(140)]);
    call.backward_of_sum().gives(&[&[0.5f64.powi(139)]]);
    call.backward_of_sum().backward_of_sum().gives(&[&[0.5f64.powi(139)], &[2.0]]);
}

#[test]
fn small_whole_powers_are_exact() {
    let kernel = case("fn f(x: f32[2]) -> i64[2, 7] { out[b, i] = pow(x[b], i) as i64; }");
    let expected = [10f64, -2.0].map(|base| [0, 1, 2, 3, 4, 5, 6].map(|power| base.powi(power)));
    kernel.list(F32, &[10.0, -2.0]).gives(&[expected.as_flattened()]);
    case("fn f(x: f64[1]) -> f32[1] { out[i] = (atan2(x[i], 1) + pow(2, x[i])) as f32; }")
        .list(F64, &[0.0])
        .gives(&[&[1.0]]);
}

/// The values are mpmath's.
#[test]
fn erf_agrees_with_a_table() {
    let table = [
        (1e-9, 1.128_379_167_095_512_6e-9),
        (0.5, 0.520_499_877_813_046_5),
        (1.0, 0.842_700_792_949_714_9),
        (-2.0, -0.995_322_265_018_952_7),
        (4.0, 0.999_999_984_582_742_1),
        (INF, 1.0),
    ];
    let call = applied("erf", F64, &table.map(|(x, _)| x));
    call.agrees_exactly();
    for ((x, expected), found) in table.into_iter().zip(floats(&call.interpret().unwrap()[0])) {
        assert!((found / expected - 1.0).abs() < 4.0 * f64::EPSILON, "erf({x}) is {found}");
    }
}
