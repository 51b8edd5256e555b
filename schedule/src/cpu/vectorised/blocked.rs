//! Register blocking: a few vectors of a reduction's accumulators stay in registers, with its loops around their steps.
//!
//! ```text
//! for k { for x in tile { S[x] += w[k] * a[k, x] } }     =>     for block { s = 0; for k { s += w[k] * a[k, block] } }
//! ```
//!
//! It serves reductions whose steps are so cheap that the tile loop and the accumulator's array would cost as much.

use std::collections::BTreeSet;

use super::arrays::TileArray;
use super::block::Block;
use super::vectoriser::Vectoriser;
use crate::loops::Val;
use crate::plan::adjoining_dim;
use gatherfuse_ir::{ExprId, Op, Prim};

/// Half of x86-64's vector registers, which is enough to hide the latency of an addition.
pub(super) const BLOCK_VECTORS: i64 = 8;
/// The block that takes a short tile, or the rest of a long one.
const SMALL_BLOCK_VECTORS: i64 = 2;
/// So many siblings have registers for half a block each.
const MAX_JOINT: usize = 3;
/// A longer body gains little, and would be copied for each vector.
const MAX_OPERATIONS: usize = 16;
/// Each block repeats the scalar work of a step, such as placing taps, and that needs registers too.
const MAX_SCALAR_OPERATIONS: usize = 24;

/// A reduction and those within it, if they can be blocked.
#[derive(Default)]
pub(super) struct Nest {
    axes: BTreeSet<ExprId>,
    /// The reads that are loaded at each step, with the axis along which their lanes lie.
    pub reads: Vec<(ExprId, usize)>,
    pub operations: BTreeSet<ExprId>,
}

impl Nest {
    pub fn of(vectoriser: &Vectoriser, reduction: ExprId) -> Option<Nest> {
        let (mut nest, exprs) = (Nest::default(), vectoriser.exprs);
        nest.include(vectoriser, reduction, &[]).then_some(())?;
        let is_stepped = |id| nest.axes.iter().any(|&axis| exprs.depends_on(id, axis));
        let scalars = exprs.reachable([reduction]).into_iter().filter(|&id| !vectoriser.varies(id) && is_stepped(id));
        let scalars = Vec::from_iter(scalars);
        (scalars.len() <= MAX_SCALAR_OPERATIONS && !scalars.iter().any(|&id| exprs.is_loop(id))).then_some(nest)
    }

    /// Whether `id`, which lies in loops over `around`, is cheap and stays in vectors.
    fn include(&mut self, vectoriser: &Vectoriser, id: ExprId, around: &[ExprId]) -> bool {
        let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
        if !vectoriser.varies(id) {
            return true;
        }
        let is_invariant = !around.is_empty() && !around.iter().any(|&axis| exprs.depends_on(id, axis));
        let is_native = |id| lowering.prim_of(id) == vectoriser.registers.prim;
        let is_in_vectors = is_native(id) || lowering.prim_of(id) == Prim::Bool;
        if !is_in_vectors || is_invariant || vectoriser.panel_of(id).is_some() {
            return is_in_vectors;
        }
        let args = &exprs[id].args;
        if !self.operations.insert(id) {
            return exprs.as_reduction(id).is_none();
        }
        match exprs[id].op {
            _ if self.operations.len() > MAX_OPERATIONS => false,
            _ if vectoriser.interval(id).is_some() => true,
            Op::Read(value) => {
                let is_loaded = Prim::loaded_from(lowering.dtype(value)) == vectoriser.registers.prim;
                let dim = adjoining_dim(exprs, id, vectoriser.lane).filter(|_| is_loaded && !lowering.is_list(value));
                self.reads.extend(dim.map(|dim| (id, dim)));
                dim.is_some() && is_native(id)
            }
            Op::Reduce(_) => {
                let is_repeated = around.last().is_some_and(|&axis| !exprs.depends_on(id, axis));
                let is_new = !vectoriser.is_bound(args[0]) && self.axes.insert(args[0]);
                is_native(id)
                    && is_new
                    && !is_repeated
                    && self.include(vectoriser, args[1], &[around, &args[..1]].concat())
            }
            Op::Unary(op) if op.is_series() => false,
            _ => args.iter().all(|&arg| self.include(vectoriser, arg, around)),
        }
    }

    /// Whether some siblings gain from sharing blocks: each is one loop, and loads a tensor that another does.
    pub fn are_joint(vectoriser: &Vectoriser, nests: &[Nest]) -> bool {
        let tensors = |nest: &Nest| Vec::from_iter(nest.reads.iter().map(|&(read, _)| vectoriser.exprs[read].op));
        let all = Vec::from_iter(nests.iter().flat_map(tensors));
        let count = |tensors: &[Op], tensor: Op| tensors.iter().filter(|&&other| other == tensor).count();
        let shares = |own: Vec<Op>| own.iter().any(|&tensor| count(&all, tensor) > count(&own, tensor));
        nests.len() <= MAX_JOINT && nests.iter().all(|nest| nest.axes.len() == 1 && shares(tensors(nest)))
    }

    /// Whether two or more siblings share a read with the first. If each ran alone, it would load that again.
    pub fn share_a_read(nests: &[Nest]) -> bool {
        nests.iter().filter(|nest| nest.reads.iter().any(|read| nests[0].reads.contains(read))).count() > 2
    }

    pub fn join(mut self, other: Nest) -> Nest {
        self.axes.extend(other.axes);
        self.reads.extend(other.reads);
        self.operations.extend(other.operations);
        self
    }

    /// Whether the tile fills a block, and the lanes of each read adjoin in memory.
    pub fn applies<'b>(&self, vectoriser: &Vectoriser<'_, 'b>) -> Val<'b> {
        let (lowering, tile) = (vectoriser.lowering, &vectoriser.tile);
        let adjoins = |&(id, dim): &(ExprId, usize)| {
            let Op::Read(value) = vectoriser.exprs[id].op else { unreachable!("it is a read") };
            lowering.tensor(value).strides[dim].eq(lowering.dtype(value).bytes() as i64)
        };
        let is_filled = (tile.end - tile.start).ge(SMALL_BLOCK_VECTORS * vectoriser.registers.width());
        lowering.b.all(self.reads.iter().map(adjoins)) & (is_filled | lowering.b.boolean(self.reads.is_empty()))
    }

    /// Computes `reductions` into `results`, where their nest [applies](Self::applies).
    pub fn compute(&self, vectoriser: &Vectoriser, reductions: &[ExprId], results: &[TileArray]) {
        let (b, width, tile) = (vectoriser.lowering.b, vectoriser.registers.width(), &vectoriser.tile);
        let most_vectors = if reductions.len() == 1 { BLOCK_VECTORS } else { BLOCK_VECTORS / 2 };
        let (length, large) = (tile.end - tile.start, most_vectors * width);
        // Arrays and panels have room for a last block that runs past the tile. Over tensors, it is moved back.
        let is_padded = self.reads.is_empty();
        let rounded = (length + (large / 2 - 1)) / large * large;
        let split = tile.start + (length.ge(large) | b.boolean(is_padded)).select(rounded, 0);
        let bodies = Vec::from_iter(reductions.iter().map(|&id| vectoriser.exprs[id].args[1]));
        let in_blocks = || {
            for (vectors, range) in [(most_vectors, tile.start..split), (SMALL_BLOCK_VECTORS, split..tile.end)] {
                let compute = |first| {
                    let first = if is_padded { first } else { (tile.end - vectors * width).min(first) };
                    Block { vectoriser, nest: self, first, vectors }.compute(reductions, results);
                };
                b.for_brief(b.int(vectors * width), compute, || range);
            }
        };
        vectoriser.around_loop(&bodies, &Vec::from_iter(self.axes.iter().copied()), &in_blocks);
        if !is_padded {
            results.iter().for_each(|&result| vectoriser.repeat_last(result));
        }
    }
}
