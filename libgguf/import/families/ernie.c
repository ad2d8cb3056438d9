/* ERNIE 4.5, with and without experts. Its rope pairs neighbours, as llama.cpp's does. */
#include "libgguf/import/import.h"

// clang-format off
static const gk_tensor_map router[] = {
    {.from = "layers.{layer}.mlp.moe_statics.e_score_correction_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = "layers.{layer}.mlp.gate.moe_statics.e_score_correction_bias", .to = "exp_probs_b",
     .default_suffix = ".bias"},
    {0},
};

static const gk_key_map experts[] = {
    {.from = "moe_num_experts", .to = "expert_count"},
    {.from = "moe_k", .to = "expert_used_count"},
    {.from = "moe_layer_start_index", .to = "leading_dense_block_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {.to = "interleave_moe_layer_step", .constant = "1"},
    {0},
};

#define DEFAULTS \
    GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "tie_word_embeddings": true)
/* llama.cpp would load some biases, and not add them. */
#define FIXED GK_SILU GK_JSON(, "use_bias": false, "use_rmsnorm": true, "compression_ratio": 1)
#define IGNORED "use_flash_attention", "fuse_softmax_mask", "weight_share_add_bias", "ignored_index"

const gk_family gk_ernie_families[] = {
    {.info = {"ernie4_5", "Ernie4_5ForCausalLM", "ernie4_5"}, .other_classes = GK_KEYS("Ernie4_5_ForCausalLM"),
     .adopted_code = "modeling_ernie4_5.", .fixed = FIXED, .ignored_keys = GK_KEYS(IGNORED),
     .defaults = DEFAULTS GK_JSON(, "head_dim": 128, "num_key_value_heads": 2),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)},
    /* The tensors show where the layers with experts end. */
    {.info = {"ernie4_5_moe", "Ernie4_5_MoeForCausalLM", "ernie4_5-moe"}, .adopted_code = "modeling_ernie4_5_moe.",
     .defaults = DEFAULTS GK_JSON(, "num_key_value_heads": 4, "moe_k": 6, "num_shared_experts": 2,
                                  "moe_layer_start_index": 1),
     .spellings = GK_JSON("moe_num_shared_experts": "num_shared_experts"),
     .fixed = FIXED GK_JSON(, "moe_layer_interval": 1, "moe_gate_act": "softmax", "moe_gate": ["topk", "top2_fused"]),
     .ignored_keys = GK_KEYS(IGNORED, "moe_layer_end_index", "moe_norm_min", "moe_capacity", "moe_use_aux_free",
                             GK_PREDICTION_KEYS, "multi_token_pred_lambda", "sinkhorn_*"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, experts, gk_shared_expert_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors, router),
     .write_stored_keys = gk_drop_prediction_layers},
    {0},
};
// clang-format on
