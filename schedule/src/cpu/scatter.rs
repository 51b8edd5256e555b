//! The backward schedule of a tap form: the owner computes.
//!
//! A task owns one tile of one plane, for one block of lanes. It walks, in order, the items that touch the tile, adds
//! their taps into a buffer in the wide type, and rounds once as it writes the tile out. No two tasks write the same
//! element, so there are no atomics and no private copies of the gradient. How tiles are cut changes no sum.

use std::ops::Range;

use super::entries::{Blocks, Entries, Tapped};
use super::footprints::Footprints;
use super::lanes::Lanes;
use super::tables::{self, Record, Tables, buffer_layout};
use super::transfer::{Direction, Window, transfer, write_out};
use super::words::Word;
use super::{clear, share_of, wanted_tasks, workers};
use crate::items::{Items, Tile, even_piece, length};
use crate::loops::{Cell, Kernel, Place, Val};
use crate::lower::Lowering;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_routines::Routine;

/// A tile should stay in the second-level cache...
const MAX_TILE_BYTES: i64 = 512 << 10;
/// ...and is made smaller, down to this, until there are enough for the threads.
const MIN_TILE_PIXELS: i64 = 256;
/// A tile that is a whole plane may take this much, and those of all threads `ALL_PLANE_BYTES`.
const MAX_PLANE_BYTES: i64 = 3 << 20;
const ALL_PLANE_BYTES: i64 = 6 << 20;
/// A tile spans at least this many positions of each outer axis, so that few items are cut many times.
const MIN_TILE_SIDE: i64 = 16;

/// The threads, and the sides of a tile.
fn tiling<'b>(lowering: &Lowering<'b>, forms: &[TapForm], lanes: Lanes<'b>) -> (Val<'b>, Vec<Val<'b>>) {
    let (b, form, sizes) = (lowering.b, &forms[0], lowering.sizes(forms[0].tensor));
    let elements = b.product(sizes.clone());
    let work = forms.iter().fold(elements, |work, form| work + tables::work(&tables::items(lowering, form)));
    let workers = workers(b, work);
    let pixels =
        (elements / wanted_tasks(workers) / lanes.count).min(most_pixels(&tables::items(lowering, form), lanes));
    (workers, tile_sides(form, &sizes, pixels.max(MIN_TILE_PIXELS)))
}

/// Whether a plane has several tiles.
pub(super) fn cuts_planes<'b>(lowering: &Lowering<'b>, forms: &[TapForm], lanes: i64) -> Val<'b> {
    let (b, form) = (lowering.b, &forms[0]);
    let (_, sides) = tiling(lowering, forms, Lanes::new(b, lowering.prim(form.ty), lanes));
    b.product(Tile::grid(lowering, form, &sides).split_off(form.selectors.len())).gt(1)
}

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, forms: &[TapForm], lanes: i64) -> Kernel {
    let (b, form) = (lowering.b, &forms[0]);
    let lanes = Lanes::new(b, lowering.prim(form.ty), lanes);
    let sizes = lowering.sizes(form.tensor);
    let (channels, elements) = (sizes[form.lane_dim], b.product(sizes));
    let (lane_tasks, (workers, sides)) = (lanes.tasks(channels), tiling(lowering, forms, lanes));
    let tile_bytes = b.product(sides.clone()) * lanes.bytes();
    let sums = b.scratch(tile_bytes).named("tile");

    let (task, previous) = (b.place(Place::Task), b.place(Place::PreviousTask));
    let region = task / lane_tasks;
    let same_region = previous.ge(0) & (previous / lane_tasks).eq(region);
    let tile = Tile::new(lowering, form, &sides, region);
    let (window, target) = (tile.window(), &tile.target);

    let (footprints, inter_launch_bytes) = Footprints::of(lowering, forms);
    let terms: Vec<_> = (forms.iter().zip(&footprints))
        .map(|(form, footprints)| Term {
            tables: Tables::new(tables::items(lowering, form), lanes),
            records_end: Word::at(b, b.scratch(b.int(8)), 0),
            footprints,
            tile: &tile,
            sums,
        })
        .collect();
    // How much of the tile the last block left as zeros.
    let zeros = Word::at(b, b.scratch(b.int(8)), 0);
    b.when(previous.lt(0), || zeros.set(b.int(0)));
    let block = |lane: Val<'b>, is_second| {
        let bytes = b.product(window.iter().map(length)) * lanes.bytes();
        b.when(zeros.get().lt(bytes), || clear(b, sums, bytes));
        for term in &terms {
            let items = term.footprints.first(&tile)..term.tables.items.count;
            term.tables.in_chunks(items, same_region | is_second, |cursor| term.fill(cursor), || term.drain(lane));
        }
        b.note("write the tile");
        let lane_stride = target.strides[form.lane_dim];
        let address = tile.corner + lane * lane_stride;
        let dims = window.iter().zip(&form.groups).map(|(range, group)| (length(range), target.strides[group.dim]));
        let window = Window { dtype: target.dtype, address, lane_stride, dims: dims.collect(), is_near: false };
        zeros.set(write_out(lanes, window, sums, elements).select(bytes.max(zeros.get()), 0));
    };
    b.when(tile.exists, || lanes.for_blocks(task % lane_tasks, channels, block));

    let tasks = b.product(Tile::grid(lowering, form, &sides)) * lane_tasks;
    b.finish(lowering.name(&[form.tensor]), tasks, workers, inter_launch_bytes)
}

/// Of a tile. An item that tiles cut is fetched in short pieces, so where data places many bins, a tile may be a plane.
fn most_pixels<'b>(items: &Items<'_, 'b>, lanes: Lanes<'b>) -> Val<'b> {
    let (b, (planes, plane)) = (lanes.b, items.planes());
    let is_dense = (items.total_bins() * 2).ge(planes * plane);
    let fits = plane.le(share_of(b, ALL_PLANE_BYTES, MAX_TILE_BYTES..=MAX_PLANE_BYTES) / lanes.bytes());
    (b.boolean(items.form.is_placed_by_data) & is_dense & fits).select(plane, 0).max(MAX_TILE_BYTES / lanes.bytes())
}

/// The size of a tile along each group's axis: as long as may be along the last, and even.
fn tile_sides<'b>(form: &TapForm, sizes: &[Val<'b>], mut pixels: Val<'b>) -> Vec<Val<'b>> {
    let mut sides = vec![];
    for (position, group) in form.groups.iter().enumerate().rev() {
        let side = even_piece(sizes[group.dim], pixels / MIN_TILE_SIDE.pow(position as u32));
        pixels = pixels / side;
        sides.insert(0, side);
    }
    sides
}

/// Adds `incoming` at each of a bin's taps. They all differ, so their order changes no sum.
fn add_bin<'b>(tile: &Tapped<'b>, bin: &[Entries<'b>], incoming: &[Val<'b>]) {
    let (lanes @ Lanes { b, prim, .. }, dtype) = (tile.lanes, tile.lanes.prim.dtype());
    let add = |address, offset, term: Val<'b>| {
        b.store(dtype, address, offset, term + b.load_as(term.ty(), dtype, address, offset))
    };
    let in_strips = || {
        tile.in_strips(bin, Some(prim.bytes()), Blocks::Never, &|strip| {
            let terms = strip.weigh(incoming[0].splat(lanes.vector()));
            match *strip.addresses {
                [address] => add(address, 0, terms),
                ref apart => (0..).zip(apart).for_each(|(tap, &address)| add(address, 0, terms.extract(tap))),
            }
        })
    };
    let add_tap = |pixel, weight: Val<'b>| {
        lanes.registers().zip(incoming).for_each(|(lane, &value)| add(pixel, lane * prim.bytes(), weight * value))
    };
    b.branch(tile.has_strips(bin), in_strips, || tile.quickly(bin, &add_tap));
}

/// One term of the scatter, as one tile sees it.
struct Term<'a, 'b> {
    tables: Tables<'a, 'b>,
    records_end: Word<'b>,
    footprints: &'a Footprints<'a, 'b>,
    tile: &'a Tile<'b>,
    sums: Val<'b>,
}

impl<'b> Term<'_, 'b> {
    fn fill(&self, cursor: Cell<'b>) {
        let (tables, b) = (&self.tables, self.tables.lanes.b);

        let free = b.cell(tables.arena);
        let append = |item| {
            let bins = tables.items.enter(item);
            b.when(tables.items.selects(self.tile), || {
                let record = tables.record(free.get());
                let end = tables.build(record, &bins, self.tile.window());
                record.next().set(end);
                free.set(record.taps().get().gt(0).select(end, record.address));
            });
        };
        b.while_loop(
            || cursor.get().lt(tables.items.count) & tables.has_room(free.get()),
            || {
                let item = cursor.get();
                let (meets, next) = self.footprints.visit(item, self.tile);
                cursor.set(next);
                b.when(meets, || append(item));
            },
        );
        self.records_end.set(free.get());
    }

    fn drain(&self, lane: Val<'b>) {
        let (tables, lanes, b) = (&self.tables, self.tables.lanes, self.tables.lanes.b);
        let (origin, strides) = buffer_layout(lanes, self.sums, self.tile.window());
        let tile = Tapped { lanes, origin, strides };
        let (current, end) = (b.cell(tables.arena), self.records_end.get());
        b.while_loop(
            || current.get().lt(end),
            || {
                let record = tables.record(current.get().named("record"));
                tables.reenter(record);
                let add_buffered = |bins: &[Range<Val<'b>>]| {
                    b.note("fetch the bins");
                    let ahead = match tables.items.dense_tensor() {
                        Some(tensor) => {
                            let next = tables.next_window(record, self.after(record), bins, &tensor, lane);
                            let window = Window::of_bins(&tables.items, &tensor, lane, bins);
                            transfer(lanes, Direction::ToBuffer, window.clone(), tables.buffer);
                            Some((window, next))
                        }
                        None => {
                            self.compute_bins(record, lane, bins);
                            None
                        }
                    };
                    b.note("add the taps into the tile");
                    let ahead = ahead.as_ref().map(|(window, address)| (window, *address));
                    let call = || tables.call((Routine::AddTaps, lanes.one()), (record, bins), &tile, ahead);
                    b.branch(tables.has_routine(record), call, || {
                        tables.for_bins(record, bins, &|entries, place| {
                            ahead.inspect(|&(window, address)| tables.prefetch(window, address, place));
                            b.briefly(|| add_bin(&tile, entries, &lanes.load(place)));
                        })
                    });
                };
                match lanes.is_run() {
                    true => self.add_runs(record, &tile, lane),
                    false => tables.for_buffers(record, record.busy_bins(0).get(), add_buffered),
                }
                current.set(record.next().get());
            },
        );
    }

    /// Adds an item's bins straight from their tensor, in which a run of lanes adjoins.
    fn add_runs(&self, record: Record<'b>, tile: &Tapped<'b>, lane: Val<'b>) {
        let (tables, lanes @ Lanes { b, prim, .. }) = (&self.tables, self.tables.lanes);
        let (Items { lowering, form, .. }, block) = (&tables.items, lanes.block());
        let tensor = tables.items.dense_tensor().expect("the plan has seen it");
        b.note("add the taps into the tile, a run at a time");
        let bins = Vec::from_iter((0..form.groups.len()).map(|group| record.busy_bins(group).get()));
        tables.for_bins(record, &bins, &|entries, _| {
            let bin = form.groups.iter().map(|group| group.bin.map_or(b.int(0), |bin| lowering.value(bin)));
            let run = tables.items.locate(&tensor, bin) + lane * prim.bytes();
            let add = |pixel: Val<'b>, weight: Val<'b>| {
                b.for_step(b.int(0)..b.int(lanes.bytes()), block.bytes(), |offset| {
                    for first in block.registers() {
                        let [incoming, sum] =
                            [run, pixel].map(|start| move || block.load_register(prim.dtype(), start + offset, first));
                        block.store_register(prim.dtype(), pixel + offset, first, weight * incoming() + sum());
                    }
                })
            };
            b.briefly(|| tile.in_loops(entries, Blocks::Never, &add));
        });
    }

    /// The next record, or the same if it is the last.
    fn after(&self, record: Record<'b>) -> Record<'b> {
        let next = record.next().get();
        self.tables.record(next.lt(self.records_end.get()).select(next, record.address))
    }

    /// Fills the buffer with what `bins` scatter, where that is not just a window of a tensor.
    fn compute_bins(&self, record: Record<'b>, first_lane: Val<'b>, bins: &[Range<Val<'b>>]) {
        let (lanes @ Lanes { b, prim, .. }, Items { lowering, form, .. }) = (self.tables.lanes, &self.tables.items);
        self.tables.for_bins(record, bins, &|_, place| {
            b.repeat(b.int(lanes.count), |lane| {
                lowering.bind(form.lane, first_lane + lanes.position(lane));
                b.store(prim.dtype(), place + lane * prim.bytes(), 0, lowering.value(form.dense));
            });
        });
    }
}
