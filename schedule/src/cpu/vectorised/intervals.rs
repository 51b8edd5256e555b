//! Conditions that hold on an interval of the lane, such as a stencil's `0 <= x + j && x + j < W`. Where one holds at
//! both ends of some vectors, it needs no test within them.

use super::step::VectorStep;
use super::vectoriser::Vectoriser;
use super::widened::Widened;
use crate::loops::{IntoVal, Val};
use gatherfuse_ir::index::step_along;
use gatherfuse_ir::{BinaryOp, ExprId, Op, Type};

impl<'b> Vectoriser<'_, 'b> {
    /// If `id` is such a condition, the integers in it that vary, each with its step of 1 or -1.
    pub fn interval(&self, id: ExprId) -> Option<Vec<(ExprId, i64)>> {
        let exprs = self.exprs;
        let moving_side = |part: ExprId| match (exprs[part].op, &exprs[part].args[..]) {
            (Op::Binary(BinaryOp::Lt | BinaryOp::Le), &[a, b])
                if exprs[a].ty == Type::Int && self.varies(a) != self.varies(b) =>
            {
                let side = if self.varies(a) { a } else { b };
                Some((side, step_along(exprs, side, self.lane).filter(|step| matches!(step, 1 | -1))?))
            }
            _ => None,
        };
        let parts = Some(id).filter(|&id| exprs[id].ty == Type::Bool).map(|id| exprs.conjuncts(id))?;
        // A mask that is in an array costs less.
        let is_settled = |part| exprs[part].ty != Type::Bool || self.is_kept(part);
        self.outermost(&[id], is_settled).into_iter().all(|part| exprs[part].ty != Type::Bool).then_some(())?;
        parts.into_iter().filter(|&part| self.varies(part)).map(moving_side).collect()
    }

    /// `id` where the lane is at `position`, as a scalar.
    pub fn value_at(&self, id: ExprId, position: Val<'b>) -> Val<'b> {
        self.lowering.scoped(|| {
            self.lowering.bind_as_defined(self.lane, position);
            self.lowering.value(id)
        })
    }

    /// Whether the [interval](Self::interval) `id` has all positions from `first` to `last`, and no integer wraps there.
    pub fn covers(&self, id: ExprId, first: Val<'b>, last: Val<'b>) -> Val<'b> {
        let (exprs, mut tests) = (self.exprs, vec![]);
        let (bounds, others): (Vec<_>, Vec<_>) = exprs.conjuncts(id).into_iter().partition(|&part| self.varies(part));
        for (bound, (side, step)) in bounds.into_iter().zip(self.interval(id).expect("an interval")) {
            let (low, high) = if step > 0 { (first, last) } else { (last, first) };
            let is_monotone = self.value_at(side, low).le(self.value_at(side, high));
            tests.retain(|test: &Val| test.var != is_monotone.var);
            tests.extend([is_monotone, self.value_at(bound, if exprs[bound].args[0] == side { high } else { low })]);
        }
        self.lowering.b.all(self.lowering.values(&others).into_iter().chain(tests))
    }
}

impl<'b> VectorStep<'_, 'b> {
    /// The mask of the [interval](Vectoriser::interval) `id`.
    pub fn interval_mask(&self, id: ExprId) -> Val<'b> {
        let (b, vectoriser, registers) = (self.lowering.b, self.vectoriser, self.registers);
        let last = vectoriser.tile.end - 1;
        let is_covered = vectoriser.covers(id, self.first, (self.first + (registers.width() - 1)).min(last));
        let mask = b.cell((-1).like(b.zero(registers.floats().condition())));
        let lane_by_lane =
            || registers.vector(&Widened::Scalarised(self.for_each_lane(&[], || self.lowering.value(id))));
        b.when_unhoisted(!is_covered, || self.apart(|| mask.set(self.through_floats(id).unwrap_or_else(lane_by_lane))));
        mask.get()
    }
}
