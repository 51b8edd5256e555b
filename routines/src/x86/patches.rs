//! Sums weighted patches, as a linear interpolation does. Loads bound it, so it takes 256 bits at either width.
//!
//! A patch that crosses an edge is loaded from where it fits, and its elements are then moved to their places. There is
//! no gather instruction here: on many processors it takes longer than as many loads, and a load brings a pair.

use std::arch::x86_64::*;

use super::vector::{Vector, pointer, prefetch};
use crate::interface::{PATCH_LANES, PatchTable, Patches};

/// An axis has three bits of a lane's moves. They tell that the patch's first or second element along it is outside, and
/// that the other one was loaded in its place.
const FIRST_IS_OUTSIDE: i32 = 1;
const SECOND_IS_OUTSIDE: i32 = 2;
const ARE_SWAPPED: i32 = 4;
const AXIS_BITS: usize = 3;
/// The sign bit tells that the lane's condition fails.
const IS_UNTAKEN: i32 = i32::MIN;

#[derive(Clone, Copy)]
struct Axis {
    shift: i64,
    size: i64,
    stride: i64,
}

/// The columns come first, so each axis is a bit of an element's number.
#[inline(always)]
fn axes(patches: &Patches<i64>) -> [Axis; 3] {
    [
        Axis { shift: patches.column_shift, size: patches.column_size, stride: patches.column_stride },
        Axis { shift: patches.row_shift, size: patches.row_size, stride: patches.row_stride },
        Axis { shift: patches.layer_shift, size: patches.layer_size, stride: patches.layer_stride },
    ]
}

#[inline(always)]
unsafe fn splat(value: i64) -> __m256i {
    _mm256_set1_epi32(value as i32)
}

/// The address of lane 0 in one of the table's arrays.
macro_rules! array {
    ($table:expr, $($field:tt)*) => {
        (&raw const (*pointer::<PatchTable>($table)).$($field)*).expose_provenance() as i64
    };
}
pub(super) use array;

#[inline(always)]
pub unsafe fn locate(patches: &Patches<i64>) {
    match patches.axes {
        _ if patches.is_near == 0 => {}
        1 => locate_in::<1>(patches),
        2 => locate_in::<2>(patches),
        _ => locate_in::<3>(patches),
    }
}

#[inline(always)]
unsafe fn locate_in<const AXES: usize>(&patches: &Patches<i64>) {
    // One more vector, for a sum that starts among the last few lanes.
    for vector in 0..patches.lanes / PATCH_LANES + 1 {
        let (table, mut offsets, mut moves) = (patches.table + 4 * PATCH_LANES * vector, splat(0), splat(0));
        for (dim, &Axis { shift, size, stride }) in axes(&patches)[..AXES].iter().enumerate() {
            // NaN gives 0, and what is too large gives the least `i32`.
            let position = __m256::load(array!(table, positions[dim]));
            let position = _mm256_and_ps(position, _mm256_cmp_ps::<_CMP_ORD_Q>(position, position));
            let index = _mm256_add_epi32(_mm256_cvttps_epi32(position), splat(shift));
            let fitted = _mm256_max_epi32(_mm256_min_epi32(index, splat(size - 2)), splat(0));
            offsets = _mm256_add_epi32(offsets, _mm256_mullo_epi32(fitted, splat(stride)));
            // Whether the patch starts one before that, there, one after, or further off.
            let case = _mm256_min_epu32(_mm256_add_epi32(_mm256_sub_epi32(index, fitted), splat(1)), splat(3));
            let lacking = if size > 1 { 0 } else { FIRST_IS_OUTSIDE | SECOND_IS_OUTSIDE };
            let [a, b, c, d] = [
                (FIRST_IS_OUTSIDE | ARE_SWAPPED) << (AXIS_BITS * dim),
                (lacking & SECOND_IS_OUTSIDE) << (AXIS_BITS * dim),
                (SECOND_IS_OUTSIDE | ARE_SWAPPED | lacking) << (AXIS_BITS * dim),
                (FIRST_IS_OUTSIDE | SECOND_IS_OUTSIDE) << (AXIS_BITS * dim),
            ];
            moves =
                _mm256_or_si256(moves, _mm256_permutevar8x32_epi32(_mm256_setr_epi32(a, b, c, d, 0, 0, 0, 0), case));
        }
        if patches.is_conditional != 0 {
            let is_taken = _mm256_loadu_si256(pointer(array!(table, conditions)));
            moves = _mm256_or_si256(moves, _mm256_andnot_si256(is_taken, _mm256_set1_epi32(IS_UNTAKEN)));
        }
        _mm256_storeu_si256(pointer(array!(table, offsets)), offsets);
        _mm256_storeu_si256(pointer(array!(table, moves)), moves);
    }
}

#[inline(always)]
pub unsafe fn sum(patches: &Patches<i64>) {
    match patches.axes {
        _ if patches.is_near == 0 || patches.exists == 0 => sum_one_by_one(patches),
        1 => choose_loop::<2>(patches),
        2 => choose_loop::<4>(patches),
        _ => choose_loop::<8>(patches),
    }
}

#[inline(always)]
unsafe fn choose_loop<const ELEMENTS: usize>(patches: &Patches<i64>) {
    match (columns_adjoin(patches), patches.is_nested != 0 || ELEMENTS == 2) {
        (true, true) => sum_in::<ELEMENTS, true, true>(patches),
        (true, false) => sum_in::<ELEMENTS, true, false>(patches),
        (false, true) => sum_in::<ELEMENTS, false, true>(patches),
        (false, false) => sum_in::<ELEMENTS, false, false>(patches),
    }
}

#[inline(always)]
unsafe fn sum_in<const ELEMENTS: usize, const ADJOIN: bool, const IS_NESTED: bool>(&patches: &Patches<i64>) {
    let origins = origins(&patches);
    // The last vector is moved back.
    let last = 4 * (patches.lanes - PATCH_LANES).max(0);
    // The sum of all results is NaN if any is.
    let (zero, mut all, mut at) = (__m256::splat(f32::from_bits(patches.zero as u32)), _mm256_setzero_ps(), 0);
    loop {
        let table = patches.table + at;
        let moves = _mm256_loadu_si256(pointer(array!(table, moves)));
        let sums = if _mm256_testz_si256(moves, moves) != 0 {
            weigh::<ELEMENTS, IS_NESTED>(load::<ELEMENTS, ADJOIN>(origins, table, patches.ahead), table, zero)
        } else if _mm256_movemask_ps(_mm256_castsi256_ps(moves)) == 0xff {
            std::hint::cold_path();
            __m256::load(array!(table, otherwise))
        } else {
            std::hint::cold_path();
            let elements = put_in_place(load::<ELEMENTS, ADJOIN>(origins, table, patches.ahead), moves);
            let sums = weigh::<ELEMENTS, IS_NESTED>(elements, table, zero);
            _mm256_blendv_ps(sums, __m256::load(array!(table, otherwise)), _mm256_castsi256_ps(moves))
        };
        sums.store(patches.results + at);
        all = all.add(sums);
        if at == last {
            break;
        }
        at = (at + 4 * PATCH_LANES).min(last);
    }
    if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(all, all)) != 0 {
        settle_nans(&patches);
    }
}

#[inline(always)]
unsafe fn settle_nans(patches: &Patches<i64>) {
    for result in std::slice::from_raw_parts_mut(pointer::<f32>(patches.results), patches.lanes as usize) {
        *result = if result.is_nan() { f32::NAN } else { *result };
    }
}

#[inline(always)]
unsafe fn weigh<const ELEMENTS: usize, const IS_NESTED: bool>(
    mut elements: [__m256; ELEMENTS],
    table: i64,
    zero: __m256,
) -> __m256 {
    for (number, element) in elements.iter_mut().enumerate() {
        *element = element.mul(__m256::load(array!(table, weights[number])));
    }
    total(&mut elements, IS_NESTED, |a, b| a.add(b)).add(zero)
}

#[inline(always)]
pub unsafe fn accumulate(patches: &Patches<i64>) {
    match (patches.axes, columns_adjoin(patches)) {
        _ if patches.is_near == 0 || patches.exists == 0 => accumulate_one_by_one(patches),
        (1, true) => accumulate_in::<2, true>(patches),
        (1, false) => accumulate_in::<2, false>(patches),
        (2, true) => accumulate_in::<4, true>(patches),
        (2, false) => accumulate_in::<4, false>(patches),
        (_, true) => accumulate_in::<8, true>(patches),
        (_, false) => accumulate_in::<8, false>(patches),
    }
}

#[inline(always)]
unsafe fn accumulate_in<const ELEMENTS: usize, const ADJOIN: bool>(&patches: &Patches<i64>) {
    let origins = origins(&patches);
    for vector in 0..(patches.lanes + PATCH_LANES - 1) / PATCH_LANES {
        let table = patches.table + 4 * PATCH_LANES * vector;
        let moves = _mm256_loadu_si256(pointer(array!(table, moves)));
        let mut elements = load::<ELEMENTS, ADJOIN>(origins, table, patches.ahead);
        if _mm256_testz_si256(moves, moves) == 0 {
            std::hint::cold_path();
            elements = put_in_place(elements, moves);
        }
        let factors = __m256::load(array!(table, factors));
        for (number, element) in elements.iter().enumerate() {
            let sums = array!(table, weights[number]);
            element.mul(factors).add(__m256::load(sums)).store(sums);
        }
    }
}

#[inline(always)]
fn columns_adjoin(patches: &Patches<i64>) -> bool {
    patches.column_stride == size_of::<f32>() as i64 && patches.column_size > 1
}

/// The address of each element, in a patch at offset 0. Along an axis of one element, that is taken twice.
#[inline(always)]
fn origins<const ELEMENTS: usize>(patches: &Patches<i64>) -> [i64; ELEMENTS] {
    let mut origins = [patches.origin; ELEMENTS];
    for (dim, axis) in axes(patches).iter().enumerate() {
        for (number, origin) in origins.iter_mut().enumerate() {
            *origin += if axis.size > 1 && number >> dim & 1 == 1 { axis.stride } else { 0 };
        }
    }
    origins
}

/// Each element of the patches that fit.
#[inline(always)]
unsafe fn load<const ELEMENTS: usize, const ADJOIN: bool>(
    origins: [i64; ELEMENTS],
    table: i64,
    ahead: i64,
) -> [__m256; ELEMENTS] {
    // Loaded as a vector, they would take twice the operations to extract.
    let mut offsets = [0; PATCH_LANES as usize];
    for (lane, offset) in offsets.iter_mut().enumerate() {
        *offset = pointer::<i32>(array!(table, offsets[lane])).read_volatile().into();
    }
    prefetch(origins[0] + ahead + offsets[0]);
    let ([a, b, c, d, e, f, g, h], mut elements) = (offsets, [_mm256_setzero_ps(); ELEMENTS]);
    for number in 0..ELEMENTS {
        let origin = origins[number];
        if !ADJOIN {
            let at = |offset| pointer::<f32>(origin + offset).read();
            elements[number] = _mm256_setr_ps(at(a), at(b), at(c), at(d), at(e), at(f), at(g), at(h));
        } else if number % 2 == 0 {
            let at = |offset| pointer::<f64>(origin + offset).read_unaligned();
            let low = _mm256_castpd_ps(_mm256_setr_pd(at(a), at(b), at(e), at(f)));
            let high = _mm256_castpd_ps(_mm256_setr_pd(at(c), at(d), at(g), at(h)));
            elements[number] = _mm256_shuffle_ps::<0x88>(low, high);
            elements[number + 1] = _mm256_shuffle_ps::<0xdd>(low, high);
        }
    }
    elements
}

#[inline(always)]
pub unsafe fn put_in_place<const ELEMENTS: usize>(
    mut elements: [__m256; ELEMENTS],
    moves: __m256i,
) -> [__m256; ELEMENTS] {
    for dim in 0..ELEMENTS.ilog2() as usize {
        let to_sign = (ARE_SWAPPED << (AXIS_BITS * dim)).leading_zeros();
        let (are_swapped, loaded) = (_mm256_castsi256_ps(_mm256_sllv_epi32(moves, splat(to_sign.into()))), elements);
        for number in 0..ELEMENTS {
            elements[number] = _mm256_blendv_ps(loaded[number], loaded[number ^ 1 << dim], are_swapped);
        }
    }
    for (number, element) in elements.iter_mut().enumerate() {
        let is_outside = |dim| [FIRST_IS_OUTSIDE, SECOND_IS_OUTSIDE][number >> dim & 1] << (AXIS_BITS * dim);
        let bits = _mm256_and_si256(moves, _mm256_set1_epi32(is_outside(0) | is_outside(1) | is_outside(2)));
        *element = _mm256_and_ps(*element, _mm256_castsi256_ps(_mm256_cmpeq_epi32(bits, splat(0))));
    }
    elements
}

/// Along one axis after another, or from left to right.
#[inline(always)]
fn total<T: Copy>(terms: &mut [T], is_nested: bool, add: impl Fn(T, T) -> T) -> T {
    if !is_nested {
        return terms[1..].iter().fold(terms[0], |sum, &term| add(sum, term));
    }
    for level in 0..terms.len().ilog2() {
        for pair in 0..terms.len() >> (level + 1) {
            terms[pair] = add(terms[2 * pair], terms[2 * pair + 1]);
        }
    }
    terms[0]
}

#[inline(always)]
unsafe fn read(address: i64) -> f32 {
    pointer::<f32>(address).read()
}

/// One lane's element, in a tensor of any size or of none.
#[inline(always)]
unsafe fn element(patches: &Patches<i64>, table: i64, number: usize) -> f32 {
    let mut address = (patches.exists != 0).then_some(patches.origin);
    for (dim, axis) in axes(patches).iter().enumerate().take(patches.axes as usize) {
        let index = (read(array!(table, positions[dim])) as i64).wrapping_add(axis.shift + (number >> dim & 1) as i64);
        address = address.filter(|_| (0..axis.size).contains(&index)).map(|it| it + index * axis.stride);
    }
    address.map_or(0.0, |address| read(address))
}

#[inline(always)]
unsafe fn accumulate_one_by_one(patches: &Patches<i64>) {
    for table in (0..patches.lanes).map(|lane| patches.table + 4 * lane) {
        for number in 0..1 << patches.axes {
            *pointer::<f32>(array!(table, weights[number])) +=
                read(array!(table, factors)) * element(patches, table, number);
        }
    }
}

#[inline(always)]
unsafe fn sum_one_by_one(patches: &Patches<i64>) {
    for at in (0..patches.lanes).map(|lane| 4 * lane) {
        let (table, mut terms) = (patches.table + at, [0.0; 8]);
        let terms = &mut terms[..1 << patches.axes];
        for (number, term) in terms.iter_mut().enumerate() {
            *term = element(patches, table, number) * read(array!(table, weights[number]));
        }
        let sum = total(terms, patches.is_nested != 0, |a, b| a + b) + f32::from_bits(patches.zero as u32);
        let is_taken = patches.is_conditional == 0 || read(array!(table, conditions)).to_bits() != 0;
        let result = if is_taken { sum } else { read(array!(table, otherwise)) };
        pointer::<f32>(patches.results + at).write(result);
    }
    settle_nans(patches);
}
