//! `gatherfuse plan`: the memory that a call would take, fused and unfused, without running it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::ArgMatches;
use gatherfuse::{Arg, DType, Error, Kernel, Param};

use crate::execute::Executor;
use crate::kernels::KernelCommand;
use crate::value::Value;
use crate::{gradients, npy, options, params, streams};

pub const COMMAND: KernelCommand = KernelCommand {
    name: "plan",
    about: "Print the memory that a call would take, fused and unfused",
    options: |_| vec![options::dtype(), options::device(), options::threads()],
    tensors: Some(|option| option.value_name("SHAPE|NPY").value_parser(source)),
    action: plan,
};

#[derive(Clone)]
enum Source {
    Shape(Option<DType>, Vec<usize>),
    File(PathBuf),
}

fn source(text: &str) -> Result<Source, String> {
    let is_npy = Path::new(text).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    if is_npy || streams::is_standard(text) {
        return Ok(Source::File(text.into()));
    }
    let typed = |&dtype: &DType| Some((Some(dtype), text.strip_prefix(dtype.name())?.strip_prefix(':')?));
    let (dtype, sizes) = DType::ALL.iter().find_map(typed).unwrap_or((None, text));
    params::shape(sizes)
        .map(|shape| Source::Shape(dtype, shape))
        .map_err(|problem| format!("{problem}; give a shape such as 2,3 or u8:2,3, or an .npy file"))
}

fn plan(kernel: &Kernel, matches: &ArgMatches) -> Result<String> {
    let tensor = |param: &Param, source: &Source| {
        let (flag, fixed) = (params::flag(param), params::fixed_dtype(param));
        Ok(match source {
            Source::Shape(dtype, shape) => {
                Value::Plain(Arg::Shape(dtype.or(fixed).unwrap_or(options::get(matches, "dtype")), shape.clone()))
            }
            Source::File(path) => Value::Tensor(npy::read(path, fixed).with_context(|| format!("--{flag}"))?.0),
        })
    };
    let (mut values, executor) = (params::values(kernel, matches, tensor)?, Executor::new(matches));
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
