//! Statements in helpers and other blocks, which take an axis for each index around them.

use gatherfuse::Arg;
use gatherfuse::DType::{F64, I64};
use gatherfuse::ndarray::array;

use super::case::case;

#[test]
fn a_helper_may_define_a_tensor_and_give_it() {
    let kernel = case(
        "fn shares(row[L]) {
            let square[i] = row[i] * row[i];
            #[store] let total = sum(i => square[i]);
            let share[i] = square[i] / total;
            share
        }
        #[grad(x)]
        fn f(x: f64[R, C]) -> (along: f64[R, C], first: f64[C]) {
            let square = shares(x[0]);
            along[r, c] = { let share = shares(x[r]); share[c] + share[c + 2] };
            first[c] = square[c];
        }",
    );
    let x = kernel.with(array![[1.0, 0.0, 1.0], [0.0, 2.0, 0.0]]);
    x.gives(&[&[1.0, 0.0, 0.5, 0.0, 1.0, 0.0], &[0.5, 0.0, 0.5]]);
    kernel.noise(F64, &[3, 5], 0.5..2.0).differentiates();
}

#[test]
fn a_let_follows_ragged_and_offset_indices_around_it() {
    let kernel = case(
        "fn doubled(x[N], end) { let (y[i in 0..end], z[i]) = (x[i], i); sum(i => y[i] * 2 + z[i]) }
        #[grad(x)]
        fn f(x: f64[N], ends: i64[K]) -> f64[K] { out[k] = sum(j in 1..ends[k] => doubled(x, j)); }",
    );
    let data = kernel.list(F64, &[1.0, 10.0, 100.0]).list(I64, &[0.0, 2.0, 4.0]);
    data.gives(&[&[0.0, 2.0, 250.0]]);
    data.differentiates();
}

#[test]
fn a_require_is_tested_only_where_it_is_reached() {
    let kernel = |body: &str| {
        case(&format!(
            "fn check(x, k) {{ require(x >= 0, \"{{}} at {{}}\", x, k); }}
            fn positive(x, k) {{ check(x, k); x }}
            fn f(x: f64[K], n: i64[K], on: bool) -> f64[K] {{ {body} }}"
        ))
    };
    let run = |body, n: &[f64]| kernel(body).list(F64, &[1.0, -2.0]).list(I64, n).option(Arg::Bool(false));
    for body in [
        "out[k] = if n[k] > 0 { positive(x[k], k) } else { 0 };",
        "out[k] = if n[k] == 0 { 0 } else { positive(x[k], k) };",
        "out[k] = (n[k] > 0 && positive(x[k], k) > 0) as f64;",
        "out[k] = !(n[k] == 0 || positive(x[k], k) == 0) as f64;",
        "out[k] = match n[k] { 0 => 0, _ => positive(x[k], k) };",
        "out[k] = sum(j in 0..n[k] => positive(x[k], k));",
        "for k { if n[k] > 0 { out[k] += positive(x[k], k); } }",
        "check[k](x[k] * n[k], k); out[k] = if on { positive(-1, k) } else { x[k] * n[k] };",
    ] {
        run(body, &[1.0, 0.0]).gives(&[&[1.0, 0.0]]);
        run(body, &[1.0, 1.0]).fails("-2.0 at 1");
    }
}

#[test]
fn a_helper_may_scatter() {
    let kernel = case(
        "fn histogram(bin[K], weight[J], bins) {
            let counts: [bins];
            let total: [];
            for k in 0..K { counts[bin[k]] += weight[k]; total += weight[k]; }
            (counts, total)
        }
        #[grad(w)]
        fn f(bin: i64[K], w: f64[R, K]) -> f64[R, 2] {
            out[r, b] = { let (counts, total) = histogram(bin, w[r], 2); counts[b] / total };
        }",
    );
    let data = kernel.list(I64, &[1.0, 0.0, 1.0, 7.0]).with(array![[1.0, 2.0, 3.0, 2.0], [1.0, 0.0, 1.0, 2.0]]);
    data.gives(&[&[0.25, 0.5, 0.0, 0.5]]);
    data.differentiates();
}
