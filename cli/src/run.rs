//! `gatherfuse run`: a kernel, and its backward if asked, from .npy files to .npy files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use gatherfuse::Kernel;

use crate::execute::{self, Executor};
use crate::kernels::KernelCommand;
use crate::options::{self, Value};
use crate::save::Destinations;
use crate::{gradients, npy};

pub const COMMAND: KernelCommand = KernelCommand {
    name: "run",
    about: "Run a kernel, and its backward if asked, on .npy files",
    options: own_options,
    tensors: Some(npy_option),
    action: run,
};

fn npy_option(option: Arg) -> Arg {
    option.value_name("NPY").value_parser(value_parser!(PathBuf))
}

/// Each option that takes files, with its purpose and the name of the tensor in each file.
fn file_options(kernel: &Kernel) -> [(&'static str, &'static str, Vec<&str>); 3] {
    let incoming = gradients::incoming(kernel).iter().map(|param| param.name.as_str());
    [
        ("out", "Where to write each output", kernel.outputs().collect()),
        ("grad", "The gradient of each output, for the backward", incoming.collect()),
        (
            "grad-out",
            "Where to write each input's gradient",
            kernel.backward().into_iter().flat_map(Kernel::outputs).collect(),
        ),
    ]
}

fn own_options(kernel: &Kernel) -> Vec<Arg> {
    let [out, grad, grad_out] = file_options(kernel).map(|(flag, purpose, names)| {
        let help = format!("{purpose}; one each for: {}", names.join(", "));
        npy_option(Arg::new(flag).long(flag)).action(ArgAction::Append).help(help).hide(names.is_empty())
    });
    vec![
        out.required(true),
        grad.requires("grad-out"),
        grad_out.requires("grad"),
        execute::device_option(),
        execute::threads_option(),
        Arg::new("unfused")
            .long("unfused")
            .action(ArgAction::SetTrue)
            .help("Turn fusion off: store every intermediate"),
        execute::budget_option().requires("unfused"),
    ]
}

fn paths<'m>(matches: &'m ArgMatches, flag: &str, names: &[&str]) -> Result<Vec<&'m Path>> {
    let paths: Vec<_> = matches.get_many::<PathBuf>(flag).into_iter().flatten().map(PathBuf::as_path).collect();
    ensure!(
        paths.is_empty() || paths.len() == names.len(),
        "give --{flag} once for each of: {} (expected {}, found {})",
        names.join(", "),
        names.len(),
        paths.len(),
    );
    Ok(paths)
}

fn run(kernel: &Kernel, matches: &ArgMatches) -> Result<String> {
    let backward = matches.contains_id("grad").then(|| gradients::backward(kernel)).transpose()?;
    let [out, grad, grad_out] = file_options(kernel).map(|(flag, _, names)| paths(matches, flag, &names));
    let (grad, destinations) = (grad?, Destinations::new(out?.into_iter().chain(grad_out?))?);

    let read = |flag: &str, path: &Path, dtype| npy::read(path, dtype).map(Value::Tensor).context(format!("--{flag}"));
    let mut values = options::values(kernel, matches, |param| {
        let flag = options::flag(param);
        read(&flag, &options::get::<PathBuf>(matches, &flag), options::fixed_dtype(param))
    })?;
    let gradient = |((dtype, _), path)| read("grad", path, Some(dtype));
    let incoming: Vec<_> =
        gradients::shapes(kernel, &values)?.into_iter().zip(grad).map(gradient).collect::<Result<_>>()?;

    let mut executor = Executor::new(matches);
    if matches.get_flag("unfused") {
        executor = executor.unfused(options::get(matches, "budget"));
    }
    let mut results = executor.run(kernel, &values)?;
    if let Some(backward) = backward {
        values.splice(0..0, incoming);
        results.extend(executor.run(backward, &values)?);
    }
    destinations.save(&results)?;
    Ok(String::new())
}
