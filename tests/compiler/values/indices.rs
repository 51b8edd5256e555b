//! Indices: out of range, repeated, ragged, and over axes of size 0 and 1.

use gatherfuse::Arg;
use gatherfuse::DType::*;
use gatherfuse::ndarray::array;

use super::case::case;

#[test]
fn an_index_out_of_range_reads_zero_and_gets_no_gradient() {
    let hostile = array![1, -1, 3, i64::MAX, i64::MIN, 1 << 32, (1 << 32) + 1, 1 << 62, 1];
    for body in ["out[k] = x[at[k]] * 2;", "let y[i] = x[i] * 2; out[k] = y[at[k]];"] {
        let kernel = case(&format!("#[grad(x)] fn f(x: f32[N], at: i64[K]) -> f32[K] {{ {body} }}"));
        let call = kernel.list(F32, &[1.0, 2.0, 3.0]).with(hostile.clone());
        call.gives(&[&[4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 4.0]]);
        call.backward_of_sum().gives(&[&[0.0, 4.0, 0.0]]);
        kernel.list(F32, &[]).with(hostile.clone()).gives(&[&[0.0; 9]]);
    }
}

#[test]
fn a_let_is_zero_outside_its_range_whatever_its_formula() {
    let kernel = case("fn f(x: f32[N]) -> f32[N + 2] { let y[i] = x[i] + 10; out[j] = y[j - 1]; }");
    kernel.list(F32, &[1.0, 2.0]).gives(&[&[0.0, 11.0, 12.0, 0.0]]);
}

#[test]
fn each_axis_is_tested_by_itself() {
    let kernel = case("fn f(x: f32[H, W]) -> f32[3] { out[i] = x[i - 1, 2 - i] + x[0, 2] + x[1, -1]; }");
    kernel.with(array![[1f32, 2.0], [3.0, 4.0]]).gives(&[&[0.0, 2.0, 3.0]]);
}

#[test]
fn a_written_range_may_run_past_the_end() {
    let kernel =
        case("#[grad(x)] fn pad(x: f32[N], M: Size) -> f32[M] { out[i in 0..M] = x[i]; }").list(F32, &[1.0, 2.0]);
    kernel.option(Arg::Sizes(vec![3])).gives(&[&[1.0, 2.0, 0.0]]);
    kernel.option(Arg::Sizes(vec![3])).backward_of_sum().gives(&[&[1.0, 1.0]]);
    kernel.option(Arg::Sizes(vec![1])).backward_of_sum().gives(&[&[1.0, 0.0]]);
}

#[test]
fn one_index_may_serve_two_axes() {
    let diagonal =
        case("#[grad(x)] fn f(x: f64[N, N]) -> f64[N] { out[i] = x[i, i]; }").with(array![[1.0, 2.0], [3.0, 4.0]]);
    diagonal.gives(&[&[1.0, 4.0]]);
    diagonal.backward_of_sum().gives(&[&[1.0, 0.0, 0.0, 1.0]]);
    let tapped =
        case("#[grad(x)] fn f(x: f64[C, C, L]) -> f64[C, L] { out[c, p] = sum(i in 0..2 => x[c, c, p + i]); }");
    tapped.noise(F64, &[9, 9, 3], -1.0..1.0).differentiates();
    let twice =
        case("#[grad(x)] fn f(x: f64[C, L, L]) -> f64[C, L] { out[c, p] = sum(i in 0..2 => x[c, p + i, p + i]); }");
    twice.noise(F64, &[9, 3, 3], -1.0..1.0).differentiates();
}

#[test]
fn a_ragged_let_ends_where_its_row_does() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[K], n: i64[K]) -> (total: f64[K], third: f64[K], last: f64[K]) {
            let y[k, i in 0..n[k]] = x[k] * (i + 1);
            total[k] = sum(i => y[k, i]);
            third[k] = y[k, 2];
            last[k] = sum(i => y[K - 1 - k, i]);
        }",
    );
    let call = kernel.list(F64, &[1.0, 2.0, 3.0, 4.0]).list(I64, &[3.0, 0.0, -5.0, 2.0]);
    call.gives(&[&[6.0, 0.0, 0.0, 12.0], &[3.0, 0.0, 0.0, 0.0], &[12.0, 0.0, 0.0, 6.0]]);
    call.differentiates();
}

#[test]
fn a_ragged_axis_may_depend_on_another() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[N], n: i64[K]) -> f64[K] {
            let y[k in 0..K, i in 0..n[k], j in 0..i] = x[i] * x[j];
            out[k] = sum(i, j => y[k, i, j]) + max(i in 0..2 => y[k, i + 1, 0]);
        }",
    );
    kernel.list(F64, &[1.0, 2.0, 3.0]).list(I64, &[3.0, 2.0, 0.0]).gives(&[&[14.0, 4.0, 0.0]]);
    kernel.noise(F64, &[4], 1.0..2.0).list(I64, &[3.0, 6.0, 0.0]).differentiates();
}

#[test]
fn any_axis_may_have_size_0_or_1() {
    let kernel = case(
        "#[grad(x, w)] fn f(x: f64[C, L], w: f64[K, I], at: i64[K, I]) -> f64[K, C] {
            out[k, c] = 1 + sum(i => w[k, i] * x[c, at[k, i]]);
        }",
    );
    for sizes in 0..16 {
        let [c, l, k, i] = [0, 1, 2, 3].map(|bit| sizes >> bit & 1);
        kernel
            .noise(F64, &[c, l], 1.0..2.0)
            .noise(F64, &[k, i], 1.0..2.0)
            .noise(I64, &[k, i], 0.0..0.0)
            .differentiates();
    }
}

#[test]
fn a_let_of_negative_size_is_empty() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[N]) -> f64[N] {
            let step[i in 0..N - 3] = x[i + 3] - x[i];
            out[j] = x[j] + sum(i => step[i]) + step[j + 0];
        }",
    );
    kernel.list(F64, &[1.0, 2.0]).gives(&[&[1.0, 2.0]]);
    kernel.list(F64, &[1.0, 2.0]).differentiates();
}

#[test]
fn an_index_made_of_digits_gets_each_gradient_once() {
    let kernel = |read: &str| {
        case(&format!(
            "#[grad(x)] fn f<T: Float>(x: T[C, D, L], at: i64[K, G, P, Q]) -> T[K, G, P, Q] {{
                out[k in 0..K, g in 0..G, p in 0..P, q in 0..Q] = {{ let t = at[k, g, p, q]; {read} }};
            }}"
        ))
    };
    let reads = [
        "x[(g * P + p) * Q + q, t, t]",
        "x[q + Q * (p + P * g), k, t]",
        "x[g * P + p, k * Q + q, t]",
        "x[g * P + p, t, t] * x[q * G + g, t, 1]",
        // None of these numbers distinct axes, each once.
        "x[g * Q + p, t, t]",
        "x[p * P + p, t, t]",
        "x[g * P + p, p * Q + q, t]",
        "x[g * P + p, t, t] + x[t, t, t]",
    ];
    for kernel in reads.map(kernel) {
        // The digits number all the channels, more, fewer, or none.
        for (channels, [g, p, q]) in [(12, [2, 3, 2]), (5, [2, 3, 2]), (14, [1, 2, 3]), (4, [2, 0, 2])] {
            let call = |dtype| kernel.noise(dtype, &[channels, 6, 5], -1.0..1.0).noise(I64, &[3, g, p, q], -2.0..7.0);
            call(F64).differentiates();
            call(BF16).backward().agrees();
        }
    }
}
