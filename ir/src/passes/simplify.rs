//! Removes the conditions that must hold, and shortens integer arithmetic. No float changes.
//!
//! ```text
//! if 0 < C && 0 <= i { x[(i - 1) + 1] } else { 0 }     =>     x[i]
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::factor::has_steps;
use super::rewrite::{Rewriter, rewrite};
use crate::guards::Oracle;
use crate::index::Polynomial;
use crate::{BinaryOp, Expr, ExprId, Exprs, Graph, Op, Reduction, Type, UnaryOp, ValueId, ValueKind};

/// Sums and products are opened to this depth, as their operands may be shared.
const MAX_DEPTH: usize = 8;

pub fn simplify(graph: &mut Graph, values: &[ValueId], oracle: &mut Oracle) {
    let parts = graph.exprs.reachable(values.iter().flat_map(|&value| graph[value].definition.roots()));
    let axes = parts.iter().copied().filter(|&id| graph.exprs.is_axis(id) && !graph.is_capped(graph.exprs.extent(id)));
    let conditions = Vec::from_iter(axes).into_iter().map(|axis| has_steps(&mut graph.exprs, axis));
    // One question for all ranges, as an empty one is rare.
    let mut known = BTreeSet::from_iter(conditions.filter(|condition| parts.contains(condition)));
    let has_no_empty_range = graph.exprs.all(known.clone());
    if !oracle.holds(graph, has_no_empty_range) {
        known.clear();
    }
    let is_rectangular = |value: ValueId| {
        graph[value].kind == ValueKind::Tensor
            && (graph.is_input(value) || graph[value].shape.iter().all(|&size| graph.exprs.is_uniform(size)))
    };
    let shapes = graph.live().into_iter().filter(|&id| is_rectangular(id)).map(|id| (id, graph[id].shape.clone()));
    let shapes = BTreeMap::from_iter(shapes);
    let rule = |rewriter: &mut Rewriter<()>, id: ExprId, ()| {
        if known.contains(&id) {
            return Some(rewriter.exprs.always());
        }
        // A size must stay as it is written, to be known for the extent that it equals.
        if rewriter.exprs.is_uniform(id) && rewriter.exprs[id].ty == Type::Int {
            return Some(id);
        }
        let Expr { op, args, ty } = rewriter.exprs[id].clone();
        let args = args.into_iter().map(|arg| rewriter.rewritten(arg, ())).collect();
        let id = rewriter.exprs.make(op, args, ty);
        Some(simpler(rewriter.exprs, id, &shapes).unwrap_or(id))
    };
    values.iter().for_each(|&value| rewrite(graph, value, (), &rule));
}

/// What `id` equals, given that its operands are simple.
fn simpler(exprs: &mut Exprs, id: ExprId, shapes: &BTreeMap<ValueId, Vec<ExprId>>) -> Option<ExprId> {
    let Expr { op, args, ty } = exprs[id].clone();
    match (op, &args[..]) {
        (Op::Binary(BinaryOp::Le), &[low, axis]) if exprs.is_zero(low) && exprs.is_axis(axis) => Some(exprs.always()),
        (Op::Binary(BinaryOp::Lt), &[axis, size]) if exprs.is_within(axis, size) => Some(exprs.always()),
        (Op::Binary(BinaryOp::And | BinaryOp::Or), &[a, b]) if a == b => Some(a),
        (Op::Binary(BinaryOp::Or), &[a, b]) => either(exprs, a, b),
        (Op::Select, &[condition, a, b]) if exprs.is_zero(b) && ty == Type::Bool => Some(exprs.all([condition, a])),
        (Op::Select, &[condition, a, b]) if exprs.is_zero(b) => {
            let known = exprs.conjuncts(condition);
            let a = given(exprs, a, &known, MAX_DEPTH);
            let is_own_test = match exprs[a].clone() {
                Expr { op: Op::Read(value), args, .. } if let Some(shape) = shapes.get(&value) => {
                    let inside = exprs.in_range(&args, shape);
                    known.iter().all(|part| exprs.conjuncts(inside).contains(part))
                }
                _ => false,
            };
            Some(if is_own_test { a } else { exprs.guarded(condition, a) })
        }
        (Op::Reduce(Reduction::Any), &[axis, body]) if !exprs.depends_on(body, axis) => {
            let has_steps = has_steps(exprs, axis);
            let is_ragged = !exprs.is_uniform(has_steps) && body == exprs.always();
            (is_ragged || exprs.as_const(has_steps).is_some()).then(|| exprs.all([has_steps, body]))
        }
        (Op::Reduce(Reduction::Any), &[axis, body]) if exprs.is_short(axis) && exprs.free_axes(body) == [axis] => {
            let steps = exprs.as_const(exprs.extent(axis))?.to_i64();
            let always = exprs.always();
            let holds_at = |step| {
                let step = exprs.int(step);
                exprs.substitute(body, &[axis], &[step]) == always
            };
            (0..steps).any(holds_at).then_some(always)
        }
        _ if is_arithmetic(exprs, id) => {
            let normal = Polynomial::of(exprs, id).expr(exprs);
            (length(exprs, normal, MAX_DEPTH) + 1 < length(exprs, id, MAX_DEPTH)).then_some(normal)
        }
        _ => None,
    }
}

/// What two conditions have in common, if one adds nothing to that, or if they add a condition and its opposite.
fn either(exprs: &mut Exprs, a: ExprId, b: ExprId) -> Option<ExprId> {
    let (a, b) = (exprs.conjuncts(a), exprs.conjuncts(b));
    let (common, only_a): (Vec<_>, Vec<_>) = a.into_iter().partition(|part| b.contains(part));
    let only_b = Vec::from_iter(b.into_iter().filter(|part| !common.contains(part)));
    let is_opposite = |a: ExprId, b| exprs[a].op == Op::Unary(UnaryOp::Not) && exprs[a].args == [b];
    let always_one = match (&only_a[..], &only_b[..]) {
        ([], _) | (_, []) => true,
        (&[a], &[b]) => is_opposite(a, b) || is_opposite(b, a),
        _ => false,
    };
    always_one.then(|| exprs.all(common))
}

/// The product `id` without the guards of its factors that are `known` to hold.
fn given(exprs: &mut Exprs, id: ExprId, known: &[ExprId], depth: usize) -> ExprId {
    let Expr { op, args, ty } = exprs[id].clone();
    match op {
        _ if depth == 0 => id,
        Op::Binary(BinaryOp::Mul) if ty.is_float() => {
            let factors = args.into_iter().map(|factor| given(exprs, factor, known, depth - 1)).collect();
            exprs.make(op, factors, ty)
        }
        Op::Select if exprs.is_zero(args[2]) && exprs.conjuncts(args[0]).iter().all(|part| known.contains(part)) => {
            given(exprs, args[1], known, depth - 1)
        }
        _ => id,
    }
}

fn is_arithmetic(exprs: &Exprs, id: ExprId) -> bool {
    exprs[id].ty == Type::Int
        && matches!(exprs[id].op, Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) | Op::Unary(UnaryOp::Neg))
}

/// The additions and multiplications of `id` that are made after the launch.
fn length(exprs: &Exprs, id: ExprId, depth: usize) -> usize {
    match depth > 0 && is_arithmetic(exprs, id) && !exprs.is_uniform(id) {
        true => 1 + exprs[id].args.iter().map(|&arg| length(exprs, arg, depth - 1)).sum::<usize>(),
        false => 0,
    }
}
