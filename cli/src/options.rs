//! The options that several commands have, and the means to declare and read any option.

use std::num::NonZero;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use gatherfuse::DType;
use gatherfuse_runtime::interop::MAX_THREADS;

/// The value of an option that is required or has a default.
pub fn get<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, id: &str) -> T {
    matches.get_one::<T>(id).expect("the option is required or has a default").clone()
}

/// Lets an option take several words, after one flag or after several.
pub fn several(option: Arg) -> Arg {
    option.num_args(1..).action(ArgAction::Append)
}

/// A parser that takes one of the names, and gives the value beside it.
pub fn choice<T: Copy + Send + Sync + 'static>(choices: Vec<(&'static str, T)>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name))
        .map(move |chosen| choices.iter().find(|(name, _)| *name == chosen).expect("it was on offer").1)
}

pub fn dtype() -> Arg {
    Arg::new("dtype")
        .long("dtype")
        .value_name("TYPE")
        .value_parser(choice(DType::ALL.iter().map(|&dtype| (dtype.name(), dtype)).collect()))
        .default_value("f32")
        .help("The element type that the kernel's type parameters stand for")
}

pub fn device() -> Arg {
    let gpu = |text: &str| match text {
        "cpu" => Ok(None),
        "cuda" => Ok(Some(0)),
        _ => text
            .strip_prefix("cuda:")
            .and_then(|ordinal| ordinal.parse::<usize>().ok())
            .map(Some)
            .ok_or("give cpu, cuda or cuda:N"),
    };
    Arg::new("device")
        .long("device")
        .value_name("cpu|cuda[:N]")
        .value_parser(gpu)
        .default_value("cpu")
        .help("Where the kernel runs")
}

pub fn threads() -> Arg {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Arg::new("threads")
        .long("threads")
        .value_name("N")
        .value_parser(value_parser!(u16).range(1..=MAX_THREADS as i64))
        .default_value(cores.min(MAX_THREADS).to_string())
        .help("The most threads to use; results do not depend on it")
}

pub fn budget() -> Arg {
    let bytes = |text: &str| match text.parse::<ByteSize>() {
        Ok(size) => Ok(usize::try_from(size.as_u64()).unwrap_or(usize::MAX)),
        Err(_) => Err("give a number of bytes, such as 1000000, 500MB or 4GiB"),
    };
    Arg::new("budget")
        .long("budget")
        .value_name("BYTES")
        .value_parser(bytes)
        .default_value("4GiB")
        .help("The most memory that an unfused call may take for its intermediates")
}
