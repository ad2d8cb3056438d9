/* LFM2, with and without experts, and LFM3, in which most layers have a short convolution in place of attention. */
#include "libgguf/import/families/recurrent.h"

static gk_status write_layers(gk_import *job, gk_error *err)
{
    gk_layers layers = gk_layers_periodic(job, 1, 0);
    GK_TRY(gk_layers_listed(job, "full_attn_idxs", 0, &layers, err));
    GK_TRY(gk_layers_named(job, "layer_types", &layers, err));
    return gk_layers_write_kv_heads(job, &layers, err);
}

/* The length in the configuration may be that of a network without a gate, of which the model has two thirds. */
static gk_status write_dense_keys(gk_import *job, gk_error *err)
{
    uint32_t length;
    uint32_t multiple;
    double factor;
    GK_TRY(gk_config_count(job->config, "intermediate_size", GK_REQUIRED_NUMBER, &length, err));
    GK_TRY(gk_config_count(job->config, "block_ff_dim", length, &length, err));
    GK_TRY(gk_config_count(job->config, "block_multiple_of", 1, &multiple, err));
    GK_TRY(gk_config_real(job->config, "block_ffn_dim_multiplier", 1, &factor, err));
    if (json_is_true(gk_config_get(job->config, "block_auto_adjust_ff_dim"))) {
        length = 2 * length / 3;
        if (factor * length > INT32_MAX)
            return gk_config_refuse("block_ffn_dim_multiplier", gk_config_get(job->config, "block_ffn_dim_multiplier"),
                                    ", which is too large", err);
        if (gk_config_get(job->config, "block_ffn_dim_multiplier"))
            length = ((uint32_t)(factor * length) + multiple - 1) / multiple * multiple;
    }
    GK_TRY(gk_metadata_set_count(job, "feed_forward_length", length, err));
    return write_layers(job, err);
}

/* LFM3's layers of attention slide or not, and it must have some that do. */
static gk_status write_lfm3_keys(gk_import *job, gk_error *err)
{
    static const gk_key_map slides = {.from = "layer_types",
                                      .to = "attention.sliding_window_pattern",
                                      .kind = GK_COPY_BOOL,
                                      .is_per_layer = true,
                                      .choices = GK_SLIDING_LAYERS ", \"conv\": false"};
    const json_t *types = gk_config_get(job->config, "layer_types");
    gk_layers layers = gk_layers_periodic(job, 1, 0);
    bool has_sliding = false;
    for (uint32_t i = 0; i < layers.count; i++) {
        has_sliding |= gk_json_is(json_array_get(types, i), "sliding_attention");
        layers.kinds[i] = gk_json_is(json_array_get(types, i), "conv") ? GK_RECURS : GK_ATTENDS;
    }
    if (!has_sliding)
        return gk_config_refuse("layer_types", types, ", but llama.cpp's lfm3 needs a layer with a sliding window",
                                err);
    GK_TRY(gk_metadata_copy(job, &slides, err));
    return gk_layers_write_kv_heads(job, &layers, err);
}

static bool lfm3_needs(const gk_import *job, const char *gguf_name)
{
    return gk_key_is_among(gguf_name, GK_KEYS("*.post_*_norm.weight")) &&
           json_is_true(gk_config_get(job->config, "use_sandwich_norm"));
}

// clang-format off
#define LAYER "layers.{layer}."
static const gk_tensor_map tensors[] = {
    {.from = "embedding_norm", .to = "token_embd_norm"},
    {.from = LAYER "operator_norm", .to = "attn_norm"},
    {.from = LAYER "conv.in_proj", .to = "shortconv.in_proj"},
    {.from = LAYER "conv.conv", .to = "shortconv.conv"},
    {.from = LAYER "conv.out_proj", .to = "shortconv.out_proj"},
    {.from = LAYER "self_attn.q_layernorm", .to = "attn_q_norm"},
    {.from = LAYER "self_attn.k_layernorm", .to = "attn_k_norm"},
    {.from = LAYER "self_attn.out_proj", .to = "attn_output"},
    {.from = LAYER "ffn_norm", .to = "ffn_norm"},
    {.from = LAYER "feed_forward.w1", .to = "ffn_gate"},
    {.from = LAYER "feed_forward.w2", .to = "ffn_down"},
    {.from = LAYER "feed_forward.w3", .to = "ffn_up"},
    {.from = LAYER "feed_forward.gate", .to = "ffn_gate_inp"},
    {.from = LAYER "feed_forward.expert_bias", .to = "exp_probs_b", NULL, ".bias"},
    {.from = LAYER "feed_forward.experts.{expert}.w1", .to = "ffn_gate_exps"},
    {.from = LAYER "feed_forward.experts.{expert}.w2", .to = "ffn_down_exps"},
    {.from = LAYER "feed_forward.experts.{expert}.w3", .to = "ffn_up_exps"},
    GK_STACKED_EXPERTS(LAYER "feed_forward"),
    {.from = "linear", .to = "dense_2"}, /* the Dense module of an embedding model */
    {0},
};

static const gk_tensor_map lfm3[] = {
    {.from = "embedding_norm", .to = "output_norm"},
    {.from = LAYER "post_operator_norm", .to = "post_attention_norm"},
    {.from = LAYER "post_ffn_norm", .to = "post_ffw_norm"},
    {.from = LAYER "self_attn.gate_proj", .to = "attn_gate"},
    {.from = LAYER "self_attn.g_proj", .to = "attn_gate"},
    {.from = LAYER "feed_forward.gate_proj", .to = "ffn_gate"},
    {.from = LAYER "feed_forward.up_proj", .to = "ffn_up"},
    {.from = LAYER "feed_forward.down_proj", .to = "ffn_down"},
    {0},
};

static const gk_key_map keys[] = {
    {.from = "norm_eps", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {.from = "conv_L_cache", .to = "shortconv.l_cache"},
    {0},
};
static const gk_key_map expert_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "num_dense_layers", .to = "leading_dense_block_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {.to = "expert_gating_func", .constant = GK_JSON(2)}, /* the sigmoid */
    {0},
};
static const gk_key_map lfm3_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "head_dim", .to = "rope.dimension_count"},
    {.from = "sliding_window", .to = "attention.sliding_window"},
    {0},
};

#define DEFAULTS GK_JSON("max_position_embeddings": 128000, "norm_eps": 1e-5, "num_key_value_heads": 8, \
                         "conv_L_cache": 3, "rope_theta": 1e6, "tie_word_embeddings": true)
#define FIXED GK_JSON("conv_bias": false, "block_use_swiglu": true, "use_pos_enc": true)
#define LFM2 .tensors = GK_TENSOR_TABLES(tensors, gk_decoder_tensors), .has_own_layers = true,                   \
    .spellings = GK_JSON("tie_embedding": "tie_word_embeddings"),                                                \
    .ignored_keys = GK_KEYS("block_dim", "block_norm_eps", "block_*_init_scale", "*_use_xavier_init", "conv_dim", \
                            "conv_dim_out", "num_heads", "theta")

const gk_family gk_lfm2_families[] = {
    {.info = {"lfm2", "Lfm2ForCausalLM", "lfm2"}, LFM2, .fixed = FIXED, .adopted_code = "modeling_lfm2.LFM2",
     .other_classes = GK_KEYS("Lfm2Model"),
     .defaults = DEFAULTS GK_JSON(, "intermediate_size": 12288, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
                                  "block_auto_adjust_ff_dim": true),
     .keys = GK_KEY_TABLES(gk_size_keys, keys), .write_keys = write_dense_keys},
    {.info = {"lfm2_moe", "Lfm2MoeForCausalLM", "lfm2moe"}, LFM2, .adopted_code = "modeling_lfm2_moe.Lfm2Moe",
     .defaults = DEFAULTS GK_JSON(, "num_dense_layers": 2, "num_experts_per_tok": 4),
     .fixed = FIXED GK_JSON(, "use_expert_bias": true, "norm_topk_prob": true, "routed_scaling_factor": [1, 1.0]),
     .keys = GK_KEY_TABLES(gk_size_keys, keys, gk_expert_keys, expert_keys), .write_keys = write_layers},
    {.info = {"lfm3", "Lfm3ForCausalLM", "lfm3"}, .has_own_layers = true, .has_sliding_rope = true,
     .defaults = GK_JSON("max_position_embeddings": 128000, "norm_eps": 1e-5, "num_key_value_heads": 4, "head_dim": 128,
         "conv_L_cache": 7, "tie_word_embeddings": true, "sliding_window": 256, "use_sandwich_norm": true,
         "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention":
                             {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5}}),
     .fixed = FIXED GK_JSON(, "use_attention_gate": true), .ignored_keys = GK_KEYS("use_sandwich_norm"),
     .rope_scalings = GK_ROPE_SCALINGS({"proportional", gk_rope_proportional}), .needs = lfm3_needs,
     .keys = GK_KEY_TABLES(gk_size_keys, keys, lfm3_keys), .write_keys = write_lfm3_keys,
     .tensors = GK_TENSOR_TABLES(lfm3, tensors, gk_decoder_tensors)},
    {0},
};
// clang-format on
