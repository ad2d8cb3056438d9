/* The IQ1, IQ2 and IQ3 types. A block holds 256 weights, as indices into a codebook from codebooks.txt.
 *
 * An index picks a point, which gives the levels of eight weights, or of four in IQ3. A group whose scale field is k
 * has the step d * (2k + 1) * unit. IQ2 and IQ3 store the signs separately, for eight weights at a time. Where only
 * seven signs are stored, the eighth makes the number of negative weights even. IQ1 has signed levels instead, and
 * adds 1/8 to each of them, or subtracts it if a sign bit is set. */
#ifndef GK_QUANT_KERNELS_FORMATS_CODEBOOK_H
#define GK_QUANT_KERNELS_FORMATS_CODEBOOK_H

#include "quant/kernels/formats/codebook_points.h"
#include "quant/kernels/formats/codebook_search.h"
#include "quant/kernels/formats/format.h"

/* clang-format off */
/* The low byte of an index is in INDEX, and its other bits are in HIGH. */
enum { IQ2_XXS_GROUPS = 2, IQ2_XXS_BYTES = 66 };                   /* a group: four indices, then a sign word */
enum { IQ2_XS_POINTS = 2, IQ2_XS_SCALES = 66, IQ2_XS_BYTES = 74 }; /* a point: 9 bits of index, then 7 signs */
enum { IQ2_S_INDEX = 2, IQ2_S_SIGNS = 34, IQ2_S_HIGH = 66, IQ2_S_SCALES = 74, IQ2_S_BYTES = 82 };
enum { IQ3_XXS_INDEX = 2, IQ3_XXS_SIGNS = 66, IQ3_XXS_BYTES = 98 }; /* a sign word: 4 times 7 signs, then a scale */
enum { IQ3_S_INDEX = 2, IQ3_S_HIGH = 66, IQ3_S_SIGNS = 74, IQ3_S_SCALES = 106, IQ3_S_BYTES = 110 };
enum { IQ1_S_INDEX = 2, IQ1_S_GROUPS = 34, IQ1_S_BYTES = 50 }; /* a group: 4 times 3 high bits, a scale, a sign */
/* HIGH has three bits and a sign for each point. Each 16 bits of SCALES hold four scales, then four bits of d. */
enum { IQ1_M_INDEX = 0, IQ1_M_HIGH = 32, IQ1_M_SCALES = 48, IQ1_M_BYTES = 56 };
enum { CODEBOOK_D = 0 }; /* in every type but IQ1_M */

static const codebook_levels iq1_levels     = {8, 3, 2, 1.0f,   -1, {0, 1, 2}};
static const codebook_levels iq2_levels     = {8, 3, 2, 0.125f, 8,  {0, 17, 35}};
static const codebook_levels iq3_xxs_levels = {4, 8, 3, 0.25f,  4,  {0, 8, 16, 24, 32, 40, 48, 58}};
static const codebook_levels iq3_s_levels   = {4, 8, 3, 1.0f,   1,  {0, 2, 4, 6, 8, 10, 12, 14}};

static const codebook_search
    iq1_s_search   = {.count = 2, .reach = 1.2f,  .sweep = 0.45f, .top_scale = 15, LOW_BIT_EMPHASIS},
    iq1_m_search   = {.count = 4, .reach = 1.06f, .sweep = 0.35f, .top_scale = 16, LOW_BIT_EMPHASIS},
    iq2_xxs_search = {.count = 4, .reach = 32,    .sweep = 0.38f, .top_scale = 29, LOW_BIT_EMPHASIS},
    iq2_xs_search  = {.count = 4, .reach = 30,    .sweep = 0.47f, .top_scale = 31, LOW_BIT_EMPHASIS},
    iq2_s_search   = {.count = 4, .reach = 31,    .sweep = 0.47f, .top_scale = 31, LOW_BIT_EMPHASIS},
    iq3_xxs_search = {.count = 6, .reach = 33,    .sweep = 0.42f, .top_scale = 31, LOW_BIT_EMPHASIS},
    iq3_s_search   = {.count = 8, .reach = 7.3f,  .sweep = 0.5f,  .top_scale = 30, LOW_BIT_EMPHASIS};

static const gk_format iq1_s_format = {
    .info = {.limit = GK_HALF_MAX * 15, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS, .needs_importance = true},
    .decode = gk_decode_iq1_s, .floats = HALF_AT(CODEBOOK_D), .speed = 77, .suits_targets = true};
static const gk_format iq1_m_format = { /* the exponent of its d lies in two pieces */
    .info = {.limit = GK_HALF_MAX * 15, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS, .needs_importance = true},
    .decode = gk_decode_iq1_m, .floats = {IQ1_M_SCALES + 4, {0x7000c000}}, .speed = 53, .suits_targets = true};
static const gk_format iq2_xxs_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 5, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS, .needs_importance = true},
    .decode = gk_decode_iq2_xxs, .floats = HALF_AT(CODEBOOK_D), .speed = 122, .suits_targets = true};
static const gk_format iq2_xs_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 5, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS, .needs_importance = true},
    .decode = gk_decode_iq2_xs, .floats = HALF_AT(CODEBOOK_D), .speed = 106, .suits_targets = true};
static const gk_format iq2_s_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 5, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS, .needs_importance = true},
    .decode = gk_decode_iq2_s, .floats = HALF_AT(CODEBOOK_D), .speed = 101, .suits_targets = true};
static const gk_format iq3_xxs_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 15, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS, .needs_importance = true},
    .decode = gk_decode_iq3_xxs, .floats = HALF_AT(CODEBOOK_D), .speed = 53, .suits_targets = true};
static const gk_format iq3_s_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 15, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS},
    .decode = gk_decode_iq3_s, .floats = HALF_AT(CODEBOOK_D), .speed = 32, .suits_targets = true};
/* clang-format on */

/* ---- Decoders ---- */

static inline uint32_t read_bits(const uint8_t *bytes, size_t first_bit, int n_bits)
{
    uint32_t bits = 0;
    for (size_t i = first_bit / 8; i * 8 < first_bit + n_bits; i++)
        bits |= (uint32_t)bytes[i] << 8 * (i - first_bit / 8);
    return bits >> first_bit % 8 & ((1U << n_bits) - 1U);
}

static inline uint32_t with_even_parity(uint32_t seven_signs)
{
    return seven_signs | (uint32_t)__builtin_parity(seven_signs) << 7;
}

/* Every product here is exact, so their order does not matter. */
static inline void decode_point(const codebook_levels *levels, uint32_t point, float d, uint32_t scale, float shift,
                                uint32_t signs, float *weights)
{
    const float step = d * levels->unit * (float)(2 * scale + 1);
    for (int i = 0; i < levels->point_weights; i++) {
        const uint32_t level = point >> i * levels->level_bits & ((1U << levels->level_bits) - 1U);
        const float size = step * (levels->lowest + (float)levels->above_lowest[level] + shift);
        weights[i] = signs >> i & 1U ? -size : size;
    }
}

static inline void decode_iq2_xxs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint8_t *group = block + IQ2_XXS_GROUPS + p / 4 * 8;
        const uint32_t signs = with_even_parity(read_bits(group + 4, p % 4 * 7, 7));
        decode_point(&iq2_levels, iq2_xxs_points[group[p % 4]], d, group[7] >> 4, 0.0f, signs, weights + 8 * p);
    }
}

static inline void decode_iq2_xs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t both = read_bits(block + IQ2_XS_POINTS, 16 * p, 16);
        const uint32_t scale = read_bits(block + IQ2_XS_SCALES, p / 2 * 4, 4);
        decode_point(&iq2_levels, iq2_xs_points[both & 511], d, scale, 0.0f, with_even_parity(both >> 9),
                     weights + 8 * p);
    }
}

static inline void decode_iq2_s(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t index = block[IQ2_S_INDEX + p] | read_bits(block + IQ2_S_HIGH, 2 * p, 2) << 8;
        const uint32_t scale = read_bits(block + IQ2_S_SCALES, p / 2 * 4, 4);
        decode_point(&iq2_levels, iq2_s_points[index], d, scale, 0.0f, block[IQ2_S_SIGNS + p], weights + 8 * p);
    }
}

static inline void decode_iq3_xxs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 64; p++) {
        const uint8_t *word = block + IQ3_XXS_SIGNS + p / 8 * 4;
        const uint32_t signs = with_even_parity(read_bits(word, p / 2 % 4 * 7, 7)) >> p % 2 * 4;
        const uint32_t point = iq3_xxs_points[block[IQ3_XXS_INDEX + p]];
        decode_point(&iq3_xxs_levels, point, d, word[3] >> 4, 0.0f, signs, weights + 4 * p);
    }
}

static inline void decode_iq3_s(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 64; p++) {
        const uint32_t index = block[IQ3_S_INDEX + p] | read_bits(block + IQ3_S_HIGH, p, 1) << 8;
        const uint32_t scale = read_bits(block + IQ3_S_SCALES, p / 8 * 4, 4);
        const uint32_t signs = read_bits(block + IQ3_S_SIGNS, 4 * p, 4);
        decode_point(&iq3_s_levels, iq3_s_points[index], d, scale, 0.0f, signs, weights + 4 * p);
    }
}

static inline void decode_iq1_s(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t group = read_bits(block + IQ1_S_GROUPS, p / 4 * 16, 16);
        const uint32_t index = block[IQ1_S_INDEX + p] | (group >> p % 4 * 3 & 7U) << 8;
        const float shift = group >> 15 ? -IQ1_SHIFT : IQ1_SHIFT;
        decode_point(&iq1_levels, iq1_points[index], d, group >> 12 & 7U, shift, 0, weights + 8 * p);
    }
}

static inline void decode_iq1_m(const uint8_t *block, float *weights)
{
    uint32_t half = 0;
    for (size_t i = 0; i < 4; i++)
        half |= read_bits(block + IQ1_M_SCALES, 16 * i + 12, 4) << 4 * i;
    const float d = gk_float_from_half(half);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t high = read_bits(block + IQ1_M_HIGH, 4 * p, 4);
        const uint32_t scale = read_bits(block + IQ1_M_SCALES, p / 8 * 16 + p / 2 % 4 * 3, 3);
        const uint32_t index = block[IQ1_M_INDEX + p] | (high & 7U) << 8;
        decode_point(&iq1_levels, iq1_points[index], d, scale, high >> 3 ? -IQ1_SHIFT : IQ1_SHIFT, 0, weights + 8 * p);
    }
}

/* ---- Encoders ---- */

#define BOOK(name, its_levels) .levels = &(its_levels), .cheapest = name##_cheapest, .index = name##_index

/* Fits and rounds a block. Leaves the points' indices in b->codes, and the scale fields in `scales`. */
LANE_FN void encode_points(lane_block *b, codebook book, codebook_search search, vu *scales)
{
    codebook_work work;
    fit_codebook(b, &work, book, search);
    round_codebook(b, &work, book);
    index_points(b, book);
    for (int group = 0; group < 256 / book.group_size; group++)
        scales[group] = lane_to_word(b->scale[group]) >> 1;
}

LANE_FN vu sign_word(const lane_block *b, int group, vu scale)
{
    return consecutive_fields(b->signs + 4 * group, 0, 4, 7) | scale << 28;
}

LANE_FN void encode_iq2_xxs(lane_block *b)
{
    const codebook book = {BOOK(iq2_xxs, iq2_levels), .group_size = 32, .max_scale = 31, .even_signs = true};
    vu scales[8];
    encode_points(b, book, iq2_xxs_search, scales);
    put_half(b, CODEBOOK_D, b->d);
    for (int group = 0; group < 8; group++) {
        put_word(b, IQ2_XXS_GROUPS + 8 * group, quad(b->codes, 4 * group));
        put_word(b, IQ2_XXS_GROUPS + 8 * group + 4, sign_word(b, group, scales[group]));
    }
}

LANE_FN void encode_iq2_xs(lane_block *b)
{
    const codebook book = {BOOK(iq2_xs, iq2_levels), .group_size = 16, .max_scale = 31, .even_signs = true};
    vu scales[16];
    encode_points(b, book, iq2_xs_search, scales);
    put_half(b, CODEBOOK_D, b->d);
    for (int p = 0; p < 32; p++)
        put_field(b, IQ2_XS_POINTS + 2 * p, b->codes[p] | (b->signs[p] & 0x7fU) << 9);
    put_fields(b, IQ2_XS_SCALES, scales, 0, 16, 4);
}

LANE_FN void encode_iq2_s(lane_block *b)
{
    const codebook book = {BOOK(iq2_s, iq2_levels), .group_size = 16, .max_scale = 31};
    vu scales[16];
    encode_points(b, book, iq2_s_search, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ2_S_INDEX, b->codes, 0, 32, 8);
    put_fields(b, IQ2_S_SIGNS, b->signs, 0, 32, 8);
    put_fields(b, IQ2_S_HIGH, b->codes, 8, 32, 2);
    put_fields(b, IQ2_S_SCALES, scales, 0, 16, 4);
}

LANE_FN void encode_iq3_xxs(lane_block *b)
{
    const codebook book = {BOOK(iq3_xxs, iq3_xxs_levels), .group_size = 32, .max_scale = 31, .even_signs = true};
    vu scales[8];
    encode_points(b, book, iq3_xxs_search, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ3_XXS_INDEX, b->codes, 0, 64, 8);
    for (int group = 0; group < 8; group++)
        put_word(b, IQ3_XXS_SIGNS + 4 * group, sign_word(b, group, scales[group]));
}

LANE_FN void encode_iq3_s(lane_block *b)
{
    const codebook book = {BOOK(iq3_s, iq3_s_levels), .group_size = 32, .max_scale = 31};
    vu scales[8];
    encode_points(b, book, iq3_s_search, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ3_S_INDEX, b->codes, 0, 64, 8);
    put_fields(b, IQ3_S_HIGH, b->codes, 8, 64, 1);
    put_fields(b, IQ3_S_SIGNS, b->signs, 0, 32, 8);
    put_fields(b, IQ3_S_SCALES, scales, 0, 8, 4);
}

LANE_FN void encode_iq1_s(lane_block *b)
{
    const codebook book = {BOOK(iq1, iq1_levels), .group_size = 32, .max_scale = 15, .shift_span = 32};
    vu scales[8];
    encode_points(b, book, iq1_s_search, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ1_S_INDEX, b->codes, 0, 32, 8);
    for (int group = 0; group < 8; group++) {
        const vu high = consecutive_fields(b->codes + 4 * group, 8, 4, 3);
        put_field(b, IQ1_S_GROUPS + 2 * group, high | scales[group] << 12 | b->signs[group] << 15);
    }
}

LANE_FN void encode_iq1_m(lane_block *b)
{
    const codebook book = {BOOK(iq1, iq1_levels), .group_size = 16, .max_scale = 15, .shift_span = 8};
    vu scales[16];
    encode_points(b, book, iq1_m_search, scales);
    for (int p = 0; p < 32; p++)
        b->codes[p] |= b->signs[p] << 11;
    put_fields(b, IQ1_M_INDEX, b->codes, 0, 32, 8);
    put_fields(b, IQ1_M_HIGH, b->codes, 8, 32, 4);
    const vu half = lane_to_half(b->d);
    for (int i = 0; i < 4; i++)
        put_field(b, IQ1_M_SCALES + 2 * i, consecutive_fields(scales + 4 * i, 0, 4, 3) | (half >> 4 * i & 15U) << 12);
}

#endif
