//! The graph of a kernel: its tensor values, with an edge from each value to every value that it reads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;
use serde::{Deserialize, Serialize};

use crate::passes::autodiff::Derivation;
use crate::{Element, Expr, ExprId, Exprs, Op, Reduction, Scalar, Signature, SymbolId, SymbolKind, Type};

pub type ValueId = NodeIndex;

/// At every point of `domain` where `guard` holds and `index` is in range, adds `value` at `index`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    pub domain: Vec<ExprId>,
    pub index: Vec<ExprId>,
    pub guard: ExprId,
    pub value: ExprId,
}

impl Term {
    pub fn roots(&self) -> Vec<ExprId> {
        [self.domain.as_slice(), &self.index, &[self.guard, self.value]].concat()
    }

    /// Whether it indexes an axis of `target` with an axis of that size, and no earlier one with the same.
    pub fn is_plain(&self, graph: &Graph, target: ValueId, dim: usize) -> bool {
        let (exprs, index) = (&graph.exprs, self.index[dim]);
        exprs.is_axis(index) && exprs.extent(index) == graph[target].shape[dim] && !self.index[..dim].contains(&index)
    }
}

/// Each element reduces the terms up to its own along the axis `dim`: from the start, or if it is reversed from the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub axes: Vec<ExprId>,
    pub dim: usize,
    pub is_reversed: bool,
    pub reduction: Reduction,
    pub term: ExprId,
    /// What a sum so far is multiplied by before it takes a term, in the gradient of a product. At the start it is 0.
    pub factor: Option<ExprId>,
}

/// A value that is put together from [chunks](crate::passes::chunks). Each writes `part` at `index`, which is in range, for
/// every point of `axes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collected {
    pub start: ExprId,
    pub axes: Vec<ExprId>,
    pub index: Vec<ExprId>,
    pub part: ExprId,
    /// What joins it to the earlier chunks' result, if all write the same elements.
    pub joiner: Option<Reduction>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Definition {
    Input,
    /// One evaluation of `body` an element.
    Map {
        axes: Vec<ExprId>,
        body: ExprId,
    },
    /// Zeros plus the terms: the transpose of a gather. A `for` makes one too.
    Scatter(Vec<Term>),
    /// The greatest of the terms at each element, or -∞.
    ScatterMax(Vec<Term>),
    Scan(Scan),
    Collected(Collected),
}

impl Definition {
    /// The terms of a scatter, and what joins those of one element.
    pub fn scattered(&self) -> Option<(&[Term], Reduction)> {
        match self {
            Definition::Scatter(terms) => Some((terms, Reduction::Sum)),
            Definition::ScatterMax(terms) => Some((terms, Reduction::Max)),
            _ => None,
        }
    }

    /// A scatter of the same kind, with other terms.
    pub fn with_terms(&self, terms: Vec<Term>) -> Definition {
        if matches!(self, Definition::ScatterMax(_)) {
            Definition::ScatterMax(terms)
        } else {
            Definition::Scatter(terms)
        }
    }

    pub fn roots(&self) -> Vec<ExprId> {
        match self {
            Definition::Input => vec![],
            Definition::Map { axes, body } => [axes.as_slice(), &[*body]].concat(),
            Definition::Collected(it) => [&it.axes[..], &it.index, &[it.part, it.start]].concat(),
            Definition::Scan(scan) => scan.axes.iter().copied().chain([scan.term]).chain(scan.factor).collect(),
            Definition::Scatter(terms) | Definition::ScatterMax(terms) => terms.iter().flat_map(Term::roots).collect(),
        }
    }

    /// The same definition with `f` applied to each of its expressions.
    pub fn map(&self, mut f: impl FnMut(ExprId) -> ExprId) -> Definition {
        match self {
            Definition::Input => Definition::Input,
            Definition::Map { axes, body } => {
                Definition::Map { axes: axes.iter().map(|&axis| f(axis)).collect(), body: f(*body) }
            }
            Definition::Collected(collected) => {
                Definition::Collected(Collected { part: f(collected.part), ..collected.clone() })
            }
            Definition::Scan(scan) => {
                let axes = scan.axes.iter().map(|&axis| f(axis)).collect();
                Definition::Scan(Scan { axes, term: f(scan.term), factor: scan.factor.map(f), ..*scan })
            }
            Definition::Scatter(terms) | Definition::ScatterMax(terms) => {
                let map_term = |term: &Term| Term {
                    domain: term.domain.iter().map(|&axis| f(axis)).collect(),
                    index: term.index.iter().map(|&index| f(index)).collect(),
                    guard: f(term.guard),
                    value: f(term.value),
                };
                self.with_terms(terms.iter().map(map_term).collect())
            }
        }
    }
}

/// How a caller holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueKind {
    Tensor,
    /// A tensor for each position of the first axis, each with an address and strides of its own. Where their sizes
    /// differ, the shape has the [longest](SymbolKind::Longest).
    List,
    /// A list of options, or the sizes of a list's tensors. It is known before the launch.
    Numbers,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Value {
    pub name: String,
    pub kind: ValueKind,
    pub element: Element,
    /// Uniform for every value that is stored. A `let` may be ragged: a size may depend on its earlier axes.
    pub shape: Vec<ExprId>,
    pub definition: Definition,
}

/// `#[store]` or `#[inline]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    Store,
    Inline,
}

/// A condition on the inputs that must hold at every point of `domain`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub domain: Vec<ExprId>,
    pub holds: ExprId,
    /// The text of the error, with one `{}` for each of `details`.
    pub message: String,
    pub details: Vec<ExprId>,
}

impl Check {
    pub fn roots(&self) -> Vec<ExprId> {
        [self.domain.as_slice(), &[self.holds], &self.details].concat()
    }

    /// The message, given the values of the details at the offending point.
    pub fn describe(&self, details: &[Scalar]) -> String {
        let details = details.iter().map(Scalar::to_string).chain([String::new()]);
        self.message.split("{}").zip(details).map(|(text, detail)| format!("{text}{detail}")).collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    pub signature: Signature,
    pub exprs: Exprs,
    pub checks: Vec<Check>,
    /// The `let`s whose storage is not left to the compiler.
    pub storage: BTreeMap<ValueId, Storage>,
    /// The `let`s whose values a forward has kept, each with the input that holds it.
    #[serde(skip)]
    pub recalled: BTreeMap<ValueId, ValueId>,
    /// For tests: a stage of more bytes is taken in chunks, however large the call's tensors are.
    pub stage_limit: Option<f64>,
    /// Whether each range that options set is [known to be within its limit](crate::passes::limits::bound_options).
    pub are_options_bounded: bool,
    /// Of a derivative: how it was made.
    #[serde(skip)]
    pub derivation: Option<Arc<Derivation>>,
    values: DiGraph<Value, ()>,
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id]
    }
}

impl Graph {
    pub fn add(&mut self, value: Value) -> ValueId {
        let id = self.values.add_node(value);
        self.link(id);
        id
    }

    /// Adds an intermediate `name[axes] = body`.
    pub fn add_let(&mut self, name: String, axes: Vec<ExprId>, body: ExprId) -> ValueId {
        let shape = axes.iter().map(|&axis| self.exprs.extent(axis)).collect();
        let element = Element::Computed(self.exprs[body].ty);
        self.add(Value { name, kind: ValueKind::Tensor, element, shape, definition: Definition::Map { axes, body } })
    }

    pub fn add_scan(&mut self, name: String, scan: Scan) -> ValueId {
        let shape = scan.axes.iter().map(|&axis| self.exprs.extent(axis)).collect();
        let element = Element::Computed(if scan.reduction.is_search() { Type::Int } else { self.exprs[scan.term].ty });
        self.add(Value { name, kind: ValueKind::Tensor, element, shape, definition: Definition::Scan(scan) })
    }

    pub fn redefine(&mut self, id: ValueId, shape: Vec<ExprId>, definition: Definition) {
        while let Some(edge) = self.values.first_edge(id, petgraph::Outgoing) {
            self.values.remove_edge(edge);
        }
        (self.values[id].shape, self.values[id].definition) = (shape, definition);
        self.link(id);
    }

    fn link(&mut self, id: ValueId) {
        for operand in self.values_read(self[id].definition.roots()) {
            self.values.add_edge(id, operand, ());
        }
    }

    pub fn read(&mut self, value: ValueId, index: Vec<ExprId>) -> ExprId {
        self.exprs.make(Op::Read(value), index, self[value].element.computed())
    }

    pub fn symbol(&mut self, symbol: SymbolId) -> ExprId {
        self.exprs.make(Op::Symbol(symbol), vec![], self.signature.symbols[symbol].ty())
    }

    /// The sizes of `value` at `index`, which differ from its shape only if it is ragged.
    pub fn sizes_at(&mut self, value: ValueId, index: &[ExprId]) -> Vec<ExprId> {
        match self[value].definition.clone() {
            Definition::Map { axes, .. } => {
                axes.iter().map(|&axis| self.exprs.substitute(self.exprs.extent(axis), &axes, index)).collect()
            }
            _ => {
                let shape = self[value].shape.clone();
                let size_at = |size| match (self.size_table(size), index.first()) {
                    (Some(table), Some(&entry)) => self.read(table, vec![entry]),
                    _ => size,
                };
                shape.into_iter().map(size_at).collect()
            }
        }
    }

    /// Whether an axis of `size` stands for all the batch axes.
    pub fn is_batch(&self, size: ExprId) -> bool {
        self.signature
            .batch
            .as_ref()
            .is_some_and(|batch| batch.axes.is_none() && self.exprs[size].op == Op::Symbol(batch.size))
    }

    /// The axis of an input or an output that stands for all the batch axes.
    pub fn batch_dim(&self, value: ValueId) -> Option<usize> {
        self[value].shape.iter().position(|&size| self.is_batch(size))
    }

    /// If `size` is the longest among the tensors of a list, the numbers that give each one's.
    pub fn size_table(&self, size: ExprId) -> Option<ValueId> {
        if let Some(SymbolKind::Longest(table)) = self.symbol_kind(size) { Some(table) } else { None }
    }

    /// The values that `roots` read directly.
    pub fn values_read(&self, roots: impl IntoIterator<Item = ExprId>) -> BTreeSet<ValueId> {
        let read = |id| if let Op::Read(value) = self.exprs[id].op { Some(value) } else { None };
        self.exprs.reachable(roots).into_iter().filter_map(read).collect()
    }

    /// `roots` and all that they are computed from.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = ValueId>) -> BTreeSet<ValueId> {
        let mut search = Dfs::empty(&self.values);
        search.stack.extend(roots);
        std::iter::from_fn(|| search.next(&self.values)).collect()
    }

    /// The values that the outputs and checks need. An input outside this set lends only its shape.
    pub fn live(&self) -> BTreeSet<ValueId> {
        let checked = self.values_read(self.checks.iter().flat_map(Check::roots));
        let mut live = self.needed_by(self.signature.outputs.iter().copied().chain(checked));
        let recalled = self.recalled.iter().filter(|(value, _)| live.contains(value));
        live.extend(Vec::from_iter(recalled.map(|(_, &input)| input)));
        live
    }

    /// The expressions of the live values.
    pub fn live_exprs(&self) -> BTreeSet<ExprId> {
        self.exprs.reachable(self.live().into_iter().flat_map(|id| self[id].definition.roots()))
    }

    /// The values that the length of some range is computed from.
    pub fn range_sources(&self) -> BTreeSet<ValueId> {
        self.needed_by(self.values_read(self.live_exprs().into_iter().filter(|&id| self.exprs.is_axis(id))))
    }

    /// The live values, each after those that it reads; nothing, if they read each other in a circle.
    pub fn in_order(&self) -> Option<Vec<ValueId>> {
        let (mut pending, mut order) = (self.live(), vec![]);
        while !pending.is_empty() {
            let ready = *pending.iter().find(|&&id| self.values.neighbors(id).all(|read| !pending.contains(&read)))?;
            order.extend(pending.take(&ready));
        }
        Some(order)
    }

    /// The values that read `id`, live or not.
    pub fn readers(&self, id: ValueId) -> BTreeSet<ValueId> {
        self.values.neighbors_directed(id, petgraph::Incoming).collect()
    }

    /// The values that `id` reads.
    pub fn operands(&self, id: ValueId) -> BTreeSet<ValueId> {
        self.values.neighbors(id).collect()
    }

    pub fn value_count(&self) -> usize {
        self.values.node_count()
    }

    pub fn is_input(&self, id: ValueId) -> bool {
        matches!(self[id].definition, Definition::Input)
    }

    pub fn is_output(&self, id: ValueId) -> bool {
        self.signature.outputs.contains(&id)
    }

    /// Whether an extent is held to [`max_extent`](crate::passes::limits::max_extent): all are, but those made of
    /// sizes alone, and a choice between two such.
    pub fn is_capped(&self, extent: ExprId) -> bool {
        let is_option = |id| !self.are_options_bounded && matches!(self.symbol_kind(id), Some(SymbolKind::Scalar(_)));
        let parts = || self.exprs.reachable(self.exprs.alternatives(&extent).iter().copied());
        !self.exprs.is_uniform(extent) || parts().into_iter().any(is_option)
    }

    pub fn symbol_kind(&self, id: ExprId) -> Option<SymbolKind> {
        match self.exprs[id] {
            Expr { op: Op::Symbol(symbol), .. } => Some(self.signature.symbols[symbol].kind),
            _ => None,
        }
    }

    /// The bytes that the macro embeds. They are read only by the same build, and are no stored format.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a graph has no part that cannot be encoded")
    }

    pub fn decode(bytes: &[u8]) -> Graph {
        postcard::from_bytes(bytes).expect("the macro and the runtime are of one version")
    }
}
