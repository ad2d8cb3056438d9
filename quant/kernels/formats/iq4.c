/* Decoders of IQ4_NL and IQ4_XS. */
#include "quant/kernels/formats/decode.h"

static void decode_group(float scale, const uint8_t *bytes, float *weights)
{
    uint8_t codes[32];
    read_planes(codes, 0, bytes, 32, 4, 16);
    for (int i = 0; i < 32; i++)
        weights[i] = scale * (float)(iq4_levels[codes[i]] + IQ4_LOWEST);
}

void gk_decode_iq4_nl(const uint8_t *block, float *weights)
{
    decode_group(read_half(block + Q4_0_D), block + Q4_0_CODES, weights);
}

void gk_decode_iq4_xs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + IQ4_XS_D);
    uint8_t scales[8];
    read_planes(scales, 0, block + IQ4_XS_SCALES, 8, 4, 1);
    read_planes(scales, 4, block + IQ4_XS_SCALES_HIGH, 8, 2, 1);
    for (size_t g = 0; g < 8; g++)
        decode_group(d * (float)(scales[g] - 32), block + IQ4_XS_CODES + 16 * g, weights + 32 * g);
}
