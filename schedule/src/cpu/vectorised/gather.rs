//! Reads whose lanes lie anywhere. Before a loop that moves only their other indices, each lane's offset is worked out,
//! tested and put in an array.
//!
//! ```text
//! for c { for tile { x[c, f(q)] } }     =>     for tile { O = f(q) * stride };  for c { for tile { *(&x[c, 0] + O) } }
//! ```

use super::floats::Floats;
use super::offsets::{Offsets, Placement};
use super::step::VectorStep;
use super::vectoriser::Vectoriser;
use super::widened::Widened;
use crate::cpu::prefetch::{ROWS_AHEAD, is_large};
use crate::loops::Val;
use crate::lower::{Lowering, Tensor};
use crate::plan::adjoining_dim;
use gatherfuse_ir::{ExprId, Exprs, Op, Prim, ValueId};

/// If `id` is a read whose lanes lie anywhere, its indices that vary with `lane` without being it.
pub(super) fn moved_indices(exprs: &Exprs, id: ExprId, lane: ExprId) -> impl Iterator<Item = ExprId> {
    let is_gather = matches!(exprs[id].op, Op::Read(_)) && adjoining_dim(exprs, id, lane).is_none();
    let index = if is_gather { exprs[id].args.as_slice() } else { &[] };
    index.iter().copied().filter(move |&index| index != lane && exprs.depends_on(index, lane))
}

/// What the offsets of `id` are made from, if it can have any: its moved indices, and its place in a list.
pub(super) fn sources(lowering: &Lowering, id: ExprId, lane: ExprId) -> Option<Vec<ExprId>> {
    let exprs = &lowering.graph.exprs;
    let Op::Read(value) = exprs[id].op else { return None };
    let (moved, entry) =
        (Vec::from_iter(moved_indices(exprs, id, lane)), lowering.is_list(value).then(|| exprs[id].args[0]));
    let has_one_tensor = entry.is_none_or(|entry| !exprs.depends_on(entry, lane));
    (has_one_tensor && !moved.is_empty()).then(|| moved.into_iter().chain(entry).collect())
}

/// A read, seen from a stage.
pub(super) struct Gather<'a, 'b> {
    lowering: &'a Lowering<'b>,
    value: ValueId,
    index: &'b [ExprId],
    pub tensor: Tensor<'b>,
    /// The axes whose indices vary with the lane, and the others.
    varying: Vec<usize>,
    same: Vec<usize>,
}

impl<'a, 'b> Gather<'a, 'b> {
    pub fn new(vectoriser: &Vectoriser<'a, 'b>, id: ExprId) -> Self {
        let (lowering, read) = (vectoriser.lowering, &vectoriser.lowering.graph.exprs[id]);
        let Op::Read(value) = read.op else { unreachable!("a gather is a read") };
        let tensor = lowering.tensor_at(value, &lowering.values(&read.args[..usize::from(lowering.is_list(value))]));
        let (varying, same) = (0..read.args.len()).partition(|&dim| vectoriser.varies(read.args[dim]));
        Gather { lowering, value, index: &read.args, tensor, varying, same }
    }

    pub fn placement(&self) -> Placement<'b> {
        let Gather { index, tensor, .. } = self;
        let axes = self.varying.iter().map(|&dim| (index[dim], tensor.sizes[dim], tensor.strides[dim])).collect();
        let (graph, moved) = (self.lowering.graph, self.varying.iter().map(|&dim| index[dim]));
        let is_fixed = |id| !graph.exprs[id].ty.is_float() && !matches!(graph.exprs[id].op, Op::Read(_));
        let may_adjoin = self.varying == [index.len() - 1] && graph.exprs.reachable(moved).into_iter().all(is_fixed);
        let run_bytes = may_adjoin.then_some(tensor.dtype.bytes() as i64);
        Placement { axes, guards: vec![], origin: self.lowering.b.int(0), run_bytes }
    }

    /// The address that the offsets start from, and whether there is an element at it.
    pub fn row(&self) -> (Val<'b>, Val<'b>) {
        let Gather { lowering, value, index, ref tensor, .. } = *self;
        let is_filled = lowering.b.all(self.varying.iter().map(|&dim| tensor.sizes[dim].gt(0)));
        self.same.iter().fold((tensor.address, is_filled), |(row, exists), &dim| {
            let is_inside = lowering.dim_in_range(value, tensor, dim, index[dim]);
            (row + lowering.value(index[dim]) * tensor.strides[dim], exists & is_inside)
        })
    }

    /// Asks for what lies some rows below the element at `offset`, if the lanes move over the rows of a large tensor.
    pub fn prefetch_below(&self, offset: Val<'b>) {
        if let [.., rows, _] = self.varying[..] {
            let (b, tensor) = (self.lowering.b, &self.tensor);
            let below = self.row().0 + tensor.strides[rows] * ROWS_AHEAD;
            b.when_unhoisted(is_large(b, tensor), || b.prefetch(below + offset));
        }
    }

    /// That address, where the elements of the last axis adjoin and no lane moves along it.
    pub fn adjoining_row(&self) -> Val<'b> {
        let Gather { lowering, index, tensor, .. } = self;
        let bytes = lowering.b.int(tensor.dtype.bytes() as i64);
        let stride = |dim: usize| if dim + 1 == index.len() { bytes } else { tensor.strides[dim] };
        let steps = self.same.iter().map(|&dim| lowering.value(index[dim]) * stride(dim));
        Val::sum_outermost_first(steps.chain([tensor.address]))
    }
}

impl<'b> VectorStep<'_, 'b> {
    /// The read `id`, whose offsets no loop repeats, if vectors can work them out.
    pub fn gathered_now(&self, id: ExprId) -> Option<Val<'b>> {
        let (b, registers) = (self.lowering.b, self.registers);
        sources(self.lowering, id, self.vectoriser.lane)?;
        let gather = Gather::new(self.vectoriser, id);
        let (placement, (row, exists)) = (gather.placement(), gather.row());
        let mut floats = Floats::of(self, &placement.roots())?;
        let (is_inside, bytes) = floats.locate(&placement);
        let load =
            |lane| b.load(gather.tensor.dtype, row + bytes.extract(lane).cast(Prim::I64), 0).cast(registers.prim);
        let is_usable = exists & placement.is_near(b);
        Some(floats.or_exactly(id, is_usable, || registers.vector(&registers.each(load)).masked(is_inside)))
    }

    pub fn gathered(&self, id: ExprId, offsets: Offsets) -> Widened<'b> {
        let (b, registers, prim) = (self.lowering.b, self.registers, self.lowering.prim_of(id));
        let gather = Gather::new(self.vectoriser, id);
        let ((row, exists), dtype) = (gather.row(), gather.tensor.dtype);
        if prim != registers.prim {
            let (bytes, exists) = (self.load(offsets.bytes), self.assuming(exists, exists));
            let load = |lane| b.cell(b.read(dtype, row + registers.lane(&bytes, lane), exists).cast(prim));
            let lanes = Vec::from_iter((0..registers.width()).map(load));
            b.when_unhoisted(!registers.vector(&self.load(offsets.is_inside)).all(), || {
                let is_inside = self.load_each(offsets.is_inside);
                for (lane, cell) in (0..).zip(&lanes) {
                    cell.update(|element| registers.lane(&is_inside, lane).select(element, b.zero(prim)));
                }
            });
            return registers.each(|lane| lanes[lane as usize].get());
        }
        let by_lane = |offsets: &Offsets| {
            let bytes = self.load(offsets.bytes);
            let lanes = registers.each(|lane| b.load(dtype, row + registers.lane(&bytes, lane), 0).cast(prim));
            registers.vector(&lanes).masked(registers.vector(&self.load(offsets.is_inside)))
        };
        if let Some(cluster) = &offsets.cluster {
            self.gather_cluster(cluster, |read| by_lane(&self.vectoriser.offsets_of(read).expect("they go together")));
            return self.value(id);
        }
        let result = b.cell(b.zero(registers.floats()));
        let apart = || result.set(by_lane(&offsets));
        let first = |array| self.vectoriser.element(array, self.first_here(), 0);
        let together = || result.set(b.load_as(registers.floats(), dtype, row + first(offsets.bytes), 0));
        b.when(self.assuming(exists, exists), || {
            let adjoin = offsets.adjoin.filter(|_| Prim::loaded_from(dtype) == prim);
            b.branch(adjoin.map_or(b.boolean(false), first), together, apart)
        });
        Widened::Varying(result.get())
    }
}
