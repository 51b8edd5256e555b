//! The launches before a scatter: they find which part of the target each item touches, so that a tile can skip the rest.
//!
//! The items of each plane form a list, in order. Besides the next item, each has a *jump* over a run of the list, with
//! the bounding box of that run. Runs have skew-binary lengths (Myers's random-access stack), so a tile passes any
//! number of items that lie elsewhere in a logarithmic number of jumps.

use std::ops::Range;

use super::tables;
use super::words::{Hull, Word};
use super::workers;
use crate::items::{Items, Tile};
use crate::loops::{Builder, Input, Kernel, Place, Val};
use crate::lower::Lowering;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{DType, Prim};

const ITEMS_PER_TASK: i64 = 32;

/// An item in its list.
#[derive(Clone, Copy)]
struct Node<'b> {
    b: &'b Builder,
    address: Val<'b>,
    groups: i64,
}

#[derive(Clone, Copy)]
enum Bounds {
    Own,
    Run,
}

impl<'b> Node<'b> {
    const WORDS: i64 = 3;

    /// Until the lists are linked: the item's list, or -1 if it touches nothing.
    fn next(self) -> Word<'b> {
        Word::at(self.b, self.address, 0)
    }

    /// The item after its run.
    fn jump(self) -> Word<'b> {
        Word::at(self.b, self.address, 1)
    }

    fn run_length(self) -> Word<'b> {
        Word::at(self.b, self.address, 2)
    }

    fn offsets(self, bounds: Bounds) -> impl Iterator<Item = i64> {
        (0..self.groups).map(move |group| 8 * (Self::WORDS + bounds as i64 * self.groups + group))
    }

    /// A range along each group's axis.
    fn bounds(self, bounds: Bounds) -> Vec<Range<Val<'b>>> {
        let load = |offset| self.b.load(DType::I32, self.address, offset);
        self.offsets(bounds).map(|offset| load(offset)..load(offset + 4)).collect()
    }

    fn set_bounds(self, bounds: Bounds, ranges: &[Range<Val<'b>>]) {
        for (offset, range) in self.offsets(bounds).zip(ranges) {
            self.b.store(DType::I32, self.address, offset, range.start);
            self.b.store(DType::I32, self.address, offset + 4, range.end);
        }
    }

    fn meets(self, bounds: Bounds, tile: &Tile<'b>) -> Val<'b> {
        let pairs = self.bounds(bounds).into_iter().zip(tile.window());
        self.b.all(pairs.map(|(range, tile)| range.start.lt(tile.end) & tile.start.lt(range.end)))
    }
}

/// The lists of one term. Each ends with the number of items, which has a node too.
pub(super) struct Footprints<'a, 'b> {
    items: Items<'a, 'b>,
    /// Planes share lists if they outnumber the items.
    lists: Val<'b>,
    /// The first item of each list, and then the nodes.
    address: Val<'b>,
}

impl<'a, 'b> Footprints<'a, 'b> {
    /// Those of all terms, one after another in the inter-launch workspace, and their bytes.
    pub fn of(lowering: &'a Lowering<'b>, forms: &'a [TapForm]) -> (Vec<Self>, Val<'b>) {
        let b = lowering.b;
        let mut bytes = b.int(0);
        let all = forms.iter().map(|form| {
            let items = tables::items(lowering, form);
            let lists = items.planes().0.min(items.count).max(1);
            let footprints = Footprints { items, lists, address: b.input(Input::InterLaunch, Prim::I64) + bytes };
            bytes = bytes + lists * 8 + (footprints.items.count + 1) * footprints.node_bytes();
            footprints
        });
        (all.collect(), bytes)
    }

    fn node_bytes(&self) -> i64 {
        8 * (Node::WORDS + 2 * self.items.form.groups.len() as i64)
    }

    fn node(&self, item: Val<'b>) -> Node<'b> {
        let address = (self.address + self.lists * 8) + item * self.node_bytes();
        Node { b: self.items.lowering.b, address, groups: self.items.form.groups.len() as i64 }
    }

    fn head(&self, list: Val<'b>) -> Word<'b> {
        Word::at(self.items.lowering.b, self.address + list * 8, 0)
    }

    /// The list of the plane at these positions of the selectors.
    fn list(&self, positions: impl Iterator<Item = Val<'b>>) -> Val<'b> {
        let Items { lowering, form, .. } = self.items;
        let (sizes, pairs) = (lowering.sizes(form.tensor), form.selectors.iter().zip(positions));
        pairs.fold(lowering.b.int(0), |plane, (&(dim, _), at)| plane * sizes[dim] + at) % self.lists
    }

    /// The first item that might touch `tile`.
    pub fn first(&self, tile: &Tile<'b>) -> Val<'b> {
        self.head(self.list(tile.ranges.iter().map(|range| range.start))).get()
    }

    /// Whether the footprint of `item` meets `tile`, and the next item whose footprint might.
    pub fn visit(&self, item: Val<'b>, tile: &Tile<'b>) -> (Val<'b>, Val<'b>) {
        let node = self.node(item);
        (node.meets(Bounds::Own, tile), node.meets(Bounds::Run, tile).select(node.next().get(), node.jump().get()))
    }

    fn survey(&self, item: Val<'b>, has_tiles: Val<'b>) {
        let Items { lowering, form, .. } = self.items;
        let (b, bins, node) = (lowering.b, self.items.enter(item), self.node(item));
        let hull = |((group, bins), clip): ((_, Range<Val<'b>>), Range<Val<'b>>)| {
            let hull = Hull::new(b);
            b.for_each(bins.start..has_tiles.select(bins.end, bins.start), |bin| {
                self.items.bind_bin(group, bin);
                self.items.for_taps(group, &clip, &|index| hull.include(index));
            });
            let hull = hull.get();
            has_tiles.select(hull.start, clip.start)..has_tiles.select(hull.end, clip.end.min(1))
        };
        let bounds = Vec::from_iter(form.groups.iter().zip(bins).zip(self.items.plane().1).map(hull));
        node.set_bounds(Bounds::Own, &bounds);
        let list = self.list(form.selectors.iter().map(|&(_, index)| lowering.value(index)));
        node.next().set(b.all(bounds.iter().map(|range| range.start.lt(range.end))).select(list, -1));
    }

    /// From the last item back, puts each at the head of its list.
    fn link(&self) {
        let (b, count, end) = (self.items.lowering.b, self.items.count, self.node(self.items.count));
        b.repeat(self.lists, |list| self.head(list).set(count));
        end.jump().set(count);
        end.run_length().set(b.int(0));
        end.set_bounds(Bounds::Run, &vec![b.int(i32::MAX.into())..b.int(0); end.groups as usize]);
        b.repeat(count, |later| {
            let item = (count - 1) - later;
            let (node, list) = (self.node(item), self.node(item).next().get());
            b.when(list.ge(0), || {
                let next = self.head(list).get();
                let (first, second) = (self.node(next), self.node(self.node(next).jump().get()));
                let length = first.run_length().get();
                let joins = length.eq(second.run_length().get());
                let runs = first.bounds(Bounds::Run).into_iter().zip(second.bounds(Bounds::Run));
                let bounds = node.bounds(Bounds::Own).into_iter().zip(runs).map(|(own, (first, second))| {
                    joins.select(own.start.min(first.start).min(second.start), own.start)
                        ..joins.select(own.end.max(first.end).max(second.end), own.end)
                });
                node.set_bounds(Bounds::Run, &Vec::from_iter(bounds));
                node.jump().set(joins.select(second.jump().get(), next));
                node.run_length().set(joins.select(length * 2 + 1, 1));
                node.next().set(next);
                self.head(list).set(item);
            });
        });
    }
}

/// The launch that finds each item's plane and bounding box. Unless a plane `has_tiles`, its first pixel stands for that.
pub(super) fn survey<'b>(lowering: &Lowering<'b>, forms: &[TapForm], has_tiles: Val<'b>) -> Kernel {
    let (b, (all, bytes)) = (lowering.b, Footprints::of(lowering, forms));
    let (first, mut items, mut bins) = (b.place(Place::Task) * ITEMS_PER_TASK, b.int(0), b.int(0));
    for footprints in &all {
        b.for_each(first..(first + ITEMS_PER_TASK).min(footprints.items.count), |item| {
            footprints.survey(item, has_tiles)
        });
        (items, bins) = (items.max(footprints.items.count), bins + footprints.items.total_bins());
    }
    let name = format!("{}_footprints", lowering.graph[forms[0].tensor].name);
    b.finish(name, items.div_ceil(ITEMS_PER_TASK), workers(b, has_tiles.select(bins, items)), bytes)
}

/// The launch that links the lists, in one task.
pub(super) fn link(lowering: &Lowering, forms: &[TapForm]) -> Kernel {
    let (b, (all, bytes)) = (lowering.b, Footprints::of(lowering, forms));
    all.iter().for_each(Footprints::link);
    b.finish(format!("{}_lists", lowering.graph[forms[0].tensor].name), b.int(1), b.int(1), bytes)
}
