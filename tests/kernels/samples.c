#include "tests/kernels/samples.h"

#include "quant/formats.h"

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
