//! Each rule of autodiff: against finite differences where it is smooth, and by hand where it is not.

use gatherfuse::DType::*;
use gatherfuse::ndarray::array;

use super::case::{Case, case};
use crate::backend::MANY_ROWS;

const NAN: f64 = f64::NAN;

fn of_one(body: &str) -> Case {
    case(&format!("#[grad(x)] fn f(x: f64[N]) -> f64[N] {{ {body} }}"))
}

fn of_two(body: &str) -> Case {
    case(&format!("#[grad(x, y)] fn f(x: f64[N], y: f64[N]) -> f64[N] {{ {body} }}"))
}

#[test]
fn smooth_rules_match_finite_differences() {
    for value in [
        "a + b",
        "-a - b",
        "a * b * a",
        "a / b",
        "sqrt(a * a + b)",
        "abs(a) * b",
        "min(a, b) + 2 * max(a, b - 1)",
        "if a > 0 { a * b } else { a / b }",
        "clamp(a, -0.5, b - 1)",
        "a * floor(b) + b * ceil(a) + round(a * b)",
    ] {
        let kernel = of_two(&format!("out[i] = {{ let (a, b) = (x[i], y[i]); {value} }};"));
        kernel.noise(F64, &[12], -2.0..2.0).noise(F64, &[12], 0.5..2.0).differentiates();
    }
}

#[test]
fn min_and_max_halve_the_gradient_at_a_tie() {
    let at = |body| of_two(body).list(F64, &[1.0, 2.0, 3.0]).list(F64, &[2.0; 3]).backward_of_sum();
    at("out[i] = min(x[i], y[i]);").gives(&[&[1.0, 0.5, 0.0], &[0.0, 0.5, 1.0]]);
    at("out[i] = max(x[i], y[i]);").gives(&[&[0.0, 0.5, 1.0], &[1.0, 0.5, 0.0]]);
}

#[test]
fn corners_have_pytorchs_gradients() {
    let at = |body| of_one(body).list(F64, &[-1.0, 0.0, 1.0, 2.0]).backward_of_sum();
    at("out[i] = clamp(x[i], 0, 1);").gives(&[&[0.0, 1.0, 1.0, 0.0]]);
    at("out[i] = abs(x[i]);").gives(&[&[-1.0, 0.0, 1.0, 1.0]]);
    at("out[i] = max(x[i], x[i]);").gives(&[&[1.0; 4]]);
    at("out[i] = x[i] * detach(x[i]);").gives(&[&[-1.0, 0.0, 1.0, 2.0]]);
    at("out[i] = (x[i] as f32 * 3) as f64 + x[i] as i64;").gives(&[&[3.0; 4]]);
}

#[test]
fn a_max_or_min_reduction_gives_all_to_its_first_winner() {
    let at = |body| of_one(body).list(F64, &[1.0, 3.0, 3.0, 1.0]).backward_of_sum();
    at("out[i] = max(j => x[j]);").gives(&[&[0.0, 4.0, 0.0, 0.0]]);
    at("out[i] = min(j => x[j]);").gives(&[&[4.0, 0.0, 0.0, 0.0]]);
    at("out[i] = max(j in 1..i => x[j]);").gives(&[&[0.0, 2.0, 0.0, 0.0]]);
    let nested =
        case("#[grad(x)] fn f(x: f64[A, B, C]) -> f64[] { out = max(a, b => sum(c => x[a, b, c] * x[a, b, c])); }");
    nested.noise(F64, &[3, 4, 2], -1.0..1.0).differentiates();
}

#[test]
fn no_nan_comes_from_a_branch_not_taken() {
    for body in [
        "out[i] = if x[i] > 0 { sqrt(x[i]) } else { 0 };",
        "let root[i] = sqrt(x[i]); out[i] = if x[i] > 0 { root[i] } else { 0 };",
        "let root[i] = sqrt(x[i]); let same[i] = root[i] * 1; out[i] = if x[i] > 0 { same[i] } else { 0 };",
        "let root[i] = sqrt(x[i]); out[i] = if x[i] > 0 { root[i + 0] } else { 0 };",
        "let root[i] = sqrt(x[i]); out[i] = sum(j => if x[j] > 0 && i == j { root[j] } else { 0 });",
        "let root[i] = sqrt(x[i]); out[i] = sum(j in 0..(x[i] > 0) as i64 => root[i]);",
    ] {
        of_one(body).list(F64, &[4.0, 0.0, -1.0, NAN]).backward_of_sum().gives(&[&[0.25, 0.0, 0.0, 0.0]]);
    }
}

#[test]
fn gradients_pass_through_the_weights_and_coordinates_of_bilinear() {
    let kernel = case(
        "#[grad(x, at, w)] fn f(x: f64[C, H, W], at: f64[K, P, 2], w: f64[K, P]) -> f64[K, C] {
            let y[k, p] = at[k, p, 0] * H - 0.5;
            out[k, c] = sum(p => w[k, p] * bilinear(x[c], y[k, p], at[k, p, 1] * W - 0.5));
        }",
    );
    let image = kernel.noise(F64, &[3, 4, 5], -1.0..1.0);
    image.noise(F64, &[6, 3, 2], -0.3..1.3).noise(F64, &[6, 3], -1.0..1.0).differentiates();
    let lost = image.with(array![[[NAN, 0.5], [0.5, f64::INFINITY]]]).with(array![[1.0, 1.0]]);
    lost.backward_of_sum().gives(&[&[0.0; 60], &[0.0; 4], &[0.0; 2]]);
}

#[test]
fn a_gather_from_a_let_is_differentiated_through_it() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[N, D], at: i64[K]) -> f64[K] {
            let norm[n] = sqrt(sum(d => x[n, d] * x[n, d]));
            out[k] = norm[at[k]] * norm[k + 1] + sum(n => norm[n]);
        }",
    );
    kernel.noise(F64, &[4, 3], -1.0..1.0).noise(I64, &[7], -2.0..6.0).differentiates();
}

#[test]
fn a_gather_through_many_diamonds_has_a_small_backward() {
    let diamond = |n: usize| {
        let next = n + 1;
        format!("let l{n}[i] = v{n}[i] * 0.25; let r{n}[i] = v{n}[i] * 0.75; let v{next}[i] = l{n}[i] + r{n}[i];")
    };
    let kernel = of_one(&format!("let v0[i] = x[i]; {} out[i] = v24[i + 1];", String::from_iter((0..24).map(diamond))));
    kernel.list(F64, &[1.0, 2.0]).backward_of_sum().gives(&[&[0.0, 1.0]]);
}

#[test]
fn each_output_with_a_gradient_sends_it_back() {
    let kernel = case(
        "#[grad(y, x)] fn f(x: f64[N], y: f64[]) -> (a: f64[N], top: i64[], fixed: f64[], b: f64[]) {
            a[i] = x[i] * y;
            (top, fixed, b) = (argmax(i => x[i]), detach(y), sum(i => x[i] * x[i]));
        }",
    );
    let call = kernel.list(F64, &[1.0, 2.0]).noise(F64, &[], 3.0..3.0);
    call.backward_of_sum().gives(&[&[3.0], &[5.0, 7.0]]);
    call.differentiates();
}

#[test]
fn an_input_read_twice_gets_both_terms() {
    for value in ["x[c, at[k]] * x[c, at[k] + 1]", "x[c, at[k]] + x[at[k], 0]", "x[c, at[k]] - sum(l => x[c, l])"] {
        let kernel =
            case(&format!("#[grad(x)] fn f(x: f64[C, L], at: i64[K]) -> f64[K, C] {{ out[k, c] = {value}; }}"));
        kernel.noise(F64, &[9, 4], -1.0..1.0).noise(I64, &[6], -2.0..5.0).differentiates();
    }
}

#[test]
fn a_half_precision_scatter_rounds_once() {
    let kernel = case("#[grad(x)] fn f<T: Float>(x: T[N], at: i64[K]) -> T[K] { out[k] = x[at[k]]; }");
    for (ty, count) in [(F16, 2100), (BF16, 300)] {
        kernel.list(ty, &[0.0; 2]).noise(I64, &[count], 1.0..1.0).backward_of_sum().gives(&[&[0.0, count as f64]]);
    }
    let rows = case("#[grad(x)] fn f<T: Float>(x: T[R, N], at: i64[R, K]) -> T[R, K] { out[r, k] = x[r, at[r, k]]; }");
    for ty in [F16, BF16, F32] {
        rows.noise(ty, &[MANY_ROWS, 3], -1.0..1.0).noise(I64, &[MANY_ROWS, 4], -2.0..4.0).backward().agrees();
    }
}

/// The gradient holds the forward's sum, whose index is also the one that is solved for.
#[test]
fn a_function_of_a_sum_over_a_reshaped_index() {
    for (shape, body) in [
        ("N / 3", "out[g] = sqrt(sum(c in 0..3 => x[g * 3 + c] * x[g * 3 + c]));"),
        ("N / D", "out[g] = log2(sum(c in 0..D => exp(x[g * D + c])));"),
        ("", "out = sqrt(sum(i in 0..2 * N => x[i / 2] * x[i / 2]));"),
        ("", "out = sin(sum(i in 0..2 * N => x[i % D] * i) / 100);"),
    ] {
        let kernel = case(&format!("#[grad(x)] fn f(x: f64[N], D: Size) -> f64[{shape}] {{ {body} }}"));
        kernel.noise(F64, &[30], 0.5..1.5).option(gatherfuse::Arg::Sizes(vec![5])).differentiates();
    }
}
