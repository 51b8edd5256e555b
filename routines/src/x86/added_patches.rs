//! Adds weighted rows at the elements of [patches](super::patches), as the gradient of a linear interpolation does.

use std::arch::x86_64::*;

use super::patches::{array, put_in_place};
use super::vector::{Pair, Vector, pointer, prefetch};
use crate::interface::{AddedPatches, LANES, PATCH_LANES, PatchTable};

/// `V` holds half of [`LANES`].
#[inline(always)]
pub unsafe fn add<V: Vector>(added: &AddedPatches<i64>) {
    match added.axes {
        1 => add_in::<V, 2>(added),
        2 => add_in::<V, 4>(added),
        _ => add_in::<V, 8>(added),
    }
}

#[inline(always)]
unsafe fn add_in<V: Vector, const ELEMENTS: usize>(added: &AddedPatches<i64>) {
    add_lanes::<Pair<V>, ELEMENTS>(added);
    add_lanes::<V, ELEMENTS>(added);
    add_lanes::<__m256, ELEMENTS>(added);
    add_lanes::<__m128, ELEMENTS>(added);
}

/// Takes the lanes that stand for one bit of their number, if that is set. They follow those of the higher bits.
#[inline(always)]
unsafe fn add_lanes<V: Vector, const ELEMENTS: usize>(&added: &AddedPatches<i64>) {
    let count = (size_of::<V>() / size_of::<f32>()) as i64;
    if added.lanes & count == 0 {
        return;
    }
    let first = added.lanes & -(2 * count);
    let (sink, ahead) = (added.sink + 4 * first, added.ahead + first * added.ahead_lane_stride);
    for start in (0..added.patches).step_by(PATCH_LANES as usize) {
        let table = added.table + 4 * start;
        let offsets = offsets::<ELEMENTS>(&added, table);
        for at in 0..(added.patches - start).min(PATCH_LANES) {
            let patch = start + at;
            let line = ahead + patch * added.ahead_stride + (patch & (count.min(16) - 1)) * added.ahead_lane_stride;
            (0..count).step_by(16).for_each(|lane| prefetch(line + lane * added.ahead_lane_stride));
            let row = V::load(added.rows + 4 * (LANES * patch + first));
            for (number, offsets) in offsets.iter().enumerate() {
                let weight = V::splat(pointer::<f32>(array!(table, weights[number]) + 4 * at).read());
                let sums = sink + i64::from(offsets[at as usize]);
                row.mul(weight).add(V::load(sums)).store(sums);
            }
        }
    }
}

/// From the sink, for each element of a vector of patches.
#[inline(always)]
unsafe fn offsets<const ELEMENTS: usize>(
    added: &AddedPatches<i64>,
    table: i64,
) -> [[u32; PATCH_LANES as usize]; ELEMENTS] {
    let corners = _mm256_loadu_si256(pointer(array!(table, offsets)));
    let mut elements = [_mm256_setzero_ps(); ELEMENTS];
    for (number, element) in elements.iter_mut().enumerate() {
        let step = |dim: usize| (number >> dim & 1) as i64 * [added.column_step, added.row_step, added.layer_step][dim];
        let origin = _mm256_set1_epi32((added.origin + step(0) + step(1) + step(2)) as i32);
        *element = _mm256_castsi256_ps(_mm256_add_epi32(corners, origin));
    }
    let moves = _mm256_loadu_si256(pointer(array!(table, moves)));
    if _mm256_testz_si256(moves, moves) == 0 {
        elements = put_in_place(elements, moves);
        for element in &mut elements {
            *element = _mm256_blendv_ps(*element, _mm256_setzero_ps(), _mm256_castsi256_ps(moves));
        }
    }
    std::mem::transmute_copy(&elements)
}
