//! Interpolations that routines sum, and the gradients of their weights.

use gatherfuse::DType::{BF16, F32};
use gatherfuse::ndarray::{Array1, Array2, ArrayView2, s};
use gatherfuse::{Arg, Emit, View};
use gatherfuse_runtime::testing::{AddedPatches, Patches, Width, with_width};

use crate::values::case::{Case, case};
use crate::values::data::{exact, tensor};
use crate::widths::{check, check_both_ways};

fn warp(body: &str) -> Case {
    case(&format!(
        "use std::sampling;
         #[grad(x, at)]
         fn f<T: Float>(x: T[C, H, W], at: T[R, Q, 2]) -> T[C, R, Q] {{
            out[c in 0..C, r in 0..R, q in 0..Q] = {{
                let (y, z) = (at[r, q, 0], at[r, q, 1]);
                let (i, j, u, v) = (floor(y) as i64, floor(z) as i64, y - floor(y), z - floor(z));
                {body}
            }};
         }}"
    ))
}

const WARPS: [&str; 11] = [
    "linear_2d(x[c], y, z)",
    "if is_finite(y) && z > 0.5 { linear_2d(x[c], y, z) } else { y - y }",
    "if y > z { linear_2d(x[c], y, z) } else { 0 }",
    "z * linear_2d(x[c], y, z) + x[c, r, q]",
    "linear_2d(x[c + 1], y, z) - linear_2d(x[c], z, y)",
    "linear_2d(x[c], y + linear_2d(x[0], y, z), z)",
    "linear_1d(x[c, r], z)",
    "linear_3d(x, y - z + c, y, z)",
    "sum(k in 0..H => abs(linear_1d(x[c, k], z + k * y + c)))",
    "(1 - u) * (1 - v) * x[c, i, j] + (1 - u) * v * x[c, i, j + 1] + x[c, i + 1, j] * (u * (1 - v)) + u * v * x[c, i + 1, j + 1]",
    "0.25 * x[c, r, z as i64 - 2] + -y * x[c, r, z as i64 - 1]",
];

/// The calls that one dump has of routines, known by the size of their `Arguments`.
fn calls<Arguments>(kernel: &Case) -> usize {
    let dump = kernel.kernel().dump(Emit::Clif, F32).unwrap();
    dump.matches(&format!("explicit_slot {}", size_of::<Arguments>())).count()
}

#[test]
fn interpolations_and_their_gradients_call_routines() {
    let has_routines = Width::widest() != Width::Portable;
    for body in WARPS {
        assert_eq!(calls::<Patches<i64>>(&warp(body)) >= 2, has_routines, "{body}");
    }
    for body in [0, 1, 9].map(|number| WARPS[number]) {
        let backward = warp(body).noise(F32, &[3, 4, 5], 0.0..1.0).noise(F32, &[2, 9, 2], 0.0..1.0).backward();
        assert_eq!(calls::<Patches<i64>>(&backward) >= 2, has_routines, "{body}");
        assert_eq!(calls::<AddedPatches<i64>>(&backward) >= 1, has_routines, "{body}");
    }
}

#[test]
fn a_chain_of_interpolations_locates_and_sums_each_once() {
    let step = |at| format!("let z{} = z{at} + 0.1 * blend(x[r], z{at});", at + 1);
    let kernel = case(&format!(
        "fn blend(line[W], z) {{ (1 - z) * line[z as i64] + z * line[z as i64 + 1] }}
         fn f(x: f32[R, W], at: f32[R, Q]) -> f32[R, Q] {{ out[r, q] = {{ let z0 = at[r, q]; {} z12 }}; }}",
        String::from_iter((0..12).map(step))
    ));
    assert_eq!(calls::<Patches<i64>>(&kernel), if Width::widest() == Width::Portable { 0 } else { 2 * 12 });
    let call = kernel.noise(F32, &[2, 9], -1.0..1.0).noise(F32, &[2, 21], -1.0..9.0);
    check(&call);
    call.agrees_exactly();
}

#[test]
fn a_long_chain_of_sums_compiles() {
    let step = |at| format!("let z{} = z{at} + linear_2d(v, z{at} / 8, z{at}) * linear_1d(v[0], z{at});", at + 1);
    let kernel = case(&format!(
        "use std::sampling;
         fn f(v: f32[H, W], at: f32[Q]) -> f32[Q] {{ out[q] = {{ let z0 = at[q]; {} z30 }}; }}",
        String::from_iter((0..30).map(step))
    ));
    let call = kernel.with(Array2::from_elem([6, 20], 0.5f32)).list(F32, &[0.0, 4.0, -3.0]);
    let ends = call.call().run().unwrap().remove(0).into_array::<f32>().unwrap();
    assert_eq!(ends.as_slice().unwrap(), [7.5, 11.5, -3.0]);
}

#[test]
fn the_first_taps_of_a_longer_filter_are_no_patch() {
    assert_eq!(calls::<Patches<i64>>(&warp("sum(k in 0..4 => (y + k) * x[c, r, j + k])")), 0);
}

#[test]
fn patches_at_every_edge_and_in_tiles_of_any_length() {
    for body in WARPS {
        for (shape, points) in [
            ([3, 6, 7], [3, 37]),
            ([2, 1, 5], [1, 8]),
            ([2, 5, 1], [2, 12]),
            ([1, 2, 2], [2, 3]),
            ([3, 0, 4], [1, 21]),
            ([2, 4, 0], [1, 9]),
            ([2, 9, 8], [1, 1030]),
        ] {
            let reach = shape[1].max(shape[2]) as f64 + 2.0;
            let call = warp(body).noise(F32, &shape, -1.0..1.0).noise(F32, &[points[0], points[1], 2], -3.0..reach);
            check_both_ways(&call);
            call.agrees();
        }
    }
    let narrow = warp(WARPS[1]).noise(BF16, &[3, 6, 7], -1.0..1.0).noise(BF16, &[2, 20, 2], -2.0..8.0);
    check_both_ways(&narrow);
}

#[test]
fn the_gradient_of_a_place_sums_any_number_of_channels() {
    for channels in [0, 1, 5, 300] {
        let call = warp(WARPS[0]).noise(F32, &[channels, 40, 50], -1.0..1.0).noise(F32, &[1, 44, 2], -2.0..52.0);
        check(&call.backward());
        call.backward().agrees();
    }
}

#[test]
fn patches_are_added_for_any_number_of_channels() {
    for channels in [2, 5, 12, 19, 28, 32, 45] {
        let call = warp(WARPS[0]).noise(F32, &[channels, 7, 9], -1.0..1.0).noise(F32, &[2, 133, 2], -2.0..10.0);
        check(&call.backward());
        call.backward().agrees();
    }
}

#[test]
fn scatters_of_patches_as_users_write_them() {
    for (terms, has_routine) in [
        ("for k, c, q, a in 0..2 { out[0, c, 1, at[k, q, 0] as i64 + a] += g[k, c, q] * (at[k, q, 1] - a); }", true),
        (
            "for k in 0..K, c, q, a in 0..2 { out[k - 1, c, k, at[k, q, 0] as i64 - 3 + a] += (a + 0.3) * g[k, c, q]; }",
            true,
        ),
        (
            "for k in 0..K, c, q, a in 0..2 { out[0, c, at[k, q, 0] as i64 + a, k] += g[k, c, q] * (a + at[k, 0, 1]); }",
            true,
        ),
        ("for k, c, q, a in 0..2 { out[1, c, 0, at[k, q, 0] as i64 + a] += g[k, c, q] * g[0, c, 0] * (q + a); }", true),
        ("for k, c, q, a in 0..2 { out[1, c, 0, at[k, q, 0] as i64 + a] += sin(g[k, c, q]) * (q + a); }", true),
        ("for k, c, q, a in 0..2 { out[1, c, 0, at[k, q, 0] as i64 + a] += g[k, c, q / 2] * (q + a); }", true),
        ("for k, c, q, a in 0..2 { out[1, c, 0, at[k, q, 0] as i64 + a] += g[k, c, q + 5] * (q + a); }", true),
        (
            "for k, c, q, a in 0..2, b in 0..2, d in 0..2 { if at[k, q, 0] < 3 {
                out[at[k, q, 2] as i64 + a, c, at[k, q, 1] as i64 + b, at[k, q, 0] as i64 + d] +=
                    g[k, c, q] * (at[k, q, 1] + 4 * a + 2 * b + d);
            } }",
            true,
        ),
        ("for k, c, q, a in 0..2 { out[0, c, 1, at[k, q, 0] as i64 + a] += g[k, c, q] * (c + a); }", false),
        (
            "for k, c, q, a in 0..2 { if q > c { out[0, c, 1, at[k, q, 0] as i64 + a] += g[k, c, q] * (q + a); } }",
            false,
        ),
        (
            "for k, c, q, a in 0..2 { if q > a { out[0, c, 1, at[k, q, 0] as i64 + a] += g[k, c, q] * (q + a); } }",
            false,
        ),
    ] {
        let kernel =
            case(&format!("fn f(g: f32[K, C, Q], at: f32[K, Q, 3], L: Size) -> f32[L, C, L, L] {{ {terms} }}"));
        let is_expected = has_routine && Width::widest() != Width::Portable;
        assert_eq!(calls::<AddedPatches<i64>>(&kernel) > 0, is_expected, "{terms}");
        for (channels, side) in [(3, 6), (21, 7)] {
            let call = kernel.noise(F32, &[4, channels, 141], -1.0..1.0).noise(F32, &[4, 141, 3], -3.0..9.0);
            let call = call.option(Arg::Sizes(vec![side]));
            check(&call);
            call.agrees();
        }
    }
}

#[test]
fn patches_are_added_to_a_single_row_or_column() {
    let kernel = case(
        "fn f(g: f32[C, Q], at: f32[Q, 2], H: Size, W: Size) -> f32[C, H, W] {
            for c, q, a in 0..2, b in 0..2 {
                out[c, at[q, 0] as i64 + a - 1, at[q, 1] as i64 + b - 1] += g[c, q] * (at[q, 0] + a + 2 * b);
            }
        }",
    );
    for [height, width] in [[1, 60], [60, 1]] {
        let call = kernel.noise(F32, &[13, 141], -1.0..1.0).noise(F32, &[141, 2], -2.0..4.0);
        let call = call.option(Arg::Sizes(vec![height])).option(Arg::Sizes(vec![width]));
        assert!(call.plan().contains("a scatter, with vectors along c"), "{}", call.plan());
        check(&call);
        call.agrees();
    }
}

#[test]
fn places_and_elements_that_are_not_finite_or_are_far_off() {
    const FAR: f64 = (1u64 << 31) as f64;
    const PLACES: [f64; 12] =
        [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, -0.5, -1.0, 2.0, 2.5, FAR, -FAR, 2.0 * FAR, FAR - 128.0];
    let at = Vec::from_iter(PLACES.into_iter().flat_map(|y| PLACES.into_iter().flat_map(move |z| [y, z])));
    let odd = [1.0, f64::INFINITY, -0.0, 2.0, f64::NAN, -1.0, f64::NEG_INFINITY, -0.0, -0.0];
    for body in WARPS {
        for elements in [odd, [-0.0; 9], [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]] {
            check_both_ways(&warp(body).with(tensor(F32, &[1, 3, 3], &elements)).with(tensor(F32, &[1, 144, 2], &at)));
        }
    }
}

/// The outputs of a kernel that reads `x`, and of the gradient of its places, in each width.
#[track_caller]
fn in_each_width(x: ArrayView2<f32>, places: &[f32]) -> [String; 2] {
    let source = "use std::sampling;
        #[grad(at)] fn f(x: f32[H, W], at: f32[Q, 2], C: Size) -> f32[C, Q] {
            out[c, q] = linear_2d(x, at[q, 0], at[q, 1] + c);
        }
        fn g(x: f32[C, W], at: f32[Q, 2]) -> f32[Q] {
            out[q] = sum(c => at[q, 0] * x[c, at[q, 1] as i64]) - 2 * sum(c => at[q, 0] * x[c, at[q, 1] as i64 + 1]);
        }";
    let (kernels, at) =
        (gatherfuse::compile(source).unwrap(), ArrayView2::from_shape([places.len() / 2, 2], places).unwrap());
    [(0, vec![Arg::Sizes(vec![2])]), (1, vec![])].map(|(kernel, options)| {
        let args = || [View::from(x).into(), View::from(at).into()].into_iter().chain(options.clone());
        let expected = exact(&kernels[kernel].call(args()).interpreted().run().unwrap()[0]);
        for width in Width::available() {
            let found = exact(&with_width(kernels[kernel].call(args()), width).run().unwrap()[0]);
            assert_eq!(found, expected, "{:?} in {width:?}", x.strides());
        }
        expected
    })
}

#[test]
fn tensors_with_any_strides() {
    let places = Vec::from_iter((0..90).map(|at| (at * 37 % 41) as f32 / 4.0 - 1.75));
    let wide = Array2::from_shape_fn([6, 14], |(y, x)| (y * 14 + x) as f32);
    let views = [wide.slice(s![.., ..;2]), wide.slice(s![..;-1, ..7]), wide.slice(s![.., ..;-2]), wide.t()];
    for x in views {
        assert_eq!(in_each_width(x, &places), in_each_width(x.as_standard_layout().view(), &places));
    }
}

#[test]
fn a_plane_whose_offsets_pass_32_bits() {
    let (column, far) = (Array1::from(vec![1.0f32, 10.0]), (1u64 << 33) as f32);
    let x = column.broadcast([3 << 32, 2]).unwrap().reversed_axes();
    let places = [0.5, far, 1.0, 2.0 * far, 0.25, -1.0, 0.0, f32::NAN].repeat(3);
    let [sampled, _] = in_each_width(x, &places);
    assert!(sampled.contains("5.5"), "{sampled}");
}

#[test]
fn records_with_and_without_gaps() {
    let kernel = &gatherfuse::compile(
        "fn f(a: f32[N, 2], b: f32[N, 3]) -> f32[N, 2] { out[n, k] = a[n, 0] * b[n, 2] + a[n + 1, 1] * k + a[n, 2]; }",
    )
    .unwrap()[0];
    let all = Array2::from_shape_fn([41, 6], |(n, k)| (n * n + k) as f32);
    let (pairs, triples) = (all.slice(s![.., 1..3]).to_owned(), all.slice(s![.., 3..]).to_owned());
    let (planar, flat) = (pairs.t().as_standard_layout().into_owned(), Array1::from_iter((0..41).map(|n| n as f32)));
    let repeated = flat.slice(s![..;2]).insert_axis(gatherfuse::ndarray::Axis(1));
    for (a, b) in [
        (pairs.view(), triples.view()),
        (all.slice(s![.., 1..3]), all.slice(s![.., 3..])),
        (planar.t(), triples.slice(s![.., ..;-1])),
        (pairs.slice(s![.., ..;-1]), triples.view()),
        (repeated.broadcast([21, 2]).unwrap(), triples.slice(s![..21, ..])),
    ] {
        let call = || kernel.call([Arg::from(View::from(a)), View::from(b).into()]);
        assert_eq!(exact(&call().run().unwrap()[0]), exact(&call().interpreted().run().unwrap()[0]));
    }
}
