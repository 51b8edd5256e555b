//! Turns a kernel's parameters into command-line options, and their values into arguments.

use std::str::FromStr;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, value_parser};
use gatherfuse::{Arg, DType, Kernel, Param, ParamKind};

use crate::options::{get, several};
use crate::value::Value;

/// Completes the option of a tensor parameter with what its value is.
pub type TensorOption = fn(clap::Arg) -> clap::Arg;

/// The option's name without its dashes, which is also its id.
pub fn flag(param: &Param) -> String {
    param.name.trim_start_matches("r#").trim_matches('_').replace('_', "-")
}

/// The kind of each part of a list, or else of the parameter itself.
fn part_kind(param: &Param) -> &ParamKind {
    if let ParamKind::List(kind) = &param.kind { kind } else { &param.kind }
}

/// The element type of a parameter's tensors, unless that is a type parameter.
pub fn fixed_dtype(param: &Param) -> Option<DType> {
    if let ParamKind::Tensor { dtype, .. } = *part_kind(param) { dtype } else { None }
}

pub fn is_read(param: &Param) -> bool {
    matches!(part_kind(param), ParamKind::Tensor { is_read: true, .. })
}

pub fn for_param(param: &Param, tensors: TensorOption) -> clap::Arg {
    let doc = param.doc.replace('\n', " ");
    let option = clap::Arg::new(flag(param)).long(flag(param)).help_heading("Parameters").help(&doc);
    let number = |option: clap::Arg, name| option.value_name(name).allow_hyphen_values(true);
    let declared = |option: clap::Arg| option.help(format!("{doc} {}", param.declaration).trim().to_owned());
    let (option, default) = match param.kind {
        ParamKind::Sizes(count) => {
            let names = param.declaration.replace(['[', ']', ' '], "").to_uppercase();
            (
                option.value_name(names).allow_hyphen_values(true).value_parser(move |text: &str| sizes(text, count)),
                None,
            )
        }
        ParamKind::Int(default) => {
            (number(option, "INT").value_parser(value_parser!(i64)), default.map(|value| value.to_string()))
        }
        ParamKind::Float(default) => {
            (number(option, "FLOAT").value_parser(value_parser!(f64)), default.map(|value| format!("{value:?}")))
        }
        ParamKind::Bool(default) => {
            let option = option.value_name("true|false").num_args(0..=1).default_missing_value("true");
            (option.value_parser(value_parser!(bool)).hide_possible_values(true), default.map(|on| on.to_string()))
        }
        ParamKind::Choice { ref choices, ref default, .. } => {
            (option.value_name("NAME").value_parser(PossibleValuesParser::new(choices)), default.clone())
        }
        ParamKind::List(ref kind) => {
            let option = match **kind {
                ParamKind::Int(_) => number(option, "INT,..").value_parser(list(Arg::Int, "an integer")),
                ParamKind::Float(_) => number(option, "FLOAT,..").value_parser(list(Arg::Float, "a number")),
                ParamKind::Bool(_) => number(option, "true|false,..").value_parser(list(Arg::Bool, "true or false")),
                _ => several(tensors(option)),
            };
            (declared(option), None)
        }
        _ => (declared(tensors(option)), None),
    };
    match default {
        Some(default) => option.default_value(default),
        None => option.required(true),
    }
}

/// One value for each parameter of the kernel. `tensor` gives that of a tensor, from its word as it was parsed.
pub fn values<Word: Clone + Send + Sync + 'static>(
    kernel: &Kernel,
    matches: &ArgMatches,
    tensor: impl Fn(&Param, &Word) -> Result<Value>,
) -> Result<Vec<Value>> {
    let value = |param: &Param| {
        let flag = &flag(param);
        Ok(Value::Plain(match param.kind {
            ParamKind::Tensor { .. } => return tensor(param, &get(matches, flag)),
            ParamKind::List(ref kind) if matches!(**kind, ParamKind::Tensor { .. }) => {
                let words = matches.get_many(flag).expect("the option is required");
                return words.map(|word| tensor(param, word)).collect::<Result<_>>().map(Value::List);
            }
            ParamKind::List(_) => get(matches, flag),
            ParamKind::Sizes(_) => Arg::Sizes(get(matches, flag)),
            ParamKind::Int(_) => Arg::Int(get(matches, flag)),
            ParamKind::Float(_) => Arg::Float(get(matches, flag)),
            ParamKind::Bool(_) => Arg::Bool(get(matches, flag)),
            ParamKind::Choice { .. } => Arg::Choice(get(matches, flag)),
            _ => bail!("the command line cannot give `{}: {}`", param.name, param.declaration),
        }))
    };
    kernel.params().iter().map(value).collect()
}

/// Parses words between commas, each of which is to be `what`.
fn separated<T: FromStr>(text: &str, what: &str) -> Result<Vec<T>, String> {
    text.split_terminator(',').map(|word| word.trim().parse().map_err(|_| format!("`{word}` is not {what}"))).collect()
}

fn list<T: FromStr + 'static>(
    part: fn(T) -> Arg<'static>,
    what: &'static str,
) -> impl TypedValueParser<Value = Arg<'static>> {
    move |text: &str| separated(text, what).map(|parts| Arg::List(parts.into_iter().map(part).collect()))
}

/// Parses a list such as `2,256,100,168`.
pub fn shape(text: &str) -> Result<Vec<usize>, String> {
    separated(text, "a size")
}

fn sizes(text: &str, count: usize) -> Result<Vec<usize>, String> {
    match shape(text)? {
        sizes if sizes.len() == count => Ok(sizes),
        sizes if sizes.len() == 1 => Ok(sizes.repeat(count)),
        sizes => Err(format!("it has {} sizes, but takes {count}", sizes.len())),
    }
}
