/* One row for each type whose weights this release can read and write. The rows themselves are in formats/. */
#ifndef GK_QUANT_KERNELS_FORMATS_H
#define GK_QUANT_KERNELS_FORMATS_H

#include <ggufkit/encode.h>

/* Where a block keeps its floats, which lie within one 32-bit word. A float is NaN or infinite when all the bits of its
 * mask are set. Those are the bits of its exponent or, in E4M3, all but its sign. */
typedef struct gk_block_floats {
    uint32_t offset; /* of the word, in bytes */
    uint32_t masks[4];
} gk_block_floats;

typedef struct gk_format {
    /* Decodes `n_blocks` blocks, which need no alignment, to ggml's values bit for bit. */
    void (*decode)(const void *blocks, float *weights, size_t n_blocks);
    gk_type_info info;
    gk_block_floats floats;

    /* Millions of weights a second on one thread, as the benchmark measured, or 0 if the encoder hardly searches. A job
     * is cut into parts by the ratios of these, so a change moves the cuts. */
    uint32_t speed;

    /* A size target may choose the type. llama.cpp must both multiply by such a type and look up rows in it. */
    bool suits_targets;
} gk_format;

/* Returns NULL for a type with no decoder and encoder. */
const gk_format *gk_format_of(gk_type type);

/* Takes any type, with or without a format. One that holds no floats has no masks. */
gk_block_floats gk_floats_of(gk_type type);

#endif
