//! Turns a kernel's parameters into command-line options, and their values into arguments.

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, value_parser};
use gatherfuse::{Arg, DType, Kernel, Param, ParamKind, Tensor};

/// Completes the option of a tensor parameter with what its value is.
pub type TensorOption = fn(clap::Arg) -> clap::Arg;

/// An argument that owns its data.
pub enum Value {
    Tensor(Tensor),
    Plain(Arg<'static>),
}

impl Value {
    pub fn as_arg(&self) -> Arg<'_> {
        match self {
            Value::Tensor(tensor) => tensor.into(),
            Value::Plain(arg) => arg.clone(),
        }
    }
}

/// The option's name without its dashes, which is also its id.
pub fn flag(param: &Param) -> String {
    param.name.trim_start_matches("r#").trim_matches('_').replace('_', "-")
}

/// The element type of a tensor parameter, unless that is a type parameter.
pub fn fixed_dtype(param: &Param) -> Option<DType> {
    if let ParamKind::Tensor { dtype, .. } = param.kind { dtype } else { None }
}

pub fn is_read(param: &Param) -> bool {
    matches!(param.kind, ParamKind::Tensor { is_read: true, .. })
}

pub fn for_param(param: &Param, tensors: TensorOption) -> clap::Arg {
    let doc = param.doc.replace('\n', " ");
    let option = clap::Arg::new(flag(param)).long(flag(param)).help_heading("Parameters").help(&doc);
    let number = |option: clap::Arg, name| option.value_name(name).allow_hyphen_values(true);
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
        _ => (tensors(option.help(format!("{doc} {}", param.declaration).trim().to_owned())), None),
    };
    match default {
        Some(default) => option.default_value(default),
        None => option.required(true),
    }
}

/// One value for each parameter of the kernel. `tensor` gives those of the tensors.
pub fn values(kernel: &Kernel, matches: &ArgMatches, tensor: impl Fn(&Param) -> Result<Value>) -> Result<Vec<Value>> {
    let value = |param: &Param| {
        let flag = &flag(param);
        Ok(Value::Plain(match param.kind {
            ParamKind::Tensor { .. } => return tensor(param),
            ParamKind::Sizes(_) => Arg::Sizes(get(matches, flag)),
            ParamKind::Int(_) => Arg::Int(get(matches, flag)),
            ParamKind::Float(_) => Arg::Float(get(matches, flag)),
            ParamKind::Bool(_) => Arg::Bool(get(matches, flag)),
            _ => bail!("the command line cannot give `{}: {}`", param.name, param.declaration),
        }))
    };
    kernel.params().iter().map(value).collect()
}

/// The value of an option that is required or has a default.
pub fn get<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, id: &str) -> T {
    matches.get_one::<T>(id).expect("the option is required or has a default").clone()
}

/// Parses a list such as `2,256,100,168`.
pub fn shape(text: &str) -> Result<Vec<usize>, String> {
    let size = |size: &str| size.trim().parse().map_err(|_| format!("`{size}` is not a size"));
    text.split_terminator(',').map(size).collect()
}

fn sizes(text: &str, count: usize) -> Result<Vec<usize>, String> {
    match shape(text)? {
        sizes if sizes.len() == count => Ok(sizes),
        sizes if sizes.len() == 1 => Ok(sizes.repeat(count)),
        sizes => Err(format!("it has {} sizes, but takes {count}", sizes.len())),
    }
}

/// A parser that takes one of the names, and gives the value beside it.
pub fn choice<T: Copy + Send + Sync + 'static>(choices: Vec<(&'static str, T)>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name))
        .map(move |chosen| choices.iter().find(|(name, _)| *name == chosen).expect("it was on offer").1)
}

pub fn dtype() -> clap::Arg {
    let floats = DType::ALL.iter().filter(|dtype| dtype.is_float()).map(|&dtype| (dtype.name(), dtype));
    clap::Arg::new("dtype")
        .long("dtype")
        .value_name("TYPE")
        .value_parser(choice(floats.collect()))
        .default_value("f32")
        .help("The element type that the kernel's type parameters stand for")
}
