//! A row's interior has a loop that tests no border, and that changes no bit.

use gatherfuse::DType::{BF16, F32, F64};
use gatherfuse::{Arg, Emit};

use crate::values::case::{Case, case};

fn has_interior(call: &Case) -> bool {
    call.kernel().dump(Emit::Loops, F32).unwrap().contains("the interior of the row")
}

fn on_plane(result: &str, body: &str) -> Case {
    case(&format!(
        "fn reflect(i, size) {{ size - 1 - abs(size - 1 - abs(i)) }}
         #[grad(x)] fn f<T: Float>(x: T[H, W], by: Size, shift: i64) -> T[{result}] {{ out[i, j] = {body}; }}"
    ))
}

/// Rows of a few vectors, of one tile with a rest, and of several tiles.
fn each_size(kernel: &Case, check: impl Fn(Case)) {
    for (dtype, width, by) in [(F32, 17, 1), (F32, 43, 3), (F32, 40, 30), (F32, 1100, 7), (F64, 31, 2), (BF16, 37, 0)] {
        check(kernel.noise(dtype, &[5, width], -1.0..1.0).option(Arg::Sizes(vec![by])).option(Arg::Int(2)));
    }
}

#[test]
fn stencils_and_conditions_on_positions() {
    for body in [
        "x[i - 1, j] + x[i, j - by] + x[i, j + shift]",
        "if i > 0 && j >= by { x[i - 1, j - by] } else { 7 }",
        "(if j < by || i == 0 { -x[i, j + 1] } else { x[i, j - 1] }) * x[i, j + by]",
        // These hold at the centre and at both ends, or in every other vector.
        "if abs(j - W / 3) > by { x[i, j - 1] } else { x[i, 0] }",
        "if j % 8 < 4 { x[i, j + 1] } else { 0 }",
        "x[i, j + i] - x[i, j - 9 * i] + sum(k => x[k, j])",
    ] {
        let kernel = on_plane("H, W", body);
        assert!(has_interior(&kernel), "{body}");
        each_size(&kernel, |call| call.agrees_exactly());
    }
}

#[test]
fn the_backward_of_a_padding() {
    let kernel = on_plane("H + 2 * by, W + 2 * by", "x[reflect(i - by, H), reflect(j - by, W)]");
    each_size(&kernel, |call| {
        let backward = call.backward();
        assert!(has_interior(&backward) && !backward.kernel().dump(Emit::Loops, F32).unwrap().contains("cull"));
        backward.agrees();
    });
}

#[test]
fn shifts_that_wrap() {
    let kernel = on_plane("H, W", "x[i, j + shift] + x[i, j - shift]").noise(F32, &[2, 50], 1.0..2.0);
    for shift in [i64::MAX, i64::MIN, i64::MAX - 20, i64::MIN + 20, 1 << 62, 60] {
        kernel.option(Arg::Sizes(vec![0])).option(Arg::Int(shift)).agrees_exactly();
    }
}

#[test]
fn data_and_a_lone_test_get_none() {
    for body in ["x[i, j + by]", "if x[0, j] > 0 { x[i, j - 1] + x[i, j + 1] } else { 0 }"] {
        assert!(!has_interior(&on_plane("H, W", body)), "{body}");
    }
}
