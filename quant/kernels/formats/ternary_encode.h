/* Encoders of TQ1_0, TQ2_0, Q2_0 and Q1_0. */
#ifndef GK_QUANT_KERNELS_FORMATS_TERNARY_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_TERNARY_ENCODE_H

#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/exact.h"
#include "quant/kernels/search/tuning.h"

/* Leaves the codes gathered. */
LANE_FN void round_to_ternary(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 256, .lowest = -1, .highest = 1};
    fit_scaled(b, g, tuned.ternary);
    prefer_exact_fit(b, g);
    b->d = b->step[0] = lane_abs(b->d);
    round_block(b, g);
    gather_quads(b->codes, 256);
}

LANE_FN void encode_tq1_0(lane_block *b)
{
    round_to_ternary(b);
    LANE_UNROLL
    for (int p = 0; p < 3; p++) {
        for (int i = 0; i < tq1_0_planes[p].run; i += 4) {
            vu numbers = lane_splat_word(0); /* four at once, each under 243 */
            LANE_UNROLL
            for (int digit = 0; digit < 5; digit++) {
                numbers += numbers + numbers;
                if (digit < tq1_0_planes[p].digits)
                    numbers += b->codes[(tq1_0_planes[p].first_weight + digit * tq1_0_planes[p].run + i) / 4];
            }
            /* n * 256 / 243, rounded up, is n + (n * 13 + 242) / 243. */
            LANE_UNROLL
            for (int shift = 0; shift < 32; shift += 8)
                numbers += lane_to_word(lane_fma(lane_from_word(numbers >> shift & 0xffU), lane_splat(13.0f / 243),
                                                 lane_splat(242.5f / 243)))
                           << shift;
            put_word(b, TQ1_0_CODES + tq1_0_planes[p].byte + i, numbers);
        }
    }
    put_half(b, TQ1_0_D, b->d);
}

LANE_FN void encode_tq2_0(lane_block *b)
{
    round_to_ternary(b);
    put_planes(b, TQ2_0_CODES, b->codes, 0, 256, 2, 32);
    put_half(b, TQ2_0_D, b->d);
}

/* The searches want the longer side below zero, so they see the levels -1 to 2 mirrored, under a step of -d. */
LANE_FN void encode_q2_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 64, .lowest = -2, .highest = 1};
    fit_scaled(b, g, tuned.q2_0);
    prefer_exact_fit(b, g);
    round_block(b, g);
    put_half(b, Q2_0_D, 0.0f - b->d);
    for (int i = 0; i < 4; i++)
        put_word(b, Q2_0_CODES + 4 * i, ~consecutive_fields(b->codes + 16 * i, 0, 16, 2));
}

/* The signs are given, and the best d is the importance-weighted mean magnitude. */
LANE_FN void encode_q1_0(lane_block *b)
{
    vf sums[4] = {lane_zero(), lane_zero(), lane_zero(), lane_zero()};
    float totals[4] = {0};
    for (int i = 0; i < 128; i += 4) {
        LANE_UNROLL
        for (int k = 0; k < 4; k++) {
            const float importance = b->importance ? b->importance[i + k] : 1.0f;
            sums[k] = lane_fma(lane_abs(b->x[i + k]), lane_splat(importance), sums[k]);
            totals[k] += importance;
        }
    }
    const vf mean = ((sums[0] + sums[1]) + (sums[2] + sums[3])) / ((totals[0] + totals[1]) + (totals[2] + totals[3]));
    put_half(b, Q1_0_D, to_half_precision(mean));
    for (int first = 0; first < 128; first += 32) {
        vu negative = lane_splat_word(0);
        LANE_UNROLL
        for (int i = 0; i < 32; i++)
            negative = negative >> 1 | (lane_bits(b->x[first + i]) & 0x80000000U);
        put_word(b, Q1_0_CODES + first / 8, ~negative);
    }
}

#endif
