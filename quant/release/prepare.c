/* Makes what the models of a release are made from, and the projector. */
#include "libgguf/io/files.h"
#include "quant/importance/merge.h"
#include "quant/release/release.h"

#include <ggufkit/convert.h>

gk_status gk_release_refuse_other_model(const gk_release *r, gk_error *err)
{
    if (gk_release_may_replace(r))
        return GK_OK;
    return gk_fail(err, GK_ERR_EXISTS, "%s: it holds a release of another model, %s; use `replace` to discard that",
                   r->folder, r->items[GK_ITEM_SOURCE].entry.name);
}

gk_status gk_release_load_runner(gk_release *r, gk_error *err)
{
    if (r->runner || !(gk_needs_calibration(r) || gk_count_unmeasured(r)))
        return GK_OK;
    const gk_status status = r->options.load_runner(&r->runner, err);
    if (r->options.evaluation || r->options.calibration)
        return status;
    return gk_fail_in(err, status, "without `imatrix` or `no_imatrix`, a release calibrates the model");
}

/* Sets *path to the item's file in its staging folder, and *is_whole if an earlier run has made it. */
static gk_status find_staged(const gk_release *r, const gk_item *item, gk_path_text *path, bool *is_whole,
                             gk_error *err)
{
    GK_TRY(gk_item_find_staged(r, item, path, err));
    *is_whole = *path->text != '\0';
    *path = gk_staged_path(r, item, item->file);
    return gk_make_parents(path->text, err);
}

static gk_status stage_copy(gk_release *r, const gk_model *model, const gk_item *item, const char *type, gk_error *err)
{
    gk_path_text path;
    bool is_whole;
    GK_TRY(gk_release_begin(r, gk_checkpoint_precision(model) ? "Converting" : "Copying", item->seconds, err));
    GK_TRY(find_staged(r, item, &path, &is_whole, err));
    if (is_whole)
        return GK_OK;
    const gk_plan_options options = {.size = sizeof options, .flags = gk_release_plan_options(r).flags, .type = type};
    gk_plan *plan;
    GK_TRY(gk_plan_create(model, path.text, &options, &plan, err));
    const gk_status status = gk_release_run_plan(r, plan, err);
    gk_plan_free(plan);
    return status;
}

/* ---- The source ---- */

static gk_status digest_source(gk_release *r, uint64_t *weights, gk_error *err)
{
    gk_item *item = &r->items[GK_ITEM_SOURCE];
    gk_model *copy = NULL;
    if (*item->file) {
        GK_TRY(stage_copy(r, r->source, item, "COPY", err));
        GK_TRY(gk_model_open_with(gk_staged_path(r, item, item->file).text, r->checkpoint.transport, &copy, err));
    }
    const gk_status status = gk_digest_weights(copy ? copy : r->source, r->options.threads, weights, err);
    gk_model_close(copy);
    return status;
}

static gk_status renew_source(gk_release *r, gk_error *err)
{
    gk_item *item = &r->items[GK_ITEM_SOURCE];
    gk_ledger_entry *entry = &item->entry;
    uint64_t weights;
    GK_TRY(digest_source(r, &weights, err));
    if (entry->key && entry->weights != weights && strcmp(entry->source_name, r->derived_name) != 0)
        GK_TRY(gk_release_refuse_other_model(r, err));
    entry->weights = weights;
    entry->shapes = gk_digest_shapes(r->source);
    memcpy(entry->name, r->name, sizeof entry->name);
    memcpy(entry->source_name, r->derived_name, sizeof entry->source_name);
    if (*item->file)
        return gk_items_install(r, &item, 1, err);
    if (entry->n_files && !gk_model_has_shard(r->source, gk_item_path(r, item).text))
        GK_TRY(gk_remove_file(gk_item_path(r, item).text, err));
    entry->n_files = 0;
    entry->key = item->key;
    gk_release_set_keys(r);
    return gk_item_save(r, item, err);
}

gk_status gk_release_prepare_source(gk_release *r, gk_error *err)
{
    gk_item *item = &r->items[GK_ITEM_SOURCE];
    if (item->entry.key != item->key || (gk_is_missing(item) && gk_needs_base(r)))
        GK_TRY(renew_source(r, err));
    if (strcmp(item->entry.name, r->name) != 0 || item->entry.options != gk_release_option_bits(r)) {
        item->entry.options = gk_release_option_bits(r);
        memcpy(item->entry.name, r->name, sizeof r->name);
        GK_TRY(gk_item_save(r, item, err));
    }
    if (!r->base && gk_needs_base(r)) {
        GK_TRY(*item->file ? gk_model_open_with(gk_item_path(r, item).text, r->checkpoint.transport, &r->copy, err)
                           : GK_OK);
        r->base = r->copy ? r->copy : r->source;
    }
    return gk_release_load_runner(r, err);
}

/* ---- What goes with the models ---- */

gk_status gk_release_prepare_projector(gk_release *r, gk_error *err)
{
    gk_item *item = &r->items[GK_ITEM_PROJECTOR];
    if (!gk_is_missing(item))
        return GK_OK;
    const char *precision = gk_checkpoint_precision(r->projector);
    GK_TRY(stage_copy(r, r->projector, item, precision ? precision : "COPY", err));
    GK_TRY(gk_release_begin(r, "Checking", 0, err));
    GK_TRY(gk_release_check_staged(r, item, err));
    return gk_items_install(r, &item, 1, err);
}

static gk_status calibrate(gk_release *r, gk_error *err)
{
    gk_item *item = &r->items[GK_ITEM_CALIBRATION];
    gk_path_text path;
    bool is_whole;
    GK_TRY(gk_release_begin(r, "Calibrating", item->seconds, err));
    GK_TRY(find_staged(r, item, &path, &is_whole, err));
    gk_measure_options options = r->measuring;
    options.flags |= r->options.calibration ? GK_MEASURE_COVARIANCE : 0;
    gk_calibration *made = NULL;
    gk_error cause;
    gk_status status = is_whole ? GK_OK : GK_ERR_ARGUMENT;
    /* Work that was begun on another copy of the same weights is refused, and is then done afresh. */
    for (int tries = 0; tries < 2 && status == GK_ERR_ARGUMENT; tries++) {
        gk_measure_options how = options;
        how.flags |= tries == 0 ? GK_MEASURE_RESUME : GK_MEASURE_REPLACE;
        status = gk_calibrate(r->runner, r->base, r->calibration_text, path.text, &how, &made, &cause);
    }
    if (status != GK_OK)
        return gk_fail(err, status, "%s%s", cause.message,
                       status == GK_ERR_UNSUPPORTED && !r->options.calibration
                           ? "; `imatrix` or `no_imatrix` makes a release without running it"
                           : "");
    if (made && *made->ran_on.fallback)
        gk_release_warn(r, "calibration ran on the CPU, wholly or in part: %s", made->ran_on.fallback);
    gk_calibration_free(made);
    return gk_items_install(r, &item, 1, err);
}

gk_status gk_release_prepare_imatrix(gk_release *r, gk_error *err)
{
    GK_TRY(gk_needs_calibration(r) ? calibrate(r, err) : GK_OK);
    gk_item *item = &r->items[GK_ITEM_IMATRIX];
    if (!gk_is_missing(item))
        return GK_OK;
    gk_path_text path;
    bool is_whole;
    GK_TRY(find_staged(r, item, &path, &is_whole, err));
    const gk_path_text made = gk_release_path(r, r->items[GK_ITEM_CALIBRATION].file);
    const char *from = r->options.imatrix ? r->options.imatrix : r->calibration_file ? r->calibration_file : made.text;
    GK_TRY(is_whole ? GK_OK : gk_imatrix_copy(from, r->checkpoint.transport, path.text, err));
    GK_TRY(gk_release_check_staged(r, item, err));
    return gk_items_install(r, &item, 1, err);
}
