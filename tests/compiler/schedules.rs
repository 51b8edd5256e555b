//! The CPU's schedules come from a kernel's structure, so kernels that the compiler has never heard of get them.

use gatherfuse::ndarray::{Array1, Array2};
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
        let s[c, p in 0..P] = sum(i in 0..3 => x[c, 2 * p + i]);
        out[c, p] = if on[c, p] { s[c, p] } else { 0 };
    }";
    check_tables(source, "axis 1 over (i) for each p");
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
    assert_eq!(kernel.dump(Emit::Loops, DType::F32).unwrap().matches("for c.").count(), 1);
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
