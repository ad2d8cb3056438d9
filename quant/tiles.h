/* Cutting a plan into tiles, and taking one tile from the input to the outputs. */
#ifndef GK_QUANT_TILES_H
#define GK_QUANT_TILES_H

#include "quant/drafts.h"

/* Where a tile lies. Rows are numbered through the whole tensor. */
typedef struct gk_place {
    size_t step;
    uint64_t row, column;
    size_t n_rows, n_columns;
} gk_place;

/* Moves to the next tile, in the order of the output, or returns false after the last. Start from all zeros. */
bool gk_place_next(const gk_plan *plan, gk_place *place);

/* The memory that any tile of the plan needs: a few MiB at most. Threads may call the next two at once, each with
 * that much of its own from malloc(). */
size_t gk_tile_memory(const gk_plan *plan);

/* Reads a tile into `memory`, and hashes it from `seed`. */
gk_status gk_tile_read(const gk_plan *plan, const gk_place *place, void *memory, uint64_t seed, uint64_t *digest,
                       gk_error *err);

/* Encodes the tile that was read once for each type that it gets, writes it to every output, and sets *peak to its
 * largest magnitude. It fails on a weight that an output cannot hold. */
gk_status gk_tile_write(const gk_drafts *drafts, const gk_place *place, const gk_backend *backend, void *memory,
                        float *peak, gk_error *err);

#endif
