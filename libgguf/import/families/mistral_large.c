/* The language model of Mistral Large 4, whose tensors transformers saves under Mistral's own names. */
#include "libgguf/import/families/deepseek.h"

static gk_status write_keys(gk_import *job, gk_error *err)
{
    const json_t *rope = json_object_get(job->config->members, "rope_parameters");
    const json_t *weight = json_object_get(rope, "mscale_all_dim");
    if (json_number_value(weight) != 0)
        return gk_config_refuse("rope_parameters.mscale_all_dim", weight, ", but llama.cpp computes as if it were 0",
                                err);
    return gk_write_indexed_keys(job, err);
}

// clang-format off
#define LAYER "layers.{layer}."
#define ATTENTION LAYER "attention."
#define NEGATE {.kind = GK_STEP_SCALE, .number = -1}
#define GROWTH(own, gguf) \
    {.from = own "ssmax_scaling.s", .to = (gguf), .default_suffix = ".weight"}, \
    {.from = own "ssmax_scaling.b", .to = (gguf), .default_suffix = ".bias"}

static const gk_tensor_map tensors[] = {
    {.from = "tok_embeddings", .to = "token_embd"},
    {.from = "norm", .to = "output_norm"},
    {.from = "output", .to = "output"},
    /* The model learns the logarithm of a factor for each of rope's frequencies, and llama.cpp takes a divisor. */
    {.from = "lerope.alpha", .to = "rope_freqs", GK_STEPS(NEGATE, GK_NEGATED_EXP, NEGATE), ".weight"},
    {.from = LAYER "attention_norm", .to = "attn_norm"},
    {.from = ATTENTION "wq", .to = "attn_q"},
    {.from = ATTENTION "wkv_a_with_mqa", .to = "attn_kv_a_mqa"},
    {.from = ATTENTION "kv_a_norm", .to = "attn_kv_a_norm"},
    GK_LATENT_EXPANSION(ATTENTION "wkv_b"),
    {.from = ATTENTION "wo", .to = "attn_output"},
    GROWTH(ATTENTION, "attn_ssmax"),
    {.from = ATTENTION "indexer.q_input_norm", .to = "indexer.q_norm"},
    {.from = ATTENTION "indexer.wq_b", .to = "indexer.attn_q_b"},
    {.from = ATTENTION "indexer.wk", .to = "indexer.attn_k"},
    {.from = ATTENTION "indexer.k_norm", .to = "indexer.k_norm"},
    {.from = ATTENTION "indexer.weights_proj", .to = "indexer.proj"},
    GROWTH(ATTENTION "indexer.", "indexer.ssmax"),
    {.from = LAYER "ffn_norm", .to = "ffn_norm"},
    {.from = LAYER "gate", .to = "ffn_gate_inp"},
    GK_NUMBERED_MATRICES(LAYER "feed_forward", ""),
    GK_NUMBERED_MATRICES(LAYER "experts.{expert}", "_exps"),
    GK_NUMBERED_MATRICES(LAYER "shared_experts", "_shexp"),
    {0},
};

static const gk_key_map keys[] = {
    {.constant = "1e-6", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {.from = "no_rope_layers", .to = "attention.rope_pattern", .kind = GK_COPY_BOOL, .is_per_layer = true},
    {.from = "kv_source_layers", .to = "attention.kv_source_map", .kind = GK_COPY_COUNT_OR_ZERO, .is_per_layer = true,
     .is_optional = true},
    {.from = "final_logit_softcapping", .to = "final_logit_softcapping", .kind = GK_COPY_REAL},
    {0},
};

const gk_family gk_mistral_large_families[] = {
    {.info = {"mistral_large4", "MistralLarge4ForConditionalGeneration", "mistral-large4"},
     .tensors = GK_TENSOR_TABLES(tensors), .write_keys = write_keys, .has_own_layers = true,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, gk_routed_keys, gk_indexer_keys, keys),
     .rope_scalings = GK_ROPE_SCALINGS({"yarn", gk_rope_yarn}),
     .defaults = GK_JSON("max_position_embeddings": 1048576, "rms_norm_eps": 1e-5, "n_shared_experts": 1,
                         "routed_scaling_factor": 1.0, "norm_topk_prob": true, "scoring_func": "softmax",
                         "first_k_dense_replace": 1, "index_skip_topk_offset": 2, "final_logit_softcapping": 30,
                         "rope_parameters": {"rope_type": "yarn", "factor": 2048, "attention_factor": 1,
                                             "original_max_position_embeddings": 512}),
     .fixed = GK_SILU GK_JSON(, "scoring_func": "softmax", "norm_topk_prob": true, "q_lora_rank": null),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "layer_types", "index_topk_pattern")},
    {0},
};
// clang-format on
