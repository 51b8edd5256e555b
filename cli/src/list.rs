//! `gatherfuse list`: each kernel's signature, summary and gradients.

use clap::Command;
use gatherfuse::Kernel;

use crate::kernels;

pub fn command() -> Command {
    Command::new("list").about("List the kernels and their signatures").arg(kernels::file_option())
}

pub fn respond(kernels: &[&Kernel]) -> String {
    kernels.iter().map(|kernel| describe(kernel)).collect::<Vec<_>>().join("\n")
}

fn describe(kernel: &Kernel) -> String {
    let gradients =
        kernel.backward().map(|backward| format!("backward: {}", backward.outputs().collect::<Vec<_>>().join(", ")));
    let lines = [kernels::summary(kernel), kernel.to_string(), gradients.unwrap_or_default()];
    let lines = lines.iter().filter(|line| !line.is_empty()).map(|line| format!("    {line}\n"));
    format!("{}\n{}", kernel.name(), lines.collect::<String>())
}
