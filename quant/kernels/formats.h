/* The block formats whose weights this release can read and write. */
#ifndef GK_QUANT_KERNELS_FORMATS_H
#define GK_QUANT_KERNELS_FORMATS_H

#include <ggufkit/types.h>

#include <stdbool.h>
#include <stddef.h>

typedef struct gk_format {
    /* Decodes `n_blocks` blocks, which need no alignment, to ggml's values bit for bit. */
    void (*decode)(const void *blocks, float *weights, size_t n_blocks);

    /* The largest magnitude that the type holds with either sign. Past it a block type saturates, and a
     * float type overflows. */
    float limit;

    /* A tensor with no weight as large as this keeps little but zeros. */
    float floor;

    bool uses_importance;
    bool takes_feedback;
} gk_format;

/* NULL for a type with no decoder and encoder. */
const gk_format *gk_format_of(gk_type type);

#endif
