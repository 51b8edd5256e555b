//! Reductions over `0..i` and `i..n`, and products.

use gatherfuse::Arg;
use gatherfuse::DType::*;

use super::case::{Case, case};

fn along_a_line(ty: &str, body: &str) -> Case {
    let grad = if ty == "T" { "#[grad(x)]" } else { "" };
    case(&format!("{grad} fn f<T: Float>(x: T[N]) -> {ty}[N] {{ out[i] = {body}; }}"))
}

#[test]
fn each_reduction_runs_in_both_directions() {
    let inf = f64::INFINITY;
    for (ty, body, expected) in [
        ("T", "sum(j in 0..i => x[j])", [0.0, 2.0, 1.0, 5.0, 9.0]),
        ("T", "sum(j in i..N => x[j])", [12.0, 10.0, 11.0, 7.0, 3.0]),
        ("T", "prod(j in 0..=i => x[j])", [2.0, -2.0, -8.0, -32.0, -96.0]),
        ("T", "prod(j in i + 1..N => x[j])", [-48.0, 48.0, 12.0, 3.0, 1.0]),
        ("T", "max(j in 1..i => x[j])", [-inf, -inf, -1.0, 4.0, 4.0]),
        ("T", "min(j in 2 * i..N => x[j])", [-1.0, 3.0, 3.0, inf, inf]),
        ("i64", "argmax(j in 0..i => x[j])", [-1.0, 0.0, 0.0, 2.0, 2.0]),
        ("i64", "argmax(j in 0..N - i => x[i + j])", [2.0, 1.0, 0.0, 0.0, 0.0]),
        ("i64", "sum(j in 0..i + 2 => j)", [1.0, 3.0, 6.0, 10.0, 15.0]),
        ("bool", "any(j in 0..i => x[j] < 0)", [0.0, 0.0, 1.0, 1.0, 1.0]),
    ] {
        let kernel = along_a_line(ty, body);
        kernel.list(F32, &[2.0, -1.0, 4.0, 4.0, 3.0]).gives(&[&expected]);
        kernel.list(F32, &[]).gives(&[&[]]);
    }
}

#[test]
fn a_running_sum_has_the_bits_of_each_sum_alone() {
    along_a_line("T", "sum(j in 0..i => x[j])").noise(F32, &[700], 0.0..1.0).agrees_exactly();
}

#[test]
fn a_product_has_its_gradient_where_factors_are_zero() {
    let running = along_a_line("T", "prod(j in 0..=i => x[j])");
    running.list(F32, &[2.0, 0.0, 3.0, 0.0, 5.0]).backward_of_sum().gives(&[&[1.0, 8.0, 0.0, 0.0, 0.0]]);
    let whole = case("#[grad(x)] fn f(x: f32[N]) -> f32[] { out = prod(j => x[j]); }");
    whole.list(F32, &[2.0, 0.0, 3.0, 1.0, 5.0]).backward_of_sum().gives(&[&[0.0, 30.0, 0.0, 0.0, 0.0]]);
    whole.list(F32, &[]).gives(&[&[1.0]]);
}

#[test]
fn a_product_over_a_range_from_data_has_its_derivatives_where_factors_are_zero() {
    let kernel =
        case("#[grad(x)] fn f(x: f64[N], p: i64[K + 1]) -> f64[K] { out[k] = prod(j in p[k]..p[k + 1] => x[j]); }");
    let factors = [2.0, 4.0, 2.0, 0.0, 3.0, 0.0, 0.0, 3.0, 0.0, 5.0, 0.0, 0.0];
    let call = kernel.list(F64, &factors).list(I64, &[0.0, 2.0, 5.0, 5.0, 8.0, 12.0]);
    call.backward_of_sum().gives(&[&[4.0, 2.0, 0.0, 6.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]);
    call.backward().differentiates();
    call.backward().backward().differentiates();
}

#[test]
fn a_long_running_product_does_not_overflow_in_a_block_of_its_own() {
    let kernel = case("fn f(x: f32[N]) -> f32[] { let s[i in 0..N] = prod(j in 0..=i => x[j]); out = s[N - 1]; }");
    let factors = Vec::from_iter([0.5; 128].into_iter().chain([2.0; 128]).chain([1.0; 8000]));
    kernel.list(F32, &factors).gives(&[&[1.0]]);
}

#[test]
fn a_term_that_no_range_has_passes_back_nothing() {
    for (body, expected) in
        [("sum(j in 0..i => sqrt(x[j]))", [1.0, 0.25, 0.0]), ("prod(j in 0..i => 1 / x[j])", [-1.25, -0.0625, 0.0])]
    {
        along_a_line("T", body).list(F32, &[1.0, 4.0, 0.0]).backward_of_sum().gives(&[&expected]);
    }
}

#[test]
fn gradients_pass_through_scans_along_any_axis() {
    for body in [
        "out[r, c] = exp(-sum(j in 0..c => x[r, j] * x[r, j])) * x[r, c];",
        "out[r, c] = prod(j in r + 1..R => 1 - x[j, c]) + max(j in r..R => x[j, c]);",
        "out[r, c] = sum(a in 0..=r, b in c..C => sin(x[a, b]));",
        "out[r, c] = prod(j => 1 + x[r, j] * x[0, c]) * prod(j in 0..3 => x[j, c]);",
        "let t[r, c in 0..C] = prod(j in 0..c => 1 + x[r, j]); out[r, c] = t[r, (9 * x[r, c]) as i64];",
        "out[r, c] = sum(j in 0..c => x[r, j] * x[r, c - j]);",
    ] {
        let kernel = case(&format!("#[grad(x)] fn f(x: f64[R, C]) -> f64[R, C] {{ {body} }}"));
        kernel.noise(F64, &[6, 13], -0.9..0.9).differentiates();
    }
}

/// The interpreter takes each range alone, so only a few are read.
#[test]
fn a_long_scan_is_taken_in_blocks() {
    for reduction in ["sum(j in 0..i => x[j])", "sum(j in i..N => x[j])", "min(j in i + 1..N => x[j])"] {
        let kernel = case(&format!(
            "#[grad(x)] fn f(x: f64[N]) -> f64[8] {{ let s[i in 0..N] = {reduction}; out[k] = s[1151 * k + 1]; }}"
        ));
        kernel.noise(F64, &[8300], -1.0..1.0).differentiates();
    }
}

#[test]
fn a_range_or_a_check_may_depend_on_a_running_sum() {
    let kernel = case(
        r#"fn f(x: f32[N], length: i64[K]) -> f32[K] {
            let start[k in 0..=K] = sum(j in 0..k => length[j]);
            require(start[K] == N, "the lengths add up to {}", start[K]);
            out[k] = sum(i in start[k]..start[k + 1] => x[i]);
        }"#,
    );
    let values = kernel.list(F32, &[1.0, 2.0, 4.0, 8.0]);
    values.list(I64, &[1.0, 0.0, 3.0]).gives(&[&[1.0, 0.0, 14.0]]);
    values.list(I64, &[1.0, 2.0]).fails("the lengths add up to 3");
}

#[test]
fn an_option_in_a_scans_range_keeps_to_the_limit() {
    let kernel = case(
        "fn f(x: f32[N], back: i64, lag: i64) -> f32[N] {
            let s[i in 0..N] = sum(j in 0..i + lag => x[j]);
            out[i] = sum(k in 1..back => s[i - k]);
        }",
    );
    let call = |back, lag| kernel.list(F32, &[1.0, 2.0, 4.0]).option(Arg::Int(back)).option(Arg::Int(lag));
    call(2, 1).gives(&[&[0.0, 1.0, 3.0]]);
    call(-3, -2).gives(&[&[0.0; 3]]);
    call(2, 1 << 40).fails("row i = 0 needs 1099511627776 samples along `j`; the limit is 16777216");
}
