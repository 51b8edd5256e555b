//! Parses `enum` and `match`.

use heck::ToSnakeCase;
use syn::parse::ParseStream;
use syn::{Error, Ident, Result, Token, Visibility, braced, token};

use super::expr::{block, expression, unary};
use super::{attributes, doc_only, expect, list, name};
use crate::ast::{Arm, Enum, ExprKind, is_type};

/// The most names of an enum, and the most patterns of a `match`.
const MAX_CASES: usize = 64;

impl Enum {
    /// How a caller spells each name.
    pub fn choices(&self) -> Vec<String> {
        self.variants.iter().map(|(_, variant)| variant.to_string().to_snake_case()).collect()
    }
}

/// `enum Padding { Zeros, Border }`
pub(super) fn declaration(input: ParseStream, doc: String, visibility: Visibility) -> Result<Enum> {
    let (_, name): (Token![enum], _) = (input.parse()?, name(input)?);
    if is_type(&name) {
        return Err(Error::new(name.span(), format!("`{name}` already names a type; choose another name")));
    }
    let content;
    braced!(content in input);
    let item = Enum { doc, visibility, name, variants: list(&content, variant)? };
    if !(1..=MAX_CASES).contains(&item.variants.len()) {
        return Err(Error::new(item.name.span(), format!("an `enum` lists from 1 to {MAX_CASES} names")));
    }
    let choices = item.choices();
    match (0..choices.len()).find(|&position| choices[..position].contains(&choices[position])) {
        Some(again) => {
            let problem = format!("a caller spells two names {:?}; give each its own", choices[again]);
            Err(Error::new(item.variants[again].1.span(), problem))
        }
        None => Ok(item),
    }
}

fn variant(input: ParseStream) -> Result<(String, Ident)> {
    let variant = (doc_only(attributes(input)?)?, name(input)?);
    match input.is_empty() || input.peek(Token![,]) {
        true => Ok(variant),
        false => Err(input.error("an `enum` only lists names, with no fields or numbers: `enum Mode { Sum, Mean }`")),
    }
}

/// `match value { Padding::Zeros | Padding::Border => a, _ => b }`
pub(super) fn matching(input: ParseStream) -> Result<ExprKind> {
    let (_, value): (Token![match], _) = (input.parse()?, expression(input)?);
    let (content, mut cases, mut arms): (_, _, Vec<Arm>);
    braced!(content in input);
    (cases, arms) = (0, vec![]);
    while !content.is_empty() {
        if arms.last().is_some_and(|arm| arm.patterns.is_empty()) {
            return Err(content.error("this is never reached; `_` comes last"));
        }
        let mut patterns = vec![];
        if content.parse::<Option<Token![_]>>()?.is_none() {
            while patterns.is_empty() || content.parse::<Option<Token![|]>>()?.is_some() {
                cases += 1;
                if cases > MAX_CASES {
                    return Err(content.error(format!("a `match` may have {MAX_CASES} patterns; look up a table")));
                }
                patterns.push(unary(&content)?);
            }
        }
        expect::<Token![=>]>(
            &content,
            "expected `=>`; a pattern is a name such as `Padding::Zeros`, an integer or `_`",
        )?;
        let is_block = content.peek(token::Brace);
        arms.push(Arm { patterns, value: if is_block { block(&content)? } else { expression(&content)? } });
        if content.peek(Token![,]) || !(is_block || content.is_empty()) {
            content.parse::<Token![,]>()?;
        }
    }
    Ok(ExprKind::Match(Box::new(value), arms))
}
