//! Which kernels are on offer, and the commands that take one of them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Command, value_parser};
use clap_lex::OsStrExt;
use gatherfuse::Kernel;

use crate::params::{self, TensorOption};
use crate::streams;

pub fn file_option() -> Arg {
    Arg::new("file")
        .long("file")
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .global(true)
        .help("Take the kernels from this file (- for standard input), not from the library")
}

/// The kernels of `--file`, if it is given. They decide which other options exist, so it is read before parsing.
pub fn from_file(words: &[OsString]) -> Result<Option<Vec<Kernel>>> {
    let mut paths = words.iter().enumerate().filter_map(|(position, word)| match word.to_str() {
        Some("--file") => words.get(position + 1).map(PathBuf::from),
        _ => word.strip_prefix("--file=").map(PathBuf::from),
    });
    let Some(path) = &paths.next() else { return Ok(None) };
    // The parser would take one before the kernel's name and another after it.
    if paths.next().is_some() {
        let problem = "the argument '--file <FILE>' cannot be used multiple times\n";
        clap::Error::raw(ErrorKind::ArgumentConflict, problem).exit();
    }
    let kernels = match streams::is_standard(path) {
        true => gatherfuse::compile(&io::read_to_string(io::stdin()).context("cannot read standard input")?)?,
        false => gatherfuse::compile_file(path)?,
    };
    let name = streams::input_name(path);
    ensure!(!kernels.is_empty(), "{name} defines no kernel; a kernel is a `fn` with typed parameters");
    Ok(Some(kernels))
}

/// The paragraphs of a kernel's doc comment, each on one line.
fn paragraphs(kernel: &Kernel) -> impl Iterator<Item = String> {
    kernel.doc().split("\n\n").map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn summary(kernel: &Kernel) -> String {
    paragraphs(kernel).next().unwrap_or_default()
}

/// A command of the form `gatherfuse NAME KERNEL [OPTIONS]`.
pub struct KernelCommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Its own options.
    pub options: fn(&Kernel) -> Vec<Arg>,
    /// How it takes a tensor, if it takes the kernel's parameters at all.
    pub tensors: Option<TensorOption>,
    /// Gives the text for standard output.
    pub action: fn(&Kernel, &ArgMatches) -> Result<String>,
}

impl KernelCommand {
    pub fn build(&self, kernels: &[&Kernel]) -> Command {
        Command::new(self.name)
            .about(self.about)
            .arg(file_option())
            .subcommand_required(true)
            .arg_required_else_help(true)
            .disable_help_subcommand(true)
            .subcommand_value_name("KERNEL")
            .subcommand_help_heading("Kernels")
            .subcommands(kernels.iter().map(|kernel| self.build_for(kernel)))
    }

    pub fn respond(&self, kernels: &[&Kernel], matches: &ArgMatches) -> Result<String> {
        let (name, matches) = matches.subcommand().expect("a kernel is required");
        let kernel = kernels.iter().find(|kernel| kernel.name() == name).expect("only these were offered");
        self.all_options(kernel)?;
        let is_param = |flag: &str| kernel.params().iter().any(|param| params::flag(param) == flag);
        streams::check_inputs(matches, |flag| ["file", "grad"].contains(&flag) || is_param(flag))?;
        (self.action)(kernel, matches)
    }

    fn build_for(&self, kernel: &Kernel) -> Command {
        let command = Command::new(kernel.name().to_owned()).about(summary(kernel));
        match self.all_options(kernel) {
            Ok(options) => {
                let about: Vec<_> = paragraphs(kernel).chain([kernel.to_string()]).collect();
                command.long_about(about.join("\n\n").trim().to_owned()).args(options)
            }
            // The file's other kernels stay usable. This one takes any words, so that `respond` can say what is wrong.
            Err(_) => command
                .disable_help_flag(true)
                .arg(Arg::new("words").num_args(0..).allow_hyphen_values(true).value_parser(value_parser!(OsString))),
        }
    }

    fn all_options(&self, kernel: &Kernel) -> Result<Vec<Arg>> {
        let own = (self.options)(kernel);
        let Some(tensors) = self.tensors else { return Ok(own) };
        let mut taken: HashSet<_> =
            own.iter().filter_map(Arg::get_long).chain(["file", "help", ""]).map(String::from).collect();
        for param in kernel.params() {
            let flag = params::flag(param);
            ensure!(
                taken.insert(flag.clone()),
                "parameter `{}` of `{}` would be `--{flag}`, which `gatherfuse {}` already uses; rename the parameter",
                param.name,
                kernel.name(),
                self.name,
            );
        }
        Ok(kernel.params().iter().map(|param| params::for_param(param, tensors)).chain(own).collect())
    }
}
