//! The axes that stored values get.

use gatherfuse::Arg;
use gatherfuse::DType::F32;

use crate::values::case::case;

#[test]
fn a_stage_keeps_only_the_axes_that_it_depends_on() {
    let kernel = case(
        "fn f(x: f32[H, W], K: Size) -> f32[H, W] {
            #[store] let total[k in 0..K, y, i in 0..W] = sum(j => x[y, j]);
            out[y, i] = total[i % 3, y - 1, i + 2] + x[y, i];
        }",
    );
    let call = |copies| kernel.noise(F32, &[4, 9], -1.0..1.0).option(Arg::Sizes(vec![copies]));
    assert!(call(2).plan().contains(": total[H]"), "{}", call(2).plan());
    // An empty stage costs nothing as it is.
    assert!(call(0).plan().contains(": total[K, H, W]"), "{}", call(0).plan());
    [0, 2, 3].into_iter().for_each(|copies| call(copies).agrees_exactly());
}

#[test]
fn the_gradient_of_a_stencils_weights_is_summed_along_rows() {
    let kernel = case(
        "#[grad(w)] fn f(x: f32[C, H, W], w: f32[C, K, K]) -> f32[C, H, W] {
            out[c, y, z] = sum(i, j => w[c, i, j] * x[c, y + i - K / 2, z + j - K / 2]);
        }",
    );
    let backward = kernel.noise(F32, &[2, 70, 66], -1.0..1.0).noise(F32, &[2, 3, 3], -1.0..1.0).backward();
    assert!(backward.plan().contains("[C, K, K, W]"), "{}", backward.plan());
    backward.agrees();
}
