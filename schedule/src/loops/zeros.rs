//! Drops the steps that sums and guarded gradients repeat, where they provably change no bit.
//!
//! A sum starts from 0, which turns a first term of -0 into +0 and does nothing else. A gradient is masked at each step
//! of its chain, by the same condition.

use super::{Operation, Val, Var};
use gatherfuse_ir::BinaryOp;

/// How far definitions are followed.
const MAX_DEPTH: usize = 8;

impl<'b> Val<'b> {
    fn other(self, var: Var) -> Self {
        Val { var, ..self }
    }

    fn is_positive_zero(self) -> bool {
        self.builder.constant_of(self.var).is_some_and(|value| value.to_bits() == 0)
    }

    /// This vector where `mask` holds, and zero elsewhere.
    pub fn masked(self, mask: Self) -> Self {
        if self.is_zero_outside(mask, 0) {
            return self;
        }
        let result = (self.reinterpret(mask.ty().prim) & mask).reinterpret(self.ty().prim);
        self.builder.note_masked(result.var, [self.var, mask.var]);
        result
    }

    fn is_zero_outside(self, mask: Self, depth: usize) -> bool {
        let holds = |var| depth < MAX_DEPTH && self.other(var).is_zero_outside(mask, depth + 1);
        match self.builder.definition(self.var) {
            _ if self.is_positive_zero() => true,
            Some(Operation::Binary(BinaryOp::Add, a, b)) => holds(a) && holds(b),
            _ => self.builder.masked(self.var).is_some_and(|[_, earlier]| earlier == mask.var),
        }
    }

    /// A sum is -0 only if both its terms are.
    fn is_never_negative_zero(self, depth: usize) -> bool {
        let holds = |var| depth < MAX_DEPTH && self.other(var).is_never_negative_zero(depth + 1);
        match self.builder.definition(self.var) {
            _ if self.is_positive_zero() => true,
            Some(Operation::Binary(BinaryOp::Add, a, b)) => holds(a) || holds(b),
            Some(Operation::Select(_, a, b)) => holds(a) && holds(b),
            _ => self.builder.masked(self.var).is_some_and(|[vector, _]| holds(vector)),
        }
    }

    /// This float plus `other`, if that is one of the two.
    pub(super) fn sum_with_zero(self, other: Self) -> Option<Self> {
        let pairs = [(self, other), (other, self)].into_iter();
        pairs
            .filter(|(zero, term)| zero.is_positive_zero() && term.is_never_negative_zero(0))
            .map(|(_, term)| term)
            .next()
    }
}
