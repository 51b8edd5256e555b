//! `-` as a file's name: standard input or standard output.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ArgMatches;

pub fn is_standard(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str() == "-"
}

/// What a message calls a file that is read.
pub fn input_name(path: &Path) -> String {
    if is_standard(path) { "standard input".into() } else { path.display().to_string() }
}

/// Refuses a second `-` among the options that name files to read.
pub fn check_inputs(matches: &ArgMatches, is_input: impl Fn(&str) -> bool) -> Result<()> {
    let flags = matches.ids().map(|id| id.as_str()).filter(|flag| is_input(flag));
    let dashes = |flag| matches.get_raw(flag).into_iter().flatten().filter(|word| is_standard(word));
    let readers = Vec::from_iter(flags.flat_map(|flag| dashes(flag).map(move |_| format!("--{flag}"))));
    ensure!(readers.len() < 2, "{} name standard input; only one file can be `-`", readers.join(" and "));
    Ok(())
}
