/* Hunyuan, with and without experts, and Hy3. */
#include "libgguf/import/import.h"

/* Published configurations repeat the number of experts in use for each layer. */
static gk_status write_experts_used(gk_import *job, gk_error *err)
{
    json_t *value = gk_config_get(job->config, "moe_topk");
    json_t *first = json_is_array(value) ? json_array_get(value, 0) : value;
    bool is_sound = json_integer_value(first) >= 1 && json_integer_value(first) <= GK_MAX_EXPERTS;
    for (size_t i = 1; i < json_array_size(value); i++)
        is_sound &= json_equal(first, json_array_get(value, i)) != 0;
    if (!is_sound)
        return gk_config_refuse("moe_topk", value, ", and must be one number of experts for all layers", err);
    return gk_metadata_set_count(job, "expert_used_count", (uint32_t)json_integer_value(first), err);
}

// clang-format off
static const gk_tensor_map tensors[] = {
    {.from = "layers.{layer}.self_attn.query_layernorm", .to = "attn_q_norm"},
    {.from = "layers.{layer}.self_attn.key_layernorm", .to = "attn_k_norm"},
    {.from = "layers.{layer}.mlp.gate.wg", .to = "ffn_gate_inp"},
    GK_SHARED_EXPERT("layers.{layer}.mlp.shared_mlp"),
    {0},
};

/* llama.cpp gives the router's bias no suffix here. */
static const gk_tensor_map hy3[] = {
    {.from = "layers.{layer}.final_layernorm", .to = "nextn.shared_head_norm"},
    {.from = "layers.{layer}.mlp.router.gate", .to = "ffn_gate_inp"},
    {.from = "layers.{layer}.mlp.expert_bias", .to = "exp_probs_b", .default_suffix = ""},
    {.from = "layers.{layer}.mlp.e_score_correction_bias", .to = "exp_probs_b", .default_suffix = ""},
    {0},
};

static const gk_key_map experts[] = {
    {.from = "num_experts", .to = "expert_count"},
    {.from = "intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "intermediate_size", .to = "expert_shared_feed_forward_length"},
    {.to = "expert_shared_count", .constant = "1"},
    {0},
};

static const gk_key_map hy3_keys[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "moe_intermediate_size", .times = "num_shared_experts", .to = "expert_shared_feed_forward_length"},
    {.from = "router_scaling_factor", .to = "expert_weights_scale", .kind = GK_COPY_REAL},
    {.from = "route_norm", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {.to = "expert_gating_func", .constant = "2"},
    {0},
};

/* Published configurations have the switches of a more general model, and members that only those switches use. */
#define HUNYUAN \
    .defaults = GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-5), .adopted_code = "hunyuan.HunYuan", \
    .spellings = GK_JSON("attention_head_dim": "head_dim"), \
    .fixed = GK_SILU GK_JSON(, "use_qk_norm": true, "use_cla": false, "use_mla": false, "norm_type": "rms", \
                             "use_rotary_pos_emb": true, "add_classification_head": false, "use_mixed_mlp_moe": true, \
                             "moe_layer_num_skipped": 0, "moe_drop_tokens": false, "group_limited_greedy": false, \
                             "position_embedding_xdrope": false, "routed_scaling_factor": [1, false], \
                             "norm_topk_prob": true), \
    .ignored_keys = GK_KEYS("*_id", "cla_share_factor", "class_num", "dense_list", "org_vocab_size", "pool_type", \
                            "moe_intermediate_size", "num_shared_expert", "moe_random_routing_dropped_token", \
                            "n_group", "topk_group", "anyres_*", "vit_*", "num_media_embeds", "skip_cls_token", \
                            "xdrope_section"), \
    .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}, {"yarn", gk_rope_yarn}, {"dynamic", gk_rope_alpha}), \
    .tensors = GK_TENSOR_TABLES(tensors, gk_decoder_tensors, gk_expert_tensors)

const gk_family gk_hunyuan_families[] = {
    {.info = {"hunyuan_v1_dense", "HunYuanDenseV1ForCausalLM", "hunyuan-dense"}, HUNYUAN,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys)},
    {.info = {"hunyuan_v1_moe", "HunYuanMoEV1ForCausalLM", "hunyuan-moe"}, HUNYUAN,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, experts), .write_keys = write_experts_used},
    {.info = {"hy_v3", "HYV3ForCausalLM", "hy_v3"},
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 128, "route_norm": true,
                         "num_key_value_heads": 8, "num_experts_per_tok": 8, "num_shared_experts": 1,
                         "router_scaling_factor": 2.826, "rope_theta": 11158840),
     .fixed = GK_SILU GK_JSON(, "qk_norm": true, "moe_router_use_sigmoid": true, "moe_router_enable_expert_bias": true),
     .ignored_keys = GK_KEYS("mlp_layer_types", "first_k_dense_replace", "expert_hidden_dim", "enable_*_fp32*",
                             "use_grouped_mm", GK_PREDICTION_KEYS),
     .write_stored_keys = gk_keep_prediction_layers,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, hy3_keys),
     .tensors = GK_TENSOR_TABLES(hy3, tensors, gk_decoder_tensors, gk_expert_tensors, gk_prediction_tensors)},
    {0},
};
// clang-format on
