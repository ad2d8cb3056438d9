/* Decoders of Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0. */
#include "quant/kernels/formats/decode.h"

static void read_codes(uint8_t codes[32], const uint8_t *low, const uint8_t *high)
{
    read_planes(codes, 0, low, 32, 4, 16);
    if (high)
        read_planes(codes, 4, high, 32, 1, 1);
}

static void decode_scaled(float d, int bias, const uint8_t *low, const uint8_t *high, float *weights)
{
    uint8_t codes[32];
    read_codes(codes, low, high);
    for (int i = 0; i < 32; i++)
        weights[i] = (float)(codes[i] - bias) * d;
}

static void decode_affine(float d, float offset, const uint8_t *low, const uint8_t *high, float *weights)
{
    uint8_t codes[32];
    read_codes(codes, low, high);
    for (int i = 0; i < 32; i++)
        weights[i] = (float)codes[i] * d + offset;
}

void gk_decode_q4_0(const uint8_t *block, float *weights)
{
    decode_scaled(read_half(block + Q4_0_D), 8, block + Q4_0_CODES, NULL, weights);
}

void gk_decode_q5_0(const uint8_t *block, float *weights)
{
    decode_scaled(read_half(block + Q5_0_D), 16, block + Q5_0_CODES, block + Q5_0_HIGH, weights);
}

void gk_decode_q4_1(const uint8_t *block, float *weights)
{
    decode_affine(read_half(block + Q4_1_D), read_half(block + Q4_1_OFFSET), block + Q4_1_CODES, NULL, weights);
}

void gk_decode_q5_1(const uint8_t *block, float *weights)
{
    decode_affine(read_half(block + Q5_1_D), read_half(block + Q5_1_OFFSET), block + Q5_1_CODES, block + Q5_1_HIGH,
                  weights);
}

void gk_decode_q8_0(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q8_0_D);
    for (int i = 0; i < 32; i++)
        weights[i] = (float)(int8_t)block[Q8_0_CODES + i] * d;
}
