//! Tap form: a summed gather or a scatter, seen as a sparse matrix times a dense one.
//!
//! The analysis asks only which axes each index, weight and guard depends on, so it serves any interpolation rule.
//!
//! ```text
//! out[k, c, p, q] = sum(i, j => wy(k, p, i) * wx(k, q, j) * x[n(k), c, y(k, p, i), x(k, q, j)])
//!
//! lane    c            passes through: no index, weight or guard depends on it
//! rows    k            choose a plane, x[n(k)], and a table for each group
//! groups  p: i, q: j   each indexes one axis of x, and shares no summed axis with another
//! ```

use std::collections::BTreeSet;

use super::limits::upper_bound;
use super::product::{Factor, Product, multiply};
use crate::cost::is_from_data;
use crate::index::Polynomial;
use crate::{BinaryOp, Definition, ExprId, Exprs, Graph, Op, Reduction, Term, Type, UnaryOp, ValueId, ValueKind};

const MAX_GROUPS: usize = 3;

const NO_LANE: &str = "no axis passes through it";

/// The taps along one axis of the tapped tensor.
#[derive(Clone, Debug)]
pub struct Group {
    /// The axis of the tapped tensor.
    pub dim: usize,
    /// The one outer axis that only this group depends on, if there is one.
    pub bin: Option<ExprId>,
    /// The axes that enumerate one bin's taps, outermost first.
    pub axes: Vec<ExprId>,
    pub index: ExprId,
    pub weight: ExprId,
    pub guard: ExprId,
    /// A uniform bound on the distinct indices of one bin.
    pub capacity: ExprId,
}

#[derive(Clone, Debug)]
pub struct TapForm {
    /// The tapped tensor: read by a gather, written by a scatter.
    pub tensor: ValueId,
    /// The type of the weights and the sums.
    pub ty: Type,
    pub lane: ExprId,
    pub lane_dim: usize,
    pub rows: Vec<ExprId>,
    /// The other axes of the tensor, each with its index, which depends on rows alone.
    pub selectors: Vec<(usize, ExprId)>,
    pub groups: Vec<Group>,
    /// For a gather, the sum that this form replaces. For a scatter, the factor that depends on the lane.
    pub dense: ExprId,
    /// Whether it has one group, whose taps data places bin by bin or one by one, as in a sparse matrix. The taps of
    /// neighbouring bins then lie anywhere.
    pub is_sparse: bool,
    /// Whether data places its taps, as boxes do. Those of a resize lie evenly.
    pub is_placed_by_data: bool,
}

/// A [`TapForm`] that needs no lane. One that it has is among its rows and its selectors.
pub(super) struct Taps {
    pub tensor: ValueId,
    pub ty: Type,
    pub rows: Vec<ExprId>,
    pub selectors: Vec<(usize, ExprId)>,
    pub groups: Vec<Group>,
    pub dense: ExprId,
    pub is_sparse: bool,
}

/// The taps of each sum of a map that is a sum of weighted reads, or of a scatter's only term.
pub(super) fn each_sum(graph: &mut Graph, value: ValueId) -> Vec<Taps> {
    let Definition::Map { axes, body } = graph[value].definition.clone() else {
        let Ok(Ok([form])) = forms(graph, value).map(<[TapForm; 1]>::try_from) else { return vec![] };
        let TapForm { tensor, ty, lane, lane_dim, mut rows, mut selectors, groups, dense, is_sparse, .. } = form;
        rows.push(lane);
        selectors.push((lane_dim, lane));
        return vec![Taps { tensor, ty, rows, selectors, groups, dense, is_sparse }];
    };
    let taps_of = |graph: &mut Graph, sum: ExprId| {
        // The tap is the read that is made most often.
        let exprs = &graph.exprs;
        let reads = exprs.reachable([sum]).into_iter().filter(|&id| matches!(exprs[id].op, Op::Read(_)));
        let read = reads.max_by_key(|&id| exprs.free_axes(id).len())?;
        let mut product = Product::default();
        product.split(exprs, sum, &|id| id >= read && exprs.reachable([id]).contains(&read), true);
        let (&[Factor { expr, divides: false }], Op::Read(tensor)) = (&product.dense[..], exprs[read].op) else {
            return None;
        };
        let is_plain = expr == read || (exprs[expr].op == Op::Cast && exprs[expr].args == [read]);
        let tapped = Tapped { tensor, index: exprs[read].args.clone(), outer: axes.clone(), dense: sum };
        is_plain.then(|| factorise(graph, tapped, product).ok()).flatten()
    };
    outermost_sums(&graph.exprs, body).into_iter().filter_map(|sum| taps_of(graph, sum)).collect()
}

/// The tap form of a map, or of each term of a scatter, if tables would repay; or why they would not.
pub fn analyse(graph: &mut Graph, value: ValueId) -> Result<Vec<TapForm>, &'static str> {
    let forms = forms(graph, value)?;
    let is_stencil = |form: &TapForm| form.tensor != value && form.groups.iter().all(|it| is_sliding(graph, form, it));
    match forms.iter().all(is_stencil) {
        true => Err("its taps slide with the output, and need no table"),
        false => Ok(forms),
    }
}

/// Whether a group's index is affine, and steps by one with its bin if that is along the tensor's last axis.
fn is_sliding(graph: &Graph, form: &TapForm, group: &Group) -> bool {
    let (exprs, index) = (&graph.exprs, Polynomial::of(&graph.exprs, group.index));
    let is_last = group.dim + 1 == graph[form.tensor].shape.len();
    exprs.free_axes(group.index).iter().all(|&axis| {
        let is_unit = |step: &Polynomial| !is_last || Some(axis) != group.bin || step.as_const() == Some(1);
        exprs.is_uniform(exprs.extent(axis)) && index.split(exprs, axis).is_some_and(|(step, _)| is_unit(&step))
    })
}

/// The tap form of a map, or of each term of a scatter; or why there is none.
fn forms(graph: &mut Graph, value: ValueId) -> Result<Vec<TapForm>, &'static str> {
    let forms = match graph[value].definition.clone() {
        Definition::Input => unreachable!("an input is not computed"),
        Definition::Collected(_) => return Err("it collects chunks"),
        Definition::Scan(_) => return Err("it is a scan"),
        Definition::ScatterMax(_) => return Err("it scatters maxima"),
        Definition::Map { axes, body } => vec![gather(graph, &axes, body)?],
        Definition::Scatter(terms) => terms.iter().map(|term| scatter(graph, value, term)).collect::<Result<_, _>>()?,
    };
    let roles = |form: &TapForm| (form.lane_dim, form.groups.iter().map(|group| group.dim).collect::<Vec<_>>());
    if forms.iter().any(|form| roles(form) != roles(&forms[0])) {
        return Err("its terms tap different axes");
    }
    // Tables take data-dependent axes one at a time, so they need no limit on the product of extents.
    let is_open = |id| graph.exprs.is_axis(id) && !graph.exprs.is_uniform(graph.exprs.extent(id));
    let groups = || forms.iter().flat_map(|form| &form.groups);
    let mut open = graph.exprs.reachable(graph[value].definition.roots()).into_iter().filter(|&id| is_open(id));
    if groups().any(|group| group.axes.iter().filter(|&&axis| is_open(axis)).count() > 1)
        || open.any(|axis| !groups().any(|group| group.axes.contains(&axis)))
    {
        return Err("its data-dependent axes do not factor");
    }
    Ok(forms)
}

fn gather(graph: &mut Graph, axes: &[ExprId], body: ExprId) -> Result<TapForm, &'static str> {
    let mut outcome = Err("it is not a sum of weighted reads with an axis that passes through");
    for sum in outermost_sums(&graph.exprs, body) {
        for &lane in axes.iter().rev() {
            let mut product = Product::default();
            product.split(&graph.exprs, sum, &|id| graph.exprs.depends_on(id, lane), true);
            let &[Factor { expr, divides: false }] = product.dense.as_slice() else { continue };
            let read = &graph.exprs[if graph.exprs[expr].op == Op::Cast { graph.exprs[expr].args[0] } else { expr }];
            let Op::Read(tensor) = read.op else { continue };
            let index = read.args.clone();
            match with_lane(graph, Tapped { tensor, index, outer: axes.to_vec(), dense: sum }, lane, product) {
                Err(NO_LANE) => {}
                Err(reason) => outcome = Err(reason),
                form => return form,
            }
        }
    }
    outcome
}

/// The float sums of the body's own type that lie under no other reduction, last first.
fn outermost_sums(exprs: &Exprs, body: ExprId) -> Vec<ExprId> {
    let is_sum = |&id: &ExprId| exprs[id].op == Op::Reduce(Reduction::Sum) && exprs[id].ty == exprs[body].ty;
    exprs.outermost_reductions([body]).into_iter().rev().filter(is_sum).filter(|&id| exprs[id].ty.is_float()).collect()
}

fn scatter(graph: &mut Graph, tensor: ValueId, term: &Term) -> Result<TapForm, &'static str> {
    let mut outcome = Err(NO_LANE);
    for &lane in term.index.iter().rev().filter(|index| term.domain.contains(index)) {
        let mut product = Product { guards: graph.exprs.conjuncts(term.guard), ..Product::default() };
        product.split(&graph.exprs, term.value, &|id| graph.exprs.depends_on(id, lane), false);
        let ty = graph.exprs[term.value].ty;
        let on_lane: Vec<_> = product.guards.extract_if(.., |guard| graph.exprs.depends_on(*guard, lane)).collect();
        let (wanted, factor) = (graph.exprs.all(on_lane), multiply(&mut graph.exprs, &product.dense, ty));
        let dense = graph.exprs.guarded(wanted, factor);
        let is_outer = |&axis: &ExprId| axis == lane || graph.exprs.depends_on(dense, axis);
        let outer;
        (outer, product.axes) = term.domain.iter().copied().partition(is_outer);
        match with_lane(graph, Tapped { tensor, index: term.index.clone(), outer, dense }, lane, product) {
            Err(NO_LANE) => {}
            Err(reason) => outcome = Err(reason),
            form => return form,
        }
    }
    outcome
}

/// The access to the tapped tensor, and the axes that are not summed.
struct Tapped {
    tensor: ValueId,
    index: Vec<ExprId>,
    outer: Vec<ExprId>,
    dense: ExprId,
}

/// The expressions that place, weigh and enumerate the taps.
fn pieces(index: impl Iterator<Item = ExprId>, product: &Product) -> Vec<ExprId> {
    let weights = product.weights.iter().map(|factor| factor.expr);
    index.chain(weights).chain(product.guards.clone()).chain(product.axes.clone()).collect()
}

fn with_lane(graph: &mut Graph, tapped: Tapped, lane: ExprId, product: Product) -> Result<TapForm, &'static str> {
    let (exprs, index) = (&graph.exprs, &tapped.index);
    let lane_dim = index.iter().position(|&index| index == lane).ok_or(NO_LANE)?;
    let others = (0..index.len()).filter(|&dim| dim != lane_dim).map(|dim| index[dim]);
    if exprs.extent(lane) != graph[tapped.tensor].shape[lane_dim]
        || pieces(others, &product).into_iter().any(|piece| exprs.depends_on(piece, lane))
    {
        return Err(NO_LANE);
    }
    let Taps { tensor, ty, mut rows, mut selectors, groups, dense, is_sparse } = factorise(graph, tapped, product)?;
    rows.retain(|&axis| axis != lane);
    selectors.retain(|&(dim, _)| dim != lane_dim);
    let is_placed_by_data = groups.iter().any(|group| is_from_data(graph, group.index));
    Ok(TapForm { tensor, ty, lane, lane_dim, rows, selectors, groups, dense, is_sparse, is_placed_by_data })
}

fn factorise(graph: &mut Graph, tapped: Tapped, product: Product) -> Result<Taps, &'static str> {
    let Tapped { tensor, index, outer, dense } = tapped;
    let (exprs, shape) = (&graph.exprs, graph[tensor].shape.clone());
    let pieces = pieces(index.iter().copied(), &product);
    if outer.iter().any(|&axis| graph.is_capped(exprs.extent(axis))) || product.axes.iter().any(|a| outer.contains(a)) {
        return Err("an axis that is not summed is ragged");
    }

    let touches = |piece: ExprId, axes: &[ExprId]| axes.iter().any(|&axis| exprs.depends_on(piece, axis));
    let (dims, selectors): (Vec<_>, Vec<_>) = (0..index.len()).partition(|&dim| touches(index[dim], &product.axes));
    if !(1..=MAX_GROUPS).contains(&dims.len()) {
        return Err("its taps move along none, or more than three, of the tensor's axes");
    }
    if graph[tensor].kind == ValueKind::List && !selectors.contains(&0) {
        return Err("one sum reads several tensors of a list");
    }
    let mut summed: Vec<_> = dims.iter().map(|&dim| connected(exprs, &pieces, &product.axes, index[dim])).collect();
    if summed.iter().map(Vec::len).sum::<usize>() != summed.iter().flatten().collect::<BTreeSet<_>>().len() {
        return Err("its taps do not factor by axis");
    }
    let later = summed[1..].concat();
    summed[0] = product.axes.iter().copied().filter(|axis| !later.contains(axis)).collect();

    let group_of = |piece: ExprId| summed.iter().position(|axes| touches(piece, axes));
    let mut bins: Vec<Option<ExprId>> = vec![];
    for group in 0..dims.len() {
        let is_private = |&axis: &ExprId| {
            let users = || pieces.iter().filter(|&&piece| exprs.depends_on(piece, axis)).map(|&piece| group_of(piece));
            let shares_a_loose_piece = |&piece: &ExprId| {
                group_of(piece).is_none()
                    && exprs.depends_on(piece, axis)
                    && bins.iter().flatten().any(|&bin| exprs.depends_on(piece, bin))
            };
            users().any(|user| user == Some(group))
                && users().flatten().all(|user| user == group)
                && !selectors.iter().any(|&dim| exprs.depends_on(index[dim], axis))
                && !pieces.iter().any(shares_a_loose_piece)
        };
        bins.push(outer.iter().copied().rfind(is_private));
    }
    if bins.iter().all(Option::is_none) && dims.iter().all(|&dim| exprs.is_axis(index[dim])) {
        return Err("it reads each element in order, which needs no table");
    }
    // A lone group's bins share nothing if data places each one.
    let is_placed_by_data = |axis: ExprId| {
        let is_read_along =
            |id| matches!(exprs[id].op, Op::Read(_)) && exprs.depends_on(id, axis) && is_from_data(graph, id);
        dims.len() == 1 && exprs.reachable([index[dims[0]]]).into_iter().any(is_read_along)
    };
    if bins.iter().flatten().copied().all(is_placed_by_data)
        && product.axes.iter().all(|&axis| exprs.is_uniform(exprs.extent(axis)))
    {
        return Err("each point has a fixed number of taps of its own, which need no table");
    }
    let is_sparse = bins.iter().flatten().chain(&product.axes).copied().any(is_placed_by_data);
    let owner = |piece: ExprId| {
        let by_bin = || bins.iter().position(|bin| touches(piece, bin.as_slice()));
        group_of(piece).or_else(by_bin).unwrap_or(0)
    };
    let members: Vec<(Vec<Factor>, Vec<ExprId>)> = (0..dims.len())
        .map(|group| {
            let weights = product.weights.iter().copied().filter(|factor| owner(factor.expr) == group);
            (weights.collect(), product.guards.iter().copied().filter(|&guard| owner(guard) == group).collect())
        })
        .collect();

    let ty = exprs[dense].ty;
    let rows = outer.into_iter().filter(|&axis| !bins.contains(&Some(axis))).collect();
    let groups = members.into_iter().zip(dims).zip(bins).zip(summed).map(|((((weights, guards), dim), bin), axes)| {
        let capacity = capacity(graph, &axes, shape[dim]);
        let (weight, guard) = (multiply(&mut graph.exprs, &weights, ty), graph.exprs.all(guards));
        Group { dim, bin, axes, index: index[dim], weight, guard, capacity }
    });
    let (mut groups, selectors) =
        (Vec::from_iter(groups), selectors.into_iter().map(|dim| (dim, index[dim])).collect());
    if product.is_negated {
        groups[0].weight = graph.exprs.unary(UnaryOp::Neg, groups[0].weight);
    }
    Ok(Taps { tensor, ty, rows, selectors, groups, dense, is_sparse })
}

/// Those of `axes` that `start` depends on, or that a chain of `pieces` ties to them.
fn connected(exprs: &Exprs, pieces: &[ExprId], axes: &[ExprId], start: ExprId) -> Vec<ExprId> {
    let used_by = |piece: ExprId| axes.iter().copied().filter(move |&axis| exprs.depends_on(piece, axis));
    let mut found: BTreeSet<_> = used_by(start).collect();
    while let Some(&link) = pieces.iter().find(|&&piece| {
        used_by(piece).any(|axis| found.contains(&axis)) && used_by(piece).any(|axis| !found.contains(&axis))
    }) {
        found.extend(used_by(link));
    }
    axes.iter().copied().filter(|axis| found.contains(axis)).collect()
}

/// The lesser of `size` and the number of taps, kept below 2^31 at each step so that the product cannot overflow.
fn capacity(graph: &mut Graph, axes: &[ExprId], size: ExprId) -> ExprId {
    let [one, huge] = [1, i32::MAX.into()].map(|value| graph.exprs.int(value));
    let mut taps = one;
    for &axis in axes {
        let bound = upper_bound(graph, graph.exprs.extent(axis));
        let exprs = &mut graph.exprs;
        let bound = exprs.binary(BinaryOp::Max, bound, one);
        let bound = exprs.binary(BinaryOp::Min, bound, huge);
        let product = exprs.binary(BinaryOp::Mul, taps, bound);
        taps = exprs.binary(BinaryOp::Min, product, huge);
    }
    let distinct = graph.exprs.binary(BinaryOp::Min, taps, size);
    graph.exprs.binary(BinaryOp::Max, distinct, one)
}

impl TapForm {
    /// The tensor that a scatter's dense factor is, if that is a read at plain axes.
    pub fn dense_tensor(&self, graph: &Graph) -> Option<ValueId> {
        let dense = &graph.exprs[self.dense];
        let Op::Read(value) = dense.op else { return None };
        let is_plain = |(&index, &size)| graph.exprs.is_axis(index) && graph.exprs.is_within(index, size);
        (graph[value].kind != ValueKind::List && dense.args.iter().zip(&graph[value].shape).all(is_plain))
            .then_some(value)
    }

    pub fn describe(&self, graph: &Graph) -> String {
        let groups = self.groups.iter().map(|group| {
            let bin = group.bin.map(|bin| format!(" for each {}", graph.show(bin))).unwrap_or_default();
            format!("axis {} over ({}){bin}", group.dim, graph.show_all(&group.axes))
        });
        let (name, groups) = (&graph[self.tensor].name, groups.collect::<Vec<_>>().join("; "));
        format!(
            "taps `{name}` on {groups}; rows ({}); {} passes through",
            graph.show_all(&self.rows),
            graph.show(self.lane)
        )
    }
}
