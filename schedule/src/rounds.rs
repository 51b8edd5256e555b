//! The order of a program's launches, in which a group may be repeated.
//!
//! Work that fits no bounded workspace at once is done in *rounds*. Their number comes from shapes alone, so the host
//! queues them all without waiting. A launch in a group learns its round through [`Input::Round`]. The
//! outermost group may be repeated for each chunk of a large stage, and then through [`Input::Chunk`].

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::lower::Lowering;
use super::{Program, Target, Unit};
use crate::loops::{Builder, Geometry, HostValues, Input, Kernel, Operation, Val};
use gatherfuse_ir::{ExprId, Scalar, ValueId};

/// A launch is a kernel, and in a [`Program`] its position among the kernels.
#[derive(Debug)]
pub(super) enum Step<Launch = Kernel> {
    Launch(Launch),
    /// `count` has only a host part, whose tasks are the rounds. It may depend on the rounds around it.
    Rounds {
        count: Box<Kernel>,
        are_chunks: bool,
        steps: Vec<Step<Launch>>,
    },
}

impl Unit {
    pub(super) fn builder(&self) -> Builder {
        if self.target == Target::Cpu { Builder::for_cpu(self.width) } else { Builder::new() }
    }

    pub(super) fn launch(&self, schedule: impl FnOnce(&Lowering) -> Kernel) -> Step {
        Step::Launch(schedule(&Lowering::new(&self.builder(), self)))
    }

    pub(super) fn rounds(&self, count: impl for<'b> FnOnce(&Lowering<'b>) -> Val<'b>, steps: Vec<Step>) -> Step {
        Step::Rounds { count: self.counter(count), are_chunks: false, steps }
    }

    pub(super) fn chunks(&self, chunk: ExprId, steps: Vec<Step>) -> Step {
        let args = &self.graph.exprs[chunk].args;
        let count = self.counter(|lowering| lowering.value(args[0]).div_ceil(lowering.value(args[1])));
        Step::Rounds { count, are_chunks: true, steps }
    }

    fn counter(&self, count: impl for<'b> FnOnce(&Lowering<'b>) -> Val<'b>) -> Box<Kernel> {
        let b = &Builder::new();
        let rounds = count(&Lowering::new(b, self));
        Box::new(b.finish("rounds".into(), rounds, b.int(0), b.int(0)))
    }
}

impl Step {
    /// Moves its kernels to the end of `kernels`.
    pub(super) fn number(self, kernels: &mut Vec<Kernel>) -> Step<usize> {
        match self {
            Step::Launch(kernel) => {
                kernels.push(kernel);
                Step::Launch(kernels.len() - 1)
            }
            Step::Rounds { count, are_chunks, steps } => {
                Step::Rounds { count, are_chunks, steps: steps.into_iter().map(|step| step.number(kernels)).collect() }
            }
        }
    }
}

impl Step<usize> {
    fn launches(&self) -> Vec<usize> {
        match self {
            &Step::Launch(position) => vec![position],
            Step::Rounds { steps, .. } => steps.iter().flat_map(Step::launches).collect(),
        }
    }
}

/// Takes a launch's position among a program's kernels, and what it is to be told.
type Launcher<'a, E> = dyn FnMut(usize, HostValues) -> Result<(), E> + 'a;

fn in_chunk(chunk: usize, input: &dyn Fn(Input) -> Scalar) -> impl Fn(Input) -> Scalar {
    move |wanted| if wanted == Input::Chunk { Scalar::I64(chunk as i64) } else { input(wanted) }
}

impl Program {
    /// For each tensor that launches address, the first and the last step of the program that does.
    ///
    /// A repeated group is one step, since a round may read what the one before it wrote.
    pub fn lifetimes(&self) -> BTreeMap<ValueId, RangeInclusive<usize>> {
        let mut lifetimes = BTreeMap::new();
        for (time, step) in self.order.iter().enumerate() {
            for (_, operation) in step.launches().into_iter().flat_map(|position| &self.kernels[position].host) {
                if let Operation::Input(Input::Address(value)) = *operation {
                    let lifetime = lifetimes.entry(value).or_insert(time..=time);
                    *lifetime = *lifetime.start()..=time;
                }
            }
        }
        lifetimes
    }

    pub fn has_chunks(&self) -> bool {
        self.order.iter().any(|step| matches!(step, Step::Rounds { are_chunks: true, .. }))
    }

    /// The geometry of each launch for its last chunk, which alone may differ from the first.
    pub fn last_chunks(&self, input: &dyn Fn(Input) -> Scalar) -> Vec<Geometry<usize>> {
        let mut all = vec![];
        for step in &self.order {
            if let Step::Rounds { count, are_chunks: true, .. } = step {
                let answer = in_chunk(count.measure(input).geometry().tasks.saturating_sub(1), input);
                all.extend(
                    step.launches().into_iter().map(|position| self.kernels[position].measure(&answer).geometry()),
                );
            }
        }
        all
    }

    /// Hands over each launch after the preflight, in order, until one fails.
    pub fn for_launches<E>(&self, input: &dyn Fn(Input) -> Scalar, launch: &mut Launcher<E>) -> Result<(), E> {
        self.walk(&self.order, &[], input, launch)
    }

    fn walk<E>(
        &self,
        steps: &[Step<usize>],
        rounds: &[usize],
        input: &dyn Fn(Input) -> Scalar,
        launch: &mut Launcher<E>,
    ) -> Result<(), E> {
        let answer = |wanted| match wanted {
            Input::Round(depth) => Scalar::I64(rounds[depth] as i64),
            _ => input(wanted),
        };
        steps.iter().try_for_each(|step| match step {
            &Step::Launch(position) => launch(position, self.kernels[position].evaluate(answer)),
            Step::Rounds { count, are_chunks, steps } => {
                (0..count.evaluate(answer).geometry.tasks).try_for_each(|round| match are_chunks {
                    true => self.walk(steps, rounds, &in_chunk(round, input), launch),
                    false => self.walk(steps, &[rounds, &[round]].concat(), input, launch),
                })
            }
        })
    }
}
