//! Parses expressions, with Rust's precedence.

use proc_macro2::{Delimiter, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, Result, Token, braced, parenthesized, token};

use super::statement::statement;
use super::{choice, in_brackets, in_parentheses, list, name};
use crate::ast::{Expr, ExprKind, NO_SEMICOLON, Statement};

const COMPARISON: u8 = 3;

pub(super) fn expression(input: ParseStream) -> Result<Expr> {
    binary(input, 0)
}

/// The operator that comes next, and how tightly it binds.
fn peek_operator(input: ParseStream) -> Option<(&'static str, u8)> {
    macro_rules! first_of {
        ($($operator:tt $strength:expr),*) => {
            $(if input.peek(Token![$operator]) { return Some((stringify!($operator), $strength)); })*
        };
    }
    first_of!(|| 1, && 2, | 4, ^ 5, & 6, << 7, >> 7, + 8, - 8, * 9, / 9, % 9);
    first_of!(== COMPARISON, != COMPARISON, <= COMPARISON, >= COMPARISON, < COMPARISON, > COMPARISON);
    None
}

fn binary(input: ParseStream, weakest: u8) -> Result<Expr> {
    let mut left = unary(input)?;
    if input.peek(Token![.]) && !input.peek(Token![..]) && input.peek2(Ident) {
        let (_, method): (Token![.], _) = (input.parse()?, name(input)?);
        let call = match method.to_string().as_str() {
            "powi" | "powf" => "pow(x, y)".into(),
            "len" | "shape" | "size" => {
                return Err(Error::new(
                    method.span(),
                    "there are no methods; name a size in the signature: `x: f32[N]`",
                ));
            }
            "min" | "max" | "atan2" | "clamp" => format!("{method}(x, ..)"),
            _ => format!("{method}(x)"),
        };
        return Err(Error::new(method.span(), format!("there are no methods; write `{call}`, not `x.{method}()`")));
    }
    while let Some(keyword) = input.parse::<Option<Token![as]>>()? {
        left = Expr { span: keyword.span, kind: ExprKind::Cast(Box::new(left), input.parse()?) };
    }
    let mut previous = 0;
    while let Some((operator, strength)) = peek_operator(input).filter(|&(_, strength)| strength > weakest) {
        if strength == COMPARISON && previous == COMPARISON {
            return Err(input.error("comparisons do not chain; join them with `&&`"));
        }
        if operator == "*" && input.peek2(Token![*]) {
            return Err(input.error("there is no `**`; write `pow(x, y)`, or `x * x`"));
        }
        let span = input.span();
        for _ in 0..operator.len() {
            input.parse::<TokenTree>()?;
        }
        left = Expr { span, kind: ExprKind::Operator(operator, vec![left, binary(input, strength)?]) };
        previous = strength;
    }
    Ok(left)
}

pub(super) fn unary(input: ParseStream) -> Result<Expr> {
    let span = input.span();
    // An `$x:expr` of `macro_rules!` comes in invisible brackets.
    if let Some((inside, ..)) = input.cursor().group(Delimiter::None) {
        input.parse::<TokenTree>()?;
        return expression.parse2(inside.token_stream());
    }
    let kind = if input.peek(Token![-]) || input.peek(Token![!]) {
        let operator = if input.peek(Token![-]) { "-" } else { "!" };
        input.parse::<TokenTree>()?;
        ExprKind::Operator(operator, vec![unary(input)?])
    } else if input.peek(Lit) {
        match input.parse()? {
            // A mask or a hash's multiplier is its bits.
            Lit::Int(int) if int.suffix().is_empty() && int.to_string().starts_with("0x") => {
                ExprKind::Int(int.base10_parse::<u64>()?.cast_signed())
            }
            Lit::Int(int) if int.suffix().is_empty() => ExprKind::Int(int.base10_parse().map_err(|_| {
                Error::new(span, "this does not fit an `i64`; write it as a float, or its bits as `0x..`")
            })?),
            Lit::Float(float) if float.suffix().is_empty() => ExprKind::Float(float.base10_parse()?),
            Lit::Bool(bool) => ExprKind::Bool(bool.value),
            Lit::Str(_) => {
                let remedy = "declare names with `enum Mode { Sum, Mean }`, and write one as `Mode::Sum`";
                return Err(Error::new(span, format!("there are no strings; {remedy}")));
            }
            _ => return Err(Error::new(span, "expected a number with no suffix; `as` gives it a type")),
        }
    } else if input.peek(token::Paren) {
        let mut parts = in_parentheses(input, expression)?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        ExprKind::Tuple(parts)
    } else if input.peek(token::Brace) {
        return block(input);
    } else if input.parse::<Option<Token![if]>>()?.is_some() {
        let (condition, then) = (expression(input)?, block(input)?);
        input.parse::<Token![else]>().map_err(|_| Error::new(span, "this `if` has no `else`; add `else { 0 }`"))?;
        let otherwise = if input.peek(Token![if]) { unary(input)? } else { block(input)? };
        ExprKind::If(Box::new([condition, then, otherwise]))
    } else if input.peek(Token![match]) {
        choice::matching(input)?
    } else if input.peek(Ident) {
        named(input)?
    } else {
        let is_loop = input.peek(Token![for]) || input.peek(Token![while]) || input.peek(Token![loop]);
        let remedy = match is_loop {
            true => "; a loop in one is a reduction, such as `sum(i => ..)`, or a `for` after a `let total: [N];`",
            false if input.peek(Token![return]) => "; a block's value is its last expression, with no `return`",
            false if input.peek(Token![..]) => "; one plain index runs over all batch axes, as in `x[b, i]`",
            false => "",
        };
        return Err(input.error(format!("expected an expression{remedy}")));
    };
    Ok(Expr { span, kind })
}

fn named(input: ParseStream) -> Result<ExprKind> {
    let name = name(input)?;
    if input.parse::<Option<Token![::]>>()?.is_some() {
        let last = super::name(input)?;
        if input.peek(token::Paren) {
            return Err(Error::new(name.span(), format!("a function has no path; write `{last}(..)`")));
        }
        return Ok(ExprKind::Variant(name, last));
    }
    if input.peek(token::Bracket) {
        return Ok(ExprKind::Index(name, in_brackets(input, expression)?));
    }
    if !input.peek(token::Paren) {
        return Ok(ExprKind::Name(name));
    }
    let content;
    parenthesized!(content in input);
    let ahead = content.fork();
    while !ahead.peek(Token![=>]) {
        if ahead.parse::<TokenTree>().is_err() {
            return Ok(ExprKind::Call(name, list(&content, expression)?));
        }
    }
    let mut binders = vec![content.parse()?];
    while content.parse::<Option<Token![,]>>()?.is_some() {
        binders.push(content.parse()?);
    }
    content.parse::<Token![=>]>()?;
    Ok(ExprKind::Reduce(name, binders, Box::new(expression(&content)?)))
}

pub(super) fn block(input: ParseStream) -> Result<Expr> {
    let content;
    braced!(content in input);
    let (span, mut statements) = (content.span(), vec![]);
    while is_statement(&content, &statements) {
        statements.push(statement(&content)?);
    }
    let value = match statements.last() {
        Some(Statement::Require { .. } | Statement::Call(..)) if content.is_empty() => {
            Expr { span, kind: ExprKind::Tuple(vec![]) }
        }
        _ => expression(&content)?,
    };
    if !content.is_empty() {
        return Err(content.error(NO_SEMICOLON));
    }
    Ok(if statements.is_empty() { value } else { Expr { span, kind: ExprKind::Block(statements, Box::new(value)) } })
}

/// Whether a statement comes next in a block, after the `earlier` ones. A `for` needs a target among those.
fn is_statement(input: ParseStream, earlier: &[Statement]) -> bool {
    if input.peek(Token![for]) {
        return earlier.iter().any(|statement| matches!(statement, Statement::Accumulator(..)));
    }
    let ahead = input.fork();
    let skips = |is_next: bool| is_next && ahead.parse::<TokenTree>().is_ok();
    let is_call = skips(ahead.peek(Ident)) && {
        skips(ahead.peek(token::Bracket));
        skips(ahead.peek(token::Paren)) && ahead.peek(Token![;])
    };
    is_call || input.peek(Token![let]) || input.peek(Token![#]) || input.peek(Token![const])
}

/// One size of a shape.
pub(super) fn size(input: ParseStream) -> Result<Expr> {
    let span = input.span();
    match input.parse::<Option<Token![..]>>()? {
        Some(_) if input.peek(Ident) => Ok(Expr { span, kind: ExprKind::Batch(name(input)?) }),
        Some(_) => Err(Error::new(span, "batch axes have a name, as in `..B`")),
        None => expression(input),
    }
}
