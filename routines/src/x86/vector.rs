//! Vectors of `f32`s, and the addresses that they move to and from.

use std::arch::x86_64::*;

pub fn pointer<T>(address: i64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// Into the second-level cache. Any address will do.
#[inline(always)]
pub unsafe fn prefetch(address: i64) {
    _mm_prefetch::<_MM_HINT_T1>(pointer(address))
}

pub trait Vector: Copy {
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(address: i64) -> Self;
    unsafe fn store(self, address: i64);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
}

/// Twice the lanes, in twice the registers.
#[derive(Clone, Copy)]
pub struct Pair<V>(V, V);

macro_rules! registers {
    ($ty:ty, $splat:ident, $load:ident, $store:ident, $($op:ident: $intrinsic:ident),*) => {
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

registers!(__m256, _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, add: _mm256_add_ps, mul: _mm256_mul_ps, div: _mm256_div_ps);
registers!(__m512, _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, add: _mm512_add_ps, mul: _mm512_mul_ps, div: _mm512_div_ps);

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
    unsafe fn store(self, address: i64) {
        self.0.store(address);
        self.1.store(address + size_of::<V>() as i64);
    }

    pairwise!(add, mul, div);
}
