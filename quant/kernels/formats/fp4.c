/* Decoders of MXFP4 and NVFP4. */
#include "quant/kernels/formats/decode.h"

static void decode_group(float step, const uint8_t *bytes, float *weights, int count)
{
    uint8_t codes[32];
    read_planes(codes, 0, bytes, count, 4, count / 2);
    for (int i = 0; i < count; i++) {
        const int level = fp4_levels[codes[i] & 7];
        weights[i] = (float)(codes[i] & 8 ? -level : level) * step;
    }
}

void gk_decode_mxfp4(const uint8_t *block, float *weights)
{
    const uint32_t scale = block[MXFP4_SCALE];
    const float step = scale < 2 ? 0x1p-128f * (float)(scale + 1) : gk_float_from_bits((scale - 1) << 23);
    decode_group(step, block + MXFP4_CODES, weights, 32);
}

/* As in ggml, a scale's top bit is ignored, and E4M3's NaN counts as 0 only when that bit is clear. */
static float nvfp4_step(uint32_t scale)
{
    return scale == GK_E4M3_NAN ? 0.0f : 0.5f * GK_E4M3_PER_HALF * gk_float_from_half((scale & 0x7fU) << 7);
}

void gk_decode_nvfp4(const uint8_t *block, float *weights)
{
    for (size_t g = 0; g < 4; g++)
        decode_group(nvfp4_step(block[NVFP4_SCALES + g]), block + NVFP4_CODES + 8 * g, weights + 16 * g, 16);
}
