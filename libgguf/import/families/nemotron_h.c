/* Nemotron-H, in which each layer is only Mamba 2, or attention, or a feed-forward network, or experts. */
#include "libgguf/base/text.h"
#include "libgguf/import/families/deepseek.h"
#include "libgguf/import/families/recurrent.h"

#include <stdio.h>
#include <string.h>

#define LIST "layers_block_type"
#define BLOCKS "block_configs"
#define PATTERN "hybrid_override_pattern"

/* The layers are given as a string of letters, or a list of names or of objects. This returns 0 past the last, or for a
 * bad name. */
static char kind_at(const json_t *layers, size_t index)
{
    const json_t *item = json_array_get(layers, index);
    if (item)
        return gk_layer_kind_named(json_is_object(item) ? json_object_get(item, "block_type") : item);
    return index < json_string_length(layers) ? json_string_value(layers)[index] : 0;
}

static gk_status read_layers(const gk_import *job, gk_layers *layers, gk_error *err)
{
    const char *key = PATTERN;
    for (const char *const *later = GK_KEYS(PATTERN, LIST, BLOCKS); *later; later++)
        key = gk_config_get(job->config, *later) ? *later : key;
    const json_t *given = gk_config_get(job->config, key);
    const size_t count = json_array_size(given) + json_string_length(given);
    const char network = gk_metadata_has(job, "expert_count") ? GK_HAS_EXPERTS : GK_FEEDS_FORWARD;
    if (count == 0 || count >= GK_MAX_LAYERS)
        return gk_config_refuse(key, given, ", and must give the kinds of from 1 to 511 layers", err);
    for (layers->count = 0; layers->count < count; layers->count++) {
        const char kind = layers->kinds[layers->count] = kind_at(given, layers->count);
        if (kind != GK_RECURS && kind != GK_ATTENDS && kind != network)
            return gk_config_refuse(key, given, ", and may have only Mamba, attention, and either MLPs or experts",
                                    err);
    }
    return GK_OK;
}

/* The Puzzle models give each layer of experts its own sizes. */
static gk_status write_per_block(gk_import *job, const gk_layers *layers, const char *member, const char *suffix,
                                 gk_error *err)
{
    uint32_t counts[GK_MAX_LAYERS] = {0};
    for (uint32_t i = 0; i < layers->count; i++) {
        const json_t *block = json_array_get(gk_config_get(job->config, BLOCKS), i);
        const json_int_t count = json_integer_value(json_object_get(block, member));
        if (layers->kinds[i] != GK_HAS_EXPERTS)
            continue;
        if (count < 1 || count > INT32_MAX)
            return gk_config_refuse(BLOCKS, block, " for a layer, which must give its experts' sizes", err);
        counts[i] = (uint32_t)count;
    }
    return gk_metadata_set(job, suffix, GK_VALUE_ARRAY, &(gk_list){GK_VALUE_I32, layers->count, counts}, err);
}

/* llama.cpp makes one layer of the prediction head's two, which have attention and experts. */
static gk_status write_layers(gk_import *job, bool predicts, gk_error *err)
{
    gk_layers layers = {0};
    uint32_t length;
    const bool has_experts = gk_metadata_has(job, "expert_count");
    GK_TRY(read_layers(job, &layers, err));
    if (predicts)
        layers.kinds[layers.count++] = GK_ATTENDS;
    GK_TRY(gk_metadata_set_count(job, "block_count", layers.count, err));
    GK_TRY(gk_layers_write_kv_heads(job, &layers, err));
    if (predicts)
        layers.kinds[layers.count - 1] = GK_HAS_EXPERTS;
    if (gk_config_get(job->config, BLOCKS)) {
        GK_TRY(write_per_block(job, &layers, "num_experts_per_tok", "expert_used_count", err));
        GK_TRY(write_per_block(job, &layers, "moe_intermediate_size", "expert_feed_forward_length", err));
        return write_per_block(job, &layers, "moe_intermediate_size", "feed_forward_length", err);
    }
    GK_TRY(gk_config_count(job->config, has_experts ? "moe_intermediate_size" : "intermediate_size", GK_REQUIRED_NUMBER,
                           &length, err));
    return gk_layers_write(job, &layers, has_experts ? GK_HAS_EXPERTS : GK_FEEDS_FORWARD, "feed_forward_length", length,
                           err);
}

static gk_status write_keys(gk_import *job, gk_error *err)
{
    uint32_t head;
    GK_TRY(write_layers(job, false, err));
    GK_TRY(gk_write_expert_groups(job, err));
    GK_TRY(gk_config_count(job->config, "mamba_head_dim", GK_REQUIRED_NUMBER, &head, err));
    return gk_mamba2_write(job, (uint64_t)head * gk_metadata_count(job, "ssm.time_step_rank"), err);
}

/* transformers drops the prediction head when it saves a model, whatever the configuration says. */
static gk_status add_prediction_layer(gk_import *job, gk_error *err)
{
    if (!gk_has_stored(job, "mtp.*") || gk_config_get(job->config, BLOCKS))
        return gk_drop_prediction_layers(job, err);
    GK_TRY(write_layers(job, true, err));
    return gk_metadata_set_count(job, "nextn_predict_layers", 1, err);
}

static const char *rename_prediction(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    const bool is_second = gk_skip_prefix(&name, "mtp.layers.1.");
    if (!is_second && !gk_skip_prefix(&name, "mtp.layers.0."))
        return name;
    snprintf(buffer, GK_NAME_BYTES, "layers.%u.%s%s", job->hparams.n_layers - 1,
             is_second && gk_key_is_among(name, GK_KEYS("norm.weight")) ? "second_" : "", name);
    return buffer;
}

static bool needs(const gk_import *job, const char *gguf_name)
{
    return strstr(gguf_name, ".ffn_latent_") ? gk_metadata_has(job, "moe_latent_size") && strstr(gguf_name, ".weight")
                                             : gk_recurrent_needs(job, gguf_name);
}

// clang-format off
#define MIXER "layers.{layer}.mixer"
static const gk_tensor_map tensors[] = {
    {.from = "embeddings", .to = "token_embd"},
    {.from = "embedding", .to = "token_embd"},
    {.from = "norm_f", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = "layers.{layer}.norm", .to = "attn_norm"},
    GK_MAMBA_TENSORS(MIXER),
    /* Without rope any order would do, and this is the one that adapters made by llama.cpp's converter expect. */
    {.from = MIXER ".q_proj", .to = "attn_q", GK_STEPS(GK_INTERLEAVE_ROWS(gk_head_length))},
    {.from = MIXER ".k_proj", .to = "attn_k", GK_STEPS(GK_INTERLEAVE_ROWS(gk_head_length))},
    {.from = MIXER ".v_proj", .to = "attn_v"},
    {.from = MIXER ".o_proj", .to = "attn_output"},
    {.from = MIXER ".k_proj.k_scale", .to = "attn_k.k_scale", GK_STEPS(GK_CHECK_CACHE_SCALE), ""},
    {.from = MIXER ".v_proj.v_scale", .to = "attn_v.v_scale", GK_STEPS(GK_CHECK_CACHE_SCALE), ""},
    {.from = MIXER ".up_proj", .to = "ffn_up"},
    {.from = MIXER ".down_proj", .to = "ffn_down"},
    {.from = MIXER ".gate", .to = "ffn_gate_inp"},
    {.from = MIXER ".gate.e_score_correction_bias", .to = "exp_probs_b", NULL, ".bias"},
    {.from = MIXER ".fc1_latent_proj", .to = "ffn_latent_down"},
    {.from = MIXER ".fc2_latent_proj", .to = "ffn_latent_up"},
    {.from = MIXER ".experts.{expert}.up_proj", .to = "ffn_up_exps"},
    {.from = MIXER ".experts.{expert}.down_proj", .to = "ffn_down_exps"},
    {.from = MIXER ".experts.up_proj", .to = "ffn_up_exps", NULL, ".weight"},
    {.from = MIXER ".experts.down_proj", .to = "ffn_down_exps", NULL, ".weight"},
    {.from = MIXER ".shared_experts.up_proj", .to = "ffn_up_shexp"},
    {.from = MIXER ".shared_experts.down_proj", .to = "ffn_down_shexp"},
    /* The prediction head */
    {.from = "layers.{layer}.enorm", .to = "nextn.enorm"},
    {.from = "layers.{layer}.hnorm", .to = "nextn.hnorm"},
    {.from = "layers.{layer}.eh_proj", .to = "nextn.eh_proj"},
    {.from = "layers.{layer}.second_norm", .to = "post_attention_norm"},
    {.from = "layers.{layer}.final_layernorm", .to = "nextn.shared_head_norm"},
    {0},
};

static const gk_key_map keys[] = {
    {.from = "max_position_embeddings", .to = "context_length"},
    {.from = "hidden_size", .to = "embedding_length"},
    {.from = "num_attention_heads", .to = "attention.head_count"},
    {.from = "layer_norm_epsilon", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {.from = "layer_norm_epsilon", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {.from = "ssm_state_size", .to = "ssm.state_size"},
    {.from = "mamba_num_heads", .to = "ssm.time_step_rank"},
    {0},
};
static const gk_key_map expert_keys[] = {
    {.from = "n_routed_experts", .to = "expert_count"},
    {.from = "num_experts_per_tok", .to = "expert_used_count"},
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length", .is_optional = true},
    {.from = "moe_shared_expert_intermediate_size", .to = "expert_shared_feed_forward_length"},
    {.from = "n_shared_experts", .to = "expert_shared_count"},
    {.from = "norm_topk_prob", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {.from = "routed_scaling_factor", .to = "expert_weights_scale", .kind = GK_COPY_REAL},
    {.from = "moe_latent_size", .to = "moe_latent_size", .is_optional = true},
    {0},
};

/* Configurations keep members for rope, which no layer has, and for the kind of network that they lack. */
#define NEMOTRON_H(type, class_name, architecture)                                                                 \
    .info = {type, class_name, architecture}, .adopted_code = "modeling_nemotron_h",                              \
    .defaults = GK_JSON("max_position_embeddings": 4096, "num_key_value_heads": 8, "head_dim": 128,               \
        "layer_norm_epsilon": 1e-5, "ssm_state_size": 128, "mamba_num_heads": 128, "mamba_head_dim": 64,          \
        "n_groups": 8, "conv_kernel": 4, "n_group": 1, "topk_group": 1, "n_shared_experts": 1,                    \
        "norm_topk_prob": true, "routed_scaling_factor": 1, "num_experts_per_tok": 2),                            \
    .fixed = GK_MAMBA_BIASES GK_JSON(, "mlp_hidden_act": "relu2", "mamba_hidden_act": ["silu", "swish"],          \
                                     "sliding_window": null),                                                     \
    .spellings = GK_JSON("attention_head_dim": "head_dim", "layer_types": "layers_block_type"),                   \
    .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "num_hidden_layers", "*expand", "norm_eps", "rms_norm_eps",         \
        "mamba_dt_m*", "mamba_dt_init_floor", "mamba_state_dim", "mamba_num_groups", "num_query_groups",          \
        "time_step_rank", "rope_theta", "partial_rotary_factor", "*intermediate_size", "n_*_experts",             \
        "num_experts_per_tok", "n_group", "topk_group", "norm_topk_prob", "routed_scaling_factor", "mtp_*",       \
        "num_nextn_predict_layers", "moe_latent_size", "moe_shared_expert_overlap"),                              \
    .tensors = GK_TENSOR_TABLES(tensors), .has_own_layers = true, .has_own_rope = true, .write_keys = write_keys, \
    .needs = needs

static const gk_family with_experts = {
    NEMOTRON_H("nemotron_h", "NemotronHForCausalLM", "nemotron_h_moe"),
    .keys = GK_KEY_TABLES(keys, gk_mamba_keys, gk_mamba2_keys, expert_keys),
    .write_stored_keys = add_prediction_layer, .rename = rename_prediction};
// clang-format on

static const gk_family *variant(const gk_checkpoint *checkpoint, const json_t *config)
{
    (void)checkpoint;
    for (const char *const *key = GK_KEYS(LIST, "layer_types", PATTERN); *key; key++) {
        for (size_t i = 0; i < GK_MAX_LAYERS; i++) {
            if (kind_at(json_object_get(config, *key), i) == GK_HAS_EXPERTS)
                return &with_experts;
        }
    }
    return NULL;
}

const gk_family gk_nemotron_h_families[] = {
    {NEMOTRON_H("nemotron_h", "NemotronHForCausalLM", "nemotron_h"),
     .keys = GK_KEY_TABLES(keys, gk_mamba_keys, gk_mamba2_keys), .variant = variant},
    {NEMOTRON_H("nemotron_h_puzzle", "NemotronHPuzzleForCausalLM", "nemotron_h_moe"),
     .keys = GK_KEY_TABLES(keys, gk_mamba_keys, gk_mamba2_keys, expert_keys),
     .write_stored_keys = gk_drop_prediction_layers},
    {0},
};
