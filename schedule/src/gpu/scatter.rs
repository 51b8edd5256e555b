//! The backward schedule of a tap form: the owner computes.
//!
//! A block owns a tile of the target, and each of its threads one pixel and several lanes, in registers. The block
//! lists, in order, the items whose footprints meet its tile. For a batch of those it tabulates, along each group's
//! axis, the weight that each bin gives each position of the tile, and for each position a mask of the bins that tap
//! it. Each thread then gathers from the bins in its masks. Every element is written once, with no clearing and no
//! float atomics.

use super::footprints::Footprints;
use super::lanes::{Along, Lanes, run_length};
use super::{CROWDED_TAPS, WARP, digits, divide, for_ones, lane_count, narrow, share, wide};
use crate::items::{Items, Tile};
use crate::loops::{Builder, Cell, Kernel, MaskOp, Place, Val};
use crate::lower::Lowering;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{DType, Prim, Reduction};

const THREADS: i64 = 256;
/// With these, at least three blocks fit a multiprocessor. Allowed more, the assembler takes so many that only two do.
/// Only the widest variant asks: with four lanes, a list would spill.
const REGISTERS: i64 = 80;
/// A batch takes as many items as fit about this much shared memory, and at most `MAX_BATCH`.
const BATCH_BYTES: i64 = 20 << 10;
const MAX_BATCH: i64 = 32;
/// A dense factor that is more than a plain read takes registers of its own in each lane.
const MAX_COMPUTED_LANES: i64 = 4;
/// The most weights of one item in one group.
const MAX_WEIGHTS: i64 = 2048;

/// The sides of a tile, which has a pixel for each thread.
fn sides(form: &TapForm) -> &'static [i64] {
    [&[256][..], &[16, 16], &[4, 8, 8]][form.groups.len() - 1]
}

/// Cuts a form into items whose bins, in each group, fit one mask.
pub(super) fn items<'a, 'b>(lowering: &'a Lowering<'b>, form: &'a TapForm) -> Items<'a, 'b> {
    Items::new(lowering, form, |group, _| lowering.b.int((MAX_WEIGHTS / sides(form)[group]).min(32)))
}

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, forms: &[TapForm], lanes: i64) -> Kernel {
    let (b, form) = (lowering.b, &forms[0]);
    let prim = lowering.prim(form.ty);
    let (footprints, inter_launch_bytes) = Footprints::of(lowering, forms);
    let is_plain = footprints.iter().all(|footprints| footprints.items.dense_tensor().is_some());
    let lanes = if is_plain { lanes } else { lanes.min(MAX_COMPUTED_LANES) };
    let sides: Vec<_> = sides(form).iter().map(|&side| b.int(side)).collect();
    let (channels, grid) = (lowering.sizes(form.tensor)[form.lane_dim], Tile::grid(lowering, form, &sides));
    let (lane_block, tile) = divide(b, b.place(Place::Task), b.product(grid.clone()));
    // The last block of lanes moves back to end with the axis, and writes only those that are its own.
    let own_lanes = lane_block * lanes;
    let first_lane = own_lanes.min(channels - lanes).named("lane");

    let block = Block {
        b,
        prim,
        tile: Tile::at(lowering, form, &sides, &digits(b, tile, &grid)),
        pixel: digits(b, b.place(Place::Thread), &Vec::from_iter(sides.iter().copied().map(narrow))),
        first_lane,
        lanes: Lanes { b, prim, count: lanes, pitch: b.int(run_length(prim, lanes)), size: channels },
        sums: (0..lanes).map(|_| b.cell(b.zero(prim))).collect(),
        ballots: b.shared(b.int(4 * THREADS / WARP)),
        list: b.shared(b.int(4 * THREADS)),
    };
    let layouts: Vec<_> = footprints.iter().map(|footprints| Layout::new(&footprints.items, prim)).collect();
    let batches = b.shared(layouts.iter().fold(b.int(0), |bytes, layout| bytes.max(layout.bytes)));
    b.when(block.tile.exists, || {
        for (footprints, layout) in footprints.iter().zip(layouts) {
            Term { block: &block, items: &footprints.items, layout, address: batches }.add(footprints);
        }
    });

    let target = &block.tile.target;
    let pixel = || block.pixel.iter().map(|&position| wide(position));
    b.when_unhoisted(
        block.tile.exists
            & b.all(pixel().zip(block.tile.window()).map(|(position, range)| (range.start + position).lt(range.end))),
        || {
            let offsets = pixel().zip(&form.groups).map(|(position, group)| position * target.strides[group.dim]);
            let address = offsets
                .fold(block.tile.corner + first_lane * target.strides[form.lane_dim], |address, offset| {
                    address + offset
                });
            let sums: Vec<_> = block.sums.iter().map(|sum| sum.get()).collect();
            block.lanes.write(&Along::tapped(target, form), address, &sums, narrow(own_lanes - first_lane));
        },
    );
    let tasks = channels.div_ceil(lanes) * b.product(grid);
    let kernel = b.finish(lowering.name(&[form.tensor]), tasks, b.int(THREADS), inter_launch_bytes);
    Kernel { registers: (is_plain && lanes == lane_count(prim, i64::MAX)).then_some(REGISTERS), ..kernel }
}

struct Block<'b> {
    b: &'b Builder,
    prim: Prim,
    tile: Tile<'b>,
    /// This thread's position in the tile, its lanes, and its sum for each.
    pixel: Vec<Val<'b>>,
    first_lane: Val<'b>,
    lanes: Lanes<'b>,
    sums: Vec<Cell<'b>>,
    /// In shared memory: each warp's vote, and the threads that voted yes.
    ballots: Val<'b>,
    list: Val<'b>,
}

impl<'b> Block<'b> {
    /// Lists, in order, the threads whose `vote` holds, and gives their number.
    fn compact(&self, vote: Val<'b>) -> Val<'b> {
        let b = self.b;
        let (thread, ballot) = (b.place(Place::Thread), b.mask(MaskOp::Ballot, &[vote]));
        let (warp, warp_lane) = divide(b, thread, WARP);
        b.when(warp_lane.eq(0), || b.store(DType::I32, self.ballots + warp * 4, 0, ballot));
        b.barrier();
        let mut rank = b.mask(MaskOp::CountOnes, &[ballot & (b.mask(MaskOp::Bit, &[warp_lane]) - 1)]);
        let mut total = b.int32(0);
        for other in 0..THREADS / WARP {
            let votes = b.mask(MaskOp::CountOnes, &[b.load_i32(self.ballots + 4 * other)]);
            (rank, total) = (rank + warp.gt(other).select(votes, 0), total + votes);
        }
        b.when(vote, || b.store(DType::I32, self.list + rank * 4, 0, thread));
        b.barrier();
        total
    }
}

/// Where a batch's tables are: the masks of all its items, then a record for each.
///
/// A record is the item's rows and each group's first bin, then each group's weights by bin and position.
struct Layout<'b> {
    batch: Val<'b>,
    /// The masks of one item.
    masks: i64,
    /// From the start of a record, each group's weights, and last its end.
    weights: Vec<Val<'b>>,
    bytes: Val<'b>,
}

impl<'b> Layout<'b> {
    fn new(items: &Items<'_, 'b>, prim: Prim) -> Self {
        let (b, form) = (items.lowering.b, items.form);
        let mut weights = vec![b.int(8 * (form.rows.len() + form.groups.len()) as i64)];
        for (group, &bins) in items.block.iter().enumerate() {
            weights.push(weights[group] + (bins * (Self::pitch(form, group) * prim.bytes())).div_ceil(8) * 8);
        }
        let masks = sides(form).iter().sum::<i64>();
        let item_bytes = weights[form.groups.len()] + 4 * masks;
        let batch = (b.int(BATCH_BYTES) / item_bytes).min(MAX_BATCH).min(items.count).max(1);
        Layout {
            batch: narrow(batch),
            masks,
            weights: weights.into_iter().map(narrow).collect(),
            bytes: batch * item_bytes,
        }
    }

    /// The weights of one bin, with one to spare so that neighbouring bins fall in different banks.
    fn pitch(form: &TapForm, group: usize) -> i64 {
        sides(form)[group] + 1
    }
}

/// Given an item's first bins, and some of its bins as counted from those: the dense factor in each lane.
type Dense<'a, 'b> = dyn Fn(&[Val<'b>], &[Val<'b>]) -> Vec<Val<'b>> + 'a;

/// One term of the scatter, as one block sees it.
struct Term<'a, 'b> {
    block: &'a Block<'b>,
    items: &'a Items<'a, 'b>,
    layout: Layout<'b>,
    address: Val<'b>,
}

impl<'b> Term<'_, 'b> {
    fn mask(&self, slot: Val<'b>, group: usize, position: Val<'b>) -> Val<'b> {
        self.address
            + (position + sides(self.items.form)[..group].iter().sum::<i64>()) * 4
            + slot * (4 * self.layout.masks)
    }

    fn record(&self, slot: Val<'b>) -> Val<'b> {
        self.address + self.layout.batch * (4 * self.layout.masks) + slot * self.layout.weights[self.items.block.len()]
    }

    fn weight(&self, slot: Val<'b>, group: usize, bin: Val<'b>, position: Val<'b>) -> Val<'b> {
        let bytes = self.block.prim.bytes();
        self.record(slot)
            + self.layout.weights[group]
            + position * bytes
            + bin * (Layout::pitch(self.items.form, group) * bytes)
    }

    fn add(&self, footprints: &Footprints<'_, 'b>) {
        let (b, count) = (self.block.b, self.items.count);
        b.for_step(b.int(0)..count, THREADS, |chunk| {
            let listed = b.without_hoisting(|| {
                let item = chunk + wide(b.place(Place::Thread));
                self.block.compact(item.lt(count) & footprints.may_touch(item.min(count - 1), &self.block.tile))
            });
            b.for_step(b.int32(0)..listed, self.layout.batch, |first| {
                let slots = (listed - first).min(self.layout.batch);
                b.without_hoisting(|| self.tabulate_batch(chunk, first, slots));
                b.note("gather from the bins that tap this pixel");
                b.without_hoisting(|| self.gather_batch(slots));
                b.barrier();
            });
        });
    }

    /// Fills `slots` records, for the listed items from `first` on.
    fn tabulate_batch(&self, chunk: Val<'b>, first: Val<'b>, slots: Val<'b>) {
        let b = self.block.b;
        b.note("tabulate a batch of items");
        share(b, slots * self.layout.masks, 0..THREADS, |mask| {
            b.store(DType::I32, self.address + mask * 4, 0, b.int32(0))
        });
        b.barrier();
        for (group, bins) in self.items.block.iter().copied().map(narrow).enumerate() {
            share(b, slots * bins, group as i64 * THREADS / 2 % THREADS..THREADS, |unit| {
                let (slot, bin) = divide(b, unit, bins);
                let item = chunk + wide(b.load_i32(self.block.list + (first + slot) * 4));
                self.tabulate(item, slot, group, bin);
            });
        }
        b.barrier();
    }

    /// Enters one bin of one group of `item`.
    fn tabulate(&self, item: Val<'b>, slot: Val<'b>, group: usize, bin: Val<'b>) {
        let Items { lowering, form, .. } = *self.items;
        let (b, dtype) = (self.block.b, self.block.prim.dtype());
        let bins = self.items.enter_at(&digits(b, item, &self.items.grid)).swap_remove(group);
        b.when(bin.eq(0), || {
            b.store(DType::I64, self.record(slot), 8 * (form.rows.len() + group) as i64, bins.start);
            if group == 0 {
                (0..)
                    .zip(lowering.values(&form.rows))
                    .for_each(|(word, row)| b.store(DType::I64, self.record(slot), 8 * word, row));
            }
        });
        b.when((bins.start + wide(bin)).lt(bins.end) & self.items.selects(&self.block.tile), || {
            let (clip, bit) = (&self.block.tile.window()[group], b.mask(MaskOp::Bit, &[bin]));
            self.items.bind_bin(&form.groups[group], bins.start + wide(bin));
            let taps = b.cell(b.int(0));
            self.items.for_taps(&form.groups[group], clip, &|index| {
                taps.update(|taps| taps + 1);
                let (position, weight) = (narrow(index - clip.start), lowering.value(form.groups[group].weight));
                let at = self.weight(slot, group, bin, position);
                let is_first = (b.mask(MaskOp::FetchOr, &[self.mask(slot, group, position), bit]) & bit).eq(0);
                b.branch(
                    is_first,
                    || b.store(dtype, at, 0, weight),
                    || b.store(dtype, at, 0, b.load(dtype, at, 0) + weight),
                );
            });
            let is_crowded = taps.get().gt(Reduction::BLOCK.max(CROWDED_TAPS * sides(form)[group]));
            b.when_unhoisted(is_crowded, || self.tabulate_wide(slot, group, bin));
        });
    }

    /// Sums the weights of the current bin again, in `f64`, a position at a time.
    fn tabulate_wide(&self, slot: Val<'b>, group: usize, bin: Val<'b>) {
        let (b, prim, Items { lowering, form, .. }) = (self.block.b, self.block.prim, self.items);
        let clip = &self.block.tile.window()[group];
        b.for_each(clip.clone(), |index| {
            let sum = b.cell(b.zero(Prim::F64));
            self.items.for_taps(&form.groups[group], &(index..index + 1), &|_| {
                sum.update(|sum| sum + lowering.value(form.groups[group].weight).cast(Prim::F64))
            });
            b.store(prim.dtype(), self.weight(slot, group, bin, narrow(index - clip.start)), 0, sum.get().cast(prim));
        });
    }

    fn gather_batch(&self, slots: Val<'b>) {
        let (block, b, Items { lowering, form, .. }) = (self.block, self.block.b, self.items);
        let Some(mut tensor) = self.items.dense_tensor() else {
            return b.repeat(slots, |slot| {
                self.gather(slot, &|firsts, bins| {
                    for ((group, &first), &bin) in form.groups.iter().zip(firsts).zip(bins) {
                        self.items.bind_bin(group, first + wide(bin));
                    }
                    let in_lane = |step| {
                        lowering.bind(form.lane, block.first_lane + step);
                        lowering.value(form.dense)
                    };
                    block.lanes.steps().map(in_lane).collect()
                })
            });
        };
        let along = Along::binned(&tensor, form);
        tensor.address = tensor.address + block.first_lane * along.stride;
        block.lanes.reading(&along, |read| {
            b.repeat(slots, |slot| {
                self.gather(slot, &|firsts, bins| {
                    let offsets =
                        form.groups.iter().zip(bins).map(|(group, &bin)| wide(bin) * tensor.stride(group.bin));
                    read(offsets.fold(self.items.locate(&tensor, firsts.to_vec()), |address, offset| address + offset))
                })
            });
        });
    }

    fn gather(&self, slot: Val<'b>, dense: &Dense<'_, 'b>) {
        let (b, Items { lowering, form, .. }) = (self.block.b, self.items);
        let masks =
            self.block.pixel.iter().enumerate().map(|(group, &position)| b.load_i32(self.mask(slot, group, position)));
        let masks: Vec<_> = masks.collect();
        b.when(b.all(masks.iter().map(|mask| mask.ne(0))), || {
            let word = |word: usize| b.load(DType::I64, self.record(slot), 8 * word as i64);
            form.rows.iter().enumerate().for_each(|(row, &axis)| lowering.bind(axis, word(row)));
            let firsts: Vec<_> = (0..masks.len()).map(|group| word(form.rows.len() + group)).collect();
            self.for_bins(slot, &masks, (vec![], None), &|bins, weight| {
                for (sum, incoming) in self.block.sums.iter().zip(dense(&firsts, bins)) {
                    sum.update(|sum| weight * incoming + sum);
                }
            });
        });
    }

    /// Nests a loop over the bins in each mask, lowest first, and gives `body` those and their weight.
    fn for_bins(
        &self,
        slot: Val<'b>,
        masks: &[Val<'b>],
        (bins, outer): (Vec<Val<'b>>, Option<Val<'b>>),
        body: &dyn Fn(&[Val<'b>], Val<'b>),
    ) {
        let (b, group) = (self.block.b, bins.len());
        let Some(&mask) = masks.get(group) else { return body(&bins, outer.expect("a form has a group")) };
        for_ones(b, mask, |bin| {
            let weight = b.load(self.block.prim.dtype(), self.weight(slot, group, bin, self.block.pixel[group]), 0);
            let weight = outer.map_or(weight, |outer| outer * weight);
            self.for_bins(slot, masks, ([bins, vec![bin]].concat(), Some(weight)), body);
        });
    }
}
