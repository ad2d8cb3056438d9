/* The language model of Llama 4. Its rope pairs neighbours, as that of llama.cpp does. */
#include "libgguf/import/import.h"

#define BLOCK "layers.{layer}.feed_forward."

enum {
    PERIOD = 4, /* the last layer of each has full attention and no rope */
    EXPERTS_WITHOUT_NORMS = 128,
};

/* `is_nth` of a layer is whether it is the last of its period. */
static bool follows_period(const json_t *list, uint32_t n_layers, bool (*is_nth)(const json_t *item))
{
    for (uint32_t i = 0; i < n_layers && json_array_size(list) > 0; i++) {
        if (!json_array_get(list, i) || is_nth(json_array_get(list, i)) != ((i + 1) % PERIOD == 0))
            return false;
    }
    return !list || json_is_array(list);
}

static bool is_zero(const json_t *item)
{
    return !json_is_true(item) && json_number_value(item) == 0;
}

static bool is_full(const json_t *item)
{
    return !gk_json_is(item, "chunked_attention");
}

static gk_status check_expert_layers(const gk_import *job, uint32_t n_layers, gk_error *err)
{
    const uint32_t step = gk_metadata_count(job, "interleave_moe_layer_step");
    const json_t *layers = gk_config_get(job->config, "moe_layers");
    bool is_sound = !layers || json_array_size(layers) == n_layers / step;
    for (size_t i = 0; i < json_array_size(layers); i++)
        is_sound &= json_integer_value(json_array_get(layers, i)) == (json_int_t)((i + 1) * step - 1);
    return is_sound
               ? GK_OK
               : gk_config_refuse("moe_layers", layers, ", but llama.cpp goes by 'interleave_moe_layer_step'", err);
}

/* llama.cpp has the layouts of the two published models built in. */
static gk_status check_layers(gk_import *job, gk_error *err)
{
    static const char fourth[] = ", but llama.cpp gives every fourth layer full attention and no rope";
    const uint32_t n_layers = gk_metadata_count(job, "block_count");
    const json_t *value = gk_config_get(job->config, "no_rope_layers");
    if (!follows_period(value, n_layers, is_zero))
        return gk_config_refuse("no_rope_layers", value, fourth, err);
    if (!follows_period(value = gk_config_get(job->config, "layer_types"), n_layers, is_full))
        return gk_config_refuse("layer_types", value, fourth, err);
    if (!gk_config_get(job->config, "attention_chunk_size"))
        return gk_config_refuse("attention_chunk_size", json_null(), ", but llama.cpp has chunks of 8192 tokens", err);
    value = gk_config_get_or_null(job->config, "use_qk_norm");
    if (json_is_true(value) == (gk_metadata_count(job, "expert_count") == EXPERTS_WITHOUT_NORMS))
        return gk_config_refuse("use_qk_norm", value,
                                ", but llama.cpp normalizes queries and keys unless there are 128 experts", err);
    return check_expert_layers(job, n_layers, err);
}

// clang-format off
static const gk_tensor_map tensors[] = {
    {.from = BLOCK "gate_proj", .to = "ffn_gate"},
    {.from = BLOCK "up_proj", .to = "ffn_up"},
    {.from = BLOCK "down_proj", .to = "ffn_down"},
    {.from = BLOCK "router", .to = "ffn_gate_inp"},
    {.from = BLOCK "experts.gate_up_proj", .to = "ffn_gate_exps", GK_STEPS(GK_TRANSPOSE, GK_SLICE_ROWS(0, 2)), ".weight"},
    {.from = BLOCK "experts.gate_up_proj", .to = "ffn_up_exps", GK_STEPS(GK_TRANSPOSE, GK_SLICE_ROWS(1, 2)), ".weight"},
    {.from = BLOCK "experts.down_proj", .to = "ffn_down_exps", GK_STEPS(GK_TRANSPOSE), ".weight"},
    {.from = BLOCK "experts.{expert}.gate_proj", .to = "ffn_gate_exps"},
    {.from = BLOCK "experts.{expert}.up_proj", .to = "ffn_up_exps"},
    {.from = BLOCK "experts.{expert}.down_proj", .to = "ffn_down_exps"},
    {.from = BLOCK "shared_expert.gate_proj", .to = "ffn_gate_shexp"},
    {.from = BLOCK "shared_expert.up_proj", .to = "ffn_up_shexp"},
    {.from = BLOCK "shared_expert.down_proj", .to = "ffn_down_shexp"},
    {0},
};

static const gk_key_map keys[] = {
    {.from = "intermediate_size_mlp", .to = "feed_forward_length"},
    {.from = "intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "interleave_moe_layer_step", .to = "interleave_moe_layer_step"},
    {0},
};

#define LLAMA4 \
    .tensors = GK_TENSOR_TABLES(tensors, gk_decoder_tensors), .write_keys = check_layers, .has_own_layers = true, \
    .keys = GK_KEY_TABLES(gk_size_keys, keys, gk_decoder_keys, gk_expert_keys), \
    .rope_scalings = GK_ROPE_SCALINGS(GK_LLAMA3_SCALINGS), .ignored_keys = GK_KEYS("for_llm_compressor"), \
    .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 500000, "head_dim": 128, \
                        "num_key_value_heads": 8, "num_experts_per_tok": 1, "interleave_moe_layer_step": 1, \
                        "intermediate_size_mlp": 16384, "use_qk_norm": true, "attention_chunk_size": 8192), \
    .fixed = GK_SILU GK_JSON(, "attention_chunk_size": 8192, "no_rope_layer_interval": 4, "floor_scale": 8192, \
                             "attn_scale": 0.1, "attn_temperature_tuning": [true, 4])

const gk_family gk_llama4_families[] = {
    {.info = {"llama4_text", "Llama4ForCausalLM", "llama4"}, LLAMA4},
    {.info = {"llama4", "Llama4ForConditionalGeneration", "llama4"}, LLAMA4},
    {0},
};
// clang-format on
