//! Modules taken apart, so that an entry that several have is assembled once.

use std::collections::BTreeMap;
use std::process::Command;

use tempfile::TempDir;

const ENTRY: &str = ".visible .entry ";
/// The entries in one run of the assembler, whose start takes as long as a small one.
const BATCH: usize = 32;

#[derive(Default)]
pub struct Entries {
    header: String,
    /// By their text, less their names and comments.
    pub distinct: BTreeMap<String, Entry>,
}

pub struct Entry {
    pub label: String,
    /// Whether it must do without local memory.
    is_strict: bool,
}

impl Entries {
    pub fn add(&mut self, module: &str, label: &str, is_strict: bool) {
        let code = Vec::from_iter(module.lines().map(|line| line.split("//").next().unwrap().trim()));
        let code = code.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n") + "\n";
        let mut parts = code.split(ENTRY);
        self.header = parts.next().unwrap().into();
        for (name, text) in parts.map(|entry| entry.split_at(entry.find('(').unwrap())) {
            let entry = Entry { label: format!("{name} of {label}"), is_strict };
            self.distinct.entry(text.into()).or_insert(entry).is_strict |= is_strict;
        }
    }

    pub fn without(mut self, others: &Entries) -> Entries {
        self.distinct
            .retain(|text, entry| others.distinct.get(text).is_none_or(|other| !other.is_strict && entry.is_strict));
        self
    }

    pub fn check(&self, architecture: &str) {
        assert!(!self.distinct.is_empty());
        println!("{} entries", self.distinct.len());
        let objection = |entries: &[(&String, &Entry)]| {
            let texts = entries.iter().enumerate().map(|(number, (text, _))| format!("{ENTRY}k{number}{text}"));
            assemble(&(self.header.clone() + &String::from_iter(texts)), architecture, entries[0].1.is_strict).err()
        };
        let (strict, lax): (Vec<_>, Vec<_>) = self.distinct.iter().partition(|(_, entry)| entry.is_strict);
        for batch in strict.chunks(BATCH).chain(lax.chunks(BATCH)) {
            if let Some(to_all) = objection(batch) {
                let alone = batch.chunks(1).filter_map(|one| Some(format!("{}: {}", one[0].1.label, objection(one)?)));
                panic!("{to_all}\n{}", String::from_iter(alone));
            }
        }
    }
}

/// A folder with `module.cubin`, and the assembler's report; or what it objects to. With `is_strict`, that includes a
/// spill or any other use of local memory.
pub fn assemble(ptx: &str, architecture: &str, is_strict: bool) -> Result<(TempDir, String), String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("module.ptx"), ptx).unwrap();
    let mut command = Command::new(std::env::var_os("PTXAS").expect("PTXAS holds the assembler's path"));
    command.current_dir(&folder).args(["module.ptx", "--output-file", "module.cubin", "--gpu-name", architecture]);
    command.args(["--warning-as-error", "--verbose"]);
    if is_strict {
        command.args(["--warn-on-spills", "--warn-on-local-memory-usage"]);
    }
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok((folder, report.into())),
        false => Err(report.split_inclusive('\n').filter(|line| !line.starts_with("ptxas info")).collect()),
    }
}
