//! Sees an expression as nested sums of `f32` rows along the lanes, with weights that are the same for all lanes.
//!
//! ```text
//! sum(p => a[p] * (u * x[i, lane] + v * x[j, lane]))     =>     Loop(p, a[p] * Chain(u * Row, v * Row))
//! ```

use super::vectoriser::Vectoriser;
use crate::plan::adjoining_dim;
use gatherfuse_ir::{BinaryOp, DType, ExprId, Exprs, Op, Prim, Reduction};

/// Each term of a chain has code of its own.
const MAX_ROWS: usize = 16;

/// `if conditions { weight * operand }`.
pub(super) struct Term {
    /// Each condition, with what the term is where it fails. One that varies is an interval of the lanes, and has a zero.
    pub conditions: Vec<(ExprId, ExprId)>,
    pub weight: Option<ExprId>,
    pub operand: Operand,
}

pub(super) enum Operand {
    /// A read, and its axis that the lanes lie along.
    Row(ExprId, usize),
    /// A sum along an axis.
    Loop(ExprId, Box<Term>),
    /// Terms that are added from left to right. To start from zero would change only the sign of a zero.
    Chain(Vec<Term>),
}

/// The number of a sum's terms.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Count {
    Fixed(usize),
    Extent(ExprId),
}

impl Vectoriser<'_, '_> {
    /// If `id` is a product with one factor that is the same for all lanes, that weight and the other factor.
    pub fn weighted(&self, id: ExprId) -> Option<(ExprId, ExprId)> {
        let (Op::Binary(BinaryOp::Mul), &[a, b]) = (self.exprs[id].op, &self.exprs[id].args[..]) else { return None };
        (self.varies(a) != self.varies(b)).then(|| if self.varies(a) { (b, a) } else { (a, b) })
    }
}

impl Term {
    /// With at most so many `levels` of sums.
    pub fn of(vectoriser: &Vectoriser, id: ExprId, levels: usize) -> Option<Term> {
        let mut rows_left = MAX_ROWS;
        Self::parse(vectoriser, id, levels, &mut rows_left)
    }

    fn parse(vectoriser: &Vectoriser, mut id: ExprId, levels: usize, rows_left: &mut usize) -> Option<Term> {
        let (lowering, exprs, mut conditions) = (vectoriser.lowering, vectoriser.exprs, vec![]);
        (vectoriser.is_pending(id) && lowering.prim_of(id) == Prim::F32).then_some(())?;
        while let (Op::Select, &[condition, taken, otherwise]) = (exprs[id].op, &exprs[id].args[..]) {
            let is_simple = match vectoriser.varies(condition) {
                true => exprs.is_zero(otherwise) && vectoriser.interval(condition).is_some(),
                false => exprs.is_zero(otherwise) || !(vectoriser.varies(otherwise) || exprs.is_uniform(otherwise)),
            };
            (is_simple && vectoriser.varies(taken)).then_some(())?;
            conditions.push((condition, otherwise));
            id = taken;
        }
        let (weight, id) = vectoriser.weighted(id).map_or((None, id), |(weight, rest)| (Some(weight), rest));
        let mut part = |id| Self::parse(vectoriser, id, levels.checked_sub(1)?, rows_left);
        let operand = match (exprs[id].op, &exprs[id].args[..]) {
            _ if vectoriser.is_kept(id) => return None,
            (Op::Read(value), _) if lowering.dtype(value) == DType::F32 && !lowering.is_list(value) => {
                *rows_left = rows_left.checked_sub(1)?;
                Operand::Row(id, adjoining_dim(exprs, id, vectoriser.lane)?)
            }
            (Op::Reduce(Reduction::Sum), &[axis, body]) if !vectoriser.is_bound(axis) => {
                Operand::Loop(axis, Box::new(part(body)?))
            }
            (Op::Binary(BinaryOp::Add), _) => Operand::Chain(addends(exprs, id).map(part).collect::<Option<_>>()?),
            _ if weight.is_some() => Operand::Chain(vec![part(id)?]),
            _ => return None,
        };
        Some(Term { conditions, weight, operand })
    }

    /// The terms of each level of sums, from the rows outwards, if all the sums of a level have as many.
    pub fn counts(&self, exprs: &Exprs) -> Option<Vec<Count>> {
        let terms = self.parts();
        let count = match self.operand {
            Operand::Row(..) => return Some(vec![]),
            Operand::Loop(axis, _) => Count::Extent(exprs.extent(axis)),
            Operand::Chain(_) => Count::Fixed(terms.len()),
        };
        let inner = terms[0].counts(exprs)?;
        let are_alike = terms[1..].iter().all(|term| term.counts(exprs).as_ref() == Some(&inner));
        are_alike.then(|| [inner, vec![count]].concat())
    }

    fn parts(&self) -> &[Term] {
        match &self.operand {
            Operand::Row(..) => &[],
            Operand::Loop(_, term) => std::slice::from_ref(term),
            Operand::Chain(terms) => terms,
        }
    }

    /// This term, which is on `level`, and those within it, each with its own.
    pub fn all(&self, level: usize) -> Vec<(&Term, usize)> {
        [(self, level)].into_iter().chain(self.parts().iter().flat_map(|term| term.all(level - 1))).collect()
    }
}

/// Of `0 + a + b + ..`, or of the same without the zero.
fn addends(exprs: &Exprs, mut id: ExprId) -> impl Iterator<Item = ExprId> {
    let mut all = vec![];
    while let (Op::Binary(BinaryOp::Add), &[rest, last]) = (exprs[id].op, &exprs[id].args[..]) {
        all.push(last);
        id = rest;
    }
    all.extend((!exprs.is_zero(id)).then_some(id));
    all.into_iter().rev()
}
