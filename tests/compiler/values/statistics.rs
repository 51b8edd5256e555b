//! The sums that a forward keeps, and the derivatives that start from there.

use gatherfuse::DType::{self, *};
use gatherfuse::{Arg, Emit};

use super::case::{Case, case};
use super::data::{are_close, exact};

fn of_rows(result: &str, body: &str, dtype: DType) -> Case {
    case(&format!("#[grad(x)] fn f<T: Float>(x: T[R, C], G: Size) -> T[{result}] {{ {body} }}"))
        .noise(dtype, &[5, 24], 0.5..1.5)
        .option(Arg::Sizes(vec![3]))
}

/// The outputs keep their bits, and the gradient its value.
#[track_caller]
fn keeps(count: usize, call: &Case) {
    let (forward, backward) = call.keeping();
    assert_eq!(forward.kernel().outputs().len(), 1 + count);
    assert_eq!(exact(&forward.call().run().unwrap()[0]), exact(&call.call().run().unwrap()[0]));
    forward.agrees();
    backward.agrees();
    assert!(are_close(&backward.interpret().unwrap()[0], &call.backward().interpret().unwrap()[0]));
}

const NORMALISED: &str = "let mean[r] = sum(c => x[r, c]) / C;
    out[r, c] = (x[r, c] - mean[r]) / sqrt(sum(d => (x[r, d] - mean[r]) * (x[r, d] - mean[r])));";

#[test]
fn a_mean_and_a_spread_in_the_type_that_they_are_computed_in() {
    for (dtype, wide) in [(F64, F64), (F32, F32), (BF16, F32)] {
        let call = of_rows("R, C", NORMALISED, dtype);
        keeps(2, &call);
        assert_eq!(call.keeping().0.call().output_shapes().unwrap()[1..], [(wide, vec![5]), (wide, vec![5])]);
    }
}

#[test]
fn groups_a_whole_tensor_and_a_softmax() {
    let groups = "let power[r, g in 0..G] = sum(d in 0..C / G => x[r, g * (C / G) + d] * x[r, g * (C / G) + d]);
                  out[r, c] = x[r, c] / power[r, c / (C / G)];";
    // As many groups as there are columns would be no smaller than `x`.
    assert!(of_rows("R, C", groups, F64).kernel().keeping().is_none());
    let groups = "let power[g in 0..G] = sum(r, d in 0..C / G => x[r, g * (C / G) + d] * x[r, g * (C / G) + d]);
                  out[r, c] = x[r, c] / power[c / (C / G)];";
    keeps(1, &of_rows("R, C", groups, F64));
    keeps(1, &of_rows("R, C", "out[r, c] = x[r, c] / sum(s, d => x[s, d]);", F64));
    let softmax =
        "let top[r] = max(c => x[r, c]); out[r, c] = exp(x[r, c] - top[r]) / sum(d => exp(x[r, d] - top[r]));";
    keeps(2, &of_rows("R, C", softmax, F64));
}

#[test]
fn a_sum_within_another_behind_an_inlined_let_or_written_twice() {
    let centred =
        "let m[r] = sum(c => x[r, c]); #[inline] let d[r, c] = x[r, c] - m[r]; out[r, c] = d[r, c] * d[r, c];";
    keeps(1, &of_rows("R, C", centred, F64));
    keeps(1, &of_rows("", "out = sum(r => log2(sum(c => exp(x[r, c]))));", F64));
    let twice = "out[r, c] = (x[r, c] - sum(d => x[r, d])) / sum(e => exp(x[r, e] - sum(f => x[r, f]) / C));";
    keeps(2, &of_rows("R, C", twice, F64));
}

#[test]
fn a_backward_takes_no_kept_sum_again_and_the_next_order_still_has_its_slope() {
    let call = of_rows("R", "out[r] = log2(sum(c => x[r, c]));", F64);
    keeps(1, &call);
    let (_, backward) = call.keeping();
    assert!(call.kernel().backward().unwrap().dump(Emit::Fusion, F64).unwrap().contains("sum("));
    assert!(!backward.kernel().dump(Emit::Fusion, F64).unwrap().contains("sum("));
    backward.backward().agrees();
    let [kept, plain] = [backward, call.backward()].map(|first| first.backward().interpret().unwrap());
    assert!(kept.len() == 2 && kept.iter().zip(&plain).all(|(a, b)| are_close(a, b)));
}

#[test]
fn what_is_large_or_may_not_be_needed_is_not_kept() {
    for (result, body) in [
        ("R", "out[r] = 2 * sum(c => x[r, c]);"),
        ("R, C", "out[r, c] = sqrt(sum(d => x[r, d] * x[r, c + d]));"),
        ("R, R", "out[r, s] = sqrt(sum(c => x[r, c] * x[s, c]));"),
        ("R", "out[r] = sqrt(sum(c in 0..3 => x[r, c]));"),
        ("R", "out[r] = if r > 3 { sqrt(sum(c => x[r, c])) } else { 0 };"),
        ("R", "let s[r] = sum(c => x[r, c]); out[r] = if G > 3 { sqrt(s[r]) } else { 0 };"),
        ("G", "let s[r] = sum(c => x[r, c]); out[g in 0..G] = sqrt(s[x[g, 0] as i64]) + sqrt(s[g]);"),
        ("G", "let s[r] = sum(c => x[r, c]); out[g in 0..G] = sqrt(s[g / 2]);"),
        ("", "let s[r] = sum(c => x[r, c]); out = sum(k in 0..if G > 3 { C } else { 0 }, r => sqrt(s[r] + k));"),
        ("R", "#[inline] let s[r] = sum(c => x[r, c]); out[r] = sqrt(s[r]);"),
        ("", "out = sum(g in 0..G => sqrt(sum(r, c => x[r, c] + g)));"),
        ("R", "out[r] = sqrt(sum(c in 0..r => x[r, c]));"),
        ("R", "out[r] = x[r, 0] / sum(c in 0..C => 1.0 + c);"),
    ] {
        assert!(of_rows(result, body, F64).kernel().keeping().is_none(), "{body}");
    }
}
