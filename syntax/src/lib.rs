//! The kernel language: from tokens to a checked graph.
//!
//! One parser serves the macro and text given at run time. Every mistake is reported at its token, with a remedy.
//! This crate does no I/O: the caller reads the modules that a source names. It is internal: only `gatherfuse` itself
//! has a stable interface.

mod ast;
mod check;
mod helpers;
mod parse;

use std::collections::BTreeSet;

use gatherfuse_ir::Graph;
use proc_macro2::TokenStream;
use syn::{Error, Ident, Result, Visibility};

pub use ast::Enum;
use ast::Source;
use helpers::Helpers;
pub use helpers::Layer;

const MAX_TEXT_BYTES: usize = 1 << 20;

const PRELUDE: &str = include_str!("prelude.gf");
const STANDARD_MODULES: &[(&str, &str)] =
    &[("boxes", include_str!("boxes.gf")), ("sampling", include_str!("sampling.gf"))];

/// A kernel that has passed every check, its gradients included.
pub struct Kernel {
    pub visibility: Visibility,
    pub name: Ident,
    pub graph: Graph,
    /// The declaration of each enum of the graph's signature, and where it stands.
    pub enums: Vec<(Layer, Enum)>,
}

/// What a source itself declares.
pub struct Checked {
    pub enums: Vec<Enum>,
    pub kernels: Vec<Kernel>,
}

/// Gives the text of the module at a path, or why it cannot.
pub type ReadModule<'a> = dyn FnMut(&str) -> std::result::Result<String, String> + 'a;

pub fn check_tokens(tokens: TokenStream, read_module: &mut ReadModule) -> Result<Checked> {
    // The compiler gives no positions in text that a macro parses.
    check_source(parse::source(tokens)?, read_module, |error, _| error.to_string())
}

/// A mistake in text given at run time. Lines and columns count from 1.
pub struct Mistake {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

pub fn check_text(text: &str, read_module: &mut ReadModule) -> std::result::Result<Vec<Graph>, Mistake> {
    let describe = |error: Error, module: &str| {
        let Mistake { line, column, message } = locate(error, module);
        format!("line {line}, column {column}: {message}")
    };
    match parse_text(text).and_then(|source| check_source(source, read_module, describe)) {
        Ok(checked) => Ok(checked.kernels.into_iter().map(|kernel| kernel.graph).collect()),
        Err(error) => Err(locate(error, text)),
    }
}

/// `describe` words a mistake in the text of a module.
fn check_source(source: Source, read_module: &mut ReadModule, describe: fn(Error, &str) -> String) -> Result<Checked> {
    let (mut helpers, mut standard) = (Helpers::default(), standard_modules(&source)?);
    helpers.add(Layer::Prelude, parse_text(PRELUDE).expect("the prelude parses").helpers, vec![])?;
    for path in &source.modules {
        let fail = |problem| Error::new(path.span(), format!("in module {:?}: {problem}", path.value()));
        let text = read_module(&path.value()).map_err(fail)?;
        let located = |error| fail(describe(error, &text));
        let module = parse_text(&text).map_err(located)?;
        if !module.kernels.is_empty() || !module.modules.is_empty() {
            return Err(fail("a module holds only helpers; move its kernels and `use` lines here".into()));
        }
        standard.extend(standard_modules(&module).map_err(located)?);
        helpers.add(Layer::Modules, module.helpers, module.enums).map_err(located)?;
    }
    for text in standard {
        let module = parse_text(text).expect("a standard module parses");
        helpers.add(Layer::Standard, module.helpers, module.enums)?;
    }
    check::item_names(&source)?;
    helpers.add(Layer::Source, source.helpers, source.enums.clone())?;
    let kernels = source.kernels.iter().map(|kernel| check::kernel(kernel, &helpers)).collect::<Result<_>>()?;
    Ok(Checked { enums: source.enums, kernels })
}

/// The texts of the modules of `std` that `source` uses.
fn standard_modules(source: &Source) -> Result<BTreeSet<&'static str>> {
    let text = |name: &Ident| {
        STANDARD_MODULES.iter().find(|(known, _)| name == known).map(|&(_, text)| text).ok_or_else(|| {
            let known: Vec<_> = STANDARD_MODULES.iter().map(|&(name, _)| name).collect();
            Error::new(name.span(), format!("`std` has no module `{name}`; use one of: {}", known.join(", ")))
        })
    };
    source.standard_modules.iter().map(text).collect()
}

/// With no byte order mark, and with each kind of line end as `\n`.
fn normalised(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn parse_text(text: &str) -> Result<Source> {
    if text.len() > MAX_TEXT_BYTES {
        let problem = format!("this text has {} bytes; split it into texts of {MAX_TEXT_BYTES} at most", text.len());
        return Err(Error::new(proc_macro2::Span::call_site(), problem));
    }
    parse::source(normalised(text).parse().map_err(|error: proc_macro2::LexError| {
        Error::new(error.span(), "a bracket or quote is not matched, or this character is not part of the language")
    })?)
}

fn locate(error: Error, text: &str) -> Mistake {
    let (start, message) = (error.span().start(), error.to_string());
    // An error at the end of the text has no token to point at.
    if error.span().byte_range().is_empty() && message.starts_with("unexpected end of input") {
        let text = normalised(text);
        let (line, last) = text.trim_end().lines().enumerate().last().unwrap_or_default();
        return Mistake { line: line + 1, column: last.chars().count() + 1, message };
    }
    Mistake { line: start.line, column: start.column + 1, message }
}
