//! The steps of a reduction, on scalars or on vectors.

use super::lower::Lowering;
use crate::loops::{Builder, Cell, Val};
use gatherfuse_ir::{BinaryOp, ExprId, Exprs, Op, Prim, Reduction, Scalar, UnaryOp};

/// How a kind of reduction starts and steps.
pub(super) trait Fold: Sized {
    /// The sum, or the best term, before there is any.
    fn start(self, b: &Builder, prim: Prim) -> Val<'_>;

    /// Takes in a later term. A search also tells whether that term is now the best.
    fn step<'b>(self, so_far: Val<'b>, term: Val<'b>) -> (Val<'b>, Option<Val<'b>>);

    /// The same in fewer operations, on vectors of floats that hold no NaN.
    fn step_without_nan<'b>(self, so_far: Val<'b>, term: Val<'b>) -> (Val<'b>, Option<Val<'b>>);

    /// Takes in a later term, if this is no search.
    fn join<'b>(self, so_far: Val<'b>, term: Val<'b>) -> Val<'b> {
        self.step(so_far, term).0
    }
}

impl Fold for Reduction {
    fn start(self, b: &Builder, prim: Prim) -> Val<'_> {
        b.constant(Scalar::F64(self.identity()).cast(prim))
    }

    fn step<'b>(self, so_far: Val<'b>, term: Val<'b>) -> (Val<'b>, Option<Val<'b>>) {
        if let Some(op) = self.operator() {
            return (so_far.binary(op, term), None);
        }
        let no_better = if self == Reduction::ArgMax { term.le(so_far) } else { term.ge(so_far) };
        // A NaN is never "no better", and once it is the best nothing replaces it.
        let wins = so_far.eq(so_far) & !no_better;
        (wins.select(term, so_far), Some(wins))
    }

    fn step_without_nan<'b>(self, so_far: Val<'b>, term: Val<'b>) -> (Val<'b>, Option<Val<'b>>) {
        let wins = match self {
            Reduction::Max => return (so_far.extreme_without_nan(BinaryOp::Max, term), None),
            Reduction::ArgMax => term.gt(so_far),
            Reduction::ArgMin => term.lt(so_far),
            _ => return self.step(so_far, term),
        };
        (wins.select(term, so_far), Some(wins))
    }
}

/// Whether `id` is a float sum that may have more than one [block](Reduction::BLOCK).
pub(super) fn has_blocks(exprs: &Exprs, id: ExprId) -> bool {
    let steps = exprs.as_const(exprs.extent(exprs[id].args[0]));
    exprs[id].op == Op::Reduce(Reduction::Sum)
        && exprs[id].ty.is_float()
        && steps.is_none_or(|steps| steps.to_i64() > Reduction::BLOCK)
}

/// Moves a block's `sum` into `total`. Gives the new total, and what rounding left behind (Dekker's fast two-sum).
pub(super) fn compensate<'b>(total: Val<'b>, sum: Val<'b>) -> (Val<'b>, Val<'b>) {
    let next = total + sum;
    let rest = sum - (next - total);
    (next, rest.unary(UnaryOp::Abs).lt(f64::INFINITY).select(rest, 0))
}

/// Adds `term` to a sum that is held as its rounded value and the rest, and so has twice the precision (Knuth's two-sum).
pub(super) fn add_exactly<'b>((total, rest): (Val<'b>, Val<'b>), term: Val<'b>) -> (Val<'b>, Val<'b>) {
    let next = total + term;
    let taken = next - total;
    let lost = (total - (next - taken)) + (term - taken);
    compensate(next, lost.unary(UnaryOp::Abs).lt(f64::INFINITY).select(lost + rest, 0))
}

/// Such a sum, in variables.
pub(super) struct ExactSum<'b>([Cell<'b>; 2]);

impl<'b> ExactSum<'b> {
    pub fn new(b: &'b Builder, prim: Prim) -> Self {
        ExactSum([(); 2].map(|()| b.cell(b.zero(prim))))
    }

    pub fn add(&self, term: Val<'b>) {
        let (total, rest) = add_exactly((self.0[0].get(), self.0[1].get()), term);
        self.0[0].set(total);
        self.0[1].set(rest);
    }

    pub fn result(&self) -> Val<'b> {
        self.0[0].get()
    }
}

/// The result of a search of `steps` terms if none beats the start: the first, or -1 if there is none.
pub(super) fn first_position(steps: Val) -> Val {
    steps.min(1) - 1
}

/// A reduction under way in scalar variables.
pub(super) struct Accumulator<'b> {
    reduction: Reduction,
    best: Cell<'b>,
    /// Where `best` was found, for the searches.
    position: Option<Cell<'b>>,
    /// Of the earlier blocks, for a sum that has blocks.
    total: Option<Cell<'b>>,
}

impl<'b> Accumulator<'b> {
    pub fn new(lowering: &Lowering<'b>, id: ExprId) -> Self {
        let (b, (reduction, axis, body)) = (lowering.b, lowering.graph.exprs.as_reduction(id).expect("a reduction"));
        let position = reduction.is_search().then(|| b.cell(first_position(lowering.extent(axis))));
        let start = reduction.start(b, lowering.prim_of(body));
        let total = has_blocks(&lowering.graph.exprs, id).then(|| b.cell(start));
        Accumulator { reduction, best: b.cell(start), position, total }
    }

    pub fn has_blocks(&self) -> bool {
        self.total.is_some()
    }

    pub fn end_block(&self) {
        if let Some(total) = self.total {
            let (next, rest) = compensate(total.get(), self.best.get());
            total.set(next);
            self.best.set(rest);
        }
    }

    pub fn add(&self, term: Val<'b>, at: Val<'b>) {
        let (best, wins) = self.reduction.step(self.best.get(), term);
        self.best.set(best);
        if let Some((position, wins)) = self.position.zip(wins) {
            position.update(|position| wins.select(at, position));
        }
    }

    pub fn state(&self) -> (Val<'b>, Option<Val<'b>>) {
        (self.best.get(), self.position.map(Cell::get))
    }

    /// Takes in the state of an accumulator of other terms, which may lie before or among this one's.
    pub fn merge(&self, best: Val<'b>, at: Option<Val<'b>>) {
        let own = self.best.get();
        let ((next, wins), (_, loses)) = (self.reduction.step(own, best), self.reduction.step(best, own));
        self.best.set(next);
        if let (Some(position), Some(at), Some(wins), Some(loses)) = (self.position, at, wins, loses) {
            position.update(|position| (wins | (!loses & at.lt(position))).select(at, position));
        }
    }

    pub fn result(&self) -> Val<'b> {
        let last = self.position.unwrap_or(self.best).get();
        self.total.map_or(last, |total| total.get() + last)
    }
}
