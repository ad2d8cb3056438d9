/* Cutting a plan into tiles, and taking one tile from the input to the outputs. */
#ifndef GK_QUANT_RUN_TILES_H
#define GK_QUANT_RUN_TILES_H

#include "quant/run/partial_files.h"

/* Where a tile lies, or a batch of consecutive tiles that is encoded as one. Rows are numbered through the whole
 * tensor. */
typedef struct gk_tile_range {
    size_t step;
    uint64_t row, column;
    size_t n_rows, n_columns;
    size_t n_tiles;
} gk_tile_range;

/* Moves to the next batch of at most `most_tiles`, in the order of the output, or returns false after the last. Start
 * from all zeros. The tiles are the same however they are batched, so any backend can resume another's run. */
bool gk_tile_range_next(const gk_plan *plan, gk_tile_range *range, size_t most_tiles);

/* Returns the memory that any such batch needs, which is at most a few MiB for each tile. Threads may read and write
 * batches at once, if each has its own queue with that much memory. */
size_t gk_tile_memory(const gk_plan *plan, size_t most_tiles);

/* A digest is the sum of the hashes of a batch's tiles, each seeded with its number, from `first_tile`. */

/* Reads a batch into `memory`, and sets its digest. It fails on a hole of zeros, except under GK_PLAN_NO_CHECK. */
gk_status gk_tile_read(const gk_plan *plan, const gk_tile_range *range, void *memory, uint64_t first_tile,
                       uint64_t *digest, gk_error *err);

/* Encodes the batch that was read once for each type that it gets, and writes it to every output. It sets *peak to the
 * largest magnitude, and *digest to that of all that it wrote. It fails on a weight that an output cannot hold. A
 * tensor that is deferred is only checked. */
gk_status gk_tile_write(const gk_partial_files *partials, const gk_tile_range *range, gk_queue *queue,
                        uint64_t first_tile, float *peak, uint64_t *digest, gk_error *err);

/* Computes the digest of gk_tile_write() from what the plan's files now hold. `files` has a source for each. */
gk_status gk_tile_read_back(const gk_plan *plan, const gk_source *files, const gk_tile_range *range, void *memory,
                            uint64_t first_tile, uint64_t *digest, gk_error *err);

/* Whether no earlier output gives the step's tensor the type that this one does. */
bool gk_is_first_of_its_type(const gk_plan *plan, size_t output, size_t step);

/* Writes encoded rows to every output in which their tensor has that type. */
gk_status gk_tile_deliver(const gk_partial_files *partials, const gk_tile_range *range, gk_type type, const void *bytes,
                          gk_error *err);

#endif
