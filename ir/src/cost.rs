//! The cost model: operations and bytes, as formulas of a call's sizes.
//!
//! Every choice between storing and recomputing is a comparison of two such [`Count`]s.

use std::collections::{BTreeMap, HashMap};
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

use crate::guards::Oracle;
use crate::passes::inline::Inliner;
use crate::{BinaryOp, Definition, ExprId, Exprs, Graph, Op, Type, UnaryOp, ValueId, ValueKind};

/// The operations that a load from memory stands for, and a store.
pub const LOAD: f64 = 2.0;
pub const STORE: f64 = 4.0;
/// A guess at the steps of a range whose length depends on data.
const RAGGED_STEPS: f64 = 8.0;
/// A stage of this many bytes may be stored, however small the call's tensors are.
pub const FREE_BYTES: f64 = (16 << 20) as f64;
/// Sizes differ too much for a dump's to tell whether a stage fits. It takes one to, unless it is this much too large.
const NOMINAL_SLACK: f64 = 16.0;

/// A polynomial in uniform expressions: each product of them, sorted, with its coefficient.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Count(BTreeMap<Vec<ExprId>, f64>);

impl From<f64> for Count {
    fn from(number: f64) -> Count {
        Count::default().plus(vec![], number)
    }
}

impl Count {
    pub fn of(exprs: &Exprs, size: ExprId) -> Count {
        match exprs.as_const(size) {
            Some(constant) => constant.to_f64().max(0.0).into(),
            None => Count::default().plus(vec![size], 1.0),
        }
    }

    pub fn elements(exprs: &Exprs, shape: &[ExprId]) -> Count {
        shape.iter().fold(1.0.into(), |count, &size| count * &Count::of(exprs, size))
    }

    fn plus(mut self, product: Vec<ExprId>, coefficient: f64) -> Count {
        *self.0.entry(product).or_default() += coefficient;
        self.0.retain(|_, coefficient| *coefficient != 0.0);
        self
    }

    pub fn as_const(&self) -> Option<f64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    /// As a uniform `f64`.
    pub fn expr(&self, exprs: &mut Exprs) -> ExprId {
        let zero = exprs.zero(Type::F64);
        self.0.iter().fold(zero, |sum, (product, &coefficient)| {
            let (product, coefficient) = (exprs.volume(product.clone()), exprs.float(coefficient, Type::F64));
            let term = exprs.binary(BinaryOp::Mul, product, coefficient);
            if sum == zero { term } else { exprs.binary(BinaryOp::Add, sum, term) }
        })
    }

    /// The condition that this is more than `other`. It is a constant if the formulas alone tell.
    pub fn exceeds(&self, other: &Count, exprs: &mut Exprs) -> ExprId {
        let excess = self.clone() - other.clone();
        let signs = || excess.0.values().map(|&coefficient| coefficient > 0.0);
        if signs().all(|is_positive| !is_positive) || signs().all(|is_positive| is_positive) {
            return exprs.constant(crate::Scalar::Bool(signs().any(|is_positive| is_positive)), Type::Bool);
        }
        let (zero, excess) = (exprs.zero(Type::F64), excess.expr(exprs));
        exprs.binary(BinaryOp::Lt, zero, excess)
    }

    /// Its terms of the highest degree, which are what it grows as.
    pub fn show(&self, graph: &Graph) -> String {
        let degree = self.0.keys().map(Vec::len).max().unwrap_or(0);
        let terms = self.0.iter().filter(|(product, _)| product.len() == degree).map(|(product, coefficient)| {
            let factors = product.iter().map(|&size| match graph.exprs[size].args.is_empty() {
                true => graph.show(size),
                false => format!("({})", graph.show(size)),
            });
            let number =
                (*coefficient != 1.0 || degree == 0).then(|| format!("{}", (coefficient * 100.0).round() / 100.0));
            Vec::from_iter(number.into_iter().chain(factors)).join(" * ")
        });
        terms.reduce(|sum, term| format!("{sum} + {term}")).unwrap_or_else(|| "0".into())
    }
}

impl Add for Count {
    type Output = Count;

    fn add(self, other: Count) -> Count {
        other.0.into_iter().fold(self, |sum, (product, coefficient)| sum.plus(product, coefficient))
    }
}

impl Sub for Count {
    type Output = Count;

    fn sub(self, other: Count) -> Count {
        other.0.into_iter().fold(self, |sum, (product, coefficient)| sum.plus(product, -coefficient))
    }
}

impl Mul<&Count> for Count {
    type Output = Count;

    fn mul(self, other: &Count) -> Count {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        pairs.fold(Count::default(), |sum, ((a, x), (b, y))| {
            let mut product = [a.as_slice(), b].concat();
            product.sort();
            sum.plus(product, x * y)
        })
    }
}

impl Mul<f64> for Count {
    type Output = Count;

    fn mul(self, factor: f64) -> Count {
        self * &Count::from(factor)
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Count>>(counts: I) -> Count {
        counts.fold(Count::default(), Count::add)
    }
}

/// The operations of one evaluation of `id`, or for a reduction of one step, without its operands.
pub fn weight(exprs: &Exprs, id: ExprId) -> f64 {
    match exprs[id].op {
        _ if exprs.is_uniform(id) => 0.0,
        Op::Axis(_) | Op::Detach => 0.0,
        Op::Read(_) => LOAD,
        Op::Unary(op) if op.is_series() => 20.0,
        Op::Unary(UnaryOp::Sqrt) | Op::Binary(BinaryOp::Div | BinaryOp::Rem) => 4.0,
        _ => 1.0,
    }
}

/// The steps along `axis`. A ragged range that no data sets is measured at the middle of the axes that it depends on.
pub fn steps(graph: &mut Graph, axis: ExprId) -> Count {
    let extent = graph.exprs.extent(axis);
    match is_from_data(graph, extent) {
        true => RAGGED_STEPS.into(),
        false => at_middle(graph, extent).map_or(RAGGED_STEPS.into(), |extent| Count::of(&graph.exprs, extent)),
    }
}

/// Whether `id` depends on the elements of an input.
pub fn is_from_data(graph: &Graph, id: ExprId) -> bool {
    !graph.exprs.is_uniform(id) && graph.needed_by(graph.values_read([id])).into_iter().any(|id| graph.is_input(id))
}

fn at_middle(graph: &mut Graph, extent: ExprId) -> Option<ExprId> {
    if graph.exprs.is_uniform(extent) {
        return Some(extent);
    }
    let mut extent = Inliner::default().expr(graph, extent);
    let (two, exprs) = (graph.exprs.int(2), &mut graph.exprs);
    while let Some(&axis) = exprs.free_axes(extent).last() {
        let middle = exprs.binary(BinaryOp::Div, exprs.extent(axis), two);
        extent = exprs.substitute(extent, &[axis], &[middle]);
    }
    exprs.is_uniform(extent).then_some(extent)
}

pub fn points(graph: &mut Graph, axes: impl IntoIterator<Item = ExprId>) -> Count {
    axes.into_iter().fold(1.0.into(), |count, axis| count * &steps(graph, axis))
}

/// The operations of `roots` at one position of the axes `fixed` and all of the others, with each hoisted as far as may be.
pub fn operations(graph: &mut Graph, roots: &[ExprId], fixed: &[ExprId]) -> Count {
    let (exprs, mut weights) = (&graph.exprs, BTreeMap::<Vec<ExprId>, f64>::new());
    for id in exprs.reachable(roots.iter().copied()) {
        let own = exprs.as_reduction(id).map(|(_, axis, _)| axis);
        let axes = exprs.free_axes(id).iter().copied().filter(|axis| !fixed.contains(axis)).chain(own);
        *weights.entry(axes.collect()).or_default() += weight(exprs, id);
    }
    weights.into_iter().filter(|&(_, weight)| weight > 0.0).map(|(axes, weight)| points(graph, axes) * weight).sum()
}

/// The loops around each expression of a definition: all of its domain, and the reductions down to the last that the
/// expression depends on. Where there are several such nests, the deepest.
pub fn nests(exprs: &Exprs, domain: &[ExprId], roots: &[ExprId]) -> HashMap<ExprId, Vec<ExprId>> {
    let mut nests: HashMap<_, _> = roots.iter().map(|&root| (root, domain.to_vec())).collect();
    for id in exprs.reachable(roots.iter().copied()).into_iter().rev() {
        let Some(mut inner) = nests.get(&id).cloned() else { continue };
        inner.extend(exprs.as_reduction(id).map(|(_, axis, _)| axis));
        for &arg in &exprs[id].args {
            let depth = inner.iter().rposition(|&axis| exprs.depends_on(arg, axis)).map_or(0, |last| last + 1);
            let nest = &inner[..depth.max(domain.len())];
            if nests.get(&arg).is_none_or(|known| known.len() < nest.len()) {
                nests.insert(arg, nest.to_vec());
            }
        }
    }
    nests
}

/// The domain and the expressions of a map or a scan, or of each term of a scatter.
pub fn domains(definition: &Definition) -> Vec<(Vec<ExprId>, Vec<ExprId>)> {
    match definition {
        Definition::Input => vec![],
        Definition::Map { axes, body } => vec![(axes.clone(), vec![*body])],
        Definition::Collected(collected) => vec![(collected.axes.clone(), vec![collected.part])],
        Definition::Scan(scan) => vec![(scan.axes.clone(), [scan.term].into_iter().chain(scan.factor).collect())],
        Definition::Scatter(terms) | Definition::ScatterMax(terms) => terms
            .iter()
            .map(|term| (term.domain.clone(), [&term.index[..], &[term.guard, term.value]].concat()))
            .collect(),
    }
}

/// The operations of the launch that computes `values`, stores included.
pub fn launch_operations(graph: &mut Graph, values: &[ValueId]) -> Count {
    let parts = Vec::from_iter(values.iter().flat_map(|&value| domains(&graph[value].definition)));
    let stores: Count = parts.iter().map(|(domain, _)| points(graph, domain.clone()) * STORE).sum();
    stores + operations(graph, &Vec::from_iter(parts.into_iter().flat_map(|(_, roots)| roots)), &[])
}

pub fn bytes(graph: &Graph, value: ValueId, dtypes: &[crate::DType]) -> Count {
    Count::elements(&graph.exprs, &graph[value].shape) * graph[value].element.resolve(dtypes).bytes() as f64
}

/// The condition that a stage of so many bytes is no larger than the call's tensors together, or than `free` bytes.
pub fn fits(graph: &mut Graph, stage: &Count, free: f64, oracle: &Oracle) -> ExprId {
    let tensors = graph.signature.inputs().chain(graph.signature.outputs.iter().copied());
    let tensors = tensors.filter(|&id| graph[id].kind != ValueKind::Numbers);
    let all: Count = tensors.map(|id| bytes(graph, id, &oracle.guards.dtypes)).sum();
    let (all, free) = if oracle.is_nominal() { (all * NOMINAL_SLACK, 0.0) } else { (all, free) };
    let excesses = [all, free.into()].map(|most| stage.exceeds(&most, &mut graph.exprs));
    let is_too_large = graph.exprs.all(excesses);
    graph.exprs.unary(UnaryOp::Not, is_too_large)
}
