//! Refuses a source that nests too deeply, before anything recurses over it.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::{Error, Result};

const MAX_BRACKETS: usize = 32;

/// The most operator characters, `as`es, `if`s and `let`s on the way from a body to one of its operands.
const MAX_OPERATORS: usize = 200;

pub(super) fn check(tokens: TokenStream) -> Result<()> {
    tokens.into_iter().try_for_each(|token| match token {
        TokenTree::Group(group) => operators(group.stream(), group.span_open(), 1).map(drop),
        _ => Ok(()),
    })
}

/// A bound on the depth of any expression in `tokens`, which are inside this many `brackets`.
fn operators(tokens: TokenStream, open: Span, brackets: usize) -> Result<usize> {
    if brackets > MAX_BRACKETS {
        return Err(Error::new(open, format!("brackets may nest {MAX_BRACKETS} deep; name a part with `let`")));
    }
    let (mut deepest, mut lets, mut own, mut inner) = (0, 0, 0, 0);
    for token in tokens {
        match &token {
            TokenTree::Group(group) => inner = inner.max(operators(group.stream(), group.span_open(), brackets + 1)?),
            TokenTree::Punct(punct) if matches!(punct.as_char(), ',' | ';' | '#') => (own, inner) = (0, 0),
            TokenTree::Punct(_) => own += 1,
            TokenTree::Ident(word) if word == "as" || word == "if" => own += 1,
            TokenTree::Ident(word) if word == "let" => lets += 1,
            _ => {}
        }
        deepest = deepest.max(lets + own + inner);
        if deepest > MAX_OPERATORS {
            let message = format!("this chains more than {MAX_OPERATORS} operators and `let`s; use a reduction");
            return Err(Error::new(token.span(), message));
        }
    }
    Ok(deepest)
}
