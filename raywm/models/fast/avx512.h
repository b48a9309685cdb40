// The vector operations of a processor with AVX-512 and its bf16 instructions. avx2.h offers the same names.

enum {
    LANES = 16,  // 32-bit words in a vector. A word is one fp32, or two bf16 that are neighbours in a sum.
    ACROSS = 4,  // The vectors in a row of a tile. Its six rows then fill 24 of the 32 registers.
};
typedef __m512 Vector;
#define VECTOR(operation) _mm512_##operation##_ps

INLINE __mmask16 lanes(long count) { return count >= LANES ? 0xffff : count > 0 ? (1u << count) - 1 : 0; }

// Lanes from `count` on read as 0 and are not written.
INLINE Vector load_first(const void *from, long count) { return _mm512_maskz_loadu_ps(lanes(count), from); }

INLINE void store_first(void *to, long count, Vector v) {
    if (count >= LANES) _mm512_storeu_ps(to, v);
    else _mm512_mask_storeu_ps(to, lanes(count), v);
}

INLINE Vector ones_from(long lane, Vector v) { return _mm512_mask_mov_ps(v, ~lanes(lane), ALL(1)); }

// `below` where x is at most 0, and 1 elsewhere.
INLINE Vector step_at_zero(Vector x, float below) {
    return _mm512_mask_mov_ps(ALL(1), _mm512_cmp_ps_mask(x, ALL(0), _CMP_LE_OQ), ALL(below));
}

INLINE Vector nearest_whole(Vector x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE Vector times_power_of_two(Vector x, Vector exponent) { return _mm512_scalef_ps(x, exponent); }

// The lanes of a and b in turns, from their lower or their upper halves.
INLINE Vector weave(Vector a, Vector b, int upper) {
    const __m512i low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    return _mm512_permutex2var_ps(a, upper ? high : low, b);
}

INLINE Vector load_bf16(const void *from, long count) {
    return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lanes(count), from)), 16);
}

INLINE void store_bf16(void *to, Vector v) { _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(v)); }

// Words of two bf16: the lanes of `first` and then those of `second`.
INLINE Vector join_bf16(Vector first, Vector second) { return (Vector)_mm512_cvtne2ps_pbh(second, first); }

// Words of two bf16: a lane of `first` beside the same lane of `second`.
INLINE Vector pair_bf16(Vector first, Vector second) {
    const __m512i order = _mm512_set_epi16(
        31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    return (Vector)_mm512_permutexvar_epi16(order, (__m512i)join_bf16(first, second));
}

INLINE Vector add_bf16_products(Vector sums, Vector x, Vector w) { return _mm512_dpbf16_ps(sums, (__m512bh)x, (__m512bh)w); }
