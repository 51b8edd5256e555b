//! The launch before a scatter: finds which part of the target each item touches, so that a tile can skip the rest.
//!
//! The result is a tree of bounding boxes with two levels and a bounded size. A leaf covers one item, or several
//! neighbours if there are very many; a branch covers [`FAN_OUT`] leaves.

use std::ops::Range;

use super::tables;
use super::words::{Hull, Span};
use super::workers;
use crate::Prim;
use crate::loops::{Input, Kernel, Place, Val};
use crate::passes::taps::TapForm;
use crate::schedule::items::Items;
use crate::schedule::lower::Lowering;

const FAN_OUT: i64 = 32;
const MAX_LEAVES: i64 = 1 << 16;

/// The tree of one term. A box is a span for each selector, then for each group.
pub(super) struct Footprints<'a, 'b> {
    items: Items<'a, 'b>,
    items_per_leaf: Val<'b>,
    branches: Val<'b>,
    /// Each branch's box is followed by those of its leaves.
    address: Val<'b>,
}

impl<'a, 'b> Footprints<'a, 'b> {
    /// The trees of all terms, one after another in the exchange memory, and their bytes.
    pub fn of(lowering: &'a Lowering<'b>, forms: &'a [TapForm]) -> (Vec<Self>, Val<'b>) {
        let b = lowering.b;
        let mut bytes = b.int(0);
        let trees = forms.iter().map(|form| {
            let items = tables::items(lowering, form);
            let items_per_leaf = items.count.div_ceil(MAX_LEAVES).max(1);
            let branches = items.count.div_ceil(items_per_leaf * FAN_OUT);
            let tree =
                Footprints { items, items_per_leaf, branches, address: b.input(Input::Exchange, Prim::I64) + bytes };
            bytes = bytes + branches * ((1 + FAN_OUT) * tree.box_bytes());
            tree
        });
        (trees.collect(), bytes)
    }

    fn dims(&self) -> usize {
        self.items.form.selectors.len() + self.items.form.groups.len()
    }

    fn box_bytes(&self) -> i64 {
        16 * self.dims() as i64
    }

    /// A branch's own box at `slot` 0, and its leaves' from 1.
    fn spans(&self, branch: Val<'b>, slot: Val<'b>) -> Vec<Span<'b>> {
        let address = self.address + (branch * (1 + FAN_OUT) + slot) * self.box_bytes();
        (0..self.dims()).map(|dim| Span::at(self.items.lowering.b, address, 2 * dim)).collect()
    }

    /// `item` if it may touch `tile`, and otherwise the next item that might.
    pub fn skip(&self, item: Val<'b>, tile: &[Range<Val<'b>>]) -> Val<'b> {
        let b = self.items.lowering.b;
        let meets = |spans: Vec<Span<'b>>| {
            let overlaps = spans.iter().map(|span| span.get()).zip(tile);
            b.all(overlaps.map(|(span, tile)| span.start.lt(tile.end) & tile.start.lt(span.end)))
        };
        let leaf = item / self.items_per_leaf;
        let branch = leaf / FAN_OUT;
        let within_branch =
            meets(self.spans(branch, leaf % FAN_OUT + 1)).select(item, (leaf + 1) * self.items_per_leaf);
        meets(self.spans(branch, b.int(0))).select(within_branch, (branch + 1) * FAN_OUT * self.items_per_leaf)
    }

    fn survey_branch(&self, branch: Val<'b>) {
        let b = self.items.lowering.b;
        let whole = self.spans(branch, b.int(0));
        whole.iter().for_each(|span| span.clear());
        b.repeat(b.int(FAN_OUT), |slot| {
            let leaf = self.spans(branch, slot + 1);
            leaf.iter().for_each(|span| span.clear());
            let first = (branch * FAN_OUT + slot) * self.items_per_leaf;
            b.for_each(first..(first + self.items_per_leaf).min(self.items.count), |item| {
                self.survey_item(item, &leaf)
            });
            whole.iter().zip(&leaf).for_each(|(whole, leaf)| whole.include(leaf.get()));
        });
    }

    fn survey_item(&self, item: Val<'b>, leaf: &[Span<'b>]) {
        let Items { lowering, form, .. } = self.items;
        let (b, sizes) = (lowering.b, lowering.sizes(form.tensor));
        let bins = self.items.enter(item);
        let (selected, tapped) = leaf.split_at(form.selectors.len());
        for (&(_, index), span) in form.selectors.iter().zip(selected) {
            let index = lowering.value(index).max(-1).min(i64::MAX - 1);
            span.include(index..index + 1);
        }
        for ((group, bins), span) in form.groups.iter().zip(bins).zip(tapped) {
            let hull = Hull::new(b);
            b.for_each(bins, |bin| {
                self.items.bind_bin(group, bin);
                self.items.for_taps(group, &(b.int(0)..sizes[group.dim]), &|index| hull.include(index));
            });
            span.include(hull.get());
        }
    }
}

pub(super) fn schedule(lowering: &Lowering, forms: &[TapForm]) -> Kernel {
    let b = lowering.b;
    let (trees, bytes) = Footprints::of(lowering, forms);
    let (mut tasks, mut bins) = (b.int(0), b.int(0));
    for tree in &trees {
        let branch = b.place(Place::Task);
        b.when(branch.lt(tree.branches), || tree.survey_branch(branch));
        (tasks, bins) = (tasks.max(tree.branches), bins + tree.items.total_bins());
    }
    b.finish(format!("{}_footprints", lowering.graph[forms[0].tensor].name), tasks, workers(b, bins), bytes)
}
