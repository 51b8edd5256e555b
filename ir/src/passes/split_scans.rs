//! Leaves a scan little to do one step after another: costly terms are stored first, and a long one is cut into blocks.
//!
//! ```text
//! s[t] = sum of x up to t     =>     let local[block, step] = sum of x[128 * block + step] up to step;
//!                                    let carry[block] = sum of local[block, 127] up to block;
//!                                    s[t] = carry[t / 128 - 1] + local[t / 128, t % 128]
//! ```
//!
//! So the order of a scan depends on its length alone. One that multiplies stays whole, as a block's own product could
//! overflow.

use super::split_sums::is_long;
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, ExprId, Graph, Reduction, Scan, ValueId, cost};

/// A term of more operations than this is computed in vectors, and stored.
const MAX_OPERATIONS: f64 = 16.0;

/// Gives the new values, some of which are scans.
pub fn split(graph: &mut Graph, value: ValueId, oracle: &mut Oracle) -> Vec<ValueId> {
    let Definition::Scan(mut scan) = graph[value].definition.clone() else { return vec![] };
    let mut added = vec![];
    for (role, part) in [("terms", Some(&mut scan.term)), ("factors", scan.factor.as_mut())] {
        let is_costly = |graph: &mut Graph, id| {
            cost::operations(graph, &[id], &scan.axes).as_const().is_none_or(|count| count > MAX_OPERATIONS)
        };
        if let Some(part) = part.filter(|part| is_costly(graph, **part)) {
            added.push(graph.add_let(format!("{}_{role}", graph[value].name), scan.axes.clone(), *part));
            *part = graph.read(added[added.len() - 1], scan.axes.clone());
        }
    }
    let stays_whole = scan.reduction.is_search() || scan.reduction == Reduction::Product || scan.factor.is_some();
    let definition = match !stays_whole && is_long(graph, graph[value].shape[scan.dim], oracle) {
        true => in_blocks(graph, value, &scan, &mut added),
        false => Definition::Scan(scan),
    };
    graph.redefine(value, graph[value].shape.clone(), definition);
    added
}

fn in_blocks(graph: &mut Graph, value: ValueId, scan: &Scan, added: &mut Vec<ValueId>) -> Definition {
    let (&Scan { dim, is_reversed, reduction, .. }, exprs) = (scan, &mut graph.exprs);
    let (axis, ty) = (scan.axes[dim], exprs[scan.term].ty);
    let (name, length) = (exprs.axis_name(axis).to_owned(), exprs.extent(axis));
    let [size, last] = [Reduction::BLOCK, Reduction::BLOCK - 1].map(|number| exprs.int(number));
    let blocks = exprs.div_ceil(length, size);
    let (block, step) = (exprs.new_axis(format!("{name}_block"), blocks), exprs.new_axis(format!("{name}_step"), size));
    let start = exprs.binary(BinaryOp::Mul, block, size);
    let position = exprs.binary(BinaryOp::Add, start, step);
    let (exists, identity) = (exprs.binary(BinaryOp::Lt, position, length), exprs.float(reduction.identity(), ty));
    let element = exprs.substitute(scan.term, &[axis], &[position]);
    let term = exprs.select(exists, element, identity);
    let (end, towards_start) = if is_reversed { (exprs.int(0), exprs.int(1)) } else { (last, exprs.int(-1)) };
    let own = [BinaryOp::Div, BinaryOp::Rem].map(|op| exprs.binary(op, axis, size));
    let previous = exprs.binary(BinaryOp::Add, own[0], towards_start);
    let has_previous = exprs.in_range(&[previous], &[blocks]);

    let at = |place: &[ExprId]| [&scan.axes[..dim], place, &scan.axes[dim + 1..]].concat();
    let mut add = |graph: &mut Graph, role: &str, scan| {
        added.push(graph.add_scan(format!("{}_{role}", graph[value].name), scan));
        added[added.len() - 1]
    };
    let local = add(graph, "local", Scan { axes: at(&[block, step]), dim: dim + 1, term, ..*scan });
    let term = graph.read(local, at(&[block, end]));
    let carries = add(graph, "carries", Scan { axes: at(&[block]), term, ..*scan });

    let (local, carry) = (graph.read(local, at(&own)), graph.read(carries, at(&[previous])));
    let carry = graph.exprs.select(has_previous, carry, identity);
    let body = graph.exprs.binary(reduction.operator().expect("it is no search"), carry, local);
    Definition::Map { axes: scan.axes.clone(), body }
}
