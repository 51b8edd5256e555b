//! Reads whose lanes lie anywhere. Before a loop that moves only their other indices, each lane's offset is worked out,
//! tested and put in a column.
//!
//! ```text
//! for c { sweep { x[c, f(q)] } }     =>     sweep { O = f(q) * stride };  for c { sweep { *(&x[c, 0] + O) } }
//! ```

use super::bundle::Bundle;
use super::columns::Column;
use super::slot::Slot;
use crate::loops::{VECTOR_BYTES, Val};
use crate::schedule::lower::{Lowering, Tensor};
use crate::{BinaryOp, ExprId, Exprs, Op, Prim, UnaryOp, ValueId};

/// Up to here an `f32` counts exactly, and once this is added, its low bits are the count.
const EXACT: f64 = 8_388_608.0;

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

    /// Fills the columns of some reads: in vectors, if their indices and offsets are small enough for that.
    pub fn save_offsets(&self, gathers: &[(ExprId, Gather)]) {
        let b = self.lowering.b;
        let is_small = b.all(gathers.iter().map(|&(id, _)| self.is_small(id)));
        let in_vectors = || gathers.iter().for_each(|&(id, gather)| self.save_small_offsets(id, gather));
        let lane_by_lane = || gathers.iter().for_each(|&(id, gather)| self.save_any_offsets(id, gather));
        b.branch(is_small, || self.apart(in_vectors), || self.apart(|| b.confined(lane_by_lane)));
    }

    fn save_any_offsets(&self, id: ExprId, gather: Gather) {
        let (value, tensor, varying, _) = self.parts(id);
        let lanes = self.for_each_lane(id, || self.locate(id, value, &tensor, &varying));
        let (is_inside, offsets) = lanes.into_iter().map(|(inside, offset)| (inside, inside.select(offset, 0))).unzip();
        self.save(gather.offsets, &Bundle::Each(offsets));
        self.save(gather.is_inside, &Bundle::Each(is_inside));
    }

    /// Whether each index that varies can be held in an `f32`, and the offset in an `i32`.
    fn is_small(&self, id: ExprId) -> Val<'b> {
        let (b, (_, tensor, varying, _)) = (self.lowering.b, self.parts(id));
        let index = &self.lowering.graph.exprs[id].args;
        let are_floats = self.registers.prim == Prim::F32 && varying.iter().all(|&dim| self.is_from_floats(index[dim]));
        let spans = varying.iter().map(|&dim| tensor.sizes[dim] * tensor.strides[dim].unary(UnaryOp::Abs));
        let is_near = spans.fold(b.int(0), |sum, span| sum + span).le(i64::from(i32::MAX));
        b.boolean(are_floats) & is_near & b.all(varying.iter().map(|&dim| tensor.sizes[dim].lt(EXACT)))
    }

    /// Whether `index` is a float's integer part, a little off one, or a choice among such and small constants.
    fn is_from_floats(&self, index: ExprId) -> bool {
        let exprs = &self.lowering.graph.exprs;
        let is_little = |id| exprs.as_const(id).is_some_and(|value| value.to_i64().unsigned_abs() <= 1 << 10);
        let is_cast = |id: ExprId| exprs[id].op == Op::Cast && self.lowering.prim_of(exprs[id].args[0]) == Prim::F32;
        let is_plain = |id: ExprId| match (exprs[id].op, exprs[id].args.as_slice()) {
            (Op::Binary(BinaryOp::Add | BinaryOp::Sub), &[a, b]) => is_cast(a) && is_little(b),
            _ => is_cast(id) || is_little(id),
        };
        is_plain(index) || (exprs[index].op == Op::Select && exprs[index].args[1..].iter().all(|&id| is_plain(id)))
    }

    /// Such an index as floats: exact where it is in range, and otherwise out of range too.
    fn as_floats(&self, index: ExprId) -> Val<'b> {
        let exprs = &self.lowering.graph.exprs;
        match (exprs[index].op, exprs[index].args.as_slice()) {
            (Op::Select, &[condition, a, b]) => self.vector(condition).select(self.as_floats(a), self.as_floats(b)),
            (Op::Binary(op), &[a, b]) => self.as_floats(a).binary(op, self.as_floats(b)),
            (Op::Cast, &[float]) => {
                let x = self.vector(float);
                let whole = match exprs[float].op {
                    Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round) => x,
                    _ => x.lt(0).select(x.unary(UnaryOp::Ceil), x.unary(UnaryOp::Floor)),
                };
                whole.masked(x.eq(x))
            }
            _ => self.lowering.value(index).cast(Prim::F32).spread(self.registers.floats()),
        }
    }

    fn save_small_offsets(&self, id: ExprId, gather: Gather) {
        let (floats, (_, tensor, varying, _)) = (self.registers.floats(), self.parts(id));
        let parts = varying.iter().map(|&dim| {
            let at = self.as_floats(self.lowering.graph.exprs[id].args[dim]);
            let count = (at + EXACT).reinterpret(Prim::I32) & (EXACT - 1.0);
            let stride = tensor.strides[dim].cast(Prim::I32).spread(floats.condition());
            (at.within(0, tensor.sizes[dim].cast(Prim::F32).spread(floats)), count * stride)
        });
        let (is_inside, offsets) = parts.reduce(|a, b| (a.0 & b.0, a.1 + b.1)).expect("an index varies");
        let offsets = offsets & is_inside;
        for (half, wide) in (0..).zip(offsets.interleave(offsets.lt(0))) {
            self.save_vector(Column { offset: gather.offsets.offset + half * VECTOR_BYTES, ..gather.offsets }, wide);
        }
        self.save_vector(gather.is_inside, is_inside);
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
