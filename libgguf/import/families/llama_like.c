/* Dense models that differ from Llama in a norm, an activation or their rope. */
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* llama.cpp's SmolLM3 leaves rope out of every fourth layer, whatever the keys say. */
static gk_status check_rope_layers(gk_import *job, gk_error *err)
{
    const json_t *list = gk_config_get(job->config, "no_rope_layers");
    uint32_t period;
    GK_TRY(gk_config_count(job->config, "no_rope_layer_interval", 4, &period, err));
    const char *key = list ? "no_rope_layers" : "no_rope_layer_interval";
    for (uint32_t i = 0; i < gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS); i++) {
        const bool has_rope = list ? json_number_value(json_array_get(list, i)) != 0 : (i + 1) % period != 0;
        if (has_rope != ((i + 1) % 4 != 0))
            return gk_config_refuse(key, gk_config_get(job->config, key),
                                    ", but llama.cpp leaves rope out of every fourth layer, and no other", err);
    }
    return GK_OK;
}

/* llama.cpp's StableLM runs attention and the feed-forward block side by side if a layer has only one norm. */
static bool needs_second_norm(const gk_import *job, const char *gguf_name)
{
    return strstr(gguf_name, "ffn_norm") && !json_is_true(gk_config_get(job->config, "use_parallel_residual"));
}

/* Reads a tensor of one value, which then gets no place among the model's tensors. */
static gk_status take_scalar(gk_import *job, const char *name, float *value, gk_error *err)
{
    const gk_stored *stored = gk_find_stored(job, name);
    if (!stored)
        return gk_fail(err, GK_ERR_FORMAT, "its activation needs the tensor '%s', which is missing", name);
    uint16_t half = 0;
    const bool is_half = stored->type == GK_TYPE_F16 || stored->type == GK_TYPE_BF16;
    if (gk_count_values(stored->shape) != 1 || (!is_half && stored->type != GK_TYPE_F32))
        return gk_fail(err, GK_ERR_FORMAT, "its activation needs one float in the tensor '%s'", name);
    GK_TRY(gk_store_read(&job->store, stored, 0, 1, is_half ? (void *)&half : value, err));
    const int exponent = half >> 10 & 31;
    if (stored->type == GK_TYPE_BF16)
        memcpy(value, &(uint32_t){(uint32_t)half << 16}, sizeof *value);
    else if (is_half)
        *value = exponent == 31
                     ? NAN
                     : ldexpf((float)((half & 1023) + (exponent ? 1024 : 0)), (exponent ? exponent : 1) - 25) *
                           (half >> 15 ? -1.0F : 1.0F);
    gk_leave_out(job, name);
    return isfinite(*value) ? GK_OK : gk_fail(err, GK_ERR_FORMAT, "the tensor '%s' is not finite", name);
}

/* Apertus stores the four parameters of each layer's activation as tensors, and llama.cpp reads them from keys. */
static gk_status write_activations(gk_import *job, gk_error *err)
{
    for (const char *const *parameter = GK_KEYS("alpha_n", "alpha_p", "beta", "eps"); *parameter; parameter++) {
        float values[GK_MAX_LAYERS];
        char name[64];
        for (uint32_t i = 0; i < job->hparams.n_layers; i++) {
            snprintf(name, sizeof name, "layers.%u.mlp.act_fn.%s", i, *parameter);
            GK_TRY(take_scalar(job, name, &values[i], err));
        }
        snprintf(name, sizeof name, "xielu.%s", *parameter);
        const gk_list list = {GK_VALUE_F32, job->hparams.n_layers, values};
        GK_TRY(gk_writer_set(job->writer, name, GK_VALUE_ARRAY, &list, err));
    }
    return GK_OK;
}

// clang-format off
static const gk_tensor_map apertus[] = {
    {.from = "layers.{layer}.attention_layernorm", .to = "attn_norm"},
    {.from = "layers.{layer}.feedforward_layernorm", .to = "ffn_norm"},
    {0},
};

static const gk_tensor_map seed_oss[] = {
    {.from = "layers.{layer}.post_attention_layernorm", .to = "post_attention_norm"},
    {0},
};

static const gk_tensor_map glm[] = {{.from = "layers.{layer}.mlp.gate_up_proj", .to = "ffn_up"}, {0}};

/* Nemotron adds 1 to a norm's weights when it uses them, but not to its biases. */
static const gk_tensor_map nemotron[] = {
    {.from = "norm.weight", .to = "output_norm", GK_STEPS(GK_ADD(1)), ".weight"},
    {.from = "layers.{layer}.input_layernorm.weight", .to = "attn_norm", GK_STEPS(GK_ADD(1)), ".weight"},
    {.from = "layers.{layer}.post_attention_layernorm.weight", .to = "ffn_norm", GK_STEPS(GK_ADD(1)), ".weight"},
    {0},
};

#define RMS_KEYS .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys)
#define LAYER_NORM_KEYS .keys = GK_KEY_TABLES(gk_size_keys, gk_layer_norm_keys)
#define INTERLEAVED .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors)
#define SQUARED_RELU .fixed = GK_JSON("hidden_act": "relu2")

const gk_family gk_llama_like_families[] = {
    {.info = {"ministral3", "Ministral3ForCausalLM", "mistral3"}, RMS_KEYS, INTERLEAVED, .fixed = GK_SILU,
     .defaults = GK_JSON("max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "head_dim": 128,
                         "num_key_value_heads": 8, "rope_theta": 1e6,
                         "rope_parameters": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 16384,
                                             "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}),
     .ignored_keys = GK_KEYS("rope_*.max_position_embeddings"),
     .rope_scalings = GK_ROPE_SCALINGS({"yarn", gk_rope_mistral_yarn})},
    {.info = {"smollm3", "SmolLM3ForCausalLM", "smollm3"}, RMS_KEYS, INTERLEAVED, .fixed = GK_SILU,
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "num_key_value_heads": 4,
                         "rope_theta": 2e6, "tie_word_embeddings": true),
     .window_is_opt_in = true, .write_keys = check_rope_layers},
    {.info = {"arcee", "ArceeForCausalLM", "arcee"}, RMS_KEYS, INTERLEAVED, SQUARED_RELU,
     .defaults = GK_JSON("max_position_embeddings": 4096, "rms_norm_eps": 1e-5),
     .rope_scalings = GK_ROPE_SCALINGS(GK_LLAMA3_SCALINGS)},
    {.info = {"apertus", "ApertusForCausalLM", "apertus"}, RMS_KEYS,
     .defaults = GK_JSON("max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "rope_theta": 1.2e7,
                         "rope_parameters": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                                             "high_freq_factor": 4, "original_max_position_embeddings": 8192}),
     .fixed = GK_JSON("hidden_act": "xielu", "qk_norm": true, "post_norm": false),
     .tensors = GK_TENSOR_TABLES(apertus, gk_decoder_tensors), .write_stored_keys = write_activations,
     .rope_scalings = GK_ROPE_SCALINGS(GK_ALL_SCALINGS)},
    {.info = {"seed_oss", "SeedOssForCausalLM", "seed_oss"}, RMS_KEYS, .fixed = GK_SILU,
     .defaults = GK_JSON("max_position_embeddings": 524288, "rms_norm_eps": 1e-6, "head_dim": 128,
                         "num_key_value_heads": 8),
     .ignored_keys = GK_KEYS("attention_out_bias"), .tensors = GK_TENSOR_TABLES(seed_oss, gk_decoder_tensors)},
    {.info = {"glm", "GlmForCausalLM", "chatglm"}, RMS_KEYS, .fixed = GK_SILU,
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7, "head_dim": 128,
                         "num_key_value_heads": 2, "partial_rotary_factor": 0.5),
     .tensors = GK_TENSOR_TABLES(glm, gk_decoder_tensors)},
    {.info = {"nemotron", "NemotronForCausalLM", "nemotron"}, LAYER_NORM_KEYS, SQUARED_RELU,
     .defaults = GK_JSON("max_position_embeddings": 4096, "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5),
     .spellings = GK_JSON("norm_eps": "layer_norm_eps", "kv_channels": "head_dim"),
     .tensors = GK_TENSOR_TABLES(nemotron, gk_decoder_tensors)},
    {.info = {"jais2", "Jais2ForCausalLM", "jais2"}, LAYER_NORM_KEYS, SQUARED_RELU,
     .defaults = GK_JSON("max_position_embeddings": 8192, "layer_norm_eps": 1e-5),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)},
    {.info = {"stablelm", "StableLmForCausalLM", "stablelm"}, LAYER_NORM_KEYS, .fixed = GK_SILU,
     .other_classes = GK_KEYS("StableLMEpochForCausalLM", "stablelm_epoch"),
     .adopted_code = "modeling_stablelm_epoch.",
     .defaults = GK_JSON("max_position_embeddings": 4096, "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.25),
     .spellings = GK_JSON("norm_eps": "layer_norm_eps", "rope_pct": "partial_rotary_factor",
                          "num_heads": "num_attention_heads"),
     .ignored_keys = GK_KEYS("use_qkv_bias", "use_parallel_residual", "rotary_scaling_factor"),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors), .needs = needs_second_norm},
    {0},
};
// clang-format on
