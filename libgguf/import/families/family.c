#include "libgguf/import/families/family.h"

#include "libgguf/import/families/list.h" /* which meson.build writes */
#include "libgguf/import/import.h"

#include <string.h>
#include <strings.h>

#define DECLARE(name) extern const gk_family gk_##name##_families[];
#define LIST(name) gk_##name##_families,
GK_FAMILY_FILES(DECLARE)

static const gk_family *family_at(size_t index)
{
    static const gk_family *const files[] = {GK_FAMILY_FILES(LIST) NULL};
    for (const gk_family *const *file = files; *file; file++) {
        for (const gk_family *family = *file; family->info.model_type; family++) {
            if (index-- == 0)
                return family;
        }
    }
    return NULL;
}

const gk_family_info *gk_family_at(size_t index)
{
    return family_at(index) ? &family_at(index)->info : NULL;
}

const gk_family *gk_family_find(const char *name)
{
    const gk_family *family;
    for (size_t i = 0; (family = family_at(i)); i++) {
        if (strcasecmp(name, family->info.model_type) == 0 || strcasecmp(name, family->info.class_name) == 0)
            return family;
    }
    for (size_t i = 0; (family = family_at(i)); i++) {
        for (const char *const *other = family->other_classes; other && *other; other++) {
            if (strcasecmp(name, *other) == 0)
                return family;
        }
    }
    return NULL;
}

const gk_tensor_map *gk_family_map_to(const gk_family *family, const char *to)
{
    for (const gk_tensor_map *const *table = family->tensors; *table; table++) {
        for (const gk_tensor_map *row = *table; row->from; row++) {
            if (strcmp(row->to, to) == 0)
                return row;
        }
    }
    return NULL;
}

/* ---- Tables that many families share ---- */

// clang-format off
#define CACHE_SCALES(k, v)                                                                                         \
    {.from = "layers.{layer}.self_attn." k "k_scale", .to = "attn_k.k_scale", GK_STEPS(GK_CHECK_CACHE_SCALE), ""}, \
    {.from = "layers.{layer}.self_attn." v "v_scale", .to = "attn_v.v_scale", GK_STEPS(GK_CHECK_CACHE_SCALE), ""}
// clang-format on

const gk_tensor_map gk_decoder_tensors[] = {
    {.from = "embed_tokens", .to = "token_embd"},
    {.from = "norm", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = "layers.{layer}.input_layernorm", .to = "attn_norm"},
    {.from = "layers.{layer}.self_attn.q_proj", .to = "attn_q"},
    {.from = "layers.{layer}.self_attn.k_proj", .to = "attn_k"},
    {.from = "layers.{layer}.self_attn.v_proj", .to = "attn_v"},
    {.from = "layers.{layer}.self_attn.o_proj", .to = "attn_output"},
    {.from = "layers.{layer}.self_attn.q_norm", .to = "attn_q_norm"},
    {.from = "layers.{layer}.self_attn.k_norm", .to = "attn_k_norm"},
    {.from = "layers.{layer}.post_attention_layernorm", .to = "ffn_norm"},
    {.from = "layers.{layer}.mlp.gate_proj", .to = "ffn_gate"},
    {.from = "layers.{layer}.mlp.up_proj", .to = "ffn_up"},
    {.from = "layers.{layer}.mlp.down_proj", .to = "ffn_down"},
    CACHE_SCALES("k_proj.", "v_proj."),
    CACHE_SCALES("qkv_proj.", "qkv_proj."),
    CACHE_SCALES("attn.", "attn."),
    CACHE_SCALES("", ""),
    {0},
};

/* llama.cpp's rope pairs the neighbours in a head, while that of transformers pairs the head's two halves. */
const gk_tensor_map gk_interleaved_heads[] = {
    {.from = "layers.{layer}.self_attn.q_proj", .to = "attn_q", .steps = GK_STEPS(GK_INTERLEAVE_ROWS(gk_head_length))},
    {.from = "layers.{layer}.self_attn.k_proj", .to = "attn_k", .steps = GK_STEPS(GK_INTERLEAVE_ROWS(gk_head_length))},
    {0},
};

const gk_tensor_map gk_post_norms[] = {
    {.from = "layers.{layer}.post_attention_layernorm", .to = "post_attention_norm"},
    {.from = "layers.{layer}.post_feedforward_layernorm", .to = "post_ffw_norm"},
    {0},
};

const gk_tensor_map gk_expert_tensors[] = {
    {.from = "layers.{layer}.mlp.gate", .to = "ffn_gate_inp"},
    {.from = "layers.{layer}.mlp.experts.{expert}.gate_proj", .to = "ffn_gate_exps"},
    {.from = "layers.{layer}.mlp.experts.{expert}.up_proj", .to = "ffn_up_exps"},
    {.from = "layers.{layer}.mlp.experts.{expert}.down_proj", .to = "ffn_down_exps"},
    GK_STACKED_EXPERTS("layers.{layer}.mlp"),
    {.from = "layers.{layer}.mlp.shared_expert_gate", .to = "ffn_gate_inp_shexp"},
    GK_SHARED_EXPERT("layers.{layer}.mlp.shared_expert"),
    GK_SHARED_EXPERT("layers.{layer}.mlp.shared_experts"),
    {.from = "layers.{layer}.mlp.gate.e_score_correction_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = "layers.{layer}.mlp.e_score_correction_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {0},
};

const gk_key_map gk_size_keys[] = {
    {.from = "num_hidden_layers", .alias = "n_layer", .to = "block_count"},
    {.from = "max_position_embeddings", .alias = "n_positions", .to = "context_length"},
    {.from = "hidden_size", .alias = "n_embd", .to = "embedding_length"},
    {.from = "num_attention_heads", .alias = "n_head", .to = "attention.head_count"},
    {0},
};

const gk_key_map gk_decoder_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "rms_norm_eps", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {0},
};

const gk_key_map gk_expert_keys[] = {
    {.from = "num_local_experts", .alias = "num_experts", .to = "expert_count"},
    {.from = "num_experts_per_tok", .to = "expert_used_count"},
    {0},
};

const gk_key_map gk_layer_norm_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "layer_norm_eps", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {0},
};

const gk_key_map gk_sigmoid_router_keys[] = {
    GK_DENSE_LAYER_KEYS,
    {.from = "n_group", .to = "expert_group_count", .is_optional = true},
    {.from = "topk_group", .to = "expert_group_used_count", .is_optional = true},
    {.from = "norm_topk_prob", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {.from = "routed_scaling_factor", .to = "expert_weights_scale", .kind = GK_COPY_REAL},
    {.to = "expert_gating_func", .constant = "2"},
    {0},
};

const gk_key_map gk_shared_expert_keys[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "num_shared_experts", .to = "expert_shared_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {.from = "moe_intermediate_size",
     .times = "num_shared_experts",
     .to = "expert_shared_feed_forward_length",
     .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

gk_selection gk_select_ungrouped(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    const gk_layer_hparams *layer = job->hparams.layers;
    const uint64_t head = layer->key_length;
    const uint64_t queries = head * (layer->n_heads / layer->n_kv_heads);
    const gk_repeat groups = {layer->n_kv_heads, queries + 2 * head};
    return (gk_selection){
        .group = groups.count * groups.stride,
        .runs = {{0, queries, {groups}}, {queries, head, {groups}}, {queries + head, head, {groups}}}};
}
