#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    NAME_BYTES = 96, /* more than any row needs */
};

typedef struct walk {
    const gk_outline *outline;
    const gk_hparams *hparams;
    uint64_t lengths[GK_DIM_COUNT];
    gk_wanted_fn *visit;
    void *context;
} walk;

/* In any architecture, these weights may have a ".scale" and an ".input_scale", as NVFP4 needs. */
static const gk_tensor_row scaled[] = {
    {"attn_q", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"attn_k", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"attn_v", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"attn_output", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"attn_qkv", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_gate", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_down", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_up", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_gate_shexp", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_down_shexp", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_up_shexp", {GK_DIM_ONE}, GK_ROW_OPTIONAL},
    {"ffn_gate_exps", {GK_DIM_EXPERTS}, GK_ROW_OPTIONAL},
    {"ffn_down_exps", {GK_DIM_EXPERTS}, GK_ROW_OPTIONAL},
    {"ffn_up_exps", {GK_DIM_EXPERTS}, GK_ROW_OPTIONAL},
};
static const gk_tensor_row scaled_gate_up = {"ffn_gate_up_exps", {GK_DIM_EXPERTS}, GK_ROW_OPTIONAL};
static const gk_tensor_row scaled_output = {"output", {GK_DIM_ONE}, GK_ROW_OPTIONAL};
static const char *const scale_suffixes[] = {".scale", ".input_scale"};

/* Any layer may have the scales of an FP8 cache. */
static const gk_tensor_row cache_scales[] = {
    {"attn_k.k_scale", {GK_DIM_ONE}, GK_ROW_OPTIONAL | GK_ROW_F32},
    {"attn_v.v_scale", {GK_DIM_ONE}, GK_ROW_OPTIONAL | GK_ROW_F32},
};

static const gk_tensor *find(const walk *w, int64_t layer, const char *stem, const char *suffix, char name[NAME_BYTES])
{
    if (layer < 0)
        snprintf(name, NAME_BYTES, "%s%s", stem, suffix);
    else
        snprintf(name, NAME_BYTES, "blk.%" PRId64 ".%s%s", layer, stem, suffix);
    return gk_outline_find_tensor(w->outline, name);
}

static bool has_weight(const walk *w, int64_t layer, const char *stem)
{
    char name[NAME_BYTES];
    return find(w, layer, stem, ".weight", name) != NULL;
}

static gk_status want(const walk *w, const gk_tensor_row *row, int64_t layer, const char *suffix)
{
    char name[NAME_BYTES];
    const bool shared = row->flags & GK_ROW_SHARED;
    const bool as_output = row->flags & GK_ROW_AS_OUTPUT;
    const gk_wanted wanted = {
        .name = name,
        .tensor = find(w, shared ? -1 : layer, row->name, suffix, name),
        .layer = row->flags & GK_ROW_LAYER_0 ? 0 : layer,
        .shape = {w->lengths[row->shape[0]], w->lengths[row->shape[1]], w->lengths[row->shape[2]], 1},
        .row = row,
        .optional = row->flags & GK_ROW_OPTIONAL,
        .duplicate = as_output || (shared && layer > 0),
        .as_output = as_output,
    };
    return w->visit(w->context, &wanted);
}

static gk_status want_all(const walk *w, const gk_tensor_row *const *parts, int64_t layer, unsigned conditions)
{
    for (; *parts; parts++) {
        for (const gk_tensor_row *row = *parts; row->name; row++) {
            if ((row->flags & GK_IF_MASK & ~conditions) == 0)
                GK_TRY(want(w, row, layer, ""));
        }
    }
    return GK_OK;
}

static gk_status want_scales(const walk *w)
{
    for (int64_t layer = 0; layer < w->hparams->n_layers; layer++) {
        for (size_t i = 0; i < GK_COUNT_OF(cache_scales); i++)
            GK_TRY(want(w, &cache_scales[i], layer, ""));
        bool has[GK_COUNT_OF(scaled)];
        for (size_t i = 0; i < GK_COUNT_OF(scaled); i++)
            has[i] = has_weight(w, layer, scaled[i].name);
        for (size_t kind = 0; kind < GK_COUNT_OF(scale_suffixes); kind++) {
            for (size_t i = 0; i < GK_COUNT_OF(scaled); i++)
                GK_TRY(has[i] ? want(w, &scaled[i], layer, scale_suffixes[kind]) : GK_OK);
        }
        if (has_weight(w, layer, scaled_gate_up.name))
            GK_TRY(want(w, &scaled_gate_up, layer, ".scale"));
    }
    if (w->hparams->arch->traits & GK_ARCH_TOKEN_TYPES) /* the BERT family has no output */
        return GK_OK;
    for (size_t kind = 0; kind < GK_COUNT_OF(scale_suffixes); kind++)
        GK_TRY(want(w, &scaled_output, -1, scale_suffixes[kind]));
    return GK_OK;
}

bool gk_layer_has_experts(const gk_outline *outline, const gk_hparams *hparams, uint32_t layer)
{
    const unsigned traits = hparams->arch->traits;
    if (traits & GK_ARCH_ALTERNATES) {
        const uint32_t period = gk_hparam_or(outline, "moe_every_n_layers", 0);
        return period > 0 && layer % period == 1;
    }
    return (hparams->n_experts > 0 || (traits & GK_ARCH_EXPERTS)) && layer >= hparams->n_dense_layers;
}

gk_status gk_arch_walk(const gk_outline *outline, const gk_hparams *hparams, gk_wanted_fn *visit, void *context)
{
    if (!gk_arch_is_known(hparams->arch))
        return GK_OK;
    walk w = {.outline = outline, .hparams = hparams, .visit = visit, .context = context};
    gk_dims_of(outline, hparams, w.lengths);

    unsigned always = has_weight(&w, -1, "output") ? 0 : GK_IF_TIED;
    always |= gk_value_is(gk_outline_arch_value(outline, "rope.scaling.type"), "longrope") ? GK_IF_LONGROPE
                                                                                           : GK_IF_PLAIN_ROPE;
    always |= w.lengths[GK_DIM_Q_RANK] > 0 ? GK_IF_LOW_RANK_Q : GK_IF_FULL_RANK_Q;
    const bool widened = has_weight(&w, -1, "dense_3") && w.lengths[GK_DIM_DENSE_3] != hparams->width;
    always |= widened ? GK_IF_WIDENED : GK_IF_UNWIDENED;
    always |= hparams->is_mla ? GK_IF_MLA : GK_IF_NO_MLA;
    GK_TRY(want_all(&w, hparams->arch->model, -1, always));

    for (uint32_t layer = 0; layer < hparams->n_layers; layer++) {
        unsigned conditions = always | (gk_layer_has_experts(outline, hparams, layer) ? GK_IF_EXPERTS : GK_IF_DENSE);
        char name[NAME_BYTES];
        const bool is_fused = has_weight(&w, layer, "attn_qkv");
        conditions |= is_fused ? GK_IF_FUSED_QKV : GK_IF_SPLIT_QKV;
        conditions |= is_fused && find(&w, layer, "attn_qkv", ".bias", name) ? 0 : GK_IF_SPLIT_BIAS;
        const gk_tensor *adaptive = find(&w, layer, "ffn_norm_ada_down", ".weight", name);
        conditions |= adaptive ? GK_IF_ADAPTIVE : 0;
        w.lengths[GK_DIM_ADAPTIVE] = adaptive ? adaptive->shape[1] : 0;
        conditions |= has_weight(&w, layer, "ffn_gate_up_exps") ? GK_IF_FUSED_GATE : GK_IF_SPLIT_GATE;
        GK_TRY(want_all(&w, hparams->arch->layer, layer, conditions));
    }
    return want_scales(&w);
}
