/* Measures the models of a release against the source, whose predictions are kept for later runs. */
#include "quant/measure/evaluate.h"
#include "quant/release/release.h"

#include <inttypes.h>

typedef struct job {
    gk_release *release;
    gk_item *items[GK_MOST_ITEMS];
    gk_model *models[GK_MOST_ITEMS];
    gk_evaluation *results[GK_MOST_ITEMS];
    size_t count;
} job;

static gk_status save_result(void *context, size_t index, gk_error *err)
{
    const job *j = context;
    j->items[index]->entry.measured = gk_measurement_key(j->release, j->items[index]);
    return gk_item_save(j->release, j->items[index], err);
}

/* A file of predictions is locked while it is read, so each part has its own. */
static gk_status evaluate(job *j, gk_error *err)
{
    gk_release *r = j->release;
    char part[16];
    snprintf(part, sizeof part, "-%" PRIu32, r->options.n_parts ? r->options.part : 1);
    const gk_path_text path = gk_work_path(r, "predictions", part);
    const gk_kept_predictions kept = {path.text, gk_measurement_key(r, NULL), save_result, j};
    gk_measure_options options = r->measuring;
    options.memory = 0;
    GK_TRY(gk_release_begin(r, "Measuring", r->measuring_seconds * (double)(j->count ? j->count : 1), err));
    return gk_evaluate_keeping(r->runner, r->base, (const gk_model *const *)j->models, j->count, r->options.evaluation,
                               &options, j->results, &kept, err);
}

gk_status gk_release_predict(gk_release *r, gk_error *err)
{
    return gk_count_unmeasured(r) ? evaluate(&(job){.release = r}, err) : GK_OK;
}

/* A model that was written again with the same weights keeps its figures. */
static gk_status add_unless_measured(job *j, gk_item *item, gk_error *err)
{
    gk_release *r = j->release;
    gk_model **model = &j->models[j->count];
    GK_TRY(gk_model_open_with(gk_item_path(r, item).text, r->checkpoint.transport, model, err));
    GK_TRY(gk_digest_weights(*model, r->options.threads, &item->entry.weights, err));
    item->entry.weights += gk_digest_computing_keys(*model);
    if (gk_is_measured(r, item)) {
        gk_model_close(*model);
        *model = NULL;
        return gk_item_save(r, item, err);
    }
    item->entry.measured = 0;
    item->entry.evaluation.size = sizeof item->entry.evaluation;
    j->results[j->count] = &item->entry.evaluation;
    j->items[j->count++] = item;
    return GK_OK;
}

gk_status gk_release_measure(gk_release *r, gk_error *err)
{
    job j = {.release = r};
    gk_status status = GK_OK;
    GK_EACH_MODEL (r, item)
        if (status == GK_OK && r->options.evaluation && !item->is_foreign && !gk_is_measured(r, item))
            status = add_unless_measured(&j, item, err);
    if (status == GK_OK && j.count > 0)
        status = evaluate(&j, err);
    for (size_t i = 0; i <= j.count; i++)
        gk_model_close(j.models[i]);
    return status;
}
