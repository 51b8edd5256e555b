//! Values that choose among the names of an `enum`, and `match`. Such a value is the position of its name.

use gatherfuse_ir::{BinaryOp, ExprId, Scalar, Type};
use proc_macro2::Span;
use syn::{Ident, Result};

use super::block::Enclosing;
use super::{Checker, Operand, fail};
use crate::ast::{Arm, Enum, Expr, TypeName};

fn listed(item: &Enum, positions: impl Iterator<Item = usize>) -> String {
    Vec::from_iter(positions.map(|position| format!("`{}::{}`", item.name, item.variants[position].1))).join(", ")
}

impl Checker<'_> {
    /// The place in the signature of the enum that `name` stands for.
    pub(super) fn enum_named(&mut self, name: &Ident) -> Option<usize> {
        let (layer, item) = self.helpers.enums.find(name, self.layer())?;
        self.enums.iter().position(|&(_, other)| std::ptr::eq(other, item)).or_else(|| {
            let variants = item.variants.iter().map(|(_, variant)| variant.to_string()).collect();
            let names = gatherfuse_ir::Enum { name: name.to_string(), variants, choices: item.choices() };
            self.graph.signature.enums.push(names);
            self.enums.push((layer, item));
            Some(self.enums.len() - 1)
        })
    }

    pub(super) fn as_enum(&mut self, ty: &TypeName) -> Option<usize> {
        if ty.is_wide { None } else { self.enum_named(&ty.name) }
    }

    /// `name::variant`
    pub(super) fn variant(&mut self, name: &Ident, variant: &Ident) -> Result<Operand> {
        let Some(place) = self.enum_named(name) else {
            return fail(
                name.span(),
                format!("unknown enum `{name}`; declare it with `enum {name} {{ {variant}, .. }}`"),
            );
        };
        let item = self.enums[place].1;
        match item.variants.iter().position(|(_, other)| other == variant) {
            Some(position) => Ok(Operand::Choice(place, self.graph.exprs.int(position as i64))),
            None => {
                let known = listed(item, 0..item.variants.len());
                fail(variant.span(), format!("`{name}` has no `{variant}`; use one of: {known}"))
            }
        }
    }

    /// How to write `name`, if an enum has it in any letter case.
    pub(super) fn as_variant(&self, name: &Ident) -> Option<String> {
        let spellings = self.helpers.enums.visible(self.layer()).filter_map(|(_, item)| {
            let position =
                item.variants.iter().position(|(_, it)| it.to_string().eq_ignore_ascii_case(&name.to_string()));
            Some(listed(item, [position?].into_iter()))
        });
        spellings.min()
    }

    /// The position that `operand` chooses among the names of the enum at `place`.
    pub(super) fn choice(&self, operand: &Operand, place: usize, span: Span) -> Result<ExprId> {
        let item = self.enums[place].1;
        match *operand {
            Operand::Choice(other, position) if other == place => Ok(position),
            Operand::Choice(other, _) if self.enums[other].1.name == item.name => {
                fail(span, format!("two enums are called `{}`; use the module's, and remove your own", item.name))
            }
            _ => {
                fail(span, format!("expected a `{}`; use one of: {}", item.name, listed(item, 0..item.variants.len())))
            }
        }
    }

    /// The enum and the two positions, if either operand is a choice.
    pub(super) fn choices(&self, operands: &[(Operand, Span); 2]) -> Result<Option<(usize, [ExprId; 2])>> {
        let ([(Operand::Choice(place, _), _), _] | [_, (Operand::Choice(place, _), _)]) = *operands else {
            return Ok(None);
        };
        let [a, b] = operands.each_ref().map(|(operand, span)| self.choice(operand, place, *span));
        Ok(Some((place, [a?, b?])))
    }

    pub(super) fn matching(&mut self, value: &Expr, arms: &[Arm], span: Span) -> Result<Operand> {
        let (place, value) = match self.operand(value)? {
            Operand::Choice(place, position) => (Some(place), position),
            other => match self.settle(other, value.span)? {
                integer if self.graph.exprs[integer].ty == Type::Int => (None, integer),
                _ => return fail(value.span, "`match` takes a name of an `enum`, or an integer; write `if`"),
            },
        };
        let (mut seen, mut branches) = (vec![], vec![]);
        for arm in arms {
            let mut condition = self.graph.exprs.constant(Scalar::Bool(arm.patterns.is_empty()), Type::Bool);
            for pattern in &arm.patterns {
                let case = self.pattern(pattern, place)?;
                if seen.contains(&case) {
                    return fail(pattern.span, "an earlier pattern is the same; remove one");
                }
                seen.push(case);
                let case = self.graph.exprs.int(case);
                let is_case = self.graph.exprs.binary(BinaryOp::Eq, value, case);
                condition = self.graph.exprs.binary(BinaryOp::Or, condition, is_case);
            }
            let value = self.scoped(|checker| {
                checker.enclosing.extend(branches.iter().map(|&(earlier, _)| Enclosing::Branch(earlier, false)));
                checker.in_branch(condition, true, |checker| checker.operand(&arm.value))
            })?;
            branches.push((condition, (value, arm.value.span)));
        }
        if arms.last().is_none_or(|arm| !arm.patterns.is_empty()) {
            let Some(item) = place.map(|place| self.enums[place].1) else {
                return fail(span, "this `match` leaves out some integers; end it with `_ => ..`");
            };
            let missing = listed(item, (0..item.variants.len()).filter(|&position| !seen.contains(&(position as i64))));
            if !missing.is_empty() {
                return fail(span, format!("this `match` leaves out {missing}; add an arm, or end it with `_ => ..`"));
            }
        }
        let (_, last) = branches.pop().expect("a `match` that leaves out nothing has an arm");
        let choose =
            |rest, (condition, arm): (_, (_, Span))| Ok((self.select(condition, [arm.clone(), rest], span)?, arm.1));
        branches.into_iter().try_rfold(last, choose).map(|(operand, _)| operand)
    }

    fn pattern(&mut self, pattern: &Expr, place: Option<usize>) -> Result<i64> {
        let operand = self.operand(pattern)?;
        let case = match place {
            Some(place) => self.choice(&operand, place, pattern.span)?,
            None => self.convert(operand, Type::Int, pattern.span)?,
        };
        match self.graph.exprs.as_const(case) {
            Some(case) => Ok(case.to_i64()),
            None => fail(pattern.span, "a pattern is a constant; compare with `if`"),
        }
    }
}
