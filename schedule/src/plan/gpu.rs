//! Chooses the schedule of a launch on a GPU, by the call's sizes and strides.

use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{Definition, ExprId, Graph, Op, Prim, ValueId, cost};

use super::{Adjoins, Kind, Launch};
use crate::Prepared;
use crate::gpu::{self, Nests};

/// Each tile of a plane computes all the plane's taps. With more tiles, a sort is less work.
const MAX_TILES: f64 = 4.0;
/// A block needs so many taps to be busy, unless there are few blocks.
const MIN_TAPS: f64 = 128.0;
const FEW_PLANES: f64 = 1024.0;
/// Passing over an item costs about a tap's work divided by this.
const TESTS_PER_TAP: f64 = 8.0;
/// The shortest row that repays staging, and the fewest rows.
const MIN_ROW: i64 = 8;
const MIN_ROWS: f64 = 32.0;
/// Each thread of a shared sum adds every term. That repays for so many terms of so many operations.
const MIN_SHARED_SUM: i64 = 512;
const MIN_SHARED_TERM: f64 = 64.0;
/// A load that waits for another counts as so many.
const GATHER: f64 = 32.0;
/// So many elements keep a GPU busy with a thread each.
const MANY_ELEMENTS: f64 = (1 << 15) as f64;

/// What does not depend on the call.
#[derive(Debug)]
pub(super) enum Traits {
    None,
    Map {
        /// Whether threads could share a reduction in any order, and the steps of each that they could share in order.
        has_searches: bool,
        sums: Vec<ExprId>,
        /// For each read along a row: its tensor, the row's axis and the steps.
        rows: Vec<(ValueId, usize, ExprId)>,
    },
    Scatter {
        nests: Nests,
        has_lanes: bool,
    },
}

impl Traits {
    pub fn of(graph: &Graph, values: &[ValueId]) -> Traits {
        let (exprs, definition) = (&graph.exprs, &graph[values[0]].definition);
        if let Some((terms, _)) = definition.scattered() {
            let has_lanes = gpu::lane_dim(graph, values[0], terms).is_some();
            return Traits::Scatter { nests: Nests::new(graph, values[0], terms), has_lanes };
        }
        let Definition::Map { axes, .. } = definition else { return Traits::None };
        if axes.iter().any(|&axis| !exprs.is_uniform(exprs.extent(axis))) {
            return Traits::None;
        }
        let roots = Vec::from_iter(values.iter().flat_map(|&value| graph[value].definition.roots()));
        let reductions = gpu::long_reductions(exprs, &roots, axes);
        let rows = reductions.iter().flat_map(|&id| {
            let steps = exprs.extent(exprs[id].args[0]);
            gpu::rows_read(graph, id, axes).into_iter().map(move |read| (read.tensor, read.dim, steps))
        });
        let shareable = reductions.iter().copied().filter(|&id| gpu::is_shareable(exprs, id));
        let (sums, searches): (Vec<_>, Vec<_>) = shareable.partition(|&id| gpu::is_ordered(exprs, id));
        let sums = sums.into_iter().filter(|&id| term_cost(graph, id) >= MIN_SHARED_TERM);
        let sums = sums.map(|id| exprs.extent(exprs[id].args[0])).collect();
        Traits::Map { has_searches: !searches.is_empty(), sums, rows: rows.collect() }
    }
}

/// The operations of each step of a reduction. A loop within it is costly whatever it holds.
fn term_cost(graph: &Graph, reduction: ExprId) -> f64 {
    let (exprs, args) = (&graph.exprs, &graph.exprs[reduction].args);
    let parts = exprs.reachable([args[1]]).into_iter().filter(|&id| exprs.depends_on(id, args[0]));
    let cost = |id: ExprId| match exprs[id].op {
        Op::Read(_) if exprs[id].args.iter().any(|&index| cost::is_from_data(graph, index)) => GATHER,
        _ if exprs.is_loop(id) => MIN_SHARED_TERM,
        _ => cost::weight(exprs, id),
    };
    parts.map(cost).sum()
}

/// For tap tables: the lanes of a thread; or those of a warp, for a scatter of boxes that has so many.
pub(super) fn lanes(graph: &Graph, launch: &Launch, form: &TapForm, prim: Prim, size: i64) -> i64 {
    let has_boxes = launch.is_scatter(graph) && form.is_placed_by_data && form.groups.len() > 1;
    let of_a_warp = gpu::lanes_of_a_warp(prim);
    if has_boxes && !launch.is_crowded && size >= of_a_warp { of_a_warp } else { gpu::lane_count(prim, size) }
}

/// For a map or a scatter with no tables.
pub(super) fn kind(prepared: &Prepared, launch: &Launch, size: &dyn Fn(ExprId) -> i64, adjoins: &Adjoins) -> Kind {
    let (graph, value) = (&prepared.graph, &prepared.graph[launch.values[0]]);
    let volume = |sizes: &mut dyn Iterator<Item = ExprId>| sizes.map(|id| size(id) as f64).product::<f64>();
    let elements = volume(&mut value.shape.iter().copied());
    match &launch.traits {
        Traits::None => Kind::Map { vector_dim: None },
        Traits::Map { has_searches, sums, rows } => {
            let has_rows = elements >= MIN_ROWS
                && rows.iter().any(|&(tensor, dim, steps)| {
                    size(steps) >= MIN_ROW && adjoins(tensor, dim).unwrap_or(dim + 1 == graph[tensor].shape.len())
                });
            let with_sums = elements < MANY_ELEMENTS && sums.iter().any(|&steps| size(steps) >= MIN_SHARED_SUM);
            match (has_searches, has_rows) {
                _ if with_sums => Kind::BlockReduction { with_sums },
                (true, _) if !has_rows || elements < MANY_ELEMENTS => Kind::BlockReduction { with_sums },
                (_, true) => Kind::StagedRows,
                _ => Kind::Map { vector_dim: None },
            }
        }
        Traits::Scatter { nests, .. } if !nests.is_counted => Kind::Tiles,
        Traits::Scatter { has_lanes: true, .. } => Kind::Sorted,
        Traits::Scatter { nests, .. } => {
            let along = |dims: &[usize]| volume(&mut dims.iter().map(|&dim| value.shape[dim]));
            let points =
                |axes: &[&[ExprId]]| volume(&mut axes.concat().into_iter().map(|axis| graph.exprs.extent(axis)));
            let bytes = Prim::loaded_from(value.element.resolve(&prepared.guards.dtypes)).bytes();
            let (capacity, planes) =
                (gpu::TILE_BYTES / (bytes << u8::from(launch.is_crowded)), along(&nests.solved_dims));
            let tiles = elements / planes / capacity as f64;
            let taps: f64 = nests.terms.iter().map(|it| points(&[&it.items, &it.inner, &it.walked])).sum();
            let items: f64 = nests.terms.iter().map(|nest| points(&[&nest.items])).sum();
            let repays = tiles <= MAX_TILES * along(&nests.selector_dims)
                && tiles * items <= TESTS_PER_TAP * taps
                && (taps >= MIN_TAPS || planes <= FEW_PLANES);
            if repays { Kind::Tiles } else { Kind::Sorted }
        }
    }
}
