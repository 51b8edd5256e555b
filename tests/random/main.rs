//! Random programs: every mode against the interpreter, up to the second derivative, and gradients against finite
//! differences.
//!
//! `GATHERFUSE_RANDOM_PROGRAMS=5000..25000` sets the seeds. CUDA is the stand-in driver, which interprets the PTX, or
//! device 0 with `GATHERFUSE_TEST_GPU=1`.

#![cfg(target_os = "linux")]

mod check;
mod choices;
mod compare;
mod crash;
mod data;
mod guard;
mod placed;
mod program;
mod run;
mod shrink;
mod slopes;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use check::{Fact, check};
use choices::Choices;
use compare::{Likeness, compare};
use program::Program;
use run::{Mode, run};
use shrink::shrink;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("GATHERFUSE_RANDOM_PROGRAMS") else { return 0..300 };
    let (first, end) = range.split_once("..").expect("the seeds are written `first..end`");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_programs_agree_in_every_mode() {
    if let Some(small) = crash::supervise("random_programs_agree_in_every_mode", check_seeds, |one| _ = check(one)) {
        panic!("a crash shrinks to\n{small}\nof {:?}", small.arguments(small.dtype));
    }
}

fn check_seeds() {
    let (mut counts, mut failed) = (BTreeMap::<Fact, usize>::new(), vec![]);
    for seed in seeds() {
        let check = |program: &Program| {
            crash::announce(seed, program);
            check(program)
        };
        let program = Program::new(Choices::random(seed));
        match check(&program) {
            Ok(facts) => facts.into_iter().for_each(|fact| *counts.entry(fact).or_default() += 1),
            Err(failure) => {
                println!("seed {seed} fails: {failure}");
                failed.push(seed);
                // Shrinking takes as long as hundreds of programs.
                if failed.len() == 1 {
                    let is_alike = |other: String| other.split(':').next() == failure.split(':').next();
                    let small = shrink(program, |program| check(program).is_err_and(is_alike));
                    println!("It shrinks to\n{small}\nof {:?}\n{:?}", small.arguments(small.dtype), check(&small));
                }
            }
        }
    }
    println!("seeds {:?}: {counts:?}", seeds());
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");

    // Few programs may go unchecked, and each check must get its share. A few seeds alone show nothing of that.
    let percent = |fact| 100 * counts.get(&fact).unwrap_or(&0) / seeds().count();
    for (fact, allowed) in [
        (Fact::DataRefused, 0..8),
        (Fact::ExactForward, 60..100),
        (Fact::ForwardWithTables, 4..100),
        (Fact::Backward, 60..100),
        (Fact::ExactBackward, 4..100),
        (Fact::BackwardWithTables, 2..100),
        (Fact::BackwardOnlyWhereFinite, 0..5),
        (Fact::SecondDerivative, 12..100),
        (Fact::SecondSlopeMeasured, 6..100),
        (Fact::ThirdDerivative, 1..100),
        (Fact::Tangent, 12..100),
        (Fact::Kept, 5..100),
        (Fact::ZeroStride, 25..100),
        (Fact::TiledScatter, 10..100),
        (Fact::SortedScatter, 4..100),
        (Fact::ScatterOverBudget, 2..100),
        (Fact::SlopeMeasured, 35..100),
        (Fact::SlopeNearKink, 0..3),
    ] {
        assert!(seeds().count() < 300 || allowed.contains(&percent(fact)), "{fact:?} is {}%", percent(fact));
    }
}

#[test]
fn a_planted_fault_shrinks_to_one_use_of_it() {
    let fails = |program: &Program| {
        let [right, wrong] =
            [("abs(", Mode::Interpreted), ("detach(", Mode::Fused { threads: 1 })].map(|(abs, mode)| {
                let kernels = gatherfuse::compile(&program.text.replace("abs(", abs)).unwrap();
                run(&kernels[0], &program.arguments(program.dtype), mode, &mut fastrand::Rng::with_seed(0))
            });
        compare(&right, &wrong, Likeness::Close, false).is_err()
    };
    let programs = (0..1000).map(|seed| Program::new(Choices::random(seed)));
    let large = programs.filter(|program| program.text.len() > 1000).find(fails).expect("the fault is found");
    let small = shrink(large, fails);
    assert!(small.text.len() < 400 && small.text.matches("abs(").count() == 1, "{small}");
}

#[test]
fn a_planted_crash_shrinks_to_one_use_of_it() {
    let one = |program: &Program| {
        if program.text.contains("abs(") {
            std::process::abort();
        }
    };
    let all = || {
        let programs = (0..1000).map(|seed| (seed, Program::new(Choices::random(seed))));
        for (seed, program) in programs.filter(|(_, program)| program.text.len() > 1000) {
            crash::announce(seed, &program);
            one(&program);
        }
    };
    let small = crash::supervise("a_planted_crash_shrinks_to_one_use_of_it", all, one).expect("it crashes");
    assert!(small.text.len() < 400 && small.text.matches("abs(").count() == 1, "{small}");
}

#[test]
fn an_overrun_at_either_end_faults_and_names_the_seed() {
    if let Ok(offset) = std::env::var("GATHERFUSE_OVERRUN").map(|offset| offset.parse::<isize>().unwrap()) {
        guard::set_last_words("seed 7".into());
        // SAFETY: it is not, and the process is there to die of it.
        unsafe { guard::Guarded::new(10, offset > 0).bytes().as_ptr().wrapping_offset(offset).read_volatile() };
        return;
    }
    for (offset, faults) in [("-1", true), ("0", false), ("9", false), ("10", true)] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("an_overrun").env("GATHERFUSE_OVERRUN", offset).output().unwrap();
        assert_eq!((!output.status.success(), output.stderr == b"seed 7"), (faults, faults), "at {offset}");
    }
}

/// In the first two, a reduction binds an axis that a loop around it has bound too.
#[test]
fn rare_programs_agree_in_every_mode() {
    for seed in [2778, 3590, 2802, 11324, 11406, 16719] {
        check(&Program::new(Choices::random(seed))).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    }
}
