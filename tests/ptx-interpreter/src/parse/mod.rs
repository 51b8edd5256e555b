//! PTX text to a [`Module`], in one pass. Anything that is not recognised is an error.

mod binding;
mod body;
mod declaration;
mod decode;
mod operand;
mod symbols;
mod tokens;

use crate::error::ParseError;
use crate::kernel::{Kernel, MAX_STATIC_SHARED_BYTES, Module, SharedVariable};
use symbols::{Symbol, Symbols};
use tokens::Tokens;

/// A failure is a message about the token taken last, which gives it its line.
type Parsed<T> = Result<T, String>;

const HEADER: [&str; 6] = [".version", "6.3", ".target", "sm_70", ".address_size", "64"];

impl Module {
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Module, ParseError> {
        let mut tokens = Tokens::new(text.as_ref())?;
        module(&mut tokens).map_err(|message| ParseError { line: tokens.line(), message })
    }
}

fn module(tokens: &mut Tokens) -> Parsed<Module> {
    HEADER.iter().try_for_each(|word| tokens.expect(word))?;
    let mut module = Module { kernels: Vec::new() };
    let mut shared_variables = Vec::new();
    while tokens.peek().is_some() {
        match tokens.take()? {
            ".shared" => shared_variables.push(declaration::shared_variable(tokens, false)?),
            ".extern" => {
                tokens.expect(".shared")?;
                shared_variables.push(declaration::shared_variable(tokens, true)?);
            }
            ".visible" => {
                tokens.expect(".entry")?;
                let name = tokens.identifier()?;
                if module.kernel(name).is_some() {
                    return Err(format!("entry `{name}` is defined twice"));
                }
                module.kernels.push(entry(tokens, name, &shared_variables)?);
            }
            token => return Err(format!("unknown directive `{token}`")),
        }
    }
    Ok(module)
}

fn entry<'text>(
    tokens: &mut Tokens<'text>,
    name: &str,
    module_variables: &[(&'text str, SharedVariable)],
) -> Parsed<Kernel> {
    let mut kernel = Kernel { name: name.into(), ..Kernel::default() };
    let mut symbols = Symbols::new();
    for &(name, variable) in module_variables {
        symbols.declare(name, Symbol::Shared(variable))?;
    }
    symbols.open_scope();
    tokens.expect("(")?;
    if !tokens.take_if(")") {
        tokens.list(|tokens| {
            let name = declaration::parameter(tokens, &mut kernel)?;
            symbols.declare(name, Symbol::Parameter(kernel.parameters.len() - 1))
        })?;
        tokens.expect(")")?;
    }
    declaration::block_directives(tokens, &mut kernel)?;
    kernel.instructions = body::body(tokens, &mut symbols)?;
    symbols.finish(&mut kernel);
    if kernel.static_shared_bytes() > MAX_STATIC_SHARED_BYTES {
        return Err(format!("`{name}` has over {MAX_STATIC_SHARED_BYTES} bytes of static shared memory"));
    }
    Ok(kernel)
}
