//! The forward schedule of a tap form.
//!
//! A task takes a range of items and a block of lanes. It builds the items' tables, sorts the items by the plane that
//! they read, and sums each bin in vector registers. Where the taps reread a window of the plane often enough, the
//! window is first *staged*: copied so that each pixel's lanes are adjacent. That is done once for all the items of
//! a plane, or of a band of a large one, if their joint footprint fits; else item by item; and not at all for sparse taps.

use std::ops::Range;

use super::entries::{Blocks, Entries, Tapped};
use super::epilogue::Epilogue;
use super::lanes::Lanes;
use super::planes::{Plane, Planes};
use super::tables::{self, Record, Tables, buffer_layout};
use super::transfer::{Direction, Window, transfer};
use super::{regions, share_of, wanted_tasks, workers};
use crate::items::{Items, length};
use crate::loops::{Builder, Kernel, Place, Ty, Val};
use crate::lower::{Lowering, Strided, Tensor};
use crate::reduce::compensate;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{ExprId, Reduction, ValueId};
use gatherfuse_routines::Routine;

/// A plane of at most this size can be staged whole. Of a larger one, a thread stages at most its share of the second.
const STAGE_BYTES: i64 = 4 << 20;
const ALL_WINDOW_BYTES: i64 = 12 << 20;
/// So many items' tables usually fit the arena at once.
const ITEMS_PER_REGION: i64 = 2048;
/// A plane with no more than these has few pixels that several of them read.
const FEW_ITEMS: i64 = 16;

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, value: ValueId, form: &TapForm, lanes: i64) -> Kernel {
    let b = lowering.b;
    let lanes = Lanes::new(b, lowering.prim(form.ty), lanes);
    let (axes, body) = lowering.map(value);
    let (sizes, output) = (lowering.sizes(form.tensor), lowering.strided(value, axes));
    let (whole, channels) = (tables::items(lowering, form), sizes[form.lane_dim]);
    let (lane_tasks, workers) = (lanes.tasks(channels), workers(b, tables::work(&whole)));

    // With a region of items each, threads do not fault in the same pages of the output. But each region stages the
    // planes again, so there are more than the threads need only where that is cheap.
    let (planes, plane_pixels) = whole.planes();
    let (needed, wanted) = (workers.div_ceil(lane_tasks), wanted_tasks(workers).div_ceil(lane_tasks).max(workers));
    let cheap = if lanes.count > 1 { planes + whole.total_bins() / (plane_pixels * 2) } else { wanted };
    // Planes with few items share little, so shorter regions cost nothing. They find their fresh pages still cached.
    let short = whole.count.le(planes * FEW_ITEMS).select((planes / 2).min(wanted_tasks(workers)), 1);
    let regions = wanted.min(cheap).max(needed).max(short);
    // How bins are cut into items changes no sum here.
    let cuts = |group| if group == 0 { regions.div_ceil(whole.count) } else { b.int(1) };
    let tables = Tables::new(Items::new(lowering, form, |group, _| whole.block[group] / cuts(group)), lanes);
    let items = tables.items.count;
    let per_region = (items / regions).max(1).min(ITEMS_PER_REGION);
    let tasks = items.div_ceil(per_region) * lane_tasks;

    let window_pixels = share_of(b, ALL_WINDOW_BYTES, STAGE_BYTES / 8..=STAGE_BYTES) / lanes.bytes();
    let stage_pixels =
        plane_pixels.le(STAGE_BYTES / lanes.bytes()).select(plane_pixels, window_pixels) * i64::from(lanes.count > 1);
    let gather = Gather {
        stage: b.scratch(stage_pixels * lanes.bytes()).named("stage"),
        planes: Planes::new(&tables, stage_pixels),
        body,
        tables: &tables,
        b,
        lowering,
        form,
        lanes,
        source: lowering.tensor_at(form.tensor, &[b.int(0)]),
        output,
        stage_pixels,
    };

    let (task, previous) = (b.place(Place::Task), b.place(Place::PreviousTask));
    let region = task / lane_tasks;
    let range = regions::items_of(&tables.items, region, per_region);
    let same_region = previous.ge(0) & (previous / lane_tasks).eq(region);
    lanes.for_blocks(task % lane_tasks, channels, |lane, is_second| {
        let fill = |cursor| gather.planes.fill(cursor, range.end);
        tables.in_chunks(range.clone(), same_region | is_second, fill, || gather.drain(lane));
    });
    b.finish(lowering.graph[value].name.clone(), tasks, workers, b.int(0))
}

#[derive(Clone)]
struct Gather<'a, 'b> {
    b: &'b Builder,
    lowering: &'a Lowering<'b>,
    form: &'a TapForm,
    body: ExprId,
    lanes: Lanes<'b>,
    tables: &'a Tables<'a, 'b>,
    /// Of a list, the tensor that the current plane is in.
    source: Tensor<'b>,
    output: Strided<'b>,
    stage: Val<'b>,
    stage_pixels: Val<'b>,
    planes: Planes<'a, 'b>,
}

impl<'b> Gather<'_, 'b> {
    fn groups(&self) -> Range<usize> {
        0..self.form.groups.len()
    }

    /// Whether the tensor can be read in place as whole vectors.
    fn lanes_adjoin(&self) -> Val<'b> {
        let is_native = self.b.boolean(self.source.dtype == self.lanes.prim.dtype() && self.lanes.are_whole());
        is_native & self.source.strides[self.form.lane_dim].eq(self.lanes.prim.bytes())
    }

    /// Staging a pixel costs about as much as gathering it twice lane by lane, and far more than one vector read.
    fn should_stage(&self, taps: Val<'b>, window: &[Range<Val<'b>>]) -> Val<'b> {
        let pixels = self.b.product(window.iter().map(length));
        let repays = self.lanes_adjoin().select(taps / 4, taps * 2).ge(pixels);
        self.b.boolean(self.lanes.count > 1) & repays & pixels.within(1, self.stage_pixels + 1)
    }

    /// Whole rows are one run, which is copied twice as fast as their parts.
    fn with_whole_rows(&self, mut window: Vec<Range<Val<'b>>>) -> Vec<Range<Val<'b>>> {
        let (own, size) =
            (window.pop().expect("it has an axis"), self.source.sizes[self.form.groups[window.len()].dim]);
        let pixels = self.b.product(window.iter().map(length)) * size;
        let repays = self.b.boolean(!window.is_empty()) & (length(&own) * 2).gt(size) & pixels.le(self.stage_pixels);
        window.push(repays.select(self.b.int(0), own.start)..repays.select(size, own.end));
        window
    }

    fn drain(&self, lane: Val<'b>) {
        self.planes.for_each(|plane| {
            let source = self.lowering.tensor_at(self.form.tensor, &[plane.entry().get()]);
            Gather { source, ..self.clone() }.drain_plane(plane, lane);
        });
    }

    fn drain_plane(&self, plane: Plane<'b>, lane: Val<'b>) {
        let b = self.b;
        let base = self.source.address + plane.offset().get() + lane * self.source.strides[self.form.lane_dim];
        let joint: Vec<_> = self.groups().map(|group| plane.footprint(group).get()).collect();
        let (stage_once, joint) = (self.should_stage(plane.taps().get(), &joint), self.with_whole_rows(joint));
        let (first, current) = (plane.first().get(), b.cell(plane.first().get()));
        b.while_loop(
            || current.get().ne(0),
            || {
                let record = self.tables.record(current.get().named("record"));
                let own: Vec<_> = self.groups().map(|group| record.footprint(group).get()).collect();
                let is_staged = stage_once | self.should_stage(record.taps().get(), &own);
                let pick = |(joint, own): (&Range<Val<'b>>, &Range<Val<'b>>)| {
                    stage_once.select(joint.start, own.start)..stage_once.select(joint.end, own.end)
                };
                let window: Vec<_> = joint.iter().zip(&own).map(pick).collect();
                if self.lanes.count > 1 {
                    b.when(is_staged & (!stage_once | record.address.eq(first)), || self.stage(base, &window));
                }
                self.item(record, lane, base, is_staged, &window);
                current.set(record.next().get());
            },
        );
    }

    fn strides(&self) -> Vec<Val<'b>> {
        self.form.groups.iter().map(|group| self.source.strides[group.dim]).collect()
    }

    fn stage(&self, base: Val<'b>, window: &[Range<Val<'b>>]) {
        self.b.note("stage a window of the plane");
        let address =
            window.iter().zip(self.strides()).fold(base, |address, (range, stride)| address + range.start * stride);
        let dims = window.iter().map(length).zip(self.strides()).collect();
        let window = Window {
            dtype: self.source.dtype,
            address,
            lane_stride: self.source.strides[self.form.lane_dim],
            dims,
            is_near: false,
        };
        transfer(self.lanes, Direction::ToBuffer, window, self.stage);
    }

    fn item(&self, record: Record<'b>, lane: Val<'b>, base: Val<'b>, is_staged: Val<'b>, window: &[Range<Val<'b>>]) {
        let (b, lanes, tables) = (self.b, self.lanes, self.tables);
        tables.reenter(record);
        let (origin, strides) = buffer_layout(lanes, self.stage, window);
        let origin = is_staged.select(origin, base);
        let strides: Vec<_> =
            strides.iter().zip(self.strides()).map(|(&staged, own)| is_staged.select(staged, own)).collect();
        let epilogue = Epilogue { lowering: self.lowering, form: self.form, body: self.body, lanes };
        let tapped = Tapped { lanes, origin, strides };
        tables.for_buffers(record, record.bins(0).get(), |bins| {
            let target = Window::of_bins(&tables.items, &self.output, lane, bins);
            let sum_bins = |has_vectors| {
                tables.for_bins(record, bins, &|entries, place| {
                    tables.prefetch(&target, target.address, place);
                    epilogue.apply(self.sum(&tapped, entries, has_vectors, place), lane, place)
                });
            };
            let call = || {
                let (divisor, ahead) = (epilogue.divisor(), Some((&target, target.address)));
                tables.call((Routine::SumTaps, divisor.unwrap_or(lanes.one())), (record, bins), &tapped, ahead);
                if divisor.is_none() {
                    tables.for_bins(record, bins, &|_, place| epilogue.apply(lanes.load(place), lane, place));
                }
            };
            let in_vectors = || b.branch(tables.has_routine(record), call, || sum_bins(true));
            b.branch(is_staged | self.lanes_adjoin(), in_vectors, || sum_bins(false));
            b.note("write the bins");
            transfer(lanes, Direction::FromBuffer, target, tables.buffer);
        });
    }

    /// One bin's sums. Unless `tapped` has whole vectors of lanes, it is the tensor itself. A long bin keeps the totals of
    /// its blocks at `place`.
    fn sum(&self, tapped: &Tapped<'b>, bin: &[Entries<'b>], has_vectors: bool, place: Val<'b>) -> Vec<Val<'b>> {
        let (b, lanes, stride) = (self.b, self.lanes, self.source.strides[self.form.lane_dim]);
        b.note(if has_vectors { "sum the taps, a vector at a time" } else { "sum the taps, reading lane by lane" });
        let load = |pixel: Val<'b>, first: i64| match has_vectors {
            true => lanes.load_register(lanes.prim.dtype(), pixel, first),
            false => {
                // Each vector starts from the one before: an offset for each would need too many registers.
                let start = (0..first / lanes.width()).fold(pixel, |start, _| start + stride * lanes.width());
                self.load_apart(
                    (0..lanes.width()).map(|lane| start + stride * lane.min(lanes.filled - 1 - first)),
                    lanes.ty(),
                )
            }
        };
        let sums: Vec<_> = lanes.registers().map(|_| b.cell(b.zero(lanes.ty()))).collect();
        let add = |pixel, weight| {
            lanes.registers().zip(&sums).for_each(|(lane, sum)| sum.update(|sum| sum + load(pixel, lane) * weight))
        };
        let short = || {
            if has_vectors || lanes.count == 1 {
                tapped.quickly(bin, &add)
            } else {
                tapped.in_loops(bin, Blocks::Never, &add)
            }
        };
        let end_block = || {
            for (lane, sum) in lanes.registers().zip(&sums) {
                let (total, rest) = compensate(lanes.load_register(lanes.prim.dtype(), place, lane), sum.get());
                lanes.store_register(lanes.prim.dtype(), place, lane, total);
                sum.set(rest);
            }
        };
        let long = || {
            lanes.store(place, std::iter::repeat(b.zero(lanes.ty())));
            tapped.in_loops(bin, Blocks::Counted(b.cell(b.int(Reduction::BLOCK)), &end_block), &add);
            sums.iter().zip(lanes.load(place)).for_each(|(sum, total)| sum.update(|sum| total + sum));
        };
        let in_order = || b.branch(!tapped.is_long(bin), short, long);
        b.branch(tapped.has_strips(bin), || sums[0].set(self.sum_strips(tapped, bin)), in_order);
        sums.iter().map(|sum| sum.get()).collect()
    }

    fn sum_strips(&self, tapped: &Tapped<'b>, bin: &[Entries<'b>]) -> Val<'b> {
        let (b, dtype, ty) = (self.b, self.source.dtype, self.lanes.vector());
        // Each block starts from zero, so that it need not wait for the one before.
        let [totals, rests, sums] = [(); 3].map(|()| b.cell(b.zero(ty)));
        let end_block = || {
            let (total, rest) = compensate(totals.get(), rests.get() + sums.get());
            totals.set(total);
            rests.set(rest);
            sums.set(b.zero(ty));
        };
        tapped.prefetch_below(bin);
        tapped.in_strips(
            bin,
            ty.can_load(dtype).then_some(dtype.bytes() as i64),
            Blocks::PerRow(&end_block),
            &|strip| {
                let values = match *strip.addresses {
                    [address] => b.load_as(ty, dtype, address, 0),
                    ref apart => self.load_apart(apart.iter().copied(), ty),
                };
                sums.update(|sums| sums + strip.weigh(values));
            },
        );
        let sums = totals.get() + rests.get();
        (1..ty.width()).fold(sums.extract(0), |sum, part| sum + sums.extract(part))
    }

    fn load_apart(&self, addresses: impl Iterator<Item = Val<'b>>, ty: Ty) -> Val<'b> {
        Val::pack(
            &Vec::from_iter(addresses.map(|address| self.b.load(self.source.dtype, address, 0).cast(ty.prim))),
            ty,
        )
    }
}
