//! The scatters that have no tap form, against the CPU. Most data are small integers, which sum exactly in any order.

use gatherfuse::ndarray::array;
use gatherfuse::{Arg, DType, Kernel, Tensor, View, ViewMut, ops};
use gatherfuse_runtime::testing::{gpu_launches, with_table_budget};

use crate::backend::on_device;
use crate::suite::Mode;
use crate::suite::support::*;

/// The usual budget; one with parts of 8 lanes and chunks of one or two tiles; and one in which nearly nothing fits.
const BUDGETS: [usize; 3] = [usize::MAX, 256 << 10, 8 << 10];

const LOOKUP: &str = "#[grad(x)] fn f<T: Float>(x: T[V], ids: i64[B]) -> T[B] { out[b] = x[ids[b]]; }";

/// A lane makes it a sort, however few its rows are.
const ROWS: &str = "#[grad(x)] fn f<T: Float>(x: T[V, D], ids: i64[B]) -> T[B, D] { out[b, d] = x[ids[b], d]; }";

const BAG: &str = "#[grad(x)] fn f<T: Float>(x: T[V, D], ids: i64[B, L], weights: T[B, L]) -> T[B, D] {
    out[b, d] = sum(l => weights[b, l] * x[ids[b, l], d]);
}";

/// Lines of lengths that data gives, and a point for each.
const DIAGONALS: &str = "#[grad(x)] fn f<T: Float>(x: T[C, H, W], lines: i64[K, 2], lengths: i64[K]) -> T[K, C] {
    out[k, c] = sum(i in 0..lengths[k] => x[c, lines[k, 0] + i, lines[k, 1] - i]) + 2 * x[c, lines[k, 1], lines[k, 0]];
}";

fn backward(source: &str) -> &'static Kernel {
    gatherfuse::compile(source).unwrap().leak()[0].backward().unwrap()
}

/// The blocks of the first launch whose name ends in this way.
#[track_caller]
fn blocks(kernel: &Kernel, args: &[Arg], budget: usize, launch: &str) -> usize {
    let launches = gpu_launches(&with_table_budget(kernel.call(args.to_vec()), budget)).unwrap();
    launches.iter().find(|(name, _)| name.ends_with(launch)).unwrap_or_else(|| panic!("{launches:?}")).1
}

fn integers(dtype: DType, shape: &[usize], low: i32, high: usize) -> Tensor {
    let mut random = Random(shape.iter().sum::<usize>() as u64 + high as u64);
    tensor(&Values::from_shape_simple_fn(shape, || random.between(low.into(), high as f64).floor()), dtype)
}

fn small(dtype: DType, shape: &[usize]) -> Tensor {
    integers(dtype, shape, -3, 4)
}

/// Indices in and around `0..size`. Some are far outside, and some of those are inside if cut to 32 bits.
fn hostile(shape: &[usize], size: usize) -> Tensor {
    let far = [i64::MIN, i64::MAX, 1 << 32, 1 - (1 << 32), 1 << 31].map(|index| index as f64);
    let mut indices = values(&integers(DType::I64, shape, -2, size + 2));
    indices.iter_mut().skip(3).step_by(11).zip(far.iter().cycle()).for_each(|(index, &far)| *index = far);
    tensor(&indices, DType::I64)
}

fn shape(dtype: DType, shape: &[usize]) -> Arg<'static> {
    Arg::Shape(dtype, shape.to_vec())
}

/// Launches twice in each of `budgets`, for equal bits, and compares with the CPU.
#[track_caller]
fn check_with(kernel: &Kernel, args: Vec<Arg>, budgets: &[usize], compare: fn(&Tensor, &Tensor, &str)) {
    let expected = kernel.call(args.clone()).run().unwrap();
    for &budget in budgets {
        let [first, second] = on_device(kernel, args.clone(), Mode::Fused, |device, call| {
            let call = with_table_budget(call, budget);
            let launch = || call.launch(device)?.iter().map(|output| output.download()).collect::<Result<Vec<_>, _>>();
            let runs = [launch()?, launch()?];
            device.check().map(|()| runs)
        })
        .unwrap();
        let label = format!("{kernel} with a budget of {budget}");
        for ((first, second), expected) in first.iter().zip(&second).zip(&expected) {
            check_bits(&values(second), &values(first), &label);
            compare(first, expected, &label);
        }
    }
}

#[track_caller]
fn check_exact(kernel: &Kernel, args: Vec<Arg>, budgets: &[usize]) {
    check_with(kernel, args, budgets, |found, expected, label| check_bits(&values(found), &values(expected), label));
}

/// One, two and three passes; a lone tile, several, and so many that a launch sums their counts; counts on both sides of
/// a segment and of a tile.
#[test]
fn every_number_of_passes_and_tiles() {
    let kernel = backward(ROWS);
    for (rows, taps) in [(1, 1), (2, 256), (5, 257), (512, 2048), (513, 2049), ((1 << 18) + 1, 4100), (40, 262_200)] {
        let (grad, ids) = (small(DType::F32, &[taps, 1]), hostile(&[taps], rows));
        let args = vec![(&grad).into(), shape(DType::F32, &[rows, 1]), (&ids).into()];
        assert!(blocks(kernel, &args, usize::MAX, if taps > 1 << 18 { "_scan" } else { "_place" }) > 0);
        check_exact(kernel, args, if taps > 1 << 18 { &BUDGETS[..1] } else { &[usize::MAX, 1 << 20] });
    }
}

#[test]
fn a_large_target_with_no_lane_is_sorted() {
    let (kernel, grad) = (backward(LOOKUP), small(DType::F32, &[3000]));
    for ids in [hostile(&[3000], 50_000), hostile(&[3000], 7)] {
        let args = vec![(&grad).into(), shape(DType::F32, &[50_000]), (&ids).into()];
        assert!(blocks(kernel, &args, usize::MAX, "_place") > 0);
        check_exact(kernel, args, &BUDGETS[..2]);
    }
}

#[test]
fn every_dtype_in_parts_and_chunks() {
    let kernel = backward(BAG);
    for (dtype, [rows, lanes, bags], budgets) in FLOATS.into_iter().flat_map(|dtype| {
        [
            (dtype, [4200, 9, 1300], &BUDGETS[1..2]),
            (dtype, [1100, 2, 70], &BUDGETS[2..]),
            (dtype, [30, 37, 40], &BUDGETS[..1]),
        ]
    }) {
        let (grad, ids) = (small(dtype, &[bags, lanes]), hostile(&[bags, 3], rows));
        let weights = small(dtype, &[bags, 3]);
        check_exact(
            kernel,
            vec![(&grad).into(), shape(dtype, &[rows, lanes]), (&ids).into(), (&weights).into()],
            budgets,
        );
    }
}

/// With 70,000 taps the tree has two levels above the records. Neither half type could count so far by ones.
#[test]
fn a_hot_row_is_summed_wide_and_rounded_once() {
    let ids = integers(DType::I64, &[70_000], 2, 3);
    for (source, dtype, lanes) in [(ROWS, DType::BF16, &[1][..]), (LOOKUP, DType::BF16, &[]), (ROWS, DType::F16, &[1])]
    {
        let grad = integers(dtype, &[&[70_000], lanes].concat(), 0, 2);
        let args = vec![(&grad).into(), shape(dtype, &[&[4], lanes].concat()), (&ids).into()];
        check_exact(backward(source), args, if dtype == DType::F16 { &BUDGETS[1..2] } else { &BUDGETS[..1] });
    }
}

/// Terms with unlike domains, of which only one indexes the second axis plainly. In the second budget no copies fit.
#[test]
fn small_planes_are_added_in_copies() {
    let source = "#[grad(x)] fn f<T: Float>(x: T[N, A, V], ids: i64[N, B], on: bool[B]) -> T[N, A, B] {
        out[n, a, b] = 2 * x[n, a, ids[n, b]] + if on[b] { sum(i in 0..2 => x[n, ids[n, b + i], i]) } else { 0 };
    }";
    let (kernel, ids, on) = (backward(source), hostile(&[3, 800], 20), integers(DType::Bool, &[800], 0, 2));
    for dtype in FLOATS {
        let grad = small(dtype, &[3, 2, 800]);
        let args = vec![(&grad).into(), shape(dtype, &[3, 2, 17]), (&ids).into(), (&on).into()];
        let budgets = [usize::MAX, 3200];
        assert_eq!(budgets.map(|budget| blocks(kernel, &args, budget, "_tiles")), [9, 3]);
        check_exact(kernel, args, &budgets);
    }
}

/// An item chooses its plane, which has several tiles; the channel's digits leave some planes with no taps.
#[test]
fn a_block_solves_for_its_plane_and_passes_over_other_items() {
    let source =
        "#[grad(x)] fn f(x: f32[N, C, H, W], at: i64[K], y: i64[K, P, Q], u: i64[K, P, Q]) -> f32[K, 2, P, Q] {
        out[k, c, p, q] = x[at[k], c * P + p, y[k, p, q] + c, u[k, p, q]];
    }";
    let (kernel, grad, at) = (backward(source), small(DType::F32, &[300, 2, 2, 5]), hostile(&[300], 2));
    let (y, u) = (hostile(&[300, 2, 5], 30), hostile(&[300, 2, 5], 200));
    let args = vec![(&grad).into(), shape(DType::F32, &[2, 5, 30, 200]), (&at).into(), (&y).into(), (&u).into()];
    assert_eq!(blocks(kernel, &args, usize::MAX, "_tiles"), 2 * 5 * 2);
    check_exact(kernel, args, &BUDGETS[..1]);
}

#[test]
fn a_range_may_depend_on_a_ragged_one() {
    for (lanes, index) in [(&[][..], ""), (&[3], ", d")] {
        let axis = index.to_uppercase();
        let source = format!(
            "#[grad(x)] fn f(x: f32[V{axis}], at: i64[K], lengths: i64[K]) -> f32[K{axis}] {{
                out[k{index}] = sum(i in 0..lengths[k], j in 0..i + lengths[i] => x[at[k] + i * j{index}]);
            }}"
        );
        let (grad, at) = (small(DType::F32, &[&[40], lanes].concat()), hostile(&[40], 90));
        let lengths = integers(DType::I64, &[40], -1, 5);
        let args = vec![(&grad).into(), shape(DType::F32, &[&[100], lanes].concat()), (&at).into(), (&lengths).into()];
        check_exact(backward(&source), args, &BUDGETS[..1]);
    }
}

#[test]
fn pasted_masks_repeat_in_copies() {
    let boxes = array![[3.0, 2.5, 40.0, 27.0], [-9.0, 11.0, 12.0, 50.0], [60.0, 0.0, 70.0, 9.0]];
    let [grad, boxes] = [Random(5).array(&[3, 1, 30, 45]), boxes.into_dyn()].map(|array| tensor(&array, DType::F32));
    let args =
        vec![(&grad).into(), shape(DType::F32, &[3, 1, 7, 7]), (&boxes).into(), Arg::Sizes(vec![30, 45]), Arg::Int(1)];
    check_with(ops::paste_masks::kernel().backward().unwrap(), args, &BUDGETS[..2], check_agrees);
}

/// A part takes only the taps of the planes that it spans, and may begin or end inside one.
#[test]
fn several_terms_with_plain_axes_and_guards_on_the_lane() {
    let source = "#[grad(x)] fn f<T: Float>(x: T[N, C, V], ids: i64[N, B], on: bool[C, B]) -> T[N, C, B] {
        out[n, c, b] = 2 * x[n, c, ids[n, b]] + if on[c, b] { sum(i in 0..2 => x[n, c, ids[n, b + i] + 1]) } else { 0 };
    }";
    let (kernel, ids, on) = (backward(source), hostile(&[5, 60], 500), integers(DType::Bool, &[3, 60], 0, 2));
    for dtype in [DType::F32, DType::BF16] {
        let grad = small(dtype, &[5, 3, 60]);
        check_exact(kernel, vec![(&grad).into(), shape(dtype, &[5, 3, 500]), (&ids).into(), (&on).into()], &BUDGETS);
    }
}

/// Each lane has a loop of its own, and more factors are shared than are kept.
#[test]
fn values_of_any_form() {
    let source = "#[grad(x)] fn f(x: f32[V, D], ids: i64[B], w: f32[B, 12], u: f32[J, D]) -> f32[B, D] {
        let scale[b, d in 0..D] = sum(j in 0..J => u[j, d] * w[b, j]) + u[ids[b], d]
            + ((((((((u[0, d] + w[b, 0]) + w[b, 1]) + w[b, 2]) + w[b, 3]) + w[b, 4]) + w[b, 5]) + w[b, 6]) + w[b, 7]) + w[b, 8];
        out[b, d] = scale[b, d] * x[ids[b], d];
    }";
    let [grad, w, u] = [[50, 3], [50, 12], [5, 3]].map(|shape| small(DType::F32, &shape));
    let ids = hostile(&[50], 9);
    let args = vec![(&grad).into(), shape(DType::F32, &[9, 3]), (&ids).into(), (&w).into(), (&u).into()];
    check_exact(backward(source), args, &BUDGETS);
}

#[test]
fn lists_of_unequal_tensors() {
    let source = |taps: &str| {
        format!(
            "#[grad(x)] fn f<T: Float>(x: [T[C, H[L], W[L]]; L], at: i64[B, 3]) -> T[B, C] {{
                out[b, c] = sum(i in 0..{taps} => x[at[b, 0], c, at[b, 1] * 3 + i, at[b, 2] * 4 + i]);
            }}"
        )
    };
    let at = hostile(&[200, 3], 4);
    for kernel in [backward(&source("2")), backward(&source("clamp(at[b, 1], 0, 3)"))] {
        for dtype in [DType::F32, DType::F16] {
            let list = [[3, 9, 30], [3, 0, 4], [3, 20, 2], [3, 1, 1]].map(|sizes| shape(dtype, &sizes));
            let grad = small(dtype, &[200, 3]);
            check_exact(kernel, vec![(&grad).into(), Arg::List(list.into()), (&at).into()], &BUDGETS);
        }
    }
}

#[test]
fn empty_targets_and_no_taps() {
    let (bag, diagonals) = (backward(BAG), backward(DIAGONALS));
    for dtype in [DType::F32, DType::F16] {
        for [rows, lanes, count] in [[0, 3, 4], [5, 0, 4], [5, 3, 0]] {
            let (grad, ids) = (small(dtype, &[count, lanes]), hostile(&[count, 2], rows));
            let (weights, lengths) = (small(dtype, &[count, 2]), small(DType::I64, &[count]));
            let args = |target, last| vec![(&grad).into(), shape(dtype, target), (&ids).into(), last];
            let (table, planes) = ([rows, lanes], [lanes, rows, 2]);
            check_exact(bag, args(&table, (&weights).into()), &BUDGETS);
            check_exact(diagonals, args(&planes, (&lengths).into()), &BUDGETS);
        }
    }
}

/// Two blocks of lanes; then two ballots over nodes, and in the least budget several items to a leaf.
#[test]
fn ragged_terms_in_every_dtype() {
    let kernel = backward(DIAGONALS);
    let sizes =
        FLOATS.map(|dtype| (dtype, 67, 40, &BUDGETS[..1])).into_iter().chain([(DType::F32, 2, 1100, &BUDGETS[1..])]);
    for (dtype, lanes, count, budgets) in sizes {
        let (grad, lines) = (small(dtype, &[count, lanes]), hostile(&[count, 2], 19));
        let lengths = integers(DType::I64, &[count], -1, 12);
        let args = vec![(&grad).into(), shape(dtype, &[lanes, 17, 19]), (&lines).into(), (&lengths).into()];
        check_exact(kernel, args, budgets);
    }
}

#[test]
fn ragged_terms_with_no_lane() {
    let source = "#[grad(x)] fn f(x: f32[A, B, C, D], at: i64[K], lengths: i64[K]) -> f32[K] {
        out[k] = sum(i in 0..lengths[k] => x[i % 2, at[k] + i, at[k] - i, 2 * i]);
    }";
    let (grad, at, lengths) = (small(DType::F32, &[70]), hostile(&[70], 20), integers(DType::I64, &[70], -1, 12));
    let args = vec![(&grad).into(), shape(DType::F32, &[2, 20, 19, 21]), (&at).into(), (&lengths).into()];
    check_exact(backward(source), args, &BUDGETS);
}

#[test]
fn a_warp_of_noise_repeats_in_parts_and_chunks() {
    let mut random = Random(7);
    let grid = tensor(&(random.array(&[2, 24, 24, 2]) * 1.1), DType::F32);
    for dtype in [DType::F32, DType::F16] {
        let [grad, input] = [[2, 9, 24, 24], [2, 9, 7, 9]].map(|shape| tensor(&random.array(&shape), dtype));
        let args = [&grad, &input, &grid].map(Arg::from).into_iter().chain([false; 3].map(Arg::Bool));
        check_with(ops::grid_sample::kernel().backward().unwrap(), args.collect(), &BUDGETS[..2], check_agrees);
    }
}

/// A tile adds each element's terms in the order in which the kernel has them.
#[test]
fn rotated_boxes_have_the_interpreter_s_bits() {
    let rois =
        array![[0.0, 9.0, 8.0, 14.0, 9.0, 30.0], [1.0, 3.0, 12.0, 9.0, 11.0, -70.0], [0.0, 8.0, 7.0, 3.0, 2.0, 5.0]];
    let rois = tensor(&rois.into_dyn(), DType::F32);
    let grad = tensor(&Random(3).array(&[3, 3, 2, 3]), DType::F32);
    let options = [Arg::Sizes(vec![2, 3]), Arg::Float(1.0), Arg::Int(0)];
    let args =
        Vec::from_iter([(&grad).into(), shape(DType::F32, &[2, 3, 17, 19]), (&rois).into()].into_iter().chain(options));
    let kernel = ops::roi_align_rotated::kernel().backward().unwrap();
    let [found, expected] = [Mode::Fused, Mode::Interpreted]
        .map(|mode| values(&crate::backend::run(kernel, args.clone(), mode).unwrap()[0]));
    check_bits(&found, &expected, "rotated boxes");
}

/// Tensors whose lanes adjoin are read and written by other threads, in the same order.
#[test]
fn strides_change_no_bit_of_a_sorted_sum() {
    let mut random = Random(11);
    let grid = tensor(&random.array(&[1, 12, 13, 2]), DType::F32);
    let [grad, input] = [[1, 12, 13, 40], [1, 5, 4, 40]]
        .map(|shape| random.array(&shape).mapv(|value| value as f32).permuted_axes(vec![0, 3, 1, 2]));
    let [adjoining, apart] = [grad.clone(), grad.as_standard_layout().into_owned()].map(|grad| {
        let views = [View::from(&grad).into(), View::from(&input).into(), (&grid).into()];
        let (args, mut sums) = (views.into_iter().chain([false; 3].map(Arg::Bool)), input.clone());
        if grad.is_standard_layout() {
            sums = sums.as_standard_layout().into_owned();
        }
        let kernel = ops::grid_sample::kernel().backward_for(&[0]).unwrap();
        crate::backend::run_into(kernel, args.collect(), Mode::Fused, vec![ViewMut::from(&mut sums)]).unwrap();
        sums
    });
    assert!(adjoining == apart && apart.iter().all(|&sum| sum != 0.0));
}
