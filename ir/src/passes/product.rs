//! A nest of sums as one flat product: its axes, its guards, its weights, and the *dense* factors that those weigh.

use crate::{BinaryOp, ExprId, Exprs, Op, Reduction, Type, UnaryOp};

type IsDense<'a> = dyn Fn(ExprId) -> bool + 'a;

#[derive(Clone, Copy)]
pub(super) struct Factor {
    pub expr: ExprId,
    pub divides: bool,
}

/// A summand, flattened.
#[derive(Default)]
pub(super) struct Product {
    /// The summed axes, outermost first.
    pub axes: Vec<ExprId>,
    pub guards: Vec<ExprId>,
    /// The factors that are not dense, and those that are.
    pub weights: Vec<Factor>,
    pub dense: Vec<Factor>,
    pub is_negated: bool,
}

impl Product {
    pub fn split(&mut self, exprs: &Exprs, id: ExprId, is_dense: &IsDense, enter_sums: bool) {
        const MAX_FACTORS: usize = 64;
        let args = &exprs[id].args;
        match exprs[id].op {
            _ if self.weights.len() + self.dense.len() > MAX_FACTORS => self.push(id, is_dense, false),
            Op::Binary(BinaryOp::Mul) => args.iter().for_each(|&arg| self.split(exprs, arg, is_dense, enter_sums)),
            Op::Binary(BinaryOp::Div) if is_dense(args[0]) => {
                self.split(exprs, args[0], is_dense, enter_sums);
                self.divide(exprs, args[1], is_dense);
            }
            Op::Unary(UnaryOp::Neg) if is_dense(id) => {
                self.is_negated ^= true;
                self.split(exprs, args[0], is_dense, enter_sums);
            }
            Op::Select if exprs.is_zero(args[2]) && !is_dense(args[0]) => {
                self.guards.extend(exprs.conjuncts(args[0]));
                self.split(exprs, args[1], is_dense, enter_sums);
            }
            Op::Reduce(Reduction::Sum) if enter_sums && is_dense(id) && !self.axes.contains(&args[0]) => {
                self.axes.push(args[0]);
                self.split(exprs, args[1], is_dense, enter_sums);
            }
            _ => self.push(id, is_dense, false),
        }
    }

    /// A product of two totals, one for each group, divides by each in turn.
    fn divide(&mut self, exprs: &Exprs, divisor: ExprId, is_dense: &IsDense) {
        match (exprs[divisor].op, &exprs[divisor].args[..]) {
            (Op::Binary(BinaryOp::Mul), &[a, b]) if exprs.free_axes(a) != exprs.free_axes(b) => {
                [a, b].into_iter().for_each(|factor| self.push(factor, is_dense, true))
            }
            _ => self.push(divisor, is_dense, true),
        }
    }

    fn push(&mut self, expr: ExprId, is_dense: &IsDense, divides: bool) {
        let factors = if is_dense(expr) { &mut self.dense } else { &mut self.weights };
        factors.push(Factor { expr, divides });
    }
}

pub(super) fn multiply(exprs: &mut Exprs, factors: &[Factor], ty: Type) -> ExprId {
    let with = |divides| factors.iter().filter(move |factor| factor.divides == divides).map(|factor| factor.expr);
    let numerator = with(false).reduce(|a, b| exprs.binary(BinaryOp::Mul, a, b));
    let numerator = numerator.unwrap_or_else(|| exprs.float(1.0, ty));
    with(true).fold(numerator, |a, b| exprs.binary(BinaryOp::Div, a, b))
}
