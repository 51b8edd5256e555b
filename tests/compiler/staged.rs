//! Taps that have no tables, over a staged plane, and gathers whose neighbours share a load.

use gatherfuse::DType::{self, BF16, F32, F64, I64};
use gatherfuse::{Emit, Tensor};
use gatherfuse_runtime::testing::{cpu_loops, cpu_operations};

use crate::values::case::{Case, case};
use crate::values::data::{noise, tensor};

/// Ties are common, and so are bins of nothing but zeros or infinities.
fn features(dtype: DType, shape: &[usize]) -> Tensor {
    let few = [0.0, -0.0, -0.0, 1.0, 1.0, -2.0, 0.5, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::INFINITY];
    let value = |x: f64| if x < 0.01 { f64::NAN } else { few[(x * few.len() as f64) as usize] };
    tensor(dtype, shape, &Vec::from_iter(noise(3).map(value).take(shape.iter().product())))
}

/// A row of `at` has an image, a corner and a size. Some are empty, and some leave the tensor.
fn windows(body: &str, dtype: DType, channels: usize) -> Case {
    let source = format!(
        "#[grad(x)] fn f<T: Float>(x: T[N, C, H, W], at: i64[K, 5], bias: T[C]) -> T[K, C, 5, 6] {{
            let cell[k, c, p in 0..5, q in 0..6, i in 0..at[k, 3], j in 0..at[k, 4]] =
                x[at[k, 0], c, at[k, 1] + p + i, at[k, 2] + q + j];
            out[k, c, p, q] = {body};
        }}"
    );
    case(&source).with(features(dtype, &[3, channels, 9, 11])).noise(I64, &[12, 5], -1.5..4.0).noise(
        dtype,
        &[channels],
        -1.0..1.0,
    )
}

#[track_caller]
fn check_staged(call: &Case) {
    assert!(call.plan().contains("a map over a staged plane"), "{}", call.plan());
    assert!(cpu_loops(&call.call()).unwrap().contains("stage the plane"));
    call.agrees_exactly();
}

#[test]
fn extremes_and_sums_of_windows() {
    for body in [
        "max(i, j => cell[k, c, p, q, i, j])",
        "min(i, j => cell[k, c, p, q, i, j] * bias[c]) + bias[c]",
        "sum(i => max(j => cell[k, c, p, q, i, j])) - max(i => sum(j => cell[k, c, p, q, i, j]))",
        "sum(i, j => exp(cell[k, c, p, q, i, j] - max(u, v => cell[k, c, p, q, u, v])))",
        "if at[k, 1] > 0 { sum(i, j in 0..60 * at[k, 4] => max(cell[k, c, p, q, i, j % 3], 0.1) / (j + 3)) } else { 7 }",
    ] {
        check_staged(&windows(body, F32, 37));
    }
    for (dtype, channels) in [(F32, 9), (F32, 16), (BF16, 32), (F64, 5), (F64, 17)] {
        check_staged(&windows("max(i, j => cell[k, c, p, q, i, j])", dtype, channels));
    }
}

#[test]
fn a_search_carries_the_offset_that_its_backward_keeps() {
    for body in [
        "max(i, j => cell[k, c, p, q, i, j])",
        "min(i, j => cell[k, c, p, q, i, j])",
        "max(i, j => if cell[k, c, p, q, i, j] > -1 { cell[k, c, p, q, i, j] } else { -1 })",
        "min(i, j => if cell[k, c, p, q, i, j] <= 0 { cell[k, c, p, q, i, j] } else { 0 })",
        "max(i, j => if cell[k, c, p, q, i, j] < 1 { cell[k, c, p, q, i, j] } else { 1 })",
    ] {
        let (forward, backward) = windows(body, F32, 35).keeping();
        check_staged(&forward);
        backward.agrees();
    }
}

/// Some points leave the plane, and some are not finite.
fn warp(taps: &str, dtype: DType, channels: usize) -> Case {
    let source = format!(
        "fn f<T: Float>(x: T[N, C, H, W], at: T[N, P, Q, 2], gain: T[C], other: T[N, C, P, Q]) -> T[N, C, P, Q] {{
            out[n, c, p, q] = {{
                let (y, u) = (at[n, p, q, 0], at[n, p, q, 1]);
                let (i, j) = (floor(y) as i64, floor(u) as i64);
                {taps}
            }};
        }}"
    );
    let place = |x: f64| if x < 0.02 { [f64::NAN, f64::INFINITY, -1e30][(x * 150.0) as usize] } else { 14.0 * x - 2.5 };
    let at = tensor(dtype, &[2, 13, 21, 2], &Vec::from_iter(noise(5).map(place).take(2 * 13 * 21 * 2)));
    let call = case(&source).noise(dtype, &[2, channels, 9, 11], -1.0..1.0).with(at);
    call.noise(dtype, &[channels], 1.0..2.0).noise(dtype, &[2, channels, 13, 21], -1.0..1.0)
}

const FOUR_TAPS: &str = "sum(a in 0..2, b in 0..2 => (y - i - a) * (u - j - b) * x[n, c, i + a, j + b])";

#[test]
fn a_fixed_number_of_taps_that_data_places() {
    for taps in [
        FOUR_TAPS,
        "x[n, c, i, j] * (y - i) + x[n, c, i + 1, j - 1] * gain[c] - x[n, c, j, i]",
        "if u > 3 { max(a in 0..3, b in 0..3 => x[n, c, i + a, j - b]) } else { gain[c] }",
        "sum(a in 0..3, b in 0..3, d in 0..3 => x[n, c, i + a - d, j + b] * (u + d))",
        "sum(a in 0..3 => max(x[0, c, i + a, j], x[n, c, j, i - a]) + x[n, c, a, j])",
    ] {
        check_staged(&warp(taps, F32, 59));
    }
    for (dtype, channels) in [(F32, 16), (F32, 40), (BF16, 32), (F64, 8), (F64, 29)] {
        check_staged(&warp(FOUR_TAPS, dtype, channels));
    }
}

#[test]
fn few_taps_few_channels_or_a_dense_operand_are_gathered() {
    let beside_another = format!("other[n, c, p, q] + {FOUR_TAPS}");
    for (taps, channels) in [("x[n, c, i, j]", 64), (FOUR_TAPS, 8), (FOUR_TAPS, 19), (&beside_another, 64)] {
        let call = warp(taps, F32, channels);
        assert!(!call.plan().contains("staged"), "{}", call.plan());
        call.agrees_exactly();
    }
}

#[test]
fn taps_that_do_not_repay_a_plane_are_gathered() {
    let planar =
        "-> f32[N, C, P, P] { out[n, c, p, q] = sum(a in 0..2, b in 0..2 => x[n, c, at[p, q] + a, at[q, p] + b]); }";
    let channels_last =
        "-> f32[N, P, P, W] { out[n, p, q, c] = sum(a in 0..2, b in 0..2 => x[n, at[p, q] + a, at[q, p] + b, c]); }";
    for (rest, shape, side) in
        [(planar, [1, 32, 20, 20], 20), (planar, [16, 32, 20, 20], 8), (channels_last, [32, 8, 8, 8], 24)]
    {
        let source = format!("fn f(x: f32[N, C, H, W], at: i64[P, P]) {rest}");
        let call = case(&source).noise(F32, &shape, -1.0..1.0).noise(I64, &[side, side], -1.0..9.0);
        assert!(!call.plan().contains("staged"), "{}", call.plan());
        call.agrees_exactly();
    }
}

#[test]
fn an_option_does_not_stage_a_plane_that_has_no_room() {
    let source = "fn f(coarse: f32[C, H, W], fine: f32[C, U, V], at: i64[P, P], pool: bool) -> f32[C, P, P] {
        out[c, p, q] = if pool { max(i in 0..9, j in 0..9 => coarse[c, at[p, q] + i, at[q, p] + j]) }
            else { fine[c, at[p, q], at[q, p]] };
    }";
    let call = case(source).noise(F32, &[32, 8, 8], -1.0..1.0).noise(F32, &[32, 300, 300], -1.0..1.0);
    let call = call.noise(I64, &[16, 16], -1.0..9.0);
    check_staged(&call.option(gatherfuse::Arg::Bool(true)));
    let gathered = call.option(gatherfuse::Arg::Bool(false));
    assert!(gathered.call().plan().unwrap().workspace_bytes < 1 << 20);
    gathered.agrees_exactly();
}

#[test]
fn a_long_row_of_bins_is_buffered_in_pieces() {
    let source = "fn f(x: f32[C, L], at: i64[K], P: Size) -> f32[K, C, P] {
        out[k, c, p] = max(i in 0..at[k] => x[c, at[k] + p / 2 + i]);
    }";
    let call = case(source).with(features(F32, &[33, 300])).noise(I64, &[3], 1.0..6.0);
    check_staged(&call.option(gatherfuse::Arg::Sizes(vec![601])));
}

fn along_rows(body: &str, [channels, length]: [usize; 2], steps: usize) -> Case {
    let source = format!("fn f(x: f32[C, L], w: f32[C, 3], at: i64[K, 3]) -> f32[K, C, L] {{ {body} }}");
    let call = case(&source).noise(F32, &[channels, length], -1.0..1.0).noise(F32, &[channels, 3], 1.0..9.0);
    call.noise(I64, &[2, 3], steps as f64..steps as f64 + 2.0)
}

#[test]
fn a_short_loop_that_stays_a_loop_reads_its_own_tensor() {
    for body in [
        "out[k, c, p] = sum(j in 0..3 => w[c, j] * max(i in 0..at[k, j] => x[c, at[k, 0] + p + i]));",
        "out[k, c, p] = max(a in 0..3, b in 0..3, d in 0..3 =>
            w[c, (a + b * d) % 3] + max(i in 0..at[k, 1] => x[c, at[k, 0] + p + i + a + b + d]));",
    ] {
        along_rows(body, [8, 40], 1).agrees_exactly();
    }
}

#[test]
fn a_reduction_that_all_bins_share_is_not_run_for_each() {
    let body = "#[inline] let top[k, c] = max(i in 0..at[k, 0] => x[c, at[k, 1] / 9 + i]); out[k, c, p] = x[c, p] - top[k, c];";
    let [few, many] =
        [100, 1000].map(|length| cpu_operations(&along_rows(body, [32, length], length / 2).call()).unwrap());
    assert!(many < 25 * few, "{few} and {many}");
}

#[test]
fn an_empty_plane_is_not_walked() {
    let source = "fn f(x: f32[C, H, W], at: i64[K]) -> f32[K, C, 9] {
        out[k, c, p] = max(i in 0..at[k] => x[c, at[k] + p + i, at[k] + i]);
    }";
    let call = case(source).with(features(F32, &[8, 1 << 24, 0])).list(I64, &[2.0, 3.0]);
    assert!(cpu_operations(&call.call()).unwrap() < 1 << 20);
}

#[test]
fn neighbouring_gathers_share_a_load_up_to_every_edge() {
    for taps in [
        "x[c, y, u] - 2 * x[c, y, u + 1]",
        "x[c, y - 1, u - 2] + 2 * x[c, y - 1, u - 1] + 3 * x[c, y + 1, u + 1] + 4 * x[c, y + 1, u + 2]",
        "if y > 2 { x[c, 1, u] } else { x[c, 1, u + 1] }",
    ] {
        let source = format!(
            "fn f(x: f32[C, H, W], at: f32[2, P]) -> f32[C, P] {{
                out[c, p] = {{ let (y, u) = (floor(at[0, p]) as i64, floor(at[1, p]) as i64); {taps} }};
            }}"
        );
        let kernel = case(&source);
        assert!(kernel.kernel().dump(Emit::Loops, F32).unwrap().contains("even_lanes"), "{taps}");
        for (shape, range) in
            [([3, 20, 20], -1.0..21.0), ([3, 9, 9], 2.0..7.0), ([2, 3, 1], -1.0..2.0), ([2, 0, 4], 0.0..3.0)]
        {
            kernel.with(features(F32, &shape)).noise(F32, &[2, 203], range).agrees_exactly();
        }
    }
}

#[test]
fn a_last_chunk_may_have_fewer_channels_than_a_plane_of_the_others() {
    let kernel = case(
        "fn f(x: f32[C, H, W], at: i64[K, 2]) -> f32[K, C, 5] {
            let wave[c, y, u] = sin(x[c, y, u]);
            out[k, c, p] = max(i in 0..5, j in 0..6 => wave[c, at[k, 1] + p + i, at[k, 0] + j]);
        }",
    );
    for (channels, lanes) in [(96, 32), (95, 16)] {
        let call = kernel.noise(F32, &[channels, 16, 16], -1.0..1.0).noise(I64, &[40, 2], 1.0..5.0);
        // A channel takes a plane of `wave`, and 200 elements of `out`.
        let call = call.with_stage_limit(32 * 4 * (256 + 200));
        let plan = call.plan();
        assert!(plan.contains("for each chunk(C)") && plan.contains(&format!("for {lanes} channels")), "{plan}");
        check_staged(&call);
    }
}
