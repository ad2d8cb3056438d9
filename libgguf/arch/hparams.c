#include "libgguf/arch/hparams.h"

#include "libgguf/arch/memory.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"

#include <string.h>

#define PATTERN "attention.sliding_window_pattern"
#define SHARED_CACHES "attention.shared_kv_layers"

static uint32_t u32_or(const gk_value *value, uint32_t fallback)
{
    uint64_t number;
    bool truth;
    if (gk_value_bool(value, &truth))
        return truth;
    return gk_value_uint(value, &number) && number <= UINT32_MAX ? (uint32_t)number : fallback;
}

uint32_t gk_hparam_or(const gk_outline *outline, const char *suffix, uint32_t fallback)
{
    return u32_or(gk_outline_arch_value(outline, suffix), fallback);
}

/* Reads a key that holds either one number for all the layers, or an array with a number for each. */
typedef struct per_layer {
    const gk_value *value;
    gk_array rest;
    bool is_array;
} per_layer;

static per_layer open_per_layer(const gk_outline *outline, const char *suffix)
{
    per_layer key = {.value = gk_outline_arch_value(outline, suffix)};
    key.is_array = gk_value_array(key.value, &key.rest);
    return key;
}

static uint32_t next_or(per_layer *key, uint32_t fallback)
{
    gk_value item;
    if (key->is_array)
        return gk_array_next(&key->rest, &item) ? u32_or(&item, fallback) : fallback;
    return u32_or(key->value, fallback);
}

bool gk_has_mla_keys(const gk_outline *outline)
{
    return gk_hparam_or(outline, "attention.key_length_mla", 0) > 0 &&
           gk_hparam_or(outline, "attention.value_length_mla", 0) > 0;
}

bool gk_tokenizer_is_none(const gk_value *tokenizer)
{
    return gk_value_is(tokenizer, "no_vocab") || gk_value_is(tokenizer, "none");
}

static uint32_t count_tokens(const gk_outline *outline)
{
    if (gk_tokenizer_is_none(gk_outline_value(outline, "tokenizer.ggml.model")))
        return gk_hparam_or(outline, "vocab_size", 0);
    gk_array tokens;
    const bool listed = gk_value_array(gk_outline_value(outline, "tokenizer.ggml.tokens"), &tokens);
    return listed ? (uint32_t)gk_min(tokens.count, UINT32_MAX) : 0;
}

/* llama.cpp ignores a key that the architecture does not read. An unknown architecture may read any. */
static bool reads_key(const gk_arch *arch, const char *suffix)
{
    const gk_key_row *row = arch->keys;
    while (row && row->name && strcmp(row->name, suffix) != 0)
        row++;
    return !row || row->name;
}

static void read_sliding(const gk_outline *outline, gk_hparams *out)
{
    const gk_sliding sliding = out->arch->sliding;
    per_layer pattern = open_per_layer(outline, PATTERN);
    const bool by_list = pattern.is_array && reads_key(out->arch, PATTERN);
    uint32_t window = gk_hparam_or(outline, "attention.sliding_window", sliding.window);
    if (window > 0 && sliding.fixed)
        window = sliding.fixed;
    if (window == 0 || (sliding.period == 0 && !by_list) ||
        (sliding.n_layers && sliding.n_layers != out->n_layers - out->n_mtp_layers))
        return;
    const uint32_t period = gk_hparam_or(outline, PATTERN, sliding.period);
    for (uint32_t i = 0; i < out->n_layers - (by_list ? 0 : out->n_mtp_layers); i++) {
        if (by_list ? next_or(&pattern, 0) != 0 : period == 0 || i % period != (sliding.full_first ? 0 : period - 1)) {
            out->layers[i].kind = GK_LAYER_SLIDING;
            out->window = window;
        }
    }
}

static void read_sizes(const gk_outline *outline, gk_hparams *out)
{
    per_layer heads = open_per_layer(outline, "attention.head_count");
    per_layer kv_heads = open_per_layer(outline, "attention.head_count_kv");
    per_layer ffn = open_per_layer(outline, "feed_forward_length");
    per_layer expert_ffn = open_per_layer(outline, "expert_feed_forward_length");
    per_layer experts_used = open_per_layer(outline, "expert_used_count");
    for (gk_layer_hparams *layer = out->layers; layer < out->layers + out->n_layers; layer++) {
        layer->n_heads = next_or(&heads, 0);
        layer->n_kv_heads = next_or(&kv_heads, layer->n_heads);
        layer->ffn_length = next_or(&ffn, 0);
        layer->expert_ffn_length = next_or(&expert_ffn, 0);
        layer->n_experts_used = next_or(&experts_used, 0);
        layer->has_experts = out->n_experts > 0 || (out->arch->traits & GK_ARCH_EXPERTS);
    }
    out->n_experts_used = out->n_layers ? out->layers[0].n_experts_used : next_or(&experts_used, 0);

    const uint32_t n_heads = out->layers[0].n_heads;
    if (n_heads == 0)
        return;
    const uint32_t key = gk_hparam_or(outline, "attention.key_length", out->width / n_heads);
    const uint32_t value = gk_hparam_or(outline, "attention.value_length", out->width / n_heads);
    const uint32_t sliding_key = gk_hparam_or(outline, "attention.key_length_swa", key);
    const uint32_t sliding_value = gk_hparam_or(outline, "attention.value_length_swa", value);
    for (gk_layer_hparams *layer = out->layers; layer < out->layers + out->n_layers; layer++) {
        layer->key_length = layer->kind == GK_LAYER_SLIDING ? sliding_key : key;
        layer->value_length = layer->kind == GK_LAYER_SLIDING ? sliding_value : value;
    }
    out->rope_length = gk_hparam_or(outline, "rope.dimension_count", key);
    if (out->layers[0].kind == GK_LAYER_SLIDING)
        out->rope_length = gk_hparam_or(outline, "rope.dimension_count_swa", out->rope_length);
}

static void read_caches(const gk_outline *outline, gk_hparams *out)
{
    const unsigned traits = out->arch->traits;
    const uint32_t n_main = out->n_layers - out->n_mtp_layers;
    uint32_t n_cached = out->n_layers;
    if (reads_key(out->arch, SHARED_CACHES))
        n_cached -= gk_min(gk_hparam_or(outline, SHARED_CACHES, 0), out->n_layers);
    if (out->arch->n_cached_layers)
        n_cached = out->arch->n_cached_layers;
    if (n_main > 0 && !gk_memory_has(out->arch, GK_MEMORY_CACHES_MTP))
        n_cached = gk_min(n_cached, n_main);
    if (traits & GK_ARCH_NO_KV)
        n_cached = 0;
    for (uint32_t i = 0; i < out->n_layers; i++) {
        gk_layer_hparams *layer = &out->layers[i];
        if (i < n_cached && layer->n_kv_heads > 0)
            layer->cache = layer->kind == GK_LAYER_SLIDING ? GK_CACHE_WINDOW : GK_CACHE_CONTEXT;
        else if (out->has_state && i < n_main)
            layer->kind = GK_LAYER_RECURRENT;
        if (i >= n_main && (traits & GK_ARCH_SKIPS_MTP))
            layer->kind = GK_LAYER_SKIPPED;
    }
}

void gk_hparams_of(const gk_outline *outline, gk_hparams *out)
{
    const gk_arch *arch = gk_arch_find(gk_outline_value(outline, GK_KEY_ARCHITECTURE));
    *out = (gk_hparams){
        .arch = arch,
        .n_layers = gk_min(gk_hparam_or(outline, "block_count", 0), GK_MAX_LAYERS),
        .width = gk_hparam_or(outline, "embedding_length", 0),
        .context = gk_hparam_or(outline, "context_length", 0),
        .n_tokens = count_tokens(outline),
        .n_experts = gk_hparam_or(outline, "expert_count", 0),
        .is_mla = !arch->layer && gk_has_mla_keys(outline), /* where the tensors are known, the hook decides */
        .has_state = arch->traits & GK_ARCH_STATE,
        .splits_by_tensor = !(arch->traits & GK_ARCH_NO_TENSOR_SPLIT),
    };
    out->n_mtp_layers = gk_min(gk_hparam_or(outline, "nextn_predict_layers", 0), out->n_layers);
    read_sliding(outline, out);
    read_sizes(outline, out);
    read_caches(outline, out);
    if (arch->adjust)
        arch->adjust(outline, out);
}

gk_status gk_hparams_read(const gk_model *model, gk_hparams *out, gk_error *err)
{
    const gk_outline outline = {.model = model};
    const char *path = gk_model_shard_path(model, 0);
    gk_hparams_of(&outline, out);
    char key[GK_ARCH_KEY_BYTES];
    if (!gk_outline_arch_key(&outline, "block_count", key))
        return gk_fail(err, GK_ERR_FORMAT, "%s: key '" GK_KEY_ARCHITECTURE "': it is missing or unusable", path);
    if (out->n_layers == 0 || gk_hparam_or(&outline, "block_count", 0) > GK_MAX_LAYERS)
        return gk_fail(err, GK_ERR_FORMAT, "%s: key '%s': it must be there, and be a number from 1 to %d", path, key,
                       GK_MAX_LAYERS);
    return GK_OK;
}
