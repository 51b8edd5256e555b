//! The statements of an entry: nested scopes, declarations, labels and instructions.

use std::collections::HashMap;

use super::declaration::{declared_type, shared_variable};
use super::operand::{Operand, operand};
use super::symbols::{Symbol, Symbols};
use super::tokens::{Tokens, identifier};
use super::{Parsed, decode};
use crate::instruction::{Condition, Instruction, Operation};

/// A label is visible throughout its scope, so branches are resolved when a scope closes.
#[derive(Default)]
struct Labels<'text> {
    defined: HashMap<&'text str, usize>,
    unresolved: Vec<Jump<'text>>,
}

struct Jump<'text> {
    label: &'text str,
    instruction: usize,
    token_position: usize,
}

/// Reads from after the entry's opening brace to its closing one.
pub(super) fn body<'text>(tokens: &mut Tokens<'text>, symbols: &mut Symbols<'text>) -> Parsed<Vec<Instruction>> {
    let mut code = Vec::new();
    if let Some(jump) = scope(tokens, symbols, &mut code)?.first() {
        tokens.rewind(jump.token_position);
        return Err(format!("label `{}` is not defined", jump.label));
    }
    code.push(Instruction { guard: None, operation: Operation::Return, line: tokens.line() });
    Ok(code)
}

/// Gives the branches that leave the scope.
fn scope<'text>(
    tokens: &mut Tokens<'text>,
    symbols: &mut Symbols<'text>,
    code: &mut Vec<Instruction>,
) -> Parsed<Vec<Jump<'text>>> {
    let mut labels = Labels::default();
    loop {
        match tokens.take()? {
            "}" => break,
            "{" => {
                symbols.open_scope();
                labels.unresolved.extend(scope(tokens, symbols, code)?);
                symbols.close_scope();
            }
            ".reg" => registers(tokens, symbols)?,
            ".shared" => {
                let (name, variable) = shared_variable(tokens, false)?;
                symbols.declare(name, Symbol::Shared(variable))?;
            }
            ".pragma" => {
                ["\"", "nounroll", "\"", ";"].iter().try_for_each(|word| tokens.expect(word))?;
            }
            label if tokens.take_if(":") => {
                if labels.defined.insert(identifier(label)?, code.len()).is_some() {
                    return Err(format!("label `{label}` is defined twice"));
                }
            }
            first => code.push(instruction(first, tokens, symbols, &mut labels, code.len())?),
        }
    }
    labels.unresolved.retain(|jump| match labels.defined.get(jump.label) {
        Some(&target) => {
            code[jump.instruction].operation = Operation::Branch(target);
            false
        }
        None => true,
    });
    Ok(labels.unresolved)
}

fn registers<'text>(tokens: &mut Tokens<'text>, symbols: &mut Symbols<'text>) -> Parsed<()> {
    let of = declared_type(tokens)?;
    tokens.list(|tokens| {
        let name = tokens.identifier()?;
        if !tokens.take_if("<") {
            return symbols.declare(name, Symbol::Register(of));
        }
        let count = if tokens.take_if("0") { 0 } else { tokens.count()? };
        tokens.expect(">")?;
        symbols.declare_numbered(name, count, of)
    })?;
    tokens.expect(";")
}

fn instruction<'text>(
    first: &'text str,
    tokens: &mut Tokens<'text>,
    symbols: &mut Symbols<'text>,
    labels: &mut Labels<'text>,
    index: usize,
) -> Parsed<Instruction> {
    let line = tokens.line();
    let (guard, opcode): (Option<Condition>, _) = match first {
        "@" => (Some(symbols.condition(&operand(tokens)?)?), tokens.take()?),
        _ => (None, first),
    };
    let operands = if tokens.peek() == Some(";") { Vec::new() } else { tokens.list(operand)? };
    let operation = match (opcode, &operands[..]) {
        ("bra" | "bra.uni", &[Operand::Name(label)]) => {
            let token_position = tokens.position();
            labels.unresolved.push(Jump { label, instruction: index, token_position });
            Operation::Branch(usize::MAX)
        }
        _ => decode::operation(opcode, &operands, symbols).map_err(|message| format!("`{opcode}`: {message}"))?,
    };
    tokens.expect(";")?;
    Ok(Instruction { guard, operation, line })
}
