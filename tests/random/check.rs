//! All that is asked of one program.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use gatherfuse::{DType, Emit, Kernel, Param};
use gatherfuse_runtime::testing::with_stage_limit;

use crate::compare::{Likeness, Outcome, compare};
use crate::data::{Argument, Data};
use crate::program::Program;
use crate::run::{Mode, explanation, is_over_budget, run};
use crate::slopes;

/// The table budgets in which a GPU's scatter is cut up, by the elements of its incoming gradients: a few dozen rounds at most.
const TABLE_BYTES_PER_ELEMENT: [usize; 3] = [16, 128, 1024];

/// A longer `f32` sum of one number, taken in order, drifts past the tolerance: its roundings all go the same way.
const MAX_REPEATED: usize = 2000;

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
    SecondDerivative,
    SecondSlopeMeasured,
    ThirdDerivative,
    Tangent,
    Kept,
    ZeroStride,
    TiledScatter,
    SortedScatter,
    ScatterOverBudget,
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
    let rng = &mut Rng::with_seed(program.data_seed);
    let arguments = broadcast(&program.arguments(program.dtype), rng);
    let likeness = |may_regroup| if may_regroup { Likeness::Close } else { Likeness::Exact };
    let is_scan_regrouped = || explanation(kernel, &arguments).contains("scan");
    let is_regrouped =
        program.may_regroup && (has_tables(kernel, &arguments) || program.text.contains("+=") || is_scan_regrouped());
    let Ok(outputs) = agree(kernel, &arguments, likeness(is_regrouped), likeness(program.may_regroup), rng)? else {
        return Ok(vec![Fact::DataRefused]);
    };
    let mut facts = vec![if is_regrouped { Fact::ForwardWithTables } else { Fact::ExactForward }];
    let repeats = |data: &Data| (0..data.shape.len()).any(|dim| data.repeats(dim));
    facts.extend(arguments.iter().flat_map(Argument::tensors).any(repeats).then_some(Fact::ZeroStride));

    let mut wanted: Vec<_> = kernel.differentiable().collect();
    if wanted.len() > 1 && rng.usize(..4) == 0 {
        wanted.remove(rng.usize(..wanted.len()));
    }
    if wanted.is_empty() {
        return Ok(facts);
    }
    let backward = kernel.backward_for(&wanted).ok_or("no backward: for inputs that have a gradient")?;
    let gradients: Vec<_> = wanted.iter().map(|&at| arguments[at].clone()).collect();
    let forward_arguments = arguments.clone();
    let arguments = broadcast(&slopes::backward_arguments(backward, &Argument::each(&outputs), &[], rng), rng)
        .into_iter()
        .chain(arguments);
    let arguments = Vec::from_iter(arguments);
    facts.push(Fact::Backward);
    facts.extend(check_derivative(program, backward, &arguments, rng)?);

    if let Some(keeping) = kernel.keeping() {
        let kept = agree(keeping, &forward_arguments, likeness(is_regrouped), likeness(program.may_regroup), rng)?;
        let kept = kept.map_err(|error| format!("only the kernel that keeps refuses the data: {error}"))?;
        let resumed = keeping.backward_for(&wanted).ok_or("no backward: from what is kept")?;
        let resumed_arguments = [arguments.clone(), Argument::each(&kept[outputs.len()..])].concat();
        check_derivative(program, resumed, &resumed_arguments, rng)?;
        let expected = run(backward, &arguments, Mode::Interpreted, rng);
        like(resumed, &resumed_arguments, (&expected, Mode::Interpreted, derivative_likeness(program, true)), rng)
            .map(drop)?;
        facts.push(Fact::Kept);
    }

    match rng.usize(..4) {
        0 => facts.extend(check_higher_orders(program, kernel, &wanted, (&arguments, &gradients), rng)?),
        1 => {
            let tangent = kernel.tangent_for(&wanted).ok_or("no tangent: for inputs that have a gradient")?;
            check_derivative(program, tangent, &slopes::tangent_arguments(&wanted, &forward_arguments, rng), rng)?;
            if !program.is_wild {
                slopes::check_tangent(kernel, &wanted, &program.arguments(DType::F64), rng)
                    .map_err(|failure| format!("forward mode is no transpose: {failure}"))?;
            }
            facts.push(Fact::Tangent);
        }
        _ => {}
    }

    if !program.is_wild {
        let is_measured = slopes::check(kernel, &wanted, &program.arguments(DType::F64), &[], rng);
        let is_measured = is_measured.map_err(|failure| format!("finite differences: {failure}"))?;
        facts.push(if is_measured { Fact::SlopeMeasured } else { Fact::SlopeNearKink });
    }
    Ok(facts)
}

/// The second derivative, and now and then the third. The backward takes `arguments`, and gives the likes of `gradients`.
fn check_higher_orders(
    program: &Program,
    kernel: &Kernel,
    wanted: &[usize],
    (arguments, gradients): (&[Argument], &[Argument]),
    rng: &mut Rng,
) -> Result<Vec<Fact>, String> {
    let backward = kernel.backward_for(wanted).expect("it has been run");
    let second = backward.backward().ok_or("no second derivative: for a backward")?;
    let second_arguments = slopes::backward_arguments(second, gradients, arguments, rng);
    check_derivative(program, second, &second_arguments, rng)?;
    let mut facts = vec![Fact::SecondDerivative];
    if !program.is_wild {
        let is_measured = slopes::check_second(kernel, wanted, &program.arguments(DType::F64), rng);
        let is_measured = is_measured.map_err(|failure| format!("finite differences of the backward: {failure}"))?;
        facts.extend(is_measured.then_some(Fact::SecondSlopeMeasured));
    }
    if rng.usize(..8) == 0 {
        let third = second.backward().ok_or("no third derivative: for a second")?;
        let outputs = Vec::from_iter(backward.differentiable().map(|at| arguments[at].clone()));
        check_derivative(program, third, &slopes::backward_arguments(third, &outputs, &second_arguments, rng), rng)?;
        facts.push(Fact::ThirdDerivative);
    }
    Ok(facts)
}

fn derivative_likeness(program: &Program, may_regroup: bool) -> Likeness {
    match (program.is_wild, may_regroup) {
        (true, true) => Likeness::CloseIfFinite,
        (true, false) => Likeness::CloseOrNotFinite,
        (false, _) => Likeness::Close,
    }
}

/// Runs a derivative in every mode.
fn check_derivative(
    program: &Program,
    kernel: &Kernel,
    arguments: &[Argument],
    rng: &mut Rng,
) -> Result<Vec<Fact>, String> {
    let is_regrouped = has_tables(kernel, arguments);
    let likeness = |may_regroup| derivative_likeness(program, may_regroup);
    // Each schedule adds the terms of a scatter in an order of its own. For some sizes, a `let` gets one too.
    let plan = explanation(kernel, arguments);
    let is_reordered = ["a step of a long reduction", "scan", "_gathered"].iter().any(|it| plan.contains(it));
    let is_exact = !is_regrouped && !is_reordered && !kernel.dump(Emit::Graph, DType::F32).unwrap().contains("+=");
    let fused = if is_exact { Likeness::Exact } else { likeness(is_regrouped) };
    let reference = agree(kernel, arguments, fused, likeness(true), rng)?;
    reference.as_ref().map_err(|error| format!("only `{}` refuses the data: {error}", kernel.name()))?;

    let elements: usize = arguments[0].tensors().iter().map(|data| data.bits.len()).sum();
    let table_budget = elements.max(128) * TABLE_BYTES_PER_ELEMENT[rng.usize(..TABLE_BYTES_PER_ELEMENT.len())];
    let is_over_budget = is_over_budget(kernel, arguments, table_budget);
    if is_over_budget {
        like(kernel, arguments, (&reference, Mode::Cuda { table_budget }, fused), rng).map(drop)?;
    }
    let facts = [
        (is_exact, Fact::ExactBackward),
        (is_regrouped, Fact::BackwardWithTables),
        (is_regrouped && program.is_wild, Fact::BackwardOnlyWhereFinite),
        (plan.contains("a block owns a tile, and adds"), Fact::TiledScatter),
        (plan.contains("sorted by destination"), Fact::SortedScatter),
        (is_over_budget, Fact::ScatterOverBudget),
    ];
    Ok(facts.into_iter().filter_map(|(holds, fact)| holds.then_some(fact)).collect())
}

/// Makes some tensors repeat along some axes, so that they can be given strides of zero.
fn broadcast(arguments: &[Argument], rng: &mut Rng) -> Vec<Argument> {
    let is_wanted = rng.bool();
    let mut repeat = |data: &Data| {
        let dims =
            (0..data.shape.len()).filter(|_| is_wanted && data.bits.len() <= MAX_REPEATED && rng.usize(..4) == 0);
        dims.fold(data.clone(), |data, dim| data.repeated(dim))
    };
    arguments.iter().map(|argument| argument.map(&mut repeat)).collect()
}

fn has_tables(kernel: &Kernel, arguments: &[Argument]) -> bool {
    kernel.dump(Emit::Fusion, DType::F32).unwrap().contains(": taps `")
        || explanation(kernel, arguments).contains(" taps `")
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
    let alone = like(kernel, arguments, (&reference, Mode::Fused { threads: 1 }, fused), rng)?;
    let others = [
        (&alone, Mode::Fused { threads: 2 }, Likeness::Exact),
        (&alone, Mode::Fused { threads: 5 }, Likeness::Exact),
        (&reference, Mode::Unfused, unfused),
        (&reference, Mode::Cuda { table_budget: usize::MAX }, fused),
        (&reference, Mode::CudaUnfused, unfused),
    ];
    others.into_iter().try_for_each(|other| like(kernel, arguments, other, rng).map(drop))?;

    let plan = explanation(kernel, arguments);
    if [" taps `", "staged"].iter().any(|schedule| plan.contains(schedule)) {
        like(kernel, arguments, (&alone, Mode::Portable, Likeness::Exact), rng).map(drop)?;
    }

    // Totals over chunks regroup a sum.
    let chunked = with_stage_limit(kernel, [16, 64, 256][rng.usize(..3)]);
    let plan = explanation(&chunked, arguments);
    if plan.contains("in chunks") && (unfused != Likeness::Exact || !plan.contains("_total")) {
        for mode in [Mode::Fused { threads: 2 }, Mode::Cuda { table_budget: usize::MAX }] {
            like(&chunked, arguments, (&reference, mode, unfused), rng)
                .map(drop)
                .map_err(|failure| format!("in chunks, {failure}"))?;
        }
    }
    Ok(reference)
}

/// The outcome in one mode, if it is like the one expected.
fn like(
    kernel: &Kernel,
    arguments: &[Argument],
    (expected, mode, likeness): (&Outcome, Mode, Likeness),
    rng: &mut Rng,
) -> Result<Outcome, String> {
    let found = run(kernel, arguments, mode, rng);
    let failure = |failure| format!("`{}` in {mode:?}: {failure}", kernel.name());
    // Only `far`, which is cast to an index, is `f32` beside a `T` of `f64`.
    let is_f64 = |(param, argument): (&Param, &Argument)| {
        param.name == "far" || argument.tensors().iter().all(|data| data.dtype == DType::F64 || !data.dtype.is_float())
    };
    compare(expected, &found, likeness, kernel.params().iter().zip(arguments).all(is_f64))
        .map_err(failure)
        .map(|()| found)
}
