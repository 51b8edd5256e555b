//! Works out where each lane's element lies in a tensor, and whether it does, for an array to keep.
//!
//! Vectors have no 64-bit integers to speak of. So indices are first tried as `f32`s, which is exact while every step
//! stays small, and go lane by lane where one does not.

use std::collections::HashMap;

use super::arrays::TileArray;
use super::step::VectorStep;
use super::widened::Widened;
use crate::loops::{IntoVal, VECTOR_BYTES, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{BinaryOp, ExprId, Op, Prim, UnaryOp};

/// Below this size an `f32` counts exactly, and once [`BIAS`] is added its bits count too.
const SMALL: f64 = (1 << 22) as f64;
const BIAS: f32 = (3 << 22) as f32;

/// What decides an element's offset, and whether there is one.
pub(super) struct Placement<'b> {
    /// Each index, with the size and the stride of its axis.
    pub axes: Vec<(ExprId, Val<'b>, Val<'b>)>,
    /// Further conditions.
    pub guards: Vec<ExprId>,
    /// The offset of the first element.
    pub origin: Val<'b>,
}

/// Whether there is an element, and its offset or else 0.
pub(super) type Location<'b> = (Val<'b>, Val<'b>);

/// The arrays that keep a [`Placement`].
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    /// 0 for a lane that is out of range.
    pub bytes: TileArray,
    pub is_inside: TileArray,
}

impl<'b> Placement<'b> {
    pub fn roots(&self) -> Vec<ExprId> {
        self.axes.iter().map(|&(index, ..)| index).chain(self.guards.clone()).collect()
    }

    /// At the current positions.
    pub fn locate(&self, lowering: &Lowering<'b>) -> Location<'b> {
        let start = (lowering.b.all(lowering.values(&self.guards)), self.origin);
        let (is_inside, offset) = self.axes.iter().fold(start, |(is_inside, offset), &(index, size, stride)| {
            (is_inside & lowering.value(index).within(0, size), offset + lowering.value(index) * stride)
        });
        (is_inside, is_inside.select(offset, 0))
    }
}

impl<'b> VectorStep<'_, 'b> {
    pub fn save_offsets(&self, all: &[(Placement<'b>, Offsets)]) {
        let b = self.lowering.b;
        let lane_by_lane = || {
            for (placement, offsets) in all {
                let lanes = self.for_each_lane(&placement.roots(), || placement.locate(self.lowering));
                let (inside, bytes) = lanes.into_iter().unzip();
                self.save(offsets.bytes, &Widened::Scalarised(bytes));
                self.save(offsets.is_inside, &Widened::Scalarised(inside));
            }
        };
        if self.registers.prim != Prim::F32 || all.is_empty() {
            return lane_by_lane();
        }
        let mut floats = Floats { current: self, known: HashMap::new(), is_exact: None };
        let located: Vec<_> = all.iter().map(|(placement, _)| floats.locate(placement)).collect();
        let is_near = |placement: &Placement<'b>| {
            let span = placement.axes.iter().fold(placement.origin, |sum, &(_, size, stride)| sum + size * stride);
            b.all(placement.axes.iter().map(|&(.., stride)| stride.ge(0))) & span.le(i64::from(i32::MAX))
        };
        let is_large = floats.is_exact.map_or(b.boolean(false), |is_exact| (!is_exact).any());
        let in_vectors = || {
            for ((_, offsets), (is_inside, bytes)) in all.iter().zip(located) {
                for (half, wide) in (0..).zip(bytes.interleave(b.zero(bytes.ty()))) {
                    self.save_vector(
                        TileArray { offset: offsets.bytes.offset + half * VECTOR_BYTES, ..offsets.bytes },
                        wide,
                    );
                }
                self.save_vector(offsets.is_inside, is_inside);
            }
        };
        let are_near = b.all(all.iter().map(|(placement, _)| is_near(placement)));
        b.branch(are_near & !is_large, in_vectors, || self.apart(|| b.without_hoisting(lane_by_lane)));
    }
}

/// Integers as vectors of `f32`.
struct Floats<'s, 'a, 'b> {
    current: &'s VectorStep<'a, 'b>,
    known: HashMap<ExprId, Val<'b>>,
    /// The mask of the lanes in which every step so far was small.
    is_exact: Option<Val<'b>>,
}

impl<'b> Floats<'_, '_, 'b> {
    /// The mask of the lanes that are in range, and their offsets as `i32`s.
    fn locate(&mut self, placement: &Placement<'b>) -> (Val<'b>, Val<'b>) {
        let (floats, lowering) = (self.current.registers.floats(), self.current.lowering);
        let mut conditions: Vec<_> = placement.guards.iter().map(|&guard| self.value(guard)).collect();
        // The integers wrap, so all that the lanes share can be added apart.
        let (mut shared, mut bytes) = (placement.origin, None);
        for &(index, size, stride) in &placement.axes {
            let (base, step) = self.split(index);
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

    /// An index as a base and a small constant. Neighbouring taps share the work on their base.
    fn split(&self, index: ExprId) -> (ExprId, i64) {
        let (vectoriser, exprs) = (self.current.vectoriser, self.current.vectoriser.exprs);
        if let (Op::Binary(BinaryOp::Add), &[base, step]) = (exprs[index].op, exprs[index].args.as_slice())
            && let Some(step) = exprs.as_const(step).filter(|step| step.to_f64().abs() < SMALL)
            && vectoriser.array_of(index).is_none()
        {
            return (base, step.to_i64());
        }
        (index, 0)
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
            (Op::Binary(BinaryOp::Add), &[a, b]) if is_open && exprs.is_zero(b) => self.value(a),
            (Op::Binary(op), &[a, b])
                if is_open && !exprs[a].ty.is_float() && !matches!(op, BinaryOp::Div | BinaryOp::Rem) =>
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
