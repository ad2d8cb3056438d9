/* Decoders of the types made for models trained with two to four levels: TQ1_0, TQ2_0, Q2_0 and Q1_0. */
#include "quant/kernels/formats/decode.h"

static void decode_codes(float d, const uint8_t *codes, float *weights, int count)
{
    for (int i = 0; i < count; i++)
        weights[i] = (float)(codes[i] - 1) * d;
}

void gk_decode_tq1_0(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    for (int p = 0; p < 3; p++) {
        for (int i = 0; i < tq1_0_planes[p].run; i++) {
            unsigned fraction = block[TQ1_0_CODES + tq1_0_planes[p].byte + i];
            for (int digit = 0; digit < tq1_0_planes[p].digits; digit++) {
                fraction = fraction % 256 * 3;
                codes[tq1_0_planes[p].first_weight + digit * tq1_0_planes[p].run + i] = (uint8_t)(fraction / 256);
            }
        }
    }
    decode_codes(read_half(block + TQ1_0_D), codes, weights, 256);
}

void gk_decode_tq2_0(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    read_planes(codes, 0, block + TQ2_0_CODES, 256, 2, 32);
    decode_codes(read_half(block + TQ2_0_D), codes, weights, 256);
}

void gk_decode_q2_0(const uint8_t *block, float *weights)
{
    uint8_t codes[64];
    read_planes(codes, 0, block + Q2_0_CODES, 64, 2, 1);
    decode_codes(read_half(block + Q2_0_D), codes, weights, 64);
}

void gk_decode_q1_0(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q1_0_D);
    for (int i = 0; i < 128; i++)
        weights[i] = block[Q1_0_CODES + i / 8] >> i % 8 & 1 ? d : -d;
}
