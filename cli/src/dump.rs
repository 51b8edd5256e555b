//! `gatherfuse dump`: one stage of a kernel's compilation, as text.

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches};
use gatherfuse::Kernel;
use gatherfuse_runtime::interop::EMIT_NAMES;

use crate::kernels::KernelCommand;
use crate::{gradients, options};

pub const COMMAND: KernelCommand = KernelCommand {
    name: "dump",
    about: "Print one stage of a kernel's compilation",
    options: own_options,
    tensors: None,
    action: dump,
};

fn own_options(_: &Kernel) -> Vec<Arg> {
    vec![
        Arg::new("emit")
            .long("emit")
            .value_name("STAGE")
            .value_parser(options::choice(EMIT_NAMES.to_vec()))
            .default_value("graph")
            .help("The stage; `fusion` gives the reason for each decision"),
        Arg::new("backward").long("backward").action(ArgAction::SetTrue).help("Show the kernel's backward"),
        options::dtype(),
    ]
}

fn dump(kernel: &Kernel, matches: &ArgMatches) -> Result<String> {
    let kernel = if matches.get_flag("backward") { gradients::backward(kernel)? } else { kernel };
    let text = kernel.dump(options::get(matches, "emit"), options::get(matches, "dtype"))?;
    Ok(format!("{}\n", text.trim_end()))
}
