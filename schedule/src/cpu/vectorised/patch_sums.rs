//! Sees an expression as a weighted sum of a *patch*: two neighbours along each of some axes, at a place that a float
//! gives for each lane.
//!
//! ```text
//! if ok { (a * x[c, i, j] + b * x[c, i, j + 1]) + (d * x[c, i + 1, j] + e * x[c, i + 1, j + 1]) } else { fill }
//!     where i = y as i64, j = z as i64
//! ```

use super::vectoriser::Vectoriser;
use super::walk::base_and_step;
use gatherfuse_ir::{BinaryOp, DType, ExprId, Op, Prim};
use gatherfuse_routines::MAX_SHIFT;

const MAX_AXES: usize = 3;

pub(super) struct Patch {
    /// The read of its first element.
    pub corner: ExprId,
    /// From the tensor's last.
    pub axes: Vec<PatchAxis>,
}

pub(super) struct PatchSum {
    pub id: ExprId,
    pub patch: Patch,
    /// Of each element, in row-major order.
    pub weights: Vec<ExprId>,
    /// Whether they are summed along one axis after another, and not from left to right.
    pub is_nested: bool,
    /// Whether a zero is among them. Wherever it stands, it only keeps the sum from being -0.
    pub has_zero: bool,
    /// The condition around the sum, and the value where that fails.
    pub choice: Option<[ExprId; 2]>,
}

/// The patch starts at `position as i64 + shift`.
pub(super) struct PatchAxis {
    pub dim: usize,
    pub position: ExprId,
    pub shift: i64,
}

/// The additions of a sum, in postfix order.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Term,
    Add,
}

#[derive(Default)]
struct Parser {
    terms: Vec<(ExprId, ExprId)>,
    tokens: Vec<Token>,
    has_zero: bool,
}

impl PatchSum {
    pub fn of(vectoriser: &Vectoriser, id: ExprId) -> Option<PatchSum> {
        let (lowering, exprs, whole) = (vectoriser.lowering, vectoriser.exprs, uncast(vectoriser, id));
        (lowering.prim_of(id) == Prim::F32).then_some(())?;
        let (sum, choice) = match (exprs[whole].op, &exprs[whole].args[..]) {
            (Op::Select, &[condition, taken, otherwise]) if vectoriser.varies(condition) => {
                (taken, Some([condition, otherwise]))
            }
            _ => (whole, None),
        };
        let mut parser = Parser::default();
        parser.parse(vectoriser, sum)?;
        let Parser { terms, tokens, has_zero } = parser;

        let (weights, reads): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
        let patch = Patch::of(vectoriser, &reads)?;
        let nested = patch.axes.iter().fold(vec![Token::Term], |half, _| [&half[..], &half, &[Token::Add]].concat());
        let is_chain = tokens[1..].chunks(2).all(|pair| pair == [Token::Term, Token::Add]);
        let is_nested = tokens == nested;
        (is_nested || is_chain).then_some(PatchSum { id, patch, weights, is_nested, has_zero, choice })
    }
}

impl Patch {
    pub fn positions(&self) -> impl Iterator<Item = ExprId> {
        self.axes.iter().map(|axis| axis.position)
    }

    /// Whether `read` is a constant distance from it, and outside it along one of its axes.
    pub fn has_beside_it(&self, vectoriser: &Vectoriser, read: ExprId) -> bool {
        let pairs = || places(vectoriser, read).zip(places(vectoriser, self.corner));
        let is_outside =
            |axis: &PatchAxis| pairs().nth(axis.dim).is_some_and(|(own, first)| !(0..2).contains(&(own.1 - first.1)));
        vectoriser.exprs[read].op == vectoriser.exprs[self.corner].op
            && pairs().all(|(own, first)| own.0 == first.0)
            && self.axes.iter().any(is_outside)
    }

    /// The one that has just these `reads`, in row-major order.
    pub fn of(vectoriser: &Vectoriser, reads: &[ExprId]) -> Option<Patch> {
        let (exprs, corner) = (vectoriser.exprs, &vectoriser.exprs[reads[0]]);
        let axes = PatchAxis::all(vectoriser, &Vec::from_iter(reads.iter().map(|&read| &exprs[read].args[..])))?;
        // A loop along the last axis is better taken in [runs](super::runs).
        (axes[0].dim + 1 == corner.args.len() && reads.iter().all(|&read| exprs[read].op == corner.op))
            .then_some(Patch { corner: reads[0], axes })
    }
}

impl PatchAxis {
    /// Those of the patch whose elements have just these `indices`, in row-major order. The last comes first.
    pub fn all(vectoriser: &Vectoriser, indices: &[&[ExprId]]) -> Option<Vec<PatchAxis>> {
        let (exprs, corner) = (vectoriser.exprs, indices[0]);
        let dims = Vec::from_iter((0..corner.len()).rev().filter(|&dim| vectoriser.varies(corner[dim])));
        ((1..=MAX_AXES).contains(&dims.len()) && indices.len() == 1 << dims.len()).then_some(())?;
        let is_element = |(number, index): (usize, &&[ExprId])| {
            let step = |dim| dims.iter().position(|&other| other == dim).map_or(0, |axis| (number >> axis & 1) as i64);
            index.iter().zip(corner).enumerate().all(|(dim, (&own, &first))| {
                let (base, first) = place(vectoriser, first);
                place(vectoriser, own) == (base, first + step(dim))
            })
        };
        indices.iter().enumerate().all(is_element).then_some(())?;
        let axis = |dim: usize| {
            let (base, shift) = place(vectoriser, corner[dim]);
            let (Op::Cast, &[position]) = (exprs[base].op, &exprs[base].args[..]) else { return None };
            (vectoriser.lowering.prim_of(position) == Prim::F32).then_some(PatchAxis { dim, position, shift })
        };
        dims.into_iter().map(axis).collect()
    }
}

/// An index as a base and a constant.
pub(super) fn place(vectoriser: &Vectoriser, index: ExprId) -> (ExprId, i64) {
    base_and_step(vectoriser.exprs, index, MAX_SHIFT, &|_| true)
}

/// That of each index of a read.
pub(super) fn places(vectoriser: &Vectoriser, read: ExprId) -> impl Iterator<Item = (ExprId, i64)> {
    vectoriser.exprs[read].args.iter().map(|&index| place(vectoriser, index))
}

/// If `id` is the product of some factor and a read that could be an element of a patch, those two.
pub(super) fn weighted_element(vectoriser: &Vectoriser, id: ExprId) -> Option<(ExprId, ExprId)> {
    let (lowering, exprs, id) = (vectoriser.lowering, vectoriser.exprs, uncast(vectoriser, id));
    let (Op::Binary(BinaryOp::Mul), &[a, b]) = (exprs[id].op, &exprs[id].args[..]) else { return None };
    let is_element = |&(_, read): &(ExprId, ExprId)| {
        let Op::Read(value) = exprs[read].op else { return false };
        lowering.dtype(value) == DType::F32
            && !lowering.is_list(value)
            && places(vectoriser, read).any(|(base, _)| vectoriser.varies(base) && exprs[base].op == Op::Cast)
            && vectoriser.is_pending(read)
            && vectoriser.offsets_of(read).is_none()
    };
    [(a, uncast(vectoriser, b)), (b, uncast(vectoriser, a))].into_iter().find(is_element)
}

impl Parser {
    fn parse(&mut self, vectoriser: &Vectoriser, id: ExprId) -> Option<()> {
        let (exprs, id) = (vectoriser.exprs, uncast(vectoriser, id));
        (vectoriser.is_pending(id) && self.terms.len() < 1 << MAX_AXES).then_some(())?;
        match (exprs[id].op, &exprs[id].args[..]) {
            (Op::Binary(BinaryOp::Add), &[zero, rest])
                if exprs.as_const(zero).is_some_and(|zero| zero.to_f64().to_bits() == 0) =>
            {
                self.has_zero = true;
                self.parse(vectoriser, rest)?;
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) => {
                self.parse(vectoriser, a)?;
                self.parse(vectoriser, b)?;
                self.tokens.push(Token::Add);
            }
            _ => {
                self.terms.push(weighted_element(vectoriser, id)?);
                self.tokens.push(Token::Term);
            }
        }
        Some(())
    }
}

/// `id` without the casts that change nothing.
pub(super) fn uncast(vectoriser: &Vectoriser, mut id: ExprId) -> ExprId {
    let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
    while let (Op::Cast | Op::Detach, &[inner]) = (exprs[id].op, &exprs[id].args[..])
        && lowering.prim_of(inner) == lowering.prim_of(id)
    {
        id = inner;
    }
    id
}
