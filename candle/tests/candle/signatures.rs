//! Every kind of signature, and every way that a call can lie in candle's graph.

use candle_core::{DType, Device, Tensor, Var};
use gatherfuse_candle::Apply;

use crate::{tensor, values, var};

gatherfuse::kernel! {
    #[grad(a, b, c, d)]
    fn product<T: Float>(a: T[N], b: T[N], c: T[N], d: T[N]) -> T[N] {
        out[n] = a[n] * b[n] * c[n] * d[n];
    }

    #[grad(x, y)]
    fn several(x: f32[N], y: f32[N]) -> (each: f32[N], is_less: bool[N], dot: f32[], wide: f64[N]) {
        each[n] = x[n] * y[n];
        is_less[n] = x[n] < y[n];
        dot[] = sum(n => x[n] * x[n]);
        wide[n] = 3 * y[n] as f64;
    }

    #[grad(x)]
    fn rows(x: f32[V, D], narrow: u32[B], wide: i64[B], keep: bool[B]) -> f32[B, D] {
        out[b, d] = if keep[b] { x[narrow[b], d] + 10 * x[wide[b], d] } else { 0 };
    }

    #[grad(xs)]
    fn squares(xs: [f32[N]; L], factors: [f32; L]) -> f32[N] {
        out[n] = sum(l => factors[l] * xs[l, n] * xs[l, n]);
    }
}

fn gradients<const N: usize>(of: &Tensor, vars: [&Var; N]) -> [Vec<f64>; N] {
    let all = of.sum_all().unwrap().backward().unwrap();
    vars.map(|var| values(all.get(var).unwrap()))
}

#[test]
fn a_tensor_may_be_given_twice_and_any_may_be_untracked() {
    let (x, y, constant) = (var(&[2f32, 3.0]), var(&[5f32, 7.0]), tensor(&[1f32, 10.0]));
    let output = product::kernel().apply((&x, &constant, (y.as_tensor() * 2.0).unwrap(), &x)).unwrap();
    assert_eq!(values(&output), [40.0, 1260.0]);
    assert_eq!(gradients(&output, [&x, &y]), [[40.0, 840.0], [8.0, 180.0]]);
    assert!(output.sum_all().unwrap().backward().unwrap().get(&constant).is_none());
    assert!(!product::kernel().apply((&constant, &constant, &constant, &constant)).unwrap().track_op());
}

#[test]
fn each_output_has_its_own_gradient_in_any_number_of_passes() {
    let (x, y) = (var(&[2f32, 8.0]), var(&[5f32, 7.0]));
    let [each, is_less, dot, wide] = &several::kernel().apply_all((&x, &y)).unwrap()[..] else { panic!() };
    assert_eq!([each, is_less, dot, wide].map(values), [&[10.0, 56.0][..], &[1.0, 0.0], &[68.0], &[15.0, 21.0]]);
    assert_eq!((is_less.dtype(), dot.dims()), (DType::U8, &[][..]));
    assert_eq!(gradients(each, [&x, &y]), [[5.0, 7.0], [2.0, 8.0]]);
    assert_eq!(gradients(dot, [&x, &y]), [[4.0, 16.0], [0.0, 0.0]]);
    assert_eq!(gradients(wide, [&x, &y]), [[0.0, 0.0], [3.0, 3.0]]);
    let all = (each.broadcast_add(dot).unwrap() + wide.to_dtype(DType::F32).unwrap()).unwrap();
    assert_eq!(gradients(&all, [&x, &y]), [[13.0, 39.0], [5.0, 11.0]]);
}

#[test]
fn threads_pass_through_one_graph_at_once() {
    let (x, y, ones) = (var(&[2f32]), var(&[5f32]), tensor(&[1f32]));
    let output = product::kernel().apply((&x, &y, &ones, &ones)).unwrap();
    std::thread::scope(|scope| {
        for factor in [1.0, 2.0, 3.0] {
            let (scaled, vars) = ((&output * factor).unwrap(), [&x, &y]);
            scope.spawn(move || {
                (0..200).for_each(|_| assert_eq!(gradients(&scaled, vars), [[5.0 * factor], [2.0 * factor]]))
            });
        }
    });
}

#[test]
fn indices_conditions_and_strided_views() {
    let whole = Var::from_tensor(&Tensor::arange(0f32, 12.0, &Device::Cpu).unwrap().reshape((3, 4)).unwrap()).unwrap();
    let x = whole.narrow(0, 1, 2).unwrap().t().unwrap();
    let (narrow, wide, keep) = (tensor(&[3u32, 0, 1]), tensor(2u32).broadcast_as(3).unwrap(), tensor(&[1u8, 0, 255]));
    let output = rows::kernel().apply((&x, narrow, wide, keep)).unwrap();
    assert_eq!(values(&output), [67.0, 111.0, 0.0, 0.0, 65.0, 109.0]);
    assert_eq!(gradients(&output, [&whole])[0], [0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 20.0, 1.0, 0.0, 1.0, 20.0, 1.0]);
}

#[test]
fn a_list_may_be_tracked_in_part_and_its_gradient_has_one_too() {
    let (x, y) = (var(&[2f32, 3.0]), var(&[5f32, 7.0]));
    let output = squares::kernel().apply(([&*x, &tensor(&[1f32, 1.0]), &*y], [1.0, 2.0, 3.0])).unwrap();
    assert_eq!(gradients(&output, [&x, &y]), [[4.0, 6.0], [30.0, 42.0]]);
    let first = output.sum_all().unwrap().backward().unwrap();
    assert_eq!(gradients(first.get(&y).unwrap(), [&x, &y]), [[0.0, 0.0], [6.0, 6.0]]);
}

#[test]
fn halves_and_empty_tensors() {
    for (dtype, size) in [(DType::BF16, 3), (DType::F32, 0)] {
        let x = Var::from_tensor(&Tensor::full(2f32, size, &Device::Cpu).unwrap().to_dtype(dtype).unwrap()).unwrap();
        let output = product::kernel().apply((&x, &x, &x, &x)).unwrap();
        assert_eq!((output.dtype(), values(&output)), (dtype, vec![16.0; size]));
        assert_eq!(gradients(&output, [&x])[0], vec![32.0; size]);
    }
}

/// A copy of 2^40 elements could not be made.
#[test]
fn an_input_is_not_copied() {
    let kernels = gatherfuse::compile("fn corner(x: f32[H, W]) -> f32[] { out[] = x[H - 1, W - 1]; }").unwrap().leak();
    assert_eq!(values(&kernels[0].apply((tensor(7f32).broadcast_as((1 << 20, 1 << 20)).unwrap(),)).unwrap()), [7.0]);
}
