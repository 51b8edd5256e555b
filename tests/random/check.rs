//! All that is asked of one program.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use gatherfuse::{DType, Emit, Kernel};

use crate::compare::{Likeness, Outcome, compare};
use crate::data::Argument;
use crate::program::Program;
use crate::run::{Mode, run};
use crate::slopes;

/// What a program turned out to test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    DataRefused,
    ExactForward,
    ForwardWithTables,
    Backward,
    ExactBackward,
    BackwardWithTables,
    BackwardOnlyWhereFinite,
    SlopeMeasured,
    SlopeNearKink,
}

/// A failure starts with what failed, up to a colon.
pub fn check(program: &Program) -> Result<Vec<Fact>, String> {
    catch_unwind(AssertUnwindSafe(|| forward_and_backward(program))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", message.unwrap_or_default()))
    })
}

fn forward_and_backward(program: &Program) -> Result<Vec<Fact>, String> {
    let kernel = &program.compile().map_err(|error| format!("refused: {error}"))?;
    let (arguments, rng) = (program.arguments(program.dtype), &mut Rng::with_seed(program.data_seed));
    let likeness = |may_regroup| if may_regroup { Likeness::Close } else { Likeness::Exact };
    let is_regrouped = program.may_regroup && has_tables(kernel);
    let Ok(outputs) = agree(kernel, &arguments, likeness(is_regrouped), likeness(program.may_regroup), rng)? else {
        return Ok(vec![Fact::DataRefused]);
    };
    let mut facts = vec![if is_regrouped { Fact::ForwardWithTables } else { Fact::ExactForward }];

    let mut wanted: Vec<_> = kernel.differentiable().collect();
    if wanted.len() > 1 && rng.usize(..4) == 0 {
        wanted.remove(rng.usize(..wanted.len()));
    }
    if wanted.is_empty() {
        return Ok(facts);
    }
    let backward = kernel.backward_for(&wanted).ok_or("no backward: for inputs that have a gradient")?;
    let is_regrouped = has_tables(backward);
    let likeness = |may_regroup| if may_regroup && program.is_wild { Likeness::CloseIfFinite } else { Likeness::Close };
    // Each schedule adds the terms of a scatter in an order of its own.
    let is_exact = !is_regrouped && !backward.dump(Emit::Graph, DType::F32).unwrap().contains("+=");
    let fused = if is_exact { Likeness::Exact } else { likeness(is_regrouped) };
    let arguments = slopes::backward_arguments(backward, &outputs, &arguments, rng);
    agree(backward, &arguments, fused, likeness(true), rng)?
        .map_err(|error| format!("only the backward refuses the data: {error}"))?;
    facts.push(Fact::Backward);
    facts.extend(is_exact.then_some(Fact::ExactBackward));
    facts.extend(is_regrouped.then_some(Fact::BackwardWithTables));
    facts.extend((is_regrouped && program.is_wild).then_some(Fact::BackwardOnlyWhereFinite));

    if !program.is_wild {
        let is_measured = slopes::check(kernel, &wanted, &program.arguments(DType::F64), rng);
        let is_measured = is_measured.map_err(|failure| format!("finite differences: {failure}"))?;
        facts.push(if is_measured { Fact::SlopeMeasured } else { Fact::SlopeNearKink });
    }
    Ok(facts)
}

fn has_tables(kernel: &Kernel) -> bool {
    kernel.dump(Emit::Fusion, DType::F32).unwrap().contains(": taps `")
}

/// The interpreter's outcome, if every mode has it too, and neither threads nor strides change a bit.
fn agree(
    kernel: &Kernel,
    arguments: &[Argument],
    fused: Likeness,
    unfused: Likeness,
    rng: &mut Rng,
) -> Result<Outcome, String> {
    let reference = run(kernel, arguments, Mode::Interpreted, rng);
    let mut like = |expected: &Outcome, mode: Mode, likeness| {
        let found = run(kernel, arguments, mode, rng);
        let failure = |failure| format!("`{}` in {}: {failure}", kernel.name(), format!("{mode:?}").replace(':', ""));
        compare(expected, &found, likeness).map_err(failure).map(|()| found)
    };
    let alone = like(&reference, Mode::Fused { threads: 1 }, fused)?;
    let others = [
        (&alone, Mode::Fused { threads: 2 }, Likeness::Exact),
        (&alone, Mode::Fused { threads: 5 }, Likeness::Exact),
        (&reference, Mode::Unfused, unfused),
        (&reference, Mode::Cuda, fused),
        (&reference, Mode::CudaUnfused, unfused),
    ];
    others.into_iter().try_for_each(|(expected, mode, likeness)| like(expected, mode, likeness).map(drop))?;
    Ok(reference)
}
