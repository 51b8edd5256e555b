//! The schedule of a map with no tap form: vectors along one of its axes, the *lane*.
//!
//! A task takes a *tile* of the lane and a run of the rows before it. Every other loop, reductions included, runs
//! outside a *sweep* over the tile. What a loop would repeat for each element is first computed into a *column* of
//! scratch memory, and a reduction accumulates in one. So each element's arithmetic and its order are as written.
//!
//! ```text
//! out[n] = max(m => f(a[m], g(b[n])))     =>     sweep { G = g(b[n]) };  for m { sweep { S = max(S, f(a[m], G)) } }
//! ```

mod bundle;
mod slot;
mod stage;

use bundle::Registers;
use stage::{MAX_TILE_VECTORS, Stage};

use super::plain::{Run, map_workers};
use crate::loops::{Kernel, Place};
use crate::schedule::items::even_piece;
use crate::schedule::lower::Lowering;
use crate::{ExprId, Exprs, Op, Prim, ValueId};

/// An axis of at most this constant size, such as a box's, is no lane.
const MAX_FIELDS: i64 = 4;
/// The tile where each lane reads a row of its own, as caches follow only a few rows at once.
const ACROSS_ROWS_VECTORS: i64 = 4;
/// So many rows repay a task's columns.
const MAX_TASK_ROWS: i64 = 256;
const TASKS_PER_WORKER: i64 = 4;

/// Nothing, if no axis is long or if a range is not the same for all lanes.
pub(super) fn map(lowering: &Lowering, values: &[ValueId]) -> Option<Kernel> {
    let (b, exprs, axes) = (lowering.b, &lowering.graph.exprs, lowering.map(values[0]).0);
    let bodies: Vec<_> = values.iter().map(|&value| lowering.map(value).1).collect();
    let is_long = |&axis: &ExprId| exprs.as_const(exprs.extent(axis)).is_none_or(|size| size.to_i64() > MAX_FIELDS);
    let dim = axes.iter().rposition(is_long)?;
    let (rows, lane, fields) = (&axes[..dim], axes[dim], &axes[dim + 1..]);
    let varying: Vec<_> =
        exprs.reachable(bodies.clone()).into_iter().filter(|&id| exprs.depends_on(id, lane)).collect();
    if axes.iter().any(|&axis| !exprs.is_uniform(exprs.extent(axis)))
        || varying.iter().any(|&id| exprs.is_axis(id) && id != lane)
    {
        return None;
    }
    let uses = |prim| varying.iter().filter(|&&id| lowering.prim_of(id) == prim).count();
    let registers = Registers { b, prim: if uses(Prim::F64) > uses(Prim::F32) { Prim::F64 } else { Prim::F32 } };
    let is_across_rows = varying.iter().any(|&id| reads_across_rows(exprs, id, lane, axes));
    let most_vectors = if is_across_rows { ACROSS_ROWS_VECTORS } else { MAX_TILE_VECTORS };

    // An axis that is past its limit has no steps.
    let sizes: Vec<_> = axes.iter().map(|&axis| lowering.extent(axis)).collect();
    let (size, row_count, workers) = (sizes[dim], b.product(sizes[..dim].to_vec()), map_workers(lowering, values));
    let (vectors, wanted) = (size.div_ceil(registers.width()), workers.gt(1).select(workers * TASKS_PER_WORKER, 1));
    let tile = even_piece(vectors, vectors.div_ceil(wanted.div_ceil(row_count)).min(most_vectors)) * registers.width();
    let tiles = size.div_ceil(tile);
    let per_task = even_piece(row_count, row_count.div_ceil(wanted.div_ceil(tiles)).min(MAX_TASK_ROWS));
    let runs = row_count.div_ceil(per_task);

    let task = b.place(Place::Task).digits(&[runs, tiles]);
    let stage = Stage::new(lowering, registers, lane, task[1] * tile..(task[1] * tile + tile).min(size));
    let run =
        Run::new(lowering, rows, &sizes[..dim], task[0] * per_task..(task[0] * per_task + per_task).min(row_count));
    lowering.expect(bodies.clone());
    run.visit(&|axis, repeat| stage.around_loop(&bodies, &[axis], repeat), &|| {
        stage.for_axes(&bodies, fields, &|| {
            stage.sweep_for(&bodies, |slot| values.iter().for_each(|&value| slot.store(value, dim)))
        })
    });
    stage.reserve();
    Some(b.finish(lowering.name(values), runs * tiles, workers, b.int(0)))
}

/// Whether `id` is a read in a reduction whose neighbouring lanes are in different rows.
fn reads_across_rows(exprs: &Exprs, id: ExprId, lane: ExprId, axes: &[ExprId]) -> bool {
    matches!(exprs[id].op, Op::Read(_))
        && exprs[id].args.last().is_some_and(|&last| !exprs.depends_on(last, lane))
        && exprs.free_axes(id).iter().any(|axis| !axes.contains(axis))
}
