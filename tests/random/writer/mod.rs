//! Writes the text of a well-typed kernel. The first form of everything is the simplest.

mod expressions;
mod reads;
mod statements;
mod taps;

use std::collections::{BTreeMap, BTreeSet};

pub use reads::{INPUTS, Input};

use crate::choices::Choices;

/// About how often an expression may be evaluated.
const MAX_REPEATS: usize = 1500;

pub type Size = &'static str;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Float,
    Integer,
    Condition,
}

#[derive(Clone, PartialEq)]
struct Axis {
    name: String,
    /// `?` if it is no size.
    size: Size,
    has_written_range: bool,
}

/// An input or a `let`.
#[derive(Clone)]
struct Readable {
    name: String,
    kind: Kind,
    shape: Vec<Size>,
    /// The steps that one element takes.
    cost: usize,
}

pub struct Writer<'a> {
    choices: &'a mut Choices,
    sizes: &'a BTreeMap<Size, usize>,
    /// A wild program meets NaNs, ties and poles, and has no sum that may be regrouped. A tame one stays finite, and
    /// has the derivative that a finite difference measures.
    is_wild: bool,
    axes: Vec<Axis>,
    readable: Vec<Readable>,
    names: usize,
    /// How often the expression being written is evaluated, and the most for any in this statement.
    repeats: usize,
    peak: usize,
    /// The inputs, options and sizes that the text names.
    pub used: BTreeSet<String>,
    pub may_regroup: bool,
}

impl<'a> Writer<'a> {
    pub fn new(choices: &'a mut Choices, sizes: &'a BTreeMap<Size, usize>, is_wild: bool) -> Writer<'a> {
        let (axes, readable, used) = (vec![], reads::inputs(), BTreeSet::new());
        Writer { choices, sizes, is_wild, axes, readable, names: 0, repeats: 1, peak: 1, used, may_regroup: false }
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn named(&mut self, name: &str) -> String {
        self.used.insert(name.into());
        name.into()
    }

    fn steps(&self, size: Size) -> usize {
        self.sizes.get(size).copied().or(size.parse().ok()).unwrap_or(3).max(1)
    }

    fn affords(&self, steps: usize) -> bool {
        steps == 1 || self.repeats * steps <= MAX_REPEATS
    }

    /// Brings an index into scope, until the enclosing [`part`](Self::part) ends.
    fn bind(&mut self, size: Size, has_written_range: bool) -> Axis {
        let axis = Axis { name: self.fresh("i"), size, has_written_range };
        self.axes.push(axis.clone());
        self.repeats *= self.steps(size);
        self.peak = self.peak.max(self.repeats);
        axis
    }

    /// Writes something with a scope of its own, which shrinking may replace as a whole.
    fn part<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let (start, axes, repeats) = (self.choices.made.len(), self.axes.clone(), self.repeats);
        let written = write(self);
        self.choices.spans.push(start..self.choices.made.len());
        (self.axes, self.repeats) = (axes, repeats);
        written
    }
}
