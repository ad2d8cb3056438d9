/* Words for a set of parts. */
#ifndef GK_QUANT_PARTS_LIST_H
#define GK_QUANT_PARTS_LIST_H

#include <stdbool.h>
#include <stdint.h>

typedef struct gk_part_list {
    char text[96];
} gk_part_list;

/* "part 2" or "parts 1,3-5", as sbatch --array takes them, or "" for none. A long list ends in "...". */
gk_part_list gk_parts_list(const bool *is_listed, uint32_t n_parts);

#endif
