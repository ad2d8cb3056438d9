/* Hyperparameters of a known architecture that llama.cpp refuses on loading, or aborts on when it runs. */
#include "libgguf/base/checked.h"
#include "libgguf/check/model.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <string.h>

#define PATTERN "attention.sliding_window_pattern"

GK_PRINTF(3, 4) static void refuse(gk_judge *judge, const char *suffix, const char *format, ...)
{
    char key[GK_ARCH_KEY_BYTES];
    gk_error cause;
    va_list args;
    va_start(args, format);
    gk_vfail(&cause, GK_ERR_FORMAT, format, args);
    va_end(args);
    gk_report(judge->findings, GK_RULE_BAD_HYPERPARAMETER, gk_judge_at_arch_key(judge, suffix, key), "%s",
              cause.message);
}

/* Whether a key that sizes tensors is from 1 to `most`. */
static bool is_size(gk_judge *judge, const char *suffix, uint32_t value, uint32_t most)
{
    if (value > 0 && value <= most)
        return true;
    if (!gk_outline_arch_value(judge->outline, suffix))
        gk_judge_arch_key(judge, suffix, GK_KIND_U32, true);
    else if (value == 0)
        refuse(judge, suffix, "it is 0");
    else
        refuse(judge, suffix, "it is %" PRIu32 ", and can be at most %" PRIu32, value, most);
    judge->sizes_unsure = true;
    return false;
}

static void judge_experts(gk_judge *judge)
{
    const gk_hparams *h = &judge->hparams;
    const uint32_t n_groups = gk_hparam_or(judge->outline, "expert_group_count", 0);
    const uint32_t n_groups_used = gk_hparam_or(judge->outline, "expert_group_used_count", 0);
    bool needed = h->n_experts_used > 0 || n_groups > 0;
    for (uint32_t layer = 0; layer < h->n_layers; layer++)
        needed |= h->layers[layer].has_experts;
    if ((!needed && h->n_experts == 0) || !is_size(judge, "expert_count", h->n_experts, GK_MAX_EXPERTS))
        return;
    /* These architectures choose as many experts in each layer as in the first, and add up the layer's own number. */
    bool is_sound = is_size(judge, "expert_used_count", h->n_experts_used, h->n_experts);
    for (uint32_t layer = 1; is_sound && layer < h->n_layers; layer++) {
        const uint32_t n_used = h->layers[layer].n_experts_used;
        is_sound = h->layers[layer].has_experts ? n_used > 0 && n_used <= h->n_experts_used : n_used <= h->n_experts;
        if (!is_sound)
            refuse(judge, "expert_used_count",
                   "it is %" PRIu32 " in layer %" PRIu32 ", and must be from 1 to the first layer's %" PRIu32, n_used,
                   layer, h->n_experts_used);
    }
    if (n_groups >= h->n_experts || (n_groups > 1 && h->n_experts % n_groups != 0))
        refuse(judge, "expert_group_count", "%" PRIu32 " experts do not make %" PRIu32 " groups of two or more",
               h->n_experts, n_groups);
    else if (n_groups > 1)
        is_size(judge, "expert_group_used_count", n_groups_used, n_groups - 1);
}

static void judge_heads(gk_judge *judge)
{
    const gk_hparams *h = &judge->hparams;
    const gk_layer_hparams *first = &h->layers[0];
    if (!is_size(judge, "attention.head_count", first->n_heads, UINT32_MAX) ||
        !is_size(judge, "attention.head_count_kv", first->n_kv_heads, first->n_heads))
        return;
    if (first->n_heads % first->n_kv_heads != 0)
        refuse(judge, "attention.head_count_kv", "it is %" PRIu32 ", which does not divide head_count, %" PRIu32,
               first->n_kv_heads, first->n_heads);

    const unsigned traits = h->arch->traits;
    if ((traits & GK_ARCH_WHOLE_ROPE) && h->rope_length != first->key_length)
        refuse(judge, "rope.dimension_count", "it is %" PRIu32 ", but a head's length is %" PRIu32, h->rope_length,
               first->key_length);
    else if (!(traits & GK_ARCH_NO_ROPE) &&
             (h->rope_length == 0 || h->rope_length > first->key_length || h->rope_length % 2 != 0))
        refuse(judge, "rope.dimension_count",
               "it is %" PRIu32 ", and must be even, and from 2 to a head's length, %" PRIu32, h->rope_length,
               first->key_length);
    if (!h->has_latent_attention && first->key_length != first->value_length)
        refuse(judge, "attention.value_length", "a head's values have length %" PRIu32 ", but its keys %" PRIu32,
               first->value_length, first->key_length);
}

static void judge_latent_attention(gk_judge *judge)
{
    const gk_hparams *h = &judge->hparams;
    const gk_layer_hparams *first = &h->layers[0];
    const uint64_t cached_length = (uint64_t)h->latent.kv_rank + h->rope_length;
    if (h->rope_length >= h->latent.key_length)
        refuse(judge, "rope.dimension_count", "it is %" PRIu32 ", and must be less than a key's length, %" PRIu32,
               h->rope_length, h->latent.key_length);
    if (h->is_mla && first->key_length != cached_length)
        refuse(judge, "attention.key_length", "it is %" PRIu32 ", but kv_lora_rank + rope.dimension_count is %" PRIu64,
               first->key_length, cached_length);
    const uint32_t n_kv_heads = h->is_mla ? 1 : first->n_heads;
    if (first->n_kv_heads != n_kv_heads)
        refuse(judge, "attention.head_count_kv", "it is %" PRIu32 ", but this form of latent attention has %" PRIu32,
               first->n_kv_heads, n_kv_heads);
}

/* The layers that a sentence embedder puts after its pooling. */
static void judge_dense_widths(gk_judge *judge)
{
    static const char *const suffixes[] = {"dense_2_feat_in", "dense_3_feat_out"};
    for (size_t i = 0; i < GK_COUNT_OF(suffixes); i++) {
        const uint32_t width = gk_hparam_or(judge->outline, suffixes[i], 0);
        if (width != 0 && width != judge->hparams.width)
            refuse(judge, suffixes[i], "it is %" PRIu32 ", but embedding_length is %" PRIu32, width,
                   judge->hparams.width);
    }
}

static uint32_t count_sliding_layers(const gk_judge *judge)
{
    const gk_hparams *h = &judge->hparams;
    gk_array listed;
    const bool is_listed = gk_value_array(gk_outline_arch_value(judge->outline, PATTERN), &listed);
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

static void judge_sliding(gk_judge *judge)
{
    const gk_hparams *h = &judge->hparams;
    if (h->arch->sliding.period == 0 ||
        gk_hparam_or(judge->outline, "attention.sliding_window", h->arch->sliding.window) == 0)
        return;
    const uint32_t n_sliding = count_sliding_layers(judge);
    char key[GK_ARCH_KEY_BYTES];
    if (n_sliding == 0)
        refuse(judge, PATTERN, "no layer slides, though the model has a window");
    else if (n_sliding == h->n_layers && (h->arch->traits & GK_ARCH_NO_KV))
        refuse(judge, PATTERN, "every layer slides, but this architecture needs one with full attention");
    else if (n_sliding == h->n_layers)
        gk_report(judge->findings, GK_RULE_SLIDING_PATTERN, gk_judge_at_arch_key(judge, PATTERN, key),
                  "every layer slides, on which llama.cpp build 9222 aborts");
}

static void judge_epsilons(gk_judge *judge)
{
    for (const gk_key_row *row = judge->hparams.arch->keys; row->name; row++) {
        double epsilon;
        if (strstr(row->name, "_epsilon") &&
            gk_value_float(gk_outline_arch_value(judge->outline, row->name), &epsilon) && !(epsilon >= 0))
            refuse(judge, row->name, "it is %g, and must be 0 or more", epsilon);
    }
}

void gk_judge_hparams(gk_judge *judge)
{
    const gk_hparams *h = &judge->hparams;
    if (!h->arch->layer)
        return;
    judge_epsilons(judge);
    if (judge->sizes_unsure ||
        !is_size(judge, "block_count", gk_hparam_or(judge->outline, "block_count", 0), GK_MAX_LAYERS) ||
        !is_size(judge, "embedding_length", h->width, UINT32_MAX))
        return;
    if (gk_hparam_or(judge->outline, "nextn_predict_layers", 0) > h->n_layers)
        refuse(judge, "nextn_predict_layers", "it is more than block_count, %" PRIu32, h->n_layers);
    judge_heads(judge);
    if (!judge->sizes_unsure && h->has_latent_attention)
        judge_latent_attention(judge);
    judge_experts(judge);
    judge_sliding(judge);
    if (h->arch->traits & GK_ARCH_NO_KV)
        judge_dense_widths(judge);
}
