/* MiniMax-Text-01 and MiniMax-M1, in which most layers have lightning attention. transformers' own class has other
 * names for the members of the configuration than the authors' code. */
#include "libgguf/import/families/recurrent.h"

/* The authors' list has 0 for a recurrent layer, and 1 for one that attends. */
static gk_status read_type_list(const gk_import *job, gk_layers *layers, gk_error *err)
{
    const json_t *list = gk_config_get(job->config, "attn_type_list");
    bool is_sound = json_array_size(list) == gk_metadata_count(job, "block_count");
    for (uint32_t i = 0; is_sound && i < layers->count; i++) {
        const json_t *item = json_array_get(list, i);
        is_sound = json_is_integer(item) && (uint64_t)json_integer_value(item) <= 1;
        layers->kinds[i] = json_integer_value(item) ? GK_ATTENDS : GK_RECURS;
    }
    return !list || is_sound ? GK_OK
                             : gk_config_refuse("attn_type_list", list, ", and must have 0 or 1 for each layer", err);
}

static gk_status write_keys(gk_import *job, gk_error *err)
{
    const double scale = json_number_value(gk_config_get(job->config, "mlp_alpha_factor"));
    for (const char *const *key = GK_KEYS("full_attn_alpha_factor", "linear_attn_alpha_factor"); *key; key++) {
        const json_t *value = gk_config_get(job->config, *key);
        if (json_number_value(value) != scale)
            return gk_config_refuse(*key, value, ", but llama.cpp scales every residual as it does the MLP's", err);
    }
    gk_layers layers = gk_layers_periodic(job, 2, 0);
    GK_TRY(read_type_list(job, &layers, err));
    GK_TRY(gk_layers_named(job, "layer_types", &layers, err));
    return gk_layers_write_recurrent(job, &layers, err);
}

// clang-format off
#define LAYER "layers.{layer}."
static const gk_tensor_map tensors[] = {
    {.from = LAYER "self_attn.qkv_proj", .to = "attn_qkv"},
    {.from = LAYER "self_attn.output_gate", .to = "attn_gate"},
    {.from = LAYER "self_attn.norm", .to = "attn_norm_2"},
    {.from = LAYER "self_attn.out_proj", .to = "attn_output"},
    {0},
};

/* The published weights turn only a part of each head, though transformers ignores the members that say so. */
static const gk_key_map keys[] = {
    {.from = "mlp_alpha_factor", .to = "residual_scale", .kind = GK_COPY_REAL},
    {.from = "rotary_dim", .to = "rope.dimension_count", .is_optional = true},
    {0},
};

const gk_family gk_minimax_01_families[] = {
    {.info = {"minimax", "MiniMaxForCausalLM", "minimax-01"}, .adopted_code = "modeling_minimax_",
     .other_classes = GK_KEYS("MiniMaxText01ForCausalLM", "MiniMaxM1ForCausalLM", "minimax_text_01", "minimax_m1"),
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                         "num_key_value_heads": 8, "num_experts_per_tok": 2, "mlp_alpha_factor": 1,
                         "full_attn_alpha_factor": 1, "linear_attn_alpha_factor": 1),
     .fixed = GK_SILU GK_JSON(, "full_attn_beta_factor": [1, 1.0], "linear_attn_beta_factor": [1, 1.0],
                              "mlp_beta_factor": [1, 1.0], "postnorm": true, "sliding_window": null,
                              "shared_intermediate_size": [0, [0]]),
     .spellings = GK_JSON("layernorm_mlp_alpha": "mlp_alpha_factor", "layernorm_mlp_beta": "mlp_beta_factor",
                          "layernorm_full_attention_alpha": "full_attn_alpha_factor",
                          "layernorm_full_attention_beta": "full_attn_beta_factor",
                          "layernorm_linear_attention_alpha": "linear_attn_alpha_factor",
                          "layernorm_linear_attention_beta": "linear_attn_beta_factor"),
     .ignored_keys = GK_KEYS("block_size", "shared_moe_mode"), .has_own_layers = true,
     .tokenizer_class = "GPT2Tokenizer",
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, keys), .write_keys = write_keys,
     .tensors = GK_TENSOR_TABLES(tensors, gk_decoder_tensors, gk_mixtral_tensors, gk_expert_tensors)},
    {0},
};
// clang-format on
