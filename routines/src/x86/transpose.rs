//! Transposes between a tensor's rows and a buffer of lanes.
//!
//! Both walk along a few of the tensor's rows at a time. With more, rows that are a power of two apart would evict each
//! other, so these take 256 bits at either width.

use std::arch::x86_64::*;

use super::vector::{Vector, pointer, prefetch};
use crate::interface::Transpose;

/// The positions in a line of the cache.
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

    /// Four elements of `row`, and four of the row that is 4 further.
    #[inline(always)]
    unsafe fn load_halves(self, row: i64) -> __m256 {
        _mm256_loadu2_m128(pointer(self.at(row + 4)), pointer(self.at(row)))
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
unsafe fn join(from: Rows, to: Rows) {
    let rows = transposed([from.load_halves(0), from.load_halves(1), from.load_halves(2), from.load_halves(3)]);
    for row in 0..4 {
        rows[row as usize].store(to.at(row));
    }
}

/// Four rows of eight elements become eight rows of four.
#[inline(always)]
unsafe fn split(from: Rows, to: Rows) {
    let rows = [from.at(0), from.at(1), from.at(2), from.at(3)];
    let rows = transposed([Vector::load(rows[0]), Vector::load(rows[1]), Vector::load(rows[2]), Vector::load(rows[3])]);
    for row in 0..4 {
        _mm256_storeu2_m128(pointer(to.at(row + 4)), pointer(to.at(row)), rows[row as usize]);
    }
}

#[inline(always)]
pub unsafe fn to_lanes(window: &Transpose<i64>) {
    for_blocks::<8, 4, true>(window)
}

/// Into a cached window, wide stores are faster. Into any other, more rows at once.
#[inline(always)]
pub unsafe fn from_lanes(window: &Transpose<i64>) {
    match window.length >= 8 && window.ahead == 0 {
        true => for_blocks::<4, 8, false>(window),
        false => for_blocks::<8, 4, false>(window),
    }
}

/// Copies `ROWS` lanes by `STEP` positions at a time. The last block of a row moves back to end with it.
#[inline(always)]
unsafe fn for_blocks<const ROWS: i64, const STEP: i64, const IS_TO_LANES: bool>(window: &Transpose<i64>) {
    let Transpose { tensor, lane_stride, lanes, length, buffer, ahead } = *window;
    for lane in (0..lanes / ROWS).map(|block| block * ROWS) {
        let rows = |at| Rows(tensor + lane * lane_stride + 4 * at, lane_stride);
        let columns = |at| Rows(buffer + 4 * (lane + lanes * at), 4 * lanes);
        // Long rows prefetch what this call comes to next.
        let distance = |at| match length {
            ..LONG_ROW => ahead,
            _ if at + LEAD < length => 4 * LEAD,
            _ => ROWS * lane_stride + 4 * (LEAD - length),
        };
        let mut at = 0;
        while at + LINE <= length {
            if ahead != 0 {
                rows(at).prefetch::<ROWS>(distance(at));
            }
            for _ in 0..LINE / STEP {
                copy::<ROWS, IS_TO_LANES>(rows(at), columns(at));
                at += STEP;
            }
        }
        if ahead != 0 && length < LONG_ROW {
            rows(at.min(length - 1)).prefetch::<ROWS>(ahead);
            rows(length - 1).prefetch::<ROWS>(ahead);
        }
        while at < length {
            copy::<ROWS, IS_TO_LANES>(rows(at.min(length - STEP)), columns(at.min(length - STEP)));
            at += STEP;
        }
    }
}

#[inline(always)]
unsafe fn copy<const ROWS: i64, const IS_TO_LANES: bool>(rows: Rows, columns: Rows) {
    let (from, to) = if IS_TO_LANES { (rows, columns) } else { (columns, rows) };
    if (ROWS == 8) == IS_TO_LANES { join(from, to) } else { split(from, to) }
}
