//! `for` statements, and the outputs and `let`s that they fill: each has a term for each `+=`, `max=` or `min=`.

use gatherfuse_ir::{
    Check, Definition, Element, ExprId, Op, Reduction, Term, Type, UnaryOp, Value, ValueId, ValueKind,
};
use syn::{Ident, Result};

use super::{Checker, Operand, count, extremes, fail};
use crate::ast::{Expr, ExprKind, Step, TypeName};
use crate::parse::scatter::spelling;

/// A `let` that `for` statements fill.
pub(super) struct Accumulator {
    pub name: Ident,
    pub value: ValueId,
    pub is_read: std::cell::Cell<bool>,
}

/// The expressions of `steps`: those that are read, and the targets.
pub(super) fn uses<'e>(steps: &'e [Step], found: &mut [Vec<&'e Expr>; 2]) {
    for step in steps {
        match step {
            Step::Let(_, value) => found[0].push(value),
            Step::Add(target, _, value) => {
                found[0].push(value);
                found[1].push(target);
            }
            Step::If(condition, branches) => {
                found[0].push(condition);
                branches.iter().for_each(|steps| uses(steps, found));
            }
            Step::For(binders, steps) => {
                found[0].extend(binders.iter().flat_map(|binder| &binder.range).flat_map(|(start, end)| [start, end]));
                uses(steps, found);
            }
        }
    }
}

/// The names that `step` fills.
pub(super) fn targets(step: &Step) -> Vec<&Ident> {
    let mut found = Default::default();
    uses(std::slice::from_ref(step), &mut found);
    found[1]
        .iter()
        .filter_map(|target| if let ExprKind::Index(name, _) = &target.kind { Some(name) } else { None })
        .collect()
}

impl Checker<'_> {
    /// `let name: [sizes];`
    pub(super) fn accumulator(
        &mut self,
        name: &Ident,
        ty: Option<&TypeName>,
        sizes: &[Expr],
        is_in_block: bool,
    ) -> Result<()> {
        let element = Element::Computed(ty.map_or(Ok(self.float), |ty| self.scalar_type(ty))?);
        let shape = self.shape(sizes)?;
        let unique = self.value_name(name, is_in_block);
        let value = self.add_zeros(unique, element, shape);
        let operand = self.tensor_or_element(value, vec![]);
        self.declare_let(name, operand, is_in_block)?;
        self.accumulators.push(Accumulator { name: name.clone(), value, is_read: false.into() });
        Ok(())
    }

    fn add_zeros(&mut self, name: String, element: Element, shape: Vec<ExprId>) -> ValueId {
        let definition = Definition::Scatter(vec![]);
        self.graph.add(Value { name, kind: ValueKind::Tensor, element, shape, definition })
    }

    /// The accumulator that `name` stands for, unless a later name hides it.
    pub(super) fn accumulator_named(&self, name: &Ident) -> Option<&Accumulator> {
        let value = match *self.find(name)? {
            Operand::Tensor(value, _) => value,
            Operand::Scalar(id) if let Op::Read(value) = self.graph.exprs[id].op => value,
            _ => return None,
        };
        self.accumulators.iter().find(|accumulator| accumulator.value == value && accumulator.name == *name)
    }

    /// A whole `for` statement.
    pub(super) fn scatter(&mut self, step: &Step) -> Result<()> {
        let always = self.graph.exprs.always();
        self.step(step, &[], always)?;
        for name in targets(step) {
            if self.accumulator_named(name).is_some_and(|accumulator| accumulator.is_read.get()) {
                let remedy = "read it only after the last `for` that adds to it";
                return fail(name.span(), format!("`{name}` has been read, so it is complete; {remedy}"));
            }
        }
        Ok(())
    }

    /// Checks `steps`, which are taken at each point of `domain` where `guard` holds.
    fn steps(&mut self, steps: &[Step], domain: &[ExprId], guard: ExprId) -> Result<()> {
        self.in_branch(guard, true, |checker| steps.iter().try_for_each(|step| checker.step(step, domain, guard)))
    }

    fn step(&mut self, step: &Step, domain: &[ExprId], guard: ExprId) -> Result<()> {
        match step {
            Step::Let(names, value) => self.name_values(names, value),
            Step::Add(target, operator, value) => self.add_term((target, *operator, value), domain, guard),
            Step::If(condition, branches) => {
                let holds = self.typed(condition, Type::Bool)?;
                let fails = self.graph.exprs.unary(UnaryOp::Not, holds);
                branches.iter().zip([holds, fails]).try_for_each(|(steps, own)| {
                    let guard = self.graph.exprs.all([guard, own]);
                    self.steps(steps, domain, guard)
                })
            }
            Step::For(binders, steps) => self.scoped(|checker| {
                let mut found = Default::default();
                uses(std::slice::from_ref(step), &mut found);
                checker.is_binding_for = true;
                let domain = [domain, &checker.bind_axes(binders, &found.concat(), None)?].concat();
                checker.is_binding_for = false;
                super::size::limit_rank(domain.iter().map(|_| binders[0].name.span()))?;
                checker.steps(steps, &domain, guard)
            }),
        }
    }

    fn add_term(
        &mut self,
        (target, operator, value): (&Expr, Reduction, &Expr),
        domain: &[ExprId],
        guard: ExprId,
    ) -> Result<()> {
        let ExprKind::Index(name, indices) = &target.kind else { unreachable!("a target is a name with indices") };
        let (id, own) = (self.target(name, spelling(operator))?, spelling(operator));
        let earlier = spelling(*self.operators.entry(id).or_insert(operator));
        if earlier != own {
            return fail(name.span(), format!("`{name}` is filled with `{earlier}`; give `{own}` a `let` of its own"));
        }
        let (shape, ty) = (self.graph[id].shape.clone(), self.graph[id].element.computed());
        if !ty.is_float() {
            return fail(
                name.span(),
                format!("`{own}` takes floats; fill a `let` of floats, and convert that for `{name}`"),
            );
        }
        if indices.len() != shape.len() {
            let axes = count(shape.len(), "axis", "axes");
            return fail(name.span(), format!("`{name}` has {axes}; give it one index for each"));
        }
        let index = self.positions(name, id, vec![], indices)?;
        let term = Term { domain: domain.to_vec(), index, guard, value: self.typed(value, ty)? };
        let Definition::Scatter(terms) = self.graph[id].definition.clone() else { unreachable!("a target is one") };
        self.graph.redefine(id, shape, Definition::Scatter([terms, vec![term]].concat()));
        Ok(())
    }

    /// The scatter that `name` stands for. An output becomes one when it is first added to.
    fn target(&mut self, name: &Ident, operator: &str) -> Result<ValueId> {
        if let Some(accumulator) = self.accumulator_named(name) {
            return Ok(accumulator.value);
        }
        let Some(position) = self.outputs.iter().position(|output| output.name == *name && self.find(name).is_none())
        else {
            return fail(
                name.span(),
                format!("`{operator}` needs an output, or a `let` with only a shape: `let {name}: [N];`"),
            );
        };
        let output = &self.outputs[position];
        let id = output.defined.unwrap_or_else(|| {
            self.add_zeros(name.to_string(), self.outputs[position].element, self.outputs[position].shape.clone())
        });
        if !matches!(self.graph[id].definition, Definition::Scatter(_)) {
            return fail(name.span(), format!("`{name}` is already defined; fill it with `{operator}` alone"));
        }
        Ok(*self.outputs[position].defined.insert(id))
    }

    /// Each accumulator has a term. No check or range reads one, as those are settled before anything is written.
    pub(super) fn finish_accumulators(&mut self) -> Result<()> {
        let graph = &self.graph;
        let all = graph.live().into_iter().flat_map(|id| graph[id].definition.roots());
        let ranges = graph.exprs.reachable(all).into_iter().filter(|&id| graph.exprs.is_axis(id));
        let early = graph.needed_by(graph.values_read(ranges.chain(graph.checks.iter().flat_map(Check::roots))));
        for Accumulator { name, value, .. } in &self.accumulators {
            if graph[*value].definition.roots().is_empty() {
                return fail(
                    name.span(),
                    format!("nothing is added to `{name}`; fill it with `for .. {{ {name}[..] += ..; }}`"),
                );
            }
            if early.contains(value) {
                let problem = format!("a range or a `require` depends on `{name}`, which a `for` fills");
                return fail(name.span(), format!("{problem}; split the kernel in two"));
            }
        }
        for (&target, &operator) in self.operators.iter().filter(|&(_, &operator)| operator != Reduction::Sum) {
            extremes::define(&mut self.graph, target, operator);
        }
        Ok(())
    }
}
