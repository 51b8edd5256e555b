//! The steps of a reduction, on scalars or on vectors.

use super::lower::Lowering;
use crate::loops::{Builder, Cell, Val};
use crate::{BinaryOp, ExprId, Prim, Reduction, Scalar};

impl Reduction {
    /// Whether the result is where the best term is.
    pub(super) fn is_search(self) -> bool {
        matches!(self, Reduction::ArgMax | Reduction::ArgMin)
    }

    /// The sum, or the best term, before there is any.
    pub(super) fn start(self, b: &Builder, prim: Prim) -> Val<'_> {
        let start = match self {
            Reduction::Max | Reduction::ArgMax => f64::NEG_INFINITY,
            Reduction::Min | Reduction::ArgMin => f64::INFINITY,
            Reduction::Sum | Reduction::Any => 0.0,
        };
        b.constant(Scalar::F64(start).cast(prim))
    }

    /// Takes in a later term. A search also tells whether that term is now the best.
    pub(super) fn step<'b>(self, so_far: Val<'b>, term: Val<'b>) -> (Val<'b>, Option<Val<'b>>) {
        let no_better = match self {
            Reduction::Sum => return (so_far + term, None),
            Reduction::Any => return (so_far | term, None),
            Reduction::Max => return (so_far.binary(BinaryOp::Max, term), None),
            Reduction::Min => return (so_far.binary(BinaryOp::Min, term), None),
            Reduction::ArgMax => term.le(so_far),
            Reduction::ArgMin => term.ge(so_far),
        };
        // A NaN is never "no better", and once it is the best nothing replaces it.
        let wins = so_far.eq(so_far) & !no_better;
        (wins.select(term, so_far), Some(wins))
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
}

impl<'b> Accumulator<'b> {
    pub fn new(lowering: &Lowering<'b>, id: ExprId) -> Self {
        let (b, (reduction, axis, body)) = (lowering.b, lowering.graph.exprs.as_reduction(id).expect("a reduction"));
        let position = reduction.is_search().then(|| b.cell(first_position(lowering.extent(axis))));
        Accumulator { reduction, best: b.cell(reduction.start(b, lowering.prim_of(body))), position }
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
        self.position.unwrap_or(self.best).get()
    }
}
