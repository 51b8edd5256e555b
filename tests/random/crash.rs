//! Runs a test in a child process, so that a program that crashes it can be shrunk like any other.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use crate::choices::Choices;
use crate::guard;
use crate::program::Program;
use crate::shrink::shrink;

/// Tells a child what to run: `all`, or the choices that make one program.
const TASK: &str = "GATHERFUSE_RANDOM_TASK";
const CHOICES: &str = "choices: ";

/// Makes `program` the one to blame if the process crashes.
pub fn announce(seed: u64, program: &Program) {
    guard::set_last_words(format!("\nseed {seed} crashed in\n{program}\n{CHOICES}{}\n", written(program)));
}

/// Has a child, which is the `test` of this name again, run `all`. If that crashes, gives the smallest program found
/// that crashes `one`.
pub fn supervise(test: &str, all: impl FnOnce(), one: impl FnOnce(&Program)) -> Option<Program> {
    match std::env::var(TASK).as_deref() {
        Ok("all") => all(),
        Ok(choices) => one(&replayed(choices)),
        Err(_) => {
            let Output { status, stdout, stderr } = child(test, "all");
            let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            println!("`{test}` says:\n{stdout}{stderr}");
            if status.signal().is_some() {
                let last = stderr.lines().find_map(|line| line.strip_prefix(CHOICES)).expect("a program is to blame");
                let crashes = |program: &Program| child(test, &written(program)).status == status;
                assert!(crashes(&replayed(last)), "the run ends with {status}, but its last program alone does not");
                return Some(shrink(replayed(last), crashes));
            }
            assert!(status.success() && stdout.contains("ok. 1 passed"), "`{test}` fails in its own process");
        }
    }
    None
}

fn child(test: &str, task: &str) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env(TASK, task).output().unwrap()
}

fn written(program: &Program) -> String {
    program.choices.made.iter().map(|choice| format!("{choice} ")).collect()
}

fn replayed(choices: &str) -> Program {
    Program::new(Choices::replay(choices.split_whitespace().map(|choice| choice.parse().unwrap()).collect()))
}
