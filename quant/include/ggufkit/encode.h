/* Encoding and decoding weights in memory, with no file.
 *
 *     gk_encode_options how = {.size = sizeof how, .type = GK_TYPE_Q4_K, .importance = importance};
 *     uint64_t n_bytes;
 *     if (gk_type_size(how.type, n_rows * row_length, &n_bytes) && (blocks = malloc(n_bytes)))
 *         status = gk_encode_rows(backend, weights, n_rows, row_length, &how, blocks, &err);
 *
 * Any number of threads may call these functions at once, and may share a backend. */
#ifndef GGUFKIT_ENCODE_H
#define GGUFKIT_ENCODE_H

#include <ggufkit/types.h>

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_backend gk_backend; /* from <ggufkit/backend.h> */

/* What the encoder of a type can do. Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_type_info {
    float limit;           /* the largest magnitude that the type holds with either sign */
    float floor;           /* a tensor with no weight as large as this keeps little but zeros */
    bool uses_importance;  /* importance guides the encoder; other types ignore it */
    bool needs_importance; /* a model is poor without importance, so a plan refuses to go without */
    bool takes_feedback;   /* a plan with a calibration rounds this type with error feedback */
    gk_type fallback; /* for a quantized type: what a plan tries next if the block does not divide a tensor's rows */
} gk_type_info;

/* Returns NULL unless this release can both encode and decode the type. The result is constant, and is never freed. */
GK_API const gk_type_info *gk_type_describe(gk_type type);

/* How long the encoders search. */
typedef enum gk_effort {
    GK_EFFORT_DEFAULT = 0,
    GK_EFFORT_FAST = 1,
    GK_EFFORT_BEST = 2,
} gk_effort;

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_encode_options {
    size_t size; /* sizeof(gk_encode_options) */
    gk_type type;
    gk_effort effort;

    /* How much an error in each column matters: `row_length` finite values, none negative, at any scale. With NULL, or
     * with nothing but zeros, the rows are encoded unweighted, even to a type that has `needs_importance`. */
    const float *importance;
} gk_encode_options;

/* Encodes `n_rows` rows of `row_length` floats into `blocks`, which needs no alignment, and has room for the bytes that
 * gk_type_size() gives. They are the bytes that a plan writes without error feedback. A call works on the caller's
 * thread, or on a named GPU's first device. Rows do not affect each other, so threads may divide them in any way.
 *
 * The call fails with GK_ERR_ARGUMENT if a row is not whole blocks, if a weight is not finite, or if a weight is past
 * the limit of a float type. A quantized type saturates at its limit instead. It fails with GK_ERR_UNSUPPORTED if the
 * type has no encoder. After a failure `blocks` holds nothing of use. */
GK_API gk_status gk_encode_rows(const gk_backend *backend, const float *weights, size_t n_rows, size_t row_length,
                                const gk_encode_options *options, void *blocks, gk_error *err);

/* Decodes `n_bytes` of whole blocks, which need no alignment, to ggml's values bit for bit. `weights` has room for
 * gk_type_block_weights() floats for each block. Damaged blocks may decode to NaN or infinity, which is no error.
 * A failure writes nothing. */
GK_API gk_status gk_decode_blocks(gk_type type, const void *blocks, size_t n_bytes, float *weights, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
