//! Culling: at each step of a loop around a tile, its body is first evaluated on [intervals](super::bounds). A part of
//! the tile where that proves a constant, or a term that changes no result, is not computed. No bit changes.
//!
//! ```text
//! best[n] = argmax(m => iou(gt[m], anchors[n]))     =>     bound the anchors of each part of the tile
//!                                                          for m { for the parts where iou may exceed 0 { .. } }
//! ```
//!
//! A tile has a part for each lane of a vector, so one evaluation serves them all. What the loop does not move is in
//! arrays, the *leaves*, whose bounds are found before it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::arrays::TileArray;
use super::blocked::BLOCK_VECTORS;
use super::bounds::{Bounds, Hull, are_identical, has_unary};
use super::vectoriser::Vectoriser;
use super::walk::outermost;
use super::widened::{Registers, Widened};
use crate::loops::{Cell, IntoVal, VECTOR_BYTES, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{BinaryOp, Expr, ExprId, Op, Prim, Reduction};

/// The most leaves, and the most operations on intervals.
const MAX_LEAVES: usize = 16;
const MAX_OPERATIONS: usize = 64;
/// The fewest steps that repay bounding the leaves.
const MIN_STEPS: i64 = 8;
/// An operation on intervals takes about 5 on vectors. A step's test may cost an eighth of what it could save.
const TEST_COST: usize = 40;

/// What intervals can tell of an expression.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Knowledge {
    Nothing,
    Bounds,
    /// Its bounds may meet where those of the leaves do not, as it is clamped or chosen.
    Constant,
}

/// The parts of some bodies that intervals are computed for.
pub(super) struct Cullable {
    leaves: Vec<ExprId>,
    known: BTreeMap<ExprId, Knowledge>,
    /// The operations on vectors that culling saves.
    saved: usize,
}

impl Cullable {
    /// For a loop over `axes` around vectors along `lane`, if each of `bodies` can prove constant.
    pub fn of(
        (lowering, registers): (&Lowering, Registers),
        lane: ExprId,
        axes: &[ExprId],
        bodies: &[ExprId],
    ) -> Option<Cullable> {
        let exprs = &lowering.graph.exprs;
        let (varies, moves) = (|id| exprs.depends_on(id, lane), |id| axes.iter().any(|&it| exprs.depends_on(id, it)));
        let parts = Vec::from_iter(exprs.reachable(bodies.to_vec()).into_iter().filter(|&id| varies(id)));
        let mut known = BTreeMap::new();
        for &id in &parts {
            let is_in_vectors = |id| registers.ty(lowering.prim_of(id)).is_some();
            let of = |id: ExprId| match known.get(&id) {
                Some(&knowledge) => knowledge,
                None if is_in_vectors(id) => Knowledge::Constant,
                None => Knowledge::Nothing,
            };
            let knowledge = match lowering.prim_of(id) {
                _ if !is_in_vectors(id) => Knowledge::Nothing,
                _ if moves(id) => knowledge(lowering, id, &of, &varies),
                Prim::Bool => Knowledge::Constant,
                _ => Knowledge::Bounds,
            };
            known.insert(id, knowledge);
        }
        let is_bounded = |id| known.get(&id).is_some_and(|&knowledge| knowledge > Knowledge::Nothing);
        let leaves = outermost(exprs, bodies, is_bounded, |id| !moves(id));
        let mut reached = BTreeMap::new();
        let mut open = bodies.to_vec();
        while let Some(id) = open.pop() {
            if is_bounded(id) && moves(id) && reached.insert(id, known[&id]).is_none() {
                open.extend(&exprs[id].args);
            }
        }
        let saved = parts.iter().filter(|&&id| moves(id)).count();
        let is_constant = |id| reached.get(id) == Some(&Knowledge::Constant);
        // Intervals prove nothing without a leaf. Nor do they repay their cost if all leaves are conditions on positions,
        // as at a padding's borders: a vector skips the branches of those by itself.
        let is_border =
            |&id: &ExprId| lowering.prim_of(id) == Prim::Bool && lowering.graph.values_read([id]).is_empty();
        let is_small = leaves.len() <= MAX_LEAVES && reached.len() <= MAX_OPERATIONS;
        (bodies.iter().all(is_constant) && is_small && !leaves.iter().all(is_border)).then_some(Cullable {
            leaves,
            known: reached,
            saved,
        })
    }

    /// The same for the terms of reductions, each with its kind.
    pub fn of_terms(
        context: (&Lowering, Registers),
        lane: ExprId,
        axes: &[ExprId],
        terms: &[(Reduction, ExprId)],
    ) -> Option<Cullable> {
        let bodies = Vec::from_iter(terms.iter().map(|&term| deciding(context.0, term)));
        Cullable::of(context, lane, axes, &bodies).filter(|_| terms.iter().all(|term| term.0 != Reduction::Product))
    }

    pub fn saved(&self) -> usize {
        self.saved
    }
}

/// What tells whether a term counts: the term, or the condition that a sum counts.
fn deciding(lowering: &Lowering, (reduction, body): (Reduction, ExprId)) -> ExprId {
    match &lowering.graph.exprs[body] {
        Expr { op: Op::Cast, args, .. } if reduction == Reduction::Sum && lowering.prim_of(args[0]) == Prim::Bool => {
            args[0]
        }
        _ => body,
    }
}

/// Of an expression that the loop moves, given that of its operands. One that does not vary is a constant.
fn knowledge(
    lowering: &Lowering,
    id: ExprId,
    of: &dyn Fn(ExprId) -> Knowledge,
    varies: &dyn Fn(ExprId) -> bool,
) -> Knowledge {
    use Knowledge::{Bounds, Constant, Nothing};
    let Expr { op, args, .. } = &lowering.graph.exprs[id];
    let least = |ids: &[ExprId]| ids.iter().map(|&id| of(id)).fold(Constant, |a, b| if b < a { b } else { a });
    let is_constant = |id| of(id) == Constant;
    let constant_if = |holds| if holds { Constant } else { Bounds };
    let is_float = |id| lowering.prim_of(id).is_float();
    match (*op, args.as_slice()) {
        (Op::Select, &[condition, a, b]) if of(condition) > Nothing && (of(a) > Nothing || of(b) > Nothing) => {
            constant_if([a, b].into_iter().any(|branch| is_constant(branch) && (varies(condition) || varies(branch))))
        }
        (Op::Binary(BinaryOp::And | BinaryOp::Or), _) if args.iter().any(|&arg| of(arg) > Nothing) => {
            constant_if(args.iter().any(|&arg| is_constant(arg) && varies(arg)))
        }
        _ if least(args) == Nothing => Nothing,
        (Op::Binary(op), &[a, _]) if op.is_comparison() && is_float(a) => Constant,
        (Op::Binary(BinaryOp::Min | BinaryOp::Max), &[a, b]) if is_float(a) => {
            constant_if(is_constant(a) || is_constant(b))
        }
        // A zero absorbs the other operand.
        (Op::Binary(BinaryOp::Mul), _) => constant_if(args.iter().any(|&arg| is_constant(arg) && varies(arg))),
        (Op::Binary(BinaryOp::Div), &[a, b]) => constant_if(is_constant(a) && (varies(a) || is_constant(b))),
        (Op::Binary(BinaryOp::Add | BinaryOp::Sub) | Op::Narrow(_) | Op::Detach, _) => least(args),
        (Op::Unary(op), _) if has_unary(op) => least(args),
        (Op::Cast, _) if is_float(id) => least(args),
        _ => Nothing,
    }
}

/// The bounds of a tile's leaves, for the steps of one loop.
pub(super) struct Culling<'a, 'b> {
    vectoriser: &'a Vectoriser<'a, 'b>,
    cullable: &'a Cullable,
    /// Whether the tile and the loop are long enough.
    is_on: Val<'b>,
    part_length: Val<'b>,
    leaves: HashMap<ExprId, Bounds<'b>>,
}

impl<'a, 'b> Culling<'a, 'b> {
    /// Comes before a loop of so many `steps`, once its arrays are there.
    pub fn new(vectoriser: &'a Vectoriser<'a, 'b>, cullable: &'a Cullable, steps: Val<'b>) -> Self {
        let (width, tile) = (vectoriser.registers.width(), &vectoriser.tile);
        let vectors = (tile.end - tile.start).div_ceil(width);
        let is_on =
            steps.ge(MIN_STEPS) & (vectors * cullable.saved as i64).ge((TEST_COST * cullable.known.len()) as i64);
        // A blocked reduction within the body may fill its last block.
        let part_length = vectors.div_ceil(width * BLOCK_VECTORS) * (BLOCK_VECTORS * width);
        let mut culling = Culling { vectoriser, cullable, is_on, part_length, leaves: HashMap::new() };
        for &leaf in &cullable.leaves {
            let array = vectoriser.array_of(leaf).expect("what a loop does not move is in an array");
            culling.leaves.insert(leaf, culling.bound(array));
        }
        culling
    }

    fn bound(&self, array: TileArray) -> Bounds<'b> {
        let (vectoriser @ Vectoriser { registers, tile, .. }, b) = (self.vectoriser, self.vectoriser.lowering.b);
        let (width, ty) = (registers.width(), registers.ty(array.prim).expect("a leaf has vectors"));
        let load = |at| Hull::of(b.load_as(ty, ty.prim.dtype(), vectoriser.address(array, at), array.offset));
        let hulls = vectoriser.arrays.address + vectoriser.new_array(registers.prim).offset;
        let (types, bytes) = ([ty, ty, ty.condition()], 3 * VECTOR_BYTES);
        let bound_part = |part: Val<'b>| {
            // A part that lies past the tile takes its last vector.
            let start = tile.start + (part * self.part_length).min((tile.end - tile.start - 1) & -width);
            let cells = load(start).vectors().map(|vector| b.cell(vector));
            let take = |at| {
                let hull = Hull::from_vectors(cells.map(Cell::get)).join(load(at));
                cells.into_iter().zip(hull.vectors()).for_each(|(cell, vector)| cell.set(vector));
            };
            b.for_brief(b.int(width), take, || start..(start + self.part_length).min(tile.end));
            for (place, vector) in (0..).zip(cells.map(Cell::get)) {
                b.store(vector.ty().prim.dtype(), hulls + part * bytes, place * VECTOR_BYTES, vector);
            }
        };
        let result = types.map(|ty| b.cell(b.zero(ty)));
        b.when_unhoisted(self.is_on, || {
            b.for_brief(b.int(1), bound_part, || b.int(0)..b.int(width));
            let by_part = [0, 1, 2].map(|place| {
                let (ty, offset) = (types[place], place as i64 * VECTOR_BYTES);
                Val::transposed(
                    (0..width).map(|part| b.load_as(ty, ty.prim.dtype(), hulls, part * bytes + offset)).collect(),
                )
            });
            let lanes = (0..width as usize).map(|lane| Hull::from_vectors(by_part.each_ref().map(|it| it[lane])));
            let hull = lanes.reduce(Hull::join).expect("a vector has lanes");
            result.into_iter().zip(hull.vectors()).for_each(|(cell, vector)| cell.set(vector));
        });
        Hull::from_vectors(result.map(Cell::get)).bounds()
    }

    /// The bounds of `roots` at the current step.
    fn evaluate(&self, roots: &[ExprId]) -> Vec<Bounds<'b>> {
        let (Vectoriser { lowering, exprs, registers, .. }, mut all) = (self.vectoriser, self.leaves.clone());
        let like = |prim| lowering.b.zero(registers.ty(prim).expect("it has vectors"));
        for &id in self.cullable.known.keys() {
            let of = |id: ExprId| match all.get(&id) {
                Some(&bounds) => bounds,
                None if self.vectoriser.varies(id) => Bounds::unknown(like(lowering.prim_of(id))),
                None => Bounds::exact(registers.vector(&Widened::Uniform(lowering.value(id)))),
            };
            let bounds = match (exprs[id].op, exprs[id].args.as_slice()) {
                (Op::Select, &[condition, a, b]) => of(condition).select(of(a), of(b)),
                (Op::Binary(BinaryOp::Mul), &[a, b]) if a == b => of(a).square(),
                (Op::Binary(op), &[a, b]) => of(a).binary(op, of(b)),
                (Op::Unary(op), &[x]) => of(x).unary(op),
                (Op::Narrow(element), &[x]) => of(x).narrowed(lowering.stored_as(element)),
                (Op::Cast, &[x]) if lowering.prim_of(x) == Prim::Bool => {
                    let [one, zero] = [1.0, 0.0].map(|value| Bounds::exact(value.like(like(registers.prim))));
                    of(x).select(one, zero)
                }
                (_, args) => of(args[0]),
            };
            all.insert(id, bounds);
        }
        roots.iter().map(|root| all[root]).collect()
    }

    /// Runs `body` on the run of parts from the first that is not idle to the last. `idle` gives the mask of those that are.
    fn for_busy(&self, idle: impl FnOnce() -> Val<'b>, body: impl FnOnce(&Vectoriser<'a, 'b>)) -> Range<Val<'b>> {
        let (b, tile, width) = (self.vectoriser.lowering.b, &self.vectoriser.tile, self.vectoriser.registers.width());
        let (start, end) = (b.cell(tile.start), b.cell(tile.end));
        b.when_unhoisted(self.is_on, || {
            b.note("cull the parts of the tile");
            let is_busy = !idle();
            end.set(tile.start);
            b.when_unhoisted(is_busy.any(), || {
                let chosen = |parts: &mut dyn Iterator<Item = i64>| {
                    parts.fold(b.int(0), |other, part| is_busy.extract(part).ne(0).select(b.int(part), other))
                };
                let (first, last) = (chosen(&mut (0..width).rev()), chosen(&mut (0..width)));
                start.set((tile.start + first * self.part_length).min(tile.end));
                end.set((tile.start + (last + 1) * self.part_length).min(tile.end));
            });
        });
        let range = start.get()..end.get();
        b.when(range.start.lt(range.end), || body(&self.vectoriser.within(range.clone())));
        range
    }

    /// What each lane of a reduction's result has reached at least, before there is a term.
    pub fn floor(&self, reduction: Reduction) -> Cell<'b> {
        let registers = self.vectoriser.registers;
        let ty = if reduction == Reduction::Any { registers.floats().condition() } else { registers.floats() };
        registers.b.cell(reduction.identity().like(registers.b.zero(ty)))
    }

    /// Runs `add` on the parts whose `terms` may change a result, given the `floors` of those. It raises the floors.
    pub fn for_terms(&self, terms: &[(Reduction, ExprId)], floors: &[Cell<'b>], add: impl FnOnce(&Vectoriser<'a, 'b>)) {
        let roots = Vec::from_iter(terms.iter().map(|&term| deciding(self.vectoriser.lowering, term)));
        let idle = || {
            let each = self.evaluate(&roots).into_iter().zip(terms).zip(floors);
            let each = each.map(|((bounds, &(reduction, _)), &floor)| is_idle(reduction, bounds, floor));
            each.reduce(|a, b| a & b).expect("there is a term")
        };
        self.for_busy(idle, add);
    }

    /// Runs `store` on the whole tile, in pieces. It is given the values of `bodies` where they are constant.
    pub fn for_elements(&self, bodies: &[ExprId], store: &dyn Fn(&Vectoriser<'a, 'b>, &[Val<'b>])) {
        let (vectoriser @ Vectoriser { lowering, registers, tile, .. }, b) =
            (self.vectoriser, self.vectoriser.lowering.b);
        let arrays = Vec::from_iter(bodies.iter().map(|&body| vectoriser.new_array(lowering.prim_of(body))));
        let idle = || {
            let each = self.evaluate(bodies).into_iter().zip(&arrays).map(|(bounds, array)| {
                let (is_constant, value) = bounds.constant();
                b.store(value.ty().prim.dtype(), vectoriser.arrays.address, array.offset, value);
                is_constant
            });
            each.reduce(|a, b| a & b).expect("there is a body")
        };
        let busy = self.for_busy(idle, |part| store(part, &[]));
        let fill = |part: Val<'b>| {
            let start = tile.start + part * self.part_length;
            b.when(start.lt(tile.end) & !start.within(busy.start, busy.end), || {
                let constants = arrays.iter().map(|&array| vectoriser.element(array, vectoriser.origin + part, 0));
                store(&vectoriser.within(start..(start + self.part_length).min(tile.end)), &Vec::from_iter(constants));
            })
        };
        b.when((busy.end - busy.start).lt(tile.end - tile.start), || b.repeat(b.int(registers.width()), fill));
    }
}

/// Where terms within `bounds` change no result that has reached `floor`.
fn is_idle<'b>(reduction: Reduction, bounds: Bounds<'b>, floor: Cell<'b>) -> Val<'b> {
    let (reached, (low, high)) = (floor.get(), bounds.ends());
    let (op, worst, best) = match (reduction, bounds) {
        (Reduction::Any, _) => {
            floor.set(reached | low);
            return reached | high;
        }
        (Reduction::Sum, Bounds::Condition(_, fails)) => return fails,
        // A sum starts from +0, and so is never -0.
        (Reduction::Sum, _) => return low.eq(0) & high.eq(0),
        (Reduction::Max | Reduction::ArgMax, _) => (BinaryOp::Max, low, high),
        _ => (BinaryOp::Min, high, low),
    };
    floor.set(worst.eq(worst).select(reached.binary(op, worst), reached));
    match reduction {
        Reduction::ArgMax => best.le(reached),
        Reduction::ArgMin => best.ge(reached),
        _ => are_identical(reached.binary(op, best), reached),
    }
}
