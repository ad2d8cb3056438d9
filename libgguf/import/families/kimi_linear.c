/* Kimi-Linear, Kimi K3 and K3.1, Ling 3 and GLM5-Next. Most of their layers have Kimi's delta attention, and the rest
 * DeepSeek's latent attention. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/text.h"
#include "libgguf/import/families/deepseek.h"
#include "libgguf/import/families/recurrent.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECTION "linear_attn_config"

/* ---- Keys ---- */

static gk_status write_heads(gk_import *job, const gk_layers *layers, gk_error *err)
{
    for (const char *const *key = GK_KEYS("linear_num_heads", SECTION ".num_heads"); *key; key++) {
        const json_t *count = gk_config_get(job->config, *key);
        if (count && json_number_value(count) != gk_metadata_count(job, "attention.head_count"))
            return gk_config_refuse(*key, count, ", but llama.cpp needs it to equal num_attention_heads", err);
    }
    return gk_layers_write_kv_heads(job, layers, err);
}

/* In K3.1 each layer that attends has an indexer, as its tensors will show. */
static gk_status write_indexers(gk_import *job, const gk_layers *layers, gk_error *err)
{
    bool attends[GK_MAX_LAYERS];
    for (uint32_t i = 0; i < layers->count; i++)
        attends[i] = layers->kinds[i] == GK_ATTENDS;
    const gk_list list = {GK_VALUE_BOOL, layers->count, attends};
    return gk_metadata_set(job, "attention.indexer.types", GK_VALUE_ARRAY, &list, err);
}

static gk_status write_kimi_keys(gk_import *job, gk_error *err)
{
    gk_layers layers = gk_layers_periodic(job, 4, 0);
    layers.kinds[0] = GK_RECURS;
    GK_TRY(gk_layers_listed(job, SECTION ".full_attn_layers", 1, &layers, err));
    GK_TRY(gk_layers_named(job, "layer_types", &layers, err));
    GK_TRY(write_heads(job, &layers, err));
    if (gk_metadata_has(job, "attention.indexer.top_k"))
        GK_TRY(write_indexers(job, &layers, err));
    return gk_write_latent_keys(job, err);
}

/* The last layer of each group attends, and so do those after the last whole group, and the prediction layers. */
static gk_status write_ling_layers(gk_import *job, gk_error *err)
{
    uint32_t period;
    GK_TRY(gk_config_count(job->config, "layer_group_size", GK_REQUIRED_NUMBER, &period, err));
    gk_layers layers = gk_layers_periodic(job, period, period - 1);
    memset(layers.kinds + layers.count / period * period, GK_ATTENDS, layers.count % period);
    GK_TRY(gk_layers_named(job, "layer_types", &layers, err));
    GK_TRY(gk_keep_prediction_layers(job, err));
    while (layers.count < gk_metadata_count(job, "block_count"))
        layers.kinds[layers.count++] = GK_ATTENDS;
    GK_TRY(gk_write_limit_list(job, "expert_swiglu_limit_list", "swiglu_clamp_exp", err));
    GK_TRY(gk_write_limit_list(job, "share_expert_swiglu_limit_list", "swiglu_clamp_shexp", err));
    const json_t *bound = gk_config_get(job->config, "kda_lower_bound");
    if (json_number_value(bound) >= 0)
        return gk_config_refuse("kda_lower_bound", bound, ", and must be below 0", err);
    return write_heads(job, &layers, err);
}

/* llama.cpp aborts unless the first layer that attends has an indexer, and that chooses whole pools of tokens. */
static gk_status check_pools(const gk_import *job, const gk_layers *layers, gk_error *err)
{
    bool has_indexer[GK_MAX_LAYERS] = {0};
    GK_TRY(gk_find_indexers(job, layers->count, has_indexer, err));
    const char *first = memchr(layers->kinds, GK_ATTENDS, layers->count);
    if (first && !has_indexer[first - layers->kinds])
        return gk_fail(err, GK_ERR_FORMAT, "'indexer_types' is \"shared\" for the first layer that attends");
    const uint32_t pool = gk_metadata_count(job, "attention.indexer.kpool");
    if (pool < 2 || gk_metadata_count(job, "attention.indexer.top_k") % pool != 0)
        return gk_config_refuse("index_kpool", gk_config_get(job->config, "index_kpool"),
                                ", and must be above 1 and divide index_topk", err);
    return GK_OK;
}

static gk_status write_glm_layers(gk_import *job, gk_error *err)
{
    gk_layers layers = gk_layers_periodic(job, 4, 3);
    GK_TRY(gk_layers_named(job, "layer_types", &layers, err));
    GK_TRY(check_pools(job, &layers, err));
    GK_TRY(gk_keep_prediction_layers(job, err));
    while (layers.count < gk_metadata_count(job, "block_count"))
        layers.kinds[layers.count++] = GK_ATTENDS;
    GK_TRY(gk_write_swiglu_limits(job, err));
    return write_heads(job, &layers, err);
}

/* ---- Tensors ---- */

/* The two kinds of attention give their gates one name, and Ling has its own name for the module. */
static const char *rename_attention(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    const char *rest = name;
    char *end = NULL;
    const unsigned long layer = gk_skip_prefix(&rest, "layers.") ? strtoul(rest, &end, 10) : 0;
    rest = end;
    if (!rest || layer >= job->hparams.n_layers ||
        (!gk_skip_prefix(&rest, ".attention.") && !gk_skip_prefix(&rest, ".self_attn.")))
        return name;
    const bool is_latent_gate = job->hparams.layers[layer].n_kv_heads > 0 && gk_key_is_among(rest, GK_KEYS("g_proj.*"));
    snprintf(buffer, GK_NAME_BYTES, "layers.%lu.self_attn.%s%s", layer, is_latent_gate ? "latent_" : "", rest);
    return buffer;
}

/* K3 pads this vector with zeros. */
static gk_selection select_first(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job;
    return (gk_selection){.group = gk_max(gk_count_values(t->parts[0].stored->shape), step->shape.n_rows),
                          .runs = {{.length = step->shape.n_rows}}};
}

static bool needs(const gk_import *job, const char *gguf_name)
{
    const char *name = gk_name_in_layer(gguf_name);
    if (strcmp(name, "ffn_routed_norm.weight") == 0)
        return json_is_true(gk_config_get(job->config, "latent_moe_use_norm"));
    if (strcmp(name, "attn_gate.weight") == 0)
        return json_is_true(gk_config_get(job->config, "mla_use_output_gate"));
    return gk_recurrent_needs(job, gguf_name);
}

// clang-format off
#define LAYER "layers.{layer}."
#define DELTA LAYER "self_attn."
#define EXPERTS LAYER "block_sparse_moe."
static const gk_tensor_map delta[] = {
    {.from = DELTA "q_conv1d", .to = "ssm_conv1d_q"},
    {.from = DELTA "k_conv1d", .to = "ssm_conv1d_k"},
    {.from = DELTA "v_conv1d", .to = "ssm_conv1d_v"},
    {.from = DELTA "f_a_proj", .to = "ssm_f_a"},
    {.from = DELTA "f_b_proj", .to = "ssm_f_b"},
    {.from = DELTA "g_a_proj", .to = "ssm_g_a"},
    {.from = DELTA "g_b_proj", .to = "ssm_g_b"},
    {.from = DELTA "b_proj", .to = "ssm_beta"},
    {.from = DELTA "A_log", .to = "ssm_a", GK_STEPS(GK_NEGATED_EXP), ""},
    {.from = DELTA "dt_bias", .to = "ssm_dt", NULL, ".bias"},
    {.from = DELTA "o_norm", .to = "ssm_norm"},
    {.from = DELTA "latent_g_proj", .to = "attn_gate"},
    {0},
};
static const gk_tensor_map kimi[] = {
    {.from = EXPERTS "gate.e_score_correction_bias", .to = "exp_probs_b", NULL, ".bias"},
    {.from = EXPERTS "shared_experts.gate_proj", .to = "ffn_gate_shexp"},
    {.from = EXPERTS "shared_experts.up_proj", .to = "ffn_up_shexp"},
    {.from = EXPERTS "shared_experts.down_proj", .to = "ffn_down_shexp"},
    {.from = EXPERTS "gate_proj", .to = "ffn_gate"}, /* transformers saves a dense layer under these names */
    {.from = EXPERTS "up_proj", .to = "ffn_up"},
    {.from = EXPERTS "down_proj", .to = "ffn_down"},
    {0},
};

/* A residual's score is a projection of its norm, so llama.cpp takes the product of the two vectors. */
#define SCORE(stored, name)                                                                          \
    {.from = stored "_res_norm", .to = name "_res_score", GK_STEPS(GK_MULTIPLY_HALVES), .n_parts = 2}, \
    {.from = stored "_res_proj", .to = name "_res_score", GK_STEPS(GK_MULTIPLY_HALVES), .part = 1, .n_parts = 2}
static const gk_tensor_map k3[] = {
    SCORE("output_attn", "output"),
    SCORE(LAYER "self_attention", "attn"),
    SCORE(LAYER "mlp", "ffn"),
    {.from = DELTA "A_log", .to = "ssm_a", GK_STEPS(GK_SELECT_ROWS(select_first), GK_NEGATED_EXP), ""},
    {.from = DELTA "g_proj", .to = "ssm_g"},
    {.from = EXPERTS "routed_expert_down_proj", .to = "ffn_routed_down"},
    {.from = EXPERTS "routed_expert_up_proj", .to = "ffn_routed_up"},
    {.from = EXPERTS "routed_expert_norm", .to = "ffn_routed_norm"},
    {0},
};
static const gk_tensor_map ling[] = {
    {.from = "word_embeddings", .to = "token_embd"},
    {.from = DELTA "A_log", .to = "ssm_a", GK_STEPS(GK_NEGATED_EXP, {.kind = GK_STEP_SCALE, .number = -1}), ""},
    {.from = DELTA "f_proj", .to = "ssm_f_a"},
    {.from = DELTA "g_proj", .to = "ssm_g_a"},
    {.from = DELTA "dense", .to = "attn_output"},
    {.from = LAYER "mlp.gate.expert_bias", .to = "exp_probs_b", NULL, ".bias"},
    {.from = LAYER "final_layernorm", .to = "layer_output_norm"},
    {0},
};
static const gk_tensor_map glm[] = {
    GK_MIXER(LAYER "hc_attn", "hc_attn"),
    GK_MIXER(LAYER "hc_ffn", "hc_ffn"),
    {.from = DELTA "indexer.index_kpool_compress_gate", .to = "indexer_compressor_gate", NULL, ".weight"},
    {.from = DELTA "indexer.index_kpool_compress_ape", .to = "indexer_compressor_ape", NULL, ".weight"},
    {0},
};

static const gk_key_map kimi_keys[] = {
    {.from = SECTION ".short_conv_kernel_size", .alias = "linear_conv_kernel_dim", .to = "ssm.conv_kernel"},
    {.from = SECTION ".head_dim", .alias = "linear_head_dim", .to = "kda.head_dim"},
    {0},
};
static const gk_key_map k3_keys[] = {
    {.from = SECTION ".gate_lower_bound", .to = "kda.gate_lower_bound", .kind = GK_COPY_ANY_REAL, .is_optional = true},
    {.from = "routed_expert_hidden_size", .to = "expert_latent_length", .is_optional = true},
    {.from = "activation_situ_beta", .to = "activation.situ_beta", .kind = GK_COPY_REAL},
    {.from = "activation_situ_linear_beta", .to = "activation.situ_linear_beta", .kind = GK_COPY_REAL},
    {.from = "attn_res_block_size", .to = "attn_res.block_size"},
    {0},
};
static const gk_key_map indexer_keys[] = {
    {.from = "dsa_config.index_num_heads", .to = "attention.indexer.head_count"},
    {.from = "dsa_config.index_head_dim", .to = "attention.indexer.key_length"},
    {.from = "dsa_config.index_topk", .to = "attention.indexer.top_k"},
    {.from = "dsa_config.index_norm_eps", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL,
     .is_optional = true},
    {.from = "rms_norm_eps", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {0},
};
static const gk_key_map ling_keys[] = {
    {.from = "short_conv_kernel_size", .alias = "linear_conv_kernel_dim", .to = "ssm.conv_kernel"},
    {.from = "linear_head_dim", .alias = "head_dim", .to = "kda.head_dim"},
    {.from = "kda_safe_gate", .to = "kda.safe_gate", .kind = GK_COPY_BOOL},
    {.from = "kda_lower_bound", .to = "kda.gate_lower_bound", .kind = GK_COPY_ANY_REAL},
    {.from = "moe_shared_expert_intermediate_size", .to = "expert_shared_feed_forward_length", .is_optional = true},
    {0},
};
static const gk_key_map glm_keys[] = {
    {.from = SECTION ".gate_lower_bound", .alias = "linear_lower_bound", .to = "kda.gate_lower_bound",
     .kind = GK_COPY_ANY_REAL},
    {.from = "index_kpool", .to = "attention.indexer.kpool"},
    {.from = "index_kpool_always_select_tail", .to = "attention.indexer.kpool_select_tail", .kind = GK_COPY_BOOL},
    {.constant = "1e-6", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {.constant = "0", .to = "rope.dimension_count", .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

#define DEFAULTS GK_JSON("kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,  \
                         "num_experts_per_tok": 8, "n_shared_experts": 1, "norm_topk_prob": true,                  \
                         "scoring_func": "sigmoid", )
#define FIXED GK_JSON("scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1, )
#define KEYS(...) GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_latent_keys, gk_routed_keys, __VA_ARGS__)
#define TENSORS(...) GK_TENSOR_TABLES(__VA_ARGS__, gk_latent_tensors, gk_decoder_tensors, gk_expert_tensors,       \
                                      gk_prediction_tensors)
#define BOTH .has_own_layers = true, .needs = needs, .rename = rename_attention,                                   \
    .spellings = GK_JSON("model_max_length": "max_position_embeddings", "moe_renormalize": "norm_topk_prob",       \
                         "num_expert_group": "n_group", "num_experts_per_token": "num_experts_per_tok",            \
                         "num_shared_experts": "n_shared_experts", "moe_router_activation_func": "scoring_func",   \
                         "score_function": "scoring_func", "num_experts": "n_routed_experts",                      \
                         "num_local_experts": "n_routed_experts")
#define KIMI BOTH, .has_own_rope = true, .write_keys = write_kimi_keys,                                            \
    .adopted_code = "modeling_kimi",                                                                               \
    .defaults = DEFAULTS GK_JSON("max_position_embeddings": 1048576, "rms_norm_eps": 1e-5, "linear_head_dim": 128, \
        "linear_conv_kernel_dim": 4, "routed_scaling_factor": 2.446, "first_k_dense_replace": 1),                  \
    .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "*.kda_layers", "rope_theta", "rope_scaling",                       \
                            "use_grouped_topk", "latent_moe_use_norm", "mla_use_output_gate", "*.dsa_layers", \
                            "*.indexer_use_fp8", "*.index_skip_topk_offset", "use_unified_vision_chunk")
#define K3_FIXED \
    FIXED GK_JSON("hidden_act": "situ", "mla_use_nope": true, "linear_attn_config.use_full_rank_gate": true)

const gk_family gk_kimi_linear_families[] = {
    {.info = {"kimi_linear", "KimiLinearForCausalLM", "kimi-linear"}, KIMI, .keys = KEYS(kimi_keys),
     .sections = GK_KEYS(SECTION),
     .fixed = FIXED GK_SILU GK_JSON(, "mla_use_nope": true, "norm_topk_prob": true, "q_lora_rank": null),
     .tensors = TENSORS(delta, kimi, gk_mixtral_tensors)},
    {.info = {"kimi_k3", "KimiK3ForConditionalGeneration", "kimi-k3"}, KIMI, .keys = KEYS(kimi_keys, k3_keys),
     .sections = GK_KEYS(SECTION), .fixed = K3_FIXED, .tensors = TENSORS(k3, delta, kimi, gk_mixtral_tensors)},
    {.info = {"kimi_k31", "KimiK31ForConditionalGeneration", "kimi-k31"}, KIMI,
     .sections = GK_KEYS(SECTION, "dsa_config"), .keys = KEYS(kimi_keys, k3_keys, indexer_keys),
     .fixed = K3_FIXED GK_JSON(, "dsa_config.index_rope_dim": 0, "dsa_config.index_k_norm_type": "layernorm",
                               "dsa_config.index_topk_freq": 1, "dsa_config.index_topk_pattern": null),
     .tensors = TENSORS(k3, delta, kimi, gk_mixtral_tensors)},
    {.info = {"bailing_hybrid", "BailingMoeV3ForCausalLM", "bailingmoe3"}, BOTH,
     .other_classes = GK_KEYS("BailingHybridForCausalLM"), .adopted_code = "modeling_bailing_moe_v3.BailingMoeV3",
     .defaults = DEFAULTS GK_JSON("max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "head_dim": 128,
         "short_conv_kernel_size": 4, "layer_group_size": 6, "kda_safe_gate": true, "kda_lower_bound": -5,
         "routed_scaling_factor": 2.5, "first_k_dense_replace": 2, "n_group": 8, "topk_group": 4, "rope_theta": 6e6),
     .fixed = FIXED GK_SILU GK_JSON(, "kda_safe_gate": true, "no_kda_lora": true, "use_kda_lora": false,
         "gated_attention_proj_granularity_type": "head_wise", "rope_interleave": true, "use_mla_nope": false,
         "use_qk_norm": true, "moe_router_enable_expert_bias": true, "linear_silu": true, "group_norm_size": 1,
         "num_kv_heads_for_linear_attn": 0, "mtp_use_kda": false, "use_bias": false, "use_qkv_bias": false,
         "use_nGPT": false, "scale_router_input": false, "value_norm": false, "up_proj_norm": false),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "rotary_dim", "router_dtype", "mtp_loss_scaling_factor"),
     .keys = KEYS(ling_keys), .write_keys = gk_write_latent_keys, .write_stored_keys = write_ling_layers,
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}), .tensors = TENSORS(ling, delta)},
    {.info = {"glm5_next", "Glm5NextForConditionalGeneration", "glm5-next"}, .has_own_layers = true,
     .has_own_rope = true, .sections = GK_KEYS(SECTION), .needs = gk_needs_indexer,
     .defaults = GK_JSON("max_position_embeddings": 1048576, "rms_norm_eps": 1e-5, "q_lora_rank": 1536,
         "kv_lora_rank": 512, "qk_nope_head_dim": 256, "v_head_dim": 256, "n_routed_experts": 288,
         "num_experts_per_tok": 8, "n_shared_experts": 1, "norm_topk_prob": true, "scoring_func": "sigmoid",
         "routed_scaling_factor": 2.5, "first_k_dense_replace": 3, "swiglu_limit": 10, "linear_head_dim": 128,
         "linear_conv_kernel_dim": 4, "linear_lower_bound": -5, "hc_mult": 4, "hc_eps": 1e-6, "hc_sinkhorn_iters": 20,
         "index_n_heads": 32, "index_head_dim": 128, "index_topk": 2048, "index_skip_topk_offset": 2,
         "index_kpool": 16, "index_kpool_always_select_tail": true),
     .fixed = FIXED GK_SILU GK_JSON(, "mla_use_nope": true, "qk_rope_head_dim": 0, "mhc": true, "hc_mult": 4,
         "index_kpool_compress": true, "linear_attn_config.safe_gate": true),
     .ignored_keys = GK_KEYS(GK_LATENT_IGNORED, "linear_attn_config.*_layers", "index_topk_pattern",
                             "indexer_rope_interleave", "index_share_for_mtp_iteration", "moe_router_dtype"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, glm_keys, gk_latent_keys, gk_routed_keys, kimi_keys,
                           gk_indexer_keys, gk_stream_keys),
     .write_keys = gk_write_indexed_keys, .write_stored_keys = write_glm_layers, .tensors = TENSORS(glm, delta)},
    {0},
};
// clang-format on
