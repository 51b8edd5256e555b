//! Parses the items of a source: modules, helpers, and kernels.

mod choice;
mod expr;
mod nesting;
pub(crate) mod scatter;
mod statement;

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitStr, Result, Token, bracketed, parenthesized, token};

use crate::ast::{Expr, Helper, HelperParam, Kernel, Output, Param, ParamKind, Source, TypeName};

pub fn source(tokens: TokenStream) -> Result<Source> {
    nesting::check(tokens.clone())?;
    syn::parse2(tokens)
}

/// A name. `r#type` is the name `type`.
fn name(input: ParseStream) -> Result<Ident> {
    if input.peek(Token![mut]) {
        return Err(input.error("nothing is mutable; write a running total as `sum(i => ..)`, or scatter with `for`"));
    }
    if input.peek(Token![while]) || input.peek(Token![loop]) {
        return Err(input.error("the only loops are reductions, such as `sum(i => ..)`, and `for`, which scatters"));
    }
    Ok(input.parse::<Ident>()?.unraw())
}

/// Items up to the end of `input`, with commas between them.
fn list<T>(input: ParseStream, item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
    Ok(input.parse_terminated(item, Token![,])?.into_iter().collect())
}

fn in_parentheses<T>(input: ParseStream, item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
    let content;
    parenthesized!(content in input);
    list(&content, item)
}

fn in_brackets<T>(input: ParseStream, item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
    let content;
    bracketed!(content in input);
    list(&content, item)
}

fn maybe_in_brackets<T>(input: ParseStream, item: fn(ParseStream) -> Result<T>) -> Result<Option<Vec<T>>> {
    input.peek(token::Bracket).then(|| in_brackets(input, item)).transpose()
}

/// A `T`, or this message in place of the bare "expected".
fn expect<T: Parse>(input: ParseStream, message: &str) -> Result<T> {
    let error = input.error(message);
    input.parse().map_err(|_| error)
}

/// `item`, or `(item, item, ..)`.
fn one_or_tuple<T>(input: ParseStream, item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
    let span = input.span();
    let items = if input.peek(token::Paren) { in_parentheses(input, item)? } else { vec![item(input)?] };
    if items.is_empty() {
        Err(Error::new(span, "these parentheses are empty; give at least one name"))
    } else {
        Ok(items)
    }
}

/// Doc comments, and the names in `#[grad(..)]`.
fn attributes(input: ParseStream) -> Result<(String, Vec<Ident>)> {
    let (mut lines, mut gradients) = (vec![], vec![]);
    while input.parse::<Option<Token![#]>>()?.is_some() {
        let content;
        bracketed!(content in input);
        let attribute = name(&content)?;
        if attribute == "doc" {
            content.parse::<Token![=]>()?;
            let line = content.parse::<LitStr>()?.value();
            lines.push(line.strip_prefix(' ').unwrap_or(&line).trim_end().to_owned());
        } else if attribute == "grad" {
            gradients.extend(in_parentheses(&content, name)?);
        } else {
            return Err(Error::new(
                attribute.span(),
                "unknown attribute; a kernel takes doc comments and `#[grad(..)]`",
            ));
        }
    }
    Ok((lines.join("\n"), gradients))
}

/// The doc comments of something that takes no other attribute.
fn doc_only((doc, gradients): (String, Vec<Ident>)) -> Result<String> {
    match gradients.first() {
        None => Ok(doc),
        Some(name) => Err(Error::new(name.span(), "`#[grad(..)]` belongs above a kernel: a `fn` with a result type")),
    }
}

impl Parse for Source {
    fn parse(input: ParseStream) -> Result<Source> {
        let mut source = Source::default();
        while !input.is_empty() {
            if input.parse::<Option<Token![use]>>()?.is_some() {
                if input.peek2(Token![::]) && name(&input.fork())? == "std" {
                    let (_, _, module): (_, Token![::], _) = (name(input)?, input.parse()?, name(input)?);
                    source.standard_modules.push(module);
                } else {
                    source.modules.push(expect(input, "expected a path, as in `use \"taps.gf\";`")?);
                }
                input.parse::<Token![;]>()?;
                continue;
            }
            let (attributes, visibility) = (attributes(input)?, input.parse()?);
            if input.peek(Token![const]) {
                doc_only(attributes)?;
                source.helpers.push(constant(input)?);
                continue;
            }
            if input.peek(Token![enum]) {
                source.enums.push(choice::declaration(input, doc_only(attributes)?, visibility)?);
                continue;
            }
            input.parse::<Token![fn]>()?;
            let name = name(input)?;
            if is_helper(input) {
                doc_only(attributes)?;
                let params = in_parentheses(input, helper_param)?;
                if let Some(param) = params.iter().skip_while(|it| it.default.is_none()).find(|it| it.default.is_none())
                {
                    let problem = "follows a parameter with a default; give it one too, or move it before that";
                    return Err(Error::new(param.name.span(), format!("`{}` {problem}", param.name)));
                }
                source.helpers.push(Helper { name, is_constant: false, ty: None, params, body: expr::block(input)? });
            } else {
                let (doc, gradients) = attributes;
                let (type_params, params) = (type_params(input)?, in_parentheses(input, Param::parse)?);
                let (outputs, body) = (outputs(input)?, statement::body(input)?);
                source.kernels.push(Kernel { doc, gradients, visibility, name, type_params, params, outputs, body });
            }
        }
        Ok(source)
    }
}

/// `const NAME = value;`, perhaps with a type.
fn constant(input: ParseStream) -> Result<Helper> {
    let (_, name): (Token![const], _) = (input.parse()?, name(input)?);
    let ty = input.parse::<Option<Token![:]>>()?.map(|_| input.parse()).transpose()?;
    let (_, value, _): (Token![=], _, Token![;]) = (input.parse()?, expr::expression(input)?, input.parse()?);
    Ok(Helper { name, is_constant: true, ty, params: vec![], body: value })
}

/// Whether the body follows the parameters at once.
fn is_helper(input: ParseStream) -> bool {
    let ahead = input.fork();
    ahead.peek(token::Paren) && ahead.parse::<TokenTree>().is_ok() && ahead.peek(token::Brace)
}

fn helper_param(input: ParseStream) -> Result<HelperParam> {
    let (name, sizes) = (name(input)?, maybe_in_brackets(input, name)?);
    if input.peek(Token![:]) {
        return Err(
            input.error("a helper's parameters have no types; for a kernel, add a result type such as `-> T[N]`")
        );
    }
    Ok(HelperParam { name, sizes, default: default(input)? })
}

/// `= value`, if that comes next.
fn default(input: ParseStream) -> Result<Option<Expr>> {
    input.parse::<Option<Token![=]>>()?.map(|_| expr::expression(input)).transpose()
}

fn type_params(input: ParseStream) -> Result<Vec<(Ident, Ident)>> {
    let mut params = vec![];
    if input.parse::<Option<Token![<]>>()?.is_some() {
        while input.parse::<Option<Token![>]>>()?.is_none() {
            let name = name(input)?;
            expect::<Token![:]>(input, "expected a bound, as in `T: Float`")?;
            params.push((name, input.parse()?));
            input.parse::<Option<Token![,]>>()?;
        }
    }
    Ok(params)
}

impl Parse for TypeName {
    fn parse(input: ParseStream) -> Result<TypeName> {
        let first = name(input)?;
        if first != "Wide" {
            return Ok(TypeName { name: first, is_wide: false });
        }
        let (_, name, _): (Token![<], _, Token![>]) = (input.parse()?, name(input)?, input.parse()?);
        Ok(TypeName { name, is_wide: true })
    }
}

impl Parse for Param {
    fn parse(input: ParseStream) -> Result<Param> {
        let (doc, name) = (doc_only(attributes(input)?)?, name(input)?);
        expect::<Token![:]>(input, "expected a type, as in `x: f32[N]`; only a helper, which has no `->`, has none")?;
        if input.peek(token::Bracket) {
            return Ok(Param { doc, name, kind: list_or_sizes(input)? });
        }
        let ty = input.parse()?;
        let kind = match maybe_in_brackets(input, expr::size)? {
            Some(shape) => ParamKind::Tensor(ty, shape),
            None => ParamKind::Scalar(ty, default(input)?),
        };
        Ok(Param { doc, name, kind })
    }
}

/// `[T[..]; L]`, `[f32; L]` or `[H, W]`.
fn list_or_sizes(input: ParseStream) -> Result<ParamKind> {
    let content;
    bracketed!(content in input);
    if content.is_empty() || content.peek2(Token![,]) || content.fork().parse::<TokenStream>()?.into_iter().count() == 1
    {
        return list(&content, name).map(ParamKind::Sizes);
    }
    let (element, shape) = (content.parse()?, maybe_in_brackets(&content, expr::size)?);
    expect::<Token![;]>(&content, "expected the length of the list, as in `[f32; L]`")?;
    Ok(ParamKind::List { element, shape, length: expr::expression(&content)? })
}

fn outputs(input: ParseStream) -> Result<Vec<Output>> {
    expect::<Token![->]>(input, "expected a result type, as in `-> T[N]`; a helper has none, and no `<..>` either")?;
    let is_tuple = input.peek(token::Paren);
    let named = |input: ParseStream| {
        let (name, _): (_, Token![:]) = (name(input)?, input.parse()?);
        output(input, name)
    };
    if is_tuple { one_or_tuple(input, named) } else { Ok(vec![output(input, Ident::new("out", input.span()))?]) }
}

fn output(input: ParseStream, name: Ident) -> Result<Output> {
    let element = input.parse()?;
    let shape = maybe_in_brackets(input, expr::size)?;
    let shape = shape.ok_or_else(|| input.error("expected a shape, as in `f32[N]`, or `f32[]` for one value"))?;
    Ok(Output { name, element, shape })
}
