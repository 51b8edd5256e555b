//! Has a forward keep what its searches found, so that its derivatives search no more.
//!
//! The position of a `max`, `min`, `argmax` or `argmin` is kept if a derivative needs it, and if there are no more such
//! positions than one of the call's tensors has elements:
//!
//! ```text
//! out[n] = min(m => d(a[n], b[m]))     =>     found[n] = argmin(m => d(a[n], b[m]));     d(a[n], b[found[n]])
//! ```
//!
//! An output that only *selects* an element of an input, as a max pool does, keeps that element's offset, or -1. Its
//! derivatives then read neither that input nor whatever placed the window.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::activity::Activity;
use super::derivatives::{derivative_name, names_in};
use super::keeping::Kept;
use crate::passes::rewrite::rewrite;
use crate::{
    BinaryOp, Check, DType, Definition, Element, Expr, ExprId, Graph, Op, Reduction, UnaryOp, Value, ValueId, ValueKind,
};

/// Past so many, searches are made again.
const MAX_KEPT: usize = 12;

/// Replaces the searches of `graph` that are worth keeping by reads of new inputs.
pub(super) fn keep_searches(graph: Graph) -> (Graph, Vec<Kept>) {
    let activity = Activity::of(&graph, graph.signature.differentiable.iter().copied());
    let mut keeper = Keeper { names: names_in(&graph), graph, activity, kept: vec![] };
    for id in keeper.graph.in_order().expect("the graph is valid").into_iter().rev() {
        if keeper.graph.live().contains(&id) && !keeper.keep_selection(id) {
            while keeper.keep_positions(id) {}
        }
    }
    (keeper.graph, keeper.kept)
}

struct Keeper {
    graph: Graph,
    activity: Activity,
    names: BTreeSet<String>,
    kept: Vec<Kept>,
}

/// The one element of an input that an expression selects.
struct Selected {
    input: ValueId,
    /// Nothing for an index that a search moves.
    index: Vec<Option<ExprId>>,
}

impl Keeper {
    /// Adds a kept tensor for the value `of`, and reads it.
    fn keep(&mut self, of: ValueId, dtype: DType, axes: Vec<ExprId>, body: ExprId, check: Option<Check>) -> ExprId {
        let id = self.graph.add(Value {
            name: derivative_name(&mut self.names, "found", &self.graph[of].name),
            kind: ValueKind::Tensor,
            element: Element::Fixed(dtype),
            shape: axes.iter().map(|&axis| self.graph.exprs.extent(axis)).collect(),
            definition: Definition::Input,
        });
        self.kept.push(Kept { id, definition: Definition::Map { axes: axes.clone(), body }, check });
        self.graph.read(id, axes)
    }

    /// Keeps the offset of what `id` selects, if it is an output that does nothing else. As nothing reads an output,
    /// its value does not matter where it has no gradient.
    fn keep_selection(&mut self, id: ValueId) -> bool {
        let Definition::Map { axes, body } = self.graph[id].definition.clone() else { return false };
        let mut selected = None;
        let offset = self.graph.is_output(id).then(|| self.offset(body, &axes, &mut selected)).flatten();
        let (Some(offset), Some(Selected { input, mut index })) = (offset, selected) else { return false };
        let moved = Vec::from_iter((0..index.len()).filter(|&dim| index[dim].is_none()));
        if moved.is_empty() || self.kept.len() == MAX_KEPT {
            return false;
        }

        let (shape, name) = (self.graph[input].shape.clone(), self.graph[input].name.clone());
        let exprs = &mut self.graph.exprs;
        let (one, limit) = (exprs.int(1), exprs.int(1 << 31));
        let span = moved.iter().fold(one, |span, &dim| exprs.binary(BinaryOp::Mul, span, shape[dim]));
        let message = format!("the searched axes of `{name}` have {{}} elements, but a kept offset is below 2^31");
        let check =
            Check { domain: vec![], holds: exprs.binary(BinaryOp::Le, span, limit), message, details: vec![span] };
        let kept = self.keep(id, DType::I32, axes.clone(), offset, Some(check));

        let (exprs, mut rest) = (&mut self.graph.exprs, kept);
        for &dim in moved[1..].iter().rev() {
            index[dim] = Some(exprs.binary(BinaryOp::Rem, rest, shape[dim]));
            rest = exprs.binary(BinaryOp::Div, rest, shape[dim]);
        }
        index[moved[0]] = Some(rest);
        let (is_found, element) = (self.is_found(kept), self.graph.read(input, index.into_iter().flatten().collect()));
        let body = self.graph.exprs.guarded(is_found, element);
        self.graph.redefine(id, self.graph[id].shape.clone(), Definition::Map { axes, body });
        true
    }

    /// The offset along the searched axes of the element that `id` is, or -1 where it has no gradient. Nothing, if `id`
    /// does more than choose among constants and one read.
    fn offset(&mut self, id: ExprId, axes: &[ExprId], selected: &mut Option<Selected>) -> Option<ExprId> {
        let none = self.graph.exprs.int(-1);
        if !self.activity.includes(&self.graph.exprs, id) {
            return Some(none);
        }
        let Expr { op, args, .. } = self.graph.exprs[id].clone();
        let (condition, offset) = match op {
            Op::Select => {
                let (first, second) = (self.offset(args[1], axes, selected)?, self.offset(args[2], axes, selected)?);
                return Some(self.graph.exprs.select(args[0], first, second));
            }
            Op::Reduce(Reduction::Max | Reduction::Min) => {
                let (offset, winner) = (self.offset(args[1], axes, selected)?, self.position(id));
                (self.is_found(winner), self.graph.exprs.substitute(offset, &args[..1], &[winner]))
            }
            Op::Read(value) if let Definition::Map { axes: own, body } = self.graph[value].definition.clone() => {
                let (inside, element) = self.graph.exprs.element(body, &own, &args);
                (inside, self.offset(element, axes, selected)?)
            }
            Op::Read(input)
                if selected.is_none() && self.graph.is_input(input) && self.graph[input].kind == ValueKind::Tensor =>
            {
                let (shape, exprs) = (self.graph[input].shape.clone(), &mut self.graph.exprs);
                let stays = |index: &ExprId| exprs.free_axes(*index).iter().all(|axis| axes.contains(axis));
                *selected =
                    Some(Selected { input, index: args.iter().map(|&index| Some(index).filter(stays)).collect() });
                let (moved, sizes): (Vec<_>, Vec<_>) = args.into_iter().zip(shape).filter(|(at, _)| !stays(at)).unzip();
                let offset = moved.iter().zip(&sizes).skip(1).fold(*moved.first()?, |offset, (&index, &size)| {
                    let start = exprs.binary(BinaryOp::Mul, offset, size);
                    exprs.binary(BinaryOp::Add, start, index)
                });
                (exprs.in_range(&moved, &sizes), offset)
            }
            _ => return None,
        };
        Some(self.graph.exprs.select(condition, offset, none))
    }

    /// Replaces the outermost searches of `value` by their winners. Tells whether there were any.
    fn keep_positions(&mut self, value: ValueId) -> bool {
        let (roots, mut positions, mut winners) =
            (self.graph[value].definition.roots(), HashMap::new(), HashMap::new());
        for (id, conditions) in self.searches(&roots).into_iter().take(MAX_KEPT - self.kept.len()) {
            let (position, exprs) = (self.position(id), &mut self.graph.exprs);
            // In the order of the value's own axes, the two can share a launch.
            let mut axes = exprs.free_axes(id).to_vec();
            axes.sort_by_key(|axis| roots.iter().position(|root| root == axis).unwrap_or(roots.len()));
            // A search in a branch that is not taken stays undone.
            let is_known = |&condition: &ExprId| exprs.free_axes(condition).iter().all(|axis| axes.contains(axis));
            let known = Vec::from_iter(conditions.into_iter().filter(is_known));
            let (is_needed, none) = (exprs.all(known), exprs.int(-1));
            let body = exprs.select(is_needed, position, none);
            let kept = *positions.entry(body).or_insert_with(|| self.keep(value, DType::I64, axes, body, None));
            winners.insert(id, self.winner(id, kept));
        }
        rewrite(&mut self.graph, value, (), &|_, id, ()| winners.get(&id).copied());
        !winners.is_empty()
    }

    /// The outermost searches under `roots` that are worth keeping, each with conditions that hold wherever it is used.
    fn searches(&mut self, roots: &[ExprId]) -> Vec<(ExprId, BTreeSet<ExprId>)> {
        let (mut pending, mut found) = (BTreeMap::from_iter(roots.iter().map(|&root| (root, BTreeSet::new()))), vec![]);
        while let Some((id, conditions)) = pending.pop_last() {
            if self.is_worth_keeping(id) {
                found.push((id, conditions));
            } else if !self.graph.exprs.is_axis(id) {
                let Expr { op, args, .. } = self.graph.exprs[id].clone();
                for (place, &arg) in args.iter().enumerate() {
                    let mut conditions = conditions.clone();
                    match (op, place) {
                        (Op::Select, 1) => conditions.extend(self.graph.exprs.conjuncts(args[0])),
                        (Op::Select, 2) => conditions.extend([self.graph.exprs.unary(UnaryOp::Not, args[0])]),
                        _ => {}
                    }
                    pending.entry(arg).and_modify(|common| *common = &*common & &conditions).or_insert(conditions);
                }
            }
        }
        found
    }

    fn is_worth_keeping(&self, id: ExprId) -> bool {
        let (graph, exprs) = (&self.graph, &self.graph.exprs);
        let is_search = match exprs[id].op {
            Op::Reduce(Reduction::Max | Reduction::Min) => exprs[id].ty.is_float(),
            op => matches!(op, Op::Reduce(Reduction::ArgMax | Reduction::ArgMin)),
        };
        let sizes =
            || exprs.free_axes(id).iter().filter(|&&axis| !exprs.is_short(axis)).map(|&axis| exprs.extent(axis));
        let fits = |tensor: ValueId| {
            let count = |size| graph[tensor].shape.iter().filter(|&&other| other == size).count();
            graph[tensor].kind == ValueKind::Tensor
                && sizes().all(|size| sizes().filter(|&other| other == size).count() <= count(size))
        };
        // A range that ends below 0 is empty, but is no size.
        let is_negative = |&axis: &ExprId| exprs.as_const(exprs.extent(axis)).is_some_and(|end| end.to_i64() < 0);
        is_search
            && !exprs.free_axes(id).iter().any(is_negative)
            && graph.signature.inputs().chain(graph.signature.outputs.iter().copied()).any(fits)
            && exprs.reachable([id]).into_iter().any(|part| exprs.is_loop(part))
    }

    /// Where the search `id` ends.
    fn position(&mut self, id: ExprId) -> ExprId {
        match self.graph.exprs.as_reduction(id) {
            Some((Reduction::Max, axis, body)) => self.graph.exprs.reduce(Reduction::ArgMax, axis, body),
            Some((Reduction::Min, axis, body)) => self.graph.exprs.reduce(Reduction::ArgMin, axis, body),
            _ => id,
        }
    }

    /// The result of the search `id`, given its `position`.
    fn winner(&mut self, id: ExprId, position: ExprId) -> ExprId {
        let (reduction, axis, body) = self.graph.exprs.as_reduction(id).expect("a search");
        let empty = match reduction {
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
            _ => return position,
        };
        let (is_found, exprs) = (self.is_found(position), &mut self.graph.exprs);
        let (best, empty) = (exprs.substitute(body, &[axis], &[position]), exprs.float(empty, exprs[id].ty));
        exprs.select(is_found, best, empty)
    }

    fn is_found(&mut self, position: ExprId) -> ExprId {
        let zero = self.graph.exprs.int(0);
        self.graph.exprs.binary(BinaryOp::Le, zero, position)
    }
}
