//! Sums of weighted taps, which get schedules of their own, and kernels that only just miss them.

use gatherfuse::Arg;
use gatherfuse::DType::{self, *};
use gatherfuse::ndarray::{Array2, array};

use super::case::{Case, case};
use super::kernels::{BICUBIC, POOL_1D, TRILINEAR};
use crate::backend::MANY_ROWS;

/// Less than a vector, a vector and a bit, and several vectors and a bit.
const CHANNELS: [usize; 3] = [1, 9, 37];

fn check_types_and_channels(call: impl Fn(DType, usize) -> Case) {
    for channels in CHANNELS {
        call(F64, channels).differentiates();
        for ty in [F32, F16] {
            call(ty, channels).agrees();
            call(ty, channels).backward().agrees();
        }
    }
}

#[test]
fn bicubic_is_right() {
    let kernel = case(BICUBIC);
    let ramp = kernel.with(array![[[[0.0, 1.0, 2.0, 3.0]]]]).option(Arg::Sizes(vec![1, 2]));
    ramp.gives(&[&[0.40625, 2.59375]]);
    check_types_and_channels(|ty, c| kernel.noise(ty, &[2, c, 5, 3], -1.0..1.0).option(Arg::Sizes(vec![3, 5])));
}

#[test]
fn pooling_along_one_axis_is_right() {
    let (kernel, bins) = (case(POOL_1D), || Arg::Sizes(vec![2]));
    let row = kernel.with(array![[1.0, 2.0, 4.0, 8.0]]).with(array![[0i64, 4], [3, 3], [1, 0]]).option(bins());
    row.gives(&[&[1.5, 6.0, 4.0, 0.0, 0.0, 0.0]]);
    row.backward_of_sum().gives(&[&[0.5, 0.5, 0.5, 1.0]]);
    check_types_and_channels(|ty, c| {
        kernel.noise(ty, &[c, 11], -1.0..1.0).noise(I64, &[7, 2], -3.0..12.0).option(bins())
    });
    let many = kernel.noise(F32, &[37, 40], -1.0..1.0).noise(I64, &[MANY_ROWS, 2], -3.0..9.0).option(bins());
    many.agrees();
    many.backward().agrees();
}

#[test]
fn trilinear_is_right() {
    let kernel = case(TRILINEAR);
    check_types_and_channels(|ty, c| kernel.noise(ty, &[c, 3, 4, 5], -1.0..1.0).noise(ty, &[3, 3], -1.0..4.0));
}

/// `body` over a bag of `I` weighted rows for each `k`.
fn bag(body: &str) -> Case {
    case(&format!("#[grad(x)] fn f(x: f64[L, C], at: i64[K, I], w: f64[K, I], bias: f64[C]) -> f64[K, C] {{ {body} }}"))
}

#[test]
fn anything_may_surround_the_sum() {
    for body in [
        "out[k, c] = sum(i => w[k, i] * x[at[k, i], c]) * bias[c] + c;",
        "out[k, c] = max(sum(i => w[k, i] * x[at[k, i], c]) + bias[c], 0);",
        "let s[k, c] = sum(i => w[k, i] * x[at[k, i], c]); out[k, c] = if s[k, c] > bias[c] { s[k, c] } else { 0 };",
        "let s[k, c] = sum(i => w[k, i] * x[at[k, i], c]); out[k, c] = s[k, c] * s[k, c] / sum(i => w[k, i]);",
        "out[k, c] = sum(i => w[k, i] * x[at[k, i], c]) - sum(i => x[at[k, i] + 1, c]);",
        "out[k, c] = sum(i => bias[c] * x[at[k, i], c] / w[k, i]);",
        "out[k, c] = sum(i => x[at[k, i], C - 1 - c]);",
        "out[k, c] = sum(i => if c > i { x[at[k, i], c] } else { 0 });",
        "out[k, c] = sum(i, j in 0..3 => (j + 1) * x[at[k, i], c]);",
    ] {
        let kernel = bag(body);
        for c in [1, 11] {
            let table = kernel.noise(F64, &[5, c], -1.0..1.0).noise(I64, &[4, 3], -2.0..6.0);
            table.noise(F64, &[4, 3], 0.5..1.5).noise(F64, &[c], -1.0..1.0).differentiates();
        }
    }
}

#[test]
fn a_guarded_tap_adds_nothing_not_even_an_infinity() {
    let kernel = bag("out[k, c] = sum(i => if w[k, i] > 0 { w[k, i] * x[at[k, i], c] } else { 0 });");
    let table = Array2::from_shape_fn((3, 9), |(row, _)| [f64::INFINITY, 2.0, f64::NAN][row]);
    let call =
        kernel.with(table).with(array![[0i64, 1, 2, -1]]).with(array![[0.0, 3.0, f64::NAN, 1.0]]).list(F64, &[0.0; 9]);
    call.gives(&[&[6.0; 9]]);
    call.backward_of_sum().gives(&[&[[0.0; 9], [3.0; 9], [0.0; 9]].concat()]);
}

#[test]
fn taps_far_out_of_range_add_nothing() {
    let kernel = bag("out[k, c] = sum(i => w[k, i] * x[at[k, i], c]);").noise(F64, &[2, 9], 1.0..1.0);
    let hostile = array![[i64::MIN, (1 << 32) + 1, 1, i64::MAX, -(1 << 32), 1 << 31]];
    let call = kernel.with(hostile).noise(F64, &[1, 6], 1.0..1.0).list(F64, &[0.0; 9]);
    call.gives(&[&[1.0; 9]]);
    call.backward_of_sum().gives(&[&[[0.0; 9], [1.0; 9]].concat()]);
}

#[test]
fn rotated_taps_do_not_factor_but_are_right() {
    let kernel = case(
        "#[grad(x, frames)] fn rotated<T: Float>(x: T[C, H, W], frames: T[K, 4], n: i64[K]) -> T[K, C, 2, 2] {
            out[k, c, p, q] = sum(i in 0..n[k], j in 0..n[k] => {
                let (u, v) = (p + (i + 0.5) / n[k], q + (j + 0.5) / n[k]);
                let (cos, sin) = (frames[k, 2], frames[k, 3]);
                bilinear(x[c], frames[k, 0] + u * cos - v * sin, frames[k, 1] + u * sin + v * cos)
            });
        }",
    );
    let call =
        |ty, c| kernel.noise(ty, &[c, 5, 6], -1.0..1.0).noise(ty, &[3, 4], -0.5..2.0).list(I64, &[2.0, 0.0, 1.0]);
    call(F64, 3).differentiates();
    call(F16, 9).backward().agrees();
}

#[test]
fn integer_data_is_cast_under_the_taps() {
    for (ty, element) in [(U8, "u8"), (Bool, "bool"), (I32, "i32"), (F16, "f16"), (F64, "f64")] {
        let kernel = case(&format!(
            "fn f(x: {element}[C, L], at: i64[K, I]) -> f32[K, C] {{ out[k, c] = sum(i => 0.5 * x[c, at[k, i]] as f32); }}"
        ));
        for c in CHANNELS {
            kernel.noise(ty, &[c, 6], 0.0..256.0).noise(I64, &[4, 3], -2.0..8.0).agrees();
        }
    }
    let masks = case(
        "fn f(x: u8[C, H, W]) -> f32[C] { let y[c, h, w] = x[c, h, w] as f32; out[c] = bilinear(y[c], 0.5, 0.25); }",
    );
    masks.with(array![[[0u8, 255], [100, 200]]]).gives(&[&[94.375]]);
}

#[test]
fn a_cast_that_loses_something_is_not_skipped() {
    let kernel = case(
        "fn f(x: f64[L, C], at: i64[K, I]) -> (a: f64[K, C], b: f64[K, C]) {
            a[k, c] = sum(i => x[at[k, i], c] as f32 as f64);
            b[k, c] = sum(i => x[at[k, i], c] as i64 as f64);
        }",
    );
    kernel.noise(F64, &[1, 9], 1.1..1.1).with(array![[0i64]]).gives(&[&[1.1f32.into(); 9], &[1.0; 9]]);
}
