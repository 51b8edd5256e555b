//! Gives each member of a region a value for one chunk, from which the member itself is then collected.

use std::collections::BTreeMap;

use super::region::{Member, Region, Role};
use crate::cost::{self, Count};
use crate::guards::Oracle;
use crate::passes::rewrite::{Rewriter, rewritten};
use crate::{
    BinaryOp, Collected, Definition, Element, ExprId, Exprs, Graph, Op, Reduction, Scan, Term, Type, Value, ValueId,
};

/// Gives the new values, each with its origin; nothing, if a position of the region `must_fit` and would not.
pub(super) fn rewrite(region: Region, must_fit: bool, oracle: &mut Oracle) -> Option<Vec<(ValueId, ValueId)>> {
    let Region { graph, large, size, members, split: mut added } = region;
    // Limits know a capped axis by its extent, which must stay as it is.
    let parts = graph.exprs.reachable(members.keys().flat_map(|&id| graph[id].definition.roots()));
    if parts.into_iter().any(|id| graph.exprs.is_axis(id) && graph.is_capped(graph.exprs.extent(id))) {
        return None;
    }
    let length = chunk_length(graph, size, (&members, must_fit), oracle)?;
    let start = graph.exprs.make(Op::ChunkStart, vec![length], Type::Int);
    let mut chunk = Chunk { length, start, locals: BTreeMap::new() };
    for id in graph.in_order()?.into_iter().filter(|id| members.contains_key(id)) {
        let (whole, member) = (graph[id].clone(), &members[&id]);
        let (mut shape, definition) =
            (whole.shape.clone(), chunk.definition(&mut graph.exprs, &whole.definition, member));
        if let Role::Cut(dim) = member.role {
            shape[dim] = length;
        }
        let (name, element) = (format!("{}_chunk", whole.name), Element::Computed(whole.element.computed()));
        let local = graph.add(Value { name, element, shape, definition, kind: whole.kind });
        added.push((local, id));
        added.extend(chunk.collect(graph, id, local, member.role).map(|total| (total, id)));
    }
    (&graph.live() & large).iter().all(|id| !members.contains_key(id)).then_some(added)
}

/// As many positions as the budget has room for, in chunks that are about equal.
fn chunk_length(
    graph: &mut Graph,
    size: ExprId,
    (members, must_fit): (&BTreeMap<ValueId, Member>, bool),
    oracle: &mut Oracle,
) -> Option<ExprId> {
    let (mut per_position, mut sizes) = (Count::default(), vec![]);
    for (&id, member) in members {
        let (mut shape, bytes) = (graph[id].shape.clone(), oracle.prim(graph[id].element.computed()).bytes() as f64);
        match member.role {
            Role::Cut(dim) => {
                shape.remove(dim);
                per_position = per_position + Count::elements(&graph.exprs, &shape) * bytes;
            }
            Role::Joined(_) => sizes.push(Count::elements(&graph.exprs, &shape) * bytes),
        }
    }
    let fit = Vec::from_iter(
        sizes.iter().chain([&per_position]).map(|bytes| cost::fits(graph, bytes, cost::FREE_BYTES, oracle)),
    );
    let all_fit = graph.exprs.all(fit);
    (!must_fit || oracle.holds(graph, all_fit)).then_some(())?;

    let (budget, exprs) = (graph.stage_limit.unwrap_or(cost::FREE_BYTES), &mut graph.exprs);
    let (budget, per_position, one) = (exprs.float(budget, Type::F64), per_position.expr(exprs), exprs.int(1));
    let positions = exprs.binary(BinaryOp::Div, budget, per_position);
    let positions = exprs.cast(positions, Type::Int);
    let most = exprs.binary(BinaryOp::Max, positions, one);
    let count = exprs.div_ceil(size, most);
    let even = exprs.div_ceil(size, count);
    let region = Op::Chunk(graph.value_count());
    Some(graph.exprs.make(region, vec![size, even], Type::Int))
}

struct Chunk {
    length: ExprId,
    start: ExprId,
    /// The value for one chunk of each member that is cut, and the axis along which it is.
    locals: BTreeMap<ValueId, (ValueId, usize)>,
}

impl Chunk {
    fn definition(&self, exprs: &mut Exprs, whole: &Definition, member: &Member) -> Definition {
        let own = Vec::from_iter(
            member.axes.iter().map(|&axis| exprs.new_axis(exprs.axis_name(axis).to_owned(), self.length)),
        );
        let Some((terms, _)) = whole.scattered() else {
            let (axis, own) = (member.axes[0], own[0]);
            return match (member.role, whole) {
                (Role::Joined(_), Definition::Map { axes, body }) => {
                    Definition::Map { axes: axes.clone(), body: self.reduction(exprs, *body, (axis, own)) }
                }
                (_, Definition::Map { axes, body }) => {
                    Definition::Map { axes: renamed(axes, (axis, own)), body: self.local(exprs, *body, (axis, own)) }
                }
                (_, Definition::Scan(scan)) => {
                    let mut local = |id| self.local(exprs, id, (axis, own));
                    let (term, factor) = (local(scan.term), scan.factor.map(local));
                    Definition::Scan(Scan { axes: renamed(&scan.axes, (axis, own)), term, factor, ..*scan })
                }
                _ => unreachable!("a member is a map, a scan or a scatter"),
            };
        };
        let local_term = |(term, pair): (&Term, (ExprId, ExprId))| {
            let mut local = |id| self.local(exprs, id, pair);
            let (guard, value, mut index) =
                (local(term.guard), local(term.value), Vec::from_iter(term.index.iter().copied().map(local)));
            if let Role::Cut(dim) = member.role {
                index[dim] = pair.1;
            }
            Term { domain: renamed(&term.domain, pair), index, guard, value }
        };
        whole.with_terms(terms.iter().zip(member.axes.iter().copied().zip(own)).map(local_term).collect())
    }

    /// The nest of reductions `id`, with that over `axis` taking one chunk.
    fn reduction(&self, exprs: &mut Exprs, id: ExprId, (axis, own): (ExprId, ExprId)) -> ExprId {
        let (reduction, over, body) = exprs.as_reduction(id).expect("the nest has the axis");
        let (over, body) = match over == axis {
            true => (own, self.local(exprs, body, (axis, own))),
            false => (over, self.reduction(exprs, body, (axis, own))),
        };
        exprs.reduce(reduction, over, body)
    }

    /// `id` at the position `own` of the chunk, where it reads the members' own chunks.
    fn local(&self, exprs: &mut Exprs, id: ExprId, (axis, own): (ExprId, ExprId)) -> ExprId {
        let position = exprs.binary(BinaryOp::Add, self.start, own);
        let id = exprs.substitute(id, &[axis], &[position]);
        rewritten(exprs, id, (), &|rewriter: &mut Rewriter<()>, id, ()| {
            let read = rewriter.exprs[id].clone();
            let Op::Read(value) = read.op else { return None };
            let &(local, dim) = self.locals.get(&value).filter(|&&(_, dim)| read.args[dim] == position)?;
            let mut index = Vec::from_iter(read.args.iter().map(|&index| rewriter.rewritten(index, ())));
            index[dim] = own;
            Some(rewriter.exprs.make(Op::Read(local), index, read.ty))
        })
    }

    /// Defines the member `id` from its chunks. A float sum is collected in an `f64` total, which this gives.
    fn collect(&mut self, graph: &mut Graph, id: ValueId, local: ValueId, role: Role) -> Option<ValueId> {
        let (whole, sizes) = (graph[id].clone(), graph[local].shape.clone());
        let axes =
            Vec::from_iter(sizes.iter().enumerate().map(|(dim, &size)| graph.exprs.new_axis(format!("d{dim}"), size)));
        let (part, index) = (graph.read(local, axes.clone()), axes.clone());
        let mut collected = Collected { start: self.start, axes: axes.clone(), index, part, joiner: None };
        match role {
            Role::Cut(dim) => {
                collected.index[dim] = graph.exprs.binary(BinaryOp::Add, self.start, axes[dim]);
                self.locals.insert(id, (local, dim));
            }
            Role::Joined(joiner) => collected.joiner = Some(joiner),
        }
        let ty = whole.element.computed();
        if role != Role::Joined(Reduction::Sum) || !ty.is_float() {
            graph.redefine(id, whole.shape, Definition::Collected(collected));
            return None;
        }
        let definition = Definition::Collected(Collected { part: graph.exprs.cast(part, Type::F64), ..collected });
        let (name, element) = (format!("{}_wide", whole.name), Element::Computed(Type::F64));
        let total = graph.add(Value { name, element, definition, ..whole.clone() });
        let sum = graph.read(total, axes.clone());
        let body = graph.exprs.cast(sum, ty);
        graph.redefine(id, whole.shape, Definition::Map { axes, body });
        Some(total)
    }
}

fn renamed(axes: &[ExprId], (old, new): (ExprId, ExprId)) -> Vec<ExprId> {
    axes.iter().map(|&axis| if axis == old { new } else { axis }).collect()
}
