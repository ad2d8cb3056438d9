/* Models with Qwen3's attention and routed experts, of which most have sliding layers and a shared expert. */
#include "libgguf/import/import.h"

static gk_status check_dots1_heads(gk_import *job, gk_error *err)
{
    if (job->hparams.layers[0].n_kv_heads == job->hparams.layers[0].n_heads)
        return GK_OK;
    return gk_config_refuse("num_key_value_heads", gk_config_get(job->config, "num_key_value_heads"),
                            ", but llama.cpp's dots1 needs one for each head", err);
}

/* Only AFMoE's sliding layers have rope, but llama.cpp leaves it out of every fourth layer. */
static gk_status check_afmoe_layers(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    GK_TRY(gk_sliding_layers(job, slides, err));
    for (uint32_t i = 0; i < job->hparams.n_layers; i++) {
        if (slides[i] != ((i + 1) % 4 != 0))
            return gk_config_refuse("layer_types", gk_config_get(job->config, "layer_types"),
                                    ", but llama.cpp's afmoe needs full attention in every fourth layer alone", err);
    }
    return GK_OK;
}

/* Only Flint's sliding layers have rope. Its first layers are dense, and are listed by their numbers. */
static gk_status write_flint_layers(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    GK_TRY(gk_sliding_layers(job, slides, err));
    const gk_list list = {GK_VALUE_BOOL, job->hparams.n_layers, slides};
    GK_TRY(gk_metadata_set(job, "attention.rope_pattern", GK_VALUE_ARRAY, &list, err));
    const json_t *dense = gk_config_get(job->config, "mlp_only_layers");
    uint32_t n_dense = 0;
    while (json_is_integer(json_array_get(dense, n_dense)) &&
           json_integer_value(json_array_get(dense, n_dense)) == n_dense)
        n_dense++;
    if (!json_is_array(dense) || n_dense != json_array_size(dense))
        return gk_config_refuse("mlp_only_layers", dense, ", but llama.cpp needs the dense layers to come first", err);
    const uint32_t n_shared = gk_metadata_count(job, "expert_shared_feed_forward_length") /
                              gk_metadata_count(job, "expert_feed_forward_length");
    GK_TRY(gk_metadata_set_real(job, "expert_weights_scale", 1, err));
    GK_TRY(gk_metadata_set_count(job, "expert_shared_count", n_shared, err));
    return gk_metadata_set_count(job, "leading_dense_block_count", n_dense, err);
}

/* llama.cpp gives Beam's full layers no rope. */
static gk_status check_beam_rope(gk_import *job, gk_error *err)
{
    const json_t *full = json_object_get(gk_config_get(job->config, "rope_parameters"), "full_attention");
    if (json_is_null(full))
        return GK_OK;
    return gk_config_refuse("rope_parameters.full_attention", full, ", but llama.cpp needs it to be null", err);
}

// clang-format off
#define LAYER "layers.{layer}."
static const gk_tensor_map tensors[] = {
    {.from = LAYER "self_attn.gate_proj", .to = "attn_gate"},
    {.from = LAYER "self_attn.g_proj", .to = "attn_gate"},
    {.from = LAYER "self_attn.gate_bias", .to = "attn_gate", .default_suffix = ".bias"},
    {.from = LAYER "self_attn.softmax_offset", .to = "attn_sinks", .default_suffix = ".weight"},
    {.from = LAYER "self_attn.sinks", .to = "attn_sinks", .default_suffix = ".weight"},
    {.from = LAYER "mlp.router.gate", .to = "ffn_gate_inp"},
    {.from = LAYER "mlp.expert_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = LAYER "mlp.experts.e_score_correction_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = LAYER "moe.router.expert_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = LAYER "pre_mlp_layernorm", .to = "ffn_norm"},
    {.from = LAYER "pre_feedforward_layernorm", .to = "ffn_norm"},
    {.from = LAYER "post_attn_norm", .to = "post_attention_norm"},
    {.from = LAYER "post_self_attn_layernorm", .to = "post_attention_norm"},
    {.from = LAYER "post_ffn_norm", .to = "post_ffw_norm"},
    {.from = LAYER "post_mlp_layernorm", .to = "post_ffw_norm"},
    {0},
};

static const gk_key_map dots1[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "n_shared_experts", .to = "expert_shared_count"},
    {0},
};

static const gk_key_map afmoe[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "num_shared_experts", .to = "expert_shared_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

static const gk_key_map mellum[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "norm_topk_prob", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {0},
};

static const gk_key_map lengths[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "shared_expert_intermediate_size", .to = "expert_shared_feed_forward_length"},
    {.from = "norm_topk_prob", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {.to = "expert_gating_func", .constant = "2"},
    {0},
};

static const gk_key_map kolibri[] = {
    {.from = "moe_intermediate_size", .to = "feed_forward_length"},
    {.to = "expert_shared_count", .constant = "1"},
    {0},
};

static const gk_key_map laguna[] = {
    {.from = "num_hidden_layers", .to = "block_count"},
    {.from = "num_attention_heads_per_layer", .to = "attention.head_count", .is_optional = true, .is_per_layer = true},
    {0},
};

static const gk_key_map beam[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "final_logit_softcapping", .to = "final_logit_softcapping", .kind = GK_COPY_REAL, .is_optional = true},
    {.to = "attention.temperature_scale", .kind = GK_COPY_REAL, .constant = "0.1"},
    {.to = "attention.temperature_length", .constant = "2048"},
    {0},
};

#define KEYS gk_size_keys, gk_decoder_keys, gk_expert_keys
#define TENSORS .tensors = GK_TENSOR_TABLES(tensors, gk_decoder_tensors, gk_expert_tensors)
#define FOUR_NORMS .tensors = GK_TENSOR_TABLES(tensors, gk_post_norms, gk_decoder_tensors, gk_expert_tensors)
#define DEFAULTS GK_JSON("rms_norm_eps": 1e-6, "head_dim": 128, "num_experts_per_tok": 8, "norm_topk_prob": true)

const gk_family gk_routed_families[] = {
    {.info = {"dots1", "Dots1ForCausalLM", "dots1"}, TENSORS,
     .defaults = GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "first_k_dense_replace": 0,
                         "norm_topk_prob": false, "routed_scaling_factor": 1),
     .spellings = GK_JSON("n_routed_experts": "num_local_experts"),
     .fixed = GK_SILU GK_JSON(, "scoring_func": ["sigmoid", "noaux_tc"], "topk_method": "noaux_tc",
                              "moe_layer_freq": 1),
     .keys = GK_KEY_TABLES(KEYS, dots1, gk_sigmoid_router_keys), .write_stored_keys = check_dots1_heads},
    {.info = {"afmoe", "AfmoeForCausalLM", "afmoe"}, FOUR_NORMS, .adopted_code = "modeling_afmoe.",
     .defaults = GK_JSON("max_position_embeddings": 16384, "rms_norm_eps": 1e-5, "head_dim": 128, "mup_enabled": false,
                         "num_experts_per_tok": 6, "num_shared_experts": 2, "first_k_dense_replace": 1,
                         "routed_scaling_factor": 1, "norm_topk_prob": true, "sliding_window": 1024),
     .spellings = GK_JSON("num_dense_layers": "first_k_dense_replace", "route_scale": "routed_scaling_factor",
                          "route_norm": "norm_topk_prob", "global_attn_every_n_layers": "sliding_window_pattern"),
     .fixed = GK_SILU GK_JSON(, "mup_enabled": true, "score_func": "sigmoid", "num_expert_groups": 1,
                              "num_limited_groups": 1),
     .ignored_keys = GK_KEYS("load_balance_coeff", "use_grouped_mm"),
     .keys = GK_KEY_TABLES(KEYS, afmoe, gk_sigmoid_router_keys), .write_stored_keys = check_afmoe_layers,
     .sliding_list = {.is_written = true, .period = 4}},
    {.info = {"mellum", "MellumForCausalLM", "mellum"}, TENSORS,
     .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 131072, "num_key_value_heads": 4, "sliding_window": 1024,
                                  "rope_theta": 5e5),
     .fixed = GK_SILU GK_JSON(, "use_sliding_window": true),
     .ignored_keys = GK_KEYS("*mlp_layer_types", "mtp_layer_types", GK_PREDICTION_KEYS),
     .write_stored_keys = gk_drop_prediction_layers,
     .keys = GK_KEY_TABLES(KEYS, mellum), .sliding_list = {.is_written = true, .period = 1}, .has_sliding_rope = true},
    {.info = {"flint", "FlintForCausalLM", "flint"}, TENSORS,
     .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 262144, "num_key_value_heads": 4, "sliding_window": 513,
                                  "num_experts_per_tok": 6, "mlp_only_layers": [0, 1]),
     .fixed = GK_SILU GK_JSON(, "decoder_sparse_step": 1, "router_score_function": "sigmoid",
                              "router_expert_bias": false),
     .ignored_keys = GK_KEYS("no_rope_layer_indices"),
     .keys = GK_KEY_TABLES(KEYS, lengths), .write_stored_keys = write_flint_layers,
     .sliding_list = {.is_written = true, .is_needed = true}},
    {.info = {"kolibri1", "Kolibri1ForCausalLM", "kolibri1"}, TENSORS, .fixed = GK_SILU,
     .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 262144, "num_key_value_heads": 4, "sliding_window": 513,
                                  "num_experts_per_tok": 6, "norm_topk_prob": false),
     .ignored_keys = GK_KEYS("intermediate_size"),
     .keys = GK_KEY_TABLES(kolibri, KEYS, lengths),
     .sliding_list = {.is_written = true, .is_needed = true, .period = 5}},
    /* The shape of each attention gate shows its kind. */
    {.info = {"laguna", "LagunaForCausalLM", "laguna"}, TENSORS, .adopted_code = "modeling_laguna.",
     .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 512,
                                  "first_k_dense_replace": 1, "routed_scaling_factor": 1, "rope_theta": 5e5,
                                  "rope_parameters": {"partial_rotary_factor": 0.5}),
     .spellings = GK_JSON("moe_routed_scaling_factor": "routed_scaling_factor"),
     .fixed = GK_SILU GK_JSON(, "moe_apply_router_weight_on_input": false, "decoder_sparse_step": 1),
     .ignored_keys = GK_KEYS("num_attention_heads", "gating", "gating_types", "mlp_only_layers"),
     .keys = GK_KEY_TABLES(laguna, KEYS, lengths, gk_sigmoid_router_keys),
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}, {"yarn", gk_rope_yarn_with_betas}),
     .sliding_list = {.is_written = true, .period = 1}, .has_sliding_rope = true, .has_sliding_rope_length = true},
    {.info = {"beam", "BeamForCausalLM", "beam"}, FOUR_NORMS, .fixed = GK_SILU,
     .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 8192, "num_key_value_heads": 8, "sliding_window": 512,
                                  "first_k_dense_replace": 3, "routed_scaling_factor": 2.5, "n_group": 8,
                                  "topk_group": 4, "final_logit_softcapping": 30,
                                  "rope_parameters": {"full_attention": null}),
     .keys = GK_KEY_TABLES(KEYS, beam, gk_sigmoid_router_keys), .write_keys = check_beam_rope,
     .sliding_list = {.is_written = true, .is_needed = true}, .has_sliding_rope = true},
    {0},
};
// clang-format on
