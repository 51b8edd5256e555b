//! Stages that are too large to store whole. Here the limit is made small.

use gatherfuse::DType::*;

use super::case::{Case, case};

fn limited(body: &str) -> Case {
    let kernel = case(&format!("#[grad(x, w)] fn f(x: f64[P, C], w: f64[C, C]) -> f64[P, C] {{ {body} }}"));
    kernel.noise(F64, &[53, 18], -1.0..1.0).noise(F64, &[18, 18], -0.4..0.4).with_stage_limit(6000)
}

const HIDDEN: &str = "let h[p, j] = tanh(sum(c => x[p, c] * w[c, j]));";

#[test]
fn readers_are_cut_along_with_a_stage_or_take_totals_over_its_chunks() {
    let attention = "let score[i, j] = sum(c => x[i, c] * x[j, c] * w[c, 0]); let top[i] = max(j => score[i, j]);
        let e[i, j] = exp(score[i, j] - top[i]); let scale[i] = 1 / sum(j => e[i, j]);
        out[i, c] = sum(j => e[i, j] * scale[i] * x[j, c]);";
    for body in [
        &format!("{HIDDEN} out[p, c] = sum(j => h[p, j] * w[j, c]) + p;"),
        &format!("{HIDDEN} let top[c] = max(p => sum(j => h[p, j] * w[j, c])); out[p, c] = x[p, c] * top[c];"),
        &format!("{HIDDEN} for p, c {{ out[(9 * x[p, 0]) as i64, c] += sum(j => h[p, j] * w[j, c]); }}"),
        "out[p, c] = prod(j in 0..c => 1 + x[p, j] * w[j, 0]);",
        attention,
    ] {
        let call = limited(body);
        assert!(call.plan().contains("for each chunk("), "{}", call.plan());
        call.differentiates();
    }
}

#[test]
fn a_stage_that_is_read_anywhere_stays_whole() {
    let call = limited(&format!("{HIDDEN} out[p, c] = sum(j => h[P - 1 - p, C - 1 - j] * h[j, c]);"));
    assert!(!call.plan().contains("chunk"), "{}", call.plan());
    call.differentiates();
}

#[test]
fn a_last_chunk_may_be_shorter_than_a_block_of_lanes() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[R, C]) -> f64[R, C] {
            let wave[r, c] = sin(x[r, c]);
            out[r, c] = sum(d in 0..C => if d + c < C { wave[r, d / 2] } else { 0 });
        }",
    );
    // A position of a chunk takes 128 bytes.
    for length in [4, 8, 16] {
        let call = kernel.noise(F64, &[3 * length - 1, 8], -1.0..1.0).with_stage_limit(128 * length);
        let plan = call.plan();
        assert!(plan.contains("for each chunk(R)") && plan.contains("r passes through"), "{plan}");
        assert!(!plan.contains(&format!(", {length} at a time")), "{plan}");
        call.differentiates();
    }
}
