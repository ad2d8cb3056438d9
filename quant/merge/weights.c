/* Computes merged weights. Each weight's terms are added in the order of the rank, with no fused operation, so the
 * result depends neither on the processor nor on how the reads are cut. */
#include "libgguf/base/checked.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"
#include "quant/merge/merged.h"

#include <stdlib.h>
#include <string.h>

enum {
    PASS_WEIGHTS = 1 << 17,
    TILE_ROWS = 4, /* a tile's sums stay in eight registers of AVX2 */
    TILE_COLUMNS = 16,
};

/* Decodes any range of a tensor. An adapter may well have rows of zeros, so only the base reports those. */
static gk_status decode(const gk_model *model, const gk_tensor *tensor, uint64_t first, size_t n, float *out,
                        gk_zeros *zeros, bool is_base, gk_error *err)
{
    const size_t block = gk_type_block_weights(tensor->type);
    const size_t skipped = first % block;
    const size_t n_blocks = (skipped + n + block - 1) / block;
    const size_t n_bytes = gk_bytes_of(tensor->type, n_blocks * block);
    const bool is_whole = n_blocks * block == n;
    float *memory = malloc((is_whole ? 0 : n_blocks * block * sizeof(float)) + n_bytes);
    if (!memory)
        return gk_fail_memory(err);
    float *values = is_whole ? out : memory;
    void *bytes = is_whole ? memory : memory + n_blocks * block;
    const bool had_zero_rows = zeros && zeros->has_zero_rows;
    const gk_status status =
        gk_model_read_checked(model, tensor, gk_bytes_of(tensor->type, first - skipped), bytes, n_bytes, zeros, err);
    if (zeros && !is_base)
        zeros->has_zero_rows = had_zero_rows;
    if (status == GK_OK)
        gk_format_of(tensor->type)->decode(bytes, values, n_blocks);
    if (status == GK_OK && !is_whole)
        memcpy(out, values + skipped, n * sizeof *out);
    free(memory);
    return status;
}

/* ---- The factors for columns, which threads share ---- */

static size_t count_columns(const gk_product *p)
{
    return p->for_columns->shape[p->is_embedding];
}

/* The values must be zeros, which those past the last column stay. */
static gk_status load_columns(gk_columns *columns, gk_zeros *zeros, gk_error *err)
{
    const gk_product *p = columns->product;
    const size_t rank = p->for_rows->shape[0];
    const size_t n = count_columns(p);
    float *stored = malloc(n * rank * sizeof *stored);
    if (!stored)
        return gk_fail_memory(err);
    const gk_status status =
        decode(p->adapter, p->for_columns, columns->matrix * n * rank, n * rank, stored, zeros, false, err);
    for (size_t k = 0; status == GK_OK && k < rank; k++) {
        for (size_t i = 0; i < n; i++)
            columns->values[(i / TILE_COLUMNS * rank + k) * TILE_COLUMNS + i % TILE_COLUMNS] =
                stored[p->is_embedding ? i * rank + k : k * n + i];
    }
    free(stored);
    return status;
}

/* Frees what no thread uses, except for the other products of the same matrix. */
static void drop_unused(gk_merged *m, const gk_change *change, uint64_t matrix)
{
    for (gk_columns **link = &m->kept; *link;) {
        gk_columns *columns = *link;
        bool is_needed = columns->n_users > 0;
        for (const gk_product *p = change->products; p; p = p->next)
            is_needed |= columns->product == p && columns->matrix == matrix % p->for_columns->shape[2];
        if (is_needed) {
            link = &columns->next;
        } else {
            *link = columns->next;
            free(columns);
        }
    }
}

/* The caller holds the lock. */
static gk_status acquire(gk_merged *m, const gk_change *change, const gk_product *p, uint64_t matrix, gk_columns **out,
                         gk_zeros *zeros, gk_error *err)
{
    gk_columns *columns = m->kept;
    while (columns && (columns->product != p || columns->matrix != matrix % p->for_columns->shape[2]))
        columns = columns->next;
    if (!columns) {
        const size_t n = (count_columns(p) + TILE_COLUMNS) * p->for_rows->shape[0];
        drop_unused(m, change, matrix);
        if (!(columns = calloc(1, sizeof *columns + n * sizeof(float))))
            return gk_fail_memory(err);
        *columns = (gk_columns){.product = p, .matrix = matrix % p->for_columns->shape[2], .next = m->kept};
        const gk_status status = load_columns(columns, zeros, err);
        if (status != GK_OK) {
            free(columns);
            return status;
        }
        m->kept = columns;
    }
    columns->n_users++;
    *out = columns;
    return GK_OK;
}

/* ---- Adding ---- */

/* Consecutive weights of one matrix. */
typedef struct range {
    uint64_t first;
    size_t n;
    float *weights;
    float factor; /* by which llama.cpp multiplies them */
} range;

typedef float half_row __attribute__((vector_size(TILE_COLUMNS / 2 * sizeof(float)), aligned(4), may_alias));

#define INLINED static inline __attribute__((always_inline))

INLINED void sum_tile(const float *rows, size_t rank, const float *columns, float sums[TILE_ROWS][TILE_COLUMNS])
{
    half_row left[TILE_ROWS] = {0};
    half_row right[TILE_ROWS] = {0};
    for (size_t k = 0; k < rank; k++) {
        const half_row *line = (const half_row *)(columns + k * TILE_COLUMNS);
#pragma GCC unroll 4
        for (size_t i = 0; i < TILE_ROWS; i++) {
            left[i] += rows[i * rank + k] * line[0];
            right[i] += rows[i * rank + k] * line[1];
        }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < TILE_ROWS; i++) {
        ((half_row *)sums[i])[0] = left[i];
        ((half_row *)sums[i])[1] = right[i];
    }
}

/* `rows` starts with the range's first row, and has whole tiles. */
INLINED void add_tiles(const float *rows, const float *columns, size_t rank, size_t length, float scale, range r)
{
    const size_t skipped = r.first % length;
    const size_t end = skipped + r.n;
    for (size_t column = 0; column < length; column += TILE_COLUMNS) {
        if (end <= length && (column >= end || column + TILE_COLUMNS <= skipped))
            continue;
        for (size_t row = 0; row * length < end; row += TILE_ROWS) {
            float sums[TILE_ROWS][TILE_COLUMNS];
            sum_tile(rows + row * rank, rank, columns + column * rank, sums);
            for (size_t i = 0; i < TILE_ROWS; i++) {
                const size_t start = (row + i) * length + column;
                const size_t from = gk_max(start, skipped);
                const size_t to = gk_min(start + gk_min(TILE_COLUMNS, length - column), end);
                for (size_t half = 0; from + TILE_COLUMNS == to && half < 2; half++)
                    ((half_row *)(r.weights + from - skipped))[half] += scale * ((half_row *)sums[i])[half];
                for (size_t at = from; from + TILE_COLUMNS != to && at < to; at++)
                    r.weights[at - skipped] += scale * sums[i][at - start];
            }
        }
    }
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static void add_avx2(const float *rows, const float *columns, size_t rank,
                                                     size_t length, float scale, range r)
{
    add_tiles(rows, columns, rank, length, scale, r);
}
#endif

static void add_all(const float *rows, const float *columns, size_t rank, size_t length, float scale, range r)
{
#if defined(__x86_64__)
    const char *asked = getenv("GGUFKIT_CPU");
    if (__builtin_cpu_supports("avx2") && (!asked || !*asked || strncmp(asked, "avx", 3) == 0)) {
        add_avx2(rows, columns, rank, length, scale, r);
        return;
    }
#endif
    add_tiles(rows, columns, rank, length, scale, r);
}

static gk_status add_product(gk_merged *m, const gk_change *change, const gk_product *p, range r, gk_zeros *zeros,
                             gk_error *err)
{
    const uint64_t *shape = change->source->shape;
    const size_t rank = p->for_rows->shape[0];
    const uint64_t first_row = r.first / shape[0];
    const size_t n_rows = (r.first + r.n - 1) / shape[0] + 1 - first_row;
    const uint64_t start = first_row % (p->for_rows->n_weights / rank) * rank;
    float *rows = calloc((n_rows + TILE_ROWS) * rank, sizeof *rows);
    if (!rows)
        return gk_fail_memory(err);
    gk_status status = decode(p->adapter, p->for_rows, start, n_rows * rank, rows, zeros, false, err);
    gk_columns *columns = NULL;
    pthread_mutex_lock(&m->lock);
    if (status == GK_OK)
        status = acquire(m, change, p, first_row / shape[1], &columns, zeros, err);
    pthread_mutex_unlock(&m->lock);
    if (columns)
        add_all(rows, columns->values, rank, shape[0], p->scale / r.factor, r);
    pthread_mutex_lock(&m->lock);
    if (columns)
        columns->n_users--;
    pthread_mutex_unlock(&m->lock);
    free(rows);
    return status;
}

static gk_status move_to(gk_whole whole, range r, gk_zeros *zeros, gk_error *err)
{
    if (!whole.adapter)
        return GK_OK;
    float *values = malloc(r.n * sizeof *values);
    if (!values)
        return gk_fail_memory(err);
    const gk_status status = decode(whole.adapter, whole.tensor, r.first, r.n, values, zeros, false, err);
    for (size_t i = 0; status == GK_OK && i < r.n; i++) {
        const float goal = values[i] / r.factor;
        r.weights[i] = whole.scale == 1 ? goal : r.weights[i] + whole.scale * (goal - r.weights[i]);
    }
    free(values);
    return status;
}

static gk_status compute(gk_merged *m, const gk_change *change, range r, gk_zeros *zeros, gk_error *err)
{
    const gk_model *base = m->sources[0];
    const uint64_t *shape = change->source->shape;
    if (change->factors)
        GK_TRY(decode(base, change->factors, r.first / (shape[0] * shape[1]), 1, &r.factor, NULL, true, err));
    GK_TRY(decode(base, change->source, r.first, r.n, r.weights, zeros, true, err));
    GK_TRY(move_to(change->frozen, r, zeros, err));
    GK_TRY(move_to(change->trained, r, zeros, err));
    for (const gk_product *p = change->products; p; p = p->next)
        GK_TRY(add_product(m, change, p, r, zeros, err));
    return GK_OK;
}

gk_status gk_merged_read(void *merged, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                         gk_zeros *zeros, gk_error *err)
{
    gk_merged *m = merged;
    const gk_change *change = &m->changes[tensor->index];
    if (!gk_is_changed(change) || n_bytes == 0)
        return gk_model_read_checked(m->sources[0], change->source, gk_is_changed(change) ? 0 : offset, buffer, n_bytes,
                                     zeros, err);
    const uint64_t matrix = tensor->shape[0] * tensor->shape[1];
    const uint64_t end = (offset + n_bytes + sizeof(float) - 1) / sizeof(float);
    const uint64_t most = gk_min(PASS_WEIGHTS, 256 * tensor->shape[0]); /* a short row still has all the rank */
    range r = {.first = offset / sizeof(float), .factor = 1};
    if (!(r.weights = malloc(gk_min(most, end - r.first) * sizeof(float))))
        return gk_fail_memory(err);
    gk_status status = GK_OK;
    for (; status == GK_OK && r.first < end; r.first += r.n) {
        r.n = gk_min(gk_min(most, end - r.first), matrix - r.first % matrix);
        status = compute(m, change, r, zeros, err);
        const uint64_t from = gk_max(offset, r.first * sizeof(float));
        const uint64_t to = gk_min(offset + n_bytes, (r.first + r.n) * sizeof(float));
        if (status == GK_OK)
            memcpy((char *)buffer + (from - offset), (char *)r.weights + (from - r.first * sizeof(float)), to - from);
    }
    free(r.weights);
    return status;
}
