//! Reverse-mode differentiation, from a graph to the graph of its backward.
//!
//! The backward takes the gradient of each output that has one, then the forward's own parameters, and recomputes
//! whatever else it needs. The transpose of a read is a dense value where the index is plain axes, and otherwise a
//! scatter:
//!
//! ```text
//! out[k] = w[k] * x[at[k]]     =>     grad_w[k] = grad[k] * x[at[k]];     for k: grad_x[at[k]] += grad[k] * w[k]
//! ```
//!
//! A gather from a `let` is differentiated through that `let`'s definition, so that nothing has to be stored, or else
//! scattered into it: see `stages`. Forward mode and higher orders are further such steps: see `derivatives`.

mod activity;
mod derivatives;
mod keeping;
mod maxima;
mod products;
mod rules;
mod scans;
mod searches;
mod stages;
mod statistics;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use derivatives::{Derivation, differentiate, specialised, tangent};
pub use keeping::{Keeping, keep};
pub use statistics::recall;

use self::activity::Activity;
use self::derivatives::{Step, derivative_name, names_in};
use super::factor::{factored_sum, guarded_sum, has_steps, split_guard};
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, Expr, ExprId, Exprs, Graph, Op, Reduction, Term, ValueId, ValueKind};

/// The most expressions that are differentiated. One inside a reduction is visited apart from its other uses.
const MAX_STEPS: usize = 100_000;
/// Past so many, gathers are no longer differentiated through definitions: a chain of them doubles at each step.
const MAX_STEPS_THROUGH: usize = 10_000;

/// An axis of at most this constant size, such as a box's, holds *fields*: each may have its own dense gradient.
const MAX_FIELDS: i64 = 16;

#[derive(Debug)]
pub enum NoGradient {
    /// No output varies smoothly with this input.
    Unreached(ValueId),
    TooLarge,
}

/// What is done with the gradient of a gather from a `let`.
enum Policy<'a> {
    Through,
    Scatter,
    ByCost(&'a mut Oracle),
}

/// Takes each step of `derivation` in turn.
fn derive(derivation: &Derivation, policy: Policy) -> Result<Graph, NoGradient> {
    let Derivation { source, steps, .. } = derivation;
    let interface = steps.iter().flat_map(|step| step.signature.inputs().chain(step.signature.outputs.clone()));
    let mut pass = Autodiff {
        max_steps: if matches!(policy, Policy::Through) { MAX_STEPS_THROUGH } else { MAX_STEPS },
        policy,
        graph: source.clone(),
        activity: Activity::default(),
        names: names_in(source).into_iter().chain(interface.map(|id| source[id].name.clone())).collect(),
        received: HashMap::new(),
        steps: 0,
        orders_left: 0,
    };
    for (done, Step { seeds, wanted, signature }) in steps.iter().enumerate() {
        pass.orders_left = steps.len() - done;
        super::scans::extract(&mut pass.graph);
        let order = pass.graph.in_order().expect("the graph is valid");
        (pass.activity, pass.steps) = (Activity::of(&pass.graph, wanted.iter().copied()), 0);
        seeds.iter().for_each(|&(output, incoming)| pass.seed(output, incoming));
        order.into_iter().rev().for_each(|id| pass.pull_back_let(id));
        if pass.steps > pass.max_steps {
            return Err(NoGradient::TooLarge);
        }
        for (&input, &output) in wanted.iter().zip(&signature.outputs) {
            let terms = match pass.received.remove(&input) {
                Some(terms) => terms,
                None if steps.len() == 1 => return Err(NoGradient::Unreached(input)),
                None => vec![pass.zeros(input)],
            };
            pass.define_gradient(input, output, terms);
        }
        pass.graph.signature = signature.clone();
    }
    Ok(pass.graph)
}

/// The gradient of an expression: `seed` where `guard` holds. Elsewhere nothing flows, not even a NaN.
#[derive(Clone, Copy)]
struct Adjoint {
    guard: ExprId,
    seed: ExprId,
}

struct Autodiff<'a> {
    graph: Graph,
    policy: Policy<'a>,
    activity: Activity,
    names: BTreeSet<String>,
    /// What each value's readers have sent back to it.
    received: HashMap<ValueId, Vec<Term>>,
    steps: usize,
    max_steps: usize,
    /// How often the current graph will be differentiated, this time included.
    orders_left: usize,
}

impl Autodiff<'_> {
    fn is_active(&mut self, id: ExprId) -> bool {
        self.activity.includes(&self.graph.exprs, id)
    }

    fn gradient_name(&mut self, of: ValueId) -> String {
        derivative_name(&mut self.names, "grad", &self.graph[of].name)
    }

    /// Sends the parameter `incoming`, which carries the gradient of `output`, into the output's definition.
    fn seed(&mut self, output: ValueId, incoming: ValueId) {
        let value = self.graph[output].clone();
        let terms = match value.definition {
            Definition::Map { axes, body } => {
                vec![Term { domain: axes.clone(), index: axes, guard: self.graph.exprs.always(), value: body }]
            }
            Definition::Scatter(terms) => terms,
            _ => unreachable!("an output is a map or a sum of terms"),
        };
        for term in terms {
            let sizes = self.graph.sizes_at(incoming, &term.index);
            let inside = self.graph.exprs.in_range(&term.index, &sizes);
            let guard = self.graph.exprs.all([term.guard, inside]);
            let seed = self.graph.read(incoming, term.index);
            self.propagate(&term.domain, term.value, Adjoint { guard, seed });
        }
    }

    fn pull_back_let(&mut self, id: ValueId) {
        let (axes, body) = match self.graph[id].definition.clone() {
            Definition::Input | Definition::Collected(_) => return,
            Definition::Map { axes, body } => (axes, body),
            Definition::Scatter(terms) => return self.pull_back_scatter(id, terms),
            Definition::ScatterMax(terms) => return self.pull_back_maxima(id, terms),
            Definition::Scan(scan) => return self.pull_back_scan(id, scan),
        };
        let (mut dense, mut reached, mut gathered) = (vec![], vec![], vec![]);
        for term in self.received.remove(&id).unwrap_or_default() {
            if let Some(gradient) = self.as_dense(&term, &axes) {
                dense.push(gradient);
                reached.push(self.reaches(&term, &axes));
            } else {
                gathered.push(term);
            }
        }
        if self.should_scatter(id, &gathered) {
            let Adjoint { guard, seed } = self.scatter_into(id, std::mem::take(&mut gathered))(&mut self.graph, &axes);
            dense.push(seed);
            reached.push(guard);
        }
        for term in gathered {
            let (inside, element) = self.graph.exprs.element(body, &axes, &term.index);
            let guard = self.graph.exprs.all([term.guard, inside]);
            self.propagate(&term.domain, element, Adjoint { guard, seed: term.value });
        }
        let Some(sum) = self.sum(dense) else { return };
        let name = self.gradient_name(id);
        let define = |graph: &mut Graph, name, body| {
            // Without the axes that it ignores, it is a stage that its readers share.
            let is_ragged = axes.iter().any(|&axis| graph.is_capped(graph.exprs.extent(axis)));
            let axes =
                Vec::from_iter(axes.iter().copied().filter(|&axis| is_ragged || graph.exprs.depends_on(body, axis)));
            let value = graph.add_let(name, axes.clone(), body);
            graph.read(value, axes)
        };
        let mut guard = self.graph.exprs.always();
        if !reached.contains(&guard) {
            let any = reached.into_iter().reduce(|a, b| self.graph.exprs.binary(BinaryOp::Or, a, b));
            guard = define(&mut self.graph, format!("has_{name}"), any.expect("there is a term"));
        }
        let seed = define(&mut self.graph, name, sum);
        self.propagate(&axes, body, Adjoint { guard, seed });
    }

    fn pull_back_scatter(&mut self, id: ValueId, terms: Vec<Term>) {
        let Some(received) = self.received.remove(&id) else { return };
        let gradient_at = self.scatter_into(id, received);
        for term in terms {
            let (Adjoint { guard, seed }, sizes) =
                (gradient_at(&mut self.graph, &term.index), self.graph[id].shape.clone());
            let inside = self.graph.exprs.in_range(&term.index, &sizes);
            let guard = self.graph.exprs.all([term.guard, inside, guard]);
            self.propagate(&term.domain, term.value, Adjoint { guard, seed });
        }
    }

    /// Whether a dense `term` sends anything to the element at `axes`. A zero would not do: times infinity it is NaN.
    fn reaches(&mut self, term: &Term, axes: &[ExprId]) -> ExprId {
        let exprs = &mut self.graph.exprs;
        let summed = term.domain.iter().rev().filter(|axis| !term.index.contains(axis));
        let any = summed.fold(term.guard, |guard, &axis| holds_somewhere(exprs, axis, guard));
        exprs.substitute(any, &term.index, axes)
    }

    /// Records what a read of `value` sends back. Those of one element of a `let` are joined, so that its definition
    /// is differentiated once however many paths lead to it.
    fn receive(&mut self, value: ValueId, domain: &[ExprId], index: Vec<ExprId>, mut adjoint: Adjoint) {
        let terms = self.received.entry(value).or_default();
        if !self.graph.is_input(value)
            && let Some(position) = terms.iter().position(|term| term.domain == domain && term.index == index)
        {
            let Term { guard, value: seed, .. } = terms.remove(position);
            adjoint = self.combine(Adjoint { guard, seed }, adjoint);
        }
        let term = Term { domain: domain.to_vec(), index, guard: adjoint.guard, value: adjoint.seed };
        self.received.entry(value).or_default().push(term);
    }

    /// A term that adds nothing to each element of `input`.
    fn zeros(&mut self, input: ValueId) -> Term {
        let (shape, ty) = (self.graph[input].shape.clone(), self.graph[input].element.computed());
        let exprs = &mut self.graph.exprs;
        let axes =
            Vec::from_iter(shape.into_iter().enumerate().map(|(dim, size)| exprs.new_axis(format!("d{dim}"), size)));
        Term { domain: axes.clone(), index: axes, guard: exprs.always(), value: exprs.zero(ty) }
    }

    fn define_gradient(&mut self, input: ValueId, output: ValueId, terms: Vec<Term>) {
        let value = self.graph[input].clone();
        let exprs = &mut self.graph.exprs;
        let axes = terms[0].index.iter().zip(&value.shape).enumerate().map(|(position, (&index, &size))| {
            let name = if exprs.is_axis(index) { exprs.axis_name(index).to_owned() } else { format!("d{position}") };
            exprs.new_axis(name, size)
        });
        let axes: Vec<_> = axes.collect();
        let dense: Option<Vec<_>> = terms.iter().map(|term| self.as_dense_field(term, &axes)).collect();
        let definition = match dense.filter(|_| value.kind == ValueKind::Tensor).and_then(|dense| self.sum(dense)) {
            Some(body) => Definition::Map { axes, body },
            None => Definition::Scatter(terms),
        };
        self.graph.redefine(output, value.shape, definition);
    }

    fn sum(&mut self, terms: Vec<ExprId>) -> Option<ExprId> {
        terms.into_iter().reduce(|a, b| self.graph.exprs.binary(BinaryOp::Add, a, b))
    }

    /// As [`as_dense`](Self::as_dense), where a constant index may also choose a field.
    fn as_dense_field(&mut self, term: &Term, axes: &[ExprId]) -> Option<ExprId> {
        let exprs = &self.graph.exprs;
        let is_field = |&(index, axis): &(ExprId, ExprId)| {
            exprs
                .as_const(index)
                .and(exprs.as_const(exprs.extent(axis)))
                .is_some_and(|size| size.to_i64() <= MAX_FIELDS)
        };
        let (fields, others): (Vec<_>, Vec<_>) =
            term.index.iter().copied().zip(axes.iter().copied()).partition(is_field);
        let (index, axes): (Vec<_>, Vec<_>) = others.into_iter().unzip();
        let dense = self.as_dense(&Term { index, ..term.clone() }, &axes)?;
        let exprs = &mut self.graph.exprs;
        let matches: Vec<_> = fields.into_iter().map(|(index, axis)| exprs.binary(BinaryOp::Eq, axis, index)).collect();
        let is_chosen = exprs.all(matches);
        Some(exprs.guarded(is_chosen, dense))
    }

    /// What `term` adds to the element at `axes`, if its index is distinct axes with exactly their ranges.
    fn as_dense(&mut self, term: &Term, axes: &[ExprId]) -> Option<ExprId> {
        let exprs = &mut self.graph.exprs;
        for (position, (&index, &axis)) in term.index.iter().zip(axes).enumerate() {
            let outer = &term.index[..position];
            if !exprs.is_axis(index) || outer.contains(&index) {
                return None;
            }
            let extent = exprs.extent(index);
            let is_closed = exprs.free_axes(extent).iter().all(|needed| outer.contains(needed));
            if !is_closed || exprs.substitute(extent, &term.index, axes) != exprs.extent(axis) {
                return None;
            }
        }
        let summed = Vec::from_iter(term.domain.iter().copied().filter(|axis| !term.index.contains(axis)));
        let sum = guarded_sum(exprs, &summed, term.guard, term.value);
        Some(exprs.substitute(sum, &term.index, axes))
    }

    /// Sends `adjoint` from `root` to the values that it reads. Users are visited before their operands, so a shared
    /// expression is differentiated once.
    fn propagate(&mut self, domain: &[ExprId], root: ExprId, adjoint: Adjoint) {
        let mut pending = BTreeMap::from([((root, domain.to_vec()), adjoint)]);
        while let Some(((id, domain), adjoint)) = pending.pop_last() {
            self.steps += 1;
            if !self.is_active(id) || self.steps > self.max_steps {
                continue;
            }
            let Expr { op, args, .. } = self.graph.exprs[id].clone();
            match op {
                Op::Read(value) => self.receive(value, &domain, args, adjoint),
                Op::Reduce(Reduction::Product) => self.propagate_product(&domain, (args[0], args[1]), adjoint),
                Op::Reduce(reduction) => self.propagate_reduction(&domain, reduction, (args[0], args[1]), adjoint),
                _ => {
                    for (position, &arg) in args.iter().enumerate() {
                        if self.is_active(arg) {
                            let share = rules::partial(&mut self.graph.exprs, id, position, adjoint);
                            let (domain, share) = self.collect(&domain, arg, share);
                            let key = (arg, domain);
                            let total = pending.get(&key).map_or(share, |&earlier| self.combine(earlier, share));
                            pending.insert(key, total);
                        }
                    }
                }
            }
        }
    }

    /// Sums `adjoint` over the axes of `domain` that `id` does not depend on, so that what lies under `id` is not
    /// repeated along them. A weight's gradient becomes one product of channels. A read keeps its domain.
    fn collect(&mut self, domain: &[ExprId], id: ExprId, adjoint: Adjoint) -> (Vec<ExprId>, Adjoint) {
        let exprs = &mut self.graph.exprs;
        let is_read = matches!(exprs[id].op, Op::Read(_));
        let (kept, summed): (Vec<_>, Vec<_>) = domain.iter().partition(|&&axis| is_read || exprs.depends_on(id, axis));
        let sum = |Adjoint { guard, seed }, axis| {
            let (inner, outer) = split_guard(exprs, guard, axis);
            let is_reached = holds_somewhere(exprs, axis, inner);
            Adjoint { guard: exprs.all([outer, is_reached]), seed: factored_sum(exprs, axis, inner, seed) }
        };
        (kept, summed.into_iter().rfold(adjoint, sum))
    }

    fn propagate_reduction(&mut self, domain: &[ExprId], reduction: Reduction, over: (ExprId, ExprId), to: Adjoint) {
        let exprs = &mut self.graph.exprs;
        let (axis, body) = over;
        if reduction == Reduction::Sum {
            let inner = if domain.contains(&axis) { exprs.renamed_axis(axis) } else { axis };
            let body = exprs.substitute(body, &[axis], &[inner]);
            return self.propagate(&[domain, &[inner]].concat(), body, to);
        }
        let search = reduction.search().expect("it is a maximum or a minimum");
        let (winner, zero) = (exprs.reduce(search, axis, body), exprs.int(0));
        let found = exprs.binary(BinaryOp::Le, zero, winner);
        let (body, guard) = (exprs.substitute(body, &[axis], &[winner]), exprs.all([to.guard, found]));
        self.propagate(domain, body, Adjoint { guard, ..to });
    }

    fn combine(&mut self, a: Adjoint, b: Adjoint) -> Adjoint {
        let exprs = &mut self.graph.exprs;
        if a.guard == b.guard {
            return Adjoint { guard: a.guard, seed: exprs.binary(BinaryOp::Add, a.seed, b.seed) };
        }
        let (first, second) = (exprs.guarded(a.guard, a.seed), exprs.guarded(b.guard, b.seed));
        Adjoint {
            guard: exprs.binary(BinaryOp::Or, a.guard, b.guard),
            seed: exprs.binary(BinaryOp::Add, first, second),
        }
    }
}

/// Whether `guard` holds at some step of `axis`.
fn holds_somewhere(exprs: &mut Exprs, axis: ExprId, guard: ExprId) -> ExprId {
    if exprs.depends_on(guard, axis) {
        return exprs.reduce(Reduction::Any, axis, guard);
    }
    let has_steps = has_steps(exprs, axis);
    exprs.all([guard, has_steps])
}
