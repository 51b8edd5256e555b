//! The functions of an `f32`, as minimax polynomials. They are within 2 units in the last place.
//!
//! Every step is on `f32`s or `i32`s and has a vector form: there is no branch, table or integer division.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LOG2_E};

use super::Arithmetic;
use super::number::{Number, Operand, held};
use crate::{Prim, UnaryOp};

/// One step of an `f32`'s exponent field, and the field's bias.
const EXPONENT_STEP: i64 = 1 << 23;
const BIAS: f64 = 127.0;

/// Adding this to a small number rounds it to an integer, which the low bits of the sum then hold.
const ROUNDER: f64 = (3 << 22) as f64;

/// Sums of parts, all but the last short enough that a multiple of it by up to 1,024 is exact.
const LN_2: [f64; 2] = [0.693_359_375, -2.121_944_4e-4];
/// The parts are multiples of 2^-13, 2^-24 and 2^-38.
const QUARTER_TURN: [f64; 4] = [1.570_800_8, -4.470_348_4e-6, 1.589_433e-8, -1.074_634_6e-12];
/// 1,024 quarter turns. The parts are multiples of 2^-3, 2^-14, 2^-24 and 2^-38.
const LONG_TURN: [f64; 5] = [1_608.375, 0.120_422_36, 1.627_206_8e-5, 2.626_620_7e-9, -1.756_287_5e-12];

/// `(exp(x) - 1 - x) / x^2` in `x`, up to `ln(2) / 2`.
const EXP: [f64; 5] = [0.499_999_94, 0.166_665_21, 0.041_668_266, 0.008_368_676, 0.001_382_074_3];
/// `(2 atanh(x) - 2 x) / x^3` in `x^2`, up to 0.172.
const ATANH: [f64; 3] = [0.666_667_76, 0.399_775_83, 0.298_708_08];
/// `(sin(x) - x) / x^3` and `(cos(x) - 1) / x^2` in `x^2`, up to 0.82.
const SIN: [f64; 3] = [-0.166_666_51, 0.008_331_919, -1.948_294e-4];
const COS: [f64; 4] = [-0.5, 0.041_666_64, -0.001_388_711_2, 2.440_858_2e-5];
/// `(atan(x) - x) / x^3` in `x^2`, up to 1.
const ATAN: [f64; 9] = [
    -0.333_333_02,
    0.199_986_3,
    -0.142_651_51,
    0.109_571_025,
    -0.084_181_21,
    0.058_212_325,
    -0.031_434_14,
    0.011_053_138,
    -0.001_824_739_3,
];

pub(super) fn apply<A: Arithmetic>(op: UnaryOp, x: Number<A>) -> Number<A> {
    match op {
        UnaryOp::Exp => exp(x),
        UnaryOp::Log2 => log2(x),
        UnaryOp::Sin => sine(x, 0),
        UnaryOp::Cos => sine(x, 1),
        UnaryOp::Atan => atan(x),
        _ => unreachable!("{op:?} is no series"),
    }
}

/// `coefficients[0] + coefficients[1] * x + ..`
fn polynomial<A: Arithmetic>(x: Number<A>, coefficients: &[f64]) -> Number<A> {
    let (last, rest) = coefficients.split_last().expect("there is a coefficient");
    rest.iter().rfold(last.like(x), |sum, &coefficient| sum * x + coefficient)
}

fn exp<A: Arithmetic>(x: Number<A>) -> Number<A> {
    let x = held(x, -120.0, 120.0);
    let doublings = x * LOG2_E + ROUNDER - ROUNDER;
    let rest = x - doublings * LN_2[0] - doublings * LN_2[1];
    // Estrin's scheme, whose chain of dependent steps is shorter than Horner's.
    let square = rest * rest;
    let tail = (square * EXP[4] + polynomial(rest, &EXP[2..4])) * square + polynomial(rest, &EXP[..2]);
    let near_one = square * tail + rest + 1;
    // In two steps, each of which is a normal number.
    let first = doublings * 0.5 + (ROUNDER + BIAS);
    let second = doublings - (first - (ROUNDER + BIAS)) + (ROUNDER + BIAS);
    let two_to_the = |biased: Number<A>| (biased.reinterpret(Prim::I32) * EXPONENT_STEP).reinterpret(Prim::F32);
    near_one * two_to_the(first) * two_to_the(second)
}

fn log2<A: Arithmetic>(x: Number<A>) -> Number<A> {
    let is_subnormal = x.lt(f64::from(f32::MIN_POSITIVE));
    let bits = is_subnormal.select(x * 2f64.powi(32), x).reinterpret(Prim::I32);
    let exponent_field = (bits - i64::from(std::f32::consts::FRAC_1_SQRT_2.to_bits())) & -EXPONENT_STEP;
    let exponent = exponent_field.cast(Prim::F32) / EXPONENT_STEP;
    let excess = (bits - exponent_field).reinterpret(Prim::F32) - 1;
    // `ln(1 + excess)` is `excess - shortfall`. The exact `excess` is added last, as it is most of the result.
    let ratio = excess / (excess + 2);
    let shortfall = ratio * (excess - ratio * ratio * polynomial(ratio * ratio, &ATANH));
    let fraction = excess + (excess * (LOG2_E - 1.0) - shortfall * LOG2_E);
    let ordinary = is_subnormal.select(exponent - 32, exponent) + fraction;
    let special = x.eq(0).select(f64::NEG_INFINITY.like(x), x.lt(0).select(f64::NAN.like(x), x));
    (x.gt(0) & x.lt(f64::INFINITY)).select(ordinary, special)
}

/// The sine of `x` plus some quarter turns.
///
/// Near a zero, up to 50 bits of `x` cancel. So the turns are counted in two digits of 10 bits, which keeps every
/// product and difference exact but for the last few, up to 10^6 (Cody and Waite's reduction).
fn sine<A: Arithmetic>(x: Number<A>, quarter_turns: i64) -> Number<A> {
    let long_turns = (x * (FRAC_2_PI / 1024.0)).unary(UnaryOp::Round);
    let x = x - long_turns * LONG_TURN[0] - long_turns * LONG_TURN[1];
    let rounded = x * FRAC_2_PI + ROUNDER;
    let turns = rounded - ROUNDER;
    let part = |place: usize| long_turns * LONG_TURN[place + 1] + turns * QUARTER_TURN[place];
    let (exact, small) = (x - turns * QUARTER_TURN[0] - part(1), part(2));
    let leading = exact - small;
    let rest = held(leading + (exact - leading - small - part(3)), -1.0, 1.0);

    let square = rest * rest;
    let sine = rest + rest * square * polynomial(square, &SIN);
    let cosine = square * polynomial(square, &COS) + 1;
    let quadrant = rounded.reinterpret(Prim::I32) + quarter_turns;
    let magnitude = (quadrant & 1).eq(0).select(sine, cosine);
    (quadrant & 2).eq(0).select(magnitude, magnitude.unary(UnaryOp::Neg))
}

fn atan<A: Arithmetic>(x: Number<A>) -> Number<A> {
    let slope = x.unary(UnaryOp::Abs);
    let is_steep = slope.gt(1);
    let slope = is_steep.select(1.like(x) / slope, slope);
    let correction = slope * (slope * slope) * polynomial(slope * slope, &ATAN);
    let rounded_off = FRAC_PI_2 - f64::from(FRAC_PI_2 as f32);
    let angle = is_steep.select(FRAC_PI_2.like(x) - (slope + (correction - rounded_off)), slope + correction);
    x.lt(0).select(angle.unary(UnaryOp::Neg), angle)
}
