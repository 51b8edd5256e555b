//! Tap tables: the indices and weights of a tap form, computed once and used for every block of lanes.
//!
//! An item's record lists, for each group and bin, the distinct indices that its taps hit, each with the sum of their
//! weights. A bin of g x g bilinear samples thus costs about (g + 1)^2 reads rather than 4g^2. Records are appended to
//! an arena of fixed size; when it is full, its items are used up and the next ones take their place.

use std::ops::{Range, RangeInclusive};

use super::entries::{Entries, entry_bytes};
use super::lanes::Lanes;
use super::share_of;
use super::transfer::Window;
use super::words::{Hull, Span, Word};
use crate::items::{Items, length};
use crate::loops::{Builder, Cell, Val};
use crate::lower::{Lowering, Strided};
use crate::{MAX_BIN_ENTRIES, MAX_ITEM_ENTRIES};
use gatherfuse_ir::passes::taps::{Group, TapForm};
use gatherfuse_ir::{DType, ExprId, Prim, Reduction};

/// No record starts past this many bytes of a thread's arena: its share of those of all threads.
const ARENA_BYTES: RangeInclusive<i64> = 256 << 10..=2 << 20;
const ALL_ARENA_BYTES: i64 = 6 << 20;
/// The most bins of the last group in one item, and of each other group.
const MAX_INNER_BINS: i64 = 256;
const MAX_OUTER_BINS: i64 = 64;
/// The dense side of an item passes through a buffer of about this many bins.
const BUFFERED_BINS: i64 = 256;
/// An item of up to so many is taken whole, as each lane is then one run of memory.
const MAX_BUFFERED_BINS: i64 = 1024;

/// Cuts a form into items whose tables are of bounded size.
pub(super) fn items<'a, 'b>(lowering: &'a Lowering<'b>, form: &'a TapForm) -> Items<'a, 'b> {
    Items::new(lowering, form, |group, _| {
        let most = if group + 1 == form.groups.len() { MAX_INNER_BINS } else { MAX_OUTER_BINS };
        (lowering.b.int(MAX_ITEM_ENTRIES) / lowering.value(form.groups[group].capacity)).min(most)
    })
}

/// A guess at the taps of all items and lanes. Where data sets their number, an item spans half of each axis.
pub(super) fn work<'b>(items: &Items<'_, 'b>) -> Val<'b> {
    let (Items { lowering, form, .. }, sizes) = (items, items.lowering.sizes(items.form.tensor));
    let taps = form.groups.iter().zip(&items.bins);
    let taps = taps.map(|(group, &bins)| (sizes[group.dim] / (bins * 2)).min(lowering.value(group.capacity)).max(2));
    items.total_bins() * sizes[form.lane_dim] * lowering.b.product(taps)
}

/// The head of one item's tables.
#[derive(Clone, Copy)]
pub(super) struct Record<'b> {
    b: &'b Builder,
    pub address: Val<'b>,
}

impl<'b> Record<'b> {
    const FIXED_WORDS: usize = 3;
    const GROUP_WORDS: usize = 6;

    /// For the schedule to chain records with.
    pub fn next(self) -> Word<'b> {
        Word::at(self.b, self.address, 0)
    }

    /// The number of multiply-adds in each lane.
    pub fn taps(self) -> Word<'b> {
        Word::at(self.b, self.address, 1)
    }

    /// Where there are routines: no bin has more taps than this.
    pub fn most_taps(self) -> Word<'b> {
        Word::at(self.b, self.address, 2)
    }

    fn span(self, group: usize, which: usize) -> Span<'b> {
        Span::at(self.b, self.address, Self::FIXED_WORDS + group * Self::GROUP_WORDS + 2 * which)
    }

    pub fn bins(self, group: usize) -> Span<'b> {
        self.span(group, 0)
    }

    /// From the first bin that has a tap to the last.
    pub fn busy_bins(self, group: usize) -> Span<'b> {
        self.span(group, 1)
    }

    /// From the least index to the greatest.
    pub fn footprint(self, group: usize) -> Span<'b> {
        self.span(group, 2)
    }
}

pub(super) struct Tables<'a, 'b> {
    pub items: Items<'a, 'b>,
    pub lanes: Lanes<'b>,
    pub arena: Val<'b>,
    limit: Val<'b>,
    /// Where in a record each group's list of bin boundaries lies, and last where the entries begin.
    offsets: Vec<Val<'b>>,
    /// For each index, where in the current bin it was last entered. Stale contents are harmless.
    positions: Val<'b>,
    /// For each entry of a bin with many taps, its weight as an `f64`.
    wide_weights: Val<'b>,
    /// Whether the arena holds all the items of the region that this worker saw last.
    is_complete: Word<'b>,
    pub buffer: Val<'b>,
    /// How many bins of the first group fit the buffer.
    buffered: Val<'b>,
}

impl<'a, 'b> Tables<'a, 'b> {
    pub fn new(items: Items<'a, 'b>, lanes: Lanes<'b>) -> Self {
        let (lowering, form, b) = (items.lowering, items.form, lanes.b);
        let mut offsets = vec![b.int(8 * (Self::first_row_word(form) + form.rows.len()) as i64)];
        let (mut entries, mut longest, mut fullest) = (b.int(0), b.int(0), b.int(0));
        for (group, &block) in form.groups.iter().zip(&items.block) {
            offsets.push(offsets[offsets.len() - 1] + (block + 1) * 8);
            entries = entries + block * lowering.value(group.capacity);
            fullest = fullest.max(lowering.value(group.capacity));
            longest = longest.max(lowering.sizes(form.tensor)[group.dim]);
        }
        let largest_record = offsets[form.groups.len()] + entries * entry_bytes(lanes);
        let most = share_of(b, ALL_ARENA_BYTES, ARENA_BYTES);
        let room = ((items.count.min(most) - 1).max(0) * largest_record).min(most);
        let arena = b.scratch(room + largest_record).named("arena");
        let inner = b.product(items.block[1..].iter().copied());
        let is_whole = (items.block[0] * inner).le(MAX_BUFFERED_BINS);
        let buffered = is_whole.select(items.block[0], (b.int(BUFFERED_BINS) / inner).max(1));
        Tables {
            limit: arena + room,
            positions: b.scratch(longest.min(MAX_BIN_ENTRIES) * 4),
            wide_weights: b.scratch(fullest * 8),
            is_complete: Word::at(b, b.scratch(b.int(8)), 0),
            buffer: b.scratch(buffered * inner * lanes.bytes() * i64::from(!lanes.is_run())).named("buffer"),
            items,
            lanes,
            arena,
            offsets,
            buffered,
        }
    }

    fn first_row_word(form: &TapForm) -> usize {
        Record::FIXED_WORDS + form.groups.len() * Record::GROUP_WORDS
    }

    pub fn record(&self, address: Val<'b>) -> Record<'b> {
        Record { b: self.lanes.b, address }
    }

    fn row_words(&self, record: Record<'b>) -> impl Iterator<Item = Word<'b>> {
        (Self::first_row_word(self.items.form)..).map(move |word| Word::at(record.b, record.address, word))
    }

    /// Binds the rows of the item that `record` describes.
    pub fn reenter(&self, record: Record<'b>) {
        let rows = self.items.form.rows.iter().zip(self.row_words(record));
        rows.for_each(|(&axis, word)| self.items.lowering.bind(axis, word.get()));
    }

    /// Alternates between `fill`, which moves a cursor through `items`, and `drain`, until all are done. When they
    /// all fitted at once and this worker's last pass was over the same ones, the tables are still there.
    pub fn in_chunks(
        &self,
        items: Range<Val<'b>>,
        is_repeat: Val<'b>,
        fill: impl FnOnce(Cell<'b>),
        drain: impl FnOnce(),
    ) {
        let b = self.lanes.b;
        let cursor = b.cell(items.start);
        b.while_loop(
            || cursor.get().lt(items.end),
            || {
                let first = cursor.get();
                let refill = || {
                    b.note("build tap tables");
                    fill(cursor);
                    self.is_complete.set((first.eq(items.start) & cursor.get().ge(items.end)).cast(Prim::I64));
                };
                let may_reuse = is_repeat & first.eq(items.start);
                b.branch(may_reuse & self.is_complete.get().ne(0), || cursor.set(items.end), refill);
                drain();
            },
        );
    }

    pub fn has_room(&self, at: Val<'b>) -> Val<'b> {
        at.le(self.limit)
    }

    /// Writes the tables of the item just entered, keeping the taps in `clips`. Gives the address after them.
    pub fn build(&self, record: Record<'b>, bins: &[Range<Val<'b>>], clips: &[Range<Val<'b>>]) -> Val<'b> {
        let (Items { lowering, form, .. }, b) = (&self.items, self.lanes.b);
        self.row_words(record).zip(lowering.values(&form.rows)).for_each(|(word, position)| word.set(position));
        let end = b.cell(record.address + self.offsets[form.groups.len()]);
        let (mut taps, mut most_taps) = (b.int(1), b.int(1));
        for (position, group) in form.groups.iter().enumerate() {
            let (first_entry, boundaries) = (end.get(), record.address + self.offsets[position]);
            record.bins(position).set(bins[position].clone());
            record.busy_bins(position).clear();
            let (hull, most_bytes) = (Hull::new(b), b.cell(b.int(0)));
            Word::at(b, boundaries, 0).set(first_entry);
            b.for_each(bins[position].clone(), |bin| {
                self.items.bind_bin(group, bin);
                let (start, is_long) = (end.get(), self.has_many_taps(group));
                self.items.for_taps(group, &clips[position], &|index| {
                    self.enter_tap(start, end, index, lowering.value(group.weight), is_long);
                    hull.include(index);
                });
                Word::at(b, boundaries + (bin - bins[position].start) * 8, 1).set(end.get());
                if self.lanes.have_routines() {
                    most_bytes.update(|most| most.max(end.get() - start));
                }
                b.when(end.get().gt(start), || record.busy_bins(position).include(bin..bin + 1));
            });
            record.footprint(position).set(hull.get());
            taps = taps * ((end.get() - first_entry) / entry_bytes(self.lanes));
            most_taps = most_taps * (most_bytes.get() / entry_bytes(self.lanes)).min(Reduction::BLOCK + 1).max(1);
        }
        record.taps().set(taps);
        record.most_taps().set(most_taps);
        end.get()
    }

    /// Whether the current bin may have more than a block of taps, so that their weights need care as they are merged.
    fn has_many_taps(&self, group: &Group) -> Val<'b> {
        let (lowering, exprs) = (self.items.lowering, &self.items.lowering.graph.exprs);
        let is_nested = |&axis: &ExprId| group.axes.iter().any(|&outer| exprs.depends_on(exprs.extent(axis), outer));
        if group.axes.iter().any(is_nested) {
            return lowering.b.boolean(true);
        }
        let steps = group.axes.iter().map(|&axis| lowering.extent(axis).min(Reduction::BLOCK + 1));
        lowering.b.product(steps).gt(Reduction::BLOCK)
    }

    /// Adds `weight` to the entry for `index` in the bin that begins at `start`, or appends one.
    fn enter_tap(&self, start: Val<'b>, end: Cell<'b>, index: Val<'b>, weight: Val<'b>, is_long: Val<'b>) {
        let (b, dtype, slot) = (self.lanes.b, self.lanes.prim.dtype(), self.lanes.prim.bytes());
        let position = self.positions + (index & (MAX_BIN_ENTRIES - 1)) * 4;
        let (candidate, free) = (start + b.load(DType::I32, position, 0) * entry_bytes(self.lanes), end.get());
        let is_entry = candidate.within(start, free);
        let is_match = is_entry & b.load(DType::I32, is_entry.select(candidate, self.arena), 0).eq(index);
        let wide =
            |entry: Val<'b>| self.wide_weights + (b.hoisting_barrier(entry) - start) / (entry_bytes(self.lanes) / 8);
        let merge_wide = || {
            let sum = b.load(DType::F64, wide(candidate), 0) + b.hoisting_barrier(weight).cast(Prim::F64);
            b.store(DType::F64, wide(candidate), 0, sum);
            b.store(dtype, candidate, slot, sum.cast(self.lanes.prim));
        };
        let merge = || b.store(dtype, candidate, slot, b.load(dtype, candidate, slot) + weight);
        b.branch(
            is_match,
            || b.branch(!is_long, merge, merge_wide),
            || {
                b.branch(
                    !is_long,
                    || {},
                    || b.store(DType::F64, wide(free), 0, b.hoisting_barrier(weight).cast(Prim::F64)),
                );
                b.store(DType::I32, free, 0, index);
                b.store(dtype, free, slot, weight);
                b.store(DType::I32, position, 0, (free - start) / entry_bytes(self.lanes));
                end.set(free + entry_bytes(self.lanes));
            },
        );
    }

    /// Gives `body` the item's bins in pieces that fit the buffer, taking only `first` of the first group's.
    pub fn for_buffers(&self, record: Record<'b>, first: Range<Val<'b>>, body: impl FnOnce(&[Range<Val<'b>>])) {
        let inner: Vec<_> = (1..self.items.form.groups.len()).map(|group| record.bins(group).get()).collect();
        self.lanes.b.for_step(first.clone(), self.buffered, |start| {
            body(&[&[start..(start + self.buffered).min(first.end)], inner.as_slice()].concat());
        });
    }

    /// Where in `tensor` the piece after `bins` starts: in `record` if its busy bins go on, and else in `next`.
    pub fn next_window(
        &self,
        record: Record<'b>,
        next: Record<'b>,
        bins: &[Range<Val<'b>>],
        tensor: &Strided<'b>,
        lane: Val<'b>,
    ) -> Val<'b> {
        let goes_on = bins[0].end.lt(record.busy_bins(0).get().end);
        let start = goes_on.select(bins[0].end, next.busy_bins(0).get().start);
        let next = self.record(goes_on.select(record.address, next.address));
        let starts = [start].into_iter().chain((1..bins.len()).map(|group| next.bins(group).get().start));
        let mut address = lane * tensor.stride(Some(self.items.form.lane));
        self.items.lowering.scoped(|| {
            self.reenter(next);
            address = address + self.items.locate(tensor, starts);
        });
        address
    }

    /// Prefetches the share of the bin at `place`, of a window like `bins` at `address`.
    pub fn prefetch(&self, bins: &Window<'b>, address: Val<'b>, place: Val<'b>) {
        if self.lanes.count > 1 {
            bins.prefetch(self.lanes, address, (place - self.buffer) / self.lanes.bytes());
        }
    }

    /// Where the boundary before bin 0 of a group would be. Each later one is a word further.
    pub fn boundaries(&self, record: Record<'b>, group: usize) -> Val<'b> {
        record.address + self.offsets[group] - record.bins(group).get().start * 8
    }

    /// Visits `bins` in row-major order, with their axes bound. `body` gets a bin's entries and its place in the buffer.
    pub fn for_bins(&self, record: Record<'b>, bins: &[Range<Val<'b>>], body: &dyn Fn(&[Entries<'b>], Val<'b>)) {
        let boundaries = Vec::from_iter((0..bins.len()).map(|group| self.boundaries(record, group)));
        let place = self.lanes.b.cell(self.buffer);
        self.nest_bins(&boundaries, bins, vec![], &|entries| {
            let at = place.get();
            body(entries, at);
            place.set(at + self.lanes.bytes());
        });
    }

    fn nest_bins(
        &self,
        boundaries: &[Val<'b>],
        bins: &[Range<Val<'b>>],
        outer: Vec<Entries<'b>>,
        body: &dyn Fn(&[Entries<'b>]),
    ) {
        let (b, group) = (self.lanes.b, outer.len());
        let Some(range) = bins.get(group) else { return body(&outer) };
        b.for_each(range.clone(), |bin| {
            self.items.bind_bin(&self.items.form.groups[group], bin);
            let entries = Span::at(b, boundaries[group] + bin * 8, 0).get();
            self.nest_bins(boundaries, bins, [outer, vec![entries]].concat(), body);
        });
    }
}

/// The strides of a dense buffer that holds `window`, and the address that index zero would have in it.
pub(super) fn buffer_layout<'b>(
    lanes: Lanes<'b>,
    buffer: Val<'b>,
    window: &[Range<Val<'b>>],
) -> (Val<'b>, Vec<Val<'b>>) {
    let stride = |dim: usize| lanes.b.product(window[dim + 1..].iter().map(length)) * lanes.bytes();
    let strides: Vec<_> = (0..window.len()).map(stride).collect();
    (window.iter().zip(&strides).fold(buffer, |origin, (range, &stride)| origin - range.start * stride), strides)
}
