/* DeepSeek up to V3.2, and the models that follow it closely: Kimi K2, Mistral 4, Youtu, Hy4 and Xing 4. */
#include "libgguf/import/families/deepseek.h"

#include "libgguf/arch/roles.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

/* ---- Experts ---- */

// clang-format off
#define ROUTER_KEYS \
    {.from = "n_routed_experts", .to = "expert_count"}, \
    {.from = "num_experts", .to = "expert_count"}, \
    {.from = "num_local_experts", .to = "expert_count"}, \
    {.from = "num_experts_per_tok", .to = "expert_used_count"}, \
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"}, \
    {.from = "n_shared_experts", .to = "expert_shared_count", .kind = GK_COPY_COUNT_OR_ZERO}, \
    {.from = "routed_scaling_factor", .to = "expert_weights_scale", .kind = GK_COPY_REAL}, \
    {.from = "norm_topk_prob", .to = "expert_weights_norm", .kind = GK_COPY_BOOL}
// clang-format on

const gk_key_map gk_router_keys[] = {ROUTER_KEYS, {0}};
const gk_key_map gk_sigmoid_keys[] = {{.constant = "2", .to = "expert_gating_func"}, {0}};

const gk_key_map gk_routed_keys[] = {
    ROUTER_KEYS,
    {.from = "scoring_func", .to = "expert_gating_func", .choices = GK_GATING_FUNCTIONS},
    {.from = "mlp_layer_types", .to = "leading_dense_block_count", .kind = GK_COPY_DENSE_LAYERS, .is_optional = true},
    {.from = "first_k_dense_replace", .to = "leading_dense_block_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

gk_status gk_write_expert_groups(gk_import *job, gk_error *err)
{
    const uint32_t n_experts = gk_metadata_count(job, "expert_count");
    const json_t *method = gk_config_get(job->config, "topk_method");
    const json_t *groups = gk_config_get(job->config, "n_group");
    uint32_t n_groups;
    uint32_t n_used;
    GK_TRY(gk_config_count(job->config, "n_group", 1, &n_groups, err));
    GK_TRY(gk_config_count(job->config, "topk_group", n_groups, &n_used, err));
    if (!groups || n_experts < 2)
        return GK_OK;
    if (n_used == n_groups || gk_json_is(method, "greedy")) /* llama.cpp aborts if all of several groups are in use */
        n_groups = n_used = 1;
    if (n_used > n_groups || n_groups == n_experts || n_experts % n_groups != 0)
        return gk_config_refuse(
            "n_group", groups, ", and must be at least 'topk_group' and make equal groups of two or more experts", err);
    if (n_groups > 1 && gk_json_is(method, "group_limited_greedy"))
        gk_folder_warn(job->folder, "",
                       "llama.cpp ranks a group of experts by its best two and this model by its best one, so some "
                       "tokens get other experts, as in any GGUF of this model");
    GK_TRY(gk_metadata_set_count(job, "expert_group_count", n_groups, err));
    return gk_metadata_set_count(job, "expert_group_used_count", n_used, err);
}

gk_status gk_write_swiglu_limits(gk_import *job, gk_error *err)
{
    double limit;
    float limits[GK_MAX_LAYERS];
    GK_TRY(gk_config_real(job->config, "swiglu_limit", GK_REQUIRED_NUMBER, &limit, err));
    for (size_t i = 0; i < GK_MAX_LAYERS; i++)
        limits[i] = (float)limit;
    const gk_list list = {GK_VALUE_F32, gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS), limits};
    GK_TRY(gk_metadata_set(job, "swiglu_clamp_exp", GK_VALUE_ARRAY, &list, err));
    return gk_metadata_set(job, "swiglu_clamp_shexp", GK_VALUE_ARRAY, &list, err);
}

gk_status gk_write_limit_list(gk_import *job, const char *key, const char *suffix, gk_error *err)
{
    const json_t *given = gk_config_get(job->config, key);
    float limits[GK_MAX_LAYERS];
    const gk_list list = {GK_VALUE_F32, gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS), limits};
    for (size_t i = 0; given && i < list.count; i++) {
        const json_t *item = json_array_get(given, i);
        const double limit = !item || json_is_null(item) || json_is_number(item) ? json_number_value(item) : -1;
        if (!json_is_array(given) || limit < 0 || limit > FLT_MAX)
            return gk_config_refuse(key, given, ", and must be a list of numbers from 0 up", err);
        limits[i] = (float)limit;
    }
    return given ? gk_metadata_set(job, suffix, GK_VALUE_ARRAY, &list, err) : GK_OK;
}

bool gk_needs_router_bias(const gk_import *job, const char *gguf_name)
{
    (void)job;
    return strstr(gguf_name, "exp_probs_b.bias");
}

/* ---- Latent attention ---- */

/* Each head has the rows that expand the latent vector to the part of a key that rope leaves alone, and then those that
 * expand it to a value. */
gk_selection gk_select_latent_keys(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t;
    const uint64_t n_rows = step->shape.n_rows;
    return (gk_selection){.group = n_rows + job->hparams.latent.value_length, .runs = {{.length = n_rows}}};
}

/* The keys' matrix shows whether the stored one has the right number of rows. */
gk_selection gk_select_latent_values(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job;
    const uint64_t group = gk_max(t->parts[0].stored->shape[1] / gk_max(step->shape.count, 1), step->shape.n_rows);
    return (gk_selection){.group = group,
                          .runs = {{.first = group - step->shape.n_rows, .length = step->shape.n_rows}}};
}

const gk_tensor_map gk_latent_tensors[] = {
    {.from = "layers.{layer}.self_attn.q_a_proj", .to = "attn_q_a"},
    {.from = "layers.{layer}.self_attn.q_a_layernorm", .to = "attn_q_a_norm"},
    {.from = "layers.{layer}.self_attn.q_b_proj", .to = "attn_q_b"},
    {.from = "layers.{layer}.self_attn.kv_a_proj_with_mqa", .to = "attn_kv_a_mqa"},
    {.from = "layers.{layer}.self_attn.kv_a_layernorm", .to = "attn_kv_a_norm"},
    GK_LATENT_EXPANSION("layers.{layer}.self_attn.kv_b_proj"),
    {.from = "layers.{layer}.self_attn.indexer.wq_b", .to = "indexer.attn_q_b"},
    {.from = "layers.{layer}.self_attn.indexer.wk", .to = "indexer.attn_k"},
    {.from = "layers.{layer}.self_attn.indexer.k_norm", .to = "indexer.k_norm"},
    {.from = "layers.{layer}.self_attn.indexer.weights_proj", .to = "indexer.proj"},
    {0},
};

/* llama.cpp caches the latent vector and the rotated values as the key of one head. */
const gk_key_map gk_latent_keys[] = {
    {.constant = "1", .to = "attention.head_count_kv"},
    {.from = "q_lora_rank", .to = "attention.q_lora_rank", .is_optional = true},
    {.constant = "0", .to = "attention.q_lora_rank", .kind = GK_COPY_COUNT_OR_ZERO},
    {.from = "kv_lora_rank", .to = "attention.kv_lora_rank"},
    {.from = "kv_lora_rank", .to = "attention.value_length"},
    {.from = "v_head_dim", .to = "attention.value_length_mla"},
    {.from = "qk_rope_head_dim", .to = "rope.dimension_count"},
    {0},
};

const gk_key_map gk_indexer_keys[] = {
    {.from = "index_n_heads", .to = "attention.indexer.head_count"},
    {.from = "index_head_dim", .to = "attention.indexer.key_length"},
    {.from = "index_topk", .to = "attention.indexer.top_k"},
    {0},
};

const gk_key_map gk_stream_keys[] = {
    {.from = "hc_mult", .to = "hyper_connection.count"},
    {.from = "hc_sinkhorn_iters", .to = "hyper_connection.sinkhorn_iterations"},
    {.from = "hc_eps", .to = "hyper_connection.epsilon", .kind = GK_COPY_REAL},
    {0},
};

gk_status gk_write_latent_keys(gk_import *job, gk_error *err)
{
    const uint32_t n_rotated = gk_metadata_count(job, "rope.dimension_count");
    const uint32_t rank = gk_metadata_count(job, "attention.kv_lora_rank");
    uint32_t n_unrotated;
    GK_TRY(gk_config_count(job->config, "qk_nope_head_dim", GK_REQUIRED_NUMBER, &n_unrotated, err));
    GK_TRY(gk_metadata_set_count(job, "attention.key_length", rank + n_rotated, err));
    GK_TRY(gk_metadata_set_count(job, "attention.key_length_mla", n_unrotated + n_rotated, err));
    return gk_write_expert_groups(job, err);
}

/* ---- Sparse attention: a layer has an indexer, or attends to the tokens that the last indexer chose. ---- */

gk_status gk_find_indexers(const gk_import *job, uint32_t n_layers, bool has_indexer[GK_MAX_LAYERS], gk_error *err)
{
    const char *key = gk_config_get(job->config, "indexer_types") ? "indexer_types" : "index_topk_pattern";
    const json_t *types = gk_config_get(job->config, key);
    const gk_string letters = gk_json_text(types);
    const json_int_t period = json_integer_value(gk_config_get(job->config, "index_topk_freq"));
    const json_int_t offset = json_integer_value(gk_config_get(job->config, "index_skip_topk_offset"));
    bool is_sound = !types || letters.length + json_array_size(types) == n_layers;
    for (uint32_t i = 0; is_sound && i < n_layers; i++) {
        if (letters.data) {
            has_indexer[i] = letters.data[i] == 'F';
            is_sound = has_indexer[i] || letters.data[i] == 'S';
        } else if (types) {
            has_indexer[i] = gk_json_is(json_array_get(types, i), "full");
            is_sound = has_indexer[i] || gk_json_is(json_array_get(types, i), "shared");
        } else {
            has_indexer[i] = period < 2 || i < offset || ((uint64_t)i + 1 - (uint64_t)offset) % (uint64_t)period == 0;
        }
    }
    if (is_sound && has_indexer[0])
        return GK_OK;
    return gk_config_refuse(key, types, ", and must call the first layer full, and each other full or shared", err);
}

gk_status gk_write_indexed_keys(gk_import *job, gk_error *err)
{
    const uint32_t n_layers = gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS);
    bool has_indexer[GK_MAX_LAYERS] = {0};
    GK_TRY(gk_find_indexers(job, n_layers, has_indexer, err));
    const gk_list list = {GK_VALUE_BOOL, n_layers, has_indexer};
    GK_TRY(gk_metadata_set(job, "attention.indexer.types", GK_VALUE_ARRAY, &list, err));
    return gk_write_latent_keys(job, err);
}

bool gk_needs_indexer(const gk_import *job, const char *gguf_name)
{
    if (!strstr(gguf_name, ".indexer.") || !gk_key_is_among(gguf_name, GK_KEYS("*.weight", "*.k_norm.bias")))
        return gk_needs_router_bias(job, gguf_name);
    bool has_indexer[GK_MAX_LAYERS] = {0};
    gk_find_indexers(job, job->hparams.n_layers - job->hparams.n_mtp_layers, has_indexer, NULL);
    return has_indexer[gk_layer_of(gguf_name)];
}

/* ---- The families ---- */

/* llama.cpp asks for these keys even if every layer is dense. */
static const gk_key_map no_experts[] = {
    {.from = "num_hidden_layers", .to = "leading_dense_block_count"},
    {.from = "intermediate_size", .to = "expert_feed_forward_length"},
    {.constant = "0", .to = "expert_shared_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

/* transformers saves the layers of Kimi K2.5 under the name that its encoder's have. */
static const char *rename_blocks(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    (void)job;
    if (!gk_skip_prefix(&name, "blocks."))
        return name;
    snprintf(buffer, GK_NAME_BYTES, "layers.%s", name);
    return buffer;
}

static const gk_tensor_map fused_experts[] = {
    {.from = "layers.{layer}.mlp.experts.gate_up_proj", .to = "ffn_gate_up_exps", .default_suffix = ".weight"},
    {0},
};

static const gk_tensor_map hy4_tensors[] = {
    {.from = "layers.{layer}.self_attn.linear_gate", .to = "attn_gate"},
    {.from = "layers.{layer}.self_attn.learnable_sink_param", .to = "attn_sinks", .default_suffix = ".weight"},
    GK_MIXER("hc_head.hc_head", "output_hc"),
    GK_MIXER("layers.{layer}.hc_attn_layer.hc_pre.hc", "hc_attn"),
    GK_MIXER("layers.{layer}.hc_mlp_layer.hc_pre.hc", "hc_ffn"),
    GK_MIXER("hc_pre.hc_head.hc_head", "output_hc"), /* transformers saves them under the following names */
    GK_MIXER("layers.{layer}.hc_pre.hc_attn_layer.hc", "hc_attn"),
    GK_MIXER("layers.{layer}.hc_pre.hc_mlp_layer.hc", "hc_ffn"),
    {.from = "layers.{layer}.mlp.linear_gate", .to = "ffn_gate"},
    {.from = "layers.{layer}.mlp.shared_experts.linear_gate", .to = "ffn_gate_shexp"},
    {0},
};

static const gk_key_map hy4_keys[] = {
    {.from = "hc_mult", .to = "hyper_connection.count"},
    {.from = "hc_eps", .to = "hyper_connection.epsilon", .kind = GK_COPY_REAL},
    {.from = "hc_magnitude", .to = "hyper_connection.magnitude", .kind = GK_COPY_REAL},
    {.from = "swiglu_limit", .to = "swiglu_clamp_exp", .kind = GK_COPY_REAL},
    {0},
};

static const gk_tensor_map xing_tensors[] = {
    GK_MIXER("layers.{layer}.attn_hc.hc", "hc_attn"),
    GK_MIXER("layers.{layer}.ffn_hc.hc", "hc_ffn"),
    {0},
};

// clang-format off
#define LATENT(...) \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, __VA_ARGS__), \
    .write_keys = gk_write_latent_keys
#define HEADS GK_JSON("rms_norm_eps": 1e-6, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, \
                      "qk_rope_head_dim": 64, "v_head_dim": 128, )
#define V3_EXPERTS GK_JSON("n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1, "n_group": 8, \
                           "topk_group": 4, "routed_scaling_factor": 2.5, "norm_topk_prob": true,                  \
                           "scoring_func": "sigmoid", "first_k_dense_replace": 3, "moe_intermediate_size": 2048, )
#define PAIRS GK_JSON(, "rope_interleave": true)
#define DEEPSEEK2 \
    .tensors = GK_LATENT_TENSORS, .write_stored_keys = gk_drop_prediction_layers, \
    .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}, {"yarn", gk_rope_deepseek2_yarn})
#define V3 \
    DEEPSEEK2, LATENT(gk_routed_keys), .needs = gk_needs_router_bias, .fixed = GK_SIGMOID_ROUTER PAIRS, \
    .defaults = HEADS V3_EXPERTS GK_JSON("max_position_embeddings": 4096), \
    .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "use_unified_vision_chunk", "projection_*")
#define OTHER_YARN .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}, {"yarn", gk_rope_latent_yarn})

const gk_family gk_deepseek_families[] = {
    {.info = {"deepseek", "DeepseekForCausalLM", "deepseek"}, .adopted_code = "modeling_deepseek.Deepseek",
     .defaults = GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "first_k_dense_replace": 0,
                         "routed_scaling_factor": 1.0, "norm_topk_prob": false, "scoring_func": "softmax"),
     .fixed = GK_SILU GK_JSON(, "scoring_func": "softmax", "norm_topk_prob": false, "moe_layer_freq": 1),
     .ignored_keys = GK_KEYS(GK_ROUTED_IGNORED), .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_routed_keys),
     .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors, gk_expert_tensors)},
    {.info = {"deepseek_v2", "DeepseekV2ForCausalLM", "deepseek2"}, DEEPSEEK2, LATENT(gk_routed_keys),
     .adopted_code = "modeling_deepseek.DeepseekV2", .ignored_keys = GK_KEYS(GK_LATENT_IGNORED),
     .defaults = HEADS GK_JSON("max_position_embeddings": 2048, "n_routed_experts": 64, "n_shared_experts": 2,
                               "routed_scaling_factor": 1.0, "norm_topk_prob": false, "scoring_func": "softmax",
                               "topk_method": "greedy", "first_k_dense_replace": 0),
     .fixed = GK_SILU GK_JSON(, "scoring_func": "softmax", "topk_method": ["greedy", "group_limited_greedy"],
                              "norm_topk_prob": false, "moe_layer_freq": 1)},
    {.info = {"deepseek_v3", "DeepseekV3ForCausalLM", "deepseek2"}, V3, .other_classes = GK_KEYS("kimi_k2"),
     .adopted_code = "modeling_deepseek.DeepseekV3"},
    {.info = {"kimi_k25", "KimiK25ForConditionalGeneration", "deepseek2"}, V3, .rename = rename_blocks,
     .other_classes = GK_KEYS("Kimi_K25ForConditionalGeneration"), .adopted_code = "modeling_deepseek.DeepseekV3"},
    {.info = {"kimi_vl", "KimiVLForConditionalGeneration", "deepseek2"}, V3, .adopted_code = "modeling_kimi_vl.KimiVL"},
    {.info = {"deepseek_v32", "DeepseekV32ForCausalLM", "deepseek32"}, LATENT(gk_routed_keys, gk_indexer_keys),
     OTHER_YARN, .tensors = GK_LATENT_TENSORS, .has_own_layers = true,
     .write_stored_keys = gk_keep_prediction_layers, .needs = gk_needs_router_bias,
     .defaults = HEADS V3_EXPERTS GK_JSON("max_position_embeddings": 163840, "index_n_heads": 64,
                                          "index_head_dim": 128, "index_topk": 2048),
     .fixed = GK_SIGMOID_ROUTER PAIRS, .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "layer_types")},
    {.info = {"youtu", "YoutuForCausalLM", "deepseek2"}, DEEPSEEK2, LATENT(no_experts),
     .defaults = HEADS GK_JSON("max_position_embeddings": 131072, "tie_word_embeddings": true),
     .fixed = GK_SILU PAIRS, .adopted_code = "modeling_youtu.Youtu",
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "embedding_initializer_range")},
    {.info = {"mistral4", "Mistral4ForCausalLM", "mistral4"}, LATENT(gk_routed_keys),
     .tensors = GK_TENSOR_TABLES(fused_experts, gk_latent_tensors, gk_decoder_tensors, gk_expert_tensors),
     .rope_scalings = GK_ROPE_SCALINGS({"yarn", gk_rope_mistral4_yarn}),
     .defaults = GK_JSON("max_position_embeddings": 1048576, "rms_norm_eps": 1e-6, "q_lora_rank": 1024,
                         "kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128,
                         "n_routed_experts": 128, "num_experts_per_tok": 4, "n_shared_experts": 1,
                         "routed_scaling_factor": 1.0, "norm_topk_prob": true, "scoring_func": "softmax",
                         "first_k_dense_replace": 0, "rope_parameters": {"rope_type": "yarn", "factor": 128,
                         "original_max_position_embeddings": 8192, "mscale": 1, "mscale_all_dim": 1,
                         "llama_4_scaling_beta": 0.1}),
     .fixed = GK_SILU PAIRS GK_JSON(, "scoring_func": "softmax"), .ignored_keys = GK_KEYS(GK_LATENT_IGNORED)},
    {.info = {"hy_v4", "HYV4ForCausalLM", "hy_v4"}, .has_own_layers = true,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, gk_routed_keys, gk_indexer_keys, hy4_keys),
     .tensors = GK_TENSOR_TABLES(hy4_tensors, gk_latent_tensors, gk_decoder_tensors, gk_expert_tensors),
     .write_keys = gk_write_indexed_keys, .write_stored_keys = gk_drop_prediction_layers, .needs = gk_needs_router_bias,
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}),
     .defaults = GK_JSON("max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "q_lora_rank": 1536,
                         "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
                         "n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1,
                         "routed_scaling_factor": 2.827, "norm_topk_prob": true, "scoring_func": "sigmoid",
                         "first_k_dense_replace": 1, "index_n_heads": 16, "index_head_dim": 128, "index_topk": 2048,
                         "index_topk_freq": 4, "index_skip_topk_offset": 2, "hc_mult": 4, "hc_magnitude": 2,
                         "hc_eps": 1e-6, "swiglu_limit": 10),
     .fixed = GK_SIGMOID_ROUTER GK_JSON(, "use_mla": true, "use_dsa": true, "gated_mla": true, "learnable_sink": true,
                                        "gating_type": "elementwise", "enable_ihc": true, "qk_norm": true,
                                        "moe_router_enable_expert_bias": true, "moe_router_use_sigmoid": true),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "layer_types", "learnable_sink_init", "enable_lm_head_fp32",
                             "mtp_loss_factor")},
    {.info = {"xing4_0", "Xing4_0ForCausalLM", "xing4_0"}, LATENT(gk_routed_keys, gk_stream_keys), OTHER_YARN,
     .tensors = GK_TENSOR_TABLES(xing_tensors, gk_latent_tensors, gk_decoder_tensors, gk_expert_tensors,
                                 gk_prediction_tensors),
     .write_stored_keys = gk_keep_prediction_layers, .needs = gk_needs_router_bias,
     .adopted_code = "modeling_xing4_0.Xing4_0",
     .defaults = GK_JSON("scoring_func": "sigmoid", "hc_sinkhorn_iters": 20, "hc_eps": 1e-6),
     .fixed = GK_SIGMOID_ROUTER PAIRS GK_JSON(, "hc_mult": 4, "mhc_h_res_clamp_min": -30, "mhc_h_res_clamp_max": 30),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED)},
    {0},
};
// clang-format on
