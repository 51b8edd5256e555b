//! The bounding boxes of a ragged term's taps, by which a tile skips those that miss it.
//!
//! An *item* is one point of the term's outer axes, whose extents the host knows. A *leaf* is one item, or several
//! neighbours if there are very many, and a *node* is 32 leaves. Each has a box: the least index along each axis and
//! the negated greatest, so that all its numbers are minima.

use std::ops::Range;

use crate::gpu::rows::Rows;
use crate::gpu::{WARP, digits, for_ones, least_in_warp, narrow, wide};
use crate::loops::{Input, Kernel, MaskOp, Place, Val};
use gatherfuse_ir::{DType, ExprId, Prim, Term};

pub(super) struct Boxes<'a, 'b> {
    rows: &'a Rows<'a, 'b>,
    pub term: &'a Term,
    /// The axes of the items, and those of one item's taps.
    outer: Vec<ExprId>,
    inner: Vec<ExprId>,
    items: Val<'b>,
    items_per_leaf: Val<'b>,
    leaves: Val<'b>,
    nodes: Val<'b>,
    /// For each number of a box, an array of all leaves and then all nodes.
    address: Val<'b>,
}

/// How many numbers make a box.
fn numbers(rows: &Rows) -> i64 {
    2 * rows.dims.len() as i64
}

/// An index as a box holds it. Those past 32 bits all meet each other, and none meets an empty box.
fn saturated(index: Val) -> Val {
    narrow(index.min(i64::from(i32::MAX - 1)))
}

/// The launch that finds all boxes. A warp takes a node of each term, and a thread a leaf.
pub(super) fn schedule(rows: &Rows) -> Kernel {
    let (b, (all, bytes)) = (rows.lowering.b, Boxes::of(rows));
    let (node, shared) = (b.place(Place::Task), b.shared(b.int(4 * numbers(rows) * WARP)));
    all.iter().for_each(|boxes| b.when_unhoisted(node.lt(boxes.nodes), || boxes.find(node, shared)));
    let tasks = all.iter().fold(b.int(0), |tasks, boxes| tasks.max(boxes.nodes));
    b.finish(rows.name("boxes"), tasks, b.int(WARP), bytes)
}

impl<'a, 'b> Boxes<'a, 'b> {
    /// Those of all terms, one after another in a quarter of the budget, and their bytes.
    pub fn of(rows: &'a Rows<'a, 'b>) -> (Vec<Self>, Val<'b>) {
        let (b, exprs) = (rows.lowering.b, &rows.lowering.graph.exprs);
        let box_bytes = 4 * numbers(rows);
        let most_leaves =
            (b.input(Input::WorkspaceBudget, Prim::I64) / (4 * box_bytes.max(1) * rows.terms.len() as i64)).max(1);
        let mut bytes = b.int(0);
        let all = rows.terms.iter().map(|term| {
            let mut outer = rows.tap_axes(term);
            let known = outer.iter().take_while(|&&axis| exprs.is_uniform(exprs.extent(axis))).count();
            // The corners of a sample lie together, so short axes that come last stay within an item.
            let last_long = outer[..known].iter().rposition(|&axis| !exprs.is_short(axis));
            let inner = outer.split_off(last_long.map_or(0, |last| last + 1));
            let items = rows.points(&outer) * rows.any();
            let items_per_leaf = items.div_ceil(most_leaves).max(1);
            let (leaves, address) = (items.div_ceil(items_per_leaf), b.input(Input::InterLaunch, Prim::I64) + bytes);
            let nodes = leaves.div_ceil(WARP);
            bytes = bytes + (leaves + nodes) * box_bytes;
            Boxes { rows, term, outer, inner, items, items_per_leaf, leaves, nodes, address }
        });
        (all.collect(), bytes)
    }

    /// Whether the taps of one item may differ along an axis of the target.
    pub fn moves_along(&self, dim: usize) -> bool {
        self.inner.iter().any(|&axis| self.rows.lowering.graph.exprs.depends_on(self.term.index[dim], axis))
    }

    /// Gives `body`, in order, the row of each of a leaf's taps that counts.
    pub fn for_taps(&self, leaf: Val<'b>, body: &dyn Fn(&[Val<'b>])) {
        let (lowering, b, first) = (self.rows.lowering, self.rows.lowering.b, leaf * self.items_per_leaf);
        let sizes: Vec<_> = self.outer.iter().map(|&axis| lowering.extent(axis)).collect();
        b.for_each(first..(first + self.items_per_leaf).min(self.items), |item| {
            self.outer.iter().zip(digits(b, item, &sizes)).for_each(|(&axis, at)| lowering.bind(axis, at));
            lowering.for_axes(&self.inner, &|| {
                let (row, counts) = self.rows.landing(self.term);
                b.when(counts, || body(&row));
            });
        });
    }

    /// Gives `body`, in order, each leaf whose box meets `tile`. The whole warp must take part.
    pub fn for_leaves_that_meet(&self, tile: &[Range<Val<'b>>], body: &dyn Fn(Val<'b>)) {
        let b = self.rows.lowering.b;
        b.for_step(b.int(0)..self.nodes, WARP, |first| {
            self.for_hits(self.leaves, first..self.nodes, tile, &|node| {
                self.for_hits(b.int(0), node * WARP..self.leaves, tile, body)
            });
        });
    }

    /// Each thread tests one of the first of `candidates`, whose boxes are numbered from `base`.
    fn for_hits(&self, base: Val<'b>, candidates: Range<Val<'b>>, tile: &[Range<Val<'b>>], body: &dyn Fn(Val<'b>)) {
        let b = self.rows.lowering.b;
        let own = candidates.start + wide(b.place(Place::Thread));
        let load = |number| b.load_i32(self.place(base + own.min(candidates.end - 1), b.int(number)));
        let meets = (0..).zip(tile).map(|(dim, range)| {
            load(2 * dim).le(saturated(range.end - 1)) & load(2 * dim + 1).le(b.int32(0) - saturated(range.start))
        });
        let hits = b.mask(MaskOp::Ballot, &[own.lt(candidates.end) & b.all(meets)]);
        for_ones(b, hits, |hit| body(candidates.start + wide(hit)));
    }

    fn place(&self, entry: Val<'b>, number: Val<'b>) -> Val<'b> {
        self.address + (number * (self.leaves + self.nodes) + entry) * 4
    }

    /// `shared` has room for every number of every thread.
    fn find(&self, node: Val<'b>, shared: Val<'b>) {
        let (b, count) = (self.rows.lowering.b, numbers(self.rows));
        let (thread, minima) = (b.place(Place::Thread), Vec::from_iter((0..count).map(|_| b.cell(b.int32(i32::MAX)))));
        let leaf = node * WARP + wide(thread);
        b.when(leaf.lt(self.leaves), || {
            self.for_taps(leaf, &|row| {
                for (&index, pair) in row.iter().zip(minima.chunks(2)) {
                    pair[0].update(|least| least.min(saturated(index)));
                    pair[1].update(|negated| negated.min(b.int32(0) - saturated(index)));
                }
            });
            (0..).zip(&minima).for_each(|(at, least)| b.store(DType::I32, self.place(leaf, b.int(at)), 0, least.get()));
        });
        let whole = self.leaves + node;
        least_in_warp(b, &minima, shared, |number, least| b.store(DType::I32, self.place(whole, number), 0, least));
    }
}
