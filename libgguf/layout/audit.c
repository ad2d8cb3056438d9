#include "libgguf/layout/audit.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/model.h"
#include "libgguf/layout/fold.h"
#include "libgguf/rules/findings.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    DEFAULT_TOKENS = 512, /* llama.cpp's -ub */
    DEFAULT_DEVICES = 2,
};

#define MAX_SHARE 1e18F /* times any length it is still a finite float */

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

gk_status gk_layout_init(gk_layout *layout, const gk_model *model, const gk_layout_options *options, gk_error *err)
{
    *layout = (gk_layout){.model = model};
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
    gk_hparams_read(model, &layout->hparams, &layout->no_hparams);
    return GK_OK;
}

uint64_t gk_layout_padding(const gk_layout *layout, const gk_tensor *tensor)
{
    uint64_t padded;
    gk_round_up(tensor->n_bytes, gk_model_shard_alignment(layout->model, tensor->shard), &padded);
    return padded - tensor->n_bytes;
}

gk_status gk_layout_views(const gk_layout *layout, const gk_tensor *tensor, gk_runtime_views *one,
                          gk_runtime_views *many, gk_error *err)
{
    one->count = many->count = 0;
    if (layout->no_hparams.status != GK_OK)
        return GK_OK;
    GK_TRY(gk_runtime_views_of(layout->model, &layout->hparams, tensor, layout->options.n_tokens, many, err));
    return many->count ? gk_runtime_views_of(layout->model, &layout->hparams, tensor, 1, one, err) : GK_OK;
}

/* ---- A tensor split ---- */

bool gk_layout_has_split(const gk_layout *layout)
{
    return layout->no_hparams.status == GK_OK && layout->hparams.splits_by_tensor;
}

bool gk_layout_split(const gk_layout *layout, const gk_tensor *tensor, gk_split *out)
{
    const gk_hparams *hparams = &layout->hparams;
    const int64_t layer = gk_layer_of(tensor->name);
    *out = (gk_split){.cut.axis = GK_MIRRORED, .on_blocks = true, .on_heads = true};
    if (!gk_layout_has_split(layout) || layer >= hparams->n_layers || (layer >= 0 && hparams->layers[layer].skipped))
        return false;
    out->cut = gk_cut_of(layout->model, hparams, tensor->name, tensor->shape);
    const gk_cut *cut = &out->cut;
    const bool is_recurrent = layer >= 0 && hparams->has_state && !hparams->layers[layer].has_kv;
    if (cut->axis == GK_MIRRORED || (is_recurrent && !cut->guide))
        return false;

    const float *shares = layout->options.shares;
    const size_t n_devices = layout->options.n_devices;
    const uint64_t block = cut->axis == 0 ? gk_max(gk_type_block_weights(tensor->type), 1) : 1;
    for (size_t i = 0; i < cut->n_segments; i++) {
        uint64_t lengths[GK_MAX_GPUS];
        gk_cut_segment(cut, i, shares, n_devices, lengths);
        for (size_t device = 0; device < n_devices; device++) {
            out->slices[device] += lengths[device];
            out->on_blocks &= lengths[device] % block == 0;
            out->on_heads &= lengths[device] % gk_max(cut->segments[i].head, 1) == 0;
        }
    }
    for (size_t device = 0; device < n_devices; device++)
        out->n_idle += !out->slices[device];
    const bool is_shared = n_devices - out->n_idle > 1;
    out->parts_gate_from_up = is_shared && cut->n_segments == 1 && gk_holds_gate(layout->model, tensor);
    return true;
}

/* ---- Findings ---- */

static void judge_views(const gk_layout *layout, const gk_tensor *tensor, gk_fold *found)
{
    gk_runtime_views one, many;
    gk_error why;
    if (gk_layout_views(layout, tensor, &one, &many, &why) != GK_OK)
        gk_fold_add(found, tensor, GK_RULE_LAYOUT_UNKNOWN, "its views are not listed: %s", why.message);

    char names[64] = "";
    size_t used = 0;
    for (size_t i = 0; i < many.count; i++)
        if (gk_view_is_contiguous(&one.at[i].view) && !gk_view_is_contiguous(&many.at[i].view))
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", many.at[i].name);
    if (used)
        gk_fold_add(found, tensor, GK_RULE_PREFILL_VIEW, "contiguous at one token but strided at %" PRIu64 ": %s",
                    layout->options.n_tokens, names);
}

static void judge_split(const gk_layout *layout, const gk_tensor *tensor, gk_fold *found)
{
    gk_split split;
    const gk_cut *cut = &split.cut;
    if (!gk_layout_split(layout, tensor, &split)) {
        if (cut->axis != GK_MIRRORED)
            gk_fold_add(found, tensor, GK_RULE_LAYOUT_UNKNOWN, "its cuts are not listed: its layer is recurrent");
        return;
    }
    if (cut->fault) {
        gk_fold_add(found, tensor, GK_RULE_SPLIT_ABORTS, "-sm tensor aborts: %s", cut->fault);
        return;
    }
    const uint64_t unit = cut->segments[0].unit;
    if (!split.on_blocks)
        gk_fold_add(found, tensor, GK_RULE_SPLIT_BLOCK,
                    "-sm tensor cuts it in units of %" PRIu64 ", here inside a %s block of %" PRIu32, unit,
                    gk_type_name(tensor->type), gk_type_block_weights(tensor->type));
    if (!split.on_heads)
        gk_fold_add(found, tensor, GK_RULE_SPLIT_HEAD,
                    "-sm tensor cuts it in units of %" PRIu64 ", here inside a head of %" PRIu64, unit,
                    cut->segments[0].head);
    if (split.parts_gate_from_up)
        gk_fold_add(found, tensor, GK_RULE_SPLIT_FUSED, "-sm tensor parts its gate rows from their up rows");
    /* This one depends wholly on the number of devices, so a guess at that is not held against the model. A guide
     * speaks for the tensors that it guides. */
    if (split.n_idle && layout->devices_given && (!cut->guide || cut->guide == tensor))
        gk_fold_add(found, tensor, GK_RULE_SPLIT_IDLE,
                    "-sm tensor cuts its length of %" PRIu64 " in units of %" PRIu64 ", which leaves %zu of %zu "
                    "devices idle",
                    tensor->shape[cut->axis], unit, split.n_idle, layout->options.n_devices);
}

static void judge_model(const gk_layout *layout, gk_findings *findings)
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

gk_status gk_layout_report(const gk_layout *layout, gk_findings *findings, gk_error *err)
{
    judge_model(layout, findings);
    gk_fold found = {0};
    for (size_t i = 0; i < gk_model_tensor_count(layout->model); i++) {
        judge_views(layout, gk_model_tensor(layout->model, i), &found);
        judge_split(layout, gk_model_tensor(layout->model, i), &found);
    }
    for (size_t i = 0; i < found.count; i++) {
        const gk_fold_row *row = &found.rows[i];
        char others[48] = "";
        if (row->count > 1)
            snprintf(others, sizeof others, " (in %zu layers)", row->count);
        gk_report(findings, (gk_rule_id)row->tag, gk_at_tensor(layout->model, row->first), "%s%s", row->text, others);
    }
    const bool lost_one = found.lost_one;
    gk_fold_free(&found);
    return lost_one ? gk_fail_memory(err) : gk_findings_check(findings, err);
}

gk_status gk_check_layout(const gk_model *model, const gk_layout_options *options, gk_findings *findings, gk_error *err)
{
    gk_layout layout;
    GK_TRY(gk_layout_init(&layout, model, options, err));
    return gk_layout_report(&layout, findings, err);
}
