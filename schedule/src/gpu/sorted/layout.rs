//! How the target is cut into parts and their taps into chunks, and where the tables of one chunk are.

use std::ops::Range;

use super::radix::{MAX_DIGITS, TILE};
use super::shared::Shared;
use super::sums::SEGMENT;
use crate::gpu::copies::Copies;
use crate::gpu::rows::Rows;
use crate::gpu::{digits, wide};
use crate::items::even_piece;
use crate::loops::{Builder, Input, Kernel, Place, Val};
use gatherfuse_ir::{ExprId, Prim, Term};

/// The threads of a block, where each works alone.
const THREADS: i64 = 128;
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
    pub shared: Shared<'a, 'b>,
    axes: Vec<ExprId>,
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
    /// None, where [`Copies`] serve.
    pub parts: Val<'b>,
    /// The rows and the lanes of the largest part.
    pub most_rows: Val<'b>,
    pub most_lanes: Val<'b>,
    /// Those of the current part.
    pub part_rows: Range<Val<'b>>,
    pub part_lanes: Range<Val<'b>>,
    taps: Vec<Taps<'a, 'b>>,
    pub chunks: Val<'b>,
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
    /// What each tap's lanes share, and its bytes.
    shared: (Val<'b>, i64),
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
        let shared_bytes = taps.iter().map(|taps| taps.shared.bytes()).max().unwrap_or(0);
        let carry_bytes = (most_lanes * sum_bytes + 4).div_ceil(SEGMENT - 1);
        let tap_bytes = carry_bytes + (2 * RECORD_BYTES + shared_bytes + 4 * MAX_DIGITS / TILE);
        // A record outweighs the data of a few lanes, so a chunk gets an eighth of the budget for every four, up to half.
        let chunk_bytes = budget / 8 * most_lanes.div_ceil(4).min(4);
        let capacity = (chunk_bytes / tap_bytes).min(all_taps).max(1);
        let first_tap = round(1) * capacity;
        let is_needed = Copies::new(&rows).count.eq(0);
        let memory = Memory::new(&rows, (most_rows, most_lanes), capacity, shared_bytes);
        Layout {
            b,
            parts: is_needed.select(grid[0] * grid[1], 0),
            most_rows,
            most_lanes,
            part_rows,
            part_lanes,
            taps,
            chunks: part_taps.div_ceil(capacity),
            first_tap,
            chunk_taps: (part_taps - first_tap).min(capacity),
            memory: Memory { bytes: is_needed.select(memory.bytes, 0), ..memory },
            rows,
        }
    }

    /// The current pass of the sort, or level of the tree above the records.
    pub fn inner_round(&self) -> Val<'b> {
        self.b.input(Input::Round(2), Prim::I64)
    }

    /// Binds the axes of the chunk's `tap`, and runs `body` with those of its term.
    pub fn enter(&self, tap: Val<'b>, body: impl Fn(&Taps<'a, 'b>)) {
        let (b, lowering, number) = (self.b, self.rows.lowering, self.first_tap + tap);
        for taps in &self.taps {
            let Range { start, end } = taps.numbers;
            b.when(if self.taps.len() == 1 { b.boolean(true) } else { number.within(start, end) }, || {
                let sizes: Vec<_> = taps.axes.iter().map(|&axis| lowering.extent(axis)).collect();
                let point = b.hoisting_barrier(tap) + (self.first_tap - start + taps.first);
                lowering.scoped(|| {
                    taps.axes.iter().zip(digits(b, point, &sizes)).for_each(|(&axis, at)| lowering.bind(axis, at));
                    body(taps);
                });
            });
        }
    }

    /// A launch that runs `body` for each of `0..count`, in a thread of its own.
    pub fn for_threads(&self, name: &str, count: Val<'b>, body: impl FnOnce(Val<'b>)) -> Kernel {
        let b = self.b;
        let number = b.place(Place::Task) * THREADS + wide(b.place(Place::Thread));
        b.when(number.lt(count), || body(b.hoisting_barrier(number)));
        self.finish(name, count.div_ceil(THREADS), THREADS)
    }

    pub fn finish(&self, name: &str, tasks: Val<'b>, threads: i64) -> Kernel {
        self.b.finish(self.rows.name(name), tasks, self.b.int(threads), self.memory.bytes)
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
        Taps {
            term,
            shared: Shared::new(rows, term),
            first: first * per_plane,
            numbers: start..start + (end - first).max(0) * per_plane,
            axes,
        }
    }
}

impl<'b> Memory<'b> {
    fn new(rows: &Rows<'_, 'b>, (most_rows, lanes): (Val<'b>, Val<'b>), capacity: Val<'b>, shared_bytes: i64) -> Self {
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
            shared: (reserve(capacity * shared_bytes), shared_bytes),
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

    pub fn shared(&self, tap: Val<'b>) -> Val<'b> {
        self.shared.0 + tap * self.shared.1
    }

    /// Those that a level writes. The records are level 0.
    pub fn carries(&self, level: Val<'b>) -> Carries<'b> {
        let (is_even, [even, odd]) = ((level % 2).eq(0), self.carries);
        Carries { keys: is_even.select(even.keys, odd.keys), sums: is_even.select(even.sums, odd.sums) }
    }
}
