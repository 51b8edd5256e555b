//! The paths of the GPU's own schedules, against the CPU: with equal bits where the order of summation is the same.

use gatherfuse::cuda::{self, Device};
use gatherfuse::ndarray::{Array1, Array2, ArrayD, Axis, Dimension};
use gatherfuse::{Arg, Call, DType, Tensor, View, ViewMut};
use gatherfuse_runtime::testing::with_table_budget;

use crate::backend::{device, on_device, run};
use crate::suite::Mode;
use crate::suite::support::*;

fn on_cpu(case: &Case, direction: Direction, mode: Mode) -> Values {
    let (source, rois) = (tensor(case.source(direction), case.dtype), tensor(&case.rois, case.box_dtype));
    let call = direction.kernel().call(case.args(direction, (&source).into(), (&rois).into()));
    values(&if mode == Mode::Unfused { call.unfused(1 << 30) } else { call }.run().unwrap()[0])
}

#[track_caller]
fn check_cpu_bits(case: &Case, mode: Mode) {
    for direction in DIRECTIONS {
        check_bits(&case.run(direction, mode), &on_cpu(case, direction, mode), &case.label(direction, mode));
    }
}

#[test]
fn every_dtype_and_sampling_has_the_cpu_s_bits() {
    for (dtype, sampling) in FLOATS.into_iter().flat_map(|dtype| SAMPLINGS.map(|sampling| (dtype, sampling))) {
        let case = Case::random([2, 19, 23, 37], 9, [7, 5]).stored_as(dtype).sampled(sampling);
        check_cpu_bits(&case, Mode::Fused);
        check_cpu_bits(&Case::random([2, 3, 9, 11], 3, [2, 3]).stored_as(dtype).sampled(sampling), Mode::Unfused);
    }
}

#[test]
fn reversed_boxes_have_the_cpu_s_bits() {
    let case = Case::new([1, 5, 20, 20], &[[0.0, 17.5, 15.25, 2.0, 1.0], [0.0, 9.0, 3.0, 7.5, 2.5]], [3, 4]);
    check_cpu_bits(&case.sampled((5, true)), Mode::Fused);
}

#[test]
fn items_of_several_blocks_of_bins_have_the_cpu_s_bits() {
    for bins in [[14, 14], [28, 28], [70, 32]] {
        check_cpu_bits(&Case::random([1, 4, 20, 24], 2, bins), Mode::Fused);
    }
}

/// Enough boxes for a block to take several slices of lanes, and for a tile to vote three times, in many batches.
#[test]
fn crowds_of_boxes_have_the_cpu_s_bits() {
    check_cpu_bits(&Case::random([1, 37, 12, 14], 600, [2, 3]).sampled((1, true)), Mode::Fused);
}

/// So many channels give each thread of a warp its own. With 130 the last block moves back.
#[test]
fn a_warp_of_lanes_has_the_cpu_s_bits() {
    for (dtype, channels, boxes, bins) in
        [(DType::F32, 130, 40, [2, 3]), (DType::F64, 64, 3, [9, 30]), (DType::F16, 128, 3, [7, 7])]
    {
        let (case, direction) = (Case::random([2, channels, 9, 11], boxes, bins).stored_as(dtype), Direction::Backward);
        check_bits(
            &case.run(direction, Mode::Fused),
            &on_cpu(&case, direction, Mode::Fused),
            &case.label(direction, Mode::Fused),
        );
    }
}

/// Three groups, and a dense factor that is computed.
#[test]
fn a_warp_of_lanes_adds_to_a_volume() {
    let source = "fn f(x: f32[K, C, P, P, P], at: i64[K], n: Size) -> f32[C, n, n, n] {
        for k, c, p, q, r, a in 0..2, b in 0..2, e in 0..2 {
            out[c, at[k] + p + a, q * at[k] + b, at[k] - r + e] += abs(x[k, c, p, q, r]) * (a + 1.0) * (b + 2.0) * (e + 3.0);
        }
    }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    let x = ArrayD::from_shape_fn(vec![3, 128, 3, 3, 3], |at| at.slice().iter().sum::<usize>() as f32 - 60.0);
    let at = Array1::from(vec![1i64, 4, 0]);
    let args = vec![View::from(&x).into(), View::from(&at).into(), Arg::Sizes(vec![5])];
    assert!(kernel.call(args.clone()).explain().unwrap().contains("a warp takes all"));
    let [found, expected] =
        [Mode::Fused, Mode::Interpreted].map(|mode| values(&run(kernel, args.clone(), mode).unwrap()[0]));
    check_bits(&found, &expected, "a volume");
}

/// The rows have two blocks and end inside a piece. Some lie outside, and the last warp has spare threads.
#[test]
fn staged_rows_have_the_cpu_s_bits() {
    let source = "fn f<T: Float>(x: T[V, D], y: T[N, D], at: i64[N]) -> T[N] {
        out[n] = sum(d => x[at[n], d] * y[n, d]) + if at[n] > 3 { sum(d => y[n, d] * d) } else { 0 };
    }";
    let (kernel, at) =
        (&gatherfuse::compile(source).unwrap()[0], Array1::from_iter((0..70).map(|n| n * 7 % 11 - 1i64)));
    for dtype in FLOATS {
        let [x, y] = [9, 70].map(|rows| tensor(&Random(rows as u64).array(&[rows, 141]), dtype));
        let args = vec![(&x).into(), (&y).into(), View::from(&at).into()];
        assert!(kernel.call(args.clone()).explain().unwrap().contains("through shared memory"));
        let on_cpu = kernel.call(args.clone()).run().unwrap();
        check_bits(&values(&run(kernel, args, Mode::Fused).unwrap()[0]), &values(&on_cpu[0]), "staged rows");
    }
}

/// The terms are costly, and fill neither their last block nor their last tile.
#[test]
fn a_shared_sum_has_the_cpu_s_bits() {
    let source = "fn f(x: f32[R, C]) -> (sums: f32[R], top: i64[R]) {
        sums[r] = sum(c => sin(x[r, c]) * cos(x[r, c]) * exp(x[r, c]) * atan(x[r, c]));
        top[r] = argmax(c => sin(x[r, c]));
    }";
    let (kernel, x) = (&gatherfuse::compile(source).unwrap()[0], tensor(&Random(5).array(&[9, 601]), DType::F32));
    let call = kernel.call([(&x).into()]);
    assert!(call.explain().unwrap().contains("share each long reduction"));
    for (found, on_cpu) in run(kernel, vec![(&x).into()], Mode::Fused).unwrap().iter().zip(call.run().unwrap()) {
        check_bits(&values(found), &values(&on_cpu), "a shared sum");
    }
}

/// Whole numbers have the same sum in any order.
#[test]
fn copies_that_share_the_taps_of_an_item_add_each_once() {
    let at = Array2::from_shape_fn((3, 5000), |(k, n)| (n * (k + 7) % 41) as i64);
    let lengths = Array1::from(vec![4999i64, 0, 1300]);
    for (terms, bins) in [
        ("for k, n { out[lengths[k] & 1, at[k, n]] += n; }", 40),
        ("for k, n in 0..lengths[k] { out[k & 1, at[k, n]] += n; }", 40),
        ("for k, n in 0..lengths[k] { out[0, 500 * at[k, n]] += n; }", 20_000),
        ("for k, n in 0..lengths[k], c in 0..2 { out[c, at[k, n]] += n + c; }", 40),
    ] {
        let source = format!("fn f(at: i64[G, N], lengths: i64[G], B: Size) -> f32[2, B] {{ {terms} }}");
        let kernel = &gatherfuse::compile(&source).unwrap()[0];
        let args = || vec![View::from(&at).into(), View::from(&lengths).into(), Arg::Sizes(vec![bins])];
        let (found, on_cpu) = (run(kernel, args(), Mode::Fused).unwrap(), kernel.call(args()).run().unwrap());
        check_bits(&values(&found[0]), &values(&on_cpu[0]), terms);
    }
}

/// Each row has its greatest term twice, in different pieces; the last has NaNs.
#[test]
fn a_search_in_pieces_finds_the_first() {
    let source =
        "fn f(x: f32[R, C]) -> (at: i64[R], top: f32[R]) { at[r] = argmax(c => x[r, c]); top[r] = max(c => x[r, c]); }";
    let (kernel, mut x) = (&gatherfuse::compile(source).unwrap()[0], Array2::from_elem((4, 9001), f32::NEG_INFINITY));
    for (at, value) in [
        ([1, 9000], 2.0),
        ([2, 1500], 3.0),
        ([2, 7000], 3.0),
        ([3, 5], 9.0),
        ([3, 4000], f32::NAN),
        ([3, 8000], f32::NAN),
    ] {
        x[at] = value;
    }
    assert!(kernel.call([View::from(&x).into()]).explain().unwrap().contains("a long reduction"));
    let found = run(kernel, vec![View::from(&x).into()], Mode::Fused).unwrap();
    assert_eq!(found[0].as_array::<i64>().unwrap().as_slice().unwrap(), [0, 9000, 1500, 4000]);
}

#[test]
fn of_the_failures_that_several_blocks_find_the_first_is_reported() {
    let source = r#"fn f(x: f32[R, C]) -> f32[R] {
        require[r, c](x[r, c] >= 0, "{} at {}, {}", x[r, c], r, c);
        require[r, c](x[r, c] < 5, "too large at {}, {}", r, c);
        out[r] = x[r, 0];
    }"#;
    let (kernel, mut x) = (&gatherfuse::compile(source).unwrap()[0], Array2::<f32>::zeros((3, 1500)));
    for (at, value, message) in [
        ([0, 3], 7.0, "too large at 0, 3"),
        ([2, 1499], -1.0, "at 2, 1499"),
        ([1, 1100], -2.0, "at 1, 1100"),
        ([1, 600], -3.0, "at 1, 600"),
    ] {
        x[at] = value;
        let error = run(kernel, vec![View::from(&x).into()], Mode::Fused).unwrap_err().to_string();
        assert!(error.ends_with(message), "{error}");
    }
}

#[test]
fn bins_too_long_for_the_table_are_taken_in_rounds() {
    // One bin a side leaves 768 slots for each; 1 x 32 bins leave 46.
    for (shape, bins) in [([1, 1, 2, 2000], [1, 1]), ([1, 4, 1700, 3], [1, 1]), ([1, 1, 100, 1600], [1, 32])] {
        let whole = [0.0, 0.25, 0.25, shape[3] as f64, shape[2] as f64];
        check_formula(
            &Case::new(shape, &[[0.0, 0.0, 0.0, 2.0, 2.0], whole], bins).stored_as(DType::F64),
            [Mode::Fused],
        );
    }
}

/// Only a fused launch can take so many: it never enumerates the pairs.
#[test]
fn a_bin_may_have_65536_samples_along_both_sides() {
    check_cpu_bits(&Case::new([1, 1, 4, 4], &[[0.0, 0.0, 0.0, 65536.0, 65536.0]], [1, 1]), Mode::Fused);
}

/// In these budgets a footprint stands for 3 boxes, and for all 301.
#[test]
fn more_items_than_footprints_share_them() {
    let (case, direction) = (Case::random([2, 1, 20, 40], 301, [1, 2]).sampled((1, false)), Direction::Backward);
    let [grad, rois] = [&case.grad, &case.rois].map(|array| tensor(array, DType::F32));
    for budget in [128 << 10, 0] {
        let args = case.args(direction, (&grad).into(), (&rois).into());
        let launch =
            |device: &Device, call: Call<Vec<Tensor>>| with_table_budget(call, budget).launch(device)?[0].download();
        let found = on_device(direction.kernel(), args, Mode::Fused, launch).unwrap();
        check_bits(&values(&found), &on_cpu(&case, direction, Mode::Fused), &format!("a budget of {budget}"));
    }
}

/// Channels-last tensors inside wider ones. The first two placings allow vectors, and each of the others spoils them in
/// one way. The stand-in faults on a misaligned access, and 20 lanes make the last block move back.
#[test]
fn vectors_of_lanes_have_the_cpu_s_bits() {
    for (dtype, direction) in FLOATS.into_iter().flat_map(|dtype| DIRECTIONS.map(|direction| (dtype, direction))) {
        for (channels, first, pitch) in [(4, 0, 4), (20, 4, 28), (20, 1, 24), (20, 0, 21), (19, 0, 20)] {
            let case = Case::random([2, channels, 5, 6], 3, [2, 3]).stored_as(dtype);
            let widened = |narrow: &Values| {
                let &[n, _, h, w] = narrow.shape() else { unreachable!() };
                let mut wide = Values::from_elem(vec![n, h, w, pitch], 1024.0);
                let moved = narrow.view().permuted_axes(vec![0, 2, 3, 1]);
                wide.slice_axis_mut(Axis(3), (first..first + channels).into()).assign(&moved);
                tensor(&wide, dtype)
            };
            let expected = on_cpu(&case, direction, Mode::Fused);
            let device = device();
            let [source, result, rois] =
                [widened(case.source(direction)), widened(&(&expected * 0.0)), tensor(&case.rois, DType::F32)]
                    .map(|tensor| device.upload(&tensor).unwrap());
            let place = |wide: &cuda::Tensor| {
                let &[n, h, w, _] = wide.shape() else { unreachable!() };
                let strides = [h * w * pitch, 1, w * pitch, pitch].map(|stride| stride as isize);
                (wide.address() + first * dtype.bytes(), [n, channels, h, w], strides)
            };
            let (from, to) = (place(&source), place(&result));
            // SAFETY: each view lies inside its wide tensor, which nothing else uses meanwhile.
            let (view, output) = unsafe {
                (
                    View::from_raw(Some(0), dtype, from.0, &from.1, &from.2),
                    ViewMut::from_raw(Some(0), dtype, to.0, &to.1, &to.2),
                )
            };
            let args = case.args(direction, view.unwrap().into(), (&rois).into());
            direction.kernel().call(args).launch_into(&device, [output.unwrap()]).unwrap();
            let label = format!("{}, from {first} of {pitch}", case.label(direction, Mode::Fused));
            check_bits(&values(&result.download().unwrap()), &values(&widened(&expected)), &label);
        }
    }
}

#[test]
fn a_division_by_a_power_of_two_rounds_toward_zero() {
    let source = "fn f(x: i64[N]) -> (a: i64[N], b: i64[N], c: i64[N], d: i64[N]) {
        a[n] = x[n] / 4; b[n] = x[n] % 4; c[n] = x[n] / 4611686018427387904; d[n] = x[n] % 4611686018427387904;
    }";
    let x = Array1::from_iter((-9..10).chain([i64::MIN, i64::MIN + 1, -(1 << 62), i64::MAX]));
    let found = run(&gatherfuse::compile(source).unwrap()[0], vec![View::from(&x).into()], Mode::Fused).unwrap();
    for (found, expected) in found.iter().zip([&x / 4, &x % 4, &x / (1 << 62), &x % (1 << 62)]) {
        assert_eq!(found.as_array::<i64>(), Some(&expected.into_dyn()));
    }
}
