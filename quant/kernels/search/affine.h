/* Fitting the types with an offset, where a weight is step * level + offset and levels start at 0.
 *
 * A candidate says on which fractional levels a group's lowest and highest weights land. The levels that it gives get
 * their least-squares step and offset, which are rounded to what the format stores before their error is compared. */
#ifndef GK_QUANT_KERNELS_SEARCH_AFFINE_H
#define GK_QUANT_KERNELS_SEARCH_AFFINE_H

#include "quant/kernels/search/block.h"

/* Lengths are in levels. */
typedef struct affine_search {
    int count;     /* candidates: an even number */
    float stretch; /* how much wider than the grid the middle candidate makes a group, so clipping its ends */
    float sweep;   /* the range of stretches */
    float slide;   /* the range of shifts along the grid */
    /* The scale that just spans the widest group, and the min that just reaches the lowest weight. They set d and
     * dmin. */
    float top_scale, top_min;
    emphasis weighted, plain; /* with importance, and without */
} affine_search;

/* A group's weights, minus their cost-weighted mean. Centring keeps the sums small, and makes the best step independent
 * of the offset. */
typedef struct centred_group {
    vf x[32];
    vf mean, total_cost, per_cost;
} centred_group;

typedef struct affine_fit {
    vf step, offset;
    vf error; /* up to a constant of the group */
} affine_fit;

LANE_FN affine_fit better_fit(affine_fit best, affine_fit other)
{
    const vmask better = lane_less(other.error, best.error);
    return (affine_fit){lane_select(better, other.step, best.step), lane_select(better, other.offset, best.offset),
                        lane_min(other.error, best.error)};
}

/* Returns term k of the golden-ratio sequence, whose terms spread evenly between -1/2 and 1/2. */
LANE_FN float golden_fraction(int k)
{
    return (float)(int32_t)((uint32_t)k * 0x9e3779b9U) * 0x1p-32f;
}

LANE_FN void centre_group(centred_group *c, const lane_block *b, grid g, int group)
{
    const int at = group * g.group_size;
    vf costs[2] = {lane_zero(), lane_zero()};
    vf sums[2] = {lane_zero(), lane_zero()};
    LANE_UNROLL
    for (int i = 0; i < g.group_size; i += 2) {
        LANE_UNROLL
        for (int k = 0; k < 2; k++) {
            costs[k] += b->cost[at + i + k];
            sums[k] = lane_fma(b->cost[at + i + k], b->x[at + i + k], sums[k]);
        }
    }
    c->total_cost = costs[0] + costs[1];
    c->per_cost = 1.0f / c->total_cost;
    c->mean = (sums[0] + sums[1]) * c->per_cost;
    LANE_UNROLL
    for (int i = 0; i < g.group_size; i++)
        c->x[i] = b->x[at + i] - c->mean;
}

/* Finds the best storable step and offset for the levels whose moments are `m`, and returns them, or `best` if that is
 * better. The step is pulled slightly toward `guess`, which decides it when the levels are all equal. */
LANE_FN affine_fit improve_fit(affine_fit best, const lane_block *b, grid g, const centred_group *c, moments m,
                               vf guess, vf per_d, vf per_dmin)
{
    const vf mean_level = m.q * c->per_cost;
    const vf variance = lane_fma(-mean_level, m.q, m.qq);
    const vf pull = lane_fma(m.qq, lane_splat(1e-5f), lane_splat(1e-25f));
    vf step = lane_fma(pull, guess, m.qx) / (lane_max(variance, lane_zero()) + pull);
    if (g.n_groups > 1) {
        /* Any step under the best one for an offset of 0 would need a positive offset. */
        step = lane_max(step, lane_fma(c->mean, m.q, m.qx) / (m.qq + 1e-30f));
        step = b->d * lane_round(lane_clamp(step * per_d, 0.0f, g.max_scale));
    }
    const vf ideal = lane_fma(-step, mean_level, c->mean);
    vf offset = ideal;
    vf error = step * lane_fma(step, variance, -2.0f * m.qx);
    if (g.n_groups > 1) {
        offset = b->dmin * lane_round(lane_clamp(ideal * per_dmin, -g.max_scale, 0.0f));
        error = lane_fma((offset - ideal) * c->total_cost, offset - ideal, error);
    }
    return better_fit(best, (affine_fit){step, offset, error});
}

/* For each candidate, `span` is how many levels a group's range covers, and `start` is the level on which its lowest
 * weight lands. */
typedef struct affine_sweep {
    int count;
    float span[MAX_CANDIDATES], start[MAX_CANDIDATES];
} affine_sweep;

/* The stretches are evenly spaced, and the shifts follow the golden-ratio sequence, so the pairs cover their plane
 * evenly. */
LANE_FN void plan_affine_sweep(affine_sweep *sweep, const lane_block *b, grid g, affine_search search)
{
    sweep->count = candidate_count(b, search.count);
    const int middle = (sweep->count < search.count ? sweep->count : search.count) / 2;
    for (int k = 0; k < sweep->count; k++) {
        const float stretch = search.stretch + sweep_offset(b, search.sweep, k, sweep->count, search.count);
        sweep->span[k] = g.highest + stretch;
        sweep->start[k] = -0.5f * stretch - search.slide * golden_fraction(k - middle);
    }
}

LANE_FN candidate affine_candidate(const affine_sweep *sweep, int k, vf per_range, vf above_lowest)
{
    const vf gain = sweep->span[k] * per_range;
    return (candidate){gain, lane_fma(above_lowest, gain, lane_splat(sweep->start[k]))};
}

LANE_FN affine_fit fit_affine_group(const lane_block *b, grid g, const affine_sweep *sweep, int group, extent e)
{
    centred_group c;
    centre_group(&c, b, g, group);
    const vf per_range = lane_inverse(e.high - e.low);

    /* All candidates are rounded before any is scored, so that no pass waits for the long chain of arithmetic that
     * scores the one before it. */
    const int count = sweep->count;
    moments tried[MAX_CANDIDATES];
    for (int k = 0; k < count; k += 2) {
        try_pair(g, c.x, &b->cost[group * g.group_size], affine_candidate(sweep, k, per_range, c.mean - e.low),
                 affine_candidate(sweep, k + 1, per_range, c.mean - e.low), tried + k);
    }
    const vf per_d = lane_inverse(b->d);
    const vf per_dmin = lane_inverse(b->dmin);
    const vf guess = (e.high - e.low) * (1.0f / g.highest);
    affine_fit best = {lane_zero(), lane_zero(), lane_splat(3e38f)};
    for (int k = 0; k < count; k++)
        best = improve_fit(best, b, g, &c, tried[k], guess, per_d, per_dmin);
    return best;
}

/* The types with several groups store no positive offset. */
LANE_FN extent extent_from_zero(const lane_block *b, grid g, int group)
{
    const extent e = group_extent(b, g, group);
    return (extent){lane_min(e.low, lane_zero()), e.high};
}

LANE_FN void fit_affine(lane_block *b, grid g, affine_search search)
{
    affine_sweep sweep;
    plan_affine_sweep(&sweep, b, g, search);
    set_costs(b, g.n_groups * g.group_size, search.weighted, search.plain);
    if (g.n_groups == 1) {
        b->d = b->dmin = lane_zero();
        b->extent[0] = group_extent(b, g, 0);
        const affine_fit fit = fit_affine_group(b, g, &sweep, 0, b->extent[0]);
        b->d = b->step[0] = to_block_scale(fit.step);
        b->offset[0] = to_half_precision(fit.offset);
        return;
    }
    vf widest = lane_zero();
    vf deepest = lane_zero();
    for (int group = 0; group < g.n_groups; group++) {
        const extent e = extent_from_zero(b, g, group);
        widest = lane_max(widest, e.high - e.low);
        deepest = lane_max(deepest, -e.low);
        b->extent[group] = e;
    }
    b->d = to_block_scale(widest * (1.0f / (g.highest * search.top_scale)));
    b->dmin = to_block_scale(deepest * (1.0f / search.top_min));
    for (int group = 0; group < g.n_groups; group++) {
        const affine_fit fit = fit_affine_group(b, g, &sweep, group, b->extent[group]);
        b->step[group] = fit.step;
        b->offset[group] = fit.offset;
        set_scale_and_min(b, g, group);
    }
}

#endif
