/* Runs a plan that quantizes, from opening its files to naming them. */
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "quant/feedback/feedback.h"
#include "quant/kernels/formats.h"
#include "quant/parts/parts.h"
#include "quant/quantize/stages.h"
#include "quant/run/resume.h"
#include "quant/run/tiles.h"
#include "quant/run/trial.h"
#include "quant/run/workers.h"

#include <stdlib.h>
#include <string.h>

typedef struct run {
    gk_plan *plan;
    gk_run_options options;
    gk_state state;
    uint64_t weights_total;
    bool names_gpu; /* the caller chose it */
} run;

static gk_status report(const run *r, uint64_t weights_done, gk_error *err)
{
    if (!r->options.progress || r->options.progress(r->options.context, weights_done, r->weights_total))
        return GK_OK;
    return gk_fail(err, GK_ERR_CANCELLED, "%s: cancelled, and not written", r->plan->paths[0]);
}

static gk_status while_rereading(void *context, uint64_t n_weights, gk_error *err)
{
    const run *r = context;
    (void)n_weights;
    return report(r, r->state.done.n_weights, err);
}

static gk_status while_encoding(void *context, uint64_t n_weights, gk_error *err)
{
    run *r = context;
    GK_TRY(gk_state_tick(&r->state, err));
    return n_weights < r->weights_total ? report(r, n_weights, err) : GK_OK;
}

/* Digests the tiles that an earlier run finished. */
static gk_status reread(const run *r, gk_work work, gk_tile_task task, gk_position *digests, gk_error *err)
{
    *digests = (gk_position){0};
    work.task = task;
    work.end_tile = r->state.done.n_tiles;
    work.done = digests;
    work.tick = while_rereading;
    return gk_work_run(&work, err);
}

/* Reads the finished part again if the input's files look changed. That costs far less than encoding it again. */
static gk_status check_input(run *r, gk_work work, gk_error *err)
{
    gk_position now = r->state.done;
    if (r->state.input_is_touched)
        GK_TRY(reread(r, work, GK_TASK_DIGEST_INPUT, &now, err));
    return gk_state_confirm_input(&r->state, now.digest, err);
}

/* The files of an earlier run may have been damaged since, as by a copy to another disk that did not finish. */
static gk_status check_outputs(run *r, gk_work work, gk_error *err)
{
    if (r->state.done.n_tiles == 0)
        return GK_OK;
    gk_position now;
    gk_source *files;
    GK_TRY(gk_partial_files_open_to_read(&r->state.partials, &files, err));
    work.files = files;
    const gk_status status = reread(r, work, GK_TASK_DIGEST_OUTPUTS, &now, err);
    gk_partial_files_close_read(&r->state.partials, files);
    GK_TRY(status);
    GK_TRY(gk_state_confirm_outputs(&r->state, now.output_digest, err));
    return r->state.done.n_tiles > 0 ? GK_OK : report(r, 0, err);
}

static gk_status warn_of_weights(gk_plan *plan, size_t step, float peak, gk_error *err)
{
    const gk_tensor *source = plan->steps[step].source;
    const char *path = gk_model_shard_path(plan->model, source->shard);
    const bool is_weight = source->n_weights > 0 && gk_is_weight(source->name);
    if (is_weight && peak == 0 && gk_format_of(source->type) && !(plan->flags & GK_PLAN_NO_CHECK))
        return gk_warn(&plan->warnings, err,
                       "%s: tensor '%s': all its weights are zero: unless the model was made so, it is damaged", path,
                       source->name);
    if (is_weight && plan->steps[step].has_zero_rows)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: tensor '%s': " GK_ZERO_ROWS_MESSAGE, path, source->name));
    for (size_t i = 0; i < plan->n_outputs; i++) {
        const gk_type type = plan->outputs[i].tensors[step].type;
        if (type == source->type || !gk_is_first_of_its_type(plan, i, step))
            continue;
        const gk_format *format = gk_format_of(type);
        if (peak > format->info.limit)
            GK_TRY(gk_warn(&plan->warnings, err,
                           "%s: tensor '%s': weights as large as %g saturate %s, whose limit is %g", path, source->name,
                           (double)peak, gk_type_name(type), (double)format->info.limit));
        else if (peak > 0 && peak < format->info.floor)
            GK_TRY(gk_warn(&plan->warnings, err,
                           "%s: tensor '%s': its largest weight is %g, and under %g %s holds little but zeros", path,
                           source->name, (double)peak, (double)format->info.floor, gk_type_name(type)));
    }
    return GK_OK;
}

/* Has the backend load and test its kernels before any file is made. */
static gk_status prepare_backend(const gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err)
{
    if (backend->may_differ && (plan->n_parts || (plan->flags & GK_PLAN_RESUME)))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s needs the CPU's very bytes, which %s does not promise",
                       plan->n_parts ? "`part`" : "`resume`", backend->name);
    for (size_t i = 0; backend->prepare && i < plan->n_outputs * plan->n_steps; i++) {
        const gk_planned_tensor *tensor = &plan->outputs[i / plan->n_steps].tensors[i % plan->n_steps];
        if (tensor->type != tensor->source->type)
            GK_TRY(backend->prepare(backend, tensor->type, err));
    }
    return gk_work_try_devices(plan, backend, threads, err);
}

/* A GPU that cannot start leaves the run to the CPU, with a warning. */
static gk_status choose_automatically(gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err)
{
    gk_speed_trial trial;
    gk_error cause = {0};
    GK_TRY(gk_trial_on_cpu(plan, backend->cpu, threads, &trial, err));
    const gk_backend *gpu = trial.is_long ? backend->find_gpu(backend, &cause) : NULL;
    const bool takes_gpu = gpu && prepare_backend(plan, gpu, threads, &cause) == GK_OK &&
                           gk_trial_on_gpu(&trial, gpu, &cause) == GK_OK && trial.gpu_gains;
    plan->backend = takes_gpu ? gpu : backend->cpu;
    plan->n_cpu_workers = takes_gpu ? trial.n_spare_cores : 0;
    return cause.status == GK_OK ? GK_OK : gk_warn(&plan->warnings, err, "using the CPU, since %s", cause.message);
}

static gk_status choose_backend(gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err)
{
    if (backend->find_gpu)
        return choose_automatically(plan, backend, threads, err);
    GK_TRY(prepare_backend(plan, backend, threads, err));
    plan->backend = backend;
    plan->n_cpu_workers = 0;
    return GK_OK;
}

static gk_status while_feeding(void *context, uint64_t n_weights, gk_error *err)
{
    const run *r = context;
    const uint64_t done = r->state.done.n_weights + n_weights;
    return done < r->weights_total ? report(r, done, err) : GK_OK;
}

/* Error feedback always runs on the CPU. Refusing a GPU here would waste a calibration that may have taken hours. */
static gk_status feed_back(run *r, const gk_backend *backend, gk_error *err)
{
    if (r->names_gpu && gk_feedback_work(r->plan) > 0)
        GK_TRY(gk_warn(&r->plan->warnings, err, "error feedback runs on the CPU, so %s encodes only the other tensors",
                       backend->name));
    return gk_feedback_run(&r->state, gk_backend_on_cpu(backend), r->options.threads, while_feeding, r, err);
}

static gk_status carry_out(run *r, const gk_backend *backend, gk_error *err)
{
    gk_state *state = &r->state;
    GK_TRY(gk_state_begin(state, r->plan, !backend->may_differ, err));
    GK_TRY(report(r, state->done.n_weights, err));
    const gk_work work = {.partials = &state->partials,
                          .backend = backend,
                          .threads = r->options.threads,
                          .end_tile = UINT64_MAX,
                          .done = &state->done,
                          .peaks = state->peaks,
                          .tick = while_encoding,
                          .context = r};
    GK_TRY(check_input(r, work, err));
    GK_TRY(check_outputs(r, work, err));
    r->plan->resumed_weights = state->done.n_weights;
    GK_TRY(gk_work_run(&work, err));
    GK_TRY(feed_back(r, backend, err));
    for (size_t i = 0; i < r->plan->n_steps; i++)
        GK_TRY(warn_of_weights(r->plan, i, state->peaks[i], err));
    GK_TRY(report(r, r->weights_total, err));
    GK_TRY(gk_state_publish(state, err));
    r->plan->is_published = true;
    return GK_OK;
}

/* Only the part that publishes can warn of weights, since a tensor's largest weight may lie in any part. */
static gk_status run_part(gk_plan *plan, const gk_run_options *options, gk_error *err)
{
    float *peaks = calloc(plan->n_steps + 1, sizeof *peaks);
    gk_status status = peaks ? gk_parts_run(plan, plan->backend, options, peaks, err) : gk_fail_memory(err);
    for (size_t i = 0; peaks && status == GK_OK && plan->is_published && i < plan->n_steps; i++)
        status = warn_of_weights(plan, i, peaks[i], err);
    free(peaks);
    return status;
}

gk_status gk_quantize_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err)
{
    run r = {.plan = plan, .options = *options, .names_gpu = backend->n_devices > 0};
    for (size_t i = 0; i < plan->n_steps; i++)
        r.weights_total += plan->steps[i].source->n_weights;
    r.weights_total += gk_feedback_work(plan);

    GK_TRY(choose_backend(plan, backend, r.options.threads, err));
    plan->is_published = false;
    if (plan->n_parts)
        return run_part(plan, &r.options, err);
    if (gk_plan_may_replace(plan))
        GK_TRY(gk_parts_discard(plan, err));
    const gk_status status = carry_out(&r, plan->backend, err);
    gk_state_end(&r.state, status, err);
    return status;
}

gk_status gk_plan_work_state(gk_plan *plan, gk_work_state *state, gk_error *err)
{
    gk_work_state whole = {.size = state->size, .resumed_weights = plan->resumed_weights};
    if (plan->can_run && plan->n_parts)
        GK_TRY(gk_parts_look(plan, &whole, err));
    else if (plan->can_run && !plan->backend && (plan->flags & GK_PLAN_RESUME))
        GK_TRY(gk_state_preview(plan, &whole.resumed_weights, err));
    memcpy(state, &whole, gk_min(state->size, sizeof whole));
    return GK_OK;
}
