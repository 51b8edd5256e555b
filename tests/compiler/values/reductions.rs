//! Reductions: their edges, and their values when they are stored or share a loop.

use gatherfuse::Arg;
use gatherfuse::DType::{self, *};
use gatherfuse::ndarray::array;

use super::case::{Case, case};
use super::kernels::MATCHER;
use crate::backend::MANY_ROWS;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Sum, max, min, argmax, argmin, and whether any is over 2.
fn all_six(ty: DType) -> Case {
    case(&format!(
        "fn f(x: {ty}[N]) -> (a: {ty}[], b: {ty}[], c: {ty}[], d: i64[], e: i64[], f: bool[]) {{
            (a, b, c) = (sum(i => x[i]), max(i => x[i]), min(i => x[i]));
            (d, e, f) = (argmax(i => x[i]), argmin(i => x[i]), any(i => x[i] > 2));
        }}"
    ))
}

#[test]
fn ties_go_to_the_first() {
    for ty in [F16, F32, F64, I32, I64] {
        all_six(ty).list(ty, &[2.0, 3.0, -1.0, 3.0, -1.0]).gives(&[&[6.0], &[3.0], &[-1.0], &[1.0], &[2.0], &[1.0]]);
    }
    all_six(F32).list(F32, &[-0.0, 0.0]).gives(&[&[0.0], &[0.0], &[0.0], &[0.0], &[0.0], &[0.0]]);
    all_six(F32).list(F32, &[-INF, -INF]).gives(&[&[-INF], &[-INF], &[-INF], &[0.0], &[0.0], &[0.0]]);
}

#[test]
fn the_first_nan_wins() {
    all_six(F32).list(F32, &[1.0, NAN, INF, NAN]).gives(&[&[NAN], &[NAN], &[NAN], &[1.0], &[1.0], &[1.0]]);
    all_six(F64).list(F64, &[NAN, 1.0]).gives(&[&[NAN], &[NAN], &[NAN], &[0.0], &[0.0], &[0.0]]);
}

#[test]
fn an_empty_range_gives_the_identity() {
    let most = i64::MAX as f64;
    all_six(F32).list(F32, &[]).gives(&[&[0.0], &[-INF], &[INF], &[-1.0], &[-1.0], &[0.0]]);
    all_six(I64).list(I64, &[]).gives(&[&[0.0], &[-most], &[most], &[-1.0], &[-1.0], &[0.0]]);
}

/// Longer than a CPU counts in one stretch, and than the square of the threads of a GPU's largest block reduction.
#[test]
fn a_long_search_finds_the_first_of_its_best() {
    let kernel = case(
        "fn f(at: i64[K, 2], n: Size) -> (top: i64[K], bottom: i64[K]) {
            let x[k, i in 0..n] = if i == at[k, 0] || i == at[k, 1] { 1.0 } else { 0.0 };
            (top[k], bottom[k]) = (argmax(i => x[k, i]), argmin(i => if x[k, i] > 0 { 0.0 / 0.0 } else { x[k, i] }));
        }",
    );
    let first = [3.0, 65536.0, 255.0];
    kernel
        .with(array![[66000i64, 3], [65536, 65999], [256, 255]])
        .option(Arg::Sizes(vec![66001]))
        .gives(&[&first, &first]);
}

#[test]
fn a_range_may_start_anywhere_and_run_backwards_to_nothing() {
    let kernel = case("fn f(r: i64[K, 2]) -> i64[K] { out[k] = sum(i in r[k, 0]..r[k, 1] => i); }");
    kernel.with(array![[2i64, 5], [-2, 1], [4, 4], [5, 2]]).gives(&[&[9.0, -3.0, 0.0, 0.0]]);
}

#[test]
fn a_plain_sum_runs_in_the_order_written() {
    case("fn f(x: f32[N]) -> f32[] { out = sum(i => x[i]); }").list(F32, &[1e8, 1.0, -1e8, 1.0]).gives(&[&[1.0]]);
}

#[test]
fn an_inner_range_may_depend_on_an_outer_index() {
    let kernel = case("fn f(n: Size) -> i64[n] { out[k] = sum(i in 0..k, j in 0..i + 1 => 1) + max(k in 0..2 => k); }");
    kernel.option(Arg::Sizes(vec![4])).gives(&[&[1.0, 2.0, 4.0, 7.0]]);
}

#[test]
fn a_reduction_may_be_inlined_into_itself() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[N, N]) -> f64[N, N] {
            let square[i, j] = sum(k => x[i, k] * x[k, j]);
            out[i, j] = sum(k => square[j, k] * square[k, i]);
        }",
    );
    kernel.with(array![[1.0, 1.0], [0.0, 1.0]]).gives(&[&[1.0, 0.0, 4.0, 1.0]]);
    kernel.noise(F64, &[5, 5], -1.0..1.0).differentiates();
}

#[test]
fn stored_reductions_feed_later_launches() {
    let kernel = case(
        "#[grad(x)] fn normalise<T: Float>(x: T[R, C]) -> T[R, C] {
            let mean[r] = sum(c => x[r, c]) / C;
            let spread[r] = sqrt(sum(c => (x[r, c] - mean[r]) * (x[r, c] - mean[r])) / C + 0.01);
            let peak = max(r, c => x[r, c]);
            out[r, c] = (x[r, c] - mean[r]) / spread[r] + peak;
        }",
    );
    kernel.noise(F64, &[3, 5], -1.0..1.0).differentiates();
    kernel.noise(BF16, &[4, 7], -1.0..1.0).agrees_exactly();
}

#[test]
fn siblings_in_one_launch_keep_their_own_values() {
    let kernel = case(
        "fn f(x: f32[R, C]) -> (total: f32[R], top: i64[R], above: i64[R]) {
            total[r] = sum(c => x[r, c]);
            top[s] = argmax(d => x[s, d]);
            above[r] = sum(c => (x[r, c] * C > sum(d => x[r, d])) as i64);
        }",
    );
    kernel.with(array![[1f32, 5.0, 0.0], [4.0, 4.0, 1.0]]).gives(&[&[6.0, 9.0], &[1.0, 0.0], &[1.0, 2.0]]);
    kernel.noise(F32, &[MANY_ROWS, 5], -1.0..1.0).agrees_exactly();
}

#[test]
fn siblings_may_need_each_others_siblings() {
    let kernel = case(
        "fn f(x: f32[M], y: f32[N]) -> f32[] {
            out = {
                let (a, b) = (sum(m => x[m]), sum(n => y[n]));
                sum(m => x[m] * b) + sum(n => y[n] * a)
            };
        }",
    );
    kernel.list(F32, &[1.0, 2.0]).list(F32, &[4.0]).gives(&[&[24.0]]);
}

#[test]
fn a_matcher_finds_its_exact_ties_again() {
    let (truth, anchors) = (array![[0.0, 2.0], [5.0, 6.0]], array![[1.0, 3.0], [5.75, 9.0], [1.75, 4.0]]);
    case(MATCHER).with(truth).with(anchors).option(Arg::Float(0.5)).gives(&[&[0.0, 1.0, -1.0], &[1.0, 0.25, 0.25]]);
    let random =
        |ty, m, n| case(MATCHER).noise(ty, &[m, 2], 0.0..4.0).noise(ty, &[n, 2], 0.0..4.0).option(Arg::Float(0.5));
    random(F64, 6, 20).differentiates();
    for (m, n) in [(3, MANY_ROWS / 2), (0, 3), (3, 0), (1, 1)] {
        random(F32, m, n).agrees_exactly();
    }
}

#[test]
fn a_sum_under_conditions_on_its_own_position() {
    let kernel =
        case("fn f(s: f32[B]) -> f32[40] { out[c] = sum(i => if 3 * c < 100 && i + c < B { s[i] } else { 0 }); }");
    let expected = Vec::from_iter((0..40).map(|c| if c < 34 { f64::from(50 - c) } else { 0.0 }));
    kernel.list(F32, &[1.0; 50]).gives(&[&expected]);
}
