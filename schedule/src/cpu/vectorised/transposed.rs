//! Reads that a scatter walks along their rows, while its lanes lie across them. For a tile of points, such a read is first
//! transposed into a panel, a few rows at a time. Read all at once, rows that are a power of two apart evict each other.
//!
//! ```text
//! for q { for tile { .. g[c, q] .. } }     =>     for tile, q by 4 { P[q, c] = g[c, q] };  for q { for tile { .. P[q, c] .. } }
//! ```

use super::blocked::BLOCK_VECTORS;
use super::panels::{Panel, STEP_BYTES};
use super::points::POINT_VECTORS;
use super::vectoriser::Vectoriser;
use crate::cpu::prefetch::is_large;
use crate::loops::{LINE_BYTES, Val};
use crate::plan::adjoining_dim;
use gatherfuse_ir::{ExprId, Op};

/// So many stay in the first-level cache.
const MAX_PANELS: usize = 2;

pub(super) struct NextRows<'b> {
    /// Whether they repay prefetching.
    pub repay: Val<'b>,
    pub address: Val<'b>,
    /// Of an element.
    pub bytes: i64,
    pub lane_stride: Val<'b>,
}

impl<'b> Vectoriser<'_, 'b> {
    /// Keeps such reads under `roots` in panels, for the tile of `points`, and gives them. This one's tile is at most a block.
    pub fn transpose_reads(&self, roots: &[ExprId], points: &Vectoriser<'_, 'b>) -> Vec<ExprId> {
        let (lowering, exprs) = (self.lowering, self.exprs);
        // A loop may bind the axis of the points again.
        if exprs.reachable(roots.to_vec()).into_iter().any(|id| exprs.as_reduction(id).is_some()) {
            return vec![];
        }
        let lies_across = |id| {
            matches!(exprs[id].op, Op::Read(value) if !lowering.is_list(value))
                && lowering.prim_of(id) == self.registers.prim
                && adjoining_dim(exprs, id, self.lane).is_some_and(|dim| dim + 1 < exprs[id].args.len())
                && adjoining_dim(exprs, id, points.lane) == Some(exprs[id].args.len() - 1)
                && exprs.free_axes(id).iter().all(|&axis| axis == self.lane || points.is_bound(axis))
        };
        let reads = Vec::from_iter(self.find(roots, lies_across).into_iter().take(MAX_PANELS));
        for &id in &reads {
            let (start, panel) = self.new_panel(id, points);
            let Op::Read(value) = exprs[id].op else { unreachable!("it lies across rows") };
            let (tensor, dim) = (lowering.tensor(value), adjoining_dim(exprs, id, self.lane).expect("as above"));
            let lanes_adjoin = tensor.strides[dim].eq(tensor.dtype.bytes() as i64);
            let (copy, transpose) = (|| self.copy(id, &panel, points), || self.transpose(id, start, points));
            lowering.b.note(format!("put the rows of `{}` in a panel", lowering.graph[value].name));
            lowering.scoped(|| lowering.b.branch(lanes_adjoin, copy, transpose));
            self.keep_panels([(id, panel)]);
        }
        reads
    }

    /// One for `id` at the tile of `points`, and its address.
    pub fn new_panel(&self, id: ExprId, points: &Vectoriser<'_, 'b>) -> (Val<'b>, Panel<'b>) {
        let start = self.arrays.take(POINT_VECTORS * self.registers.width() * STEP_BYTES);
        (start, Panel::of_block(self, id, points.lane, start - points.tile.start * STEP_BYTES))
    }

    /// What the panel of the read `id` will take from the next tile of `points`, from the current one of those on.
    pub fn next_rows(&self, id: ExprId) -> NextRows<'b> {
        let (lowering, args) = (self.lowering, &self.exprs[id].args);
        let Op::Read(value) = self.exprs[id].op else { unreachable!("it lies across rows") };
        let tensor = lowering.tensor(value);
        let bytes = tensor.dtype.bytes() as i64;
        let steps =
            args.iter().zip(&tensor.strides).map(|(&index, &stride)| self.value_at(index, self.tile.start) * stride);
        NextRows {
            repay: is_large(lowering.b, &tensor) & tensor.strides[args.len() - 1].eq(bytes),
            address: Val::sum_outermost_first(
                steps.chain([tensor.address + POINT_VECTORS * self.registers.width() * bytes]),
            ),
            bytes,
            lane_stride: tensor.strides[adjoining_dim(self.exprs, id, self.lane).expect("as above")],
        }
    }

    /// At one of the `points`, asks for a share of what the panels will take from the next tile of them.
    pub fn prefetch_for_panels(&self, reads: &[ExprId], points: &Vectoriser<'_, 'b>) {
        let (lowering, b, at) = (self.lowering, self.lowering.b, self.lowering.value(points.lane));
        for &id in reads {
            let ask = || {
                lowering.bind(points.lane, at);
                let NextRows { address, bytes, lane_stride, .. } = self.next_rows(id);
                let address = address + (lowering.value(points.lane) & (LINE_BYTES / bytes - 1)) * lane_stride;
                for lane in (0..BLOCK_VECTORS * self.registers.width()).step_by((LINE_BYTES / bytes) as usize) {
                    let is_needed = b.boolean(lane == 0) | (self.tile.end - self.tile.start).gt(lane);
                    b.when(is_needed, || b.prefetch(address + lane_stride * lane));
                }
            };
            b.when(self.next_rows(id).repay, || lowering.scoped(ask));
        }
    }

    fn copy(&self, id: ExprId, panel: &Panel<'b>, points: &Vectoriser<'_, 'b>) {
        let (b, dtype) = (self.lowering.b, self.registers.prim.dtype());
        b.for_each(points.tile.clone(), |at| {
            self.lowering.bind(points.lane, at);
            self.for_vectors(|current| b.store(dtype, panel.address(self, current.first), 0, current.vector(id)));
        });
    }

    fn transpose(&self, id: ExprId, start: Val<'b>, points: &Vectoriser<'_, 'b>) {
        let (b, prim, width) = (self.lowering.b, self.registers.prim, self.registers.width());
        b.for_step(self.tile.clone(), width, |first| {
            let column = start + (first - self.origin) * prim.bytes() - points.tile.start * STEP_BYTES;
            let positions = Vec::from_iter((0..width).map(|lane| (first + lane).min(self.tile.end - 1)));
            points.for_vectors(|current| {
                let mut rows = vec![];
                for &position in &positions {
                    self.lowering.bind_as_defined(self.lane, position);
                    current.apart(|| rows.push(current.vector(id)));
                }
                for (step, lanes) in (0..).zip(Val::transposed(rows)) {
                    b.store(prim.dtype(), column + current.first * STEP_BYTES, step * STEP_BYTES, lanes);
                }
            })
        });
    }
}
