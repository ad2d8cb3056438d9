/* Granite 4 and Bamba, in which each layer has either Mamba 2 or attention. */
#include "libgguf/import/families/granite.h"
#include "libgguf/import/families/recurrent.h"

/* Interleaves the halves of the part of each head that rope turns, which in Bamba is not all of it. */
static gk_selection select_pairs(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    const uint64_t head = (uint64_t)gk_head_length(job);
    const uint64_t half = job->hparams.rope_length / 2;
    return (gk_selection){.group = head,
                          .runs = {{0, 1, {{2, half}, {half, 1}}}, {.first = 2 * half, .length = head - 2 * half}}};
}

/* llama.cpp takes this key as the switch for rope. */
static gk_status switch_rope(gk_import *job, bool is_on, gk_error *err)
{
    return gk_metadata_set(job, "rope.scaling.finetuned", GK_VALUE_BOOL, &is_on, err);
}

static gk_status write_mamba(gk_import *job, const gk_layers *layers, gk_error *err)
{
    GK_TRY(gk_layers_write_kv_heads(job, layers, err));
    return gk_mamba2_write(job, 2 * (uint64_t)gk_metadata_count(job, "embedding_length"), err);
}

static gk_status write_bamba_keys(gk_import *job, gk_error *err)
{
    gk_layers layers = gk_layers_periodic(job, 0, 0);
    GK_TRY(gk_layers_listed(job, "attn_layer_indices", 0, &layers, err));
    GK_TRY(switch_rope(job, true, err));
    return write_mamba(job, &layers, err);
}

static gk_status write_granite_keys(gk_import *job, gk_error *err)
{
    gk_layers layers = gk_layers_periodic(job, 0, 0);
    GK_TRY(gk_layers_named(job, "layer_types", &layers, err));
    GK_TRY(switch_rope(job, gk_json_is(gk_config_get(job->config, "position_embedding_type"), "rope"), err));
    return gk_metadata_has(job, "ssm.state_size") ? write_mamba(job, &layers, err) : GK_OK;
}

// clang-format off
#define LAYER "layers.{layer}."
static const gk_tensor_map heads[] = {
    {.from = LAYER "self_attn.q_proj", .to = "attn_q", GK_STEPS(GK_SELECT_ROWS(select_pairs))},
    {.from = LAYER "self_attn.k_proj", .to = "attn_k", GK_STEPS(GK_SELECT_ROWS(select_pairs))},
    {0},
};
/* Without experts, the shared one is the whole network. */
static const gk_tensor_map dense[] = {
    {.from = LAYER "shared_mlp.input_linear", .to = "ffn_gate", GK_STEPS(GK_SLICE_ROWS(0, 2))},
    {.from = LAYER "shared_mlp.input_linear", .to = "ffn_up", GK_STEPS(GK_SLICE_ROWS(1, 2))},
    {.from = LAYER "shared_mlp.output_linear", .to = "ffn_down"},
    {0},
};

static const gk_key_map dense_keys[] = {{.from = "shared_intermediate_size", .to = "feed_forward_length"}, {0}};
static const gk_key_map expert_keys[] = {
    {.from = "shared_intermediate_size", .to = "expert_shared_feed_forward_length"},
    {.from = "num_local_experts", .to = "expert_count"},
    {.from = "num_experts_per_tok", .to = "expert_used_count"},
    {0},
};

#define MAMBA_DEFAULTS \
    GK_JSON("mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4)
#define FIXED GK_SILU "," GK_MAMBA_BIASES GK_JSON(, "mamba_expand": 2)
#define GRANITE(architecture, network, ...)                                                                       \
    .info = {"granitemoehybrid", "GraniteMoeHybridForCausalLM", architecture}, .has_own_layers = true,            \
    .defaults = MAMBA_DEFAULTS GK_JSON(, "max_position_embeddings": 2048, "attention_multiplier": 1,              \
        "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1, "num_local_experts": 8,         \
        "num_experts_per_tok": 2, "shared_intermediate_size": 1024, "rms_norm_eps": 1e-6),                        \
    .fixed = FIXED GK_JSON(, "normalization_function": "rmsnorm", "position_embedding_type": ["rope", "nope"]),   \
    .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "mamba_d_*", "mamba_n_*", "time_step_limit", "init_method",         \
                            "intermediate_size", "num_local_experts", "num_experts_per_tok"),                     \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_granite_multipliers, __VA_ARGS__), .write_keys = write_granite_keys,   \
    .tensors = GK_TENSOR_TABLES(heads, network, gk_decoder_tensors, gk_jamba_tensors), .needs = gk_recurrent_needs

static const gk_family dense_hybrid = {
    GRANITE("granitehybrid", dense, dense_keys, gk_decoder_keys, gk_mamba_keys, gk_mamba2_keys)};
static const gk_family dense_attention = {GRANITE("granite", dense, dense_keys, gk_decoder_keys)};
static const gk_family experts_attention = {GRANITE("granitemoe", gk_granite_experts, expert_keys, gk_decoder_keys)};
// clang-format on

/* The class also serves models without experts, and models in which every layer attends. */
static const gk_family *granite_variant(const gk_checkpoint *checkpoint, const json_t *config)
{
    (void)checkpoint;
    const json_t *n_experts = json_object_get(config, "num_local_experts");
    const json_t *types = json_object_get(config, "layer_types");
    const bool is_dense = n_experts && json_number_value(n_experts) == 0;
    bool is_hybrid = json_array_size(types) == 0;
    for (size_t i = 0; i < json_array_size(types); i++)
        is_hybrid |= gk_layer_kind_named(json_array_get(types, i)) != GK_ATTENDS;
    if (is_hybrid)
        return is_dense ? &dense_hybrid : NULL;
    return is_dense ? &dense_attention : &experts_attention;
}

// clang-format off
const gk_family gk_granite_hybrid_families[] = {
    {GRANITE("granitehybrid", gk_granite_experts, expert_keys, gk_decoder_keys, gk_mamba_keys, gk_mamba2_keys),
     .variant = granite_variant},
    {.info = {"bamba", "BambaForCausalLM", "granitehybrid"}, .has_own_layers = true, .fixed = FIXED,
     .defaults = MAMBA_DEFAULTS GK_JSON(, "rms_norm_eps": 1e-5, "max_position_embeddings": 262144,
                                        "num_key_value_heads": 8, "partial_rotary_factor": 0.5),
     .ignored_keys = GK_KEYS(GK_MAMBA_IGNORED, "attn_rotary_emb", "z_loss_coefficient"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_mamba_keys, gk_mamba2_keys),
     .write_keys = write_bamba_keys,
     .tensors = GK_TENSOR_TABLES(heads, gk_jamba_tensors, gk_decoder_tensors), .needs = gk_recurrent_needs},
    {0},
};
// clang-format on
