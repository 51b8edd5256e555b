//! Reductions along rows, which the CPU computes in runs and transposes. They keep the order in which they are written.

use gatherfuse::DType::*;
use gatherfuse::ndarray::array;

use super::case::case;

#[test]
fn rows_of_any_length_and_rows_that_are_not_there() {
    let kernel = case(
        "fn f<T: Float>(q: T[R, D], k: T[S, D], w: T[D], at: i64[R]) -> (dot: T[R], far: i64[R], near: T[R]) {
            let blend[r, d] = if r % 2 == 0 { q[r, 0] * k[at[r], d] + k[at[r] + 1, d] } else { -k[r - 2, d] };
            dot[r] = sum(d => min(w[d] * blend[r, d], 9) * q[r, d]);
            far[r] = argmax(d => abs(q[r, d] - k[at[r], d]));
            near[r] = min(d => q[r, d] * k[at[r], d] + d);
        }",
    );
    for (ty, length) in [(F32, 3), (F32, 14), (F16, 14), (F64, 7), (F32, 701)] {
        let rows = kernel.noise(ty, &[7, length], -1.0..1.0).noise(ty, &[4, length], -2.0..1.0);
        rows.noise(ty, &[length], 0.0..1.0).with(array![0i64, 3, -1, 2, 4, 1, 1 << 40]).agrees_exactly();
    }
}

#[test]
fn dot_products_under_a_range_from_data() {
    let kernel = case(
        "fn f(x: f32[V, D], starts: i64[K + 1], ids: i64[E]) -> (total: f32[K], best: i64[K]) {
            let score[k in 0..K, e in 0..starts[k + 1] - starts[k]] = sum(d => min(x[k, d] * x[ids[starts[k] + e] + e % 2, d], 9));
            total[k] = sum(e => exp(score[k, e] - max(other => score[k, other])));
            best[k] = argmax(e => score[k, e]);
        }",
    );
    let ids = gatherfuse::ndarray::Array1::from_iter((0..150i64).map(|e| e * e % 7 - 1));
    kernel.noise(F32, &[5, 9], -1.0..1.0).with(array![0i64, 0, 1, 7, 150, 3]).with(ids).agrees_exactly();
}

#[test]
fn siblings_that_load_one_tensor() {
    for body in [
        "sum(r => a[r, c] * b[r, c]) - sum(s => a[s, c]) * sum(t => b[t, c] - a[0, c])",
        "max(r => a[r, c]) / sum(s => a[s, c + 1] * a[s, c])",
        "min(r in 0..R => a[r - 1, c]) + max(s => if s + c < C { a[s, c] } else { 2 })",
    ] {
        let kernel = case(&format!("fn f<T: Float>(a: T[R, C], b: T[R, C]) -> T[C] {{ out[c] = {body}; }}"));
        for (dtype, shape) in [(F32, [7, 9]), (F32, [3, 43]), (F32, [300, 16]), (F64, [129, 21]), (F32, [0, 20])] {
            kernel.noise(dtype, &shape, -1.0..1.0).noise(dtype, &shape, -1.0..1.0).agrees_exactly();
        }
    }
}
