//! The plan of a program: what each launch computes, and by which kind of schedule. It serves both targets.
//!
//! A [`Launch`] holds all that the schedules could choose among. A [`Variant`] is that choice for one call.

mod print;
mod vector_axis;

use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::passes::taps::{self, Group, TapForm};
use gatherfuse_ir::{Definition, ExprId, Graph, SymbolId, ValueId};
use vector_axis::Candidate;
pub(crate) use vector_axis::{adjoining_dim, moved, step_along, varying};

use crate::{MAX_BIN_ENTRIES, MAX_ITEM_ENTRIES, Prepared, Target};

/// Tells whether the elements of an argument adjoin along an axis, or nothing if it has no strides yet.
pub type Adjoins<'a> = dyn Fn(ValueId, usize) -> Option<bool> + 'a;

#[derive(Debug)]
pub(crate) struct Launch {
    /// They have the same axes, fields aside, and none reads another.
    pub values: Vec<ValueId>,
    /// The length of the chunks that it is repeated for, with its neighbours that have the same.
    pub chunk: Option<ExprId>,
    /// The tap form of a map or of each term of a scatter, or why there is none.
    pub taps: Result<Vec<TapForm>, &'static str>,
    /// The axes of a map that a CPU's vectors could run along.
    candidates: Vec<Candidate>,
    /// The same for a scatter, as axes of its target. The best is first.
    slice_dims: Vec<usize>,
}

/// The schedule of one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// Tap tables, for so many positions of the pass-through axis at once.
    Tables {
        lanes: i64,
    },
    /// A map, as it is written. On a CPU it has vectors along one of its axes, if any can have them.
    Map {
        vector_dim: Option<usize>,
    },
    /// A scatter, as it is written. On a CPU its vectors may run along an axis of the target that chooses a slice.
    Scatter {
        vector_dim: Option<usize>,
    },
    Scan,
    /// Puts a chunk in its place.
    Collect,
}

/// All that the code for one call depends on, besides the guards of its graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub(crate) target: Target,
    pub(crate) kinds: Vec<Kind>,
    /// The `bool` options that the launches with no tap form are compiled for.
    pub(crate) flags: Vec<(SymbolId, bool)>,
}

impl Launch {
    pub fn new(graph: &mut Graph, chunk: Option<ExprId>, values: Vec<ValueId>) -> Launch {
        let (candidates, slice_dims) =
            (vector_axis::candidates(graph, &values), vector_axis::slice_dims(graph, values[0]));
        Launch { taps: taps::analyse(graph, values[0]), candidates, slice_dims, chunk, values }
    }

    fn is_scatter(&self, graph: &Graph) -> bool {
        graph[self.values[0]].definition.scattered().is_some()
    }
}

impl Prepared {
    pub fn variant(&self, target: Target, call: &Bindings, adjoins: &Adjoins) -> Variant {
        let evaluate = |id| call.evaluate(&self.graph, id).to_i64();
        let has_tables = |form: &TapForm| {
            // Tables and footprints hold 32-bit indices.
            let sizes = &self.graph[form.tensor].shape;
            let fits = |entries| evaluate(entries) <= if form.is_sparse { MAX_ITEM_ENTRIES } else { MAX_BIN_ENTRIES };
            // The size bounds the capacity, and is quicker to find.
            let is_small = |group: &Group| fits(sizes[group.dim]) || fits(group.capacity);
            sizes.iter().all(|&size| evaluate(size) < i32::MAX.into()) && form.groups.iter().all(is_small)
        };
        let flags = self.flags.iter().map(|&symbol| (symbol, call.symbols[symbol].is_true())).collect();
        Variant { flags, ..self.choose(target, &evaluate, &has_tables, adjoins) }
    }

    /// Variants like `variant`, among which each map has every vector axis that other strides could give it.
    pub fn with_each_vector_axis(&self, variant: &Variant) -> Vec<Variant> {
        let with_candidate = |rank: usize| {
            let kinds =
                self.launches.iter().zip(&variant.kinds).map(|(launch, &kind)| match launch.candidates.get(rank) {
                    Some(candidate) if matches!(kind, Kind::Map { .. }) => {
                        Kind::Map { vector_dim: Some(candidate.dim) }
                    }
                    _ => kind,
                });
            Variant { kinds: kinds.collect(), ..variant.clone() }
        };
        (0..self.launches.iter().map(|launch| launch.candidates.len()).max().unwrap_or(0)).map(with_candidate).collect()
    }

    /// The variant of row-major tensors whose axes have `size`, unless they have a constant one, with no option fixed.
    pub fn typical_variant(&self, target: Target, size: i64) -> Variant {
        let evaluate = |id| self.graph.exprs.as_const(id).map_or(size, |size| size.to_i64());
        self.choose(target, &evaluate, &|_| true, &|_, _| None)
    }

    fn choose(
        &self,
        target: Target,
        size: &dyn Fn(ExprId) -> i64,
        has_tables: &dyn Fn(&TapForm) -> bool,
        adjoins: &Adjoins,
    ) -> Variant {
        let (graph, schedules) = (&self.graph, target.schedules());
        let kind = |launch: &Launch| {
            let is_served = |form: &TapForm| {
                (!form.is_sparse || schedules.has_sparse_tables[usize::from(launch.is_scatter(graph))])
                    && has_tables(form)
            };
            match launch.taps.as_deref() {
                Ok(forms @ [form, ..]) if forms.iter().all(is_served) => {
                    let prim = form.ty.resolve(&self.guards.dtypes);
                    Kind::Tables { lanes: (schedules.lane_count)(prim, size(graph[form.tensor].shape[form.lane_dim])) }
                }
                _ if launch.is_scatter(graph) => {
                    let is_filled =
                        |&dim: &usize| target == Target::Cpu && size(graph[launch.values[0]].shape[dim]) > 1;
                    Kind::Scatter { vector_dim: launch.slice_dims.iter().copied().find(is_filled) }
                }
                _ if matches!(graph[launch.values[0]].definition, Definition::Scan(_)) => Kind::Scan,
                _ if matches!(graph[launch.values[0]].definition, Definition::Collected(_)) => Kind::Collect,
                _ if target == Target::Cuda => Kind::Map { vector_dim: None },
                _ => Kind::Map { vector_dim: vector_axis::choose(graph, &launch.candidates, size, adjoins) },
            }
        };
        Variant { target, kinds: self.launches.iter().map(kind).collect(), flags: vec![] }
    }
}
