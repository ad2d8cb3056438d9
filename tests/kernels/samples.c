#include "tests/kernels/samples.h"

#include "quant/kernels/formats.h"
#include "quant/kernels/formats/half.h"
#include "quant/kernels/search/levels.h"

#include <float.h>
#include <math.h>
#include <string.h>

size_t encodable_types(gk_type out[64])
{
    size_t count = 0;
    for (gk_type type = 0; type < 64; type++) {
        if (gk_format_of(type))
            out[count++] = type;
    }
    return count;
}

bool has_codebook(gk_type type)
{
    return strncmp(gk_type_name(type), "IQ", 2) == 0 && gk_type_name(type)[2] < '4';
}

/* The high half of Knuth's 64-bit linear congruential generator. */
uint32_t random_word(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 32);
}

static float uniform(uint64_t *seed)
{
    return ((float)(random_word(seed) >> 9) + 0.5f) * 0x1p-23f;
}

static float normal(uint64_t *seed)
{
    const float radius = sqrtf(-2.0f * logf(uniform(seed)));
    return radius * cosf(6.2831853f * uniform(seed));
}

void fill_weights(uint64_t *seed, float *weights, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float product = 1.0f; /* Student's t with 8 degrees of freedom */
        for (int k = 0; k < 4; k++)
            product *= uniform(seed);
        weights[i] = 0.02f * normal(seed) / sqrtf(-0.25f * logf(product));
    }
}

void fill_importance(uint64_t *seed, float *importance, size_t count)
{
    for (size_t i = 0; i < count; i++)
        importance[i] = expf(normal(seed));
}

static float awkward_value(uint64_t *seed, uint32_t kind, size_t at)
{
    switch (kind % 9) {
    case 0:
        return kind & 16 ? -0.0f : 0.0f;
    case 1:
        return 1.0f;
    case 2:
        return uniform(seed);
    case 3:
        return 1.0f + 0.001f * normal(seed);
    case 4: /* exact ties, under Q8_0's step too */
        return at % 32 == 0 ? 127.0f : 0.5f * (float)(random_word(seed) % 509) - 127.0f;
    case 5:
        return random_word(seed) % 16 == 0 ? 1.0f : 0.0f;
    case 6:
        return normal(seed) * (random_word(seed) % 32 == 0 ? 1.0f : 1e-3f);
    case 7:
        return random_word(seed) & 256 ? 1.0f : -1.0f;
    default:
        return normal(seed);
    }
}

/* A power of two: mostly ordinary, and otherwise anything that a float holds. */
static float awkward_magnitude(uint64_t *seed)
{
    const uint32_t pick = random_word(seed) >> 8;
    return ldexpf(1.0f, pick % 4 == 0 ? (int)(pick / 4 % 277) - 149 : (int)(pick / 4 % 40) - 26);
}

void fill_awkward_weights(uint64_t *seed, float *weights, size_t count, float largest)
{
    for (size_t at = 0; at < count;) {
        const size_t run = (size_t)16 << (random_word(seed) >> 8) % 5;
        const uint32_t kind = random_word(seed) >> 8;
        const float size = awkward_magnitude(seed) * (kind & 32 ? -1.0f : 1.0f);
        for (const size_t end = at + run; at < end && at < count; at++)
            weights[at] = fmaxf(-largest, fminf(largest, size * awkward_value(seed, kind, at)));
    }
}

void fill_awkward_importance(uint64_t *seed, float *importance, size_t count)
{
    fill_awkward_weights(seed, importance, count, FLT_MAX);
    for (size_t i = 0; i < count; i++)
        importance[i] = fabsf(importance[i]);
}

static int below(uint64_t *seed, int limit)
{
    return (int)(random_word(seed) >> 8) % limit;
}

static float random_sign(uint64_t *seed)
{
    return below(seed, 2) ? -1.0f : 1.0f;
}

void fill_with_one_magnitude(uint64_t *seed, gk_type type, float *block)
{
    const float digits = type == GK_TYPE_MXFP4   ? (float)(128 + 64 * below(seed, 2))
                         : type == GK_TYPE_NVFP4 ? (float)(128 + 16 * below(seed, 8))
                                                 : (float)(128 + below(seed, 128));
    const float value =
        random_sign(seed) * ldexpf(digits, type == GK_TYPE_NVFP4 ? below(seed, 12) - 13 : below(seed, 26) - 20);
    /* IQ1 has few patterns of signs, and IQ4's levels are not symmetric. Others need an even number of negatives. */
    const bool signs_vary = below(seed, 2) && !strstr(gk_type_name(type), "IQ1") && !strstr(gk_type_name(type), "IQ4");
    for (size_t first = 0; first < gk_type_block_weights(type); first += 8) {
        float product = 1.0f;
        for (size_t i = 0; i < 8; i++) {
            const float sign = !signs_vary ? 1.0f : i < 7 ? random_sign(seed) : product;
            product *= sign;
            block[first + i] = sign * value;
        }
    }
}

/* Returns how many levels a type has, and lists them in rising order. */
static int list_levels(gk_type type, float levels[32])
{
    const bool is_fp4 = type == GK_TYPE_MXFP4 || type == GK_TYPE_NVFP4;
    const int count = type == GK_TYPE_Q5_0 || type == GK_TYPE_Q5_1     ? 32
                      : type == GK_TYPE_TQ1_0 || type == GK_TYPE_TQ2_0 ? 3
                      : type == GK_TYPE_Q2_0                           ? 4
                      : type == GK_TYPE_Q1_0                           ? 2
                                                                       : 16 - is_fp4;
    for (int k = 0; k < count; k++) {
        const int level = type == GK_TYPE_IQ4_NL ? iq4_levels[k] + IQ4_LOWEST
                          : is_fp4               ? (k < 7 ? -fp4_levels[7 - k] : fp4_levels[k - 7])
                          : type == GK_TYPE_Q1_0 ? 2 * k - 1
                          : count <= 4           ? k - 1
                                                 : k - count / 2;
        levels[k] = (float)level;
    }
    return count;
}

static float random_step(uint64_t *seed, gk_type type, bool any_size)
{
    if (type == GK_TYPE_MXFP4)
        return ldexpf(1.0f, any_size ? below(seed, 240) - 120 : below(seed, 20) - 12);
    if (type == GK_TYPE_NVFP4)
        return ldexpf((float)(1 + below(seed, 15)), below(seed, 14) - 10);
    return gk_float_from_half((uint32_t)(any_size ? below(seed, 0x6000) : 0x0c00 + below(seed, 0x4000)));
}

void fill_on_grid(uint64_t *seed, gk_type type, bool any_size, float *block)
{
    float levels[32];
    const int count = list_levels(type, levels);
    const int used = 1 + below(seed, count);
    const int lowest = below(seed, count - used + 1);
    const bool has_offset = type == GK_TYPE_Q4_1 || type == GK_TYPE_Q5_1;
    float step = 0.0f;
    float offset = 0.0f;
    for (size_t i = 0; i < gk_type_block_weights(type); i++) {
        if (i == 0 || (type == GK_TYPE_NVFP4 && i % 16 == 0))
            step = random_step(seed, type, any_size) * (has_offset ? 1.0f : random_sign(seed));
        if (i == 0 && has_offset)
            offset = gk_float_from_half(gk_half_from_float(step * -(float)count * uniform(seed)));
        block[i] = step * (levels[lowest + below(seed, used)] - (has_offset ? levels[0] : 0.0f)) + offset;
    }
}

void fill_four_bit_weights(uint64_t *seed, float *weights, size_t count, size_t run)
{
    for (size_t first = 0; first < count; first += run) {
        const float step = gk_float_from_half(gk_half_from_float(0.002f + 0.008f * uniform(seed)));
        for (size_t i = first; i < first + run; i++)
            weights[i] = step * fmaxf(-7.0f, fminf(7.0f, rintf(2.3f * normal(seed))));
    }
}

double squared_error(gk_type type, const void *blocks, const float *weights, size_t n_rows, size_t row_length,
                     const float *importance)
{
    const size_t block = gk_type_block_weights(type);
    double sum = 0.0;
    for (size_t first = 0; first < n_rows * row_length; first += block) {
        float decoded[256];
        gk_format_of(type)->decode((const uint8_t *)blocks + gk_bytes_of(type, first), decoded, 1);
        for (size_t i = 0; i < block; i++) {
            const double error = (double)weights[first + i] - decoded[i];
            sum += error * error * (importance ? importance[(first + i) % row_length] : 1.0);
        }
    }
    return sum;
}
