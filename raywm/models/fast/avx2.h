// The vector operations of a processor with AVX2 and FMA, in fp32. avx512.h says what each one does.

enum {
    LANES = 8,
    ACROSS = 2,  // A tile's six rows then fill 12 of the 16 registers.
};
typedef __m256 Vector;
#define VECTOR(operation) _mm256_##operation##_ps

INLINE __m256i lanes(long count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_set_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}

// Masked moves are slow here, so whole vectors go without.
INLINE Vector load_first(const void *from, long count) {
    return count >= LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, lanes(count));
}

INLINE void store_first(void *to, long count, Vector v) {
    if (count >= LANES) _mm256_storeu_ps(to, v);
    else _mm256_maskstore_ps(to, lanes(count), v);
}

INLINE Vector ones_from(long lane, Vector v) { return lane >= LANES ? v : _mm256_blendv_ps(ALL(1), v, (Vector)lanes(lane)); }

INLINE Vector step_at_zero(Vector x, float below) {
    return _mm256_blendv_ps(ALL(1), ALL(below), _mm256_cmp_ps(x, ALL(0), _CMP_LE_OQ));
}

INLINE Vector nearest_whole(Vector x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

// The power is built in a float's exponent bits, so it must lie between -126 and 127.
INLINE Vector times_power_of_two(Vector x, Vector exponent) {
    __m256i biased = _mm256_add_epi32(_mm256_cvtps_epi32(exponent), _mm256_set1_epi32(127));
    return x * (Vector)_mm256_slli_epi32(biased, 23);
}

INLINE Vector weave(Vector a, Vector b, int upper) {
    Vector low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return upper ? _mm256_permute2f128_ps(low, high, 0x31) : _mm256_permute2f128_ps(low, high, 0x20);
}

// native.py gives a network in bf16 to torch instead, so the compiler can drop every branch that leads to these.
INLINE Vector load_bf16(const void *from, long count) { __builtin_unreachable(); }
INLINE void store_bf16(void *to, Vector v) { __builtin_unreachable(); }
INLINE Vector join_bf16(Vector first, Vector second) { __builtin_unreachable(); }
INLINE Vector pair_bf16(Vector first, Vector second) { __builtin_unreachable(); }
INLINE Vector add_bf16_products(Vector sums, Vector x, Vector w) { __builtin_unreachable(); }
