#include "tools/commands/inspect/summary.h"

#include "libgguf/base/checked.h"

#include <stdlib.h>

const inspect_hyperparameter inspect_hyperparameters[] = {
    {"Layers", "block_count"},
    {"Width", "embedding_length"},
    {"Feed-forward", "feed_forward_length"},
    {"Heads", "attention.head_count"},
    {"KV heads", "attention.head_count_kv"},
    {"Experts", "expert_count"},
    {"Experts used", "expert_used_count"},
    {"Context", "context_length"},
    {0},
};

double inspect_bits_per_weight(const inspect_total *total)
{
    return total->n_weights ? 8 * (double)total->n_bytes / (double)total->n_weights : 0;
}

void inspect_add(inspect_total *total, const inspect_total *part)
{
    total->n_tensors += part->n_tensors;
    total->n_bytes += part->n_bytes;
    /* The file's size does not bound the weights of an unknown type. */
    total->n_weights = gk_min(total->n_weights + part->n_weights, INT64_MAX);
}

static int by_type(const void *a, const void *b)
{
    const inspect_total *x = a;
    const inspect_total *y = b;
    return (x->type > y->type) - (x->type < y->type);
}

static int by_falling_size(const void *a, const void *b)
{
    const inspect_total *x = a;
    const inspect_total *y = b;
    return x->n_bytes == y->n_bytes ? by_type(a, b) : x->n_bytes < y->n_bytes ? 1 : -1;
}

bool inspect_summarize(const gk_model *model, inspect_summary *summary)
{
    size_t n_tensors = gk_model_tensor_count(model);
    inspect_total *types = summary->types = calloc(n_tensors + 1, sizeof *types);
    if (!types)
        return false;

    /* A type's id can be any number, so it cannot index an array. Instead each tensor gets a total, and those are
     * sorted and merged by type. */
    for (size_t i = 0; i < n_tensors; i++) {
        types[i] = inspect_total_of(gk_model_tensor(model, i));
        inspect_add(&summary->all, &types[i]);
    }
    qsort(types, n_tensors, sizeof *types, by_type);
    for (size_t i = 0; i < n_tensors; i++) {
        if (i > 0 && types[summary->n_types - 1].type == types[i].type)
            inspect_add(&types[summary->n_types - 1], &types[i]);
        else
            types[summary->n_types++] = types[i];
    }
    qsort(types, summary->n_types, sizeof *types, by_falling_size);

    for (size_t i = 0; i < gk_model_shard_count(model); i++)
        summary->file_bytes += gk_model_shard_size(model, i);
    return true;
}
