//! Vectorises maps: orders the rows, and cuts them and the lane into tasks.

use std::cell::OnceCell;

use super::arrays::{MAX_TILE_VECTORS, TileArrays};
use super::blocked::BLOCK_VECTORS;
use super::culling::{Cullable, Culling};
use super::gather::moved_indices;
use super::interior::Interior;
use super::panels::Contraction;
use super::step::VectorStep;
use super::varying;
use super::vectoriser::Vectoriser;
use super::widened::{Registers, Widened};
use crate::cpu::plain::{Run, map_workers};
use crate::cpu::wanted_tasks;
use crate::items::even_piece;
use crate::loops::{Kernel, Place, Ty, VECTOR_BYTES, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{DType, ExprId, Exprs, Op, Prim, ValueId};

/// The tile where each lane reads a row of its own, as caches follow only a few rows at once. Of short rows it has more.
const ACROSS_ROWS_VECTORS: i64 = 4;
const ACROSS_ROWS_BYTES: i64 = 16 << 10;
/// So many rows repay a task's arrays.
const MAX_TASK_ROWS: i64 = 256;
/// A task is halved to even out the threads only if it keeps so many.
const MIN_TASK_ROWS: i64 = 64;
/// A cheaper element takes little longer to compute than to store.
const MIN_CULLED_OPERATIONS: usize = 12;

/// The axis `dim` is the lane.
pub fn map<'b>(lowering: &Lowering<'b>, values: &[ValueId], dim: usize) -> Kernel {
    let (b, exprs, (axes, _)) = (lowering.b, &lowering.graph.exprs, lowering.shared_axes(values));
    let bodies: Vec<_> = values.iter().map(|&value| lowering.map(value).1).collect();
    let varying = varying(exprs, bodies.clone(), axes[dim]).expect("the plan chose an axis that can have vectors");
    let lane = axes[dim];
    let registers = Registers::for_most(lowering, &varying);
    let across_rows = varying.iter().filter_map(|&id| read_across_rows(exprs, id, lane, axes));
    let longest = across_rows.filter_map(|tensor| lowering.sizes(tensor).pop()).fold(b.int(1), Val::max);
    let most_vectors =
        (b.int(ACROSS_ROWS_BYTES / VECTOR_BYTES) / longest).max(ACROSS_ROWS_VECTORS).min(MAX_TILE_VECTORS);
    // Rows that move no gather go innermost, where they share its offsets. Next come windows, whose reads overlap.
    let mut rows: Vec<_> = axes.iter().copied().filter(|&axis| axis != lane).collect();
    let indices: Vec<_> = varying.iter().flat_map(|&id| moved_indices(exprs, id, lane)).collect();
    rows.sort_by_key(|&row| {
        let moves = indices.iter().any(|&index| exprs.depends_on(index, row));
        (!moves, moves && exprs.as_const(exprs.extent(row)).is_some())
    });
    let contraction = Contraction::find(lowering, &bodies, lane, &rows, registers);
    rows.sort_by_key(|row| contraction.as_ref().is_some_and(|contraction| contraction.sharing.contains(row)));

    // An axis that is past its limit has no steps.
    let (size, sizes) = (lowering.extent(lane), Vec::from_iter(rows.iter().map(|&row| lowering.extent(row))));
    let (row_count, workers) = (b.product(sizes.clone()), map_workers(lowering, values));
    let (vectors, wanted) = (size.div_ceil(registers.width()), wanted_tasks(workers));
    let tile = even_piece(vectors, vectors.div_ceil(wanted.div_ceil(row_count)).min(most_vectors)) * registers.width();
    let tile = contraction.as_ref().map_or(tile, |it| {
        let block = BLOCK_VECTORS * registers.width();
        it.fits.select(even_piece(size.div_ceil(block), it.blocks.min(tile.div_ceil(block))).max(1) * block, tile)
    });
    let tiles = size.div_ceil(tile);
    // Threads end within a task of each other, so a long run of rows is cut again.
    let share = row_count.div_ceil(wanted.div_ceil(tiles));
    let is_long = b.boolean(contraction.is_none()) & workers.gt(1) & share.ge(2 * MIN_TASK_ROWS);
    let per_task = even_piece(row_count, is_long.select(share.div_ceil(2), share).min(MAX_TASK_ROWS));
    let runs = row_count.div_ceil(per_task);

    // Where the lane is not the last axis, the tasks of one tile follow each other and find its planes cached.
    let task = b.place(Place::Task);
    let (run, at) = if dim + 1 == axes.len() { (task / tiles, task % tiles) } else { (task % runs, task / runs) };
    let arrays = TileArrays::new(b);
    let mut vectoriser =
        Vectoriser::new(lowering, (registers, &arrays), lane, at * tile..(at * tile + tile).min(size), &[]);
    vectoriser.may_sum_patches = true;
    let run = Run::new(lowering, &rows, &sizes, run * per_task..(run * per_task + per_task).min(row_count));
    lowering.expect(bodies.clone());
    let has_fields = values.iter().any(|&value| !lowering.fields(values, value).is_empty());
    let cullable = rows.last().filter(|_| contraction.is_none() && !has_fields);
    let cullable = cullable.and_then(|&row| Cullable::of((lowering, registers), lane, &[row], &bodies));
    let (cullable, culling) = (cullable.filter(|it| it.saved() >= MIN_CULLED_OPERATIONS), OnceCell::new());
    let visit = |contraction: Option<&Contraction<'b>>| {
        let interior = OnceCell::new();
        let around = |axis, repeat: &dyn Fn()| {
            vectoriser.around_loop(&bodies, &[axis], &|| {
                contraction.iter().filter(|it| it.sharing[0] == axis).for_each(|it| it.pack(&vectoriser));
                if let Some(cullable) = cullable.as_ref().filter(|_| rows.last() == Some(&axis)) {
                    culling.get_or_init(|| Culling::new(&vectoriser, cullable, lowering.extent(axis).min(per_task)));
                } else if rows.last() == Some(&axis) && !has_fields {
                    interior.get_or_init(|| Interior::of(&vectoriser, &bodies));
                }
                repeat()
            })
        };
        let store_row = || match culling.get() {
            Some(culling) => culling.for_elements(&bodies, &|part, constants| match constants {
                [] => store(part, values, &bodies, dim, None),
                _ => fill(part, values, constants, dim),
            }),
            None => store(&vectoriser, values, &bodies, dim, interior.get().and_then(Option::as_ref)),
        };
        contraction.iter().for_each(|contraction| contraction.clear(&vectoriser));
        vectoriser.scoped(|| run.visit(&around, &store_row));
    };
    match &contraction {
        Some(contraction) => b.branch(contraction.fits, || visit(Some(contraction)), || visit(None)),
        None => visit(None),
    }
    arrays.reserve();
    b.finish(lowering.name(values), runs * tiles, workers, b.int(0))
}

/// Stores one row's tile of each map, whose axis `dim` is the lane.
fn store<'b>(
    vectoriser: &Vectoriser<'_, 'b>,
    values: &[ValueId],
    bodies: &[ExprId],
    dim: usize,
    interior: Option<&Interior<'b>>,
) {
    let fields = |value| vectoriser.lowering.fields(values, value);
    let all_fields: Vec<_> = values.iter().flat_map(|&value| fields(value)).copied().collect();
    if all_fields.is_empty() {
        let store = |current: &VectorStep<'_, 'b>| values.iter().for_each(|&value| current.store(value, dim));
        let vector_loop = || match interior {
            Some(interior) => interior.for_vectors(vectoriser, store),
            None => vectoriser.for_vectors(store),
        };
        let b = vectoriser.lowering.b;
        let is_stored = if let [value] = *values { vectoriser.store_patches(value, dim) } else { b.boolean(false) };
        return b.when(!is_stored, || vectoriser.evaluate(bodies, &vector_loop));
    }
    vectoriser.around_loop(bodies, &all_fields, &|| {
        for (&value, &body) in values.iter().zip(bodies) {
            vectoriser.for_axes(&[body], fields(value), &|| {
                vectoriser.for_vectors_of(&[body], |current| current.store(value, dim))
            });
        }
    });
}

/// The same, where each map is a constant.
fn fill<'b>(vectoriser: &Vectoriser<'_, 'b>, values: &[ValueId], constants: &[Val<'b>], dim: usize) {
    let (lowering, b, tile) = (vectoriser.lowering, vectoriser.lowering.b, &vectoriser.tile);
    for (&value, &constant) in values.iter().zip(constants) {
        let ((axes, body), output) = (lowering.map(value), lowering.tensor(value));
        // A vector of conditions would fill only a quarter of a store.
        let in_bytes = || {
            let row = output.element(&Vec::from_iter(axes.iter().map(|&axis| vectoriser.value_at(axis, b.int(0)))));
            let bytes = constant.select(b.int32(0x0101_0101), 0).splat(Ty::vector(Prim::I32));
            let store = |at: Val<'b>| b.store(DType::I32, row + at.min(tile.end - VECTOR_BYTES), 0, bytes);
            b.for_brief(b.int(VECTOR_BYTES), store, || tile.clone());
        };
        let in_vectors = || {
            vectoriser.for_vectors(|current| {
                current.provide(body, Widened::Uniform(constant));
                current.store(value, dim);
            })
        };
        let is_run = output.strides[dim].eq(1) & (tile.end - tile.start).ge(VECTOR_BYTES);
        b.branch(b.boolean(output.dtype == DType::Bool) & is_run, in_bytes, in_vectors);
    }
}

/// The tensor of `id`, if that is a read in a reduction whose neighbouring lanes are in different rows.
fn read_across_rows(exprs: &Exprs, id: ExprId, lane: ExprId, axes: &[ExprId]) -> Option<ValueId> {
    let (Op::Read(tensor), &last) = (exprs[id].op, exprs[id].args.last()?) else { return None };
    (!exprs.depends_on(last, lane) && exprs.free_axes(id).iter().any(|axis| !axes.contains(axis))).then_some(tensor)
}
