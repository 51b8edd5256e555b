//! f32 and f64 arithmetic and comparisons: IEEE 754, rounded to nearest, with subnormals.
//!
//! Only the `.rn` forms are here. Without a rounding mode ptxas may fuse a multiply with an add,
//! and `.approx` has no exact definition, so no interpreter could predict the bits.

use std::cmp::Ordering;

use super::Function;
use crate::types::Type;

pub(super) fn read_f32(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Single-precision results carry no NaN payload: every NaN is the canonical one.
pub(super) fn write_f32(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

macro_rules! table {
    ($name:expr, $of:expr, $float:ty, $read:path, $write:path) => {{
        const SIGN: u64 = 1 << (8 * size_of::<$float>() - 1);
        let of: Type = $of;
        let unary = |function| Function::Unary([of; 2], function);
        let binary = |function| Function::Binary([of; 3], function);
        let compare = |function| Function::Binary([Type::PREDICATE, of, of], function);
        fn unordered(a: u64, b: u64) -> bool {
            $read(a).is_nan() || $read(b).is_nan()
        }
        /// A NaN loses to any number, and -0 is less than +0.
        fn extreme(a: u64, b: u64, wanted: Ordering) -> u64 {
            let (a, b) = ($read(a), $read(b));
            let first_wins = b.is_nan() || (!a.is_nan() && a.total_cmp(&b) == wanted);
            $write(if first_wins { a } else { b })
        }
        Some(match $name {
            "add.rn" => binary(|a, b| $write($read(a) + $read(b))),
            "sub.rn" => binary(|a, b| $write($read(a) - $read(b))),
            "mul.rn" => binary(|a, b| $write($read(a) * $read(b))),
            "div.rn" => binary(|a, b| $write($read(a) / $read(b))),
            "fma.rn" => Function::Ternary([of; 4], |a, b, c| $write($read(a).mul_add($read(b), $read(c)))),
            "sqrt.rn" => unary(|a| $write($read(a).sqrt())),
            "rcp.rn" => unary(|a| $write($read(a).recip())),
            "neg" => unary(|a| $write(-$read(a))),
            "abs" => unary(|a| $write($read(a).abs())),
            "min" => binary(|a, b| extreme(a, b, Ordering::Less)),
            "max" => binary(|a, b| extreme(a, b, Ordering::Greater)),
            // The sign comes from the first operand, unlike in C.
            "copysign" => binary(|a, b| a & SIGN | b & !SIGN),
            "setp.eq" => compare(|a, b| ($read(a) == $read(b)).into()),
            "setp.ne" => compare(|a, b| (!unordered(a, b) && $read(a) != $read(b)).into()),
            "setp.lt" => compare(|a, b| ($read(a) < $read(b)).into()),
            "setp.le" => compare(|a, b| ($read(a) <= $read(b)).into()),
            "setp.gt" => compare(|a, b| ($read(a) > $read(b)).into()),
            "setp.ge" => compare(|a, b| ($read(a) >= $read(b)).into()),
            "setp.equ" => compare(|a, b| (unordered(a, b) || $read(a) == $read(b)).into()),
            "setp.neu" => compare(|a, b| ($read(a) != $read(b)).into()),
            "setp.ltu" => compare(|a, b| (unordered(a, b) || $read(a) < $read(b)).into()),
            "setp.leu" => compare(|a, b| (unordered(a, b) || $read(a) <= $read(b)).into()),
            "setp.gtu" => compare(|a, b| (unordered(a, b) || $read(a) > $read(b)).into()),
            "setp.geu" => compare(|a, b| (unordered(a, b) || $read(a) >= $read(b)).into()),
            "setp.num" => compare(|a, b| (!unordered(a, b)).into()),
            "setp.nan" => compare(|a, b| unordered(a, b).into()),
            _ => None?,
        })
    }};
}

pub(super) fn function(name: &str, of: Type) -> Option<Function> {
    match of.bits {
        32 => table!(name, of, f32, read_f32, write_f32),
        64 => table!(name, of, f64, f64::from_bits, f64::to_bits),
        _ => None,
    }
}
