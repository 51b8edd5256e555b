//! Declarations of parameters and shared variables, and an entry's block-size directives.

use super::Parsed;
use super::tokens::Tokens;
use crate::kernel::{Kernel, MAX_PARAMETER_BYTES, Parameter, SharedVariable};
use crate::types::Type;

const MAX_ALIGNMENT: usize = 4096;

pub(super) fn declared_type(tokens: &mut Tokens) -> Parsed<Type> {
    let token = tokens.take()?;
    let named = token.strip_prefix('.').and_then(Type::named);
    named.ok_or_else(|| format!("expected a type, found `{token}`"))
}

/// Reads `.align 8 .b8 name[24]` as its name, alignment and size. `name[]` has no size.
fn variable<'text>(tokens: &mut Tokens<'text>) -> Parsed<(&'text str, usize, Option<usize>)> {
    let alignment = if tokens.take_if(".align") { tokens.count()? as usize } else { 1 };
    if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
        return Err(format!("unsupported alignment {alignment}"));
    }
    let element = declared_type(tokens)?;
    if !element.is_storable() {
        return Err(format!("a variable cannot have type {element}"));
    }
    let name = tokens.identifier()?;
    let length = if !tokens.take_if("[") {
        Some(1)
    } else if tokens.take_if("]") {
        None
    } else {
        let length = tokens.count()? as usize;
        tokens.expect("]")?;
        Some(length)
    };
    Ok((name, alignment.max(element.bytes()), length.map(|length| length * element.bytes())))
}

/// Reads what follows `.shared`.
pub(super) fn shared_variable<'text>(
    tokens: &mut Tokens<'text>,
    is_extern: bool,
) -> Parsed<(&'text str, SharedVariable)> {
    let (name, alignment, size) = variable(tokens)?;
    tokens.expect(";")?;
    if size.is_none() != is_extern {
        return Err(format!("`{name}` must have a size or be .extern, and not both"));
    }
    Ok((name, SharedVariable { alignment, size }))
}

/// Reads one `.param`, lays it out after the kernel's others, and gives its name.
pub(super) fn parameter<'text>(tokens: &mut Tokens<'text>, kernel: &mut Kernel) -> Parsed<&'text str> {
    tokens.expect(".param")?;
    let (name, alignment, size) = variable(tokens)?;
    kernel.parameters.push(Parameter {
        offset: kernel.parameter_bytes().next_multiple_of(alignment),
        size: size.ok_or_else(|| format!("parameter `{name}` has no size"))?,
    });
    if kernel.parameter_bytes() > MAX_PARAMETER_BYTES {
        return Err(format!("parameters take more than {MAX_PARAMETER_BYTES} bytes"));
    }
    Ok(name)
}

/// Reads the directives between an entry's parameters and its body, and the opening brace.
pub(super) fn block_directives(tokens: &mut Tokens, kernel: &mut Kernel) -> Parsed<()> {
    loop {
        match tokens.take()? {
            "{" => return Ok(()),
            // Only a hint for register allocation.
            ".minnctapersm" => _ = tokens.count()?,
            directive @ (".maxntid" | ".reqntid") => {
                if kernel.max_threads.is_some() {
                    return Err("an entry takes one .maxntid or one .reqntid".into());
                }
                let mut extents = tokens.list(Tokens::count)?;
                extents.resize(extents.len().max(3), 1);
                let block: [u32; 3] = extents.try_into().map_err(|_| "a block has three axes")?;
                kernel.max_threads = Some(block.into_iter().fold(1, u32::saturating_mul));
                kernel.required_block = (directive == ".reqntid").then_some(block);
            }
            token => return Err(format!("unknown directive `{token}`")),
        }
    }
}
