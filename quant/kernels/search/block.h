/* The block that a lane works on, the grid that it rounds to, and the passes that every search shares.
 *
 * An encoder has three steps. It fits the scales (scaled.h, affine.h or codebook.h), rounds the weights under those
 * scales (rounding.h), and packs the result. */
#ifndef GK_QUANT_KERNELS_SEARCH_BLOCK_H
#define GK_QUANT_KERNELS_SEARCH_BLOCK_H

#include "quant/kernels/formats/half.h"
#include "quant/kernels/lane/lane.h"
#include "quant/kernels/search/levels.h"
#include "quant/kernels/tile.h"

#include <stdbool.h>

#define MAX_BLOCK_WEIGHTS 256
#define MAX_BLOCK_GROUPS 16
#define MAX_BLOCK_WORDS 53
#define MAX_CANDIDATES 32

/* An effort multiplies the number of candidates in every search, and the range that they cover. */
typedef struct effort {
    float count, range;
} effort;

static const effort efforts[] = {
    [GK_EFFORT_FAST] = {.count = 0.4f, .range = 0.6f},
    [GK_EFFORT_DEFAULT] = {.count = 1.0f, .range = 1.0f},
    [GK_EFFORT_BEST] = {.count = 2.7f, .range = 1.3f},
};

typedef struct extent {
    vf low, high;
} extent;

typedef struct lane_block {
    vf x[MAX_BLOCK_WEIGHTS];    /* the weights: finite, and within the format's limit */
    vf cost[MAX_BLOCK_WEIGHTS]; /* what a unit of squared error in each one costs */

    /* Set by the fit. A weight in group g decodes to step[g] * level + offset[g]. */
    vf step[MAX_BLOCK_GROUPS], offset[MAX_BLOCK_GROUPS];
    vf d, dmin;                                        /* exact in half precision */
    vf scale[MAX_BLOCK_GROUPS], min[MAX_BLOCK_GROUPS]; /* whole numbers: step is d * scale, offset -dmin * min */
    extent extent[MAX_BLOCK_GROUPS];                   /* of each group's weights */
    vmask on_grid;                                     /* whether the fit came from exact.h */

    vu codes[MAX_BLOCK_WEIGHTS];
    vu signs[MAX_BLOCK_WEIGHTS / 8]; /* of codebook types */
    vu words[MAX_BLOCK_WORDS];       /* the packed block */

    /* One value a column, in (0, 1], or NULL. All lanes share it, because they hold the same columns. */
    const float *importance;
    effort effort;
    const struct gk_feedback *feedback; /* or NULL */
} lane_block;

/* The values that a format can store. */
typedef struct grid {
    int n_groups, group_size; /* a group is the weights that share a step */
    float lowest, highest;    /* the levels: every whole number between these, unless `iq4` */
    bool iq4;
    float max_scale; /* the largest whole-number scale, or 0 if the step is a half-precision float itself */
    /* For exact.h: the magnitudes that the weights of a codebook type can have. Other types have none. */
    int n_sizes;
    const codebook_levels *sizes;
} grid;

LANE_FN bool has_offset(grid g)
{
    return g.lowest == 0.0f && !g.n_sizes;
}

/* An error in a large weight harms a model more than the same error in a small one. So a weight's cost is importance *
 * (1 + linear * u + square * u * u), where u is its magnitude over the block's mean magnitude. */
typedef struct emphasis {
    float linear, square;
} emphasis;

LANE_FN void set_costs(lane_block *b, int count, emphasis weighted, emphasis plain)
{
    const emphasis e = b->importance ? weighted : plain;
    vf sums[4] = {lane_zero(), lane_zero(), lane_zero(), lane_zero()};
    for (int i = 0; i < count; i += 4) {
        LANE_UNROLL
        for (int k = 0; k < 4; k++)
            sums[k] += lane_abs(b->x[i + k]);
    }
    const vf per_mean = (float)count * lane_inverse((sums[0] + sums[1]) + (sums[2] + sums[3]));
    const float *importance = b->importance;
    const vf linear = e.linear * per_mean;
    const vf square = e.square * per_mean * per_mean;
    const bool has_square = weighted.square != 0.0f || plain.square != 0.0f;
    for (int first = 0; first < count; first += 8) {
        LANE_UNROLL
        for (int i = first; i < first + 8; i++) {
            const vf size = lane_abs(b->x[i]);
            const vf slope = has_square ? lane_fma(size, square, linear) : linear;
            const vf cost = lane_fma(slope, size, lane_splat(1.0f));
            b->cost[i] = importance ? cost * importance[i] : cost;
        }
    }
}

LANE_FN extent group_extent(const lane_block *b, grid g, int group)
{
    const int at = group * g.group_size;
    extent even = {b->x[at], b->x[at]};
    extent odd = {b->x[at + 1], b->x[at + 1]};
    LANE_UNROLL
    for (int i = at + 2; i < at + g.group_size; i += 2) {
        even = (extent){lane_min(even.low, b->x[i]), lane_max(even.high, b->x[i])};
        odd = (extent){lane_min(odd.low, b->x[i + 1]), lane_max(odd.high, b->x[i + 1])};
    }
    return (extent){lane_min(even.low, odd.low), lane_max(even.high, odd.high)};
}

/* The weight of largest magnitude, with its sign. */
LANE_FN vf peak_in(extent e)
{
    return lane_select(lane_less(e.high, -e.low), e.low, e.high);
}

LANE_FN vf group_peak(const lane_block *b, grid g, int group)
{
    return peak_in(group_extent(b, g, group));
}

/* Sets the whole numbers that stand for a group's step and offset, in a block of several groups. */
LANE_FN void set_scale_and_min(lane_block *b, grid g, int group)
{
    b->scale[group] = lane_round(b->step[group] * lane_inverse(b->d));
    if (has_offset(g))
        b->min[group] = lane_round(-b->offset[group] * lane_inverse(b->dmin));
}

/* A scale or a step, and how much less error it leaves than a group of zeros. */
typedef struct choice {
    vf value, saving;
} choice;

LANE_FN choice keep_better(choice best, vf value, vf saving)
{
    return (choice){lane_select(lane_less(best.saving, saving), value, best.value), lane_max(saving, best.saving)};
}

/* Where candidate k lies in a sweep of `count`, from -1/2 to 1/2. */
LANE_FN float sweep_position(int k, int count)
{
    return ((float)k + 0.5f) / (float)count - 0.5f;
}

/* Returns how many candidates to try, where the default effort tries `usual`. The number is even. */
LANE_FN int candidate_count(const lane_block *b, int usual)
{
    const int pairs = (int)(0.5f * b->effort.count * (float)usual + 0.5f);
    return 2 * (pairs < 1 ? 1 : pairs > MAX_CANDIDATES / 2 ? MAX_CANDIDATES / 2 : pairs);
}

/* Returns how far candidate k of `count` lies from the middle of a sweep. A sweep with more than the usual number of
 * candidates starts with the usual ones, so that a greater effort never finds a worse fit for a group. */
LANE_FN float sweep_offset(const lane_block *b, float sweep, int k, int count, int usual)
{
    if (count <= usual)
        return sweep * b->effort.range * sweep_position(k, count);
    if (k < usual)
        return sweep * sweep_position(k, usual);
    return sweep * b->effort.range * sweep_position(k - usual, count - usual);
}

/* The nearest value that half precision holds, short of infinity. */
LANE_FN vf to_half_precision(vf x)
{
    return lane_from_half(lane_to_half(lane_clamp(x, -GK_HALF_MAX, GK_HALF_MAX)));
}

/* Rounds a block's d to half precision. Subnormal values round away from zero, so that the grid still reaches the
 * largest weight. */
LANE_FN vf to_block_scale(vf d)
{
    return to_half_precision(d + lane_flip(lane_splat(0x1p-25f), d));
}

/* Returns where t lies among IQ4's levels, as a fractional index. The polynomial is a least-squares fit through the
 * midpoints between the levels, and misses them by at most 0.035 of a step. */
LANE_FN vf iq4_position(vf t)
{
    vf sum = lane_fma(t, lane_splat(8.4685235e-11f), lane_splat(3.2274512e-11f));
    sum = lane_fma(t, sum, lane_splat(-2.7552329e-6f));
    sum = lane_fma(t, sum, lane_splat(-4.7578361e-6f));
    sum = lane_fma(t, sum, lane_splat(8.5212258e-2f));
    return lane_fma(t, sum, lane_splat(7.8874396f));
}

LANE_FN vf iq4_level(vu code)
{
    return lane_level(iq4_levels, IQ4_LOWEST, code);
}

/* The level nearest to t. For IQ4 it may be the second nearest in a near tie, which is enough for a search. */
LANE_FN vf level_near(grid g, vf t)
{
    t = lane_clamp(t, g.lowest, g.highest);
    return g.iq4 ? iq4_level(lane_to_word(iq4_position(t) + 0.5f)) : lane_round(t);
}

/* The index, from 0, of the level nearest to t. */
LANE_FN vu code_of(grid g, vf t)
{
    t = lane_clamp(t, g.lowest, g.highest);
    if (!g.iq4) /* adding 1.5 * 2^23 leaves the nearest whole number in a float's low bits */
        return lane_bits(t + 0x1.8p23f) - lane_bits(lane_splat(0x1.8p23f + g.lowest));
    const vu below = lane_to_word(lane_clamp(iq4_position(t), 0.0f, 14.0f));
    const vmask above = lane_less(iq4_level(below) + iq4_level(below + 1U), t + t);
    return below + lane_bit(above);
}

/* Cost-weighted sums over a group, of its levels q and weights x. They give the error of those levels under any step
 * and offset, and the best step and offset for them, with no further pass over the weights. */
typedef struct moments {
    vf q, qq, qx;
} moments;

LANE_FN moments add_moments(moments m, vf cost, vf x, vf q)
{
    const vf weighted = cost * q;
    return (moments){m.q + weighted, lane_fma(weighted, q, m.qq), lane_fma(weighted, x, m.qx)};
}

/* A way to round a group: each x goes to the level near x * gain + shift. */
typedef struct candidate {
    vf gain, shift;
} candidate;

/* For IQ4, which has no shift, t lies at the index 8.3666 + 0.0897 t - 0.00023 t |t|. That rougher fit misses the outer
 * two midpoints by 0.08 of a step, and the others by half that. It rises as far as |t| = 195. */
LANE_FN vf level_under(grid g, candidate c, vf x)
{
    if (!g.iq4)
        return level_near(g, lane_fma(x, c.gain, c.shift));
    const vf slope = lane_fma(lane_abs(x), c.gain * lane_abs(c.gain) * -2.300665e-4f, c.gain * 8.972467e-2f);
    return iq4_level(lane_to_word(lane_clamp(lane_fma(x, slope, lane_splat(8.36665f)), 0.0f, 15.0f)));
}

/* Most of an encoder's time is spent here. Two candidates share the loads, and hide each other's latency. */
LANE_FN void try_pair(grid g, const vf *x, const vf *cost, candidate first, candidate second, moments out[2])
{
    moments a = {lane_zero(), lane_zero(), lane_zero()};
    moments b = a;
    LANE_KEEP_LOOP
    for (int i = 0; i < g.group_size; i++) {
        a = add_moments(a, cost[i], x[i], level_under(g, first, x[i]));
        b = add_moments(b, cost[i], x[i], level_under(g, second, x[i]));
    }
    out[0] = a;
    out[1] = b;
}

/* Gives each weight its nearest code under the fitted steps and offsets. */
LANE_FN void round_block(lane_block *b, grid g)
{
    for (int group = 0; group < g.n_groups; group++) {
        const vf gain = lane_inverse(b->step[group]);
        const vf offset = b->offset[group];
        for (int first = group * g.group_size; first < (group + 1) * g.group_size; first += 4) {
            LANE_UNROLL
            for (int i = 0; i < 4; i++)
                b->codes[first + i] = code_of(g, (has_offset(g) ? b->x[first + i] - offset : b->x[first + i]) * gain);
        }
    }
}

#endif
