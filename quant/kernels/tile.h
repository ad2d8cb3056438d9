/* What an encoder is given to work on. */
#ifndef GK_QUANT_KERNELS_TILE_H
#define GK_QUANT_KERNELS_TILE_H

#include <ggufkit/encode.h>

/* Backends give each lane a row, so they run fastest on a multiple of this many rows. */
#define GK_TILE_ROW_MULTIPLE 16

/* How the columns of one block make up for each other's errors. Both arrays go by turn: the order of rounding. */
typedef struct gk_feedback {
    const uint8_t *columns; /* the column of each turn; aligned runs of 4, 8, 16 and 32 stay together */
    const float *carry;     /* [turn * stride + later turn]: the share of the one's error that the other gives up */
    size_t stride;
} gk_feedback;

/* Packed rows of one matrix. A block's bytes depend on that block's weights and importance alone, so a
 * tensor may be cut into tiles between any rows, and within a row between blocks of both types. */
typedef struct gk_tile {
    gk_type source_type; /* one with a decoder */
    gk_type target_type; /* one with an encoder; ignored when `target` is NULL */
    const void *source;  /* needs no alignment, nor does `target` */
    void *target;        /* NULL only measures the peak */
    size_t n_rows;
    size_t row_length;       /* in weights, a multiple of both types' blocks */
    const float *importance; /* one finite, non-negative value a column, at any scale; or NULL */
    gk_effort effort;
    const gk_feedback *feedback; /* or NULL; only on a CPU, for rows of one block, with importance */
} gk_tile;

#endif
