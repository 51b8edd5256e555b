//! The schedules that serve any definition: scalar loops in the order written, shared out among the threads.

use std::ops::Range;

use super::shares::{Copies, Share};
use super::slices::Slices;
use super::{ELEMENTS_PER_WORKER, vectorised, wanted_tasks, workers};
use crate::Unit;
use crate::collect::collect_element;
use crate::loops::{Kernel, Place, Val};
use crate::lower::Lowering;
use crate::rounds::Step;
use gatherfuse_ir::{ExprId, Term, ValueId};

/// The most memory that a worker gives to the wide sums of a narrow scatter.
const SUM_BYTES: i64 = 4 << 20;

/// A guess at the length of a reduction that depends on data, for choosing the number of threads.
const STEPS_PER_REDUCTION: i64 = 64;

/// How many threads some maps over the same axes repay.
pub(super) fn map_workers<'b>(lowering: &Lowering<'b>, values: &[ValueId]) -> Val<'b> {
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let parts = exprs.reachable(values.iter().map(|&value| lowering.map(value).1));
    let extents = parts.into_iter().filter_map(|id| exprs.as_reduction(id)).map(|(_, axis, _)| exprs.extent(axis));
    let steps = extents.map(|extent| match exprs.is_uniform(extent) {
        true => lowering.value(extent).min(ELEMENTS_PER_WORKER).max(STEPS_PER_REDUCTION),
        false => b.int(STEPS_PER_REDUCTION),
    });
    workers(b, b.product(lowering.sizes(values[0])) * steps.fold(b.int(1), Val::max))
}

/// Maps over the same axes. Without a vector axis, a task takes a run of elements in row-major order.
pub(super) fn map(lowering: &Lowering, values: &[ValueId], vector_dim: Option<usize>) -> Kernel {
    if let Some(dim) = vector_dim {
        return vectorised::map(lowering, values, dim);
    }
    let workers = map_workers(lowering, values);
    let (bodies, shared) =
        (Vec::from_iter(values.iter().map(|&value| lowering.map(value).1)), lowering.shared_axes(values));
    lowering.expect(bodies.clone());
    let (arrays, axes) = (vectorised::TileArrays::new(lowering.b), shared.0);
    let tasks = for_elements(lowering, shared, workers, &|| {
        vectorised::reduce_in_tiles(lowering, &arrays, &bodies, axes);
        lowering.store_maps(values)
    });
    arrays.reserve();
    lowering.b.finish(lowering.name(values), tasks, workers, lowering.b.int(0))
}

pub(super) fn collect(lowering: &Lowering, value: ValueId, axes: &[ExprId]) -> Kernel {
    let sizes = Vec::from_iter(axes.iter().map(|&axis| lowering.extent(axis)));
    let workers = workers(lowering.b, lowering.b.product(sizes.clone()));
    let tasks = for_elements(lowering, (axes, sizes), workers, &|| collect_element(lowering, value));
    lowering.b.finish(lowering.name(&[value]), tasks, workers, lowering.b.int(0))
}

/// Runs `body` at a task's share of the points of some axes. Gives the number of tasks.
fn for_elements<'b>(
    lowering: &Lowering<'b>,
    (axes, sizes): (&[ExprId], Vec<Val<'b>>),
    workers: Val<'b>,
    body: &dyn Fn(),
) -> Val<'b> {
    let (b, elements) = (lowering.b, lowering.b.product(sizes.clone()));
    let per_task = elements.div_ceil(wanted_tasks(workers));
    let first = b.place(Place::Task) * per_task;
    let run = Run::new(lowering, axes, &sizes, first..(first + per_task).min(elements));
    run.visit(&|_, repeat| repeat(), body);
    elements.div_ceil(per_task)
}

/// Some consecutive points of `axes`, in row-major order.
pub(super) struct Run<'a, 'b> {
    lowering: &'a Lowering<'b>,
    axes: &'a [ExprId],
    first: Vec<Val<'b>>,
    last: Vec<Val<'b>>,
}

/// Given an axis and what makes the loop over it, which it must call.
type Around<'a> = dyn Fn(ExprId, &dyn Fn()) + 'a;

impl<'a, 'b> Run<'a, 'b> {
    pub fn new(lowering: &'a Lowering<'b>, axes: &'a [ExprId], sizes: &[Val<'b>], points: Range<Val<'b>>) -> Self {
        Run { lowering, axes, first: points.start.digits(sizes), last: (points.end - 1).digits(sizes) }
    }

    /// In nested loops, so that work is hoisted.
    pub fn visit(&self, around: &Around, body: &dyn Fn()) {
        self.nest(0, [self.lowering.b.boolean(true); 2], around, body);
    }

    /// `at_first` and `at_last` tell whether the outer loops are at either end.
    fn nest(&self, dim: usize, [at_first, at_last]: [Val<'b>; 2], around: &Around, body: &dyn Fn()) {
        let Some(&axis) = self.axes.get(dim) else { return body() };
        let (first, last, extent) = (self.first[dim], self.last[dim], self.lowering.extent(axis));
        let range = at_first.select(first, 0)..at_last.select((last + 1).min(extent), extent);
        around(axis, &|| {
            self.lowering.b.for_each(range.clone(), |position| {
                self.lowering.bind(axis, position);
                self.nest(dim + 1, [at_first & position.eq(first), at_last & position.eq(last)], around, body);
            })
        });
    }
}

/// Without a vector axis, a task takes a run of slices, or a share of one.
pub(super) fn scatter(unit: &Unit, value: ValueId, terms: &[Term], vector_dim: Option<usize>) -> Vec<Step> {
    if let Some(dim) = vector_dim {
        return vec![
            unit.launch(|lowering| vectorised::scatter(lowering, value, &Slices::new(lowering, value, terms), dim)),
        ];
    }
    let mut has_copies = false;
    let mut steps = vec![unit.launch(|lowering| {
        let slices = Slices::new(lowering, value, terms).cut_by_digits();
        let copies = Copies::new(lowering, value, &slices);
        has_copies = copies.count.as_const().is_none();
        sum_slices(lowering, value, slices, &copies)
    })];
    let join =
        |lowering: &Lowering| Copies::new(lowering, value, &Slices::new(lowering, value, terms).cut_by_digits()).join();
    steps.extend(has_copies.then(|| unit.launch(join)));
    steps
}

fn sum_slices<'b>(
    lowering: &Lowering<'b>,
    value: ValueId,
    mut slices: Slices<'_, 'b>,
    copies: &Copies<'_, 'b>,
) -> Kernel {
    let b = lowering.b;
    lowering.expect_terms(slices.terms);
    let (count, bytes) = (slices.count(), slices.buffer_bytes(b.int(SUM_BYTES)));
    let workers = workers(b, slices.points().max(count * slices.elements() * STEPS_PER_REDUCTION));
    let parts = (workers / (count * copies.count)).min(slices.elements() / ELEMENTS_PER_WORKER).max(1);
    let per_task = count.div_ceil(wanted_tasks(workers));
    let grid = [count.div_ceil(per_task), copies.count, parts];
    let (task, buffer) = (b.place(Place::Task).digits(&grid), b.scratch(bytes));
    let (first, share) = (task[0] * per_task, Share { copy: (task[1], copies.count), part: (task[2], parts) });
    slices.destination = copies.destination(task[1]);
    let arrays = vectorised::TileArrays::new(b);
    b.for_each(first..(first + per_task).min(count), |slice| slices.compute(slice, share, [buffer, bytes], &arrays));
    arrays.reserve();
    b.finish(lowering.name(&[value]), b.product(grid), workers, copies.bytes())
}
