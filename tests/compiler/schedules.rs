//! The CPU's schedules come from a kernel's structure, so kernels that the compiler has never heard of get them.

use gatherfuse::{DType, Emit, Kernel};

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
    check_dump(&gatherfuse::compile(source).unwrap()[0], Emit::Fusion, &["plain loops, as its taps do not factor"]);
}

#[test]
fn sibling_reductions_share_a_launch_and_a_loop() {
    let source =
        "fn f(x: f32[R, C]) -> (a: f32[R], b: i64[R]) { a[r] = max(c => x[r, c]); b[r] = argmax(c => x[r, c]); }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    check_dump(kernel, Emit::Fusion, &["launch a, b:"]);
    assert_eq!(kernel.dump(Emit::Loops, DType::F32).unwrap().matches("for c.").count(), 1);
}
