//! `gatherfuse bench`: each workload, or any kernel with its arguments, fused and unfused, forward and backward.

mod gpu;
mod measure;
mod random;
mod report;
mod seeded;
mod sizes;
mod workloads;

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command};
use gatherfuse::cuda::Device;
use gatherfuse::{Error, Kernel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::execute::Executor;
use crate::kernels::{KernelCommand, file_option};
use crate::value::Value;
use crate::{gradients, options, params, sources};
use measure::Cell;
use random::Random;
use report::{Report, Row};
use workloads::WORKLOADS;

const ABOUT: &str = "Measure time and peak memory, fused against unfused";

/// `gatherfuse bench KERNEL [OPTIONS]`
pub const KERNEL_COMMAND: KernelCommand = KernelCommand {
    name: "bench",
    about: ABOUT,
    options: |_| [options::dtype()].into_iter().chain(shared_options()).collect(),
    tensors: Some(sources::option),
    action: respond_for_kernel,
};

/// `gatherfuse bench [WORKLOAD]`
pub fn command() -> Command {
    let names: Vec<_> = WORKLOADS.iter().map(|workload| workload.name).collect();
    let own = [
        Arg::new("workload").value_name("WORKLOAD").value_parser(names).help("Run only this workload"),
        sizes::option(),
        Arg::new("once").long("once").action(ArgAction::SetTrue).hide(true).help("Run each fused call once, untimed"),
        file_option(),
    ];
    let more = "To measure any kernel on shapes or files of your own, give its name and parameters as for `plan`.";
    Command::new("bench").about(ABOUT).after_help(more).args(own).args(shared_options())
}

fn shared_options() -> [Arg; 4] {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON, not a table");
    [json, options::device(), options::threads(), options::budget()]
}

/// Whether the words name one of `kernels` that is no workload, or give the first parameter of any.
pub fn names_a_kernel(kernels: &[&Kernel], words: &[OsString]) -> bool {
    let has = |wanted: &str| words.iter().any(|word| word.to_string_lossy().split('=').next() == Some(wanted));
    kernels.iter().any(|kernel| {
        (has(kernel.name()) && WORKLOADS.iter().all(|workload| workload.name != kernel.name()))
            || kernel.params().first().is_some_and(|param| has(&format!("--{}", params::flag(param))))
    })
}

pub fn respond(matches: &ArgMatches) -> Result<String> {
    let only = matches.get_one::<String>("workload");
    let chosen: Vec<_> = WORKLOADS.iter().filter(|workload| only.is_none_or(|name| name == workload.name)).collect();
    let (bench, is_untimed, mut rows) = (Bench::new(matches, chosen.len())?, matches.get_flag("once"), vec![]);
    for workload in chosen {
        bench.progress.set_message(format!("{}: making its data", workload.name));
        let (kernel, mut random) = ((workload.kernel)(), Random::new());
        let mut values = (workload.values)(&mut random);
        let mut sizes = matches.get_many("size").into_iter().flatten();
        let outcome = sizes.try_for_each(|size| sizes::cut(kernel, &mut values, size)).and_then(|()| {
            for_directions(kernel, values, &mut random, |direction, runs, values| match is_untimed {
                true => Ok(bench.executor.run(runs, values).map(drop)?),
                false => bench.row([workload.name, kernel.name()], direction, runs, values).map(|row| rows.push(row)),
            })
        });
        outcome.with_context(|| format!("workload `{}`", workload.name))?;
        bench.progress.inc(1);
    }
    if is_untimed { Ok(String::new()) } else { bench.report(matches, rows) }
}

fn respond_for_kernel(kernel: &Kernel, matches: &ArgMatches) -> Result<String> {
    let (mut values, bench, mut random) = (sources::values(kernel, matches)?, Bench::new(matches, 1)?, Random::new());
    let (seeded, mut rows) = (seeded::fill(kernel, &mut values, &mut random)?, vec![]);
    let outcome = for_directions(kernel, values, &mut random, |direction, runs, values| {
        bench.row([kernel.name(); 2], direction, runs, values).map(|row| rows.push(row))
    });
    match outcome {
        Err(error) if !seeded.is_empty() && matches!(error.downcast_ref(), Some(Error::Data { .. })) => {
            Err(error
                .context(format!("{} hold random data; give an .npy file where that will not do", seeded.join(", "))))
        }
        outcome => outcome.and_then(|()| bench.report(matches, rows)),
    }
}

/// Gives `visit` a kernel's forward, and then its backward if it has one, each with its arguments.
fn for_directions(
    kernel: &Kernel,
    mut values: Vec<Value>,
    random: &mut Random,
    mut visit: impl FnMut(&'static str, &Kernel, &[Value]) -> Result<()>,
) -> Result<()> {
    visit("forward", kernel, &values)?;
    let Some(backward) = gradients::backward_for(kernel, &values) else { return Ok(()) };
    let gradient =
        |(dtype, shape): (_, Vec<_>)| seeded::tensor(dtype, &shape, || random.noise().into()).map(Value::Tensor);
    let incoming = gradients::shapes(kernel, &values)?.into_iter().map(gradient).collect::<Result<Vec<_>>>();
    values.splice(0..0, incoming.context("the output's gradient")?);
    visit("backward", backward, &values)
}

struct Bench {
    executor: Executor,
    device: Option<Device>,
    budget: usize,
    progress: ProgressBar,
}

impl Bench {
    fn new(matches: &ArgMatches, workloads: usize) -> Result<Bench> {
        let progress = ProgressBar::new(workloads as u64)
            .with_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        let (executor, budget) = (Executor::new(matches), options::get(matches, "budget"));
        Ok(Bench { executor, device: executor.gpu.map(Device::new).transpose()?, budget, progress })
    }

    fn row(
        &self,
        [workload, forward]: [&str; 2],
        direction: &'static str,
        kernel: &Kernel,
        values: &[Value],
    ) -> Result<Row> {
        let cell = |mode: &str, executor: Executor, least_runs| {
            self.progress.set_message(format!("{workload}: {direction}, {mode}"));
            match &self.device {
                Some(device) => gpu::measure(least_runs, device, executor, kernel, values),
                None => measure::on_cpu(least_runs, || executor.run(kernel, values)),
            }
        };
        let fused = cell("fused", self.executor, 4)?;
        // One unfused run can take many seconds.
        let unfused = match cell("unfused", self.executor.unfused(self.budget), 1) {
            Err(Error::Data { message, .. }) => Cell::Refused { refusal: message },
            outcome => outcome?,
        };
        Ok(Row { workload: workload.into(), kernel: forward.into(), direction, fused, unfused })
    }

    fn report(&self, matches: &ArgMatches, results: Vec<Row>) -> Result<String> {
        let device = self.device.as_ref().map_or("cpu".into(), |device| format!("{device:?}"));
        let report = Report { device, threads: self.executor.threads, budget_bytes: self.budget, results };
        Ok(if matches.get_flag("json") { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() })
    }
}
