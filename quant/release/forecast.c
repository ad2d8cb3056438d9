/* Estimates the disk and the time that a release takes. */
#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "libgguf/io/files.h"
#include "quant/importance/covariance.h"
#include "quant/measure/runnable.h"
#include "quant/quantize/stages.h"
#include "quant/release/release.h"
#include "quant/run/trial.h"

#include <sys/statvfs.h>

/* Round figures from two Zen 3 cores and a native llama.cpp. */
#define DISK_SPEED 400e6     /* bytes a second that are written, checked and hashed */
#define DOWNLOAD_SPEED 100e6 /* a guess */
#define RUNNING_SPEED 15e9   /* weights that one core multiplies with a token in a second */
#define FEEDBACK_SPEED 8e6   /* weights that one core rounds with feedback in a second */
#define WRITING_COST 3       /* of a text that the model writes, against one that it reads */
#define COVARIANCE_COST 2.2

#define LEAST_BITS 1.5 /* a little under IQ1_S's */

static double count_cores(const gk_release *r)
{
    return (double)gk_min(r->options.threads, gk_thread_count(0));
}

/* Recipes count by their effect, so one that is moved or reworded changes nothing. */
static gk_status digest_request(gk_release *r, gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    gk_type *types = calloc(plan->n_steps + 1, sizeof *types);
    const gk_status status = types ? gk_find_overrides(plan, options, types, err) : gk_fail_memory(err);
    uint64_t digest = GK_DIGEST_OF(gk_digest_keys(r->source), r->options.max_shard_bytes, plan->estimates_importance);
    for (size_t i = 0; types && i < plan->n_steps; i++)
        digest = GK_DIGEST_OF(digest, types[i]);
    for (const char *const *text = options->key_overrides; text && *text; text++)
        digest = gk_digest_text(*text, digest);
    free(types);
    r->request_digest = digest;
    r->effort = plan->effort;
    return status;
}

static gk_status estimate_each(gk_release *r, const gk_plan *plan, gk_error *err)
{
    const gk_release_options *o = &r->options;
    gk_speed_trial trial;
    GK_TRY(gk_trial_on_cpu(plan, gk_backend_on_cpu(o->backend), o->threads, &trial, err));
    double core_seconds = 0, n_weights = 0;
    for (gk_type type = 0; type < GK_TYPE_ID_LIMIT; type++)
        core_seconds += trial.n_weights[type] * (trial.cpu_seconds[type] + (o->calibration ? 1 / FEEDBACK_SPEED : 0));
    uint64_t source_bytes = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        n_weights += (double)plan->steps[i].source->n_weights;
        source_bytes += plan->steps[i].source->n_bytes;
    }
    r->items[GK_ITEM_SOURCE].expected_bytes = source_bytes;

    const gk_output *output = plan->outputs;
    GK_EACH_MODEL (r, item) {
        bool uses_importance = !item->mix;
        for (size_t i = 0; item->mix && i < plan->n_steps; i++) {
            const gk_planned_tensor *tensor = &output->tensors[i];
            uses_importance |= gk_uses_importance(tensor);
            if ((o->flags & GK_RELEASE_NO_IMATRIX) && gk_uses_importance(tensor) &&
                gk_needs_importance(item->mix, tensor->name, tensor->type))
                return gk_fail(err, GK_ERR_ARGUMENT,
                               "%s needs an importance matrix (`imatrix`), since it makes tensor '%s' %s", item->label,
                               tensor->name, gk_type_name(tensor->type));
        }
        item->takes_imatrix = o->imatrix || o->calibration || (uses_importance && !(o->flags & GK_RELEASE_NO_IMATRIX));
        const double target = item->target_bytes ? (double)item->target_bytes : item->target_bits * n_weights / 8;
        if (!item->mix && 8 * target < LEAST_BITS * n_weights)
            return gk_fail(err, GK_ERR_ARGUMENT, "`types`: %s is under %g bits for each weight, which no target can be",
                           item->label, LEAST_BITS);
        item->expected_bytes = item->mix                       ? output++->summary.bytes
                               : target < (double)source_bytes ? (uint64_t)target
                                                               : source_bytes;
        item->seconds =
            core_seconds / count_cores(r) / (double)plan->n_outputs + (double)item->expected_bytes / DISK_SPEED;
    }
    return GK_OK;
}

gk_status gk_release_estimate_models(gk_release *r, gk_error *err)
{
    char mixes[GK_MOST_ITEMS * sizeof r->items->label] = "", *end = mixes;
    GK_EACH_MODEL (r, item)
        end = item->mix ? stpcpy(stpcpy(end, end > mixes ? "," : ""), item->label) : end;
    gk_plan_options options = gk_release_plan_options(r);
    options.type = *mixes ? mixes : "Q4_K_M"; /* a target takes about as long */
    gk_plan *plan;
    GK_TRY(gk_plan_create(r->source, NULL, &options, &plan, err));
    gk_status status = digest_request(r, plan, &options, err);
    if (status == GK_OK)
        status = estimate_each(r, plan, err);
    gk_plan_free(plan);
    return status;
}

/* ---- The other items ---- */

static void estimate_runs(gk_release *r)
{
    const gk_model *model = r->source;
    gk_item *calibration = &r->items[GK_ITEM_CALIBRATION], *imatrix = &r->items[GK_ITEM_IMATRIX];
    const uint64_t n_used = gk_value_uint_or(gk_model_arch_value(model, "expert_used_count"), 1);
    double n_active = 0;
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) {
        const uint64_t *shape = tensor->shape;
        const gk_role role = gk_role_of(tensor->name);
        const bool shares_input = role == GK_ROLE_ATTN_K || role == GK_ROLE_ATTN_V || role == GK_ROLE_FFN_GATE;
        if (shape[1] == 1)
            continue;
        n_active += (double)(shape[0] * shape[1] * gk_min(shape[2], n_used));
        imatrix->expected_bytes += shape[0] * shape[2] * sizeof(float);
        if (r->options.calibration && !shares_input)
            calibration->expected_bytes += gk_triangle(shape[0]) * shape[2] * sizeof(float);
    }
    calibration->expected_bytes += imatrix->expected_bytes;
    const double per_token = n_active / RUNNING_SPEED / count_cores(r);
    const bool writes = r->calibration_text && strcmp(r->calibration_text, GK_AUTO_TEXT) == 0;
    calibration->seconds = per_token * (double)r->calibration_tokens *
                           ((r->options.calibration ? COVARIANCE_COST : 1) + (writes ? WRITING_COST : 0));
    r->measuring_seconds = per_token * (double)r->evaluation_tokens;

    /* Half of the tokens are scored, and each keeps 8 bytes for about a tenth of the vocabulary. */
    gk_array vocabulary = {0};
    gk_value_array(gk_model_find_value(model, GK_KEY_TOKENS), &vocabulary);
    r->prediction_bytes = r->evaluation_tokens / 2 * 8 * vocabulary.count / 10;
}

static double seconds_to_read(const gk_model *model, uint64_t n_bytes)
{
    return (double)n_bytes / (model->shards[0].source.local_path ? DISK_SPEED : DOWNLOAD_SPEED);
}

static uint64_t free_bytes(const gk_release *r)
{
    gk_path_text path = gk_release_path(r, ".");
    struct statvfs disk;
    for (char *slash; statvfs(path.text, &disk) != 0; *slash = '\0')
        if (!(slash = strrchr(path.text, '/')) || slash == path.text)
            return statvfs(slash ? "/" : ".", &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : 0;
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

void gk_release_forecast(gk_release *r)
{
    gk_item *source = &r->items[GK_ITEM_SOURCE], *projector = &r->items[GK_ITEM_PROJECTOR];
    const char *unused;
    if (gk_runnable_path(r->source, &unused, NULL) == GK_OK)
        *source->file = '\0';
    source->seconds = seconds_to_read(r->source, source->expected_bytes);
    for (size_t i = 0; r->projector && i < gk_model_tensor_count(r->projector); i++)
        projector->expected_bytes += gk_model_tensor(r->projector, i)->n_bytes;
    projector->seconds = r->projector ? seconds_to_read(r->projector, projector->expected_bytes) : 0;
    estimate_runs(r);

    gk_release_summary *s = &r->summary;
    s->seconds = gk_release_cost(r, &s->disk_bytes) + (gk_count_unmeasured(r) ? r->measuring_seconds : 0);
    s->free_bytes = free_bytes(r);
}
