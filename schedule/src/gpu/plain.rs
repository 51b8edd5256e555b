//! The schedule that serves any map: a thread for each element, or for a few that share work.
//!
//! Those lie along the *lane*: the axis that the least of the map depends on, such as the channel of a sampled point. The
//! thread loops over them, and whatever does not depend on the lane is hoisted out of that loop.

use std::collections::BTreeSet;

use super::{WARP, digits, wide};
use crate::collect::collect_element;
use crate::loops::{Kernel, Place, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Exprs, ValueId};

pub(super) const MAP_THREADS: i64 = 256;
const MAX_LANES: i64 = 8;

/// Neighbouring threads take neighbouring elements.
pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Kernel {
    let (b, bodies) = (lowering.b, Vec::from_iter(values.iter().map(|&value| lowering.map(value).1)));
    let (axes, mut grid) = lowering.shared_axes(values);
    let lane = lane(&lowering.graph.exprs, axes, &bodies).map(|lane| (lane, grid[lane], lane + 1 == axes.len()));
    if let Some((lane, size, is_last)) = lane {
        grid[lane] = size.div_ceil(MAX_LANES).max(size.min(if is_last { WARP } else { 1 }));
    }
    lowering.expect(bodies);
    let (threads, thread) =
        (b.product(grid.clone()), b.place(Place::Task) * MAP_THREADS + wide(b.place(Place::Thread)));
    b.when_unhoisted(thread.lt(threads), || {
        let index = digits(b, thread, &grid);
        let Some((lane, size, is_last)) = lane else {
            return enter(lowering, axes, &index, &|| lowering.store_maps(values));
        };
        axes.iter().zip(&index).for_each(|(&axis, &at)| lowering.bind(axis, at));
        // Along the last axis a thread's lanes lie apart, so that a warp's are neighbours.
        let first = index[lane] * MAX_LANES;
        let (range, step) =
            if is_last { (index[lane]..size, grid[lane]) } else { (first..(first + MAX_LANES).min(size), b.int(1)) };
        b.for_step(range, step, |at| {
            lowering.bind(axes[lane], at);
            lowering.store_maps(values);
        });
    });
    b.finish(lowering.name(values), threads.div_ceil(MAP_THREADS), b.int(MAP_THREADS), b.int(0))
}

pub(super) fn collect(lowering: &Lowering, value: ValueId, axes: &[ExprId]) -> Kernel {
    let sizes = Vec::from_iter(axes.iter().map(|&axis| lowering.extent(axis)));
    for_threads(lowering, value, (axes, &sizes), || collect_element(lowering, value))
}

/// The launch of `value` in which a thread runs `body` at each point of a grid over some axes.
pub(super) fn for_threads<'b>(
    lowering: &Lowering<'b>,
    value: ValueId,
    (axes, grid): (&[ExprId], &[Val<'b>]),
    body: impl FnOnce(),
) -> Kernel {
    let b = lowering.b;
    let (points, point) = (b.product(grid.to_vec()), b.place(Place::Task) * MAP_THREADS + wide(b.place(Place::Thread)));
    b.when_unhoisted(point.lt(points), || {
        axes.iter().zip(digits(b, point, grid)).for_each(|(&axis, at)| lowering.bind(axis, at));
        body();
    });
    b.finish(lowering.name(&[value]), points.div_ceil(MAP_THREADS), b.int(MAP_THREADS), b.int(0))
}

/// The reductions under `roots` that threads could work on together: the host knows their length, and they lie in no
/// other, short ones aside, and depend on the map's `axes` and on short ones alone.
pub(crate) fn long_reductions(exprs: &Exprs, roots: &[ExprId], axes: &[ExprId]) -> BTreeSet<ExprId> {
    let (mut pending, mut found) = (BTreeSet::from_iter(roots.iter().copied()), BTreeSet::new());
    while let Some(id) = pending.pop_last() {
        if !exprs.is_loop(id) {
            pending.extend(&exprs[id].args);
            continue;
        }
        let (axis, mut free) = (exprs[id].args[0], exprs.free_axes(id).iter());
        let is_placed = !axes.contains(&axis) && free.all(|free| axes.contains(free) || exprs.is_short(*free));
        found.extend((is_placed && exprs.is_uniform(exprs.extent(axis))).then_some(id));
    }
    found
}

/// Those of them that depend on `axes` alone and that `suit`, in groups of one length. Each follows those that it reads.
pub(super) fn sibling_reductions(
    exprs: &Exprs,
    (roots, axes): (&[ExprId], &[ExprId]),
    suits: impl Fn(ExprId) -> bool,
) -> Vec<Vec<ExprId>> {
    let (mut pending, mut groups) = (long_reductions(exprs, roots, axes), vec![]);
    pending.retain(|&id| exprs.free_axes(id).iter().all(|free| axes.contains(free)) && suits(id));
    while let Some(&first) = pending.first() {
        let extent = |id: ExprId| exprs.extent(exprs[id].args[0]);
        let is_ready = |id| exprs.reachable([id]).intersection(&pending).eq([&id]);
        let group = Vec::from_iter(pending.iter().copied().filter(|&id| extent(id) == extent(first) && is_ready(id)));
        pending.retain(|id| !group.contains(id));
        groups.push(group);
    }
    groups
}

/// The lane's place among `axes`. It is not short, and no reduction depends on it, as those are worth a thread each.
fn lane(exprs: &Exprs, axes: &[ExprId], bodies: &[ExprId]) -> Option<usize> {
    if axes.iter().any(|&axis| !exprs.is_uniform(exprs.extent(axis))) {
        return None;
    }
    let parts = exprs.reachable(bodies.iter().copied());
    let users = |place: usize| parts.iter().filter(move |&&id| exprs.depends_on(id, axes[place]));
    let may_be =
        |&place: &usize| !exprs.is_short(axes[place]) && users(place).all(|&id| exprs.as_reduction(id).is_none());
    (0..axes.len()).filter(may_be).min_by_key(|&place| users(place).count())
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
