//! Evaluates expressions for a block of lanes, in registers. All that the lanes share is computed once, on scalars.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use super::form::Form;
use crate::cpu::lanes::Lanes;
use crate::cpu::prefetch::ROWS_AHEAD;
use crate::cpu::vectorised::outermost;
use crate::loops::{IntoVal, LINE_BYTES, Val, Var};
use crate::lower::Lowering;
use gatherfuse_ir::{BinaryOp, Expr, ExprId, Op, Prim, Reduction, UnaryOp};

/// What is known in the current block of code. A vector goes by its first lane.
#[derive(Clone, Default)]
pub(super) struct Scope<'b> {
    pub axes: BTreeSet<ExprId>,
    pub vectors: HashMap<(ExprId, i64), Val<'b>>,
    /// By address, as sibling reductions each have reads of their own.
    loads: HashMap<(Var, i64), Val<'b>>,
}

impl Scope<'_> {
    pub fn with_axes(axes: &[ExprId]) -> Self {
        Scope { axes: axes.iter().copied().collect(), ..Scope::default() }
    }
}

pub(super) struct Block<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub form: &'a Form,
    pub lanes: Lanes<'b>,
    pub first_lane: Val<'b>,
    /// The staged plane, the strides of its axes, and whether the tensor has it.
    pub stage: Val<'b>,
    pub strides: &'a [Val<'b>],
    pub exists: Val<'b>,
    /// A pixel of zeros.
    pub zeros: Val<'b>,
    pub scope: RefCell<Scope<'b>>,
}

impl<'b> Block<'_, 'b> {
    pub fn lane(&self) -> ExprId {
        self.form.axes[self.form.dim]
    }

    fn varies(&self, id: ExprId) -> bool {
        self.lowering.graph.exprs.depends_on(id, self.lane())
    }

    /// The outermost expressions under `roots` that are still to be computed, and pass `test`.
    pub fn find(&self, roots: &[ExprId], test: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let (exprs, winners) = (&self.lowering.graph.exprs, &self.form.winners);
        let is_pending =
            |id| self.varies(id) && id != self.lane() && !self.scope.borrow().vectors.contains_key(&(id, 0));
        let mut found = outermost(exprs, roots, is_pending, |id| test(id) || winners.contains_key(&id));
        found.retain(|&id| test(id));
        found
    }

    /// The vector of `id` that starts at `lane`, once the reductions under it have run. Integers keep their low 32 bits.
    pub fn vector(&self, id: ExprId, lane: i64) -> Val<'b> {
        let (lowering, floats) = (self.lowering, self.lanes.ty());
        if !self.varies(id) {
            return self.splat(lowering.value(id));
        }
        if let Some(&known) = self.scope.borrow().vectors.get(&(id, lane)) {
            return known;
        }
        let Expr { op, args, .. } = &lowering.graph.exprs[id];
        let arg = |position: usize| self.vector(args[position], lane);
        let vector = match *op {
            Op::Read(_) if !self.form.taps.contains(&id) => {
                let element = |at: i64| {
                    lowering.bind_as_defined(self.lane(), self.first_lane + (lane + at));
                    lowering.value(id)
                };
                Val::pack(&Vec::from_iter((0..floats.width()).map(element)), floats)
            }
            Op::Read(_) => self.staged(args, lane),
            Op::Select if lowering.graph.exprs.is_zero(args[2]) => arg(1).masked(arg(0)),
            Op::Select => arg(0).select(arg(1), arg(2)),
            Op::Unary(op) => arg(0).unary(op),
            Op::Binary(op) => arg(0).binary(op, arg(1)),
            Op::Narrow(element) => arg(0).narrowed(lowering.stored_as(element)),
            Op::Cast | Op::Detach => arg(0),
            _ => unreachable!("the form has no {op:?} here"),
        };
        self.scope.borrow_mut().vectors.insert((id, lane), vector);
        vector
    }

    pub fn splat(&self, scalar: Val<'b>) -> Val<'b> {
        let mask = self.lanes.ty().condition();
        match scalar.ty().prim {
            Prim::Bool => scalar.cast(mask.prim).unary(UnaryOp::Neg).splat(mask),
            Prim::I64 => scalar.cast(mask.prim).splat(mask),
            _ => scalar.splat(self.lanes.ty()),
        }
    }

    /// Without a loop, a bin waits for its few taps. This asks for the pixel that lies some rows below the first.
    pub fn prefetch_below(&self) {
        let (exprs, first) = (&self.lowering.graph.exprs, self.form.taps[0]);
        if let &[.., rows, _] = self.strides
            && exprs.free_axes(first).iter().all(|axis| self.form.axes.contains(axis))
        {
            let below = self.pixel(&exprs[first].args) + rows * ROWS_AHEAD;
            (0..self.lanes.bytes()).step_by(LINE_BYTES as usize).for_each(|at| self.lanes.b.prefetch(below + at));
        }
    }

    /// Where `index` would lie in the stage.
    fn pixel(&self, index: &[ExprId]) -> Val<'b> {
        let steps = self.form.spanned.iter().zip(self.strides);
        let steps = steps.map(|(&dim, &stride)| self.lowering.value(index[dim]) * stride);
        Val::sum_outermost_first(steps.chain([self.stage]))
    }

    fn staged(&self, index: &[ExprId], lane: i64) -> Val<'b> {
        let (Block { lowering, form, lanes, .. }, tensor) = (self, self.lowering.tensor(self.form.tensor));
        let in_range = form.spanned.iter().map(|&dim| lowering.dim_in_range(form.tensor, &tensor, dim, index[dim]));
        let pixel = lanes.b.all([self.exists].into_iter().chain(in_range)).select(self.pixel(index), self.zeros);
        let load = || lanes.load_register(lanes.prim.dtype(), pixel, lane);
        *self.scope.borrow_mut().loads.entry((pixel.var, lane)).or_insert_with(load)
    }

    /// Whether `id` is a value that was held to a bound by a comparison, or the extreme of such values.
    pub fn is_never_nan(&self, id: ExprId) -> bool {
        let exprs = &self.lowering.graph.exprs;
        match (exprs[id].op, exprs[id].args.as_slice()) {
            _ if exprs.is_uniform(id) => self.lowering.value(id).as_const().is_some_and(|it| !it.to_f64().is_nan()),
            (Op::Select, &[condition, taken, otherwise]) => {
                let is_ordered = matches!(exprs[condition].op, Op::Binary(BinaryOp::Lt | BinaryOp::Le));
                let is_compared = is_ordered && exprs[condition].args.contains(&taken);
                (is_compared || self.is_never_nan(taken)) && self.is_never_nan(otherwise)
            }
            (Op::Reduce(reduction), &[_, term]) => reduction.search().is_some() && self.is_never_nan(term),
            _ => false,
        }
    }

    /// Whether the term `id` of a search was held to a finite bound, and so beats the value that the search starts from.
    pub fn beats_start(&self, id: ExprId, reduction: Reduction) -> bool {
        let exprs = &self.lowering.graph.exprs;
        let (Op::Select, &[condition, taken, bound]) = (exprs[id].op, exprs[id].args.as_slice()) else { return false };
        let compared = if reduction == Reduction::ArgMax { [bound, taken] } else { [taken, bound] };
        matches!(exprs[condition].op, Op::Binary(BinaryOp::Lt | BinaryOp::Le))
            && exprs[condition].args == compared
            && exprs.is_uniform(bound)
            && self.lowering.value(bound).as_const().is_some_and(|bound| bound.to_f64().is_finite())
    }

    /// `value` in a vector like that of a float.
    pub fn constant(&self, value: f64) -> Val<'b> {
        value.like(self.lanes.b.zero(self.lanes.ty()))
    }
}
