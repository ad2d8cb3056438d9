/* Collects the rows of the format files, and compiles their decoders. It uses none of their encoders. */
#define LANE_SCALAR
#include "quant/kernels/formats.h"

#include "libgguf/container/types.h"
#include "quant/kernels/formats/all.h"

#define DEFINE_DECODER(TYPE, name, n_weights)                                                                          \
    void gk_decode_##name(const void *blocks, float *weights, size_t n_blocks)                                         \
    {                                                                                                                  \
        for (size_t i = 0; i < n_blocks; i++)                                                                          \
            decode_##name((const uint8_t *)blocks + i * TYPE##_BYTES, weights + i * (n_weights));                      \
    }
GK_BLOCK_FORMATS(DEFINE_DECODER)

/* The last three have no encoder or decoder, but an audit still checks their floats. */
#define ROW(TYPE, name, n_weights) [GK_TYPE_##TYPE] = &name##_format,
/* clang-format off */
static const gk_format *const formats[GK_TYPE_ID_LIMIT] = {
    GK_FLOAT_FORMATS(ROW)
    GK_BLOCK_FORMATS(ROW)
    [GK_TYPE_F64] = &(const gk_format){.floats = {4, {0x7ff00000}}},
    [GK_TYPE_Q8_1] = &(const gk_format){.floats = TWO_HALVES_AT(0)},
    [GK_TYPE_Q8_K] = &(const gk_format){.floats = {0, {0x7f800000}}},
};
/* clang-format on */

const gk_format *gk_format_of(gk_type type)
{
    return type < GK_TYPE_ID_LIMIT && formats[type] && formats[type]->decode ? formats[type] : NULL;
}

gk_block_floats gk_floats_of(gk_type type)
{
    return type < GK_TYPE_ID_LIMIT && formats[type] ? formats[type]->floats : (gk_block_floats){0};
}

const gk_type_info *gk_type_describe(gk_type type)
{
    return gk_format_of(type) ? &formats[type]->info : NULL;
}
