//! Gives each option that chooses among names the value that the call has. This comes before the other passes, so a
//! kernel gets the plan that it would have with that name written in. So does a `bool` that may choose between scans.
//!
//! ```text
//! if padding == Padding::Border { clamp(x, 0, W - 1) } else { x }     =>     x
//! ```

use std::collections::HashMap;

use crate::guards::Oracle;
use crate::{BinaryOp, Check, Definition, Expr, ExprId, Graph, Scalar, Type, ValueId, ValueKind};

pub fn fix(graph: &mut Graph, oracle: &mut Oracle) {
    let mut fixed = HashMap::new();
    for symbol in 0..graph.signature.symbols.len() {
        let Some(count) = graph.signature.enum_of(symbol).map(|names| names.choices.len() as i64) else { continue };
        let (option, values) = (graph.symbol(symbol), Vec::from_iter((0..count).map(|n| graph.exprs.int(n))));
        let chosen = values.iter().copied().find(|&value| {
            let is_chosen = graph.exprs.binary(BinaryOp::Eq, option, value);
            oracle.holds(graph, is_chosen)
        });
        fixed.insert(option, chosen.expect("a call chooses one of the names"));
    }
    for flag in flags_in_moving_ranges(graph) {
        let is_set = Scalar::Bool(oracle.holds(graph, flag));
        fixed.insert(flag, graph.exprs.constant(is_set, Type::Bool));
    }
    if fixed.is_empty() {
        return;
    }
    for id in graph.exprs.ids() {
        let Expr { op, args, ty } = graph.exprs[id].clone();
        let rebuilt = graph.exprs.make(op, args.iter().map(|arg| fixed[arg]).collect(), ty);
        fixed.entry(id).or_insert(rebuilt);
    }
    let all = |ids: &[ExprId]| Vec::from_iter(ids.iter().map(|id| fixed[id]));
    for value in (0..graph.value_count()).map(ValueId::new) {
        graph.redefine(value, all(&graph[value].shape), graph[value].definition.map(|id| fixed[&id]));
        drop_terms_never_added(graph, value);
    }
    for Check { domain, holds, details, .. } in &mut graph.checks {
        (*domain, *holds, *details) = (all(domain), fixed[holds], all(details));
    }
    let always = graph.exprs.always();
    graph.checks.retain(|check| check.holds != always);
}

/// The `bool` options in the ranges that depend on an index, and on no data.
fn flags_in_moving_ranges(graph: &Graph) -> Vec<ExprId> {
    let exprs = &graph.exprs;
    let extents = graph.live_exprs().into_iter().filter(|&id| exprs.is_axis(id)).map(|axis| exprs.extent(axis));
    let moving = extents.filter(|&extent| !exprs.is_uniform(extent) && graph.values_read([extent]).is_empty());
    let is_flag = |&id: &ExprId| graph.symbol_kind(id).is_some() && exprs[id].ty == Type::Bool;
    exprs.reachable(moving).into_iter().filter(is_flag).collect()
}

fn drop_terms_never_added(graph: &mut Graph, value: ValueId) {
    let (Definition::Scatter(mut terms), shape) = (graph[value].definition.clone(), graph[value].shape.clone()) else {
        return;
    };
    terms.retain(|term| !graph.exprs.is_zero(term.guard));
    if !terms.is_empty() {
        graph.redefine(value, shape, Definition::Scatter(terms));
    } else if graph[value].kind == ValueKind::Tensor {
        let axes = shape.iter().enumerate().map(|(dim, &size)| graph.exprs.new_axis(format!("i{dim}"), size)).collect();
        let body = graph.exprs.zero(graph[value].element.computed());
        graph.redefine(value, shape, Definition::Map { axes, body });
    }
}
