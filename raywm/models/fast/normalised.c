// The training passes of a stack of MLPs with batch normalisation before each activation. See ../normalised.py.
//
// A network's parameters are an MLP's, where a hidden layer's bias is its shift, and then each hidden unit's gain.
// A batch's statistics need all its rows, so the threads share out the networks and not the rows.

#include "products.h"

#define EPSILON 1e-5f

// One hidden layer's part of the tape.
typedef struct {
    Matrix input;
    Matrix standard;  // the sums, less their mean and over their deviation
    Matrix spread;    // one row: 1 / deviation
    long unit;        // the place of the layer's first unit among all hidden units
} Kept;

static long count_units(const Network *n) {
    long total = 0;
    for (long l = 1; l < n->layers; l++) total += n->widths[l];
    return total;
}

static long gains_offset(const Layer *head) { return head->offset + (head->in + 1) * head->out; }

static void lay_out_kept(const Network *n, char **arena, long rows, const float *x, Kept *kept) {
    kept[0] = (Kept){.input = plain(x, n->widths[0])};
    for (long l = 0; l < n->layers - 1; l++) {
        long width = n->widths[l + 1];
        kept[l].standard = new_matrix(arena, rows, width, 0);
        kept[l].spread = new_matrix(arena, 1, width, 0);
        kept[l + 1] = (Kept){.input = new_matrix(arena, rows, width, inner(n, l + 1)), .unit = kept[l].unit + width};
    }
}

INLINE Matrix from_row(Matrix m, long row) {
    m.data += row * m.stride * (m.half ? 2 : 4);
    return m;
}

// For each network: the tape's two matrices a layer, and the four that the backward pass makes for one layer at a time.
long normalised_bytes(const Network *n, long rows) { return (rows + 2) * 24 * padded_widths(n); }

// From a layer's sums to the next layer's input.
INLINE void normalise(Kept k, Matrix output, long rows, Matrix gains, Matrix shifts, Matrix means, Matrix variances, int activation) {
    for (long column = 0; column < gains.stride; column += LANES) {
        // Sums are taken around the first row, so that a large mean does not drown the variance.
        Vector origin = load(k.standard, 0, column), sum = ALL(0), squares = ALL(0), slope;
        for (long row = 0; row < rows; row++) {
            Vector offset = load(k.standard, row, column) - origin;
            sum += offset;
            squares = VECTOR(fmadd)(offset, offset, squares);
        }
        Vector offset = sum / ALL(rows), mean = origin + offset;
        Vector variance = VECTOR(max)(ALL(0), squares / ALL(rows) - offset * offset);
        Vector spread = ALL(1) / VECTOR(sqrt)(variance + ALL(EPSILON));
        Vector gain = load(gains, 0, column), shift = load(shifts, 0, column);
        store(means, 0, column, mean);
        store(variances, 0, column, variance);
        store(k.spread, 0, column, spread);
        for (long row = 0; row < rows; row++) {
            Vector standard = (load(k.standard, row, column) - mean) * spread;
            store(k.standard, row, column, standard);
            store(output, row, column, activate(activation, VECTOR(fmadd)(standard, gain, shift), &slope));
        }
    }
}

// From the gradient at a layer's output, which is overwritten, to that at its sums, its gains and its shifts.
INLINE void denormalise(Kept k, Matrix g, Matrix to_sums, long rows, Matrix gains, Matrix shifts, Matrix to_gains, Matrix to_shifts, int activation) {
    for (long column = 0; column < gains.stride; column += LANES) {
        Vector gain = load(gains, 0, column), shift = load(shifts, 0, column), to_gain = ALL(0), to_shift = ALL(0), slope;
        for (long row = 0; row < rows; row++) {
            Vector standard = load(k.standard, row, column);
            activate(activation, VECTOR(fmadd)(standard, gain, shift), &slope);
            Vector passed = load(g, row, column) * slope;
            store(g, row, column, passed);
            to_shift += passed;
            to_gain = VECTOR(fmadd)(passed, standard, to_gain);
        }
        store(to_gains, 0, column, to_gain);
        store(to_shifts, 0, column, to_shift);
        // A sum also moves the batch's mean and deviation (Ioffe and Szegedy 2015, section 3).
        Vector scale = gain * load(k.spread, 0, column), by_mean = to_shift / ALL(rows), by_deviation = to_gain / ALL(rows);
        for (long row = 0; row < rows; row++) {
            Vector own = load(g, row, column) - by_mean;
            store(to_sums, row, column, scale * VECTOR(fnmadd)(load(k.standard, row, column), by_deviation, own));
        }
    }
}

// Each activation gets a copy of the loop, with no branch inside it.
#define FOR_ACTIVATION(kind, function, ...) \
    switch (kind) { \
        case RELU: function(__VA_ARGS__, RELU); break; \
        default: function(__VA_ARGS__, kind); \
    }

static void forward_one(const Network *n, long rows, long first, long wanted, const float *x, float *y, float *statistics, char *arena) {
    long last = n->layers - 1, units = count_units(n);
    Layer layers[n->layers];
    Kept kept[n->layers];
    lay_out(n, layers);
    lay_out_kept(n, &arena, rows, x, kept);
    const float *gains = n->parameters + gains_offset(layers + last);
    for (long i = 0; i < last; i++) {
        Layer l = layers[i];
        Kept k = kept[i];
        multiply(rows_of(k.input), 0, rows, l.forward, l.out, (Ending){k.standard, .activation = NONE});
        FOR_ACTIVATION(n->activation, normalise, k, kept[i + 1].input, rows,
                       plain(gains + k.unit, l.out), plain(n->parameters + l.offset + l.in * l.out, l.out),
                       plain(statistics + k.unit, l.out), plain(statistics + units + k.unit, l.out))
    }
    Layer head = layers[last];
    Ending end = {plain(y, head.out), plain(n->parameters + head.offset + head.in * head.out, head.out), .activation = NONE};
    multiply(rows_of(from_row(kept[last].input, first)), 0, wanted, head.forward, head.out, end);
}

// The gradient of a layer's weights, and with `ones` of its bias, which is stored as one more row.
static void weights_gradient(Layer l, Matrix input, Matrix to_sums, long rows, int ones, float *gradient, char *arena) {
    Packed given = new_packed(&arena, rows, l.in + ones, to_sums.half), sent = new_packed(&arena, rows, l.out, to_sums.half);
    pack(given, 0, input, rows, l.in, ones);
    pack(sent, 0, to_sums, rows, l.out, 0);
    multiply(columns_of(given), 0, l.in + ones, sent, l.out, (Ending){plain(gradient + l.offset, l.out), .activation = NONE});
}

static void backward_one(const Network *n, long rows, long first, long wanted, const float *x, const float *dy, float *gradient, char *arena) {
    long last = n->layers - 1, widest = 0;
    Layer layers[n->layers];
    Kept kept[n->layers];
    lay_out(n, layers);
    lay_out_kept(n, &arena, rows, x, kept);
    long gains = gains_offset(layers + last);
    for (long l = 1; l <= last; l++) widest = n->widths[l] > widest ? n->widths[l] : widest;
    char *g_data = new_matrix(&arena, rows, widest, 0).data;

    Layer head = layers[last];
    char *scratch = arena;
    Matrix to_sums = new_matrix(&scratch, wanted, head.out, n->half), g = {g_data, kept[last].input.stride, 0};
    for (long row = 0; row < wanted; row++)
        for (long column = 0; column < head.out; column += LANES) store(to_sums, row, column, load(plain(dy, head.out), row, column));
    weights_gradient(head, from_row(kept[last].input, first), to_sums, wanted, 1, gradient, scratch);
    __builtin_memset(g.data, 0, 4 * rows * g.stride);  // The other rows reach the loss only through the statistics.
    multiply(rows_of(to_sums), 0, wanted, head.reverse, head.in, (Ending){from_row(g, first), .activation = NONE});

    for (long i = last - 1; i >= 0; i--) {
        Layer l = layers[i];
        Kept k = kept[i];
        long shifts = l.offset + l.in * l.out;
        scratch = arena;
        to_sums = new_matrix(&scratch, rows, l.out, n->half);
        FOR_ACTIVATION(n->activation, denormalise, k, g, to_sums, rows,
                       plain(n->parameters + gains + k.unit, l.out), plain(n->parameters + shifts, l.out),
                       plain(gradient + gains + k.unit, l.out), plain(gradient + shifts, l.out))
        weights_gradient(l, k.input, to_sums, rows, 0, gradient, scratch);
        g.stride = k.input.stride;
        if (i) multiply(rows_of(to_sums), 0, rows, l.reverse, l.in, (Ending){g, .activation = NONE});
    }
}

static long count_parameters(const Network *n) {
    long total = count_units(n);
    for (long l = 0; l < n->layers; l++) total += (n->widths[l] + 1) * n->widths[l + 1];
    return total;
}

// Gives y [count, wanted, out] for the rows from `first` on, and the means and variances as [count, 2, units].
void normalised_forward(const Network *n, long count, long threads, long rows, long first, long wanted, const float *x, float *y, float *statistics, char *arena) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (long e = 0; e < count; e++) {
        pack_weights(n + e, 0);
        forward_one(n + e, rows, first, wanted, x, y + e * wanted * n->widths[n->layers], statistics + e * 2 * count_units(n), arena + e * normalised_bytes(n, rows));
    }
}

// Fills `gradient` [count, parameters] from dy, with the arena as the forward pass left it.
void normalised_backward(const Network *n, long count, long threads, long rows, long first, long wanted, const float *x, const float *dy, float *gradient, char *arena) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (long e = 0; e < count; e++) {
        pack_weights(n + e, 1);
        backward_one(n + e, rows, first, wanted, x, dy + e * wanted * n->widths[n->layers], gradient + e * count_parameters(n), arena + e * normalised_bytes(n, rows));
    }
}

// Gives each unit's incoming weights length 1.
void unit_weights(const Network *n, long count) {
    Layer layers[n->layers];
    lay_out(n, layers);
    for (long e = 0; e < count; e++)
        for (Layer *l = layers; l < layers + n->layers; l++) {
            Matrix weights = plain(n[e].parameters + l->offset, l->out);
            for (long column = 0; column < l->out; column += LANES) {
                Vector squares = ALL(0);
                for (long row = 0; row < l->in; row++) squares = VECTOR(fmadd)(load(weights, row, column), load(weights, row, column), squares);
                Vector scale = ALL(1) / VECTOR(max)(ALL(1e-12f), VECTOR(sqrt)(squares));
                for (long row = 0; row < l->in; row++) store(weights, row, column, load(weights, row, column) * scale);
            }
        }
}
