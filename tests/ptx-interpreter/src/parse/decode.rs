//! An opcode and its operands to an [`Operation`]. With the tables in `semantics`, the patterns here
//! are the whole list of accepted instructions. Modifiers come in the manual's order.

use super::Parsed;
use super::operand::Operand;
use super::symbols::Symbols;
use crate::error::Space;
use crate::instruction::{Atomic, Collective, Operation, SINK, Transfer};
use crate::semantics::conversion::Conversion;
use crate::semantics::integer::atomic_update;
use crate::semantics::warp::{ShuffleMode, VoteMode};
use crate::semantics::{self, Binary, Function};
use crate::types::{Kind, Type};

const UNKNOWN: &str = "unknown or unsupported instruction";

pub(super) fn operation<'text>(
    opcode: &str,
    operands: &[Operand<'text>],
    symbols: &mut Symbols<'text>,
) -> Parsed<Operation> {
    let parts: Vec<&str> = opcode.split('.').collect();
    match (&parts[..], operands) {
        (["ret"], []) => Ok(Operation::Return),
        (["membar", "cta" | "gl" | "sys"], []) => Ok(Operation::Fence),
        (["bar", "sync"], [Operand::Integer(0)]) => Ok(Operation::BlockBarrier),
        (["bar", "warp", "sync"], [mask]) => warp(Collective::Barrier, mask, symbols),
        (["shfl", "sync", mode, "b32"], [operands @ .., mask]) => {
            warp(shuffle(mode, operands, symbols)?, mask, symbols)
        }
        (["vote", "sync", mode, of], [result, condition, mask]) => {
            let (mode, of) = match (*mode, *of) {
                ("ballot", "b32") => (VoteMode::Ballot, Type::B32),
                ("any", "pred") => (VoteMode::Any, Type::PREDICATE),
                ("all", "pred") => (VoteMode::All, Type::PREDICATE),
                _ => return Err(UNKNOWN.into()),
            };
            let result = symbols.destination(result, of, Type::accepts)?;
            let condition = symbols.condition(condition)?;
            warp(Collective::Vote { mode, result, condition }, mask, symbols)
        }
        (["match", "any", "sync", "b32"], [result, value, mask]) => {
            let result = symbols.destination(result, Type::B32, Type::accepts)?;
            let value = symbols.source(value, Type::B32, Type::accepts)?;
            warp(Collective::Match { result, value }, mask, symbols)
        }
        (["mov", of], [to, from]) => copy(named(of)?, to, from, symbols),
        // Global addresses are the same in the generic space.
        (["cvta", "to", "global", "u64"], [to, from]) => Ok(Operation::Move(
            symbols.destination(to, Type::U64, Type::accepts)?,
            symbols.source(from, Type::U64, Type::accepts)?,
        )),
        (["cvt", rounding @ .., to, from], [result, value]) if rounding.len() <= 1 => {
            let (to, from) = (named(to)?, named(from)?);
            let conversion = Conversion::new(rounding.first().copied(), to, from)
                .ok_or("wrong or unsupported rounding modifier for these types")?;
            Ok(Operation::Convert(
                symbols.destination(result, to, Type::accepts_wider)?,
                symbols.special_or_source(value, from, Type::accepts_wider)?,
                conversion,
            ))
        }
        (["ld", ..], [values, address]) => transfer(&parts, address, values, symbols).map(Operation::Load),
        (["st", ..], [address, values]) => transfer(&parts, address, values, symbols).map(Operation::Store),
        (["atom", modifiers @ ..], [result, operands @ ..]) => atomic(modifiers, Some(result), operands, symbols),
        (["red", modifiers @ ..], _) => atomic(modifiers, None, operands, symbols),
        _ => arithmetic(opcode, operands, symbols),
    }
}

fn named(type_name: &str) -> Parsed<Type> {
    Type::named(type_name).ok_or_else(|| UNKNOWN.into())
}

fn arithmetic<'text>(opcode: &str, operands: &[Operand<'text>], symbols: &mut Symbols<'text>) -> Parsed<Operation> {
    let (name, type_name) = opcode.rsplit_once('.').ok_or(UNKNOWN)?;
    let of = named(type_name)?;
    let function =
        semantics::function(name, of).ok_or_else(|| match semantics::function(&format!("{name}.rn"), of) {
            Some(_) => "needs an explicit .rn, or ptxas may fuse or approximate it",
            None => UNKNOWN,
        })?;
    let mut result = |operand, of| symbols.destination(operand, of, Type::accepts);
    Ok(match (function, operands) {
        (Function::Unary([of, from], function), [to, a]) => {
            Operation::Unary(result(to, of)?, symbols.source(a, from, Type::accepts)?, function)
        }
        (Function::Binary([of, from @ ..], function), [to, a, b]) => {
            Operation::Binary(result(to, of)?, symbols.sources([a, b], &from)?, function)
        }
        (Function::Division([of, from @ ..], function), [to, a, b]) => {
            Operation::Divide(result(to, of)?, symbols.sources([a, b], &from)?, function)
        }
        (Function::Ternary([of, from @ ..], function), [to, a, b, c]) => {
            Operation::Ternary(result(to, of)?, symbols.sources([a, b, c], &from)?, function)
        }
        _ => return Err("wrong number of operands".into()),
    })
}

fn copy<'text>(
    of: Type,
    to: &Operand<'text>,
    from: &Operand<'text>,
    symbols: &mut Symbols<'text>,
) -> Parsed<Operation> {
    if of != Type::PREDICATE && (of.bits < 16 || !of.is_storable()) {
        return Err(UNKNOWN.into());
    }
    let half = Type::new(Kind::Bits, of.bits / 2);
    Ok(match (to, from) {
        (Operand::Vector(halves), _) if of.kind == Kind::Bits && halves.len() == 2 => Operation::Unpack {
            halves: [
                symbols.optional_destination(&halves[0], half, Type::accepts)?,
                symbols.optional_destination(&halves[1], half, Type::accepts)?,
            ],
            source: symbols.source(from, of, Type::accepts)?,
            half_bits: half.bits,
        },
        (_, Operand::Vector(halves)) if of.kind == Kind::Bits && halves.len() == 2 => {
            let pack: Binary = match half.bits {
                8 => |low, high| low & 0xff | high << 8,
                16 => |low, high| low & 0xffff | high << 16,
                _ => |low, high| low & 0xffff_ffff | high << 32,
            };
            let sources = symbols.sources([&halves[0], &halves[1]], &[half; 2])?;
            Operation::Binary(symbols.destination(to, of, Type::accepts)?, sources, pack)
        }
        _ => Operation::Move(symbols.destination(to, of, Type::accepts)?, symbols.move_source(from, of)?),
    })
}

fn transfer<'text>(
    parts: &[&str],
    address: &Operand<'text>,
    values: &Operand<'text>,
    symbols: &mut Symbols<'text>,
) -> Parsed<Transfer> {
    let (head, count, element) = match parts {
        [head @ .., "v2", of] => (head, 2, named(of)?),
        [head @ .., "v4", of] => (head, 4, named(of)?),
        [head @ .., of] => (head, 1, named(of)?),
        [] => return Err(UNKNOWN.into()),
    };
    let space = match head {
        ["ld", "param"] => Space::Parameter,
        ["ld", "global", "nc"] | [_, "global"] | [_, "volatile", "global"] => Space::Global,
        [_, "shared"] | [_, "volatile", "shared"] => Space::Shared,
        _ => return Err(UNKNOWN.into()),
    };
    if !element.is_storable() || element.bytes() * usize::from(count) > 16 {
        return Err(UNKNOWN.into());
    }
    let mut slots = [SINK; 4];
    for (slot, value) in slots.iter_mut().zip(symbols.elements(values, count)?) {
        *slot = match head[0] {
            "st" => symbols.source(value, element, Type::accepts_wider)?,
            _ if count > 1 => symbols.optional_destination(value, element, Type::accepts_wider)?,
            _ => symbols.destination(value, element, Type::accepts_wider)?,
        };
    }
    let address = symbols.address(address, space)?;
    Ok(Transfer { address, element, count, volatile: head[1] == "volatile", slots })
}

fn atomic<'text>(
    modifiers: &[&str],
    result: Option<&Operand<'text>>,
    operands: &[Operand<'text>],
    symbols: &mut Symbols<'text>,
) -> Parsed<Operation> {
    let (space, name, type_name) = match *modifiers {
        ["global", name, of] => (Space::Global, name, of),
        ["shared", name, of] => (Space::Shared, name, of),
        _ => return Err(UNKNOWN.into()),
    };
    let of = named(type_name)?;
    if of.kind == Kind::Float {
        return Err("float atomics make the result depend on the schedule".into());
    }
    let update = atomic_update(name, type_name).ok_or(UNKNOWN)?;
    let (address, values) = match (name, operands) {
        ("cas" | "exch", _) if result.is_none() => return Err(UNKNOWN.into()),
        ("cas", [address, expected, new]) => (address, [expected, new]),
        (_, [address, value]) if name != "cas" => (address, [value, value]),
        _ => return Err("wrong number of operands".into()),
    };
    Ok(Operation::Atomic(Box::new(Atomic {
        address: symbols.address(address, space)?,
        size: of.bytes(),
        update,
        operands: symbols.sources(values, &[of; 2])?,
        result: match result {
            Some(result) => symbols.optional_destination(result, of, Type::accepts)?,
            None => SINK,
        },
    })))
}

fn shuffle<'text>(mode: &str, operands: &[Operand<'text>], symbols: &mut Symbols<'text>) -> Parsed<Collective> {
    let mode = match mode {
        "idx" => ShuffleMode::Index,
        "up" => ShuffleMode::Up,
        "down" => ShuffleMode::Down,
        "bfly" => ShuffleMode::Butterfly,
        _ => return Err(UNKNOWN.into()),
    };
    let [results, value, lane, bounds] = operands else {
        return Err("wrong number of operands".into());
    };
    let (result, in_range) = match *results {
        Operand::Pair(result, in_range) => (
            symbols.register(result, Type::B32, Type::accepts)?,
            symbols.register(in_range, Type::PREDICATE, Type::accepts)?,
        ),
        _ => (symbols.destination(results, Type::B32, Type::accepts)?, SINK),
    };
    let [value, lane, bounds] = symbols.sources([value, lane, bounds], &[Type::B32, Type::U32, Type::U32])?;
    Ok(Collective::Shuffle { mode, result, in_range, value, lane, bounds })
}

fn warp<'text>(collective: Collective, mask: &Operand<'text>, symbols: &mut Symbols<'text>) -> Parsed<Operation> {
    Ok(Operation::Warp { mask: symbols.source(mask, Type::U32, Type::accepts)?, collective })
}
