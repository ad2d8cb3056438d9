/* Reads PEFT's names for an adapter's tensors. */
#include "libgguf/import/adapter/adapter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define WRAPPED ".base_layer"

/* How the names of A and B end. "default" is the name of the adapter, which a state dictionary keeps. */
static const struct {
    const char *a, *b;
    bool is_embedding;
} endings[] = {
    {".lora_A.weight", ".lora_B.weight", false},
    {".lora_A.default.weight", ".lora_B.default.weight", false},
    {".lora_embedding_A", ".lora_embedding_B", true},
    {".lora_embedding_A.default", ".lora_embedding_B.default", true},
};

/* Returns how often it removed `part`. */
static size_t remove_all(char *name, const char *part)
{
    size_t count = 0;
    for (char *at; (at = strstr(name, part)); count++)
        memmove(at, at + strlen(part), strlen(at + strlen(part)) + 1);
    return count;
}

/* Writes the name that the base has for a module or a tensor, and returns how many of PEFT's layers wrapped that. */
static size_t unwrap(const char *stored, size_t cut, char name[GK_NAME_BYTES])
{
    gk_skip_prefix(&stored, "base_model.model.");
    snprintf(name, GK_NAME_BYTES, "%.*s", (int)(strlen(stored) - gk_min(cut, strlen(stored))), stored);
    return remove_all(name, WRAPPED);
}

bool gk_adapter_replaced_name(const gk_adapter *adapter, const gk_stored *stored, char name[GK_NAME_BYTES])
{
    const json_t *biases = gk_config_get(&adapter->settings, "bias");
    const bool is_wrapped = unwrap(stored->name, 0, name) > 0;
    remove_all(name, ".modules_to_save.default");
    return !is_wrapped || (gk_ends_with(name, "bias") && biases && !gk_json_is(biases, "none"));
}

static bool is_target_parameter(const gk_adapter *adapter, const char *name)
{
    const json_t *list = gk_config_get(&adapter->settings, "target_parameters");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *end = json_string_value(json_array_get(list, i));
        if (end && gk_ends_with(name, end) &&
            (strlen(name) == strlen(end) || name[strlen(name) - strlen(end) - 1] == '.'))
            return true;
    }
    return false;
}

/* PEFT may adapt a module's parameters and not the module. It wraps the module once for each, in the order that the
 * module has them, so the last is outermost. This appends the one at a depth, and returns false if there is none. */
static bool name_parameter(const gk_adapter *adapter, char name[GK_NAME_BYTES], size_t depth)
{
    const size_t length = strlen(name);
    const char *const *stacks = GK_KEYS("down_proj", "gate_up_proj", "up_proj");
    const char *const *plain = GK_KEYS("weight");
    for (const char *const *each = gk_ends_with(name, "experts") ? stacks : plain; *each; each++) {
        snprintf(name + length, GK_NAME_BYTES - length, ".%s", *each);
        if (is_target_parameter(adapter, name) && depth-- == 0)
            return true;
    }
    name[length] = '\0';
    return false;
}

static gk_status add_pair(gk_import *job, gk_stored *a, size_t ending, gk_error *err)
{
    char name[GK_NAME_BYTES + 32];
    const size_t cut = strlen(endings[ending].a);
    snprintf(name, sizeof name, "%.*s%s", (int)gk_min(strlen(a->name) - cut, GK_NAME_BYTES), a->name,
             endings[ending].b);
    gk_stored *b = gk_store_find(&job->store, name);
    if (!b || b->is_skipped)
        return gk_fail(err, GK_ERR_FORMAT, "its other half, '%s', is missing", name);
    if (a->codec != &gk_codec_floats || b->codec != &gk_codec_floats || a->n_dims != 2 || b->n_dims != 2 ||
        a->n_bytes == 0 || b->n_bytes == 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "it and its other half must be matrices of F32, F16 or BF16");
    a->is_scales = b->is_scales = true;

    gk_adapter *adapter = job->adapter;
    gk_lora_pair *pair = &adapter->pairs[adapter->n_pairs++];
    *pair = (gk_lora_pair){.matrix = *a, .a = a, .b = b, .is_embedding = endings[ending].is_embedding};
    const bool is_parameter = name_parameter(adapter, name, unwrap(a->name, cut, name));
    pair->matrix.name = gk_aprintf("%s%s", name, is_parameter ? "" : ".weight");
    pair->matrix.is_scales = false;
    pair->matrix.shape[pair->is_embedding] = a->shape[0];
    pair->matrix.shape[!pair->is_embedding] = b->shape[1];
    if (!pair->matrix.name)
        return gk_fail_memory(err);
    GK_TRY(gk_adapter_module(adapter, name, &pair->rank, &pair->scale, err));
    pair->n_experts = is_parameter ? gk_max(a->shape[1] / pair->rank, 1) : 1;
    if (a->shape[1] != pair->rank * pair->n_experts || b->shape[0] != a->shape[1])
        return gk_fail(err, GK_ERR_FORMAT,
                       "its rank is %" PRIu64 " and that of its other half %" PRIu64 ", but " GK_ADAPTER_FILE
                       " gives %" PRIu64,
                       a->shape[1], b->shape[0], pair->rank);
    return GK_OK;
}

gk_status gk_adapter_find_pairs(gk_import *job, gk_error *err)
{
    const gk_store *store = &job->store;
    if (!(job->adapter->pairs = calloc(store->n_tensors, sizeof *job->adapter->pairs)))
        return gk_fail_memory(err);
    for (gk_stored *a = store->tensors; a < store->tensors + store->n_tensors; a++) {
        for (size_t i = 0; !a->is_skipped && i < GK_COUNT_OF(endings); i++) {
            if (gk_ends_with(a->name, endings[i].a))
                GK_TRY(gk_store_blame(store, a, add_pair(job, a, i, err), err));
        }
    }
    for (gk_stored *other = store->tensors; other < store->tensors + store->n_tensors; other++) {
        if (other->is_skipped || other->is_scales || !strstr(other->name, ".lora_"))
            continue;
        gk_fail(err, GK_ERR_UNSUPPORTED, "it is not half of a pair of A and B");
        return gk_store_blame(store, other, GK_ERR_UNSUPPORTED, err);
    }
    return GK_OK;
}
