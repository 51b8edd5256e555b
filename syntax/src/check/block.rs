//! Blocks, such as a helper's body. A statement in one becomes the kernel's own, with an axis in front for each index
//! around the block that it depends on (lambda lifting).
//!
//! ```text
//! out[r] = { let e[c] = exp(x[r, c]); sum(c => e[c]) };     =>     let e[r, c] = exp(x[r, c]); out[r] = sum(c => e[r, c]);
//! ```

use std::collections::{BTreeSet, HashMap};

use gatherfuse_ir::{BinaryOp, Check, Definition, Expr as Node, ExprId, Term, UnaryOp, ValueId};
use syn::{Ident, Result};

use super::size::limit_rank;
use super::{Checker, Operand, distinct, fail, scatter};
use crate::ast::{Expr, Statement};

/// What decides whether an expression is reached.
#[derive(Clone, Copy)]
pub(super) enum Enclosing {
    /// A branch that is taken where the condition has this value.
    Branch(ExprId, bool),
    Loop(ExprId),
}

/// A statement, moved out of its block.
pub(super) struct Lifted {
    /// The indices around it that it depends on.
    pub indices: Vec<ExprId>,
    /// Its expressions, with axes of their own for those indices.
    copies: HashMap<ExprId, ExprId>,
}

impl Lifted {
    pub fn expr(&self, id: ExprId) -> ExprId {
        self.copies.get(&id).copied().unwrap_or(id)
    }

    /// The axes for the indices around it, and then `own`.
    pub fn behind(&self, own: &[ExprId]) -> Vec<ExprId> {
        self.indices.iter().chain(own).map(|&id| self.expr(id)).collect()
    }
}

fn fills(statement: &Statement, name: &Ident) -> bool {
    matches!(statement, Statement::For(step) if scatter::targets(step).contains(&name))
}

impl Checker<'_> {
    pub(super) fn block(&mut self, statements: &[Statement], value: &Expr) -> Result<Operand> {
        self.scoped(|checker| {
            let mut unfinished: Vec<&Ident> = vec![];
            for (position, statement) in statements.iter().enumerate() {
                match statement {
                    Statement::Define { storage: None, targets, value, .. }
                        if !targets.iter().any(|it| it.is_indexed) =>
                    {
                        checker.name_values(&Vec::from_iter(targets.iter().map(|it| it.name.clone())), value)?;
                        continue;
                    }
                    Statement::Accumulator(name, ..) => unfinished.push(name),
                    Statement::For(step)
                        if let Some(name) = scatter::targets(step).into_iter().find(|it| !unfinished.contains(it)) =>
                    {
                        let remedy = format!("declare `let {name}: [N];` in it, and give that as its value");
                        return fail(name.span(), format!("a block fills only its own `let`s; {remedy}"));
                    }
                    _ => {}
                }
                checker.statement(statement, true)?;
                let is_finished = |name: &mut &Ident| !statements[position + 1..].iter().any(|it| fills(it, name));
                unfinished.extract_if(.., is_finished).try_for_each(|name| checker.lift_accumulator(name))?;
            }
            checker.operand(value)
        })
    }

    /// `let names = value;`, which makes no intermediate.
    pub(super) fn name_values(&mut self, names: &[Ident], value: &Expr) -> Result<()> {
        distinct(names)?;
        let whole = self.operand(value)?;
        let values = self.unpack(whole, names.len(), value.span)?;
        self.scope.extend(names.iter().map(ToString::to_string).zip(values));
        Ok(())
    }

    /// Runs `body`, which is reached only where `condition` has the value `is_taken`.
    pub(super) fn in_branch<R>(
        &mut self,
        condition: ExprId,
        is_taken: bool,
        body: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        self.scoped(|checker| {
            checker.enclosing.push(Enclosing::Branch(condition, is_taken));
            body(checker)
        })
    }

    /// A name for an intermediate of a block, which no other value has.
    pub(super) fn unique_name(&mut self, name: &Ident) -> String {
        let mut unique = name.to_string();
        while self.names.contains_key(&unique) {
            let copies = self.names.get_mut(&name.to_string()).expect("it was the first to be tried");
            *copies += 1;
            unique = format!("{name}{copies}");
        }
        self.names.insert(unique.clone(), 1);
        unique
    }

    /// Lifts a statement that is made of `roots`, and binds the axes `own`.
    pub(super) fn lift(&mut self, roots: &[ExprId], own: &[ExprId]) -> Lifted {
        let (exprs, all) = (&mut self.graph.exprs, [roots, own].concat());
        let axes = BTreeSet::from_iter(all.iter().flat_map(|&root| exprs.free_axes(root)).copied());
        let indices = Vec::from_iter(axes.iter().copied().filter(|axis| !own.contains(axis)));
        let mut copies = HashMap::new();
        // In their order, which is that of the terms of a gradient.
        for id in exprs.reachable(all.into_iter().filter(|_| !indices.is_empty())) {
            let Node { op, args, ty } = exprs[id].clone();
            let args = Vec::from_iter(args.iter().map(|arg| copies[arg]));
            let copy = match axes.contains(&id) {
                true => exprs.new_axis(exprs.axis_name(id).to_owned(), args[0]),
                false => exprs.make(op, args, ty),
            };
            copies.insert(id, copy);
        }
        Lifted { indices, copies }
    }

    /// A lifted `value`, at the indices around its statement.
    pub(super) fn seen_from_block(&mut self, value: ValueId, lifted: &Lifted) -> Operand {
        self.lifted_axes.insert(value, lifted.indices.len());
        self.tensor_or_element(value, lifted.indices.clone())
    }

    /// `check`, made to pass wherever it is not reached, over all the indices that it then depends on.
    pub(super) fn lifted_check(&mut self, Check { domain, mut holds, message, details }: Check) -> Check {
        let exprs = &mut self.graph.exprs;
        for &enclosing in self.enclosing.iter().rev() {
            let is_skipped = match enclosing {
                Enclosing::Branch(condition, true) => exprs.unary(UnaryOp::Not, condition),
                Enclosing::Branch(condition, false) => condition,
                Enclosing::Loop(axis) if exprs.is_uniform(exprs.extent(axis)) || exprs.depends_on(holds, axis) => {
                    continue;
                }
                Enclosing::Loop(axis) => {
                    let zero = exprs.int(0);
                    exprs.binary(BinaryOp::Le, exprs.extent(axis), zero)
                }
            };
            holds = exprs.binary(BinaryOp::Or, is_skipped, holds);
        }
        let lifted = self.lift(&[&details[..], &[holds]].concat(), &domain);
        let details = details.iter().map(|&detail| lifted.expr(detail)).collect();
        Check { domain: lifted.behind(&domain), holds: lifted.expr(holds), message, details }
    }

    /// Gives the accumulator `name`, whose last `for` has been checked, the axes that its terms depend on.
    fn lift_accumulator(&mut self, name: &Ident) -> Result<()> {
        let Some(value) = self.accumulator_named(name).map(|accumulator| accumulator.value) else { return Ok(()) };
        let definition = self.graph[value].definition.clone();
        let Definition::Scatter(terms) = &definition else { unreachable!("an accumulator is one") };
        let own = Vec::from_iter(terms.iter().flat_map(|term| term.domain.iter().copied()));
        let lifted = self.lift(&definition.roots(), &own);
        let exprs = &self.graph.exprs;
        if let Some(&index) = lifted.indices.iter().find(|&&index| !exprs.is_uniform(exprs.extent(index))) {
            let problem =
                format!("it would be stored for each `{}`, whose range is not a size", exprs.axis_name(index));
            return fail(name.span(), format!("`{name}` cannot be filled here: {problem}"));
        }
        let sizes = lifted.indices.iter().map(|&index| exprs.extent(index));
        let shape = Vec::from_iter(sizes.chain(self.graph[value].shape.iter().copied()));
        let terms = Vec::from_iter(terms.iter().map(|Term { domain, index, guard, value }| Term {
            domain: lifted.behind(domain),
            index: lifted.behind(index),
            guard: lifted.expr(*guard),
            value: lifted.expr(*value),
        }));
        for axes in terms.iter().map(|term| &term.domain).chain([&shape]) {
            limit_rank(axes.iter().map(|_| name.span()))?;
        }
        self.graph.redefine(value, shape, Definition::Scatter(terms));
        let operand = self.seen_from_block(value, &lifted);
        self.scope.push((name.to_string(), operand));
        Ok(())
    }
}
