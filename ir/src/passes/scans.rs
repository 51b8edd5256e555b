//! Makes a scan of each reduction whose range grows or shrinks along an axis that its terms ignore.
//!
//! ```text
//! out[i] = exp(sum(j in 0..i => x[j]))     =>     let scan[t] = sum of x up to t;  out[i] = exp(scan[i - 1])
//! ```

use std::collections::{BTreeSet, HashMap};

use super::rewrite::{rewrite, rewritten};
use crate::index::Polynomial;
use crate::{BinaryOp, Check, ExprId, Exprs, Graph, Reduction, Scan, Type, ValueId};

pub fn extract(graph: &mut Graph) {
    let settled = settled_early(graph);
    let mut pending = Vec::from_iter(graph.live().into_iter().filter(|value| !settled.contains(value)));
    let mut scans = HashMap::new();
    while let Some(value) = pending.pop() {
        let (mut open, mut reads) = (BTreeSet::from_iter(graph[value].definition.roots()), HashMap::new());
        while let Some(id) = open.pop_last() {
            if let Some((scan, position)) = as_scan(graph, id) {
                let key = (scan.reduction, scan.is_reversed, scan.dim, shape_and_term(&mut graph.exprs, &scan));
                let stored = *scans.entry(key).or_insert_with(|| {
                    pending.push(graph.add_scan(format!("scan{}", graph.value_count()), scan.clone()));
                    pending[pending.len() - 1]
                });
                reads.insert(id, result(graph, stored, &scan, position));
            } else if !graph.exprs.is_axis(id) {
                open.extend(&graph.exprs[id].args);
            }
        }
        if !reads.is_empty() {
            rewrite(graph, value, (), &|_, id, ()| reads.get(&id).copied());
        }
    }
}

/// What a check or the length of a range is computed from. Those are known before anything is stored.
fn settled_early(graph: &Graph) -> BTreeSet<ValueId> {
    let checked = graph.needed_by(graph.values_read(graph.checks.iter().flat_map(Check::roots)));
    &graph.range_sources() | &checked
}

/// Equal for scans that differ only in the names of their axes.
fn shape_and_term(exprs: &mut Exprs, scan: &Scan) -> (Vec<ExprId>, ExprId) {
    let numbered = exprs.numbered(&scan.axes);
    let term = exprs.substitute(scan.term, &scan.axes, &numbered);
    (numbered, term)
}

/// The scan that the reduction `id` is an element of, and that element's position along it.
fn as_scan(graph: &mut Graph, id: ExprId) -> Option<(Scan, ExprId)> {
    let (reduction, axis, body) = graph.exprs.as_reduction(id)?;
    let (extent, mut axes) = (graph.exprs.extent(axis), graph.exprs.free_axes(id).to_vec());
    let &[moving] = graph.exprs.free_axes(extent) else { return None };
    if graph.exprs.is_short(moving) || axes.iter().any(|&axis| graph.is_capped(graph.exprs.extent(axis))) {
        return None;
    }
    let exprs = &mut graph.exprs;
    let (slope, least) = Polynomial::of(exprs, extent).split(exprs, moving)?;
    let (slope, positions) = (slope.as_const()?, exprs.extent(moving));
    // The longest range. One that falls just short of the moving axis takes its size, so that its reads are in range.
    let size = Polynomial::of(exprs, positions);
    let longest = if slope > 0 { least.add(&size, slope).add(&Polynomial::constant(slope), -1) } else { least };
    let length = match size.add(&longest, -1).as_const() {
        Some(0 | 1) => positions,
        _ => {
            let (longest, zero) = (longest.expr(exprs), exprs.int(0));
            exprs.binary(BinaryOp::Max, longest, zero)
        }
    };
    // The batch may yet be split into several axes.
    if graph.is_capped(length) || graph.is_batch(length) {
        return None;
    }

    let exprs = &mut graph.exprs;
    let step = exprs.new_axis(exprs.axis_name(axis).to_owned(), length);
    let [extent, length, at] = [extent, length, step].map(|id| Polynomial::of(exprs, id));
    // A range that shrinks keeps its end, and so is scanned from there.
    let (position, own) = match slope < 0 {
        true => (length.clone().add(&extent, -1), at.add(&length, -1).add(&extent, 1).expr(exprs)),
        false => (extent.add(&Polynomial::constant(1), -1), step),
    };
    let term = exprs.substitute(body, &[axis], &[own]);
    let term = without(exprs, term, moving)?;
    let dim = axes.iter().position(|&axis| axis == moving).expect("the range depends on it");
    axes[dim] = step;
    Some((Scan { axes, dim, is_reversed: slope < 0, reduction, term, factor: None }, position.expr(exprs)))
}

/// `id` with `axis` cancelled from its integers, if that leaves none of it.
fn without(exprs: &mut Exprs, id: ExprId, axis: ExprId) -> Option<ExprId> {
    let result = rewritten(exprs, id, (), &|rewriter, id, ()| {
        let exprs = &mut *rewriter.exprs;
        if !exprs.depends_on(id, axis) {
            return Some(id);
        }
        let normal = (exprs[id].ty == Type::Int).then(|| Polynomial::of(exprs, id).expr(exprs))?;
        (!exprs.depends_on(normal, axis)).then_some(normal)
    });
    (!exprs.depends_on(result, axis)).then_some(result)
}

/// The reduction that ends at `position` of `stored`. Its range is empty where that is out of range.
fn result(graph: &mut Graph, stored: ValueId, scan: &Scan, position: ExprId) -> ExprId {
    let mut index = scan.axes.clone();
    index[scan.dim] = position;
    let (mut element, exprs) = (graph.read(stored, index), &mut graph.exprs);
    if matches!(scan.reduction, Reduction::Sum | Reduction::Any) {
        return element;
    }
    if scan.reduction.is_search() && scan.is_reversed {
        element = exprs.binary(BinaryOp::Sub, element, position);
    }
    let inside = exprs.in_range(&[position], &[exprs.extent(scan.axes[scan.dim])]);
    let empty =
        exprs.float(if scan.reduction.is_search() { -1.0 } else { scan.reduction.identity() }, exprs[element].ty);
    exprs.select(inside, element, empty)
}
