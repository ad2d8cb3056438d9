#include "quant/convert/chain.h"

#include <math.h>
#include <string.h>

/* The start of every chain, which has no step. A tensor without a type gives the values as they are stored. */
static gk_status read_part(const gk_chain *chain, uint64_t first, size_t *n, char *out, gk_error *err)
{
    const gk_transform *t = chain->transform;
    if (t->values) {
        memcpy(out, t->values + first, *n * sizeof(float));
        return GK_OK;
    }
    size_t index = t->is_joined ? 0 : first / t->part_length;
    uint64_t within = first % t->part_length;
    while (within >= gk_part_length(t, index))
        within -= gk_part_length(t, index++);
    const gk_transform_part *part = &t->parts[index];
    *n = gk_min(*n, gk_part_length(t, index) - within);
    if (t->tensor.type == GK_NO_TYPE)
        return gk_store_read(chain->store, part->stored, within, *n, out, err);
    GK_TRY(part->stored->codec->read(chain->store, part->stored, part->first + within, *n, t->tensor.type, out, err));
    if (!t->times)
        return GK_OK;
    float factor;
    GK_TRY(t->times->codec->read(chain->store, t->times, first, 1, GK_TYPE_F32, (char *)&factor, err));
    *(gk_unaligned_float *)out *= factor;
    return GK_OK;
}

/* Adds or scales. Scaling adds 0 first, so a negative zero becomes a positive one. */
static gk_status read_changed(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n,
                              char *out, gk_error *err)
{
    const float shift = step->kind == GK_STEP_ADD ? (float)step->number : 0;
    const float factor = step->kind == GK_STEP_SCALE ? (float)step->number : 1;
    GK_TRY(gk_chain_read(input, first, *n, out, err));
    gk_unaligned_float *values = (gk_unaligned_float *)out;
    for (size_t i = 0, count = *n; i < count; i++)
        values[i] = (values[i] + shift) * factor;
    return GK_OK;
}

static gk_status read_band(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n, char *out,
                           gk_error *err)
{
    const uint64_t length = step->shape.row_length * step->shape.n_rows;
    const gk_band *band = input->transform->bands;
    const gk_band *last = band + GK_MAX_BANDS - 1;
    uint64_t end = band->n_rows * step->shape.row_length;
    while (band < last && end <= first % length)
        end += (++band)->n_rows * step->shape.row_length;
    *n = gk_min(*n, (band < last ? gk_min(end, length) : length) - first % length);
    return read_changed(input, &(gk_transform_step){.kind = GK_STEP_SCALE, .number = band->factor}, first, n, out, err);
}

static gk_status read_product(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n,
                              char *out, gk_error *err)
{
    const uint64_t length = step->shape.row_length * step->shape.n_rows;
    const uint64_t start = first + first / length * length;
    float factors[1024];
    *n = gk_min(gk_min(*n, GK_COUNT_OF(factors)), length - first % length);
    GK_TRY(gk_chain_read(input, start, *n, out, err));
    GK_TRY(gk_chain_read(input, start + length, *n, (char *)factors, err));
    for (size_t i = 0; i < *n; i++)
        ((gk_unaligned_float *)out)[i] *= factors[i];
    return GK_OK;
}

/* Working in doubles gives the same floats with every C library. */
static gk_status read_exponential(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n,
                                  char *out, gk_error *err)
{
    GK_TRY(gk_chain_read(input, first, *n, out, err));
    gk_unaligned_float *values = (gk_unaligned_float *)out;
    for (size_t i = 0; i < *n; i++) {
        const double x = values[i];
        values[i] = (float)(step->kind == GK_STEP_SOFTPLUS ? fmax(x, 0) + log1p(exp(-fabs(x))) : -exp(x));
    }
    return GK_OK;
}

static gk_status read_cache_scale(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n,
                                  char *out, gk_error *err)
{
    (void)step;
    *n = 1;
    GK_TRY(gk_chain_read(input, first, *n, out, err));
    const float scale = *(gk_unaligned_float *)out;
    if (isnormal(scale))
        return GK_OK;
    gk_fail(err, GK_ERR_FORMAT, "it is %g, and llama.cpp divides what it caches by it" GK_SKIP_HINT, (double)scale);
    return gk_store_blame(input->store, input->transform->parts[0].stored, GK_ERR_FORMAT, err);
}

static gk_step_reader *const readers[] = {
    [GK_STEP_SELECT_ROWS] = gk_read_selected, [GK_STEP_SELECT_COLUMNS] = gk_read_selected,
    [GK_STEP_TRANSPOSE] = gk_read_transposed, [GK_STEP_ADD] = read_changed,
    [GK_STEP_SCALE] = read_changed,           [GK_STEP_SCALE_ROWS] = read_band,
    [GK_STEP_MULTIPLY_HALVES] = read_product, [GK_STEP_NEGATED_EXP] = read_exponential,
    [GK_STEP_SOFTPLUS] = read_exponential,    [GK_STEP_CHECK_CACHE_SCALE] = read_cache_scale,
};

gk_status gk_chain_read(const gk_chain *chain, uint64_t first, size_t n, char *out, gk_error *err)
{
    gk_chain input = *chain;
    const gk_transform_step *last = chain->n_steps ? &chain->transform->steps[--input.n_steps] : NULL;
    for (size_t done = 0, count; done < n; done += count) {
        char *rest = out + done * chain->value_bytes;
        count = n - done;
        GK_TRY(last ? readers[last->kind](&input, last, first + done, &count, rest, err)
                    : read_part(chain, first + done, &count, rest, err));
    }
    return GK_OK;
}
