//! Has a forward keep its *statistics*: sums with fewer axes than one of the call's tensors, such as a mean or the total
//! of a softmax. Its derivatives then pass over that tensor less often.
//!
//! ```text
//! out[r, c] = x[r, c] / sum(d => x[r, d])     =>     let sum1[r] = sum(d => x[r, d]);  kept[r] = sum1[r];  out[r, c] = ..
//! ```
//!
//! A derivative keeps the sum's definition, as the next order needs its slopes. Only when it is compiled does it
//! [`recall`] the value.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::activity::Activity;
use super::derivatives::{derivative_name, names_in};
use super::keeping::Kept;
use crate::passes::outline::SharedLet;
use crate::passes::rewrite::rewrite;
use crate::passes::split_sums::has_capped_axis;
use crate::{
    BinaryOp, Definition, Element, Expr, ExprId, Graph, Op, Reduction, Storage, SymbolKind, Type, Value, ValueId,
    ValueKind,
};

/// Past so many, sums are taken again.
const MAX_KEPT: usize = 16;

/// Gives each statistic a `let`, and an input that it is [recalled](Graph::recalled) from.
pub(super) fn keep_statistics(graph: &mut Graph) -> Vec<Kept> {
    let (mut names, mut kept, mut reads) = (names_in(graph), vec![], HashMap::new());
    // Sums that differ only in the names of their axes share a `let`.
    let mut lets = BTreeMap::new();
    let mut readers = Vec::from_iter(graph.live().into_iter().map(|value| (value, None)));
    for (of, id) in statistics(graph) {
        let key = graph.exprs.canonical(id).0;
        let key = lets.keys().copied().find(|&other| graph.exprs.are_alike(key, other)).unwrap_or(key);
        if lets.len() == MAX_KEPT && !lets.contains_key(&key) {
            continue;
        }
        let sum = lets.entry(key).or_insert_with(|| {
            let of = graph[of].name.clone();
            let sum = SharedLet::new(graph, derivative_name(&mut names, "sum", &of), id);
            kept.push(keep(graph, sum.value, derivative_name(&mut names, "kept", &of)));
            readers.push((sum.value, Some(id)));
            sum
        });
        reads.insert(id, sum.read_for(graph, id));
    }
    for (value, own) in readers.into_iter().filter(|_| !reads.is_empty()) {
        rewrite(graph, value, (), &|_, id, ()| reads.get(&id).copied().filter(|_| Some(id) != own));
    }
    kept
}

fn keep(graph: &mut Graph, sum: ValueId, name: String) -> Kept {
    let Definition::Map { axes, body } = graph[sum].definition.clone() else { unreachable!("it is a `let`") };
    let element = match graph.exprs[body].ty {
        ty @ Type::Wide(_) => Element::Computed(ty),
        ty => Element::Fixed(ty.resolve(&[]).dtype()),
    };
    let id = graph.add(Value { name, element, definition: Definition::Input, ..graph[sum].clone() });
    graph.recalled.insert(sum, id);
    Kept { id, definition: Definition::Map { body: graph.read(sum, axes.clone()), axes }, check: None }
}

/// The statistics, each with the value that it lies in. The search starts from the outputs, and enters only what they
/// need whole, so that keeping a sum adds no work.
fn statistics(graph: &Graph) -> Vec<(ValueId, ExprId)> {
    let (exprs, mut activity) = (&graph.exprs, Activity::of(graph, graph.signature.differentiable.clone()));
    // The values that are read whole, and the sizes that count groups.
    let (mut whole, mut groups) = (BTreeSet::from_iter(graph.signature.outputs.clone()), BTreeSet::new());
    // A range that data or an option sets may be empty, like a branch that is not taken.
    let is_size = |size: ExprId| !graph.is_capped(size) && exprs[size].op != Op::Select;
    let mut found = vec![];
    for value in graph.in_order().expect("the graph is valid").into_iter().rev() {
        let Definition::Map { body, .. } = graph[value].definition else { continue };
        let may_keep = graph.storage.get(&value) != Some(&Storage::Inline);
        let is_open = whole.contains(&value) && graph[value].shape.iter().copied().all(is_size);
        // Each comes with whether it only continues a nest of sums.
        let mut open = BTreeSet::from_iter(is_open.then_some((body, false)));
        while let Some((id, continues)) = open.pop_last() {
            let Expr { op, args, .. } = &exprs[id];
            match *op {
                _ if *op == Op::Select || !activity.includes(exprs, id) => {}
                Op::Read(read) => {
                    if let Some(sizes) = groups_of_whole(graph, read, args) {
                        whole.insert(read);
                        groups.extend(sizes);
                    }
                }
                Op::Reduce(_) if !is_size(exprs.extent(args[0])) => {}
                Op::Reduce(Reduction::Sum) => {
                    found.extend((may_keep && !continues && is_statistic(graph, id, &groups)).then_some((value, id)));
                    open.insert((args[1], true));
                }
                _ => open.extend(args.iter().map(|&arg| (arg, false))),
            }
        }
    }
    found
}

/// If `index` reaches every element of `value`, the sizes of the axes that it takes in groups, as `c / (C / G)` takes `G`.
fn groups_of_whole(graph: &Graph, value: ValueId, index: &[ExprId]) -> Option<Vec<ExprId>> {
    let (exprs, mut axes, mut groups) = (&graph.exprs, BTreeSet::new(), vec![]);
    let quotient = |id: ExprId| (exprs[id].op == Op::Binary(BinaryOp::Div)).then(|| &exprs[id].args[..]);
    for (&position, &size) in index.iter().zip(&graph[value].shape) {
        let axis = match quotient(position) {
            None if exprs.is_axis(position) && exprs.extent(position) == size => position,
            Some(&[axis, each]) if exprs.is_axis(axis) && quotient(each) == Some(&[exprs.extent(axis), size]) => {
                groups.push(size);
                axis
            }
            _ => return None,
        };
        axes.insert(axis).then_some(())?;
    }
    Some(groups)
}

/// Whether the axes of the sum `id` are some of a tensor's, which has a long one besides. A number of `groups` that an
/// option gives stands for any long axis.
fn is_statistic(graph: &Graph, id: ExprId, groups: &BTreeSet<ExprId>) -> bool {
    let exprs = &graph.exprs;
    let is_smaller = |tensor: ValueId| {
        let (mut left, mut grouped) = (graph[tensor].shape.clone(), 0);
        for size in exprs.free_axes(id).iter().map(|&axis| exprs.extent(axis)) {
            match left.iter().position(|&other| other == size) {
                Some(dim) => _ = left.remove(dim),
                None if groups.contains(&size) && graph.symbol_kind(size) == Some(SymbolKind::Size) => grouped += 1,
                None => return false,
            }
        }
        let long = left.iter().filter(|&&size| !exprs.is_short_size(size)).count();
        graph[tensor].kind == ValueKind::Tensor && long > grouped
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
