//! One step of a sweep: evaluates expressions for a vector's worth of elements, and moves them to and from memory.
//!
//! Whatever has no vector form goes lane by lane through the scalar lowering. Past the end of the lane axis, a lane
//! repeats the last element.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::bundle::{Bundle, Registers};
use super::columns::Column;
use super::gather::adjoining_dim;
use super::stage::Stage;
use crate::loops::{Ty, Val};
use crate::schedule::lower::Lowering;
use crate::{BinaryOp, DType, Expr, ExprId, Op, Prim, UnaryOp, ValueId};

pub(super) struct Slot<'a, 'b> {
    pub stage: &'a Stage<'a, 'b>,
    pub lowering: &'a Lowering<'b>,
    pub registers: Registers<'b>,
    /// The position of the first lane.
    pub first: Val<'b>,
    known: RefCell<HashMap<ExprId, Bundle<'b>>>,
    /// Whether the current block is skipped where no lane needs it.
    is_skippable: Cell<bool>,
    hopes: &'a Hopes<'b>,
}

/// The conditions, the same for a whole sweep, under which its accesses are plain vector ones.
pub(super) enum Hopes<'b> {
    /// The general loop tests them at each step, and notes them.
    Tested(RefCell<Vec<Val<'b>>>),
    /// The fast loop runs only where these hold, and only on whole vectors.
    Granted(Vec<Val<'b>>),
}

/// Columns.
impl<'a, 'b> Slot<'a, 'b> {
    pub fn new(stage: &'a Stage<'a, 'b>, first: Val<'b>, hopes: &'a Hopes<'b>) -> Self {
        let (known, is_skippable) = Default::default();
        Slot { stage, lowering: stage.lowering, registers: stage.registers, first, known, is_skippable, hopes }
    }

    /// `test`, or true in a loop that runs only where `hope` holds.
    pub fn usually(&self, hope: Val<'b>, test: Val<'b>) -> Val<'b> {
        match self.hopes {
            Hopes::Granted(granted) if granted.iter().any(|other| other.var == hope.var) => {
                return self.lowering.b.boolean(true);
            }
            Hopes::Tested(hopes) if hope.as_const().is_none() => hopes.borrow_mut().push(hope),
            _ => {}
        }
        test
    }

    /// Declares that `id` has been computed.
    pub fn provide(&self, id: ExprId, bundle: Bundle<'b>) {
        self.known.borrow_mut().insert(id, bundle);
    }

    fn address(&self, column: Column) -> Val<'b> {
        self.stage.address(column, self.first_here())
    }

    /// In a loop, work on this stays in the current block, and so off the paths that do not need it.
    pub fn first_here(&self) -> Val<'b> {
        if self.stage.is_one_vector { self.first } else { self.lowering.b.pinned(self.first) }
    }

    pub fn load_vector(&self, column: Column, ty: Ty) -> Val<'b> {
        self.lowering.b.load_as(ty, ty.prim.dtype(), self.address(column), column.offset)
    }

    pub fn save_vector(&self, column: Column, vector: Val<'b>) {
        self.lowering.b.store(vector.ty().prim.dtype(), self.address(column), column.offset, vector);
    }

    pub fn load(&self, column: Column) -> Bundle<'b> {
        match self.registers.ty(column.prim) {
            Some(ty) => Bundle::Vector(self.load_vector(column, ty)),
            None => self.load_each(column),
        }
    }

    pub fn load_each(&self, column: Column) -> Bundle<'b> {
        let first = self.first_here();
        self.registers.each(|lane| self.stage.element(column, first, lane))
    }

    pub fn save(&self, column: Column, bundle: &Bundle<'b>) {
        if self.registers.ty(column.prim).is_some() {
            return self.save_vector(column, self.registers.vector(bundle));
        }
        let (b, address) = (self.lowering.b, self.address(column));
        for lane in 0..self.registers.width() {
            b.store(
                column.prim.dtype(),
                address,
                column.offset + lane * column.bytes,
                self.registers.lane(bundle, lane),
            );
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
impl<'b> Slot<'_, 'b> {
    fn position(&self, lane: i64) -> Val<'b> {
        (self.first_here() + lane).min(self.stage.tile.end - 1)
    }

    pub fn vector(&self, id: ExprId) -> Val<'b> {
        self.registers.vector(&self.value(id))
    }

    pub fn value(&self, id: ExprId) -> Bundle<'b> {
        if !self.stage.varies(id) {
            return Bundle::Same(self.lowering.value(id));
        }
        if let Some(known) = self.known.borrow().get(&id) {
            return known.clone();
        }
        let bundle = match self.stage.column_of(id) {
            Some(column) => self.load(column),
            None if id == self.stage.lane => self.registers.each(|lane| self.position(lane)),
            None if let Some(offsets) = self.stage.offsets_of(id) => self.gathered(id, offsets),
            None => self.in_one_register(id).map_or_else(|| self.lane_by_lane(id), Bundle::Vector),
        };
        self.known.borrow_mut().insert(id, bundle.clone());
        bundle
    }

    fn lane_by_lane(&self, id: ExprId) -> Bundle<'b> {
        Bundle::Each(self.for_each_lane(&self.lowering.graph.exprs[id].args, || self.lowering.value(id)))
    }

    /// Runs `scalar` for each lane, with the scalar lowering knowing that lane's `operands`.
    pub fn for_each_lane<R>(&self, operands: &[ExprId], scalar: impl Fn() -> R) -> Vec<R> {
        let lowering = self.lowering;
        let varying = operands.iter().filter(|&&arg| self.stage.varies(arg) && arg != self.stage.lane);
        let operands: Vec<_> = varying.map(|&arg| (arg, self.value(arg))).collect();
        Vec::from_iter((0..self.registers.width()).map(|lane| {
            lowering.bind(self.stage.lane, self.position(lane));
            operands.iter().for_each(|(arg, bundle)| lowering.provide(*arg, self.registers.lane(bundle, lane)));
            scalar()
        }))
    }

    fn in_one_register(&self, id: ExprId) -> Option<Val<'b>> {
        let (lowering, Expr { op, args, .. }) = (self.lowering, &self.lowering.graph.exprs[id]);
        self.registers.ty(lowering.prim_of(id))?;
        let is_native = |id| lowering.prim_of(id) == self.registers.prim;
        let has_mask = || args.iter().any(|&arg| matches!(self.value(arg), Bundle::Vector(_)));
        Some(match (*op, args.as_slice()) {
            (Op::Read(value), index) if is_native(id) => return self.read_along_lane(id, value, index),
            (Op::Unary(UnaryOp::Not) | Op::Binary(BinaryOp::And | BinaryOp::Or), _) if !has_mask() => return None,
            (Op::Unary(op), &[x]) if !op.is_series() => self.vector(x).unary(op),
            (Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)), &[a, b]) => match (self.value(a), self.value(b)) {
                (Bundle::Same(scalar), other) | (other, Bundle::Same(scalar)) => {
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
        let (mask, is_zero, otherwise) = (self.vector(condition), exprs.is_zero(otherwise), self.vector(otherwise));
        let blend = |taken: Val<'b>| if is_zero { taken.masked(mask) } else { mask.select(taken, otherwise) };
        let is_new_read = |id| matches!(exprs[id].op, Op::Read(_)) && !self.known.borrow().contains_key(&id);
        if self.is_skippable.get() || self.stage.find(&[taken], is_new_read).is_empty() {
            return blend(self.vector(taken));
        }
        let result = b.cell(otherwise);
        self.is_skippable.set(true);
        self.apart(|| match self.value(condition) {
            Bundle::Same(holds) => b.when(holds, || result.set(self.vector(taken))),
            _ => b.when(mask.any(), || result.set(blend(self.vector(taken)))),
        });
        self.is_skippable.set(false);
        result.get()
    }
}

/// Tensors.
impl<'b> Slot<'_, 'b> {
    /// The index of the elements, where the lane is 0. Each part is the lane plus an offset, or does not vary.
    fn row_index(&self, index: &[ExprId]) -> Vec<Val<'b>> {
        let position = |&id: &ExprId| match self.stage.exprs[id].op {
            _ if !self.stage.varies(id) => self.lowering.value(id),
            Op::Binary(op) => {
                let operands = self.row_index(&self.stage.exprs[id].args);
                operands[0].binary(op, operands[1])
            }
            _ => self.lowering.b.int(0),
        };
        index.iter().map(position).collect()
    }

    /// Whether the tile's elements `adjoin`, and a whole vector of them is left.
    pub fn is_whole(&self, adjoin: Val<'b>) -> Val<'b> {
        self.usually(adjoin, self.has_vector(adjoin))
    }

    fn has_vector(&self, holds: Val<'b>) -> Val<'b> {
        self.first.le(holds.select(self.stage.tile.end - self.registers.width(), -1))
    }

    /// The read `id`, if just one index varies, and steps with the lane. A row that is out of range reads the zeros
    /// among the columns.
    fn read_along_lane(&self, id: ExprId, value: ValueId, index: &[ExprId]) -> Option<Val<'b>> {
        let (lowering, b, lane) = (self.lowering, self.lowering.b, self.stage.lane);
        let dim = adjoining_dim(self.stage.exprs, id, lane)?;
        let others = || index.iter().enumerate().filter(|&(other, _)| other != dim);
        if Prim::loaded_from(lowering.dtype(value)) != self.registers.prim || (lowering.is_list(value) && dim == 0) {
            return None;
        }
        let row = self.row_index(index);
        let tensor = lowering.tensor_at(value, &row);
        let inside = b.all(others().map(|(other, &index)| lowering.dim_in_range(value, &tensor, other, index)));
        let (bytes, stride) = (tensor.dtype.bytes() as i64, tensor.strides[dim]);
        let start = inside.select(tensor.element(&row), self.stage.columns.address - self.stage.tile.start * bytes);
        let (step, tile, size) = (inside.select(stride, bytes), &self.stage.tile, tensor.sizes[dim]);
        let covers = |first: Val<'b>, length: Val<'b>| match index[dim] == lane {
            true => tile.end.le(size),
            false => (first + row[dim]).within(0, size - length + 1),
        };
        let is_covered = covers(tile.start, tile.end - tile.start);
        let has_vector = |holds: Val<'b>| self.has_vector(holds & covers(self.first, b.int(self.registers.width())));
        let apart = |offset: &dyn Fn(i64) -> Val<'b>, from: Val<'b>| {
            self.registers.vector(&self.registers.each(|lane| b.load(tensor.dtype, from + offset(lane), 0)))
        };
        if self.stage.is_one_vector && lowering.is_always_in_range(value, dim, index[dim]) {
            return Some(apart(&|lane| self.position(lane) * step, start));
        }
        let result = b.cell(b.zero(self.registers.floats()));
        let whole = || result.set(b.load_as(self.registers.floats(), tensor.dtype, start + self.first * bytes, 0));
        let strided = || result.set(apart(&|lane| step * lane, start + self.first_here() * step));
        let otherwise = || self.apart(|| result.set(self.registers.vector(&self.lane_by_lane(id))));
        // Before a later axis, the lane's elements seldom adjoin.
        if dim + 1 < index.len() && !self.stage.is_one_vector {
            let is_whole = self.usually(is_covered, has_vector(b.boolean(true)));
            b.branch(is_whole, || b.branch(stride.eq(bytes), whole, strided), otherwise);
        } else {
            let rest = || b.branch(has_vector(b.boolean(true)), strided, otherwise);
            b.branch(self.usually(stride.eq(bytes) & is_covered, has_vector(stride.eq(bytes))), whole, rest);
        }
        Some(result.get())
    }

    /// Stores the elements of a map whose axis `dim` is the lane.
    pub fn store(&self, value: ValueId, dim: usize) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let ((axes, body), output) = (lowering.map(value), lowering.tensor(value));
        let (bundle, row) = (self.value(body), output.element(&self.row_index(axes)));
        let stride = output.strides[dim];
        let each = |address: &dyn Fn(i64) -> Val<'b>| {
            for lane in 0..self.registers.width() {
                b.store(output.dtype, address(lane), 0, self.registers.lane(&bundle, lane));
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
            true => b.store(output.dtype, row + self.first * bytes, 0, self.registers.vector(&bundle)),
            false => (0..self.registers.width()).for_each(|lane| {
                b.store(output.dtype, row + self.first * bytes, lane * bytes, self.registers.lane(&bundle, lane))
            }),
        };
        // Before a later axis, the lane's elements seldom adjoin.
        if dim + 1 == axes.len() {
            b.branch(self.is_whole(stride.eq(bytes)), whole, lane_by_lane);
        } else {
            lane_by_lane();
        }
    }
}
