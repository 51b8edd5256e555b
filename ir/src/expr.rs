//! Scalar expressions, shared by structure: two expressions are equal exactly when their ids are.
//!
//! An axis is itself an expression, whose operand is its extent. So `i in 0..rows[k]` depends on `k` like any other
//! expression, and an index is known to be in range when it is an axis whose extent is the tensor's size.
//! Every node records the axes it depends on; hoisting, fusion and the schedules all read that set.

use std::collections::{BTreeSet, HashMap};
use std::ops::Index;

use serde::{Deserialize, Serialize};

use crate::{BinaryOp, Element, Scalar, SymbolId, Type, UnaryOp, ValueId};

/// Operands have smaller ids than their users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExprId(u32);

impl ExprId {
    /// Its place in a table of all expressions.
    pub(crate) fn place(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    /// The first position of the maximum, where NaN is greatest; -1 over an empty range.
    ArgMax,
    ArgMin,
    Any,
}

impl Reduction {
    /// A float sum adds its terms in order, and between blocks of so many moves what it can to a separate total.
    /// What rounding leaves behind starts the next block, so a sum of any length is as accurate as one block.
    pub const BLOCK: i64 = 128;

    /// Whether the result is where the best term is.
    pub fn is_search(self) -> bool {
        matches!(self, Reduction::ArgMax | Reduction::ArgMin)
    }

    /// The search for the term that this gives, if it gives one.
    pub fn search(self) -> Option<Reduction> {
        match self {
            Reduction::Max => Some(Reduction::ArgMax),
            Reduction::Min => Some(Reduction::ArgMin),
            _ => None,
        }
    }

    /// What joins two results, unless this is a search.
    pub fn operator(self) -> Option<BinaryOp> {
        match self {
            Reduction::Sum => Some(BinaryOp::Add),
            Reduction::Product => Some(BinaryOp::Mul),
            Reduction::Max => Some(BinaryOp::Max),
            Reduction::Min => Some(BinaryOp::Min),
            Reduction::Any => Some(BinaryOp::Or),
            Reduction::ArgMax | Reduction::ArgMin => None,
        }
    }

    /// The term that changes nothing, to be cast to the terms' type.
    pub fn identity(self) -> f64 {
        match self {
            Reduction::Sum | Reduction::Any => 0.0,
            Reduction::Product => 1.0,
            Reduction::Max | Reduction::ArgMax => f64::NEG_INFINITY,
            Reduction::Min | Reduction::ArgMin => f64::INFINITY,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    /// The bits of an `i64` or, for every float type, of an `f64`.
    Const(u64),
    Symbol(SymbolId),
    /// A loop variable, by its place in the table of names. Operand: its extent.
    Axis(usize),
    /// The length of the current [chunk](crate::passes::chunks) of the region with this number. Operands: the size that
    /// is cut up, and the length of every chunk but the last. Outside a launch, the first chunk is the current one.
    Chunk(usize),
    /// Where a chunk starts. Operand: its length.
    ChunkStart,
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// Operands: the condition and the two alternatives.
    Select,
    Cast,
    /// Its operand, rounded as a tensor of these floats would hold it.
    Narrow(Element),
    /// Its operand, hidden from autodiff.
    Detach,
    /// Operands: one index an axis. Out of range, nothing is read and the result is zero.
    Read(ValueId),
    /// Operands: the axis, which it binds, and the body.
    Reduce(Reduction),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<ExprId>,
    pub ty: Type,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Encoded", into = "Encoded")]
pub struct Exprs {
    nodes: Vec<Expr>,
    axis_names: Vec<String>,
    free_axes: Vec<Vec<ExprId>>,
    uniform: Vec<bool>,
    ids: HashMap<Expr, ExprId>,
}

#[derive(Serialize, Deserialize)]
struct Encoded(Vec<Expr>, Vec<String>);

impl From<Exprs> for Encoded {
    fn from(exprs: Exprs) -> Self {
        Encoded(exprs.nodes, exprs.axis_names)
    }
}

impl From<Encoded> for Exprs {
    fn from(Encoded(nodes, axis_names): Encoded) -> Self {
        let mut exprs = Exprs { axis_names, ..Exprs::default() };
        for node in nodes {
            exprs.intern(node);
        }
        exprs
    }
}

impl Index<ExprId> for Exprs {
    type Output = Expr;

    fn index(&self, id: ExprId) -> &Expr {
        &self.nodes[id.0 as usize]
    }
}

/// Questions.
impl Exprs {
    /// The most positions of a [short](Self::is_short) axis.
    pub const MAX_SHORT: i64 = 4;

    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// The unbound axes that `id` depends on, directly or through their extents. An axis comes after those it needs.
    pub fn free_axes(&self, id: ExprId) -> &[ExprId] {
        &self.free_axes[id.0 as usize]
    }

    pub fn depends_on(&self, id: ExprId, axis: ExprId) -> bool {
        self.free_axes(id).contains(&axis)
    }

    /// Whether the value is known before a launch: it involves no axis and no tensor.
    pub fn is_uniform(&self, id: ExprId) -> bool {
        self.uniform[id.0 as usize]
    }

    pub fn is_axis(&self, id: ExprId) -> bool {
        matches!(self[id].op, Op::Axis(_))
    }

    pub fn extent(&self, axis: ExprId) -> ExprId {
        debug_assert!(self.is_axis(axis));
        self[axis].args[0]
    }

    pub fn axis_name(&self, axis: ExprId) -> &str {
        match self[axis].op {
            Op::Axis(name) => &self.axis_names[name],
            op => unreachable!("{op:?} is not an axis"),
        }
    }

    /// The value of a constant, with floats as `f64`.
    pub fn as_const(&self, id: ExprId) -> Option<Scalar> {
        let Op::Const(bits) = self[id].op else { return None };
        Some(match self[id].ty {
            Type::Bool => Scalar::Bool(bits != 0),
            Type::Int => Scalar::I64(bits as i64),
            _ => Scalar::F64(f64::from_bits(bits)),
        })
    }

    /// The kind, the axis and the body of a reduction.
    pub fn as_reduction(&self, id: ExprId) -> Option<(Reduction, ExprId, ExprId)> {
        let Expr { op: Op::Reduce(reduction), args, .. } = &self[id] else { return None };
        Some((*reduction, args[0], args[1]))
    }

    pub fn is_zero(&self, id: ExprId) -> bool {
        self[id].op == Op::Const(0)
    }

    /// The two branches of a choice that is made before the launch; or else `id` itself.
    pub fn alternatives<'a>(&'a self, id: &'a ExprId) -> &'a [ExprId] {
        match &self[*id] {
            Expr { op: Op::Select, args, .. } if self.is_uniform(args[0]) => &args[1..],
            _ => std::slice::from_ref(id),
        }
    }

    /// Whether `index` is in `0..size` whatever the data.
    pub fn is_within(&self, index: ExprId, size: ExprId) -> bool {
        let constant = |id| self.as_const(id).map(Scalar::to_i64);
        if self.is_axis(index) {
            let extent = self.extent(index);
            let fits = |&extent: &ExprId| {
                extent == size
                    || self.is_zero(extent)
                    || constant(extent).zip(constant(size)).is_some_and(|(extent, size)| extent <= size)
            };
            extent == size || self.alternatives(&extent).iter().all(fits)
        } else if let (Op::Binary(BinaryOp::Add), &[start, axis]) = (self[index].op, &self[index].args[..]) {
            let is_in_chunk =
                self[start].op == Op::ChunkStart && self.is_axis(axis) && self[axis].args == self[start].args;
            is_in_chunk && self[self.extent(axis)].args[0] == size
        } else {
            constant(index).zip(constant(size)).is_some_and(|(index, size)| (0..size).contains(&index))
        }
    }

    /// Whether an axis has so few positions, such as a box's four numbers, that one thread takes them all.
    pub fn is_short(&self, axis: ExprId) -> bool {
        self.is_short_size(self.extent(axis))
    }

    pub fn is_short_size(&self, size: ExprId) -> bool {
        self.as_const(size).is_some_and(|size| size.to_i64() <= Self::MAX_SHORT)
    }

    /// Whether `id` is a reduction over an axis that is not [short](Self::is_short).
    pub fn is_loop(&self, id: ExprId) -> bool {
        self.as_reduction(id).is_some_and(|(_, axis, _)| !self.is_short(axis))
    }

    /// The axes of a map, less the last if that holds *fields*: it is short, and no reduction depends on it.
    pub fn without_fields<'a>(&self, axes: &'a [ExprId], body: ExprId) -> &'a [ExprId] {
        let is_repeated = |id, field| self.as_reduction(id).is_some() && self.depends_on(id, field);
        match *axes {
            [ref outer @ .., last]
                if self.is_short(last) && !self.reachable([body]).into_iter().any(|id| is_repeated(id, last)) =>
            {
                outer
            }
            _ => axes,
        }
    }

    /// Every expression under `roots`, operands first.
    pub fn reachable(&self, roots: impl IntoIterator<Item = ExprId>) -> BTreeSet<ExprId> {
        let mut seen = BTreeSet::new();
        let mut pending = Vec::from_iter(roots);
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                pending.extend(&self[id].args);
            }
        }
        seen
    }

    /// The longest chain of expressions from `id` down.
    pub fn depth(&self, id: ExprId) -> usize {
        let mut depths = HashMap::new();
        for part in self.reachable([id]) {
            depths.insert(part, 1 + self[part].args.iter().map(|arg| depths[arg]).max().unwrap_or(0));
        }
        depths[&id]
    }

    /// Every expression, operands first.
    pub(crate) fn ids(&self) -> impl Iterator<Item = ExprId> + use<> {
        (0..self.nodes.len() as u32).map(ExprId)
    }

    /// The reductions under `roots` that lie in no other, and in no extent.
    pub fn outermost_reductions(&self, roots: impl IntoIterator<Item = ExprId>) -> BTreeSet<ExprId> {
        let (mut pending, mut found) = (BTreeSet::from_iter(roots), BTreeSet::new());
        while let Some(id) = pending.pop_last() {
            match self[id].op {
                Op::Reduce(_) => _ = found.insert(id),
                Op::Axis(_) => {}
                _ => pending.extend(&self[id].args),
            }
        }
        found
    }

    /// The distinct terms of a conjunction; none for `true`.
    pub fn conjuncts(&self, id: ExprId) -> Vec<ExprId> {
        let (mut terms, mut seen, mut pending) = (vec![], BTreeSet::new(), vec![id]);
        while let Some(id) = pending.pop() {
            match self[id].op {
                _ if !seen.insert(id) => {}
                Op::Binary(BinaryOp::And) => pending.extend(self[id].args.iter().rev()),
                Op::Const(1) => {}
                _ => terms.push(id),
            }
        }
        terms
    }
}

/// Constructors. They fold integers and booleans, and leave float arithmetic as written.
impl Exprs {
    fn intern(&mut self, node: Expr) -> ExprId {
        if let Some(&id) = self.ids.get(&node) {
            return id;
        }
        let id = ExprId(self.nodes.len() as u32);
        let mut free: BTreeSet<ExprId> = node.args.iter().flat_map(|&arg| self.free_axes(arg)).copied().collect();
        match node.op {
            Op::Axis(_) => _ = free.insert(id),
            Op::Reduce(_) => _ = free.remove(&node.args[0]),
            _ => {}
        }
        let varies = matches!(node.op, Op::Axis(_) | Op::Read(_));
        self.uniform.push(!varies && node.args.iter().all(|&arg| self.is_uniform(arg)));
        self.free_axes.push(free.into_iter().collect());
        self.ids.insert(node.clone(), id);
        self.nodes.push(node);
        id
    }

    pub fn make(&mut self, op: Op, args: Vec<ExprId>, ty: Type) -> ExprId {
        let exact = |id: ExprId| self.as_const(id).filter(|value| !value.prim().is_float());
        match (op, args.as_slice()) {
            (Op::Cast, &[x]) if self[x].ty == ty => return x,
            (Op::Select, &[_, a, b]) if a == b => return a,
            _ => {}
        }
        match (op, args.iter().map(|&arg| exact(arg)).collect::<Vec<_>>().as_slice()) {
            // Larger integers would be rounded twice on their way to `f32`.
            (Op::Cast, &[Some(x)]) if x.to_i64().unsigned_abs() < 1 << 53 => self.constant(x, ty),
            (Op::Unary(op), &[Some(x)]) => self.constant(x.unary(op), ty),
            (Op::Binary(op), &[Some(a), Some(b)]) => self.constant(a.binary(op, b), ty),
            (Op::Binary(BinaryOp::And), &[Some(a), None]) => args[usize::from(a.is_true())],
            (Op::Binary(BinaryOp::And), &[None, Some(b)]) => args[usize::from(!b.is_true())],
            (Op::Binary(BinaryOp::Or), &[Some(a), None]) => args[usize::from(!a.is_true())],
            (Op::Binary(BinaryOp::Or), &[None, Some(b)]) => args[usize::from(b.is_true())],
            (Op::Select, &[Some(condition), ..]) => args[if condition.is_true() { 1 } else { 2 }],
            _ => self.intern(Expr { op, args, ty }),
        }
    }

    pub fn constant(&mut self, value: Scalar, ty: Type) -> ExprId {
        let bits = match ty {
            Type::Bool => value.is_true().into(),
            Type::Int => value.to_i64() as u64,
            _ => value.to_f64().to_bits(),
        };
        self.make(Op::Const(bits), vec![], ty)
    }

    pub fn int(&mut self, value: i64) -> ExprId {
        self.constant(Scalar::I64(value), Type::Int)
    }

    pub fn float(&mut self, value: f64, ty: Type) -> ExprId {
        self.constant(Scalar::F64(value), ty)
    }

    pub fn zero(&mut self, ty: Type) -> ExprId {
        self.float(0.0, ty)
    }

    pub fn always(&mut self) -> ExprId {
        self.constant(Scalar::Bool(true), Type::Bool)
    }

    /// A new axis, distinct from every other.
    pub fn new_axis(&mut self, name: impl Into<String>, extent: ExprId) -> ExprId {
        self.axis_names.push(name.into());
        self.make(Op::Axis(self.axis_names.len() - 1), vec![extent], Type::Int)
    }

    pub fn unary(&mut self, op: UnaryOp, x: ExprId) -> ExprId {
        self.make(Op::Unary(op), vec![x], self[x].ty)
    }

    pub fn binary(&mut self, op: BinaryOp, a: ExprId, b: ExprId) -> ExprId {
        self.make(Op::Binary(op), vec![a, b], if op.is_comparison() { Type::Bool } else { self[a].ty })
    }

    pub fn select(&mut self, condition: ExprId, a: ExprId, b: ExprId) -> ExprId {
        self.make(Op::Select, vec![condition, a, b], self[a].ty)
    }

    pub fn cast(&mut self, x: ExprId, ty: Type) -> ExprId {
        self.make(Op::Cast, vec![x], ty)
    }

    pub fn reduce(&mut self, reduction: Reduction, axis: ExprId, body: ExprId) -> ExprId {
        let ty = if reduction.is_search() { Type::Int } else { self[body].ty };
        self.make(Op::Reduce(reduction), vec![axis, body], ty)
    }

    /// `value` where `condition` holds, and zero elsewhere.
    pub fn guarded(&mut self, condition: ExprId, value: ExprId) -> ExprId {
        let zero = self.zero(self[value].ty);
        self.select(condition, value, zero)
    }

    pub fn all(&mut self, conditions: impl IntoIterator<Item = ExprId>) -> ExprId {
        let always = self.always();
        conditions.into_iter().fold(always, |all, condition| self.binary(BinaryOp::And, all, condition))
    }

    /// For operands that are not negative.
    pub fn div_ceil(&mut self, count: ExprId, divisor: ExprId) -> ExprId {
        let one = self.int(1);
        let slack = self.binary(BinaryOp::Sub, divisor, one);
        let rounded = self.binary(BinaryOp::Add, count, slack);
        self.binary(BinaryOp::Div, rounded, divisor)
    }

    /// The product of some sizes as an `f64`, which cannot overflow.
    pub fn volume(&mut self, sizes: impl IntoIterator<Item = ExprId>) -> ExprId {
        let factors = Vec::from_iter(sizes.into_iter().map(|size| self.cast(size, Type::F64)));
        let product = factors.into_iter().reduce(|a, b| self.binary(BinaryOp::Mul, a, b));
        product.unwrap_or_else(|| self.float(1.0, Type::F64))
    }

    /// The condition that each index is in `0..size`.
    pub fn in_range(&mut self, indices: &[ExprId], sizes: &[ExprId]) -> ExprId {
        let mut conditions = vec![];
        for (&index, &size) in indices.iter().zip(sizes) {
            if !self.is_within(index, size) {
                let zero = self.int(0);
                conditions.push(self.binary(BinaryOp::Le, zero, index));
                conditions.push(self.binary(BinaryOp::Lt, index, size));
            }
        }
        self.all(conditions)
    }
}
