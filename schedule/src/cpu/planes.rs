//! Sorts the items of a gather by the plane that they read, as their tables are built.

use super::tables::{Record, Tables};
use super::words::{Span, Word};
use crate::loops::{Builder, Cell, Val};
use gatherfuse_ir::passes::taps::TapForm;

const MAX_PLANES: i64 = 256;
const MAX_BANDS: i64 = 16;

/// The items of the current chunk that read one plane.
#[derive(Clone, Copy)]
pub(super) struct Plane<'b>(&'b Builder, Val<'b>);

impl<'b> Plane<'b> {
    fn words(form: &TapForm) -> usize {
        6 + 2 * form.groups.len()
    }

    /// In bytes from the start of the tensor.
    pub fn offset(self) -> Word<'b> {
        Word::at(self.0, self.1, 0)
    }

    pub fn first(self) -> Word<'b> {
        Word::at(self.0, self.1, 1)
    }

    fn last(self) -> Word<'b> {
        Word::at(self.0, self.1, 2)
    }

    pub fn taps(self) -> Word<'b> {
        Word::at(self.0, self.1, 3)
    }

    /// Which tensor of a list it is in.
    pub fn entry(self) -> Word<'b> {
        Word::at(self.0, self.1, 4)
    }

    fn band(self) -> Word<'b> {
        Word::at(self.0, self.1, 5)
    }

    pub fn footprint(self, group: usize) -> Span<'b> {
        Span::at(self.0, self.1, 6 + 2 * group)
    }
}

/// The planes of the current chunk. Each has a chain of records.
#[derive(Clone, Copy)]
pub(super) struct Planes<'a, 'b> {
    b: &'b Builder,
    tables: &'a Tables<'a, 'b>,
    start: Val<'b>,
    end: Word<'b>,
    /// Of one plane.
    bytes: i64,
    stage_pixels: Val<'b>,
}

impl<'a, 'b> Planes<'a, 'b> {
    pub fn new(tables: &'a Tables<'a, 'b>, stage_pixels: Val<'b>) -> Self {
        let (b, bytes) = (tables.lanes.b, 8 * Plane::words(tables.items.form) as i64);
        let start = b.scratch(tables.items.count.min(MAX_PLANES) * bytes).named("planes");
        Planes { b, tables, start, end: Word::at(b, b.scratch(b.int(8)), 0), bytes, stage_pixels }
    }

    pub fn for_each(self, body: impl FnOnce(Plane<'b>)) {
        self.b.for_step(self.start..self.end.get(), self.bytes, |plane| body(Plane(self.b, plane.named("plane"))));
    }

    /// Starts afresh, and takes the items from `cursor` to `end` while there is room.
    pub fn fill(self, cursor: Cell<'b>, end: Val<'b>) {
        let Planes { b, tables, .. } = self;
        let free = b.cell(tables.arena);
        self.end.set(self.start);
        let has_room = || tables.has_room(free.get()) & self.end.get().lt(self.start + MAX_PLANES * self.bytes);
        b.while_loop(
            || cursor.get().lt(end) & has_room(),
            || {
                let (item, record) = (cursor.get(), tables.record(free.get()));
                let bins = tables.items.enter(item);
                let (offset, clips) = tables.items.plane();
                free.set(tables.build(record, &bins, &clips));
                self.add(record, offset);
                cursor.set(item + 1);
            },
        );
    }

    /// A plane that is too large to stage counts as several bands that overlap, and -1 for the items that fit none.
    fn band(self, record: Record<'b>) -> Val<'b> {
        let (items, b) = (&self.tables.items, self.b);
        let sizes: Vec<_> = items.form.groups.iter().map(|group| items.tensor().sizes[group.dim]).collect();
        let (rows, taken) = (self.stage_pixels / b.product(sizes[1..].iter().copied()), record.footprint(0).get());
        let step = (rows * 2 / 3).max(sizes[0].div_ceil(MAX_BANDS));
        let band = taken.start / step;
        sizes[0].le(rows).select(b.int(0), taken.end.le(band * step + rows).select(band, -1))
    }

    fn add(self, record: Record<'b>, offset: Val<'b>) {
        let (b, end, entry) = (self.b, self.end.get(), self.tables.items.entry());
        let band = self.band(record);
        // From the newest plane back: items usually come sorted.
        let found = b.cell(end - self.bytes);
        let is_other = || {
            let plane = Plane(b, found.get().max(self.start));
            found.get().ge(self.start)
                & (plane.offset().get().ne(offset) | plane.entry().get().ne(entry) | plane.band().get().ne(band))
        };
        b.while_loop(is_other, || found.update(|plane| plane - self.bytes));
        let is_new = found.get().lt(self.start);
        let (plane, groups) = (Plane(b, is_new.select(end, found.get())), 0..self.tables.items.form.groups.len());
        let open = || {
            self.end.set(end + self.bytes);
            plane.offset().set(offset);
            plane.entry().set(entry);
            plane.band().set(band);
            plane.first().set(record.address);
            plane.taps().set(b.int(0));
            groups.clone().for_each(|group| plane.footprint(group).clear());
        };
        b.branch(is_new, open, || self.tables.record(plane.last().get()).next().set(record.address));
        record.next().set(b.int(0));
        plane.last().set(record.address);
        plane.taps().set(plane.taps().get() + record.taps().get());
        groups.for_each(|group| plane.footprint(group).include(record.footprint(group).get()));
    }
}
