/* The language models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL. */
#include "libgguf/base/text.h"
#include "libgguf/import/import.h"

#include <stdio.h>

/* The projector gives each token a further vector for each of these layers, which the model must expect. */
static gk_status count_deepstack_layers(gk_import *job, gk_error *err)
{
    const json_t *layers = json_object_get(gk_config_get(job->config, "vision_config"), "deepstack_visual_indexes");
    const uint32_t count = layers ? (uint32_t)gk_min(json_array_size(layers), GK_MAX_LAYERS) : 3;
    if (count >= gk_metadata_count(job, "block_count"))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its projector feeds %u layers, and llama.cpp cannot feed the last one",
                       count);
    return gk_metadata_set_count(job, "n_deepstack_layers", count, err);
}

/* The published checkpoints hold each expert's matrices transposed, and those that transformers 5 saves do not. Only
 * the shapes tell them apart. One of the two stacks may have square matrices, but never both. */
static const char *mark_transposed(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    if (!gk_key_is_among(name, GK_KEYS("*.experts.gate_up_proj", "*.experts.down_proj")))
        return name;
    for (const gk_stored *stored = job->store.tensors; stored < job->store.tensors + job->store.n_tensors; stored++) {
        const bool is_down = gk_ends_with(stored->name, ".experts.down_proj");
        const uint32_t row_length = gk_metadata_count(job, is_down ? "expert_feed_forward_length" : "embedding_length");
        if ((is_down || gk_ends_with(stored->name, ".experts.gate_up_proj")) && stored->shape[0] != row_length) {
            snprintf(buffer, GK_NAME_BYTES, "%s_transposed", name);
            return buffer;
        }
    }
    return name;
}

// clang-format off
#define STACK(name) "layers.{layer}.mlp.experts." name "_proj_transposed"
static const gk_tensor_map experts[] = {
    {.from = STACK("gate_up"), .to = "ffn_gate_exps", GK_STEPS(GK_TRANSPOSE, GK_SLICE_ROWS(0, 2)), ".weight"},
    {.from = STACK("gate_up"), .to = "ffn_up_exps", GK_STEPS(GK_TRANSPOSE, GK_SLICE_ROWS(1, 2)), ".weight"},
    {.from = STACK("down"), .to = "ffn_down_exps", GK_STEPS(GK_TRANSPOSE), ".weight"},
    {0},
};
static const gk_key_map expert_length[] = {{.from = "moe_intermediate_size", .to = "expert_feed_forward_length"}, {0}};

#define QWEN .window_is_opt_in = true, .tokenizer_class = "Qwen2Tokenizer"
#define DENSE \
    .fixed = GK_SILU, .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), \
    .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)
#define QWEN2_VL QWEN, DENSE, \
    .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6, \
                        "mrope_section": [16, 24, 24])
#define QWEN3_DEFAULTS \
    GK_JSON("max_position_embeddings": 128000, "rms_norm_eps": 1e-6, "rope_theta": 5e5, "mrope_section": [24, 20, 20])

const gk_family gk_qwen_vl_families[] = {
    {.info = {"qwen2_vl", "Qwen2VLForConditionalGeneration", "qwen2vl"}, QWEN2_VL},
    {.info = {"qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", "qwen2vl"}, QWEN2_VL},
    {.info = {"qwen3_vl", "Qwen3VLForConditionalGeneration", "qwen3vl"}, QWEN, DENSE,
     .defaults = QWEN3_DEFAULTS GK_JSON(, "head_dim": 128), .write_keys = count_deepstack_layers},
    {.info = {"qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", "qwen3vlmoe"}, QWEN,
     .defaults = QWEN3_DEFAULTS GK_JSON(, "num_experts_per_tok": 4), .write_keys = count_deepstack_layers,
     .fixed = GK_SILU GK_JSON(, "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": true),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, expert_length),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors, experts), .rename = mark_transposed},
    {0},
};
// clang-format on
