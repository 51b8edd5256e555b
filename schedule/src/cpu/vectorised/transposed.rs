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
use crate::loops::{Builder, LINE_BYTES, Val};
use crate::lower::Tensor;
use crate::plan::adjoining_dim;
use gatherfuse_ir::{ExprId, Op};

/// So many stay in the first-level cache.
const MAX_PANELS: usize = 2;

pub(super) struct ReadAcross<'b> {
    id: ExprId,
    tensor: Tensor<'b>,
    /// Of an element.
    pub bytes: i64,
    pub lane_stride: Val<'b>,
}

impl<'b> ReadAcross<'b> {
    pub fn lanes_adjoin(&self) -> Val<'b> {
        self.lane_stride.eq(self.bytes)
    }

    pub fn repays_prefetching(&self, b: &'b Builder) -> Val<'b> {
        is_large(b, &self.tensor) & self.tensor.strides[self.tensor.strides.len() - 1].eq(self.bytes)
    }
}

impl<'b> Vectoriser<'_, 'b> {
    /// Such reads under `roots`.
    pub fn reads_across(&self, roots: &[ExprId], points: &Vectoriser<'_, 'b>) -> Vec<ReadAcross<'b>> {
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
        let read = |id| {
            let Op::Read(value) = exprs[id].op else { unreachable!("it lies across rows") };
            let tensor = lowering.tensor(value);
            let lane_stride = tensor.strides[adjoining_dim(exprs, id, self.lane).expect("as above")];
            ReadAcross { id, bytes: tensor.dtype.bytes() as i64, tensor, lane_stride }
        };
        self.find(roots, lies_across).into_iter().take(MAX_PANELS).map(read).collect()
    }

    /// Keeps `reads` in panels, for the tile of `points`. This one's tile is at most a block.
    pub fn keep_in_panels(&self, reads: &[ReadAcross<'b>], points: &Vectoriser<'_, 'b>) {
        for read in reads {
            let (_, panel) = self.fill_panel(read.id, points, !read.lanes_adjoin());
            self.keep_panels([(read.id, panel)]);
        }
    }

    /// A panel of `id` for the tile of `points`, and its address. Vectors run along the lane, unless it `is_across`.
    pub fn fill_panel(&self, id: ExprId, points: &Vectoriser<'_, 'b>, is_across: Val<'b>) -> (Val<'b>, Panel<'b>) {
        let start = self.arrays.take(POINT_VECTORS * self.registers.width() * STEP_BYTES);
        let (b, panel) =
            (self.lowering.b, Panel::of_block(self, id, points.lane, start - points.tile.start * STEP_BYTES));
        let (graph, read) = (self.lowering.graph, self.lowering.graph.values_read([id]));
        b.note(format!(
            "put the rows of {} in a panel",
            Vec::from_iter(read.into_iter().map(|value| format!("`{}`", graph[value].name))).join(" and ")
        ));
        let copy = || points.scoped(|| self.scoped(|| self.copy(id, &panel, points)));
        let transpose =
            || points.scoped(|| points.around_loop(&[id], &[self.lane], &|| self.transpose(id, start, points)));
        self.lowering.scoped(|| b.branch(!is_across, copy, transpose));
        (start, panel)
    }

    /// Where the first lane of `read` lies, a tile of points after the current point.
    pub fn ahead(&self, ReadAcross { id, tensor, bytes, .. }: &ReadAcross<'b>) -> Val<'b> {
        let index = self.exprs[*id].args.iter().map(|&index| self.value_at(index, self.tile.start));
        let steps = index.zip(&tensor.strides).map(|(at, &stride)| at * stride);
        Val::sum_outermost_first(steps.chain([tensor.address + POINT_VECTORS * self.registers.width() * bytes]))
    }

    /// At one of the `points`, asks for a share of what the panels will take from the next tile of them.
    pub fn prefetch_for_panels(&self, reads: &[ReadAcross<'b>], points: &Vectoriser<'_, 'b>) {
        let (lowering, b, at) = (self.lowering, self.lowering.b, self.lowering.value(points.lane));
        for read in reads {
            let ask = || {
                lowering.bind(points.lane, at);
                let period = LINE_BYTES / read.bytes;
                let address = self.ahead(read) + (lowering.value(points.lane) & (period - 1)) * read.lane_stride;
                for lane in (0..BLOCK_VECTORS * self.registers.width()).step_by(period as usize) {
                    let is_needed = b.boolean(lane == 0) | (self.tile.end - self.tile.start).gt(lane);
                    b.when(is_needed, || b.prefetch(address + read.lane_stride * lane));
                }
            };
            b.when(read.repays_prefetching(b), || lowering.scoped(ask));
        }
    }

    fn copy(&self, id: ExprId, panel: &Panel<'b>, points: &Vectoriser<'_, 'b>) {
        let (b, dtype) = (self.lowering.b, self.registers.prim.dtype());
        points.for_positions(&[id], vec![], &|_| {
            self.for_vectors_of(&[id], |current| {
                b.store(dtype, panel.address(self, current.first), 0, current.vector(id))
            })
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
