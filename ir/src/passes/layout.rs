//! Chooses how stored data lies in memory, so that vectors and warps read neighbours.
//!
//! ```text
//! let v[y, x, i in 0..2] = f(y, x, i)     =>     let v_0[y, x] = f(y, x, 0);  let v_1[y, x] = f(y, x, 1)
//!
//! let s[y, x] = f(y)                      =>     let s[y] = f(y)
//!
//! out[p, c] = planes[c, at[p]]            =>     let copy[r, c] = planes[c, r];  out[p, c] = copy[at[p], c]
//! ```

use std::collections::BTreeMap;

use super::factor::has_steps;
use super::rewrite::{Rewriter, rewrite};
use super::taps;
use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, ExprId, Exprs, Graph, Op, Type, UnaryOp, ValueId, ValueKind};

const MAX_FIELD_AXES: usize = 2;
/// The fewest channels that repay a transposed copy.
const MIN_CHANNELS: i64 = 16;
/// How often each element must be read: where the launch has its channels last elsewhere, and where it has not.
const MIN_REUSE: f64 = 2.0;
const MIN_REUSE_ALONE: f64 = 64.0;

/// Takes from a stored `let` the axes that its elements do not depend on. Tells whether there were any.
pub fn drop_unused_axes(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) -> bool {
    let Definition::Map { axes, body } = graph[value].definition.clone() else { return false };
    let (used, unused): (Vec<_>, Vec<_>) = (0..axes.len()).partition(|&dim| graph.exprs.depends_on(body, axes[dim]));
    if unused.is_empty() || rewritable_reads(graph, value).is_none() {
        return false;
    }
    let along = |dims: &[usize], all: &[ExprId]| Vec::from_iter(dims.iter().map(|&dim| all[dim]));
    let has_elements = Vec::from_iter(unused.iter().map(|&dim| has_steps(&mut graph.exprs, axes[dim])));
    let has_elements = graph.exprs.all(has_elements);
    if !oracle.holds(graph, has_elements) {
        return false;
    }
    let shape = graph[value].shape.clone();
    rewrite_reads(graph, value, graph.readers(value), &|exprs, index, ty| {
        let is_inside = exprs.in_range(&along(&unused, &index), &along(&unused, &shape));
        let element = exprs.make(Op::Read(value), along(&used, &index), ty);
        exprs.guarded(is_inside, element)
    });
    graph.redefine(value, along(&used, &shape), Definition::Map { axes: along(&used, &axes), body });
    true
}

/// The live reads of `value`, if all of them can be rewritten.
fn rewritable_reads(graph: &Graph, value: ValueId) -> Option<Vec<ExprId>> {
    let readers = &graph.readers(value) & &graph.live();
    let parts = graph.exprs.reachable(readers.iter().flat_map(|&reader| graph[reader].definition.roots()));
    let in_extents = graph.values_read(parts.iter().copied().filter(|&id| graph.exprs.is_axis(id)));
    let can_all = !graph.is_output(value)
        && !in_extents.contains(&value)
        && !readers.iter().any(|&reader| matches!(graph[reader].definition, Definition::Collected(_)));
    can_all.then(|| parts.into_iter().filter(|&id| graph.exprs[id].op == Op::Read(value)).collect())
}

/// Gives what takes the place of a read, from its index and its type.
type Replacement<'a> = dyn Fn(&mut Exprs, Vec<ExprId>, Type) -> ExprId + 'a;

fn rewrite_reads(graph: &mut Graph, value: ValueId, readers: impl IntoIterator<Item = ValueId>, replace: &Replacement) {
    let rule = |rewriter: &mut Rewriter<()>, id: ExprId, ()| {
        let read = Some(rewriter.exprs[id].clone()).filter(|read| read.op == Op::Read(value))?;
        let index = read.args.iter().map(|&index| rewriter.rewritten(index, ())).collect();
        Some(replace(rewriter.exprs, index, read.ty))
    };
    readers.into_iter().for_each(|reader| rewrite(graph, reader, (), &rule));
}

/// Splits a stored `let` whose last axes are short into a `let` for each position, unless data places a read of it.
/// Gives the values that it is now held in.
pub fn split_fields(graph: &mut Graph, value: ValueId) -> Vec<ValueId> {
    let mut values = vec![value];
    for _ in 0..MAX_FIELD_AXES {
        values = values.into_iter().flat_map(|value| split_last(graph, value).unwrap_or(vec![value])).collect();
    }
    values
}

fn split_last(graph: &mut Graph, value: ValueId) -> Option<Vec<ValueId>> {
    let Definition::Map { axes, body } = graph[value].definition.clone() else { return None };
    let (&field, outer) = axes.split_last().filter(|&(&last, _)| graph.exprs.is_short(last))?;
    let (readers, reads) = (&graph.readers(value) & &graph.live(), rewritable_reads(graph, value)?);
    let mut indices = reads.iter().flat_map(|&id| &graph.exprs[id].args);
    if outer.iter().all(|&axis| graph.exprs.is_short(axis))
        || indices.any(|&index| cost::is_from_data(graph, index))
        || readers.iter().chain([&value]).any(|&user| taps::analyse(graph, user).is_ok())
    {
        return None;
    }
    let count = graph.exprs.as_const(graph.exprs.extent(field)).expect("a short axis").to_i64();
    let fields = Vec::from_iter((0..count).map(|position| {
        let at = graph.exprs.int(position);
        let body = graph.exprs.substitute(body, &[field], &[at]);
        graph.add_let(format!("{}_{position}", graph[value].name), outer.to_vec(), body)
    }));
    rewrite_reads(graph, value, readers, &|exprs, mut index, ty| {
        let (at, outside) = (index.pop().expect("it has a last axis"), exprs.zero(ty));
        fields.iter().enumerate().rfold(outside, |otherwise, (position, &field)| {
            let (position, element) = (exprs.int(position as i64), exprs.make(Op::Read(field), index.clone(), ty));
            let is_chosen = exprs.binary(BinaryOp::Eq, at, position);
            exprs.select(is_chosen, element, otherwise)
        })
    });
    Some(fields)
}

/// Gives a copy with its channels last to each tensor that `values` gather from often enough. Gives those copies.
///
/// A *channel* is an axis that indexes the tensor plainly, and does not move its last index, which data places.
pub fn channels_last(graph: &mut Graph, values: &[ValueId], oracle: &mut Oracle) -> Vec<ValueId> {
    let mut gathers = BTreeMap::<(ValueId, usize), Gathers>::new();
    for &value in values {
        if taps::analyse(graph, value).is_err() {
            find_gathers(graph, value, &mut gathers);
        }
    }
    let (mut copies, mut copied) = (vec![], vec![]);
    for ((tensor, dim), Gathers { reads, readers, has_channels_last }) in gathers.into_iter().rev() {
        let shape = graph[tensor].shape.clone();
        let (elements, least) = (Count::elements(&graph.exprs, &shape), graph.exprs.int(MIN_CHANNELS));
        let bytes = elements.clone() * oracle.prim(graph[tensor].element.computed()).bytes() as f64;
        let is_large = bytes.exceeds(&cost::FREE_BYTES.into(), &mut graph.exprs);
        let has_room = match has_channels_last {
            true => cost::fits(graph, &bytes, cost::FREE_BYTES, oracle),
            false => graph.exprs.unary(UnaryOp::Not, is_large),
        };
        let conditions = [
            graph.exprs.binary(BinaryOp::Le, least, shape[dim]),
            reads.into_values().sum::<Count>().exceeds(&elements, &mut graph.exprs),
            has_room,
        ];
        let repays = graph.exprs.all(conditions);
        if copied.contains(&tensor) || !oracle.holds_rarely(graph, repays) {
            continue;
        }
        let moved = |mut index: Vec<ExprId>| {
            index[dim..].rotate_left(1);
            index
        };
        let axes =
            Vec::from_iter(shape.iter().enumerate().map(|(dim, &size)| graph.exprs.new_axis(format!("d{dim}"), size)));
        let element = graph.read(tensor, axes.clone());
        let copy = graph.add_let(format!("{}_transposed", graph[tensor].name), moved(axes), element);
        rewrite_reads(graph, tensor, readers, &|exprs, index, ty| exprs.make(Op::Read(copy), moved(index), ty));
        copies.push(copy);
        copied.push(tensor);
    }
    copies
}

/// The gathers from one tensor that have one channel.
#[derive(Default)]
struct Gathers {
    /// How often each is made, over the reuse that it needs.
    reads: BTreeMap<ExprId, Count>,
    readers: Vec<ValueId>,
    /// Whether a reader has that channel last elsewhere. If none has, only a small copy repays.
    has_channels_last: bool,
}

fn find_gathers(graph: &mut Graph, value: ValueId, gathers: &mut BTreeMap<(ValueId, usize), Gathers>) {
    let exprs = &graph.exprs;
    let parts = exprs.reachable(graph[value].definition.roots());
    let reads = Vec::from_iter(parts.into_iter().filter(|&id| matches!(exprs[id].op, Op::Read(_))));
    let mut last_axes = Vec::from_iter(reads.iter().filter_map(|&read| exprs[read].args.last().copied()));
    if let Definition::Map { axes, .. } = &graph[value].definition {
        last_axes.extend(axes.last());
    }
    for read in reads {
        let exprs = &graph.exprs;
        let (Op::Read(tensor), Some((&last, others))) = (exprs[read].op, exprs[read].args.split_last()) else {
            continue;
        };
        let is_channel = |dim: usize| {
            let (axis, mut index) = (others[dim], exprs[read].args.iter().enumerate());
            exprs.is_axis(axis)
                && exprs.extent(axis) == graph[tensor].shape[dim]
                && index.all(|(other, &index)| other == dim || !exprs.depends_on(index, axis))
        };
        let is_float_tensor = graph[tensor].kind == ValueKind::Tensor && exprs[read].ty.is_float();
        let Some(dim) = (0..others.len()).rfind(|&dim| is_channel(dim)) else { continue };
        if is_float_tensor && cost::is_from_data(graph, last) {
            let has_channels_last = last_axes.contains(&others[dim]);
            let reuse = if has_channels_last { MIN_REUSE } else { MIN_REUSE_ALONE };
            let count = cost::points(graph, graph.exprs.free_axes(read).to_vec()) * (1.0 / reuse);
            let entry = gathers.entry((tensor, dim)).or_default();
            entry.reads.insert(read, count);
            entry.has_channels_last |= has_channels_last;
            if !entry.readers.contains(&value) {
                entry.readers.push(value);
            }
        }
    }
}
