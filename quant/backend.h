/* What a backend implements. The plan and the pipeline check everything, so a backend only works. */
#ifndef GK_QUANT_BACKEND_H
#define GK_QUANT_BACKEND_H

#include <ggufkit/types.h>

#include <stddef.h>

/* Backends give each lane a row, so they run fastest on a multiple of this many rows. */
#define GK_TILE_ROW_MULTIPLE 16

/* How long the encoders search. */
typedef enum gk_effort {
    GK_EFFORT_DEFAULT,
    GK_EFFORT_FAST,
    GK_EFFORT_BEST
} gk_effort;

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
} gk_tile;

typedef struct gk_backend gk_backend;

struct gk_backend {
    const char *name;   /* "cpu" */
    const char *device; /* for people: "avx2" */

    /* Encodes a tile, and sets *peak to the largest magnitude in its source. If that is NaN or infinite,
     * the target holds nothing of use. Any number of threads may call this at once. */
    gk_status (*encode)(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err);
};

#endif
