//! The functions of an `f64`, as Taylor series. They are within 4 units in the last place.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, SQRT_2};

use super::Arithmetic;
use super::number::{Number, Operand, held};
use crate::{Prim, UnaryOp};

/// One step of an `f64`'s exponent field, and the field's bias.
const EXPONENT_STEP: i64 = 1 << 52;
const BIAS: i64 = 1023;

/// Sums of parts, all but the last short enough that a small multiple of it is exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
const QUARTER_TURN: [f64; 3] = [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_795_950_6e-21];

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

/// `coefficient(0) + coefficient(1) * x + ..`
fn series<A: Arithmetic>(x: Number<A>, terms: i32, coefficient: impl Fn(i32) -> f64) -> Number<A> {
    (0..terms - 1).rfold(coefficient(terms - 1).like(x), |sum, power| sum * x + coefficient(power))
}

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

fn sign(power: i32) -> f64 {
    if power % 2 == 0 { 1.0 } else { -1.0 }
}

fn less_multiples<A: Arithmetic>(x: Number<A>, count: Number<A>, parts: &[f64]) -> Number<A> {
    parts.iter().fold(x, |rest, &part| rest - count * part)
}

fn exp<A: Arithmetic>(x: Number<A>) -> Number<A> {
    let x = held(x, -1000.0, 1000.0);
    let doublings = (x * LOG2_E).unary(UnaryOp::Round);
    let rest = series(less_multiples(x, doublings, &LN_2), 14, |power| 1.0 / factorial(power));
    // In two steps, each of which is a normal number.
    let two_to_the = |power: Number<A>| ((power + BIAS) * EXPONENT_STEP).reinterpret(Prim::F64);
    let doublings = doublings.cast(Prim::I64);
    rest * two_to_the(doublings / 2) * two_to_the(doublings - doublings / 2)
}

fn log2<A: Arithmetic>(x: Number<A>) -> Number<A> {
    let is_subnormal = x.lt(f64::MIN_POSITIVE);
    let bits = is_subnormal.select(x * 2f64.powi(64), x).reinterpret(Prim::I64);
    let exponent = (bits + (BIAS * EXPONENT_STEP - FRAC_1_SQRT_2.to_bits() as i64)) / EXPONENT_STEP - BIAS;
    let near_one = (bits - exponent * EXPONENT_STEP).reinterpret(Prim::F64);
    let ratio = (near_one - 1) / (near_one + 1);
    let fraction = ratio * series(ratio * ratio, 11, |power| 2.0 * LOG2_E / f64::from(2 * power + 1));
    let ordinary = is_subnormal.select(exponent - 64, exponent).cast(Prim::F64) + fraction;
    let special = x.eq(0).select(f64::NEG_INFINITY.like(x), x.lt(0).select(f64::NAN.like(x), x));
    (x.gt(0) & x.lt(f64::INFINITY)).select(ordinary, special)
}

/// The sine of `x` plus some quarter turns.
fn sine<A: Arithmetic>(x: Number<A>, quarter_turns: i64) -> Number<A> {
    let turns = (x * FRAC_2_PI).unary(UnaryOp::Round);
    let rest = held(less_multiples(x, turns, &QUARTER_TURN), -1.0, 1.0);
    let sine = rest * series(rest * rest, 9, |power| sign(power) / factorial(2 * power + 1));
    let cosine = series(rest * rest, 10, |power| sign(power) / factorial(2 * power));
    let quadrant = turns.cast(Prim::I64) + quarter_turns;
    let magnitude = (quadrant & 1).eq(0).select(sine, cosine);
    (quadrant & 2).eq(0).select(magnitude, magnitude.unary(UnaryOp::Neg))
}

fn atan<A: Arithmetic>(x: Number<A>) -> Number<A> {
    let slope = x.unary(UnaryOp::Abs);
    let is_steep = slope.gt(1);
    let slope = is_steep.select(1.like(x) / slope, slope);
    let is_turned = slope.gt(SQRT_2 - 1.0);
    let slope = is_turned.select((slope - 1) / (slope + 1), slope);
    let angle = slope * series(slope * slope, 21, |power| sign(power) / f64::from(2 * power + 1));
    let angle = is_turned.select(angle + FRAC_PI_4, angle);
    let angle = is_steep.select(FRAC_PI_2.like(x) - angle, angle);
    x.lt(0).select(angle.unary(UnaryOp::Neg), angle)
}
