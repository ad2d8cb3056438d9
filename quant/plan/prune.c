#include "quant/plan/prune.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* These keys count the first or the last layers. */
static const struct {
    const char *suffix;
    bool from_end;
} layer_counts[] = {{"block_count", false}, {"leading_dense_block_count", false}, {"nextn_predict_layers", true}};

static int64_t count_of(const gk_model *model, const char *suffix)
{
    return (int64_t)gk_min(gk_value_uint_or(gk_model_arch_value(model, suffix), 0), INT32_MAX);
}

static int64_t dropped_before(const gk_pruning *pruning, int64_t layer)
{
    int64_t count = 0;
    for (size_t i = 0; i < pruning->count; i++)
        count += pruning->layers[i] < layer;
    return count;
}

bool gk_pruning_drops(const gk_pruning *pruning, int64_t layer)
{
    return dropped_before(pruning, layer + 1) > dropped_before(pruning, layer);
}

/* ---- The request ---- */

static bool has_layer(const gk_model *model, int64_t layer)
{
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        if (gk_layer_of(gk_model_tensor(model, i)->name) == layer)
            return true;
    }
    return false;
}

static gk_status check_rest(const gk_pruning *pruning, const gk_model *model, gk_error *err)
{
    const char *path = gk_model_shard_path(model, 0);
    const int64_t n_layers = count_of(model, "block_count");
    if (n_layers > 0 && dropped_before(pruning, n_layers) == n_layers)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: `prune_layers` leaves none of its layers", path);
    return GK_OK;
}

gk_status gk_pruning_parse(gk_pruning *pruning, const char *text, const gk_model *model, bool lenient,
                           gk_warnings *warnings, gk_error *err)
{
    pruning->layers = calloc(strlen(text) + 1, sizeof *pruning->layers);
    if (!pruning->layers)
        return gk_fail_memory(err);
    for (const char *next = text;;) {
        char *end;
        const long long layer = strtoll(next, &end, 10);
        if (end == next || (*end && *end != ',') || layer < 0 || layer > INT32_MAX)
            return gk_fail(err, GK_ERR_ARGUMENT, "`prune_layers` '%s': expected layer numbers, as in 20,21,22", text);
        if (!has_layer(model, layer))
            GK_TRY(gk_warn_or_fail(lenient, warnings, err, "%s: `prune_layers`: it has no layer %lld",
                                   gk_model_shard_path(model, 0), layer));
        else if (!gk_pruning_drops(pruning, layer))
            pruning->layers[pruning->count++] = layer;
        if (!*end)
            return check_rest(pruning, model, err);
        next = end + 1;
    }
}

/* ---- Its effects ---- */

char *gk_pruning_rename(const gk_pruning *pruning, const char *name)
{
    const int64_t layer = gk_layer_of(name);
    const int64_t shift = dropped_before(pruning, layer);
    char *renamed = strdup(name);
    if (renamed && shift > 0) { /* the number gets no longer */
        char *rest;
        const long long number = strtoll(name + strlen("blk."), &rest, 10);
        snprintf(renamed, strlen(name) + 1, "blk.%lld%s", number - shift, rest);
    }
    return renamed;
}

static gk_status shorten(const gk_pruning *pruning, gk_key key, gk_array array, gk_writer *writer, gk_error *err)
{
    gk_buffer shorter = {0};
    gk_put_u32(&shorter, array.type);
    gk_put_u64(&shorter, array.count - (size_t)dropped_before(pruning, (int64_t)array.count));
    gk_value item;
    for (int64_t layer = 0; gk_array_next(&array, &item); layer++) {
        if (!gk_pruning_drops(pruning, layer))
            gk_put_bytes(&shorter, item.bytes, item.n_bytes);
    }
    key.value.bytes = shorter.bytes;
    key.value.n_bytes = shorter.size;
    const gk_status status = shorter.status == GK_OK ? gk_writer_copy_key(writer, &key, err) : gk_fail_memory(err);
    free(shorter.bytes);
    return status;
}

/* What follows "ARCHITECTURE." in a key's name, or NULL. */
static const char *suffix_of(const gk_key *key, gk_string architecture)
{
    const size_t length = architecture.length;
    const bool is_ours =
        key->name_length > length && memcmp(key->name, architecture.data, length) == 0 && key->name[length] == '.';
    return is_ours ? key->name + length + 1 : NULL;
}

/* These arrays are not per layer, even if their length happens to equal the number of layers. */
static bool is_other_array(const char *suffix)
{
    return strcmp(suffix, "rope.dimension_sections") == 0 || strcmp(suffix, "classifier.output_labels") == 0;
}

static gk_status lower_count(const gk_pruning *pruning, const gk_model *model, const char *key, const char *suffix,
                             gk_writer *writer, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(layer_counts); i++) {
        const int64_t count = count_of(model, layer_counts[i].suffix);
        const int64_t first = layer_counts[i].from_end ? count_of(model, "block_count") - count : 0;
        const int64_t n_dropped = dropped_before(pruning, first + count) - dropped_before(pruning, first);
        if (n_dropped > 0 && strcmp(suffix, layer_counts[i].suffix) == 0)
            return gk_writer_set_u32(writer, key, (uint32_t)(count - n_dropped), err);
    }
    return GK_OK;
}

gk_status gk_pruning_edit_keys(const gk_pruning *pruning, const gk_model *model, gk_writer *writer, gk_error *err)
{
    const int64_t n_layers = count_of(model, "block_count");
    gk_string architecture;
    if (pruning->count == 0 || !gk_value_string(gk_model_find_value(model, GK_KEY_ARCHITECTURE), &architecture))
        return GK_OK;
    for (size_t i = 0; i < gk_model_key_count(model); i++) {
        const gk_key *key = gk_model_key(model, i);
        const char *suffix = suffix_of(key, architecture);
        gk_array array;
        if (suffix && !gk_value_array(&key->value, &array))
            GK_TRY(lower_count(pruning, model, key->name, suffix, writer, err));
        else if (suffix && array.count == (size_t)n_layers && !is_other_array(suffix))
            GK_TRY(shorten(pruning, *key, array, writer, err));
    }
    return GK_OK;
}
