//! Loads and stores a tensor's elements as `f32`s.

use std::arch::x86_64::*;

use crate::x86::vector::{Vector, pointer};

/// What a tensor holds. A buffer holds `f32`s.
pub trait Element {
    const BYTES: i64;

    /// Four elements from each address.
    unsafe fn load_halves(low: i64, high: i64) -> __m256;
    unsafe fn store_halves(low: i64, high: i64, vector: __m256);
    unsafe fn store(address: i64, vector: __m256);
    /// Sixteen.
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

pub struct Bf16;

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
