//! Gathers that are neighbours, as the taps of an interpolation are. Where all of them are in range for a whole vector,
//! one offset places them, and each two that adjoin are one load.
//!
//! ```text
//! x[c, y, f(q)], x[c, y, f(q) + 1]     =>     for each lane, 8 bytes at &x[c, y, 0] + O;  then a transpose
//! ```

use std::rc::Rc;

use super::arrays::TileArray;
use super::gather::Gather;
use super::offsets::Placement;
use super::step::VectorStep;
use super::vectoriser::Vectoriser;
use super::walk::base_and_step;
use super::widened::Widened;
use crate::loops::{Permutation, Ty, Val};
use gatherfuse_ir::{DType, ExprId, Op, Prim};

/// Taps that are further apart than this share no line of the cache, and would seldom all be in range.
const MAX_STEP: i64 = 8;

pub(super) struct Cluster {
    /// Each pair of reads, with the steps along every axis from the *corner* to its first.
    pairs: Vec<([ExprId; 2], Vec<i64>)>,
    /// For each axis, the index of the corner and the steps to the furthest read.
    extents: Vec<(ExprId, i64)>,
    /// The corner's offsets, and the mask of the lanes that have every read in range. For a vector in which all do, the
    /// reads' own offsets are not worked out.
    pub corner: TileArray,
    pub is_inside: TileArray,
}

impl<'b> Vectoriser<'_, 'b> {
    /// The clusters among some gathers, each of which then has a neighbour along its last axis.
    pub fn clusters(&self, reads: &[ExprId]) -> Vec<Rc<Cluster>> {
        let (exprs, lowering) = (self.exprs, self.lowering);
        let parts = |read: ExprId| {
            exprs[read].args.iter().map(|&index| {
                if self.varies(index) { base_and_step(exprs, index, MAX_STEP, &|_| true) } else { (index, 0) }
            })
        };
        let key = |read: ExprId| {
            let Op::Read(value) = exprs[read].op else { unreachable!("a gather is a read") };
            (value, Vec::from_iter(parts(read).map(|(base, _)| base)))
        };
        let steps = |read: ExprId| Vec::from_iter(parts(read).map(|(_, step)| step));
        let mut reads = reads.to_vec();
        reads.retain(|&read| self.registers.prim == Prim::F32 && lowering.dtype(key(read).0) == DType::F32);
        reads.retain(|&read| lowering.prim_of(read) == Prim::F32);
        reads.sort_by_key(|&read| (key(read), steps(read)));
        let cluster = |reads: &[ExprId]| {
            let (pairs, []) = reads.as_chunks::<2>() else { return None };
            let adjoin = |&[first, second]: &[ExprId; 2]| {
                let mut next = steps(first);
                *next.last_mut().expect("a gather has an index") += 1;
                next == steps(second)
            };
            let extreme = |dim: usize, sign: i64| reads.iter().copied().min_by_key(|&read| sign * steps(read)[dim]);
            let ends = Vec::from_iter((0..steps(reads[0]).len()).map(|dim| {
                let [least, greatest] = [1, -1].map(|sign| extreme(dim, sign).expect("there is a read"));
                (exprs[least].args[dim], steps(least)[dim], steps(greatest)[dim])
            }));
            let from_corner = |read| steps(read).iter().zip(&ends).map(|(step, end)| step - end.1).collect();
            pairs.iter().all(adjoin).then(|| Cluster {
                pairs: pairs.iter().map(|&pair| (pair, from_corner(pair[0]))).collect(),
                extents: ends.iter().map(|&(index, least, greatest)| (index, greatest - least)).collect(),
                corner: self.new_array(Prim::I64),
                is_inside: self.new_array(Prim::Bool),
            })
        };
        reads.chunk_by(|&a, &b| key(a) == key(b)).filter_map(cluster).map(Rc::new).collect()
    }
}

impl Cluster {
    pub fn reads(&self) -> impl Iterator<Item = ExprId> {
        self.pairs.iter().flat_map(|&(pair, _)| pair)
    }

    /// That of the corner, in a tensor that is smaller by the cluster's extent, or empty if pairs do not adjoin in it.
    pub fn placement<'b>(&self, vectoriser: &Vectoriser<'_, 'b>) -> Placement<'b> {
        let tensor = Gather::new(vectoriser, self.pairs[0].0[0]).tensor;
        let adjoin = tensor.strides[tensor.strides.len() - 1].eq(Prim::F32.bytes());
        let axes = self.extents.iter().enumerate().filter(|(_, (index, _))| vectoriser.varies(*index));
        let axes = axes.map(|(dim, &(index, reach))| {
            (index, adjoin.select((tensor.sizes[dim] - reach).max(0), 0), tensor.strides[dim])
        });
        Placement { axes: axes.collect(), guards: vec![], origin: vectoriser.lowering.b.int(0), run_bytes: None }
    }
}

impl<'b> VectorStep<'_, 'b> {
    /// Whether the corner serves every lane.
    pub fn is_clustered(&self, cluster: &Cluster) -> Val<'b> {
        self.registers.vector(&self.load(cluster.is_inside)).all()
    }

    /// Computes all the reads of a cluster. `apart` gives one by its own offsets.
    pub fn gather_cluster(&self, cluster: &Cluster, apart: impl Fn(ExprId) -> Val<'b>) {
        let (b, registers, gather) =
            (self.lowering.b, self.registers, Gather::new(self.vectoriser, cluster.pairs[0].0[0]));
        let (results, (row, exists)) =
            (Vec::from_iter(cluster.reads().map(|_| b.cell(b.zero(registers.floats())))), gather.row());
        let together = || {
            let corners = self.load(cluster.corner);
            gather.prefetch_below(registers.lane(&corners, 0));
            for ((_, steps), results) in cluster.pairs.iter().zip(results.chunks(2)) {
                let start =
                    steps.iter().zip(&gather.tensor.strides).fold(row, |start, (&step, &stride)| start + stride * step);
                // Cranelift has no other load that puts 8 bytes in a vector with one instruction.
                let pair = |lane| {
                    let address = start + registers.lane(&corners, lane);
                    b.load_as(Ty::vector(Prim::I64), DType::U32, address, 0).reinterpret(Prim::F32)
                };
                let [low, high] = [0, 2].map(|lane| pair(lane).permute(Permutation::Even, pair(lane + 1)));
                results[0].set(low.permute(Permutation::Even, high));
                results[1].set(low.permute(Permutation::Odd, high));
            }
        };
        let one_by_one = || cluster.reads().zip(&results).for_each(|(read, result)| result.set(apart(read)));
        b.when(self.assuming(exists, exists), || b.branch(self.is_clustered(cluster), together, one_by_one));
        cluster.reads().zip(results).for_each(|(read, result)| self.provide(read, Widened::Varying(result.get())));
    }
}
