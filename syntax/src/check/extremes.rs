//! Says `max=` and `min=` in the graph's terms. An element that nothing reaches stays zero, and takes no part otherwise.
//!
//! ```text
//! for k: out[at[k]] min= x[k]     =>     for k: top[at[k]] max= -x[k];  for k: hits[at[k]] max= 1;
//!                                        out[i] = if hits[i] > 0 { -top[i] } else { 0 }
//! ```
//!
//! Where no term can be infinite, `top` itself tells what is reached.

use gatherfuse_ir::{
    BinaryOp, Definition, Element, ExprId, Exprs, Graph, Op, Reduction, Term, UnaryOp, Value, ValueId,
};

/// `target` holds its terms as a sum would.
pub(super) fn define(graph: &mut Graph, target: ValueId, reduction: Reduction) {
    let whole = graph[target].clone();
    let Definition::Scatter(terms) = &whole.definition else { unreachable!("a target is a scatter") };
    let ty = whole.element.computed();
    let signed =
        |graph: &mut Graph, id| if reduction == Reduction::Min { graph.exprs.unary(UnaryOp::Neg, id) } else { id };
    let axes = whole.shape.iter().enumerate().map(|(dim, &size)| graph.exprs.new_axis(format!("d{dim}"), size));
    let axes = Vec::from_iter(axes);
    let greatest = |graph: &mut Graph, role: &str, dims: &[usize], terms| {
        let (name, definition) = (format!("{}_{role}", whole.name), Definition::ScatterMax(terms));
        let (shape, element) = (at(&whole.shape, dims), Element::Computed(ty));
        let value = graph.add(Value { name, element, shape, definition, kind: whole.kind });
        graph.read(value, at(&axes, dims))
    };

    // Every channel is reached alike.
    let all = Vec::from_iter(0..axes.len());
    let is_channel = |term: &Term, dim: usize| {
        let parts = term.index.iter().chain(&term.domain).chain([&term.guard]);
        term.is_plain(graph, target, dim)
            && parts.filter(|&&id| graph.exprs.depends_on(id, term.index[dim])).count() == 2
    };
    let (channels, places): (Vec<_>, Vec<_>) =
        all.iter().partition(|&&dim| terms.iter().all(|term| is_channel(term, dim)));
    let (zero, one) = (graph.exprs.zero(ty), graph.exprs.float(1.0, ty));
    let hit = |term: &Term| {
        let domain = term.domain.iter().copied().filter(|axis| !at(&term.index, &channels).contains(axis)).collect();
        Term { domain, index: at(&term.index, &places), guard: term.guard, value: one }
    };
    let are_finite = terms.iter().all(|term| is_finite(&graph.exprs, term.value));
    let hits = (!are_finite).then(|| greatest(graph, "hits", &places, terms.iter().map(hit).collect()));
    let terms = terms.iter().map(|term| Term { value: signed(graph, term.value), ..term.clone() }).collect();
    let top = greatest(graph, "top", &all, terms);
    let (least, reached) = hits.map_or((graph.exprs.float(f64::NEG_INFINITY, ty), top), |hits| (zero, hits));
    let (best, is_hit) = (signed(graph, top), graph.exprs.binary(BinaryOp::Lt, least, reached));
    let body = graph.exprs.guarded(is_hit, best);
    graph.redefine(target, whole.shape, Definition::Map { axes, body });
}

fn is_finite(exprs: &Exprs, id: ExprId) -> bool {
    match (exprs[id].op, &exprs[id].args[..]) {
        (Op::Cast, &[whole]) => !exprs[whole].ty.is_float(),
        (Op::Select, &[_, a, b]) => is_finite(exprs, a) && is_finite(exprs, b),
        _ => exprs.as_const(id).is_some_and(|constant| (constant.to_f64() as f32).is_finite()),
    }
}

fn at(parts: &[ExprId], dims: &[usize]) -> Vec<ExprId> {
    dims.iter().map(|&dim| parts[dim]).collect()
}
