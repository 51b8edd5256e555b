//! The routines of each width that this machine has give the bits of the portable loops.

use gatherfuse::DType::{BF16, F32, I64};
use gatherfuse::ndarray::{Array1, Array3, ArrayViewMut2};
use gatherfuse::{Arg, Emit, View};
use gatherfuse_runtime::testing::{Width, with_width};

use crate::values::case::{Case, case};
use crate::values::data::{exact, tensor};
use crate::values::kernels::{BICUBIC, POOL_1D, TRILINEAR};

#[track_caller]
pub fn check(call: &Case) {
    let bits = |width| Vec::from_iter(with_width(call.call(), width).run().unwrap().iter().map(exact));
    let portable = bits(Width::Portable);
    Width::available().for_each(|width| assert!(bits(width) == portable, "{} differs in {width:?}", call.kernel()));
}

#[track_caller]
pub fn check_both_ways(call: &Case) {
    check(call);
    check(&call.backward());
}

/// Whether it calls some just where the machine has them. Only a call's arguments are put on the stack.
fn calls_routines(kernel: &Case) -> bool {
    kernel.kernel().dump(Emit::Clif, F32).unwrap().contains("explicit_slot") == (Width::widest() != Width::Portable)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_tests_have_every_width_of_the_machine() {
    let expected = 1 + usize::from(is_x86_feature_detected!("avx2")) + usize::from(is_x86_feature_detected!("avx512f"));
    assert_eq!(Width::available().count(), expected);
}

#[test]
fn taps_along_one_two_and_three_axes() {
    for (shape, size) in
        [([2, 35, 9, 11], [14, 19]), ([1, 32, 40, 37], [5, 3]), ([1, 8, 3, 300], [2, 270]), ([1, 33, 1, 4], [1, 5])]
    {
        for dtype in [F32, BF16] {
            check_both_ways(&case(BICUBIC).noise(dtype, &shape, -1.0..1.0).option(Arg::Sizes(size.into())));
        }
    }
    check_both_ways(&case(TRILINEAR).noise(F32, &[40, 4, 5, 6], -1.0..1.0).noise(F32, &[30, 3], -2.0..6.0));
    // Bins of 1, 2, 3, 4, 7 and 200 taps, whose means divide by powers of two and by others.
    let segments = [0, 5, 1, 10, -3, 15, 9, 20, 30, 35, 50, 1000, 0, 0].map(f64::from);
    let pool = case(POOL_1D).noise(F32, &[45, 1100], -1.0..1.0).with(tensor(I64, &[7, 2], &segments));
    check_both_ways(&pool.option(Arg::Sizes(vec![5])));
}

#[test]
fn a_gradient_that_is_too_large_for_the_caches_at_any_alignment() {
    let kernel = &gatherfuse::compile(
        "fn f(g: f32[K, C, P], at: i64[K], L: Size) -> f32[C, L] {
            for k, c, p, i in 0..at[k] % 3 + 1 { out[c, at[k] + p + i] += g[k, c, p] * 0.3; }
        }",
    )
    .unwrap()[0];
    let (channels, length) = (64, 66_000);
    let terms = Array3::from_shape_fn([3, channels, 9000], |(k, c, p)| (k + 3 * c + p % 101) as f32);
    let starts = Array1::from(vec![-2, 7000, 57_001i64]);
    let call =
        || kernel.call([View::from(terms.view()).into(), View::from(starts.view()).into(), Arg::Sizes(vec![length])]);
    assert!(call().explain().unwrap().contains(" taps `out`"), "{}", call().explain().unwrap());
    let expected = with_width(call(), Width::Portable).run().unwrap().remove(0).into_array::<f32>().unwrap();
    let mut memory = vec![f32::NAN; channels * length + 32];
    let aligned = memory.as_ptr().align_offset(64);
    for start in [0, 1, 4, 12].map(|shift| aligned + shift) {
        memory.fill(f32::NAN);
        let (before, rest) = memory.split_at_mut(start);
        let (output, after) = rest.split_at_mut(channels * length);
        call().run_into([ArrayViewMut2::from_shape([channels, length], output).unwrap()]).unwrap();
        assert!(output == expected.as_slice().unwrap() && before.iter().chain(&*after).all(|it| it.is_nan()));
    }
}

#[test]
fn every_bf16_is_widened_and_rounded_alike() {
    let kernel = case(
        "#[grad(x)] fn f(x: bf16[C, L], w: f32[K]) -> bf16[K, C, L] {
            out[k, c, p in 0..L] = sum(i in 0..w[k] as i64 + 1 => w[k] * x[c, p + i]);
        }",
    );
    let all = Vec::from_iter((0..1 << 16).map(|bits: u32| f64::from(f32::from_bits(bits << 16))));
    let call = kernel.with(tensor(BF16, &[32, 2048], &all)).list(F32, &[0.5, 0.998046875, 0.750001, 1.5]);
    assert!(call.plan().contains(" taps `x`"), "{}", call.plan());
    check_both_ways(&call);
}

#[test]
fn what_follows_a_sum_of_taps() {
    for rest in ["/ d[k]", "/ d[p % 9]", "* d[k] + d[c % 9]"] {
        let source = format!(
            "fn f(x: f32[C, L], at: i64[K], d: f32[K]) -> f32[K, C, 9] {{
                out[k, c, p] = sum(i in 0..at[k] => 0.3 * x[c, at[k] + p + i]) {rest};
            }}"
        );
        let divisors = [4.0, 3.0, 0.0, -0.5, 2f64.powi(127), 2f64.powi(-127), 2f64.powi(-149), f64::INFINITY, f64::NAN];
        let call = case(&source).noise(F32, &[32, 20], -1.0..1.0).noise(I64, &[9], 1.0..6.0).list(F32, &divisors);
        assert!(call.plan().contains(" taps `x`"), "{}", call.plan());
        check(&call);
    }
}

#[test]
fn contractions_and_weighted_rows() {
    let product = case(
        "#[grad(a, b)] fn f(a: f32[M, K], b: f32[K, N]) -> f32[M, N] { out[m, n] = sum(k => a[m, k] * b[k, n]); }",
    );
    for [m, k, n] in [[7, 32, 32], [40, 300, 77], [5, 31, 64]] {
        check_both_ways(&product.noise(F32, &[m, k], -1.0..1.0).noise(F32, &[k, n], -1.0..1.0));
    }
    let rows = case(
        "fn f(w: f32[R, K], x: f32[B, K, N], at: i64[R]) -> f32[R, N] { out[r, n] = sum(k => x[at[r], k, n] * w[r + 1, k]); }",
    );
    let call = rows.noise(F32, &[9, 150], -1.0..1.0).noise(F32, &[3, 150, 70], -1.0..1.0).noise(I64, &[9], -2.0..5.0);
    check(&call);
    call.agrees_exactly();
    assert!(calls_routines(&product) && calls_routines(&rows));
}

fn filter(body: &str) -> Case {
    case(&format!(
        "#[grad(x)] fn f(x: f32[H, W], w: f32[K], at: i64[H], shift: i64) -> f32[H, W] {{ out[y, i] = {body}; }}"
    ))
}

const STENCILS: [&str; 7] = [
    "sum(k => w[k] * x[y, i + k - shift])",
    "sum(k => x[y + k - shift, i] * w[k])",
    "sum(k in 0..K => x[y - k, i - 2 * k + shift])",
    "sum(j in 0..K, k => (w[j] - w[k]) * x[y + j - 2, i + k - shift])",
    "sum(k in 0..at[y] => w[k] * x[at[y + k], i])",
    "sum(k => if k != y { w[k] * x[y, i + k] } else { 0 })",
    "sum(k => if i + k < W - 9 { w[k] * x[y, i + k - shift] } else { 0 })",
];

#[test]
fn stencils_and_rows_that_data_chooses() {
    for body in STENCILS {
        let kernel = filter(body);
        assert!(calls_routines(&kernel), "{body}");
        for [width, taps] in [[31, 3], [32, 0], [33, 5], [77, 11], [70, 12], [1030, 4], [64, 129]] {
            let call = kernel.noise(F32, &[5, width], -1.0..1.0).noise(F32, &[taps], -1.0..1.0);
            let call = call.noise(I64, &[5], -1.0..7.0).option(Arg::Int(2));
            check_both_ways(&call);
            if taps < 12 {
                call.agrees_exactly();
            }
        }
    }
}

#[test]
fn stencils_whose_weights_or_shifts_are_extreme() {
    for body in STENCILS {
        let image = filter(body).noise(F32, &[4, 70], 0.5..1.0);
        let call = |weights: &[f64], shift| image.list(F32, weights).noise(I64, &[4], 0.0..5.0).option(Arg::Int(shift));
        for call in [call(&[1.0, 2.0, f64::INFINITY], 1), call(&[-0.0, -0.0], 1), call(&[f64::NEG_INFINITY], 80)] {
            check_both_ways(&call);
        }
        for shift in [69, -69, 1 << 40, i64::MAX, i64::MIN, i64::MAX - 30, i64::MIN + 30] {
            check_both_ways(&call(&[1.0, 2.0, 3.0], shift));
        }
    }
}

#[test]
fn siblings_that_read_different_tensors() {
    let kernel = case(
        "fn f(p: f32[H, W], q: f32[H, W], w: f32[K]) -> f32[H, W] {
            out[y, i] = sum(k => w[k] * p[y, i + k]) * sum(k => w[k] * q[y, i - k]);
        }",
    );
    assert!(calls_routines(&kernel));
    check(&kernel.noise(F32, &[3, 50], -1.0..1.0).noise(F32, &[3, 50], -1.0..1.0).noise(F32, &[5], -1.0..1.0));
}

fn sampler(body: &str) -> Case {
    case(&format!(
        "fn tap(x, a) {{ (floor(x) as i64 + a, if a == 0 {{ 1 - (x - floor(x)) }} else {{ x - floor(x) }}) }}
         fn f(x: f32[H, W, D], at: f32[Q, L, P, 2], w: f32[Q, L, P]) -> f32[Q, D] {{
            out[q, d] = sum(l in 0..L, p in 0..P => {{
                let (y, z, u) = (at[q, l, p, 0], at[q, l, p, 1], w[q, l, p]);
                let (i, j) = (y as i64, z as i64);
                let blend = sum(a in 0..2, b in 0..2 => {{
                    let (row, down) = tap(y, a);
                    let (column, across) = tap(z, b);
                    down * across * x[row, column, d]
                }});
                {body}
            }});
         }}"
    ))
}

const NESTS: [&str; 7] = [
    "blend",
    "u * blend",
    "if u > 0 { blend } else { u - u }",
    "if is_finite(y) { u * blend } else { y }",
    "if y < 3 { u * (if z < 3 { y * x[i, j, d] } else { 0 }) } else { 0 }",
    "u * (y * x[i, j, d] + z * x[i, j + 1, d + 1]) + z * (x[i + 1, j, d - i] + x[j, i, d])",
    "if d >= j { u * (x[i, 0, d - j] + y * x[i, 1, d - j] + x[i, 2, d - j]) } else { 0 }",
];

#[test]
fn nested_sums_with_weights_on_any_level() {
    for body in NESTS {
        let kernel = sampler(body);
        assert!(calls_routines(&kernel), "{body}");
        for [channels, levels, points] in [[32, 3, 4], [71, 1, 5], [31, 2, 2], [64, 0, 3], [33, 2, 0], [32, 3, 11]] {
            let call = kernel.noise(F32, &[5, 6, channels], -1.0..1.0).noise(F32, &[3, levels, points, 2], -2.0..7.0);
            let call = call.noise(F32, &[3, levels, points], -1.0..1.0);
            check(&call);
            call.agrees_exactly();
        }
    }
}

#[test]
fn nested_sums_whose_weights_or_places_are_not_finite() {
    const ODD: [f64; 6] = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -0.0, 1e30, 2.5];
    // Each query has two points, of which the second is ordinary.
    let each = || ODD.into_iter().flat_map(|y| ODD.into_iter().flat_map(move |z| ODD.map(|u| [y, z, u])));
    let at = Vec::from_iter(each().flat_map(|[y, z, _]| [y, z, 1.5, 0.25]));
    let weights = Vec::from_iter(each().flat_map(|[.., u]| [u, 1.0]));
    for body in NESTS {
        let call = sampler(body).noise(F32, &[5, 6, 64], 0.5..1.0).with(tensor(F32, &[216, 1, 2, 2], &at));
        check(&call.with(tensor(F32, &[216, 1, 2], &weights)));
    }
}

#[test]
fn the_functions_of_an_f32() {
    let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN, 1.0, -1.0];
    let all = Vec::from_iter(special.into_iter().chain((0..=u32::MAX).step_by(4093).map(f32::from_bits)));
    for function in ["exp", "log2", "sin", "cos", "atan"] {
        let kernel = case(&format!("fn f(x: f32[N]) -> f32[N] {{ out[i] = {function}(x[i]); }}"));
        assert!(calls_routines(&kernel), "{function}");
        for length in [31, 35, all.len()] {
            // Threads decide which tiles are long enough for a routine, so even a NaN must have the same bits.
            let call = kernel.with(Array1::from(all[..length].to_vec()));
            let results = |width| with_width(call.call(), width).run().unwrap().remove(0).into_array::<f32>().unwrap();
            let portable = results(Width::Portable);
            for width in Width::available() {
                let differs = results(width).iter().zip(&portable).position(|(a, b)| a.to_bits() != b.to_bits());
                assert_eq!(differs.map(|at| all[at].to_bits()), None, "{function} in {width:?}");
            }
        }
    }
    let nested = case(
        "#[grad(x)] fn f(x: f32[R, C]) -> f32[C] {
            out[c] = sum(r => exp(sin(x[r, c]) * x[r, c + 1]) + if x[r, c] > 0 { cos(x[r, c]) } else { 0 });
        }",
    );
    [[3, 33], [130, 70], [2, 1030]].iter().for_each(|shape| check_both_ways(&nested.noise(F32, shape, -2.0..2.0)));
}
