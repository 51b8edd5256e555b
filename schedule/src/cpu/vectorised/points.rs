//! Walks the points of a scatter that has no axis for vectors to pass along. Its terms are computed in vectors along
//! the walk, and then added one by one, in order.
//!
//! ```text
//! for e { out[at[e]] += f(e) }     =>     for e in tile { F[e] = f(e) };  for e in tile { out[at[e]] += F[e] }
//! ```

use std::collections::HashMap;
use std::ops::Range;

use super::arrays::TileArrays;
use super::varying;
use super::vectoriser::Vectoriser;
use super::widened::Registers;
use crate::loops::Val;
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Op, cost};

/// The points that are computed together.
const POINT_VECTORS: i64 = 32;
/// The fewest operations on floats, for each point, that repay a pass through an array.
const MIN_OPERATIONS: f64 = 12.0;

type Pieces<'b> = HashMap<ExprId, Range<Val<'b>>>;

/// The position in `walked` of the last axis that vectors can run along, if they repay.
fn vector_axis(lowering: &Lowering, roots: &[ExprId], walked: &[ExprId]) -> Option<usize> {
    let exprs = &lowering.graph.exprs;
    let (position, varying) = walked
        .iter()
        .enumerate()
        .rev()
        .find_map(|(position, &axis)| Some((position, varying(exprs, [roots, walked].concat(), axis)?)))?;
    let floats = varying.iter().filter(|&&id| exprs[id].ty.is_float());
    let has_loop = floats.clone().any(|&id| matches!(exprs[id].op, Op::Reduce(_)));
    // A range that data sets is often of one or two steps.
    let is_even = exprs.is_uniform(exprs.extent(walked[position]));
    (has_loop || (is_even && floats.map(|&id| cost::weight(exprs, id)).sum::<f64>() >= MIN_OPERATIONS))
        .then_some(position)
}

/// Runs `visit` at each point of `walked` in order, with `roots` computed. The axes `bound` have their positions, and
/// of those in `pieces` only that range is taken.
pub fn for_points<'b>(
    lowering: &Lowering<'b>,
    arrays: &TileArrays<'b>,
    roots: &[ExprId],
    ([bound, walked], pieces): ([&[ExprId]; 2], &Pieces<'b>),
    visit: &dyn Fn(),
) {
    let Some(position) = vector_axis(lowering, roots, walked) else {
        return for_pieces(lowering, walked, pieces, visit);
    };
    let (outer, axis, inner) = (&walked[..position], walked[position], &walked[position + 1..]);
    let varying = varying(&lowering.graph.exprs, roots.to_vec(), axis).unwrap_or_default();
    let (registers, bound) = (Registers::for_most(lowering, &varying), [bound, outer].concat());
    for_pieces(lowering, outer, pieces, &|| {
        let range = pieces.get(&axis).cloned().unwrap_or_else(|| lowering.b.int(0)..lowering.extent(axis));
        for_tiles(lowering, (registers, arrays), (axis, range), &bound, |points| {
            points.for_positions(roots, vec![], &|_| for_pieces(lowering, inner, pieces, visit))
        })
    });
}

/// Gives `body` each tile of points along a range of an axis.
pub(super) fn for_tiles<'b>(
    lowering: &Lowering<'b>,
    (registers, arrays): (Registers<'b>, &TileArrays<'b>),
    (axis, range): (ExprId, Range<Val<'b>>),
    bound: &[ExprId],
    body: impl FnOnce(&Vectoriser<'_, 'b>),
) {
    let (length, end) = (POINT_VECTORS * registers.width(), range.end);
    lowering.b.for_step(range, length, |start| {
        body(&Vectoriser::new(lowering, (registers, arrays), axis, start..(start + length).min(end), bound))
    })
}

fn for_pieces<'b>(lowering: &Lowering<'b>, axes: &[ExprId], pieces: &Pieces<'b>, body: &dyn Fn()) {
    let Some((&axis, inner)) = axes.split_first() else { return body() };
    let step = || for_pieces(lowering, inner, pieces, body);
    let Some(range) = pieces.get(&axis) else { return lowering.for_axes(&[axis], &step) };
    lowering.scoped(|| {
        lowering.b.for_each(range.clone(), |at| {
            lowering.bind(axis, at);
            step();
        })
    });
}
