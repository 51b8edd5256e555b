//! The normal form of an integer index: a polynomial, whose variables are whatever is not a sum or a product.
//!
//! Integers wrap, so they form a ring, and the form is exact: `(i - 1) + 1` is `i`, and `W * (h + 1) + w` is
//! `w + h * W + W`. No rule needs to match an index by its spelling.

use std::collections::BTreeMap;

use crate::{BinaryOp, ExprId, Exprs, Op, UnaryOp};

/// Past so many expressions, the rest of an index is taken as it is written.
const MAX_STEPS: usize = 256;
const MAX_TERMS: usize = 32;

/// Each product of variables, sorted, with its coefficient, which is not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Polynomial(BTreeMap<Vec<ExprId>, i64>);

/// Axes that number the points of a box in row-major order, times a stride: `stride * ((c * P + p) * Q + q)`.
#[derive(Clone, Debug)]
pub struct Digits {
    /// The most significant first.
    pub axes: Vec<ExprId>,
    pub stride: Polynomial,
    /// The index without them.
    pub rest: Polynomial,
}

impl Polynomial {
    pub fn of(exprs: &Exprs, index: ExprId) -> Polynomial {
        Polynomial::expand(exprs, index, &mut 0)
    }

    pub fn constant(value: i64) -> Polynomial {
        Polynomial::default().plus(vec![], value)
    }

    fn expand(exprs: &Exprs, id: ExprId, steps: &mut usize) -> Polynomial {
        *steps += 1;
        let is_open = *steps < MAX_STEPS;
        let mut operand = |position: usize| Polynomial::expand(exprs, exprs[id].args[position], steps);
        let expanded = match exprs[id].op {
            Op::Const(bits) => Some(Polynomial::constant(bits as i64)),
            _ if !is_open => None,
            Op::Unary(UnaryOp::Neg) => Some(Polynomial::default().add(&operand(0), -1)),
            Op::Binary(BinaryOp::Add) => Some(operand(0).add(&operand(1), 1)),
            Op::Binary(BinaryOp::Sub) => Some(operand(0).add(&operand(1), -1)),
            Op::Binary(BinaryOp::Mul) => Some(operand(0).times(&operand(1))),
            _ => None,
        };
        expanded.filter(|sum| sum.0.len() <= MAX_TERMS).unwrap_or_else(|| Polynomial::default().plus(vec![id], 1))
    }

    fn plus(mut self, product: Vec<ExprId>, coefficient: i64) -> Polynomial {
        let sum = self.0.entry(product).or_default();
        *sum = sum.wrapping_add(coefficient);
        self.0.retain(|_, coefficient| *coefficient != 0);
        self
    }

    /// `self + factor * other`
    pub fn add(self, other: &Polynomial, factor: i64) -> Polynomial {
        other
            .0
            .iter()
            .fold(self, |sum, (product, coefficient)| sum.plus(product.clone(), coefficient.wrapping_mul(factor)))
    }

    pub fn times(&self, other: &Polynomial) -> Polynomial {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        pairs.fold(Polynomial::default(), |sum, ((a, x), (b, y))| {
            let mut product = [a.as_slice(), b].concat();
            product.sort();
            sum.plus(product, x.wrapping_mul(*y))
        })
    }

    pub fn variables(&self) -> impl Iterator<Item = ExprId> {
        self.0.keys().flatten().copied()
    }

    pub fn as_const(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    /// This as `coefficient * axis + rest`, if the coefficient is uniform and not zero, and the rest is free of `axis`.
    pub fn split(&self, exprs: &Exprs, axis: ExprId) -> Option<(Polynomial, Polynomial)> {
        let (mut coefficient, mut rest) = (Polynomial::default(), Polynomial::default());
        for (product, &number) in &self.0 {
            let (uniform, others): (Vec<_>, Vec<_>) = product.iter().partition(|&&factor| exprs.is_uniform(factor));
            if others == [axis] {
                coefficient = coefficient.plus(uniform, number);
            } else if others.iter().any(|&factor| exprs.depends_on(factor, axis)) {
                return None;
            } else {
                rest = rest.plus(product.clone(), number);
            }
        }
        (!coefficient.0.is_empty()).then_some((coefficient, rest))
    }

    /// This as `factor * variable + rest`, if the factor is a positive constant and the rest is free of `variable`.
    pub fn linear_in(mut self, exprs: &Exprs, variable: ExprId) -> Option<(i64, Polynomial)> {
        let factor = self.0.remove(&vec![variable]).filter(|&factor| factor > 0)?;
        (!exprs.reachable(self.variables()).contains(&variable)).then_some((factor, self))
    }

    /// The longest run of digits among `axes` whose least significant is `lowest`. None of them is ragged.
    pub fn digits(&self, exprs: &Exprs, lowest: ExprId, axes: &[ExprId]) -> Option<Digits> {
        let is_even = |axis: &ExprId| exprs.is_uniform(exprs.extent(*axis));
        let (stride, rest) = self.split(exprs, lowest).filter(|_| is_even(&lowest))?;
        let mut digits = Digits { axes: vec![lowest], stride: stride.clone(), rest };
        let mut place = stride;
        loop {
            place = place.times(&Polynomial::of(exprs, exprs.extent(digits.axes[0])));
            let next = axes.iter().copied().filter(is_even).find_map(|axis| {
                digits
                    .rest
                    .split(exprs, axis)
                    .filter(|(coefficient, _)| *coefficient == place)
                    .map(|(_, rest)| (axis, rest))
            });
            let Some((axis, rest)) = next else { return Some(digits) };
            digits.axes.insert(0, axis);
            digits.rest = rest;
        }
    }

    /// As an expression, with what is uniform first, so that it is hoisted.
    pub fn expr(&self, exprs: &mut Exprs) -> ExprId {
        let mut terms = Vec::from_iter(&self.0);
        terms.sort_by_key(|(product, _)| product.iter().flat_map(|&factor| exprs.free_axes(factor)).max().copied());
        let mut sum = None;
        for (product, &coefficient) in terms {
            let is_subtracted = coefficient < 0 && (sum.is_some() || !product.is_empty());
            let magnitude = if is_subtracted { coefficient.wrapping_neg() } else { coefficient };
            let number = (magnitude != 1 || product.is_empty()).then(|| exprs.int(magnitude));
            let term =
                number.into_iter().chain(product.iter().copied()).reduce(|a, b| exprs.binary(BinaryOp::Mul, a, b));
            let (op, term) =
                (if is_subtracted { BinaryOp::Sub } else { BinaryOp::Add }, term.expect("it has a factor"));
            sum = Some(match sum {
                Some(sum) => exprs.binary(op, sum, term),
                None if is_subtracted => exprs.unary(UnaryOp::Neg, term),
                None => term,
            });
        }
        sum.unwrap_or_else(|| exprs.int(0))
    }
}

/// The constant that `index` grows by from each position of `axis` to the next, if there is one.
pub fn step_along(exprs: &Exprs, index: ExprId, axis: ExprId) -> Option<i64> {
    Polynomial::of(exprs, index).split(exprs, axis)?.0.as_const()
}

impl Exprs {
    /// The distinct axes, none ragged, whose points `index` numbers in row-major order; or just `index`, if it is one.
    pub fn digit_axes(&self, index: ExprId) -> Option<Vec<ExprId>> {
        let (form, axes) = (Polynomial::of(self, index), self.free_axes(index));
        let mut all = axes.iter().filter_map(|&lowest| form.digits(self, lowest, axes));
        all.find(|digits| digits.stride.as_const() == Some(1) && digits.rest.as_const() == Some(0))
            .map(|digits| digits.axes)
    }
}
