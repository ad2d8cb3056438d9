/* The facts are from build_qkv(), build_ffn() and build_moe_ffn() in llama.cpp's src/llama-graph.cpp, and from the
 * graphs in its src/models/. A weight's output is F32, with a row for each token. */
#include "libgguf/layout/runtime.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct context {
    const gk_model *model;
    const gk_hparams *hparams;
    const gk_layer_hparams *layer;
    const gk_tensor *tensor;
    uint64_t n_rows; /* the tensor's, which is the length of its output */
    uint64_t n_tokens;
    gk_runtime_views *out;
    gk_error *err;
} context;

typedef struct part {
    const char *name; /* NULL if the graph takes no view of it */
    uint64_t length;
} part;

#define PARTS(...) (const part[]){__VA_ARGS__}, GK_COUNT_OF(((const part[]){__VA_ARGS__}))

static const gk_tensor *sibling(const gk_model *model, const gk_tensor *tensor, const char *name)
{
    return gk_find_in_layer(model, gk_layer_of(tensor->name), name);
}

bool gk_holds_gate(const gk_model *model, const gk_tensor *tensor)
{
    if (strcmp(gk_name_in_layer(tensor->name), "ffn_up.weight") != 0 || sibling(model, tensor, "ffn_gate.weight"))
        return false;
    const gk_tensor *down = sibling(model, tensor, "ffn_down.weight");
    return down && tensor->shape[1] == 2 * down->shape[0];
}

static bool has(const context *s, const char *name)
{
    return sibling(s->model, s->tensor, name) != NULL;
}

static uint64_t key(const context *s, const char *suffix)
{
    return gk_hparam_or(&(gk_outline){.model = s->model}, suffix, 0);
}

/* ---- Adding views ---- */

GK_PRINTF(4, 5) static gk_status add(const context *s, const char *name, const gk_view *base, const char *format, ...)
{
    gk_runtime_view *added = &s->out->at[s->out->count++];
    *added = (gk_runtime_view){.name = name, .base = *base, .view = *base};
    va_list args;
    va_start(args, format);
    vsnprintf(added->steps, sizeof added->steps, format, args);
    va_end(args);
    return gk_view_apply(&added->view, added->steps, s->err);
}

/* Makes a view of the weight's output, with `n_groups` groups of `length` for each token. With 0 groups, the view has
 * no dimension for them. */
static gk_status output(const context *s, uint64_t n_groups, uint64_t length, gk_view *out)
{
    const uint64_t shape[] = {s->n_tokens, n_groups ? n_groups : length, length};
    return gk_view_init(out, GK_TYPE_F32, n_groups ? 3 : 2, shape, s->err);
}

/* Adds a view of each part of the output's rows, or of each of a row's `n_groups` groups. The parts must fill it. */
static gk_status add_parts(const context *s, uint64_t n_groups, uint64_t length, const part *parts, size_t n_parts)
{
    uint64_t rest = length;
    for (size_t i = 0; i < n_parts; i++) {
        if (parts[i].length == 0 || parts[i].length > rest || (i + 1 == n_parts && parts[i].length != rest))
            return gk_fail(s->err, GK_ERR_FORMAT, "the hyperparameters do not say where %s ends and %s starts",
                           parts[0].name, parts[1].name);
        rest -= parts[i].length;
    }
    gk_view base;
    GK_TRY(output(s, n_groups, length, &base));
    for (uint64_t i = 0, start = 0; i < n_parts; start += parts[i++].length)
        if (parts[i].name)
            GK_TRY(add(s, parts[i].name, &base, "narrow(-1,%" PRIu64 ",%" PRIu64 ")", start, parts[i].length));
    return GK_OK;
}

static gk_status add_pair(const context *s, const char *first, const char *second, uint64_t n_groups, uint64_t length,
                          uint64_t head)
{
    return add_parts(s, n_groups, length, PARTS({first, head}, {second, length - head}));
}

/* The length of one of the output's `n_groups` groups, or 0 if they cannot be equal. */
static uint64_t group_length(const context *s, uint64_t n_groups)
{
    return n_groups && s->n_rows % n_groups == 0 ? s->n_rows / n_groups : 0;
}

static gk_status head_length(const context *s, uint64_t *out)
{
    const uint32_t n_heads = s->layer->n_heads;
    *out = n_heads ? s->n_rows / n_heads : 0;
    if (!n_heads || s->n_rows % n_heads)
        return gk_fail(s->err, GK_ERR_FORMAT, "its %" PRIu64 " rows are not %" PRIu32 " equal heads", s->n_rows,
                       n_heads);
    return GK_OK;
}

static gk_status check_experts_used(const context *s, uint64_t n_experts)
{
    const uint32_t n_used = s->hparams->n_experts_used;
    if (!n_used || n_used > n_experts)
        return gk_fail(s->err, GK_ERR_FORMAT, "the model uses %" PRIu32 " of its %" PRIu64 " experts", n_used,
                       n_experts);
    return GK_OK;
}

/* ---- Attention ---- */

static gk_status fused_qkv(const context *s)
{
    const gk_layer_hparams *layer = s->layer;
    const struct {
        const char *name;
        uint64_t n_heads, length;
    } parts[] = {
        {"q", layer->n_heads, (s->hparams->has_gated_queries ? 2 : 1) * (uint64_t)layer->key_length},
        {"k", layer->n_kv_heads, layer->key_length},
        {"v", layer->n_kv_heads, layer->value_length},
    };
    if (has(s, "ssm_conv1d.weight") && layer->kind == GK_LAYER_RECURRENT) /* a convolution reads all of it */
        return GK_OK;
    const uint64_t head = group_length(s, layer->n_heads);
    if (layer->kind == GK_LAYER_RECURRENT)
        return add_parts(s, layer->n_heads, head, PARTS({"q", head / 3}, {"k", head / 3}, {"v", head / 3}));
    uint64_t total = 0;
    for (size_t i = 0; i < GK_COUNT_OF(parts); i++)
        total += gk_min(parts[i].n_heads * parts[i].length, GK_VIEW_MAX_ELEMENTS);
    if (total != s->n_rows)
        return gk_fail(s->err, GK_ERR_FORMAT, "it has %" PRIu64 " rows, but the heads of Q, K and V make %" PRIu64,
                       s->n_rows, total);

    gk_view base;
    GK_TRY(output(s, 0, s->n_rows, &base));
    uint64_t start = 0;
    for (size_t i = 0; i < GK_COUNT_OF(parts); i++) {
        const uint64_t length = parts[i].n_heads * parts[i].length;
        GK_TRY(add(s, parts[i].name, &base, "narrow(-1,%" PRIu64 ",%" PRIu64 ").reshape(-1,%" PRIu64 ",%" PRIu64 ")",
                   start, length, parts[i].n_heads, parts[i].length));
        start += length;
    }
    return GK_OK;
}

static bool rotates(const context *s)
{
    gk_array pattern = {0};
    gk_value item;
    bool is_listed = gk_value_array(gk_model_arch_value(s->model, "attention.rope_pattern"), &pattern), truth = true;
    for (const gk_layer_hparams *layer = s->hparams->layers; is_listed && layer <= s->layer; layer++)
        is_listed = gk_array_next(&pattern, &item);
    if (is_listed && !gk_value_bool(&item, &truth))
        truth = gk_value_uint_or(&item, 1) != 0;
    return truth && s->hparams->rope_length > 0;
}

/* With latent attention, only the end of each head is rotated. Otherwise, a head of twice the key length has a gate in
 * its second half. */
static gk_status query(const context *s)
{
    uint64_t length = 2 * (uint64_t)s->layer->key_length;
    if (has(s, "attn_kv_a_mqa.weight") || has(s, "attn_k_b.weight")) {
        GK_TRY(head_length(s, &length));
        if (!rotates(s) || has(s, "attn_kv_b.weight")) /* the older form rotates the end in place */
            return GK_OK;
        return add_pair(s, "q-nope", "q-rope", s->layer->n_heads, length, length - s->hparams->rope_length);
    }
    if (length && s->n_rows && s->n_rows % length == 0 && s->n_rows / length == s->layer->n_heads)
        return add_pair(s, "q", "q-gate", s->layer->n_heads, length, length / 2);
    return GK_OK;
}

static gk_status latent(const context *s)
{
    const uint64_t rope = s->hparams->rope_length;
    gk_view base;
    if (!rotates(s))
        return GK_OK;
    if (rope >= s->n_rows)
        return gk_fail(s->err, GK_ERR_FORMAT, "the model rotates %" PRIu64 " of its %" PRIu64 " rows", rope, s->n_rows);
    GK_TRY(output(s, 0, s->n_rows, &base));
    GK_TRY(add(s, "kv-latent", &base, "narrow(-1,0,%" PRIu64 ")", s->n_rows - rope));
    return add(s, "k-rope", &base, "narrow(-1,%" PRIu64 ",%" PRIu64 ").reshape(-1,1,%" PRIu64 ")", s->n_rows - rope,
               rope, rope);
}

static gk_status latent_to_heads(const context *s)
{
    uint64_t length;
    GK_TRY(head_length(s, &length));
    return add_pair(s, "k-nope", "v", s->layer->n_heads, length, length - s->layer->value_length);
}

/* ---- Recurrent layers ---- */

/* PLaMo 2 differs from the first Mamba in having heads, each with one decay rate. Returns 0 for other models. */
static uint64_t count_plamo_heads(const context *s)
{
    const gk_tensor *rates = sibling(s->model, s->tensor, "ssm_a");
    return rates && rates->shape[1] == 1 && has(s, "ssm_x.weight") ? rates->shape[0] : 0;
}

static gk_status recurrent_input(const context *s)
{
    const uint64_t inner = key(s, "ssm.inner_size"), state = key(s, "ssm.state_size");
    const uint64_t n_groups = key(s, "ssm.group_count"), n_heads = count_plamo_heads(s);
    if (has(s, "attn_qkv.weight")) /* which is then read in its place */
        return GK_OK;
    if (n_heads)
        return add_pair(s, "z", "x", n_heads, group_length(s, n_heads), inner / n_heads);
    if (has(s, "ssm_x.weight"))
        return add_pair(s, "x", "z", 0, s->n_rows, inner);
    if (has(s, "ssm_ba.weight")) {
        const uint64_t values = inner / gk_max(n_groups, 1);
        return add_parts(s, n_groups, group_length(s, n_groups),
                         PARTS({"q", state}, {"k", state}, {"v", values}, {"z", values}));
    }
    const uint64_t mixed = inner + 2 * gk_min(n_groups * state, s->n_rows);
    return add_parts(s, 0, s->n_rows, PARTS({"z", inner}, {"xbc", mixed}, {"dt", s->n_rows - inner - mixed}));
}

static gk_status selection(const context *s)
{
    const uint64_t state = key(s, "ssm.state_size"), step = s->n_rows - 2 * state;
    if (count_plamo_heads(s))
        return add_parts(s, 0, s->n_rows, PARTS({"b", state}, {"c", state}, {"dt", step}));
    return add_parts(s, 0, s->n_rows, PARTS({"dt", step}, {"b", state}, {"c", state}));
}

static gk_status gated_qkv(const context *s)
{
    return add_pair(s, "qkv", "z", 0, s->n_rows, s->n_rows - key(s, "ssm.inner_size"));
}

static gk_status rates(const context *s)
{
    return add_pair(s, "beta", "alpha", 0, s->n_rows, s->n_rows / 2);
}

static gk_status grouped_rates(const context *s)
{
    const uint64_t n_groups = key(s, "ssm.group_count"), length = group_length(s, n_groups);
    return add_pair(s, "beta", "alpha", n_groups, length, length / 2);
}

static gk_status short_convolution(const context *s)
{
    const uint64_t third = s->n_rows / 3;
    return add_parts(s, 0, s->n_rows, PARTS({"b", third}, {"c", third}, {"x", third}));
}

/* ---- Hyper-connections ---- */

/* Any rest of the output mixes the streams, in one operation that reads it in place. */
static gk_status streams(const context *s)
{
    const uint64_t count = key(s, "hyper_connection.count");
    const part parts[] = {{"pre", count}, {"post", count}, {NULL, s->n_rows - 2 * count}};
    return add_parts(s, 0, s->n_rows, parts, s->n_rows == 2 * count ? 2 : 3);
}

/* ---- Feed-forward ---- */

/* ggml's GLU operation reads these halves in place, with no view of its own in the graph. */
static gk_status fused_gate(const context *s)
{
    return gk_holds_gate(s->model, s->tensor) ? add_pair(s, "gate", "up", 0, s->n_rows, s->n_rows / 2) : GK_OK;
}

static gk_status router(const context *s)
{
    gk_view base;
    if (has(s, "ffn_router_out.weight")) /* this is only the first of the router's layers */
        return GK_OK;
    GK_TRY(check_experts_used(s, s->n_rows));
    GK_TRY(gk_view_init(&base, GK_TYPE_I32, 2, (uint64_t[]){s->n_tokens, s->n_rows}, s->err));
    GK_TRY(add(s, "top-k", &base, "narrow(-1,0,%" PRIu32 ")", s->hparams->n_experts_used));
    s->out->at[0].mirrored = true;
    return GK_OK;
}

/* One expert stands for all: the last, which has the largest offset. */
static gk_status experts(const context *s)
{
    gk_view base;
    const uint64_t *shape = s->tensor->shape;
    GK_TRY(gk_view_init(&base, s->tensor->type, 3, (uint64_t[]){shape[2], shape[1], shape[0]}, s->err));
    GK_TRY(add(s, "expert", &base, "select(0,-1)"));
    s->out->at[0].of_weight = true;
    return GK_OK;
}

static gk_status fused_experts(const context *s)
{
    GK_TRY(experts(s));
    GK_TRY(check_experts_used(s, s->tensor->shape[2]));
    return add_pair(s, "gate", "up", s->hparams->n_experts_used, s->n_rows, s->n_rows % 2 ? 0 : s->n_rows / 2);
}

/* The chosen experts' outputs are summed through a view of each. */
static gk_status summed_experts(const context *s)
{
    gk_view base;
    GK_TRY(experts(s));
    GK_TRY(check_experts_used(s, s->tensor->shape[2]));
    GK_TRY(output(s, s->hparams->n_experts_used, s->n_rows, &base));
    return add(s, "expert-output", &base, "select(1,-1)");
}

static gk_status undescribed(const context *s)
{
    return gk_fail(s->err, GK_ERR_UNSUPPORTED, "llama.cpp takes strided ones of its result, of a kind of their own");
}

static const struct {
    const char *name;
    gk_status (*list)(const context *s);
} sites[] = {
    {"attn_qkv.weight", fused_qkv},
    {"attn_q.weight", query},
    {"attn_q_b.weight", query},
    {"attn_kv_a_mqa.weight", latent},
    {"attn_kv_b.weight", latent_to_heads},
    {"attn_qkv_gate.weight", gated_qkv},
    {"ssm_in.weight", recurrent_input},
    {"ssm_x.weight", selection},
    {"ssm_beta_alpha.weight", rates},
    {"ssm_ba.weight", grouped_rates},
    {"shortconv.in_proj.weight", short_convolution},
    {"hc_attn_fn.weight", streams},
    {"hc_ffn_fn.weight", streams},
    {"ffn_up.weight", fused_gate},
    {"ffn_gate_inp.weight", router},
    {"ffn_gate_exps.weight", experts},
    {"ffn_up_exps.weight", experts},
    {"ffn_gate_up_exps.weight", fused_experts},
    {"ffn_down_exps.weight", summed_experts},
    {"ffn_down_chexps.weight", summed_experts},
    {"attn_k_conv_proj.weight", undescribed},
    {"attn_v_conv_proj.weight", undescribed},
    {"attn_v_exps.weight", undescribed},
    {"cca_conv_grp.weight", undescribed},
    {"engram_kv.weight", undescribed},
    {"ffn_router_out.weight", undescribed},
    {"mudd_up.weight", undescribed},
    {"output_hc_fn.weight", undescribed},
    {"per_layer_model_proj.weight", undescribed},
};

gk_status gk_runtime_views_of(const gk_model *model, const gk_hparams *hparams, const gk_tensor *tensor,
                              uint64_t n_tokens, gk_runtime_views *out, gk_error *err)
{
    out->count = 0;
    const int64_t layer = gk_layer_of(tensor->name);
    if (layer >= hparams->n_layers || (layer >= 0 && hparams->layers[layer].kind == GK_LAYER_SKIPPED))
        return GK_OK;
    const context s = {model, hparams, &hparams->layers[layer < 0 ? 0 : layer], tensor, tensor->shape[1], n_tokens,
                       out,   err};
    const char *name = gk_name_in_layer(tensor->name);
    for (size_t i = 0; i < GK_COUNT_OF(sites); i++) {
        const bool applies = strcmp(name, sites[i].name) == 0 && (layer >= 0 || sites[i].list == undescribed);
        const gk_status status = applies ? sites[i].list(&s) : GK_OK;
        if (status != GK_OK) {
            out->count = 0;
            return status;
        }
    }
    return GK_OK;
}
