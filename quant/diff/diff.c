/* Pairs the tensors of two models, and holds the results. */
#include "libgguf/base/options.h"
#include "quant/diff/compare.h"

#include <stdlib.h>

struct gk_diff {
    gk_key_diff *keys;
    size_t n_keys;
    gk_tensor_pair *pairs;
    size_t n_pairs;
    gk_weight_error total;
    bool has_total;
};

static bool have_one_shape(const gk_tensor *a, const gk_tensor *b)
{
    const gk_shape first = gk_tensor_shape(a), second = gk_tensor_shape(b);
    return memcmp(first.lengths, second.lengths, sizeof first.lengths) == 0;
}

static void pair_tensors(gk_diff *diff, const gk_model *a, const gk_model *b)
{
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(a, i)); i++) {
        const gk_tensor *other = gk_model_find_tensor(b, tensor->name);
        uint32_t changes = GK_DIFF_REMOVED;
        if (other)
            changes =
                (tensor->type == other->type ? 0 : GK_DIFF_TYPE) | (have_one_shape(tensor, other) ? 0 : GK_DIFF_SHAPE);
        diff->pairs[diff->n_pairs++].diff = (gk_tensor_diff){.a = tensor, .b = other, .changes = changes};
    }
    for (size_t i = 0; (tensor = gk_model_tensor(b, i)); i++)
        if (!gk_model_find_tensor(a, tensor->name))
            diff->pairs[diff->n_pairs++].diff = (gk_tensor_diff){.b = tensor, .changes = GK_DIFF_ADDED};
}

static gk_status compare(gk_diff *diff, const gk_model *a, const gk_model *b, const gk_diff_options *given,
                         gk_error *err)
{
    gk_diff_options options;
    GK_TRY(gk_copy_options(&options, sizeof options, given, err));
    diff->keys = calloc(gk_model_key_count(a) + gk_model_key_count(b) + 1, sizeof *diff->keys);
    diff->pairs = calloc(gk_model_tensor_count(a) + gk_model_tensor_count(b) + 1, sizeof *diff->pairs);
    if (!diff->keys || !diff->pairs)
        return gk_fail_memory(err);
    GK_TRY(gk_diff_keys(a, b, diff->keys, &diff->n_keys, err));
    pair_tensors(diff, a, b);
    if (!options.headers_only)
        GK_TRY(gk_diff_weights(a, b, diff->pairs, diff->n_pairs, options.threads, err));

    gk_sums total = {0};
    for (size_t i = 0; i < diff->n_pairs; i++) {
        gk_sums_add(&total, &diff->pairs[i].sums);
        diff->has_total |= diff->pairs[i].diff.error != NULL;
    }
    diff->total = gk_sums_error(&total);
    return GK_OK;
}

gk_status gk_diff_models(const gk_model *a, const gk_model *b, const gk_diff_options *options, gk_diff **out,
                         gk_error *err)
{
    gk_diff *diff = calloc(1, sizeof *diff);
    const gk_status status = diff ? compare(diff, a, b, options, err) : gk_fail_memory(err);
    if (status != GK_OK)
        gk_diff_free(diff);
    *out = status == GK_OK ? diff : NULL;
    return status;
}

void gk_diff_free(gk_diff *diff)
{
    if (!diff)
        return;
    free(diff->keys);
    free(diff->pairs);
    free(diff);
}

const gk_key_diff *gk_diff_key(const gk_diff *diff, size_t index)
{
    return index < diff->n_keys ? &diff->keys[index] : NULL;
}

const gk_tensor_diff *gk_diff_tensor(const gk_diff *diff, size_t index)
{
    return index < diff->n_pairs ? &diff->pairs[index].diff : NULL;
}

const gk_weight_error *gk_diff_total(const gk_diff *diff)
{
    return diff->has_total ? &diff->total : NULL;
}
