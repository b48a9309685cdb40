// Matrix products with AVX-512, in fp32 or bf16, and a network's layers as they see them.
//
// A product ends with its bias, activation and rounding, and weights are packed once for each change, not for each
// call. Every sum is made by one thread in a fixed order, so a result does not depend on the thread count.

#include <immintrin.h>
#include <omp.h>

enum { RELU, LEAKY_RELU, TANH, SWISH, NONE };
enum {
    LANES = 16,  // 32-bit words in a vector. A word is one fp32, or two bf16 that are neighbours in a sum.
    PANEL = 64,  // A tile of TILE rows by PANEL columns fills 24 of the 32 registers.
    TILE = 6,
};
#define LEAK 0.01f
#define ALL _mm512_set1_ps
#define INLINE static inline __attribute__((always_inline))

typedef __m512 Vector;
typedef struct { long layers, activation, half; const long *widths; float *parameters; char *forward, *reverse; } Network;
typedef struct { char *data; long stride; int half; } Matrix;  // row-major
typedef struct { float *data; long depth; int half; } Packed;  // words, as [panel][depth][PANEL]
typedef struct { const float *data; long panel, row, step; } Left;  // strides in words
// What becomes of a product's sums. Only `out` is required.
typedef struct { Matrix out, bias, scale, slope; int activation; } Ending;

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long parts(long count, long size) { return (count + size - 1) / size; }
INLINE long words(long count, int half) { return half ? parts(count, 2) : count; }
INLINE __mmask16 lanes(long count) { return count >= LANES ? 0xffff : count > 0 ? (1u << count) - 1 : 0; }
INLINE Matrix plain(const float *data, long width) { return (Matrix){(char *)data, width, 0}; }
INLINE float *at(Packed p, long depth, long column) {
    return p.data + (column / PANEL * p.depth + depth) * PANEL + column % PANEL;
}

// Columns past the end read as 0 and are not written.
INLINE Vector load(Matrix m, long row, long column) {
    long index = row * m.stride + column;
    if (!m.half) return _mm512_maskz_loadu_ps(lanes(m.stride - column), m.data + 4 * index);
    __m256i bits = _mm256_maskz_loadu_epi16(lanes(m.stride - column), m.data + 2 * index);
    return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
}

INLINE void store(Matrix m, long row, long column, Vector v) {
    long index = row * m.stride + column;
    if (m.half) _mm256_storeu_si256((void *)(m.data + 2 * index), (__m256i)_mm512_cvtneps_pbh(v));  // always padded
    else if (m.stride - column >= LANES) _mm512_storeu_ps(m.data + 4 * index, v);
    else _mm512_mask_storeu_ps(m.data + 4 * index, lanes(m.stride - column), v);
}

// These two take their memory from an arena, and move it on.
static Matrix new_matrix(char **arena, long rows, long width, int half) {
    Matrix m = {*arena, parts(width, LANES) * LANES, half};
    *arena += parts(rows * m.stride * (half ? 2 : 4), 64) * 64;
    return m;
}

static Packed new_packed(char **arena, long rows, long width, int half) {
    Packed p = {(float *)*arena, words(rows, half), half};
    *arena += 4 * p.depth * parts(width, PANEL) * PANEL;
    return p;
}

// Copies `rows` of m to p, from p's row `first` on. With `ones`, a column of them follows the others.
static void pack(Packed p, long first, Matrix m, long rows, long width, int ones) {
    const __m512i weave = _mm512_set_epi16(
        31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    for (long row = 0; row < rows; row += 1 + p.half)
        for (long column = 0; column < width + ones; column += LANES) {
            __mmask16 extra = ones ? ~lanes(width - column) : 0;
            Vector v = _mm512_mask_mov_ps(load(m, row, column), extra, ALL(1));
            if (p.half) {
                Vector next = row + 1 < rows ? _mm512_mask_mov_ps(load(m, row + 1, column), extra, ALL(1)) : ALL(0);
                v = (Vector)_mm512_permutexvar_epi16(weave, (__m512i)_mm512_cvtne2ps_pbh(next, v));
            }
            _mm512_store_ps(at(p, (first + row) >> p.half, column), v);
        }
}

// exp(-x) is 2^n exp(r) with |r| <= ln 2 / 2, where the series to r^6 is good to fp32's last bits. NaN passes through.
INLINE Vector sigmoid(Vector x) {
    x = _mm512_min_ps(ALL(80), _mm512_max_ps(ALL(-80), -x));
    Vector n = _mm512_roundscale_ps(x * ALL(1.44269504f), _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    Vector r = _mm512_fnmadd_ps(n, ALL(0.69314718f), x), series = ALL(1.f / 720);
    static const float terms[] = {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
    for (int i = 0; i < 6; i++) series = _mm512_fmadd_ps(series, r, ALL(terms[i]));
    return ALL(1) / (ALL(1) + _mm512_scalef_ps(series, n));
}

// All of these keep 0 at 0, so padding stays 0.
INLINE Vector activate(int activation, Vector x, Vector *slope) {
    if (activation == TANH) {
        Vector y = _mm512_fmsub_ps(ALL(2), sigmoid(x + x), ALL(1));
        *slope = _mm512_fnmadd_ps(y, y, ALL(1));
        return y;
    }
    if (activation == SWISH) {
        Vector s = sigmoid(x), y = x * s;
        *slope = _mm512_fmadd_ps(y, ALL(1) - s, s);
        return y;
    }
    __mmask16 below = _mm512_cmp_ps_mask(x, ALL(0), _CMP_LE_OQ);
    *slope = _mm512_mask_mov_ps(ALL(1), below, ALL(activation == RELU ? 0 : LEAK));
    return x * *slope;
}

INLINE void tile(Vector sums[TILE][4], const float **a, long step, const float *b, long depth, int vectors, int half) {
    Vector c[TILE][4] = {0};
    for (long k = 0; k < depth * step; k += step, b += PANEL)
#pragma GCC unroll 6
        for (int i = 0; i < TILE; i++)
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++) {
                Vector x = ALL(a[i][k]), w = _mm512_load_ps(b + j * LANES);
                c[i][j] = half ? _mm512_dpbf16_ps(c[i][j], (__m512bh)x, (__m512bh)w) : _mm512_fmadd_ps(x, w, c[i][j]);
            }
#pragma GCC unroll 6
    for (int i = 0; i < TILE; i++)
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) sums[i][j] = c[i][j];
}

// Not inlined, so that each shape's loop has all the registers.
static __attribute__((noinline)) void any_tile(Vector sums[TILE][4], const float **a, long step, Packed b, int vectors) {
#define SHAPE(v, h) if (vectors == v && b.half == h) tile(sums, a, step, b.data, b.depth, v, h);
    SHAPE(1, 0) SHAPE(2, 0) SHAPE(3, 0) SHAPE(4, 0) SHAPE(1, 1) SHAPE(2, 1) SHAPE(3, 1) SHAPE(4, 1)
}

INLINE void finish(Vector sums[TILE][4], long row, long rows, long column, int vectors, Ending end, int activation) {
    for (int j = 0; j < vectors; j++, column += LANES) {
        Vector bias = end.bias.data ? load(end.bias, 0, column) : ALL(0), slope = ALL(1);
#pragma GCC unroll 6
        for (int i = 0; i < TILE && i < rows; i++) {
            Vector v = sums[i][j] + bias;
            if (activation != NONE) v = activate(activation, v, &slope);
            if (activation != NONE && end.slope.data) store(end.slope, row + i, column, slope);
            if (end.scale.data) v *= load(end.scale, row + i, column);
            store(end.out, row + i, column, v);
        }
    }
}

// Rows `from` to `to` of left · right.
INLINE void multiply(Left left, long from, long to, Packed right, long width, Ending end) {
    for (long column = 0; column < width; column += PANEL) {
        int vectors = parts(least(PANEL, width - column), LANES);
        Packed panel = {at(right, 0, column), right.depth, right.half};
        for (long row = from; row < to; row += TILE) {
            const float *a[TILE];
            Vector sums[TILE][4];
            for (int i = 0; i < TILE; i++) {
                unsigned long r = least(row + i, to - 1);  // a short tile repeats its last row
                a[i] = left.data + r / PANEL * left.panel + r % PANEL * left.row;
                // Fetched while the sums are made, since Adam has pushed the output out of the cache.
                char *out = end.out.data + (r * end.out.stride + column) * (end.out.half ? 2 : 4);
                for (int j = 0; j <= vectors >> end.out.half; j++) __builtin_prefetch(out + 64 * j, 1);
            }
            any_tile(sums, a, left.step, panel, vectors);
#define FINISH(kind) if (end.activation == kind) finish(sums, row, least(TILE, to - row), column, vectors, end, kind);
            FINISH(RELU) FINISH(LEAKY_RELU) FINISH(TANH) FINISH(SWISH) FINISH(NONE)
        }
    }
}

INLINE Left rows_of(Matrix m) { return (Left){(float *)m.data, PANEL * (m.stride >> m.half), m.stride >> m.half, 1}; }
INLINE Left columns_of(Packed p) { return (Left){p.data, PANEL * p.depth, 1, PANEL}; }

// The forward pass keeps the first and last layers in fp32.
INLINE int inner(const Network *n, long layer) { return n->half && layer > 0 && layer < n->layers - 1; }

typedef struct { long in, out, offset; Packed forward, reverse; } Layer;

static void lay_out(const Network *n, Layer *layers) {
    char *forward = n->forward, *reverse = n->reverse;
    for (long l = 0, offset = 0; l < n->layers; l++) {
        long in = n->widths[l], out = n->widths[l + 1];
        layers[l] = (Layer){in, out, offset, new_packed(&forward, in, out, inner(n, l)), new_packed(&reverse, out, in, n->half)};
        offset += (in + 1) * out;
    }
}

static long padded_widths(const Network *n) {
    long total = 0;
    for (long l = 0; l <= n->layers; l++) total += parts(n->widths[l] + 1, PANEL) * PANEL;
    return total;
}

void pack_weights(const Network *n, long reverse);
