/* Q2_K to Q6_K. A block holds 256 weights in groups, and each group has a whole-number scale, and perhaps a min.
 * A weight is d * scale * (code - bias), or d * scale * code - dmin * min. */
#ifndef GK_QUANT_KERNELS_FORMATS_K_H
#define GK_QUANT_KERNELS_FORMATS_K_H

#include "quant/kernels/formats/format.h"

/* clang-format off */
/* The codes are stored in planes, which pack.h describes. */
enum { Q2_K_SCALES = 0, Q2_K_CODES = 16, Q2_K_D = 80, Q2_K_DMIN = 82, Q2_K_BYTES = 84 };
enum { Q3_K_HIGH = 0, Q3_K_CODES = 32, Q3_K_SCALES = 96, Q3_K_SCALES_HIGH = 104, Q3_K_D = 108, Q3_K_BYTES = 110 };
enum { Q4_K_D = 0, Q4_K_DMIN = 2, Q4_K_SCALES = 4, Q4_K_CODES = 16, Q4_K_BYTES = 144 };
enum { Q5_K_HIGH = 16, Q5_K_CODES = 48, Q5_K_BYTES = 176 }; /* its first 16 bytes are as in Q4_K */
enum { Q6_K_CODES = 0, Q6_K_HIGH = 128, Q6_K_SCALES = 192, Q6_K_D = 208, Q6_K_BYTES = 210 };

static const affine_search q2_k_search = {
    .count = 12, .stretch = 0.6f,   .sweep = 2,    .slide = 1,    .top_scale = 15, .top_min = 15, LOW_BIT_EMPHASIS};
static const affine_search q4_k_search = {
    .count = 12, .stretch = 0.14f,  .sweep = 2.4f, .slide = 1,    .top_scale = 60, .top_min = 59, USUAL_EMPHASIS};
static const affine_search q5_k_search = {
    .count = 12, .stretch = -0.66f, .sweep = 3.4f, .slide = 1.6f, .top_scale = 58, .top_min = 59, USUAL_EMPHASIS};
static const scaled_search q3_k_search = {.count = 10, .reach = 4.4f, .sweep = 4.6f, .top_scale = 27, USUAL_EMPHASIS};

/* Q6_K holds the output matrix, which seldom has importance, and whose large weights meet the large activations.
 * On GPT-2 the usual emphasis gives a third more divergence than this one. */
static const scaled_search q6_k_search = {
    .count = 10, .reach = 29.5f, .sweep = 10, .top_scale = 112,
    .weighted = {.linear = 0.3f}, .plain = {.square = 1.5f}};

static const gk_format q2_k_format = {
    .info = {.limit = GK_HALF_MAX * 15, .fallback = GK_TYPE_Q4_0, USUAL_TRAITS},
    .decode = gk_decode_q2_k, .floats = TWO_HALVES_AT(Q2_K_D), .speed = 349, .suits_targets = true};
static const gk_format q3_k_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 3, .fallback = GK_TYPE_Q4_0, USUAL_TRAITS},
    .decode = gk_decode_q3_k, .floats = LAST_HALF_AT(Q3_K_D), .speed = 389, .suits_targets = true};
static const gk_format q4_k_format = {
    .info = {.limit = GK_HALF_MAX * 63, .fallback = GK_TYPE_Q5_0, USUAL_TRAITS},
    .decode = gk_decode_q4_k, .floats = TWO_HALVES_AT(Q4_K_D), .speed = 364, .suits_targets = true};
static const gk_format q5_k_format = {
    .info = {.limit = GK_HALF_MAX * 63, .fallback = GK_TYPE_Q5_1, USUAL_TRAITS},
    .decode = gk_decode_q5_k, .floats = TWO_HALVES_AT(Q4_K_D), .speed = 339, .suits_targets = true};
static const gk_format q6_k_format = {
    .info = {.limit = GK_HALF_MAX * 127 * 31, .fallback = GK_TYPE_Q8_0, USUAL_TRAITS},
    .decode = gk_decode_q6_k, .floats = LAST_HALF_AT(Q6_K_D), .speed = 402, .suits_targets = true};
/* clang-format on */

/* ---- Decoders ---- */

static inline void decode_scaled_group(float scale, int bias, const uint8_t *codes, float *weights)
{
    for (int i = 0; i < 16; i++)
        weights[i] = scale * (float)(codes[i] - bias);
}

static inline void decode_affine_group(float scale, float min, const uint8_t *codes, float *weights, int count)
{
    for (int i = 0; i < count; i++)
        weights[i] = scale * (float)codes[i] - min;
}

static inline void decode_q2_k(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q2_K_D);
    const float dmin = read_half(block + Q2_K_DMIN);
    uint8_t codes[256];
    read_planes(codes, 0, block + Q2_K_CODES, 256, 2, 32);
    for (size_t g = 0; g < 16; g++) {
        const int both = block[Q2_K_SCALES + g];
        decode_affine_group(d * (float)(both & 15), dmin * (float)(both >> 4), codes + 16 * g, weights + 16 * g, 16);
    }
}

static inline void decode_q3_k(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q3_K_D);
    uint8_t codes[256];
    uint8_t scales[16];
    read_planes(codes, 0, block + Q3_K_CODES, 256, 2, 32);
    read_planes(codes, 2, block + Q3_K_HIGH, 256, 1, 32);
    read_planes(scales, 0, block + Q3_K_SCALES, 16, 4, 8);
    read_planes(scales, 4, block + Q3_K_SCALES_HIGH, 16, 2, 4);
    for (size_t g = 0; g < 16; g++)
        decode_scaled_group(d * (float)(scales[g] - 32), 4, codes + 16 * g, weights + 16 * g);
}

/* Q4_K and Q5_K keep eight 6-bit scales and mins in 12 bytes. The first four of each fill the low six bits of
 * bytes 0 to 7. The last four have their low four bits in bytes 8 to 11, and the rest in the spare bits. */
static inline void decode_six_bit_groups(const uint8_t *block, const uint8_t codes[256], float *weights)
{
    const float d = read_half(block + Q4_K_D);
    const float dmin = read_half(block + Q4_K_DMIN);
    for (size_t g = 0; g < 8; g++) {
        const uint8_t *bytes = block + Q4_K_SCALES + g % 4;
        const int scale = g < 4 ? bytes[0] & 63 : (bytes[8] & 15) | (bytes[0] >> 6) << 4;
        const int min = g < 4 ? bytes[4] & 63 : bytes[8] >> 4 | (bytes[4] >> 6) << 4;
        decode_affine_group(d * (float)scale, dmin * (float)min, codes + 32 * g, weights + 32 * g, 32);
    }
}

static inline void decode_q4_k(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    read_planes(codes, 0, block + Q4_K_CODES, 256, 4, 32);
    decode_six_bit_groups(block, codes, weights);
}

static inline void decode_q5_k(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    read_planes(codes, 0, block + Q5_K_CODES, 256, 4, 32);
    read_planes(codes, 4, block + Q5_K_HIGH, 256, 1, 32);
    decode_six_bit_groups(block, codes, weights);
}

static inline void decode_q6_k(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q6_K_D);
    uint8_t codes[256];
    read_planes(codes, 0, block + Q6_K_CODES, 256, 4, 64);
    read_planes(codes, 4, block + Q6_K_HIGH, 256, 2, 32);
    for (size_t g = 0; g < 16; g++)
        decode_scaled_group(d * (float)(int8_t)block[Q6_K_SCALES + g], 32, codes + 16 * g, weights + 16 * g);
}

/* ---- Encoders ---- */

/* Gathers the groups' scales, and then their mins if `with_mins`, for put_planes(). */
LANE_FN void gather_scales(vu *quads, const lane_block *b, grid g, uint32_t bias, bool with_mins)
{
    to_fields(quads, b->scale, g.n_groups, bias);
    if (with_mins)
        to_fields(quads + g.n_groups, b->min, g.n_groups, 0);
    gather_quads(quads, with_mins ? 2 * g.n_groups : g.n_groups);
}

LANE_FN void encode_q2_k(lane_block *b)
{
    const grid g = {.n_groups = 16, .group_size = 16, .highest = 3, .max_scale = 15};
    fit_affine(b, g, q2_k_search);
    prefer_exact_fit(b, g);
    round_affine(b, g, q2_k_search);
    vu scales[32];
    gather_scales(scales, b, g, 0, true);
    gather_quads(b->codes, 256);
    put_planes(b, Q2_K_SCALES, scales, 0, 32, 4, 16);
    put_planes(b, Q2_K_CODES, b->codes, 0, 256, 2, 32);
    put_half(b, Q2_K_D, b->d);
    put_half(b, Q2_K_DMIN, b->dmin);
}

LANE_FN void encode_q3_k(lane_block *b)
{
    const grid g = {.n_groups = 16, .group_size = 16, .lowest = -4, .highest = 3, .max_scale = 31};
    fit_scaled(b, g, q3_k_search);
    prefer_exact_fit(b, g);
    round_scaled(b, g, q3_k_search);
    vu scales[16];
    gather_scales(scales, b, g, 32, false);
    gather_quads(b->codes, 256);
    put_planes(b, Q3_K_HIGH, b->codes, 2, 256, 1, 32);
    put_planes(b, Q3_K_CODES, b->codes, 0, 256, 2, 32);
    put_planes(b, Q3_K_SCALES, scales, 0, 16, 4, 8);
    put_planes(b, Q3_K_SCALES_HIGH, scales, 4, 16, 2, 4);
    put_half(b, Q3_K_D, b->d);
}

/* Encodes all of a Q4_K or Q5_K block except its codes, which it leaves gathered for the caller to store. The 12 bytes
 * of scales are described at decode_six_bit_groups(). */
LANE_FN void encode_six_bit_groups(lane_block *b, float highest, affine_search search)
{
    const grid g = {.n_groups = 8, .group_size = 32, .highest = highest, .max_scale = 63};
    fit_affine(b, g, search);
    prefer_exact_fit(b, g);
    round_affine(b, g, search);
    vu quads[16]; /* scales 0 to 3, scales 4 to 7, then the mins likewise */
    gather_scales(quads, b, g, 0, true);
    gather_quads(b->codes, 256);
    put_half(b, Q4_K_D, b->d);
    put_half(b, Q4_K_DMIN, b->dmin);
    put_word(b, Q4_K_SCALES, quads[0] | (quads[1] & 0x30303030U) << 2);
    put_word(b, Q4_K_SCALES + 4, quads[2] | (quads[3] & 0x30303030U) << 2);
    put_word(b, Q4_K_SCALES + 8, (quads[1] & 0x0f0f0f0fU) | (quads[3] & 0x0f0f0f0fU) << 4);
}

LANE_FN void encode_q4_k(lane_block *b)
{
    encode_six_bit_groups(b, 15, q4_k_search);
    put_planes(b, Q4_K_CODES, b->codes, 0, 256, 4, 32);
}

LANE_FN void encode_q5_k(lane_block *b)
{
    encode_six_bit_groups(b, 31, q5_k_search);
    put_planes(b, Q5_K_HIGH, b->codes, 4, 256, 1, 32);
    put_planes(b, Q5_K_CODES, b->codes, 0, 256, 4, 32);
}

LANE_FN void encode_q6_k(lane_block *b)
{
    const grid g = {.n_groups = 16, .group_size = 16, .lowest = -32, .highest = 31, .max_scale = 127};
    fit_scaled(b, g, q6_k_search);
    prefer_exact_fit(b, g);
    round_scaled(b, g, q6_k_search);
    vu scales[16];
    gather_scales(scales, b, g, 0, false);
    gather_quads(b->codes, 256);
    put_planes(b, Q6_K_CODES, b->codes, 0, 256, 4, 64);
    put_planes(b, Q6_K_HIGH, b->codes, 4, 256, 2, 32);
    put_planes(b, Q6_K_SCALES, scales, 0, 16, 8, 16);
    put_half(b, Q6_K_D, b->d);
}

#endif
