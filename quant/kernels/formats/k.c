/* Decoders of Q2_K to Q6_K. */
#include "quant/kernels/formats/decode.h"

static void decode_scaled(float scale, int bias, const uint8_t *codes, float *weights)
{
    for (int i = 0; i < 16; i++)
        weights[i] = scale * (float)(codes[i] - bias);
}

static void decode_affine(float scale, float min, const uint8_t *codes, float *weights, int count)
{
    for (int i = 0; i < count; i++)
        weights[i] = scale * (float)codes[i] - min;
}

void gk_decode_q2_k(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q2_K_D);
    const float dmin = read_half(block + Q2_K_DMIN);
    uint8_t codes[256];
    read_planes(codes, 0, block + Q2_K_CODES, 256, 2, 32);
    for (size_t g = 0; g < 16; g++) {
        const int both = block[Q2_K_SCALES + g];
        decode_affine(d * (float)(both & 15), dmin * (float)(both >> 4), codes + 16 * g, weights + 16 * g, 16);
    }
}

void gk_decode_q3_k(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q3_K_D);
    uint8_t codes[256];
    uint8_t scales[16];
    read_planes(codes, 0, block + Q3_K_CODES, 256, 2, 32);
    read_planes(codes, 2, block + Q3_K_HIGH, 256, 1, 32);
    read_planes(scales, 0, block + Q3_K_SCALES, 16, 4, 8);
    read_planes(scales, 4, block + Q3_K_SCALES_HIGH, 16, 2, 4);
    for (size_t g = 0; g < 16; g++)
        decode_scaled(d * (float)(scales[g] - 32), 4, codes + 16 * g, weights + 16 * g);
}

/* Q4_K and Q5_K keep eight 6-bit scales and mins in 12 bytes. The first four of each fill the low six bits of
 * bytes 0 to 7. The last four have their low four bits in bytes 8 to 11, and the rest in the spare bits. */
static void decode_six_bit_groups(const uint8_t *block, const uint8_t codes[256], float *weights)
{
    const float d = read_half(block + Q4_K_D);
    const float dmin = read_half(block + Q4_K_DMIN);
    for (size_t g = 0; g < 8; g++) {
        const uint8_t *bytes = block + Q4_K_SCALES + g % 4;
        const int scale = g < 4 ? bytes[0] & 63 : (bytes[8] & 15) | (bytes[0] >> 6) << 4;
        const int min = g < 4 ? bytes[4] & 63 : bytes[8] >> 4 | (bytes[4] >> 6) << 4;
        decode_affine(d * (float)scale, dmin * (float)min, codes + 32 * g, weights + 32 * g, 32);
    }
}

void gk_decode_q4_k(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    read_planes(codes, 0, block + Q4_K_CODES, 256, 4, 32);
    decode_six_bit_groups(block, codes, weights);
}

void gk_decode_q5_k(const uint8_t *block, float *weights)
{
    uint8_t codes[256];
    read_planes(codes, 0, block + Q5_K_CODES, 256, 4, 32);
    read_planes(codes, 4, block + Q5_K_HIGH, 256, 1, 32);
    decode_six_bit_groups(block, codes, weights);
}

void gk_decode_q6_k(const uint8_t *block, float *weights)
{
    const float d = read_half(block + Q6_K_D);
    uint8_t codes[256];
    read_planes(codes, 0, block + Q6_K_CODES, 256, 4, 64);
    read_planes(codes, 4, block + Q6_K_HIGH, 256, 2, 32);
    for (size_t g = 0; g < 16; g++)
        decode_scaled(d * (float)(int8_t)block[Q6_K_SCALES + g], 32, codes + 16 * g, weights + 16 * g);
}
