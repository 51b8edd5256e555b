//! The one place where a call is planned or run.

use clap::ArgMatches;
use gatherfuse::cuda::Device;
use gatherfuse::{Arg, Call, Error, Kernel, Plan, Tensor};

use crate::options;
use crate::uploads::Uploads;
use crate::value::Value;

/// How calls are run.
#[derive(Clone, Copy)]
pub struct Executor {
    pub threads: usize,
    /// The ordinal of the GPU, if they run on one.
    pub gpu: Option<usize>,
    /// If there is one, fusion is off.
    unfused_budget: Option<usize>,
}

impl Executor {
    /// Runs fused, as [`options::threads`] and [`options::device`] say.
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

    pub fn call<'a>(self, kernel: &'a Kernel, args: impl Iterator<Item = Arg<'a>>) -> Call<'a, Vec<Tensor>> {
        let call = kernel.call(args).threads(self.threads);
        match self.unfused_budget {
            Some(budget) => call.unfused(budget),
            None => call,
        }
    }
}
