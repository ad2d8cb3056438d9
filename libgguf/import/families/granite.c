/* Granite: dense, with experts, and with sliding layers. */
#include "libgguf/import/families/granite.h"

#include <string.h>

/* A layer's base is 0 if it has no rope. llama.cpp has one base for all the others. */
static gk_status write_rope_layers(gk_import *job, gk_error *err)
{
    static const char key[] = "layer_rope_theta";
    const json_t *bases = gk_config_get(job->config, key);
    const size_t count = gk_metadata_count(job, "block_count");
    if (!bases || count > GK_MAX_LAYERS)
        return GK_OK;
    const json_t *base = json_object_get(gk_config_get(job->config, "rope_parameters"), "rope_theta");
    base = base ? base : gk_config_get(job->config, "rope_theta");
    bool has_rope[GK_MAX_LAYERS];
    for (size_t i = 0; i < count; i++) {
        const double own = json_number_value(json_array_get(bases, i));
        has_rope[i] = own != 0;
        if (json_array_size(bases) != count || (has_rope[i] && own != json_number_value(base)))
            return gk_config_refuse(key, bases, ", but llama.cpp needs 0 or 'rope_theta' for each layer", err);
    }
    if (!memchr(has_rope, true, count))
        return gk_config_refuse(key, bases, ", but llama.cpp needs a layer with rope", err);
    if (!memchr(has_rope, false, count))
        return GK_OK;
    return gk_metadata_set(job, "attention.rope_pattern", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_BOOL, count, has_rope},
                           err);
}

// clang-format off
#define MOE "layers.{layer}.block_sparse_moe"
#define SHARED "layers.{layer}.shared_mlp"
const gk_tensor_map gk_granite_experts[] = {
    {.from = MOE ".router", .to = "ffn_gate_inp"},
    {.from = MOE ".router.layer", .to = "ffn_gate_inp"},
    {.from = MOE ".input_linear", .to = "ffn_gate_exps", .steps = GK_STEPS(GK_SLICE_ROWS(0, 2))},
    {.from = MOE ".input_linear", .to = "ffn_up_exps", .steps = GK_STEPS(GK_SLICE_ROWS(1, 2))},
    {.from = MOE ".output_linear", .to = "ffn_down_exps"},
    GK_STACKED_EXPERTS(MOE),
    {.from = SHARED ".input_linear", .to = "ffn_gate_shexp", .steps = GK_STEPS(GK_SLICE_ROWS(0, 2))},
    {.from = SHARED ".input_linear", .to = "ffn_up_shexp", .steps = GK_STEPS(GK_SLICE_ROWS(1, 2))},
    {.from = SHARED ".output_linear", .to = "ffn_down_shexp"},
    {0},
};

/* This architecture keeps each gate with its up projection. */
static const gk_tensor_map sliding[] = {
    {.from = "layers.{layer}.self_attn.sinks", .to = "attn_sinks", .default_suffix = ".weight"},
    {.from = MOE ".input_linear", .to = "ffn_gate_up_exps"},
    {.from = MOE ".experts.gate_up_proj", .to = "ffn_gate_up_exps", .default_suffix = ".weight"},
    {.from = SHARED ".input_linear", .to = "ffn_up_shexp"},
    {0},
};

const gk_key_map gk_granite_multipliers[] = {
    {.from = "attention_multiplier", .to = "attention.scale", .kind = GK_COPY_REAL},
    {.from = "embedding_multiplier", .to = "embedding_scale", .kind = GK_COPY_REAL},
    {.from = "residual_multiplier", .to = "residual_scale", .kind = GK_COPY_REAL},
    {.from = "logits_scaling", .to = "logit_scale", .kind = GK_COPY_REAL},
    {0},
};

static const gk_key_map shared_length[] = {
    {.from = "shared_intermediate_size", .to = "expert_shared_feed_forward_length", .kind = GK_COPY_COUNT_OR_ZERO,
     .is_optional = true},
    {0},
};

#define GRANITE .fixed = GK_SILU, .rope_scalings = GK_ROPE_SCALINGS(GK_ALL_SCALINGS)
#define ONES \
    GK_JSON("attention_multiplier": 1, "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1, \
            "rope_theta": 1e4)
#define DEFAULTS ONES GK_JSON(, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "num_experts_per_tok": 2)
#define DENSE_KEYS .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_granite_multipliers)
#define EXPERT_KEYS \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_granite_multipliers, gk_expert_keys, shared_length)
#define EXPERTS GRANITE, EXPERT_KEYS, .defaults = DEFAULTS, \
    .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors, gk_granite_experts)
#define SLIDING GRANITE, .write_keys = write_rope_layers, \
    .sliding_list = {.is_written = true, .is_needed = true, .full_first = true, .period = 4}, \
    .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors, sliding, gk_granite_experts)

const gk_family gk_granite_families[] = {
    {.info = {"granite", "GraniteForCausalLM", "granite"}, GRANITE, DENSE_KEYS, .defaults = DEFAULTS,
     .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors)},
    {.info = {"granitemoe", "GraniteMoeForCausalLM", "granitemoe"}, EXPERTS},
    {.info = {"granitemoeshared", "GraniteMoeSharedForCausalLM", "granitemoe"}, EXPERTS},
    {.info = {"granite_swa", "GraniteSWAForCausalLM", "granite_swa"}, SLIDING, DENSE_KEYS,
     .defaults = ONES GK_JSON(, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "sliding_window": 128,
                              "num_key_value_heads": 4, "tie_word_embeddings": true)},
    {.info = {"granitemoe_swa", "GraniteMoeSWAForCausalLM", "granite_swa"}, SLIDING, EXPERT_KEYS,
     .defaults = DEFAULTS GK_JSON(, "sliding_window": 128)},
    {0},
};
// clang-format on
