/* Dividing a plan's tiles into shares that take about as long as each other. Every machine gets the same answer. */
#ifndef GK_QUANT_PARTS_PARTITION_H
#define GK_QUANT_PARTS_PARTITION_H

#include "quant/plan/plan.h"

/* Where a share starts: always at the start of a row, so that a share is one stretch of each file. */
typedef struct gk_share_start {
    uint64_t step, row;
    uint64_t n_tiles, n_weights; /* before it */
} gk_share_start;

/* Sets *cuts to n_parts + 1 starts, from malloc(). Part K lies between starts K - 1 and K, and may be empty. */
gk_status gk_shares_cut(const gk_plan *plan, gk_share_start **cuts, gk_error *err);

/* A share's bytes in one file. A client of a network file system may write back a whole page for one changed byte, and
 * so undo a neighbour's work. A part therefore writes only its inner bytes, which share no page with another's. */
typedef struct gk_stretch {
    uint64_t first, end;
    uint64_t inner_first, inner_end;
} gk_stretch;

/* The stretches of all parts cover the file, with its header and padding, except for its magic. */
gk_stretch gk_share_stretch(const gk_plan *plan, const gk_share_start *cuts, uint32_t part, size_t file);

#endif
