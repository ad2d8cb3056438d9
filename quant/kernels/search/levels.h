/* The levels of the types whose levels are not evenly spaced. */
#ifndef GK_QUANT_KERNELS_SEARCH_LEVELS_H
#define GK_QUANT_KERNELS_SEARCH_LEVELS_H

#include <stdint.h>

/* IQ4's levels, as distances from the lowest. */
#define IQ4_LOWEST (-127)
#define IQ4_HIGHEST 113
static const uint8_t iq4_levels[16] = {0, 23, 44, 62, 78, 92, 105, 117, 128, 140, 152, 165, 180, 196, 216, 240};

static const uint8_t fp4_levels[8] = {0, 1, 2, 3, 4, 6, 8, 12};

/* Level k of a codebook is worth unit * (lowest + above_lowest[k]). */
typedef struct codebook_levels {
    int point_weights, n_levels, level_bits;
    float unit;
    float lowest;
    uint8_t above_lowest[16];
} codebook_levels;

/* IQ1 moves its levels up or down by this much. */
#define IQ1_SHIFT 0.125f

#endif
