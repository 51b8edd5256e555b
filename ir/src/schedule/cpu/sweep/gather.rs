//! Reads whose lanes lie anywhere. Before a loop that moves only their other indices, each lane's offset is worked out,
//! tested and put in a column.
//!
//! ```text
//! for c { sweep { x[c, f(q)] } }     =>     sweep { O = f(q) * stride };  for c { sweep { *(&x[c, 0] + O) } }
//! ```

use super::bundle::Bundle;
use super::slot::Slot;
use super::stage::Column;
use crate::loops::Val;
use crate::schedule::lower::{Lowering, Tensor};
use crate::{ExprId, Exprs, Op, ValueId};

#[derive(Clone, Copy)]
pub(super) struct Gather {
    /// In bytes, or 0 for a lane that is out of range.
    pub offsets: Column,
    pub is_inside: Column,
}

/// If `id` is a read, its indices that vary with `lane` without being it.
pub(super) fn moved_indices(exprs: &Exprs, id: ExprId, lane: ExprId) -> impl Iterator<Item = ExprId> {
    let index = if matches!(exprs[id].op, Op::Read(_)) { exprs[id].args.as_slice() } else { &[] };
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

impl<'b> Slot<'_, 'b> {
    /// The value that `id` reads, its tensor, and the axes whose indices vary and those whose indices do not.
    fn parts(&self, id: ExprId) -> (ValueId, Tensor<'b>, Vec<usize>, Vec<usize>) {
        let (lowering, read) = (self.lowering, &self.lowering.graph.exprs[id]);
        let Op::Read(value) = read.op else { unreachable!("a gather is a read") };
        let tensor = lowering.tensor_at(value, &lowering.values(&read.args[..usize::from(lowering.is_list(value))]));
        let (varying, same) = (0..read.args.len()).partition(|&dim| self.stage.varies(read.args[dim]));
        (value, tensor, varying, same)
    }

    /// Whether the indices of the read `id` along `dims` are in range, and the offset that they give.
    fn locate(&self, id: ExprId, value: ValueId, tensor: &Tensor<'b>, dims: &[usize]) -> (Val<'b>, Val<'b>) {
        let (lowering, b, index) = (self.lowering, self.lowering.b, &self.lowering.graph.exprs[id].args);
        let is_inside = b.all(dims.iter().map(|&dim| lowering.dim_in_range(value, tensor, dim, index[dim])));
        (
            is_inside,
            dims.iter().fold(b.int(0), |offset, &dim| offset + lowering.value(index[dim]) * tensor.strides[dim]),
        )
    }

    pub fn save_offsets(&self, id: ExprId, gather: Gather) {
        let (value, tensor, varying, _) = self.parts(id);
        let lanes = self.for_each_lane(id, || self.locate(id, value, &tensor, &varying));
        let (is_inside, offsets) = lanes.into_iter().map(|(inside, offset)| (inside, inside.select(offset, 0))).unzip();
        self.save(gather.offsets, &Bundle::Each(offsets));
        self.save(gather.is_inside, &Bundle::Each(is_inside));
    }

    pub fn gathered(&self, id: ExprId, gather: Gather) -> Bundle<'b> {
        let (b, registers, prim) = (self.lowering.b, self.registers, self.lowering.prim_of(id));
        let (value, tensor, varying, same) = self.parts(id);
        let (is_inside, offset) = self.locate(id, value, &tensor, &same);
        let (row, has_row) =
            (tensor.address + offset, is_inside & b.all(varying.iter().map(|&dim| tensor.sizes[dim].gt(0))));
        if prim != registers.prim {
            let (offsets, is_inside) = (self.load(gather.offsets), self.load(gather.is_inside));
            return registers.each(|lane| {
                let is_inside = has_row & registers.lane(&is_inside, lane);
                b.read(tensor.dtype, row + registers.lane(&offsets, lane), is_inside).cast(prim)
            });
        }
        let result = b.cell(b.zero(registers.floats()));
        b.when(has_row, || {
            let offsets = self.load(gather.offsets);
            let lanes = registers.each(|lane| b.load(tensor.dtype, row + registers.lane(&offsets, lane), 0).cast(prim));
            result.set(registers.vector(&lanes).masked(registers.vector(&self.load(gather.is_inside))));
        });
        Bundle::Vector(result.get())
    }
}
