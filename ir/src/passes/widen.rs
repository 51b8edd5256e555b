//! Sums an `f32` scatter in `f64` where many terms may hit one element, as in a histogram or a shared weight's gradient.
//!
//! A scatter adds each element's terms one after another, so it has no blocks to compensate.
//!
//! ```text
//! for k: grad_w[at[k]] += grad[k]     =>     for k: wide[at[k]] += grad[k] as f64;   grad_w[i] = wide[i] as f32
//! ```

use std::collections::HashMap;

use crate::guards::Oracle;
use crate::{
    BinaryOp, Definition, Element, Expr, ExprId, Exprs, Graph, Op, Prim, Term, Type, Value, ValueId, ValueKind,
};

/// With so many terms, an `f32` sum is within about 1e-5 even if they are all alike.
const MAX_TERMS_PER_ELEMENT: f64 = 1024.0;
/// The wide sums take at most 16 MiB.
const MAX_ELEMENTS: f64 = (2 << 20) as f64;

/// Whether `value` is a scatter that needs more precision.
pub fn is_crowded(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) -> bool {
    let Value { kind: ValueKind::Tensor, element, shape, definition: Definition::Scatter(terms), .. } =
        graph[value].clone()
    else {
        return false;
    };
    if oracle.prim(element.computed()) != Prim::F32 || terms.is_empty() {
        return false;
    }
    let counts = Vec::from_iter(terms.iter().map(|term| points(graph, term)));
    let has_channels = (0..shape.len())
        .any(|dim| terms.iter().all(|term| term.is_plain(graph, value, dim) && !graph.exprs.is_short(term.index[dim])));
    let exprs = &mut graph.exprs;
    let count = counts.into_iter().reduce(|a, b| exprs.binary(BinaryOp::Add, a, b)).expect("there is a term");
    let [each, largest] = [MAX_TERMS_PER_ELEMENT, MAX_ELEMENTS].map(|most| exprs.float(most, Type::F64));
    let elements = exprs.volume(shape);
    // Terms that are added one by one cost no more in `f64`, so there all may be taken to hit one element.
    let most = if has_channels { exprs.binary(BinaryOp::Mul, elements, each) } else { each };
    let conditions = [exprs.binary(BinaryOp::Lt, most, count), exprs.binary(BinaryOp::Le, elements, largest)];
    let is_crowded = exprs.all(conditions);
    oracle.holds_rarely(graph, is_crowded)
}

/// Gives the wide scatter that the scatter `value` now reads.
pub fn widen(graph: &mut Graph, value: ValueId) -> ValueId {
    let Value { name, element, shape, definition: Definition::Scatter(terms), .. } = graph[value].clone() else {
        unreachable!("only a scatter is crowded")
    };
    let mut done = HashMap::new();
    let terms = terms.into_iter().map(|term| Term { value: widened(&mut graph.exprs, term.value, &mut done), ..term });
    let (definition, wide) = (Definition::Scatter(terms.collect()), Element::Computed(Type::F64));
    let (name, kind) = (format!("{name}_wide"), ValueKind::Tensor);
    let wide = graph.add(Value { name, kind, element: wide, shape: shape.clone(), definition });
    let axes = shape.iter().enumerate().map(|(dim, &size)| graph.exprs.new_axis(format!("d{dim}"), size));
    let axes: Vec<_> = axes.collect();
    let sum = graph.read(wide, axes.clone());
    let body = graph.exprs.cast(sum, element.computed());
    graph.redefine(value, shape, Definition::Map { axes, body });
    wide
}

/// An estimate of the points of a term, as an `f64`. A ragged range is taken to cover a tensor that it reads, as the
/// rows of a sparse matrix cover its entries.
fn points(graph: &mut Graph, term: &Term) -> ExprId {
    let exprs = &graph.exprs;
    let (even, ragged): (Vec<_>, Vec<_>) = term.domain.iter().partition(|&&axis| exprs.is_uniform(exprs.extent(axis)));
    let mut estimates = vec![Vec::from_iter(even.iter().map(|&axis| exprs.extent(axis)))];
    for read in exprs.reachable(term.index.iter().copied().chain([term.value])) {
        if let Op::Read(value) = exprs[read].op
            && graph.is_input(value)
            && ragged.iter().any(|&axis| exprs.depends_on(read, axis))
        {
            let moved =
                exprs[read].args.iter().zip(&graph[value].shape).filter(|&(&index, _)| !exprs.is_uniform(index));
            let others = even.iter().filter(|&&axis| !exprs.depends_on(read, axis)).map(|&axis| exprs.extent(axis));
            estimates.push(moved.map(|(_, &size)| size).chain(others).collect());
        }
    }
    let volumes = Vec::from_iter(estimates.into_iter().map(|sizes| graph.exprs.volume(sizes)));
    volumes.into_iter().reduce(|a, b| graph.exprs.binary(BinaryOp::Max, a, b)).expect("there is an estimate")
}

/// `id` as an `f64`. Its factors are converted one by one, so that a tap form still finds them.
fn widened(exprs: &mut Exprs, id: ExprId, done: &mut HashMap<ExprId, ExprId>) -> ExprId {
    if let Some(&result) = done.get(&id) {
        return result;
    }
    let Expr { op, args, .. } = exprs[id].clone();
    let result = match op {
        Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)) => {
            let (a, b) = (widened(exprs, args[0], done), widened(exprs, args[1], done));
            exprs.binary(op, a, b)
        }
        Op::Select if exprs.is_zero(args[2]) => {
            let taken = widened(exprs, args[1], done);
            exprs.guarded(args[0], taken)
        }
        _ => exprs.cast(id, Type::F64),
    };
    done.insert(id, result);
    result
}
