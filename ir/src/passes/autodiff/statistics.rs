//! Has a forward keep its *statistics*: sums with fewer axes than one of the call's tensors, such as a mean or the total
//! of a softmax. Its derivatives then pass over that tensor less often.
//!
//! ```text
//! out[r, c] = x[r, c] / sum(d => x[r, d])     =>     let sum1[r] = sum(d => x[r, d]);  kept[r] = sum1[r];  out[r, c] = ..
//! ```
//!
//! A derivative keeps the sum's definition, as the next order needs its slopes. Only when it is compiled does it
//! [`recall`] the value.

use std::collections::{BTreeSet, HashMap};

use super::activity::Activity;
use super::derivatives::{derivative_name, names_in};
use super::keeping::Kept;
use crate::passes::rewrite::rewrite;
use crate::passes::split_sums::has_capped_axis;
use crate::{Definition, Element, ExprId, Graph, Op, Reduction, SymbolKind, Type, Value, ValueId, ValueKind};

/// Past so many, sums are taken again.
const MAX_KEPT: usize = 8;

/// Gives each statistic a `let`, and an input that it is [recalled](Graph::recalled) from.
pub(super) fn keep_statistics(graph: &mut Graph) -> Vec<Kept> {
    let (mut activity, mut names) = (Activity::of(graph, graph.signature.differentiable.clone()), names_in(graph));
    let (mut kept, mut reads) = (vec![], HashMap::new());
    for value in graph.in_order().expect("the graph is valid") {
        let Definition::Map { body, .. } = graph[value].definition else { continue };
        let mut open = BTreeSet::from([body]);
        while let Some(id) = open.pop_last().filter(|_| kept.len() < MAX_KEPT) {
            if !activity.includes(&graph.exprs, id) || reads.contains_key(&id) {
                continue;
            }
            if !is_statistic(graph, id) {
                // A sum in a branch may not be taken at all.
                open.extend(graph.exprs[id].args.iter().filter(|_| graph.exprs[id].op != Op::Select));
                continue;
            }
            let (axes, of) = (graph.exprs.free_axes(id).to_vec(), graph[value].name.clone());
            let sum = graph.add_let(derivative_name(&mut names, "sum", &of), axes.clone(), id);
            let element = match graph.exprs[id].ty {
                ty @ Type::Wide(_) => Element::Computed(ty),
                ty => Element::Fixed(ty.resolve(&[]).dtype()),
            };
            let (name, body) = (derivative_name(&mut names, "kept", &of), graph.read(sum, axes.clone()));
            let input = graph.add(Value { name, element, definition: Definition::Input, ..graph[sum].clone() });
            graph.recalled.insert(sum, input);
            reads.insert(id, body);
            kept.push(Kept { id: input, definition: Definition::Map { axes, body }, check: None });
        }
        if !reads.is_empty() {
            rewrite(graph, value, (), &|_, id, ()| reads.get(&id).copied());
        }
    }
    kept
}

fn is_statistic(graph: &Graph, id: ExprId) -> bool {
    let exprs = &graph.exprs;
    if exprs[id].op != Op::Reduce(Reduction::Sum) {
        return false;
    }
    let sizes = Vec::from_iter(exprs.free_axes(id).iter().map(|&axis| exprs.extent(axis)));
    // Each size takes an axis of the tensor, and leaves it a long one. An option, such as a number of groups, takes any.
    let is_smaller = |tensor: ValueId| {
        let (mut left, mut options) = (graph[tensor].shape.clone(), 0);
        for &size in &sizes {
            match left.iter().position(|&other| other == size) {
                Some(dim) => _ = left.remove(dim),
                None if graph.symbol_kind(size) == Some(SymbolKind::Size) => options += 1,
                None => return false,
            }
        }
        let long = left.iter().filter(|&&size| !exprs.is_short_size(size)).count();
        graph[tensor].kind == ValueKind::Tensor && long > options
    };
    graph.signature.inputs().chain(graph.signature.outputs.iter().copied()).any(is_smaller)
        && exprs.reachable([id]).into_iter().any(|part| exprs.is_loop(part))
        && !has_capped_axis(graph, id)
}

/// Makes each `let` that an input holds a read of that input.
pub fn recall(graph: &mut Graph) {
    for (value, input) in std::mem::take(&mut graph.recalled) {
        let shape = graph[value].shape.clone();
        let axes = shape.iter().enumerate().map(|(dim, &size)| graph.exprs.new_axis(format!("d{dim}"), size));
        let axes = Vec::from_iter(axes);
        let body = graph.read(input, axes.clone());
        graph.redefine(value, shape, Definition::Map { axes, body });
    }
}
