/* Describes the layout of a model's tensors, and reports what llama.cpp would trip over. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/fold.h"
#include "libgguf/base/options.h"
#include "libgguf/container/keys.h"
#include "libgguf/layout/cuts.h"
#include "libgguf/layout/runtime.h"
#include "libgguf/rules/findings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_TOKENS = 512, /* llama.cpp's -ub */
    DEFAULT_DEVICES = 2,
};

#define MAX_SHARE 1e18F /* times any length it is still a finite float */

struct gk_layout {
    const gk_model *model;
    gk_layout_options options; /* with the defaults filled in */
    bool devices_given;
    gk_hparams hparams;
    gk_error no_hparams; /* if its status is not GK_OK, why there are neither views nor cuts */

    /* The tensor that was described last, and what it points to */
    gk_tensor_layout described;
    uint64_t strides[GK_MAX_STORED_DIMS];
    gk_runtime_views one, many;
    gk_graph_view views[GK_MAX_GRAPH_VIEWS];
    gk_error no_views; /* if its status is not GK_OK, why the tensor's views are not known */
    gk_cut cut;
};

static gk_status check_options(const gk_layout_options *options, gk_error *err)
{
    if (options->n_tokens > GK_MAX_BATCH_TOKENS)
        return gk_fail(err, GK_ERR_ARGUMENT, "a batch has at most %d tokens", GK_MAX_BATCH_TOKENS);
    if (options->n_devices > GK_MAX_GPUS)
        return gk_fail(err, GK_ERR_ARGUMENT, "a tensor split has at most %d devices", GK_MAX_GPUS);
    for (size_t i = 0; options->shares && i < options->n_devices; i++)
        if (!(options->shares[i] >= 0 && options->shares[i] <= MAX_SHARE))
            return gk_fail(err, GK_ERR_ARGUMENT, "the share of device %zu is not from 0 to %g", i, MAX_SHARE);
    return GK_OK;
}

static gk_status read_options(gk_layout *layout, const gk_layout_options *options, gk_error *err)
{
    gk_layout_options *ours = &layout->options;
    GK_TRY(gk_copy_options(ours, sizeof *ours, options, err));
    layout->devices_given = ours->n_devices || ours->shares;
    ours->n_tokens = ours->n_tokens ? ours->n_tokens : DEFAULT_TOKENS;
    ours->n_devices = ours->n_devices ? ours->n_devices : DEFAULT_DEVICES;
    GK_TRY(check_options(ours, err));

    bool any_share = false;
    for (size_t i = 0; ours->shares && i < ours->n_devices; i++)
        any_share |= ours->shares[i] > 0;
    ours->shares = any_share ? ours->shares : NULL;
    return GK_OK;
}

/* ---- One tensor ---- */

static void describe_views(gk_layout *layout, gk_tensor_layout *out)
{
    const gk_hparams *hparams = &layout->hparams;
    gk_runtime_views *one = &layout->one, *many = &layout->many;
    gk_runtime_views_of(layout->model, hparams, out->tensor, layout->options.n_tokens, many, &layout->no_views);
    if (!many->count || gk_runtime_views_of(layout->model, hparams, out->tensor, 1, one, &layout->no_views) != GK_OK)
        return;
    for (; out->n_views < many->count; out->n_views++) {
        const gk_runtime_view *a = &one->at[out->n_views], *b = &many->at[out->n_views];
        layout->views[out->n_views] =
            (gk_graph_view){b->name, b->steps, b->of_weight, b->mirrored, &a->base, &a->view, &b->base, &b->view};
    }
}

static void describe_cut(gk_layout *layout, gk_tensor_layout *out)
{
    const gk_hparams *hparams = &layout->hparams;
    const gk_tensor *tensor = out->tensor;
    const int64_t layer = out->layer;
    if (!hparams->splits_by_tensor || layer >= hparams->n_layers ||
        (layer >= 0 && hparams->layers[layer].kind == GK_LAYER_SKIPPED))
        return;
    const size_t n_devices = layout->options.n_devices;
    layout->cut = gk_cut_of(layout->model, hparams, tensor->name, tensor->shape, n_devices);
    const gk_cut *cut = &layout->cut;
    if (cut->axis == GK_MIRRORED)
        return;

    out->cut = cut;
    const uint64_t block = cut->axis == 0 ? gk_max(gk_type_block_weights(tensor->type), 1) : 1;
    for (size_t i = 0; i < cut->n_segments; i++) {
        uint64_t lengths[GK_MAX_GPUS];
        gk_cut_segment(cut, i, layout->options.shares, n_devices, lengths);
        for (size_t device = 0; device < n_devices; device++) {
            out->slices[device] += lengths[device];
            const uint64_t of_part = lengths[device] / gk_max(cut->n_parts[i], 1);
            out->cuts_block |= of_part % block != 0;
            out->cuts_head |= of_part % gk_max(cut->segments[i].head, 1) != 0;
        }
    }
    for (size_t device = 0; device < n_devices; device++)
        out->n_idle += !out->slices[device];
    const bool is_shared = n_devices - out->n_idle > 1;
    out->parts_gate_from_up = is_shared && cut->n_segments == 1 && gk_holds_gate(layout->model, tensor);
}

const gk_tensor_layout *gk_layout_tensor(gk_layout *layout, size_t index)
{
    const gk_tensor *tensor = gk_model_tensor(layout->model, index);
    if (!tensor)
        return NULL;
    uint64_t padded;
    gk_round_up(tensor->n_bytes, gk_model_shard_alignment(layout->model, tensor->shard), &padded);
    layout->described = (gk_tensor_layout){
        .tensor = tensor,
        .layer = gk_layer_of(tensor->name),
        .name_in_layer = gk_name_in_layer(tensor->name),
        .strides = gk_tensor_strides(tensor, layout->strides) ? layout->strides : NULL,
        .padding = padded - tensor->n_bytes,
        .views = layout->views,
    };
    layout->no_views.status = GK_OK;
    if (layout->no_hparams.status == GK_OK) {
        describe_views(layout, &layout->described);
        describe_cut(layout, &layout->described);
    }
    return &layout->described;
}

/* ---- Findings ---- */

static void check_views(const gk_layout *layout, const gk_tensor_layout *t, gk_fold *found)
{
    if (layout->no_views.status != GK_OK)
        gk_fold_add(found, t, GK_RULE_LAYOUT_UNKNOWN, "its views are not listed: %s", layout->no_views.message);

    char names[64] = "";
    size_t used = 0;
    for (size_t i = 0; i < t->n_views; i++)
        if (gk_view_is_contiguous(t->views[i].one) && !gk_view_is_contiguous(t->views[i].many))
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", t->views[i].name);
    if (used)
        gk_fold_add(found, t, GK_RULE_PREFILL_VIEW, "contiguous at one token but strided at %" PRIu64 ": %s",
                    layout->options.n_tokens, names);
}

static void check_cut(const gk_layout *layout, const gk_tensor_layout *t, gk_fold *found)
{
    const gk_tensor *tensor = t->tensor;
    const gk_cut *cut = t->cut;
    if (!cut)
        return;
    if (cut->fault) {
        gk_fold_add(found, t, GK_RULE_SPLIT_ABORTS, "-sm tensor aborts: %s", cut->fault);
        return;
    }
    const uint64_t unit = cut->segments[0].unit;
    if (t->cuts_block)
        gk_fold_add(found, t, GK_RULE_SPLIT_BLOCK,
                    "-sm tensor cuts it in units of %" PRIu64 ", here inside a %s block of %" PRIu32, unit,
                    gk_type_name(tensor->type), gk_type_block_weights(tensor->type));
    if (t->cuts_head)
        gk_fold_add(found, t, GK_RULE_SPLIT_HEAD,
                    "-sm tensor cuts it in units of %" PRIu64 ", here inside a head of %" PRIu64, unit,
                    cut->segments[0].head);
    if (t->parts_gate_from_up)
        gk_fold_add(found, t, GK_RULE_SPLIT_FUSED, "-sm tensor parts its gate rows from their up rows");
    /* Idle devices depend wholly on the number of devices, so they are reported only if the caller gave that number.
     * The finding on a guide also stands for the tensors that take their unit from it. */
    if (t->n_idle && layout->devices_given && (!cut->guide || cut->guide == tensor))
        gk_fold_add(found, t, GK_RULE_SPLIT_IDLE,
                    "-sm tensor cuts its length of %" PRIu64 " in units of %" PRIu64 ", which leaves %zu of %zu "
                    "devices idle",
                    tensor->shape[cut->axis], unit, t->n_idle, layout->options.n_devices);
}

static void check_model(const gk_layout *layout, gk_findings *findings)
{
    const gk_model *model = layout->model;
    bool has_layers = false;
    for (size_t i = 0; i < gk_model_tensor_count(model) && !has_layers; i++)
        has_layers = gk_layer_of(gk_model_tensor(model, i)->name) >= 0;
    if (!has_layers)
        return;
    if (layout->no_hparams.status != GK_OK)
        gk_report(findings, GK_RULE_LAYOUT_UNKNOWN, gk_at_key(model, NULL), "views and cuts are not listed: %s",
                  layout->no_hparams.message);
    else if (!layout->hparams.splits_by_tensor)
        gk_report(findings, GK_RULE_SPLIT_UNSUPPORTED, gk_at_key(model, GK_KEY_ARCHITECTURE),
                  "llama.cpp does not support -sm tensor for this architecture");
}

static gk_status report(gk_layout *layout, gk_findings *findings, gk_error *err)
{
    check_model(layout, findings);
    gk_fold found = {0};
    const gk_tensor_layout *t;
    for (size_t i = 0; (t = gk_layout_tensor(layout, i)); i++) {
        check_views(layout, t, &found);
        check_cut(layout, t, &found);
    }
    for (size_t i = 0; i < found.count; i++) {
        const gk_fold_row *row = &found.rows[i];
        char others[48] = "";
        if (row->count > 1)
            snprintf(others, sizeof others, " (in %zu layers)", row->count);
        gk_report(findings, (gk_rule_id)row->tag, gk_at_tensor(layout->model, row->first), "%s%s", row->text, others);
    }
    const bool is_incomplete = found.is_incomplete;
    gk_fold_free(&found);
    return is_incomplete ? gk_fail_memory(err) : gk_findings_check(findings, err);
}

gk_status gk_layout_new(const gk_model *model, const gk_layout_options *options, gk_findings *findings, gk_layout **out,
                        gk_error *err)
{
    gk_layout *layout = *out = calloc(1, sizeof *layout);
    if (!layout)
        return gk_fail_memory(err);
    layout->model = model;
    gk_hparams_read(model, &layout->hparams, &layout->no_hparams);
    gk_status status = read_options(layout, options, err);
    if (status == GK_OK)
        status = report(layout, findings, err);
    if (status != GK_OK) {
        free(layout);
        *out = NULL;
    }
    return status;
}

void gk_layout_free(gk_layout *layout)
{
    free(layout);
}

const gk_layout_options *gk_layout_get_options(const gk_layout *layout)
{
    return &layout->options;
}

gk_status gk_check_layout(const gk_model *model, const gk_layout_options *options, gk_findings *findings, gk_error *err)
{
    gk_layout *layout;
    const gk_status status = gk_layout_new(model, options, findings, &layout, err);
    gk_layout_free(layout);
    return status;
}
