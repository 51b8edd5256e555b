//! The one place where a call is planned or run, and the options that say how.

use std::num::NonZero;

use bytesize::ByteSize;
use clap::{Arg, ArgMatches, value_parser};
use gatherfuse::{Call, Error, Kernel, Plan, Tensor};

use crate::options::{self, Value};

const MAX_THREADS: u16 = 1024;

/// How calls are run.
#[derive(Clone, Copy)]
pub struct Executor {
    pub threads: usize,
    /// If there is one, fusion is off.
    unfused_budget: Option<usize>,
}

impl Executor {
    /// Runs fused, as [`threads_option`] says.
    pub fn new(matches: &ArgMatches) -> Executor {
        Executor { threads: options::get::<u16>(matches, "threads").into(), unfused_budget: None }
    }

    pub fn unfused(self, budget: usize) -> Executor {
        Executor { unfused_budget: Some(budget), ..self }
    }

    pub fn run(self, kernel: &Kernel, values: &[Value]) -> Result<Vec<Tensor>, Error> {
        self.call(kernel, values).run()
    }

    pub fn plan(self, kernel: &Kernel, values: &[Value]) -> Result<Plan, Error> {
        self.call(kernel, values).plan()
    }

    fn call<'a>(self, kernel: &'a Kernel, values: &'a [Value]) -> Call<'a, Vec<Tensor>> {
        let call = kernel.call(values.iter().map(Value::as_arg)).threads(self.threads);
        match self.unfused_budget {
            Some(budget) => call.unfused(budget),
            None => call,
        }
    }
}

pub fn threads_option() -> Arg {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Arg::new("threads")
        .long("threads")
        .value_name("N")
        .value_parser(value_parser!(u16).range(1..=MAX_THREADS.into()))
        .default_value(cores.min(MAX_THREADS.into()).to_string())
        .help("The most threads to use; results do not depend on it")
}

pub fn budget_option() -> Arg {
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
