//! Gives each index its range: the one written, the output's size, or the size of the first axis that it indexes.

use gatherfuse_ir::index::Polynomial;
use gatherfuse_ir::{BinaryOp, Definition, ExprId, Exprs, Scalar, Solved, Type, ValueId};
use syn::{Ident, Result};

use super::block::Enclosing;
use super::size::limit_rank;
use super::{Checker, Operand, count, distinct, fail, scatter};
use crate::ast::{Binder, Expr, ExprKind, Statement};

impl Checker<'_> {
    /// Binds the indices of a `let`, a `require`, or an output of this `shape`. They all start at 0.
    pub(super) fn bind_target_axes(
        &mut self,
        binders: &[Binder],
        uses: &[&Expr],
        shape: Option<&[ExprId]>,
    ) -> Result<Vec<ExprId>> {
        let mut starts = binders.iter().filter_map(|binder| binder.range.as_ref()).map(|(start, _)| start);
        match starts.find(|start| !matches!(start.kind, ExprKind::Int(0))) {
            Some(start) => fail(start.span, "this range must start at 0; add the offset where the index is used"),
            None => self.bind_axes(binders, uses, shape),
        }
    }

    pub(super) fn bind_axes(
        &mut self,
        binders: &[Binder],
        uses: &[&Expr],
        shape: Option<&[ExprId]>,
    ) -> Result<Vec<ExprId>> {
        distinct(binders.iter().map(|binder| &binder.name))?;
        limit_rank(binders.iter().map(|binder| binder.name.span()))?;
        let mut axes = vec![];
        for (position, Binder { name, range }) in binders.iter().enumerate() {
            let (size, mut offset) = (shape.map(|shape| shape[position]), None);
            let extent = match (range, size) {
                (None, Some(size)) => size,
                (None, None) => {
                    // An index that is checked on the way is checked again where it stands, under its own branches.
                    let checks = self.graph.checks.len();
                    let extent = self.infer_extent(name, uses)?;
                    self.graph.checks.truncate(checks);
                    extent
                }
                (Some((start, end)), _) => {
                    let (first, mut extent) = (self.typed(start, Type::Int)?, self.typed(end, Type::Int)?);
                    if !self.graph.exprs.is_zero(first) {
                        (offset, extent) = (Some(first), self.graph.exprs.binary(BinaryOp::Sub, extent, first));
                    }
                    if let Some(size) = size.filter(|&size| size != extent) {
                        return fail(
                            end.span,
                            format!("this axis of the output has size `{}`; write that", self.graph.show(size)),
                        );
                    }
                    extent
                }
            };
            let axis = self.graph.exprs.new_axis(name.to_string(), extent);
            if range.is_none() {
                self.inferred.insert(axis);
            }
            let value = offset.map_or(axis, |offset| self.graph.exprs.binary(BinaryOp::Add, offset, axis));
            self.scope.push((name.to_string(), Operand::Scalar(value)));
            self.enclosing.push(Enclosing::Loop(axis));
            axes.push(axis);
        }
        Ok(axes)
    }

    fn infer_extent(&mut self, name: &Ident, uses: &[&Expr]) -> Result<ExprId> {
        let is_alone = |index: &Expr| index.as_name() == Some(name);
        let is_next = |index: &Expr| {
            let ExprKind::Operator("+", operands) = &index.kind else { return false };
            operands.iter().any(is_alone) && operands.iter().any(|operand| matches!(operand.kind, ExprKind::Int(1)))
        };
        let [sites, next_sites] = [&is_alone as &Pattern, &is_next].map(|pattern| {
            let mut sites = vec![];
            uses.iter().for_each(|expr| find_sites(expr, (name, pattern), &mut sites));
            sites
        });
        for (tensor, earlier) in sites {
            if let Some(output) = self.outputs.iter().find(|output| output.name == *tensor && self.is_binding_for)
                && let Some(&size) = output.shape.get(earlier.len()).filter(|_| self.find(tensor).is_none())
            {
                return Ok(size);
            }
            let Some(Operand::Tensor(value, given)) = self.find(tensor).cloned() else { continue };
            let dim = given.len() + earlier.len();
            let Some(&size) = self.graph[value].shape.get(dim) else {
                return self.too_many_indices(tensor, value, given.len());
            };
            // The bounds of `K` rows, read as `ptr[k]` and `ptr[k + 1]`.
            if let Some(&Solved { symbol, factor: 1, rest, .. }) =
                self.graph.signature.solved.iter().find(|solved| (solved.input, solved.dim) == (value, dim))
                && self.graph.exprs.as_const(rest) == Some(Scalar::I64(1))
                && next_sites.iter().any(|&(other, before)| other == tensor && before.len() == earlier.len())
            {
                return Ok(self.graph.symbol(symbol));
            }
            let index_at = |checker: &mut Self, position: usize| match given.get(position) {
                Some(&given) => Ok(given),
                None => checker.typed(&earlier[position - given.len()], Type::Int),
            };
            if let Some(table) = self.graph.size_table(size) {
                let entry = index_at(self, 0)?;
                return Ok(self.graph.read(table, vec![entry]));
            }
            // A ragged size needs the indices before it, but only those that it depends on.
            let (mut needed, mut index) = (vec![], vec![]);
            for (position, axis) in self.own_axes(value).into_iter().enumerate() {
                if self.graph.exprs.depends_on(size, axis) {
                    needed.push(axis);
                    index.push(index_at(self, position)?);
                }
            }
            return Ok(self.graph.exprs.substitute(size, &needed, &index));
        }
        fail(
            name.span(),
            format!("`{name}` indexes no axis by itself, so its range is unknown; write `{name} in 0..n`"),
        )
    }

    pub(super) fn own_axes(&self, value: ValueId) -> Vec<ExprId> {
        match &self.graph[value].definition {
            Definition::Map { axes, .. } => axes.clone(),
            _ => vec![],
        }
    }

    fn too_many_indices<T>(&self, name: &Ident, value: ValueId, given: usize) -> Result<T> {
        let axes = count(self.graph[value].shape.len() - given, "axis", "axes");
        fail(name.span(), format!("`{name}` has only {axes}; give it one index for each"))
    }

    pub(super) fn index(&mut self, name: &Ident, indices: &[Expr]) -> Result<Operand> {
        let (value, given) = match self.lookup(name)? {
            Operand::Tensor(value, given) => (value, given),
            scalar if indices.is_empty() => return Ok(scalar),
            _ => return fail(name.span(), format!("`{name}` is not a tensor; remove the indices")),
        };
        if given.len() + indices.len() > self.graph[value].shape.len() {
            return self.too_many_indices(name, value, given.len());
        }
        let index = self.positions(name, value, given, indices)?;
        Ok(self.tensor_or_element(value, index))
    }

    /// `index`, a start of an index into `value`, followed by `indices`.
    pub(super) fn positions(
        &mut self,
        name: &Ident,
        value: ValueId,
        mut index: Vec<ExprId>,
        indices: &[Expr],
    ) -> Result<Vec<ExprId>> {
        for (dim, expr) in indices.iter().enumerate() {
            let is_unknown = |&name: &&Ident| self.find(name).is_none() && self.constant(name).is_none();
            if let Some(unbound) = expr.as_name().filter(is_unknown) {
                let remedy = format!("put it on the left of `=`, or reduce over it with `sum({unbound} => ..)`");
                return fail(expr.span, format!("index `{unbound}` is not bound; {remedy}"));
            }
            let position = self.typed(expr, Type::Int)?;
            let size = self.graph.sizes_at(value, &index)[index.len()];
            let exprs = &self.graph.exprs;
            if let Some(axis) = expr.as_name().filter(|_| self.inferred.contains(&position))
                && exprs.extent(position) != size
                && !is_one_more(exprs, size, exprs.extent(position))
                && self.calls.is_empty()
            {
                let is_one_past = is_one_more(exprs, exprs.extent(position), size);
                let (extent, size) = (self.graph.show(exprs.extent(position)), self.graph.show(size));
                let remedy = match is_one_past {
                    true => format!("write `{axis} in 0..{size}`"),
                    false => format!("give both one size, or write `{axis} in 0..{extent}` to read 0 past the end"),
                };
                return fail(
                    expr.span,
                    format!("`{axis}` runs over `{extent}`, but axis {dim} of `{name}` has size `{size}`; {remedy}"),
                );
            }
            index.push(position);
        }
        Ok(index)
    }

    pub(super) fn tensor_or_element(&mut self, value: ValueId, index: Vec<ExprId>) -> Operand {
        match index.len() == self.graph[value].shape.len() {
            true => Operand::Scalar(self.graph.read(value, index)),
            false => Operand::Tensor(value, index),
        }
    }
}

/// Whether `size` is `K + 1` for an `extent` of `K`, as the bounds of some rows are.
fn is_one_more(exprs: &Exprs, size: ExprId, extent: ExprId) -> bool {
    let difference = Polynomial::of(exprs, size).add(&Polynomial::of(exprs, extent), -1);
    difference.as_const() == Some(1) && exprs.as_const(size).is_none()
}

type Pattern<'a> = dyn Fn(&Expr) -> bool + 'a;

/// Each is a tensor, and the indices before the one that was looked for.
type Sites<'e> = Vec<(&'e Ident, &'e [Expr])>;

/// Each place where an index of `name` fits `pattern`, in reading order.
fn find_sites<'e>(expr: &'e Expr, (name, pattern): (&Ident, &Pattern), sites: &mut Sites<'e>) {
    let parts: Vec<&Expr> = match &expr.kind {
        ExprKind::Int(_)
        | ExprKind::Float(_)
        | ExprKind::Bool(_)
        | ExprKind::Name(_)
        | ExprKind::Variant(..)
        | ExprKind::Batch(_) => vec![],
        ExprKind::Index(tensor, indices) => {
            let position = indices.iter().position(pattern);
            sites.extend(position.map(|position| (tensor, &indices[..position])));
            indices.iter().collect()
        }
        ExprKind::Call(_, parts) | ExprKind::Operator(_, parts) | ExprKind::Tuple(parts) => parts.iter().collect(),
        ExprKind::Reduce(_, binders, body) => seeing(name, binders, [&**body]),
        ExprKind::Cast(operand, _) => vec![operand],
        ExprKind::Match(value, arms) => [&**value].into_iter().chain(arms.iter().map(|arm| &arm.value)).collect(),
        ExprKind::If(parts) => parts.iter().collect(),
        ExprKind::Block(statements, value) => return find_sites_in_block(statements, value, (name, pattern), sites),
    };
    parts.into_iter().for_each(|part| find_sites(part, (name, pattern), sites));
}

/// The ranges of `binders`, and `inside` unless they hide `name` from it.
fn seeing<'e>(name: &Ident, binders: &'e [Binder], inside: impl IntoIterator<Item = &'e Expr>) -> Vec<&'e Expr> {
    let ranges = binders.iter().filter_map(|binder| binder.range.as_ref()).flat_map(|(start, end)| [start, end]);
    ranges.chain(inside.into_iter().filter(|_| binders.iter().all(|binder| binder.name != *name))).collect()
}

/// The block's own tensors do not count, as they have no sizes yet.
fn find_sites_in_block<'e>(
    statements: &'e [Statement],
    value: &'e Expr,
    sought: (&Ident, &Pattern),
    sites: &mut Sites<'e>,
) {
    let (name, mut own) = (sought.0, vec![]);
    let mut search = |parts: Vec<&'e Expr>, own: &[&Ident]| {
        let mut found = vec![];
        parts.into_iter().for_each(|part| find_sites(part, sought, &mut found));
        sites.extend(found.into_iter().filter(|(tensor, _)| !own.contains(tensor)));
    };
    for statement in statements {
        let parts = match statement {
            Statement::Define { targets, value, .. } => seeing(name, &targets[0].axes, [value]),
            Statement::Require { axes, condition, details, .. } => {
                seeing(name, axes, [condition].into_iter().chain(details))
            }
            Statement::Call(axes, call) => seeing(name, axes, [call]),
            Statement::Accumulator(..) => vec![],
            Statement::For(step) => {
                let mut found = Default::default();
                scatter::uses(std::slice::from_ref(step), &mut found);
                if step.binds(name) { vec![] } else { found.concat() }
            }
        };
        search(parts, &own);
        if statement.names().contains(&name) {
            return;
        }
        if !matches!(statement, Statement::Define { targets, .. } if !targets[0].is_indexed) {
            own.extend(statement.names());
        }
    }
    search(vec![value], &own);
}
