//! What a scatter with no tap form asks of the device: its instructions, its launches, its memory and its addresses.

use gatherfuse::cuda::{Device, Foreign};
use gatherfuse::ndarray::{Array1, Array2, Array3, Array4, ArrayD, array};
use gatherfuse::{Arg, DType, Kernel, View, ViewMut, ops};
use gatherfuse_cuda_stand_in::{Counters, counters, longest_warps_since};
use gatherfuse_runtime::testing::with_table_budget;

use crate::device;

gatherfuse::kernel! {
    /// Its backward is the scatter alone, so that no other launch dilutes a count.
    #[grad(input)]
    fn warp(input: f32[N, C, H, W], grid: f32[N, P, 2]) -> f32[N, C, P] {
        out[n, c, p] = bilinear(input[n, c], grid[n, p, 0], grid[n, p, 1]);
    }

    #[grad(x)]
    fn pick(x: f32[2, 2, V], ids: i64[2, B]) -> f32[2, 2, B] {
        out[n, c, b] = x[n, c, ids[n, b]];
    }

    #[grad(x)]
    fn diagonal(x: f32[N, 2, 2], length: i64[1]) -> f32[N] {
        out[n] = sum(i in 0..length[0] => x[n, i, i]);
    }
}

/// What the backward of `warp` takes for a grid of `side` x `side` points, and each launch's longest warp.
/// Also checks that it only launches.
fn cost(device: &Device, lanes: usize, side: usize, point: fn(usize) -> f32, budget: usize) -> (Counters, Vec<u64>) {
    let grad = device.upload(&Array3::<f32>::ones((1, lanes, side * side))).unwrap();
    let grid = Array3::from_shape_fn((1, side * side, 2), |(_, p, axis)| point([p / side, p % side][axis]));
    let (grid, shape) = (device.upload(&grid).unwrap(), [1, lanes, side + 1, side + 1]);
    let call = with_table_budget(warp_backward(&grad, shape, &grid), budget);
    let mut gradient = call.launch(device).unwrap();
    let workspace_bytes = call.plan_cuda().unwrap().workspace_bytes;
    let workspace = device.upload(&Array1::<u8>::zeros(workspace_bytes)).unwrap();
    let foreign = Foreign { stream: std::ptr::null_mut(), workspace: workspace.address(), workspace_bytes };
    let before = counters();
    // SAFETY: all the memory is ready, and outlives the launch, which the stand-in runs at once.
    unsafe { call.launch_on(device, foreign, [&mut gradient]) }.unwrap();
    let cost = counters() - before;
    assert_eq!([cost.allocations, cost.copies, cost.memsets, cost.synchronisations, cost.module_loads], [0; 5]);
    assert_eq!(gradient.download().unwrap().sum(), (lanes * side * side) as f32);
    (cost, longest_warps_since(before))
}

fn spread(position: usize) -> f32 {
    position as f32 + 0.5
}

fn hot(_: usize) -> f32 {
    3.5
}

#[test]
fn a_hot_pixel_costs_at_most_three_times_a_spread_grid() {
    let (device, _turn) = device();
    for (lanes, side, budget) in [(1, 96, usize::MAX), (3, 48, usize::MAX), (64, 32, usize::MAX), (3, 48, 1 << 20)] {
        let [(hot, hot_warps), (spread, spread_warps)] =
            [hot, spread].map(|point| cost(&device, lanes, side, point, budget));
        let ratios = hot_warps.iter().zip(&spread_warps).map(|(&hot, &spread)| hot as f64 / spread as f64);
        let worst = ratios.fold(0.0, f64::max);
        println!("{lanes} lanes, {side} x {side} points, budget {budget}:\n  hot {hot:?}\n  spread {spread:?}");
        println!("  longest warps: {hot_warps:?} and {spread_warps:?}, at worst {worst:.2} times");
        assert!(hot.instructions <= 3 * spread.instructions);
        assert!(hot.launches == spread.launches && worst <= 3.0);
    }
}

#[test]
fn sixteen_times_the_points_on_a_hot_pixel_do_not_double_the_longest_warps() {
    let (device, _turn) = device();
    let [few, many] = [24, 96].map(|side| cost(&device, 1, side, hot, usize::MAX).0.longest_warp_instructions);
    assert!(many < 2 * few, "{few} and {many}");
}

#[test]
fn launches_follow_the_size() {
    let (device, _turn) = device();
    let launches = |lanes, side, budget| cost(&device, lanes, side, spread, budget).0.launches;
    // Record, place and sum.
    assert_eq!(launches(3, 2, usize::MAX), 3);
    // A second pass, and a level of carries.
    assert_eq!(launches(3, 32, usize::MAX), 6);
    // Two parts, each of two chunks like that one.
    assert_eq!(launches(9, 32, 256 << 10), 2 * 2 * 6);
}

#[test]
fn pasted_masks_take_two_launches_for_any_image() {
    let (device, _turn) = device();
    let boxes = device.upload(&array![[2.0f32, 3.0, 50.0, 40.0]]).unwrap();
    for side in [64, 128] {
        let grad = device.upload(&Array4::<f32>::ones((1, 1, side, side))).unwrap();
        let shape = Arg::Shape(DType::F32, vec![1, 1, 7, 7]);
        let args = [(&grad).into(), shape, (&boxes).into(), Arg::Sizes(vec![side; 2]), Arg::Int(1)];
        let before = counters();
        with_table_budget(ops::paste_masks::kernel().backward().unwrap().call(args), 128 << 10)
            .launch(&device)
            .unwrap();
        assert_eq!((counters() - before).launches, 2);
    }
}

#[test]
fn the_workspace_is_under_128_mib_at_any_size() {
    for dtype in [DType::F32, DType::F64, DType::F16, DType::BF16] {
        let check = |kernel: &Kernel, tensors: Vec<Arg>, options: &[Arg]| {
            let call = kernel.backward().unwrap().call([&tensors, options].concat());
            let bytes = call.plan_cuda().unwrap().workspace_bytes;
            assert!(bytes < 128 << 20, "{} of {tensors:?} takes {bytes}", kernel.name());
        };
        let shapes = |all: &[&[usize]]| Vec::from_iter(all.iter().map(|shape| Arg::Shape(dtype, shape.to_vec())));
        let sizes = [[4, 64, 128], [1, 1, 1 << 20], [1 << 20, 3, 1 << 10], [1, 1 << 30, 64], [64, 3840, 1024]];
        for [n, c, side] in sizes {
            let (input, flags) = ([n, c, side, side], [false; 3].map(Arg::Bool));
            check(ops::grid_sample::kernel(), shapes(&[&input, &input, &[n, side, side, 2]]), &flags);

            let mut tensors =
                shapes(&[&[n, side, 8, c], &[n, side, 8, c], &[n, side, 8, 4, 4, 2], &[n, side, 8, 4, 4]]);
            tensors.splice(2..2, [Arg::Shape(DType::I64, vec![4, 2]), Arg::Shape(DType::I64, vec![4])]);
            check(ops::ms_deform_attn::kernel(), tensors, &[]);

            let (count, options) = (n * side, [Arg::Sizes(vec![8, 8]), Arg::Float(1.0), Arg::Int(0)]);
            check(ops::roi_align_rotated::kernel(), shapes(&[&[count, c, 8, 8], &input, &[count, 6]]), &options);
            check(ops::roi_pool::kernel(), shapes(&[&[count, c, 8, 8], &input, &[count, 5]]), &options[..2]);
        }
    }
}

#[test]
fn a_forward_scatter_of_any_size_takes_under_128_mib() {
    for operator in ["+=", "max="] {
        let source =
            format!("fn f(x: f32[K], at: i64[K], n: Size) -> f32[n] {{ for k {{ out[at[k]] {operator} x[k]; }} }}");
        let kernel = &gatherfuse::compile(&source).unwrap()[0];
        for (values, cells) in [(10_000_000, 1), (10_000_000, 1_000_000), (1 << 32, 1_000_000)] {
            let args =
                [Arg::Shape(DType::F32, vec![values]), Arg::Shape(DType::I64, vec![values]), Arg::Sizes(vec![cells])];
            let bytes = kernel.call(args).plan_cuda().unwrap().workspace_bytes;
            assert!(bytes < 128 << 20, "`{operator}` of {values} into {cells} takes {bytes}");
        }
    }
}

#[test]
fn a_count_of_taps_past_64_bits_does_not_wrap() {
    for ragged in ["", ", k in 0..a[i]"] {
        let body = format!("out[i] = sum(j{ragged} => x[a[i] + b[j]{}]);", if ragged.is_empty() { "" } else { " + k" });
        let source = format!("#[grad(x)] fn f(x: f32[V], a: i64[I], b: i64[J]) -> f32[I] {{ {body} }}");
        let kernel = &gatherfuse::compile(&source).unwrap()[0];
        let [large, past] = [1 << 22, 1 << 32].map(|size| {
            let args = [DType::F32, DType::F32, DType::I64, DType::I64].map(|dtype| Arg::Shape(dtype, vec![size]));
            kernel.backward().unwrap().call(args).plan_cuda().unwrap().workspace_bytes
        });
        assert!(past.abs_diff(large) < 256, "{past} and {large} for {body}");
    }
}

/// The two halves of each tensor are separate allocations, which the stand-in puts more than 2^32 elements apart.
#[test]
fn offsets_have_64_bits() {
    let (device, _turn) = device();
    let grads =
        [array![[1.0f32, 2.0], [3.0, 4.0]], array![[5.0, 6.0], [7.0, 8.0]]].map(|half| device.upload(&half).unwrap());
    let sums = [(); 2].map(|()| device.upload(&Array2::<f32>::ones((2, 2))).unwrap());
    let [grad_strides, sum_strides] = [&grads, &sums].map(|[near, far]| {
        assert!(far.address() - near.address() > 4 << 32);
        [((far.address() - near.address()) / 4) as isize, 2, 1]
    });
    let check = |kernel: &Kernel, grad_rank: usize, last: ArrayD<i64>, expected: [Array2<f32>; 2]| {
        let (shape, last) = ([2; 3], device.upload(&last).unwrap());
        // SAFETY: each half is alive, at the address that these strides give it, and nothing else uses the sums.
        let (grad, both) = unsafe {
            (
                View::from_raw(
                    Some(0),
                    DType::F32,
                    grads[0].address(),
                    &shape[..grad_rank],
                    &grad_strides[..grad_rank],
                ),
                ViewMut::from_raw(Some(0), DType::F32, sums[0].address(), &shape, &sum_strides),
            )
        };
        let args = [grad.unwrap().into(), Arg::Shape(DType::F32, shape.into()), (&last).into()];
        kernel.backward().unwrap().call(args).launch_into(&device, [both.unwrap()]).unwrap();
        assert_eq!(sums.each_ref().map(|half| half.download().unwrap()), expected.map(Array2::into_dyn));
    };
    let expected = [array![[2.0, 1.0], [4.0, 3.0]], array![[0.0, 11.0], [0.0, 15.0]]];
    check(pick::kernel(), 3, array![[1, 0], [1, 1]].into_dyn(), expected);
    check(diagonal::kernel(), 1, array![2].into_dyn(), [Array2::eye(2), Array2::eye(2) * 5.0]);
}
