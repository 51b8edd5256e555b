//! Transposes a block in registers.

use std::arch::x86_64::*;

use super::elements::Element;
use crate::x86::vector::{Vector, pointer, prefetch};

/// An address, and the bytes from each row to the next.
#[derive(Clone, Copy)]
pub struct Rows(pub i64, pub i64);

impl Rows {
    #[inline(always)]
    pub fn at(self, row: i64) -> i64 {
        self.0 + row * self.1
    }

    #[inline(always)]
    pub unsafe fn prefetch<const ROWS: i64>(self, distance: i64) {
        for row in 0..ROWS {
            prefetch(self.at(row) + distance);
        }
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
pub unsafe fn join<From: Element, To: Element>(from: Rows, to: Rows) {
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
pub unsafe fn split<To: Element>(from: Rows, to: Rows) {
    let rows = [from.at(0), from.at(1), from.at(2), from.at(3)];
    let rows =
        [__m256::load(rows[0]), Vector::load(rows[1]), Vector::load(rows[2]), Vector::load(rows[3])].transposed();
    for row in 0..4 {
        To::store_halves(to.at(row), to.at(row + 4), rows[row as usize]);
    }
}

/// Sixteen rows of sixteen elements. Streamed ones are `f32`s, and each is a line of the cache.
#[inline(always)]
pub unsafe fn square<From: Element, To: Element, const IS_STREAMED: bool>(from: Rows, to: Rows) {
    // The left half of a row joins that of the row eight below, and so does the right.
    let mut halves = [[[_mm512_setzero_ps(); 4]; 2]; 2];
    for row in 0..8 {
        let (upper, lower) = (From::load_wide(from.at(row as i64)), From::load_wide(from.at(row as i64 + 8)));
        halves[0][row / 4][row % 4] = _mm512_shuffle_f32x4::<0x44>(upper, lower);
        halves[1][row / 4][row % 4] = _mm512_shuffle_f32x4::<0xee>(upper, lower);
    }
    let [even, odd] = [_mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15)];
    for (half, [upper, lower]) in halves.iter().enumerate() {
        let (upper, lower) = (upper.transposed(), lower.transposed());
        for column in 0..4 {
            let (upper, lower) = (_mm512_castps_pd(upper[column]), _mm512_castps_pd(lower[column]));
            for (part, parts) in [even, odd].into_iter().enumerate() {
                let address = to.at((8 * half + 4 * part + column) as i64);
                let row = _mm512_castpd_ps(_mm512_permutex2var_pd(upper, parts, lower));
                if IS_STREAMED { _mm512_stream_ps(pointer(address), row) } else { To::store_wide(address, row) }
            }
        }
    }
}
