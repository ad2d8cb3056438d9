/* Qwen3-Next, and Qwen3.5 and its successors, in which most layers have a gated delta net in place of attention. */
#include "libgguf/import/families/qwen_next.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Keys ---- */

gk_status gk_qwen_write_net(gk_import *job, gk_error *err)
{
    const uint64_t length = gk_metadata_count(job, "ssm.state_size");
    const uint32_t n_values = gk_metadata_count(job, "ssm.time_step_rank");
    const json_t *value_length = gk_config_get(job->config, "linear_value_head_dim");
    if (json_number_value(value_length) != (double)length)
        return gk_config_refuse("linear_value_head_dim", value_length,
                                ", but llama.cpp needs it to equal linear_key_head_dim", err);
    if (n_values % gk_metadata_count(job, "ssm.group_count") != 0 || n_values * length > INT32_MAX / 4)
        return gk_config_refuse("linear_num_value_heads", gk_config_get(job->config, "linear_num_value_heads"),
                                ", and must be a small multiple of linear_num_key_heads", err);
    return gk_metadata_set_count(job, "ssm.inner_size", (uint32_t)(n_values * length), err);
}

/* Only the tensors tell of prediction layers: Qwen3-Next's configuration is silent, and transformers drops them when it
 * saves a model, whatever the configuration says. They come last, and have attention. */
gk_status gk_qwen_write_layers(gk_import *job, gk_layers *layers, gk_error *err)
{
    const uint32_t period = gk_metadata_count(job, "full_attention_interval");
    *layers = gk_layers_periodic(job, period, period - 1);
    GK_TRY(gk_layers_named(job, "layer_types", layers, err));
    uint32_t n_predicting = 0;
    for (char pattern[32]; layers->count < GK_MAX_LAYERS; n_predicting++) {
        snprintf(pattern, sizeof pattern, "mtp.layers.%u.*", n_predicting);
        if (!gk_has_stored(job, pattern))
            break;
        layers->kinds[layers->count++] = GK_ATTENDS;
    }
    GK_TRY(gk_metadata_set_count(job, "block_count", layers->count, err));
    if (n_predicting > 0)
        GK_TRY(gk_metadata_set_count(job, "nextn_predict_layers", n_predicting, err));
    return gk_layers_write_recurrent(job, layers, err);
}

static gk_status write_layers(gk_import *job, gk_error *err)
{
    return gk_qwen_write_layers(job, &(gk_layers){0}, err);
}

/* ---- Tensors ---- */

/* "mtp.layers.0.X" becomes X of the first layer after the model's own, and any other "mtp.X" becomes its "mtp.X". */
const char *gk_qwen_rename(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    const uint32_t first = job->hparams.n_layers - gk_metadata_count(job, "nextn_predict_layers");
    char *rest = NULL;
    if (strncmp(name, "mtp.", strlen("mtp.")) != 0)
        return name;
    const unsigned long index = gk_skip_prefix(&name, "mtp.layers.") ? strtoul(name, &rest, 10) : 0;
    snprintf(buffer, GK_NAME_BYTES, "layers.%u%s%s", first + (uint32_t)gk_min(index, GK_MAX_LAYERS), rest ? "" : ".",
             rest ? rest : name);
    return buffer;
}

/* The heads of a delta net. Each head of keys serves `n_served` heads of values. */
typedef struct heads {
    uint64_t length, n_keys, n_served;
    uint64_t keys, values; /* the lengths of all the heads */
} heads;

static heads heads_of(const gk_import *job)
{
    heads h = {.length = gk_metadata_count(job, "ssm.state_size"), .n_keys = gk_metadata_count(job, "ssm.group_count")};
    h.n_served = gk_metadata_count(job, "ssm.time_step_rank") / h.n_keys;
    h.keys = h.n_keys * h.length;
    h.values = h.keys * h.n_served;
    return h;
}

/* Qwen3-Next stores, for each head of keys, its queries, its keys, its values and their gates. */
static gk_selection select_fused(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)step;
    const heads h = heads_of(job);
    const uint64_t served = h.n_served * h.length;
    const gk_repeat each = {h.n_keys, 2 * h.length + 2 * served};
    const uint64_t all = each.count * each.stride;
    if (strstr(t->tensor.name, "attn_gate"))
        return (gk_selection){.group = all, .runs = {{2 * h.length + served, served, {each}}}};
    return (gk_selection){.group = all, .runs = {{0, h.length, {each, {2, h.length}}}, {2 * h.length, served, {each}}}};
}

/* Qwen3.5 stores together the heads of values that share their keys. llama.cpp wants the first of each such group, then
 * the second of each, and so on, since that is how it broadcasts the keys. */
static gk_run tiled(const heads *h, uint64_t first, uint64_t length)
{
    return (gk_run){first, length, {{h->n_keys, h->n_served * length}, {h->n_served, length}}};
}

/* For a tensor with one item for each head of values. */
static gk_selection select_heads(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    const heads h = heads_of(job);
    return (gk_selection){.group = h.n_keys * h.n_served, .runs = {tiled(&h, 0, 1)}};
}

static gk_selection select_values(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    const heads h = heads_of(job);
    return (gk_selection){.group = h.values, .runs = {tiled(&h, 0, h.length)}};
}

/* For the queries, the keys and the values, and then the gates if those are joined to them. */
static gk_selection select_after_keys(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)step;
    const heads h = heads_of(job);
    return (gk_selection){.group = 2 * h.keys + t->n_parts * h.values,
                          .runs = {{.length = 2 * h.keys},
                                   tiled(&h, 2 * h.keys, h.length),
                                   tiled(&h, 2 * h.keys + h.values, t->is_joined ? h.length : 0)}};
}

/* llama.cpp would load a delta net without its input projections, and a prediction layer without its last norm. */
static bool needs(const gk_import *job, const char *gguf_name)
{
    char norm[GK_NAME_BYTES];
    snprintf(norm, sizeof norm, "blk.%d.ssm_norm.weight", (int)gk_layer_of(gguf_name));
    if (gk_key_is_among(gguf_name, GK_KEYS("*.attn_qkv.weight", "*.attn_gate.weight")))
        return gk_transform_find(&job->transforms, norm) != NULL;
    return strstr(gguf_name, "nextn.shared_head_norm.weight") != NULL;
}

// clang-format off
#define LAYER "layers.{layer}."
#define NET LAYER "linear_attn."
#define PLUS_1 GK_STEPS(GK_ADD(1))

/* transformers adds 1 to the weights of every norm but the delta net's, and llama.cpp does not. */
const gk_tensor_map gk_qwen_norms[] = {
    {.from = "norm", .to = "output_norm", PLUS_1},
    {.from = LAYER "input_layernorm", .to = "attn_norm", PLUS_1},
    {.from = LAYER "post_attention_layernorm", .to = "post_attention_norm", PLUS_1},
    {.from = LAYER "self_attn.q_norm", .to = "attn_q_norm", PLUS_1},
    {.from = LAYER "self_attn.k_norm", .to = "attn_k_norm", PLUS_1},
    {.from = NET "norm", .to = "ssm_norm"},
    {.from = LAYER "mtp.pre_fc_norm_embedding", .to = "nextn.enorm", PLUS_1},
    {.from = LAYER "mtp.pre_fc_norm_hidden", .to = "nextn.hnorm", PLUS_1},
    {.from = LAYER "mtp.norm", .to = "nextn.shared_head_norm", PLUS_1},
    {.from = LAYER "mtp.fc", .to = "nextn.eh_proj"},
    {0},
};
static const gk_tensor_map grouped_net[] = {
    {.from = NET "in_proj_qkvz", .to = "attn_qkv", GK_STEPS(GK_SELECT_ROWS(select_fused))},
    {.from = NET "in_proj_qkvz", .to = "attn_gate", GK_STEPS(GK_SELECT_ROWS(select_fused))},
    {.from = NET "in_proj_ba", .to = "ssm_ba"},
    {.from = NET "conv1d", .to = "ssm_conv1d"},
    {.from = NET "dt_bias", .to = "ssm_dt", NULL, ".bias"},
    {.from = NET "A_log", .to = "ssm_a", GK_STEPS(GK_NEGATED_EXP), ""},
    {.from = NET "out_proj", .to = "ssm_out"},
    {0},
};
const gk_tensor_map gk_qwen_tiled_net[] = {
    {.from = NET "in_proj_qkv", .to = "attn_qkv", GK_STEPS(GK_SELECT_ROWS(select_after_keys))},
    {.from = NET "in_proj_z", .to = "attn_gate", GK_STEPS(GK_SELECT_ROWS(select_values))},
    {.from = NET "in_proj_b", .to = "ssm_beta", GK_STEPS(GK_SELECT_ROWS(select_heads))},
    {.from = NET "in_proj_a", .to = "ssm_alpha", GK_STEPS(GK_SELECT_ROWS(select_heads))},
    {.from = NET "conv1d", .to = "ssm_conv1d", GK_STEPS(GK_SELECT_ROWS(select_after_keys))},
    {.from = NET "dt_bias", .to = "ssm_dt", GK_STEPS(GK_SELECT_ROWS(select_heads)), ".bias"},
    {.from = NET "A_log", .to = "ssm_a", GK_STEPS(GK_SELECT_ROWS(select_heads), GK_NEGATED_EXP), ""},
    {.from = NET "out_proj", .to = "ssm_out", GK_STEPS(GK_SELECT_COLUMNS(select_values))},
    {0},
};
/* These take the same input, so llama.cpp multiplies by two of them at once. */
const gk_tensor_map gk_qwen_joined_net[] = {
    {.from = NET "in_proj_qkv", .to = "attn_qkv_gate", GK_STEPS(GK_SELECT_ROWS(select_after_keys)), .n_parts = 2},
    {.from = NET "in_proj_z", .to = "attn_qkv_gate", GK_STEPS(GK_SELECT_ROWS(select_after_keys)),
     .part = 1, .n_parts = 2},
    {.from = NET "in_proj_b", .to = "ssm_beta_alpha", GK_STEPS(GK_SELECT_ROWS(select_heads)), .n_parts = 2},
    {.from = NET "in_proj_a", .to = "ssm_beta_alpha", GK_STEPS(GK_SELECT_ROWS(select_heads)), .part = 1, .n_parts = 2},
    {0},
};

/* llama.cpp keeps the delta net's sizes under the names of Mamba's. */
const gk_key_map gk_qwen_net_keys[] = {
    {.from = "rms_norm_eps", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {.from = "linear_conv_kernel_dim", .to = "ssm.conv_kernel"},
    {.from = "linear_key_head_dim", .to = "ssm.state_size"},
    {.from = "linear_num_key_heads", .to = "ssm.group_count"},
    {.from = "linear_num_value_heads", .to = "ssm.time_step_rank"},
    {.from = "full_attention_interval", .to = "full_attention_interval"},
    {0},
};
const gk_key_map gk_qwen_expert_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length", .is_optional = true},
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "shared_expert_intermediate_size", .to = "expert_shared_feed_forward_length"},
    {0},
};

#define DEFAULTS GK_QWEN_DEFAULTS GK_JSON(, "partial_rotary_factor": 0.25)
#define QWEN GK_QWEN_NET, .fixed = GK_QWEN_FIXED GK_JSON(, "output_gate_type": ["swish", "silu"]),                \
    .ignored_keys = GK_KEYS("mamba_ssm_dtype", "mtp_num_hidden_layers"), .write_keys = gk_qwen_write_net,          \
    .write_stored_keys = write_layers, .needs = needs
#define DENSE QWEN,                                                                                                \
    .info = {"qwen3_5", "Qwen3_5ForConditionalGeneration", "qwen35"},                                              \
    .other_classes = GK_KEYS("Qwen3_5ForCausalLM", "Qwen3_5TextModel", "qwen3_5_text"),                            \
    .defaults = DEFAULTS GK_QWEN_SECTIONS GK_JSON(, "num_key_value_heads": 4),                                     \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_qwen_net_keys)
#define EXPERTS(net) QWEN, \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_qwen_net_keys, gk_expert_keys, gk_qwen_expert_keys), \
    .tensors = GK_TENSOR_TABLES(net, gk_qwen_norms, gk_decoder_tensors, gk_expert_tensors)

static const gk_family unjoined = {
    DENSE, .tensors = GK_TENSOR_TABLES(gk_qwen_tiled_net, gk_qwen_norms, gk_decoder_tensors)};

const gk_family gk_qwen_next_families[] = {
    {.info = {"qwen3_next", "Qwen3NextForCausalLM", "qwen3next"}, EXPERTS(grouped_net),
     .defaults = DEFAULTS GK_JSON(, "num_key_value_heads": 2, "num_experts_per_tok": 10)},
    {DENSE, .tensors = GK_TENSOR_TABLES(gk_qwen_joined_net, gk_qwen_tiled_net, gk_qwen_norms, gk_decoder_tensors),
     .unjoined = &unjoined},
    {.info = {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", "qwen35moe"}, EXPERTS(gk_qwen_tiled_net),
     .other_classes = GK_KEYS("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"),
     .defaults = DEFAULTS GK_QWEN_SECTIONS GK_JSON(, "num_key_value_heads": 2, "num_experts_per_tok": 8)},
    {0},
};
// clang-format on
