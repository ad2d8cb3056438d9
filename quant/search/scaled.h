/* Fitting the types with no offset, where a weight is step * level.
 *
 * Their levels reach further below zero than above, and the step may have either sign. So there are two families of
 * candidates: those that put a group's largest weight near the lowest level, and those that put it near the highest. */
#ifndef GK_QUANT_SEARCH_SCALED_H
#define GK_QUANT_SEARCH_SCALED_H

#include "quant/search/block.h"

typedef struct sweep {
    int count;
    float level;   /* where the middle candidate puts the largest weight */
    float spacing; /* between candidates: in levels, or in whole-number scales for a type that has them */
} sweep;

typedef struct scaled_search {
    sweep sweeps[2]; /* toward the lowest level, and toward the highest */
    float top_scale; /* the middle scale of the block's largest group, which sets d */
} scaled_search;

/* The weight of largest magnitude, with its sign. */
LANE_FN vf group_peak(const lane_block *b, grid g, int group)
{
    const extent e = group_extent(b, g, group);
    return lane_select(lane_less(e.high, -e.low), e.low, e.high);
}

typedef struct scaled_choice {
    vf value;
    vf saving; /* how much less error it leaves than rounding the whole group to zero */
} scaled_choice;

LANE_FN scaled_choice keep_better(scaled_choice best, vf value, vf saving)
{
    return (scaled_choice){lane_select(lane_less(best.saving, saving), value, best.value),
                           lane_max(saving, best.saving)};
}

/* For a block of one group, whose step is d. Each candidate's levels get their least-squares step. */
LANE_FN void fit_free_step(lane_block *b, grid g, scaled_search search)
{
    const vf per_peak = lane_inverse(group_peak(b, g, 0));
    scaled_choice best = {lane_zero(), lane_zero()};
    for (int side = 0; side < 2; side++) {
        const sweep s = search.sweeps[side];
        for (int k = 0; k < s.count; k++) {
            const float level = s.level + s.spacing * ((float)k - 0.5f * (float)(s.count - 1));
            const moments m = try_rounding(g, b->x, b->cost, level * per_peak, lane_zero());
            const vf step = m.qx / lane_max(m.qq, lane_splat(1e-30f));
            best = keep_better(best, step, step * m.qx);
        }
    }
    b->d = b->step[0] = to_half_precision(best.value);
    b->offset[0] = lane_zero();
}

/* Tries only steps that the format can store, since rounding a free step afterwards would undo much of the search. */
LANE_FN void fit_group_scale(lane_block *b, grid g, scaled_search search, int group, vf peak)
{
    const int at = group * g.group_size;
    const vf reach = peak * lane_inverse(b->d);
    scaled_choice best = {lane_zero(), lane_zero()};
    for (int side = 0; side < 2; side++) {
        const sweep s = search.sweeps[side];
        const float span = s.spacing * (float)(s.count - 1);
        const vf middle = reach * (1.0f / s.level);
        const vf first =
            1.0f + lane_round(lane_clamp(lane_abs(middle) - (1.0f + 0.5f * span), 0.0f, g.max_scale - 1.0f - span));
        for (int k = 0; k < s.count; k++) {
            const vf scale = lane_flip(first + s.spacing * (float)k, middle);
            const vf step = b->d * scale;
            const moments m = try_rounding(g, b->x + at, b->cost + at, lane_inverse(step), lane_zero());
            best = keep_better(best, scale, step * lane_fma(-step, m.qq, m.qx + m.qx));
        }
    }
    b->scale[group] = best.value;
    b->step[group] = b->d * best.value;
    b->offset[group] = lane_zero();
}

LANE_FN void fit_scaled(lane_block *b, grid g, scaled_search search)
{
    set_costs(b, g);
    if (g.n_groups == 1) {
        fit_free_step(b, g, search);
        return;
    }
    vf peaks[MAX_BLOCK_GROUPS];
    vf largest = lane_zero();
    for (int group = 0; group < g.n_groups; group++) {
        peaks[group] = group_peak(b, g, group);
        largest = lane_max(largest, lane_abs(peaks[group]));
    }
    b->d = to_block_scale(largest * (-1.0f / (search.sweeps[0].level * search.top_scale)));
    for (int group = 0; group < g.n_groups; group++)
        fit_group_scale(b, g, search, group, peaks[group]);
}

#endif
