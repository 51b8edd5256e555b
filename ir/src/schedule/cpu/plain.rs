//! The schedules that serve any definition: scalar loops in the order written, shared out among the threads.

use super::{TASKS_PER_WORKER, workers};
use crate::loops::{Kernel, Place, Val};
use crate::schedule::lower::{Lowering, Tensor};
use crate::{Definition, ExprId, Op, Prim, Term, ValueId};

/// A scatter into a narrow type sums this many elements at a time in the wide one.
const SUMMED_ELEMENTS: i64 = 1 << 20;

/// A guess at the length of a reduction, for choosing the number of threads.
const STEPS_PER_REDUCTION: i64 = 64;

/// Maps over the same axes. A task takes a run of elements in row-major order.
pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Kernel {
    let (b, graph) = (lowering.b, lowering.graph);
    let definition = |value: ValueId| match &graph[value].definition {
        Definition::Map { axes, body } => (axes, *body),
        _ => unreachable!("only maps share a launch"),
    };
    let (axes, bodies) = (definition(values[0]).0, || values.iter().map(|&value| definition(value).1));
    lowering.expect(bodies());
    let sizes = lowering.tensor(values[0]).sizes;
    let elements = b.product(sizes.clone());
    let reduces = graph.exprs.reachable(bodies()).into_iter().any(|id| matches!(graph.exprs[id].op, Op::Reduce(_)));
    let workers = workers(b, elements * if reduces { STEPS_PER_REDUCTION } else { 1 });
    let per_task = elements.div_ceil(workers * TASKS_PER_WORKER);

    let first = b.place(Place::Task) * per_task;
    let last = (first + per_task).min(elements) - 1;
    let run = Run { lowering, axes, first: first.digits(&sizes), last: last.digits(&sizes) };
    run.visit(0, b.boolean(true), b.boolean(true), &|| {
        for (&value, body) in values.iter().zip(bodies()) {
            let output = lowering.tensor(value);
            b.store(output.dtype, output.element(&lowering.values(axes)), 0, lowering.value(body));
        }
    });
    let names: Vec<_> = values.iter().map(|&value| graph[value].name.as_str()).collect();
    b.finish(names.join("_"), elements.div_ceil(per_task), workers, b.int(0))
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

/// A task owns the slice of the target at one position of the axes that every term indexes plainly, and walks all the
/// points of each term that go with that position.
pub(super) fn scatter<'b>(lowering: &Lowering<'b>, value: ValueId, terms: &[Term]) -> Kernel {
    let (b, graph) = (lowering.b, lowering.graph);
    let target = lowering.tensor(value);
    let is_owned = |&dim: &usize| {
        terms.iter().all(|term| {
            let index = term.index[dim];
            graph.exprs.is_axis(index)
                && graph.exprs.extent(index) == graph[value].shape[dim]
                && !term.index[..dim].contains(&index)
        })
    };
    let (owned, spanned): (Vec<_>, Vec<_>) = (0..target.sizes.len()).partition(is_owned);
    let sizes = |dims: &[usize]| dims.iter().map(|&dim| target.sizes[dim]).collect::<Vec<_>>();
    let positions = b.place(Place::Task).digits(&sizes(&owned));
    let slice = Tensor {
        address: owned
            .iter()
            .zip(&positions)
            .fold(target.address, |address, (&dim, &at)| address + at * target.strides[dim]),
        sizes: sizes(&spanned),
        strides: spanned.iter().map(|&dim| target.strides[dim]).collect(),
        dtype: target.dtype,
    };
    let wide = Prim::loaded_from(target.dtype);
    let add_terms = |locate: &dyn Fn(&[Val<'b>]) -> (Val<'b>, Val<'b>)| {
        for term in terms {
            let own_axes: Vec<_> = owned.iter().map(|&dim| term.index[dim]).collect();
            own_axes.iter().zip(&positions).for_each(|(&axis, &position)| lowering.bind(axis, position));
            let walked: Vec<_> = term.domain.iter().copied().filter(|axis| !own_axes.contains(axis)).collect();
            lowering.for_axes(&walked, &|| {
                let (address, is_held) =
                    locate(&spanned.iter().map(|&dim| lowering.value(term.index[dim])).collect::<Vec<_>>());
                b.when(lowering.value(term.guard) & lowering.in_range(value, &term.index) & is_held, || {
                    b.store(wide.dtype(), address, 0, b.load(wide.dtype(), address, 0) + lowering.value(term.value));
                });
            });
        }
    };

    let elements = b.product(slice.sizes.clone());
    if wide.dtype() == target.dtype {
        for_elements(lowering, &slice, vec![], &|address| b.store(slice.dtype, address, 0, b.zero(wide)));
        add_terms(&|index| (slice.element(index), b.boolean(true)));
    } else {
        let sums = b.scratch(elements.min(SUMMED_ELEMENTS) * wide.bytes()).named("sums");
        b.for_step(b.int(0)..elements, SUMMED_ELEMENTS, |start| {
            let end = (start + SUMMED_ELEMENTS).min(elements);
            let sum = |place: Val<'b>| sums + (place - start) * wide.bytes();
            b.for_each(start..end, |place| b.store(wide.dtype(), sum(place), 0, b.zero(wide)));
            add_terms(&|index| {
                let place =
                    index.iter().zip(&slice.sizes).fold(b.int(0), |place, (&index, &size)| place * size + index);
                (sum(place), place.within(start, end))
            });
            b.for_each(start..end, |place| {
                b.store(
                    slice.dtype,
                    slice.element(&place.digits(&slice.sizes)),
                    0,
                    b.load(wide.dtype(), sum(place), 0),
                );
            });
        });
    }
    let work = b.product(target.sizes.clone()) * STEPS_PER_REDUCTION;
    b.finish(graph[value].name.clone(), b.product(sizes(&owned)) * elements.min(1), workers(b, work), b.int(0))
}

fn for_elements<'b>(lowering: &Lowering<'b>, tensor: &Tensor<'b>, outer: Vec<Val<'b>>, body: &dyn Fn(Val<'b>)) {
    match tensor.sizes.get(outer.len()) {
        None => body(tensor.element(&outer)),
        Some(&size) => lowering.b.repeat(size, |at| for_elements(lowering, tensor, [outer, vec![at]].concat(), body)),
    }
}
