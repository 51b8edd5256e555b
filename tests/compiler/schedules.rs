//! The CPU's schedules come from a kernel's structure, so kernels that the compiler has never heard of get them.

use gatherfuse::ndarray::{Array1, Array2, Array3, s};
use gatherfuse::{Arg, DType, Emit, Kernel, View, bf16};

use crate::values::kernels::{BICUBIC, POOL_1D, TRILINEAR};

#[track_caller]
fn check_dump(kernel: &Kernel, emit: Emit, expected: &[&str]) {
    let text = kernel.dump(emit, DType::F32).unwrap();
    expected.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

/// Forward and backward have tap tables for these groups of `x`'s axes, and vectors along `c`.
#[track_caller]
fn check_tables(source: &str, groups: &str) {
    let forward = &gatherfuse::compile(source).unwrap()[0];
    for (kernel, tensor) in [(forward, "x"), (forward.backward().unwrap(), "grad_x")] {
        check_dump(kernel, Emit::Fusion, &[&format!("taps `{tensor}` on {groups};"), "c passes through"]);
        check_dump(kernel, Emit::Loops, &["// build tap tables", "f32x4"]);
    }
}

#[test]
fn bicubic_gets_tables() {
    check_tables(BICUBIC, "axis 2 over (a) for each p; axis 3 over (b) for each q");
}

#[test]
fn pooling_along_one_axis_gets_tables() {
    check_tables(POOL_1D, "axis 1 over (i) for each p");
}

#[test]
fn trilinear_gets_tables() {
    check_tables(TRILINEAR, "axis 1 over (a) for each r; axis 2 over (b) for each p; axis 3 over (e) for each q");
}

#[test]
fn a_branch_on_the_channel_after_the_sum_keeps_the_tables() {
    let source = "#[grad(x)] fn f(x: f32[C, L], on: bool[C, P]) -> f32[C, P] {
        let s[c, p in 0..P] = sum(i in 0..3 => x[c, ((p + i / 3.0) * L / P) as i64]);
        out[c, p] = if on[c, p] { s[c, p] } else { 0 };
    }";
    check_tables(source, "axis 1 over (i) for each p");
}

#[test]
fn the_backward_of_an_index_that_can_be_solved_for_is_a_gather() {
    for (shape, index) in [
        ("H - 2, W - 2", "i + 1, j + 1"),
        ("H + 4, W + 4", "i - 2, j - 2"),
        ("H, W", "H - 1 - i, (j - 1) + 1"),
        ("H / 2, W / 2", "2 * i + 1, j + j"),
        ("2 * H, 3 * W", "i / 2, j / 3"),
        ("H * W, 1", "i / W, i % W"),
        ("H + 4, W + 4", "H - 1 - abs(H - 1 - abs(i - 2)), W - 1 - abs(W - 1 - abs(j - 2))"),
    ] {
        let source = format!("#[grad(x)] fn f(x: f32[H, W]) -> f32[{shape}] {{ out[i, j] = x[{index}]; }}");
        let kernel = &gatherfuse::compile(&source).unwrap()[0];
        let plan = kernel.backward().unwrap().dump(Emit::Plan, DType::F32).unwrap();
        assert!(plan.contains("a map") && !plan.contains("a scatter"), "{index}: {plan}");

        let x = Array2::<f32>::zeros((7, 10));
        let (_, shape) = kernel.call([View::from(&x).into()]).output_shapes().unwrap().remove(0);
        let grad = Array2::from_shape_fn((shape[0], shape[1]), |(i, j)| (i * 31 + j) as f32);
        let call = || kernel.backward().unwrap().call([View::from(&grad).into(), View::from(&x).into()]);
        let [fused, interpreted] = [call(), call().interpreted()].map(|call| call.run().unwrap().remove(0));
        assert_eq!(fused.as_array::<f32>().unwrap(), interpreted.as_array::<f32>().unwrap(), "{index}");
    }
}

/// The numbers are whole, so every order of the sums gives the same result.
#[test]
fn each_separable_sum_takes_two_passes() {
    let source = "#[grad(x)] fn f(x: f32[H, W], g: f32[K]) -> f32[H, W] {
        out[y, c] = sum(i, j => g[i] * g[j] * x[y + i - 3, c - j]) - sum(i in 0..9, j in 0..9 => x[y - i, c + j]);
    }";
    let forward = &gatherfuse::compile(source).unwrap()[0];
    let (x, g) = (Array2::from_shape_fn((20, 37), |(y, c)| (y * c % 7) as f32), Array1::range(-4f32, 5.0, 1.0));
    let args = [Arg::from(View::from(&x)), View::from(&x).into(), View::from(&g).into()];
    for (kernel, args) in [(forward, &args[1..]), (forward.backward().unwrap(), &args)] {
        let call = || kernel.call(args.to_vec());
        assert_eq!(call().explain().unwrap().matches("between two passes").count(), 2);
        let [fused, interpreted] = [call(), call().interpreted()].map(|call| call.run().unwrap().remove(0));
        assert_eq!(fused.as_array::<f32>().unwrap(), interpreted.as_array::<f32>().unwrap());
    }
}

#[test]
fn a_hidden_layer_that_is_larger_than_the_call_is_stored_in_chunks() {
    let source = "fn f(x: f32[N, D], a: f32[D, H], b: f32[H, D]) -> f32[N, D] {
        let hidden[n, h] = max(sum(d => x[n, d] * a[d, h]), 0);
        out[n, o] = sum(h => hidden[n, h] * b[h, o]);
    }";
    let args = [[100_000, 128], [128, 512], [512, 128]].map(|shape| Arg::Shape(DType::F32, shape.into()));
    let page = gatherfuse::compile(source).unwrap()[0].call(args).explain().unwrap();
    assert!(page.contains("launch 1, for each chunk(N): hidden_chunk[chunk(N), H]"), "{page}");
}

#[test]
fn a_chain_at_tiny_sizes_is_not_written_out() {
    let step = |n| format!("let a{}[i, j] = sin(sum(l => a{n}[i, l] * a{n}[l, j]));", n + 1);
    let steps = String::from_iter((0..8).map(step));
    let source = format!("fn f(a0: f32[N, N]) -> f32[N, N] {{ {steps} out[i, j] = a8[i, j]; }}");
    let page = gatherfuse::compile(&source).unwrap()[0].call([Arg::Shape(DType::F32, vec![1, 1])]).explain().unwrap();
    assert!(page.matches("launch ").count() >= 3, "{page}");
}

#[test]
fn attributes_overrule_the_choice_of_what_is_stored() {
    let stages = "A let cheap[r, c] = 2 * x[r, c]; B let total[r] = sum(c => cheap[r, c]);";
    let source = format!("fn f(x: f32[R, C]) -> f32[R, C] {{ {stages} out[r, c] = x[r, c] / total[r]; }}");
    for ([a, b], expected) in
        [(["", ""], ["inline cheap", "store  total"]), (["#[store]", "#[inline]"], ["store  cheap", "inline total"])]
    {
        let kernel = &gatherfuse::compile(&source.replace("A ", a).replace("B ", b)).unwrap()[0];
        check_dump(kernel, Emit::Fusion, &expected);
    }
}

#[test]
fn sizes_and_strides_choose_the_vector_axis() {
    let kernel = &gatherfuse::compile("fn f(x: f32[R, C]) -> f32[R, C] { out[r, c] = exp(x[r, c]); }").unwrap()[0];
    let axis = |kernel: &Kernel, x: View<f32>| {
        let page = kernel.call([x.into()]).explain().unwrap();
        page.split_once("with vectors along ").unwrap().1.chars().next().unwrap()
    };
    let [wide, narrow] = [(4, 256), (256, 1)].map(Array2::<f32>::zeros);
    assert_eq!([&wide, &narrow].map(|x| axis(kernel, x.into())), ['c', 'r']);

    let source = "fn f(x: f32[K, R, C]) -> f32[R, C] { out[r, c] = sum(k => x[k, r, c]); }";
    let (kernel, x) = (&gatherfuse::compile(source).unwrap()[0], Array3::<f32>::zeros((64, 64, 64)));
    assert_eq!([x.view(), x.view().permuted_axes([0, 2, 1])].map(|x| axis(kernel, x.into())), ['c', 'r']);
}

#[test]
fn two_hundred_shapes_take_few_compilations() {
    let source = "#[grad(x)] fn f(x: f32[N, C, L], w: f32[K]) -> f32[N, C, L] {
        let smooth[n, c, l in 0..L] = sum(k => w[k] * x[n, c, l + k]);
        let mean[n, c] = sum(l => smooth[n, c, l]) / L;
        out[n, c, l] = exp(smooth[n, c, l] - mean[n, c]);
    }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    let run = |shapes: std::ops::Range<usize>| {
        for shape in shapes {
            let x = Array3::<f32>::zeros((1 + shape % 3, 8 + shape * 7 % 57, 20 + shape * 13 % 400));
            let w = Array1::<f32>::zeros(3 + shape % 7);
            let args = [Arg::from(View::from(&x)), View::from(&x).into(), View::from(&w).into()];
            kernel.call(args[1..].to_vec()).run().unwrap();
            kernel.backward().unwrap().call(args).run().unwrap();
        }
        kernel.compilations() + kernel.backward().unwrap().compilations()
    };
    let compilations = run(0..200);
    assert!(compilations <= 10, "{compilations}");
}

#[test]
fn taps_that_do_not_factor_say_so() {
    let source = "fn f(x: f32[C, H, W]) -> f32[C] { out[c] = sum(i in 0..3, j in 0..3 => x[c, i + j, i - j]); }";
    check_dump(&gatherfuse::compile(source).unwrap()[0], Emit::Fusion, &["no tables, as its taps do not factor"]);
}

#[test]
fn sibling_reductions_share_a_launch_and_a_loop() {
    let source =
        "fn f(x: f32[R, C]) -> (a: f32[R], b: i64[R]) { a[r] = max(c => x[r, c]); b[r] = argmax(c => x[r, c]); }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    check_dump(kernel, Emit::Fusion, &["launch a, b:"]);
    let alone = &gatherfuse::compile("fn f(x: f32[R, C]) -> i64[R] { out[r] = argmax(c => x[r, c]); }").unwrap()[0];
    let loops = |kernel: &Kernel| kernel.dump(Emit::GpuLoops, DType::F32).unwrap().matches("for c.").count();
    assert_eq!((loops(kernel), loops(alone) > 0), (loops(alone), true));
}

#[test]
fn the_gradients_of_a_point_share_a_launch_and_its_products_of_channels() {
    let source = "#[grad(at, w)] fn f(x: f32[H, W, C], at: f32[K, 2], w: f32[K]) -> f32[K, C] {
        out[k, c] = sum(a in 0..2 => {
            let (row, weight) = linear_tap(at[k, 0], H, a);
            w[k] * weight * at[k, 1] * x[row, 0, c]
        });
    }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    check_dump(kernel.backward().unwrap(), Emit::Fusion, &["launch grad_at, grad_w:"]);
    let ptx = kernel.backward().unwrap().dump(Emit::Ptx, DType::F32).unwrap();
    // Those of `at`, `w`, `grad`, and `x` at each tap.
    assert_eq!(ptx.matches("ld.global").count(), 6, "{ptx}");
}

#[test]
fn a_scatter_whose_lanes_cross_rows_reads_them_through_a_panel() {
    let source =
        "fn f(x: f32[C, P], at: i64[P]) -> f32[C, 9] { for c, p { out[c, at[p]] += x[c, p] - x[c + 1, p - 2]; } }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    for (channels, points) in [(3, 300), (9, 131), (37, 129), (70, 256)] {
        let at = Array1::from_shape_fn(points, |p| p as i64 * 7 % 11 - 1);
        let x = Array2::from_shape_fn((channels, points), |(c, p)| ((c * 31 + p * p) % 17) as f32);
        let (columns, reversed) = (x.t().as_standard_layout().into_owned(), x.slice(s![.., ..;-1]));
        for x in [x.view(), columns.t(), reversed] {
            let call = || kernel.call([View::from(x).into(), View::from(&at).into()]);
            let [ours, expected] = [call(), call().interpreted()].map(|call| call.run().unwrap().remove(0));
            assert_eq!(ours.as_array::<f32>(), expected.as_array(), "{channels} x {points}, {:?}", x.strides());
        }
    }
    let warp = gatherfuse::ops::grid_sample::kernel().backward().unwrap();
    check_dump(warp, Emit::Loops, &["// put the rows of `grad` in a panel"]);
    check_dump(kernel, Emit::Loops, &["// put the rows of `x` in a panel"]);
}

/// Too large for a task's buffer: a wide target is summed in place, and a narrow one in parts.
#[test]
fn a_large_slice_has_the_sums_of_a_small_one() {
    const LARGE: usize = 600_000;
    let at = Array1::from_shape_fn(50, |k| k as i64 * 7 % 11);
    let grad = Array2::from_shape_fn((50, 6), |(k, c)| (k * c % 9) as f32);
    for (x, read, is_last) in [("L, C", "at[k] * step, c", true), ("C, L", "c, at[k] * step", false)] {
        let source = format!(
            "#[grad(x)] fn f<T: Float>(x: T[{x}], at: i64[K], step: i64) -> T[K, C] {{ out[k, c] = x[{read}]; }}"
        );
        let kernel = &gatherfuse::compile(&source).unwrap()[0];
        let narrow = grad.mapv(bf16::from_f32);
        for (dtype, incoming) in [(DType::F32, Arg::from(View::from(&grad))), (DType::BF16, View::from(&narrow).into())]
        {
            let (shape, step) = (if is_last { vec![LARGE, 6] } else { vec![6, LARGE] }, LARGE / 11);
            let args = [incoming, Arg::Shape(dtype, shape), View::from(&at).into(), Arg::Int(step as i64)];
            let sums = kernel.backward().unwrap().call(args).run().unwrap().remove(0);
            let sums = sums.as_array::<f32>().cloned().unwrap_or_else(|| sums.as_array().unwrap().mapv(bf16::to_f32));
            let mut expected = Array2::<f32>::zeros((LARGE, 6));
            at.iter()
                .zip(grad.rows())
                .for_each(|(&at, row)| expected.row_mut(at as usize * step).scaled_add(1.0, &row));
            assert!(sums == if is_last { expected } else { expected.reversed_axes() }.into_dyn(), "{dtype}[{x}]");
        }
    }
}

#[test]
fn a_users_roi_align_of_volumes_gets_tables() {
    let source = include_str!("../../examples/roi_align_3d.gf").replace("input", "x");
    check_tables(
        &source,
        "axis 2 over (h, e) for each r; axis 3 over (i, a) for each p; axis 4 over (j, b) for each q",
    );
}

#[test]
fn a_third_derivative_through_a_chain_of_gathered_sums_stays_small() {
    let source = "#[grad(x)] fn f(x: f32[R, C]) -> f32[R, C] {
        let a[r, c in 0..C] = sin(sum(d in 0..C => x[r, (c + d) / 2]));
        let b[r in 0..R, c in 0..C] = { let e[d in 0..C] = cos(a[R - 1 - r, d]); let all[] = sum(d => e[d] * e[d]); e[C - 1 - c] / all };
        let centred[r, c in 0..C] = b[r, (c + r) % 3] - sum(d => b[r, d]);
        let last[r, c in 0..C] = { let e[d] = cos(centred[r, d]); let all[] = sum(d => e[d] * e[d]); e[c + 1] / all };
        out[r, c] = sum(i in 0..3 => last[r, (c + i) % 5] * b[r + i, c]);
    }";
    let kernel = gatherfuse::compile(source).unwrap().remove(0);
    let third = (0..3).fold(&kernel, |kernel, _| kernel.backward().unwrap());
    let lines = third.dump(Emit::Graph, DType::F32).unwrap().lines().count();
    assert!(lines < 1500, "{lines} lines");
}
