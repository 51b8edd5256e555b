//! How the target is cut into parts and their taps into chunks, and where the tables of one chunk are.

use std::ops::Range;

use super::radix::{MAX_DIGITS, TILE};
use super::segment::SEGMENT;
use crate::gpu::rows::Rows;
use crate::items::even_piece;
use crate::loops::{Builder, Input, Kernel, Val};
use gatherfuse_ir::{ExprId, Prim, Term};

pub(super) const THREADS: i64 = 256;
/// A part's rows are numbered in 32 bits, and sorted in at most three passes.
const MAX_ROWS: i64 = MAX_DIGITS.pow(3);
/// A part has at most one lane for so many bytes of the budget, so that carries leave room for a long chunk.
const BUDGET_PER_LANE: i64 = 32 << 10;

/// A record is two `i32`s: its *key*, which is its row in the part, and its tap's number in the chunk.
pub(super) const RECORD_BYTES: i64 = 8;
/// The key of a tap that adds nothing to the part, and of a segment that carries nothing.
pub(super) const NO_KEY: i64 = -1;

/// The taps of one term that may add to the current part.
pub(super) struct Taps<'a, 'b> {
    pub term: &'a Term,
    pub axes: Vec<ExprId>,
    /// The first one's place in row-major order of `axes`.
    first: Val<'b>,
    /// Their numbers among the taps of all terms.
    numbers: Range<Val<'b>>,
}

/// What the segments of one level of the tree hand to the next: a key each, and a sum for each lane.
#[derive(Clone, Copy)]
pub(super) struct Carries<'b> {
    pub keys: Val<'b>,
    pub sums: Val<'b>,
}

pub(super) struct Layout<'a, 'b> {
    pub b: &'b Builder,
    pub rows: Rows<'a, 'b>,
    pub parts: Val<'b>,
    /// The rows and the lanes of the largest part.
    pub most_rows: Val<'b>,
    pub most_lanes: Val<'b>,
    /// Those of the current part.
    pub part_rows: Range<Val<'b>>,
    pub part_lanes: Range<Val<'b>>,
    pub taps: Vec<Taps<'a, 'b>>,
    /// At least one, as the first clears the part.
    pub chunks: Val<'b>,
    pub is_first_chunk: Val<'b>,
    /// The number of the current chunk's first tap, and how many it has.
    first_tap: Val<'b>,
    pub chunk_taps: Val<'b>,
    pub memory: Memory<'b>,
}

/// Addresses in the inter-launch workspace. None depends on a round.
pub(super) struct Memory<'b> {
    /// The wide sums of a narrow target's part, by row and then lane.
    pub sums: Val<'b>,
    /// Each pass of the sort moves the records from one to the other.
    records: [Val<'b>; 2],
    /// The number of records that have a key.
    pub kept: Val<'b>,
    /// For each digit: the records that have it, and the same for each tile.
    pub totals: Val<'b>,
    pub counts: Val<'b>,
    /// For the even levels of the tree, and for the odd ones.
    carries: [Carries<'b>; 2],
    bytes: Val<'b>,
}

impl<'a, 'b> Layout<'a, 'b> {
    pub fn new(rows: Rows<'a, 'b>) -> Self {
        let (b, sum_bytes) = (rows.lowering.b, rows.prim.bytes());
        let (budget, round) =
            (b.input(Input::WorkspaceBudget, Prim::I64), |depth| b.input(Input::Round(depth), Prim::I64));
        let most_lanes = if rows.has_lanes() { even_piece(rows.lanes, budget / BUDGET_PER_LANE) } else { b.int(1) };
        let fitting = if rows.is_narrow() { budget / 2 / (most_lanes * sum_bytes) } else { b.int(MAX_ROWS) };
        let most_rows = even_piece(rows.count(), fitting.min(MAX_ROWS));
        let grid = [rows.count().div_ceil(most_rows), rows.lanes.div_ceil(most_lanes)];
        let piece = |at: Val<'b>, most: Val<'b>, size| at * most..(at * most + most).min(size);
        let part_rows = piece(round(0) / grid[1], most_rows, rows.count());
        let part_lanes = piece(round(0) % grid[1], most_lanes, rows.lanes);

        let (mut taps, mut part_taps, mut all_taps) = (vec![], b.int(0), b.int(0));
        for term in rows.terms {
            let own = Taps::new(&rows, term, &part_rows, part_taps);
            part_taps = own.numbers.end;
            all_taps = all_taps + rows.points(&own.axes);
            taps.push(own);
        }
        let carry_bytes = (most_lanes * sum_bytes + 4).div_ceil(SEGMENT - 1);
        let tap_bytes = carry_bytes + (2 * RECORD_BYTES + 4 * MAX_DIGITS / TILE);
        // A record outweighs the data of a few lanes, so a chunk gets an eighth of the budget for every four.
        let chunk_bytes = budget / 8 * most_lanes.div_ceil(4).min(if rows.is_narrow() { 4 } else { 7 });
        let capacity = even_piece(all_taps, chunk_bytes / tap_bytes);
        let first_tap = round(1) * capacity;
        Layout {
            b,
            parts: grid[0] * grid[1],
            most_rows,
            most_lanes,
            part_rows,
            part_lanes,
            taps,
            chunks: part_taps.div_ceil(capacity).max(1),
            is_first_chunk: round(1).eq(0),
            first_tap,
            chunk_taps: (part_taps - first_tap).min(capacity),
            memory: Memory::new(&rows, (most_rows, most_lanes), capacity),
            rows,
        }
    }

    /// The current pass of the sort, or level of the tree above the records.
    pub fn inner_round(&self) -> Val<'b> {
        self.b.input(Input::Round(2), Prim::I64)
    }

    /// Whether the chunk's `tap` is one of `taps`.
    pub fn is_among(&self, tap: Val<'b>, taps: &Taps<'a, 'b>) -> Val<'b> {
        self.b.boolean(self.taps.len() == 1) | (self.first_tap + tap).within(taps.numbers.start, taps.numbers.end)
    }

    /// Binds the axes of one that is.
    pub fn bind(&self, tap: Val<'b>, taps: &Taps<'a, 'b>) {
        self.rows.bind_point(&taps.axes, tap + (self.first_tap - taps.numbers.start + taps.first));
    }

    /// The lanes of the current part.
    pub fn lanes(&self) -> Val<'b> {
        if self.rows.has_lanes() { self.part_lanes.end - self.part_lanes.start } else { self.b.int(1) }
    }

    /// An address in an array of wide sums.
    pub fn wide_sum(&self, array: Val<'b>, row: Val<'b>, lane: Val<'b>) -> Val<'b> {
        let bytes = self.rows.prim.bytes();
        array + row * (self.most_lanes * bytes) + lane * bytes
    }

    pub fn finish(&self, name: &str, tasks: Val<'b>) -> Kernel {
        self.b.finish(self.rows.name(name), tasks, self.b.int(THREADS), self.memory.bytes)
    }
}

impl<'a, 'b> Taps<'a, 'b> {
    /// Where the term indexes the target's first axes plainly, only the taps at the positions that `part` spans.
    fn new(rows: &Rows<'a, 'b>, term: &'a Term, part: &Range<Val<'b>>, start: Val<'b>) -> Self {
        let (b, (outer, inner)) = (rows.lowering.b, rows.split_axes(term, rows.plain_dims(term)));
        let axes = [&outer[..], &inner].concat();
        let (planes, per_plane) = (rows.points(&outer), rows.points(&axes) / rows.points(&outer));
        let plane = b.product(rows.sizes[outer.len()..].to_vec());
        let (first, end) = (part.start / plane, part.end.div_ceil(plane).min(planes));
        Taps { term, first: first * per_plane, numbers: start..start + (end - first).max(0) * per_plane, axes }
    }
}

impl<'b> Memory<'b> {
    fn new(rows: &Rows<'_, 'b>, (most_rows, lanes): (Val<'b>, Val<'b>), capacity: Val<'b>) -> Self {
        let (b, row_bytes) = (rows.lowering.b, lanes * rows.prim.bytes());
        let mut bytes = b.int(0);
        let mut reserve = |size: Val<'b>| {
            let address = b.input(Input::InterLaunch, Prim::I64) + bytes;
            bytes = bytes + size.div_ceil(128) * 128;
            address
        };
        Memory {
            sums: reserve(most_rows * row_bytes * i64::from(rows.is_narrow())),
            records: [(); 2].map(|()| reserve(capacity * RECORD_BYTES)),
            kept: reserve(b.int(4)),
            totals: reserve(b.int(4 * MAX_DIGITS)),
            counts: reserve(capacity.div_ceil(TILE) * (4 * MAX_DIGITS)),
            carries: [capacity / SEGMENT, capacity / SEGMENT.pow(2)]
                .map(|count| Carries { keys: reserve(count * 4), sums: reserve(count * row_bytes) }),
            bytes: bytes * rows.any(),
        }
    }

    /// Where the records are after so many `passes`.
    pub fn records(&self, passes: Val<'b>) -> Val<'b> {
        (passes % 2).eq(0).select(self.records[0], self.records[1])
    }

    /// Those that a level writes. The records are level 0.
    pub fn carries(&self, level: Val<'b>) -> Carries<'b> {
        let (is_even, [even, odd]) = ((level % 2).eq(0), self.carries);
        Carries { keys: is_even.select(even.keys, odd.keys), sums: is_even.select(even.sums, odd.sums) }
    }
}
