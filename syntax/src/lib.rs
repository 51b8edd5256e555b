//! The kernel language: from tokens to a checked graph.
//!
//! One parser serves the macro and text given at run time. Every mistake is reported at its token, with a remedy.
//! This crate does no I/O: the caller reads the modules that a source names. It is internal: only `gatherfuse` itself
//! has a stable interface.

mod ast;
mod check;
mod parse;

use std::collections::HashMap;

use gatherfuse_ir::Graph;
use proc_macro2::TokenStream;
use syn::{Error, Ident, Result, Visibility};

use ast::{Helper, Source};

const PRELUDE: &str = include_str!("prelude.gf");

/// A kernel that has passed every check, its gradients included.
pub struct Kernel {
    pub visibility: Visibility,
    pub name: Ident,
    pub graph: Graph,
}

/// Gives the text of the module at a path, or why it cannot.
pub type ReadModule<'a> = dyn FnMut(&str) -> std::result::Result<String, String> + 'a;

pub fn check_tokens(tokens: TokenStream, read_module: &mut ReadModule) -> Result<Vec<Kernel>> {
    let source: Source = syn::parse2(tokens)?;
    let mut helpers = HashMap::new();
    let import = |helper: Helper| (helper.name.to_string(), Helper { is_imported: true, ..helper });
    helpers.extend(parse_text(PRELUDE).expect("the prelude parses").helpers.into_iter().map(import));
    for path in &source.modules {
        let fail = |problem| Error::new(path.span(), format!("in module {:?}: {problem}", path.value()));
        let module = parse_text(&read_module(&path.value()).map_err(fail)?).map_err(|error| fail(error.to_string()))?;
        if !module.kernels.is_empty() || !module.modules.is_empty() {
            return Err(fail("a module holds only helpers; move its kernels and `use` lines here".into()));
        }
        helpers.extend(module.helpers.into_iter().map(import));
    }
    check::distinct(
        source.helpers.iter().map(|helper| &helper.name).chain(source.kernels.iter().map(|kernel| &kernel.name)),
    )?;
    helpers.extend(source.helpers.into_iter().map(|helper| (helper.name.to_string(), helper)));
    let check = |kernel: ast::Kernel| {
        Ok(Kernel { graph: check::kernel(&kernel, &helpers)?, visibility: kernel.visibility, name: kernel.name })
    };
    source.kernels.into_iter().map(check).collect()
}

/// A mistake in text given at run time. Lines and columns count from 1.
pub struct Mistake {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

pub fn check_text(text: &str, read_module: &mut ReadModule) -> std::result::Result<Vec<Graph>, Mistake> {
    match tokenise(text).and_then(|tokens| check_tokens(tokens, read_module)) {
        Ok(kernels) => Ok(kernels.into_iter().map(|kernel| kernel.graph).collect()),
        Err(error) => {
            let (start, message) = (error.span().start(), error.to_string());
            // An error at the end of the text has no token to point at.
            Err(match error.span().byte_range().is_empty() && message.starts_with("unexpected end of input") {
                true => Mistake {
                    line: text.lines().count().max(1),
                    column: text.lines().last().map_or(0, str::len) + 1,
                    message,
                },
                false => Mistake { line: start.line, column: start.column + 1, message },
            })
        }
    }
}

fn tokenise(text: &str) -> Result<TokenStream> {
    text.parse().map_err(|error: proc_macro2::LexError| {
        Error::new(error.span(), "a bracket or quote is not matched, or this character is not part of the language")
    })
}

fn parse_text(text: &str) -> Result<Source> {
    syn::parse2(tokenise(text)?)
}
