/* IQ4_NL and IQ4_XS. A code picks one of the 16 `iq4_levels`. A weight is d * level, or d * scale * level. */
#ifndef GK_QUANT_KERNELS_FORMATS_IQ4_H
#define GK_QUANT_KERNELS_FORMATS_IQ4_H

#include "quant/kernels/formats/format.h"

/* clang-format off */
/* Byte j of each 16 bytes of CODES holds the codes of weights j and j + 16. */
enum { IQ4_NL_D = 0, IQ4_NL_CODES = 2, IQ4_NL_BYTES = 18 };
enum { IQ4_XS_D = 0, IQ4_XS_SCALES_HIGH = 2, IQ4_XS_SCALES = 4, IQ4_XS_CODES = 8, IQ4_XS_BYTES = 136 };

static const scaled_search iq4_nl_search = {.count = 10, .reach = 127, .sweep = 50, USUAL_EMPHASIS};
static const scaled_search iq4_xs_search = {.count = 10, .reach = 127, .sweep = 50, .top_scale = 26, USUAL_EMPHASIS};

static const gk_format iq4_nl_format = {
    .info = {.limit = GK_HALF_MAX * 113, .fallback = GK_TYPE_F16, USUAL_TRAITS},
    .decode = gk_decode_iq4_nl, .floats = HALF_AT(IQ4_NL_D), .speed = 203, .suits_targets = true};
static const gk_format iq4_xs_format = {
    .info = {.limit = GK_HALF_MAX * 31 * 113, .fallback = GK_TYPE_IQ4_NL, USUAL_TRAITS},
    .decode = gk_decode_iq4_xs, .floats = HALF_AT(IQ4_XS_D), .speed = 195, .suits_targets = true};
/* clang-format on */

/* ---- Decoders ---- */

static inline void decode_iq4_group(float scale, const uint8_t *bytes, float *weights)
{
    uint8_t codes[32];
    read_planes(codes, 0, bytes, 32, 4, 16);
    for (int i = 0; i < 32; i++)
        weights[i] = scale * (float)(iq4_levels[codes[i]] + IQ4_LOWEST);
}

static inline void decode_iq4_nl(const uint8_t *block, float *weights)
{
    decode_iq4_group(read_half(block + IQ4_NL_D), block + IQ4_NL_CODES, weights);
}

static inline void decode_iq4_xs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + IQ4_XS_D);
    uint8_t scales[8];
    read_planes(scales, 0, block + IQ4_XS_SCALES, 8, 4, 1);
    read_planes(scales, 4, block + IQ4_XS_SCALES_HIGH, 8, 2, 1);
    for (size_t g = 0; g < 8; g++)
        decode_iq4_group(d * (float)(scales[g] - 32), block + IQ4_XS_CODES + 16 * g, weights + 32 * g);
}

/* ---- Encoders ---- */

LANE_FN void encode_iq4_codes(lane_block *b, int n_groups, scaled_search search, int byte)
{
    const grid g = {.n_groups = n_groups,
                    .group_size = 32,
                    .lowest = IQ4_LOWEST,
                    .highest = IQ4_HIGHEST,
                    .iq4 = true,
                    .max_scale = n_groups > 1 ? 31 : 0};
    fit_scaled(b, g, search);
    prefer_exact_fit(b, g);
    round_scaled(b, g, search);
    gather_quads(b->codes, 32 * n_groups);
    put_planes(b, byte, b->codes, 0, 32 * n_groups, 4, 16);
}

LANE_FN void encode_iq4_nl(lane_block *b)
{
    encode_iq4_codes(b, 1, iq4_nl_search, IQ4_NL_CODES);
    put_half(b, IQ4_NL_D, b->d);
}

LANE_FN void encode_iq4_xs(lane_block *b)
{
    encode_iq4_codes(b, 8, iq4_xs_search, IQ4_XS_CODES);
    vu scales[8];
    to_fields(scales, b->scale, 8, 32);
    put_half(b, IQ4_XS_D, b->d);
    put_field(b, IQ4_XS_SCALES_HIGH, consecutive_fields(scales, 4, 8, 2));
    put_word(b, IQ4_XS_SCALES, consecutive_fields(scales, 0, 8, 4));
}

#endif
