//! The forward schedule of a tap form.
//!
//! A block takes one item and a range of lanes. A thread for each bin of each group lists that bin's merged taps in a
//! [`table`]. Then each thread takes one bin and several lanes, so that it reads each tap once for all of them.
//! Neighbouring threads take neighbouring bins, or neighbouring lanes where those are what lies together in memory.

mod table;

use std::collections::BTreeSet;

use table::Table;

use super::lanes::{Along, Lanes, Reader, run_length};
use super::{digits, divide, narrow, wide};
use crate::items::{Items, even_piece, length};
use crate::loops::{Cell, Kernel, Place, Val};
use crate::lower::Lowering;
use crate::reduce::compensate;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{ExprId, Exprs, Reduction, ValueId};

const THREADS: i64 = 128;
/// More lanes in a thread would leave too few threads for an item with few bins.
const MAX_LANES: i64 = 8;
/// Boxes read parts of lines, and come back for the rest. A thread reads so many of their planes at a time, so that
/// those lines stay in the first-level cache.
const PLANES_AT_ONCE: usize = 2;
/// A thread with one lane has the loads of so many taps in flight.
const TAPS_AT_ONCE: i64 = 4;
/// The most bins in an item, and the most along its last group when there are several.
const MAX_BINS: i64 = 256;
const MAX_INNER_BINS: i64 = 32;
/// The most values that one thread computes for the whole item.
const MAX_COMMON: usize = 8;
/// A block takes lanes until it has about this many bins times threads' worth of lanes, and at least `MIN_SLICES`...
const WANTED_UNITS: i64 = 512;
const MIN_SLICES: i64 = 8;
/// ...unless that leaves fewer blocks than this.
const WANTED_BLOCKS: i64 = 512;

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, value: ValueId, form: &TapForm, lanes: i64) -> Kernel {
    let (b, lanes) = (lowering.b, lanes.min(MAX_LANES));
    let items = Items::new(lowering, form, |group, later| match group > 0 && group + 1 == form.groups.len() {
        true => b.int(MAX_INNER_BINS),
        false => b.int(MAX_BINS) / later,
    });
    // A slice is the lanes that one thread takes. It has a thread for each bin.
    let (bins, channels) = (b.product(items.block.clone()), lowering.sizes(form.tensor)[form.lane_dim]);
    let all_slices = channels.div_ceil(lanes);
    let wanted = (b.int(WANTED_UNITS) / bins).max(MIN_SLICES).min(items.count * all_slices / WANTED_BLOCKS);
    let slices = even_piece(all_slices, wanted.min(channels / lanes));
    let lane_blocks = all_slices.div_ceil(slices);

    let (lane_block, item) = divide(b, b.place(Place::Task), items.count);
    // The last block of lanes moves back to end with the axis, and writes only those that are its own.
    let own_lanes = lane_block * (slices * lanes);
    let first_lane = own_lanes.min(channels - slices * lanes).named("lane");
    let (ranges, source) = (items.enter_at(&digits(b, item.named("item"), &items.grid)), items.tensor());
    let (prim, table, input) = (lowering.prim(form.ty), Table::new(&items, &source), Along::tapped(&source, form));
    let run = run_length(prim, lanes);
    let lanes = Lanes { b, prim, count: lanes, pitch: slices * run, size: channels };
    let (plane, units, (axes, body)) = (source.address + items.plane().0, narrow(bins * slices), lowering.map(value));

    // The last warp has no group's taps to list. The table's barriers come before any thread reads these.
    let common = common(&lowering.graph.exprs, body, form).into_iter().map(|id| (id, lowering.prim_of(id).dtype()));
    let common: Vec<_> = common.map(|(id, dtype)| (id, dtype, b.shared(b.int(dtype.bytes() as i64)))).collect();
    b.when_unhoisted(b.place(Place::Thread).eq(THREADS - 1), || {
        common.iter().for_each(|&(id, dtype, at)| b.store(dtype, at, 0, lowering.value(id)));
    });

    let totals = b.shared(b.int(THREADS * lanes.count * prim.bytes()));
    b.for_step(b.int32(0)..units, THREADS, |pass| {
        let unit = pass + b.place(Place::Thread);
        let [lanes_first, bins_first] = [slices, bins].map(|size| divide(b, unit, narrow(size)));
        let by_lane = input.stride.eq(source.dtype.bytes() as i64);
        let (bin, slice) = (by_lane.select(lanes_first.0, bins_first.1), by_lane.select(lanes_first.1, bins_first.0));
        let bin = digits(b, bin, &Vec::from_iter(items.block.iter().copied().map(narrow)));
        let is_busy =
            unit.lt(units) & b.all(bin.iter().zip(&ranges).map(|(&bin, range)| bin.lt(narrow(length(range)))));

        let sums: Vec<_> = (0..lanes.count).map(|_| b.cell(b.zero(prim))).collect();
        // The taps so far, less whole blocks after the first. Only a bin with a whole block has totals.
        let taps = b.cell(b.int32(0));
        let total_at = |lane: i64| (totals + b.place(Place::Thread) * prim.bytes(), lane * THREADS * prim.bytes());
        let total = |lane| b.load(prim.dtype(), total_at(lane).0, total_at(lane).1);
        let end_block = |is_first: Val<'b>| {
            for (lane, sum) in (0..).zip(&sums) {
                let earlier = b.cell(b.zero(prim));
                b.when(!is_first, || earlier.set(total(lane)));
                let (next, rest) = compensate(earlier.get(), sum.get());
                b.store(prim.dtype(), total_at(lane).0, total_at(lane).1, next);
                sum.set(rest);
            }
        };
        table.for_rounds(&ranges, pass.eq(0), || {
            b.when_unhoisted(is_busy, || {
                b.note("sum the taps");
                let origin = plane + (first_lane + wide(slice * run)) * input.stride;
                let add_taps =
                    |read: &Reader<'_, 'b>, (origin, sums): (_, &[Cell<'b>]), at_once, after_tap: &dyn Fn()| {
                        table.for_entries(&bin, (origin, None), at_once, &|pixel, weight, is_new| {
                            for (sum, tap) in sums.iter().zip(read(pixel)) {
                                sum.update(|sum| is_new.select(sum + weight * tap, sum));
                            }
                            after_tap();
                        })
                    };
                let count_tap = || {
                    let done = taps.get();
                    taps.set(done + 1);
                    b.when((done & (Reduction::BLOCK - 1)).eq(Reduction::BLOCK - 1), || {
                        b.without_hoisting(|| end_block(done.lt(Reduction::BLOCK)));
                        taps.set(Reduction::BLOCK);
                    });
                };
                let after = taps.get() + table.count(&bin);
                lanes.reading(&input, |read, is_in_runs| {
                    let planes = if form.is_placed_by_data && !is_in_runs { PLANES_AT_ONCE } else { sums.len() };
                    let taps_at_once = if lanes.count == 1 { TAPS_AT_ONCE } else { 1 };
                    let short = || {
                        for (sums, step) in sums.chunks(planes).zip(lanes.steps().step_by(planes)) {
                            add_taps(read, (origin + step * input.stride, sums), taps_at_once, &|| {});
                        }
                        taps.set(after);
                    };
                    b.branch(after.lt(Reduction::BLOCK), short, || add_taps(read, (origin, &sums), 1, &count_tap));
                });
            });
        });

        b.when_unhoisted(taps.get().ge(Reduction::BLOCK), || {
            (0..).zip(&sums).for_each(|(lane, sum)| sum.update(|sum| total(lane) + sum));
        });
        b.when_unhoisted(is_busy, || {
            let (output, lane) = (lowering.strided(value, axes), first_lane + wide(slice * run));
            let bin: Vec<_> = bin.iter().zip(&ranges).map(|(&bin, range)| range.start + wide(bin)).collect();
            form.groups.iter().zip(&bin).for_each(|(group, &bin)| items.bind_bin(group, bin));
            common.iter().for_each(|&(id, dtype, at)| lowering.provide(id, b.load(dtype, at, 0)));
            let results = lanes.steps().zip(&sums).map(|(step, sum)| {
                lowering.bind(form.lane, lane + step);
                lowering.provide(form.dense, sum.get());
                lowering.value(body)
            });
            let (results, along) = (Vec::from_iter(results), Along::binned(&output, form));
            let skipped = narrow(own_lanes - first_lane) - slice * run;
            lanes.write(&along, items.locate(&output, bin) + lane * along.stride, &results, skipped);
        });
    });
    b.finish(lowering.name(&[value]), lane_blocks * items.count, b.int(THREADS), b.int(0))
}

/// The largest parts of `body`, around its sum, that depend on the rows alone: a count to divide by, for one.
fn common(exprs: &Exprs, body: ExprId, form: &TapForm) -> Vec<ExprId> {
    let (mut pending, mut found) = (BTreeSet::from([body]), vec![]);
    while let Some(id) = pending.pop_last() {
        match id {
            _ if id == form.dense || exprs.is_uniform(id) || exprs.is_axis(id) => {}
            _ if exprs.free_axes(id).iter().all(|axis| form.rows.contains(axis)) => found.push(id),
            _ => pending.extend(&exprs[id].args),
        }
    }
    found.truncate(MAX_COMMON);
    found
}
