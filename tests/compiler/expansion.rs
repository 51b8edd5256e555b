//! Whatever the checker accepts expands to Rust that builds with no warning, and works.

#![deny(warnings, unreachable_pub, unused_lifetimes, unused_qualifications)]

use gatherfuse::ndarray::{ArrayD, arr0, array};
use gatherfuse::{f16, kernel};

#[test]
fn names_may_be_odd() {
    kernel! {
        #[grad(r#type, grad)]
        fn r#match<r#dyn: Float>(r#type: r#dyn[r#in], grad: r#dyn[r#in], r#gen: i64) -> (r#ref: r#dyn[r#in]) {
            r#ref[r#for] = r#type[r#for] * r#grad[r#for] + r#gen;
        }
        #[grad(grad)]
        fn Kernel<t: Float>(grad: t[N], _x: f32, KERNEL: Size, kernel: bool, größe: [Vec, f32], Kernel: f64) -> t[N] {
            out[i] = grad[i] * KERNEL;
        }
        fn kernel(std: f32[]) -> f32[] { out = std; }
    }
    let (x, y) = (array![2.0], array![3.0]);
    assert_eq!(r#match(&x, &y, 1).run().unwrap(), array![7.0]);
    assert_eq!(match_backward(&array![1.0], &x, &y, 1).run().unwrap(), (y, x.clone()));
    assert_eq!(Vec::from_iter(r#match::kernel().backward().unwrap().outputs()), ["grad_type", "grad_grad"]);
    assert_eq!(Kernel_backward(&x, [1], 0.0, 4, true, [0, 0], 0.0).run().unwrap(), array![8.0]);
    assert_eq!(kernel(&arr0(1.0)).run().unwrap(), arr0(1.0));
}

kernel! {
    pub fn nothing_in() -> i64[3] { out[i] = i * i; }

    #[grad(x)]
    pub(crate) fn rank_0(x: f16[]) -> f16[] { out = x * x; }

    #[grad(x)]
    pub(super) fn rank_7(x: f32[A, 1, 1, 1, 1, 1, B]) -> f32[B, 1, 1, 1, 1, 1, A] {
        out[b, c, d, e, f, g, a] = x[a, c, d, e, f, g, b];
    }

    fn never_called<T: Float, E: Element>(x: T[N], y: E[N], z: bf16[N]) -> u8[N] { out[i] = 0; }

    fn twelve(n: i64) -> (
        a: i64[], b: i64[], c: i64[], d: i64[], e: i64[], f: i64[], g: i64[], h: i64[], i: i64[], j: i64[], k: i32[], l: bool[],
    ) {
        (a, b, c, d, e, f, g, h, i, j, k, l) = (n, n, n, n, n, n, n, n, n, n, n + 1, n > 0);
    }
}

#[test]
fn signatures_may_be_extreme() {
    assert_eq!(nothing_in().run().unwrap(), array![0, 1, 4]);
    let half = |x| arr0(f16::from_f32(x));
    assert_eq!(rank_0(&half(3.0)).run().unwrap(), half(9.0));
    assert_eq!(rank_0_backward(&half(1.0), &half(3.0)).run().unwrap(), half(6.0));
    let x = ArrayD::<f32>::ones(vec![2, 1, 1, 1, 1, 1, 3]);
    let y = rank_7(&x).run().unwrap();
    assert_eq!(rank_7_backward(&y, [2, 1, 1, 1, 1, 1, 3]).run().unwrap(), x);
    let (.., k, l) = twelve(4).run().unwrap();
    assert_eq!((k, l), (arr0(5), arr0(true)));
}

#[test]
fn the_users_names_do_not_disturb_the_expansion() {
    #[no_implicit_prelude]
    mod bare {
        ::gatherfuse::kernel! {
            #[grad(x)]
            pub fn scaled(x: f32[N], by: f32, n: Size, m: [P]) -> f32[N] { out[i] = x[i] * by; }
        }
    }
    assert_eq!(bare::scaled(&array![2.0], 3.0, 0, [0]).run().unwrap(), array![6.0]);
}

#[test]
fn a_module_lends_its_helpers() {
    kernel! {
        use "tests/compiler/helpers.gf";
        fn doubled(x: f32[N]) -> f32[N] { out[i] = double(x[i]); }
    }
    assert_eq!(doubled(&array![2.0]).run().unwrap(), array![4.0]);
}

#[test]
fn an_option_of_names_is_an_enum() {
    kernel! {
        use std::sampling;
        use "tests/compiler/helpers.gf";
        /// Which way.
        enum Sign { Plus, r#type }
        enum Unused { Only }
        #[grad(x)]
        fn before(x: f32[N], sign: Sign, times: Times, padding: Padding) -> f32[N] {
            out[i] = linear_1d(x, i - 1.0, padding) * (times as i64 + 1) * if sign == Sign::Plus { 1 } else { -1 };
        }
    }
    let (x, twice, border) = (array![2.0, 5.0], before::Times::Twice, gatherfuse::Padding::Border);
    assert_eq!(before(&x, Sign::r#type, twice, border).run().unwrap(), array![-4.0, -4.0]);
    assert_eq!(before_backward(&x, [2], Sign::Plus, twice, border).run().unwrap(), array![14.0, 0.0]);
}

#[test]
fn batch_axes_take_any_rank_and_any_strides() {
    kernel! {
        #[grad(x)]
        fn totals(x: f32[..B, N]) -> f32[..B] { out[b] = sum(n => x[b, n]); }
    }
    assert_eq!(totals(&array![1.0, 2.0]).run().unwrap(), arr0(3.0).into_dyn());
    let x = array![[[1.0], [2.0]], [[3.0], [4.0]]];
    let y = totals(x.view().permuted_axes([1, 0, 2])).run().unwrap();
    assert_eq!(y, array![[1.0, 3.0], [2.0, 4.0]].into_dyn());
    assert_eq!(totals_backward(y.t(), &[2, 2, 1]).run().unwrap(), x.into_dyn());
    assert_eq!(totals::kernel().compilations(), 2);
}

#[test]
fn a_macro_may_write_a_kernel() {
    macro_rules! scaled_by {
        ($visibility:vis $name:ident, $element:ty, $factor:expr) => {
            kernel! { $visibility fn $name(x: $element[N]) -> $element[N] { out[i] = x[i] * $factor; } }
        };
    }
    scaled_by!(tripled, f64, 1 + 2);
    assert_eq!(tripled(&array![2.0]).run().unwrap(), array![6.0]);
}
