//! The schedules that serve any definition: scalar loops in the order written, shared out among the threads.

use super::{TASKS_PER_WORKER, workers};
use crate::loops::{Kernel, Place, Val};
use crate::schedule::lower::Lowering;
use crate::schedule::slices::Slices;
use crate::{ExprId, Op, Term, ValueId};

/// The most memory that a worker gives to the wide sums of a narrow scatter.
const SUM_BYTES: i64 = 4 << 20;

/// A guess at the length of a reduction, for choosing the number of threads.
const STEPS_PER_REDUCTION: i64 = 64;

/// Maps over the same axes. A task takes a run of elements in row-major order.
pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Kernel {
    let (b, graph) = (lowering.b, lowering.graph);
    let (axes, bodies) = (lowering.map(values[0]).0, || values.iter().map(|&value| lowering.map(value).1));
    lowering.expect(bodies());
    let sizes = lowering.tensor(values[0]).sizes;
    let elements = b.product(sizes.clone());
    let reduces = graph.exprs.reachable(bodies()).into_iter().any(|id| matches!(graph.exprs[id].op, Op::Reduce(_)));
    let workers = workers(b, elements * if reduces { STEPS_PER_REDUCTION } else { 1 });
    let per_task = elements.div_ceil(workers * TASKS_PER_WORKER);

    let first = b.place(Place::Task) * per_task;
    let last = (first + per_task).min(elements) - 1;
    let run = Run { lowering, axes, first: first.digits(&sizes), last: last.digits(&sizes) };
    run.visit(0, b.boolean(true), b.boolean(true), &|| lowering.store_maps(values));
    b.finish(lowering.name(values), elements.div_ceil(per_task), workers, b.int(0))
}

/// The elements from one index to another, inclusive.
struct Run<'a, 'b> {
    lowering: &'a Lowering<'b>,
    axes: &'a [ExprId],
    first: Vec<Val<'b>>,
    last: Vec<Val<'b>>,
}

impl<'b> Run<'_, 'b> {
    /// Nested loops, so that work is hoisted; `at_first` and `at_last` tell whether the outer ones are at either end.
    fn visit(&self, dim: usize, at_first: Val<'b>, at_last: Val<'b>, body: &dyn Fn()) {
        let Some(&axis) = self.axes.get(dim) else { return body() };
        let (first, last, extent) = (self.first[dim], self.last[dim], self.lowering.extent(axis));
        self.lowering.b.for_each(
            at_first.select(first, 0)..at_last.select((last + 1).min(extent), extent),
            |position| {
                self.lowering.bind(axis, position);
                self.visit(dim + 1, at_first & position.eq(first), at_last & position.eq(last), body);
            },
        );
    }
}

/// A task takes one slice.
pub(super) fn scatter(lowering: &Lowering, value: ValueId, terms: &[Term]) -> Kernel {
    let (b, slices) = (lowering.b, Slices::new(lowering, value, terms));
    let bytes = slices.buffer_bytes(b.int(SUM_BYTES));
    slices.compute(b.place(Place::Task), b.scratch(bytes), bytes);
    let workers = workers(b, slices.count() * slices.elements() * STEPS_PER_REDUCTION);
    b.finish(lowering.name(&[value]), slices.count(), workers, b.int(0))
}
