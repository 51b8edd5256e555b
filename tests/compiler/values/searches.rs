//! What a forward keeps of its searches, and the derivatives that start from there.

use gatherfuse::DType::*;
use gatherfuse::{Emit, ParamKind};

use super::case::{Case, case};
use super::data::{floats, tensor};

const NAN: f64 = f64::NAN;

fn of_rows(result: &str, body: &str) -> Case {
    case(&format!("#[grad(x)] fn f(x: f64[R, C], at: i64[R]) -> f64[{result}] {{ {body} }}"))
}

/// The gradient is the same, from so many kept tensors and no search.
#[track_caller]
fn keeps(count: usize, result: &str, body: &str) -> Case {
    let call = of_rows(result, body).noise(F64, &[11, 9], -1.0..1.0).noise(I64, &[11], -1.0..12.0);
    let (forward, backward) = call.keeping();
    assert_eq!(forward.kernel().outputs().len(), 1 + count);
    assert_eq!(floats(&forward.interpret().unwrap()[0]), floats(&call.interpret().unwrap()[0]));
    forward.agrees();
    backward.gives(&[&floats(&call.backward().interpret().unwrap()[0])]);
    let graph = backward.kernel().dump(Emit::Graph, F64).unwrap();
    assert!(!graph.contains("argmax(") && !graph.contains("argmin("), "{graph}");
    backward
}

fn reads_x(backward: &Case) -> bool {
    matches!(backward.kernel().params()[1].kind, ParamKind::Tensor { is_read: true, .. })
}

#[test]
fn the_position_of_an_extreme() {
    keeps(1, "R", "out[r] = min(c => x[r, c] * x[at[r], c]);").differentiates();
    keeps(1, "", "out = sum(r => max(c => 2 * x[r, c]));").differentiates();
    keeps(1, "R", "let best[r] = argmax(c => x[r, c]); out[r] = 3 * x[r, best[r] + 1];").differentiates();
    keeps(1, "R", "for r { out[at[r]] += max(c in 0..at[r] => x[r, c]); }").differentiates();
    keeps(2, "", "out = 2 * max(r, c => x[r, c]);").differentiates();
}

#[test]
fn the_offset_of_a_selection_frees_its_input() {
    let window =
        "let cell[r in 0..R, i in 0..at[r], j in 0..5] = if x[r + i, j + 6] > 0.25 { x[r + i, j + 6] } else { 0.25 };
                  out[r] = max(i, j => cell[r, i, j]);";
    assert!(!reads_x(&keeps(1, "R", window)));
    assert!(!reads_x(&keeps(1, "R", "out[r] = if at[r] > 3 { min(c => x[at[r], c]) } else { 7 };")));
    assert!(reads_x(&keeps(1, "R", "out[r] = max(c => x[r, c] * x[r, c]);")));
}

#[test]
fn ties_nan_and_a_branch_that_is_not_taken() {
    let rows = [1.0, 5.0, 5.0, 0.0, 0.0, 1.0, NAN, 9.0, NAN, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    let call = of_rows("R", "out[r] = if at[r] > 0 { 2 * max(c => x[r, c]) } else { 0 };");
    let (forward, _) = call.with(tensor(F64, &[3, 5], &rows)).list(I64, &[1.0, 1.0, 0.0]).keeping();
    forward.gives(&[&[10.0, NAN, 0.0], &[1.0, 1.0, -1.0]]);
}

#[test]
fn what_is_large_or_saves_nothing_is_not_kept() {
    for (result, body) in [
        ("R", "out[r] = sum(c => x[r, c]);"),
        ("R", "out[r] = 2 * max(c in 0..3 => x[r, c]);"),
        ("R", "out[r] = x[r, 0] + detach(max(c => x[r, c]));"),
        ("R", "out[r] = sum(s in 0..R => max(c => x[r, c] - x[s, c]));"),
    ] {
        assert!(of_rows(result, body).kernel().keeping().is_none(), "{body}");
    }
}

#[test]
fn a_search_in_a_range_that_ends_below_zero_is_not_kept() {
    let call = of_rows("C", "out[c] = x[0, c] + sum(i in 0..(-1) % 4 => x[argmax(j in 0..5 => x[i + j, c]), c]);");
    assert!(call.kernel().keeping().is_none());
    call.noise(F64, &[3, 4], -1.0..1.0).noise(I64, &[3], 0.0..1.0).differentiates();
}
