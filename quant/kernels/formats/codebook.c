/* Decoders of the IQ1, IQ2 and IQ3 types. */
#include "quant/kernels/formats/codebook_points.h"
#include "quant/kernels/formats/decode.h"

static uint32_t read_bits(const uint8_t *bytes, size_t first_bit, int n_bits)
{
    uint32_t bits = 0;
    for (size_t i = first_bit / 8; i * 8 < first_bit + n_bits; i++)
        bits |= (uint32_t)bytes[i] << 8 * (i - first_bit / 8);
    return bits >> first_bit % 8 & ((1U << n_bits) - 1U);
}

static uint32_t with_even_parity(uint32_t seven_signs)
{
    return seven_signs | (uint32_t)__builtin_parity(seven_signs) << 7;
}

/* Every product here is exact, so their order does not matter. */
static void decode_point(const codebook_levels *levels, uint32_t point, float d, uint32_t scale, float shift,
                         uint32_t signs, float *weights)
{
    const float step = d * levels->unit * (float)(2 * scale + 1);
    for (int i = 0; i < levels->point_weights; i++) {
        const uint32_t level = point >> i * levels->level_bits & ((1U << levels->level_bits) - 1U);
        const float size = step * (levels->lowest + (float)levels->above_lowest[level] + shift);
        weights[i] = signs >> i & 1U ? -size : size;
    }
}

void gk_decode_iq2_xxs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint8_t *group = block + IQ2_XXS_GROUPS + p / 4 * 8;
        const uint32_t signs = with_even_parity(read_bits(group + 4, p % 4 * 7, 7));
        decode_point(&iq2_levels, iq2_xxs_points[group[p % 4]], d, group[7] >> 4, 0.0f, signs, weights + 8 * p);
    }
}

void gk_decode_iq2_xs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t both = read_bits(block + IQ2_XS_POINTS, 16 * p, 16);
        const uint32_t scale = read_bits(block + IQ2_XS_SCALES, p / 2 * 4, 4);
        decode_point(&iq2_levels, iq2_xs_points[both & 511], d, scale, 0.0f, with_even_parity(both >> 9),
                     weights + 8 * p);
    }
}

void gk_decode_iq2_s(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t index = block[IQ2_S_INDEX + p] | read_bits(block + IQ2_S_HIGH, 2 * p, 2) << 8;
        const uint32_t scale = read_bits(block + IQ2_S_SCALES, p / 2 * 4, 4);
        decode_point(&iq2_levels, iq2_s_points[index], d, scale, 0.0f, block[IQ2_S_SIGNS + p], weights + 8 * p);
    }
}

void gk_decode_iq3_xxs(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 64; p++) {
        const uint8_t *word = block + IQ3_XXS_SIGNS + p / 8 * 4;
        const uint32_t signs = with_even_parity(read_bits(word, p / 2 % 4 * 7, 7)) >> p % 2 * 4;
        const uint32_t point = iq3_xxs_points[block[IQ3_XXS_INDEX + p]];
        decode_point(&iq3_xxs_levels, point, d, word[3] >> 4, 0.0f, signs, weights + 4 * p);
    }
}

void gk_decode_iq3_s(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 64; p++) {
        const uint32_t index = block[IQ3_S_INDEX + p] | read_bits(block + IQ3_S_HIGH, p, 1) << 8;
        const uint32_t scale = read_bits(block + IQ3_S_SCALES, p / 8 * 4, 4);
        const uint32_t signs = read_bits(block + IQ3_S_SIGNS, 4 * p, 4);
        decode_point(&iq3_s_levels, iq3_s_points[index], d, scale, 0.0f, signs, weights + 4 * p);
    }
}

void gk_decode_iq1_s(const uint8_t *block, float *weights)
{
    const float d = read_half(block + CODEBOOK_D);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t group = read_bits(block + IQ1_S_GROUPS, p / 4 * 16, 16);
        const uint32_t index = block[IQ1_S_INDEX + p] | (group >> p % 4 * 3 & 7U) << 8;
        const float shift = group >> 15 ? -IQ1_SHIFT : IQ1_SHIFT;
        decode_point(&iq1_levels, iq1_points[index], d, group >> 12 & 7U, shift, 0, weights + 8 * p);
    }
}

void gk_decode_iq1_m(const uint8_t *block, float *weights)
{
    uint32_t half = 0;
    for (size_t i = 0; i < 4; i++)
        half |= read_bits(block + IQ1_M_SCALES, 16 * i + 12, 4) << 4 * i;
    const float d = gk_float_from_half(half);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t high = read_bits(block + IQ1_M_HIGH, 4 * p, 4);
        const uint32_t scale = read_bits(block + IQ1_M_SCALES, p / 8 * 16 + p / 2 % 4 * 3, 3);
        const uint32_t index = block[IQ1_M_INDEX + p] | (high & 7U) << 8;
        decode_point(&iq1_levels, iq1_points[index], d, scale, high >> 3 ? -IQ1_SHIFT : IQ1_SHIFT, 0, weights + 8 * p);
    }
}
