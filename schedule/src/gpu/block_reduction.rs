//! The schedule of a map with few elements and long reductions: a block reduction, in which a tile of a block's
//! threads shares each element.
//!
//! The threads take a reduction's terms in turn. If its result does not depend on their order, each thread reduces its
//! own, and all then combine their results. Otherwise they only compute the terms, and all add each in order. So no bit
//! depends on the size of a tile.

use std::ops::Range;

use super::plain::{MAP_THREADS, sibling_reductions};
use super::warp::{rank, shuffle, steps_of_a_warp};
use super::{WARP, digits, divide, narrow, wide};
use crate::loops::{Kernel, Place, Val};
use crate::lower::Lowering;
use crate::reduce::Accumulator;
use gatherfuse_ir::{ExprId, Exprs, Op, Reduction, ValueId};

/// About as many threads as a large GPU holds at once. Thread tiles grow no further than fills it.
const RESIDENT_THREADS: i64 = 1 << 18;
/// A reduction of at most this constant length is not shared.
const MAX_SHORT: i64 = 64;
/// The fewest terms of a thread that repay combining.
const MIN_TERMS: i64 = 4;

/// Whether a reduction may be long.
pub(crate) fn is_shareable(exprs: &Exprs, id: ExprId) -> bool {
    exprs.as_const(exprs.extent(exprs[id].args[0])).is_none_or(|size| size.to_i64() > MAX_SHORT)
}

/// Whether its result depends on the order of its terms.
pub(crate) fn is_ordered(exprs: &Exprs, id: ExprId) -> bool {
    matches!(exprs[id].op, Op::Reduce(Reduction::Sum | Reduction::Product)) && exprs[id].ty.is_float()
}

/// Ordered reductions are shared only `with_sums`, and then a tile is at most a warp.
pub(super) fn map(lowering: &Lowering, values: &[ValueId], with_sums: bool) -> Kernel {
    let (b, exprs, (axes, sizes)) = (lowering.b, &lowering.graph.exprs, lowering.shared_axes(values));
    let bodies: Vec<_> = values.iter().map(|&value| lowering.map(value).1).collect();
    let groups = sibling_reductions(exprs, (&bodies, axes), |id| {
        is_shareable(exprs, id) && (with_sums || !is_ordered(exprs, id))
    });
    let elements = b.product(sizes.clone());
    let steps = groups.iter().map(|group| lowering.extent(exprs[group[0]].args[0])).fold(b.int(0), Val::max);
    let repays = |size: i64| steps.ge(size * MIN_TERMS) & elements.le(RESIDENT_THREADS / size);
    let size = (1..=if with_sums { WARP } else { MAP_THREADS }.ilog2())
        .fold(b.int(1), |size, log| repays(1 << log).select(b.int(1 << log), size));

    let (thread, tiles) = (b.place(Place::Thread), b.int(MAP_THREADS) / size);
    let partials = [(); 2].map(|()| b.shared(b.int(8 * MAP_THREADS)));
    let tile = ThreadTile { lowering, size: narrow(size), rank: thread & narrow(size - 1), partials };
    let element = b.place(Place::Task) * tiles + wide(divide(b, thread, tile.size).0);
    // Spare threads repeat the last element, as all must reach the barriers.
    axes.iter().zip(digits(b, element.min(elements - 1), &sizes)).for_each(|(&axis, at)| lowering.bind(axis, at));
    lowering.expect(bodies);
    for group in &groups {
        let has_order = group.iter().any(|&id| is_ordered(exprs, id));
        lowering.in_loop_of(group, || if has_order { tile.reduce_in_order(group) } else { tile.reduce(group) });
    }
    b.when_unhoisted(element.lt(elements) & tile.rank.eq(0), || lowering.store_maps(values));
    b.finish(lowering.name(values), elements.div_ceil(tiles), b.int(MAP_THREADS), b.int(0))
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
        ids.iter().zip(&own).for_each(|(&id, own)| lowering.provide(id, self.combine(own)));
    }

    /// The same, with the terms taken in order.
    fn reduce_in_order(&self, ids: &[ExprId]) {
        let (lowering, b, exprs) = (self.lowering, self.lowering.b, &self.lowering.graph.exprs);
        let totals = Vec::from_iter(ids.iter().map(|&id| Accumulator::new(lowering, id)));
        let add = |first: Val<'b>, end: Val<'b>| {
            ids.iter().for_each(|&id| lowering.bind(exprs[id].args[0], (first + wide(self.rank)).min(end - 1)));
            let terms = Vec::from_iter(ids.iter().map(|&id| lowering.value(exprs[id].args[1])));
            b.repeat(narrow(end - first).min(self.size), |step| {
                for (total, &term) in totals.iter().zip(&terms) {
                    total.add(shuffle(b, term, rank(b) - self.rank + step), first + wide(step));
                }
            });
        };
        let block = |block: Range<Val<'b>>| b.for_step(block.clone(), wide(self.size), |first| add(first, block.end));
        let (steps, end_block) = (steps_of_a_warp(lowering, ids), || totals.iter().for_each(Accumulator::end_block));
        lowering.scoped(|| b.in_blocks(b.int(0)..steps, Reduction::BLOCK, block, end_block));
        ids.iter().zip(&totals).for_each(|(&id, total)| lowering.provide(id, total.result()));
    }

    /// The result of all the tile's accumulators, which are merged in a tree.
    fn combine(&self, own: &Accumulator<'b>) -> Val<'b> {
        let (b, (best, position)) = (self.lowering.b, own.state());
        let word = |partial: usize, distance: Val<'b>| self.partials[partial] + (b.place(Place::Thread) + distance) * 8;
        let post = || {
            let (best, position) = own.state();
            for (partial, value) in [best].into_iter().chain(position).enumerate() {
                b.store(value.ty().prim.dtype(), word(partial, b.int32(0)), 0, value);
            }
        };
        let state_at = |distance| {
            let load = |partial, like: Val| b.load(like.ty().prim.dtype(), word(partial, distance), 0);
            (load(0, best), position.map(|position| load(1, position)))
        };
        post();
        b.barrier();
        let width = b.cell(self.size);
        b.while_loop(
            || width.get().gt(1),
            || {
                let half = divide(b, width.get(), 2).0;
                b.when(self.rank.lt(half), || {
                    let (best, position) = state_at(half);
                    own.merge(best, position);
                    post();
                });
                width.set(half);
                b.barrier();
            },
        );
        let (best, position) = state_at(b.int32(0) - self.rank);
        b.barrier();
        position.unwrap_or(best)
    }
}
