/* MXFP4 and NVFP4. A code is a sign bit over the number of one of the eight `fp4_levels`. MXFP4's step is
 * 2^(scale - 128). NVFP4 has four groups of 16 weights, and the step of each is half of an E4M3 float.
 *
 * Neither type suits a size target. NVFP4 is no smaller than IQ4_NL, and on SmolLM2 MXFP4 does more harm than its error
 * predicts. */
#ifndef GK_QUANT_KERNELS_FORMATS_FP4_H
#define GK_QUANT_KERNELS_FORMATS_FP4_H

#include "quant/kernels/formats/format.h"
#include "quant/kernels/search/fp4.h"

/* clang-format off */
enum { MXFP4_SCALE = 0, MXFP4_CODES = 1, MXFP4_BYTES = 17 };
enum { NVFP4_SCALES = 0, NVFP4_CODES = 4, NVFP4_BYTES = 36 };

static const fp4_search mxfp4_search = {USUAL_EMPHASIS}; /* it always tries two steps */
static const fp4_search nvfp4_search = {.count = 4, USUAL_EMPHASIS};

static const gk_format mxfp4_format = {
    .info = {.limit = 0x1.8p127f, .fallback = GK_TYPE_F16, .uses_importance = true},
    .decode = gk_decode_mxfp4, .floats = {MXFP4_SCALE, {0xff}}, .speed = 921};
static const gk_format nvfp4_format = {
    .info = {.limit = GK_E4M3_MAX * 6, .fallback = GK_TYPE_IQ4_NL, .floor = E4M3_FLOOR / 2, .uses_importance = true},
    .decode = gk_decode_nvfp4, .floats = {NVFP4_SCALES, {0x7f, 0x7f00, 0x7f0000, 0x7f000000}}, .speed = 562};
/* clang-format on */

/* ---- Decoders ---- */

static inline void decode_fp4_group(float step, const uint8_t *bytes, float *weights, int count)
{
    float values[16]; /* a branch on the sign would be mispredicted half of the time */
    for (int code = 0; code < 8; code++) {
        values[code] = (float)fp4_levels[code] * step;
        values[code + 8] = (float)-fp4_levels[code] * step;
    }
    for (int i = 0; i < count / 2; i++) {
        weights[i] = values[bytes[i] & 15];
        weights[i + count / 2] = values[bytes[i] >> 4];
    }
}

static inline void decode_mxfp4(const uint8_t *block, float *weights)
{
    const uint32_t scale = block[MXFP4_SCALE];
    const float step = scale < 2 ? 0x1p-128f * (float)(scale + 1) : gk_float_from_bits((scale - 1) << 23);
    decode_fp4_group(step, block + MXFP4_CODES, weights, 32);
}

/* As in ggml, a scale's top bit is ignored, and E4M3's NaN counts as 0 only when that bit is clear. */
static inline float nvfp4_step(uint32_t scale)
{
    return scale == GK_E4M3_NAN ? 0.0f : 0.5f * GK_E4M3_PER_HALF * gk_float_from_half((scale & 0x7fU) << 7);
}

static inline void decode_nvfp4(const uint8_t *block, float *weights)
{
    for (size_t g = 0; g < 4; g++)
        decode_fp4_group(nvfp4_step(block[NVFP4_SCALES + g]), block + NVFP4_CODES + 8 * g, weights + 16 * g, 16);
}

/* ---- Encoders ---- */

/* Only two steps are worth trying. The finer puts the largest weight between 8 and 16, and the coarser puts it between
 * 4 and 8. The finer step holds any weights that lie on an MXFP4 grid already. */
LANE_FN void encode_mxfp4(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32};
    set_costs(b, 32, mxfp4_search.weighted, mxfp4_search.plain);
    const vf peak = lane_abs(group_peak(b, g, 0));
    const vf fine = lane_max(power_of_two_in(peak), lane_splat(0x1p-123f)) * 0.125f;
    const vf coarse = lane_min(fine + fine, lane_splat(0x1p124f));
    vf errors[2];
    try_fp4_pair(b, g, 0, fine, coarse, 1.0f / fine, errors);
    const vf step = lane_select(lane_less(errors[1], errors[0]), coarse, fine);
    round_to_fp4(b, g, 0, step);
    put_field(b, MXFP4_SCALE, (lane_bits(step) >> 23) + 1U);
    gather_quads(b->codes, 32);
    put_planes(b, MXFP4_CODES, b->codes, 0, 32, 4, 16);
}

/* Tries the steps of two scales, and returns the better, or `best` if that is better still. The saving of a choice is
 * minus its error. */
LANE_FN choice try_nvfp4_scales(const lane_block *b, grid g, int group, choice best, vf first, vf second)
{
    vf errors[2];
    try_fp4_pair(b, g, group, 0.5f * first, 0.5f * second, lane_splat(1.0f), errors);
    return keep_better(keep_better(best, 0.5f * first, -errors[0]), 0.5f * second, -errors[1]);
}

/* The nearest scale, other than zero, that puts a group's largest weight on the level with this code. */
LANE_FN vf nvfp4_scale_for(vf peak, int code)
{
    return lane_max(round_to_e4m3(peak * (2.0f / (float)fp4_levels[code])), lane_splat(0x1p-9f));
}

/* Tries consecutive scales, a quarter of them below the one that puts the largest weight on the highest level. In a
 * block that may be on the grid already, it also tries that weight on every level. */
LANE_FN void encode_nvfp4(lane_block *b)
{
    const grid g = {.n_groups = 4, .group_size = 16, .lowest = -12, .highest = 12};
    const int count = candidate_count(b, nvfp4_search.count);
    const int n_below = count / 4;
    set_costs(b, 64, nvfp4_search.weighted, nvfp4_search.plain);
    for (int group = 0; group < 4; group++)
        b->extent[group] = group_extent(b, g, group);
    const vmask on_grid = may_be_on_grid(b, g);
    const bool any_on_grid = lane_any(on_grid);
    for (int group = 0; group < 4; group++) {
        const vf peak = lane_abs(peak_in(b->extent[group]));
        const vf fitting = lane_from_word(e4m3_code(peak * (1.0f / 6)));
        const vu first =
            1U + lane_to_word(lane_clamp(fitting - (float)(1 + n_below), 0.0f, (float)(GK_E4M3_NAN - 1 - count)));
        choice best = {lane_zero(), lane_splat(-3e38f)};
        for (int k = 0; k < count; k += 2)
            best = try_nvfp4_scales(b, g, group, best, e4m3_value(first + (uint32_t)k),
                                    e4m3_value(first + (uint32_t)k + 1U));
        choice exact = best;
        for (int code = 7; any_on_grid && code > 0; code -= 2)
            exact = try_nvfp4_scales(b, g, group, exact, nvfp4_scale_for(peak, code),
                                     nvfp4_scale_for(peak, code > 1 ? code - 1 : 1));
        const vf best_step = lane_select(on_grid, exact.value, best.value);
        round_to_fp4(b, g, group, best_step);
        put_field(b, NVFP4_SCALES + group, e4m3_code(best_step + best_step));
    }
    gather_quads(b->codes, 64);
    put_planes(b, NVFP4_CODES, b->codes, 0, 64, 4, 8);
}

#endif
