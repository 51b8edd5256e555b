//! Deals out the taps that may meet a tile to a block's threads, in order.
//!
//! Items that may meet it wait in a queue until there is one for each thread, which counts its taps. Then a thread takes a
//! tap, and finds its item among the running sums of those counts. So threads stay busy however sparse or uneven items are.

use std::ops::Range;

use super::boxes::Boxes;
use super::tiling::{Tile, Tiling};
use crate::gpu::warp::Block;
use crate::gpu::{WARP, divide, narrow, wide};
use crate::loops::{Builder, Place, Val};
use gatherfuse_ir::{DType, ExprId, Prim};

/// No launch would finish more taps of one item, and a block's counts sum without overflow.
const MAX_TAPS: i64 = 1 << 54;

/// One tap for each thread, whose axes are bound.
#[derive(Clone, Copy)]
pub(super) struct Dealt<'b> {
    /// Whether it is new. If not, it repeats another, or lies past the end of a ragged axis.
    pub is_new: Val<'b>,
    /// An `i32` that is equal for the taps of one item.
    pub item: Val<'b>,
}

type Body<'a, 'b> = dyn Fn(Dealt<'b>) + 'a;

pub(super) struct Taps<'a, 'b> {
    b: &'b Builder,
    tiling: &'a Tiling<'a, 'b>,
    tile: &'a Tile<'b>,
    pub block: Block<'b>,
    /// In shared memory: the threads whose nodes meet the tile; a ring of the items that wait, with room for two a thread;
    /// and the taps before each thread's item.
    list: Val<'b>,
    queue: Val<'b>,
    starts: Val<'b>,
}

impl<'a, 'b> Taps<'a, 'b> {
    pub fn new(tiling: &'a Tiling<'a, 'b>, tile: &'a Tile<'b>) -> Self {
        let b = tiling.rows.lowering.b;
        let [list, queue, starts] = [4, 16, 8].map(|bytes| b.shared(b.int(bytes * tiling.threads)));
        Taps { b, tiling, tile, block: Block::new(b, tiling.threads), list, queue, starts }
    }

    /// All threads run `body` together.
    pub fn for_each(&self, boxes: &Boxes<'_, 'b>, body: &Body<'_, 'b>) {
        let (b, tiling, nest, threads) = (self.b, self.tiling, boxes.nest, self.block.threads);
        let position = Vec::from_iter(tiling.nests.solved_dims.iter().map(|&dim| self.range(dim).start));
        tiling.enter_plane(nest, &position, || {
            if tiling.nests.is_counted && tiling.nests.selector_dims.is_empty() && nest.inner.is_empty() {
                return self.for_threads(self.items(boxes, boxes.items), b.int(1), |item, is_new| {
                    tiling.rows.bind_point(&nest.items, item);
                    self.walk(&nest.walked, Dealt { is_new, item: b.place(Place::Thread) }, body);
                });
            }
            let [head, queued] = [(); 2].map(|()| b.cell(b.int32(0)));
            let place = |at: Val<'b>| self.queue + ((head.get() + at) & (2 * threads - 1)) * 8;
            self.for_candidates(boxes, &|item, meets, is_last| {
                let (earlier, count) = self.block.count(meets);
                b.when(meets, || b.store(DType::I64, place(queued.get() + earlier), 0, item));
                queued.update(|queued| queued + count);
                b.barrier();
                b.while_loop(
                    || queued.get().ge(is_last.select(b.int32(1), threads)),
                    || {
                        let taken = queued.get().min(threads);
                        self.deal(boxes, taken, &|slot| b.load(DType::I64, place(slot), 0), body);
                        head.update(|head| (head + taken) & (2 * threads - 1));
                        queued.update(|queued| queued - taken);
                    },
                );
            })
        });
    }

    fn range(&self, dim: usize) -> &Range<Val<'b>> {
        &self.tile.ranges[self.tiling.place(dim)]
    }

    /// How many copies take the same items, and share their taps. It is several where the items would not fill them all.
    fn partners(&self, boxes: &Boxes<'_, 'b>) -> Val<'b> {
        match boxes.nest.inner.is_empty() {
            true => self.b.int(1),
            false => (self.tiling.copies / boxes.items.div_ceil(self.block.threads).max(1)).max(1),
        }
    }

    /// This copy's part of so many items, or nodes of them.
    fn items(&self, boxes: &Boxes<'_, 'b>, count: Val<'b>) -> Range<Val<'b>> {
        let partners = self.partners(boxes);
        part(count, divide(self.b, self.tile.copy, partners).0, self.tiling.copies / partners)
    }

    /// Gives `body` each thread's position in `range`, and whether that is new or repeats the last. Of the runs of
    /// one position a thread, the block takes one in `stride`.
    fn for_threads(&self, range: Range<Val<'b>>, stride: Val<'b>, body: impl FnOnce(Val<'b>, Val<'b>)) {
        self.b.for_step(range.clone(), stride * self.block.threads, |first| {
            let at = first + wide(self.b.place(Place::Thread));
            self.b.without_hoisting(|| body(at.min(range.end - 1), at.lt(range.end)));
        });
    }

    /// Gives `body` an item for each thread, whether that is new and may meet the tile, and whether these are the last.
    fn for_candidates(&self, boxes: &Boxes<'_, 'b>, body: &dyn Fn(Val<'b>, Val<'b>, Val<'b>)) {
        let (b, rows, threads, thread) =
            (self.b, &self.tiling.rows, self.block.threads, wide(self.b.place(Place::Thread)));
        if self.tiling.nests.is_counted {
            let items = self.items(boxes, boxes.items);
            return b.for_step(items.clone(), threads, |first| {
                let item = (first + thread).min(items.end - 1);
                rows.bind_point(&boxes.nest.items, item);
                let selectors = self.tiling.nests.selector_dims.iter().map(|&dim| {
                    rows.lowering.value(boxes.term.index[dim]).within(self.range(dim).start, self.range(dim).end)
                });
                body(item, (first + thread).lt(items.end) & b.all(selectors), (first + threads).ge(items.end));
            });
        }
        let (nodes, span) = (self.items(boxes, boxes.nodes), boxes.items_per_leaf * WARP);
        b.for_step(nodes.clone(), threads, |first_node| {
            let (node, are_last) = (first_node + thread, (first_node + threads).ge(nodes.end));
            let meets = b.without_hoisting(|| boxes.node_meets(node.min(nodes.end - 1), self.tile));
            let count = wide(self.block.compact(node.lt(nodes.end) & meets, self.list)) * span;
            b.for_step(b.int(0)..count.max(are_last.cast(Prim::I64)), threads, |first| {
                let (item, meets) = (b.cell(b.int(0)), b.cell(b.boolean(false)));
                b.when_unhoisted((first + thread).lt(count), || {
                    let (hit, offset) = divide(b, first + thread, span);
                    let number = (first_node + wide(b.load_i32(self.list + narrow(hit) * 4))) * span + offset;
                    item.set(number);
                    meets.set(number.lt(boxes.items) & boxes.item_meets(number.min(boxes.items - 1), self.tile));
                });
                body(item.get(), meets.get(), are_last & (first + threads).ge(count));
            });
        });
    }

    /// Deals out the taps of so many items, given the item in each slot.
    fn deal(&self, boxes: &Boxes<'_, 'b>, slots: Val<'b>, item: &dyn Fn(Val<'b>) -> Val<'b>, body: &Body<'_, 'b>) {
        let (b, rows, nest, thread) = (self.b, &self.tiling.rows, boxes.nest, self.b.place(Place::Thread));
        rows.bind_point(&nest.items, item(thread.min(slots - 1)));
        if nest.inner.is_empty() {
            return self.walk(&nest.walked, Dealt { is_new: thread.lt(slots), item: thread }, body);
        }
        let count = b.product(nest.inner.iter().map(|&axis| rows.lowering.extent(axis))).max(0).min(MAX_TAPS);
        let (start, total) = self.block.prefix_sum(thread.lt(slots).select(count, 0));
        b.store(DType::I64, self.starts + thread * 8, 0, start);
        b.barrier();
        let partners = self.partners(boxes);
        let first = divide(b, self.tile.copy, partners).1 * self.block.threads;
        self.for_threads(first..total, partners, |tap, is_new| {
            let start = |slot: Val<'b>| b.load(DType::I64, self.starts + slot * 8, 0);
            let steps = (0..self.block.threads.ilog2()).rev().map(|log| 1i64 << log);
            let slot = steps.fold(b.int32(0), |slot, step| start(slot + step).le(tap).select(slot + step, slot));
            rows.bind_point(&nest.items, item(slot));
            rows.bind_point(&nest.inner, tap - start(slot));
            self.walk(&nest.walked, Dealt { is_new, item: slot }, body);
        });
    }

    /// Runs `body` at each point of `axes`, for as long as any thread has one.
    fn walk(&self, axes: &[ExprId], dealt: Dealt<'b>, body: &Body<'_, 'b>) {
        let (b, lowering) = (self.b, self.tiling.rows.lowering);
        let Some((&axis, inner)) = axes.split_first() else { return body(dealt) };
        let step = |at: Val<'b>, is_new| {
            lowering.bind(axis, at);
            self.walk(inner, Dealt { is_new, ..dealt }, body);
        };
        if lowering.graph.exprs.is_uniform(lowering.graph.exprs.extent(axis)) {
            return b.repeat(lowering.extent(axis), |at| step(at, dealt.is_new));
        }
        let (steps, next) = (dealt.is_new.select(lowering.extent(axis), 0), b.cell(b.int(0)));
        b.while_loop(
            || self.block.warps_with(next.get().lt(steps)).ne(0),
            || {
                let at = next.get();
                next.set(at + 1);
                step(at, at.lt(steps));
            },
        );
    }
}

/// Part `at` of `0..count`, cut into so many. Those past the last are empty.
fn part<'b>(count: Val<'b>, at: Val<'b>, parts: Val<'b>) -> Range<Val<'b>> {
    let each = count.div_ceil(parts);
    at * each..(at * each + each).min(count)
}
