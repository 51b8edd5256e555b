//! Division by a size, as a multiplication by a reciprocal that the host computes.
//!
//! A GPU has no instruction for integer division. Its assembler writes one out, even for a constant divisor, and for 64
//! bits it calls a routine. A CPU's instruction takes as long as 10 to 40 others.

use crate::loops::{Builder, IntoVal, MaskOp, Val};
use gatherfuse_ir::{Prim, Scalar};

/// The quotient and the remainder, for a `number` that is not negative and a positive `size`.
pub(crate) fn divide<'b>(b: &'b Builder, number: Val<'b>, size: impl IntoVal<'b>) -> (Val<'b>, Val<'b>) {
    let (size, prim) = (size.like(number), number.ty().prim);
    match size.as_const().map(Scalar::to_i64) {
        Some(1) => (number, b.zero(prim)),
        Some(known @ 2..) if known.count_ones() == 1 => {
            (b.mask(MaskOp::ShiftRight, &[number, b.int32(known.ilog2() as i32)]), number & (known - 1))
        }
        // Data sets it, so its reciprocal would take a division too.
        None if !b.is_on_host(size) => {
            let quotient = number / size;
            (quotient, number - quotient * size)
        }
        _ => {
            // This is at most 2 below 2^bits / size, and `number` is under 2^bits / 2: the estimate is at most 1 short.
            let reciprocal = if prim == Prim::I32 { i32::MAX.into() } else { i64::MAX }.like(number) / size * 2;
            let estimate = b.mask(MaskOp::MulHigh, &[number, reciprocal]);
            let rest = number - estimate * size;
            let is_short = rest.gt(size - 1);
            (estimate + is_short.cast(prim), is_short.select(rest - size, rest))
        }
    }
}

/// The language's quotient and remainder of any two `i64`s, of which the host has the `divisor`.
pub(crate) fn divide_signed<'b>(b: &'b Builder, number: Val<'b>, divisor: Val<'b>) -> (Val<'b>, Val<'b>) {
    let sign = |x: Val<'b>| x.gt(0).cast(Prim::I64) - x.lt(0).cast(Prim::I64);
    let (size, is_negative) = (divisor.eq(0).select(b.int(1), divisor * sign(divisor)), number.lt(0));
    // One less than its magnitude, which the least integer has too. The one is then added to the remainder.
    let (quotient, rest) = divide(b, is_negative.select(b.int(-1) - number, number), size);
    let is_carried = rest.eq(size - 1);
    let negated = (b.int(0) - quotient - is_carried.cast(Prim::I64), is_carried.select(b.int(0), b.int(-1) - rest));
    (is_negative.select(negated.0, quotient) * sign(divisor), is_negative.select(negated.1, rest))
}

/// The digits of a row-major position in an array of `sizes`.
pub(crate) fn digits<'b>(b: &'b Builder, position: Val<'b>, sizes: &[Val<'b>]) -> Vec<Val<'b>> {
    let mut digits = vec![position; sizes.len()];
    for (place, &size) in sizes.iter().enumerate().skip(1).rev() {
        (digits[0], digits[place]) = divide(b, digits[0], size);
    }
    digits
}
