//! Gathers and scatters at points that data places, which get no tables.

use gatherfuse::DType::*;
use gatherfuse::ndarray::{Array2, array};

use super::case::{Case, case};

/// Linear interpolation along the rows of `x`, with the channels first or last.
fn lerp(is_channels_last: bool) -> Case {
    let (x, out) = if is_channels_last { ("L, C", "K, C") } else { ("C, L", "C, K") };
    let (read, at) = (x.replace('L', "floor(at[k]) as i64 + a").replace('C', "c"), out.to_lowercase());
    case(&format!(
        "#[grad(x, at)] fn f<T: Float, G: Float>(x: T[{x}], at: G[K]) -> T[{out}] {{
            out[{at}] = sum(a in 0..2 => {{
                let along = (at[k] - floor(at[k])) as Wide<T>;
                (if a == 0 {{ 1 - along }} else {{ along }}) * x[{read}]
            }});
        }}"
    ))
}

#[test]
fn every_count_of_channels_and_points_is_right() {
    for (is_last, kernel) in [false, true].map(|is_last| (is_last, lerp(is_last))) {
        for (channels, points) in [(1, 1), (3, 131), (4, 8), (7, 5), (38, 13), (0, 3), (2, 0)] {
            let shape = if is_last { [6, channels] } else { [channels, 6] };
            let call = |ty, at| kernel.noise(ty, &shape, -1.0..1.0).noise(at, &[points], -2.0..7.0);
            call(F64, F64).differentiates();
            for ty in [F32, BF16] {
                call(ty, F32).agrees_exactly();
                call(ty, F32).backward().agrees();
            }
        }
    }
}

#[test]
fn an_index_is_exact_where_a_float_would_not_be() {
    let kernel = case(
        "#[grad(x)] fn f(x: f32[C, L], at: f32[K], less: i64[K]) -> f32[C, K] {
            out[c, k] = x[c, (at[k] as i64) * 3 - less[k]];
        }",
    );
    let at = array![0.9f32, 16777216.0, -0.9, f32::NAN, 1e30, -8388609.0, 1.0, 4294967296.0];
    let less = array![-1i64, 50331647, 0, -2, i64::MAX - 3, -25165829, 4294967299, 0];
    let call = kernel.with(Array2::from_shape_fn((5, 4), |(_, l)| l as f32 + 1.0)).with(at).with(less);
    call.gives(&[&[2.0, 2.0, 1.0, 3.0, 2.0, 3.0, 0.0, 0.0].repeat(5)]);
    call.backward_of_sum().gives(&[&[1.0, 3.0, 2.0, 0.0].repeat(5)]);
}

#[test]
fn a_constant_step_may_bring_an_index_into_range() {
    let kernel = case(
        "#[grad(x)] fn f(x: f32[C, L], at: f32[K]) -> f32[C, K] {
            out[c, k] = x[c, at[k] as i64 + 4194303] + 10 * x[c, at[k] as i64 + 2];
        }",
    );
    let at = array![-4194303f32, -4194302.0, -2.0, 1.0, 2.0, -3.0, 4194303.0, -1.0];
    let call = kernel.with(Array2::from_shape_fn((5, 4), |(_, l)| l as f32 + 1.0)).with(at);
    call.gives(&[&[1.0, 2.0, 10.0, 40.0, 0.0, 0.0, 0.0, 20.0].repeat(5)]);
    call.backward_of_sum().gives(&[&[11.0, 11.0, 0.0, 10.0].repeat(5)]);
}

#[test]
fn a_guard_may_differ_between_channels() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[C, L], at: i64[K], on: bool[C, K]) -> f64[C, K] {
            out[c, k] = if on[c, k] { sqrt(x[c, at[k]]) } else { 0 };
        }",
    );
    kernel
        .noise(F64, &[7, 3], 0.5..2.0)
        .noise(I64, &[9], -1.5..4.0)
        .with(Array2::from_shape_fn((7, 9), |(c, k)| c * k % 3 == 1))
        .differentiates();
}
