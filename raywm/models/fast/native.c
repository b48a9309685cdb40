// An MLP's forward and backward passes. A row's result does not depend on the other rows.
// native.py builds this and owns all memory.

#include "products.h"

enum { CHUNK = 66 };  // rows that go through all layers together, and so stay in the cache

// A chunk's part of the tape: each layer's input, and the slope of the activation that made it.
static void lay_out_tape(const Network *n, char *tape, const float *x, Matrix *inputs, Matrix *slopes) {
    inputs[0] = plain(x, n->widths[0]);
    for (long l = 1; l < n->layers; l++) {
        inputs[l] = new_matrix(&tape, CHUNK, n->widths[l], inner(n, l));
        slopes[l] = new_matrix(&tape, CHUNK, n->widths[l], n->half);
    }
}

// Enough for `forward` or `reverse`.
long weights_bytes(const Network *n) {
    long total = 0;
    for (long l = 0; l < n->layers; l++) total += parts(n->widths[l], PANEL) * parts(n->widths[l + 1], PANEL);
    return 4 * PANEL * PANEL * total;
}

long tape_bytes(const Network *n, long rows) { return parts(rows, CHUNK) * CHUNK * 8 * padded_widths(n); }

static void pack_transposed(Packed p, Matrix m, long rows) {
    for (long row = 0; row < rows; row += LANES)
        for (long depth = 0; depth < p.depth; depth += LANES) {
            Vector v[LANES], woven[LANES];
            for (int i = 0; i < LANES; i++)
                if (row + i >= rows) v[i] = ALL(0);
                else if (!p.half) v[i] = load(m, row + i, depth);
                else v[i] = join_bf16(load(m, row + i, 2 * depth), load(m, row + i, 2 * depth + LANES));
            for (int round = 0; round < __builtin_ctz(LANES); round++) {  // That many perfect shuffles transpose the square.
                for (int i = 0; i < LANES; i++) woven[i] = weave(v[i / 2], v[i / 2 + LANES / 2], i % 2);
                for (int i = 0; i < LANES; i++) v[i] = woven[i];
            }
            for (int i = 0; i < least(LANES, p.depth - depth); i++) VECTOR(store)(at(p, depth + i, row), v[i]);
        }
}

void pack_weights(const Network *n, long reverse) {
    Layer layers[n->layers];
    lay_out(n, layers);
    for (Layer *l = layers; l < layers + n->layers; l++) {
        Matrix weights = plain(n->parameters + l->offset, l->out);
        if (reverse) pack_transposed(l->reverse, weights, l->in);
        else pack(l->forward, 0, weights, l->in, l->out, 0);
    }
}

// With `keep`, the tape has tape_bytes(rows), for `backward`. Without, it has tape_bytes(1) for each thread.
void forward(const Network *n, long threads, long rows, const float *x, float *y, char *tape, long keep) {
    Layer layers[n->layers];
    lay_out(n, layers);
#pragma omp parallel for num_threads(threads) if (threads > 1 && rows > CHUNK)
    for (long row = 0; row < rows; row += CHUNK) {
        Matrix inputs[n->layers + 1], slopes[n->layers + 1];
        lay_out_tape(n, tape + tape_bytes(n, keep ? row : CHUNK * omp_get_thread_num()), x + row * n->widths[0], inputs, slopes);
        inputs[n->layers] = plain(y + row * n->widths[n->layers], n->widths[n->layers]);
        for (long i = 0; i < n->layers; i++) {
            Layer l = layers[i];
            int last = i == n->layers - 1;
            Ending end = {inputs[i + 1], plain(n->parameters + l.offset + l.in * l.out, l.out), .activation = last ? NONE : n->activation};
            if (keep && !last) end.slope = slopes[i + 1];
            multiply(rows_of(inputs[i]), 0, least(CHUNK, rows - row), l.forward, l.out, end);
        }
    }
}

// From dy, fills whichever of dx and `gradient` is given. `scratch` has tape_bytes(1) for each thread, then tape_bytes(rows).
void backward(const Network *n, long threads, long rows, const float *x, char *tape, const float *dy, float *dx, float *gradient, char *scratch) {
    Layer layers[n->layers];
    Packed given[n->layers], sent[n->layers];  // each layer's inputs, and the gradient at its sums, for all rows
    lay_out(n, layers);
    char *arena = scratch + threads * tape_bytes(n, 1);
    for (long i = 0; i < n->layers; i++) {
        given[i] = new_packed(&arena, rows, layers[i].in + 1, n->half);
        sent[i] = new_packed(&arena, rows, layers[i].out, n->half);
    }
#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        long thread = omp_get_thread_num(), team = omp_get_num_threads(), outputs = n->widths[n->layers];
#pragma omp for
        for (long row = 0; row < rows; row += CHUNK) {
            long count = least(CHUNK, rows - row);
            char *mine = scratch + thread * tape_bytes(n, 1);
            Matrix inputs[n->layers], slopes[n->layers], g = new_matrix(&mine, CHUNK, outputs, n->half);
            lay_out_tape(n, tape + tape_bytes(n, row), x + row * n->widths[0], inputs, slopes);
            for (long r = 0; r < count; r++)
                for (long c = 0; c < outputs; c += LANES) store(g, r, c, load(plain(dy, outputs), row + r, c));
            for (long i = n->layers - 1; i >= 0; i--) {
                Layer l = layers[i];
                if (gradient) {
                    pack(given[i], row, inputs[i], count, l.in, 1);  // the ones give the bias, which is stored as one more row
                    pack(sent[i], row, g, count, l.out, 0);
                }
                if (!i && !dx) break;
                Ending end = {i ? new_matrix(&mine, CHUNK, l.in, n->half) : plain(dx + row * l.in, l.in), .activation = NONE};
                if (i) end.scale = slopes[i];
                multiply(rows_of(g), 0, count, l.reverse, l.in, end);
                g = end.out;
            }
        }
        for (long i = 0; gradient && i < n->layers; i++) {
            Layer l = layers[i];
            Ending end = {plain(gradient + l.offset, l.out), .activation = NONE};
            multiply(columns_of(given[i]), (l.in + 1) * thread / team, (l.in + 1) * (thread + 1) / team, sent[i], l.out, end);
        }
    }
}
