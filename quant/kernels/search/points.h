/* Rounding eight or four weights at a time to a point of a codebook.
 *
 * Under a given step, the best point is found exactly. Each level of each weight gets a whole-number cost, and the
 * number of the level is stored in the bits below that cost. So the low bits of the least sum over a codebook's points
 * hold the levels of the best point. generate_codebooks.py writes straight-line code that finds that sum. */
#ifndef GK_QUANT_KERNELS_SEARCH_POINTS_H
#define GK_QUANT_KERNELS_SEARCH_POINTS_H

#include "quant/kernels/search/block.h"

typedef struct codebook {
    const codebook_levels *levels;
    vu (*cheapest)(const vu *costs);
    const uint16_t *index;
    int group_size;
    float max_scale; /* scales are the odd numbers up to this */
    bool even_signs; /* of each eight weights, an even number are negative */
    int shift_span;  /* for IQ1: how many weights share the sign of their shift */
} codebook;

/* Cost-weighted sums over a point's weights. */
typedef struct point_sums {
    vf cost, y, size;
} point_sums;

typedef struct codebook_work {
    vf y[MAX_BLOCK_WEIGHTS]; /* the weights, with their stored signs removed */
    point_sums sums[MAX_BLOCK_WEIGHTS / 4];
} codebook_work;

/* Sets y for eight weights, by their stored signs. */
LANE_FN void strip_signs(const lane_block *b, codebook_work *w, int first)
{
    const vu signs = b->signs[first / 8];
    LANE_UNROLL
    for (int i = 0; i < 8; i++)
        w->y[first + i] = lane_from_bits(lane_bits(b->x[first + i]) ^ signs >> i << 31);
}

/* Stores the signs of eight weights. If the number of negative signs must be even and is odd, the weight for which a
 * wrong sign costs least has its sign flipped. */
LANE_FN void choose_signs(lane_block *b, codebook_work *w, codebook book, int first)
{
    vu signs = lane_splat_word(0);
    vu parity = signs;
    vu cheapest = lane_splat_word(INT32_MAX);
    LANE_UNROLL
    for (int i = 0; i < 8; i++) {
        const vu negative = lane_bit(lane_less(b->x[first + i], lane_zero()));
        signs |= negative << i;
        parity ^= negative;
        cheapest =
            lane_min_signed(cheapest, (lane_bits(b->cost[first + i] * lane_abs(b->x[first + i])) & ~7U) | (uint32_t)i);
    }
    if (book.even_signs)
        signs ^= parity << (cheapest & 7U);
    b->signs[first / 8] = signs;
    strip_signs(b, w, first);
}

/* Sums the point of y that starts at `at`, and returns `energy` with its cost-weighted squares added. */
LANE_FN vf sum_point(const lane_block *b, codebook_work *w, int n, int at, vf energy)
{
    point_sums sums = {lane_zero(), lane_zero(), lane_zero()};
    LANE_UNROLL
    for (int i = at; i < at + n; i++) {
        const vf weighted = b->cost[i] * w->y[i];
        sums = (point_sums){sums.cost + b->cost[i], sums.y + weighted, sums.size + lane_abs(weighted)};
        energy = lane_fma(weighted, w->y[i], energy);
    }
    w->sums[at / n] = sums;
    return energy;
}

/* Sums a group's points, and returns its typical large weight: the mean magnitude, weighted by cost and magnitude. */
LANE_FN vf prepare_group(lane_block *b, codebook_work *w, codebook book, int group)
{
    const int n = book.levels->point_weights;
    vf energy = lane_zero();
    vf size = lane_zero();
    for (int at = group * book.group_size; at < (group + 1) * book.group_size; at += n) {
        if (!book.shift_span && at % 8 == 0)
            choose_signs(b, w, book, at);
        if (book.shift_span) {
            LANE_UNROLL
            for (int i = at; i < at + n; i++)
                w->y[i] = b->x[i];
        }
        energy = sum_point(b, w, n, at, energy);
        size += w->sums[at / n].size;
    }
    return energy / (size + 1e-30f);
}

LANE_FN float highest_level(const codebook_levels *levels)
{
    return levels->lowest + (float)levels->above_lowest[levels->n_levels - 1];
}

/* Returns the best point for the weights from `at`, as one field for each level. A weight decodes to step * (level +
 * shift). */
LANE_FN vu nearest_point(const lane_block *b, const codebook_work *w, codebook book, int at, vf step, float shift)
{
    const codebook_levels *levels = book.levels;
    const int point_bits = levels->point_weights * levels->level_bits;
    const float highest = highest_level(levels);

    /* Up to a constant and a factor, level L costs cost * L * (L * step - 2 * y). The costs are scaled so that any sum
     * fits above the levels' bits, with a quarter to spare for the shift and for rounding. */
    const point_sums sums = w->sums[at / levels->point_weights];
    const vf bound = lane_fma(sums.cost, step * highest, sums.size + sums.size);
    const vf gain = (0.75f * (float)(1 << (31 - point_bits)) / highest) / (bound + 1e-30f);
    vu costs[32];
    LANE_UNROLL
    for (int i = 0; i < levels->point_weights; i++) {
        const vf cost = b->cost[at + i] * gain;
        const vf square = cost * step;
        const vf linear =
            (shift != 0.0f ? lane_fma(step, lane_splat(-shift), w->y[at + i]) : w->y[at + i]) * -2.0f * cost;
        LANE_UNROLL
        for (int l = 0; l < levels->n_levels; l++) {
            /* Adding 1.5 * 2^23 leaves the nearest whole number in a float's low bits. */
            const vf level = lane_splat(levels->lowest + (float)levels->above_lowest[l]);
            const vf whole = lane_fma(lane_fma(square, level, linear), level, lane_splat(0x1.8p23f));
            costs[i * levels->n_levels + l] = lane_bits(whole) << point_bits | (uint32_t)l << i * levels->level_bits;
        }
    }
    return book.cheapest(costs);
}

LANE_FN vu level_field(const codebook_levels *levels, vu point, int i)
{
    return point >> i * levels->level_bits & ((1U << levels->level_bits) - 1U);
}

LANE_FN vf level_in(const codebook_levels *levels, vu point, int i)
{
    return lane_level(levels->above_lowest, (int)levels->lowest, level_field(levels, point, i));
}

/* Returns the length of a span, which is the weights that are rounded together: those that share a shift, or else a
 * whole group. */
LANE_FN int span_of(codebook book)
{
    return book.shift_span ? book.shift_span : book.group_size;
}

/* Finds the points of a span. The moments are those of the levels without their shift. */
LANE_FN moments round_span(const lane_block *b, const codebook_work *w, codebook book, int first, vf step, float shift,
                           vu *points)
{
    const codebook_levels *levels = book.levels;
    const int n = levels->point_weights;
    const int n_points = span_of(book) / n;
    LANE_KEEP_LOOP
    for (int p = 0; p < n_points; p++)
        points[p] = nearest_point(b, w, book, first + p * n, step, shift);
    moments m = {lane_zero(), lane_zero(), lane_zero()};
    LANE_KEEP_LOOP
    for (int p = 0; p < n_points; p++) {
        LANE_UNROLL
        for (int i = 0; i < n; i++)
            m = add_moments(m, b->cost[first + p * n + i], w->y[first + p * n + i], level_in(levels, points[p], i));
    }
    return m;
}

LANE_FN point_sums span_sums(const codebook_work *w, codebook book, int first)
{
    point_sums all = w->sums[first / 8];
    for (int at = first + 8; at < first + book.shift_span; at += 8)
        all = (point_sums){all.cost + w->sums[at / 8].cost, all.y + w->sums[at / 8].y, all.size};
    return all;
}

/* The two moments that a step with no offset needs. */
typedef struct step_moments {
    vf qq, qx;
} step_moments;

LANE_FN step_moments add_shifted(step_moments total, moments m, point_sums sums, vf shift)
{
    return (step_moments){total.qq + lane_fma(lane_fma(shift, sums.cost, m.q + m.q), shift, m.qq),
                          total.qx + lane_fma(shift, sums.y, m.qx)};
}

/* How much less error these levels leave under `step` than zeros would. */
LANE_FN vf saving_of(step_moments m, vf step)
{
    return step * lane_fma(-step, m.qq, m.qx + m.qx);
}

#endif
