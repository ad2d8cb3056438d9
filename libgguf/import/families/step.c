/* Step 3.5 and 3.7, MiMo V2 Flash and dots3-note. Their sliding and full layers differ in their heads and their rope.
 */
#include "libgguf/arch/roles.h"
#include "libgguf/import/families/deepseek.h"
#include "libgguf/import/families/qwen_next.h"
#include "libgguf/import/families/recurrent.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LAYER "layers.{layer}."
#define SHARE "partial_rotary_factor"

/* Gives a published configuration the set of rope's parameters for each kind of layer that transformers saves. */
static gk_status nest_rope(gk_import *job, json_t *const bases[2], json_t *const shares[2], gk_error *err)
{
    json_t *members = job->config->members;
    if (gk_config_get(job->config, "rope_parameters"))
        return GK_OK;
    json_t *both = json_pack("{s:{s:O?,s:O?},s:{s:O?,s:O?}}", "full_attention", "rope_theta", bases[0], SHARE,
                             shares[0], "sliding_attention", "rope_theta", bases[1], SHARE, shares[1]);
    json_object_del(members, "rope_theta");
    return json_object_set_new(members, "rope_parameters", both) == 0 ? GK_OK : gk_fail_memory(err);
}

/* Writes a count for each layer: the first for one with full attention, and the second for one that slides. */
static gk_status write_by_kind(gk_import *job, const char *suffix, const bool *slides, const uint32_t counts[2],
                               gk_error *err)
{
    uint32_t items[GK_MAX_LAYERS];
    const gk_list list = {GK_VALUE_I32, gk_metadata_count(job, "block_count"), items};
    for (size_t i = 0; i < list.count; i++)
        items[i] = counts[slides[i]];
    return gk_metadata_set(job, suffix, GK_VALUE_ARRAY, &list, err);
}

/* Reads "layer_types", or else a list in which 1 marks a sliding layer. The lists may have items for prediction
 * layers, which otherwise slide. */
static gk_status read_kinds(const gk_import *job, const char *other_key, bool slides[GK_MAX_LAYERS], gk_error *err)
{
    const json_t *marks = gk_config_get(job->config, other_key);
    const json_t *types = gk_config_get(job->config, "layer_types");
    const json_t *list = types ? types : marks;
    bool is_sound = json_array_size(list) >= job->hparams.n_layers;
    for (size_t i = 0; i < GK_MAX_LAYERS; i++) {
        const json_t *item = json_array_get(list, i);
        if (!item && types)
            item = json_array_get(gk_config_get(job->config, "mtp_layer_types"), i - json_array_size(list));
        slides[i] = !item || gk_json_is(item, "sliding_attention") || json_integer_value(item) == 1;
        is_sound &= slides[i] || gk_layer_kind_named(item) == GK_ATTENDS ||
                    (json_is_integer(item) && !json_integer_value(item));
    }
    if (is_sound && memchr(slides, true, job->hparams.n_layers))
        return GK_OK;
    return gk_config_refuse(marks && !types ? other_key : "layer_types", list,
                            ", and must say of each layer whether it slides, as one at least must", err);
}

static gk_status write_kinds(gk_import *job, const bool *slides, gk_error *err)
{
    const gk_list list = {GK_VALUE_BOOL, gk_metadata_count(job, "block_count"), slides};
    return gk_metadata_set(job, "attention.sliding_window_pattern", GK_VALUE_ARRAY, &list, err);
}

/* llama.cpp takes a layer for one with experts if it has a router, so only the tensors say which are dense. */
static bool is_routed(const gk_import *job, const char *gguf_name)
{
    char name[64];
    snprintf(name, sizeof name, "blk.%d.ffn_gate_inp.weight", (int)gk_layer_of(gguf_name));
    return gk_transform_find(&job->transforms, name);
}

/* ---- Step ---- */

/* Gives the items of a list for a full and for a sliding layer. Anything but a list is for both. */
static gk_status read_by_kind(const gk_import *job, const char *key, const bool *slides, json_t *out[2], gk_error *err)
{
    json_t *list = gk_config_get(job->config, key);
    out[0] = out[1] = json_is_array(list) ? NULL : list;
    for (uint32_t i = 0; json_is_array(list) && i < job->hparams.n_layers; i++) {
        json_t *item = json_array_get(list, i);
        if (!json_is_number(item) || (out[slides[i]] && json_number_value(out[slides[i]]) != json_number_value(item)))
            return gk_config_refuse(key, list, ", but llama.cpp needs one number for each kind of layer", err);
        out[slides[i]] = item;
    }
    return GK_OK;
}

static gk_status write_step_keys(gk_import *job, gk_error *err)
{
    gk_hparams_of(&(gk_outline){.keys = job->writer}, &job->hparams);
    const json_t *scalar = gk_config_get(job->config, "query_pre_attn_scalar");
    if (scalar && json_number_value(scalar) != json_number_value(gk_config_get(job->config, "head_dim")))
        return gk_config_refuse("query_pre_attn_scalar", scalar, ", but llama.cpp takes 'head_dim' for it", err);
    bool slides[GK_MAX_LAYERS];
    json_t *bases[2];
    json_t *shares[2];
    GK_TRY(read_kinds(job, "layer_types", slides, err));
    GK_TRY(read_by_kind(job, "rope_theta", slides, bases, err));
    GK_TRY(read_by_kind(job, "partial_rotary_factors", slides, shares, err));
    return nest_rope(job, bases, shares, err);
}

/* llama.cpp halves the rotated length for the full layers, and wants divisors for a whole head. */
static gk_status widen_rope(gk_import *job, gk_error *err)
{
    const uint32_t head = gk_metadata_count(job, "attention.key_length");
    const uint32_t n_rotated = gk_metadata_count(job, "rope.dimension_count");
    if (2 * n_rotated != head || gk_metadata_count(job, "rope.dimension_count_swa") != head)
        return gk_fail(
            err, GK_ERR_UNSUPPORTED,
            "llama.cpp's rope turns half of each head in the full layers, and all of it in the sliding ones");
    gk_transform *t = gk_transform_find(&job->transforms, "rope_freqs.weight");
    if (t) {
        float *divisors = realloc(t->values, head / 2 * sizeof *divisors);
        if (!divisors)
            return gk_fail_memory(err);
        t->values = divisors;
        for (uint32_t i = n_rotated / 2; i < head / 2; i++)
            divisors[i] = 1;
    }
    return gk_metadata_set_count(job, "rope.dimension_count", head, err);
}

static gk_status write_step_layers(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    uint32_t heads[2] = {job->hparams.layers[0].n_heads};
    uint32_t kv_heads[2] = {job->hparams.layers[0].n_kv_heads};
    GK_TRY(read_kinds(job, "layer_types", slides, err));
    GK_TRY(gk_config_count(job->config, "num_sliding_attention_heads", heads[0], &heads[1], err));
    GK_TRY(
        gk_config_count(job->config, "attention_other_setting.num_attention_groups", kv_heads[0], &kv_heads[1], err));
    GK_TRY(gk_keep_prediction_layers(job, err));
    GK_TRY(write_kinds(job, slides, err));
    GK_TRY(write_by_kind(job, "attention.head_count", slides, heads, err));
    GK_TRY(write_by_kind(job, "attention.head_count_kv", slides, kv_heads, err));
    GK_TRY(gk_write_limit_list(job, "swiglu_limits", "swiglu_clamp_exp", err));
    GK_TRY(gk_write_limit_list(job, "swiglu_limits_shared", "swiglu_clamp_shexp", err));
    return widen_rope(job, err);
}

static bool step_needs(const gk_import *job, const char *gguf_name)
{
    const char *name = gk_name_in_layer(gguf_name);
    return gk_key_is_among(name, GK_KEYS("attn_q_norm.weight", "attn_k_norm.weight", "attn_gate.weight")) ||
           (gk_key_is_among(name, GK_KEYS("exp_probs_b.bias", "*_shexp.weight")) && is_routed(job, gguf_name));
}

/* ---- MiMo ---- */

/* The published window leaves out the token itself. */
static gk_status write_mimo_keys(gk_import *job, gk_error *err)
{
    const bool is_published = gk_config_get(job->config, "sliding_window_size");
    uint32_t window;
    gk_config_get(job->config, "sliding_window");
    GK_TRY(gk_config_count(job->config, is_published ? "sliding_window_size" : "sliding_window", GK_REQUIRED_NUMBER,
                           &window, err));
    GK_TRY(gk_metadata_set_count(job, "attention.sliding_window", window + is_published, err));
    json_t *share = gk_config_get(job->config, SHARE);
    json_t *bases[] = {gk_config_get(job->config, "rope_theta"), gk_config_get(job->config, "swa_rope_theta")};
    return nest_rope(job, bases, (json_t *[]){share, share}, err);
}

static gk_status write_mimo_layers(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    uint32_t kv_heads[2] = {job->hparams.layers[0].n_kv_heads};
    GK_TRY(read_kinds(job, "hybrid_layer_pattern", slides, err));
    GK_TRY(gk_config_count(job->config, "swa_num_key_value_heads", 2 * kv_heads[0], &kv_heads[1], err));
    GK_TRY(gk_keep_prediction_layers(job, err));
    GK_TRY(write_kinds(job, slides, err));
    return write_by_kind(job, "attention.head_count_kv", slides, kv_heads, err);
}

static bool mimo_needs(const gk_import *job, const char *gguf_name)
{
    if (!strstr(gguf_name, ".attn_sinks."))
        return gk_needs_router_bias(job, gguf_name) && is_routed(job, gguf_name);
    const bool slides = job->hparams.layers[gk_layer_of(gguf_name)].kind == GK_LAYER_SLIDING;
    return json_is_true(
        gk_config_get(job->config, slides ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias"));
}

/* ---- dots3-note ---- */

/* Reads a size of the sliding layers. transformers saves it for each of them, and their tensors show if it varies. */
static gk_status read_sliding(const gk_import *job, const char *key, uint32_t *out, gk_error *err)
{
    char own[64];
    snprintf(own, sizeof own, "swa_%s", key);
    const json_t *first = json_object_iter_value(json_object_iter(gk_config_get(job->config, "per_layer_config")));
    const json_int_t saved = json_integer_value(json_object_get(first, key));
    GK_TRY(gk_config_count(job->config, key, GK_REQUIRED_NUMBER, out, err));
    return gk_config_count(job->config, own, saved > 0 && saved <= INT32_MAX ? (uint32_t)saved : *out, out, err);
}

static gk_status write_dots_keys(gk_import *job, gk_error *err)
{
    uint32_t rank;
    uint32_t n_unrotated;
    for (const char *const *key = GK_KEYS("q_lora_rank", "qk_rope_head_dim", "v_head_dim"); *key; key++) {
        uint32_t size;
        GK_TRY(read_sliding(job, *key, &size, err));
        if (size != json_number_value(gk_config_get(job->config, *key)))
            return gk_config_refuse(*key, gk_config_get(job->config, *key), ", and the sliding layers' must be too",
                                    err);
    }
    GK_TRY(read_sliding(job, "kv_lora_rank", &rank, err));
    GK_TRY(read_sliding(job, "qk_nope_head_dim", &n_unrotated, err));
    const uint32_t n_rotated = gk_metadata_count(job, "rope.dimension_count");
    GK_TRY(gk_metadata_set_count(job, "attention.kv_lora_rank_swa", rank, err));
    GK_TRY(gk_metadata_set_count(job, "attention.key_length_swa", rank + n_rotated, err));
    GK_TRY(gk_metadata_set_count(job, "attention.value_length_swa", rank, err));
    GK_TRY(gk_metadata_set_count(job, "attention.key_length_mla_swa", n_unrotated + n_rotated, err));
    GK_TRY(gk_write_latent_keys(job, err));

    /* Each kind of layer has a base. The share that rope turns, which transformers adds, repeats qk_rope_head_dim. */
    json_t *saved = gk_config_get(job->config, "rope_parameters");
    json_t *sets[] = {json_object_get(saved, "indexed_attention"), json_object_get(saved, "sliding_attention")};
    json_object_del(sets[0], SHARE);
    json_object_del(sets[1], SHARE);
    if (sets[0] && json_object_set(saved, "full_attention", sets[0]) != 0)
        return gk_fail_memory(err);
    json_object_del(saved, "indexed_attention");
    json_t *bases[] = {gk_config_get(job->config, "rope_theta"), gk_config_get(job->config, "swa_rope_theta")};
    return nest_rope(job, bases, (json_t *[]){NULL, NULL}, err);
}

/* The layers that do not slide have an indexer. */
static gk_status write_dots_layers(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    bool has_indexer[GK_MAX_LAYERS];
    uint32_t heads[2] = {job->hparams.layers[0].n_heads};
    const uint32_t count = job->hparams.n_layers;
    GK_TRY(read_kinds(job, "layer_types", slides, err));
    GK_TRY(read_sliding(job, "num_attention_heads", &heads[1], err));
    for (uint32_t i = 0; i < count; i++)
        has_indexer[i] = !slides[i];
    GK_TRY(write_kinds(job, slides, err));
    GK_TRY(gk_metadata_set(job, "attention.indexer.types", GK_VALUE_ARRAY,
                           &(gk_list){GK_VALUE_BOOL, count, has_indexer}, err));
    GK_TRY(gk_keep_prediction_layers(job, err));
    return write_by_kind(job, "attention.head_count", slides, heads, err);
}

/* The model scales each latent vector by the root of how much narrower it is, which its norm can do instead. */
static double rescale(const gk_import *job, const char *rank)
{
    return sqrt((double)gk_metadata_count(job, "embedding_length") / gk_metadata_count(job, rank));
}

static double rescale_queries(const gk_import *job)
{
    return rescale(job, "attention.q_lora_rank");
}

static double rescale_full(const gk_import *job)
{
    return rescale(job, "attention.kv_lora_rank");
}

static double rescale_sliding(const gk_import *job)
{
    return rescale(job, "attention.kv_lora_rank_swa");
}

/* The indexer's rope pairs neighbours, as transformers and vLLM agree, and that of llama.cpp does not. */
static gk_selection separate_pairs(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    return gk_separate_pairs(gk_metadata_count(job, "attention.indexer.key_length"),
                             gk_metadata_count(job, "rope.dimension_count"));
}

static const char *rename_dots(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    if (!gk_key_is_among(name, GK_KEYS("layers.*.kv_a_layernorm.weight")))
        return gk_qwen_rename(job, name, buffer);
    const unsigned long layer = strtoul(name + strlen("layers."), NULL, 10);
    const uint32_t n_main = job->hparams.n_layers - job->hparams.n_mtp_layers;
    if (layer < n_main && job->hparams.layers[layer].kind != GK_LAYER_SLIDING)
        return name;
    snprintf(buffer, GK_NAME_BYTES, "layers.%lu.self_attn.swa_kv_a_layernorm.weight", layer);
    return buffer;
}

// clang-format off
/* Step adds 1 to a norm's weights when it uses them. */
#define NORM(own, gguf) {.from = (own), .to = (gguf), .steps = GK_STEPS(GK_ADD(1))}

static const gk_tensor_map step_tensors[] = {
    NORM("norm", "output_norm"),
    NORM(LAYER "input_layernorm", "attn_norm"),
    NORM(LAYER "post_attention_layernorm", "ffn_norm"),
    NORM(LAYER "self_attn.q_norm", "attn_q_norm"),
    NORM(LAYER "self_attn.k_norm", "attn_k_norm"),
    NORM(LAYER "enorm", "nextn.enorm"),
    NORM(LAYER "hnorm", "nextn.hnorm"),
    NORM(LAYER "transformer.shared_head.norm", "nextn.shared_head_norm"),
    {.from = LAYER "transformer.shared_head.output", .to = "nextn.shared_head_head"},
    {.from = LAYER "eh_proj", .to = "nextn.eh_proj"},
    {.from = LAYER "self_attn.g_proj", .to = "attn_gate"},
    {.from = LAYER "moe.gate", .to = "ffn_gate_inp"},
    {.from = LAYER "moe.router_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = LAYER "moe.gate_proj", .to = "ffn_gate_exps"},
    {.from = LAYER "moe.up_proj", .to = "ffn_up_exps"},
    {.from = LAYER "moe.down_proj", .to = "ffn_down_exps"},
    {.from = LAYER "share_expert.gate_proj", .to = "ffn_gate_shexp"},
    {.from = LAYER "share_expert.up_proj", .to = "ffn_up_shexp"},
    {.from = LAYER "share_expert.down_proj", .to = "ffn_down_shexp"},
    {0},
};

static const gk_key_map step_keys[] = {
    {.from = "n_routed_experts", .to = "expert_count"},
    {.from = "num_experts_per_tok", .to = "expert_used_count"},
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "share_expert_dim", .to = "expert_shared_feed_forward_length"},
    {.from = "moe_router_scaling_factor", .to = "expert_weights_scale", .kind = GK_COPY_REAL},
    {.from = "norm_expert_weight", .to = "expert_weights_norm", .kind = GK_COPY_BOOL},
    {.from = "sliding_window", .to = "attention.sliding_window"},
    {0},
};

static const gk_tensor_map mimo_tensors[] = {
    {.from = LAYER "self_attn.attention_sink_bias", .to = "attn_sinks", .default_suffix = ".weight"},
    {.from = LAYER "self_attn.sinks", .to = "attn_sinks", .default_suffix = ".weight"},
    {.from = LAYER "pre_mlp_layernorm", .to = "ffn_norm"},
    {.from = LAYER "final_layernorm", .to = "layer_output_norm"},
    {0},
};

static const gk_key_map mimo_keys[] = {
    {.from = "n_routed_experts", .to = "expert_count"},
    {.from = "num_experts_per_tok", .to = "expert_used_count"},
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "v_head_dim", .to = "attention.value_length"},
    {.from = "attention_value_scale", .to = "attention.value_scale", .kind = GK_COPY_REAL, .is_optional = true},
    {0},
};

static const gk_tensor_map dots_tensors[] = {
    {.from = LAYER "self_attn.q_a_layernorm", .to = "attn_q_a_norm", GK_STEPS(GK_SCALE(rescale_queries))},
    {.from = LAYER "self_attn.kv_a_layernorm", .to = "attn_kv_a_norm", GK_STEPS(GK_SCALE(rescale_full))},
    {.from = LAYER "self_attn.swa_kv_a_layernorm", .to = "attn_kv_a_norm", GK_STEPS(GK_SCALE(rescale_sliding))},
    {.from = LAYER "self_attn.indexer.wq_b", .to = "indexer.attn_q_b", GK_STEPS(GK_SELECT_ROWS(separate_pairs))},
    {.from = LAYER "self_attn.indexer.wk", .to = "indexer.attn_k", GK_STEPS(GK_SELECT_ROWS(separate_pairs))},
    {.from = LAYER "self_attn.indexer.k_norm", .to = "indexer.k_norm", GK_STEPS(GK_SELECT_ROWS(separate_pairs))},
    {.from = LAYER "self_attn.k_rope_only_layernorm", .to = "attn_k_norm"},
    {.from = LAYER "mtp.embed_tokens", .to = "nextn.embed_tokens"},
    {.from = LAYER "self_attn.g_proj", .to = "attn_gate"},
    {0},
};

static const gk_key_map dots_keys[] = {
    {.from = "sliding_window_size", .alias = "sliding_window", .to = "attention.sliding_window"},
    {.from = "v_head_dim", .to = "attention.value_length_mla_swa"},
    {0},
};

#define BOTH .has_own_layers = true, .has_sliding_rope = true, .has_sliding_rope_length = true
#define STEP \
    BOTH, .tensors = GK_TENSOR_TABLES(step_tensors, gk_decoder_tensors, gk_expert_tensors), \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_sigmoid_keys, step_keys), .needs = step_needs, \
    .write_keys = write_step_keys, .write_stored_keys = write_step_layers, .adopted_code = "modeling_step3p", \
    .rope_scalings = GK_ROPE_SCALINGS({"llama3", gk_rope_llama3}), .sections = GK_KEYS("attention_other_setting"), \
    .spellings = GK_JSON("num_attention_groups": "num_key_value_heads", "moe_num_experts": "n_routed_experts", \
                         "moe_top_k": "num_experts_per_tok", "share_expert_dims": "share_expert_dim", \
                         "attention_other_setting.num_attention_heads": "num_sliding_attention_heads"), \
    .defaults = GK_JSON("max_position_embeddings": 128000, "rms_norm_eps": 1e-5, "head_dim": 128, "rope_theta": 10000, \
                        "num_key_value_heads": 8, "num_experts_per_tok": 8, "moe_router_scaling_factor": 1.0, \
                        "norm_expert_weight": true), \
    .fixed = GK_SILU GK_JSON(, "moe_router_activation": "sigmoid", "use_moe": true, "use_moe_router_bias": true, \
                             "use_qk_norm": true, "use_head_wise_attn_gate": true, "zero_centered": true, "sink": false, \
                             "att_impl_type": "GQA", "use_rope_layers": [], "yarn_only_types": [["full_attention"]], \
                             "attention_other_setting.attention_type": "sliding_attention"), \
    .ignored_keys = GK_KEYS(GK_PREDICTION_KEYS, "*mlp_layer_types", "moe_layer*", "moe_every_n_layer", "max_seq_len", \
                            "num_local_experts", "per_layer_config", "need_fp32_gate", "attention_other_setting.*head_dim", \
                            "understand_projector_stride", "im_*_token", "patch_token_len", "use_im_start_end")

const gk_family gk_step_families[] = {
    {.info = {"step3p5", "Step3p5ForCausalLM", "step35"}, STEP},
    {.info = {"step3p7", "Step3p7ForConditionalGeneration", "step35"}, STEP},
    {.info = {"mimo_v2_flash", "MiMoV2FlashForCausalLM", "mimo2"}, BOTH, .adopted_code = "modeling_mimo_v2_flash.",
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors, mimo_tensors,
                                 gk_prediction_tensors),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_sigmoid_keys, mimo_keys), .needs = mimo_needs,
     .write_keys = write_mimo_keys, .write_stored_keys = write_mimo_layers, .rename = gk_qwen_rename,
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}), .spellings = GK_JSON("layernorm_epsilon": "rms_norm_eps"),
     .defaults = GK_JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 192, "v_head_dim": 128,
                         "num_key_value_heads": 4, "num_experts_per_tok": 8, "sliding_window": 129, "rope_theta": 5e6,
                         "swa_rope_theta": 1e4, "partial_rotary_factor": 0.334, "attention_value_scale": 0.707,
                         "add_swa_attention_sink_bias": true),
     .fixed = GK_SILU GK_JSON(, "scoring_func": "sigmoid", "topk_method": "noaux_tc", "norm_topk_prob": true,
                              "routed_scaling_factor": [1.0, 1], "n_group": 1, "topk_group": 1),
     .ignored_keys = GK_KEYS(GK_PREDICTION_KEYS, "mlp_layer_types", "moe_layer_freq", "attention_chunk_size",
                             "swa_*head_dim", "swa_num_attention_heads", "add_*_attention_sink_bias")},
    {.info = {"dots3_note", "Dots3NoteForCausalLM", "dots3note"}, .has_own_layers = true, .has_sliding_rope = true,
     .other_classes = GK_KEYS("Dots3NoteForConditionalGeneration", "Dots3NoteTextForCausalLM", "dots3_note_text"),
     .tensors = GK_TENSOR_TABLES(dots_tensors, gk_latent_tensors, gk_decoder_tensors, gk_expert_tensors,
                                 gk_prediction_tensors),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, gk_routed_keys, gk_indexer_keys, dots_keys),
     .write_keys = write_dots_keys, .write_stored_keys = write_dots_layers, .rename = rename_dots,
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}),
     .defaults = GK_JSON("scoring_func": "sigmoid", "first_k_dense_replace": 1, "n_shared_experts": 1,
                         "routed_scaling_factor": 1.0, "norm_topk_prob": true, "rope_theta": 8e7, "swa_rope_theta": 5e4),
     .fixed = GK_SIGMOID_ROUTER GK_JSON(, "apply_mla_qkv_lora_rescale": true, "k_rope_only_layernorm": true,
         "attention_gate_type": "headwise", "swa_attention_gate_type": "headwise", "use_dsa": true,
         "use_sliding_window": true, "normalization": "RMSNorm", "final_norm": "RMSNorm", "softmax_type": "vanilla",
         "multi_latent_attention": true, "use_dynamic_rsf": false, "indexer_rope_interleave": true),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "layer_types", "swa_head_dim", "swa_num_key_value_heads",
                             "*shared_expert*_intermediate_size", "moe_gating_fp32")},
    {0},
};
// clang-format on
