/* Works out what a release lacks, and tells the caller how far it is. */
#include "quant/release/release.h"

#include <math.h>

/* ---- What is missing ---- */

static bool has_entry_for_key(const gk_item *item)
{
    return item->entry.key == item->key;
}

/* What depends on a file stays current without it, so a user may delete a large calibration once it has served. */
static uint64_t content_of(const gk_item *item)
{
    return has_entry_for_key(item) && item->entry.n_files ? gk_digest_text(item->entry.files->sha256.text, 0) : 0;
}

static uint64_t weights_of_source(const gk_release *r)
{
    return has_entry_for_key(&r->items[GK_ITEM_SOURCE]) ? r->items[GK_ITEM_SOURCE].entry.weights : 0;
}

void gk_release_set_keys(gk_release *r)
{
    gk_item *calibration = &r->items[GK_ITEM_CALIBRATION], *imatrix = &r->items[GK_ITEM_IMATRIX];
    calibration->key = GK_DIGEST_OF(weights_of_source(r), r->calibration_digest);
    const uint64_t calibrated = r->calibration_file ? r->calibration_digest : content_of(calibration);
    imatrix->key = gk_digest_text(imatrix->file, r->options.imatrix ? r->imatrix_digest : calibrated);
    GK_EACH_MODEL (r, item) {
        item->origin =
            GK_DIGEST_OF(weights_of_source(r), r->effort, gk_digest_text(GGUFKIT_VERSION, 0),
                         item->takes_imatrix ? content_of(imatrix) : 0, r->options.calibration ? calibrated : 0);
        item->key = gk_digest_text(r->name, GK_DIGEST_OF(item->origin, r->request_digest, item->takes_imatrix));
    }
}

/* With no item, this is the key of the source's predictions. */
uint64_t gk_measurement_key(const gk_release *r, const gk_item *item)
{
    return GK_DIGEST_OF(weights_of_source(r), r->evaluation_digest, item ? item->entry.weights : 0);
}

bool gk_is_measured(const gk_release *r, const gk_item *item)
{
    return r->options.evaluation && gk_is_current(item) && item->entry.measured == gk_measurement_key(r, item);
}

size_t gk_count_unmeasured(gk_release *r)
{
    size_t count = 0;
    GK_EACH_MODEL (r, item)
        count += r->options.evaluation && !item->is_foreign && !gk_is_measured(r, item);
    return count;
}

static bool lacks_models(gk_release *r)
{
    bool any = false;
    GK_EACH_MODEL (r, item)
        any |= gk_is_missing(item);
    return any;
}

bool gk_needs_calibration(gk_release *r)
{
    return gk_is_missing(&r->items[GK_ITEM_CALIBRATION]) &&
           ((!r->options.imatrix && gk_is_missing(&r->items[GK_ITEM_IMATRIX])) ||
            (r->options.calibration && lacks_models(r)));
}

bool gk_needs_base(gk_release *r)
{
    return !weights_of_source(r) || gk_needs_calibration(r) || lacks_models(r) || gk_count_unmeasured(r) > 0;
}

double gk_release_cost(gk_release *r, uint64_t *disk_bytes)
{
    const size_t n_unmeasured = gk_count_unmeasured(r);
    double seconds = (double)n_unmeasured * r->measuring_seconds;
    *disk_bytes = n_unmeasured ? r->prediction_bytes : 0;
    for (size_t i = 0; i < r->n_items; i++) {
        const gk_item *item = &r->items[i];
        const bool is_needed = i == GK_ITEM_SOURCE        ? gk_needs_base(r)
                               : i == GK_ITEM_CALIBRATION ? gk_needs_calibration(r)
                                                          : true;
        seconds += is_needed && gk_is_missing(item) ? item->seconds : 0;
        *disk_bytes += is_needed && gk_is_missing(item) ? item->expected_bytes : 0;
    }
    return seconds;
}

/* ---- What the caller is told ---- */

/* A stage gets its share of what is left, so the fraction never falls, and work that proves needless is left out. */
gk_status gk_release_begin(gk_release *r, const char *stage, double seconds, gk_error *err)
{
    uint64_t unused;
    r->stage = stage;
    r->stage_start = r->stage_end;
    if (seconds > 0)
        r->stage_end += (1 - r->stage_start) * seconds / fmax(gk_release_cost(r, &unused), seconds);
    return gk_release_progress(r, 0, 1) ? GK_OK : gk_fail(err, GK_ERR_CANCELLED, "stopped on request");
}

bool gk_release_progress(void *context, uint64_t done, uint64_t total)
{
    gk_release *r = context;
    const double share = total ? (double)done / (double)total : 0;
    r->fraction = fmax(r->fraction, r->stage_start + share * (r->stage_end - r->stage_start));
    r->is_stopped |= r->options.progress && !r->options.progress(r->options.context, r->stage, r->fraction);
    return !r->is_stopped;
}

void gk_release_warn(gk_release *r, const char *format, ...)
{
    gk_error warning;
    va_list args;
    va_start(args, format);
    gk_vfail(&warning, GK_OK, format, args);
    va_end(args);
    for (size_t i = 0; i < r->warnings.count; i++)
        if (strcmp(r->warnings.items[i], warning.message) == 0)
            return;
    gk_string_list_take(&r->warnings, strdup(warning.message), NULL); /* without memory it may only be repeated */
    if (r->options.warn)
        r->options.warn(r->options.context, warning.message);
}

void gk_release_update_summary(gk_release *r)
{
    GK_EACH_MODEL (r, item) {
        gk_released_model *model = &item->summary;
        model->type = item->label;
        model->is_done = gk_is_current(item);
        model->is_reused = model->is_done && !item->is_changed;
        model->file = model->is_done ? item->entry.files->name : item->file;
        model->n_files = model->is_done ? item->entry.n_files : 1;
        model->bytes = model->is_done ? 0 : item->expected_bytes;
        for (size_t i = 0; model->is_done && i < model->n_files; i++)
            model->bytes += item->entry.files[i].bytes;
        model->evaluation = gk_is_measured(r, item) ? &item->entry.evaluation : NULL;
    }
    r->summary.imatrix = *r->items[GK_ITEM_IMATRIX].file ? r->items[GK_ITEM_IMATRIX].file : NULL;
    r->summary.projector = r->projector ? r->items[GK_ITEM_PROJECTOR].file : NULL;
}

const gk_release_summary *gk_release_summarize(const gk_release *release)
{
    return &release->summary;
}

const gk_released_model *gk_release_model(const gk_release *release, size_t index)
{
    return index < release->n_items - GK_FIRST_MODEL ? &release->items[GK_FIRST_MODEL + index].summary : NULL;
}
