/* GLM 4 and 5, with the language models of GLM-4V and GLM-OCR, and Solar Open, which llama.cpp runs as GLM 4.5. */
#include "libgguf/import/families/deepseek.h"

static const gk_tensor_map dense[] = {
    {.from = "layers.{layer}.post_self_attn_layernorm", .to = "post_attention_norm"},
    {.from = "layers.{layer}.post_mlp_layernorm", .to = "post_ffw_norm"},
    {.from = "layers.{layer}.mlp.gate_up_proj", .to = "ffn_up"},
    {0},
};

gk_selection gk_separate_pairs(uint64_t head, uint64_t n_rotated)
{
    n_rotated = gk_min(n_rotated, head);
    return (gk_selection){
        .group = head,
        .runs = {{0, 1, {{n_rotated / 2, 2}, {2, 1}}}, {.first = n_rotated, .length = head - n_rotated}}};
}

/* GLM's rope pairs neighbours. With sections, that of llama.cpp pairs the two halves of what it turns. */
static gk_selection separate_pairs(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    const uint64_t head = job->hparams.layers[0].key_length;
    if (!gk_metadata_has(job, "rope.dimension_sections"))
        return (gk_selection){.group = head, .runs = {{.length = head}}};
    return gk_separate_pairs(head, job->hparams.rope_length);
}

static const gk_tensor_map sectioned_heads[] = {
    {.from = "layers.{layer}.self_attn.q_proj", .to = "attn_q", .steps = GK_STEPS(GK_SELECT_ROWS(separate_pairs))},
    {.from = "layers.{layer}.self_attn.k_proj", .to = "attn_k", .steps = GK_STEPS(GK_SELECT_ROWS(separate_pairs))},
    {0},
};

/* ---- GLM 4.5 ---- */

static const gk_tensor_map norm_before_experts[] = {
    {.from = "layers.{layer}.post_attention_layernorm", .to = "post_attention_norm"},
    {0},
};

static gk_status write_expert_keys(gk_import *job, gk_error *err)
{
    gk_config_get(job->config, "use_qk_norm"); /* llama.cpp goes by the tensors */
    return gk_write_expert_groups(job, err);
}

static bool needs_head_norms(const gk_import *job, const char *gguf_name)
{
    return json_is_true(gk_config_get(job->config, "use_qk_norm")) &&
           gk_key_is_among(gguf_name, GK_KEYS("*.attn_q_norm.weight", "*.attn_k_norm.weight"));
}

// clang-format off
#define DENSE(...) \
    .fixed = GK_SILU, .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), \
    .tensors = GK_TENSOR_TABLES(__VA_ARGS__, gk_decoder_tensors, gk_prediction_tensors), \
    .write_stored_keys = gk_keep_prediction_layers, .ignored_keys = GK_KEYS(GK_PREDICTION_KEYS)
#define ROUTER GK_JSON("rms_norm_eps": 1e-5, "n_shared_experts": 1, "n_group": 1, "topk_group": 1, \
                       "norm_topk_prob": true, "scoring_func": "sigmoid", )
#define EXPERTS \
    .fixed = GK_SIGMOID_ROUTER, .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_routed_keys), \
    .tensors = GK_TENSOR_TABLES(norm_before_experts, gk_decoder_tensors, gk_expert_tensors, gk_prediction_tensors), \
    .write_keys = write_expert_keys, .write_stored_keys = gk_keep_prediction_layers, .needs = needs_head_norms, \
    .ignored_keys = GK_KEYS(GK_ROUTED_IGNORED)
#define EXPERT_DEFAULTS ROUTER GK_JSON("n_routed_experts": 128, "num_experts_per_tok": 8, "routed_scaling_factor": 1.0, )
#define LATENT .tensors = GK_LATENT_TENSORS, .write_stored_keys = gk_keep_prediction_layers
#define LATENT_DEFAULTS ROUTER GK_JSON("max_position_embeddings": 202752, "kv_lora_rank": 512, "v_head_dim": 256, \
                                       "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, )

const gk_family gk_glm_families[] = {
    {.info = {"glm4", "Glm4ForCausalLM", "glm4"}, DENSE(dense),
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7, "num_key_value_heads": 2,
                         "head_dim": 128, "partial_rotary_factor": 0.5)},
    {.info = {"glm4v", "Glm4vForConditionalGeneration", "glm4"}, DENSE(sectioned_heads, dense),
     .other_classes = GK_KEYS("Glm46VForConditionalGeneration", "glm46v"),
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "num_key_value_heads": 2,
                         "mrope_section": [8, 12, 12])},
    {.info = {"glm_ocr", "GlmOcrForConditionalGeneration", "glm4"}, DENSE(sectioned_heads, dense),
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_key_value_heads": 8,
                         "mrope_section": [8, 12, 12])},
    {.info = {"glm4_moe", "Glm4MoeForCausalLM", "glm4moe"}, EXPERTS,
     .defaults = EXPERT_DEFAULTS GK_JSON("max_position_embeddings": 131072, "num_key_value_heads": 8,
                                         "first_k_dense_replace": 1, "partial_rotary_factor": 0.5)},
    {.info = {"glm4v_moe", "Glm4vMoeForConditionalGeneration", "glm4moe"}, EXPERTS,
     .defaults = EXPERT_DEFAULTS GK_JSON("max_position_embeddings": 65536, "num_key_value_heads": 8,
                                         "first_k_dense_replace": 1, "partial_rotary_factor": 0.5,
                                         "mrope_section": [8, 12, 12])},
    {.info = {"solar_open", "SolarOpenForCausalLM", "glm4moe"}, EXPERTS, .adopted_code = "modeling_solar_open.SolarOpen",
     .defaults = EXPERT_DEFAULTS GK_JSON("max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 128,
                                         "first_k_dense_replace": 0, "rope_theta": 1e6, "intermediate_size": 10240)},
    {.info = {"glm4_moe_lite", "Glm4MoeLiteForCausalLM", "deepseek2"}, LATENT,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, gk_routed_keys),
     .write_keys = gk_write_latent_keys, .needs = gk_needs_router_bias,
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}, {"yarn", gk_rope_deepseek2_yarn}),
     .defaults = LATENT_DEFAULTS GK_JSON("q_lora_rank": 768, "n_routed_experts": 64, "num_experts_per_tok": 4,
                                         "routed_scaling_factor": 1.8, "first_k_dense_replace": 1),
     .fixed = GK_SIGMOID_ROUTER GK_JSON(, "rope_interleave": true), .ignored_keys = GK_KEYS(GK_LATENT_IGNORED)},
    {.info = {"glm_moe_dsa", "GlmMoeDsaForCausalLM", "glm-dsa"}, LATENT, .has_own_layers = true,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, gk_routed_keys, gk_indexer_keys),
     .write_keys = gk_write_indexed_keys, .needs = gk_needs_indexer,
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}),
     .defaults = LATENT_DEFAULTS GK_JSON("q_lora_rank": 2048, "n_routed_experts": 256, "num_experts_per_tok": 8,
                                         "routed_scaling_factor": 2.5, "first_k_dense_replace": 3, "index_n_heads": 32,
                                         "index_head_dim": 128, "index_topk": 2048, "index_skip_topk_offset": 2),
     .fixed = GK_SIGMOID_ROUTER GK_JSON(, "rope_interleave": true, "indexer_rope_interleave": true),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "layer_types", "index_topk_pattern", "index_share_for_mtp_iteration",
                             "moe_router_dtype")},
    {0},
};
// clang-format on
