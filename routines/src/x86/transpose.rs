//! Transposes between a tensor's rows and a buffer of lanes.
//!
//! Both walk along a few of the tensor's rows at a time. With more, rows that are a power of two apart would evict each
//! other before their lines were used up. At 512 bits a line is taken at once, so there may be 16.

use std::arch::x86_64::*;

use super::vector::{Vector, pointer, prefetch};
use crate::interface::Transpose;

/// The `f32`s in a line of the cache.
const LINE: i64 = 16;
/// A row of so many positions is prefetched so many ahead.
const LONG_ROW: i64 = 256;
const LEAD: i64 = 64;

/// An address, and the bytes from each row to the next.
#[derive(Clone, Copy)]
struct Rows(i64, i64);

impl Rows {
    #[inline(always)]
    fn at(self, row: i64) -> i64 {
        self.0 + row * self.1
    }

    #[inline(always)]
    unsafe fn prefetch<const ROWS: i64>(self, distance: i64) {
        for row in 0..ROWS {
            prefetch(self.at(row) + distance);
        }
    }
}

/// What a tensor holds. A buffer holds `f32`s.
trait Element {
    const BYTES: i64;

    /// Four elements from each address.
    unsafe fn load_halves(low: i64, high: i64) -> __m256;
    unsafe fn store_halves(low: i64, high: i64, vector: __m256);
    unsafe fn store(address: i64, vector: __m256);
    unsafe fn load_wide(address: i64) -> __m512;
    unsafe fn store_wide(address: i64, vector: __m512);
}

impl Element for f32 {
    const BYTES: i64 = 4;

    #[inline(always)]
    unsafe fn load_halves(low: i64, high: i64) -> __m256 {
        _mm256_loadu2_m128(pointer(high), pointer(low))
    }

    #[inline(always)]
    unsafe fn store_halves(low: i64, high: i64, vector: __m256) {
        _mm256_storeu2_m128(pointer(high), pointer(low), vector)
    }

    #[inline(always)]
    unsafe fn store(address: i64, vector: __m256) {
        vector.store(address)
    }

    #[inline(always)]
    unsafe fn load_wide(address: i64) -> __m512 {
        Vector::load(address)
    }

    #[inline(always)]
    unsafe fn store_wide(address: i64, vector: __m512) {
        vector.store(address)
    }
}

struct Bf16;

impl Bf16 {
    const NAN: i32 = 0x7fc0_0000;

    /// To nearest even, and every NaN to one.
    #[inline(always)]
    unsafe fn narrowed(vector: __m256) -> __m128i {
        let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(vector, vector);
        let bits =
            _mm256_castps_si256(_mm256_blendv_ps(vector, _mm256_castsi256_ps(_mm256_set1_epi32(Self::NAN)), is_nan));
        let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        let rounded =
            _mm256_srli_epi32::<16>(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd));
        _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256::<1>(rounded))
    }
}

impl Element for Bf16 {
    const BYTES: i64 = 2;

    #[inline(always)]
    unsafe fn load_halves(low: i64, high: i64) -> __m256 {
        let both = _mm_set_epi64x(pointer::<i64>(high).read_unaligned(), pointer::<i64>(low).read_unaligned());
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(both)))
    }

    #[inline(always)]
    unsafe fn store_halves(low: i64, high: i64, vector: __m256) {
        let both = Self::narrowed(vector);
        pointer::<i64>(low).write_unaligned(_mm_cvtsi128_si64(both));
        pointer::<i64>(high).write_unaligned(_mm_extract_epi64::<1>(both));
    }

    #[inline(always)]
    unsafe fn store(address: i64, vector: __m256) {
        _mm_storeu_si128(pointer(address), Self::narrowed(vector))
    }

    #[inline(always)]
    unsafe fn load_wide(address: i64) -> __m512 {
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(pointer(address)))))
    }

    #[inline(always)]
    unsafe fn store_wide(address: i64, vector: __m512) {
        let (bits, is_number) = (_mm512_castps_si512(vector), _mm512_cmp_ps_mask::<_CMP_ORD_Q>(vector, vector));
        let is_odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
        let half = _mm512_add_epi32(is_odd, _mm512_set1_epi32(0x7fff));
        let rounded = _mm512_mask_add_epi32(_mm512_set1_epi32(Self::NAN), is_number, bits, half);
        _mm256_storeu_si256(pointer(address), _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded)))
    }
}

trait Squares {
    /// Transposes each four by four that lies in 128 bits of four registers.
    unsafe fn transposed(self) -> Self;
}

macro_rules! squares {
    ($ty:ty, $unpack_low:ident, $unpack_high:ident, $shuffle:ident) => {
        impl Squares for [$ty; 4] {
            #[inline(always)]
            unsafe fn transposed(self) -> Self {
                let [a, b, c, d] = self;
                let [e, f, g, h] = [$unpack_low(a, b), $unpack_low(c, d), $unpack_high(a, b), $unpack_high(c, d)];
                [$shuffle::<0x44>(e, f), $shuffle::<0xee>(e, f), $shuffle::<0x44>(g, h), $shuffle::<0xee>(g, h)]
            }
        }
    };
}

squares!(__m256, _mm256_unpacklo_ps, _mm256_unpackhi_ps, _mm256_shuffle_ps);
squares!(__m512, _mm512_unpacklo_ps, _mm512_unpackhi_ps, _mm512_shuffle_ps);

/// Eight rows of four elements become four rows of eight.
#[inline(always)]
unsafe fn join<From: Element, To: Element>(from: Rows, to: Rows) {
    let mut rows = [_mm256_setzero_ps(); 4];
    for row in 0..4 {
        rows[row as usize] = From::load_halves(from.at(row), from.at(row + 4));
    }
    let rows = rows.transposed();
    for row in 0..4 {
        To::store(to.at(row), rows[row as usize]);
    }
}

/// Four rows of eight `f32`s become eight rows of four elements.
#[inline(always)]
unsafe fn split<To: Element>(from: Rows, to: Rows) {
    let rows = [from.at(0), from.at(1), from.at(2), from.at(3)];
    let rows =
        [__m256::load(rows[0]), Vector::load(rows[1]), Vector::load(rows[2]), Vector::load(rows[3])].transposed();
    for row in 0..4 {
        To::store_halves(to.at(row), to.at(row + 4), rows[row as usize]);
    }
}

/// Sixteen rows of sixteen elements.
#[inline(always)]
unsafe fn square<From: Element, To: Element>(from: Rows, to: Rows) {
    // The left half of a row joins that of the row eight below, and so does the right.
    let mut halves = [[[_mm512_setzero_ps(); 4]; 2]; 2];
    for row in 0..8 {
        let (upper, lower) = (From::load_wide(from.at(row as i64)), From::load_wide(from.at(row as i64 + 8)));
        halves[0][row / 4][row % 4] = _mm512_shuffle_f32x4::<0x44>(upper, lower);
        halves[1][row / 4][row % 4] = _mm512_shuffle_f32x4::<0xee>(upper, lower);
    }
    let [even, odd] = [_mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15)];
    for half in 0..2 {
        let (upper, lower) = (halves[half][0].transposed(), halves[half][1].transposed());
        for column in 0..4 {
            let (upper, lower) = (_mm512_castps_pd(upper[column]), _mm512_castps_pd(lower[column]));
            let row = (8 * half + column) as i64;
            To::store_wide(to.at(row), _mm512_castpd_ps(_mm512_permutex2var_pd(upper, even, lower)));
            To::store_wide(to.at(row + 4), _mm512_castpd_ps(_mm512_permutex2var_pd(upper, odd, lower)));
        }
    }
}

/// A register has `WIDTH` lanes.
#[inline(always)]
pub unsafe fn to_lanes<const WIDTH: i64>(window: &Transpose<i64>) {
    match has_squares::<WIDTH>(window) {
        true => for_element::<16, ToLanes>(window),
        false => for_element::<8, ToLanes>(window),
    }
}

/// Into a cached window, wide stores are faster. Into any other, more rows at once.
#[inline(always)]
pub unsafe fn from_lanes<const WIDTH: i64>(window: &Transpose<i64>) {
    match (has_squares::<WIDTH>(window), window.length >= 8 && window.ahead == 0) {
        (true, _) => for_element::<16, FromLanes>(window),
        (false, true) => for_element::<4, FromLanes>(window),
        (false, false) => for_element::<8, FromLanes>(window),
    }
}

#[inline(always)]
pub unsafe fn from_lanes_clearing<const WIDTH: i64>(window: &Transpose<i64>) {
    match has_squares::<WIDTH>(window) {
        true => for_element::<16, FromLanesClearing>(window),
        false => for_element::<8, FromLanesClearing>(window),
    }
}

#[inline(always)]
fn has_squares<const WIDTH: i64>(window: &Transpose<i64>) -> bool {
    WIDTH == LINE && window.lanes % LINE == 0 && window.length >= LINE
}

#[inline(always)]
unsafe fn for_element<const ROWS: i64, D: Direction>(window: &Transpose<i64>) {
    match window.is_bf16 {
        0 => for_blocks::<ROWS, D, f32>(window),
        _ => for_blocks::<ROWS, D, Bf16>(window),
    }
}

/// The positions in a block of so many `rows`.
const fn positions(rows: i64) -> i64 {
    if rows == LINE { LINE } else { 32 / rows }
}

/// Copies `ROWS` lanes at a time. The last block of a row moves back to end with it.
#[inline(always)]
unsafe fn for_blocks<const ROWS: i64, D: Direction, E: Element>(window: &Transpose<i64>) {
    let Transpose { tensor, lane_stride, lanes, length, buffer, ahead, .. } = *window;
    for lane in (0..lanes / ROWS).map(|block| block * ROWS) {
        let rows = |first, at| Rows(tensor + (lane + first) * lane_stride + E::BYTES * at, lane_stride);
        let columns = |first, at| Rows(buffer + 4 * (lane + first + lanes * at), 4 * lanes);
        // Long rows prefetch what comes next.
        let distance = |at| match length {
            ..LONG_ROW => ahead,
            _ if at + LEAD < length => E::BYTES * LEAD,
            _ if lane + ROWS < lanes => ROWS * lane_stride + E::BYTES * (LEAD - length),
            _ => ahead - lane * lane_stride + E::BYTES * (LEAD - length),
        };
        let mut at = 0;
        while at + LINE <= length {
            if ahead != 0 {
                rows(0, at).prefetch::<ROWS>(distance(at));
            }
            for _ in 0..LINE / positions(ROWS) {
                D::copy::<ROWS, E>(rows(0, at), columns(0, at));
                at += positions(ROWS);
            }
        }
        if ahead != 0 && length < LONG_ROW {
            rows(0, at.min(length - 1)).prefetch::<ROWS>(ahead);
            rows(0, length - 1).prefetch::<ROWS>(ahead);
        }
        let step = positions(ROWS.min(8));
        while at < length {
            let moved = at.min(length - step);
            if ROWS == LINE {
                D::copy::<8, E>(rows(0, moved), columns(0, moved));
                D::copy::<8, E>(rows(8, moved), columns(8, moved));
            } else {
                D::copy::<ROWS, E>(rows(0, moved), columns(0, moved));
            }
            at += step;
        }
    }
}

trait Direction {
    /// One block, of so many `ROWS` of the tensor.
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows);
}

struct ToLanes;
struct FromLanes;
struct FromLanesClearing;

impl Direction for ToLanes {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        if ROWS == LINE { square::<E, f32>(rows, columns) } else { join::<E, f32>(rows, columns) }
    }
}

impl Direction for FromLanes {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        match ROWS {
            LINE => square::<f32, E>(columns, rows),
            8 => split::<E>(columns, rows),
            _ => join::<f32, E>(columns, rows),
        }
    }
}

impl Direction for FromLanesClearing {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        FromLanes::copy::<ROWS, E>(rows, columns);
        for column in 0..positions(ROWS) {
            pointer::<f32>(columns.at(column)).write_bytes(0, ROWS as usize);
        }
    }
}
