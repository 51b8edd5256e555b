//! Works out where each lane's element lies in a tensor, and whether it does, for an array to keep.

use std::collections::HashSet;
use std::rc::Rc;

use super::arrays::TileArray;
use super::clusters::Cluster;
use super::floats::Floats;
use super::step::VectorStep;
use super::widened::Widened;
use crate::loops::{Builder, VECTOR_BYTES, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Prim};

/// What decides an element's offset, and whether there is one.
pub(super) struct Placement<'b> {
    /// Each index, with the size and the stride of its axis.
    pub axes: Vec<(ExprId, Val<'b>, Val<'b>)>,
    /// Further conditions.
    pub guards: Vec<ExprId>,
    /// The offset of the first element.
    pub origin: Val<'b>,
    /// The bytes of an element, if it is worth noting which vectors have neighbouring ones.
    pub run_bytes: Option<i64>,
}

/// Whether there is an element, and its offset or else 0.
pub(super) type Location<'b> = (Val<'b>, Val<'b>);

/// The arrays that keep a [`Placement`].
#[derive(Clone)]
pub(super) struct Offsets {
    /// 0 for a lane that is out of range.
    pub bytes: TileArray,
    pub is_inside: TileArray,
    /// Where positions alone place a read: for each vector, whether its lanes are neighbours, as within a padded row.
    pub adjoin: Option<TileArray>,
    pub cluster: Option<Rc<Cluster>>,
}

impl<'b> Placement<'b> {
    pub fn roots(&self) -> Vec<ExprId> {
        self.axes.iter().map(|&(index, ..)| index).chain(self.guards.clone()).collect()
    }

    /// Whether every offset is an `i32` that is not negative.
    pub fn is_near(&self, b: &'b Builder) -> Val<'b> {
        let span = self.axes.iter().fold(self.origin, |sum, &(_, size, stride)| sum + size * stride);
        b.all(self.axes.iter().map(|&(.., stride)| stride.ge(0))) & span.le(i64::from(i32::MAX))
    }

    /// At the current positions.
    pub fn locate(&self, lowering: &Lowering<'b>) -> Location<'b> {
        let start = (lowering.b.all(lowering.values(&self.guards)), self.origin);
        let (is_inside, offset) = self.axes.iter().fold(start, |(is_inside, offset), &(index, size, stride)| {
            (is_inside & lowering.value(index).within(0, size), offset + lowering.value(index) * stride)
        });
        (is_inside, is_inside.select(offset, 0))
    }
}

impl<'b> VectorStep<'_, 'b> {
    pub fn save_offsets(&self, all: &[(Placement<'b>, Offsets)]) {
        let members = |cluster: Option<&Rc<Cluster>>| {
            let members = all.iter().filter(|(_, it)| it.cluster.as_ref().map(Rc::as_ptr) == cluster.map(Rc::as_ptr));
            Vec::from_iter(members.map(|(placement, offsets)| (placement, [offsets.bytes, offsets.is_inside])))
        };
        self.save_locations(&members(None));
        let mut seen = HashSet::new();
        let clusters = all.iter().filter_map(|(_, offsets)| offsets.cluster.as_ref());
        for cluster in clusters.filter(|&cluster| seen.insert(Rc::as_ptr(cluster))) {
            self.save_locations(&[(&cluster.placement(self.vectoriser), [cluster.corner, cluster.is_inside])]);
            let one_by_one = || self.apart(|| self.save_locations(&members(Some(cluster))));
            self.lowering.b.branch(self.is_clustered(cluster), || {}, || self.lowering.b.without_hoisting(one_by_one));
        }
        for (placement, offsets) in all {
            if let Some((step, adjoin)) = placement.run_bytes.zip(offsets.adjoin) {
                let (bytes, is_inside) = (self.load_each(offsets.bytes), self.load_each(offsets.is_inside));
                let at = |widened, lane| self.registers.lane(widened, lane);
                let follows = |lane| at(&is_inside, lane) & at(&bytes, lane).eq(at(&bytes, 0) + lane * step);
                self.save(adjoin, &Widened::Uniform(self.lowering.b.all((0..self.registers.width()).map(follows))));
            }
        }
    }

    /// Each placement has the arrays of its offsets and its mask.
    fn save_locations(&self, all: &[(&Placement<'b>, [TileArray; 2])]) {
        let b = self.lowering.b;
        let lane_by_lane = || {
            for &(placement, [offsets, mask]) in all {
                let lanes = self.for_each_lane(&placement.roots(), || placement.locate(self.lowering));
                let (inside, bytes) = lanes.into_iter().unzip();
                self.save(offsets, &Widened::Scalarised(bytes));
                self.save(mask, &Widened::Scalarised(inside));
            }
        };
        if self.registers.prim != Prim::F32 || all.is_empty() {
            return lane_by_lane();
        }
        let mut floats = Floats::new(self);
        let located: Vec<_> = all.iter().map(|(placement, _)| floats.locate(placement)).collect();
        let in_vectors = || {
            for (&(_, [offsets, mask]), (is_inside, bytes)) in all.iter().zip(located) {
                for (half, wide) in (0..).zip(bytes.interleave(b.zero(bytes.ty()))) {
                    self.save_vector(TileArray { offset: offsets.offset + half * VECTOR_BYTES, ..offsets }, wide);
                }
                self.save_vector(mask, is_inside);
            }
        };
        let are_near = b.all(all.iter().map(|(placement, _)| placement.is_near(b)));
        b.branch(are_near & floats.are_exact(), in_vectors, || self.with_large_integers(lane_by_lane));
    }
}
