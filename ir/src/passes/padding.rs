//! Makes every `let` storable, for the unfused mode, by padding each ragged axis to its longest row.
//!
//! ```text
//! let y[k, i in 0..rows[k]]     =>     y is stored as [K, max_rows]; a read of y[k, n] is guarded by n < rows[k]
//! ```
//!
//! The padding is never written or read. A scatter runs over the padded axes under a guard, which lets it keep the
//! schedule of its tap form.

use std::collections::HashMap;

use super::inline::Inliner;
use super::limits::upper_bound;
use crate::{BinaryOp, Definition, Expr, ExprId, Exprs, Graph, Op, Reduction, SymbolId, SymbolKind, Term, ValueId};

/// A size that is measured from the data before the launch.
#[derive(Clone, Debug)]
pub struct Padding {
    pub value: ValueId,
    pub symbol: SymbolId,
    /// The longest row, from the inputs alone.
    pub measure: ExprId,
    /// A uniform bound on it, or `i64::MAX`.
    pub bound: ExprId,
}

pub fn pad(graph: &mut Graph) -> Vec<Padding> {
    let mut inliner = Inliner::default();
    let mut paddings = vec![];
    let computed: Vec<_> = graph.live().into_iter().filter(|&id| !graph.is_input(id)).collect();
    let (mut shapes, mut padded) = (vec![], HashMap::new());
    for &id in &computed {
        let mut shape = graph[id].shape.clone();
        for (position, size) in shape.iter_mut().enumerate() {
            if let Some(&known) = padded.get(size) {
                *size = known;
            } else if !graph.exprs.is_uniform(*size) {
                let extent = inliner.expr(graph, *size);
                let rows = graph.exprs.free_axes(extent).to_vec();
                let measure = rows.iter().rfold(extent, |body, &axis| graph.exprs.reduce(Reduction::Max, axis, body));
                let symbol =
                    graph.signature.add_symbol(format!("{}_size{position}", graph[id].name), SymbolKind::Padding);
                paddings.push(Padding { value: id, symbol, measure, bound: upper_bound(graph, extent) });
                padded.insert(*size, graph.symbol(symbol));
                *size = padded[size];
            }
        }
        shapes.push(shape);
    }
    let mut done = HashMap::new();
    for (id, shape) in computed.into_iter().zip(shapes) {
        let mut definition = graph[id].definition.clone();
        if let Definition::Scatter(terms) = &mut definition {
            terms.iter_mut().for_each(|term| pad_domain(&mut graph.exprs, term, &padded));
        }
        let definition = definition.map(|id| guard_ragged_reads(graph, id, &mut done));
        graph.redefine(id, shape, definition);
    }
    paddings
}

/// `padded` gives the size that each ragged extent is padded to.
fn pad_domain(exprs: &mut Exprs, term: &mut Term, padded: &HashMap<ExprId, ExprId>) {
    let (mut ragged, mut even, mut guards) = (vec![], vec![], vec![term.guard]);
    for &axis in &term.domain {
        if let Some(&size) = padded.get(&exprs.extent(axis)) {
            let replacement = exprs.new_axis(exprs.axis_name(axis).to_owned(), size);
            guards.push(exprs.binary(BinaryOp::Lt, axis, exprs.extent(axis)));
            ragged.push(axis);
            even.push(replacement);
        }
    }
    term.guard = exprs.all(guards);
    for id in term.domain.iter_mut().chain(&mut term.index).chain([&mut term.guard, &mut term.value]) {
        *id = exprs.substitute(*id, &ragged, &even);
    }
}

fn guard_ragged_reads(graph: &mut Graph, id: ExprId, done: &mut HashMap<ExprId, ExprId>) -> ExprId {
    if let Some(&result) = done.get(&id) {
        return result;
    }
    let Expr { op, args, ty } = graph.exprs[id].clone();
    let mut args: Vec<_> = args.into_iter().map(|arg| guard_ragged_reads(graph, arg, done)).collect();

    if let Op::Read(value) = op
        && let Definition::Map { axes, .. } = &graph[value].definition
        && axes.iter().any(|&axis| !graph.exprs.is_uniform(graph.exprs.extent(axis)))
    {
        let sizes = graph.sizes_at(value, &args);
        let (inside, nowhere) = (graph.exprs.in_range(&args, &sizes), graph.exprs.int(-1));
        args[0] = graph.exprs.select(inside, args[0], nowhere);
    }
    let result = graph.exprs.make(op, args, ty);
    done.insert(id, result);
    result
}
