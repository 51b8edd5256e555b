//! Transposes between a tensor's rows and a buffer of lanes.
//!
//! Both walk along a few of the tensor's rows at a time. With more, rows that are a power of two apart would evict each
//! other, so these take 256 bits at either width.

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
}

struct Bf16;

impl Bf16 {
    /// To nearest even, and every NaN to one.
    #[inline(always)]
    unsafe fn narrowed(vector: __m256) -> __m128i {
        let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(vector, vector);
        let bits = _mm256_castps_si256(_mm256_blendv_ps(vector, __m256::splat(f32::from_bits(0x7fc0_0000)), is_nan));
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
}

/// Transposes the low halves of four registers, and the high ones.
#[inline(always)]
unsafe fn transposed([a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
    let low = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
    let high = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
    [
        _mm256_shuffle_ps::<0x44>(low[0], low[1]),
        _mm256_shuffle_ps::<0xee>(low[0], low[1]),
        _mm256_shuffle_ps::<0x44>(high[0], high[1]),
        _mm256_shuffle_ps::<0xee>(high[0], high[1]),
    ]
}

/// Eight rows of four elements become four rows of eight.
#[inline(always)]
unsafe fn join<From: Element, To: Element>(from: Rows, to: Rows) {
    let mut rows = [_mm256_setzero_ps(); 4];
    for row in 0..4 {
        rows[row as usize] = From::load_halves(from.at(row), from.at(row + 4));
    }
    let rows = transposed(rows);
    for row in 0..4 {
        To::store(to.at(row), rows[row as usize]);
    }
}

/// Four rows of eight `f32`s become eight rows of four elements.
#[inline(always)]
unsafe fn split<To: Element>(from: Rows, to: Rows) {
    let rows = [from.at(0), from.at(1), from.at(2), from.at(3)];
    let rows = transposed([Vector::load(rows[0]), Vector::load(rows[1]), Vector::load(rows[2]), Vector::load(rows[3])]);
    for row in 0..4 {
        To::store_halves(to.at(row), to.at(row + 4), rows[row as usize]);
    }
}

#[inline(always)]
pub unsafe fn to_lanes(window: &Transpose<i64>) {
    for_element::<8, 4, ToLanes>(window)
}

/// Into a cached window, wide stores are faster. Into any other, more rows at once.
#[inline(always)]
pub unsafe fn from_lanes(window: &Transpose<i64>) {
    match window.length >= 8 && window.ahead == 0 {
        true => for_element::<4, 8, FromLanes>(window),
        false => for_element::<8, 4, FromLanes>(window),
    }
}

#[inline(always)]
pub unsafe fn from_lanes_clearing(window: &Transpose<i64>) {
    for_element::<8, 4, FromLanesClearing>(window)
}

#[inline(always)]
unsafe fn for_element<const ROWS: i64, const STEP: i64, D: Direction>(window: &Transpose<i64>) {
    match window.is_bf16 {
        0 => for_blocks::<ROWS, STEP, D, f32>(window),
        _ => for_blocks::<ROWS, STEP, D, Bf16>(window),
    }
}

/// Copies `ROWS` lanes by `STEP` positions at a time. The last block of a row moves back to end with it.
#[inline(always)]
unsafe fn for_blocks<const ROWS: i64, const STEP: i64, D: Direction, E: Element>(window: &Transpose<i64>) {
    let Transpose { tensor, lane_stride, lanes, length, buffer, ahead, .. } = *window;
    for lane in (0..lanes / ROWS).map(|block| block * ROWS) {
        let rows = |at| Rows(tensor + lane * lane_stride + E::BYTES * at, lane_stride);
        let columns = |at| Rows(buffer + 4 * (lane + lanes * at), 4 * lanes);
        // Long rows prefetch what this call comes to next.
        let distance = |at| match length {
            ..LONG_ROW => ahead,
            _ if at + LEAD < length => E::BYTES * LEAD,
            _ => ROWS * lane_stride + E::BYTES * (LEAD - length),
        };
        let mut at = 0;
        while at + LINE <= length {
            if ahead != 0 {
                rows(at).prefetch::<ROWS>(distance(at));
            }
            for _ in 0..LINE / STEP {
                D::copy::<ROWS, E>(rows(at), columns(at));
                at += STEP;
            }
        }
        if ahead != 0 && length < LONG_ROW {
            rows(at.min(length - 1)).prefetch::<ROWS>(ahead);
            rows(length - 1).prefetch::<ROWS>(ahead);
        }
        while at < length {
            D::copy::<ROWS, E>(rows(at.min(length - STEP)), columns(at.min(length - STEP)));
            at += STEP;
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
        join::<E, f32>(rows, columns)
    }
}

impl Direction for FromLanes {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        if ROWS == 8 { split::<E>(columns, rows) } else { join::<f32, E>(columns, rows) }
    }
}

impl Direction for FromLanesClearing {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        split::<E>(columns, rows);
        for column in 0..4 {
            _mm256_setzero_ps().store(columns.at(column));
        }
    }
}
