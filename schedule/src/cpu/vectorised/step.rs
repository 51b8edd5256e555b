//! One step of a vector loop: evaluates expressions for a vector's worth of elements, and moves them to and from memory.
//!
//! Whatever has no vector form goes lane by lane through the scalar lowering. Past the end of the lane axis, a lane
//! repeats the last element.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::arrays::TileArray;
use super::edges::Edge;
use super::records::{Records, record_bytes};
use super::vectoriser::Vectoriser;
use super::widened::{Registers, Widened};
use crate::loops::{Ty, Val};
use crate::lower::{Lowering, Tensor};
use crate::plan::adjoining_dim;
use gatherfuse_ir::{BinaryOp, DType, Expr, ExprId, Op, Prim, UnaryOp, ValueId};

/// A row that is shifted by less than this has bounds that do not wrap.
pub(super) const MAX_SHIFT: i64 = 1 << 60;

pub(super) struct VectorStep<'a, 'b> {
    pub vectoriser: &'a Vectoriser<'a, 'b>,
    pub lowering: &'a Lowering<'b>,
    pub registers: Registers<'b>,
    /// The position of the first lane.
    pub first: Val<'b>,
    known: RefCell<HashMap<ExprId, Widened<'b>>>,
    /// Whether the current block is skipped where no lane needs it.
    is_skippable: Cell<bool>,
    /// The conditions, alike for all lanes, of the branches that the current block lies in.
    branches: RefCell<Vec<Val<'b>>>,
    /// Whether the current block is the rare one where integers are too large for floats.
    pub has_large_integers: Cell<bool>,
    version: &'a Version<'b>,
}

/// The conditions, the same for a whole vector loop, under which its accesses are plain vector ones.
pub(super) enum Version<'b> {
    /// The general loop tests them at each step, and notes them.
    General(RefCell<Vec<Val<'b>>>),
    /// The fast loop runs only where these hold, and only on whole vectors.
    Fast(Vec<Val<'b>>),
}

/// Arrays.
impl<'a, 'b> VectorStep<'a, 'b> {
    pub fn new(vectoriser: &'a Vectoriser<'a, 'b>, first: Val<'b>, version: &'a Version<'b>) -> Self {
        let (known, is_skippable, branches, has_large_integers) = Default::default();
        VectorStep {
            vectoriser,
            lowering: vectoriser.lowering,
            registers: vectoriser.registers,
            first,
            known,
            is_skippable,
            branches,
            has_large_integers,
            version,
        }
    }

    /// `test`, or true in a loop that runs only where `predicate` holds or the current branch is not taken.
    pub fn assuming(&self, predicate: Val<'b>, test: Val<'b>) -> Val<'b> {
        let predicate = self.branches.borrow().iter().fold(predicate, |predicate, &is_taken| predicate | !is_taken);
        match self.version {
            Version::Fast(assumed) if assumed.iter().any(|other| other.var == predicate.var) => {
                return self.lowering.b.boolean(true);
            }
            Version::General(version) if predicate.as_const().is_none() => version.borrow_mut().push(predicate),
            _ => {}
        }
        test
    }

    /// Declares that `id` has been computed.
    pub fn provide(&self, id: ExprId, widened: Widened<'b>) {
        self.known.borrow_mut().insert(id, widened);
    }

    pub fn knows(&self, id: ExprId) -> bool {
        self.known.borrow().contains_key(&id)
    }

    fn address(&self, array: TileArray) -> Val<'b> {
        self.vectoriser.address(array, self.first_here())
    }

    /// In a loop, work on this stays in the current block, and so off the paths that do not need it.
    pub fn first_here(&self) -> Val<'b> {
        if self.vectoriser.is_one_vector { self.first } else { self.lowering.b.hoisting_barrier(self.first) }
    }

    pub fn load_vector(&self, array: TileArray, ty: Ty) -> Val<'b> {
        self.lowering.b.load_as(ty, ty.prim.dtype(), self.address(array), array.offset)
    }

    pub fn save_vector(&self, array: TileArray, vector: Val<'b>) {
        self.lowering.b.store(vector.ty().prim.dtype(), self.address(array), array.offset, vector);
    }

    pub fn load(&self, array: TileArray) -> Widened<'b> {
        match self.registers.ty(array.prim) {
            Some(ty) => Widened::Varying(self.load_vector(array, ty)),
            None => self.load_each(array),
        }
    }

    pub fn load_each(&self, array: TileArray) -> Widened<'b> {
        let first = self.first_here();
        self.registers.each(|lane| self.vectoriser.element(array, first, lane))
    }

    pub fn save(&self, array: TileArray, widened: &Widened<'b>) {
        if self.registers.ty(array.prim).is_some() {
            return self.save_vector(array, self.registers.vector(widened));
        }
        let (b, address) = (self.lowering.b, self.address(array));
        for lane in 0..self.registers.width() {
            b.store(array.prim.dtype(), address, array.offset + lane * array.bytes, self.registers.lane(widened, lane));
        }
    }

    /// Runs `body`, which fills a block of its own, and forgets what it computed.
    pub fn apart(&self, body: impl FnOnce()) {
        let known = self.known.borrow().clone();
        body();
        self.known.replace(known);
    }
}

/// Expressions.
impl<'b> VectorStep<'_, 'b> {
    pub fn position(&self, lane: i64) -> Val<'b> {
        (self.first_here() + lane).min(self.vectoriser.tile.end - 1)
    }

    pub fn vector(&self, id: ExprId) -> Val<'b> {
        self.registers.vector(&self.value(id))
    }

    pub fn value(&self, id: ExprId) -> Widened<'b> {
        if let Some(known) = self.known.borrow().get(&id) {
            return known.clone();
        }
        if !self.vectoriser.varies(id) {
            return Widened::Uniform(self.lowering.value(id));
        }
        let widened = match self.vectoriser.array_of(id) {
            Some(array) => self.load(array),
            None if let Some(panel) = self.vectoriser.panel_of(id) => {
                let address = panel.address(self.vectoriser, self.first);
                Widened::Varying(self.lowering.b.load_as(panel.ty, panel.ty.prim.dtype(), address, 0))
            }
            None if id == self.vectoriser.lane => self.registers.each(|lane| self.position(lane)),
            None if let Some(offsets) = self.vectoriser.offsets_of(id) => self.gathered(id, offsets),
            None => self.in_one_register(id).map_or_else(|| self.lane_by_lane(id), Widened::Varying),
        };
        self.known.borrow_mut().insert(id, widened.clone());
        widened
    }

    pub fn lane_by_lane(&self, id: ExprId) -> Widened<'b> {
        Widened::Scalarised(self.for_each_lane(&self.lowering.graph.exprs[id].args, || self.lowering.value(id)))
    }

    /// Runs `scalar` for each lane, with the scalar lowering knowing that lane's `operands`.
    pub fn for_each_lane<R>(&self, operands: &[ExprId], scalar: impl Fn() -> R) -> Vec<R> {
        let lowering = self.lowering;
        let varying = operands.iter().filter(|&&arg| self.vectoriser.varies(arg) && arg != self.vectoriser.lane);
        let operands: Vec<_> = varying.map(|&arg| (arg, self.value(arg))).collect();
        Vec::from_iter((0..self.registers.width()).map(|lane| {
            lowering.bind(self.vectoriser.lane, self.position(lane));
            operands.iter().for_each(|(arg, widened)| lowering.provide(*arg, self.registers.lane(widened, lane)));
            scalar()
        }))
    }

    fn in_one_register(&self, id: ExprId) -> Option<Val<'b>> {
        let (lowering, Expr { op, args, .. }) = (self.lowering, &self.lowering.graph.exprs[id]);
        self.registers.ty(lowering.prim_of(id))?;
        let is_native = |id| lowering.prim_of(id) == self.registers.prim;
        let has_mask = || args.iter().any(|&arg| matches!(self.value(arg), Widened::Varying(_)));
        Some(match (*op, args.as_slice()) {
            (Op::Read(_), index) if is_native(id) => {
                return self.read_along_lane(id, index).or_else(|| self.gathered_now(id));
            }
            (Op::Read(_), index) => return self.read_along_lane(id, index),
            _ if self.vectoriser.interval(id).is_some() => self.interval_mask(id),
            _ if let Some(vector) = self.through_floats(id) => vector,
            (Op::Unary(UnaryOp::Not) | Op::Binary(BinaryOp::And | BinaryOp::Or), _) if !has_mask() => return None,
            (Op::Unary(op), &[x]) if !op.is_series() || self.registers.prim == Prim::F32 => self.vector(x).unary(op),
            (Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)), &[a, b]) => match (self.value(a), self.value(b)) {
                (Widened::Uniform(scalar), other) | (other, Widened::Uniform(scalar)) => {
                    self.registers.vector(&other).extreme_with_scalar(op, scalar)
                }
                _ => self.vector(a).binary(op, self.vector(b)),
            },
            (Op::Binary(op), &[a, b]) if is_native(a) || !op.is_comparison() => {
                self.vector(a).binary(op, self.vector(b))
            }
            (Op::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Op::Cast | Op::Detach, &[x]) if lowering.prim_of(x) == lowering.prim_of(id) => self.vector(x),
            (Op::Narrow(element), &[x]) => self.vector(x).narrowed(lowering.stored_as(element)),
            _ => return None,
        })
    }

    /// A first branch that reads memory is skipped where no lane takes it.
    fn select(&self, condition: ExprId, taken: ExprId, otherwise: ExprId) -> Val<'b> {
        let (b, exprs) = (self.lowering.b, &self.lowering.graph.exprs);
        if let Widened::Uniform(holds) = self.value(condition)
            && let Some(holds) = holds.as_const()
        {
            return self.vector(if holds.is_true() { taken } else { otherwise });
        }
        let (mask, is_zero, otherwise) = (self.vector(condition), exprs.is_zero(otherwise), self.vector(otherwise));
        let blend = |taken: Val<'b>| if is_zero { taken.masked(mask) } else { mask.select(taken, otherwise) };
        let is_new_read = |id| matches!(exprs[id].op, Op::Read(_)) && !self.known.borrow().contains_key(&id);
        if self.is_skippable.get() || self.vectoriser.find(&[taken], is_new_read).is_empty() {
            return blend(self.vector(taken));
        }
        let result = b.cell(otherwise);
        self.apart(|| match self.value(condition) {
            Widened::Uniform(holds) => {
                self.branches.borrow_mut().push(holds);
                let take = || result.set(self.vector(taken));
                let is_rare = self.vectoriser.partition.rare.contains(&condition);
                if is_rare {
                    b.when_unhoisted(holds, take)
                } else {
                    b.when(holds, take)
                }
                self.branches.borrow_mut().pop();
            }
            _ => {
                self.is_skippable.set(true);
                b.when(mask.any(), || result.set(blend(self.vector(taken))));
                self.is_skippable.set(false);
            }
        });
        result.get()
    }
}

/// The row of a tensor that a read's lanes lie along.
pub(super) struct Row<'b> {
    pub tensor: Tensor<'b>,
    /// The tensor's axis that the lanes lie along, its size, and the index on it where the lane is 0.
    pub dim: usize,
    pub size: Val<'b>,
    pub shift: Val<'b>,
    /// The whole index there.
    index: Vec<Val<'b>>,
    /// Whether the other indices are in range.
    pub is_inside: Val<'b>,
    /// Whether every position of the lane is known to be in the row.
    pub is_always_covered: bool,
}

impl<'b> Row<'b> {
    pub fn stride(&self) -> Val<'b> {
        self.tensor.strides[self.dim]
    }

    /// The address that lies `bytes` after that of the element where the lane is 0.
    pub fn address_from(&self, bytes: Val<'b>) -> Val<'b> {
        let steps = self.index.iter().zip(&self.tensor.strides).map(|(&index, &stride)| index * stride);
        Val::sum_outermost_first(steps.chain([self.tensor.address, bytes]))
    }

    /// The same, or `zeros` for a row that is out of range. The axes `moved` change only the work: their steps are
    /// added last, so that a loop which moves only those finds the choice made.
    pub fn address_or(&self, bytes: Val<'b>, zeros: Val<'b>, moved: &[usize]) -> Val<'b> {
        let fixed = (0..self.index.len()).filter(|dim| !moved.contains(dim));
        let fixed = fixed.map(|dim| self.index[dim] * self.tensor.strides[dim]).chain([self.tensor.address, bytes]);
        let start = self.is_inside.select(Val::sum_outermost_first(fixed), zeros);
        let steps = moved.iter().map(|&dim| self.index[dim] * self.is_inside.select(self.tensor.strides[dim], 0));
        Val::sum_outermost_first(steps.chain([start]))
    }
}

/// Tensors.
impl<'b> VectorStep<'_, 'b> {
    /// The index of the elements, where the lane is 0. Each part is the lane plus an offset, or does not vary.
    fn row_index(&self, index: &[ExprId]) -> Vec<Val<'b>> {
        index.iter().map(|&id| self.vectoriser.value_at(id, self.lowering.b.int(0))).collect()
    }

    /// Whether the tile's elements `adjoin`, and a whole vector of them is left.
    pub fn is_whole(&self, adjoin: Val<'b>) -> Val<'b> {
        self.assuming(adjoin, self.has_vector(adjoin))
    }

    fn has_vector(&self, holds: Val<'b>) -> Val<'b> {
        self.first_here().le(holds.select(self.vectoriser.tile.end - self.registers.width(), -1))
    }

    /// The row of the read `id`, if just one index varies, and steps with the lane.
    pub fn row(&self, id: ExprId) -> Option<Row<'b>> {
        let (lowering, Expr { op, args, .. }) = (self.lowering, &self.vectoriser.exprs[id]);
        let (&Op::Read(value), dim) = (op, adjoining_dim(self.vectoriser.exprs, id, self.vectoriser.lane)?) else {
            return None;
        };
        if !self.registers.floats().can_load(lowering.dtype(value)) || (lowering.is_list(value) && dim == 0) {
            return None;
        }
        let index = self.row_index(args);
        let (tensor, others) = (lowering.tensor_at(value, &index), (0..args.len()).filter(|&other| other != dim));
        let is_inside = lowering.b.all(others.map(|other| lowering.dim_in_range(value, &tensor, other, args[other])));
        let is_always_covered = lowering.is_always_in_range(value, dim, args[dim]);
        Some(Row { dim, size: tensor.sizes[dim], shift: index[dim], tensor, index, is_inside, is_always_covered })
    }

    /// The read `id`, if it has a [row](Self::row). One that is out of range reads the zeros among the arrays.
    fn read_along_lane(&self, id: ExprId, index: &[ExprId]) -> Option<Val<'b>> {
        let (b, lane, tile) = (self.lowering.b, self.vectoriser.lane, &self.vectoriser.tile);
        let row = self.row(id)?;
        let Row { ref tensor, dim, size, shift, is_inside, .. } = row;
        let (bytes, stride, prim) = (tensor.dtype.bytes() as i64, row.stride(), self.lowering.prim_of(id));
        let as_read = |floats: Val<'b>| if prim == Prim::Bool { floats.ne(0) } else { floats };
        let start = is_inside.select(row.address_from(b.int(0)), self.vectoriser.arrays.address - tile.start * bytes);
        let step = is_inside.select(stride, bytes);
        // A shifted row seldom covers the whole tile, so each step asks.
        let (is_covered, fits) = match index[dim] == lane {
            true => (tile.end.le(size), b.boolean(true)),
            false if self.vectoriser.partition.in_range.contains(&id) => (b.boolean(true), b.boolean(true)),
            false => (
                b.boolean(true),
                self.first_here().within(b.int(0) - shift, size - shift - (self.registers.width() - 1)),
            ),
        };
        let is_near = shift.within(-MAX_SHIFT, MAX_SHIFT);
        let has_vector = |holds: Val<'b>| self.has_vector(holds & is_covered & is_near) & fits;
        let apart = |offset: &dyn Fn(i64) -> Val<'b>, from: Val<'b>| {
            self.registers.vector(&self.registers.each(|lane| b.load(tensor.dtype, from + offset(lane), 0).cast(prim)))
        };
        if self.vectoriser.is_one_vector && row.is_always_covered {
            return Some(apart(&|lane| self.position(lane) * step, start));
        }
        let (result, first) = (b.cell(b.zero(self.registers.ty(prim)?)), self.first_here());
        let whole = || result.set(as_read(b.load_as(self.registers.floats(), tensor.dtype, start + first * bytes, 0)));
        let strided = || result.set(apart(&|lane| step * lane, start + self.first_here() * step));
        let otherwise = || self.apart(|| result.set(self.registers.vector(&self.lane_by_lane(id))));
        // Before a later axis, the lane's elements seldom adjoin.
        if dim + 1 < index.len() && !self.vectoriser.is_one_vector {
            let is_whole = |holds: Val<'b>| self.is_whole(holds & is_covered & is_near) & fits;
            let any_stride =
                || b.branch(is_whole(b.boolean(true)), || b.branch(stride.eq(bytes), whole, strided), otherwise);
            match Records::of_read(self, id, &row) {
                Some(records) => {
                    let load = || result.set(records.load(self, start + first * records.bytes, prim));
                    b.branch(is_whole(is_inside & records.have_no_gaps), load, any_stride)
                }
                None => any_stride(),
            }
        } else {
            let at_edge = || {
                let edge = Edge::new(self.vectoriser, &row, (self.first_here(), start + self.first_here() * bytes), 1);
                let masked = || result.set(as_read(edge.load(self.vectoriser, 0)));
                b.branch(self.has_vector(b.boolean(true)) & edge.is_readable, masked, otherwise)
            };
            let has_edges = fits.as_const().is_none() && !self.vectoriser.is_one_vector;
            let outside = || if has_edges { at_edge() } else { otherwise() };
            let rest = || b.branch(has_vector(b.boolean(true)), strided, outside);
            b.branch(self.is_whole(stride.eq(bytes) & is_covered & is_near) & fits, whole, rest);
        }
        Some(result.get())
    }

    /// Stores the elements of a map whose axis `dim` is the lane.
    pub fn store(&self, value: ValueId, dim: usize) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let ((axes, body), output) = (lowering.map(value), lowering.tensor(value));
        let widened = self.value(body).map(|value| lowering.settled(body, value));
        let row = output.element(&self.row_index(axes));
        let stride = output.strides[dim];
        let each = |address: &dyn Fn(i64) -> Val<'b>| {
            for lane in 0..self.registers.width() {
                b.store(output.dtype, address(lane), 0, self.registers.lane(&widened, lane));
            }
        };
        let strided = || each(&|lane| (row + self.first_here() * stride) + stride * lane);
        let lane_by_lane =
            || b.branch(self.has_vector(b.boolean(true)), strided, || each(&|lane| row + self.position(lane) * stride));
        let has_vector_store = match output.dtype {
            DType::Bool => self.registers.prim == Prim::F32,
            _ => lowering.prim_of(body) == self.registers.prim,
        };
        let bytes = output.dtype.bytes() as i64;
        let whole = || match has_vector_store {
            true => b.store(output.dtype, row + self.first * bytes, 0, self.registers.vector(&widened)),
            false => (0..self.registers.width()).for_each(|lane| {
                b.store(output.dtype, row + self.first * bytes, lane * bytes, self.registers.lane(&widened, lane))
            }),
        };
        // Before a later axis, the lane's elements seldom adjoin.
        if dim + 1 == axes.len() {
            b.branch(self.is_whole(stride.eq(bytes)), whole, lane_by_lane);
        } else if let Some(record) = record_bytes(lowering, value, dim) {
            let in_records = || each(&|lane| (row + self.first * record) + record * lane);
            b.branch(self.is_whole(stride.eq(record)), in_records, lane_by_lane);
        } else {
            lane_by_lane();
        }
    }
}
