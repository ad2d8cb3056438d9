/* Picks one option from each of many sets, for the least damage within a number of bytes. */
#ifndef GK_QUANT_BUDGET_KNAPSACK_H
#define GK_QUANT_BUDGET_KNAPSACK_H

#include "libgguf/container/types.h"

#include <stddef.h>
#include <stdint.h>

typedef struct gk_option {
    gk_type type;
    uint64_t bytes;
    double damage;
} gk_option;

typedef struct gk_option_set {
    size_t step; /* for the caller */
    gk_option options[GK_TYPE_ID_LIMIT];
    size_t count; /* at least 1 */
    size_t chosen;
} gk_option_set;

/* Sorts the options by size, and drops each one for which another is no larger and no worse. */
void gk_option_set_prune(gk_option_set *set);

/* Sets `chosen` in each pruned set. Together the choices take at most `room` bytes more than the first options do, and
 * leave at most `slack` of that unused if they can. */
gk_status gk_knapsack_solve(gk_option_set *sets, size_t n_sets, uint64_t room, uint64_t slack, gk_error *err);

#endif
