//! Gives each option that chooses among names the value that the call has. This comes before the other passes, so a
//! kernel gets the plan that it would have with that name written in.
//!
//! ```text
//! if padding == Padding::Border { clamp(x, 0, W - 1) } else { x }     =>     x
//! ```

use std::collections::HashMap;

use crate::guards::Oracle;
use crate::{BinaryOp, Check, Definition, Expr, ExprId, Graph, ValueId, ValueKind};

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
