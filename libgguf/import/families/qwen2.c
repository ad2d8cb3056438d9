/* Qwen2, with and without experts. */
#include "libgguf/import/import.h"

static const gk_key_map expert_lengths[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "shared_expert_intermediate_size", .to = "expert_shared_feed_forward_length"},
    {0},
};

// clang-format off
#define QWEN2 .window_is_opt_in = true, .tokenizer_class = "Qwen2Tokenizer"

const gk_family gk_qwen2_families[] = {
    {.info = {"qwen2", "Qwen2ForCausalLM", "qwen2"}, QWEN2, .other_classes = GK_KEYS("Qwen2Model"),
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6),
     .fixed = GK_SILU,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)},
    {.info = {"qwen2_moe", "Qwen2MoeForCausalLM", "qwen2moe"}, QWEN2,
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "num_experts_per_tok": 4),
     .fixed = GK_SILU GK_JSON(, "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": false),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, expert_lengths),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors)},
    {0},
};
// clang-format on
