//! The one place where a call is planned or run, and the options that say how.

use std::num::NonZero;

use bytesize::ByteSize;
use clap::{Arg, ArgMatches, value_parser};
use gatherfuse::cuda::{self, Device};
use gatherfuse::{Call, Error, Kernel, Plan, Tensor};

use crate::options;
use crate::value::Value;

const MAX_THREADS: u16 = 1024;

/// How calls are run.
#[derive(Clone, Copy)]
pub struct Executor {
    pub threads: usize,
    /// The ordinal of the GPU, if they run on one.
    pub gpu: Option<usize>,
    /// If there is one, fusion is off.
    unfused_budget: Option<usize>,
}

/// A call's tensors, copied to a GPU.
pub struct Uploads<'a> {
    values: &'a [Value],
    /// For each value, one for each of its tensors; or none, if the kernel needs only their shapes.
    tensors: Vec<Vec<cuda::Tensor>>,
}

impl<'a> Uploads<'a> {
    pub fn new(device: &Device, kernel: &Kernel, values: &'a [Value]) -> Result<Self, Error> {
        let upload = |(param, value): (_, &Value)| {
            let parts = value.parts().iter().filter_map(|part| match part {
                Value::Tensor(tensor) if options::is_read(param) => Some(device.upload(tensor)),
                _ => None,
            });
            parts.collect::<Result<_, _>>()
        };
        Ok(Uploads { values, tensors: kernel.params().iter().zip(values).map(upload).collect::<Result<_, _>>()? })
    }

    pub fn args(&self) -> impl Iterator<Item = gatherfuse::Arg<'_>> {
        self.values.iter().zip(&self.tensors).map(|(value, tensors)| match (value, tensors.as_slice()) {
            (_, []) => value.as_arg(),
            (Value::List(_), _) => gatherfuse::Arg::List(tensors.iter().map(Into::into).collect()),
            (_, [tensor, ..]) => tensor.into(),
        })
    }
}

impl Executor {
    /// Runs fused, as [`threads_option`] and [`device_option`] say.
    pub fn new(matches: &ArgMatches) -> Executor {
        let threads = options::get::<u16>(matches, "threads").into();
        Executor { threads, gpu: options::get(matches, "device"), unfused_budget: None }
    }

    pub fn unfused(self, budget: usize) -> Executor {
        Executor { unfused_budget: Some(budget), ..self }
    }

    pub fn run(self, kernel: &Kernel, values: &[Value]) -> Result<Vec<Tensor>, Error> {
        let Some(ordinal) = self.gpu else { return self.call(kernel, values.iter().map(Value::as_arg)).run() };
        let device = Device::new(ordinal)?;
        let outputs = self.call(kernel, Uploads::new(&device, kernel, values)?.args()).launch(&device)?;
        device.check()?;
        outputs.iter().map(|output| output.download()).collect()
    }

    pub fn plan(self, kernel: &Kernel, values: &[Value]) -> Result<Plan, Error> {
        let call = self.call(kernel, values.iter().map(Value::as_arg));
        if self.gpu.is_some() { call.plan_cuda() } else { call.plan() }
    }

    pub fn call<'a>(
        self,
        kernel: &'a Kernel,
        args: impl Iterator<Item = gatherfuse::Arg<'a>>,
    ) -> Call<'a, Vec<Tensor>> {
        let call = kernel.call(args).threads(self.threads);
        match self.unfused_budget {
            Some(budget) => call.unfused(budget),
            None => call,
        }
    }
}

pub fn device_option() -> Arg {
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
