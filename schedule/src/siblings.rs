//! Decides which reductions share a loop, and when that loop takes no step.
//!
//! ```text
//! sum(i => x[n, i]) / max(j => x[n, j])     =>     for i { S += x[n, i];  M = max(M, x[n, i]) }
//! ```

use std::cell::RefCell;
use std::collections::HashMap;

use crate::demand::{Demand, demands};
use crate::loops::Val;
use crate::lower::Lowering;
use gatherfuse_ir::passes::unroll::MAX_COPIES;
use gatherfuse_ir::{ExprId, Term};

/// What is known of the reductions that a schedule will ask for.
#[derive(Default)]
pub(crate) struct Expected {
    /// Those that a loop made in the current block may take up.
    open: RefCell<Vec<ExprId>>,
    demands: RefCell<HashMap<ExprId, Demand>>,
    /// In order, all that lies under each expression that has been asked about.
    parts: RefCell<HashMap<ExprId, Vec<ExprId>>>,
}

impl Expected {
    fn narrowed(&self, is_open: impl Fn(ExprId) -> bool, body: impl FnOnce()) {
        let open = self.open.borrow().iter().copied().filter(|&id| is_open(id)).collect();
        let outer = self.open.replace(open);
        body();
        self.open.replace(outer);
    }
}

impl<'b> Lowering<'b> {
    /// Declares all that the launch computes. Sibling reductions then share loops, and those not needed take no step.
    pub fn expect(&self, roots: impl IntoIterator<Item = ExprId>) {
        self.expect_guarded(&Vec::from_iter(roots.into_iter().map(|root| (root, None))));
    }

    /// The same for a scatter, which needs a term's value only where its guard holds.
    pub fn expect_terms(&self, terms: &[Term]) {
        let places = terms.iter().flat_map(|term| term.domain.iter().chain(&term.index)).map(|&root| (root, None));
        self.expect_guarded(&Vec::from_iter(places.chain(terms.iter().map(|term| (term.value, Some(term.guard))))));
    }

    fn expect_guarded(&self, roots: &[(ExprId, Option<ExprId>)]) {
        let demands = demands(&self.graph.exprs, roots);
        let mut reductions = Vec::from_iter(demands.keys().copied());
        reductions.sort();
        self.expected.open.replace(reductions);
        self.expected.demands.replace(demands);
    }

    /// Runs `body`, which adds only these `terms` of an expected scatter.
    pub fn in_terms(&self, terms: &[Term], body: impl FnOnce()) {
        let roots = Vec::from_iter(terms.iter().flat_map(Term::roots));
        self.expected.narrowed(|id| roots.iter().any(|&root| self.contains(root, id)), body);
    }

    /// Runs `body`, which makes the loop of `reductions`. Within it, two kinds are no siblings: those that need its
    /// results, and those that belong to another loop over the same axis.
    pub fn in_loop_of(&self, reductions: &[ExprId], body: impl FnOnce()) {
        let exprs = &self.graph.exprs;
        let any = |test: &dyn Fn(ExprId) -> bool| reductions.iter().copied().any(test);
        let waits = |other| any(&|id| self.contains(other, id));
        let is_foreign =
            |other| any(&|id| exprs.depends_on(other, exprs[id].args[0])) && !any(&|id| self.contains(id, other));
        self.expected.narrowed(|other| !is_foreign(other) && !waits(other), body);
    }

    fn contains(&self, outer: ExprId, inner: ExprId) -> bool {
        let find = || Vec::from_iter(self.graph.exprs.reachable([outer]));
        inner <= outer
            && self.expected.parts.borrow_mut().entry(outer).or_insert_with(find).binary_search(&inner).is_ok()
    }

    /// Whether two reductions are seldom needed together: they lie in the two branches of one condition, or each
    /// under a condition on positions alone that the other is not under.
    fn are_alternatives(&self, a: ExprId, b: ExprId) -> bool {
        let demands = self.expected.demands.borrow();
        let has_own = |own: &Demand, other: &Demand| {
            own.difference(other).any(|&(condition, _)| self.graph.values_read([condition]).is_empty())
        };
        demands.get(&a).zip(demands.get(&b)).is_some_and(|(a, b)| {
            a.iter().any(|&(condition, holds)| b.contains(&(condition, !holds))) || (has_own(a, b) && has_own(b, a))
        })
    }

    /// `first`, and those of `others` that can share its loop. `reduction` gives the one whose loop computes each.
    pub fn siblings(
        &self,
        first: ExprId,
        others: impl IntoIterator<Item = ExprId>,
        reduction: impl Fn(ExprId) -> ExprId,
    ) -> Vec<ExprId> {
        let exprs = &self.graph.exprs;
        let axis = |id| exprs[reduction(id)].args[0];
        let needs = |a, b| self.contains(a, b) || exprs.depends_on(a, axis(b));
        let are_apart = |a, b| !needs(a, b) && !needs(b, a) && !self.are_alternatives(reduction(a), reduction(b));
        let mut siblings = vec![first];
        for other in others.into_iter().filter(|&other| exprs.extent(axis(other)) == exprs.extent(axis(first))) {
            if siblings.iter().all(|&sibling| are_apart(sibling, other)) {
                siblings.push(other);
            }
        }
        siblings
    }

    /// `first`, and its siblings among the expected reductions at its depth that are still to be computed.
    pub fn pending_siblings(&self, first: ExprId) -> Vec<ExprId> {
        let exprs = &self.graph.exprs;
        let is_pending =
            |&other: &ExprId| exprs.free_axes(other) == exprs.free_axes(first) && self.known(other).is_none();
        self.siblings(first, self.expected.open.borrow().iter().copied().filter(is_pending), |id| id)
    }

    /// The steps of a loop that some reductions share: none, if no branch that is taken needs them. Conditions that
    /// depend on `lane` are not asked.
    pub fn steps(&self, reductions: &[ExprId], lane: Option<ExprId>) -> Val<'b> {
        let exprs = &self.graph.exprs;
        let steps = self.extent(exprs[reductions[0]].args[0]);
        // A short loop is written out.
        if steps.as_const().is_some_and(|steps| steps.to_i64() <= MAX_COPIES) {
            return steps;
        }
        let demands = reductions.iter().map(|id| self.expected.demands.borrow().get(id).cloned().unwrap_or_default());
        let mut common = demands.reduce(|a, b| &a & &b).unwrap_or_default();
        common.retain(|&(condition, _)| lane.is_none_or(|lane| !exprs.depends_on(condition, lane)));
        let holds =
            |(condition, holds): (ExprId, bool)| if holds { self.value(condition) } else { !self.value(condition) };
        self.b.all(common.into_iter().map(holds)).select(steps, 0)
    }
}
