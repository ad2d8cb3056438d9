#include "libgguf/arch/models/dims.h"
#include "libgguf/base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    NAME_BYTES = 96, /* more than any row needs */
    MAX_SHARED = 4,
};

typedef struct walk {
    gk_scope at;
    bool has_output;                /* the architecture has asked for an output matrix */
    bool optional;                  /* every row is, for now */
    const char *shared[MAX_SHARED]; /* the shared tensors that it has asked for */
    gk_wanted_fn *visit;
    void *context;
} walk;

/* In any architecture, these weights may have a ".scale" and an ".input_scale", as NVFP4 needs. A stack of experts has
 * one of each for every expert. */
static const char *const scaled[] = {
    "attn_q",         "attn_k",        "attn_v",
    "attn_output",    "attn_qkv",      "ffn_gate",
    "ffn_down",       "ffn_up",        "ffn_gate_shexp",
    "ffn_down_shexp", "ffn_up_shexp",  "ffn_gate_exps",
    "ffn_down_exps",  "ffn_up_exps",   "attn_gate",
    "ssm_in",         "ssm_out",       "ssm_alpha",
    "ssm_beta",       "nextn.eh_proj", "nextn.shared_head_head",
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

/* The scales of an encoder and decoder are named as a plain model's, and go with the decoder's weights. */
static bool decoder_has_weight(const walk *w, const char *stem)
{
    char prefix[sizeof "dec." + sizeof w->at.prefix] = "dec.";
    stpcpy(prefix + strlen(prefix), w->at.prefix);
    return find(w->at.outline, prefix, strcmp(stem, "attn_output") ? stem : "attn_o", ".weight", (char[NAME_BYTES]){0});
}

static void enter_layer(gk_scope *at, const char *stack, uint32_t layer)
{
    const bool has_own_sizes = (at->hparams->arch->traits & GK_ARCH_LAYER_SIZES) && layer < at->hparams->n_layers;
    at->layer = layer;
    at->sizes = &at->hparams->layers[has_own_sizes ? layer : 0];
    snprintf(at->prefix, sizeof at->prefix, "%s.%" PRIu32 ".", stack, layer);
}

static bool was_asked_for(walk *w, const char *name)
{
    size_t i = 0;
    while (i < MAX_SHARED - 1 && w->shared[i] && strcmp(w->shared[i], name) != 0)
        i++;
    const bool was = w->shared[i] != NULL;
    w->shared[i] = name;
    return was;
}

static gk_status visit_row(walk *w, const gk_tensor_row *row, const char *suffix)
{
    char name[NAME_BYTES];
    gk_wanted wanted = {
        .name = name,
        .tensor = find(w->at.outline, row->shared ? "" : w->at.prefix, row->name, suffix, name),
        .layer = row->in_layer_0 ? 0 : w->at.layer,
        .row = row,
        .optional = row->optional || w->optional,
        .duplicate = row->as_output || (row->shared && was_asked_for(w, row->name)),
    };
    for (size_t i = 0; i < GK_MAX_DIMS; i++) {
        wanted.lengths[i] = row->shape[i] ? row->shape[i](&w->at) : (gk_length){.value = 1};
        wanted.shape[i] = wanted.lengths[i].value;
    }
    w->has_output |= row->as_output || strcmp(name, "output.weight") == 0;
    return w->visit(w->context, &wanted);
}

static gk_status visit_rows(walk *w, const gk_tensor_row *row);

static gk_status visit_stack(walk *w, const gk_tensor_row *row)
{
    const gk_scope outside = w->at;
    const uint64_t end = gk_min(row->shape[1](&outside).value, GK_MAX_LAYERS);
    for (uint64_t layer = row->shape[0] ? row->shape[0](&outside).value : 0; layer < end; layer++) {
        enter_layer(&w->at, row->stack, (uint32_t)layer);
        GK_TRY(visit_rows(w, row->group));
    }
    w->at = outside;
    return GK_OK;
}

static gk_status visit_group(walk *w, const gk_tensor_row *row)
{
    const bool applies = !row->when || row->when(&w->at) != row->negated, was_optional = w->optional;
    if (!row->optional)
        return applies ? visit_rows(w, row->group) : GK_OK;
    w->optional |= applies;
    const gk_status status = visit_rows(w, row->group);
    w->optional = was_optional;
    return status;
}

static gk_status visit_rows(walk *w, const gk_tensor_row *row)
{
    for (; row->name || row->group; row++)
        GK_TRY(row->name ? visit_row(w, row, "") : row->stack ? visit_stack(w, row) : visit_group(w, row));
    return GK_OK;
}

static gk_status visit_scale(walk *w, const char *stem, const char *suffix)
{
    return visit_row(w, &(gk_tensor_row){stem, {strstr(stem, "_exps") ? EXPERTS : NULL}, .optional = true}, suffix);
}

static gk_status visit_layer_scales(walk *w)
{
    GK_TRY(visit_rows(w, cache_scales));
    const gk_arch *arch = w->at.hparams->arch;
    const bool is_elsewhere = (arch->traits & GK_ARCH_REUSES_LAYERS) || w->at.layer >= w->at.hparams->n_layers;
    const bool is_reused = is_elsewhere && !has_weight(w, "attn_output") && !has_weight(w, "ssm_out");
    bool has[GK_COUNT_OF(scaled)];
    for (size_t i = 0; i < GK_COUNT_OF(scaled); i++)
        has[i] = is_reused || has_weight(w, scaled[i]) || (arch->stack && decoder_has_weight(w, scaled[i]));
    for (size_t kind = 0; kind < GK_COUNT_OF(scale_suffixes); kind++) {
        for (size_t i = 0; i < GK_COUNT_OF(scaled); i++)
            GK_TRY(has[i] ? visit_scale(w, scaled[i], scale_suffixes[kind]) : GK_OK);
    }
    return is_reused || has_weight(w, "ffn_gate_up_exps") ? visit_scale(w, "ffn_gate_up_exps", ".scale") : GK_OK;
}

/* llama.cpp counts a layer each time that it runs, and each run may have scales of its own. */
static uint32_t count_runs(const gk_outline *outline, const gk_hparams *hparams)
{
    const gk_quant_rules *rules = &hparams->arch->quant;
    const uint64_t n_passes = rules->loop_count ? gk_hparam_or(outline, rules->loop_count, 1) : 1;
    const uint32_t start = rules->loop_start ? gk_hparam_or(outline, rules->loop_start, 0) : 0;
    const uint32_t end = rules->loop_end ? gk_hparam_or(outline, rules->loop_end, 0) : hparams->n_layers;
    const uint64_t n_repeats = n_passes > 1 && start < end ? (n_passes - 1) * (end - start) : 0;
    return (uint32_t)gk_min(hparams->n_layers + rules->extra_layers + n_repeats, GK_MAX_LAYERS);
}

gk_status gk_arch_walk(const gk_outline *outline, const gk_hparams *hparams, gk_wanted_fn *visit, void *context)
{
    const gk_arch *arch = hparams->arch;
    if (!arch->layer)
        return GK_OK;
    walk w = {.at = GK_MODEL_SCOPE(outline, hparams), .visit = visit, .context = context};
    GK_TRY(visit_rows(&w, arch->model));
    const uint32_t n_main = hparams->n_layers - hparams->n_mtp_layers;
    const uint32_t n_layers = arch->traits & (GK_ARCH_SKIPS_MTP | GK_ARCH_ONLY_MTP) ? hparams->n_layers : n_main;
    for (uint32_t layer = 0; layer < n_layers; layer++) {
        enter_layer(&w.at, arch->stack ? arch->stack : "blk", layer);
        if (layer == n_main && !(arch->traits & (GK_ARCH_NEEDS_MTP | GK_ARCH_ONLY_MTP)))
            w.optional = !has_weight(&w, "nextn.eh_proj"); /* a file may leave out the layers that it counts */
        GK_TRY(visit_rows(&w, arch->layer));
    }
    for (uint32_t layer = 0, n_runs = count_runs(outline, hparams); layer < n_runs; layer++) {
        enter_layer(&w.at, "blk", layer);
        GK_TRY(visit_layer_scales(&w));
    }
    w.at = GK_MODEL_SCOPE(outline, hparams);
    for (size_t kind = 0; w.has_output && kind < GK_COUNT_OF(scale_suffixes); kind++)
        GK_TRY(visit_scale(&w, "output", scale_suffixes[kind]));
    return GK_OK;
}
