//! Integers in vectors.
//!
//! Vectors have no 64-bit integers to speak of. So integers are first tried as `f32`s, which is exact while every step
//! stays small, and go lane by lane where one does not.

use std::collections::HashMap;

use super::offsets::Placement;
use super::step::VectorStep;
use super::walk::base_and_step;
use super::widened::Widened;
use crate::loops::{IntoVal, Val};
use gatherfuse_ir::{BinaryOp, ExprId, Op, Prim, Type, UnaryOp};

/// Below this size an `f32` counts exactly, and once [`BIAS`] is added its bits count too.
const SMALL: f64 = (1 << 22) as f64;
const BIAS: f32 = (3 << 22) as f32;

impl<'b> VectorStep<'_, 'b> {
    /// `id`, if it compares integers or converts one, and vectors can compute those.
    pub fn through_floats(&self, id: ExprId) -> Option<Val<'b>> {
        let (exprs, b) = (self.vectoriser.exprs, self.lowering.b);
        let is_on_integers = |id: ExprId| exprs[id].args.iter().all(|&arg| exprs[arg].ty == Type::Int);
        match exprs[id].op {
            Op::Cast if is_on_integers(id) && exprs[id].ty.is_float() => {
                let mut floats = Floats::of(self, &exprs[id].args)?;
                // An integer has no -0.
                let value = floats.value(exprs[id].args[0]) + 0.0;
                Some(floats.or_exactly(id, b.boolean(true), || value))
            }
            Op::Binary(_) if exprs[id].ty == Type::Bool => {
                let mut parts = exprs.conjuncts(id);
                parts.retain(|&part| self.vectoriser.varies(part));
                (!parts.iter().any(|&part| self.vectoriser.is_kept(part) || self.knows(part))).then_some(())?;
                parts
                    .iter()
                    .all(|&part| matches!(exprs[part].op, Op::Binary(_)) && is_on_integers(part))
                    .then_some(())?;
                let mut floats =
                    Floats::of(self, &Vec::from_iter(parts.iter().flat_map(|&part| exprs[part].args.clone())))?;
                let mask = floats.value(id);
                Some(floats.or_exactly(id, b.boolean(true), || mask))
            }
            _ => None,
        }
    }

    /// Runs `body`, which fills the block for integers that are not small.
    pub fn with_large_integers(&self, body: impl FnOnce()) {
        let outer = self.has_large_integers.replace(true);
        self.apart(|| self.lowering.b.without_hoisting(body));
        self.has_large_integers.set(outer);
    }
}

/// Integers as vectors of `f32`.
pub(super) struct Floats<'s, 'a, 'b> {
    current: &'s VectorStep<'a, 'b>,
    known: HashMap<ExprId, Val<'b>>,
    /// The mask of the lanes in which every step so far was small.
    is_exact: Option<Val<'b>>,
}

impl<'s, 'a, 'b> Floats<'s, 'a, 'b> {
    pub fn new(current: &'s VectorStep<'a, 'b>) -> Self {
        Floats { current, known: HashMap::new(), is_exact: None }
    }

    /// The same, only if these `integers` need no work lane by lane.
    pub fn of(current: &'s VectorStep<'a, 'b>, integers: &[ExprId]) -> Option<Self> {
        let (vectoriser, exprs) = (current.vectoriser, current.vectoriser.exprs);
        let is_arithmetic = |id: ExprId| match exprs[id].op {
            Op::Binary(op) => op != BinaryOp::Div && !op.is_on_integers(),
            op => matches!(op, Op::Unary(_) | Op::Select),
        };
        let is_leaf = |id: ExprId| exprs[id].ty != Type::Int || vectoriser.is_kept(id) || !is_arithmetic(id);
        let is_in_vectors = |id: ExprId| match exprs[id].op {
            _ if exprs[id].ty != Type::Int || id == vectoriser.lane => true,
            Op::Cast => !vectoriser.is_kept(id) && current.lowering.prim_of(exprs[id].args[0]) == Prim::F32,
            _ => false,
        };
        let suits = current.registers.prim == Prim::F32 && !current.has_large_integers.get();
        (suits && vectoriser.outermost(integers, is_leaf).into_iter().all(is_in_vectors)).then(|| Floats::new(current))
    }

    /// Whether every step so far was small in every lane.
    pub fn are_exact(&self) -> Val<'b> {
        self.is_exact.map_or(self.current.lowering.b.boolean(true), Val::all)
    }

    /// The vector of `id`: from `fast` where that `is_usable` and the floats are exact, and else lane by lane.
    pub fn or_exactly(&self, id: ExprId, is_usable: Val<'b>, fast: impl FnOnce() -> Val<'b>) -> Val<'b> {
        let (current, b) = (self.current, self.current.lowering.b);
        let ty = current.registers.ty(current.lowering.prim_of(id)).expect("a type that vectors hold");
        let result = b.cell(b.zero(ty));
        let exactly = || result.set(current.registers.vector(&current.lane_by_lane(id)));
        b.branch(is_usable & self.are_exact(), || result.set(fast()), || current.with_large_integers(exactly));
        result.get()
    }

    /// The mask of the lanes that are in range, and their offsets as `i32`s.
    pub fn locate(&mut self, placement: &Placement<'b>) -> (Val<'b>, Val<'b>) {
        let (floats, lowering) = (self.current.registers.floats(), self.current.lowering);
        let mut conditions: Vec<_> = placement.guards.iter().map(|&guard| self.value(guard)).collect();
        // The integers wrap, so all that the lanes share can be added apart.
        let (mut shared, mut bytes) = (placement.origin, None);
        for &(index, size, stride) in &placement.axes {
            // Neighbouring taps share the work on their base.
            let is_open = |id| self.current.vectoriser.array_of(id).is_none();
            let (base, step) = base_and_step(&lowering.graph.exprs, index, SMALL as i64 - 1, &is_open);
            let (at, size) = (self.value(base), size - step);
            conditions.push(at.within(-step, size.cast(Prim::F32).splat(floats)));
            let own = (at + f64::from(BIAS)).reinterpret(Prim::I32) * stride.cast(Prim::I32).splat(floats.condition());
            bytes = Some(bytes.map_or(own, |bytes| bytes + own));
            shared = shared + stride * lowering.b.int(step - i64::from(BIAS.to_bits()));
        }
        let shared = shared.cast(Prim::I32).splat(floats.condition());
        let bytes = bytes.map_or(shared, |bytes| bytes + shared);
        let is_inside = conditions.into_iter().reduce(|a, b| a & b).unwrap_or_else(|| (-1).like(bytes));
        (is_inside, bytes & is_inside)
    }

    /// An integer, or the mask of a condition.
    fn value(&mut self, id: ExprId) -> Val<'b> {
        if let Some(&known) = self.known.get(&id) {
            return known;
        }
        let (current, lowering) = (self.current, self.current.lowering);
        let (expr, exprs) = (&lowering.graph.exprs[id], &lowering.graph.exprs);
        let is_open = current.vectoriser.varies(id) && !current.vectoriser.is_kept(id);
        let value = match (expr.op, expr.args.as_slice()) {
            (Op::Select, &[condition, a, b]) if is_open => self.value(condition).select(self.value(a), self.value(b)),
            (Op::Unary(op @ (UnaryOp::Neg | UnaryOp::Abs)), &[x]) if is_open => self.value(x).unary(op),
            _ if id == current.vectoriser.lane => {
                let (floats, last) = (current.registers.floats(), current.vectoriser.tile.end - 1);
                let steps = current.registers.each(|lane| lowering.b.int(lane).cast(Prim::F32));
                let [first, last] = [current.first, last].map(|at| at.cast(Prim::F32).splat(floats));
                let positions = self.watched(first + current.registers.vector(&steps));
                positions.lt(last).select(positions, last)
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) if is_open && exprs.is_zero(b) => self.value(a),
            (Op::Binary(op), &[a, b])
                if is_open && !exprs[a].ty.is_float() && op != BinaryOp::Div && !op.is_on_integers() =>
            {
                let result = self.value(a).binary(op, self.value(b));
                if matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) { self.watched(result) } else { result }
            }
            _ if lowering.prim_of(id) == Prim::Bool => current.vector(id),
            (Op::Cast, &[float]) if is_open && lowering.prim_of(float) == Prim::F32 => {
                let x = current.vector(float);
                self.watched(match exprs[float].op {
                    Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round) => x,
                    _ => x.lt(0).select(x.unary(UnaryOp::Ceil), x.unary(UnaryOp::Floor)),
                })
            }
            _ => {
                let floats = current.registers.vector(&match current.value(id) {
                    Widened::Uniform(all) => Widened::Uniform(all.cast(Prim::F32)),
                    lanes => current.registers.each(|at| current.registers.lane(&lanes, at).cast(Prim::F32)),
                });
                let is_small = exprs.as_const(id).is_some_and(|value| value.to_f64().abs() < SMALL);
                if is_small { floats } else { self.watched(floats) }
            }
        };
        self.known.insert(id, value);
        value
    }

    fn watched(&mut self, value: Val<'b>) -> Val<'b> {
        let is_small = (value * value).lt(SMALL * SMALL);
        self.is_exact = Some(self.is_exact.map_or(is_small, |is_exact| is_exact & is_small));
        value
    }
}
