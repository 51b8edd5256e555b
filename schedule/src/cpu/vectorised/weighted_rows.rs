//! Hands a block's sum of `weight[k] * row[k]` to the routine for it, where both lie evenly in memory.

use std::ops::Range;

use super::step::{VectorStep, Version};
use super::vectoriser::Vectoriser;
use crate::loops::Val;
use gatherfuse_ir::{DType, ExprId, Op, Prim, Reduction};
use gatherfuse_routines::{Routine, Rows};

/// The fewest steps that repay a call.
const MIN_STEPS: i64 = 32;

pub(super) struct WeightedRows<'b> {
    /// The address at step 0, and the bytes of a step.
    weights: [Val<'b>; 2],
    rows: [Val<'b>; 2],
    /// Whether all are in range, and so many.
    pub applies: Val<'b>,
}

impl<'b> WeightedRows<'b> {
    /// Of the reduction `id`, for the block of lanes from `first`. Its tensors' lanes are known to adjoin.
    pub fn of(vectoriser: &Vectoriser<'_, 'b>, id: ExprId, first: Val<'b>, steps: Val<'b>) -> Option<Self> {
        let (lowering, exprs, b) = (vectoriser.lowering, vectoriser.exprs, vectoriser.lowering.b);
        let (Reduction::Sum, axis, body) = exprs.as_reduction(id)? else { return None };
        let (weight, row) = vectoriser.weighted(body)?;
        (b.has_routines() && vectoriser.registers.prim == Prim::F32).then_some(())?;
        // The tensor of a read that the axis indexes plainly, and so within its range.
        let tensor = |read: ExprId| {
            let Op::Read(value) = exprs[read].op else { return None };
            let mut moved = exprs[read].args.iter().enumerate().filter(|&(_, &index)| exprs.depends_on(index, axis));
            let is_plain = moved.all(|(dim, &index)| index == axis && lowering.is_always_in_range(value, dim, index));
            (is_plain && lowering.dtype(value) == DType::F32 && !lowering.is_list(value)).then_some(value)
        };
        let (weights, panel) = (tensor(weight)?, vectoriser.panel_of(row));
        (panel.is_some() || (tensor(row).is_some() && !vectoriser.is_kept(row))).then_some(())?;
        let at = |step| {
            lowering.scoped(|| {
                lowering.bind_as_defined(axis, b.int(step));
                let index = &exprs[weight].args;
                let (row, is_inside) = match &panel {
                    Some(panel) => (panel.address(vectoriser, first), b.boolean(true)),
                    None => {
                        let row = VectorStep::new(vectoriser, first, &Version::Fast(vec![])).row(row)?;
                        row.is_always_covered.then(|| (row.address_from(first * Prim::F32.bytes()), row.is_inside))?
                    }
                };
                let address = lowering.tensor(weights).element(&lowering.values(index));
                Some((address, row, is_inside & lowering.in_range(weights, index)))
            })
        };
        let ((weights, rows, is_inside), next) = (at(0)?, at(1)?);
        let applies = is_inside & steps.ge(MIN_STEPS);
        Some(WeightedRows { weights: [weights, next.0 - weights], rows: [rows, next.1 - rows], applies })
    }

    /// Adds the terms of some `steps` to the sums at an address.
    pub fn add(&self, vectoriser: &Vectoriser<'_, 'b>, steps: Range<Val<'b>>, sums: Val<'b>) {
        let [weights, first] = [self.weights, self.rows].map(|[start, stride]| start + steps.start * stride);
        let (steps, stride, weight_stride) = (steps.end - steps.start, self.rows[1], self.weights[1]);
        vectoriser.lowering.b.call(Routine::SumRows, Rows { sums, steps, first, stride, weights, weight_stride });
    }
}
