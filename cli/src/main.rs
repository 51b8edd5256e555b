//! The `gatherfuse` command: finds the kernels on offer, parses the command line against them, and dispatches.

mod bench;
mod convert;
mod dump;
mod execute;
mod gradients;
mod kernels;
mod list;
mod npy;
mod options;
mod params;
mod plan;
mod run;
mod save;
mod signals;
mod sources;
mod streams;
mod uploads;
mod value;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use gatherfuse::Kernel;

fn main() -> ExitCode {
    match respond(std::env::args_os().collect()).and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If standard error is closed too, the exit status is all that is left.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Does what the words ask, and gives the text for standard output.
fn respond(words: Vec<OsString>) -> Result<String> {
    let from_file = kernels::from_file(&words)?;
    let kernels: Vec<_> = match &from_file {
        Some(kernels) => kernels.iter().collect(),
        None => gatherfuse::ops::all(),
    };
    let mut offered = kernels.clone();
    for derivative in words.iter().filter_map(|word| gradients::named(&kernels, word.to_str()?)) {
        if offered.iter().all(|kernel| kernel.name() != derivative.name()) {
            offered.push(derivative);
        }
    }
    let times_a_kernel = from_file.is_some() || bench::names_a_kernel(&offered, &words);
    let matches = command(&offered, times_a_kernel).get_matches_from(words);
    match matches.subcommand().expect("a command is required") {
        ("list", _) => Ok(list::respond(&kernels)),
        ("run", matches) => run::COMMAND.respond(&offered, matches),
        ("dump", matches) => dump::COMMAND.respond(&offered, matches),
        ("plan", matches) => plan::COMMAND.respond(&offered, matches),
        ("bench", matches) if times_a_kernel => bench::KERNEL_COMMAND.respond(&offered, matches),
        ("bench", matches) => bench::respond(matches),
        (other, _) => unreachable!("`{other}` is not a command"),
    }
}

fn command(kernels: &[&Kernel], times_a_kernel: bool) -> Command {
    Command::new("gatherfuse")
        .about("Runs, inspects, plans and benchmarks gather, interpolate and reduce kernels")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(list::command())
        .subcommands([run::COMMAND, dump::COMMAND, plan::COMMAND].map(|command| command.build(kernels)))
        .subcommand(if times_a_kernel { bench::KERNEL_COMMAND.build(kernels) } else { bench::command() })
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
