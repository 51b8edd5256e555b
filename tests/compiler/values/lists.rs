//! Lists of tensors and of numbers.

use gatherfuse::Arg;
use gatherfuse::DType::*;
use gatherfuse::ndarray::array;

use super::case::case;
use crate::backend::MANY_ROWS;

const PICK: &str = "#[grad(xs)] fn f<T: Float>(xs: [T[N[L]]; L], at: i64[K, 2]) -> T[K] {
    out[k] = xs[at[k, 0], at[k, 1]];
}";

#[test]
fn each_tensor_has_its_own_bounds() {
    let at = array![[0i64, 0], [0, 1], [1, 2], [1, 3], [2, 0], [-1, 0], [3, 0], [1, -1], [1, 2]];
    let picked = case(PICK).tensors([array![1.0], array![2.0, 3.0, 4.0], array![]]).with(at);
    picked.gives(&[&[1.0, 0.0, 4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 4.0]]);
    picked.backward_of_sum().gives(&[&[1.0], &[0.0, 0.0, 2.0], &[]]);
}

#[test]
fn a_narrow_gradient_is_summed_wide_for_each_tensor() {
    for ty in [F16, BF16, F32] {
        case(PICK).noises(ty, &[[5], [1], [9]]).noise(I64, &[40, 2], -1.0..6.0).backward().agrees_exactly();
    }
}

#[test]
fn a_size_of_each_tensor_may_be_read_and_ranged_over() {
    let kernel = case(
        "#[grad(xs)] fn f(xs: [f64[N[L], C]; L]) -> (mean: f64[L, C], rows: i64[L]) {
            mean[l, c] = sum(n in 0..N[l] => xs[l, n, c] * xs[l, n, c]) / N[l];
            rows[l] = N[l];
        }",
    );
    kernel.tensors([array![[1.0, 2.0]], array![[1.0, 0.0], [3.0, 2.0]]]).gives(&[&[1.0, 4.0, 5.0, 2.0], &[1.0, 2.0]]);
    kernel.noises(F64, &[[3, 5], [1, 5], [7, 5]]).differentiates();
}

#[test]
fn padding_a_list_reads_zeros_past_each_end() {
    let kernel = case(
        "#[grad(xs)] fn f<T: Float>(xs: [T[H[L], W[L]]; L], size: [PH, PW]) -> T[L, PH, PW] {
            out[l, y in 0..PH, x in 0..PW] = xs[l, y, x];
        }",
    );
    let small = kernel.tensors([array![[1.0, 2.0, 3.0]], array![[4.0], [5.0]]]).option(Arg::Sizes(vec![2, 2]));
    small.gives(&[&[1.0, 2.0, 0.0, 0.0, 4.0, 0.0, 5.0, 0.0]]);
    let wide = |ty| kernel.noises(ty, &[[2, 19], [5, 3], [1, 8]]).option(Arg::Sizes(vec![4, 13]));
    wide(F32).agrees_exactly();
    wide(F64).differentiates();
}

#[test]
fn numbers_read_as_zero_out_of_range() {
    let kernel = case(
        "fn f(a: [f32; L], b: [i64; L + 1], c: [bool; L]) -> f32[4] {
            out[i in 0..4] = if c[i] { a[i] } else { b[i] };
        }",
    );
    let lists = [
        vec![Arg::Float(0.5), Arg::Float(1.5)],
        vec![Arg::Int(7), Arg::Int(8), Arg::Int(9)],
        vec![Arg::Bool(true), Arg::Bool(false)],
    ];
    lists.into_iter().fold(kernel, |case, list| case.option(Arg::List(list))).gives(&[&[0.5, 8.0, 9.0, 0.0]]);
}

#[test]
fn taps_choose_their_tensor_by_data() {
    let kernel = case(
        "#[grad(xs)] fn f<T: Float>(xs: [T[C, H[L], W[L]]; L], level: i64[K], at: T[K, 2]) -> T[K, C, 2, 3] {
            out[k, c, p, q] = bilinear(xs[level[k], c], at[k, 0] + p * 0.7, at[k, 1] + q * 1.3);
        }",
    );
    let call = |ty, c, k| {
        let levels = kernel.noises(ty, &[[c, 9, 4], [c, 2, 11], [c, 0, 3], [c, 1, 1]]);
        levels.noise(I64, &[k], -1.5..5.0).noise(ty, &[k, 2], -2.0..9.0)
    };
    for channels in [1, 9, 37] {
        call(F64, channels, 30).differentiates();
    }
    for many in [call(F32, 37, MANY_ROWS), call(BF16, 5, 30)] {
        many.agrees();
        many.backward().agrees();
    }
}
