/* The public functions that encode and decode weights in memory. */
#include <ggufkit/encode.h>

#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "quant/kernels/backend.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* About this many weights go to a device at a time, which bounds the memory that its queue pins. */
#define DEVICE_WEIGHTS (1 << 21)

static gk_status check_type(gk_type type, const char *verb, gk_error *err)
{
    if (!gk_type_name(type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release knows no type with the id %" PRIu32, type);
    if (!gk_format_of(type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release cannot %s %s", verb, gk_type_name(type));
    return GK_OK;
}

/* Drops importance that is all zeros, as a plan does, since it would let an encoder erase the weights. */
static gk_status check_importance(gk_tile *tile, gk_error *err)
{
    bool any = false;
    for (size_t i = 0; tile->importance && i < tile->row_length; i++) {
        if (!isfinite(tile->importance[i]) || tile->importance[i] < 0)
            return gk_fail(err, GK_ERR_ARGUMENT, "the importance of column %zu is %g, which is negative or not finite",
                           i, (double)tile->importance[i]);
        any |= tile->importance[i] > 0;
    }
    tile->importance = any ? tile->importance : NULL;
    return GK_OK;
}

/* A device can reach only its queue's memory, so the rows are copied through that, a batch at a time. */
static gk_status encode_on_device(const gk_backend *backend, const gk_tile *whole, float *peak, gk_error *err)
{
    const size_t length = whole->row_length;
    const size_t most_rows = gk_min(whole->n_rows, gk_max(DEVICE_WEIGHTS / length, 1));
    const size_t row_bytes = gk_bytes_of(whole->target_type, length);
    gk_queue *queue;
    GK_TRY(backend->prepare(backend, whole->target_type, err));
    GK_TRY(gk_queue_open(backend, 0, 1, (most_rows + 1) * length * sizeof(float) + most_rows * row_bytes, &queue, err));

    float *importance = queue->memory;
    float *source = importance + length;
    gk_tile tile = *whole;
    tile.importance = whole->importance ? memcpy(importance, whole->importance, length * sizeof(float)) : NULL;
    tile.source = source;
    tile.target = source + most_rows * length;
    gk_status status = GK_OK;
    for (size_t row = 0; row < whole->n_rows && status == GK_OK; row += most_rows) {
        float batch_peak = 0;
        tile.n_rows = gk_min(most_rows, whole->n_rows - row);
        memcpy(source, (const float *)whole->source + row * length, tile.n_rows * length * sizeof(float));
        status = queue->encode(queue, &tile, &batch_peak, err);
        memcpy((char *)whole->target + row * row_bytes, tile.target, tile.n_rows * row_bytes);
        *peak = isnan(batch_peak) || batch_peak > *peak ? batch_peak : *peak;
    }
    queue->close(queue);
    return status;
}

/* Names the first weight that the target cannot hold, if the peak shows that there is one. */
static gk_status check_weights(const gk_tile *tile, float peak, gk_error *err)
{
    const gk_type type = tile->target_type;
    const float limit = gk_type_is_quantized(type) ? FLT_MAX : gk_type_describe(type)->limit;
    const float *weights = tile->source;
    for (size_t i = 0; !(peak <= limit) && i < tile->n_rows * tile->row_length; i++) {
        if (!(fabsf(weights[i]) <= limit))
            return gk_fail(err, GK_ERR_ARGUMENT, "the weight at row %zu, column %zu is %g, which %s cannot hold",
                           i / tile->row_length, i % tile->row_length, (double)weights[i], gk_type_name(type));
    }
    return GK_OK;
}

gk_status gk_encode_rows(const gk_backend *backend, const float *weights, size_t n_rows, size_t row_length,
                         const gk_encode_options *options, void *blocks, gk_error *err)
{
    gk_encode_options how;
    if (!backend || !options)
        return gk_fail(err, GK_ERR_ARGUMENT, "encoding needs a backend, and options that name the type");
    GK_TRY(gk_copy_options(&how, sizeof how, options, err));
    GK_TRY(check_type(how.type, "encode", err));
    if ((unsigned)how.effort > GK_EFFORT_BEST)
        return gk_fail(err, GK_ERR_ARGUMENT, "%d is not an effort", (int)how.effort);
    if (row_length % gk_type_block_weights(how.type) != 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "rows of %zu weights are not whole blocks of %s, which hold %" PRIu32,
                       row_length, gk_type_name(how.type), gk_type_block_weights(how.type));
    if (n_rows == 0 || row_length == 0)
        return GK_OK;
    if (n_rows > PTRDIFF_MAX / sizeof(float) / row_length)
        return gk_fail(err, GK_ERR_ARGUMENT, "%zu rows of %zu weights cannot fit in memory", n_rows, row_length);

    gk_tile tile = {.source_type = GK_TYPE_F32,
                    .target_type = how.type,
                    .source = weights,
                    .target = blocks,
                    .n_rows = n_rows,
                    .row_length = row_length,
                    .importance = how.importance,
                    .effort = how.effort};
    float peak = 0;
    GK_TRY(check_importance(&tile, err));
    GK_TRY(backend->n_devices ? encode_on_device(backend, &tile, &peak, err)
                              : backend->encode(backend, &tile, &peak, err));
    return check_weights(&tile, peak, err);
}

gk_status gk_decode_blocks(gk_type type, const void *blocks, size_t n_bytes, float *weights, gk_error *err)
{
    GK_TRY(check_type(type, "decode", err));
    const size_t block_bytes = gk_type_block_bytes(type);
    if (n_bytes % block_bytes != 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%zu bytes are not whole blocks of %s, which take %zu", n_bytes,
                       gk_type_name(type), block_bytes);
    if (n_bytes > 0)
        gk_format_of(type)->decode(blocks, weights, n_bytes / block_bytes);
    return GK_OK;
}
