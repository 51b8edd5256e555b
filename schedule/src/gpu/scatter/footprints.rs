//! The launch before a scatter: finds the bounding box of what each item touches, so that a tile can skip the rest.
//!
//! A warp bounds one *leaf*: one item, or several neighbours if there are very many. A box is kept as the least index
//! along each axis and the negated greatest, so that all its numbers are minima.

use crate::gpu::{WARP, digits, divide, least_in_warp, narrow, wide};
use crate::items::{Items, Tile};
use crate::loops::{Cell, Input, Kernel, Place, Val};
use crate::lower::Lowering;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{DType, Prim};

/// A term has at most one leaf for so many bytes of the budget.
const BUDGET_PER_LEAF: i64 = 896;

/// The boxes of one term, whose axes are its selectors and then its groups.
pub(super) struct Footprints<'a, 'b> {
    pub items: Items<'a, 'b>,
    items_per_leaf: Val<'b>,
    leaves: Val<'b>,
    /// One array of all leaves for each number of a box.
    address: Val<'b>,
}

impl<'a, 'b> Footprints<'a, 'b> {
    /// Those of all terms, one after another in the inter-launch workspace, and their bytes.
    pub fn of(lowering: &'a Lowering<'b>, forms: &'a [TapForm]) -> (Vec<Self>, Val<'b>) {
        let b = lowering.b;
        let mut bytes = b.int(0);
        let all = forms.iter().map(|form| {
            let items = super::items(lowering, form);
            let items_per_leaf =
                items.count.div_ceil((b.input(Input::WorkspaceBudget, Prim::I64) / BUDGET_PER_LEAF).max(1)).max(1);
            let (leaves, address) =
                (items.count.div_ceil(items_per_leaf), b.input(Input::InterLaunch, Prim::I64) + bytes);
            bytes = bytes + leaves * (4 * numbers(form));
            Footprints { items, items_per_leaf, leaves, address }
        });
        (all.collect(), bytes)
    }

    fn place(&self, leaf: Val<'b>, number: Val<'b>) -> Val<'b> {
        self.address + wide((narrow(number * self.leaves) + narrow(leaf)) * 4)
    }

    pub fn may_touch(&self, item: Val<'b>, tile: &Tile<'b>) -> Val<'b> {
        let b = self.items.lowering.b;
        let leaf = divide(b, item, self.items_per_leaf).0;
        let load = |number| b.load_i32(self.place(leaf, b.int(number)));
        b.all((0..).zip(&tile.ranges).map(|(dim, range)| {
            load(2 * dim).lt(narrow(range.end)) & load(2 * dim + 1).le(b.int32(0) - narrow(range.start))
        }))
    }

    /// `shared` has room for every number of every thread.
    fn find(&self, leaf: Val<'b>, shared: Val<'b>) {
        let (b, count) = (self.items.lowering.b, numbers(self.items.form));
        let minima: Vec<_> = (0..count).map(|_| b.cell(b.int32(i32::MAX))).collect();
        let first = leaf * self.items_per_leaf;
        b.for_each(first..(first + self.items_per_leaf).min(self.items.count), |item| self.include_item(item, &minima));
        least_in_warp(b, &minima, shared, |number, least| b.store(DType::I32, self.place(leaf, number), 0, least));
    }

    fn include_item(&self, item: Val<'b>, minima: &[Cell<'b>]) {
        let Items { lowering, form, .. } = self.items;
        let b = lowering.b;
        let bins = self.items.enter_at(&digits(b, item, &self.items.grid));
        let include = |dim: usize, index: Val<'b>| {
            minima[2 * dim].update(|least| least.min(narrow(index)));
            minima[2 * dim + 1].update(|negated| negated.min(b.int32(0) - narrow(index)));
        };
        for (dim, &(_, index)) in form.selectors.iter().enumerate() {
            include(dim, lowering.value(index).max(-1).min(i64::from(i32::MAX)));
        }
        for (dim, ((group, bins), clip)) in
            (form.selectors.len()..).zip(form.groups.iter().zip(bins).zip(self.items.plane().1))
        {
            b.for_step(bins.start + wide(b.place(Place::Thread))..bins.end, WARP, |bin| {
                self.items.bind_bin(group, bin);
                self.items.for_taps(group, &clip, &|index| include(dim, index));
            });
        }
    }
}

/// How many numbers make a box.
fn numbers(form: &TapForm) -> i64 {
    2 * (form.selectors.len() + form.groups.len()) as i64
}

pub(super) fn schedule(lowering: &Lowering, forms: &[TapForm]) -> Kernel {
    let b = lowering.b;
    let ((all, bytes), leaf) = (Footprints::of(lowering, forms), b.place(Place::Task));
    let shared = b.shared(b.int(4 * numbers(&forms[0]) * WARP));
    all.iter().for_each(|footprints| b.when(leaf.lt(footprints.leaves), || footprints.find(leaf, shared)));
    let tasks = all.iter().fold(b.int(0), |tasks, footprints| tasks.max(footprints.leaves));
    b.finish(format!("{}_footprints", lowering.name(&[forms[0].tensor])), tasks, b.int(WARP), bytes)
}
