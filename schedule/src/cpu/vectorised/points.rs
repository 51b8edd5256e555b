//! Walks the points of a scatter that has no axis for vectors to pass along. Its terms are computed in vectors along
//! the walk, and then added one by one, in order.
//!
//! ```text
//! for e { out[at[e]] += f(e) }     =>     for e in tile { F[e] = f(e) };  for e in tile { out[at[e]] += F[e] }
//! ```

use super::arrays::TileArrays;
use super::varying;
use super::vectoriser::Vectoriser;
use super::widened::Registers;
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Op, cost};

/// The points that are computed together.
pub(super) const POINT_VECTORS: i64 = 32;
/// The fewest operations on floats, for each point, that repay a pass through an array.
const MIN_OPERATIONS: f64 = 12.0;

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

/// Runs `visit` at each point of `walked` in order, with `roots` computed. The axes `bound` have their positions.
pub fn for_points<'b>(
    lowering: &Lowering<'b>,
    arrays: &TileArrays<'b>,
    roots: &[ExprId],
    [bound, walked]: [&[ExprId]; 2],
    visit: &dyn Fn(),
) {
    let Some(position) = vector_axis(lowering, roots, walked) else { return lowering.for_axes(walked, visit) };
    let (outer, axis, inner) = (&walked[..position], walked[position], &walked[position + 1..]);
    let (b, registers) = (
        lowering.b,
        Registers::for_most(lowering, &varying(&lowering.graph.exprs, roots.to_vec(), axis).unwrap_or_default()),
    );
    lowering.for_axes(outer, &|| {
        let (steps, length) = (lowering.extent(axis), POINT_VECTORS * registers.width());
        b.for_step(b.int(0)..steps, length, |start| {
            let tile = start..(start + length).min(steps);
            let points = Vectoriser::new(lowering, (registers, arrays), axis, tile, &[bound, outer].concat());
            points.for_positions(roots, vec![], &|_| lowering.for_axes(inner, visit));
        })
    });
}
