//! Loop partitioning: most of a row lies away from its borders, where conditions on positions have one value and
//! shifted reads are in range. That part, the *interior*, gets a loop that tests none of them.
//!
//! ```text
//! for j { (if 0 < j { x[j - 1] } else { 0 }) + x[j + 1] }     =>     the same at the ends;  between them, x[j - 1] + x[j + 1]
//! ```
//!
//! The value that a condition is expected to have is the one at the centre of large tensors. If a row has another, it
//! has no interior.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::step::{VectorStep, Version};
use super::vectoriser::Vectoriser;
use super::widened::Widened;
use crate::loops::Val;
use crate::plan::adjoining_dim;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{BinaryOp, Expr, ExprId, Op, UnaryOp};

/// The fewest tests for each vector, and the fewest vectors, that repay a loop of their own.
const MIN_TESTS: usize = 2;
const MIN_VECTORS: i64 = 4;
/// Beside more operations the tests cost little, and a second copy takes long to compile.
const MAX_OPERATIONS: usize = 128;

/// What is known of the part of a row that a loop takes.
#[derive(Clone, Copy, Default)]
pub(super) struct Partition<'a> {
    /// The reads whose lanes lie within their rows, unless their shifts are huge.
    pub in_range: &'a [ExprId],
    /// The conditions that hold in few rows, for which the others should prepare nothing.
    pub rare: &'a [ExprId],
}

#[derive(Default)]
struct Expectations {
    /// Conditions that are tested: each is the same for all lanes, or is in an array.
    tested: BTreeMap<ExprId, bool>,
    /// Those of the branches, which follow from them.
    branches: BTreeMap<ExprId, bool>,
    shifted: Vec<ExprId>,
}

impl Expectations {
    fn of(vectoriser: &Vectoriser, bodies: &[ExprId]) -> Option<Expectations> {
        let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
        let (mut all, mut open, mut operations) = (Expectations::default(), BTreeSet::from_iter(bodies.to_vec()), 0);
        while let Some(id) = open.pop_last() {
            let Expr { op, args, .. } = &exprs[id];
            match *op {
                _ if !vectoriser.is_pending(id) => continue,
                Op::Reduce(_) => {}
                Op::Select if let Some(holds) = all.expect(vectoriser, args[0]) => {
                    all.branches.insert(args[0], holds);
                    open.insert(args[if holds { 1 } else { 2 }]);
                }
                // What only some lanes read need not be in range.
                Op::Select => operations += vectoriser.pending(id).len(),
                Op::Read(value) if let Some(dim) = adjoining_dim(exprs, id, vectoriser.lane) => {
                    let is_in_vectors = vectoriser.registers.floats().can_load(lowering.dtype(value));
                    let is_shifted = args[dim] != vectoriser.lane && !lowering.is_list(value);
                    all.shifted.extend((is_in_vectors && is_shifted).then_some(id));
                }
                _ => open.extend(args),
            }
            operations += 1;
        }
        let masks = all.branches.keys().filter(|&&id| vectoriser.varies(id)).count();
        (masks + all.shifted.len() >= MIN_TESTS && operations <= MAX_OPERATIONS).then_some(all)
    }

    /// The value of `condition` in the interior, if positions alone decide it and it is cheap to test.
    fn expect(&mut self, vectoriser: &Vectoriser, condition: ExprId) -> Option<bool> {
        let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
        let (mut open, mut tested) = (BTreeSet::from([condition]), vec![]);
        while let Some(id) = open.pop_last() {
            match exprs[id].op {
                _ if !vectoriser.varies(id) || vectoriser.array_of(id).is_some() => tested.push(id),
                Op::Unary(UnaryOp::Not) | Op::Binary(BinaryOp::And | BinaryOp::Or) => open.extend(&exprs[id].args),
                _ => return None,
            }
        }
        let at_centre = |id| Some(Bindings::at_centre(lowering.graph, lowering.dtypes, id)?.is_true());
        let holds = at_centre(condition)?;
        self.tested.extend(tested.into_iter().filter_map(|id| Some((id, at_centre(id)?))));
        Some(holds)
    }
}

/// Of the rows of a tile.
pub(super) struct Interior<'b> {
    expected: Expectations,
    /// The whole vectors around the tile's middle whose masks are as expected.
    masked: Range<Val<'b>>,
}

impl<'b> Interior<'b> {
    /// Comes before the innermost loop over rows, once its arrays are there.
    pub fn of(vectoriser: &Vectoriser<'_, 'b>, bodies: &[ExprId]) -> Option<Self> {
        let expected = Expectations::of(vectoriser, bodies)?;
        let (b, tile, width) = (vectoriser.lowering.b, &vectoriser.tile, vectoriser.registers.width());
        let whole = tile.start..tile.start + ((tile.end - tile.start) & -width);
        let (start, end, middle) = (b.cell(whole.start), b.cell(whole.end), (whole.start + whole.end) / 2);
        let masks = Vec::from_iter(expected.tested.iter().filter(|&(&id, _)| vectoriser.varies(id)));
        let narrow = |first: Val<'b>| {
            let version = Version::Fast(vec![]);
            let current = VectorStep::new(vectoriser, first, &version);
            let suits =
                |&(&id, &holds): &(&ExprId, &bool)| if holds { current.vector(id) } else { !current.vector(id) };
            let suits = masks.iter().map(suits).reduce(|a, b| a & b).expect("there is a mask").all();
            start.update(|start| (suits | first.ge(middle)).select(start, first + width));
            end.update(|end| (suits | first.lt(middle)).select(end, end.min(first)));
        };
        if !masks.is_empty() {
            b.for_brief(b.int(width), narrow, || whole);
        }
        Some(Interior { masked: start.get()..end.get(), expected })
    }

    /// As [`Vectoriser::for_vectors`], for the current row.
    pub fn for_vectors(&self, vectoriser: &Vectoriser<'_, 'b>, body: impl Fn(&VectorStep<'_, 'b>)) {
        let (b, tile, inner) = (vectoriser.lowering.b, &vectoriser.tile, self.range(vectoriser));
        // One on options alone holds in every row, if it holds at all.
        let is_rare = |&(&id, &holds): &(&ExprId, &bool)| !holds && !vectoriser.exprs.is_uniform(id);
        let rare = Vec::from_iter(self.expected.branches.iter().filter(is_rare).map(|(&id, _)| id));
        let part = |range, in_range| {
            let mut part = vectoriser.within(range);
            part.partition = Partition { in_range, rare: &rare };
            part
        };
        let border = |side: Val<'b>| {
            let range = side.eq(0).select(tile.start, inner.end)..side.eq(0).select(inner.start, tile.end);
            b.when(range.start.lt(range.end), || part(range, &[]).for_vectors(&body));
        };
        b.when(inner.start.lt(inner.end), || {
            b.note("the interior of the row");
            part(inner.clone(), &self.expected.shifted).for_vectors(|current| {
                for (&id, &holds) in &self.expected.branches {
                    current.provide(id, Widened::Uniform(b.boolean(holds)));
                }
                body(current)
            })
        });
        b.for_brief(b.int(1), border, || b.int(0)..b.int(2));
    }

    /// Whole vectors of the current row, or none at the tile's end.
    fn range(&self, vectoriser: &Vectoriser<'_, 'b>) -> Range<Val<'b>> {
        let (lowering, tile, width) = (vectoriser.lowering, &vectoriser.tile, vectoriser.registers.width());
        let (version, Range { mut start, mut end }) = (Version::Fast(vec![]), self.masked.clone());
        // A shift so large that this wraps is found by each read.
        for &id in &self.expected.shifted {
            let row = VectorStep::new(vectoriser, tile.start, &version).row(id).expect("it is in vectors");
            (start, end) = (start.max(lowering.b.int(0) - row.shift), end.min(row.size - row.shift));
        }
        let (start, end) = (start.min(tile.end), end.max(tile.start));
        let [start, end] = [start + (width - 1), end].map(|at| tile.start + ((at - tile.start) & -width));
        let alike = self.expected.tested.iter().filter(|&(&id, _)| !vectoriser.varies(id));
        let holds = alike.map(|(&id, &holds)| if holds { lowering.value(id) } else { !lowering.value(id) });
        let exists = lowering.b.all(holds) & (end - start).ge(MIN_VECTORS * width);
        exists.select(start, tile.end)..exists.select(end, tile.end)
    }
}
