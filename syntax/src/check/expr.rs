//! Types expressions. An integer becomes a float where it meets one; every other conversion is written with `as`.

use gatherfuse_ir::{BinaryOp, ExprId, Scalar, Type, UnaryOp};
use proc_macro2::Span;
use syn::Result;

use super::{Checker, Operand, count, fail};
use crate::ast::{Expr, ExprKind};

impl Checker<'_> {
    pub(super) fn unlimited_operand(&mut self, expr: &Expr) -> Result<Operand> {
        let span = expr.span;
        Ok(Operand::Scalar(match &expr.kind {
            ExprKind::Int(value) => self.graph.exprs.int(*value),
            ExprKind::Bool(value) => self.graph.exprs.constant(Scalar::Bool(*value), Type::Bool),
            ExprKind::Float(value) => return Ok(Operand::Literal(*value)),
            ExprKind::Name(name) => return self.lookup(name),
            ExprKind::Variant(name, variant) => return self.variant(name, variant),
            ExprKind::Match(value, arms) => return self.matching(value, arms, span),
            ExprKind::Index(name, indices) => return self.index(name, indices),
            ExprKind::Call(name, args) => return self.call(name, args),
            ExprKind::Reduce(name, binders, body) => self.reduction(name, binders, body)?,
            ExprKind::Operator(operator, operands) => return self.operator(operator, operands, span),
            ExprKind::Tuple(parts) => {
                let part = |part: &Expr| match self.operand(part)? {
                    Operand::Tuple(_) => fail(part.span, "tuples do not nest; list all the values in one"),
                    operand => Ok(operand),
                };
                return parts.iter().map(part).collect::<Result<_>>().map(Operand::Tuple);
            }
            ExprKind::Cast(operand, ty) => match (self.operand(operand)?, self.scalar_type(ty)?) {
                (Operand::Literal(value), ty) => self.graph.exprs.float(value, ty),
                (Operand::Choice(_, position), Type::Int) => position,
                (value, ty) => {
                    let value = self.settle(value, operand.span)?;
                    self.graph.exprs.cast(value, ty)
                }
            },
            ExprKind::If(parts) => {
                let [condition, a, b] = &**parts;
                let condition = self.typed(condition, Type::Bool)?;
                let first = self.in_branch(condition, true, |checker| checker.operand(a))?;
                let second = self.in_branch(condition, false, |checker| checker.operand(b))?;
                return self.select(condition, [(first, a.span), (second, b.span)], span);
            }
            ExprKind::Block(statements, value) => return self.block(statements, value),
            ExprKind::Batch(name) => return self.batch_size(name).map(Operand::Scalar),
        }))
    }

    pub(super) fn scalar(&mut self, expr: &Expr) -> Result<ExprId> {
        let operand = self.operand(expr)?;
        self.settle(operand, expr.span)
    }

    pub(super) fn typed(&mut self, expr: &Expr, ty: Type) -> Result<ExprId> {
        let operand = self.operand(expr)?;
        self.convert(operand, ty, expr.span)
    }

    /// An integer or a float.
    pub(super) fn number(&mut self, expr: &Expr) -> Result<ExprId> {
        let value = self.scalar(expr)?;
        self.refuse_bool(value, expr.span)
    }

    fn refuse_bool(&self, value: ExprId, span: Span) -> Result<ExprId> {
        match self.graph.exprs[value].ty {
            Type::Bool => fail(span, "expected a number, found a `bool`; convert it with `as i64`"),
            _ => Ok(value),
        }
    }

    /// One value, with no type imposed on it.
    pub(super) fn settle(&mut self, operand: Operand, span: Span) -> Result<ExprId> {
        match operand {
            Operand::Scalar(value) => Ok(value),
            Operand::Literal(value) => Ok(self.graph.exprs.float(value, self.float)),
            Operand::Choice(place, _) => {
                let name = &self.graph.signature.enums[place].name;
                fail(span, format!("expected a value, found a `{name}`; test it with `==` or `match`"))
            }
            Operand::Tuple(parts) if parts.is_empty() => fail(span, "expected a value, but this gives none"),
            Operand::Tuple(parts) => {
                fail(span, format!("expected one value, found {}; take them apart with `let (a, b) = ..`", parts.len()))
            }
            Operand::Tensor(value, given) => {
                let (name, rank) = (&self.graph[value].name, self.graph[value].shape.len());
                let hidden = self.lifted_axes.get(&value).copied().unwrap_or(0);
                let (axes, given) =
                    (count(rank - hidden, "axis", "axes"), count(given.len() - hidden, "index", "indices"));
                fail(span, format!("`{name}` has {axes}, but {given} here; give it one index for each"))
            }
        }
    }

    pub(super) fn convert(&mut self, operand: Operand, to: Type, span: Span) -> Result<ExprId> {
        if let (Operand::Literal(value), true) = (&operand, to.is_float()) {
            return Ok(self.graph.exprs.float(*value, to));
        }
        let value = self.settle(operand, span)?;
        let from = self.graph.exprs[value].ty;
        if from == to || (from == Type::Int && to.is_float()) {
            return Ok(self.graph.exprs.cast(value, to));
        }
        let (found, expected) = (self.graph.show_type(from), self.graph.show_type(to));
        let remedy = if to == Type::Bool {
            "compare it, as in `x != 0`".into()
        } else {
            format!("convert it with `as {expected}`")
        };
        fail(span, format!("expected `{expected}`, found `{found}`; {remedy}"))
    }

    pub(super) fn unpack(&self, whole: Operand, names: usize, span: Span) -> Result<Vec<Operand>> {
        match whole {
            _ if names == 1 => Ok(vec![whole]),
            Operand::Tuple(parts) if parts.len() == names => Ok(parts),
            Operand::Tuple(parts) => {
                fail(span, format!("this gives {} values for {names} names; name each once", parts.len()))
            }
            _ => fail(span, format!("this gives one value for {names} names; write a tuple")),
        }
    }

    /// Brings two operands to one type.
    fn unify(&mut self, operands: [(Operand, Span); 2]) -> Result<[ExprId; 2]> {
        let mut types = vec![];
        for (operand, span) in operands.iter().filter(|(operand, _)| !matches!(operand, Operand::Literal(_))) {
            let value = self.settle(operand.clone(), *span)?;
            types.push(self.graph.exprs[value].ty);
        }
        let otherwise = if types.len() < 2 { self.float } else { types[0] };
        let ty = types.into_iter().find(|ty| ty.is_float()).unwrap_or(otherwise);
        let [(a, a_span), (b, b_span)] = operands;
        Ok([self.convert(a, ty, a_span)?, self.convert(b, ty, b_span)?])
    }

    pub(super) fn select(&mut self, condition: ExprId, branches: [(Operand, Span); 2], span: Span) -> Result<Operand> {
        if let [(Operand::Tuple(first), first_span), (second, second_span)] = &branches {
            let pairs = first.clone().into_iter().zip(self.unpack(second.clone(), first.len(), span)?);
            let parts = pairs.map(|(a, b)| self.select(condition, [(a, *first_span), (b, *second_span)], span));
            return parts.collect::<Result<_>>().map(Operand::Tuple);
        }
        if let Some((place, [a, b])) = self.choices(&branches)? {
            return Ok(Operand::Choice(place, self.graph.exprs.select(condition, a, b)));
        }
        let [a, b] = self.unify(branches)?;
        Ok(Operand::Scalar(self.graph.exprs.select(condition, a, b)))
    }

    pub(super) fn arithmetic(&mut self, op: BinaryOp, a: &Expr, b: &Expr) -> Result<ExprId> {
        let [a, b] = self.numbers(a, b)?;
        Ok(self.graph.exprs.binary(op, a, b))
    }

    fn numbers(&mut self, a: &Expr, b: &Expr) -> Result<[ExprId; 2]> {
        let operands = [(self.operand(a)?, a.span), (self.operand(b)?, b.span)];
        self.unify_numbers(operands)
    }

    fn unify_numbers(&mut self, operands: [(Operand, Span); 2]) -> Result<[ExprId; 2]> {
        for (operand, span) in &operands {
            if let Operand::Scalar(value) = operand {
                self.refuse_bool(*value, *span)?;
            }
        }
        self.unify(operands)
    }

    fn operator(&mut self, operator: &str, operands: &[Expr], span: Span) -> Result<Operand> {
        let (op, [a, b]) = match (operator, operands) {
            ("-", [x]) => {
                let value = match self.operand(x)? {
                    Operand::Literal(value) => return Ok(Operand::Literal(-value)),
                    other => self.settle(other, x.span)?,
                };
                let value = self.refuse_bool(value, x.span)?;
                return Ok(Operand::Scalar(self.graph.exprs.unary(UnaryOp::Neg, value)));
            }
            (_, [x]) => {
                let value = self.scalar(x)?;
                if self.graph.exprs[value].ty == Type::Int {
                    let ones = self.graph.exprs.int(-1);
                    return Ok(Operand::Scalar(self.graph.exprs.binary(BinaryOp::BitXor, value, ones)));
                }
                let value = self.convert(Operand::Scalar(value), Type::Bool, x.span)?;
                return Ok(Operand::Scalar(self.graph.exprs.unary(UnaryOp::Not, value)));
            }
            ("&&" | "||", [a, b]) => {
                let (is_and, a) = (operator == "&&", self.typed(a, Type::Bool)?);
                let b = self.in_branch(a, is_and, |checker| checker.typed(b, Type::Bool))?;
                (if is_and { BinaryOp::And } else { BinaryOp::Or }, [a, b])
            }
            ("&" | "|" | "^" | "<<" | ">>", [a, b]) => {
                use BinaryOp::*;
                let op =
                    [BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight].into_iter().find(|op| op.symbol() == Some(operator));
                let [a, b] = [self.scalar(a)?, self.scalar(b)?];
                if let Some(other) = [a, b].map(|id| self.graph.exprs[id].ty).into_iter().find(|&ty| ty != Type::Int) {
                    let remedy = match other {
                        Type::Bool => "join conditions with `&&` or `||`",
                        _ if operator == "^" => "for a power, write `pow(x, y)`",
                        _ => "convert a float with `as i64`",
                    };
                    return fail(span, format!("`{operator}` takes integers; {remedy}"));
                }
                (op.expect("it is one of those"), [a, b])
            }
            ("==" | "!=", [a, b]) => {
                let operands = [(self.operand(a)?, a.span), (self.operand(b)?, b.span)];
                let pair = match self.choices(&operands)? {
                    Some((_, positions)) => positions,
                    None => self.unify_numbers(operands)?,
                };
                (if operator == "==" { BinaryOp::Eq } else { BinaryOp::Ne }, pair)
            }
            (">" | ">=", [a, b]) => {
                let [a, b] = self.numbers(a, b)?;
                (if operator == ">" { BinaryOp::Lt } else { BinaryOp::Le }, [b, a])
            }
            (_, [a, b]) => {
                use BinaryOp::*;
                let op = [Add, Sub, Mul, Div, Rem, Lt, Le].into_iter().find(|op| op.symbol() == Some(operator));
                (op.expect("the parser knows no other operator"), self.numbers(a, b)?)
            }
            _ => unreachable!("an operator has one or two operands"),
        };
        if op == BinaryOp::Rem && self.graph.exprs[a].ty.is_float() {
            return fail(span, "`%` takes integers; for floats, write `a - floor(a / b) * b`");
        }
        Ok(Operand::Scalar(self.graph.exprs.binary(op, a, b)))
    }
}
