//! Takes a separable sum of taps in two passes, where that is less work: as for an antialiased resize or a wide filter.
//!
//! ```text
//! out[c, p, q] = sum(i, j => wy(p, i) * wx(q, j) * x[c, y(p, i), x(q, j)])
//!     =>     let pass[c, p, w] = sum(i => wy(p, i) * x[c, y(p, i), w]);  out[c, p, q] = sum(j => wx(q, j) * pass[c, p, x(q, j)])
//! ```
//!
//! A scatter takes the same two passes in the other order.

use super::rewrite::rewrite;
use super::taps::{self, Group, Taps};
use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, Element, ExprId, Graph, Reduction, Term, Value, ValueId, ValueKind};

/// Two passes must take at most this share of the taps of one.
const MAX_SHARE: f64 = 0.5;

/// Splits off the pass along the first group of one sum. Gives the value between the passes, if they repay.
pub fn separate(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) -> Option<ValueId> {
    taps::each_sum(graph, value).iter().find_map(|form| separate_sum(graph, value, form, oracle))
}

fn separate_sum(graph: &mut Graph, value: ValueId, form: &Taps, oracle: &mut Oracle) -> Option<ValueId> {
    let (first, others) = form.groups.split_first()?;
    let extents = form.groups.iter().flat_map(|group| &group.axes).map(|&axis| graph.exprs.extent(axis));
    let mut places = extents.chain(form.groups.iter().map(|group| group.index));
    // Where data counts or places the taps, the sizes cannot tell how much of the tensor they cover.
    if others.is_empty()
        || graph[form.tensor].kind != ValueKind::Tensor
        || places.any(|id| cost::is_from_data(graph, id))
    {
        return None;
    }
    // The value between has the rows and the first group's bin, and then the other groups' axes of the tensor.
    let mut outer = Vec::from_iter(form.rows.iter().copied().chain(first.bin));
    outer.sort();
    let sizes = Vec::from_iter(others.iter().map(|group| graph[form.tensor].shape[group.dim]));
    let elements = cost::points(graph, outer.clone()) * &Count::elements(&graph.exprs, &sizes);
    let first_taps = cost::points(graph, first.axes.clone());
    let other_taps = cost::points(graph, outer.iter().copied().chain(others.iter().flat_map(axes_of)));
    let (once, twice) =
        (other_taps.clone() * &first_taps, elements.clone() * &(first_taps + cost::STORE.into()) + other_taps);
    let repays = (once * MAX_SHARE).exceeds(&twice, &mut graph.exprs);
    let fits = cost::fits(graph, &(elements * oracle.prim(form.ty).bytes() as f64), cost::FREE_BYTES, oracle);
    let condition = graph.exprs.all([repays, fits]);
    if !oracle.holds(graph, condition) {
        return None;
    }
    let columns = Vec::from_iter(
        others.iter().zip(sizes).map(|(group, size)| graph.exprs.new_axis(format!("d{}", group.dim), size)),
    );
    let passes = Passes { form, first, others, outer, columns };
    let name = format!("{}_pass{}", graph[value].name, graph.value_count());
    Some(if value == form.tensor { passes.scatter(graph, name) } else { passes.gather(graph, value, name) })
}

fn axes_of(group: &Group) -> Vec<ExprId> {
    group.bin.into_iter().chain(group.axes.iter().copied()).collect()
}

struct Passes<'a> {
    form: &'a Taps,
    first: &'a Group,
    others: &'a [Group],
    /// The axes of the value between the passes.
    outer: Vec<ExprId>,
    columns: Vec<ExprId>,
}

impl Passes<'_> {
    /// The index of the first group's taps in the tapped tensor.
    fn tensor_index(&self, graph: &Graph) -> Vec<ExprId> {
        let mut index = vec![self.first.index; graph[self.form.tensor].shape.len()];
        let columns = self.others.iter().map(|group| group.dim).zip(self.columns.iter().copied());
        let parts = self.form.selectors.iter().copied().chain(columns);
        parts.for_each(|(dim, position)| index[dim] = position);
        index
    }

    /// The index of the other groups' taps in the value between.
    fn between_index(&self) -> Vec<ExprId> {
        self.outer.iter().copied().chain(self.others.iter().map(|group| group.index)).collect()
    }

    /// The condition of some groups' taps, and `factor` times their weights.
    fn weigh(graph: &mut Graph, groups: &[Group], factor: ExprId) -> (ExprId, ExprId) {
        let weighted =
            groups.iter().rfold(factor, |product, group| graph.exprs.binary(BinaryOp::Mul, group.weight, product));
        (graph.exprs.all(groups.iter().map(|group| group.guard)), weighted)
    }

    fn sum(graph: &mut Graph, groups: &[Group], factor: ExprId) -> ExprId {
        let (guard, weighted) = Passes::weigh(graph, groups, factor);
        let (addend, axes) = (graph.exprs.guarded(guard, weighted), groups.iter().flat_map(|group| &group.axes));
        axes.rfold(addend, |body, &axis| graph.exprs.reduce(Reduction::Sum, axis, body))
    }

    fn gather(&self, graph: &mut Graph, value: ValueId, name: String) -> ValueId {
        let tap = graph.read(self.form.tensor, self.tensor_index(graph));
        let tap = graph.exprs.cast(tap, self.form.ty);
        let first_pass = Passes::sum(graph, std::slice::from_ref(self.first), tap);
        let between = graph.add_let(name, [&self.outer[..], &self.columns].concat(), first_pass);
        let tap = graph.read(between, self.between_index());
        let second_pass = Passes::sum(graph, self.others, tap);
        rewrite(graph, value, (), &|_, id, ()| (id == self.form.dense).then_some(second_pass));
        between
    }

    fn scatter(&self, graph: &mut Graph, name: String) -> ValueId {
        let (form, axes) = (self.form, [&self.outer[..], &self.columns].concat());
        let (guard, value) = Passes::weigh(graph, self.others, form.dense);
        let domain = self.outer.iter().copied().chain(self.others.iter().flat_map(axes_of)).collect();
        let definition = Definition::Scatter(vec![Term { domain, index: self.between_index(), guard, value }]);
        let (shape, element) =
            (axes.iter().map(|&axis| graph.exprs.extent(axis)).collect(), Element::Computed(form.ty));
        let between = graph.add(Value { name, kind: ValueKind::Tensor, element, shape, definition });
        let sum = graph.read(between, axes.clone());
        let (guard, value) = Passes::weigh(graph, std::slice::from_ref(self.first), sum);
        let term =
            Term { domain: [axes, self.first.axes.clone()].concat(), index: self.tensor_index(graph), guard, value };
        graph.redefine(form.tensor, graph[form.tensor].shape.clone(), Definition::Scatter(vec![term]));
        between
    }
}
