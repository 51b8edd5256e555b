//! Splits a long maximum, minimum or search into pieces, and stores their results, where there are too few to fill a GPU.
//!
//! ```text
//! top[m] = max(n => f(m, n))     =>     let piece[m, p] = max(step in 0..L => f(m, min(p * L + step, N - 1)));
//!                                       top[m] = max(p => piece[m, p])
//! ```
//!
//! A term may be taken twice, and in any order, so no bit changes.

use std::collections::HashMap;

use super::rewrite::rewrite;
use super::split_sums::{has_capped_axis, is_long};
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, ExprId, Graph, Op, Reduction, Type, ValueId};

/// The fewest terms of a piece, the most pieces, and the most reductions that are split side by side.
const MIN_TERMS: i64 = 1024;
const MAX_PIECES: i64 = 1024;
const MAX_ELEMENTS: f64 = 1024.0;

/// Splits those of the maps of one launch. Gives the new `let`s.
pub(super) fn split(graph: &mut Graph, values: &[ValueId], oracle: &mut Oracle) -> Vec<ValueId> {
    let maps = values.iter().map(|&value| &graph[value].definition).filter(|it| matches!(it, Definition::Map { .. }));
    let (mut lets, mut replacements) = (vec![], HashMap::new());
    for id in graph.exprs.outermost_reductions(maps.flat_map(Definition::roots)) {
        let (reduction, axis, _) = graph.exprs.as_reduction(id).expect("a reduction");
        if matches!(reduction, Reduction::Sum | Reduction::Product) || has_capped_axis(graph, id) {
            continue;
        }
        let (exprs, terms) = (&graph.exprs, graph.exprs.extent(axis));
        let shape = Vec::from_iter(exprs.free_axes(id).iter().map(|&axis| exprs.extent(axis)));
        let (elements, most) = (graph.exprs.volume(shape), graph.exprs.float(MAX_ELEMENTS, Type::F64));
        let are_few = graph.exprs.binary(BinaryOp::Le, elements, most);
        if is_long(graph, terms, oracle) && oracle.holds(graph, are_few) {
            // What is computed from an option is no size.
            let terms = match (graph.exprs[terms].op, &graph.exprs[terms].args[..]) {
                (Op::Select, &[condition, a, b]) => [b, a][usize::from(oracle.holds(graph, condition))],
                _ => terms,
            };
            let (pieces, whole) = in_pieces(graph, id, terms);
            lets.push(pieces);
            replacements.insert(id, whole);
        }
    }
    if !lets.is_empty() {
        values.iter().for_each(|&value| rewrite(graph, value, (), &|_, id, ()| replacements.get(&id).copied()));
    }
    lets
}

/// The `let` of the pieces of the reduction `id`, and what takes its place.
fn in_pieces(graph: &mut Graph, id: ExprId, terms: ExprId) -> (ValueId, ExprId) {
    let exprs = &mut graph.exprs;
    let ((reduction, axis, body), outer) = (exprs.as_reduction(id).expect("a reduction"), exprs.free_axes(id).to_vec());
    let ([least, most, one], name) =
        ([MIN_TERMS, MAX_PIECES, 1].map(|it| exprs.int(it)), exprs.axis_name(axis).to_owned());
    let wanted = exprs.div_ceil(terms, least);
    let count = exprs.binary(BinaryOp::Min, wanted, most);
    let (length, last) = (exprs.div_ceil(terms, count), exprs.binary(BinaryOp::Sub, terms, one));
    let (piece, step) =
        (exprs.new_axis(format!("{name}_piece"), count), exprs.new_axis(format!("{name}_step"), length));
    let position = |graph: &mut Graph, piece, step| {
        let start = graph.exprs.binary(BinaryOp::Mul, piece, length);
        let position = graph.exprs.binary(BinaryOp::Add, start, step);
        graph.exprs.binary(BinaryOp::Min, position, last)
    };
    let term = |graph: &mut Graph, step| {
        let position = position(graph, piece, step);
        graph.exprs.substitute(body, &[axis], &[position])
    };
    let (inner, index) = (term(graph, step), |piece| [&outer[..], &[piece]].concat());
    let inner = graph.exprs.reduce(reduction, step, inner);
    let pieces = graph.add_let(format!("pieces{}", graph.value_count()), index(piece), inner);
    let found = graph.read(pieces, index(piece));
    if !reduction.is_search() {
        return (pieces, graph.exprs.reduce(reduction, piece, found));
    }
    let best = term(graph, found);
    let best = graph.exprs.reduce(reduction, piece, best);
    let step = graph.read(pieces, index(best));
    (pieces, position(graph, best, step))
}
