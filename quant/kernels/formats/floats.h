/* F32, F16, BF16 and F8_E4M3. Their encoders round to even, and F16's is lane_to_half(). */
#ifndef GK_QUANT_KERNELS_FORMATS_FLOATS_H
#define GK_QUANT_KERNELS_FORMATS_FLOATS_H

#include "quant/kernels/formats/format.h"
#include "quant/kernels/search/fp4.h"

static inline void decode_f32(const void *blocks, float *weights, size_t n_blocks)
{
    memcpy(weights, blocks, n_blocks * sizeof *weights);
}

static inline void decode_f16(const void *blocks, float *weights, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++)
        weights[i] = read_half((const uint8_t *)blocks + 2 * i);
}

static inline void decode_bf16(const void *blocks, float *weights, size_t n_blocks)
{
    const uint8_t *bytes = blocks;
    for (size_t i = 0; i < n_blocks; i++)
        weights[i] = gk_float_from_bits((uint32_t)bytes[2 * i] << 16 | (uint32_t)bytes[2 * i + 1] << 24);
}

static inline void decode_e4m3(const void *blocks, float *weights, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++)
        weights[i] = gk_float_from_e4m3(((const uint8_t *)blocks)[i]);
}

LANE_FN vu to_bf16(vf x)
{
    return (lane_bits(x) + 0x7fffU + (lane_bits(x) >> 16 & 1U)) >> 16;
}

LANE_FN vu to_e4m3(vf x)
{
    return e4m3_code(round_to_e4m3(lane_abs(x))) | (lane_bits(x) >> 24 & 0x80U);
}

/* The limits of F16 and BF16 are the largest floats that do not round to infinity. */
static const gk_format f32_format = {
    .info = {.limit = 0x1.fffffep127f}, .decode = decode_f32, .floats = {0, {0x7f800000}}};
static const gk_format f16_format = {.info = {.limit = 0x1.ffdffep15f, .floor = HALF_FLOOR},
                                     .decode = decode_f16,
                                     .floats = HALF_AT(0),
                                     .suits_targets = true};
static const gk_format bf16_format = {
    .info = {.limit = 0x1.fefffep127f}, .decode = decode_bf16, .floats = {0, {0x7f80}}};
static const gk_format f8_e4m3_format = {
    .info = {.limit = GK_E4M3_MAX, .floor = E4M3_FLOOR}, .decode = decode_e4m3, .floats = {0, {GK_E4M3_NAN}}};

#endif
