//! Vectorises a scatter along an axis that chooses a slice. If it passes through, a tile's lanes share each tap's place.
//!
//! A task owns a tile of one slice, and walks the terms in the order of the plain scatter, whose sums it has. It sums
//! in a buffer where the lanes adjoin. Where the slice is too large for that, it sums in the target itself, or, if the
//! target is narrow, a part at a time.

use std::ops::RangeInclusive;

use super::arrays::{MAX_TILE_VECTORS, TileArrays};
use super::blocked::BLOCK_VECTORS;
use super::offsets::{Location, Placement};
use super::patch_scatters::PatchScatter;
use super::points::for_tiles;
use super::step::VectorStep;
use super::sums::Sums;
use super::varying;
use super::vectoriser::Vectoriser;
use super::widened::Registers;
use crate::cpu::slices::Slices;
use crate::cpu::{share_of, workers};
use crate::items::even_piece;
use crate::loops::{Kernel, Place, VECTOR_BYTES};
use crate::lower::Lowering;
use crate::plan::moved;
use gatherfuse_ir::{ExprId, Prim, Reduction, Term, ValueId};
use gatherfuse_routines::NEAR_BYTES;

/// Of a tile that is summed in a buffer. One that adds to whole rows of the target is as long as any.
const BUFFERED_VECTORS: i64 = BLOCK_VECTORS;
/// A tile narrows until its sums stay in the second-level cache.
const CACHED_BYTES: i64 = 5 << 18;

/// Of one thread's buffer, whose offsets a routine holds in `i32`s.
const BUFFER_BYTES: RangeInclusive<i64> = 2 << 20..=8 << 20;
const _: () = assert!(*BUFFER_BYTES.end() < NEAR_BYTES / 4);

/// The target's axis `lane_dim` is the lane.
pub fn scatter<'b>(lowering: &Lowering<'b>, value: ValueId, slices: &Slices<'_, 'b>, lane_dim: usize) -> Kernel {
    let (b, owned) = (lowering.b, &slices.owned);
    let (target, chosen) =
        (lowering.tensor(value), Vec::from_iter(owned.iter().copied().filter(|&dim| dim != lane_dim)));
    let spanned: Vec<_> = (0..target.sizes.len()).filter(|dim| !owned.contains(dim)).collect();
    let sizes = |dims: &[usize]| Vec::from_iter(dims.iter().map(|&dim| target.sizes[dim]));
    let registers = Registers { b, prim: Prim::loaded_from(target.dtype) };

    let (elements, size) = (b.product(sizes(&spanned)), target.sizes[lane_dim]);
    let (count, vectors) = (b.product(sizes(&chosen)) * elements.min(1), size.div_ceil(registers.width()));
    let workers = workers(b, slices.points().max(count * elements * size));
    let longest = vectors.div_ceil(workers.div_ceil(count)).min(MAX_TILE_VECTORS);
    let wanted = longest.min(BUFFERED_VECTORS);
    let (cached, room) = (b.int(CACHED_BYTES) / (elements * VECTOR_BYTES), share_of(b, 16 << 20, BUFFER_BYTES));
    let lanes_adjoin = target.strides[lane_dim].eq(registers.prim.bytes());
    let repays_long_tiles =
        cached.lt(wanted) | b.boolean(slices.terms.iter().any(|term| repeats_a_loop(lowering, term, lane_dim)));
    let is_direct = b.boolean(registers.prim.dtype() == target.dtype)
        & ((elements * VECTOR_BYTES).gt(room) | (lanes_adjoin & repays_long_tiles));
    let tile = even_piece(vectors, is_direct.select(lanes_adjoin.select(longest, wanted.min(2)), wanted.min(cached)))
        * registers.width();
    let (tiles, tile_bytes) = (size.div_ceil(tile), tile * registers.prim.bytes());
    let held = is_direct.select(b.int(0), elements.min(room / tile_bytes).max(1));

    let task = b.place(Place::Task).digits(&[sizes(&chosen), vec![tiles]].concat());
    let first = task[chosen.len()] * tile;
    let corner = chosen.iter().zip(&task).map(|(&dim, &at)| at * target.strides[dim]);
    let corner = corner.fold(target.address + first * target.strides[lane_dim], |address, offset| address + offset);
    let (buffer, lanes) = (b.scratch((held + 1) * tile_bytes).named("sums"), first..(first + tile).min(size));
    let part = b.int(0)..elements;
    let whole = Sums {
        registers,
        joiner: lowering.joiner(value),
        target,
        lane_dim,
        spanned,
        lanes,
        corner,
        part,
        buffer,
        tile_bytes,
        is_direct: false,
        has_one_nan: lowering.joiner(value) == Reduction::Sum
            && slices.terms.iter().filter(|term| lowering.is_sampled(&term.index)).nth(1).is_some(),
    };
    let arrays = TileArrays::new(b);
    lowering.expect_terms(slices.terms);
    let compute = |sums: Sums<'b>, is_one_vector| {
        sums.around(|| {
            for terms in slices.groups() {
                let bound: Vec<_> = chosen.iter().map(|&dim| terms[0].index[dim]).collect();
                bound.iter().zip(&task).for_each(|(&axis, &at)| lowering.bind(axis, at));
                let mut vectoriser = Vectoriser::new(
                    lowering,
                    (registers, &arrays),
                    terms[0].index[lane_dim],
                    sums.lanes.clone(),
                    &bound,
                );
                vectoriser.is_one_vector = is_one_vector;
                lowering.in_terms(terms, || add(&vectoriser, &sums, terms, &bound));
            }
        })
    };
    if registers.prim.dtype() == whole.target.dtype {
        let buffered =
            || b.branch(tile.eq(registers.width()), || compute(whole.clone(), true), || compute(whole.clone(), false));
        b.branch(is_direct, || compute(Sums { is_direct: true, ..whole.clone() }, false), buffered);
    } else {
        b.for_step(b.int(0)..elements, held, |start| {
            compute(Sums { part: start..(start + held).min(elements), ..whole }, false)
        });
    }
    arrays.reserve();
    b.finish(lowering.name(&[value]), count * tiles, workers, b.int(0))
}

/// Whether each tile would run the same loop for a point of `term`.
fn repeats_a_loop(lowering: &Lowering, term: &Term, lane_dim: usize) -> bool {
    let exprs = &lowering.graph.exprs;
    let mut parts = exprs.reachable([term.value, term.guard]).into_iter();
    parts.any(|id| exprs.is_loop(id) && !exprs.depends_on(id, term.index[lane_dim]))
}

/// Adds some terms over one domain, of which the axes `bound` have their positions. Along its last long axis, what the
/// lanes share is first computed in vectors.
fn add<'b>(vectoriser: &Vectoriser<'_, 'b>, sums: &Sums<'b>, terms: &[Term], bound: &[ExprId]) {
    let (lowering, b, exprs) = (vectoriser.lowering, vectoriser.lowering.b, vectoriser.exprs);
    // Of each guard, the parts that vary with the lane and those that do not.
    let (masks, guards): (Vec<Vec<_>>, Vec<Vec<_>>) = terms
        .iter()
        .map(|term| exprs.conjuncts(term.guard).into_iter().partition(|&part| vectoriser.varies(part)))
        .unzip();
    let roots: Vec<_> = terms.iter().map(|term| term.value).chain(masks.concat()).collect();
    let placements = || Vec::from_iter(terms.iter().zip(&guards).map(|(term, guards)| sums.placement(term, guards)));
    let value = |current: &VectorStep<'_, 'b>, term: usize| {
        masks[term]
            .iter()
            .fold(current.vector(terms[term].value), |value, &mask| sums.masked(value, current.vector(mask)))
    };
    let add_located = |places: &[Location<'b>]| {
        vectoriser.for_vectors_of(&roots, |current| {
            places.iter().enumerate().for_each(|(term, &place)| sums.add(current, place, value(current, term)))
        })
    };
    let walked = terms[0].domain.iter().copied().filter(|axis| *axis != vectoriser.lane && !bound.contains(axis));
    let walked: Vec<_> = walked.collect();
    let add_point = || {
        let placements = placements();
        walked
            .last()
            .inspect(|&&axis| placements.iter().for_each(|placement| sums.prefetch(lowering, placement, axis)));
        add_located(&Vec::from_iter(placements.iter().map(|placement| placement.locate(lowering))))
    };
    let all: Vec<_> = placements().iter().flat_map(Placement::roots).chain(roots.clone()).collect();
    if terms.iter().any(|term| !moved(exprs, term, vectoriser.lane).is_empty()) {
        let add_apart = |current: &VectorStep<'_, 'b>| {
            for (term, placement) in placements().iter().enumerate() {
                let places = current.for_each_lane(&placement.roots(), || placement.locate(lowering));
                sums.add_apart(current, &places, value(current, term));
            }
        };
        return vectoriser.for_axes(&all, &walked, &|| vectoriser.for_vectors_of(&all, add_apart));
    }
    let has_vectors = |&axis: &ExprId| {
        exprs.is_uniform(exprs.extent(axis)) && varying(exprs, [&all[..], &walked].concat(), axis).is_some()
    };
    let Some(last) = walked.iter().rposition(has_vectors) else {
        return vectoriser.for_axes(&roots, &walked, &add_point);
    };
    let (outer, axis, inner) = (&walked[..last], walked[last], &walked[last + 1..]);
    let (range, bound) = (b.int(0)..lowering.extent(axis), [bound, outer].concat());
    let along = || {
        for_tiles(lowering, (vectoriser.registers, vectoriser.arrays), (axis, range.clone()), &bound, |points| {
            vectoriser.scoped(|| {
                let in_panels = if sums.is_direct { vec![] } else { vectoriser.reads_across(&roots, points) };
                if inner.is_empty()
                    && let Some(patches) = PatchScatter::of((vectoriser, points), sums, terms)
                {
                    return patches.add(sums, &in_panels);
                }
                vectoriser.keep_in_panels(&in_panels, points);
                match inner {
                    [] => points.for_positions(&roots, placements(), &|places| {
                        vectoriser.prefetch_for_panels(&in_panels, points);
                        add_located(places)
                    }),
                    _ => points.for_positions(&all, vec![], &|_| vectoriser.for_axes(&roots, inner, &add_point)),
                }
            })
        })
    };
    vectoriser.for_axes(&roots, outer, &|| vectoriser.around_loop(&roots, &[axis], &along));
}
