/* Finding the step of weights that lie on a type's grid already, as they do after quantization-aware training.
 * A least-squares search cannot: it has too few digits to tell an exact step from a very good one. */
#ifndef GK_QUANT_SEARCH_EXACT_H
#define GK_QUANT_SEARCH_EXACT_H

#include "quant/search/scaled.h"

/* Whether the block's first `count` weights are all levels times `step`. */
LANE_FN vmask lies_on_grid(const lane_block *b, grid g, vf step, vf gain, int count)
{
    vf miss = lane_zero();
    for (int i = 0; i < count; i++)
        miss += lane_abs(lane_fma(level_near(g, b->x[i] * gain), step, -b->x[i]));
    return lane_less(miss, lane_splat(0x1p-126f));
}

/* For a block of one group, after fit_scaled(). The largest weight may be on any level. */
LANE_FN void prefer_exact_step(lane_block *b, grid g)
{
    const int glance = 3; /* weights: enough to rule out nearly every ordinary block */
    const vf peak = b->peak[0];
    const vf per_peak = lane_inverse(peak);
    for (int level = -1; level >= (int)g.lowest; level--) {
        const vf step = to_half_precision(peak * (1.0f / (float)level));
        const vf gain = per_peak * (float)level;
        if (lane_any(lies_on_grid(b, g, step, gain, glance)))
            b->d = b->step[0] = lane_select(lies_on_grid(b, g, step, gain, g.group_size), step, b->d);
    }
}

#endif
