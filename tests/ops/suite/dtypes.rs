//! Half-precision features, and boxes of every dtype.

use gatherfuse::ndarray::Array1;
use gatherfuse::{DType, Tensor, bf16, f16};

use super::Mode;
use super::support::*;
use crate::backend;

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

gatherfuse::kernel! {
    fn load<T: Float>(x: T[N]) -> f32[N] {
        out[n] = x[n] as f32;
    }

    fn store<T: Float>(x: f32[N], like: T[N]) -> T[N] {
        out[n] = x[n] as Wide<T>;
    }
}

/// Every bit pattern, in order.
fn patterns(dtype: DType) -> Tensor {
    let bits = Array1::from_iter(0..=u16::MAX);
    if dtype == DType::F16 { bits.mapv(f16::from_bits).into() } else { bits.mapv(bf16::from_bits).into() }
}

/// The place of a value among those of its dtype, so that neighbours differ by one.
fn rank(value: f64, dtype: DType) -> i32 {
    let size = value.abs() as f32;
    let bits = if dtype == DType::F16 { f16::from_f32(size).to_bits() } else { bf16::from_f32(size).to_bits() };
    i32::from(bits) * value.signum() as i32
}

#[test]
fn halves_are_within_one_ulp_of_the_rounded_f32_result() {
    for (dtype, channels) in HALVES.into_iter().flat_map(|dtype| [1, 9, 33].map(|channels| (dtype, channels))) {
        for sampling in [(2, false), (0, true)] {
            let case = Case::random([2, channels, 9, 11], 12, [3, 4]).sampled(sampling).stored_as(dtype);
            let (input, grad) = (rounded(&case.input, dtype), rounded(&case.grad, dtype));
            let single = Case { input, grad, ..case.stored_as(DType::F32) };
            for (direction, mode) in calls(Mode::COMPILED) {
                for (&half, single) in case.run(direction, mode).iter().zip(single.run(direction, mode)) {
                    let ulps = rank(half, dtype).abs_diff(rank(single, dtype));
                    assert!(!half.is_nan() && ulps <= 1, "{}: {half} for {single}", case.label(direction, mode));
                }
            }
        }
    }
}

/// A sum kept in a half type would stop growing at 256 or 2,048.
#[test]
fn a_half_gradient_is_rounded_once() {
    for dtype in HALVES {
        let mut case = Case::new([1, 1, 2, 2], &vec![[0., 0., 0., 1., 1.]; 2560], [1, 1]).sampled((1, true));
        case.grad.fill(1.0);
        for mode in Mode::COMPILED {
            assert_eq!(case.stored_as(dtype).run(Direction::Backward, mode)[[0, 0, 0, 0]], 2560.0, "{dtype} {mode:?}");
        }
    }
}

#[test]
fn every_half_loads_exactly() {
    for dtype in HALVES {
        let halves = patterns(dtype);
        let loaded = backend::run(load::kernel(), vec![(&halves).into()], Mode::Fused).unwrap();
        check_bits(&values(&loaded[0]), &values(&halves), dtype.name());
    }
}

/// Each half, the tie between it and the next away from zero, and the `f32` on either side of that tie.
fn roundings(dtype: DType) -> [Values; 4] {
    let exact = values(&patterns(dtype));
    let ties = Values::from_shape_fn(exact.shape(), |index| {
        let at = |offset: isize| exact[index[0].saturating_add_signed(offset).min(exact.len() - 1)];
        at(0) + if at(1).is_finite() { at(1) - at(0) } else { at(0) - at(-1) } / 2.0
    });
    let beside = |step: fn(f32) -> f32| ties.mapv(|tie| step(tie as f32).into());
    [beside(f32::next_down), beside(f32::next_up), ties, exact]
}

#[test]
fn stores_round_to_the_nearest_half_and_ties_to_even() {
    for dtype in HALVES {
        for wide in roundings(dtype) {
            let (singles, like) = (tensor(&wide, DType::F32), patterns(dtype));
            let stored = backend::run(store::kernel(), vec![(&singles).into(), (&like).into()], Mode::Fused).unwrap();
            check_bits(&values(&stored[0]), &rounded(&wide, dtype), dtype.name());
        }
    }
}

/// Each channel averages one half and the next, so that every pattern is loaded in a vector and every tie is stored.
#[test]
fn pooling_neighbouring_halves_rounds_their_mean_to_even() {
    for dtype in HALVES {
        let exact = values(&patterns(dtype));
        let mut case = Case::new([1, exact.len(), 1, 2], &[[0., 0.5, 0., 1.5, 1.]], [1, 1]).sampled((1, true));
        case.input = Values::from_shape_fn(case.input.shape(), |at| exact[(at[1] + at[3]) % exact.len()]);
        let case = case.stored_as(dtype);
        let (result, expected) = (case.run(Direction::Forward, Mode::Fused), formula(&case, Direction::Forward));
        // Whether an infinite pixel also gets a tap of weight zero, which makes it NaN, is left open.
        let comparable = |array: Values| array.mapv(|value| if value.is_finite() { value + 0.0 } else { f64::NAN });
        check_bits(&comparable(result), &comparable(rounded(&expected, dtype)), dtype.name());
    }
}

#[test]
fn boxes_of_any_dtype_are_widened_exactly() {
    for (&box_dtype, dtype) in DType::ALL.iter().flat_map(|boxes| [DType::F32, DType::F64].map(|d| (boxes, d))) {
        let case = Case { dtype, box_dtype, scale: 0.7, ..Case::random([2, 3, 9, 11], 6, [2, 2]) };
        let widened = Case { rois: rounded(&case.rois, box_dtype), box_dtype: DType::F32, ..case.clone() };
        for (direction, mode) in calls([Mode::Fused, Mode::Interpreted]) {
            check_bits(&case.run(direction, mode), &widened.run(direction, mode), &case.label(direction, mode));
        }
    }
}

/// In `f32` the box is 2 wide and has 2 samples across; in `f64` it has 3.
#[test]
fn f64_boxes_keep_their_precision_only_beside_f64_features() {
    let case = Case { box_dtype: DType::F64, ..Case::new([1, 2, 5, 5], &[[0., 1., 1., 3. + 1e-9, 3.]], [1, 1]) };
    for dtype in FLOATS {
        check_formula(&case.stored_as(dtype), Mode::ALL);
    }
}
