/* Command R, and Cohere 2 with and without experts. Their rope pairs neighbours, as llama.cpp's does. */
#include "libgguf/import/import.h"

/* Dense layers shift the usual pattern of sliding layers. Softmax is taken over the chosen experts alone. */
static gk_status write_expert_keys(gk_import *job, gk_error *err)
{
    if (gk_metadata_count(job, "leading_dense_block_count") > 0 && !gk_config_get(job->config, "layer_types"))
        return gk_config_refuse("layer_types", NULL, ", and a model with dense layers must have it", err);
    if (!gk_json_is(gk_config_get(job->config, "expert_selection_fn"), "softmax"))
        return GK_OK;
    return gk_metadata_set(job, "expert_weights_norm", GK_VALUE_BOOL, &(bool){true}, err);
}

// clang-format off
static const gk_key_map keys[] = {
    {.from = "model_max_length", .to = "context_length", .is_optional = true},
    {.from = "logit_scale", .to = "logit_scale", .kind = GK_COPY_REAL},
    {0},
};

/* Layers have RMS norms if there is an epsilon for them. */
static const gk_key_map experts[] = {
    {.from = "prefix_dense_intermediate_size", .to = "feed_forward_length", .is_optional = true},
    {.from = "rms_norm_eps", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL, .is_optional = true},
    {.from = "intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "num_shared_experts", .to = "expert_shared_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {.from = "intermediate_size", .times = "num_shared_experts", .to = "expert_shared_feed_forward_length",
     .kind = GK_COPY_COUNT_OR_ZERO},
    {.from = "expert_selection_fn", .to = "expert_gating_func", .choices = GK_GATING_FUNCTIONS},
    {.from = "norm_topk_prob", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    GK_DENSE_LAYER_KEYS,
    {0},
};

#define DEFAULTS \
    GK_JSON("max_position_embeddings": 8192, "layer_norm_eps": 1e-5, "logit_scale": 0.0625, "tie_word_embeddings": true)
#define DENSE .keys = GK_KEY_TABLES(keys, gk_size_keys, gk_layer_norm_keys), \
    .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)
#define SLIDING .sliding_list = {.is_written = true, .is_needed = true, .period = 4}

/* Published configurations spell out what transformers' classes always do. */
#define COHERE2 \
    GK_SILU GK_JSON(, "position_embedding_type": "rope_gptj", "order_of_interleaved_layers": "local_attn_first", \
                    "use_gated_activation": true, "use_parallel_block": true)
#define IGNORED "layer_switch", "use_embedding_sharing", "use_parallel_embedding"

const gk_family gk_cohere_families[] = {
    {.info = {"cohere", "CohereForCausalLM", "command-r"}, DENSE,
     .defaults = DEFAULTS GK_JSON(, "rope_theta": 5e5), .fixed = GK_SILU GK_JSON(, "tie_word_embeddings": true),
     .ignored_keys = GK_KEYS("use_qk_norm", "max_position_embeddings")},
    {.info = {"cohere2", "Cohere2ForCausalLM", "cohere2"}, DENSE, SLIDING, .ignored_keys = GK_KEYS(IGNORED),
     .defaults = DEFAULTS GK_JSON(, "sliding_window": 4096), .fixed = COHERE2 GK_JSON(, "tie_word_embeddings": true)},
    {.info = {"cohere2_moe", "Cohere2MoeForCausalLM", "cohere2moe"}, SLIDING,
     .ignored_keys = GK_KEYS(IGNORED, GK_PREDICTION_KEYS), .write_stored_keys = gk_drop_prediction_layers,
     .defaults = DEFAULTS GK_JSON(, "sliding_window": 4096, "head_dim": 128, "num_experts_per_tok": 2,
                                  "num_shared_experts": 0, "expert_selection_fn": "softmax", "norm_topk_prob": true,
                                  "first_k_dense_replace": 0),
     .fixed = COHERE2 GK_JSON(, "shared_expert_combination_strategy": "average",
                              "prefix_dense_sliding_window_pattern": 1),
     .keys = GK_KEY_TABLES(experts, keys, gk_size_keys, gk_layer_norm_keys, gk_expert_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors), .write_keys = write_expert_keys},
    {0},
};
// clang-format on
