/* MiniMax M2, and the language model of M3. */
#include "libgguf/import/families/deepseek.h"

#include <string.h>

#define BLOCK "layers.{layer}.block_sparse_moe."
#define SPARSE "sparse_attention_config."

/* ---- M2 ---- */

/* "partial_rotary_factor" overrides "rotary_dim". */
static gk_status write_rope_length(gk_import *job, gk_error *err)
{
    static const char share[] = "partial_rotary_factor";
    json_t *members = job->config->members;
    if (!gk_config_get(job->config, "rotary_dim") || json_is_number(json_object_get(members, share)) ||
        json_object_get(json_object_get(members, "rope_parameters"), share))
        return GK_OK;
    return gk_metadata_copy(job, &(gk_key_map){.from = "rotary_dim", .to = "rope.dimension_count"}, err);
}

static gk_status write_m2_keys(gk_import *job, gk_error *err)
{
    const json_t *types = gk_config_get(job->config, "attn_type_list");
    for (size_t i = 0; i < json_array_size(types); i++) {
        if (json_integer_value(json_array_get(types, i)) != 1)
            return gk_config_refuse("attn_type_list", types, ", but llama.cpp gives each layer full attention", err);
    }
    return write_rope_length(job, err);
}

/* ---- M3. A member that transformers reads has another form in the published configuration. ---- */

/* Reads a list of two names, or else a list of 0 and 1. Without either, every layer is as `fallback` says. */
static gk_status read_layers(const gk_import *job, const char *key, const char *const names[2], const char *old_key,
                             bool fallback, bool out[GK_MAX_LAYERS], gk_error *err)
{
    const uint32_t n_layers = gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS);
    const json_t *numbers = gk_config_get(job->config, old_key);
    const json_t *types = gk_config_get(job->config, key);
    const json_t *list = types ? types : numbers;
    bool is_sound = !list || json_array_size(list) == n_layers;
    for (uint32_t i = 0; is_sound && i < n_layers; i++) {
        const json_t *item = json_array_get(list, i);
        const char *name = json_string_value(item);
        out[i] = !list  ? fallback
                 : name ? gk_key_is_among(name, GK_KEYS(names[1], "minimax_m3_sparse"))
                        : json_integer_value(item) != 0;
        is_sound = !list || json_is_integer(item) || out[i] || gk_json_is(item, names[0]);
    }
    return is_sound ? GK_OK : gk_config_refuse(types ? key : old_key, list, ", and must give each layer's kind", err);
}

static gk_status write_m3_keys(gk_import *job, gk_error *err)
{
    const uint32_t n_layers = gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS);
    bool is_sparse[GK_MAX_LAYERS] = {0};
    GK_TRY(read_layers(job, "layer_types", GK_KEYS("full_attention", "indexed_attention"),
                       SPARSE "sparse_attention_freq", false, is_sparse, err));
    const gk_list list = {GK_VALUE_BOOL, n_layers, is_sparse};
    GK_TRY(gk_metadata_set(job, "attention.indexer.types", GK_VALUE_ARRAY, &list, err));

    GK_TRY(read_layers(job, "mlp_layer_types", GK_KEYS("dense", "sparse"), "moe_layer_freq", true, is_sparse, err));
    uint32_t n_dense = 0;
    while (n_dense < n_layers && !is_sparse[n_dense])
        n_dense++;
    if (memchr(is_sparse + n_dense, false, n_layers - n_dense))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a dense layer follows one with experts, which llama.cpp cannot run");
    return gk_metadata_set_count(job, "leading_dense_block_count", n_dense, err);
}

// clang-format off
static const gk_tensor_map experts[] = {
    {.from = BLOCK "e_score_correction_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = BLOCK "shared_experts.gate_proj", .to = "ffn_gate_shexp"},
    {.from = BLOCK "shared_experts.up_proj", .to = "ffn_up_shexp"},
    {.from = BLOCK "shared_experts.down_proj", .to = "ffn_down_shexp"},
    {0},
};

/* M3 adds 1 to a norm's weights when it uses them. */
#define NORM(own, gguf) {.from = (own), .to = (gguf), .steps = GK_STEPS(GK_ADD(1))}
#define INDEXER(prefix) \
    {.from = prefix "q_proj", .to = "indexer.q_proj"}, {.from = prefix "k_proj", .to = "indexer.k_proj"}, \
    NORM(prefix "q_norm", "indexer.q_norm"), NORM(prefix "k_norm", "indexer.k_norm")
#define FUSED(block, suffix) \
    {.from = block "gate_up_proj", .to = "ffn_gate" suffix, .steps = GK_STEPS(GK_SLICE_ROWS(0, 2))}, \
    {.from = block "gate_up_proj", .to = "ffn_up" suffix, .steps = GK_STEPS(GK_SLICE_ROWS(1, 2))}

static const gk_tensor_map m3_tensors[] = {
    NORM("norm", "output_norm"),
    NORM("layers.{layer}.input_layernorm", "attn_norm"),
    NORM("layers.{layer}.post_attention_layernorm", "ffn_norm"),
    NORM("layers.{layer}.self_attn.q_norm", "attn_q_norm"),
    NORM("layers.{layer}.self_attn.k_norm", "attn_k_norm"),
    INDEXER("layers.{layer}.self_attn.index_"),
    INDEXER("layers.{layer}.self_attn.indexer."),
    FUSED("layers.{layer}.mlp.", ""),
    FUSED("layers.{layer}.mlp.shared_experts.", "_shexp"),
    {0},
};

static const gk_key_map keys[] = {
    {.from = "intermediate_size", .to = "expert_feed_forward_length"},
    {0},
};

static const gk_key_map m3_keys[] = {
    {.from = "dense_intermediate_size", .to = "feed_forward_length"},
    {.constant = "1", .to = "expert_shared_count"},
    {.from = "routed_scaling_factor", .to = "expert_weights_scale", .kind = GK_COPY_REAL},
    {.constant = "true", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {.from = SPARSE "sparse_num_index_heads", .alias = "index_n_heads", .to = "attention.indexer.head_count"},
    {.from = SPARSE "sparse_index_dim", .alias = "index_head_dim", .to = "attention.indexer.key_length"},
    {.from = SPARSE "sparse_topk_blocks", .alias = "index_topk_blocks", .to = "attention.indexer.top_k"},
    {.from = SPARSE "sparse_block_size", .alias = "index_block_size", .to = "attention.indexer.block_size"},
    {.from = SPARSE "sparse_local_block", .alias = "index_local_blocks", .to = "attention.indexer.local_blocks",
     .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

#define DEFAULTS GK_JSON("rms_norm_eps": 1e-6, "rope_theta": 5e6, "head_dim": 128, )
#define FIXED GK_JSON("scoring_func": "sigmoid", "use_routing_bias": true, "use_qk_norm": true, )
#define PREDICTION GK_PREDICTION_KEYS, "use_mtp", "num_mtp_modules", "mtp_transformer_layers"
#define M3 \
    .tensors = GK_TENSOR_TABLES(m3_tensors, gk_decoder_tensors, experts, gk_mixtral_tensors, gk_expert_tensors), \
    .keys = GK_KEY_TABLES(gk_size_keys, m3_keys, gk_decoder_keys, gk_expert_keys, gk_sigmoid_keys, keys), \
    .write_keys = write_m3_keys, .write_stored_keys = gk_drop_prediction_layers, .has_own_layers = true, \
    .sections = GK_KEYS("sparse_attention_config"), \
    .defaults = DEFAULTS GK_JSON("max_position_embeddings": 524288, "num_key_value_heads": 4, "num_experts_per_tok": 4, \
                                 "routed_scaling_factor": 2.0, "index_n_heads": 4, "index_head_dim": 128, \
                                 "index_block_size": 128, "index_topk_blocks": 16, "index_local_blocks": 1), \
    .fixed = FIXED GK_JSON("hidden_act": ["swigluoai", "silu"], "swiglu_alpha": 1.702, "swiglu_limit": [7.0, 7], \
                           "swiglu_beta": [1.0, 1], "n_shared_experts": 1, "qk_norm_type": "per_head", \
                           "use_gemma_norm": true, "attention_output_gate": false, \
                           "sparse_attention_config.use_sparse_attention": true, \
                           "sparse_attention_config.sparse_score_type": "max", \
                           "sparse_attention_config.sparse_init_block": 0), \
    .ignored_keys = GK_KEYS(PREDICTION, "rotary_dim", "shared_intermediate_size", "*.sparse_disable_index_value", \
                            "img_token_compression_config", "process_image_mode", "num_reward_heads", \
                            "merged_hidden_size")

const gk_family gk_minimax_families[] = {
    {.info = {"minimax_m2", "MiniMaxM2ForCausalLM", "minimax-m2"}, .adopted_code = "modeling_minimax_m2.MiniMaxM2",
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, experts, gk_mixtral_tensors, gk_expert_tensors),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, gk_sigmoid_keys, keys),
     .write_keys = write_m2_keys, .write_stored_keys = gk_drop_prediction_layers,
     .defaults = DEFAULTS GK_JSON("max_position_embeddings": 196608, "num_key_value_heads": 8, "num_experts_per_tok": 8),
     .fixed = FIXED GK_SILU GK_JSON(, "qk_norm_type": "per_layer", "shared_intermediate_size": 0),
     .ignored_keys = GK_KEYS(PREDICTION, "mlp_intermediate_size", "shared_moe_mode", "layernorm_*_beta")},
    {.info = {"minimax_m3_vl_text", "MiniMaxM3SparseForCausalLM", "minimax-m3"}, M3,
     .other_classes = GK_KEYS("MiniMaxM3VLForCausalLM")},
    {.info = {"minimax_m3_vl", "MiniMaxM3SparseForConditionalGeneration", "minimax-m3"}, M3},
    {0},
};
// clang-format on
