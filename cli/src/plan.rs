//! `gatherfuse plan`: the memory that a call would take, fused and unfused, without running it.

use anyhow::Result;
use bytesize::ByteSize;
use clap::ArgMatches;
use gatherfuse::{Arg, Error, Kernel};

use crate::execute::Executor;
use crate::kernels::KernelCommand;
use crate::value::Value;
use crate::{gradients, options, sources};

pub const COMMAND: KernelCommand = KernelCommand {
    name: "plan",
    about: "Print the memory that a call would take, fused and unfused",
    options: |_| vec![options::dtype(), options::device(), options::threads()],
    tensors: Some(sources::option),
    action: plan,
};

fn plan(kernel: &Kernel, matches: &ArgMatches) -> Result<String> {
    let (mut values, executor) = (sources::values(kernel, matches)?, Executor::new(matches));
    let mut text = report("forward", executor, kernel, &values)?;
    if let Some(backward) = gradients::backward_for(kernel, &values) {
        let incoming = gradients::shapes(kernel, &values)?;
        values.splice(0..0, incoming.into_iter().map(|(dtype, shape)| Value::Plain(Arg::Shape(dtype, shape))));
        text += &report("backward", executor, backward, &values)?;
    }
    Ok(text)
}

fn report(direction: &str, executor: Executor, kernel: &Kernel, values: &[Value]) -> Result<String> {
    let fused = executor.plan(kernel, values)?;
    let unfused = match executor.unfused(usize::MAX).plan(kernel, values) {
        Ok(plan) => bytes(plan.workspace_bytes),
        Err(Error::DependsOnData { value }) => format!("depends on the data: `{value}` is padded to its longest row"),
        Err(Error::Allocation { bytes, .. }) => format!("{bytes} bytes, which cannot be allocated"),
        Err(error @ Error::Data { .. }) => format!("would fail: {error}"),
        Err(error) => return Err(error.into()),
    };
    let (outputs, fused) = (bytes(fused.output_bytes), bytes(fused.workspace_bytes));
    Ok(format!(
        "{direction}\n  outputs            {outputs}\n  fused workspace    {fused}\n  unfused workspace  {unfused}\n"
    ))
}

fn bytes(count: usize) -> String {
    format!("{count} bytes ({})", ByteSize(count as u64))
}
