//! The schedule that serves any map: a thread for each element.

use super::{crew, wide};
use crate::loops::{Kernel, Place, Val};
use crate::schedule::lower::Lowering;
use crate::{ExprId, ValueId};

pub(super) const MAP_THREADS: i64 = 256;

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
