/* Cutting a plan into tiles, and taking one tile from the input to the output. */
#ifndef GK_QUANT_TILES_H
#define GK_QUANT_TILES_H

#include "quant/backend.h"
#include "quant/plan.h"

/* Where a tile lies. Rows are numbered through the whole tensor. */
typedef struct gk_place {
    size_t step;
    uint64_t row, column;
    size_t n_rows, n_columns;
} gk_place;

/* Moves to the next tile, in the order of the output, or returns false after the last. Start from all zeros. */
bool gk_place_next(const gk_plan *plan, gk_place *place);

/* The memory that gk_tile_run() needs for any tile of the plan: a few MiB at most. */
size_t gk_tile_memory(const gk_plan *plan);

/* Reads, encodes or copies, and writes a tile, and sets *peak to its largest magnitude. It fails on a weight
 * that the output cannot hold. Threads may call this at once, each with `memory` of its own from malloc(). */
gk_status gk_tile_run(const gk_plan *plan, const gk_place *place, const gk_backend *backend, gk_writer *writer,
                      void *memory, float *peak, gk_error *err);

#endif
