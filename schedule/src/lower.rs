//! Turns scalar expressions into loop-nest code, for whichever schedule has bound their axes.
//!
//! All memory safety of reads is here: an index is tested unless it is an axis with the tensor's own size, and a
//! schedule binds an axis only to positions in its range.

use std::cell::RefCell;
use std::collections::HashMap;

use super::divide::divide_signed;
use super::reduce::Accumulator;
use super::siblings::Expected;
use super::{Target, Unit};
use crate::loops::{Builder, Input, IntoVal, Val, Var};
use gatherfuse_ir::passes::limits::SampleLimit;
use gatherfuse_ir::passes::unroll::{MAX_COPIES, MAX_UNROLLED};
use gatherfuse_ir::{
    BinaryOp, DType, Definition, Element, Expr, ExprId, Graph, Op, Prim, Reduction, Scalar, Type, ValueId, ValueKind,
};

pub(crate) struct Lowering<'b> {
    pub b: &'b Builder,
    pub graph: &'b Graph,
    target: Target,
    pub dtypes: &'b [DType],
    max_extent: ExprId,
    limits: &'b [SampleLimit],
    axes: RefCell<HashMap<ExprId, Val<'b>>>,
    /// By expression and the variables that its free axes had.
    done: RefCell<HashMap<(ExprId, Vec<Var>), Val<'b>>>,
    pub expected: Expected,
    copies: std::cell::Cell<i64>,
}

/// A tensor in memory. One from a list keeps the list's axis, with a stride of 0.
#[derive(Clone)]
pub(crate) struct Tensor<'b> {
    pub dtype: DType,
    pub address: Val<'b>,
    pub sizes: Vec<Val<'b>>,
    /// In bytes.
    pub strides: Vec<Val<'b>>,
}

impl<'b> Tensor<'b> {
    pub fn element(&self, index: &[Val<'b>]) -> Val<'b> {
        index.iter().zip(&self.strides).fold(self.address, |address, (&index, &stride)| address + index * stride)
    }
}

/// A tensor whose indices are plain axes.
#[derive(Clone)]
pub(crate) struct Strided<'b> {
    pub dtype: DType,
    pub address: Val<'b>,
    strides: Vec<(ExprId, Val<'b>)>,
}

impl<'b> Strided<'b> {
    /// The bytes that one step along `axis` moves: none, if it is no index.
    pub fn stride(&self, axis: Option<ExprId>) -> Val<'b> {
        let moved = self.strides.iter().filter(|&&(index, _)| Some(index) == axis);
        moved.fold(0.like(self.address), |sum, &(_, stride)| sum + stride)
    }
}

impl<'b> Lowering<'b> {
    pub fn new(b: &'b Builder, &Unit { target, ref graph, max_extent, ref dtypes, ref limits, .. }: &'b Unit) -> Self {
        let (axes, done, expected) = Default::default();
        Lowering { b, graph, target, dtypes, max_extent, limits, axes, done, expected, copies: 1.into() }
    }

    pub fn prim(&self, ty: Type) -> Prim {
        ty.resolve(self.dtypes)
    }

    pub fn prim_of(&self, id: ExprId) -> Prim {
        self.prim(self.graph.exprs[id].ty)
    }

    /// The shape of a value; for a list, one that holds each of its tensors.
    pub fn sizes(&self, id: ValueId) -> Vec<Val<'b>> {
        self.graph[id].shape.iter().map(|&size| self.value(size).max(0)).collect()
    }

    pub fn is_list(&self, id: ValueId) -> bool {
        self.graph[id].kind == ValueKind::List
    }

    pub fn dtype(&self, id: ValueId) -> DType {
        self.stored_as(self.graph[id].element)
    }

    pub fn stored_as(&self, element: Element) -> DType {
        element.resolve(self.dtypes)
    }

    /// The tensor that `index`, or a start of it, falls in. Outside a list, which is never empty, that is its first.
    pub fn tensor_at(&self, id: ValueId, index: &[Val<'b>]) -> Tensor<'b> {
        if !self.is_list(id) {
            return self.tensor(id);
        }
        let (b, value, mut sizes) = (self.b, &self.graph[id], self.sizes(id));
        let entry = index[0].within(0, sizes[0]).select(index[0], 0);
        let read = |address| b.read(DType::I64, address, b.boolean(true)).named(&value.name);
        for (size, &declared) in sizes.iter_mut().zip(&value.shape) {
            if let Some(table) = self.graph.size_table(declared) {
                *size = read(self.tensor(table).element(&[entry]));
            }
        }
        let rank = sizes.len() as i64;
        let row = b.input(Input::Address(id), Prim::I64) + entry * (8 * rank);
        let strides = [b.int(0)].into_iter().chain((1..rank).map(|dim| read(row + 8 * dim))).collect();
        Tensor { dtype: self.dtype(id), address: read(row), sizes, strides }
    }

    pub fn tensor(&self, id: ValueId) -> Tensor<'b> {
        let value = &self.graph[id];
        assert!(!self.is_list(id), "`{}` is a list", value.name);
        let input = |input| self.b.input(input, Prim::I64).named(&value.name);
        Tensor {
            dtype: self.dtype(id),
            address: input(Input::Address(id)),
            sizes: self.sizes(id),
            strides: (0..value.shape.len()).map(|dim| input(Input::Stride(id, dim))).collect(),
        }
    }

    pub fn strided(&self, id: ValueId, axes: &[ExprId]) -> Strided<'b> {
        let Tensor { dtype, address, strides, .. } = self.tensor(id);
        Strided { dtype, address, strides: axes.iter().copied().zip(strides).collect() }
    }

    /// The axes that the maps of one launch are shared out by, and their sizes. Fields are not among them.
    pub fn shared_axes(&self, values: &[ValueId]) -> (&'b [ExprId], Vec<Val<'b>>) {
        let (first, _) = self.map(values[0]);
        let (mut common, mut outer) = (first.len(), 0);
        for (axes, body) in values.iter().map(|&value| self.map(value)) {
            common = common.min(first.iter().zip(axes).take_while(|(a, b)| a == b).count());
            outer = outer.max(self.graph.exprs.without_fields(axes, body).len());
        }
        let count = common.min(outer);
        (&first[..count], self.sizes(values[0])[..count].to_vec())
    }

    /// The axes of one of a launch's maps that are not shared.
    pub fn fields(&self, values: &[ValueId], value: ValueId) -> &'b [ExprId] {
        &self.map(value).0[self.shared_axes(values).0.len()..]
    }

    /// Stores the elements of each of a launch's maps, at the current positions of the shared axes.
    pub fn store_maps(&self, values: &[ValueId]) {
        for &value in values {
            let ((axes, body), output) = (self.map(value), self.tensor(value));
            self.for_axes(self.fields(values, value), &|| {
                self.b.store(output.dtype, output.element(&self.values(axes)), 0, self.settled(body, self.value(body)))
            });
        }
    }

    /// What a map stores for a `value` of its `body`.
    pub fn settled(&self, body: ExprId, value: Val<'b>) -> Val<'b> {
        if self.has_one_nan(body) { value.with_one_nan() } else { value }
    }

    /// Where two NaNs meet, a CPU gives the first, and the loops and routines that a call chooses among take operands in
    /// either order. So a map with a long sum stores only one NaN, and so does one with an interpolation.
    pub fn has_one_nan(&self, body: ExprId) -> bool {
        let exprs = &self.graph.exprs;
        let accumulates =
            |id: ExprId| exprs.is_loop(id) && matches!(exprs[id].op, Op::Reduce(Reduction::Sum | Reduction::Product));
        let is_sample = |id: ExprId| matches!(exprs[id].op, Op::Read(_)) && self.is_sampled(&exprs[id].args);
        self.target == Target::Cpu && exprs[body].ty.is_float() && {
            let floats = Vec::from_iter(exprs.reachable([body]).into_iter().filter(|&id| exprs[id].ty.is_float()));
            floats.iter().any(|&id| accumulates(id)) || floats.iter().filter(|&&id| is_sample(id)).nth(1).is_some()
        }
    }

    /// Whether `index` is made from a float.
    pub fn is_sampled(&self, index: &[ExprId]) -> bool {
        let exprs = &self.graph.exprs;
        let is_rounded = |part: ExprId| exprs[part].op == Op::Cast && exprs[exprs[part].args[0]].ty.is_float();
        exprs.reachable(index.to_vec()).into_iter().any(is_rounded)
    }

    /// The axes and the body of a map.
    pub fn map(&self, value: ValueId) -> (&'b [ExprId], ExprId) {
        match &self.graph[value].definition {
            Definition::Map { axes, body } => (axes, *body),
            _ => unreachable!("`{}` is not a map", self.graph[value].name),
        }
    }

    /// What joins the terms that a scatter has for one element.
    pub fn joiner(&self, value: ValueId) -> Reduction {
        self.graph[value].definition.scattered().expect("it is a scatter").1
    }

    /// The name of the launch that computes `values`.
    pub fn name(&self, values: &[ValueId]) -> String {
        values.iter().map(|&value| self.graph[value].name.as_str()).collect::<Vec<_>>().join("_")
    }

    /// Puts `axis` at `position`, which must be in its range wherever the current block runs.
    pub fn bind(&self, axis: ExprId, position: Val<'b>) {
        self.bind_as_defined(axis, self.b.hoisting_barrier(position));
    }

    /// The same, for a position that is in range wherever it is defined. Work on it may leave the current block.
    pub fn bind_as_defined(&self, axis: ExprId, position: Val<'b>) {
        self.axes.borrow_mut().insert(axis, position.named(self.graph.exprs.axis_name(axis)));
    }

    /// Runs `body`, then puts every axis back where it was.
    pub fn scoped<R>(&self, body: impl FnOnce() -> R) -> R {
        let outer = self.axes.borrow().clone();
        let result = body();
        self.axes.replace(outer);
        result
    }

    pub fn values(&self, ids: &[ExprId]) -> Vec<Val<'b>> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    /// The number of steps along `axis`: none, if it is past a limit.
    pub fn extent(&self, axis: ExprId) -> Val<'b> {
        let extent = self.graph.exprs.extent(axis);
        let steps = self.value(extent).max(0);
        if !self.graph.is_capped(extent) {
            return steps;
        }
        let is_bound = |axis| self.axes.borrow().get(axis).is_some_and(|&position| self.b.is_visible(position));
        let applies = |limit: &&SampleLimit| {
            let is_ragged = !self.graph.exprs.is_uniform(extent);
            // An extent may be computed by a loop over another of the limit's own extents.
            let is_circular = || {
                self.graph.exprs.reachable([limit.holds]).into_iter().any(|id| {
                    matches!(self.graph.exprs[id].op, Op::Reduce(_))
                        && self.graph.exprs.extent(self.graph.exprs[id].args[0]) == extent
                })
            };
            is_ragged
                && limit.extents.contains(&extent)
                && self.graph.exprs.free_axes(limit.holds).iter().all(is_bound)
                && !is_circular()
        };
        let limits = self.limits.iter().filter(applies).map(|limit| self.value(limit.holds));
        (steps.le(self.value(self.max_extent)) & self.b.all(limits)).select(steps, 0)
    }

    /// Runs `body` at every point of `axes`, in row-major order.
    pub fn for_axes(&self, axes: &[ExprId], body: &dyn Fn()) {
        match axes {
            [] => body(),
            [axis, inner @ ..] => self.for_together(&[*axis], self.extent(*axis), &|| self.for_axes(inner, body), None),
        }
    }

    /// One loop that moves several axes of the same extent. It may run `end_block` between [blocks](Reduction::BLOCK).
    fn for_together(&self, axes: &[ExprId], extent: Val<'b>, body: &dyn Fn(), end_block: Option<&dyn Fn()>) {
        let visit = |position: Val<'b>| {
            self.axes.borrow_mut().extend(axes.iter().map(|&axis| (axis, position)));
            body();
        };
        let step = |position: Val<'b>| visit(position.named(self.graph.exprs.axis_name(axes[0])));
        let copies = self.copies.get();
        self.scoped(|| match extent.as_const().map(Scalar::to_i64) {
            Some(steps) if steps <= MAX_UNROLLED && steps * copies <= MAX_COPIES => {
                self.copies.set(copies * steps);
                (0..steps).for_each(|position| visit(self.b.int(position)));
                self.copies.set(copies);
            }
            _ if let Some(end_block) = end_block => {
                let block = |range| self.b.for_block(range, 1, step);
                self.b.in_blocks(self.b.int(0)..extent, Reduction::BLOCK, block, end_block)
            }
            _ => self.b.repeat(extent, step),
        });
    }

    fn positions(&self, id: ExprId) -> Vec<Val<'b>> {
        let axes = self.axes.borrow();
        self.graph.exprs.free_axes(id).iter().map(|axis| axes[axis]).collect()
    }

    fn key(&self, id: ExprId) -> (ExprId, Vec<Var>) {
        (id, self.positions(id).iter().map(|position| position.var).collect())
    }

    pub fn known(&self, id: ExprId) -> Option<Val<'b>> {
        self.done.borrow().get(&self.key(id)).copied().filter(|&value| self.b.is_visible(value))
    }

    /// Declares that, at the current positions, `id` has been computed as `value`.
    pub fn provide(&self, id: ExprId, value: Val<'b>) {
        self.done.borrow_mut().insert(self.key(id), value);
    }

    pub fn value(&self, id: ExprId) -> Val<'b> {
        let (b, exprs) = (self.b, &self.graph.exprs);
        if exprs.is_axis(id) {
            return self.axes.borrow()[&id];
        }
        if let Some(value) = self.known(id) {
            return value;
        }
        let Expr { op, args, ty } = &exprs[id];
        let prim = self.prim(*ty);
        let value = match *op {
            Op::Const(_) => b.constant(exprs.as_const(id).expect("a constant").cast(prim)),
            Op::Symbol(symbol) => {
                b.input(Input::Symbol(symbol), prim).named(&self.graph.signature.symbols[symbol].name)
            }
            Op::Axis(_) => unreachable!("an axis is bound"),
            Op::Chunk(_) => (self.value(args[0]) - self.chunk_start(id)).min(self.value(args[1])),
            Op::ChunkStart => self.chunk_start(args[0]),
            Op::Unary(op) => self.value(args[0]).unary(op),
            Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem)) if self.multiplies_to_divide(id) => {
                let (quotient, remainder) = divide_signed(b, self.value(args[0]), self.value(args[1]));
                if op == BinaryOp::Div { quotient } else { remainder }
            }
            Op::Binary(op) => self.value(args[0]).binary(op, self.value(args[1])),
            Op::Select => self.value(args[0]).select(self.value(args[1]), self.value(args[2])),
            Op::Cast | Op::Detach => self.value(args[0]).cast(prim),
            Op::Narrow(element) => self.value(args[0]).narrowed(self.stored_as(element)),
            Op::Read(value) => {
                let index = self.values(args);
                let tensor = self.tensor_at(value, &index);
                b.read(tensor.dtype, tensor.element(&index), self.in_range(value, args)).cast(prim)
            }
            Op::Reduce(_) => b.hoisted(&self.positions(id), || self.reduce(id)),
        };
        self.provide(id, value);
        value
    }

    /// Whether `id` would divide integers by one that the host has. A CPU's back end multiplies for a constant by itself.
    fn multiplies_to_divide(&self, id: ExprId) -> bool {
        let (exprs, Expr { args, ty, .. }) = (&self.graph.exprs, &self.graph.exprs[id]);
        let is_left = self.target == Target::Cpu && exprs.as_const(args[1]).is_some();
        !is_left && *ty == Type::Int && exprs.is_uniform(args[1]) && !exprs.is_uniform(args[0])
    }

    fn chunk_start(&self, chunk: ExprId) -> Val<'b> {
        self.b.input(Input::Chunk, Prim::I64) * self.value(self.graph.exprs[chunk].args[1])
    }

    pub fn in_range(&self, value: ValueId, index: &[ExprId]) -> Val<'b> {
        let tensor = self.tensor_at(value, &self.values(index));
        self.b.all(index.iter().enumerate().map(|(dim, &index)| self.dim_in_range(value, &tensor, dim, index)))
    }

    pub fn is_always_in_range(&self, value: ValueId, dim: usize, index: ExprId) -> bool {
        let size = self.graph[value].shape[dim];
        self.graph.size_table(size).is_none() && self.graph.exprs.is_within(index, size)
    }

    /// `tensor` is the one of `value` that the index falls in.
    pub fn dim_in_range(&self, value: ValueId, tensor: &Tensor<'b>, dim: usize, index: ExprId) -> Val<'b> {
        match self.is_always_in_range(value, dim, index) {
            true => self.b.boolean(true),
            false => self.value(index).within(0, tensor.sizes[dim]),
        }
    }

    /// Computes the reduction `id`, and in the same loop each sibling: one over the same range, at the same depth.
    fn reduce(&self, id: ExprId) -> Val<'b> {
        let exprs = &self.graph.exprs;
        let siblings = self.pending_siblings(id);
        let accumulators: Vec<_> = siblings.iter().map(|&id| Accumulator::new(self, id)).collect();
        let axes: Vec<_> = siblings.iter().map(|&id| exprs[id].args[0]).collect();
        let add = || {
            for (&id, accumulator) in siblings.iter().zip(&accumulators) {
                accumulator.add(self.value(exprs[id].args[1]), self.value(axes[0]));
            }
        };
        let end_block = || accumulators.iter().for_each(Accumulator::end_block);
        let has_blocks = accumulators.iter().any(Accumulator::has_blocks);
        self.in_loop_of(&siblings, || {
            self.for_together(&axes, self.steps(&siblings, None), &add, has_blocks.then_some(&end_block))
        });
        for (&id, accumulator) in siblings.iter().zip(&accumulators) {
            self.provide(id, accumulator.result());
        }
        self.value(id)
    }
}
