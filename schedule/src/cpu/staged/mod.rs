//! The schedule of maps whose taps have no tables, as in the greatest pixel of a window or a warp, while a channel passes through.
//!
//! A task *stages* one plane for a block of lanes, so that each pixel's lanes adjoin, and takes the rows that read that
//! plane. Its loops are those of the text, on a few vectors at once. Results pass through a buffer, and are transposed.
//!
//! ```text
//! out[k, c, p] = max(i => x[n(k), c, y(k, p, i)])     =>     S = x[n, block]ᵀ;  for k of n { for p { max(i => S[y(k, p, i)]) } }
//! ```

mod block;
mod form;
mod reduce;

use std::cell::RefCell;
use std::ops::Range;

use block::{Block, Scope};
pub(crate) use form::Form;

use super::clear;
use super::lanes::Lanes;
use super::plain::map_workers;
use super::tables::buffer_layout;
use super::transfer::{Direction, Window, transfer};
use crate::items::{even_piece, length};
use crate::loops::{Kernel, Place, Ty, Val};
use crate::lower::Lowering;
use crate::plan::least_size;
use gatherfuse_ir::{DType, ExprId, Graph, ValueId};

/// The most bytes of a staged plane, and the most results that are buffered for each lane.
const STAGE_BYTES: i64 = 4 << 20;
const BUFFERED: i64 = 256;
/// To stage a pixel, or to pass over a row, costs about a result's work divided by this.
const PIXELS_PER_RESULT: f64 = 8.0;
/// A bin with a fixed number of taps is placed on scalars. To repay that, it must read so many bytes for each block of lanes,
/// and the blocks may take at most this multiple of the channels.
const MIN_TAP_BYTES: f64 = 256.0;
const MAX_REPEATED: f64 = 1.25;
/// Threads that share a plane and a block each stage it. Such taps must repay that for so many threads.
const THREADS: f64 = 16.0;

impl Form {
    /// The lanes of a block for a call with these sizes, if staging has room and repays.
    pub fn lanes(&self, graph: &Graph, size: &dyn Fn(ExprId) -> i64) -> Option<i64> {
        let volume = |sizes: &mut dyn Iterator<Item = ExprId>| sizes.map(|id| size(id) as f64).product::<f64>();
        let along = |dims: &mut dyn Iterator<Item = usize>| volume(&mut dims.map(|dim| graph[self.tensor].shape[dim]));
        let (planes, pixels) =
            (along(&mut self.selectors.iter().map(|it| it.0)), along(&mut self.spanned.iter().copied()));
        let [rows, bins] = [&self.axes[..self.dim], &self.axes[self.dim + 1..]]
            .map(|axes| volume(&mut axes.iter().map(|&axis| graph.exprs.extent(axis))));
        let channels = least_size(graph, graph.exprs.extent(self.axes[self.dim]), size) as f64;
        let repays = planes * pixels > 0.0 && planes * pixels.max(rows) <= PIXELS_PER_RESULT * rows * bins;
        let vectors = [8, 4, 2];
        let fits =
            |&lanes: &i64| lanes as f64 <= channels && pixels <= (STAGE_BYTES / (lanes * self.prim.bytes())) as f64;
        let beats_gathers = |&lanes: &i64| {
            let blocks = (channels / lanes as f64).ceil();
            self.fixed_taps.is_none_or(|taps| {
                taps * (lanes * self.prim.bytes()) as f64 >= MIN_TAP_BYTES
                    && blocks * lanes as f64 <= MAX_REPEATED * channels
                    && pixels * planes.max(THREADS / (channels / lanes as f64).floor()) <= taps * rows * bins
            })
        };
        let blocks = vectors.map(|vectors| vectors * Ty::vector(self.prim).width());
        blocks.into_iter().filter(beats_gathers).find(fits).filter(|_| repays)
    }
}

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, values: &[ValueId], form: &Form, lanes: i64) -> Kernel {
    let (b, source) = (lowering.b, lowering.tensor(form.tensor));
    let lanes = Lanes::new(b, form.prim, lanes);
    let (rows, bins) = (&form.axes[..form.dim], &form.axes[form.dim + 1..]);
    let extents = |axes: &[ExprId]| Vec::from_iter(axes.iter().map(|&axis| lowering.extent(axis)));
    // A *piece* is the bins of a row that are buffered together. It spans the last two axes at most.
    let mut sides = vec![];
    for (from_end, size) in extents(bins).into_iter().rev().enumerate() {
        sides.insert(
            0,
            if from_end < 2 { even_piece(size, b.int(BUFFERED) / b.product(sides.clone())) } else { b.int(1) },
        );
    }
    let grid = Vec::from_iter(extents(bins).into_iter().zip(&sides).map(|(size, &side)| size.div_ceil(side)));
    let (pieces, row_count) = (b.product(grid.clone()), b.product(extents(rows)));

    let selected = Vec::from_iter(form.selectors.iter().map(|&(dim, _)| source.sizes[dim]));
    let (planes, blocks) = (b.product(selected.clone()).max(1), lanes.tasks(source.sizes[form.lane_dim]));
    let workers = map_workers(lowering, values);
    let tasks = [planes, blocks, workers.div_ceil(planes * blocks)];
    let [plane, block, share] = b.place(Place::Task).digits(&tasks)[..] else { unreachable!("there are three") };
    let per_share = (row_count * pieces).div_ceil(tasks[2]);
    let own = share * per_share..(share * per_share + per_share).min(row_count * pieces);

    let window = Vec::from_iter(form.spanned.iter().map(|&dim| b.int(0)..source.sizes[dim]));
    let stage = b.scratch(b.product(window.iter().map(length)) * lanes.bytes()).named("stage");
    let (zeros, (_, strides)) = (b.scratch(b.int(lanes.bytes())), buffer_layout(lanes, stage, &window));
    let buffers = Vec::from_iter(values.iter().map(|_| b.scratch(b.product(sides.clone()) * lanes.bytes())));
    clear(b, zeros, b.int(lanes.bytes()));
    lowering.expect(values.iter().map(|&value| lowering.map(value).1));

    lanes.for_blocks(block, source.sizes[form.lane_dim], |first_lane, _| {
        let is_staged = b.cell(b.boolean(false));
        b.for_each(own.start / pieces..own.end.div_ceil(pieces), |row| {
            rows.iter().zip(row.digits(&extents(rows))).for_each(|(&axis, at)| lowering.bind(axis, at));
            let index = lowering.values(&Vec::from_iter(form.selectors.iter().map(|it| it.1)));
            let exists = b.all(index.iter().zip(&selected).map(|(at, &size)| at.within(0, size)));
            let number = index.iter().zip(&selected).fold(b.int(0), |number, (&at, &size)| number * size + at);
            // A row that reads no plane goes with the first.
            b.when_unhoisted(exists.select(number, 0).eq(plane), || {
                b.when(exists & !is_staged.get(), || {
                    stage_plane(lowering, form, lanes, (&index, first_lane), stage);
                    is_staged.set(b.boolean(true));
                });
                let scope = RefCell::new(Scope::with_axes(&form.axes));
                let block = Block { lowering, form, lanes, first_lane, stage, strides: &strides, exists, zeros, scope };
                b.for_each((own.start - row * pieces).max(0)..(own.end - row * pieces).min(pieces), |piece| {
                    let places = piece.digits(&grid).into_iter().zip(&sides).zip(extents(bins));
                    let piece =
                        Vec::from_iter(places.map(|((at, &side), size)| at * side..(at * side + side).min(size)));
                    block.compute(values, &buffers, &piece);
                });
            });
        });
    });
    b.finish(lowering.name(values), b.product(tasks), workers, b.int(0))
}

fn stage_plane<'b>(
    lowering: &Lowering<'b>,
    form: &Form,
    lanes: Lanes<'b>,
    (index, first_lane): (&[Val<'b>], Val<'b>),
    stage: Val<'b>,
) {
    lowering.b.note("stage the plane");
    let source = lowering.tensor(form.tensor);
    let steps = form.selectors.iter().zip(index).map(|(&(dim, _), &at)| at * source.strides[dim]);
    let lane_stride = source.strides[form.lane_dim];
    let address = Val::sum_outermost_first(steps.chain([source.address, first_lane * lane_stride]));
    let dims = form.spanned.iter().map(|&dim| (source.sizes[dim], source.strides[dim])).collect();
    transfer(
        lanes,
        Direction::ToBuffer,
        Window { dtype: source.dtype, address, lane_stride, dims, is_near: false },
        stage,
    );
}

impl<'b> Block<'_, 'b> {
    /// Computes a piece of each map into its buffer, and writes it.
    fn compute(&self, values: &[ValueId], buffers: &[Val<'b>], piece: &[Range<Val<'b>>]) {
        let (Block { lowering, form, lanes, .. }, b) = (self, self.lanes.b);
        let (bodies, filled) = (Vec::from_iter(values.iter().map(|&value| lowering.map(value).1)), b.cell(b.int(0)));
        let windows = Vec::from_iter(values.iter().map(|&value| self.window(value, piece)));
        for_bins(lowering, &form.axes[form.dim + 1..], piece, &|| {
            self.reduce_all(&bodies);
            let offset = filled.get();
            windows.iter().for_each(|window| window.prefetch(*lanes, window.address, offset / lanes.bytes()));
            self.prefetch_below();
            for (&body, &buffer) in bodies.iter().zip(buffers) {
                lanes.store(buffer + offset, lanes.registers().map(|it| self.vector(body, it).reinterpret(lanes.prim)));
                self.settle(body, buffer + offset);
            }
            filled.set(offset + lanes.bytes());
        });
        b.note("write the piece");
        windows
            .into_iter()
            .zip(buffers)
            .for_each(|(window, &buffer)| transfer(*lanes, Direction::FromBuffer, window, buffer));
    }

    /// Of the lanes at `place`. Their sum is NaN if any is, and that test costs a third as much.
    fn settle(&self, body: ExprId, place: Val<'b>) {
        let Block { lowering, lanes, .. } = self;
        if lowering.has_one_nan(body) {
            let all = lanes.load(place).into_iter().reduce(|a, b| a + b).expect("there are lanes");
            lanes.b.when_unhoisted(!all.eq(all).all(), || {
                lanes.store(place, lanes.load(place).into_iter().map(|vector| lowering.settled(body, vector)))
            });
        }
    }

    /// Where a piece of the map `value` goes.
    fn window(&self, value: ValueId, piece: &[Range<Val<'b>>]) -> Window<'b> {
        let Block { lowering, form, .. } = self;
        let (output, starts) = (lowering.tensor(value), piece.iter().map(|range| range.start));
        let index = lowering.values(&form.axes[..form.dim]).into_iter().chain([self.first_lane]).chain(starts);
        let dims = piece.iter().map(length).zip(output.strides[form.dim + 1..].iter().copied());
        Window {
            // Integers move as the floats that have their bits.
            dtype: if output.dtype == DType::I32 { DType::F32 } else { output.dtype },
            address: output.element(&Vec::from_iter(index)),
            lane_stride: output.strides[form.dim],
            dims: dims.skip(piece.len().saturating_sub(2)).collect(),
            is_near: true,
        }
    }
}

fn for_bins<'b>(lowering: &Lowering<'b>, axes: &[ExprId], piece: &[Range<Val<'b>>], body: &dyn Fn()) {
    let Some((&axis, inner)) = axes.split_first() else { return body() };
    lowering.b.for_each(piece[0].clone(), |at| {
        lowering.bind(axis, at);
        for_bins(lowering, inner, &piece[1..], body);
    });
}
