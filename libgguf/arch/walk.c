#include "libgguf/arch/models/dims.h"
#include "libgguf/base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    NAME_BYTES = 96, /* more than any row needs */
};

typedef struct walk {
    gk_scope at;
    bool has_output; /* the architecture has asked for an output matrix */
    gk_wanted_fn *visit;
    void *context;
} walk;

/* In any architecture, these weights may have a ".scale" and an ".input_scale", as NVFP4 needs. A stack of experts has
 * one of each for every expert. */
static const char *const scaled[] = {
    "attn_q", "attn_k",         "attn_v",         "attn_output",  "attn_qkv",      "ffn_gate",      "ffn_down",
    "ffn_up", "ffn_gate_shexp", "ffn_down_shexp", "ffn_up_shexp", "ffn_gate_exps", "ffn_down_exps", "ffn_up_exps",
};
static const char *const scale_suffixes[] = {".scale", ".input_scale"};

/* Any layer may have the scales of an FP8 cache. */
static const gk_tensor_row cache_scales[] = {
    {"attn_k.k_scale", .optional = true, .needs_f32 = true},
    {"attn_v.v_scale", .optional = true, .needs_f32 = true},
    {0},
};

/* A model has thousands of names, and snprintf() would take most of the time of a walk. */
static const gk_tensor *find(const gk_outline *outline, const char *prefix, const char *stem, const char *suffix,
                             char name[NAME_BYTES])
{
    stpcpy(stpcpy(stpcpy(name, prefix), stem), suffix);
    return gk_outline_find_tensor(outline, name);
}

const gk_tensor *gk_scope_tensor(const gk_scope *at, const char *name)
{
    return find(at->outline, at->prefix, name, "", (char[NAME_BYTES]){0});
}

static bool has_weight(const walk *w, const char *stem)
{
    return find(w->at.outline, w->at.prefix, stem, ".weight", (char[NAME_BYTES]){0}) != NULL;
}

static gk_scope layer_scope(const gk_outline *outline, const gk_hparams *hparams, uint32_t layer)
{
    gk_scope at = {outline, hparams, layer, &hparams->layers[hparams->arch->traits & GK_ARCH_LAYER_SIZES ? layer : 0],
                   ""};
    snprintf(at.prefix, sizeof at.prefix, "blk.%" PRIu32 ".", layer);
    return at;
}

static gk_status visit_row(walk *w, const gk_tensor_row *row, const char *suffix)
{
    char name[NAME_BYTES];
    gk_wanted wanted = {
        .name = name,
        .tensor = find(w->at.outline, row->shared ? "" : w->at.prefix, row->name, suffix, name),
        .layer = row->in_layer_0 ? 0 : w->at.layer,
        .row = row,
        .optional = row->optional,
        .duplicate = row->as_output || (row->shared && w->at.layer > 0),
    };
    for (size_t i = 0; i < GK_MAX_DIMS; i++) {
        wanted.lengths[i] = row->shape[i] ? row->shape[i](&w->at) : (gk_length){.value = 1};
        wanted.shape[i] = wanted.lengths[i].value;
    }
    w->has_output |= row->as_output || strcmp(name, "output.weight") == 0;
    return w->visit(w->context, &wanted);
}

static gk_status visit_rows(walk *w, const gk_tensor_row *row)
{
    for (; row->name || row->group; row++) {
        if (row->name)
            GK_TRY(visit_row(w, row, ""));
        else if (row->when(&w->at) != row->negated)
            GK_TRY(visit_rows(w, row->group));
    }
    return GK_OK;
}

static gk_status visit_scale(walk *w, const char *stem, const char *suffix)
{
    return visit_row(w, &(gk_tensor_row){stem, {strstr(stem, "_exps") ? EXPERTS : NULL}, .optional = true}, suffix);
}

static gk_status visit_layer_scales(walk *w)
{
    GK_TRY(visit_rows(w, cache_scales));
    bool has[GK_COUNT_OF(scaled)];
    for (size_t i = 0; i < GK_COUNT_OF(scaled); i++)
        has[i] = has_weight(w, scaled[i]);
    for (size_t kind = 0; kind < GK_COUNT_OF(scale_suffixes); kind++) {
        for (size_t i = 0; i < GK_COUNT_OF(scaled); i++)
            GK_TRY(has[i] ? visit_scale(w, scaled[i], scale_suffixes[kind]) : GK_OK);
    }
    return has_weight(w, "ffn_gate_up_exps") ? visit_scale(w, "ffn_gate_up_exps", ".scale") : GK_OK;
}

gk_status gk_arch_walk(const gk_outline *outline, const gk_hparams *hparams, gk_wanted_fn *visit, void *context)
{
    const gk_arch *arch = hparams->arch;
    if (!arch->layer)
        return GK_OK;
    walk w = {.at = GK_MODEL_SCOPE(outline, hparams), .visit = visit, .context = context};
    GK_TRY(visit_rows(&w, arch->model));
    for (uint32_t layer = 0; layer < hparams->n_layers; layer++) {
        w.at = layer_scope(outline, hparams, layer);
        GK_TRY(visit_rows(&w, arch->layer));
    }
    for (uint32_t layer = 0; layer < hparams->n_layers; layer++) {
        w.at = layer_scope(outline, hparams, layer);
        GK_TRY(visit_layer_scales(&w));
    }
    w.at = GK_MODEL_SCOPE(outline, hparams);
    for (size_t kind = 0; w.has_output && kind < GK_COUNT_OF(scale_suffixes); kind++)
        GK_TRY(visit_scale(&w, "output", scale_suffixes[kind]));
    return GK_OK;
}
