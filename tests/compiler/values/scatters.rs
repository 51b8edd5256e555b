//! `for` statements, which add to positions that data may choose.

use gatherfuse::Arg;
use gatherfuse::DType::*;

use super::case::case;

#[test]
fn a_scatter_starts_as_zeros_and_drops_what_is_out_of_range() {
    let kernel = case("fn f<T: Float>(x: T[K], cell: i64[K], N: Size) -> T[N] { for k { out[cell[k]] += x[k]; } }");
    for ty in [F16, BF16, F32, F64] {
        let call = kernel.list(ty, &[1.0, 2.0, 4.0, 8.0, 16.0]).list(I64, &[2.0, 0.0, 2.0, -1.0, 4.0]);
        call.option(Arg::Sizes(vec![4])).gives(&[&[2.0, 0.0, 5.0, 0.0]]);
        call.option(Arg::Sizes(vec![0])).gives(&[&[]]);
    }
    kernel.list(F32, &[]).list(I64, &[]).option(Arg::Sizes(vec![2])).gives(&[&[0.0, 0.0]]);
}

#[test]
fn steps_nest_and_several_loops_fill_one_target() {
    let kernel = case(
        "fn f(x: f32[K], ends: i64[R + 1]) -> (signed: f32[R, 2], total: f32[]) {
            for r in 0..R {
                for k in ends[r]..ends[r + 1] {
                    let size = abs(x[k]);
                    if x[k] < 0 { signed[r, 0] += size; } else if size < 9 { signed[r, 1] += size; }
                }
            }
            for r { signed[r, 1] += 100; }
            for k { total += x[k]; }
        }",
    );
    let call = kernel.list(F32, &[1.0, -2.0, 4.0, 16.0, -8.0]).list(I64, &[0.0, 3.0, 5.0]);
    call.gives(&[&[2.0, 105.0, 8.0, 100.0], &[11.0]]);
}

#[test]
fn a_let_that_is_filled_can_be_read_afterwards() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[K], cell: i64[K]) -> (mean: f64[3], count: i64[3]) {
            let total: [3];
            let hits: [3];
            for k { total[cell[k]] += x[k]; hits[cell[k]] += 1; }
            mean[n] = total[n] / max(hits[n], 1);
            count[n] = hits[n] as i64;
        }",
    );
    let call = kernel.list(F64, &[1.0, 2.0, 4.0]).list(I64, &[2.0, 0.0, 2.0]);
    call.gives(&[&[2.0, 0.0, 2.5], &[1.0, 0.0, 2.0]]);
    call.differentiates();
}

#[test]
fn gradients_reach_the_values_the_weights_and_the_coordinates() {
    let kernel = case(
        "#[grad(x, weight, at)] fn f(x: f64[C, K], weight: f64[K], at: f64[K], N: Size) -> f64[C, N] {
            let total: [C + 1, N];
            for c in 0..=C, k, tap in 0..2 {
                let (cell, share) = linear_tap(at[k], N, tap);
                total[c, cell] += share * exp(weight[k]) * if c < C { x[c, k] } else { 1 };
            }
            out[c, n] = total[c, n] / (total[C, n] + 0.1);
        }",
    );
    let call = kernel.noise(F64, &[5, 40], -1.0..1.0).noise(F64, &[40], -1.0..1.0).noise(F64, &[40], 0.0..8.0);
    call.option(Arg::Sizes(vec![9])).differentiates();
}

#[test]
fn many_terms_on_one_cell_stay_accurate() {
    let kernel = case(
        "fn f(x: f32[K], cell: i64[1]) -> f32[1] { let t: [5000]; for k { t[cell[0] * k] += x[k]; } out[i] = t[i + 0]; }",
    );
    kernel.noise(F32, &[30_000], 0.1..0.1).list(I64, &[0.0]).is_near_when_fused(3000.0);
}

#[test]
fn extremes_leave_zero_only_where_nothing_lands() {
    let kernel = case(
        "fn f<T: Float>(x: T[K], cell: i64[K]) -> (most: T[5], least: T[5]) {
            for k { most[cell[k]] max= x[k]; least[cell[k]] min= x[k]; }
        }",
    );
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    for ty in [F16, F32, F64] {
        let call = kernel.list(ty, &[-1.0, -2.0, 3.0, 4.0, -inf, nan, 1.0, 9.0]);
        let call = call.list(I64, &[0.0, 0.0, 1.0, 1.0, 3.0, 4.0, 4.0, 5.0]);
        call.gives(&[&[-1.0, 4.0, 0.0, -inf, nan], &[-2.0, 3.0, 0.0, -inf, nan]]);
    }
}

#[test]
fn tied_extremes_share_the_gradient() {
    let kernel = case("#[grad(x)] fn f(x: f32[K], cell: i64[K]) -> f32[3] { for k { out[cell[k]] max= x[k]; } }");
    let call = kernel.list(F32, &[2.0, 1.0, 2.0, -3.0, 7.0]).list(I64, &[0.0, 0.0, 0.0, 2.0, 3.0]);
    call.backward_of_sum().gives(&[&[0.5, 0.0, 0.5, 1.0, 0.0]]);
}

#[test]
fn extremes_take_channels_guards_ragged_rows_and_sums() {
    for body in [
        "for k, c { if x[k, c] < 0.5 { out[cell[k], c] max= x[k, c] * w[c, 0]; } }",
        "for k, c { out[cell[k], c] min= sum(d => x[k, d] * w[d, c]); }",
        "for k, c, j in 0..cell[k] { out[j, c] max= sin(x[k, c] + j); }",
        "let top: [7]; for k { top[cell[k]] max= x[k, 0]; } out[n, c] = exp(w[c, 1] - top[n]);",
    ] {
        let kernel =
            case(&format!("#[grad(x)] fn f(x: f64[K, C], w: f64[C, C], cell: i64[K]) -> f64[7, C] {{ {body} }}"));
        let call = kernel.noise(F64, &[40, 11], -1.0..1.0).noise(F64, &[11, 11], -1.0..1.0);
        call.noise(I64, &[40], -2.0..6.0).differentiates();
    }
}

/// The first is summed in copies, and the others in parts.
#[test]
fn a_scatter_with_no_plain_axis_has_the_same_bits_on_any_threads() {
    for (ty, operator, terms, cells) in [(F64, "+=", 50_000, 9), (F32, "max=", 4000, 40_000), (F16, "+=", 900, 40_000)]
    {
        let kernel = case(&format!(
            "fn f<T: Float>(x: T[K], cell: i64[K], N: Size) -> T[N] {{ for k {{ out[cell[k]] {operator} x[k]; }} }}"
        ));
        let call = kernel.noise(ty, &[terms], -1.0..1.0).noise(I64, &[terms], -2.0..cells as f64 + 2.0);
        call.option(Arg::Sizes(vec![cells])).agrees();
    }
}
