/* DeepSeek V4. Its checkpoints have names of their own, of which transformers changes a few when it saves one. */
#include "libgguf/import/families/deepseek.h"

#include <stdio.h>
#include <string.h>

/* Each layer compresses its cache by 4 or 128, or not at all. transformers saves the kinds by name. */
static gk_status write_ratios(gk_import *job, uint32_t n_layers, gk_error *err)
{
    static const gk_key_map named = {
        .from = "layer_types",
        .to = "attention.compress_ratios",
        .kind = GK_COPY_COUNT_OR_ZERO,
        .is_per_layer = true,
        .choices =
            "\"sliding_attention\": 0, \"compressed_sparse_attention\": 4, \"heavily_compressed_attention\": 128"};
    const json_t *list = gk_config_get(job->config, "compress_ratios");
    if (gk_config_get(job->config, named.from))
        return gk_metadata_copy(job, &named, err);
    int32_t ratios[GK_MAX_LAYERS];
    const size_t count = gk_min(json_array_size(list), GK_MAX_LAYERS); /* the prediction layers have items too */
    bool is_sound = count >= n_layers;
    for (size_t i = 0; is_sound && i < count; i++) {
        const json_int_t ratio = json_integer_value(json_array_get(list, i));
        is_sound = json_is_integer(json_array_get(list, i)) && (ratio == 0 || ratio == 4 || ratio == 128);
        ratios[i] = (int32_t)ratio;
    }
    if (!is_sound)
        return gk_config_refuse("compress_ratios", list, ", and must have 0, 4 or 128 for each layer", err);
    return gk_metadata_set(job, named.to, GK_VALUE_ARRAY, &(gk_list){GK_VALUE_I32, count, ratios}, err);
}

/* The first layers choose their experts by the token alone. */
static gk_status write_hash_layers(gk_import *job, uint32_t n_layers, gk_error *err)
{
    static const gk_key_map counted = {
        .from = "num_hash_layers", .to = "hash_layer_count", .kind = GK_COPY_COUNT_OR_ZERO};
    const json_t *types = gk_config_get(job->config, "mlp_layer_types");
    GK_TRY(gk_metadata_copy(job, &counted, err));
    if (!types)
        return GK_OK;
    uint32_t count = 0;
    while (gk_json_is(json_array_get(types, count), "hash_moe"))
        count++;
    for (uint32_t i = count; i < n_layers; i++) {
        if (!gk_json_is(json_array_get(types, i), "moe"))
            return gk_config_refuse("mlp_layer_types", types,
                                    ", but llama.cpp needs \"hash_moe\" layers and then only \"moe\" ones", err);
    }
    return gk_metadata_set_count(job, counted.to, count, err);
}

/* transformers saves one set of rope's parameters for the layers that compress, and one for the others. This gives
 * them the published form: one set, whose scaling is for the former and whose base is for the latter. */
static gk_status join_ropes(gk_import *job, gk_error *err)
{
    json_t *members = job->config->members;
    json_t *both = json_object_get(members, "rope_parameters");
    json_t *compressing = json_object_get(both, "compress");
    const json_t *other = json_object_get(both, "main");
    json_t *bases[] = {json_object_get(compressing, "rope_theta"), json_object_get(other, "rope_theta")};
    if (!compressing)
        return GK_OK;
    if (!bases[0] || !bases[1] || !gk_json_is(json_object_get(other, "rope_type"), "default"))
        return gk_config_refuse("rope_parameters", both, ", and must have two bases, and no scaling in \"main\"", err);
    if (json_object_set(members, "compress_rope_theta", bases[0]) != 0 ||
        json_object_set(compressing, "rope_theta", bases[1]) != 0 ||
        json_object_set(members, "rope_parameters", compressing) != 0)
        return gk_fail_memory(err);
    gk_config_get(job->config, "rope_theta");
    return GK_OK;
}

static gk_status write_keys(gk_import *job, gk_error *err)
{
    const uint32_t n_layers = gk_min(gk_metadata_count(job, "block_count"), GK_MAX_LAYERS);
    GK_TRY(write_ratios(job, n_layers, err));
    GK_TRY(write_hash_layers(job, n_layers, err));
    GK_TRY(join_ropes(job, err));
    static const gk_key_map base = {
        .from = "compress_rope_theta", .to = "attention.compress_rope_freq_base", .kind = GK_COPY_REAL};
    GK_TRY(gk_metadata_copy(job, &base, err));
    return gk_write_swiglu_limits(job, err);
}

static gk_status take_tables(gk_import *job, gk_error *err)
{
    for (uint32_t layer = 0; layer < job->hparams.n_layers; layer++) {
        char name[64];
        snprintf(name, sizeof name, "layers.%u.ffn.gate.tid2eid", layer);
        gk_stored *table = gk_find_stored(job, name);
        if (!table)
            continue;
        GK_TRY(gk_store_take_indices(&job->store, table, job->hparams.n_experts, err));
        snprintf(name, sizeof name, "layers.%u.ffn.gate.bias", layer);
        gk_leave_out(job, name); /* it could only change which experts are chosen */
    }
    return gk_drop_prediction_layers(job, err);
}

/* llama.cpp cuts this matrix into its groups as it loads it, and its converter writes it whole. */
static gk_status join_groups(gk_import *job, gk_error *err)
{
    (void)err;
    for (gk_transform *t = job->transforms.items; t < job->transforms.items + job->transforms.count; t++) {
        if (!strstr(t->tensor.name, ".attn_output_a.weight"))
            continue;
        t->tensor.shape[1] *= t->tensor.shape[2];
        t->tensor.shape[2] = 1;
        t->tensor.n_dims = 2;
    }
    return GK_OK;
}

// clang-format off
#define LAYER "layers.{layer}."
#define BARE(own, gguf) {.from = (own), .to = (gguf), .default_suffix = ".weight"}
#define COMPRESSOR(own, gguf) \
    BARE(own ".ape", gguf "_ape"), {.from = own ".wkv", .to = gguf "_kv"}, {.from = own ".wgate", .to = gguf "_gate"}, \
    {.from = own ".norm", .to = gguf "_norm"}

static const gk_tensor_map tensors[] = {
    {.from = "embed", .to = "token_embd"},
    {.from = "embed_tokens", .to = "token_embd"},
    {.from = "norm", .to = "output_norm"},
    {.from = "head", .to = "output"},
    GK_MIXER("hc_head", "output_hc"),
    GK_MIXER("hc_head.hc", "output_hc"),
    GK_MIXER(LAYER "hc_attn", "hc_attn"),
    GK_MIXER(LAYER "hc_ffn", "hc_ffn"),
    {.from = LAYER "attn_norm", .to = "attn_norm"},
    BARE(LAYER "attn.attn_sink", "attn_sinks"),
    {.from = LAYER "attn.wq_a", .to = "attn_q_a"},
    {.from = LAYER "attn.q_norm", .to = "attn_q_a_norm"},
    {.from = LAYER "attn.wq_b", .to = "attn_q_b"},
    {.from = LAYER "attn.wkv", .to = "attn_kv"},
    {.from = LAYER "attn.kv_norm", .to = "attn_kv_a_norm"},
    {.from = LAYER "attn.norm", .to = "attn_kv_a_norm"},
    {.from = LAYER "attn.wo_a", .to = "attn_output_a", .steps = GK_STEPS(GK_RESHAPE)},
    {.from = LAYER "attn.wo_b", .to = "attn_output_b"},
    COMPRESSOR(LAYER "attn.compressor", "attn_compressor"),
    COMPRESSOR(LAYER "attn.indexer.compressor", "indexer_compressor"),
    {.from = LAYER "attn.indexer.wq_b", .to = "indexer.attn_q_b"},
    {.from = LAYER "attn.indexer.weights_proj", .to = "indexer.proj"},
    {.from = LAYER "ffn_norm", .to = "ffn_norm"},
    {.from = LAYER "ffn.gate.bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {.from = LAYER "ffn.gate.bias_vl", .to = "exp_probs_b_vl", .default_suffix = ".bias"},
    BARE(LAYER "ffn.gate.tid2eid", "ffn_gate_tid2eid"),
    {.from = LAYER "ffn.gate", .to = "ffn_gate_inp"},
    GK_NUMBERED_MATRICES(LAYER "ffn.experts.{expert}", "_exps"),
    GK_NUMBERED_MATRICES(LAYER "ffn.shared_experts", "_shexp"),
    {0},
};

static const gk_key_map keys[] = {
    {.from = "rms_norm_eps", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {.from = "q_lora_rank", .to = "attention.q_lora_rank"},
    {.from = "qk_rope_head_dim", .to = "rope.dimension_count", .is_optional = true},
    {.from = "sliding_window", .to = "attention.sliding_window"},
    {.from = "o_groups", .to = "attention.output_group_count"},
    {.from = "o_lora_rank", .to = "attention.output_lora_rank"},
    {.from = "hidden_size", .times = "hc_mult", .to = "embedding_length_out"},
    {.constant = "4", .to = "expert_gating_func"},
    {0},
};

const gk_family gk_deepseek4_families[] = {
    {.info = {"deepseek_v4", "DeepseekV4ForCausalLM", "deepseek4"}, .tensors = GK_TENSOR_TABLES(tensors),
     .keys = GK_KEY_TABLES(gk_size_keys, keys, gk_stream_keys, gk_indexer_keys, gk_router_keys),
     .write_keys = write_keys, .write_stored_keys = take_tables, .finish = join_groups, .has_own_layers = true,
     .rope_scalings = GK_ROPE_SCALINGS({"yarn", gk_rope_yarn_without_magnitude}),
     .defaults = GK_JSON("max_position_embeddings": 1048576, "rms_norm_eps": 1e-6, "num_key_value_heads": 1,
                         "head_dim": 512, "partial_rotary_factor": 0.125, "compress_rope_theta": 160000,
                         "n_shared_experts": 1, "num_experts_per_tok": 6, "routed_scaling_factor": 1.5,
                         "norm_topk_prob": true, "num_hash_layers": 3, "swiglu_limit": 10, "sliding_window": 128,
                         "hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6),
     .fixed = GK_SILU GK_JSON(, "scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "num_key_value_heads": 1,
                              "hc_mult": 4, "compress_rate_csa": 4, "compress_rate_hca": 128, "compress_rates":
                              {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}),
     .ignored_keys = GK_KEYS(GK_ROUTED_IGNORED, "expert_dtype", "dspark_*")},
    {0},
};
// clang-format on
