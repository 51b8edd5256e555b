//! Sums of many like terms, which drift if they are added one after another.

use gatherfuse::DType::*;
use gatherfuse::ndarray::{Array, array};
use gatherfuse::{Arg, Tensor};

use super::case::case;

/// Added in order, so many are 1e-4 off.
const MANY: usize = 20_011;

fn tenths(shape: &[usize]) -> Tensor {
    Array::from_elem(shape, 0.1f32).into()
}

fn sum_of(terms: usize) -> f64 {
    terms as f64 * f64::from(0.1f32)
}

#[test]
fn along_any_axis() {
    case("fn f(x: f32[N]) -> f32[] { out = sum(i => x[i]); }").with(tenths(&[MANY])).is_near(sum_of(MANY));
    case("fn f(x: f32[R, N]) -> f32[R] { out[r] = sum(i => x[r, i]); }").with(tenths(&[2, MANY])).is_near(sum_of(MANY));
    case("fn f(x: f32[N, C]) -> f32[C] { out[c] = sum(i => x[i, c]); }").with(tenths(&[MANY, 3])).is_near(sum_of(MANY));
    let nested = case("fn f(x: f32[H, W]) -> f32[] { out = sum(i, j => x[i, j]); }");
    for shape in [[2, MANY], [MANY, 2], [5000, 40]] {
        nested.with(tenths(&shape)).is_near(sum_of(shape[0] * shape[1]));
    }
}

#[test]
fn every_term_is_taken_once() {
    let kernel = case(
        "#[grad(x, w)] fn f(x: f64[N, C], w: f64[C]) -> (columns: f64[C], all: f64[]) {
            columns[c] = sum(i => x[i, c] * w[c]);
            all = sum(i => x[i, 0] * x[i + 1, 1]);
        }",
    );
    for terms in [127, 128, 129, 8192, 8193, 8224, 12_288] {
        kernel.noise(F64, &[terms, 2], 0.0..1.0).noise(F64, &[2], 1.0..2.0).differentiates();
    }
}

#[test]
fn blocks_have_the_interpreter_s_bits() {
    let kernel = case(
        "fn f(x: f32[R, N]) -> (a: f32[R], b: f64[R], c: i64[R]) {
        (a[r], b[r], c[r]) = (sum(i => x[r, i]), sum(i => x[r, i] as f64 / 3), argmax(i => x[r, i]));
    }",
    );
    for terms in [127, 128, 129, 256, 1000] {
        kernel.noise(F32, &[5, terms], -1.0..2.0).agrees_exactly();
    }
}

#[test]
fn an_infinite_term_gives_an_infinite_sum() {
    let mut x = Array::from_elem((5, 300), 1f32);
    (x[[0, 3]], x[[1, 200]], x[[2, 3]], x[[2, 200]]) = (f32::INFINITY, -f32::INFINITY, f32::INFINITY, -f32::INFINITY);
    x.row_mut(3).fill(f32::MAX / 200.0);
    let expected = [f64::INFINITY, -f64::INFINITY, f64::NAN, f64::INFINITY, 300.0];
    case("fn f(x: f32[R, N]) -> f32[R] { out[r] = sum(i => x[r, i]); }").with(x).gives(&[&expected]);
}

#[test]
fn over_a_range_from_data() {
    let kernel = case("fn f(x: f32[N], n: i64[K]) -> f32[K] { out[k] = sum(i in 0..n[k] => x[i]); }");
    kernel.with(tenths(&[MANY])).with(array![MANY as i64]).is_near(sum_of(MANY));
}

#[test]
fn of_taps() {
    let pool = case(
        "fn f(x: f32[C, H, W], n: i64[K, 2], size: [P, Q]) -> f32[K, C, P, Q] {
            out[k, c, p, q] = sum(i in 0..n[k, 0], j in 0..n[k, 1] => x[c, p + i, q + j]);
        }",
    );
    for (channels, [height, width]) in [(1, [150, 141]), (8, [150, 141]), (1, [5000, 3]), (1, [1, 5000])] {
        let (x, lengths) = (tenths(&[channels, height, width]), array![[height as i64, width as i64]]);
        pool.with(x).with(lengths).option(Arg::Sizes(vec![1, 1])).is_near(sum_of(height * width));
    }
}

#[test]
fn of_the_weights_of_taps_that_hit_one_element() {
    let kernel = case(
        "#[grad(x)] fn f(x: f32[C, L], n: i64[K], P: Size) -> f32[K, C, P] {
            out[k, c, p] = sum(i in 0..n[k] => 0.1 * x[c, p + i % 2]);
        }",
    );
    let call = kernel.with(Array::<f32, _>::ones((2, 2))).with(array![2 * MANY as i64]).option(Arg::Sizes(vec![1]));
    call.is_near(sum_of(2 * MANY));
    call.backward_of_sum().is_near_when_fused(sum_of(MANY));
}

#[test]
fn in_the_gradient_of_a_shared_weight() {
    let scale = case("#[grad(w)] fn f(x: f32[N], w: f32[]) -> f32[N] { out[i] = x[i] * w; }");
    scale.with(tenths(&[MANY])).with(tenths(&[])).backward_of_sum().is_near(sum_of(MANY));
    let chosen = case("#[grad(w)] fn f(x: f32[N], w: f32[G]) -> f32[N] { out[i] = x[i] * w[i % G]; }");
    chosen.with(tenths(&[2 * MANY])).with(tenths(&[2])).backward_of_sum().is_near(sum_of(MANY));
    let bag = case(
        "#[grad(table)] fn f(table: f32[V, D], ids: i64[E], n: i64[K]) -> f32[K, D] {
            out[k, d] = sum(e in 0..n[k] => 0.1 * table[ids[e], d]);
        }",
    );
    let call = bag.with(tenths(&[1, 5])).with(Array::<i64, _>::zeros(MANY)).with(array![MANY as i64]);
    call.backward_of_sum().is_near(sum_of(MANY));
}

#[test]
fn those_of_a_gradient_share_one_pass_over_their_tensors() {
    let normalise = case(
        "#[grad(x)] fn f(x: f64[C, H, W]) -> f64[C, H, W] {
            let mean[c] = sum(h, w => x[c, h, w]) / (H * W);
            let variance[c] = sum(h, w => { let gap = x[c, h, w] - mean[c]; gap * gap }) / (H * W);
            out[c, h, w] = x[c, h, w] + (x[c, h, w] - mean[c]) / sqrt(variance[c]);
        }",
    );
    let sums_in_each_pass = |channels| {
        let x = Arg::Shape(F64, vec![channels, 130, 40]);
        let plan = normalise.kernel().backward().unwrap().call([x.clone(), x]).explain().unwrap();
        let passes = plan.lines().filter(|line| line.starts_with("launch") && line.contains("part"));
        Vec::from_iter(passes.map(|line| line.matches("part").count()))
    };
    assert_eq!(sums_in_each_pass(2), [1, 4]);
    // Each is then 2.4 MiB, and only one may be computed early.
    assert_eq!(sums_in_each_pass(8000), [1, 2, 1, 1]);
    normalise.noise(F64, &[2, 130, 40], -1.0..1.0).differentiates();
}
