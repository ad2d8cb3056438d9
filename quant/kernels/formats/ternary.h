/* TQ1_0, TQ2_0, Q2_0 and Q1_0, which are made for models that were trained with two to four levels, and ruin others.
 * A weight is d * (code - 1). In Q1_0 it is d if its bit is set, and -d if not. */
#ifndef GK_QUANT_KERNELS_FORMATS_TERNARY_H
#define GK_QUANT_KERNELS_FORMATS_TERNARY_H

#include "quant/kernels/formats/format.h"

/* clang-format off */
enum { TQ1_0_CODES = 0, TQ1_0_D = 52, TQ1_0_BYTES = 54 };
enum { TQ2_0_CODES = 0, TQ2_0_D = 64, TQ2_0_BYTES = 66 };
enum { Q2_0_D = 0, Q2_0_CODES = 2, Q2_0_BYTES = 18 };
enum { Q1_0_D = 0, Q1_0_CODES = 2, Q1_0_BYTES = 18 };

/* A byte of TQ1_0 holds five base-3 digits, as a fraction of 256 that is rounded up. The bytes form planes of 32, 16
 * and 4, and those of the last plane hold only four digits. */
static const struct {
    int byte, first_weight, run, digits;
} tq1_0_planes[3] = {{0, 0, 32, 5}, {32, 160, 16, 5}, {48, 240, 4, 4}};

static const scaled_search ternary_search = {.count = 2, .reach = 3.8f, .sweep = 3, LOW_BIT_EMPHASIS};
static const scaled_search q2_0_search    = {.count = 4, .reach = 2.8f, .sweep = 3, LOW_BIT_EMPHASIS};

static const gk_format tq1_0_format = {
    .info = {.limit = GK_HALF_MAX, .fallback = GK_TYPE_Q4_0, .floor = HALF_FLOOR, .uses_importance = true},
    .decode = gk_decode_tq1_0, .floats = LAST_HALF_AT(TQ1_0_D)};
static const gk_format tq2_0_format = {
    .info = {.limit = GK_HALF_MAX, .fallback = GK_TYPE_Q4_0, .floor = HALF_FLOOR, .uses_importance = true},
    .decode = gk_decode_tq2_0, .floats = LAST_HALF_AT(TQ2_0_D)};
static const gk_format q2_0_format = {
    .info = {.limit = GK_HALF_MAX, .fallback = GK_TYPE_Q4_0, .floor = HALF_FLOOR, .uses_importance = true},
    .decode = gk_decode_q2_0, .floats = HALF_AT(Q2_0_D)};
static const gk_format q1_0_format = {
    .info = {.limit = GK_HALF_MAX, .fallback = GK_TYPE_Q4_0, .floor = HALF_FLOOR, .uses_importance = true},
    .decode = gk_decode_q1_0, .floats = HALF_AT(Q1_0_D)};
/* clang-format on */

/* ---- Decoders ---- */

static inline void decode_ternary_codes(float d, const uint8_t *codes, float *weights, int count)
{
    for (int i = 0; i < count; i++)
        weights[i] = (float)(codes[i] - 1) * d;
}

static inline void decode_tq1_0(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    for (int p = 0; p < 3; p++) {
        for (int i = 0; i < tq1_0_planes[p].run; i++) {
            unsigned fraction = block[TQ1_0_CODES + tq1_0_planes[p].byte + i];
            for (int digit = 0; digit < tq1_0_planes[p].digits; digit++) {
                fraction = fraction % 256 * 3;
                codes[tq1_0_planes[p].first_weight + digit * tq1_0_planes[p].run + i] = (uint8_t)(fraction / 256);
            }
        }
    }
    decode_ternary_codes(read_half(block + TQ1_0_D), codes, weights, 256);
}

static inline void decode_tq2_0(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    read_planes(codes, 0, block + TQ2_0_CODES, 256, 2, 32);
    decode_ternary_codes(read_half(block + TQ2_0_D), codes, weights, 256);
}

static inline void decode_q2_0(const uint8_t *block, float *weights)
{
    uint8_t codes[64];
    read_planes(codes, 0, block + Q2_0_CODES, 64, 2, 1);
    decode_ternary_codes(read_half(block + Q2_0_D), codes, weights, 64);
}

static inline void decode_q1_0(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q1_0_D);
    for (int i = 0; i < 128; i++)
        weights[i] = block[Q1_0_CODES + i / 8] >> i % 8 & 1 ? d : -d;
}

/* ---- Encoders ---- */

/* Fits and rounds a block of TQ1_0 or TQ2_0, and leaves its codes gathered. */
LANE_FN void round_to_ternary(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 256, .lowest = -1, .highest = 1};
    fit_scaled(b, g, ternary_search);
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

/* The searches expect more levels below zero than above it, so they are given the levels -1 to 2 negated, and the step
 * that they find is -d. */
LANE_FN void encode_q2_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 64, .lowest = -2, .highest = 1};
    fit_scaled(b, g, q2_0_search);
    prefer_exact_fit(b, g);
    round_block(b, g);
    put_half(b, Q2_0_D, 0.0f - b->d);
    for (int i = 0; i < 4; i++)
        put_word(b, Q2_0_CODES + 4 * i, ~consecutive_fields(b->codes + 16 * i, 0, 16, 2));
}

/* Each bit is the weight's sign, and the best d is the importance-weighted mean magnitude. */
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
