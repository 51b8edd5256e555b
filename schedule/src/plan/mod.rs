//! The plan of a program: what each launch computes, and by which kind of schedule. It serves both targets.
//!
//! A [`Launch`] holds all that the schedules could choose among. A [`Variant`] is that choice for one call.

mod gpu;
mod print;
mod vector_axis;

use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::passes::taps::{self, Group, TapForm};
use gatherfuse_ir::{DType, Definition, ExprId, Graph, Op, SymbolId, ValueId, ValueKind};
use gatherfuse_routines::Width;
pub use print::show_plans;
use vector_axis::Candidate;
pub(crate) use vector_axis::{adjoining_dim, moved, varying};

use crate::cpu::Cover;
use crate::{MAX_BIN_ENTRIES, MAX_ITEM_ENTRIES, Prepared, Target, cpu};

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
    /// Whether it is a scatter that needs more precision than `f32`, and has not been widened.
    pub is_crowded: bool,
    /// What a GPU's schedule is chosen by.
    traits: gpu::Traits,
    /// The axes of a map that a CPU's vectors could run along.
    candidates: Vec<Candidate>,
    /// Those of them along which it could be staged.
    pub staged: Vec<cpu::StagedForm>,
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
    /// On a CPU, a map that reads a staged plane, for so many positions of its axis `dim` at once.
    Staged {
        lanes: i64,
        dim: usize,
        /// For a [`Kind::Map`], if its options or its short loops give it another form.
        vector_dim: Option<usize>,
    },
    /// On a GPU, a map in which several threads share each element's searches and maxima, and perhaps its sums.
    BlockReduction {
        with_sums: bool,
    },
    /// On a GPU, a map whose reductions read their rows through shared memory.
    StagedRows,
    /// On a CPU, a scatter as it is written. Its vectors may run along an axis of the target that chooses a slice.
    Scatter {
        vector_dim: Option<usize>,
    },
    /// On a GPU, a scatter whose taps are sorted by destination, and one in which a block owns a tile.
    Sorted,
    Tiles,
    Scan,
    /// Puts a chunk in its place.
    Collect,
}

/// All that the code for one call depends on, besides the guards of its graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub(crate) kinds: Vec<Kind>,
    /// The `bool` options that the launches with no tap form are compiled for.
    pub(crate) flags: Vec<(SymbolId, bool)>,
    /// Of a CPU's routines. It changes neither a bit nor the workspace.
    pub(crate) width: Width,
}

impl Variant {
    pub fn with_width(self, width: Width) -> Variant {
        Variant { width, ..self }
    }
}

impl Launch {
    pub fn new(
        graph: &mut Graph,
        (target, dtypes): (Target, &[DType]),
        chunk: Option<ExprId>,
        values: Vec<ValueId>,
        is_crowded: bool,
    ) -> Launch {
        let (traits, candidates, slice_dims) = match target {
            Target::Cpu => {
                (gpu::Traits::None, vector_axis::candidates(graph, &values), vector_axis::slice_dims(graph, values[0]))
            }
            Target::Cuda => (gpu::Traits::of(graph, &values), vec![], vec![]),
        };
        let staged = candidates.iter().filter_map(|it| cpu::StagedForm::of(graph, dtypes, &values, it.dim)).collect();
        Launch {
            taps: taps::analyse(graph, values[0]),
            is_crowded,
            traits,
            candidates,
            staged,
            slice_dims,
            chunk,
            values,
        }
    }

    fn is_scatter(&self, graph: &Graph) -> bool {
        graph[self.values[0]].definition.scattered().is_some()
    }
}

impl Prepared {
    pub fn variant(&self, call: &Bindings, adjoins: &Adjoins, width: Width) -> Variant {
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
        let width = if self.target == Target::Cpu { width } else { Width::Portable };
        Variant { flags, width, ..self.choose(&evaluate, &has_tables, adjoins) }
    }

    /// Variants for `call`, among which each launch has every schedule that some strides could give it.
    pub fn for_any_strides(&self, call: &Bindings, width: Width) -> Vec<Variant> {
        let [variant, adjoining] = [None, Some(true)].map(|adjoins| self.variant(call, &|_, _| adjoins, width));
        let with_candidate = |rank: usize| {
            let kinds =
                self.launches.iter().zip(&variant.kinds).map(|(launch, &kind)| match launch.candidates.get(rank) {
                    Some(candidate) if matches!(kind, Kind::Map { .. }) => {
                        Kind::Map { vector_dim: Some(candidate.dim) }
                    }
                    Some(candidate) if let Kind::Staged { lanes, dim, .. } = kind => {
                        Kind::Staged { lanes, dim, vector_dim: Some(candidate.dim) }
                    }
                    _ => kind,
                });
            Variant { kinds: kinds.collect(), ..variant.clone() }
        };
        let tables = variant
            .kinds
            .iter()
            .zip(adjoining.kinds)
            .map(|(&usual, kind)| if matches!(kind, Kind::Tables { .. }) { kind } else { usual });
        let ranks = 0..self.launches.iter().map(|launch| launch.candidates.len()).max().unwrap_or(0).max(1);
        ranks.map(with_candidate).chain([Variant { kinds: tables.collect(), ..variant.clone() }]).collect()
    }

    /// The variant of row-major tensors whose axes have `size`, unless they have a constant one, with no option fixed.
    pub fn typical_variant(&self, size: i64) -> Variant {
        let evaluate = |id| self.graph.exprs.as_const(id).map_or(size, |size| size.to_i64());
        self.choose(&evaluate, &|_| true, &|_, _| None)
    }

    /// Whether a scatter's taps lie evenly, and its dense factor is a tensor of its own type whose lanes adjoin.
    fn has_runs(&self, form: &TapForm, adjoins: &Adjoins) -> bool {
        let (graph, dtypes) = (&self.graph, &self.guards.dtypes);
        !form.is_placed_by_data
            && form.dense_tensor(graph).is_some_and(|tensor| {
                let lanes = graph.exprs[form.dense].args.iter().enumerate().filter(|&(_, &index)| index == form.lane);
                matches!(Vec::from_iter(lanes)[..], [(dim, _)] if adjoins(tensor, dim) == Some(true))
                    && graph[tensor].element.resolve(dtypes) == form.ty.resolve(dtypes).dtype()
            })
    }

    fn choose(
        &self,
        size: &dyn Fn(ExprId) -> i64,
        has_tables: &dyn Fn(&TapForm) -> bool,
        adjoins: &Adjoins,
    ) -> Variant {
        let (graph, is_on_gpu) = (&self.graph, self.target == Target::Cuda);
        let kind = |launch: &Launch| {
            // Of a sparse form, a GPU's long bin would list its taps again in each round, and a CPU's tile all taps.
            let is_served =
                |form: &TapForm| (!form.is_sparse || (is_on_gpu && launch.is_scatter(graph))) && has_tables(form);
            let value = &graph[launch.values[0]];
            match (launch.taps.as_deref(), &value.definition) {
                (Ok(forms @ [form, ..]), _) if forms.iter().all(is_served) => {
                    let is_scatter = launch.is_scatter(graph);
                    let cover = cover(graph, form, size).filter(|&cover| !is_scatter || cover == Cover::Dense);
                    let (prim, extent) =
                        (form.ty.resolve(&self.guards.dtypes), graph[form.tensor].shape[form.lane_dim]);
                    let least = least_size(graph, extent, size);
                    let lanes = match is_on_gpu {
                        true => gpu::lanes(graph, launch, form, prim, least),
                        false => cpu::run_length(prim, least)
                            .filter(|run| size(extent) % run == 0)
                            .filter(|_| {
                                launch.is_scatter(graph) && forms.iter().all(|form| self.has_runs(form, adjoins))
                            })
                            .unwrap_or_else(|| cpu::lane_count(prim, least, cover)),
                    };
                    Kind::Tables { lanes }
                }
                (_, Definition::Scan(_)) => Kind::Scan,
                (_, Definition::Collected(_)) => Kind::Collect,
                _ if is_on_gpu => gpu::kind(self, launch, size, adjoins),
                _ if launch.is_scatter(graph) => Kind::Scatter {
                    vector_dim: launch.slice_dims.iter().copied().find(|&dim| size(value.shape[dim]) > 1),
                },
                _ => {
                    let vector_dim = vector_axis::choose(graph, &launch.candidates, size, adjoins);
                    let staged = launch.staged.iter().find_map(|form| Some((form.lanes(graph, size)?, form.dim)));
                    staged.map_or(Kind::Map { vector_dim }, |(lanes, dim)| Kind::Staged { lanes, dim, vector_dim })
                }
            }
        };
        Variant { kinds: self.launches.iter().map(kind).collect(), flags: vec![], width: Width::Portable }
    }
}

/// The length of an axis, or of its last chunk, which is the shortest. A block of lanes may never be longer.
pub(crate) fn least_size(graph: &Graph, extent: ExprId, size: &dyn Fn(ExprId) -> i64) -> i64 {
    match (graph.exprs[extent].op, &graph.exprs[extent].args[..]) {
        (Op::Chunk(_), &[whole, each]) if size(extent) > 0 => (size(whole) - 1) % size(each) + 1,
        _ => size(extent),
    }
}

/// If data places its bins on a plane.
fn cover(graph: &Graph, form: &TapForm, size: &dyn Fn(ExprId) -> i64) -> Option<Cover> {
    const PIXELS_PER_BIN: f64 = 8.0;
    // With fewer bins in a row, most of the work is what each block of lanes repeats for it.
    const MIN_THIN_BINS: f64 = 16.0;
    let extent = |axis| size(graph.exprs.extent(axis)) as f64;
    let rows: f64 = form.rows.iter().copied().map(extent).product();
    let bins: f64 = form.groups.iter().filter_map(|group| group.bin).map(extent).product();
    let dims = form.selectors.iter().map(|&(dim, _)| dim).chain(form.groups.iter().map(|group| group.dim));
    // A list is taken for a pyramid, whose longest tensor has most of the pixels.
    let dims = dims.filter(|&dim| dim > 0 || graph[form.tensor].kind != ValueKind::List);
    let pixels: f64 = dims.map(|dim| size(graph[form.tensor].shape[dim]) as f64).product();
    let thin = (bins >= MIN_THIN_BINS).then_some(Cover::Thin);
    let cover = if PIXELS_PER_BIN * rows * bins < pixels { thin } else { Some(Cover::Dense) };
    cover.filter(|_| form.is_placed_by_data && form.groups.len() > 1)
}
