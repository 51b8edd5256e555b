//! The backward schedule of a tap form: the owner computes.
//!
//! A block owns a tile of the target for some lanes, in registers. It lists, in order, the items whose [`footprints`] meet
//! its tile, and takes them a [`batch`] at a time. Its threads share the tile [`by_pixel`], or [`by_lane`] where boxes
//! would leave most of them idle. Every element is written once, with no clearing and no float atomics.

mod batch;
mod by_lane;
mod by_pixel;
mod footprints;

use batch::{Batch, Layout};
pub(crate) use by_lane::lanes_of_a_warp;
use footprints::Footprints;

use super::lanes::{Along, Lanes};
use super::warp::Block;
use super::{digits, divide, lane_count, narrow, wide};
use crate::Unit;
use crate::items::{Items, Tile};
use crate::loops::{Builder, Kernel, Place, Val};
use crate::lower::Lowering;
use crate::rounds::Step;
use gatherfuse_ir::Prim;
use gatherfuse_ir::passes::taps::TapForm;

const THREADS: i64 = 256;
/// With these, at least three blocks fit a multiprocessor. Allowed more, the assembler takes so many that only two do.
/// Only the variant of 16 lanes asks: with four, a list would spill.
const REGISTERS: i64 = 80;
/// A dense factor that is more than a plain read takes registers of its own in each lane, and so does a careful sum.
const MAX_COSTLY_LANES: i64 = 4;
/// The most weights of one item in one group.
const MAX_WEIGHTS: i64 = 2048;

/// Cuts a form into items whose bins, in each group, fit one mask.
fn items<'a, 'b>(lowering: &'a Lowering<'b>, form: &'a TapForm) -> Items<'a, 'b> {
    Items::new(lowering, form, |group, _| lowering.b.int((MAX_WEIGHTS / by_pixel::sides(form)[group]).min(32)))
}

pub(super) fn schedule(unit: &Unit, forms: &[TapForm], lanes: i64, is_crowded: bool) -> Vec<Step> {
    vec![
        unit.launch(|lowering| footprints::schedule(lowering, forms)),
        unit.launch(|lowering| add(lowering, forms, lanes, is_crowded)),
    ]
}

/// The sums that a block's threads hold.
trait Sums<'b> {
    /// Adds the first so many items of a batch.
    fn add(&self, batch: &Batch<'_, 'b>, slots: Val<'b>);

    fn write(&self);
}

/// What one block owns.
struct Owned<'a, 'b> {
    b: &'b Builder,
    form: &'a TapForm,
    prim: Prim,
    sides: &'static [i64],
    tile: Tile<'b>,
    /// The last block of lanes moves back to end with the axis, and does not write so many of its first.
    first_lane: Val<'b>,
    skipped: Val<'b>,
    channels: Val<'b>,
}

fn add<'b>(lowering: &Lowering<'b>, forms: &[TapForm], lanes: i64, is_crowded: bool) -> Kernel {
    let (b, form, prim) = (lowering.b, &forms[0], lowering.prim(forms[0].ty));
    let (footprints, inter_launch_bytes) = Footprints::of(lowering, forms);
    let is_costly = is_crowded || footprints.iter().any(|footprints| footprints.items.dense_tensor().is_none());
    let is_by_lane = lanes == lanes_of_a_warp(prim);
    let lanes = if is_costly && !is_by_lane { lanes.min(MAX_COSTLY_LANES) } else { lanes };
    let sides = if is_by_lane { by_lane::sides(form) } else { by_pixel::sides(form) };
    let extents = Vec::from_iter(sides.iter().map(|&side| b.int(side)));
    let (channels, grid) = (lowering.sizes(form.tensor)[form.lane_dim], Tile::grid(lowering, form, &extents));
    let (lane_block, tile) = divide(b, b.place(Place::Task), b.product(grid.clone()));
    let first_lane = (lane_block * lanes).min(channels - lanes).named("lane");
    let (tile, skipped) =
        (Tile::at(lowering, form, &extents, &digits(b, tile, &grid)), narrow(lane_block * lanes - first_lane));
    let owned = Owned { b, form, prim, sides, tile, first_lane, skipped, channels };

    let sums: Box<dyn Sums<'b>> = match is_by_lane {
        true => Box::new(by_lane::Runs::new(&owned)),
        false => Box::new(by_pixel::Pixel::new(&owned, lanes, is_crowded)),
    };
    let (block, list) = (Block::new(b, THREADS), b.shared(b.int(4 * THREADS)));
    let layouts = Vec::from_iter(footprints.iter().map(|footprints| Layout::new(&footprints.items, &owned)));
    let address = b.shared(layouts.iter().fold(b.int(0), |bytes, layout| bytes.max(layout.bytes)));
    b.when(owned.tile.exists, || {
        for (footprints, layout) in footprints.iter().zip(layouts) {
            let (count, most) = (footprints.items.count, layout.slots);
            let batch = Batch { owned: &owned, items: &footprints.items, layout, address };
            b.for_step(b.int(0)..count, THREADS, |chunk| {
                let listed = b.without_hoisting(|| {
                    let item = chunk + wide(b.place(Place::Thread));
                    block.compact(item.lt(count) & footprints.may_touch(item.min(count - 1), &owned.tile), list)
                });
                b.for_step(b.int32(0)..listed, most, |first| {
                    let slots = (listed - first).min(most);
                    let item = |slot: Val<'b>| chunk + wide(b.load_i32(list + (first + slot) * 4));
                    b.without_hoisting(|| batch.tabulate(slots, &item));
                    b.note("add the bins that tap the tile");
                    b.without_hoisting(|| sums.add(&batch, slots));
                    b.barrier();
                });
            });
        }
    });
    sums.write();
    let tasks = channels.div_ceil(lanes) * b.product(grid);
    let kernel = b.finish(lowering.name(&[form.tensor]), tasks, b.int(THREADS), inter_launch_bytes);
    Kernel { registers: (!is_costly && lanes == lane_count(prim, i64::MAX)).then_some(REGISTERS), ..kernel }
}

impl<'b> Owned<'_, 'b> {
    /// So many neighbouring lanes of one thread.
    fn lanes(&self, count: i64) -> Lanes<'b> {
        let (b, prim) = (self.b, self.prim);
        Lanes { b, prim, count, pitch: b.int(super::lanes::run_length(prim, count)), size: self.channels }
    }

    /// The position along each side of one of the tile's pixels.
    fn pixel(&self, number: Val<'b>) -> Vec<Val<'b>> {
        digits(self.b, number, &Vec::from_iter(self.sides.iter().map(|&side| self.b.int32(side as i32))))
    }

    /// Stores the sums of a pixel, if the target has it, from the block's lane of this number on.
    fn write(&self, pixel: &[Val<'b>], lane: Val<'b>, sums: impl FnOnce() -> Vec<Val<'b>>) {
        let (b, target, pixel) = (self.b, &self.tile.target, pixel.iter().map(|&position| wide(position)));
        let inside = pixel.clone().zip(self.tile.window()).map(|(at, range)| (range.start + at).lt(range.end));
        b.when_unhoisted(self.tile.exists & b.all(inside), || {
            let offsets = pixel.zip(&self.form.groups).map(|(position, group)| position * target.strides[group.dim]);
            let first = self.tile.corner + (self.first_lane + wide(lane)) * target.strides[self.form.lane_dim];
            let (address, sums) = (offsets.fold(first, |address, offset| address + offset), sums());
            self.lanes(sums.len() as i64).write(&Along::tapped(target, self.form), address, &sums, self.skipped - lane);
        });
    }
}
