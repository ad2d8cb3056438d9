/* Mamba, Falcon-Mamba and Mamba 2, which have no attention, and Jamba, which has some. */
#include "libgguf/import/families/recurrent.h"

/* Where a configuration has both, transformers takes "intermediate_size". Falcon-Mamba's has a wrong "expand". */
static gk_status write_mamba_keys(gk_import *job, gk_error *err)
{
    const json_t *expand = gk_config_get(job->config, "expand");
    const json_t *size = gk_config_get(job->config, "intermediate_size");
    if (size ? json_number_value(size) != 2.0 * gk_metadata_count(job, "embedding_length")
             : json_number_value(expand) != 2)
        return gk_config_refuse(size ? "intermediate_size" : "expand", size ? size : expand,
                                ", but llama.cpp's mamba needs an inner size of twice hidden_size", err);
    return gk_mamba_write(job, "time_step_rank", err);
}

static gk_status write_mamba2_keys(gk_import *job, gk_error *err)
{
    uint32_t head;
    GK_TRY(gk_config_count(job->config, "head_dim", GK_REQUIRED_NUMBER, &head, err));
    return gk_mamba2_write(job, (uint64_t)head * gk_metadata_count(job, "ssm.time_step_rank"), err);
}

/* The tensors show which layers have experts. */
static gk_status write_jamba_keys(gk_import *job, gk_error *err)
{
    uint32_t period;
    GK_TRY(gk_config_count(job->config, "attn_layer_period", GK_REQUIRED_NUMBER, &period, err));
    const json_t *offset = gk_config_get(job->config, "attn_layer_offset");
    if (!json_is_integer(offset) || (uint64_t)json_integer_value(offset) >= period)
        return gk_config_refuse("attn_layer_offset", offset, ", and must be a whole number below the period", err);
    const gk_layers layers = gk_layers_periodic(job, period, (uint32_t)json_integer_value(offset));
    GK_TRY(gk_layers_write_kv_heads(job, &layers, err));
    return gk_mamba_write(job, "mamba_dt_rank", err);
}

// clang-format off
static const gk_tensor_map tensors[] = {
    {.from = "embeddings", .to = "token_embd"},
    {.from = "norm_f", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = "layers.{layer}.norm", .to = "attn_norm"},
    GK_MAMBA_TENSORS("layers.{layer}.mixer"),
    {0},
};

/* These models have no limit on the context, and the figure is that of llama.cpp's converter. */
static const gk_key_map keys[] = {
    {.from = "num_hidden_layers", .alias = "n_layer", .to = "block_count"},
    {.from = "hidden_size", .alias = "d_model", .to = "embedding_length"},
    {.from = "layer_norm_epsilon", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {.to = "context_length", .constant = GK_JSON(1048576)},
    {.to = "feed_forward_length", .kind = GK_COPY_COUNT_OR_ZERO, .constant = GK_JSON(0)},
    {.to = "attention.head_count", .kind = GK_COPY_COUNT_OR_ZERO, .constant = GK_JSON(0)},
    {0},
};
static const gk_key_map mamba[] = {{.to = "ssm.dt_b_c_rms", .kind = GK_COPY_BOOL, .constant = GK_JSON(false)}, {0}};
static const gk_key_map falcon[] = {{.to = "ssm.dt_b_c_rms", .kind = GK_COPY_BOOL, .constant = GK_JSON(true)}, {0}};

static const gk_tensor_map jamba[] = {
    {.from = "layers.{layer}.mamba.dt_layernorm", .to = "ssm_dt_norm"},
    {.from = "layers.{layer}.mamba.b_layernorm", .to = "ssm_b_norm"},
    {.from = "layers.{layer}.mamba.c_layernorm", .to = "ssm_c_norm"},
    {.from = "layers.{layer}.feed_forward.router", .to = "ffn_gate_inp"},
    {.from = "layers.{layer}.feed_forward.experts.{expert}.gate_proj", .to = "ffn_gate_exps"},
    {.from = "layers.{layer}.feed_forward.experts.{expert}.up_proj", .to = "ffn_up_exps"},
    {.from = "layers.{layer}.feed_forward.experts.{expert}.down_proj", .to = "ffn_down_exps"},
    GK_STACKED_EXPERTS("layers.{layer}.feed_forward"),
    {0},
};

#define FIXED GK_SILU "," GK_MAMBA_BIASES GK_JSON(, "rms_norm": true, "ssm_cfg": {})
#define NO_ATTENTION \
    .tensors = GK_TENSOR_TABLES(tensors), .has_own_layers = true, .has_own_rope = true, \
    .tokenizer_class = "GPTNeoXTokenizer"
#define MAMBA NO_ATTENTION, .write_keys = write_mamba_keys, \
    .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "d_inner", "pad_vocab_size_multiple"), \
    .defaults = GK_JSON("state_size": 16, "conv_kernel": 4, "expand": 2, "layer_norm_epsilon": 1e-5, \
                        "tie_word_embeddings": true)

const gk_family gk_mamba_families[] = {
    {.info = {"mamba", "MambaForCausalLM", "mamba"}, MAMBA, .fixed = FIXED,
     .keys = GK_KEY_TABLES(keys, gk_mamba_keys, mamba)},
    /* llama.cpp has one epsilon for all norms, where the published models have 1e-5, and 1e-6 inside the mixer. */
    {.info = {"falcon_mamba", "FalconMambaForCausalLM", "mamba"}, MAMBA,
     .fixed = FIXED GK_JSON(, "mixer_rms_eps": [1e-5, 1e-6]), .keys = GK_KEY_TABLES(keys, gk_mamba_keys, falcon)},
    {.info = {"mamba2", "Mamba2ForCausalLM", "mamba2"}, NO_ATTENTION, .fixed = FIXED,
     .defaults = GK_JSON("state_size": 128, "conv_kernel": 4, "num_heads": 128, "head_dim": 64, "n_groups": 8,
                         "layer_norm_epsilon": 1e-5),
     .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "expand", "intermediate_size", "time_step_rank", "norm_before_gate"),
     .keys = GK_KEY_TABLES(keys, gk_mamba_keys, gk_mamba2_keys), .write_keys = write_mamba2_keys},
    {.info = {"jamba", "JambaForCausalLM", "jamba"}, .adopted_code = "modeling_jamba.Jamba",
     .defaults = GK_JSON("max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "num_key_value_heads": 8,
                         "num_experts": 16, "num_experts_per_tok": 2, "attn_layer_period": 8, "attn_layer_offset": 4,
                         "mamba_d_state": 16, "mamba_d_conv": 4),
     .fixed = FIXED GK_JSON(, "mamba_expand": 2, "mamba_inner_layernorms": true, "sliding_window": null),
     .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "expert_layer_*", "calc_logits_for_entire_prompt"),
     .has_own_layers = true, .has_own_rope = true,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, gk_mamba_keys),
     .write_keys = write_jamba_keys,
     .tensors = GK_TENSOR_TABLES(jamba, gk_jamba_tensors, gk_decoder_tensors), .tokenizer_class = "LlamaTokenizer"},
    {0},
};
// clang-format on
