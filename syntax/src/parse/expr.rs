//! Parses expressions, with Rust's precedence.

use proc_macro2::{Delimiter, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, Result, Token, braced, parenthesized, token};

use super::{choice, in_brackets, in_parentheses, list, name, one_or_tuple};
use crate::ast::{Expr, ExprKind};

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
            Lit::Int(int) if int.suffix().is_empty() => ExprKind::Int(
                int.base10_parse().map_err(|_| Error::new(span, "this does not fit an `i64`; write it as a float"))?,
            ),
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
        let remedy = if is_loop { "; a loop in one is a reduction, such as `sum(i => ..)`" } else { "" };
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
    lets_then_value(&content)
}

fn lets_then_value(input: ParseStream) -> Result<Expr> {
    let Some(keyword) = input.parse::<Option<Token![let]>>()? else {
        let value = expression(input)?;
        return if input.is_empty() {
            Ok(value)
        } else {
            Err(input.error("a block ends with its value, with no `;` after it"))
        };
    };
    let names = one_or_tuple(input, name)?;
    if input.peek(token::Bracket) {
        return Err(input.error("a `let` in a block has no indices; move it to the kernel's body"));
    }
    let (_, value, _): (Token![=], _, Token![;]) = (input.parse()?, expression(input)?, input.parse()?);
    Ok(Expr { span: keyword.span, kind: ExprKind::Let(names, Box::new([value, lets_then_value(input)?])) })
}
