//! Vectors of `f32`s, and the addresses that they move to and from.

use std::arch::x86_64::*;

use crate::interface::LANES;

pub fn pointer<T>(address: i64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// The first lane of each block, for at least [`LANES`] lanes in all. The last block is moved back.
#[inline(always)]
pub fn block_starts(lanes: i64) -> impl Iterator<Item = i64> {
    (0..(lanes + LANES - 1) / LANES).map(move |block| (block * LANES).min(lanes - LANES))
}

/// Into the second-level cache. Any address will do.
#[inline(always)]
pub unsafe fn prefetch(address: i64) {
    _mm_prefetch::<_MM_HINT_T1>(pointer(address))
}

/// Into the first-level one.
#[inline(always)]
pub unsafe fn prefetch_near(address: i64) {
    _mm_prefetch::<_MM_HINT_T0>(pointer(address))
}

pub trait Vector: Copy {
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(address: i64) -> Self;
    /// Reads only the lanes `start..end`. The others are zero.
    unsafe fn load_within(address: i64, start: i32, end: i32) -> Self;
    unsafe fn store(self, address: i64);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
}

/// Twice the lanes, in twice the registers.
#[derive(Clone, Copy)]
pub struct Pair<V>(V, V);

macro_rules! registers {
    ($ty:ty, $splat:ident, $load:ident, $load_within:ident, $store:ident, $($op:ident: $intrinsic:ident),*) => {
        impl Vector for $ty {
            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load(address: i64) -> Self {
                $load(pointer(address))
            }

            #[inline(always)]
            unsafe fn load_within(address: i64, start: i32, end: i32) -> Self {
                $load_within(pointer(address), start, end)
            }

            #[inline(always)]
            unsafe fn store(self, address: i64) {
                $store(pointer(address), self)
            }

            $(#[inline(always)]
            unsafe fn $op(self, other: Self) -> Self {
                $intrinsic(self, other)
            })*
        }
    };
}

registers!(__m128, _mm_set1_ps, _mm_loadu_ps, load_128_within, _mm_storeu_ps, add: _mm_add_ps, mul: _mm_mul_ps, div: _mm_div_ps);
registers!(__m256, _mm256_set1_ps, _mm256_loadu_ps, load_256_within, _mm256_storeu_ps, add: _mm256_add_ps, mul: _mm256_mul_ps, div: _mm256_div_ps);
registers!(__m512, _mm512_set1_ps, _mm512_loadu_ps, load_512_within, _mm512_storeu_ps, add: _mm512_add_ps, mul: _mm512_mul_ps, div: _mm512_div_ps);

#[inline(always)]
unsafe fn load_128_within(address: *const f32, start: i32, end: i32) -> __m128 {
    _mm256_castps256_ps128(load_256_within(address, start, end.min(4)))
}

#[inline(always)]
unsafe fn load_256_within(address: *const f32, start: i32, end: i32) -> __m256 {
    let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    let before_start = _mm256_cmpgt_epi32(_mm256_set1_epi32(start), lanes);
    _mm256_maskload_ps(address, _mm256_andnot_si256(before_start, _mm256_cmpgt_epi32(_mm256_set1_epi32(end), lanes)))
}

#[inline(always)]
unsafe fn load_512_within(address: *const f32, start: i32, end: i32) -> __m512 {
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let before_start = _mm512_cmpgt_epi32_mask(_mm512_set1_epi32(start), lanes);
    _mm512_maskz_loadu_ps(!before_start & _mm512_cmpgt_epi32_mask(_mm512_set1_epi32(end), lanes), address)
}

macro_rules! pairwise {
    ($($op:ident),*) => {$(
        #[inline(always)]
        unsafe fn $op(self, other: Self) -> Self {
            Pair(self.0.$op(other.0), self.1.$op(other.1))
        }
    )*};
}

impl<V: Vector> Vector for Pair<V> {
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Pair(V::splat(value), V::splat(value))
    }

    #[inline(always)]
    unsafe fn load(address: i64) -> Self {
        Pair(V::load(address), V::load(address + size_of::<V>() as i64))
    }

    #[inline(always)]
    unsafe fn load_within(address: i64, start: i32, end: i32) -> Self {
        let half = (size_of::<V>() / size_of::<f32>()) as i32;
        Pair(
            V::load_within(address, start, end),
            V::load_within(address + size_of::<V>() as i64, start - half, end - half),
        )
    }

    #[inline(always)]
    unsafe fn store(self, address: i64) {
        self.0.store(address);
        self.1.store(address + size_of::<V>() as i64);
    }

    pairwise!(add, mul, div);
}
