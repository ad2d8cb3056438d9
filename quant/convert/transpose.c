/* Transposes matrices. The threads share a few stripes of the input, each of which has some columns of every row. */
#include "quant/convert/chain.h"

#include <stdlib.h>
#include <string.h>

enum {
    STRIPE_BYTES = 16 << 20, /* three fit beside the workers' 160 MiB, and one holds any matrix of GPT-2 medium */
    REMOTE_STRIPE_BYTES = 80 << 20, /* a matrix is fetched for each stripe, and this holds one of Llama 4's experts */
    GAP_BYTES = 8 << 10,            /* reading this much of a local file in vain costs more than another read */
    PASS_BYTES = 2 << 20,           /* read at a time, to pick a stripe from a larger matrix */
    BLOCK = 16,                     /* rows and columns copied together, so that both sides stay in the cache */
};

/* ---- Loading ---- */

static size_t stripe_bytes(const gk_chain *input)
{
    return input->store->files[0].is_remote ? REMOTE_STRIPE_BYTES : STRIPE_BYTES;
}

/* Copies a stripe out of a wider matrix. It also reads the columns that lie between one row's part and the next row's,
 * unless they are many, since a few large reads are faster than many small ones. */
static gk_status pick_columns(const gk_chain *input, const gk_stripe *stripe, uint64_t start, gk_error *err)
{
    const size_t size = input->value_bytes;
    const uint64_t input_rows = stripe->step->shape.row_length;
    const uint64_t stride = stripe->step->shape.n_rows;
    const bool skips = !input->store->files[0].is_remote && (stride - stripe->n_columns) * size >= GAP_BYTES;
    const uint64_t pass_rows = skips ? 1 : gk_max(PASS_BYTES / size / stride, 1);
    char *pass = malloc(((gk_min(pass_rows, input_rows) - 1) * stride + stripe->n_columns) * size);
    gk_status status = pass ? GK_OK : gk_fail_memory(err);
    for (uint64_t row = 0; status == GK_OK && row < input_rows; row += pass_rows) {
        const uint64_t n_rows = gk_min(pass_rows, input_rows - row);
        status = gk_chain_read(input, start + row * stride, (n_rows - 1) * stride + stripe->n_columns, pass, err);
        for (uint64_t i = 0; status == GK_OK && i < n_rows; i++)
            memcpy(stripe->values + (row + i) * stripe->n_columns * size, pass + i * stride * size,
                   stripe->n_columns * size);
    }
    free(pass);
    return status;
}

static gk_status load(const gk_chain *input, gk_stripe *stripe, gk_error *err)
{
    const gk_matrices *shape = &stripe->step->shape;
    const uint64_t column = stripe->first_column % shape->n_rows;
    const uint64_t start = (stripe->first_column - column) * shape->row_length + column;
    char *values = realloc(stripe->values, stripe->n_columns * shape->row_length * input->value_bytes);
    if (!values)
        return gk_fail_memory(err);
    stripe->values = values;
    if (stripe->n_columns == shape->n_rows)
        return gk_chain_read(input, start, shape->n_rows * shape->row_length, stripe->values, err);
    return pick_columns(input, stripe, start, err);
}

/* ---- Sharing ---- */

/* Returns the stripe that has these columns, or else the idle one that was used longest ago. Returns NULL if the
 * caller, who holds the lock, must wait. */
static gk_stripe *choose(gk_stripes *stripes, const gk_transform_step *step, uint64_t first_column)
{
    gk_stripe *idle = NULL;
    for (gk_stripe *stripe = stripes->kept; stripe < stripes->kept + GK_COUNT_OF(stripes->kept); stripe++) {
        if (stripe->step == step && stripe->first_column == first_column)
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
static gk_status acquire(gk_stripes *stripes, const gk_chain *input, const gk_transform_step *step, uint64_t column,
                         gk_stripe **out, gk_error *err)
{
    const uint64_t width = stripe_bytes(input) / input->value_bytes / step->shape.row_length;
    const uint64_t n_columns = step->shape.n_rows;
    const uint64_t first_column = column - column % n_columns % width;
    gk_stripe *stripe;
    pthread_mutex_lock(&stripes->lock);
    while (!(stripe = choose(stripes, step, first_column)))
        pthread_cond_wait(&stripes->changed, &stripes->lock);
    const bool is_new = stripe->step != step || stripe->first_column != first_column;
    if (is_new)
        *stripe = (gk_stripe){.step = step,
                              .first_column = first_column,
                              .n_columns = gk_min(width, n_columns - first_column % n_columns),
                              .values = stripe->values,
                              .is_loading = true};
    stripe->n_users++;
    stripe->last_use = ++stripes->clock;
    pthread_mutex_unlock(&stripes->lock);
    *out = stripe;
    if (!is_new)
        return GK_OK;

    const gk_status status = load(input, stripe, err);
    pthread_mutex_lock(&stripes->lock);
    stripe->is_loading = false;
    if (status != GK_OK)
        stripe->step = NULL;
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
static size_t copy_out(const gk_stripe *stripe, size_t size, uint64_t first, size_t n, char *out)
{
    const uint64_t row_length = stripe->step->shape.row_length;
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

gk_status gk_read_transposed(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n, char *out,
                             gk_error *err)
{
    if (step->shape.row_length > STRIPE_BYTES / sizeof(float)) {
        gk_fail(err, GK_ERR_UNSUPPORTED, "it is past the limit of %zu rows", STRIPE_BYTES / sizeof(float));
        return gk_store_blame(input->store, input->transform->parts[0].stored, GK_ERR_UNSUPPORTED, err);
    }
    gk_stripes *stripes = input->stripes;
    for (size_t i = 0; i < input->n_steps; i++)
        stripes += input->transform->steps[i].kind == GK_STEP_TRANSPOSE;
    gk_stripe *stripe;
    const gk_status status = acquire(stripes, input, step, first / step->shape.row_length, &stripe, err);
    if (status == GK_OK)
        *n = copy_out(stripe, input->value_bytes, first, *n, out);
    release(stripes, stripe);
    return status;
}
