//! Integer and bit arithmetic, integer comparisons, and the updates that atomics make.

use super::{Function, Ternary};
use crate::types::{Kind, Type};

/// The table for one Rust integer type, and the type of twice its width.
macro_rules! table {
    ($name:expr, $of:expr, $int:ty, $wide:ty) => {{
        const BITS: u32 = <$int>::BITS;
        let of: Type = $of;
        let wide = Type::new(of.kind, of.bits * 2);
        let unary = |function| Function::Unary([of; 2], function);
        let binary = |function| Function::Binary([of; 3], function);
        let shift = |function| Function::Binary([of, of, Type::U32], function);
        let count = |function| Function::Unary([Type::U32, of], function);
        let compare = |function| Function::Binary([Type::PREDICATE, of, of], function);
        fn product(a: u64, b: u64) -> $wide {
            a as $int as $wide * b as $int as $wide
        }
        use Kind::{Bits, Signed, Unsigned};
        Some(match ($name, of.kind) {
            ("add", Signed | Unsigned) => binary(u64::wrapping_add),
            ("sub", Signed | Unsigned) => binary(u64::wrapping_sub),
            ("mul.lo", Signed | Unsigned) => binary(u64::wrapping_mul),
            ("mul.hi", Signed | Unsigned) => binary(|a, b| (product(a, b) >> BITS) as u64),
            ("mul.wide", Signed | Unsigned) if BITS < 64 => {
                Function::Binary([wide, of, of], |a, b| product(a, b) as u64)
            }
            ("mad.lo", Signed | Unsigned) => Function::Ternary([of; 4], |a, b, c| a.wrapping_mul(b).wrapping_add(c)),
            ("mad.wide", Signed | Unsigned) if BITS < 64 => {
                Function::Ternary([wide, of, of, wide], |a, b, c| (product(a, b) as u64).wrapping_add(c))
            }
            ("div", Signed | Unsigned) => {
                Function::Division([of; 3], |a, b| (b as $int != 0).then(|| (a as $int).wrapping_div(b as $int) as u64))
            }
            ("rem", Signed | Unsigned) => {
                Function::Division([of; 3], |a, b| (b as $int != 0).then(|| (a as $int).wrapping_rem(b as $int) as u64))
            }
            ("min", Signed | Unsigned) => binary(|a, b| (a as $int).min(b as $int) as u64),
            ("max", Signed | Unsigned) => binary(|a, b| (a as $int).max(b as $int) as u64),
            ("neg", Signed) => unary(u64::wrapping_neg),
            ("abs", Signed) => unary(|a| (a as $int as i64).unsigned_abs()),
            // An amount beyond the width acts as the width.
            ("shl", Bits) => shift(|a, b| a.unbounded_shl(b as u32)),
            ("shr", _) => shift(|a, b| (a as $int).unbounded_shr(b as u32) as u64),
            ("popc", Bits) if BITS >= 32 => count(|a| (a as $int).count_ones().into()),
            ("clz", Bits) if BITS >= 32 => count(|a| (a as $int).leading_zeros().into()),
            ("brev", Bits) if BITS >= 32 => unary(|a| (a as $int).reverse_bits() as u64),
            ("bfind", Unsigned) if BITS >= 32 => count(|a| highest_one(a as $int as u64)),
            ("bfind", Signed) if BITS >= 32 => count(|a| {
                let value = a as $int as i64;
                highest_one(value.max(!value) as u64)
            }),
            ("setp.eq", _) => compare(|a, b| (a as $int == b as $int).into()),
            ("setp.ne", _) => compare(|a, b| (a as $int != b as $int).into()),
            ("setp.lt", Signed | Unsigned) | ("setp.lo", Unsigned) => compare(|a, b| ((a as $int) < b as $int).into()),
            ("setp.le", Signed | Unsigned) | ("setp.ls", Unsigned) => compare(|a, b| (a as $int <= b as $int).into()),
            ("setp.gt", Signed | Unsigned) | ("setp.hi", Unsigned) => compare(|a, b| (a as $int > b as $int).into()),
            ("setp.ge", Signed | Unsigned) | ("setp.hs", Unsigned) => compare(|a, b| (a as $int >= b as $int).into()),
            _ => None?,
        })
    }};
}

pub(super) fn function(name: &str, of: Type) -> Option<Function> {
    match (of.kind, of.bits) {
        (Kind::Signed, 16) => table!(name, of, i16, i32),
        (Kind::Signed, 32) => table!(name, of, i32, i64),
        (Kind::Signed, 64) => table!(name, of, i64, i128),
        (Kind::Unsigned | Kind::Bits, 16) => table!(name, of, u16, u32),
        (Kind::Unsigned | Kind::Bits, 32) => table!(name, of, u32, u64),
        (Kind::Unsigned | Kind::Bits, 64) => table!(name, of, u64, u128),
        _ => None,
    }
}

fn highest_one(value: u64) -> u64 {
    value.checked_ilog2().unwrap_or(u32::MAX).into()
}

/// The value that an atomic leaves in memory, from the old value and its operands.
pub(crate) fn atomic_update(name: &str, type_name: &str) -> Option<Ternary> {
    Some(match (name, type_name) {
        ("add", "u32" | "s32" | "u64") => |old, a, _| old.wrapping_add(a),
        ("min", "u32") => |old, a, _| (old as u32).min(a as u32).into(),
        ("max", "u32") => |old, a, _| (old as u32).max(a as u32).into(),
        ("min", "s32") => |old, a, _| (old as i32).min(a as i32) as u64,
        ("max", "s32") => |old, a, _| (old as i32).max(a as i32) as u64,
        ("min", "u64") => |old, a, _| old.min(a),
        ("max", "u64") => |old, a, _| old.max(a),
        ("min", "s64") => |old, a, _| (old as i64).min(a as i64) as u64,
        ("max", "s64") => |old, a, _| (old as i64).max(a as i64) as u64,
        ("and", "b32" | "b64") => |old, a, _| old & a,
        ("or", "b32" | "b64") => |old, a, _| old | a,
        ("xor", "b32" | "b64") => |old, a, _| old ^ a,
        ("exch", "b32" | "b64") => |_, a, _| a,
        ("cas", "b32") => |old, a, b| if old as u32 == a as u32 { b } else { old },
        ("cas", "b64") => |old, a, b| if old == a { b } else { old },
        _ => return None,
    })
}
