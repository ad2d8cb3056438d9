/* Turns stored values into a tensor's: widened to F32, scaled and shifted, as need be. */
#include "libgguf/base/checked.h"
#include "quant/convert/transforms.h"
#include "quant/kernels/formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PIECE = 2048, /* values decoded at a time */
};

/* The scales of some rows of an FP8 tensor. */
typedef struct scales {
    const gk_stored *weights;
    uint64_t across, down; /* blocks in a matrix */
    uint64_t first;
    char *stored;
} scales;

/* The number of the first scale of a row. Rows count through all the matrices. */
static uint64_t scale_of_row(const scales *s, uint64_t row)
{
    const uint64_t n_rows = s->weights->shape[1];
    return (row / n_rows * s->down + row % n_rows / s->weights->block_rows) * s->across;
}

static gk_status read_scales(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, scales *s,
                             gk_error *err)
{
    *s = (scales){.weights = weights,
                  .across = (weights->shape[0] - 1) / weights->block_columns + 1,
                  .down = (weights->shape[1] - 1) / weights->block_rows + 1};
    s->first = scale_of_row(s, first / weights->shape[0]);
    const size_t count = scale_of_row(s, (first + n - 1) / weights->shape[0]) + s->across - s->first;
    if (!(s->stored = malloc(count * gk_type_block_bytes(weights->scales->type))))
        return gk_fail_memory(err);
    return gk_store_read(store, weights->scales, s->first, count, s->stored, err);
}

static void apply_scales(const scales *s, uint64_t first, size_t n, float *values)
{
    const uint64_t row_length = s->weights->shape[0];
    const uint64_t block = s->weights->block_columns;
    const gk_type type = s->weights->scales->type;
    for (size_t done = 0; done < n;) {
        const uint64_t column = (first + done) % row_length;
        const uint64_t number = scale_of_row(s, (first + done) / row_length) + column / block - s->first;
        float scale;
        gk_format_of(type)->decode(s->stored + number * gk_type_block_bytes(type), &scale, 1);
        const size_t end = done + gk_min(n - done, gk_min(block - column % block, row_length - column));
        for (; done < end; done++)
            values[done] *= scale;
    }
}

static gk_status read_part(const gk_store *store, const gk_transform *t, const gk_stored *stored, uint64_t first,
                           size_t n, char *out, gk_error *err)
{
    /* Narrower values go to the end of the buffer, where widening them from the start never overtakes them. */
    const size_t stored_bytes = gk_type_block_bytes(stored->type);
    char *narrow = out + n * (gk_weight_bytes(t) - stored_bytes);
    GK_TRY(gk_store_read(store, stored, first, n, narrow, err));
    const bool changes = t->shift != 0 || t->factor != 1;
    if (stored->type == t->tensor.type && !changes)
        return GK_OK;

    scales s = {0};
    const gk_status status = stored->scales ? read_scales(store, stored, first, n, &s, err) : GK_OK;
    for (size_t done = 0; status == GK_OK && done < n; done += PIECE) {
        float values[PIECE];
        const size_t count = gk_min(PIECE, n - done);
        gk_format_of(stored->type)->decode(narrow + done * stored_bytes, values, count);
        if (s.weights)
            apply_scales(&s, first + done, count, values);
        for (size_t i = 0; changes && i < count; i++)
            values[i] = (values[i] + t->shift) * t->factor;
        memcpy(out + done * sizeof(float), values, count * sizeof(float));
    }
    free(s.stored);
    return status;
}

static gk_status check_cache_scale(const gk_store *store, const gk_transform *t, const char *bytes, gk_error *err)
{
    float scale;
    memcpy(&scale, bytes, sizeof scale);
    if (isnormal(scale))
        return GK_OK;
    gk_fail(err, GK_ERR_FORMAT, "it is %g, and llama.cpp divides what it caches by it" GK_SKIP_HINT, (double)scale);
    return gk_store_blame(store, t->parts[0].stored, GK_ERR_FORMAT, err);
}

gk_status gk_read_values(const gk_store *store, const gk_transform *transform, uint64_t first, size_t n, char *out,
                         gk_error *err)
{
    if (transform->values) {
        memcpy(out, transform->values + first, n * sizeof(float));
        return GK_OK;
    }
    const uint64_t part_weights = transform->tensor.n_weights / transform->n_parts;
    for (size_t done = 0, count; done < n; done += count) {
        const gk_part *part = &transform->parts[(first + done) / part_weights];
        const uint64_t within = (first + done) % part_weights;
        count = gk_min(n - done, part_weights - within);
        GK_TRY(read_part(store, transform, part->stored, part->first + within, count,
                         out + done * gk_weight_bytes(transform), err));
    }
    return n > 0 && (transform->row->flags & GK_NAME_CACHE_SCALE) ? check_cache_scale(store, transform, out, err)
                                                                  : GK_OK;
}
