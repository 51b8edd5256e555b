//! Checks the parameters that are tensors or lists, and the sizes that they bring in.

use gatherfuse_ir::index::Polynomial;
use gatherfuse_ir::{Definition, Element, ExprId, Solved, SymbolId, SymbolKind, Type, Value, ValueId, ValueKind};
use syn::{Ident, Result};

use super::size::limit_rank;
use super::{Checker, Operand, fail};
use crate::ast::{Expr, ExprKind, Param, ParamKind, TypeName};

/// The element type of a tensor or a list, and its sizes: a list's length first.
pub(super) fn declared(param: &Param) -> Option<(&TypeName, Vec<&Expr>)> {
    match &param.kind {
        ParamKind::Tensor(element, shape) => Some((element, shape.iter().collect())),
        ParamKind::List { element, shape, length } => {
            Some((element, [length].into_iter().chain(shape.iter().flatten()).collect()))
        }
        _ => None,
    }
}

impl Checker<'_> {
    pub(super) fn input(&mut self, param: &Param) -> Result<ValueId> {
        let (element, sizes) = declared(param).expect("it is no option");
        limit_rank(sizes.iter().map(|size| size.span))?;
        let (kind, element) = match param.kind {
            ParamKind::List { shape: None, .. } => (ValueKind::Numbers, Element::Computed(self.scalar_type(element)?)),
            ParamKind::List { .. } => (ValueKind::List, self.element(element)?),
            _ => (ValueKind::Tensor, self.element(element)?),
        };
        let (mut shape, mut solved) = (vec![], vec![]);
        for &size in &sizes {
            shape.push(match (&size.kind, shape.first(), self.unknowns(size).as_slice()) {
                (ExprKind::Index(name, indices), Some(&length), _) if kind == ValueKind::List => {
                    self.varying_size(name, indices, length)?
                }
                (.., [unknown, rest @ ..]) if kind == ValueKind::Tensor && rest.iter().all(|name| name == unknown) => {
                    let (size, solution) = self.solve(size, unknown)?;
                    solved.push((shape.len(), solution));
                    size
                }
                (.., [unknown, ..]) => {
                    let rule = "only a tensor's size is solved, and for one name that no earlier parameter gives";
                    return fail(unknown.span(), format!("this size cannot be solved for `{unknown}`; {rule}"));
                }
                _ => self.fixed_size(size)?,
            });
        }
        self.check_batch_axes(&sizes, &shape)?;
        let name = param.name.to_string();
        let id = self.graph.add(Value { name, kind, element, shape, definition: Definition::Input });
        let solved =
            solved.into_iter().map(|(dim, (symbol, factor, rest))| Solved { symbol, input: id, dim, factor, rest });
        self.graph.signature.solved.extend(solved);
        let operand = self.tensor_or_element(id, vec![]);
        self.declare(&param.name, operand).map(|()| id)
    }

    /// The new names in the arithmetic of `size`.
    fn unknowns<'e>(&self, size: &'e Expr) -> Vec<&'e Ident> {
        let (mut pending, mut names) = (vec![size], vec![]);
        while let Some(part) = pending.pop() {
            match &part.kind {
                ExprKind::Operator(_, operands) => pending.extend(operands),
                ExprKind::Name(name) if self.is_new_size(name) => names.push(name),
                _ => {}
            }
        }
        names
    }

    /// Declares `unknown`. Gives `size`, and that as a symbol times a factor, plus a rest.
    fn solve(&mut self, size: &Expr, unknown: &Ident) -> Result<(ExprId, (SymbolId, i64, ExprId))> {
        let symbol = self.symbol(unknown, SymbolKind::Dimension)?;
        let (whole, variable) = (self.fixed_size(size)?, self.graph.symbol(symbol));
        let Some((factor, rest)) = Polynomial::of(&self.graph.exprs, whole).linear_in(&self.graph.exprs, variable)
        else {
            let remedy = format!("write it as `2 * {unknown} + 1` is written, or make `{unknown}` a `Size` option");
            return fail(unknown.span(), format!("this size cannot be solved for `{unknown}`; {remedy}"));
        };
        Ok((whole, (symbol, factor, rest.expr(&mut self.graph.exprs))))
    }

    pub(super) fn fixed_size(&mut self, size: &Expr) -> Result<ExprId> {
        match self.typed(size, Type::Int)? {
            id if self.graph.exprs.is_uniform(id) => Ok(id),
            _ => fail(size.span, "a shape cannot depend on elements or reductions; pass the size as a `Size` option"),
        }
    }

    /// `name[length]`: a size that each tensor of a list has its own of. Gives the longest.
    fn varying_size(&mut self, name: &Ident, indices: &[Expr], length: ExprId) -> Result<ExprId> {
        let spelling = format!("{name}[{}]", self.graph.show(length));
        if indices.len() != 1 || self.fixed_size(&indices[0])? != length {
            return fail(name.span(), format!("a list has one such size for each tensor; write `{spelling}`"));
        }
        let earlier = self.graph.signature.symbols.iter().position(|symbol| symbol.name == spelling);
        let symbol = match earlier {
            Some(symbol) => symbol,
            None => {
                let table = self.graph.add(Value {
                    name: name.to_string(),
                    kind: ValueKind::Numbers,
                    element: Element::Computed(Type::Int),
                    shape: vec![length],
                    definition: Definition::Input,
                });
                self.declare(name, Operand::Tensor(table, vec![]))?;
                self.graph.signature.add_symbol(spelling, SymbolKind::Longest(table))
            }
        };
        Ok(self.graph.symbol(symbol))
    }
}
