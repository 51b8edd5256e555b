//! Calls: built-in functions, reductions, and helpers, which are expanded in place.

use gatherfuse_ir::{BinaryOp, ExprId, Op, Reduction, Type, UnaryOp};
use syn::{Error, Ident, Result};

use super::{Checker, Operand, count, distinct, fail};
use crate::ast::{Binder, Expr, Helper};

/// Helpers that call helpers can multiply; past this many calls a kernel is refused.
const MAX_EXPANSIONS: usize = 10_000;

const FUNCTIONS: &[(&str, UnaryOp)] = &[
    ("abs", UnaryOp::Abs),
    ("sqrt", UnaryOp::Sqrt),
    ("floor", UnaryOp::Floor),
    ("ceil", UnaryOp::Ceil),
    ("round", UnaryOp::Round),
];

const REDUCTIONS: &[(&str, Reduction)] = &[
    ("sum", Reduction::Sum),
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
    args.try_into().map_err(|_| wrong_count(name, N, args))
}

fn wrong_count(name: &Ident, expected: usize, args: &[Expr]) -> Error {
    Error::new(name.span(), format!("`{name}` takes {}, not {}", count(expected, "argument", "arguments"), args.len()))
}

impl Checker<'_> {
    pub(super) fn call(&mut self, name: &Ident, args: &[Expr]) -> Result<Operand> {
        if let Some(helper) = self.helpers.get(&name.to_string()) {
            return self.expand(name, helper, args);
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
        } else if find(REDUCTIONS, name).is_some() {
            return fail(name.span(), format!("`{name}` needs an index to run over, as in `{name}(i => x[i])`"));
        } else {
            let builtin = FUNCTIONS.iter().map(|&(name, _)| name).chain(["min", "max", "detach"]);
            let mut known: Vec<_> = builtin.chain(self.helpers.keys().map(String::as_str)).collect();
            known.sort_unstable();
            return fail(
                name.span(),
                format!("unknown function `{name}`; define it with `fn`, or use one of: {}", known.join(", ")),
            );
        }))
    }

    pub(super) fn reduction(&mut self, name: &Ident, binders: &[Binder], body: &Expr) -> Result<ExprId> {
        let Some(reduction) = find(REDUCTIONS, name) else {
            return fail(name.span(), format!("unknown reduction `{name}`; use sum, max, min, argmax, argmin or any"));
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

    fn expand(&mut self, name: &Ident, helper: &Helper, args: &[Expr]) -> Result<Operand> {
        if args.len() != helper.params.len() {
            return Err(wrong_count(name, helper.params.len(), args));
        }
        if self.calls.contains(&name.to_string()) {
            return fail(name.span(), format!("`{name}` calls itself; write the repetition as a reduction"));
        }
        self.expansions += 1;
        if self.expansions > MAX_EXPANSIONS {
            return fail(
                name.span(),
                format!("a kernel may make {MAX_EXPANSIONS} calls of helpers; share results with `let`"),
            );
        }
        let mut scope = vec![];
        for ((param, size_names), arg) in helper.params.iter().zip(args) {
            let operand = self.operand(arg)?;
            if let Some(size_names) = size_names {
                let sizes = self.sizes_of(&operand).filter(|sizes| sizes.len() == size_names.len());
                let Some(sizes) = sizes else {
                    let axes = count(size_names.len(), "axis", "axes");
                    return fail(
                        arg.span,
                        format!("`{name}` takes a tensor with {axes} of fixed size here; index only the others"),
                    );
                };
                scope.extend(size_names.iter().map(Ident::to_string).zip(sizes.into_iter().map(Operand::Scalar)));
            }
            scope.push((param.to_string(), operand));
        }
        let outer = std::mem::replace(&mut self.scope, scope);
        self.calls.push(name.to_string());
        let names = helper.params.iter().flat_map(|(param, sizes)| [param].into_iter().chain(sizes.iter().flatten()));
        let result = distinct(names).and_then(|()| self.operand(&helper.body));
        self.calls.pop();
        self.scope = outer;
        result.map_err(|error| {
            if helper.is_imported { Error::new(name.span(), format!("in `{name}`: {error}")) } else { error }
        })
    }

    /// The sizes of the axes not yet indexed, unless one of them depends on another.
    fn sizes_of(&mut self, operand: &Operand) -> Option<Vec<ExprId>> {
        let Operand::Tensor(value, given) = operand else { return None };
        let open: Vec<_> = self.own_axes(*value).into_iter().skip(given.len()).collect();
        let is_ragged = |&size: &ExprId| open.iter().any(|&axis| self.graph.exprs.depends_on(size, axis));
        if self.graph[*value].shape.iter().any(is_ragged) {
            return None;
        }
        Some(self.graph.sizes_at(*value, given).split_off(given.len()))
    }
}
