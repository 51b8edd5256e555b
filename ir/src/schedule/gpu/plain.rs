//! The schedules that serve any definition: a thread for each element of a map, or for each slice of a scatter.

use super::{crew, wide};
use crate::loops::{Input, Kernel, Place, Val};
use crate::schedule::lower::Lowering;
use crate::schedule::slices::Slices;
use crate::{ExprId, Prim, Term, ValueId};

pub(super) const MAP_THREADS: i64 = 256;

/// Slices are few and long, so small blocks spread them over more multiprocessors.
const SCATTER_THREADS: i64 = 32;
const MAX_SCATTER_BLOCKS: i64 = 1024;
/// The most memory that all threads together give to the wide sums of a narrow scatter.
const SUM_BYTES: i64 = 32 << 20;

/// Unless crews serve better, neighbouring threads take neighbouring elements, and compute them from the start.
pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Kernel {
    if let Some(kernel) = crew::map(lowering, values) {
        return kernel;
    }
    let b = lowering.b;
    lowering.expect(values.iter().map(|&value| lowering.map(value).1));
    let (axes, sizes) = lowering.shared_axes(values);
    let (elements, element) =
        (b.product(sizes.clone()), b.place(Place::Task) * MAP_THREADS + wide(b.place(Place::Thread)));
    b.when(element.lt(elements), || {
        enter(lowering, axes, &element.digits(&sizes), &|| lowering.store_maps(values));
    });
    b.finish(lowering.name(values), elements.div_ceil(MAP_THREADS), b.int(MAP_THREADS), b.int(0))
}

/// Binds `axes`, and runs `body` unless `index` is in the padding of a ragged one.
fn enter<'b>(lowering: &Lowering<'b>, axes: &[ExprId], index: &[Val<'b>], body: &dyn Fn()) {
    let Some(&axis) = axes.first() else { return body() };
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    let is_inside =
        if exprs.is_uniform(exprs.extent(axis)) { b.boolean(true) } else { index[0].lt(lowering.extent(axis)) };
    b.when(is_inside, || {
        lowering.bind(axis, index[0]);
        enter(lowering, &axes[1..], &index[1..], body);
    });
}

pub(super) fn scatter(lowering: &Lowering, value: ValueId, terms: &[Term]) -> Kernel {
    let (b, slices) = (lowering.b, Slices::new(lowering, value, terms));
    let threads = slices.count().min(MAX_SCATTER_BLOCKS * SCATTER_THREADS);
    let bytes = slices.buffer_bytes(b.int(SUM_BYTES) / threads);
    let thread = b.place(Place::Task) * SCATTER_THREADS + wide(b.place(Place::Thread));
    let buffer = b.input(Input::Exchange, Prim::I64) + thread * bytes;
    b.for_step(thread..slices.count(), MAX_SCATTER_BLOCKS * SCATTER_THREADS, |slice| {
        slices.compute(slice, buffer, bytes)
    });
    b.finish(lowering.name(&[value]), threads.div_ceil(SCATTER_THREADS), b.int(SCATTER_THREADS), threads * bytes)
}
