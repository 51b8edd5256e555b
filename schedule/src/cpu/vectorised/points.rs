//! Walks the points of a scatter, or the steps of a reduction, that has no axis for vectors to pass along. Its terms are
//! computed in vectors along the walk, and then added one by one, in order.
//!
//! ```text
//! for e { out[at[e]] += f(e) }     =>     for e in tile { F[e] = f(e) };  for e in tile { out[at[e]] += F[e] }
//! ```

use std::collections::HashMap;
use std::ops::Range;

use super::arrays::TileArrays;
use super::varying;
use super::vectoriser::Vectoriser;
use super::walk::outermost;
use super::widened::Registers;
use crate::loops::Val;
use crate::lower::Lowering;
use crate::reduce::Accumulator;
use gatherfuse_ir::{ExprId, Op, Reduction, cost};

/// The points that are computed together.
pub(super) const POINT_VECTORS: i64 = 32;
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
        return for_pieces(lowering, walked, pieces, &|| {
            reduce_in_tiles(lowering, arrays, roots, &[bound, walked].concat());
            visit()
        });
    };
    let (outer, axis, inner) = (&walked[..position], walked[position], &walked[position + 1..]);
    let varying = varying(&lowering.graph.exprs, roots.to_vec(), axis).unwrap_or_default();
    let (registers, bound) = (Registers::for_most(lowering, &varying), [bound, outer].concat());
    for_pieces(lowering, outer, pieces, &|| {
        reduce_in_tiles(lowering, arrays, roots, &bound);
        let range = pieces.get(&axis).cloned().unwrap_or_else(|| lowering.b.int(0)..lowering.extent(axis));
        for_tiles(lowering, (registers, arrays), (axis, range), &bound, |points| {
            points.for_positions(roots, vec![], &|_| for_pieces(lowering, inner, pieces, visit))
        })
    });
}

/// Computes each reduction under `roots` that needs only the axes `bound`, and whose terms hold loops that repay vectors.
pub fn reduce_in_tiles<'b>(lowering: &Lowering<'b>, arrays: &TileArrays<'b>, roots: &[ExprId], bound: &[ExprId]) {
    let (b, exprs) = (lowering.b, &lowering.graph.exprs);
    // The loops of an extent run before it is known to be within its limit.
    let is_open = |id| !exprs.is_axis(id);
    let is_ready = |id| exprs.is_loop(id) && exprs.free_axes(id).iter().all(|axis| bound.contains(axis));
    for id in outermost(exprs, roots, is_open, is_ready).into_iter().rev().filter(|&id| lowering.known(id).is_none()) {
        let (_, axis, body) = exprs.as_reduction(id).expect("a loop");
        let Some(varying) = varying(exprs, [body], axis).filter(|_| !bound.contains(&axis)) else { continue };
        if !varying.iter().any(|&part| exprs.is_loop(part) && exprs[part].ty.is_float()) {
            continue;
        }
        reduce_in_tiles(lowering, arrays, &[body], bound);
        let reduce = || {
            let (accumulator, registers) = (Accumulator::new(lowering, id), Registers::for_most(lowering, &varying));
            let block = |range| {
                // It is hoisted out of the loops over the other axes, so those have no position.
                let terms = Vectoriser::new(lowering, (registers, arrays), axis, range, exprs.free_axes(id));
                terms.for_positions(&[body], vec![], &|_| accumulator.add(lowering.value(body), lowering.value(axis)));
            };
            let steps = lowering.steps(&[id], None);
            let blocks = || b.in_blocks(b.int(0)..steps, Reduction::BLOCK, block, || accumulator.end_block());
            b.when(steps.gt(0), || lowering.in_loop_of(&[id], blocks));
            accumulator.result()
        };
        lowering.provide(id, b.hoisted(&lowering.values(exprs.free_axes(id)), || lowering.scoped(reduce)));
    }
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
