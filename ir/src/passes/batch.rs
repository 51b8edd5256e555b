//! Splits the axis that stands for the batch into the axes that a call has, each with a stride of its own.
//!
//! ```text
//! out[b, i] = x[b, i] * b     =>     out[b.0, b.1, i] = x[b.0, b.1, i] * (b.0 * B.1 + b.1)
//! ```

use std::collections::HashMap;

use crate::{BinaryOp, Check, Definition, Expr, ExprId, Exprs, Graph, Op, Reduction, Scan, SymbolKind, Term, ValueId};

/// `flat` with `rank` batch axes. Values keep their ids, and the new sizes come after the other symbols.
pub fn split(flat: &Graph, rank: usize) -> Graph {
    let mut graph = flat.clone();
    let name = &flat.signature.symbols[flat.signature.batch.as_ref().expect("there are batch axes").size].name;
    let symbols =
        Vec::from_iter((0..rank).map(|dim| graph.signature.add_symbol(format!("{name}.{dim}"), SymbolKind::Dimension)));
    let sizes = symbols.iter().map(|&symbol| graph.symbol(symbol)).collect();
    graph.signature.batch.as_mut().expect("there are batch axes").axes = Some(symbols);

    let mut pass = Split { flat, graph, sizes, parts: HashMap::new(), done: HashMap::new() };
    let values = || (0..flat.value_count()).map(ValueId::new);
    let roots = values().flat_map(|value| [flat[value].definition.roots(), flat[value].shape.clone()].concat());
    for id in flat.exprs.reachable(roots.chain(flat.checks.iter().flat_map(Check::roots))) {
        let rebuilt = pass.rebuilt(id);
        pass.done.insert(id, rebuilt);
    }
    values().for_each(|value| pass.redefine(value));
    let check = |Check { domain, holds, message, details }: &Check| Check {
        domain: pass.domain(domain),
        holds: pass.done[holds],
        message: message.clone(),
        details: details.iter().map(|detail| pass.done[detail]).collect(),
    };
    pass.graph.checks = flat.checks.iter().map(check).collect();
    for solved in &mut pass.graph.signature.solved {
        if flat.batch_dim(solved.input).is_some_and(|dim| dim < solved.dim) {
            solved.dim = solved.dim + rank - 1;
        }
    }
    pass.graph
}

/// `graph`, with the batch axes that `model` has.
pub fn split_like(graph: Graph, model: &Graph) -> Graph {
    let rank = |graph: &Graph| Some(graph.signature.batch.as_ref()?.axes.as_ref()?.len());
    match (rank(&graph), rank(model)) {
        (None, Some(rank)) => split(&graph, rank),
        _ => graph,
    }
}

struct Split<'a> {
    flat: &'a Graph,
    graph: Graph,
    sizes: Vec<ExprId>,
    /// The axes that each axis over the batch becomes.
    parts: HashMap<ExprId, Vec<ExprId>>,
    done: HashMap<ExprId, ExprId>,
}

impl Split<'_> {
    /// What `id` becomes, once its operands are done.
    fn rebuilt(&mut self, id: ExprId) -> ExprId {
        let (Expr { op, args, ty }, exprs) = (&self.flat.exprs[id], &mut self.graph.exprs);
        match *op {
            Op::Axis(_) if self.flat.is_batch(args[0]) => {
                let name = self.flat.exprs.axis_name(id);
                let parts =
                    self.sizes.iter().enumerate().map(|(dim, &size)| exprs.new_axis(format!("{name}.{dim}"), size));
                let parts = self.parts.entry(id).or_insert(parts.collect());
                ravel(exprs, parts, &self.sizes)
            }
            Op::Read(value) => {
                let (index, is_inside) = self.index(value, args);
                let read = self.graph.read(value, index);
                self.graph.exprs.guarded(is_inside, read)
            }
            // A search gives a position in the whole batch.
            Op::Reduce(reduction @ (Reduction::ArgMax | Reduction::ArgMin)) => {
                let body = self.joined(args[0], self.done[&args[1]]);
                let axis = if self.parts.contains_key(&args[0]) { args[0] } else { self.done[&args[0]] };
                self.graph.exprs.reduce(reduction, axis, body)
            }
            Op::Reduce(reduction) => {
                let axes = self.domain(&args[..1]);
                axes.into_iter().rfold(self.done[&args[1]], |body, axis| self.graph.exprs.reduce(reduction, axis, body))
            }
            _ => exprs.make(*op, args.iter().map(|arg| self.done[arg]).collect(), *ty),
        }
    }

    /// `id`, which is done, in terms of the whole `axis` again.
    fn joined(&mut self, axis: ExprId, id: ExprId) -> ExprId {
        let Some(parts) = self.parts.get(&axis) else { return id };
        let index = unravel(&mut self.graph.exprs, axis, &self.sizes);
        self.graph.exprs.substitute(id, parts, &index)
    }

    fn domain(&self, axes: &[ExprId]) -> Vec<ExprId> {
        axes.iter().flat_map(|axis| self.parts.get(axis).cloned().unwrap_or_else(|| vec![self.done[axis]])).collect()
    }

    fn is_split(&self, value: ValueId, dim: usize) -> bool {
        self.flat.is_batch(self.flat[value].shape[dim])
    }

    /// The index into `value`, and what else must hold for it to be in range.
    fn index(&mut self, value: ValueId, flat: &[ExprId]) -> (Vec<ExprId>, ExprId) {
        let (mut index, mut conditions) = (vec![], vec![]);
        for (dim, position) in flat.iter().enumerate() {
            let (is_split, exprs, done) = (self.is_split(value, dim), &mut self.graph.exprs, self.done[position]);
            match self.parts.get(position) {
                _ if !is_split => index.push(done),
                Some(parts) => index.extend(parts),
                None if self.sizes.is_empty() => {
                    let zero = exprs.int(0);
                    conditions.push(exprs.binary(BinaryOp::Eq, done, zero));
                }
                None => index.extend(unravel(exprs, done, &self.sizes)),
            }
        }
        (index, self.graph.exprs.all(conditions))
    }

    fn redefine(&mut self, value: ValueId) {
        let sizes = self.flat[value].shape.iter().enumerate();
        let shape = sizes
            .flat_map(|(dim, size)| if self.is_split(value, dim) { self.sizes.clone() } else { vec![self.done[size]] });
        let shape = shape.collect();
        let definition = match &self.flat[value].definition {
            Definition::Input => Definition::Input,
            Definition::Map { axes, body } => Definition::Map { axes: self.domain(axes), body: self.done[body] },
            Definition::Scatter(terms) => Definition::Scatter(self.terms(value, terms)),
            Definition::ScatterMax(terms) => Definition::ScatterMax(self.terms(value, terms)),
            Definition::Scan(scan) => Definition::Scan(Scan {
                axes: self.domain(&scan.axes),
                dim: self.domain(&scan.axes[..scan.dim]).len(),
                term: self.done[&scan.term],
                factor: scan.factor.map(|factor| self.done[&factor]),
                ..*scan
            }),
            Definition::Collected(_) => unreachable!("chunks are made later"),
        };
        self.graph.redefine(value, shape, definition);
    }

    fn terms(&mut self, target: ValueId, terms: &[Term]) -> Vec<Term> {
        terms.iter().map(|term| self.term(target, term)).collect()
    }

    fn term(&mut self, target: ValueId, Term { domain, index, guard, value }: &Term) -> Term {
        let (index, is_inside) = self.index(target, index);
        let guard = self.graph.exprs.all([self.done[guard], is_inside]);
        Term { domain: self.domain(domain), index, guard, value: self.done[value] }
    }
}

/// The row-major position of `index`.
fn ravel(exprs: &mut Exprs, index: &[ExprId], sizes: &[ExprId]) -> ExprId {
    let Some(&first) = index.first() else { return exprs.int(0) };
    index.iter().zip(sizes).skip(1).fold(first, |outer, (&part, &size)| {
        let start = exprs.binary(BinaryOp::Mul, outer, size);
        exprs.binary(BinaryOp::Add, start, part)
    })
}

/// The index at a row-major `position`. Where that is out of range, so is some part.
fn unravel(exprs: &mut Exprs, mut position: ExprId, sizes: &[ExprId]) -> Vec<ExprId> {
    let mut index = vec![position; sizes.len()];
    for (dim, &size) in sizes.iter().enumerate().skip(1).rev() {
        index[dim] = exprs.binary(BinaryOp::Rem, position, size);
        position = exprs.binary(BinaryOp::Div, position, size);
        index[0] = position;
    }
    index
}
