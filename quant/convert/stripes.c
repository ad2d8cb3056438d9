/* Transposes a matrix through a few stripes of it, which the threads share. */
#include "libgguf/base/checked.h"
#include "quant/convert/transforms.h"

#include <stdlib.h>
#include <string.h>

enum {
    STRIPE_BYTES = 16 << 20, /* three fit beside the workers' 160 MiB, and one holds any matrix of GPT-2 medium */
    PASS_BYTES = 2 << 20,    /* read at a time, to pick a stripe from a larger matrix */
    BLOCK = 16,              /* rows and columns copied together, so that both sides stay in the cache */
};

/* ---- Loading ---- */

/* The transpose has a row for each stored column. */
static uint64_t stored_rows(const gk_transform *t)
{
    return t->tensor.shape[0];
}

static uint64_t stored_columns(const gk_transform *t)
{
    return t->tensor.shape[1];
}

/* Reads on through the columns between one row's part and the next's, since few large reads beat many small ones. */
static gk_status pick_columns(const gk_store *store, const gk_stripe *stripe, gk_error *err)
{
    const gk_transform *t = stripe->transform;
    const size_t size = gk_weight_bytes(t);
    const uint64_t stride = stored_columns(t);
    const uint64_t step = gk_max(PASS_BYTES / size / stride, 1);
    char *pass = malloc(((step - 1) * stride + stripe->n_columns) * size);
    gk_status status = pass ? GK_OK : gk_fail_memory(err);
    for (uint64_t row = 0; status == GK_OK && row < stored_rows(t); row += step) {
        const uint64_t n_rows = gk_min(step, stored_rows(t) - row);
        status = gk_read_values(store, t, row * stride + stripe->first_column,
                                (n_rows - 1) * stride + stripe->n_columns, pass, err);
        for (uint64_t i = 0; status == GK_OK && i < n_rows; i++)
            memcpy(stripe->values + (row + i) * stripe->n_columns * size, pass + i * stride * size,
                   stripe->n_columns * size);
    }
    free(pass);
    return status;
}

static gk_status load(const gk_store *store, gk_stripe *stripe, gk_error *err)
{
    const gk_transform *t = stripe->transform;
    if (!stripe->values && !(stripe->values = malloc(STRIPE_BYTES)))
        return gk_fail_memory(err);
    if (stripe->n_columns == stored_columns(t))
        return gk_read_values(store, t, 0, t->tensor.n_weights, stripe->values, err);
    return pick_columns(store, stripe, err);
}

/* ---- Sharing ---- */

/* The stripe itself, or else the idle one that was used longest ago, or else NULL. The caller holds the lock. */
static gk_stripe *choose(gk_stripes *stripes, const gk_transform *t, uint64_t first_column)
{
    gk_stripe *idle = NULL;
    for (gk_stripe *stripe = stripes->kept; stripe < stripes->kept + GK_COUNT_OF(stripes->kept); stripe++) {
        if (stripe->transform == t && stripe->first_column == first_column)
            return stripe->is_loading ? NULL : stripe;
        if (stripe->n_users == 0 && (!idle || stripe->last_use < idle->last_use))
            idle = stripe;
    }
    return idle;
}

static void release(gk_stripes *stripes, gk_stripe *stripe)
{
    pthread_mutex_lock(&stripes->lock);
    stripe->n_users--;
    pthread_cond_broadcast(&stripes->changed);
    pthread_mutex_unlock(&stripes->lock);
}

/* Gives the stripe that has a column. Release it even if this fails. */
static gk_status acquire(gk_stripes *stripes, const gk_store *store, const gk_transform *t, uint64_t column,
                         gk_stripe **out, gk_error *err)
{
    const uint64_t width = STRIPE_BYTES / gk_weight_bytes(t) / stored_rows(t);
    const uint64_t first_column = column - column % width;
    gk_stripe *stripe;
    pthread_mutex_lock(&stripes->lock);
    while (!(stripe = choose(stripes, t, first_column)))
        pthread_cond_wait(&stripes->changed, &stripes->lock);
    const bool is_new = stripe->transform != t || stripe->first_column != first_column;
    if (is_new)
        *stripe = (gk_stripe){.transform = t,
                              .first_column = first_column,
                              .n_columns = gk_min(width, stored_columns(t) - first_column),
                              .values = stripe->values,
                              .is_loading = true};
    stripe->n_users++;
    stripe->last_use = ++stripes->clock;
    pthread_mutex_unlock(&stripes->lock);
    *out = stripe;
    if (!is_new)
        return GK_OK;

    const gk_status status = load(store, stripe, err);
    pthread_mutex_lock(&stripes->lock);
    stripe->is_loading = false;
    if (status != GK_OK)
        stripe->transform = NULL;
    pthread_cond_broadcast(&stripes->changed);
    pthread_mutex_unlock(&stripes->lock);
    return status;
}

void gk_stripes_free(gk_stripes *stripes)
{
    for (size_t i = 0; i < GK_COUNT_OF(stripes->kept); i++)
        free(stripes->kept[i].values);
    pthread_cond_destroy(&stripes->changed);
    pthread_mutex_destroy(&stripes->lock);
}

/* ---- Transposing ---- */

#define INLINED static inline __attribute__((always_inline))

/* Goes through a copy of each block, since rows that lie a power of two apart would evict each other from the cache.
 * Inlining it for each `size`, and for whole blocks, lets the compiler use vectors. */
INLINED void transpose_block(const char *in, size_t in_stride, size_t n_rows, size_t length, size_t size, char *out,
                             size_t out_stride)
{
    char block[BLOCK * BLOCK * sizeof(float)];
    for (size_t i = 0; i < length; i++)
        memcpy(block + i * BLOCK * size, in + i * in_stride * size, n_rows * size);
    for (size_t row = 0; row < n_rows; row++) {
        for (size_t i = 0; i < length; i++)
            memcpy(out + (row * out_stride + i) * size, block + (i * BLOCK + row) * size, size);
    }
}

/* Makes `n_rows` rows of `length` values from as many columns. */
INLINED void transpose(const char *in, size_t stride, size_t n_rows, size_t length, size_t size, char *out)
{
    for (size_t start = 0; start < length; start += BLOCK) {
        for (size_t row = 0; row < n_rows; row += BLOCK) {
            const char *from = in + (start * stride + row) * size;
            char *to = out + (row * length + start) * size;
            if (n_rows - row >= BLOCK && length - start >= BLOCK)
                transpose_block(from, stride, BLOCK, BLOCK, size, to, length);
            else
                transpose_block(from, stride, gk_min(BLOCK, n_rows - row), gk_min(BLOCK, length - start), size, to,
                                length);
        }
    }
}

/* Gives whole rows, or else part of one, and returns how many weights that is. */
static size_t copy_out(const gk_stripe *stripe, uint64_t first, size_t n, char *out)
{
    const uint64_t row_length = stored_rows(stripe->transform);
    const size_t size = gk_weight_bytes(stripe->transform);
    const size_t row = first / row_length - stripe->first_column;
    const size_t column = first % row_length;
    const size_t length = gk_min(n, row_length - column);
    const size_t n_rows = length == row_length ? gk_min(n / row_length, stripe->n_columns - row) : 1;
    const char *in = stripe->values + (column * stripe->n_columns + row) * size;
    if (size == sizeof(float))
        transpose(in, stripe->n_columns, n_rows, length, sizeof(float), out);
    else
        transpose(in, stripe->n_columns, n_rows, length, sizeof(uint16_t), out);
    return n_rows * length;
}

gk_status gk_read_transposed(gk_stripes *stripes, const gk_store *store, const gk_transform *transform, uint64_t first,
                             size_t n, char *out, gk_error *err)
{
    if (stored_rows(transform) > STRIPE_BYTES / sizeof(float)) {
        gk_fail(err, GK_ERR_UNSUPPORTED, "it is past the limit of %zu rows", STRIPE_BYTES / sizeof(float));
        return gk_store_blame(store, transform->parts[0].stored, GK_ERR_UNSUPPORTED, err);
    }
    gk_status status = GK_OK;
    for (size_t done = 0; status == GK_OK && done < n;) {
        gk_stripe *stripe;
        status = acquire(stripes, store, transform, (first + done) / stored_rows(transform), &stripe, err);
        if (status == GK_OK)
            done += copy_out(stripe, first + done, n - done, out + done * gk_weight_bytes(transform));
        release(stripes, stripe);
    }
    return status;
}
