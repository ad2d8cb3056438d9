/* Llama, Mistral, Mixtral, and the classes that compute just what Llama does. */
#include "libgguf/import/import.h"

const gk_tensor_map gk_mixtral_tensors[] = {
    {.from = "layers.{layer}.block_sparse_moe.gate", .to = "ffn_gate_inp"},
    {.from = "layers.{layer}.block_sparse_moe.experts.{expert}.w1", .to = "ffn_gate_exps"},
    {.from = "layers.{layer}.block_sparse_moe.experts.{expert}.w2", .to = "ffn_down_exps"},
    {.from = "layers.{layer}.block_sparse_moe.experts.{expert}.w3", .to = "ffn_up_exps"},
    GK_STACKED_EXPERTS("layers.{layer}.block_sparse_moe"),
    {0},
};

// clang-format off
#define LLAMA .rope_scalings = GK_ROPE_SCALINGS(GK_ALL_SCALINGS)
#define DENSE LLAMA, .fixed = GK_SILU, .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), \
    .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors)

const gk_family gk_llama_families[] = {
    {.info = {"llama", "LlamaForCausalLM", "llama"}, DENSE, .other_classes = GK_KEYS("LlamaModel"),
     .defaults = GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-6)},
    {.info = {"mistral", "MistralForCausalLM", "llama"}, DENSE, .other_classes = GK_KEYS("MistralModel"),
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "sliding_window": 4096)},
    {.info = {"ministral", "MinistralForCausalLM", "llama"}, DENSE,
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "sliding_window": 4096)},
    {.info = {"internlm3", "InternLM3ForCausalLM", "llama"}, DENSE, .adopted_code = "modeling_internlm3.",
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "head_dim": 128),
     .ignored_keys = GK_KEYS("bias")},
    {.info = {"iquestcoder", "IQuestCoderForCausalLM", "llama"}, DENSE, .adopted_code = "modeling_iquestcoder.",
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 128)},
    {.info = {"mixtral", "MixtralForCausalLM", "llama"}, LLAMA,
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                         "num_experts_per_tok": 2),
     .fixed = GK_SILU GK_JSON(, "norm_topk_prob": true),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys),
     .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors, gk_mixtral_tensors, gk_expert_tensors)},
    {0},
};
// clang-format on
