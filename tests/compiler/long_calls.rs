//! Calls too long for an interpreter, on views that repeat one element.

use gatherfuse::ndarray::{Array1, Array2, array, s};
use gatherfuse::{Arg, Error, View};

fn repeated(shape: &[usize]) -> Arg<'static> {
    View::strided(&[0.1f32], shape, &vec![0; shape.len()]).unwrap().into()
}

fn run(source: &str, args: &[Arg], threads: usize) -> Result<Vec<f32>, Error> {
    let results = gatherfuse::compile(source).unwrap()[0].call(args.to_vec()).threads(threads).run()?;
    Ok(results[0].as_array::<f32>().unwrap().iter().copied().collect())
}

#[track_caller]
fn check_sum(source: &str, args: &[Arg], terms: f64) {
    let found = run(source, args, 1).unwrap();
    assert!(found.iter().all(|&sum| (f64::from(sum) / (terms * 0.1) - 1.0).abs() < 1e-5), "{source}: {found:?}");
    assert_eq!(run(source, args, 3).unwrap(), found, "{source}");
}

#[test]
fn a_hundred_million_like_terms_are_within_1e_5() {
    check_sum("fn f(x: f32[N]) -> f32[] { out = sum(i => x[i]); }", &[repeated(&[100_000_007])], 100_000_007.0);
    check_sum("fn f(x: f32[N, C]) -> f32[C] { out[c] = sum(i => x[i, c]); }", &[repeated(&[100_000_000, 2])], 1e8);
    let nested = "fn f(x: f32[A, B, C, D]) -> f32[] { out = sum(a, b, c, d => x[a, b, c, d]); }";
    check_sum(nested, &[repeated(&[100; 4])], 1e8);
    let taps = "fn f(x: f32[C, H, W], n: i64[K], P: Size) -> f32[K, C, P] {
        out[k, c, p] = sum(i in 0..n[k], j in 0..n[k] => x[c, p + i, j]);
    }";
    check_sum(taps, &[repeated(&[1, 10_000, 10_000]), View::from(&array![10_000i64]).into(), Arg::Sizes(vec![1])], 1e8);
}

#[test]
fn a_range_may_be_as_long_as_the_largest_tensor() {
    let source = "fn f(x: f32[N], n: i64[K]) -> f32[K] { out[k] = sum(i in 0..n[k] => x[i]); }";
    check_sum(source, &[repeated(&[100_000_000]), View::from(&array![100_000_000i64]).into()], 1e8);
    let error = run(source, &[repeated(&[100_000_000]), View::from(&array![100_000_001i64]).into()], 1).unwrap_err();
    assert_eq!(error.to_string(), "f: row k = 0 needs 100000001 samples along `i`; the limit is 100000000");
}

/// Alone, a row's partial sums are stored. Beside a thousand others that share its terms, they are too many.
#[test]
fn the_bits_of_a_sum_depend_on_its_length_alone() {
    let source = "fn f(x: f32[N], w: f32[R]) -> f32[R] { out[r] = sum(i => x[i] * w[r]); }";
    let (x, w) = (Array1::from_shape_fn(300_001, |i| (i as f32).sin()), Array1::from_elem(1000, 0.3f32));
    let alone = run(source, &[View::from(&x).into(), View::from(w.slice(s![..1])).into()], 2).unwrap();
    assert_eq!(run(source, &[View::from(&x).into(), View::from(&w).into()], 2).unwrap(), [alone[0]; 1000]);
}

#[test]
fn the_gradient_of_an_iou_over_many_anchors_is_within_1e_5() {
    const ANCHORS: usize = 268_569;
    let corner = |n: usize, axis: usize| (n * [37, 91][axis % 2] % 800 + axis / 2 * (20 + n % 200)) as f64;
    let anchors = Array2::from_shape_fn((ANCHORS, 4), |(n, axis)| corner(n, axis));
    let (truth, grad) = (array![[100.5, 200.5, 300.25, 350.25]], Array2::<f64>::ones((1, ANCHORS)));
    let exact = gatherfuse::ops::generalized_box_iou_backward(&grad, &truth, &anchors).run().unwrap().0;
    let [grad, truth, anchors] = [grad, truth, anchors].map(|array| array.mapv(|x| x as f32));
    let found = gatherfuse::ops::generalized_box_iou_backward(&grad, &truth, &anchors).run().unwrap().0;
    let error = (found.mapv(f64::from) - &exact).pow2().sum() / exact.pow2().sum();
    assert!(error.sqrt() < 1e-5, "{found} is not {exact}");
}
