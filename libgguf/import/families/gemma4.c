/* The language models of Gemma 3n and Gemma 4, and the assistants that draft for the latter. Unlike those of earlier
 * Gemmas, their norms' weights are used as they are. Each may give every layer an embedding of its own, and let its
 * last layers use the cache of earlier ones. */
#include "libgguf/arch/roles.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define SHARED_LAYERS "attention.shared_kv_layers"

static uint32_t count_caching_layers(const gk_import *job)
{
    return job->hparams.n_layers - gk_min(gk_metadata_count(job, SHARED_LAYERS), job->hparams.n_layers);
}

/* A layer without a cache uses that of the last layer of its kind that has one. llama.cpp assumes where those are. */
static gk_status check_sharing(const gk_import *job, const bool *slides, gk_error *err)
{
    const uint32_t n = count_caching_layers(job);
    if (n >= 2 && (n == job->hparams.n_layers || (slides[n - 2] && !slides[n - 1])))
        return GK_OK;
    return gk_config_refuse("num_kv_shared_layers", gk_config_get(job->config, "num_kv_shared_layers"),
                            ", but llama.cpp needs the layers that have a cache to end with a sliding and a full one",
                            err);
}

static gk_status set_list(gk_import *job, const char *suffix, gk_value_type type, const void *items, gk_error *err)
{
    return gk_metadata_set(job, suffix, GK_VALUE_ARRAY, &(gk_list){type, job->hparams.n_layers, items}, err);
}

/* ---- Gemma 3n ---- */

enum {
    CACHING_LAYERS_3N = 20,
    SPARSE_LAYERS_3N = 10,
};

/* The first layers keep only the activations above their 95th percentile, which llama.cpp has built in. */
static gk_status write_sparsity(gk_import *job, gk_error *err)
{
    static const char key[] = "activation_sparsity_pattern";
    const json_t *shares = gk_config_get(job->config, key);
    const uint32_t n_layers = job->hparams.n_layers;
    float deviations[GK_MAX_LAYERS];
    bool is_sound = shares ? json_array_size(shares) == n_layers : n_layers > SPARSE_LAYERS_3N;
    for (uint32_t i = 0; i < n_layers; i++) {
        deviations[i] = i < SPARSE_LAYERS_3N ? 1.6448535f : -INFINITY;
        is_sound &= !shares || json_number_value(json_array_get(shares, i)) == (i < SPARSE_LAYERS_3N ? 0.95 : 0);
    }
    if (!is_sound)
        return gk_config_refuse(key, shares, ", but llama.cpp has 0.95 in the first 10 layers, and 0 after them", err);
    return set_list(job, "activation_sparsity_scale", GK_VALUE_F32, deviations, err);
}

static gk_status write_gemma3n_keys(gk_import *job, gk_error *err)
{
    gk_hparams_of(&(gk_outline){.keys = job->writer}, &job->hparams);
    if (count_caching_layers(job) != gk_min(job->hparams.n_layers, CACHING_LAYERS_3N))
        return gk_config_refuse("num_kv_shared_layers", gk_config_get(job->config, "num_kv_shared_layers"),
                                ", but llama.cpp gives the first 20 layers a cache, and no others", err);
    if (!gk_config_get(job->config, "final_logit_softcapping"))
        return gk_config_refuse("final_logit_softcapping", json_null(), ", but llama.cpp caps the logits at 30", err);
    bool slides[GK_MAX_LAYERS];
    GK_TRY(gk_sliding_layers(job, slides, err));
    GK_TRY(check_sharing(job, slides, err));
    return write_sparsity(job, err);
}

/* llama.cpp asks every layer for the weights of keys and values, and transformers saves none for a layer that has no
 * cache. Nothing uses them there, so those of the last layer with a cache stand in. */
static gk_status fill_shared_layers(gk_import *job, gk_error *err)
{
    static const char *const names[][2] = {{"k_proj", "attn_k"}, {"v_proj", "attn_v"}, {"k_norm", "attn_k_norm"}};
    for (size_t i = 0; i < GK_COUNT_OF(names); i++) {
        char name[64];
        snprintf(name, sizeof name, "layers.%d.self_attn.%s.weight", CACHING_LAYERS_3N - 1, names[i][0]);
        const gk_stored *last = gk_find_stored(job, name);
        for (uint32_t layer = CACHING_LAYERS_3N; last && layer < job->hparams.n_layers; layer++) {
            snprintf(name, sizeof name, "layers.%u.self_attn.%s.*", layer, names[i][0]);
            if (gk_has_stored(job, name))
                continue;
            snprintf(name, sizeof name, "blk.%u.%s.weight", layer, names[i][1]);
            gk_transform *t;
            GK_TRY(gk_transform_add(&job->transforms, name, 1, &t, err));
            t->parts[0].stored = last;
        }
    }
    return GK_OK;
}

/* ---- Gemma 4 ---- */

typedef struct heads {
    uint32_t length, n_kv;
} heads;

/* Returns the layer's own members of "per_layer_config", whose keys are numbers that may start with zeros. */
static json_t *find_changes(json_t *all, uint32_t layer)
{
    const char *key;
    json_t *changes;
    char number[16];
    snprintf(number, sizeof number, "%.0u", layer);
    json_object_foreach(all, key, changes)
    {
        if (strcmp(key + strspn(key, "0"), number) == 0)
            return changes;
    }
    return NULL;
}

static gk_status read_own_heads(const gk_config *own, heads *h, gk_error *err)
{
    GK_TRY(gk_config_count(own, "head_dim", h->length, &h->length, err));
    GK_TRY(gk_config_count(own, "num_key_value_heads", h->n_kv, &h->n_kv, err));
    if (json_object_size(own->unread) == 0)
        return GK_OK;
    return gk_config_refuse("per_layer_config", own->members, " for a layer, but only its heads may differ", err);
}

/* Older configurations describe all the full layers at once, and newer ones each layer that differs. */
static gk_status read_heads(const gk_import *job, uint32_t layer, bool slides, heads *h, gk_error *err)
{
    const gk_config *config = job->config;
    json_t *all = gk_config_get(config, "per_layer_config");
    heads full;
    h->length = gk_metadata_count(job, "attention.key_length_swa");
    GK_TRY(gk_config_count(config, "num_key_value_heads", GK_REQUIRED_NUMBER, &h->n_kv, err));
    GK_TRY(gk_config_count(config, "global_head_dim", GK_REQUIRED_NUMBER, &full.length, err));
    GK_TRY(gk_config_count(config, "num_global_key_value_heads", h->n_kv, &full.n_kv, err));
    if (!json_is_true(gk_config_get(config, "attention_k_eq_v")))
        full.n_kv = h->n_kv;
    if (!all && !slides)
        *h = full;
    gk_config own = {0};
    gk_status status = gk_config_add(&own, find_changes(all, layer), err);
    if (status == GK_OK)
        status = read_own_heads(&own, h, err);
    gk_config_free(&own);
    return status;
}

/* The last layer has full attention. */
static gk_status write_heads(gk_import *job, const bool *slides, gk_error *err)
{
    uint32_t n_kv[GK_MAX_LAYERS];
    uint32_t lengths[2] = {0, gk_metadata_count(job, "attention.key_length_swa")}; /* of full and of sliding layers */
    bool is_uniform = true;
    for (uint32_t i = 0; i < job->hparams.n_layers; i++) {
        heads h;
        GK_TRY(read_heads(job, i, slides[i], &h, err));
        if (lengths[slides[i]] && lengths[slides[i]] != h.length)
            return gk_config_refuse("per_layer_config", gk_config_get(job->config, "per_layer_config"),
                                    ", but llama.cpp has one length of heads for each kind of layer", err);
        lengths[slides[i]] = h.length;
        n_kv[i] = h.n_kv;
        is_uniform &= n_kv[i] == n_kv[0];
    }
    GK_TRY(gk_metadata_set_count(job, "attention.key_length", lengths[0], err));
    GK_TRY(gk_metadata_set_count(job, "attention.value_length", lengths[0], err));
    GK_TRY(gk_metadata_set_count(job, "rope.dimension_count", lengths[0], err));
    return is_uniform ? gk_metadata_set(job, "attention.head_count_kv", GK_VALUE_U32, n_kv, err)
                      : set_list(job, "attention.head_count_kv", GK_VALUE_I32, n_kv, err);
}

static gk_status write_feed_forward(gk_import *job, gk_error *err)
{
    static const gk_key_map experts[] = {
        {.from = "num_experts", .to = "expert_count"},
        {.from = "top_k_experts", .to = "expert_used_count"},
        {.from = "moe_intermediate_size", .alias = "expert_intermediate_size", .to = "expert_feed_forward_length"},
    };
    for (size_t i = 0; json_is_true(gk_config_get(job->config, "enable_moe_block")) && i < GK_COUNT_OF(experts); i++)
        GK_TRY(gk_metadata_copy(job, &experts[i], err));
    if (!json_is_true(gk_config_get(job->config, "use_double_wide_mlp")))
        return GK_OK;
    uint32_t lengths[GK_MAX_LAYERS];
    for (uint32_t i = 0; i < job->hparams.n_layers; i++)
        lengths[i] = gk_metadata_count(job, "feed_forward_length") * (i < count_caching_layers(job) ? 1 : 2);
    return set_list(job, "feed_forward_length", GK_VALUE_I32, lengths, err);
}

static gk_status write_gemma4_keys(gk_import *job, gk_error *err)
{
    gk_hparams_of(&(gk_outline){.keys = job->writer}, &job->hparams);
    bool slides[GK_MAX_LAYERS];
    GK_TRY(gk_sliding_layers(job, slides, err));
    slides[job->hparams.n_layers - 1] = false; /* transformers sees to that too */
    GK_TRY(set_list(job, "attention.sliding_window_pattern", GK_VALUE_BOOL, slides, err));
    if (!(job->hparams.arch->traits & GK_ARCH_DRAFT)) /* an assistant uses only the main model's cache */
        GK_TRY(check_sharing(job, slides, err));
    GK_TRY(write_heads(job, slides, err));
    /* `fixed` lets this be only "vision", which the program that runs the projector sees to. */
    json_object_del(job->config->members, "use_bidirectional_attention");
    return write_feed_forward(job, err);
}

/* Without a matrix of values, llama.cpp takes the keys for them. */
static bool keys_are_values(const gk_import *job, uint32_t layer)
{
    return job->hparams.layers[layer].kind != GK_LAYER_SLIDING &&
           json_is_true(gk_config_get(job->config, "attention_k_eq_v"));
}

static gk_status leave_out_values(gk_import *job, gk_error *err)
{
    (void)err;
    for (uint32_t layer = 0; layer < job->hparams.n_layers; layer++) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "layers.%u.self_attn.v_proj.*", layer);
        if (keys_are_values(job, layer) && gk_leave_out(job, pattern))
            gk_folder_warn(job->folder, "", "'%s' is left out, since by 'attention_k_eq_v' nothing uses it", pattern);
    }
    return GK_OK;
}

/* An assistant is all prediction layers. Its clusters of tokens only speed up transformers' search for the best. */
static gk_status write_assistant_keys(gk_import *job, gk_error *err)
{
    gk_leave_out(job, "masked_embedding.*");
    GK_TRY(gk_metadata_set_count(job, SHARED_LAYERS, job->hparams.n_layers, err));
    GK_TRY(gk_metadata_set_count(job, "nextn_predict_layers", job->hparams.n_layers, err));
    return gk_metadata_copy(job, &(gk_key_map){.from = "backbone_hidden_size", .to = "embedding_length_out"}, err);
}

static bool gemma4_needs(const gk_import *job, const char *gguf_name)
{
    const char *name = gk_name_in_layer(gguf_name);
    const uint32_t layer = (uint32_t)gk_layer_of(gguf_name);
    if (strcmp(name, "attn_v.weight") == 0)
        return layer < count_caching_layers(job) && !keys_are_values(job, layer);
    return strcmp(name, "layer_output_scale.weight") == 0 ||
           (job->hparams.n_experts > 0 && gk_key_is_among(name, GK_KEYS("ffn_gate_inp.weight", "ffn_down_exps.scale")));
}

// clang-format off
static const gk_tensor_map shared_tensors[] = {
    {.from = "embed_tokens_per_layer", .to = "per_layer_token_embd", .steps = GK_STEPS(GK_PAD_ROWS)},
    {.from = "per_layer_model_projection", .to = "per_layer_model_proj"},
    {.from = "per_layer_projection_norm", .to = "per_layer_proj_norm"},
    {.from = "layers.{layer}.post_attention_layernorm", .to = "post_attention_norm"},
    {.from = "layers.{layer}.pre_feedforward_layernorm", .to = "ffn_norm"},
    {.from = "layers.{layer}.post_feedforward_layernorm", .to = "post_ffw_norm"},
    {.from = "layers.{layer}.per_layer_input_gate", .to = "inp_gate"},
    {.from = "layers.{layer}.per_layer_projection", .to = "proj"},
    {.from = "layers.{layer}.post_per_layer_input_norm", .to = "post_norm"},
    {0},
};

#define THREE(own, gguf) \
    {.from = own ".0", .to = (gguf), .part = 0, .n_parts = 3}, {.from = own ".1", .to = (gguf), .part = 1, .n_parts = 3}, \
    {.from = own ".2", .to = (gguf), .part = 2, .n_parts = 3}

static const gk_tensor_map gemma3n_tensors[] = {
    THREE("altup_projections", "altup_proj"),
    THREE("altup_unembed_projections", "altup_unembd_proj"),
    {.from = "layers.{layer}.altup.correction_coefs", .to = "altup_correct_coef"},
    {.from = "layers.{layer}.altup.correct_output_scale", .to = "altup_correct_scale", .default_suffix = ".weight"},
    {.from = "layers.{layer}.altup.prediction_coefs", .to = "altup_predict_coef"},
    {.from = "layers.{layer}.altup.modality_router", .to = "altup_router"},
    {.from = "layers.{layer}.altup.router_norm", .to = "altup_router_norm"},
    {.from = "layers.{layer}.laurel.linear_left", .to = "laurel_l"},
    {.from = "layers.{layer}.laurel.linear_right", .to = "laurel_r"},
    {.from = "layers.{layer}.laurel.post_laurel_norm", .to = "laurel_post_norm"},
    {0},
};

static const gk_tensor_map gemma4_tensors[] = {
    {.from = "pre_projection", .to = "nextn.pre_projection"},
    {.from = "post_projection", .to = "nextn.post_projection"},
    {.from = "layers.{layer}.layer_scalar", .to = "layer_output_scale", .default_suffix = ".weight"},
    {.from = "layers.{layer}.router.proj", .to = "ffn_gate_inp"},
    {.from = "layers.{layer}.router.scale", .to = "ffn_gate_inp", .default_suffix = ".scale"},
    {.from = "layers.{layer}.experts.gate_up_proj", .to = "ffn_gate_up_exps", .default_suffix = ".weight"},
    {.from = "layers.{layer}.experts.down_proj", .to = "ffn_down_exps", .default_suffix = ".weight"},
    {.from = "layers.{layer}.router.per_expert_scale", .to = "ffn_down_exps", .default_suffix = ".scale"},
    {.from = "layers.{layer}.experts.{expert}.gate_proj", .to = "ffn_gate_exps"},
    {.from = "layers.{layer}.experts.{expert}.up_proj", .to = "ffn_up_exps"},
    {.from = "layers.{layer}.experts.{expert}.down_proj", .to = "ffn_down_exps"},
    {.from = "layers.{layer}.pre_feedforward_layernorm_2", .to = "pre_ffw_norm_2"},
    {.from = "layers.{layer}.post_feedforward_layernorm_1", .to = "post_ffw_norm_1"},
    {.from = "layers.{layer}.post_feedforward_layernorm_2", .to = "post_ffw_norm_2"},
    {0},
};

static const gk_key_map shared_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length", .is_per_layer = true},
    {.from = "num_kv_shared_layers", .to = SHARED_LAYERS, .kind = GK_COPY_COUNT_OR_ZERO},
    {.from = "hidden_size_per_layer_input", .to = "embedding_length_per_layer_input", .kind = GK_COPY_COUNT_OR_ZERO,
     .is_optional = true},
    {.constant = "0", .to = "embedding_length_per_layer_input", .kind = GK_COPY_COUNT_OR_ZERO},
    {.from = "final_logit_softcapping", .to = "final_logit_softcapping", .kind = GK_COPY_REAL, .is_optional = true},
    {.constant = "0", .to = "final_logit_softcapping", .kind = GK_COPY_ANY_REAL}, /* without a key, the cap is 30 */
    {0},
};

static const gk_key_map gemma3n_keys[] = {
    {.constant = "0", .to = "altup.active_idx", .kind = GK_COPY_COUNT_OR_ZERO},
    {.constant = "4", .to = "altup.num_inputs"},
    {0},
};

static const gk_key_map gemma4_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "sliding_window", .to = "attention.sliding_window"},
    {.from = "head_dim", .to = "attention.key_length_swa"},
    {.from = "head_dim", .to = "attention.value_length_swa"},
    {.from = "head_dim", .to = "rope.dimension_count_swa"},
    {0},
};

/* EmbeddingGemma 2 projects every token's state, where a language model has its output matrix. */
static const gk_tensor_map embedder_tensors[] = {
    {.from = "embedding_projection", .to = "output"},
    {.from = "ple.per_layer_model_projection", .to = "per_layer_model_proj"},
    {.from = "ple.per_layer_projection_norm", .to = "per_layer_proj_norm"},
    {.from = "layers.{layer}.ple_block.per_layer_input_gate", .to = "inp_gate"},
    {.from = "layers.{layer}.ple_block.per_layer_projection", .to = "proj"},
    {.from = "layers.{layer}.ple_block.post_per_layer_input_norm", .to = "post_norm"},
    {0},
};

static const gk_key_map embedder_keys[] = {
    {.from = "sliding_window", .to = "attention.sliding_window", .factor = 2}, /* it reaches so far on each side */
    {.from = "hidden_size_per_layer_input", .to = "embedding_length_per_layer_input"},
    {.from = "embedding_dim", .to = "embedding_length_out"},
    {0},
};

#define GELU GK_JSON("hidden_activation": ["gelu_pytorch_tanh", "gelu_new"], )
#define DEFAULTS GK_JSON("rms_norm_eps": 1e-6, "tie_word_embeddings": true, "num_attention_heads": 8, "head_dim": 256, )
#define GEMMA3N \
    .tensors = GK_TENSOR_TABLES(gemma3n_tensors, shared_tensors, gk_decoder_tensors), \
    .keys = GK_KEY_TABLES(gk_size_keys, gemma3n_keys, shared_keys, gk_decoder_keys), \
    .write_keys = write_gemma3n_keys, .write_stored_keys = fill_shared_layers, \
    .sliding_list = {.is_written = true, .is_needed = true, .period = 5}, .has_sliding_rope = true, \
    .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}), \
    .defaults = DEFAULTS GK_JSON("max_position_embeddings": 32768, "num_key_value_heads": 2, "sliding_window": 512, \
                                 "rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": 30.0, \
                                 "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 15), \
    .fixed = GELU GK_JSON("final_logit_softcapping": [30.0, 30], "hidden_size_per_layer_input": 256, "laurel_rank": 64, \
                          "altup_active_idx": 0, "altup_num_inputs": 4, "altup_correct_scale": true), \
    .ignored_keys = GK_KEYS("vocab_size_per_layer_input", "altup_coef_clip", "altup_lr_multiplier", \
                            "query_pre_attn_scalar")
#define GEMMA4(hook, ...) \
    .tensors = GK_TENSOR_TABLES(gemma4_tensors, shared_tensors, gk_decoder_tensors), \
    .keys = GK_KEY_TABLES(gk_size_keys, gemma4_keys, shared_keys, gk_decoder_keys), \
    .write_keys = write_gemma4_keys, .write_stored_keys = (hook), .needs = gemma4_needs, \
    .sliding_list.period = 6, .has_own_layers = true, .has_sliding_rope = true, \
    .rope_scalings = GK_ROPE_SCALINGS({"proportional", gk_rope_proportional}), \
    .defaults = DEFAULTS GK_JSON("num_key_value_heads": 4, "global_head_dim": 512, "num_kv_shared_layers": 0, \
        "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention": \
                            {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}, ) \
        __VA_ARGS__, \
    .fixed = GELU GK_JSON("use_bidirectional_attention": "vision"), \
    .ignored_keys = GK_KEYS("vocab_size_per_layer_input", "num_experts", "top_k_experts", "*_intermediate_size", \
                            "use_ordered_embeddings", "num_centroids", "centroid_intermediate_top_k")
#define WITH_ENCODERS \
    GEMMA4(leave_out_values, \
           GK_JSON("max_position_embeddings": 131072, "sliding_window": 512, "hidden_size_per_layer_input": 256))
/* Its full layers always have their own number of KV heads, which in Gemma 4 "attention_k_eq_v" turns on. */
#define EMBEDDER \
    .tensors = GK_TENSOR_TABLES(embedder_tensors, gemma4_tensors, shared_tensors, gk_decoder_tensors), \
    .keys = GK_KEY_TABLES(gk_size_keys, embedder_keys, gemma4_keys, gk_decoder_keys, gk_encoder_keys), \
    .write_keys = write_gemma4_keys, .sliding_list.period = 6, .has_own_layers = true, .has_sliding_rope = true, \
    .rope_scalings = GK_ROPE_SCALINGS({0}), .fixed = GELU GK_ENCODER, \
    .defaults = GK_JSON("rms_norm_eps": 1e-6, "max_position_embeddings": 262144, "head_dim": 256, \
                        "num_key_value_heads": 2, "global_head_dim": 512, "num_global_key_value_heads": 1, \
                        "attention_k_eq_v": true, "sliding_window": 512, "rope_theta": 1e6, "rope_local_base_freq": 1e4)
#define ASSISTANT GEMMA4(write_assistant_keys, GK_JSON("max_position_embeddings": 131072, "sliding_window": 512))
#define UNIFIED GEMMA4(leave_out_values, GK_JSON("max_position_embeddings": 262144, "sliding_window": 1024))

const gk_family gk_gemma4_families[] = {
    {.info = {"gemma3n_text", "Gemma3nForCausalLM", "gemma3n"}, GEMMA3N},
    {.info = {"gemma3n", "Gemma3nForConditionalGeneration", "gemma3n"}, GEMMA3N},
    {.info = {"gemma4_text", "Gemma4ForCausalLM", "gemma4"}, WITH_ENCODERS},
    {.info = {"gemma4", "Gemma4ForConditionalGeneration", "gemma4"}, WITH_ENCODERS},
    {.info = {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", "gemma4"}, UNIFIED},
    {.info = {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", "gemma4"}, UNIFIED},
    {.info = {"embedding_gemma2_text", "EmbeddingGemma2TextModel", "gemma-embedding2"}, EMBEDDER},
    {.info = {"embedding_gemma2", "EmbeddingGemma2Model", "gemma-embedding2"}, EMBEDDER},
    {.info = {"gemma4_assistant", "Gemma4AssistantForCausalLM", "gemma4-assistant"}, ASSISTANT},
    {.info = {"gemma4_unified_assistant", "Gemma4UnifiedAssistantForCausalLM", "gemma4-assistant"}, ASSISTANT},
    {0},
};
// clang-format on
