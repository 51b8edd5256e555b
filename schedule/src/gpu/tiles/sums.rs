//! A tile's sums in shared memory, and how a block adds a tap of each thread to them.
//!
//! With lanes, a warp takes the taps one by one, and each thread adds its own lanes. With none, a warp first sums the taps
//! that hit one row, and the warps then take turns.

use super::boxes::Boxes;
use super::taps::Dealt;
use super::tiling::{Tile, Tiling};
use crate::gpu::shared_values::SharedValues;
use crate::gpu::warp::{Block, ballot, for_ones, rank, shuffle, warp};
use crate::gpu::{WARP, digits, narrow, share, wide};
use crate::loops::{Builder, MaskOp, Val};
use crate::reduce::add_exactly;
use gatherfuse_ir::Term;

/// The row of a tap that adds nothing to the tile.
const NO_ROW: i64 = -1;

pub(super) struct Sums<'a, 'b> {
    b: &'b Builder,
    tiling: &'a Tiling<'a, 'b>,
    tile: &'a Tile<'b>,
    /// Of this tile, as an `i32`.
    lanes: Val<'b>,
    address: Val<'b>,
    row_bytes: Val<'b>,
    /// With no lanes, each thread's term.
    terms: Val<'b>,
}

impl<'a, 'b> Sums<'a, 'b> {
    /// They start empty.
    pub fn new(tiling: &'a Tiling<'a, 'b>, tile: &'a Tile<'b>) -> Self {
        let (rows, b) = (&tiling.rows, tiling.rows.lowering.b);
        // An odd pitch puts one lane of neighbouring rows in different banks.
        let row_bytes = (rows.lanes.min(tiling.lanes) | 1) * (rows.prim.bytes() << u8::from(tiling.is_crowded));
        let sums = Sums {
            lanes: narrow(if rows.has_lanes() { (rows.lanes - tile.first_lane).min(tiling.lanes) } else { b.int(1) }),
            address: b.shared(b.product(tiling.sides.clone()) * row_bytes),
            row_bytes: narrow(row_bytes),
            terms: b.shared(b.int(tiling.threads * rows.prim.bytes())),
            b,
            tiling,
            tile,
        };
        sums.for_elements(|row, lane| {
            for word in 0..=i64::from(tiling.is_crowded) {
                b.store(rows.prim.dtype(), sums.at(row, lane), word * rows.prim.bytes(), rows.empty());
            }
        });
        b.barrier();
        sums
    }

    fn at(&self, row: Val<'b>, lane: Val<'b>) -> Val<'b> {
        let bytes = self.tiling.rows.prim.bytes() << u8::from(self.tiling.is_crowded);
        self.address + lane * bytes + row * self.row_bytes
    }

    fn for_elements(&self, body: impl FnOnce(Val<'b>, Val<'b>)) {
        let (b, tiling) = (self.b, self.tiling);
        let [area, lanes] = [b.product(tiling.sides.clone()), tiling.rows.lanes.min(tiling.lanes)].map(narrow);
        share(b, area * lanes, 0..tiling.threads, |number| {
            let (row, lane) = tiling.rows.row_and_lane(number, area, lanes);
            b.when(lane.lt(self.lanes), || body(row, lane));
        });
    }

    /// `added` gives a sum with the terms that are added to it.
    fn update(&self, row: Val<'b>, lane: Val<'b>, added: impl FnOnce(Val<'b>) -> Val<'b>) {
        let (b, prim, at) = (self.b, self.tiling.rows.prim, self.at(row, lane));
        let sum = b.load(prim.dtype(), at, 0);
        if !self.tiling.is_crowded {
            return b.store(prim.dtype(), at, 0, added(sum));
        }
        let (sum, rest) = add_exactly((sum, b.load(prim.dtype(), at, prim.bytes())), added(b.zero(prim)));
        b.store(prim.dtype(), at, 0, sum);
        b.store(prim.dtype(), at, prim.bytes(), rest);
    }

    /// The current tap's row in the tile.
    fn row(&self, term: &Term) -> Val<'b> {
        let (b, (index, mut is_inside)) = (self.b, self.tiling.rows.landing(term));
        let mut row = b.int32(0);
        for place in self.tiling.free_places() {
            let (offset, side) = (index[place] - self.tile.ranges[place].start, self.tiling.sides[place]);
            (row, is_inside) = (row * narrow(side) + narrow(offset), is_inside & offset.within(0, side));
        }
        is_inside.select(row, NO_ROW)
    }

    pub fn add(&self, block: Block<'b>, boxes: &Boxes<'_, 'b>, dealt: Dealt<'b>) {
        if self.tiling.rows.has_lanes() {
            self.add_lanes(boxes, dealt)
        } else {
            self.add_terms(block, boxes.term, dealt)
        }
    }

    fn add_terms(&self, block: Block<'b>, term: &Term, dealt: Dealt<'b>) {
        let (b, rows) = (self.b, &self.tiling.rows);
        let (row, sum) = (b.cell(b.int32(NO_ROW as i32)), b.cell(rows.empty()));
        b.when_unhoisted(dealt.is_new & rows.lowering.value(term.guard), || {
            let own = self.row(term);
            row.set(own);
            b.when_unhoisted(own.ne(NO_ROW), || sum.set(rows.lowering.value(term.value)));
        });
        let (row, is_first) = (row.get(), b.cell(b.boolean(false)));
        let term_of = |rank: Val<'b>| self.terms + (warp(b) * WARP + rank) * rows.prim.bytes();
        b.when_unhoisted(ballot(b, row.ne(NO_ROW)).ne(0), || {
            b.store(rows.prim.dtype(), term_of(rank(b)), 0, sum.get());
            b.warp_barrier();
            let peers = b.mask(MaskOp::Peers, &[row]);
            is_first.set(row.ne(NO_ROW) & b.mask(MaskOp::LowestOne, &[peers]).eq(rank(b)));
            for_ones(b, is_first.get().select(peers & (peers - 1), 0), |peer| {
                sum.update(|sum| rows.join(sum, b.load(rows.prim.dtype(), term_of(peer), 0)))
            });
        });
        let turn = is_first.get().select(warp(b), -1);
        for_ones(b, block.warps_with(turn.ge(0)), |current| {
            b.when(current.eq(turn), || self.update(row, b.int32(0), |total| rows.join(total, sum.get())));
            b.barrier();
        });
    }

    /// What an item's taps share in a lane, such as a bin's gradient, is read once for all of them.
    fn add_lanes(&self, &Boxes { term, nest, .. }: &Boxes<'_, 'b>, dealt: Dealt<'b>) {
        let (b, rows, lowering) = (self.b, &self.tiling.rows, self.tiling.rows.lowering);
        let row = dealt.is_new.select(self.row(term), NO_ROW);
        let left = b.cell(ballot(b, row.ne(NO_ROW)));
        let (shared, later) = (SharedValues::new(rows, term), [&nest.inner[..], &nest.walked].concat());
        let lanes = Vec::from_iter((0..self.tiling.lanes).step_by(WARP as usize).map(|first| rank(b) + first));
        let positions = Vec::from_iter(lanes.iter().map(|lane| self.tile.first_lane + wide(lane.min(self.lanes - 1))));
        let add_item = || {
            let first = b.mask(MaskOp::LowestOne, &[left.get()]);
            let taps = left.get() & ballot(b, dealt.item.eq(shuffle(b, dealt.item, first)));
            left.update(|left| left - taps);
            shared.take(first, (&nest.items, &later), &positions);
            for_ones(b, taps, |source| {
                shared.take(source, (&later, &[]), &positions);
                let row = shuffle(b, row, source);
                for (&lane, &position) in lanes.iter().zip(&positions) {
                    rows.lane(term).into_iter().for_each(|axis| lowering.bind_as_defined(axis, position));
                    b.when(lane.lt(self.lanes), || self.update(row, lane, |sum| rows.added(term, sum)));
                }
            });
        };
        b.while_loop(|| left.get().ne(0), || lowering.scoped(add_item));
    }

    /// Rounds them into the target, or keeps them as they are in this block's copy.
    pub fn write(&self) {
        let (b, tiling, rows) = (self.b, self.tiling, &self.tiling.rows);
        b.barrier();
        self.for_elements(|row, lane| {
            let sum = b.load(rows.prim.dtype(), self.at(row, lane), 0);
            let offsets = digits(b, row, &Vec::from_iter(tiling.sides.iter().copied().map(narrow)));
            let index = Vec::from_iter(self.tile.ranges.iter().zip(offsets).map(|(range, at)| range.start + wide(at)));
            let (lane, within) = (self.tile.first_lane + wide(lane), || index.iter().copied().zip(&rows.sizes));
            let keep = || {
                let element = rows.number(within().fold(b.int(0), |row, (at, &size)| row * size + at), lane);
                b.when(b.all(within().map(|(at, &size)| at.lt(size))), || {
                    b.store(rows.prim.dtype(), tiling.copied(self.tile.copy, element), 0, sum)
                });
            };
            let round = || rows.store(&index, lane, sum);
            b.branch(tiling.copies.gt(1), || b.without_hoisting(keep), || b.without_hoisting(round));
        });
    }
}
