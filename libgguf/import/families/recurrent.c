#include "libgguf/import/families/recurrent.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* ---- The kinds of layers ---- */

char gk_layer_kind_named(const json_t *name)
{
    static const struct {
        const char *name;
        char kind;
    } names[] = {
        {"linear_attention", GK_RECURS},
        {"mamba", GK_RECURS},
        {"conv", GK_RECURS},
        {"full_attention", GK_ATTENDS},
        {"attention", GK_ATTENDS},
        {"indexed_attention", GK_ATTENDS},
        {"qwen_sparse_attention", GK_ATTENDS},
        {"deepseek_sparse_attention", GK_ATTENDS},
        {"mlp", GK_FEEDS_FORWARD},
        {"moe", GK_HAS_EXPERTS},
    };
    for (size_t i = 0; i < GK_COUNT_OF(names); i++) {
        if (gk_json_is(name, names[i].name))
            return names[i].kind;
    }
    return 0;
}

/* A model with more layers than GK_MAX_LAYERS is refused once its keys are written. */
gk_layers gk_layers_periodic(const gk_import *job, uint32_t period, uint32_t offset)
{
    gk_layers layers = {.count = (uint32_t)gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS)};
    for (uint32_t i = 0; i < layers.count; i++)
        layers.kinds[i] = period && i % period == offset ? GK_ATTENDS : GK_RECURS;
    return layers;
}

gk_status gk_layers_listed(const gk_import *job, const char *key, uint32_t first, gk_layers *layers, gk_error *err)
{
    const json_t *list = gk_config_get(job->config, key);
    bool is_sound = !list || json_is_array(list);
    if (list)
        *layers = gk_layers_periodic(job, 0, 0);
    for (size_t i = 0; is_sound && i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const uint64_t layer = (uint64_t)json_integer_value(item) - first;
        if ((is_sound = json_is_integer(item) && layer < layers->count))
            layers->kinds[layer] = GK_ATTENDS;
    }
    char cause[80];
    snprintf(cause, sizeof cause, ", and must be a list of layers from %u to %u", first, first + layers->count - 1);
    return is_sound ? GK_OK : gk_config_refuse(key, list, cause, err);
}

gk_status gk_layers_named(const gk_import *job, const char *key, gk_layers *layers, gk_error *err)
{
    const json_t *list = gk_config_get(job->config, key);
    if (list && json_array_size(list) != gk_metadata_count(job, "block_count"))
        return gk_config_refuse(key, list, ", and must have one item for each layer", err);
    for (uint32_t i = 0; list && i < layers->count; i++) {
        layers->kinds[i] = gk_layer_kind_named(json_array_get(list, i));
        if (layers->kinds[i] != GK_RECURS && layers->kinds[i] != GK_ATTENDS)
            return gk_config_refuse(key, json_array_get(list, i),
                                    " for a layer, but each must be recurrent or have full attention", err);
    }
    return GK_OK;
}

gk_status gk_layers_write(gk_import *job, const gk_layers *layers, char kind, const char *suffix, uint32_t count,
                          gk_error *err)
{
    uint32_t counts[GK_MAX_LAYERS];
    for (uint32_t i = 0; i < layers->count; i++)
        counts[i] = layers->kinds[i] == kind ? count : 0;
    return gk_metadata_set(job, suffix, GK_VALUE_ARRAY, &(gk_list){GK_VALUE_I32, layers->count, counts}, err);
}

static gk_status check_kinds(const gk_import *job, const gk_layers *layers, gk_error *err)
{
    const size_t count = layers->count - gk_metadata_count(job, "nextn_predict_layers");
    const bool attends = memchr(layers->kinds, GK_ATTENDS, count) != NULL;
    if (attends && memchr(layers->kinds, GK_RECURS, count))
        return GK_OK;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "it gives no layer %s, and llama.cpp's %s needs both kinds",
                   attends ? "that is recurrent" : "with attention", job->family->info.architecture);
}

gk_status gk_layers_write_kv_heads(gk_import *job, const gk_layers *layers, gk_error *err)
{
    uint32_t count = gk_metadata_count(job, "attention.head_count");
    GK_TRY(check_kinds(job, layers, err));
    GK_TRY(gk_config_count(job->config, "num_key_value_heads", count, &count, err));
    count = gk_metadata_has(job, "attention.kv_lora_rank") ? 1 : count;
    return gk_layers_write(job, layers, GK_ATTENDS, "attention.head_count_kv", count, err);
}

gk_status gk_layers_write_recurrent(gk_import *job, const gk_layers *layers, gk_error *err)
{
    bool recurs[GK_MAX_LAYERS];
    GK_TRY(check_kinds(job, layers, err));
    for (uint32_t i = 0; i < layers->count; i++)
        recurs[i] = layers->kinds[i] == GK_RECURS;
    const gk_list list = {GK_VALUE_BOOL, layers->count, recurs};
    return gk_metadata_set(job, "attention.recurrent_layers", GK_VALUE_ARRAY, &list, err);
}

bool gk_recurrent_needs(const gk_import *job, const char *gguf_name)
{
    (void)job;
    return gk_key_is_among(gguf_name, GK_KEYS("*.ssm_conv1d*", "*.ssm_a", "*_shexp.weight"));
}

/* ---- Mamba ---- */

gk_status gk_mamba_write(gk_import *job, const char *rank, gk_error *err)
{
    const uint32_t width = gk_metadata_count(job, "embedding_length");
    uint32_t count = (width + 15) / 16;
    if (!gk_json_is(gk_config_get(job->config, rank), "auto"))
        GK_TRY(gk_config_count(job->config, rank, count, &count, err));
    GK_TRY(gk_metadata_set_count(job, "ssm.time_step_rank", count, err));
    return gk_metadata_set_count(job, "ssm.inner_size", 2 * width, err);
}

/* Python's infinity is read as 1e308, and transformers 5 writes it as an object. */
static gk_status check_step_limit(const gk_import *job, const char *key, gk_error *err)
{
    const json_t *limits = gk_config_get(job->config, key);
    const json_t *least = json_array_get(limits, 0);
    const json_t *most = json_array_get(limits, 1);
    const bool is_endless = json_number_value(most) > 1e30 || gk_json_is(most, "Infinity") ||
                            gk_json_is(json_object_get(most, "__float__"), "Infinity");
    if (!limits || (json_is_number(least) && json_number_value(least) <= 0 && is_endless))
        return GK_OK;
    return gk_config_refuse(key, limits, ", but llama.cpp does not limit the time step", err);
}

gk_status gk_mamba2_write(gk_import *job, uint64_t inner_size, gk_error *err)
{
    const uint32_t n_heads = gk_metadata_count(job, "ssm.time_step_rank");
    const uint32_t n_groups = gk_metadata_count(job, "ssm.group_count");
    if (inner_size > INT32_MAX || inner_size % n_heads != 0 || n_heads % n_groups != 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "Mamba's %" PRIu64 " inner values cannot be split into %u heads in %u groups", inner_size,
                       n_heads, n_groups);
    GK_TRY(check_step_limit(job, "time_step_limit", err));
    GK_TRY(check_step_limit(job, "mamba_dt_limit", err));
    return gk_metadata_set_count(job, "ssm.inner_size", (uint32_t)inner_size, err);
}

const gk_key_map gk_mamba_keys[] = {
    {.from = "mamba_d_conv", .alias = "conv_kernel", .to = "ssm.conv_kernel"},
    {.from = "mamba_d_state", .alias = "state_size", .to = "ssm.state_size"},
    {0},
};

/* llama.cpp keeps the number of heads under the name of the first Mamba's rank. */
const gk_key_map gk_mamba2_keys[] = {
    {.from = "mamba_n_heads", .alias = "num_heads", .to = "ssm.time_step_rank"},
    {.from = "mamba_n_groups", .alias = "n_groups", .to = "ssm.group_count"},
    {0},
};

const gk_tensor_map gk_jamba_tensors[] = {
    {.from = "final_layernorm", .to = "output_norm"},
    {.from = "layers.{layer}.pre_ff_layernorm", .to = "ffn_norm"},
    {.from = "layers.{layer}.feed_forward.gate_proj", .to = "ffn_gate"},
    {.from = "layers.{layer}.feed_forward.up_proj", .to = "ffn_up"},
    {.from = "layers.{layer}.feed_forward.down_proj", .to = "ffn_down"},
    GK_MAMBA_TENSORS("layers.{layer}.mamba"),
    {0},
};
