//! The syntax of an instruction's operands, before names and types are looked at.

use super::Parsed;
use super::tokens::{self, Tokens};

#[derive(Debug)]
pub(super) enum Operand<'text> {
    Name(&'text str),
    /// `variable+4`
    Displaced(&'text str, i64),
    /// `!%p`
    Negated(&'text str),
    /// `%r|%p`
    Pair(&'text str, &'text str),
    Integer(i128),
    Float {
        bits: u64,
        width: u8,
    },
    /// `[base+4]`
    Address(&'text str, i64),
    /// `{a, b}`
    Vector(Vec<Operand<'text>>),
}

pub(super) fn operand<'text>(tokens: &mut Tokens<'text>) -> Parsed<Operand<'text>> {
    if tokens.take_if("{") {
        let elements = tokens.list(scalar)?;
        tokens.expect("}")?;
        Ok(Operand::Vector(elements))
    } else if tokens.take_if("[") {
        let base = tokens.identifier()?;
        let offset = if tokens.take_if("+") { offset(tokens)? } else { 0 };
        tokens.expect("]")?;
        Ok(Operand::Address(base, offset))
    } else {
        scalar(tokens)
    }
}

fn scalar<'text>(tokens: &mut Tokens<'text>) -> Parsed<Operand<'text>> {
    let token = tokens.take()?;
    Ok(match token {
        "!" => Operand::Negated(tokens.identifier()?),
        "-" => Operand::Integer(-integer(tokens.take()?)?),
        _ if token.starts_with(|first: char| first.is_ascii_digit()) => number(token)?,
        _ if tokens.take_if("|") => Operand::Pair(token, tokens.identifier()?),
        _ if tokens.take_if("+") => Operand::Displaced(token, offset(tokens)?),
        _ => Operand::Name(token),
    })
}

fn number(token: &str) -> Parsed<Operand<'static>> {
    let width = match (token.get(..2), token.len()) {
        (Some("0f" | "0F"), 10) => 32,
        (Some("0d" | "0D"), 18) => 64,
        _ => return integer(token).map(Operand::Integer),
    };
    let bits = u64::from_str_radix(&token[2..], 16);
    Ok(Operand::Float { bits: bits.map_err(|_| format!("`{token}` is not a hex float"))?, width })
}

fn integer(token: &str) -> Parsed<i128> {
    let value = tokens::integer(token).map(i128::from);
    value.ok_or_else(|| format!("`{token}` is neither an integer nor an unsigned hex float"))
}

fn offset(tokens: &mut Tokens) -> Parsed<i64> {
    let sign = if tokens.take_if("-") { -1 } else { 1 };
    let offset = sign * integer(tokens.take()?)?;
    i32::try_from(offset).map(i64::from).map_err(|_| format!("offset {offset} needs over 32 bits"))
}
