//! Integers and ranges that a schedule keeps as it runs.

use std::ops::Range;

use crate::loops::{Builder, Cell, Val};
use gatherfuse_ir::DType;

/// A 64-bit word in memory.
#[derive(Clone, Copy)]
pub(super) struct Word<'b>(&'b Builder, Val<'b>, i64);

impl<'b> Word<'b> {
    pub fn at(b: &'b Builder, address: Val<'b>, index: usize) -> Self {
        Word(b, address, 8 * index as i64)
    }

    pub fn get(self) -> Val<'b> {
        self.0.load(DType::I64, self.1, self.2)
    }

    pub fn set(self, value: Val<'b>) {
        self.0.store(DType::I64, self.1, self.2, value);
    }
}

/// The shortest range that holds some indices, kept in registers. It starts as a cleared [`Span`] does.
#[derive(Clone, Copy)]
pub(super) struct Hull<'b> {
    least: Cell<'b>,
    greatest: Cell<'b>,
}

impl<'b> Hull<'b> {
    pub fn new(b: &'b Builder) -> Self {
        Hull { least: b.cell(b.int(i64::MAX)), greatest: b.cell(b.int(-1)) }
    }

    pub fn include(self, index: Val<'b>) {
        self.least.update(|least| least.min(index));
        self.greatest.update(|greatest| greatest.max(index));
    }

    pub fn get(self) -> Range<Val<'b>> {
        self.least.get()..self.greatest.get() + 1
    }
}

/// A range kept in two words.
#[derive(Clone, Copy)]
pub(super) struct Span<'b>(Word<'b>, Word<'b>);

impl<'b> Span<'b> {
    pub fn at(b: &'b Builder, address: Val<'b>, index: usize) -> Self {
        Span(Word::at(b, address, index), Word::at(b, address, index + 1))
    }

    pub fn get(self) -> Range<Val<'b>> {
        self.0.get()..self.1.get()
    }

    pub fn set(self, range: Range<Val<'b>>) {
        self.0.set(range.start);
        self.1.set(range.end);
    }

    /// Makes it empty, in such a way that the first range to be included replaces it.
    pub fn clear(self) {
        self.set(self.0.0.int(i64::MAX)..self.0.0.int(0));
    }

    pub fn include(self, range: Range<Val<'b>>) {
        let old = self.get();
        self.set(old.start.min(range.start)..old.end.max(range.end));
    }
}
