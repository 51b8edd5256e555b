//! Parses the statements of a kernel's body or of a block, and the indices that they bind.

use gatherfuse_ir::Storage;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, Result, Token, braced, bracketed, parenthesized, token};

use super::{expect, expr, in_parentheses, list, maybe_in_brackets, name, one_or_tuple, scatter};
use crate::ast::{Binder, Expr, ExprKind, Statement, Target};

impl Parse for Binder {
    fn parse(input: ParseStream) -> Result<Binder> {
        let name =
            name(input).map_err(|error| Error::new(error.span(), "expected an index, as in `i` or `i in 0..n`"))?;
        if input.parse::<Option<Token![in]>>()?.is_none() {
            return Ok(Binder { name, range: None });
        }
        if input.peek(Token![..]) {
            return Err(input.error("a range has a start, as in `0..n`"));
        }
        let start = expr::expression(input)?;
        let end = if input.parse::<Option<Token![..=]>>()?.is_some() {
            let (span, last) = (input.span(), expr::expression(input)?);
            Expr { span, kind: ExprKind::Operator("+", vec![last, Expr { span, kind: ExprKind::Int(1) }]) }
        } else {
            input.parse::<Token![..]>()?;
            expr::expression(input)?
        };
        Ok(Binder { name, range: Some((start, end)) })
    }
}

impl Parse for Target {
    fn parse(input: ParseStream) -> Result<Target> {
        let (name, axes) = (name(input)?, maybe_in_brackets(input, Binder::parse)?);
        Ok(Target { name, is_indexed: axes.is_some(), axes: axes.unwrap_or_default() })
    }
}

pub(super) fn body(input: ParseStream) -> Result<Vec<Statement>> {
    let content;
    braced!(content in input);
    std::iter::from_fn(|| (!content.is_empty()).then(|| statement(&content))).collect()
}

pub(super) fn statement(input: ParseStream) -> Result<Statement> {
    if input.peek(Token![for]) {
        return scatter::for_loop(input).map(Statement::For);
    }
    let statement = up_to_semicolon(input)?;
    input.parse::<Token![;]>().map(|_| statement)
}

/// `#[store]` or `#[inline]`, if the statement starts with one.
fn storage(input: ParseStream) -> Result<Option<(Storage, Ident)>> {
    if input.parse::<Option<Token![#]>>()?.is_none() {
        return Ok(None);
    }
    let content;
    bracketed!(content in input);
    let attribute = name(&content)?;
    let problem = match attribute.to_string().as_str() {
        "store" | "inline" if !input.peek(Token![let]) => format!("`#[{attribute}]` belongs directly above a `let`"),
        "store" => return Ok(Some((Storage::Store, attribute))),
        "inline" => return Ok(Some((Storage::Inline, attribute))),
        _ => "unknown attribute; a `let` takes `#[store]` or `#[inline]`, and comments start with `//`".into(),
    };
    Err(Error::new(attribute.span(), problem))
}

/// What follows `let` in `let total: [N, C];`.
fn accumulator(input: ParseStream) -> Result<Statement> {
    let (name, _): (_, Token![:]) = (name(input)?, input.parse()?);
    let ty = (!input.peek(token::Bracket)).then(|| input.parse()).transpose()?;
    match maybe_in_brackets(input, expr::size)? {
        Some(sizes) if !input.peek(Token![=]) => Ok(Statement::Accumulator(name, ty, sizes)),
        _ => Err(input.error("a `let` has a value and no type, or else only a shape: `let total: [N];`")),
    }
}

fn up_to_semicolon(input: ParseStream) -> Result<Statement> {
    let storage = storage(input)?;
    let is_let = input.parse::<Option<Token![let]>>()?.is_some();
    if input.peek(Token![const]) {
        return Err(input.error("a `const` stands outside the kernel; move it there, or write `let`"));
    }
    if is_let && storage.is_none() && input.peek2(Token![:]) {
        return accumulator(input);
    }
    let ahead = input.fork();
    if name(&ahead).and_then(|_| maybe_in_brackets(&ahead, expr::expression)).is_ok()
        && let Ok(operator) = scatter::operator(&ahead.fork()).map(scatter::spelling)
    {
        let example = format!("for k {{ out[cell[k]] {operator} x[k]; }}");
        return Err(ahead.error(format!("`{operator}` belongs in a `for`, as in `{example}`")));
    }
    if input.peek(Token![return]) {
        return Err(input.error("there is no `return`; define an output, as in `out[i] = ..;`"));
    }
    let mut targets = one_or_tuple(input, Target::parse)?;
    if !is_let && targets[0].name == "require" {
        let content;
        parenthesized!(content in input);
        let usage = "expected a message, as in `require(N > 0, \"there are no rows\")`";
        let (condition, _, message): (_, Token![,], _) =
            (expr::expression(&content)?, expect(&content, usage)?, expect(&content, usage)?);
        content.parse::<Option<Token![,]>>()?;
        return Ok(Statement::Require {
            axes: targets.remove(0).axes,
            condition,
            message,
            details: list(&content, expr::expression)?,
        });
    }
    if !is_let && targets.len() == 1 && input.peek(token::Paren) && input.peek2(Token![;]) {
        let Target { name, axes, .. } = targets.remove(0);
        let (span, args) = (name.span(), in_parentheses(input, expr::expression)?);
        return Ok(Statement::Call(axes, Expr { span, kind: ExprKind::Call(name, args) }));
    }
    expect::<Token![=]>(input, "expected `=`; a statement is `let y[i] = ..;`, `out[i] = ..;` or `require(..);`")?;
    Ok(Statement::Define { is_let, storage, targets, value: expr::expression(input)? })
}
