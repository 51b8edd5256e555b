//! How the target is cut into tiles, and how many copies each has.

use std::ops::Range;

use super::nests::{Nest, Nests};
use crate::gpu::plain::MAP_THREADS;
use crate::gpu::rows::Rows;
use crate::gpu::{WARP, digits};
use crate::items::even_piece;
use crate::loops::{Input, Val};
use gatherfuse_ir::{Op, Prim, Term, ValueKind};

/// Of a tile with no lanes: most of the 48 KiB that any GPU gives a block.
pub(crate) const TILE_BYTES: i64 = 36 << 10;
/// A tile with lanes has so many rows of so many bytes. A warp owns it, as all its threads take each tap.
const ROWS: i64 = 64;
const ROW_BYTES: i64 = 256;
/// There are copies until there are so many threads, while each has a tap for each row of its plane, and at least `MIN_TAPS`.
const WANTED_THREADS: i64 = 1 << 18;
const MIN_TAPS: i64 = 1024;
/// A guess at the taps of an item, where data sets their number.
const RAGGED_TAPS: i64 = 8;

pub(super) struct Tiling<'a, 'b> {
    pub rows: Rows<'a, 'b>,
    pub nests: &'a Nests,
    pub is_crowded: bool,
    pub threads: i64,
    /// The most lanes of a tile, and its length along each axis of a row.
    pub lanes: i64,
    pub sides: Vec<Val<'b>>,
    /// The tiles along each of those.
    grid: Vec<Val<'b>>,
    pub copies: Val<'b>,
    /// They come first in the inter-launch workspace.
    pub copied_bytes: Val<'b>,
    pub blocks: Val<'b>,
}

/// What one block owns.
pub(super) struct Tile<'b> {
    pub ranges: Vec<Range<Val<'b>>>,
    pub first_lane: Val<'b>,
    pub copy: Val<'b>,
}

impl<'a, 'b> Tiling<'a, 'b> {
    pub fn new(rows: Rows<'a, 'b>, nests: &'a Nests, is_crowded: bool) -> Self {
        let (b, sum_bytes) = (rows.lowering.b, rows.prim.bytes() << u8::from(is_crowded));
        let (threads, lanes, capacity) = if rows.has_lanes() {
            (WARP, ROW_BYTES / sum_bytes, ROWS)
        } else {
            (MAP_THREADS, 1, TILE_BYTES / sum_bytes)
        };
        let sides = sides(&rows, nests, capacity);
        let grid = Vec::from_iter(rows.sizes.iter().zip(&sides).map(|(size, &side)| size.div_ceil(side)));
        let tiles = b.product(grid.clone()) * rows.lanes.div_ceil(lanes);

        let taps = rows.terms.iter().zip(&nests.terms).map(|(term, nest)| taps(&rows, nests, term, nest));
        let taps = taps.fold(b.int(0), |all, taps| all + taps);
        let free = rows.dims.iter().zip(&rows.sizes).filter(|(dim, _)| !nests.solved_dims.contains(dim));
        let (bytes, plane) = (rows.count() * rows.lanes * rows.prim.bytes(), b.product(free.map(|(_, &size)| size)));
        let fitting = b.input(Input::WorkspaceBudget, Prim::I64) / 8 / bytes;
        let copies = (taps / plane.max(MIN_TAPS)).min(b.int(WANTED_THREADS / threads) / tiles);
        let copies = copies.min(fitting).max(1);
        let copied_bytes = copies.gt(1).select(copies * bytes, 0);
        Tiling { rows, nests, is_crowded, threads, lanes, sides, grid, copies, copied_bytes, blocks: tiles * copies }
    }

    /// The place of an axis of the target among those of a row.
    pub fn place(&self, dim: usize) -> usize {
        place(&self.rows, dim)
    }

    /// The places that no index is solved for.
    pub fn free_places(&self) -> Vec<usize> {
        (0..self.sides.len()).filter(|&place| !self.nests.solved_dims.contains(&self.rows.dims[place])).collect()
    }

    pub fn plane_sizes(&self) -> Vec<Val<'b>> {
        self.nests.solved_dims.iter().map(|&dim| self.rows.sizes[self.place(dim)]).collect()
    }

    pub fn tiles_of_a_plane(&self) -> Val<'b> {
        self.rows.lowering.b.product(self.free_places().into_iter().map(|place| self.grid[place]))
    }

    /// Runs `body` with the solved axes of `nest` bound, if it has taps in the plane at `position`.
    pub fn enter_plane(&self, nest: &Nest, position: &[Val<'b>], body: impl FnOnce()) {
        let (lowering, b) = (self.rows.lowering, self.rows.lowering.b);
        b.when(b.all(nest.solved.iter().zip(position).map(|(axes, at)| at.lt(self.rows.points(axes)))), || {
            nest.solved.iter().zip(position).for_each(|(axes, &at)| self.rows.bind_point(axes, at));
            lowering.scoped(body);
        });
    }

    pub fn tile(&self, task: Val<'b>) -> Tile<'b> {
        let sizes = [&self.grid[..], &[self.copies, self.rows.lanes.div_ceil(self.lanes)]].concat();
        let place = digits(self.rows.lowering.b, task, &sizes);
        let ranges = place.iter().zip(&self.sides).map(|(&at, &side)| at * side..at * side + side);
        Tile {
            ranges: ranges.collect(),
            copy: place[self.grid.len()],
            first_lane: place[self.grid.len() + 1] * self.lanes,
        }
    }

    /// The address of one copy of an element, numbered as a row-major target holds them.
    pub fn copied(&self, copy: Val<'b>, element: Val<'b>) -> Val<'b> {
        let (rows, bytes) = (&self.rows, self.rows.prim.bytes());
        rows.lowering.b.input(Input::InterLaunch, Prim::I64)
            + element * bytes
            + copy * (rows.count() * rows.lanes * bytes)
    }
}

/// Those of a term in one plane. Where data sets their number, this is a guess: a few for each item, or one for each
/// element of an input that places the taps of an item.
pub(super) fn taps<'b>(rows: &Rows<'_, 'b>, nests: &Nests, term: &Term, nest: &Nest) -> Val<'b> {
    let (graph, b, later) = (rows.lowering.graph, rows.lowering.b, [&nest.inner[..], &nest.walked].concat());
    if nests.is_counted {
        return rows.points(&[&nest.items[..], &later].concat());
    }
    let planes = b.product(nests.solved_dims.iter().map(|&dim| rows.sizes[place(rows, dim)])).max(1);
    let placing = graph.exprs.reachable(term.index.clone()).into_iter().filter_map(|id| match graph.exprs[id].op {
        Op::Read(input) if graph.is_input(input) && graph[input].kind == ValueKind::Tensor => {
            let moves = later.iter().any(|&axis| graph.exprs.depends_on(id, axis));
            moves.then(|| b.product(rows.lowering.sizes(input)).min(1 << 48) / planes)
        }
        _ => None,
    });
    placing.fold(rows.points(&nest.items).min(1 << 48) * RAGGED_TAPS, |most, taps| most.max(taps))
}

fn place(rows: &Rows, dim: usize) -> usize {
    rows.dims.iter().position(|&other| other == dim).expect("it is not the lanes' axis")
}

/// The axes that taps move along share the `capacity` first, the last taking the most. The other free ones take the rest.
fn sides<'b>(rows: &Rows<'_, 'b>, nests: &Nests, capacity: i64) -> Vec<Val<'b>> {
    let (b, moving) = (rows.lowering.b, &nests.moving_dims);
    let least: i64 = 1 << (capacity.ilog2() / moving.len().max(1) as u32).min(5);
    let others = rows.dims.iter().filter(|dim| !moving.contains(dim) && !nests.solved_dims.contains(dim));
    let (mut sides, mut left) = (vec![b.int(1); rows.dims.len()], b.int(capacity));
    for &dim in others.chain(moving).rev() {
        let earlier = moving.iter().filter(|&&other| other < dim && moving.contains(&dim));
        let kept = b.product(earlier.map(|&other| rows.sizes[place(rows, other)].min(least)));
        let side = even_piece(rows.sizes[place(rows, dim)], left / kept);
        (sides[place(rows, dim)], left) = (side, left / side);
    }
    sides
}
