//! `gatherfuse run`: a kernel, and its backward if asked, from .npy files to .npy files.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use gatherfuse::{DType, Kernel, Param, ParamKind, ops};
use gatherfuse_runtime::interop;

use crate::execute::Executor;
use crate::kernels::KernelCommand;
use crate::save::Destinations;
use crate::value::Value;
use crate::{convert, gradients, npy, options, params};

pub const COMMAND: KernelCommand = KernelCommand {
    name: "run",
    about: "Run a kernel, and its backward if asked, on .npy files (- is standard input or output)",
    options: own_options,
    tensors: Some(npy_option),
    action: run,
};

fn npy_option(option: Arg) -> Arg {
    option.value_name("NPY").value_parser(value_parser!(PathBuf))
}

/// Each option that takes files, with its purpose and the name of the tensor in each file. `entries` gives the indices
/// of a list.
fn file_options(
    kernel: &Kernel,
    entries: impl Fn(&Param) -> Vec<String>,
) -> [(&'static str, &'static str, Vec<String>); 3] {
    let incoming = gradients::incoming(kernel).iter().map(|param| param.name.clone());
    let names = |(name, list): (&str, Option<usize>)| match list.map(|position| &kernel.params()[position]) {
        Some(param @ Param { kind: ParamKind::List(_), .. }) => {
            entries(param).iter().map(|entry| format!("{name}[{entry}]")).collect()
        }
        _ => vec![name.to_owned()],
    };
    let outgoing = gradients::outgoing(kernel).flat_map(|(name, input)| names((name, Some(input))));
    let outputs = kernel.outputs().zip(interop::lists_like_outputs(kernel)).flat_map(names);
    [
        ("out", "Where to write each output", outputs.collect()),
        ("grad", "The gradient of each output, for the backward", incoming.collect()),
        ("grad-out", "Where to write each input's gradient", outgoing.collect()),
    ]
}

fn own_options(kernel: &Kernel) -> Vec<Arg> {
    let entries = |_: &Param| ["0", "1", ".."].map(String::from).into();
    let [out, grad, grad_out] = file_options(kernel, entries).map(|(flag, purpose, names)| {
        let help = format!("{purpose}; one each for: {}", names.join(", "));
        options::several(npy_option(Arg::new(flag).long(flag))).help(help).hide(names.is_empty())
    });
    let mut options = vec![out.required(true)];
    // A backward has a parameter named `grad`.
    if !interop::is_derivative(kernel) {
        options.extend([grad.requires("grad-out"), grad_out.requires("grad")]);
    }
    options.extend([
        options::device(),
        options::threads(),
        Arg::new("unfused")
            .long("unfused")
            .action(ArgAction::SetTrue)
            .help("Turn fusion off: store every intermediate"),
        options::budget().requires("unfused"),
    ]);
    options
}

fn paths<'m>(matches: &'m ArgMatches, flag: &str, names: &[String]) -> Result<Vec<&'m Path>> {
    let paths: Vec<_> = matches.get_many::<PathBuf>(flag).into_iter().flatten().map(PathBuf::as_path).collect();
    ensure!(
        paths.is_empty() || paths.len() == names.len(),
        "give --{flag} one file for each of: {} (expected {}, found {})",
        names.join(", "),
        names.len(),
        paths.len(),
    );
    Ok(paths)
}

fn run(kernel: &Kernel, matches: &ArgMatches) -> Result<String> {
    let has_grad = !interop::is_derivative(kernel) && matches.contains_id("grad");
    let backward = has_grad.then(|| gradients::backward(kernel)).transpose()?;
    let entries = |param: &Param| {
        let files = matches.get_raw(&params::flag(param)).expect("the option is required");
        (0..files.len()).map(|entry| entry.to_string()).collect()
    };
    let [out, grad, grad_out] = file_options(kernel, entries)
        .map(|(flag, _, names)| if flag == "out" || has_grad { paths(matches, flag, &names) } else { Ok(vec![]) });
    let (grad, destinations) = (grad?, Destinations::new(out?.into_iter().chain(grad_out?))?);

    let has_bools = Cell::new(false);
    let read = |flag: &str, path: &Path, dtype| {
        let (tensor, stored) = npy::read(path, dtype).context(format!("--{flag}"))?;
        has_bools.set(has_bools.get() || stored == DType::Bool);
        Ok(Value::Tensor(tensor))
    };
    let mut values = params::values(kernel, matches, |param, path: &PathBuf| {
        read(&params::flag(param), path, params::fixed_dtype(param))
    })?;
    let gradient = |((dtype, _), path)| read("grad", path, Some(dtype));
    let incoming: Vec<_> =
        gradients::shapes(kernel, &values)?.into_iter().zip(grad).map(gradient).collect::<Result<_>>()?;

    let mut executor = Executor::new(matches);
    if matches.get_flag("unfused") {
        executor = executor.unfused(options::get(matches, "budget"));
    }
    let mut results = executor.run(kernel, &values)?;
    // A signature cannot give an output the type of its masks, so this kernel takes and gives bools as bytes.
    if has_bools.get() && std::ptr::eq(kernel, ops::resize_masks::kernel()) {
        results[0] = convert::array::<u8>(&results[0]).mapv(|byte| byte != 0).into();
    }
    if let Some(backward) = backward {
        values.splice(0..0, incoming);
        results.extend(executor.run(backward, &values)?);
    }
    destinations.save(&results)?;
    Ok(String::new())
}
