//! What each instruction computes, as pure functions on the bits of registers.
//!
//! The tables are keyed by an opcode without its type, such as `mul.wide`, and by that type. A pair
//! that is in no table is not accepted.

pub(crate) mod conversion;
mod float;
pub(crate) mod integer;
pub(crate) mod warp;

use crate::types::{Kind, Type};

pub(crate) type Unary = fn(u64) -> u64;
pub(crate) type Binary = fn(u64, u64) -> u64;
pub(crate) type Ternary = fn(u64, u64, u64) -> u64;
/// Gives `None` for a divisor of zero.
pub(crate) type Division = fn(u64, u64) -> Option<u64>;

/// A function with the types of its operands, the destination first.
pub(crate) enum Function {
    Unary([Type; 2], Unary),
    Binary([Type; 3], Binary),
    Ternary([Type; 4], Ternary),
    Division([Type; 3], Division),
}

pub(crate) fn function(name: &str, of: Type) -> Option<Function> {
    let is_value = of.bits >= 16 && of.is_storable();
    let is_logical = of.kind == Kind::Predicate || (of.kind == Kind::Bits && is_value);
    Some(match name {
        "and" if is_logical => Function::Binary([of; 3], |a, b| a & b),
        "or" if is_logical => Function::Binary([of; 3], |a, b| a | b),
        "xor" if is_logical => Function::Binary([of; 3], |a, b| a ^ b),
        "not" if of == Type::PREDICATE => Function::Unary([of; 2], |a| a ^ 1),
        "not" if is_logical => Function::Unary([of; 2], |a| !a),
        "selp" if is_value => {
            Function::Ternary([of, of, of, Type::PREDICATE], |a, b, condition| if condition != 0 { a } else { b })
        }
        _ if of.kind == Kind::Float => return float::function(name, of),
        _ => return integer::function(name, of),
    })
}
