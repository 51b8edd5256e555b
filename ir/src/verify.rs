//! The invariants that every pass may assume and must keep. A failure here is the compiler's fault.

use crate::{BinaryOp, Definition, Expr, ExprId, Graph, Op, Reduction, Type, UnaryOp, ValueId};

#[derive(Debug, thiserror::Error)]
#[error("invalid graph: {0}")]
pub struct Invalid(String);

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(problem())) }
}

impl Graph {
    pub fn verify(&self) -> Result<(), Invalid> {
        for id in self.in_order().ok_or_else(|| Invalid("a value is computed from itself".into()))? {
            self.verify_value(id).map_err(|Invalid(problem)| Invalid(format!("in `{}`, {problem}", self[id].name)))?;
        }
        for check in &self.checks {
            ensure(self.exprs[check.holds].ty == Type::Bool, || "a check is not a condition".into())?;
            ensure(check.message.matches("{}").count() == check.details.len(), || "a message lacks details".into())?;
            self.verify_scope(&check.domain, &check.roots())?;
        }
        Ok(())
    }

    fn verify_value(&self, id: ValueId) -> Result<(), Invalid> {
        let value = &self[id];
        let ty = value.element.computed();
        ensure(!self.operands(id).iter().any(|&operand| self.is_output(operand)), || "an output is read".into())?;
        let is_let = matches!(value.definition, Definition::Map { .. }) && !self.is_output(id);
        ensure(is_let || value.shape.iter().all(|&size| self.exprs.is_uniform(size)), || "the shape is ragged".into())?;
        match &value.definition {
            Definition::Input => Ok(()),
            Definition::Map { axes, body } => {
                ensure(axes.len() == value.shape.len(), || "the axes do not match the shape".into())?;
                ensure(self.exprs[*body].ty == ty, || "the body has another type than the value".into())?;
                self.verify_scope(axes, &value.definition.roots())
            }
            Definition::Collected(collected) => {
                ensure(self.exprs[collected.part].ty == ty, || "a chunk has another type than the value".into())?;
                let is_inside = |(&index, &size)| self.exprs.is_within(index, size);
                ensure(collected.index.iter().zip(&value.shape).all(is_inside), || "a chunk may overrun".into())?;
                self.verify_scope(&collected.axes, &value.definition.roots())
            }
            Definition::Scan(scan) => {
                let extents = scan.axes.iter().map(|&axis| self.exprs.extent(axis));
                ensure(extents.eq(value.shape.clone()) && scan.dim < scan.axes.len(), || {
                    "a scan's axes are amiss".into()
                })?;
                let is_typed = |part: &ExprId| self.exprs[*part].ty == ty || scan.reduction.is_search();
                ensure(scan.factor.iter().chain([&scan.term]).all(is_typed), || "a term has the wrong type".into())?;
                self.verify_scope(&scan.axes, &value.definition.roots())
            }
            Definition::Scatter(terms) | Definition::ScatterMax(terms) => terms.iter().try_for_each(|term| {
                ensure(term.index.len() == value.shape.len(), || "a term's index does not match the shape".into())?;
                let types = (self.exprs[term.guard].ty, self.exprs[term.value].ty);
                ensure(types == (Type::Bool, ty), || "a term has the wrong type".into())?;
                self.verify_scope(&term.domain, &term.roots())
            }),
        }
    }

    /// `domain` lists distinct axes, each after those it needs, and binds all that `roots` use.
    fn verify_scope(&self, domain: &[ExprId], roots: &[ExprId]) -> Result<(), Invalid> {
        for (position, &axis) in domain.iter().enumerate() {
            let outer = &domain[..position];
            ensure(self.exprs.is_axis(axis) && !outer.contains(&axis), || "a domain is not distinct axes".into())?;
            let needs = self.exprs.free_axes(self.exprs.extent(axis));
            ensure(needs.iter().all(|needed| outer.contains(needed)), || "an extent needs a later axis".into())?;
        }
        for axis in roots.iter().flat_map(|&root| self.exprs.free_axes(root)) {
            ensure(domain.contains(axis), || format!("axis `{}` is unbound", self.exprs.axis_name(*axis)))?;
        }
        let exprs = self.exprs.reachable(roots.iter().copied());
        exprs
            .into_iter()
            .try_for_each(|id| ensure(self.is_well_typed(id), || format!("`{}` is ill-typed", self.show(id))))
    }

    fn is_well_typed(&self, id: ExprId) -> bool {
        let &Expr { op, ref args, ty } = &self.exprs[id];
        let types: Vec<Type> = args.iter().map(|&arg| self.exprs[arg].ty).collect();
        match (op, types.as_slice()) {
            (Op::Const(_), []) | (Op::Cast, [_]) => true,
            (Op::Symbol(symbol), []) => self.signature.symbols.get(symbol).is_some_and(|symbol| symbol.ty() == ty),
            (Op::Axis(_) | Op::ChunkStart, [Type::Int]) | (Op::Chunk(_), [Type::Int, Type::Int]) => ty == Type::Int,
            (Op::Detach, &[x]) => x == ty,
            (Op::Narrow(element), &[x]) => x == ty && ty == element.computed() && ty.is_float(),
            (Op::Unary(UnaryOp::Not), &[x]) => x == ty && ty == Type::Bool,
            (Op::Unary(UnaryOp::Neg | UnaryOp::Abs), &[x]) => x == ty && ty != Type::Bool,
            (Op::Unary(_), &[x]) => x == ty && ty.is_float(),
            (Op::Binary(op), &[a, b]) if op.is_comparison() => a == b && a != Type::Bool && ty == Type::Bool,
            (Op::Binary(BinaryOp::And | BinaryOp::Or), &[Type::Bool, Type::Bool]) => ty == Type::Bool,
            (Op::Binary(BinaryOp::And | BinaryOp::Or), _) => false,
            (Op::Binary(op), &[a, b]) if op.is_on_integers() => [a, b, ty] == [Type::Int; 3],
            (Op::Binary(_), &[a, b]) => a == b && a == ty && ty != Type::Bool,
            (Op::Select, &[Type::Bool, a, b]) => a == b && a == ty,
            (Op::Read(value), index) => {
                index == vec![Type::Int; self[value].shape.len()] && ty == self[value].element.computed()
            }
            (Op::Reduce(reduction), &[_, body]) if self.exprs.is_axis(args[0]) => match reduction {
                Reduction::Any => body == Type::Bool && ty == body,
                Reduction::ArgMax | Reduction::ArgMin => body != Type::Bool && ty == Type::Int,
                _ => body != Type::Bool && ty == body,
            },
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests;
