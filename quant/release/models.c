/* Encodes the models that a release lacks, with as many tensors as possible copied from those that it has. */
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "libgguf/rules/findings.h"
#include "quant/budget/budget.h"
#include "quant/quantize/stages.h"
#include "quant/release/release.h"
#include "quant/run/resume.h"

#include <ggufkit/convert.h>
#include <ggufkit/deep.h>

#define CHECKING_SHARE 0.2 /* of a model's time */

/* The models that one plan makes. */
typedef struct group {
    gk_item *items[GK_MOST_ITEMS];
    size_t count;
    bool is_split;
    gk_model *donors[GK_MOST_ITEMS];
    size_t n_donors;
} group;

gk_plan_options gk_release_plan_options(const gk_release *r)
{
    const gk_release_options *o = &r->options;
    const bool requantizes = (o->flags & GK_RELEASE_ALLOW_REQUANTIZE) || gk_checkpoint_precision(r->source);
    return (gk_plan_options){.size = sizeof(gk_plan_options),
                             .flags = GK_PLAN_REPLACE | GK_PLAN_RESUME | (requantizes ? GK_PLAN_ALLOW_REQUANTIZE : 0),
                             .effort = o->effort,
                             .tensor_types = o->tensor_types,
                             .key_overrides = o->key_overrides,
                             .transport = r->checkpoint.transport,
                             .backend = gk_backend_on_cpu(o->backend),
                             .threads = o->threads};
}

/* Work that was begun for other outputs than the plan's cannot be resumed. */
gk_status gk_release_run_plan(gk_release *r, gk_plan *plan, gk_error *err)
{
    const gk_backend *backend = r->options.backend;
    uint64_t n_done = 0;
    plan->flags &= backend->may_differ ? ~(uint64_t)GK_PLAN_RESUME : UINT64_MAX;
    if (backend->may_differ || gk_state_preview(plan, &n_done, NULL) != GK_OK || n_done == 0)
        GK_TRY(gk_state_discard(plan, err));
    size_t n_warnings = 0;
    for (; gk_plan_warning(plan, n_warnings); n_warnings++)
        if (!gk_ends_with(gk_plan_warning(plan, n_warnings), GK_IMATRIX_HAS_NO_EFFECT)) /* other models use it */
            gk_release_warn(r, "%s", gk_plan_warning(plan, n_warnings));
    const gk_run_options options = {sizeof options, r->options.threads, gk_release_progress, r};
    const gk_status status = gk_plan_run(plan, backend, &options, err);
    for (; gk_plan_warning(plan, n_warnings); n_warnings++)
        gk_release_warn(r, "%s", gk_plan_warning(plan, n_warnings));
    return status;
}

/* ---- Checking ---- */

static gk_status apply_rules(const gk_release *r, const gk_item *item, gk_findings *findings, gk_error *err)
{
    gk_path_text path;
    gk_model *model;
    GK_TRY(gk_item_find_staged(r, item, &path, err));
    GK_TRY(gk_model_open_checked(path.text, r->checkpoint.transport, findings, &model, err));
    gk_status status = GK_OK;
    if (gk_findings_count(findings, GK_SEVERITY_ERROR) == 0) {
        status =
            gk_check_weights(model, &(gk_deep_options){sizeof(gk_deep_options), r->options.threads}, findings, err);
        if (status == GK_OK && item == r->items + GK_ITEM_PROJECTOR)
            status = gk_check_base(model, r->source, findings, err);
    }
    for (size_t i = 0; gk_findings_count(findings, GK_SEVERITY_ERROR) > 0 && i < gk_model_shard_count(model); i++)
        remove(gk_model_shard_path(model, i)); /* so that the next run makes it again */
    gk_model_close(model);
    return status;
}

/* Planning has warned of whatever else the rules find. */
gk_status gk_release_check_staged(gk_release *r, const gk_item *item, gk_error *err)
{
    gk_findings *findings;
    GK_TRY(gk_findings_new(&findings, err));
    gk_status status = apply_rules(r, item, findings, err);
    const gk_finding *f = status == GK_OK ? gk_findings_first_error(findings) : NULL;
    if (f)
        status = gk_fail_in(err, gk_fail_finding(err, f, ""), "%s: it fails its check, and is not released",
                            gk_release_path(r, item->file).text);
    gk_findings_free(findings);
    return status;
}

/* ---- Copying tensors ---- */

static gk_status open_donors(gk_release *r, group *g, gk_error *err)
{
    GK_EACH_MODEL (r, item)
        if (item->is_intact && !item->is_foreign && item->entry.origin == g->items[0]->origin)
            GK_TRY(gk_model_open(gk_item_path(r, item).text, &g->donors[g->n_donors++], err));
    return GK_OK;
}

/* Only a target, or a recipe taken from one, estimates the importance of the matrix that makes the logits. */
static gk_encoded find_encoded(const group *g, const gk_plan *plan, const gk_planned_tensor *tensor)
{
    for (size_t i = 0; i < g->n_donors; i++) {
        const gk_tensor *like = gk_model_find_tensor(g->donors[i], tensor->name);
        const bool is_estimated = gk_model_find_value(g->donors[i], GK_KEY_ESTIMATED) != NULL;
        if (like && like->type == tensor->type &&
            (tensor->source != gk_logits_matrix(plan->model) || is_estimated == (plan->estimate.values != NULL)))
            return (gk_encoded){g->donors[i], like};
    }
    return (gk_encoded){0};
}

static gk_status reuse_tensors(const group *g, gk_plan *plan, gk_error *err)
{
    for (size_t i = 0; i < g->count; i++) {
        gk_output *output = &plan->outputs[i];
        if (!(output->encoded = calloc(plan->n_steps + 1, sizeof *output->encoded)))
            return gk_fail_memory(err);
        for (size_t step = 0; step < plan->n_steps; step++) {
            gk_planned_tensor *tensor = &output->tensors[step];
            if (tensor->type == tensor->source->type)
                continue;
            output->encoded[step] = find_encoded(g, plan, tensor);
            tensor->feedback &= !output->encoded[step].model;
            g->items[i]->summary.n_encoded += !output->encoded[step].model;
        }
    }
    return GK_OK;
}

/* ---- Encoding ---- */

static gk_status plan_group(const gk_release *r, const group *g, gk_plan **plan, gk_error *err)
{
    const gk_item *first = g->items[0];
    char mixes[GK_MOST_ITEMS * sizeof first->label], *end = mixes;
    for (size_t i = 0; i < g->count; i++)
        end = stpcpy(stpcpy(end, i ? "," : ""), g->items[i]->label);
    char name[sizeof first->file];
    snprintf(name, sizeof name, "%s-%s.gguf", r->name, first->mix ? "{type}" : first->label);
    const gk_path_text output = gk_staged_path(r, first, name);
    const gk_path_text imatrix = gk_release_path(r, r->items[GK_ITEM_IMATRIX].file);
    const gk_path_text calibration = gk_release_path(r, r->items[GK_ITEM_CALIBRATION].file);

    gk_plan_options options = gk_release_plan_options(r);
    options.type = first->mix ? mixes : NULL;
    options.target_bytes = first->target_bytes;
    options.target_bits_per_weight = first->target_bits;
    options.max_shard_bytes = g->is_split ? r->options.max_shard_bytes : 0;
    options.imatrix = first->takes_imatrix ? imatrix.text : NULL;
    options.calibration = r->calibration_file ? r->calibration_file : r->options.calibration ? calibration.text : NULL;
    GK_TRY(gk_make_parents(output.text, err));
    const gk_status status = gk_plan_create(r->base, output.text, &options, plan, err);
    return first->mix ? status : gk_fail_in(err, status, "%s", first->label);
}

static double seconds_of(const group *g)
{
    double seconds = 0;
    for (size_t i = 0; i < g->count; i++)
        seconds += g->items[i]->seconds;
    return seconds;
}

static gk_status install(gk_release *r, const group *g, gk_error *err)
{
    GK_TRY(gk_release_begin(r, "Checking", CHECKING_SHARE * seconds_of(g), err));
    for (size_t i = 0; i < g->count; i++)
        GK_TRY(gk_release_check_staged(r, g->items[i], err));
    return gk_items_install(r, g->items, g->count, err);
}

/* Only a plan gives exact sizes. If one proves too large for a single file, this marks it and makes nothing. */
static gk_status encode(gk_release *r, group *g, gk_plan **plan, gk_error *err)
{
    GK_TRY(gk_release_begin(r, "Planning", 0, err));
    GK_TRY(plan_group(r, g, plan, err));
    bool is_grouped_rightly = true;
    for (size_t i = 0; i < g->count; i++) {
        const gk_planned_output *output = gk_plan_output(*plan, i);
        const bool is_too_large = !g->is_split && output->bytes > r->options.max_shard_bytes;
        g->items[i]->must_be_split |= is_too_large;
        is_grouped_rightly &= !is_too_large;
    }
    if (!is_grouped_rightly)
        return GK_OK;
    GK_TRY(open_donors(r, g, err));
    GK_TRY(reuse_tensors(g, *plan, err));
    GK_TRY(gk_release_begin(r, "Encoding", (1 - CHECKING_SHARE) * seconds_of(g), err));
    GK_TRY(gk_release_run_plan(r, *plan, err));
    return install(r, g, err);
}

static gk_status make_next_group(gk_release *r, gk_item *first, gk_error *err)
{
    group g = {.items = {first}, .count = 1, .is_split = first->must_be_split};
    GK_EACH_MODEL (r, item)
        if (item != first && gk_is_missing(item) && first->mix && item->mix && item->key == first->key &&
            item->must_be_split == g.is_split)
            g.items[g.count++] = item;
    gk_plan *plan = NULL;
    const gk_status status = encode(r, &g, &plan, err);
    gk_plan_free(plan);
    for (size_t i = 0; i < g.n_donors; i++)
        gk_model_close(g.donors[i]);
    return status;
}

gk_status gk_release_make_models(gk_release *r, gk_error *err)
{
    group staged = {0};
    GK_EACH_MODEL (r, item) {
        gk_path_text path = {""};
        GK_TRY(gk_is_missing(item) ? gk_item_find_staged(r, item, &path, err) : GK_OK);
        if (*path.text)
            staged.items[staged.count++] = item;
        /* Planning a target is slow, so it is not tried whole if it is sure to be split. */
        item->must_be_split = !item->mix && item->expected_bytes / 100 * 98 > r->options.max_shard_bytes;
    }
    GK_TRY(staged.count ? install(r, &staged, err) : GK_OK);
    GK_EACH_MODEL (r, item)
        while (gk_is_missing(item))
            GK_TRY(make_next_group(r, item, err));
    return GK_OK;
}
