// Matrix products in vector registers, in fp32 or bf16, and a network's layers as they see them.
//
// A product ends with its bias, activation and rounding, and weights are packed once for each change, not for each
// call. Every sum is made by one thread in a fixed order, so a result does not depend on the thread count.

#include <immintrin.h>
#include <omp.h>

#define INLINE static inline __attribute__((always_inline))
#define ALL VECTOR(set1)
#ifdef __AVX512BF16__
#include "avx512.h"
#else
#include "avx2.h"
#endif

enum { RELU, LEAKY_RELU, TANH, SWISH, NONE };
enum { TILE = 6, PANEL = ACROSS * LANES };  // A tile of TILE rows by PANEL columns is summed in registers.
#define LEAK 0.01f

typedef struct { long layers, activation, half; const long *widths; float *parameters; char *forward, *reverse; } Network;
typedef struct { char *data; long stride; int half; } Matrix;  // row-major
typedef struct { float *data; long depth; int half; } Packed;  // words, as [panel][depth][PANEL]
typedef struct { const float *data; long panel, row, step; } Left;  // strides in words
// What becomes of a product's sums. Only `out` is required.
typedef struct { Matrix out, bias, scale, slope; int activation; } Ending;

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long parts(long count, long size) { return (count + size - 1) / size; }
INLINE long words(long count, int half) { return half ? parts(count, 2) : count; }
INLINE Matrix plain(const float *data, long width) { return (Matrix){(char *)data, width, 0}; }
INLINE float *at(Packed p, long depth, long column) {
    return p.data + (column / PANEL * p.depth + depth) * PANEL + column % PANEL;
}

// Columns past the end read as 0 and are not written.
INLINE Vector load(Matrix m, long row, long column) {
    long index = row * m.stride + column;
    if (!m.half) return load_first(m.data + 4 * index, m.stride - column);
    return load_bf16(m.data + 2 * index, m.stride - column);
}

INLINE void store(Matrix m, long row, long column, Vector v) {
    long index = row * m.stride + column;
    if (m.half) store_bf16(m.data + 2 * index, v);  // Such a matrix is always padded.
    else store_first(m.data + 4 * index, m.stride - column, v);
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
    for (long row = 0; row < rows; row += 1 + p.half)
        for (long column = 0; column < width + ones; column += LANES) {
            long first_one = ones ? width - column : LANES;
            Vector v = ones_from(first_one, load(m, row, column));
            if (p.half) v = pair_bf16(v, row + 1 < rows ? ones_from(first_one, load(m, row + 1, column)) : ALL(0));
            VECTOR(store)(at(p, (first + row) >> p.half, column), v);
        }
}

// exp(-x) is 2^n exp(r) with |r| <= ln 2 / 2, where the series to r^6 is good to fp32's last bits. NaN passes through.
INLINE Vector sigmoid(Vector x) {
    x = VECTOR(min)(ALL(80), VECTOR(max)(ALL(-80), -x));
    Vector n = nearest_whole(x * ALL(1.44269504f));
    Vector r = VECTOR(fnmadd)(n, ALL(0.69314718f), x), series = ALL(1.f / 720);
    static const float terms[] = {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
    for (int i = 0; i < 6; i++) series = VECTOR(fmadd)(series, r, ALL(terms[i]));
    return ALL(1) / (ALL(1) + times_power_of_two(series, n));
}

// All of these keep 0 at 0, so padding stays 0.
INLINE Vector activate(int activation, Vector x, Vector *slope) {
    if (activation == TANH) {
        Vector y = VECTOR(fmsub)(ALL(2), sigmoid(x + x), ALL(1));
        *slope = VECTOR(fnmadd)(y, y, ALL(1));
        return y;
    }
    if (activation == SWISH) {
        Vector s = sigmoid(x), y = x * s;
        *slope = VECTOR(fmadd)(y, ALL(1) - s, s);
        return y;
    }
    *slope = step_at_zero(x, activation == RELU ? 0 : LEAK);
    return x * *slope;
}

INLINE void tile(Vector sums[TILE][ACROSS], const float **a, long step, const float *b, long depth, int vectors, int half) {
    Vector c[TILE][ACROSS] = {0};
    for (long k = 0; k < depth * step; k += step, b += PANEL)
#pragma GCC unroll 6
        for (int i = 0; i < TILE; i++)
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++) {
                Vector x = ALL(a[i][k]), w = VECTOR(load)(b + j * LANES);
                c[i][j] = half ? add_bf16_products(c[i][j], x, w) : VECTOR(fmadd)(x, w, c[i][j]);
            }
#pragma GCC unroll 6
    for (int i = 0; i < TILE; i++)
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) sums[i][j] = c[i][j];
}

// Not inlined, so that each shape's loop has all the registers.
static __attribute__((noinline)) void any_tile(Vector sums[TILE][ACROSS], const float **a, long step, Packed b, int vectors) {
#define SHAPE(v, h) if (v <= ACROSS && vectors == v && b.half == h) tile(sums, a, step, b.data, b.depth, v, h);
    SHAPE(1, 0) SHAPE(2, 0) SHAPE(3, 0) SHAPE(4, 0) SHAPE(1, 1) SHAPE(2, 1) SHAPE(3, 1) SHAPE(4, 1)
}

INLINE void finish(Vector sums[TILE][ACROSS], long row, long rows, long column, int vectors, Ending end, int activation) {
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
            Vector sums[TILE][ACROSS];
            for (int i = 0; i < TILE; i++) {
                unsigned long r = least(row + i, to - 1);  // a short tile repeats its last row
                a[i] = left.data + r / PANEL * left.panel + r % PANEL * left.row;
                // Fetched while the sums are made, since Adam has pushed the output out of the cache.
                char *out = end.out.data + (r * end.out.stride + column) * (end.out.half ? 2 : 4);
                for (int j = 0; j <= (vectors * LANES / 16) >> end.out.half; j++) __builtin_prefetch(out + 64 * j, 1);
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
