//! Parses `for` statements, which scatter.

use gatherfuse_ir::Reduction;
use syn::parse::ParseStream;
use syn::{Result, Token, braced, token};

use super::expr::expression;
use super::{maybe_in_brackets, name, one_or_tuple};
use crate::ast::{Expr, ExprKind, Step};

/// `for k, c { .. }`
pub(super) fn for_loop(input: ParseStream) -> Result<Step> {
    input.parse::<Token![for]>()?;
    let mut binders = vec![input.parse()?];
    while input.parse::<Option<Token![,]>>()?.is_some() {
        binders.push(input.parse()?);
    }
    Ok(Step::For(binders, block(input)?))
}

fn block(input: ParseStream) -> Result<Vec<Step>> {
    let (content, mut steps);
    braced!(content in input);
    steps = vec![];
    while !content.is_empty() {
        steps.push(step(&content)?);
    }
    Ok(steps)
}

fn step(input: ParseStream) -> Result<Step> {
    if input.peek(Token![for]) {
        return for_loop(input);
    }
    if input.parse::<Option<Token![if]>>()?.is_some() {
        let (condition, then) = (expression(input)?, block(input)?);
        let otherwise = match input.parse::<Option<Token![else]>>()? {
            None => vec![],
            Some(_) if input.peek(Token![if]) => vec![step(input)?],
            Some(_) => block(input)?,
        };
        return Ok(Step::If(condition, [then, otherwise]));
    }
    if input.peek(Token![continue]) || input.peek(Token![break]) || input.peek(Token![return]) {
        return Err(input.error("a `for` takes all its steps; put what some must skip under an `if`"));
    }
    if input.cursor().ident().is_some_and(|(word, _)| word == "require") {
        return Err(input.error("a `require` stands outside the `for`, with indices of its own: `require[k](..);`"));
    }
    let step = if input.parse::<Option<Token![let]>>()?.is_some() {
        let names = one_or_tuple(input, name)?;
        if input.peek(token::Bracket) {
            return Err(input.error("a `let` in a `for` has no indices; move it before the `for`"));
        }
        input.parse::<Token![=]>()?;
        Step::Let(names, expression(input)?)
    } else {
        let (span, target) = (input.span(), name(input)?);
        let index = maybe_in_brackets(input, expression)?.unwrap_or_default();
        Step::Add(Expr { span, kind: ExprKind::Index(target, index) }, operator(input)?, expression(input)?)
    };
    input.parse::<Token![;]>()?;
    Ok(step)
}

/// `+=`, `max=` or `min=`.
pub(super) fn operator(input: ParseStream) -> Result<Reduction> {
    let reduction = match input.cursor().ident() {
        None if input.peek(Token![+=]) => return input.parse::<Token![+=]>().map(|_| Reduction::Sum),
        None if input.peek(Token![-=]) => return Err(input.error("there is no `-=`; write `+= -(..)`")),
        Some((word, _)) if word == "max" && input.peek2(Token![=]) => Reduction::Max,
        Some((word, _)) if word == "min" && input.peek2(Token![=]) => Reduction::Min,
        _ => return Err(input.error("expected `+=`, `max=` or `min=`; `out[i] = ..;` needs no `for`")),
    };
    name(input)?;
    input.parse::<Token![=]>().map(|_| reduction)
}

pub(crate) fn spelling(operator: Reduction) -> &'static str {
    match operator {
        Reduction::Max => "max=",
        Reduction::Min => "min=",
        _ => "+=",
    }
}
