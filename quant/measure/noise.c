/* Rounding changes each output by a fixed, random sum of the inputs, in proportion to the size of that output's row of
 * weights. Here the sum has few terms, so that it costs little. Error feedback cancels what the inputs' mean, their few
 * huge columns and a chunk's first token would add, so those are left out. */
#include "quant/measure/noise.h"

#include "libgguf/base/error.h"
#include "quant/importance/imatrix.h"
#include "quant/kernels/decode.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

enum {
    N_TERMS = 4,
};

/* The first four have a value for each column. */
typedef struct statistics {
    float *means, *gains, *importance, *scratch;
    double variance; /* of a column, once it is multiplied by its gain */
    float *sizes;    /* for each row of each matrix, the root of its weights' mean square */
} statistics;

static void describe_inputs(const gk_product *product, statistics *s)
{
    const size_t n = product->length;
    size_t count = 0;
    for (size_t row = 0; row < product->n_rows; row++) {
        if (product->tokens[row] == 0)
            continue;
        count++;
        for (size_t i = 0; i < n; i++) {
            s->means[i] += product->rows[row][i];
            s->importance[i] += product->rows[row][i] * product->rows[row][i];
        }
    }
    for (size_t i = 0; i < n && count; i++) {
        s->means[i] /= (float)count;
        s->importance[i] /= (float)count;
    }
    const float cap = gk_importance_cap(s->importance, n, s->scratch);
    for (size_t i = 0; i < n; i++) {
        const float variance = fmaxf(0, s->importance[i] - s->means[i] * s->means[i]);
        s->gains[i] = variance > cap ? sqrtf(cap / variance) : 1;
        s->variance += fminf(variance, cap) / (double)n;
        s->importance[i] = fminf(s->importance[i], cap);
    }
}

/* Sets *scale to the factor that gives the noise its share. */
static gk_status describe_weights(const gk_model *model, const gk_tensor *weight, statistics *s, float *scale,
                                  gk_error *err)
{
    const size_t n = weight->shape[0];
    double signal = 0, noise = 0;
    for (uint64_t row = 0; row < weight->n_weights / n; row++) {
        GK_TRY(gk_decode_weights(model, weight, row * n, n, s->scratch, err));
        double squares = 0;
        for (size_t i = 0; i < n; i++) {
            const double square = (double)s->scratch[i] * s->scratch[i];
            squares += square;
            signal += square * s->importance[i];
        }
        s->sizes[row] = (float)sqrt(squares / (double)n);
        noise += N_TERMS * s->variance * squares / (double)n;
    }
    *scale = noise > 0 ? (float)sqrt(GK_NOISE_SHARE * signal / noise) : 0;
    return GK_OK;
}

static void add_to_row(const gk_product *product, size_t row, const statistics *s, float scale)
{
    for (size_t i = 0; i < product->length; i++)
        s->scratch[i] = scale * s->gains[i] * (product->rows[row][i] - s->means[i]);
    const uint64_t first = (uint64_t)product->matrices[row] * product->width;
    for (uint64_t output = first; output < first + product->width; output++) {
        const XXH128_hash_t hash = XXH3_128bits(&output, sizeof output);
        const uint32_t draws[N_TERMS] = {(uint32_t)hash.low64, (uint32_t)(hash.low64 >> 32), (uint32_t)hash.high64,
                                         (uint32_t)(hash.high64 >> 32)};
        float sum = 0;
        for (size_t term = 0; term < N_TERMS; term++)
            sum += (draws[term] & 1 ? -1.0F : 1.0F) * s->scratch[(uint64_t)draws[term] * product->length >> 32];
        product->outputs[row * product->width + output - first] += s->sizes[output] * sum;
    }
}

gk_status gk_add_noise(const gk_model *model, const gk_tensor *weight, const gk_product *product, gk_error *err)
{
    const size_t n = product->length;
    if (n != weight->shape[0] || product->width != weight->shape[1])
        return GK_OK;
    float *memory = calloc(4 * n + weight->n_weights / n, sizeof *memory);
    if (!memory)
        return gk_fail_memory(err);
    statistics s = {memory, memory + n, memory + 2 * n, memory + 3 * n, .sizes = memory + 4 * n};
    describe_inputs(product, &s);
    float scale = 0;
    const gk_status status = describe_weights(model, weight, &s, &scale, err);
    for (size_t row = 0; row < product->n_rows && status == GK_OK; row++) {
        if (product->tokens[row] > 0 && product->matrices[row] < weight->shape[2])
            add_to_row(product, row, &s, scale);
    }
    free(memory);
    return status;
}
