//! `gatherfuse bench`: each workload fused and unfused, forward and backward.

mod gpu;
mod measure;
mod random;
mod report;
mod sizes;
mod workloads;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command};
use gatherfuse::Kernel;
use gatherfuse::cuda::Device;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::execute::Executor;
use crate::value::Value;
use crate::{convert, gradients, options};
use random::Random;
use report::{Report, Row};
use workloads::{WORKLOADS, Workload};

pub fn command() -> Command {
    let names: Vec<_> = WORKLOADS.iter().map(|workload| workload.name).collect();
    Command::new("bench").about("Measure time and peak memory, fused against unfused").args([
        Arg::new("workload").value_name("WORKLOAD").value_parser(names).help("Run only this workload"),
        Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON, not a table"),
        sizes::option(),
        Arg::new("once").long("once").action(ArgAction::SetTrue).hide(true).help("Run each fused call once, untimed"),
        options::device(),
        options::threads(),
        options::budget(),
    ])
}

pub fn respond(matches: &ArgMatches) -> Result<String> {
    let only = matches.get_one::<String>("workload");
    let chosen: Vec<_> = WORKLOADS.iter().filter(|workload| only.is_none_or(|name| name == workload.name)).collect();
    let progress = ProgressBar::new(chosen.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let executor = Executor::new(matches);
    let bench = Bench {
        executor,
        device: executor.gpu.map(Device::new).transpose()?,
        budget: options::get(matches, "budget"),
        sizes: matches.get_many("size").into_iter().flatten().cloned().collect(),
        progress,
    };
    if matches.get_flag("once") {
        let run = |_, kernel: &Kernel, values: &[Value]| Ok(executor.run(kernel, values).map(drop)?);
        return chosen
            .into_iter()
            .try_for_each(|workload| bench.for_calls(workload, run).map(drop))
            .map(|()| String::new());
    }

    let device = bench.device.as_ref().map_or("cpu".into(), |device| format!("{device:?}"));
    let mut report = Report { device, threads: bench.executor.threads, budget_bytes: bench.budget, results: vec![] };
    for workload in chosen {
        let rows =
            bench.for_calls(workload, |direction, kernel, values| bench.row(workload, direction, kernel, values));
        report.results.extend(rows.with_context(|| format!("workload `{}`", workload.name))?);
        bench.progress.inc(1);
    }
    Ok(if matches.get_flag("json") { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() })
}

struct Bench {
    executor: Executor,
    device: Option<Device>,
    budget: usize,
    sizes: Vec<(String, usize)>,
    progress: ProgressBar,
}

impl Bench {
    /// What `visit` makes of a workload's forward, and of its backward if it has one.
    fn for_calls<R>(
        &self,
        workload: &Workload,
        visit: impl Fn(&'static str, &Kernel, &[Value]) -> Result<R>,
    ) -> Result<Vec<R>> {
        self.progress.set_message(format!("{}: making its data", workload.name));
        let (kernel, mut random) = ((workload.kernel)(), Random::new());
        let mut values = (workload.values)(&mut random);
        self.sizes.iter().try_for_each(|size| sizes::cut(kernel, &mut values, size))?;
        let mut rows = vec![visit("forward", kernel, &values)?];
        if let Some(backward) = gradients::backward_for(kernel, &values) {
            let gradient =
                |(dtype, shape): (_, Vec<_>)| convert::convert(random.normal(&shape), dtype).map(Value::Tensor);
            let incoming: Vec<_> =
                gradients::shapes(kernel, &values)?.into_iter().map(gradient).collect::<Result<_>>()?;
            values.splice(0..0, incoming);
            rows.push(visit("backward", backward, &values)?);
        }
        Ok(rows)
    }

    fn row(&self, workload: &Workload, direction: &'static str, kernel: &Kernel, values: &[Value]) -> Result<Row> {
        let cell = |mode: &str, executor: Executor, least_runs| {
            self.progress.set_message(format!("{}: {direction}, {mode}", workload.name));
            match &self.device {
                Some(device) => gpu::measure(least_runs, device, executor, kernel, values),
                None => measure::on_cpu(least_runs, || executor.run(kernel, values)),
            }
        };
        let fused = cell("fused", self.executor, 4)?;
        // One unfused run can take many seconds.
        let unfused = cell("unfused", self.executor.unfused(self.budget), 1)?;
        Ok(Row { workload: workload.name, kernel: (workload.kernel)().name(), direction, fused, unfused })
    }
}
