//! The kernel language: from tokens to a checked graph.
//!
//! One parser serves the macro and text given at run time. Every mistake is reported at its token, with a remedy.
//! This crate does no I/O: the caller reads the modules that a source names. It is internal: only `gatherfuse` itself
//! has a stable interface.

mod ast;
mod check;
mod helpers;
mod parse;

use gatherfuse_ir::Graph;
use proc_macro2::TokenStream;
use syn::{Error, Ident, Result, Visibility};

use ast::Source;
use helpers::{Helpers, Layer};

const MAX_TEXT_BYTES: usize = 1 << 20;

const PRELUDE: &str = include_str!("prelude.gf");
const STANDARD_MODULES: &[(&str, &str)] = &[("boxes", include_str!("boxes.gf"))];

/// A kernel that has passed every check, its gradients included.
pub struct Kernel {
    pub visibility: Visibility,
    pub name: Ident,
    pub graph: Graph,
}

/// Gives the text of the module at a path, or why it cannot.
pub type ReadModule<'a> = dyn FnMut(&str) -> std::result::Result<String, String> + 'a;

pub fn check_tokens(tokens: TokenStream, read_module: &mut ReadModule) -> Result<Vec<Kernel>> {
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
        Ok(kernels) => Ok(kernels.into_iter().map(|kernel| kernel.graph).collect()),
        Err(error) => Err(locate(error, text)),
    }
}

/// `describe` words a mistake in the text of a module.
fn check_source(
    source: Source,
    read_module: &mut ReadModule,
    describe: fn(Error, &str) -> String,
) -> Result<Vec<Kernel>> {
    let mut helpers = Helpers::default();
    helpers.add(Layer::Prelude, parse_text(PRELUDE).expect("the prelude parses").helpers)?;
    if let Some(name) =
        source.standard_modules.iter().find(|&name| STANDARD_MODULES.iter().all(|(known, _)| name != known))
    {
        let known: Vec<_> = STANDARD_MODULES.iter().map(|&(name, _)| name).collect();
        return Err(Error::new(name.span(), format!("`std` has no module `{name}`; use one of: {}", known.join(", "))));
    }
    for (_, text) in STANDARD_MODULES.iter().filter(|(name, _)| source.standard_modules.iter().any(|used| used == name))
    {
        helpers.add(Layer::Standard, parse_text(text).expect("a standard module parses").helpers)?;
    }
    for path in &source.modules {
        let fail = |problem| Error::new(path.span(), format!("in module {:?}: {problem}", path.value()));
        let text = read_module(&path.value()).map_err(fail)?;
        let module = parse_text(&text).map_err(|error| fail(describe(error, &text)))?;
        if !module.kernels.is_empty() || !module.modules.is_empty() || !module.standard_modules.is_empty() {
            return Err(fail("a module holds only helpers; move its kernels and `use` lines here".into()));
        }
        helpers.add(Layer::Modules, module.helpers).map_err(|error| fail(describe(error, &text)))?;
    }
    check::item_names(&source)?;
    helpers.add(Layer::Source, source.helpers)?;
    let check = |kernel: ast::Kernel| {
        Ok(Kernel { graph: check::kernel(&kernel, &helpers)?, visibility: kernel.visibility, name: kernel.name })
    };
    source.kernels.into_iter().map(check).collect()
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
