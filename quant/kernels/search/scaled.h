/* Fitting the types with no offset, where a weight is step * level.
 *
 * A candidate says on which fractional level a group's largest weight lands. The step may have either sign, so that
 * weight always goes to the negative side, where the levels reach further. The levels that a candidate gives get their
 * least-squares step, which is rounded to what the format stores before its error is compared. */
#ifndef GK_QUANT_KERNELS_SEARCH_SCALED_H
#define GK_QUANT_KERNELS_SEARCH_SCALED_H

#include "quant/kernels/search/block.h"

typedef struct scaled_search {
    int count;                /* candidates: an even number */
    float reach;              /* how far from zero the middle candidate puts the largest weight */
    float sweep;              /* the range of reaches */
    float top_scale;          /* the scale that would put the block's largest weight on the lowest level; it sets d */
    emphasis weighted, plain; /* with importance, and without */
} scaled_search;

/* For each candidate, the level on which a group's largest weight lands. */
typedef struct scaled_sweep {
    int count;
    float level[MAX_CANDIDATES];
} scaled_sweep;

/* IQ4's levels are not symmetric, so every second candidate puts the largest weight on the positive side. With evenly
 * spaced levels that would gain nothing. */
LANE_FN void plan_scaled_sweep(scaled_sweep *sweep, const lane_block *b, grid g, scaled_search search)
{
    sweep->count = candidate_count(b, search.count);
    for (int k = 0; k < sweep->count; k++) {
        const float reach = search.reach + sweep_offset(b, search.sweep, k, sweep->count, search.count);
        sweep->level[k] = g.iq4 && k % 2 == 1 ? reach * (g.highest / -g.lowest) : -reach;
    }
}

LANE_FN vf fit_step(const lane_block *b, grid g, const scaled_sweep *sweep, int group, vf peak)
{
    const int at = group * g.group_size;
    const vf per_peak = lane_inverse(peak);
    const int count = sweep->count;
    moments tried[MAX_CANDIDATES];
    for (int k = 0; k < count; k += 2) {
        try_pair(g, b->x + at, b->cost + at, (candidate){sweep->level[k] * per_peak, lane_zero()},
                 (candidate){sweep->level[k + 1] * per_peak, lane_zero()}, tried + k);
    }
    const vf per_d = lane_inverse(b->d);
    choice best = {lane_zero(), lane_zero()};
    for (int k = 0; k < count; k++) {
        const moments m = tried[k];
        vf step = m.qx / (m.qq + 1e-30f);
        if (g.n_groups > 1)
            step = b->d * lane_round(lane_clamp(step * per_d, -g.max_scale, g.max_scale));
        best = keep_better(best, step, step * lane_fma(-step, m.qq, m.qx + m.qx));
    }
    return best.value;
}

LANE_FN void fit_scaled(lane_block *b, grid g, scaled_search search)
{
    scaled_sweep sweep;
    plan_scaled_sweep(&sweep, b, g, search);
    set_costs(b, g.n_groups * g.group_size, search.weighted, search.plain);
    vf largest = lane_zero();
    for (int group = 0; group < g.n_groups; group++) {
        b->extent[group] = group_extent(b, g, group);
        largest = lane_max(largest, lane_abs(peak_in(b->extent[group])));
        b->offset[group] = lane_zero();
    }
    if (g.n_groups == 1) {
        b->d = lane_zero();
        b->d = b->step[0] = to_block_scale(fit_step(b, g, &sweep, 0, peak_in(b->extent[0])));
        return;
    }
    b->d = to_block_scale(largest * (-1.0f / (g.lowest * search.top_scale)));
    for (int group = 0; group < g.n_groups; group++) {
        b->step[group] = fit_step(b, g, &sweep, group, peak_in(b->extent[group]));
        set_scale_and_min(b, g, group);
    }
}

#endif
