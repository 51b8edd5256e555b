//! Contractions: where all that a reduction reads along the lane ignores some rows, those rows go innermost, and such
//! an operand is first *packed* into a panel: computed for a tile at every step, in the order in which it is used.
//!
//! ```text
//! out[o, x] = sum(k => w[o, k] * f(k, x))     =>     for k { P[k] = f(k, tile) };  for o { sum(k => w[o, k] * P[k]) }
//! ```

use super::blocked::BLOCK_VECTORS;
use super::vectoriser::Vectoriser;
use super::walk::outermost;
use super::widened::Registers;
use crate::cpu::clear;
use crate::loops::{Ty, VECTOR_BYTES, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Op};

/// One step of a block's panel.
pub(super) const STEP_BYTES: i64 = BLOCK_VECTORS * VECTOR_BYTES;
/// The most steps of all of a task's panels. A sum with more is usually split.
const MAX_STEPS: i64 = 1 << 13;

/// A tile has more blocks, which read and write longer runs, while its panels stay in the second-level cache.
const CACHED_BYTES: i64 = 1 << 18;
const MAX_BLOCKS: i64 = 8;

/// An operand at every point of `axes`, in row-major order, for each block of a tile.
#[derive(Clone)]
pub(super) struct Panel<'b> {
    operand: ExprId,
    /// Floats, or the mask of a condition.
    pub ty: Ty,
    axes: Vec<ExprId>,
    start: Val<'b>,
    /// Unless the tile is one block.
    block_bytes: Option<Val<'b>>,
}

impl<'b> Panel<'b> {
    /// For a tile of one block, along one axis, whose position 0 would be at `start`.
    pub fn of_block(vectoriser: &Vectoriser<'_, 'b>, operand: ExprId, axis: ExprId, start: Val<'b>) -> Self {
        Panel { operand, ty: vectoriser.registers.floats(), axes: vec![axis], start, block_bytes: None }
    }

    /// The address of the lane's position `at`, at the current positions of the panel's axes.
    pub fn address(&self, vectoriser: &Vectoriser<'_, 'b>, at: Val<'b>) -> Val<'b> {
        let lowering = vectoriser.lowering;
        let bytes = (at - vectoriser.origin) * vectoriser.registers.prim.bytes();
        let first = self.start
            + self.block_bytes.map_or(bytes, |block| bytes / STEP_BYTES * block + (bytes & (STEP_BYTES - 1)));
        self.axes.iter().enumerate().fold(first, |address, (dim, &axis)| {
            let inner = lowering.b.product(self.axes[dim + 1..].iter().map(|&axis| lowering.extent(axis)));
            address + lowering.value(axis) * (inner * STEP_BYTES)
        })
    }
}

pub(super) struct Contraction<'b> {
    /// The rows that share the panels.
    pub sharing: Vec<ExprId>,
    /// Whether the panels have room.
    pub fits: Val<'b>,
    /// The most blocks of a tile.
    pub blocks: Val<'b>,
    panels: Vec<Panel<'b>>,
    bytes: Val<'b>,
}

impl<'b> Contraction<'b> {
    /// Reserves the panels of the maps with these `bodies`, if they are a contraction.
    pub fn find(
        lowering: &Lowering<'b>,
        bodies: &[ExprId],
        lane: ExprId,
        rows: &[ExprId],
        registers: Registers,
    ) -> Option<Self> {
        let (b, exprs) = (lowering.b, &lowering.graph.exprs);
        let reductions = exprs.reachable(bodies.to_vec()).into_iter().filter_map(|id| exprs.as_reduction(id));
        let summed: Vec<_> = reductions.map(|(_, axis, _)| axis).collect();
        if rows.iter().any(|row| summed.contains(row)) {
            return None;
        }
        let own_axes = |id| Vec::from_iter(exprs.free_axes(id).iter().copied().filter(|axis| summed.contains(axis)));
        let operands_without = |row: ExprId| {
            let is_shared = |id| !exprs.depends_on(id, row);
            let is_operand = |id| is_shared(id) || matches!(exprs[id].op, Op::Read(_));
            let mut operands = outermost(exprs, bodies, |id| exprs.depends_on(id, lane), is_operand);
            operands.retain(|&id| own_axes(id).iter().any(|&axis| axis != lane));
            let has_panel = |&id: &ExprId| {
                let is_uniform = |&axis: &ExprId| axis != lane && exprs.is_uniform(exprs.extent(axis));
                is_shared(id) && registers.ty(lowering.prim_of(id)).is_some() && own_axes(id).iter().all(is_uniform)
            };
            (!exprs.is_short(row) && !operands.is_empty() && operands.iter().all(has_panel)).then_some(operands)
        };
        let operands = rows.iter().rev().find_map(|&row| operands_without(row))?;
        let is_sharing = |row: &ExprId| operands.iter().all(|&id| !exprs.depends_on(id, *row));

        let steps = |id| {
            let extents = own_axes(id).into_iter().map(|axis| lowering.extent(axis).min(MAX_STEPS + 1));
            extents.fold(b.int(1), |steps, extent| (steps * extent).min(MAX_STEPS + 1))
        };
        let total = operands.iter().fold(b.int(0), |total, &id| total + steps(id));
        let fits = total.le(MAX_STEPS);
        let blocks = (b.int(CACHED_BYTES / STEP_BYTES) / total).min(MAX_BLOCKS);
        let blocks = blocks.min(lowering.extent(lane).div_ceil(STEP_BYTES / registers.prim.bytes())).max(1);
        let panel = |&operand: &ExprId| {
            let block_bytes = fits.select(steps(operand) * STEP_BYTES, 0);
            Panel {
                operand,
                ty: registers.ty(lowering.prim_of(operand)).expect("it has vectors"),
                axes: own_axes(operand),
                start: b.scratch(blocks * block_bytes).named("panel"),
                block_bytes: Some(block_bytes),
            }
        };
        let (sharing, panels) =
            (rows.iter().copied().filter(is_sharing).collect(), operands.iter().map(panel).collect());
        Some(Contraction { sharing, fits, blocks, panels, bytes: blocks * total * STEP_BYTES })
    }

    /// Zeroes what a short tile leaves of the panels, as a block computes on that too.
    pub fn clear(&self, vectoriser: &Vectoriser<'_, 'b>) {
        let (b, tile) = (vectoriser.lowering.b, &vectoriser.tile);
        let is_short = ((tile.end - tile.start).div_ceil(vectoriser.registers.width()) % BLOCK_VECTORS).ne(0);
        b.when(is_short, || clear(b, self.panels[0].start, self.bytes));
    }

    /// Packs the panels, at the current positions of the rows that do not share them.
    pub fn pack(&self, vectoriser: &Vectoriser<'_, 'b>) {
        let b = vectoriser.lowering.b;
        for panel @ &Panel { operand, ty, ref axes, .. } in &self.panels {
            vectoriser.for_axes(&[operand], axes, &|| {
                vectoriser.for_vectors_of(&[operand], |current| {
                    b.store(ty.prim.dtype(), panel.address(vectoriser, current.first), 0, current.vector(operand))
                })
            });
        }
        vectoriser.keep_panels(self.panels.iter().map(|panel| (panel.operand, panel.clone())));
    }
}
