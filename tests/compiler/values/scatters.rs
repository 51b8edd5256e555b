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
