//! Options that choose among names, and the sampling that `std` builds on one.

use gatherfuse::Arg;
use gatherfuse::DType::{F32, F64, I64};

use super::case::case;

fn named(name: &str) -> Arg<'static> {
    Arg::Choice(name.into())
}

#[test]
fn a_name_chooses_values_ranges_and_shapes() {
    let kernel = case(
        "enum Mode { Same, ValidOnly, Wide3 }
        const USUAL: Mode = Mode::Same;
        fn taps(mode = USUAL) { match mode { Mode::Same | Mode::ValidOnly => 2, _ => { 3 } } }
        #[grad(x)]
        fn f(x: f64[N], mode: Mode) -> f64[if mode == Mode::ValidOnly { N - taps() + 1 } else { N }] {
            require(mode != Mode::Wide3 || N > 2, \"there are {} elements\", N);
            out[i] = sum(j in 0..taps(mode) => x[i + j]) + 100 * mode as i64;
        }",
    );
    let three = kernel.list(F64, &[1.0, 2.0, 4.0]);
    for (name, expected) in
        [("same", &[3.0, 6.0, 4.0][..]), ("valid_only", &[103.0, 106.0]), ("wide3", &[207.0, 206.0, 204.0])]
    {
        three.option(named(name)).gives(&[expected]);
        three.option(named(name)).differentiates();
    }
    kernel.list(F64, &[1.0]).option(named("wide3")).fails("there are 1 elements");
}

#[test]
fn data_may_choose_a_name_and_integers_match() {
    let kernel = case(
        "enum Sign { Minus, Plus }
        fn f(n: i64[N], sign: Sign) -> f32[N] {
            out[i] = {
                let (own, size) = match n[i] { -1 => (Sign::Minus, 1), 0 | 2 => (Sign::Plus, 0.5), _ => (sign, 3) };
                match own { Sign::Plus => size, Sign::Minus => -size }
            };
        }",
    );
    kernel.list(I64, &[-1.0, 0.0, 1.0, 2.0]).option(named("minus")).gives(&[&[-1.0, 0.5, -3.0, 0.5]]);
}

#[test]
fn a_name_may_leave_a_scatter_or_a_gradient_with_nothing() {
    let kernel = case(
        "enum Source { Left, Right }
        #[grad(a, b)]
        fn f(a: f64[N], b: f64[N], at: i64[N], source: Source) -> (read: f64[N], added: f64[N]) {
            read[i] = match source { Source::Left => a[at[i]], Source::Right => b[at[i]] };
            for i { if source == Source::Left { added[at[i]] += a[i]; } }
        }",
    );
    let data = kernel.list(F64, &[1.0, 2.0]).list(F64, &[3.0, 4.0]).list(I64, &[1.0, 1.0]);
    for (name, expected) in [("left", [&[2.0, 2.0][..], &[0.0, 3.0]]), ("right", [&[4.0, 4.0], &[0.0, 0.0]])] {
        data.option(named(name)).gives(&expected);
        data.option(named(name)).differentiates();
    }
}

#[test]
fn each_padding_gives_its_samples() {
    let kernel = case(
        "use std::sampling;
        fn f(line: f32[W], at: f64[P], padding: Padding) -> (near: f32[P], straight: f32[P], curved: f32[P]) {
            near[p] = nearest_1d(line, at[p], padding, true);
            straight[p] = linear_1d(line, at[p] as f32, padding);
            curved[p] = cubic_1d(line, at[p] as f32, padding, true);
        }",
    );
    let data = kernel.list(F32, &[32.0, 64.0, 128.0]).list(F64, &[-2.0, 0.5, 3.0]);
    data.option(named("zeros")).gives(&[&[0.0, 32.0, 0.0], &[0.0, 48.0, 0.0], &[0.0, 45.0, 0.0]]);
    data.option(named("border")).gives(&[&[32.0, 32.0, 128.0], &[32.0, 48.0, 128.0], &[32.0, 42.0, 128.0]]);
    data.option(named("reflection")).gives(&[&[128.0, 32.0, 64.0], &[64.0, 48.0, 128.0], &[128.0, 39.0, 64.0]]);
}

#[test]
fn samples_of_a_volume_have_gradients() {
    let kernel = case(
        "use std::sampling;
        #[grad(volume, at)]
        fn f(volume: f64[C, D, H, W], at: f64[P, 3], padding: Padding) -> f64[C, P] {
            out[c, p] = linear_3d(volume[c], at[p, 0], at[p, 1], at[p, 2], padding);
        }",
    );
    let data = kernel.noise(F64, &[2, 2, 3, 4], -1.0..1.0).noise(F64, &[7, 3], -2.0..5.0);
    data.option(named("reflection")).differentiates();
}
