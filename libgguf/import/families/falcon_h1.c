/* Falcon-H1, in which each layer has both Mamba 2 and attention. GGUF has no keys for its multipliers, so they go into
 * the weights. */
#include "libgguf/import/families/recurrent.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static double item(const gk_import *job, const char *key, size_t index)
{
    const json_t *value = gk_config_get(job->config, key);
    return value ? json_number_value(json_is_array(value) ? json_array_get(value, index) : value) : 1;
}

#define FACTOR(name, key, index)                                                                                       \
    static double name(const gk_import *job)                                                                           \
    {                                                                                                                  \
        return item(job, key, index);                                                                                  \
    }
FACTOR(embedding_factor, "embedding_multiplier", 0)
FACTOR(output_factor, "lm_head_multiplier", 0)
FACTOR(attention_in, "attention_in_multiplier", 0)
FACTOR(attention_out, "attention_out_multiplier", 0)
FACTOR(key_factor, "key_multiplier", 0)
FACTOR(mamba_in, "ssm_in_multiplier", 0)
FACTOR(mamba_out, "ssm_out_multiplier", 0)
FACTOR(gate_factor, "mlp_multipliers", 0)
FACTOR(down_factor, "mlp_multipliers", 1)

/* An embedding that is also the output brings its own factor to the logits, so the last norm makes up the difference.
 */
static double last_norm_factor(const gk_import *job)
{
    return gk_transform_find(&job->transforms, GK_OUTPUT_TENSOR) ? 1 : output_factor(job) / embedding_factor(job);
}

/* Mamba's input projection gives z, x, B, C and dt. */
static void mamba_bands(const gk_import *job, gk_band bands[GK_MAX_BANDS])
{
    const uint64_t inner = gk_metadata_count(job, "ssm.inner_size");
    const uint64_t state =
        (uint64_t)gk_metadata_count(job, "ssm.group_count") * gk_metadata_count(job, "ssm.state_size");
    for (size_t i = 0; i < GK_MAX_BANDS; i++)
        bands[i] = (gk_band){i < 2 ? inner : state, (float)item(job, "ssm_multipliers", i)};
}

static gk_status check_list(const gk_import *job, const char *key, size_t length, gk_error *err)
{
    const json_t *list = gk_config_get(job->config, key);
    bool is_sound = json_array_size(list) == length;
    for (size_t i = 0; is_sound && i < length; i++)
        is_sound = json_is_number(json_array_get(list, i)) && fabs(item(job, key, i)) <= FLT_MAX;
    char cause[48];
    snprintf(cause, sizeof cause, ", and must be a list of %zu numbers", length);
    return !list || is_sound ? GK_OK : gk_config_refuse(key, list, cause, err);
}

static gk_status write_keys(gk_import *job, gk_error *err)
{
    for (const char *const *key =
             GK_KEYS("embedding_multiplier", "lm_head_multiplier", "attention_in_multiplier",
                     "attention_out_multiplier", "key_multiplier", "ssm_in_multiplier", "ssm_out_multiplier");
         *key; key++)
        GK_TRY(gk_config_real(job->config, *key, 1, &(double){0}, err));
    GK_TRY(check_list(job, "mlp_multipliers", 2, err));
    GK_TRY(check_list(job, "ssm_multipliers", GK_MAX_BANDS, err));
    const json_t *order = gk_config_get(job->config, "mamba_norm_before_gate");
    if (json_is_true(gk_config_get(job->config, "mamba_rms_norm")) && json_is_true(order))
        return gk_config_refuse("mamba_norm_before_gate", order, ", but llama.cpp applies the gate first", err);

    uint32_t expand;
    uint32_t inner;
    GK_TRY(gk_config_count(job->config, "mamba_expand", 2, &expand, err));
    if (!gk_config_get(job->config, "mamba_d_ssm"))
        return gk_mamba2_write(job, (uint64_t)expand * gk_metadata_count(job, "embedding_length"), err);
    GK_TRY(gk_config_count(job->config, "mamba_d_ssm", GK_REQUIRED_NUMBER, &inner, err));
    return gk_mamba2_write(job, inner, err);
}

static bool needs(const gk_import *job, const char *gguf_name)
{
    if (gk_key_is_among(gguf_name, GK_KEYS("*.ssm_norm.weight")))
        return json_is_true(gk_config_get(job->config, "mamba_rms_norm"));
    return gk_recurrent_needs(job, gguf_name);
}

// clang-format off
#define LAYER "layers.{layer}."
static const gk_tensor_map tensors[] = {
    {.from = "embed_tokens", .to = "token_embd", GK_STEPS(GK_SCALE(embedding_factor))},
    {.from = "final_layernorm", .to = "output_norm", GK_STEPS(GK_SCALE(last_norm_factor))},
    {.from = "lm_head", .to = "output", GK_STEPS(GK_SCALE(output_factor))},
    {.from = LAYER "self_attn.q_proj", .to = "attn_q", GK_STEPS(GK_SCALE(attention_in))},
    {.from = LAYER "self_attn.k_proj", .to = "attn_k", GK_STEPS(GK_SCALE(key_factor), GK_SCALE(attention_in))},
    {.from = LAYER "self_attn.v_proj", .to = "attn_v", GK_STEPS(GK_SCALE(attention_in))},
    {.from = LAYER "self_attn.o_proj", .to = "attn_output", GK_STEPS(GK_SCALE(attention_out))},
    {.from = LAYER "mamba.in_proj", .to = "ssm_in", GK_STEPS(GK_SCALE(mamba_in), GK_SCALE_ROWS(mamba_bands))},
    {.from = LAYER "mamba.out_proj", .to = "ssm_out", GK_STEPS(GK_SCALE(mamba_out))},
    {.from = LAYER "pre_ff_layernorm.weight", .to = "ffn_norm", NULL, ""}, /* llama.cpp's name has no suffix */
    {.from = LAYER "feed_forward.gate_proj", .to = "ffn_gate", GK_STEPS(GK_SCALE(gate_factor))},
    {.from = LAYER "feed_forward.down_proj", .to = "ffn_down", GK_STEPS(GK_SCALE(down_factor))},
    {0},
};

const gk_family gk_falcon_h1_families[] = {
    {.info = {"falcon_h1", "FalconH1ForCausalLM", "falcon-h1"}, .has_own_layers = true,
     .defaults = GK_JSON("max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "num_key_value_heads": 8,
                         "mamba_d_ssm": 1024, "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256,
                         "mamba_d_conv": 4, "mamba_norm_before_gate": true),
     .fixed = GK_SILU "," GK_MAMBA_BIASES GK_JSON(, "attention_bias": false, "projectors_bias": false,
                                                  "mamba_use_mlp": true, "attn_layer_indices": null),
     .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "*expansion_factor"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_mamba_keys, gk_mamba2_keys), .write_keys = write_keys,
     .tensors = GK_TENSOR_TABLES(tensors, gk_jamba_tensors, gk_decoder_tensors), .needs = needs},
    {0},
};
// clang-format on
