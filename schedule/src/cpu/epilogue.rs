//! Applies the rest of a gather's definition to one bin's sums: in their registers, or else lane by lane.

use std::collections::HashMap;

use super::lanes::Lanes;
use crate::loops::Val;
use crate::lower::Lowering;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{BinaryOp, ExprId, Op, UnaryOp};

pub(super) struct Epilogue<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub form: &'a TapForm,
    pub body: ExprId,
    pub lanes: Lanes<'b>,
}

impl<'b> Epilogue<'_, 'b> {
    /// If all that is left is to divide the sums by what the bins of an item share, that divisor.
    pub fn divisor(&self) -> Option<Val<'b>> {
        let (exprs, form) = (&self.lowering.graph.exprs, self.form);
        let is_shared = |id| exprs.free_axes(id).iter().all(|axis| form.rows.contains(axis));
        match (exprs[self.body].op, exprs[self.body].args.as_slice()) {
            _ if self.body == form.dense => Some(self.lanes.one()),
            (Op::Binary(BinaryOp::Div), &[sum, divisor]) if sum == form.dense && is_shared(divisor) => {
                Some(self.lowering.value(divisor))
            }
            _ => None,
        }
    }

    /// Leaves the result at `place`.
    pub fn apply(&self, sums: Vec<Val<'b>>, first_lane: Val<'b>, place: Val<'b>) {
        let (b, lanes, lowering) = (self.lanes.b, self.lanes, self.lowering);
        let in_registers =
            sums.iter().map(|&sum| self.lanewise(self.body, &mut HashMap::from([(self.form.dense, sum)])));
        if let Some(results) = in_registers.collect::<Option<Vec<_>>>() {
            return lanes.store(place, results);
        }
        lanes.store(place, sums);
        b.repeat(b.int(lanes.count), |lane| {
            let element = place + lane * lanes.prim.bytes();
            lowering.bind(self.form.lane, first_lane + lanes.position(lane));
            lowering.provide(self.form.dense, b.load(lanes.prim.dtype(), element, 0));
            b.store(lanes.prim.dtype(), element, 0, lowering.value(self.body));
        });
    }

    /// `id` for a whole register, if it is arithmetic on what is `known` and on values that all lanes share.
    fn lanewise(&self, id: ExprId, known: &mut HashMap<ExprId, Val<'b>>) -> Option<Val<'b>> {
        let exprs = &self.lowering.graph.exprs;
        if let Some(&value) = known.get(&id) {
            return Some(value);
        }
        let varies = |id| exprs.depends_on(id, self.form.lane);
        let value = match (exprs[id].op, exprs[id].args.as_slice()) {
            _ if !varies(id) => self.lowering.value(id).splat(self.lanes.ty()),
            (Op::Unary(op @ (UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sqrt)), &[x]) => self.lanewise(x, known)?.unary(op),
            (Op::Binary(op), &[a, b]) if !op.is_on_integers() => {
                self.lanewise(a, known)?.binary(op, self.lanewise(b, known)?)
            }
            (Op::Select, &[condition, a, b]) if !varies(condition) => {
                self.lowering.value(condition).select(self.lanewise(a, known)?, self.lanewise(b, known)?)
            }
            _ => return None,
        };
        known.insert(id, value);
        Some(value)
    }
}
