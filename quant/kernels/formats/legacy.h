/* Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0. A block holds 32 weights, each d * (code - bias) or d * code + offset. */
#ifndef GK_QUANT_KERNELS_FORMATS_LEGACY_H
#define GK_QUANT_KERNELS_FORMATS_LEGACY_H

#include "quant/kernels/formats/format.h"

/* clang-format off */
/* Byte j of CODES holds the low four bits of weights j and j + 16. Bit j of HIGH is the fifth bit of weight j. */
enum { Q4_0_D = 0, Q4_0_CODES = 2, Q4_0_BYTES = 18 };
enum { Q4_1_D = 0, Q4_1_OFFSET = 2, Q4_1_CODES = 4, Q4_1_BYTES = 20 };
enum { Q5_0_D = 0, Q5_0_HIGH = 2, Q5_0_CODES = 6, Q5_0_BYTES = 22 };
enum { Q5_1_D = 0, Q5_1_OFFSET = 2, Q5_1_HIGH = 4, Q5_1_CODES = 8, Q5_1_BYTES = 24 };
enum { Q8_0_D = 0, Q8_0_CODES = 2, Q8_0_BYTES = 34 };

static const scaled_search q4_0_search = {.count = 10, .reach = 8.4f,  .sweep = 5, USUAL_EMPHASIS};
static const scaled_search q5_0_search = {.count = 10, .reach = 15.2f, .sweep = 7, USUAL_EMPHASIS};
static const scaled_search q8_0_search = {.count = 2,  .reach = 126,   .sweep = 2, USUAL_EMPHASIS};
static const affine_search q4_1_search = {.count = 12, .stretch = 0.14f, .sweep = 2.4f, .slide = 1, USUAL_EMPHASIS};
static const affine_search q5_1_search = {.count = 12, .stretch = -0.5f, .sweep = 3.2f, .slide = 1, USUAL_EMPHASIS};

static const gk_format q4_0_format = {
    .info = {.limit = GK_HALF_MAX * 7, .fallback = GK_TYPE_F16, USUAL_TRAITS},
    .decode = gk_decode_q4_0, .floats = HALF_AT(Q4_0_D), .speed = 407, .suits_targets = true};
static const gk_format q4_1_format = {
    .info = {.limit = GK_HALF_MAX, .fallback = GK_TYPE_F16, USUAL_TRAITS},
    .decode = gk_decode_q4_1, .floats = TWO_HALVES_AT(Q4_1_D), .speed = 387, .suits_targets = true};
static const gk_format q5_0_format = {
    .info = {.limit = GK_HALF_MAX * 15, .fallback = GK_TYPE_F16, USUAL_TRAITS},
    .decode = gk_decode_q5_0, .floats = HALF_AT(Q5_0_D), .speed = 435, .suits_targets = true};
static const gk_format q5_1_format = {
    .info = {.limit = GK_HALF_MAX, .fallback = GK_TYPE_F16, USUAL_TRAITS},
    .decode = gk_decode_q5_1, .floats = TWO_HALVES_AT(Q5_1_D), .speed = 389, .suits_targets = true};
static const gk_format q8_0_format = {
    .info = {.limit = GK_HALF_MAX * 127, .fallback = GK_TYPE_F16, .floor = HALF_FLOOR, .takes_feedback = true},
    .decode = gk_decode_q8_0, .floats = HALF_AT(Q8_0_D), .suits_targets = true};
/* clang-format on */

/* ---- Decoders ---- */

static inline void read_codes(uint8_t codes[32], const uint8_t *low, const uint8_t *high)
{
    read_planes(codes, 0, low, 32, 4, 16);
    if (high)
        read_planes(codes, 4, high, 32, 1, 1);
}

static inline void decode_scaled(float d, int bias, const uint8_t *low, const uint8_t *high, float *weights)
{
    uint8_t codes[32];
    read_codes(codes, low, high);
    for (int i = 0; i < 32; i++)
        weights[i] = (float)(codes[i] - bias) * d;
}

static inline void decode_affine(float d, float offset, const uint8_t *low, const uint8_t *high, float *weights)
{
    uint8_t codes[32];
    read_codes(codes, low, high);
    for (int i = 0; i < 32; i++)
        weights[i] = (float)codes[i] * d + offset;
}

static inline void decode_q4_0(const uint8_t *block, float *weights)
{
    decode_scaled(read_half(block + Q4_0_D), 8, block + Q4_0_CODES, NULL, weights);
}

static inline void decode_q5_0(const uint8_t *block, float *weights)
{
    decode_scaled(read_half(block + Q5_0_D), 16, block + Q5_0_CODES, block + Q5_0_HIGH, weights);
}

static inline void decode_q4_1(const uint8_t *block, float *weights)
{
    decode_affine(read_half(block + Q4_1_D), read_half(block + Q4_1_OFFSET), block + Q4_1_CODES, NULL, weights);
}

static inline void decode_q5_1(const uint8_t *block, float *weights)
{
    decode_affine(read_half(block + Q5_1_D), read_half(block + Q5_1_OFFSET), block + Q5_1_CODES, block + Q5_1_HIGH,
                  weights);
}

static inline void decode_q8_0(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q8_0_D);
    for (int i = 0; i < 32; i++)
        weights[i] = (float)(int8_t)block[Q8_0_CODES + i] * d;
}

/* ---- Encoders ---- */

LANE_FN void put_nibbles(lane_block *b, int byte)
{
    gather_quads(b->codes, 32);
    put_planes(b, byte, b->codes, 0, 32, 4, 16);
}

LANE_FN void put_five_bit_codes(lane_block *b, int high_byte, int byte)
{
    put_word(b, high_byte, consecutive_fields(b->codes, 4, 32, 1));
    put_nibbles(b, byte);
}

LANE_FN void encode_q4_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .lowest = -8, .highest = 7};
    fit_scaled(b, g, q4_0_search);
    prefer_exact_fit(b, g);
    round_scaled(b, g, q4_0_search);
    put_half(b, Q4_0_D, b->d);
    put_nibbles(b, Q4_0_CODES);
}

LANE_FN void encode_q5_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .lowest = -16, .highest = 15};
    fit_scaled(b, g, q5_0_search);
    prefer_exact_fit(b, g);
    round_scaled(b, g, q5_0_search);
    put_half(b, Q5_0_D, b->d);
    put_five_bit_codes(b, Q5_0_HIGH, Q5_0_CODES);
}

LANE_FN void encode_q4_1(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .highest = 15};
    fit_affine(b, g, q4_1_search);
    prefer_exact_fit(b, g);
    round_affine(b, g, q4_1_search);
    put_half(b, Q4_1_D, b->d);
    put_half(b, Q4_1_OFFSET, b->offset[0]);
    put_nibbles(b, Q4_1_CODES);
}

LANE_FN void encode_q5_1(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .highest = 31};
    fit_affine(b, g, q5_1_search);
    prefer_exact_fit(b, g);
    round_affine(b, g, q5_1_search);
    put_half(b, Q5_1_D, b->d);
    put_half(b, Q5_1_OFFSET, b->offset[0]);
    put_five_bit_codes(b, Q5_1_HIGH, Q5_1_CODES);
}

/* Gives ggml's bytes. There is no search, the codes come from the step before it is rounded to half precision, and ties
 * round away from zero. */
LANE_FN void round_q8_0(lane_block *b, grid g)
{
    const vf step = lane_abs(group_peak(b, g, 0)) / g.highest;
    const vmask invertible = lane_less(lane_splat(0x1p-128f), step);
    const vf gain = lane_select(invertible, 1.0f / lane_select(invertible, step, lane_splat(1.0f)), lane_zero());
    for (int i = 0; i < 32; i++) {
        const vf t = b->x[i] * gain;
        /* Adding 0.5 itself would carry the float just below 0.5 up to 1. */
        b->codes[i] = lane_to_word(t + lane_flip(lane_splat(0x1.fffffep-2f), t)) & 0xffU;
    }
    b->d = step;
}

/* Q8_0 searches for its step only under error feedback. */
LANE_FN void search_q8_0(lane_block *b, grid g)
{
    fit_scaled(b, g, q8_0_search);
    round_scaled(b, g, q8_0_search);
    for (int i = 0; i < 32; i++)
        b->codes[i] = (b->codes[i] - 127U) & 0xffU;
}

LANE_FN void encode_q8_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .lowest = -127, .highest = 127};
    WITH_FEEDBACK_OR(b, search_q8_0(b, g), round_q8_0(b, g));
    put_half(b, Q8_0_D, b->d);
    LANE_UNROLL
    for (int i = 0; i < 32; i += 4)
        put_word(b, Q8_0_CODES + i, quad(b->codes, i));
}

#endif
