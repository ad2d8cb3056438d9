/* gpt-oss. The rows of an expert's gate and up projection alternate. As floats its matrices are stored transposed, and
 * as MXFP4 blocks they are not. */
#include "libgguf/import/import.h"

#define EXPERTS "layers.{layer}.mlp.experts."

// clang-format off
static const gk_tensor_map tensors[] = {
    {.from = "layers.{layer}.post_attention_layernorm", .to = "post_attention_norm"},
    {.from = "layers.{layer}.self_attn.sinks", .to = "attn_sinks", .default_suffix = ".weight"},
    {.from = "layers.{layer}.mlp.router", .to = "ffn_gate_inp"},
    {.from = EXPERTS "gate_up_proj", .to = "ffn_gate_exps", GK_STEPS(GK_TRANSPOSE, GK_ALTERNATE_ROWS(0, 2)), ".weight"},
    {.from = EXPERTS "gate_up_proj", .to = "ffn_up_exps", GK_STEPS(GK_TRANSPOSE, GK_ALTERNATE_ROWS(1, 2)), ".weight"},
    {.from = EXPERTS "down_proj", .to = "ffn_down_exps", GK_STEPS(GK_TRANSPOSE), ".weight"},
    {.from = EXPERTS "gate_up_proj_blocks", .to = "ffn_gate_exps", GK_STEPS(GK_ALTERNATE_ROWS(0, 2)), ".weight"},
    {.from = EXPERTS "gate_up_proj_blocks", .to = "ffn_up_exps", GK_STEPS(GK_ALTERNATE_ROWS(1, 2)), ".weight"},
    {.from = EXPERTS "down_proj_blocks", .to = "ffn_down_exps", .default_suffix = ".weight"},
    {.from = EXPERTS "gate_up_proj_bias", .to = "ffn_gate_exps", GK_STEPS(GK_ALTERNATE_ROWS(0, 2)), ".bias"},
    {.from = EXPERTS "gate_up_proj_bias", .to = "ffn_up_exps", GK_STEPS(GK_ALTERNATE_ROWS(1, 2)), ".bias"},
    {.from = EXPERTS "down_proj_bias", .to = "ffn_down_exps", .default_suffix = ".bias"},
    {0},
};

static const gk_key_map keys[] = {
    {.from = "intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "experts_per_token", .to = "expert_used_count"},
    {0},
};

const gk_family gk_gpt_oss_families[] = {
    {.info = {"gpt_oss", "GptOssForCausalLM", "gpt-oss"}, .tensors = GK_TENSOR_TABLES(tensors, gk_decoder_tensors),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, keys),
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}, {"yarn", gk_rope_yarn_with_any_ramp}),
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 64, "sliding_window": 128,
                         "num_key_value_heads": 8, "num_experts_per_tok": 4, "rope_theta": 150000,
                         "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                             "original_max_position_embeddings": 4096}),
     .fixed = GK_JSON("swiglu_alpha": 1.702, "swiglu_limit": [7.0, 7]),
     .ignored_keys = GK_KEYS("hidden_act", "initial_context_length")},
    {0},
};
// clang-format on
