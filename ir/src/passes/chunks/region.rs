//! Finds what must be computed chunk by chunk along with a large stage, and along which of its axes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::passes::rewrite::rewrite;
use crate::{Definition, Element, ExprId, Exprs, Graph, Op, Reduction, Term, Value, ValueId, ValueKind, cost};

/// How a value takes part.
#[derive(Clone)]
pub(super) struct Member {
    /// The chunked axis: of a map or a scan, or of each term of a scatter.
    pub axes: Vec<ExprId>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A chunk gives some of its positions along this axis.
    Cut(usize),
    /// It reduces over the axis, so a chunk gives a share of every element.
    Joined(Reduction),
}

pub(super) struct Region<'a> {
    pub graph: &'a mut Graph,
    pub large: &'a BTreeSet<ValueId>,
    /// The extent of the chunked axis.
    pub size: ExprId,
    pub members: BTreeMap<ValueId, Member>,
    /// The values that were split off readers, each with its reader.
    pub split: Vec<(ValueId, ValueId)>,
}

impl<'a> Region<'a> {
    pub fn grow(graph: &'a mut Graph, (seed, dim): (ValueId, usize), large: &'a BTreeSet<ValueId>) -> Option<Self> {
        let size = graph[seed].shape[dim];
        let mut region = Region { graph, large, size, members: BTreeMap::new(), split: vec![] };
        region.cut(seed, dim)?;
        loop {
            let needed = region.graph.needed_by(region.members.keys().copied());
            let mut outside = region.graph.in_order()?.into_iter().filter(|id| !region.members.contains_key(id));
            let is_member = |id: &ValueId| region.members.contains_key(id);
            let is_cut = |id: &ValueId| region.dim(*id).is_some();
            // It is needed within a chunk, or needs one; or it lies between two members.
            let next = outside.find(|&id| {
                let operands = region.graph.operands(id);
                (large.contains(&id) && region.graph.readers(id).iter().any(is_member))
                    || operands.iter().any(|read| is_member(read) && large.contains(read))
                    || (needed.contains(&id) && operands.iter().any(is_cut))
            });
            let Some(id) = next else { return Some(region) };
            region.include(id)?;
        }
    }

    pub fn dim(&self, id: ValueId) -> Option<usize> {
        if let Role::Cut(dim) = self.members.get(&id)?.role { Some(dim) } else { None }
    }

    fn axes_read(&self, id: ValueId) -> BTreeSet<ExprId> {
        self.indices(self.graph[id].definition.roots())
    }

    /// The indices along the chunked axis, in the reads of members under `roots`.
    fn indices(&self, roots: Vec<ExprId>) -> BTreeSet<ExprId> {
        let exprs = &self.graph.exprs;
        let index = |id| if let Op::Read(value) = exprs[id].op { Some(exprs[id].args[self.dim(value)?]) } else { None };
        exprs.reachable(roots).into_iter().filter_map(index).collect()
    }

    fn is_chunked(&self, axis: ExprId) -> bool {
        self.graph.exprs.is_axis(axis) && self.graph.exprs.extent(axis) == self.size
    }

    fn cut(&mut self, id: ValueId, dim: usize) -> Option<()> {
        let axes = match &self.graph[id].definition {
            Definition::Map { axes, .. } => vec![axes[dim]],
            Definition::Scan(scan) if scan.dim != dim => vec![scan.axes[dim]],
            definition => {
                let is_plain = |term: &Term| term.is_plain(self.graph, id, dim).then_some(term.index[dim]);
                definition.scattered()?.0.iter().map(is_plain).collect::<Option<_>>()?
            }
        };
        (self.graph[id].kind == ValueKind::Tensor && axes.iter().all(|&axis| self.is_chunked(axis))).then_some(())?;
        self.members.insert(id, Member { axes, role: Role::Cut(dim) });
        Some(())
    }

    /// Makes `id` a member, or else the parts of it that read one.
    fn include(&mut self, id: ValueId) -> Option<()> {
        let read = self.axes_read(id);
        if read.is_empty() {
            return self.cut(id, self.dim_in_readers(id)?);
        }
        read.iter().all(|&axis| self.is_chunked(axis)).then_some(())?;
        if self.graph[id].definition.scattered().is_some() {
            return self.include_scatter(id);
        }
        let (own, _) = cost::domains(&self.graph[id].definition).remove(0);
        match own.iter().position(|axis| read.contains(axis)) {
            Some(dim) => self.cut(id, dim),
            None => self.split_reductions(id, &read),
        }
    }

    /// The axis of `id` that some member indexes with the chunked one.
    fn dim_in_readers(&self, id: ValueId) -> Option<usize> {
        let exprs = &self.graph.exprs;
        self.members.iter().find_map(|(&reader, member)| {
            let reads = exprs.reachable(self.graph[reader].definition.roots()).into_iter();
            let mut reads = reads.filter(|&read| exprs[read].op == Op::Read(id));
            reads.find_map(|read| exprs[read].args.iter().position(|index| member.axes.contains(index)))
        })
    }

    /// Gives a `let` to each reduction in `id` over one of `axes`.
    fn split_reductions(&mut self, id: ValueId, axes: &BTreeSet<ExprId>) -> Option<()> {
        let (mut open, mut reads) = (BTreeSet::from_iter(self.graph[id].definition.roots()), HashMap::new());
        while let Some(part) = open.pop_last() {
            let Some((reduction, axis)) = reduced_axis(&self.graph.exprs, part, axes) else {
                open.extend(&self.graph.exprs[part].args);
                continue;
            };
            let own = self.graph.exprs.free_axes(part).to_vec();
            let total = self.graph.add_let(format!("{}_total{}", self.graph[id].name, reads.len()), own.clone(), part);
            self.members.insert(total, Member { axes: vec![axis], role: Role::Joined(reduction) });
            self.split.push((total, id));
            reads.insert(part, self.graph.read(total, own));
        }
        rewrite(self.graph, id, (), &|_, part, ()| reads.get(&part).copied());
        self.axes_read(id).is_empty().then_some(())
    }

    /// Unless it can be cut, the terms that read members become a scatter of their own.
    fn include_scatter(&mut self, id: ValueId) -> Option<()> {
        let whole = self.graph[id].clone();
        let (terms, joiner) = whole.definition.scattered()?;
        let axis_of = |term: &Term| self.indices(term.roots()).first().copied();
        let (inside, outside): (Vec<_>, Vec<_>) = terms.iter().cloned().partition(|term| axis_of(term).is_some());
        let axes = inside.iter().map(|term| axis_of(term).filter(|axis| term.domain.contains(axis)));
        let axes: Vec<_> = axes.collect::<Option<_>>()?;
        let is_own = |&dim: &usize| inside.iter().zip(&axes).all(|(term, &axis)| term.index[dim] == axis);
        if (0..whole.shape.len()).find(is_own).and_then(|dim| self.cut(id, dim)).is_some() {
            return Some(());
        }
        (whole.kind == ValueKind::Tensor).then_some(())?;
        let (graph, element) = (&mut *self.graph, Element::Computed(whole.element.computed()));
        let index = Vec::from_iter(whole.shape.iter().map(|&size| graph.exprs.new_axis("d", size)));
        let mut add = |role: &str, terms| {
            let (name, definition) = (format!("{}_{role}", whole.name), whole.definition.with_terms(terms));
            let part = graph.add(Value { name, element, definition, ..whole.clone() });
            self.split.push((part, id));
            (part, graph.read(part, index.clone()))
        };
        let ((total, mut body), rest) = (add("total", inside), (!outside.is_empty()).then(|| add("rest", outside).1));
        body = rest.map_or(body, |rest| graph.exprs.binary(joiner.operator().expect("it is no search"), body, rest));
        graph.redefine(id, whole.shape, Definition::Map { axes: index, body });
        self.members.insert(total, Member { axes, role: Role::Joined(joiner) });
        Some(())
    }
}

/// If `id` is a nest of reductions of one kind, the one of `axes` that it takes.
fn reduced_axis(exprs: &Exprs, id: ExprId, axes: &BTreeSet<ExprId>) -> Option<(Reduction, ExprId)> {
    let (reduction, axis, body) = exprs.as_reduction(id).filter(|(reduction, ..)| !reduction.is_search())?;
    match axes.contains(&axis) {
        true => Some((reduction, axis)),
        false => reduced_axis(exprs, body, axes).filter(|&(inner, _)| inner == reduction),
    }
}
