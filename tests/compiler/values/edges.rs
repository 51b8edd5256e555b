//! Reads that run past the end of a row find zeros there, whatever the next row holds.

use gatherfuse::Arg;
use gatherfuse::DType::*;

use super::case::case;
use super::data::{noise, tensor};

#[test]
fn the_next_row_is_not_seen() {
    for body in ["x[1, i + shift] - x[y, i - 1]", "sum(k in 0..K => x[1, i + k + shift] * x[y - 1, i - k])"] {
        let kernel =
            case(&format!("fn f<T: Float>(x: T[H, W], K: Size, shift: i64) -> T[H, 2 * W] {{ out[y, i] = {body}; }}"));
        for (dtype, width) in [(F32, 5), (F32, 40), (F16, 37), (F64, 19)] {
            let rows = [vec![f64::NAN; width], noise(0).take(width).collect(), vec![f64::INFINITY; width]].concat();
            let call = kernel.with(tensor(dtype, &[3, width], &rows)).option(Arg::Sizes(vec![3]));
            for shift in [-33, -3, 2, 1 << 62, i64::MAX - 9, i64::MIN + 2] {
                call.option(Arg::Int(shift)).agrees_exactly();
            }
        }
    }
}

#[test]
fn rows_of_conditions_and_of_bytes() {
    let kernel = case(
        "fn f<E: Element>(on: bool[H, W], x: E[H, W], shift: i64) -> Wide<E>[H, W] {
            out[y, i] = if on[y, i] && !on[y - 1, i + shift] { x[y, i - shift] * 0.5 } else { x[y + 1, i] - 1.5 };
        }",
    );
    for (dtype, width) in [(U8, 3), (U8, 43), (Bool, 21), (F32, 64), (F64, 9), (I16, 12)] {
        let on = tensor(Bool, &[4, width], &Vec::from_iter(noise(1).map(f64::round).take(4 * width)));
        let call = kernel.with(on).noise(dtype, &[4, width], 0.0..255.0);
        [0, 1, -6].into_iter().for_each(|shift| call.option(Arg::Int(shift)).agrees_exactly());
    }
}

#[test]
fn gathers_of_narrow_elements() {
    let kernel = case(
        "fn f<E: Element>(x: E[C, W], at: i64[N]) -> Wide<E>[C, N] { out[c, n] = x[c, at[n]] * 0.5 + x[c, 2 * n]; }",
    );
    for dtype in [U8, I8, U16, I16, F16, BF16] {
        kernel.noise(dtype, &[3, 30], -4e4..6e4).noise(I64, &[21], -3.0..33.0).agrees_exactly();
        kernel.noise(dtype, &[3, 30], -120.0..250.0).noise(I64, &[21], -3.0..33.0).agrees_exactly();
    }
}
