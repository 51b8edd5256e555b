//! Calls: built-in functions, reductions, and helpers, which are expanded in place.

use std::ops::RangeInclusive;

use gatherfuse_ir::{BinaryOp, ExprId, Op, Reduction, Type, UnaryOp};
use syn::{Error, Ident, Result};

use super::{Checker, Operand, count, distinct, fail};
use crate::ast::{Binder, Expr, Helper, HelperParam};
use crate::helpers::Layer;

const FUNCTIONS: &[(&str, UnaryOp)] = &[
    ("abs", UnaryOp::Abs),
    ("sqrt", UnaryOp::Sqrt),
    ("floor", UnaryOp::Floor),
    ("ceil", UnaryOp::Ceil),
    ("round", UnaryOp::Round),
    ("exp", UnaryOp::Exp),
    ("log2", UnaryOp::Log2),
    ("sin", UnaryOp::Sin),
    ("cos", UnaryOp::Cos),
    ("atan", UnaryOp::Atan),
];

const REDUCTIONS: &[(&str, Reduction)] = &[
    ("sum", Reduction::Sum),
    ("prod", Reduction::Product),
    ("max", Reduction::Max),
    ("min", Reduction::Min),
    ("argmax", Reduction::ArgMax),
    ("argmin", Reduction::ArgMin),
    ("any", Reduction::Any),
];

fn find<T: Copy>(table: &[(&str, T)], name: &Ident) -> Option<T> {
    table.iter().find(|(other, _)| name == other).map(|&(_, entry)| entry)
}

fn arguments<'e, const N: usize>(name: &Ident, args: &'e [Expr]) -> Result<&'e [Expr; N]> {
    args.try_into().map_err(|_| wrong_count(name, N..=N, args))
}

fn wrong_count(name: &Ident, expected: RangeInclusive<usize>, args: &[Expr]) -> Error {
    let ((least, most), given) = (expected.into_inner(), args.len());
    let takes =
        if least == most { count(most, "argument", "arguments") } else { format!("{least} to {most} arguments") };
    let remedy = if given < least { "add what is missing" } else { "remove the rest" };
    Error::new(name.span(), format!("`{name}` takes {takes}, not {given}; {remedy}"))
}

impl<'a> Checker<'a> {
    pub(super) fn call(&mut self, name: &Ident, args: &[Expr]) -> Result<Operand> {
        let here = self.layer();
        if let Some((layer, helper)) = self.helpers.functions.find(name, here) {
            return self.expand(name, layer, helper, args);
        }
        Ok(Operand::Scalar(if let Some(op) = find(FUNCTIONS, name) {
            let [x] = arguments(name, args)?;
            let x = self.number(x)?;
            let is_int = self.graph.exprs[x].ty == Type::Int && op != UnaryOp::Abs;
            let x = if is_int { self.graph.exprs.cast(x, self.float) } else { x };
            self.graph.exprs.unary(op, x)
        } else if let Some(op) = find(&[("min", BinaryOp::Min), ("max", BinaryOp::Max)], name) {
            let [a, b] = arguments(name, args)?;
            self.arithmetic(op, a, b)?
        } else if name == "detach" {
            let [x] = arguments(name, args)?;
            let x = self.scalar(x)?;
            self.graph.exprs.make(Op::Detach, vec![x], self.graph.exprs[x].ty)
        } else if name == "round_like" {
            let [x, model] = arguments(name, args)?;
            self.round_like(x, model)?
        } else if find(REDUCTIONS, name).is_some() {
            return fail(name.span(), format!("`{name}` needs an index to run over, as in `{name}(i => x[i])`"));
        } else if name == "require" {
            return fail(name.span(), "`require` is a statement, and has no value; end it with `;`");
        } else if self.constant(name).is_some() {
            return fail(name.span(), format!("`{name}` is a constant, not a function; remove the parentheses"));
        } else {
            let builtin = FUNCTIONS.iter().map(|&(name, _)| name).chain(["min", "max", "detach", "round_like"]);
            let mut known: Vec<_> = builtin.chain(self.helpers.functions.visible(here).map(|(name, _)| name)).collect();
            known.sort_unstable();
            known.dedup();
            return fail(
                name.span(),
                format!("unknown function `{name}`; define it with `fn`, or use one of: {}", known.join(", ")),
            );
        }))
    }

    fn round_like(&mut self, x: &Expr, model: &Expr) -> Result<ExprId> {
        let tensor = match self.operand(model)? {
            Operand::Tensor(value, _) => Some(value),
            Operand::Scalar(id) if let Op::Read(value) = self.graph.exprs[id].op => Some(value),
            _ => None,
        };
        let Some(element) =
            tensor.map(|value| self.graph[value].element).filter(|element| element.computed().is_float())
        else {
            return fail(model.span, "`round_like` takes its precision from a tensor of floats; name one here");
        };
        let x = self.typed(x, element.computed())?;
        Ok(self.graph.exprs.make(Op::Narrow(element), vec![x], element.computed()))
    }

    pub(super) fn reduction(&mut self, name: &Ident, binders: &[Binder], body: &Expr) -> Result<ExprId> {
        let Some(reduction) = find(REDUCTIONS, name) else {
            return fail(
                name.span(),
                format!("unknown reduction `{name}`; use sum, prod, max, min, argmax, argmin or any"),
            );
        };
        if let Reduction::ArgMax | Reduction::ArgMin = reduction {
            if let Some(second) = binders.get(1) {
                return fail(second.name.span(), format!("`{name}` gives one position; flatten the indices into one"));
            }
            return self.scoped(|checker| {
                // The range starts at 0, so that the position found is the index itself.
                let axis = checker.bind_target_axes(binders, &[body], None)?[0];
                let body = checker.number(body)?;
                Ok(checker.graph.exprs.reduce(reduction, axis, body))
            });
        }
        self.scoped(|checker| {
            let axes = checker.bind_axes(binders, &[body], None)?;
            let body =
                if reduction == Reduction::Any { checker.typed(body, Type::Bool)? } else { checker.number(body)? };
            Ok(axes.into_iter().rfold(body, |body, axis| checker.graph.exprs.reduce(reduction, axis, body)))
        })
    }

    pub(super) fn expand(&mut self, name: &Ident, layer: Layer, helper: &'a Helper, args: &[Expr]) -> Result<Operand> {
        let required = helper.params.iter().filter(|param| param.default.is_none()).count();
        if !(required..=helper.params.len()).contains(&args.len()) {
            return Err(wrong_count(name, required..=helper.params.len(), args));
        }
        if self.calls.iter().any(|&(_, other)| std::ptr::eq(other, helper)) {
            return fail(name.span(), format!("`{name}` calls itself; write the repetition as a reduction"));
        }
        let mut scope = vec![];
        for (param, arg) in helper.params.iter().zip(args) {
            scope.extend(self.argument(name, param, arg)?);
        }
        let outer = (std::mem::replace(&mut self.scope, scope), std::mem::take(&mut self.defining));
        self.calls.push((layer, helper));
        let result = self.body(helper, args.len());
        self.calls.pop();
        (self.scope, self.defining) = outer;
        // The tokens of a helper from elsewhere are not in the source, so its mistakes are reported at the call.
        result.map_err(|error| {
            if layer != Layer::Source { Error::new(name.span(), format!("in `{name}`: {error}")) } else { error }
        })
    }

    /// The names that passing `arg` as `param` gives to the helper `name`.
    fn argument(&mut self, name: &Ident, param: &HelperParam, arg: &Expr) -> Result<Vec<(String, Operand)>> {
        let (operand, mut names) = (self.operand(arg)?, vec![]);
        if let Some(size_names) = &param.sizes {
            let Some(sizes) = self.sizes_of(&operand).filter(|sizes| sizes.len() == size_names.len()) else {
                let axes = count(size_names.len(), "axis", "axes");
                return fail(
                    arg.span,
                    format!("`{name}` takes a tensor with {axes} of fixed size here; index only the others"),
                );
            };
            names.extend(size_names.iter().map(Ident::to_string).zip(sizes.into_iter().map(Operand::Scalar)));
        }
        names.push((param.name.to_string(), operand));
        Ok(names)
    }

    /// The value of `helper`, with its first `given` parameters in scope.
    fn body(&mut self, helper: &Helper, given: usize) -> Result<Operand> {
        distinct(helper.params.iter().flat_map(|param| [&param.name].into_iter().chain(param.sizes.iter().flatten())))?;
        for param in &helper.params[given..] {
            let names = self.argument(&helper.name, param, param.default.as_ref().expect("it may be left out"))?;
            self.scope.extend(names);
        }
        match &helper.ty {
            Some(ty) => self.declared_as(&helper.body, ty),
            None => self.operand(&helper.body),
        }
    }

    /// The sizes of the axes not yet indexed, unless one of them depends on another.
    fn sizes_of(&mut self, operand: &Operand) -> Option<Vec<ExprId>> {
        let Operand::Tensor(value, given) = operand else { return None };
        let open: Vec<_> = self.own_axes(*value).into_iter().skip(given.len()).collect();
        let is_ragged = |&size: &ExprId| {
            open.iter().any(|&axis| self.graph.exprs.depends_on(size, axis))
                || (given.is_empty() && self.graph.size_table(size).is_some())
        };
        if self.graph[*value].shape.iter().any(is_ragged) {
            return None;
        }
        Some(self.graph.sizes_at(*value, given).split_off(given.len()))
    }
}
