/* Hyperparameters of a known architecture that llama.cpp refuses on loading, or aborts on when it runs. */
#include "libgguf/arch/memory.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <string.h>

#define PATTERN "attention.sliding_window_pattern"
#define REFUSE(check, suffix, ...)                                                                                     \
    GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, GK_ARCH_KEY(check, suffix), __VA_ARGS__)

/* Returns whether a key that sizes tensors is from 1 to `most`, and reports the key if it is not. */
static bool check_size(gk_model_check *check, const char *suffix, uint32_t value, uint32_t most)
{
    if (value > 0 && value <= most)
        return true;
    if (!gk_outline_arch_value(check->outline, suffix))
        gk_check_arch_key(check, suffix, GK_KIND_U32, true);
    else if (value == 0)
        REFUSE(check, suffix, "it is 0");
    else
        REFUSE(check, suffix, "it is %" PRIu32 ", and can be at most %" PRIu32, value, most);
    check->shapes_unknown = true;
    return false;
}

static void check_experts(gk_model_check *check)
{
    const gk_hparams *h = &check->hparams;
    const uint32_t n_groups = gk_hparam_or(check->outline, "expert_group_count", 0);
    const uint32_t n_groups_used = gk_hparam_or(check->outline, "expert_group_used_count", 0);
    bool needed = h->n_experts_used > 0 || n_groups > 0;
    for (uint32_t layer = 0; layer < h->n_layers; layer++)
        needed |= h->layers[layer].has_experts;
    if ((!needed && h->n_experts == 0) || !check_size(check, "expert_count", h->n_experts, GK_MAX_EXPERTS))
        return;
    /* Every layer selects as many experts as the first layer, and then sums as many as its own item of the key. */
    bool is_sound = check_size(check, "expert_used_count", h->n_experts_used, h->n_experts);
    for (uint32_t layer = 1; is_sound && layer < h->n_layers; layer++) {
        const uint32_t n_used = h->layers[layer].n_experts_used;
        is_sound = h->layers[layer].has_experts ? n_used > 0 && n_used <= h->n_experts_used : n_used <= h->n_experts;
        if (!is_sound)
            REFUSE(check, "expert_used_count",
                   "it is %" PRIu32 " in layer %" PRIu32 ", and must be from 1 to the first layer's %" PRIu32, n_used,
                   layer, h->n_experts_used);
    }
    if (n_groups >= h->n_experts || (n_groups > 1 && h->n_experts % n_groups != 0))
        REFUSE(check, "expert_group_count", "%" PRIu32 " experts do not make %" PRIu32 " groups of two or more",
               h->n_experts, n_groups);
    else if (n_groups > 1)
        check_size(check, "expert_group_used_count", n_groups_used, n_groups - 1);
}

/* Returns the first layer with attention, and with full attention if there is one. It is NULL if none needs heads. */
static const gk_layer_hparams *find_attention(const gk_hparams *h)
{
    const gk_layer_hparams *found = NULL;
    for (const gk_layer_hparams *layer = h->layers; layer < h->layers + h->n_layers; layer++) {
        const bool attends = layer->kind != GK_LAYER_RECURRENT && layer->n_kv_heads > 0;
        if (attends && (!found || (found->kind == GK_LAYER_SLIDING && layer->kind == GK_LAYER_ATTENTION)))
            found = layer;
    }
    return h->arch->traits & GK_ARCH_NO_HEADS ? NULL : found ? found : h->layers;
}

static void check_heads(gk_model_check *check, const gk_layer_hparams *first)
{
    const gk_hparams *h = &check->hparams;
    if (!check_size(check, "attention.head_count", first->n_heads, UINT32_MAX) ||
        !check_size(check, "attention.head_count_kv", first->n_kv_heads, first->n_heads))
        return;
    if (first->n_heads % first->n_kv_heads != 0)
        REFUSE(check, "attention.head_count_kv", "it is %" PRIu32 ", which does not divide head_count, %" PRIu32,
               first->n_kv_heads, first->n_heads);

    const unsigned traits = h->arch->traits;
    const uint32_t n_rotated = gk_hparam_or(check->outline, "rope.dimension_count", first->key_length);
    if ((traits & GK_ARCH_WHOLE_ROPE) && n_rotated != first->key_length)
        REFUSE(check, "rope.dimension_count", "it is %" PRIu32 ", but a head's length is %" PRIu32, n_rotated,
               first->key_length);
    else if (!(traits & GK_ARCH_NO_ROPE) && (n_rotated == 0 || n_rotated > first->key_length || n_rotated % 2 != 0))
        REFUSE(check, "rope.dimension_count",
               "it is %" PRIu32 ", and must be even, and from 2 to a head's length, %" PRIu32, n_rotated,
               first->key_length);
    if (!h->has_latent_attention && !(traits & GK_ARCH_UNEQUAL_HEADS) && first->key_length != first->value_length)
        REFUSE(check, "attention.value_length", "a head's values have length %" PRIu32 ", but its keys %" PRIu32,
               first->value_length, first->key_length);
}

static void check_latent_attention(gk_model_check *check, const gk_layer_hparams *first)
{
    const gk_hparams *h = &check->hparams;
    const uint64_t cached_length = (uint64_t)h->latent.kv_rank + h->rope_length;
    if (h->rope_length > h->latent.key_length || (h->rope_length == h->latent.key_length && h->n_experts > 0))
        REFUSE(check, "rope.dimension_count", "it is %" PRIu32 ", and must be less than a key's length, %" PRIu32,
               h->rope_length, h->latent.key_length);
    if (h->is_mla && first->key_length != cached_length)
        REFUSE(check, "attention.key_length", "it is %" PRIu32 ", but kv_lora_rank + rope.dimension_count is %" PRIu64,
               first->key_length, cached_length);
    const uint32_t n_kv_heads = h->is_mla ? 1 : first->n_heads;
    if (first->n_kv_heads != n_kv_heads)
        REFUSE(check, "attention.head_count_kv", "it is %" PRIu32 ", but this form of latent attention has %" PRIu32,
               first->n_kv_heads, n_kv_heads);
}

/* A sentence embedder may have two dense layers after its pooling, and their outer widths must be the model's. */
static void check_dense_widths(gk_model_check *check)
{
    static const char *const suffixes[] = {"dense_2_feat_in", "dense_3_feat_out"};
    for (size_t i = 0; i < GK_COUNT_OF(suffixes); i++) {
        const uint32_t width = gk_hparam_or(check->outline, suffixes[i], 0);
        if (width != 0 && width != check->hparams.width)
            REFUSE(check, suffixes[i], "it is %" PRIu32 ", but embedding_length is %" PRIu32, width,
                   check->hparams.width);
    }
}

static uint32_t count_sliding_layers(const gk_model_check *check)
{
    const gk_hparams *h = &check->hparams;
    gk_array listed;
    const bool is_listed = gk_value_array(gk_outline_arch_value(check->outline, PATTERN), &listed);
    uint32_t count = 0;
    for (uint32_t layer = 0; layer < h->n_layers; layer++) {
        gk_value item;
        bool slides = !is_listed && h->layers[layer].kind == GK_LAYER_SLIDING;
        if (is_listed && gk_array_next(&listed, &item) && !gk_value_bool(&item, &slides))
            slides = gk_value_uint_or(&item, 1) != 0;
        count += slides;
    }
    return count;
}

static void check_sliding(gk_model_check *check)
{
    const gk_hparams *h = &check->hparams;
    if (h->arch->sliding.period == 0 || (h->arch->sliding.n_layers && h->window == 0) ||
        gk_hparam_or(check->outline, "attention.sliding_window", h->arch->sliding.window) == 0)
        return;
    const uint32_t n_sliding = count_sliding_layers(check);
    if (n_sliding == 0)
        REFUSE(check, PATTERN, "no layer slides, though the model has a window");
    else if (n_sliding == h->n_layers && (h->arch->traits & GK_ARCH_NO_KV))
        REFUSE(check, PATTERN, "every layer slides, but this architecture needs one with full attention");
    else if (n_sliding == h->n_layers)
        GK_REPORT_KEY(check, GK_RULE_SLIDING_PATTERN, GK_ARCH_KEY(check, PATTERN),
                      "every layer slides, on which llama.cpp build 9222 aborts");
}

/* Whether only the recurrent layers keep a state. In some architectures each layer has one beside its attention. */
static bool needs_recurrent_layer(const gk_arch *arch)
{
    const gk_memory_row *row = arch->memory ? arch->memory->rows : NULL;
    while (row && row->length && row->kind != GK_MEMORY_STATE)
        row++;
    return row && row->when;
}

/* The graph of a hybrid has inputs for both kinds of layer, and llama.cpp aborts on an input that no layer reads. */
static void check_layer_kinds(gk_model_check *check)
{
    const gk_hparams *h = &check->hparams;
    const uint32_t n_main = h->n_layers - h->n_mtp_layers;
    bool recurs = false, attends = false;
    for (const gk_layer_hparams *layer = h->layers; layer < h->layers + n_main; layer++) {
        recurs |= layer->kind == GK_LAYER_RECURRENT;
        attends |= h->arch->traits & GK_ARCH_NO_KV ? layer->kind != GK_LAYER_RECURRENT : layer->cache != GK_CACHE_NONE;
    }
    if (n_main > 0 && (!attends || (!recurs && needs_recurrent_layer(h->arch))))
        REFUSE(check, "block_count", "no layer %s, and llama.cpp aborts on such a model of this architecture",
               attends ? "is recurrent" : "has attention");
}

static void check_epsilons(gk_model_check *check)
{
    for (const gk_key_row *row = check->hparams.arch->keys; row->name; row++) {
        double epsilon;
        if (strstr(row->name, "_epsilon") &&
            gk_value_float(gk_outline_arch_value(check->outline, row->name), &epsilon) && !(epsilon >= 0))
            REFUSE(check, row->name, "it is %g, and must be 0 or more", epsilon);
    }
}

void gk_check_hparams(gk_model_check *check)
{
    const gk_hparams *h = &check->hparams;
    if (!h->arch->layer)
        return;
    check_epsilons(check);
    if (check->shapes_unknown ||
        !check_size(check, "block_count", gk_hparam_or(check->outline, "block_count", 0), GK_MAX_LAYERS) ||
        !check_size(check, "embedding_length", h->width, UINT32_MAX))
        return;
    if (gk_hparam_or(check->outline, "nextn_predict_layers", 0) > h->n_layers)
        REFUSE(check, "nextn_predict_layers", "it is more than block_count, %" PRIu32, h->n_layers);
    const gk_layer_hparams *attention = find_attention(h);
    if (attention)
        check_heads(check, attention);
    if (attention && !check->shapes_unknown && h->has_latent_attention)
        check_latent_attention(check, attention);
    if (attention && !check->shapes_unknown && h->has_state)
        check_layer_kinds(check);
    check_experts(check);
    check_sliding(check);
    if (h->arch->traits & GK_ARCH_NO_KV)
        check_dense_widths(check);
}
