/* Preparing a block's importance for the searches. */
#ifndef GK_QUANT_KERNELS_SEARCH_IMPORTANCE_H
#define GK_QUANT_KERNELS_SEARCH_IMPORTANCE_H

#include "quant/kernels/search/block.h"

/* Columns that calibration barely reached keep this share of the largest importance among their 32 neighbours.
 * Below it, single-precision sums no longer see them. */
#define IMPORTANCE_FLOOR 1e-5f

/* Returns the largest of some non-negative floats. It compares their bits, so that the compiler can use vectors. */
LANE_FN float largest_of(const float *values, size_t count)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = gk_float_bits(values[i]) & 0x7fffffffU;
        largest = bits > largest ? bits : largest;
    }
    return gk_float_from_bits(largest);
}

/* Scales a block's importance into (0, 1], so that no sum overflows or vanishes. If all the values are zero, they
 * become equal. */
LANE_FN void condition_importance(float *restrict out, const float *restrict importance, size_t count)
{
    const float largest = largest_of(importance, count);
    const float gain = largest > 0x1p-126f ? 1.0f / largest : 0x1p126f;
    for (size_t first = 0; first < count; first += 32) {
        const float least = largest_of(importance + first, 32) * gain * IMPORTANCE_FLOOR + 1e-12f;
        for (size_t i = first; i < first + 32; i++)
            out[i] = importance[i] * gain + least;
    }
}

#endif
