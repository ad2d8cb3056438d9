#include "quant/kernels/formats.h"

#include "quant/kernels/formats/decode.h"

#include <ggufkit/encode.h>

#include <float.h>

static void decode_f32(const void *blocks, float *weights, size_t n_blocks)
{
    memcpy(weights, blocks, n_blocks * sizeof *weights);
}

static void decode_f16(const void *blocks, float *weights, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++)
        weights[i] = read_half((const uint8_t *)blocks + 2 * i);
}

static void decode_bf16(const void *blocks, float *weights, size_t n_blocks)
{
    const uint8_t *bytes = blocks;
    for (size_t i = 0; i < n_blocks; i++)
        weights[i] = gk_float_from_bits((uint32_t)bytes[2 * i] << 16 | (uint32_t)bytes[2 * i + 1] << 24);
}

static void decode_e4m3(const void *blocks, float *weights, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++)
        weights[i] = gk_float_from_e4m3(((const uint8_t *)blocks)[i]);
}

#define DEFINE_DECODER(TYPE, name, n_weights, limit, ...)                                                              \
    static void decode_##name(const void *blocks, float *weights, size_t n_blocks)                                     \
    {                                                                                                                  \
        for (size_t i = 0; i < n_blocks; i++)                                                                          \
            gk_decode_##name((const uint8_t *)blocks + i * TYPE##_BYTES, weights + i * (n_weights));                   \
    }
GK_BLOCK_FORMATS(DEFINE_DECODER)

/* Four of the smallest steps. A block type's are those of its scale, and MXFP4's scale has the range of a float. */
#define HALF_FLOOR (4 * 0x1p-24f)
#define E4M3_FLOOR (4 * 0x1p-9f)
#define BLOCK_FLOOR(type) ((type) == GK_TYPE_MXFP4 ? 0.0f : (type) == GK_TYPE_NVFP4 ? E4M3_FLOOR / 2 : HALF_FLOOR)

#define ROW(TYPE, name, n_weights, limit, ...)                                                                         \
    [GK_TYPE_##TYPE] = {decode_##name, limit, BLOCK_FLOOR(GK_TYPE_##TYPE), __VA_ARGS__},

/* The limits of F16 and BF16 are the largest floats that do not round to infinity. */
static const gk_format formats[] = {[GK_TYPE_F32] = {decode_f32, FLT_MAX, 0.0f, false, false},
                                    [GK_TYPE_F16] = {decode_f16, 0x1.ffdffep15f, HALF_FLOOR, false, false},
                                    [GK_TYPE_BF16] = {decode_bf16, 0x1.fefffep127f, 0.0f, false, false},
                                    [GK_TYPE_F8_E4M3] = {decode_e4m3, GK_E4M3_MAX, E4M3_FLOOR, false, false},
                                    GK_BLOCK_FORMATS(ROW)};

const gk_format *gk_format_of(gk_type type)
{
    return type < sizeof formats / sizeof *formats && formats[type].decode ? &formats[type] : NULL;
}

#define NEEDS_IMPORTANCE(type)                                                                                         \
    (((type) >= GK_TYPE_IQ2_XXS && (type) <= GK_TYPE_IQ1_S) || (type) == GK_TYPE_IQ2_S || (type) == GK_TYPE_IQ1_M)
#define INFO(TYPE, name, n_weights, limit, uses_importance, takes_feedback)                                            \
    [GK_TYPE_##TYPE] = {limit, BLOCK_FLOOR(GK_TYPE_##TYPE), uses_importance, NEEDS_IMPORTANCE(GK_TYPE_##TYPE),         \
                        takes_feedback},

static const gk_type_info infos[] = {[GK_TYPE_F32] = {.limit = FLT_MAX},
                                     [GK_TYPE_F16] = {.limit = 0x1.ffdffep15f, .floor = HALF_FLOOR},
                                     [GK_TYPE_BF16] = {.limit = 0x1.fefffep127f},
                                     [GK_TYPE_F8_E4M3] = {.limit = GK_E4M3_MAX, .floor = E4M3_FLOOR},
                                     GK_BLOCK_FORMATS(INFO)};

const gk_type_info *gk_type_describe(gk_type type)
{
    return gk_format_of(type) ? &infos[type] : NULL;
}
