//! A scatter with no tap form, seen as adding rows of lanes: what its [`sorted`](super::sorted) and
//! [`tiles`](super::tiles) schedules share.
//!
//! The *lane* axis, if there is one, passes through: every term indexes it plainly, and no other index or extent
//! depends on it. A *row* is one position of the target's other axes. A *tap* is one point of a term's other axes, and
//! adds to one row.

use super::{digits, divide};
use crate::loops::Val;
use crate::lower::Lowering;
use crate::reduce::Fold;
use gatherfuse_ir::{ExprId, Graph, Prim, Scalar, Term, ValueId, ValueKind};

pub(super) struct Rows<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub value: ValueId,
    pub terms: &'a [Term],
    lane_dim: Option<usize>,
    /// The target's other axes, and their sizes.
    pub dims: Vec<usize>,
    pub sizes: Vec<Val<'b>>,
    pub lanes: Val<'b>,
    /// The type of the sums.
    pub prim: Prim,
}

pub(crate) fn lane_dim(graph: &Graph, value: ValueId, terms: &[Term]) -> Option<usize> {
    let (exprs, target) = (&graph.exprs, &graph[value]);
    let passes_through = |term: &Term, dim: usize| {
        let users = |ids: &[ExprId]| ids.iter().filter(|&&id| exprs.depends_on(id, term.index[dim])).count();
        term.is_plain(graph, value, dim) && users(&term.index) == 1 && users(&term.domain) == 1
    };
    (usize::from(target.kind == ValueKind::List)..target.shape.len()).rfind(|&dim| {
        let size = target.shape[dim];
        let may_be_lane = graph.size_table(size).is_none() && exprs.as_const(size) != Some(Scalar::I64(1));
        may_be_lane && terms.iter().all(|term| passes_through(term, dim))
    })
}

impl<'a, 'b> Rows<'a, 'b> {
    pub fn new(lowering: &'a Lowering<'b>, value: ValueId, terms: &'a [Term]) -> Self {
        let (lane_dim, shape) = (lane_dim(lowering.graph, value, terms), lowering.sizes(value));
        let dims: Vec<_> = (0..shape.len()).filter(|&dim| Some(dim) != lane_dim).collect();
        let sizes = dims.iter().map(|&dim| shape[dim]).collect();
        let lanes = lane_dim.map_or(lowering.b.int(1), |dim| shape[dim]);
        Rows { lowering, value, terms, lane_dim, dims, sizes, lanes, prim: Prim::loaded_from(lowering.dtype(value)) }
    }

    pub fn count(&self) -> Val<'b> {
        self.lowering.b.product(self.sizes.clone())
    }

    /// 1, or 0 if the target is empty: the factor of all work and memory.
    pub fn any(&self) -> Val<'b> {
        self.count().min(self.lanes).min(1)
    }

    pub fn has_lanes(&self) -> bool {
        self.lane_dim.is_some()
    }

    /// Whether the target's elements are narrower than its sums.
    pub fn is_narrow(&self) -> bool {
        self.lowering.dtype(self.value) != self.prim.dtype()
    }

    /// The name of one of the scatter's launches.
    pub fn name(&self, launch: &str) -> String {
        format!("{}_{launch}", self.lowering.name(&[self.value]))
    }

    pub fn lane(&self, term: &Term) -> Option<ExprId> {
        self.lane_dim.map(|dim| term.index[dim])
    }

    /// The axes whose points are the taps of `term`.
    pub fn tap_axes(&self, term: &Term) -> Vec<ExprId> {
        term.domain.iter().copied().filter(|&axis| Some(axis) != self.lane(term)).collect()
    }

    /// How many of a row's first axes `term` indexes plainly.
    pub fn plain_dims(&self, term: &Term) -> usize {
        self.dims.iter().take_while(|&&dim| term.is_plain(self.lowering.graph, self.value, dim)).count()
    }

    /// The axes that index so many plain dimensions, and the taps' other axes.
    pub fn split_axes(&self, term: &Term, plain_dims: usize) -> (Vec<ExprId>, Vec<ExprId>) {
        let outer: Vec<_> = self.dims[..plain_dims].iter().map(|&dim| term.index[dim]).collect();
        let inner = self.tap_axes(term).into_iter().filter(|axis| !outer.contains(axis)).collect();
        (outer, inner)
    }

    /// The points of `axes`, held to a count that no launch would finish, so that the taps of all terms can be numbered.
    pub fn points(&self, axes: &[ExprId]) -> Val<'b> {
        let (b, extents) = (self.lowering.b, axes.iter().map(|&axis| self.lowering.extent(axis)));
        let most = b.int(i64::MAX / 2 / self.terms.len() as i64);
        extents.fold(b.int(1), |points, extent| points.min(most / extent.max(1)) * extent)
    }

    /// Binds `axes` to the point of this number, in row-major order.
    pub fn bind_point(&self, axes: &[ExprId], number: Val<'b>) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let sizes = Vec::from_iter(axes.iter().map(|&axis| lowering.extent(axis)));
        let point = digits(b, b.hoisting_barrier(number), &sizes);
        axes.iter().zip(point).for_each(|(&axis, at)| lowering.bind(axis, at));
    }

    /// The conditions of `term` that depend on the lane, and those that do not.
    pub fn guards(&self, term: &Term) -> (Vec<ExprId>, Vec<ExprId>) {
        let exprs = &self.lowering.graph.exprs;
        let is_on_lane = |&guard: &ExprId| self.lane(term).is_some_and(|lane| exprs.depends_on(guard, lane));
        exprs.conjuncts(term.guard).into_iter().partition(is_on_lane)
    }

    /// The row of the current tap, and whether the tap counts: if so, that row is in the target.
    pub fn landing(&self, term: &Term) -> (Vec<Val<'b>>, Val<'b>) {
        let lowering = self.lowering;
        let row: Vec<_> = self.dims.iter().map(|&dim| lowering.value(term.index[dim])).collect();
        let target = lowering.tensor_at(self.value, &row);
        let inside = self.dims.iter().map(|&dim| lowering.dim_in_range(self.value, &target, dim, term.index[dim]));
        (row, lowering.b.all(lowering.values(&self.guards(term).1).into_iter().chain(inside)))
    }

    /// The sum of no terms. In a scatter of maxima, a "sum" is the greatest term so far.
    pub fn empty(&self) -> Val<'b> {
        self.lowering.joiner(self.value).start(self.lowering.b, self.prim)
    }

    pub fn join(&self, sum: Val<'b>, more: Val<'b>) -> Val<'b> {
        self.lowering.joiner(self.value).join(sum, more)
    }

    /// `sum`, with what the current tap adds in the current lane.
    pub fn added(&self, term: &Term, sum: Val<'b>) -> Val<'b> {
        let lowering = self.lowering;
        lowering.b.all(lowering.values(&self.guards(term).0)).select(self.join(sum, lowering.value(term.value)), sum)
    }

    /// The address of one lane of a row, and whether the target, or its own tensor of a list, has that row.
    pub fn element(&self, row: &[Val<'b>], lane: Val<'b>) -> (Val<'b>, Val<'b>) {
        let target = self.lowering.tensor_at(self.value, row);
        let index = || self.dims.iter().copied().zip(row.iter().copied());
        let offsets = index().chain(self.lane_dim.map(|dim| (dim, lane))).map(|(dim, at)| at * target.strides[dim]);
        (
            offsets.fold(target.address, |address, offset| address + offset),
            self.lowering.b.all(index().map(|(dim, at)| at.lt(target.sizes[dim]))),
        )
    }

    /// The bytes between the lanes of a row.
    pub fn lane_stride(&self, row: &[Val<'b>]) -> Val<'b> {
        self.lane_dim.map_or(self.lowering.b.int(0), |dim| self.lowering.tensor_at(self.value, row).strides[dim])
    }

    /// Rounds `sum` and stores it, if there is such an element.
    pub fn store(&self, row: &[Val<'b>], lane: Val<'b>, sum: Val<'b>) {
        let (b, (address, exists)) = (self.lowering.b, self.element(row, lane));
        b.when(exists, || b.store(self.lowering.dtype(self.value), address, 0, sum));
    }

    fn are_lanes_last(&self) -> bool {
        self.lane_dim.is_none_or(|dim| dim == self.dims.len())
    }

    /// The number that [`row_and_lane`](Self::row_and_lane) takes, in the whole target.
    pub fn number(&self, row: Val<'b>, lane: Val<'b>) -> Val<'b> {
        if self.are_lanes_last() { row * self.lanes + lane } else { lane * self.count() + row }
    }

    /// The row and the lane of an element of some `rows` by `lanes`, numbered as a row-major target holds them.
    pub fn row_and_lane(&self, number: Val<'b>, rows: Val<'b>, lanes: Val<'b>) -> (Val<'b>, Val<'b>) {
        if self.are_lanes_last() {
            divide(self.lowering.b, number, lanes)
        } else {
            let (lane, row) = divide(self.lowering.b, number, rows);
            (row, lane)
        }
    }
}
