//! `..B`: one text for any number of batch axes. Each result is what one flat axis would give.

use gatherfuse::DType::{F64, I64};

use super::case::case;
use super::data::are_close;

#[test]
fn batch_axes_give_what_one_flat_axis_gives() {
    let text = "#[grad(x, w)]
        fn f(x: f64[..B, N + 1], w: f64[N, ..B], at: i64[K])
            -> (y: f64[..B, N], mean: f64[N], top: f64[], best: i64[], picked: f64[K], added: f64[..B], sums: f64[..B]) {
            let product[b, n] = w[n, b] * x[b, n + 1];
            y[b, n] = product[b, n] + b * x[b - 1, n];
            mean[n] = sum(b => product[b, n]) / B;
            top = max(b => x[b, 0]);
            best = argmin(b => x[b, 0]);
            picked[k] = x[at[k], 0];
            for k { added[at[k]] += x[0, k + 0]; }
            sums[b] = sum(a in 0..b => x[a, 0]);
        }";
    for batch in [&[][..], &[2, 3], &[2, 1, 2], &[3, 0]] {
        let data = |text: &str, batch: &[usize]| {
            let tensors = case(text).noise(F64, &[batch, &[3]].concat(), -1.0..1.0);
            tensors.noise(F64, &[&[2], batch].concat(), -1.0..1.0).list(I64, &[0.0, 3.0, -3.0, 6.0, -1.0])
        };
        let flat = data(&text.replace("..B", "B"), &[batch.iter().product()]).interpret().unwrap();
        let case = data(text, batch);
        let found = case.interpret().unwrap();
        assert_eq!((found[0].shape(), found[5].shape()), (&[batch, &[2]].concat()[..], batch));
        assert!(found.iter().zip(&flat).all(|(a, b)| are_close(a, b)), "{found:?} is not {flat:?}");
        if batch.contains(&0) { case.agrees() } else { case.differentiates() }
    }
}

#[test]
fn a_check_names_the_place_in_the_whole_batch() {
    let kernel = case(
        "fn f(n: i64[..B], ptr: i64[..B, K + 1]) -> i64[..B] {
            require[b](n[b] >= 0, \"member {} of {} has {}\", b, B, n[b]);
            out[b] = sum(j in 0..n[b] => K);
        }",
    );
    let with = |n| kernel.with(gatherfuse::ndarray::array![[1, 2], [n, 0i64]]).noise(I64, &[2, 2, 4], 0.0..1.0);
    with(3).gives(&[&[3.0, 6.0, 9.0, 0.0]]);
    with(-1).fails("member 2 of 4 has -1");
}
