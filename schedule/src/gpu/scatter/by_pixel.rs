//! A thread owns one pixel of the tile and several lanes, and gathers from the bins in its pixel's masks.

use super::batch::{Batch, Dense};
use super::{Owned, Sums};
use crate::gpu::warp::for_ones;
use crate::loops::{Cell, Place, Val};
use crate::reduce::ExactSum;
use gatherfuse_ir::passes::taps::TapForm;

/// The sides of a tile, which has a pixel for each thread.
pub(super) fn sides(form: &TapForm) -> &'static [i64] {
    [&[256][..], &[16, 16], &[4, 8, 8]][form.groups.len() - 1]
}

pub(super) struct Pixel<'a, 'b> {
    owned: &'a Owned<'a, 'b>,
    position: Vec<Val<'b>>,
    sums: Vec<Cell<'b>>,
    /// Where many items may meet a pixel, what takes `sums` after each.
    totals: Option<Vec<ExactSum<'b>>>,
}

impl<'a, 'b> Pixel<'a, 'b> {
    pub fn new(owned: &'a Owned<'a, 'b>, lanes: i64, is_crowded: bool) -> Self {
        let Owned { b, prim, .. } = *owned;
        Pixel {
            owned,
            position: owned.pixel(b.place(Place::Thread)),
            sums: (0..lanes).map(|_| b.cell(b.zero(prim))).collect(),
            totals: is_crowded.then(|| (0..lanes).map(|_| ExactSum::new(b, prim)).collect()),
        }
    }

    fn gather(&self, batch: &Batch<'_, 'b>, slot: Val<'b>, dense: &Dense<'_, 'b>) {
        let b = self.owned.b;
        let masks = self.position.iter().enumerate().map(|(group, &at)| b.load_i32(batch.mask(slot, group, at)));
        let masks = Vec::from_iter(masks);
        b.when(b.all(masks.iter().map(|mask| mask.ne(0))), || {
            let firsts = batch.enter(slot);
            self.for_bins((batch, slot), &masks, (vec![], None), &|bins, weight| {
                for (sum, incoming) in self.sums.iter().zip(dense(&firsts, bins)) {
                    sum.update(|sum| weight * incoming + sum);
                }
            });
            for (total, sum) in self.totals.iter().flatten().zip(&self.sums) {
                total.add(sum.get());
                sum.set(0);
            }
        });
    }

    /// Nests a loop over the bins in each mask, lowest first, and gives `body` those and their weight.
    fn for_bins(
        &self,
        (batch, slot): (&Batch<'_, 'b>, Val<'b>),
        masks: &[Val<'b>],
        (bins, outer): (Vec<Val<'b>>, Option<Val<'b>>),
        body: &dyn Fn(&[Val<'b>], Val<'b>),
    ) {
        let (b, group) = (self.owned.b, bins.len());
        let Some(&mask) = masks.get(group) else { return body(&bins, outer.expect("a form has a group")) };
        for_ones(b, mask, |bin| {
            let weight = b.load(self.owned.prim.dtype(), batch.weight(slot, group, bin, self.position[group]), 0);
            let weight = outer.map_or(weight, |outer| outer * weight);
            self.for_bins((batch, slot), masks, ([bins, vec![bin]].concat(), Some(weight)), body);
        });
    }
}

impl<'b> Sums<'b> for Pixel<'_, 'b> {
    fn add(&self, batch: &Batch<'_, 'b>, slots: Val<'b>) {
        batch.with_dense(self.owned.first_lane, self.sums.len() as i64, |dense| {
            self.owned.b.repeat(slots, |slot| self.gather(batch, slot, dense))
        });
    }

    fn write(&self) {
        self.owned.write(&self.position, self.owned.b.int32(0), || match &self.totals {
            Some(totals) => totals.iter().map(ExactSum::result).collect(),
            None => self.sums.iter().map(|sum| sum.get()).collect(),
        });
    }
}
