//! The bounding boxes of a term's items in each plane, by which a tile passes over those that miss it. There are none
//! where the host can count the taps, where a plane is one tile, or for a few long items.
//!
//! A *leaf* is one item, or several neighbours if there are very many, and a *node* is 32 leaves. Each has a box: the least
//! index along each axis and the negated greatest, so that all its numbers are minima.

use super::nests::Nest;
use super::tiling::{Tile, Tiling, taps};
use crate::gpu::{WARP, digits, divide, least_in_warp, narrow, wide};
use crate::loops::{Input, Kernel, Place, Val};
use gatherfuse_ir::{DType, Prim, Term};

/// One thread finds an item's box. If it has so many taps, whole blocks walk them sooner, up to so many times in all.
const LONG_ITEM: i64 = 1 << 12;
const FEW_WALKS: i64 = 1 << 14;

pub(super) struct Boxes<'a, 'b> {
    tiling: &'a Tiling<'a, 'b>,
    pub term: &'a Term,
    pub nest: &'a Nest,
    exist: Val<'b>,
    /// In each plane.
    pub items: Val<'b>,
    pub items_per_leaf: Val<'b>,
    leaves: Val<'b>,
    pub nodes: Val<'b>,
    /// For each plane and each number of a box, an array of all leaves and then all nodes.
    address: Val<'b>,
}

/// How many numbers make a box.
fn numbers(tiling: &Tiling) -> i64 {
    2 * tiling.free_places().len() as i64
}

/// An index as a box holds it. Those past 32 bits all meet each other, and none meets an empty box.
fn saturated(index: Val) -> Val {
    narrow(index.min(i64::from(i32::MAX - 1)))
}

/// The launch that finds all boxes. A warp takes a node of each term in one plane, and a thread a leaf.
pub(super) fn schedule(tiling: &Tiling) -> Kernel {
    let (b, (all, bytes), sizes) = (tiling.rows.lowering.b, Boxes::of(tiling), tiling.plane_sizes());
    let nodes = all.iter().fold(b.int(0), |nodes, boxes| nodes.max(boxes.exist.select(boxes.nodes, 0)));
    let ((plane, node), shared) = (divide(b, b.place(Place::Task), nodes), b.shared(b.int(4 * numbers(tiling) * WARP)));
    for boxes in &all {
        b.when_unhoisted(boxes.exist & node.lt(boxes.nodes), || {
            tiling.enter_plane(boxes.nest, &digits(b, plane, &sizes), || boxes.find(plane, node, shared))
        });
    }
    b.finish(tiling.rows.name("boxes"), b.product(sizes) * nodes, b.int(WARP), bytes)
}

impl<'a, 'b> Boxes<'a, 'b> {
    /// Those of all terms, one after another in at most a quarter of the budget, and the bytes up to their end.
    pub fn of(tiling: &'a Tiling<'a, 'b>) -> (Vec<Self>, Val<'b>) {
        let (rows, b, box_bytes) = (&tiling.rows, tiling.rows.lowering.b, 4 * numbers(tiling));
        let (planes, budget) = (b.product(tiling.plane_sizes()), b.input(Input::WorkspaceBudget, Prim::I64));
        let most_leaves = budget / (8 * box_bytes.max(1) * rows.terms.len() as i64) / planes;
        let exist =
            b.boolean(!tiling.nests.is_counted) & most_leaves.gt(0) & (tiling.tiles_of_a_plane() * rows.any()).gt(1);
        let mut bytes = tiling.copied_bytes;
        let all = rows.terms.iter().zip(&tiling.nests.terms).map(|(term, nest)| {
            let (items, address) = (rows.points(&nest.items), b.input(Input::InterLaunch, Prim::I64) + bytes);
            let are_long = (taps(rows, tiling.nests, term, nest) / items.max(1)).ge(LONG_ITEM);
            let exist =
                exist & !(are_long & items.le(b.int(FEW_WALKS) / tiling.tiles_of_a_plane().max(1) / planes.max(1)));
            let items_per_leaf = exist.select(items.div_ceil(most_leaves).max(1), 1);
            let leaves = items.div_ceil(items_per_leaf);
            let nodes = leaves.div_ceil(WARP);
            bytes = bytes + exist.select(planes * (leaves + nodes) * box_bytes, 0);
            Boxes { tiling, term, nest, exist, items, items_per_leaf, leaves, nodes, address }
        });
        (all.collect(), bytes)
    }

    pub fn node_meets(&self, node: Val<'b>, tile: &Tile<'b>) -> Val<'b> {
        self.meets(self.leaves + node, tile)
    }

    pub fn item_meets(&self, item: Val<'b>, tile: &Tile<'b>) -> Val<'b> {
        self.meets(divide(self.tiling.rows.lowering.b, item, self.items_per_leaf).0, tile)
    }

    fn meets(&self, entry: Val<'b>, tile: &Tile<'b>) -> Val<'b> {
        let (tiling, b) = (self.tiling, self.tiling.rows.lowering.b);
        let position = tiling.nests.solved_dims.iter().map(|&dim| tile.ranges[tiling.place(dim)].start);
        let plane = position.zip(tiling.plane_sizes()).fold(b.int(0), |plane, (at, size)| plane * size + at);
        let load = |number| narrow(b.read(DType::I32, self.place(plane, entry, b.int(number)), self.exist));
        let meets = (0..).zip(tiling.free_places()).map(|(axis, place)| {
            let range = &tile.ranges[place];
            load(2 * axis).le(saturated(range.end - 1)) & load(2 * axis + 1).le(b.int32(0) - saturated(range.start))
        });
        !self.exist | b.all(meets)
    }

    fn place(&self, plane: Val<'b>, entry: Val<'b>, number: Val<'b>) -> Val<'b> {
        self.address + (plane * numbers(self.tiling) + number) * ((self.leaves + self.nodes) * 4) + entry * 4
    }

    /// `shared` has room for every number of every thread.
    fn find(&self, plane: Val<'b>, node: Val<'b>, shared: Val<'b>) {
        let (rows, nest, b) = (&self.tiling.rows, self.nest, self.tiling.rows.lowering.b);
        let minima = Vec::from_iter((0..numbers(self.tiling)).map(|_| b.cell(b.int32(i32::MAX))));
        let include_tap = || {
            let (row, counts) = rows.landing(self.term);
            b.when(counts, || {
                for (place, pair) in self.tiling.free_places().into_iter().zip(minima.chunks(2)) {
                    pair[0].update(|least| least.min(saturated(row[place])));
                    pair[1].update(|negated| negated.min(b.int32(0) - saturated(row[place])));
                }
            });
        };
        let store = |entry, number, least| b.store(DType::I32, self.place(plane, entry, number), 0, least);
        let leaf = node * WARP + wide(b.place(Place::Thread));
        b.when(leaf.lt(self.leaves), || {
            let first = leaf * self.items_per_leaf;
            b.for_each(first..(first + self.items_per_leaf).min(self.items), |item| {
                rows.bind_point(&nest.items, item);
                rows.lowering.for_axes(&[&nest.inner[..], &nest.walked].concat(), &include_tap);
            });
            (0..).zip(&minima).for_each(|(number, least)| store(leaf, b.int(number), least.get()));
        });
        least_in_warp(b, &minima, shared, |number, least| store(self.leaves + node, number, least));
    }
}
