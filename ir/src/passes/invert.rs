//! Turns a scatter back into a gather where its index can be solved for, as in the backward of a crop, a pad, a flip,
//! a stencil or a reshape (Li et al. 2018, "Differentiable programming for image processing and deep learning in Halide").
//!
//! ```text
//! for i, j: grad_x[i + j - 1] += w[j] * grad[i]     =>     grad_x[d] = sum(j => if in range { w[j] * grad[d + 1 - j] })
//! ```

use std::collections::HashMap;

use super::factor::guarded_sum;
use super::outline::outline_factors;
use super::rewrite::rewritten;
use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::index::{Digits, Polynomial};
use crate::{BinaryOp, Definition, ExprId, Exprs, Graph, Op, Term, Type, UnaryOp, ValueId, ValueKind};

/// The gather may visit this many times the points and the elements of the scatter.
const MAX_GROWTH: f64 = 2.0;
/// The most cases of one index, and of all indices of a term together.
const MAX_CASES: usize = 4;
const MAX_SUMS: usize = 16;
/// Below this, a stride times a position cannot wrap.
const MAX_SPAN: f64 = (1u64 << 62) as f64;

/// Tells whether the scatter `value` is now a map.
pub fn invert(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) -> bool {
    let (Definition::Scatter(terms), shape) = (graph[value].definition.clone(), graph[value].shape.clone()) else {
        return false;
    };
    // Limits know a capped axis by its extent, which must stay as it is.
    let exprs = &graph.exprs;
    let is_capped = |id| exprs.is_axis(id) && graph.is_capped(exprs.extent(id));
    if graph[value].kind != ValueKind::Tensor
        || exprs.reachable(graph[value].definition.roots()).into_iter().any(is_capped)
    {
        return false;
    }
    let axes = shape.iter().enumerate().map(|(dim, &size)| {
        let exprs = &mut graph.exprs;
        let name = exprs.free_axes(terms[0].index[dim]).first().map_or("d", |&axis| exprs.axis_name(axis)).to_owned();
        exprs.new_axis(name, size)
    });
    let axes: Vec<_> = axes.collect();
    let (elements, mut conditions, mut addends) = (Count::elements(&graph.exprs, &shape), vec![], vec![]);
    for term in terms {
        let term = outline_factors(graph, value, term);
        let most = (cost::points(graph, term.domain.clone()) + elements.clone()) * MAX_GROWTH;
        let mut solver = Solver { exprs: &mut graph.exprs, term, conditions: &mut conditions };
        solver.split_divided_axes();
        let (term, mut domains) = (solver.term, vec![]);
        let Some(addend) = gathered(&mut graph.exprs, term, &axes, 0, (&mut conditions, &mut domains)) else {
            return false;
        };
        // A case within a sum cannot be passed over, so each would be tried at every step.
        if domains.len() > 1 && domains.iter().any(|domain| !domain.is_empty()) {
            return false;
        }
        for domain in domains {
            let is_wasteful = (cost::points(graph, domain) * &elements).exceeds(&most, &mut graph.exprs);
            conditions.push(graph.exprs.unary(UnaryOp::Not, is_wasteful));
        }
        addends.push(addend);
    }
    let condition = graph.exprs.all(conditions);
    let body = addends.into_iter().reduce(|a, b| graph.exprs.binary(BinaryOp::Add, a, b)).expect("there is a term");
    let is_inverted = oracle.holds(graph, condition);
    if is_inverted {
        graph.redefine(value, shape, Definition::Map { axes, body });
    }
    is_inverted
}

/// What `term` adds to the element at `axes`, given that its indices before `dim` are those axes. It notes what the
/// sizes must be like, and the domain of each sum that it makes.
fn gathered(
    exprs: &mut Exprs,
    term: Term,
    axes: &[ExprId],
    dim: usize,
    (conditions, domains): (&mut Vec<ExprId>, &mut Vec<Vec<ExprId>>),
) -> Option<ExprId> {
    let Some(&target) = axes.get(dim) else {
        domains.push(term.domain.clone());
        return (domains.len() <= MAX_SUMS).then(|| guarded_sum(exprs, &term.domain, term.guard, term.value));
    };
    let (mut addends, cases) = (vec![], cases(exprs, term, dim)?);
    let has_cases = cases.len() > 1;
    for term in cases {
        let mut solver = Solver { exprs, term, conditions };
        solver.solve(dim, target).then_some(())?;
        let term = solver.term;
        // A case that an element's row is not in is passed over at once.
        let is_known = |part: &ExprId| has_cases && !term.domain.iter().any(|&axis| exprs.depends_on(*part, axis));
        let (outer, inner): (Vec<_>, Vec<_>) = exprs.conjuncts(term.guard).into_iter().partition(is_known);
        let (outer, guard) = (exprs.all(outer), exprs.all(inner));
        let addend = gathered(exprs, Term { guard, ..term }, axes, dim + 1, (conditions, domains))?;
        addends.push((outer, exprs.guarded(outer, addend)));
    }
    // Most elements lie in the first case alone, as within a padded image. One test then passes over all others.
    let (_, first) = addends.remove(0);
    let others = addends
        .into_iter()
        .reduce(|(a, x), (b, y)| (exprs.binary(BinaryOp::Or, a, b), exprs.binary(BinaryOp::Add, x, y)));
    Some(others.map_or(first, |(is_any, others)| {
        let others = exprs.guarded(is_any, others);
        exprs.binary(BinaryOp::Add, first, others)
    }))
}

/// `term` as several, in each of which the index along `dim` takes one way through its `abs`, `min`, `max` and `if`.
fn cases(exprs: &mut Exprs, term: Term, dim: usize) -> Option<Vec<Term>> {
    let (mut pending, mut done) = (vec![term], vec![]);
    while let Some(term) = pending.pop() {
        let is_moved = |id: ExprId| term.domain.iter().any(|&axis| exprs.depends_on(id, axis) && !exprs.is_short(axis));
        let is_choice = |&id: &ExprId| {
            matches!(exprs[id].op, Op::Select | Op::Unary(UnaryOp::Abs) | Op::Binary(BinaryOp::Min | BinaryOp::Max))
                && is_moved(id)
        };
        let Some(choice) = Polynomial::of(exprs, term.index[dim]).variables().find(is_choice) else {
            done.push(term);
            continue;
        };
        let (op, args) = (exprs[choice].op, exprs[choice].args.clone());
        let (condition, ways) = match op {
            Op::Select => (args[0], [args[1], args[2]]),
            Op::Binary(BinaryOp::Min) => (exprs.binary(BinaryOp::Le, args[0], args[1]), [args[0], args[1]]),
            Op::Binary(_) => (exprs.binary(BinaryOp::Le, args[1], args[0]), [args[0], args[1]]),
            _ => {
                let zero = exprs.int(0);
                (exprs.binary(BinaryOp::Le, zero, args[0]), [args[0], exprs.unary(UnaryOp::Neg, args[0])])
            }
        };
        for (condition, way) in
            [exprs.unary(UnaryOp::Not, condition), condition].into_iter().zip(ways.into_iter().rev())
        {
            let mut index = term.index.clone();
            index[dim] = replaced(exprs, index[dim], &term.domain, &|_, id| (id == choice).then_some(way));
            pending.push(Term { index, guard: exprs.all([term.guard, condition]), ..term.clone() });
        }
        (pending.len() + done.len() <= MAX_CASES).then_some(())?;
    }
    Some(done)
}

/// `id` with `rule` applied, which holds at one point of `domain`. A reduction that binds an axis of that again, as a
/// forward's sum does in its own gradient, is left as it is.
fn replaced(
    exprs: &mut Exprs,
    id: ExprId,
    domain: &[ExprId],
    rule: &dyn Fn(&mut Exprs, ExprId) -> Option<ExprId>,
) -> ExprId {
    rewritten(exprs, id, (), &|rewriter, id, ()| match rewriter.exprs.as_reduction(id) {
        Some((_, axis, _)) if domain.contains(&axis) => Some(id),
        _ => rule(rewriter.exprs, id),
    })
}

/// Takes axes out of a term's domain, by expressing them in the axes of the target.
struct Solver<'a> {
    exprs: &'a mut Exprs,
    term: Term,
    /// What the sizes must be like for the result to be right.
    conditions: &'a mut Vec<ExprId>,
}

impl Solver<'_> {
    fn update(&mut self, mut f: impl FnMut(&mut Exprs, ExprId) -> ExprId) {
        let Term { index, guard, value, .. } = &mut self.term;
        index.iter_mut().chain([guard, value]).for_each(|id| *id = f(self.exprs, *id));
    }

    fn require(&mut self, condition: ExprId) {
        self.term.guard = self.exprs.all([self.term.guard, condition]);
    }

    /// Where an index has `i / D` or `i % D`, those two become axes in the place of `i`.
    fn split_divided_axes(&mut self) {
        loop {
            let (exprs, domain) = (&*self.exprs, &self.term.domain);
            let divided = exprs.reachable(self.term.index.clone()).into_iter().find_map(|id| {
                match (exprs[id].op, &exprs[id].args[..]) {
                    (Op::Binary(BinaryOp::Div | BinaryOp::Rem), &[axis, divisor]) if exprs.is_uniform(divisor) => {
                        Some((domain.iter().position(|&other| other == axis)?, axis, divisor))
                    }
                    _ => None,
                }
            });
            let Some((position, axis, divisor)) = divided else { return };
            let (extent, exprs) = (self.exprs.extent(axis), &mut *self.exprs);
            let ([zero, one], name) = ([0, 1].map(|number| exprs.int(number)), exprs.axis_name(axis).to_owned());
            self.conditions.push(exprs.binary(BinaryOp::Lt, zero, divisor));
            let last = exprs.binary(BinaryOp::Sub, extent, one);
            let rounded = exprs.binary(BinaryOp::Add, last, divisor);
            let quotients = exprs.binary(BinaryOp::Div, rounded, divisor);
            let (high, low) =
                (exprs.new_axis(format!("{name}_high"), quotients), exprs.new_axis(format!("{name}_low"), divisor));
            let parts =
                [(BinaryOp::Div, high), (BinaryOp::Rem, low)].map(|(op, part)| (exprs.binary(op, axis, divisor), part));
            let start = exprs.binary(BinaryOp::Mul, high, divisor);
            let (whole, parts) = (exprs.binary(BinaryOp::Add, start, low), HashMap::from(parts));
            self.update(|exprs, id| {
                let id = replaced(exprs, id, &[axis], &|_, id| parts.get(&id).copied());
                exprs.substitute(id, &[axis], &[whole])
            });
            let exists = self.exprs.binary(BinaryOp::Lt, whole, extent);
            self.require(exists);
            self.term.domain.splice(position..=position, [high, low]);
        }
    }

    /// Makes the index along `dim` equal `target`. False if data places it, so that every point would have to be tried.
    fn solve(&mut self, dim: usize, target: ExprId) -> bool {
        let (exprs, index, domain) = (&mut *self.exprs, self.term.index[dim], self.term.domain.clone());
        let form = Polynomial::of(exprs, index);
        // The first axis of a domain is one of the map's, and so usually the longest.
        let all = domain.iter().filter_map(|&lowest| form.digits(exprs, lowest, &domain));
        let rank = |digits: &Digits| {
            let long = digits.axes.iter().filter(|&&axis| exprs.as_const(exprs.extent(axis)).is_none());
            (long.count(), digits.axes.len())
        };
        let Some(Digits { axes, stride, rest }) = all.rev().max_by_key(rank) else {
            let is_hit = exprs.binary(BinaryOp::Eq, index, target);
            let is_fixed = !domain.iter().any(|&axis| exprs.depends_on(index, axis) && !exprs.is_short(axis));
            self.require(is_hit);
            return is_fixed;
        };
        let extents = Vec::from_iter(axes.iter().map(|&axis| exprs.extent(axis)));
        let offset = Polynomial::of(exprs, target).add(&rest, -1);
        let (mut number, mut guards) = match stride.as_const() {
            Some(sign @ (1 | -1)) => (Polynomial::default().add(&offset, sign).expr(exprs), vec![]),
            _ => {
                let (offset, stride, zero) = (offset.expr(exprs), stride.expr(exprs), exprs.int(0));
                let span = exprs.volume(extents.iter().copied().chain([stride]));
                let (span, most) = (exprs.unary(UnaryOp::Abs, span), exprs.float(MAX_SPAN, Type::F64));
                self.conditions
                    .extend([exprs.binary(BinaryOp::Ne, stride, zero), exprs.binary(BinaryOp::Lt, span, most)]);
                let remainder = exprs.binary(BinaryOp::Rem, offset, stride);
                (exprs.binary(BinaryOp::Div, offset, stride), vec![exprs.binary(BinaryOp::Eq, remainder, zero)])
            }
        };
        // Where all the digits stand together, their number is known without a division.
        let whole = Polynomial::of(exprs, number);
        self.update(|exprs, id| {
            replaced(exprs, id, &domain, &|exprs, id| {
                let form = (axes.len() > 1 && exprs[id].ty == Type::Int).then(|| Polynomial::of(exprs, id))?;
                let digits = form.digits(exprs, *axes.last()?, &axes).filter(|digits| digits.axes == axes)?;
                Some(digits.rest.add(&whole.times(&digits.stride), 1).expr(exprs))
            })
        });
        let (exprs, mut positions) = (&mut *self.exprs, vec![]);
        for &extent in extents[1..].iter().rev() {
            let zero = exprs.int(0);
            guards.extend([exprs.binary(BinaryOp::Le, zero, number), exprs.binary(BinaryOp::Lt, zero, extent)]);
            positions.insert(0, exprs.binary(BinaryOp::Rem, number, extent));
            number = exprs.binary(BinaryOp::Div, number, extent);
        }
        positions.insert(0, number);
        guards.push(exprs.in_range(&[number], &extents[..1]));
        let exists = exprs.all(guards);
        self.update(|exprs, id| exprs.substitute(id, &axes, &positions));
        self.require(exists);
        self.term.domain.retain(|axis| !axes.contains(axis));
        true
    }
}
