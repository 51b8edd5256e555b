//! The schedule of a map with few elements and long reductions: a block reduction, in which a tile of a block's
//! threads shares each element.
//!
//! The threads take a reduction's terms in turn, and then all combine their results. Only reductions whose result
//! does not depend on the order are shared in this way, so no bit depends on the size of a tile.

use std::collections::BTreeSet;

use super::plain::MAP_THREADS;
use super::{digits, divide, narrow, wide};
use crate::loops::{Kernel, Place, Val};
use crate::lower::Lowering;
use crate::reduce::Accumulator;
use gatherfuse_ir::{ExprId, Reduction, ValueId};

/// About as many threads as a large GPU holds at once. Thread tiles grow no further than fills it.
const RESIDENT_THREADS: i64 = 1 << 18;
/// A reduction of at most this constant length is not shared.
const MAX_SHORT: i64 = 64;

/// Nothing, if no reduction can be shared.
pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Option<Kernel> {
    let (b, exprs, (axes, sizes)) = (lowering.b, &lowering.graph.exprs, lowering.shared_axes(values));
    let bodies: Vec<_> = values.iter().map(|&value| lowering.map(value).1).collect();
    let mut pending = shareable(lowering, &bodies, axes);
    if pending.is_empty() || axes.iter().any(|&axis| !exprs.is_uniform(exprs.extent(axis))) {
        return None;
    }
    let axis = |id: ExprId| exprs[id].args[0];
    let elements = b.product(sizes.clone());
    let steps = pending.iter().map(|&id| lowering.extent(axis(id))).fold(b.int(0), Val::max);
    // Past the square root, combining would take longer than the terms.
    let repays = |size: i64| steps.ge(size * size) & elements.le(RESIDENT_THREADS / size);
    let size = (1..=MAP_THREADS.ilog2()).fold(b.int(1), |size, log| repays(1 << log).select(b.int(1 << log), size));

    let (thread, tiles) = (b.place(Place::Thread), b.int(MAP_THREADS) / size);
    let partials = [(); 2].map(|()| b.shared(b.int(8 * MAP_THREADS)));
    let tile = ThreadTile { lowering, size: narrow(size), rank: thread & narrow(size - 1), partials };
    let element = b.place(Place::Task) * tiles + wide(divide(b, thread, tile.size).0);
    // Spare threads repeat the last element, as all must reach the barriers.
    axes.iter().zip(digits(b, element.min(elements - 1), &sizes)).for_each(|(&axis, at)| lowering.bind(axis, at));
    while let Some(&first) = pending.first() {
        let is_ready = |id| exprs.reachable([id]).intersection(&pending).eq([&id]);
        let is_sibling = |&id: &ExprId| exprs.extent(axis(id)) == exprs.extent(axis(first)) && is_ready(id);
        let siblings: Vec<_> = pending.iter().copied().filter(is_sibling).collect();
        tile.reduce(&siblings);
        pending.retain(|id| !siblings.contains(id));
    }
    lowering.expect(bodies);
    b.when(element.lt(elements) & tile.rank.eq(0), || lowering.store_maps(values));
    Some(b.finish(lowering.name(values), elements.div_ceil(tiles), b.int(MAP_THREADS), b.int(0)))
}

/// The outermost reductions under `roots` that may be long, and may take their terms in any order.
fn shareable(lowering: &Lowering, roots: &[ExprId], axes: &[ExprId]) -> BTreeSet<ExprId> {
    let exprs = &lowering.graph.exprs;
    let (mut pending, mut found) = (BTreeSet::from_iter(roots.iter().copied()), BTreeSet::new());
    while let Some(id) = pending.pop_last() {
        let Some((reduction, axis, _)) = exprs.as_reduction(id) else {
            pending.extend(&exprs[id].args);
            continue;
        };
        let extent = exprs.extent(axis);
        let is_long = exprs.is_uniform(extent) && exprs.as_const(extent).is_none_or(|size| size.to_i64() > MAX_SHORT);
        let is_order_free =
            !matches!(reduction, Reduction::Sum | Reduction::Product) || !lowering.prim_of(id).is_float();
        let is_placed = !axes.contains(&axis) && exprs.free_axes(id).iter().all(|free| axes.contains(free));
        if is_long && is_order_free && is_placed {
            found.insert(id);
        }
    }
    found
}

/// The neighbouring threads that share one element, as in CUDA's `thread_block_tile`.
struct ThreadTile<'a, 'b> {
    lowering: &'a Lowering<'b>,
    size: Val<'b>,
    rank: Val<'b>,
    /// In shared memory, a word for each thread: for its best term, and for the position of that. Reductions take turns.
    partials: [Val<'b>; 2],
}

impl<'b> ThreadTile<'_, 'b> {
    /// Gives every thread the results of some reductions over the same range.
    fn reduce(&self, ids: &[ExprId]) {
        let (lowering, b, exprs) = (self.lowering, self.lowering.b, &self.lowering.graph.exprs);
        let own: Vec<_> = ids.iter().map(|&id| Accumulator::new(lowering, id)).collect();
        let steps = lowering.extent(exprs[ids[0]].args[0]);
        lowering.scoped(|| {
            b.for_step(wide(self.rank)..steps, wide(self.size), |at| {
                ids.iter().for_each(|&id| lowering.bind(exprs[id].args[0], at));
                ids.iter().zip(&own).for_each(|(&id, own)| own.add(lowering.value(exprs[id].args[1]), at));
            })
        });
        for (&id, own) in ids.iter().zip(&own) {
            let (total, (best, at)) = (Accumulator::new(lowering, id), own.state());
            let (best, at) = (self.share(self.partials[0], best), at.map(|at| self.share(self.partials[1], at)));
            b.barrier();
            b.repeat(self.size, |rank| total.merge(best(rank), at.as_ref().map(|at| at(rank))));
            b.barrier();
            lowering.provide(id, total.result());
        }
    }

    /// Puts `value` in shared memory. After a barrier, the function gives that of any rank.
    fn share(&self, partials: Val<'b>, value: Val<'b>) -> impl Fn(Val<'b>) -> Val<'b> {
        let (b, prim, rank) = (self.lowering.b, value.ty().prim, self.rank);
        let own = partials + b.place(Place::Thread) * prim.bytes();
        b.store(prim.dtype(), own, 0, value);
        move |other| b.load(prim.dtype(), own + (other - rank) * prim.bytes(), 0)
    }
}
