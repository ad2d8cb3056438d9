/* Takes the deferred tensors from the input to the outputs, one covariance at a time. */
#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "libgguf/io/files.h"
#include "quant/feedback/feedback.h"
#include "quant/feedback/panel.h"
#include "quant/importance/blas.h"
#include "quant/kernels/decode.h"
#include "quant/run/tiles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORK_PER_WEIGHT = 16, /* about how much slower feedback is than plain rounding */
    PANELS_PER_TICK = 8,  /* for each thread */
};

/* What has been written. It is the handover's note, so changing it needs a new version of that. */
typedef struct progress {
    uint64_t digest; /* of the outputs' bytes, in the stages that were kept */
    struct {
        uint32_t count, first_expert;
    } matrices[][GK_FACTOR_STATES]; /* for each step, those whose factors are in each state */
} progress;

typedef struct run {
    gk_plan *plan;
    gk_state *state;
    const gk_backend *backend;
    const gk_blas *blas;
    size_t threads;
    gk_feedback_tick *tick;
    void *context;
    uint64_t work_done;
    gk_handover handover;
    progress *progress;
    size_t n_digested; /* stages */

    /* The current matrix. */
    gk_factor factor;
    size_t step;
    uint64_t expert, first_row, end_row;
} run;

static bool is_deferred(const gk_plan *plan, size_t step)
{
    bool any = false;
    for (size_t i = 0; i < plan->n_outputs; i++)
        any |= gk_is_deferred(&plan->steps[step], &plan->outputs[i].tensors[step]);
    return any;
}

static uint64_t work_before(const gk_plan *plan, size_t stage)
{
    uint64_t work = 0;
    for (size_t step = 0; step < plan->n_steps; step++) {
        if (plan->steps[step].stage < stage && is_deferred(plan, step))
            work += WORK_PER_WEIGHT * plan->steps[step].source->n_weights;
    }
    for (size_t i = 0; plan->gatherer && i < stage; i++)
        work += gk_gatherer_work(plan->gatherer, i);
    return work;
}

/* No stage after the last with a deferred tensor is run. */
static size_t count_stages(const gk_plan *plan)
{
    size_t count = 0;
    for (size_t step = 0; step < plan->n_steps; step++)
        count = is_deferred(plan, step) ? gk_max(count, plan->steps[step].stage + 1) : count;
    return count;
}

uint64_t gk_feedback_work(const gk_plan *plan)
{
    return work_before(plan, count_stages(plan));
}

/* ---- One panel ---- */

/* Encodes a panel as it would be with no feedback. `importance` has room for a row. */
static gk_status encode_plainly(const run *r, const gk_panel *panel, const gk_planned_tensor *tensor, float *importance,
                                void *target, gk_error *err)
{
    const gk_step *step = &r->plan->steps[r->step];
    const size_t n = r->factor.n;
    bool weighted = false;
    if (tensor->weighted)
        GK_TRY(gk_read_importance(r->plan, step, r->expert, n, importance, &weighted, err));
    const gk_tile tile = {.source_type = GK_TYPE_F32,
                          .target_type = tensor->type,
                          .source = panel->weights,
                          .target = target,
                          .n_rows = panel->n_rows,
                          .row_length = n,
                          .importance = weighted ? importance : NULL,
                          .effort = panel->effort};
    float peak;
    return r->backend->encode(r->backend, &tile, &peak, err);
}

/* `memory` is room for the panel's floats twice, and one more row. */
static gk_status write_panel(const run *r, const gk_tile_range *range, float *memory, gk_error *err)
{
    const gk_plan *plan = r->plan;
    const size_t n_weights = range->n_rows * range->n_columns;
    GK_TRY(gk_decode_weights(plan->model, plan->steps[r->step].source, range->row * range->n_columns, n_weights, memory,
                             err));
    const gk_panel panel = {r->backend, plan->effort, &r->factor, memory, range->n_rows};
    float *target = memory + n_weights;
    for (size_t output = 0; output < plan->n_outputs; output++) {
        const gk_planned_tensor *tensor = &plan->outputs[output].tensors[r->step];
        if (!gk_is_deferred(&plan->steps[r->step], tensor) || !gk_is_first_of_its_type(plan, output, r->step))
            continue;
        GK_TRY(tensor->feedback && r->factor.state == GK_FACTOR_USABLE
                   ? gk_panel_encode(&panel, tensor->type, target, err)
                   : encode_plainly(r, &panel, tensor, target + n_weights, target, err));
        GK_TRY(gk_tile_deliver(&r->state->partials, range, tensor->type, target, err));
    }
    return GK_OK;
}

static gk_status take_panel(void *context, uint64_t index, size_t thread, gk_error *err)
{
    const run *r = context;
    (void)thread;
    const uint64_t row = r->first_row + index * GK_PANEL_ROWS;
    const gk_tile_range range = {
        .step = r->step, .row = row, .n_rows = gk_min(GK_PANEL_ROWS, r->end_row - row), .n_columns = r->factor.n};
    float *memory = malloc((2 * range.n_rows + 1) * range.n_columns * sizeof *memory);
    const gk_status status = memory ? write_panel(r, &range, memory, err) : gk_fail_memory(err);
    free(memory);
    return status;
}

/* ---- One covariance ---- */

static gk_status write_matrix(run *r, gk_error *err)
{
    const gk_tensor *source = r->plan->steps[r->step].source;
    if (r->progress->matrices[r->step][r->factor.state].count++ == 0)
        r->progress->matrices[r->step][r->factor.state].first_expert = (uint32_t)r->expert;

    const uint64_t end = (r->expert + 1) * source->shape[1];
    for (r->first_row = end - source->shape[1]; r->first_row < end; r->first_row = r->end_row) {
        r->end_row = gk_min(end, r->first_row + r->threads * PANELS_PER_TICK * GK_PANEL_ROWS);
        const uint64_t n_rows = r->end_row - r->first_row;
        GK_TRY(gk_run_tasks((n_rows + GK_PANEL_ROWS - 1) / GK_PANEL_ROWS, r->threads, take_panel, r, err));
        r->work_done += WORK_PER_WEIGHT * n_rows * source->shape[0];
        GK_TRY(r->tick(r->context, r->work_done, err));
    }
    return GK_OK;
}

static bool is_fed_by(const gk_plan *plan, size_t step, const gk_tensor *covariance)
{
    return plan->steps[step].covariance == covariance && is_deferred(plan, step);
}

/* Writes step `first` and every later tensor that shares its covariance. */
static gk_status write_sharers(run *r, size_t first, gk_error *err)
{
    gk_plan *plan = r->plan;
    const gk_tensor *covariance = plan->steps[first].covariance;
    for (r->expert = 0; r->expert < plan->steps[first].source->shape[2]; r->expert++) {
        r->blas->openblas_set_num_threads((int)r->threads);
        gk_status status = gk_factor_make(&r->factor, plan, first, r->expert, err);
        r->blas->openblas_set_num_threads(1);
        for (r->step = first; r->step < plan->n_steps && status == GK_OK; r->step++) {
            if (is_fed_by(plan, r->step, covariance))
                status = write_matrix(r, err);
        }
        gk_factor_free(&r->factor);
        GK_TRY(status);
    }
    return GK_OK;
}

static gk_status write_stage(void *context, size_t stage, gk_error *err)
{
    run *r = context;
    const gk_plan *plan = r->plan;
    if (plan->gatherer)
        r->work_done = plan->gatherer->session.done;
    for (size_t step = 0; step < plan->n_steps; step++) {
        if (plan->steps[step].stage != stage || !is_deferred(plan, step))
            continue;
        size_t first = 0;
        while (!is_fed_by(plan, first, plan->steps[step].covariance))
            first++;
        GK_TRY(first == step ? write_sharers(r, step, err) : GK_OK);
    }
    return GK_OK;
}

/* ---- From one stage to the next ---- */

static gk_status digest_step(const run *r, const gk_source *files, size_t step, gk_error *err)
{
    for (const gk_output *output = r->plan->outputs; output < r->plan->outputs + r->plan->n_outputs; output++) {
        const gk_planned_tensor *tensor = &output->tensors[step];
        const gk_source *file = &files[output->first_file + tensor->file];
        GK_TRY(gk_fail_in(
            err, gk_digest_range(file, tensor->offset, tensor->offset + tensor->bytes, &r->progress->digest, err), "%s",
            file->path));
    }
    return GK_OK;
}

static gk_status digest_stages(run *r, size_t end, gk_error *err)
{
    gk_source *files;
    GK_TRY(gk_partial_files_open_to_read(&r->state->partials, &files, err));
    gk_status status = GK_OK;
    for (; r->n_digested < end; r->n_digested++) {
        for (size_t step = 0; step < r->plan->n_steps && status == GK_OK; step++) {
            if (r->plan->steps[step].stage == r->n_digested && is_deferred(r->plan, step))
                status = digest_step(r, files, step, err);
        }
    }
    gk_partial_files_close_read(&r->state->partials, files);
    return status;
}

/* The journal's tag names the job, so no files of another one are taken. */
static gk_status resume(run *r, size_t n_stages, gk_error *err)
{
    const char *path = r->plan->paths[0];
    bool unused;
    GK_TRY(gk_handover_resume(&r->handover, path, r->state->record.tag, &unused, err));
    const uint64_t noted = r->progress->digest;
    r->progress->digest = 0;
    GK_TRY(digest_stages(r, gk_min(r->handover.stage, n_stages), err));
    if (r->progress->digest == noted)
        return GK_OK;
    gk_handover_close(&r->handover);
    gk_handover_remove(path);
    memset(r->progress, 0, r->handover.note_bytes);
    r->n_digested = 0;
    return gk_warn(&r->plan->warnings, err,
                   "%s: the layers that an earlier run rounded are damaged, so all are done again", path);
}

static bool while_gathering(void *context, uint64_t done, uint64_t total)
{
    const run *r = context;
    (void)total;
    return r->tick(r->context, done, NULL) == GK_OK;
}

static gk_status run_stage(run *r, gk_error *err)
{
    gk_state *state = r->state;
    GK_TRY(gk_state_save(state, err));
    const bool keeps = state->keeping == GK_KEEPING;
    r->work_done = work_before(r->plan, r->handover.stage);
    if (r->plan->gatherer)
        r->plan->gatherer->session.done = r->work_done;
    GK_TRY(r->tick(r->context, r->work_done, err));
    GK_TRY(gk_handover_begin(&r->handover, keeps ? r->plan->paths[0] : NULL, err));
    GK_TRY(gk_with_stage(r->plan, &r->handover, write_stage, r, err));
    if (keeps) {
        GK_TRY(gk_partial_files_sync(&state->partials, err));
        GK_TRY(digest_stages(r, r->handover.stage + 1, err));
    }
    return gk_handover_end(&r->handover, keeps, state->record.tag, err);
}

/* ---- The whole ---- */

static gk_status warn_of(const run *r, int state, const char *reason, gk_error *err)
{
    gk_plan *plan = r->plan;
    size_t count = 0, first = 0;
    for (size_t step = plan->n_steps; step-- > 0;) {
        count += r->progress->matrices[step][state].count;
        first = r->progress->matrices[step][state].count ? step : first;
    }
    if (count == 0)
        return GK_OK;
    const gk_tensor *tensor = plan->steps[first].source;
    char expert[48] = "";
    if (tensor->shape[2] > 1)
        snprintf(expert, sizeof expert, "expert %" PRIu32 " of ", r->progress->matrices[first][state].first_expert);
    return gk_warn(&plan->warnings, err, "%s: matrices that get no error feedback, since %s: %zu, starting with %s'%s'",
                   gk_model_shard_path(plan->model, 0), reason, count, expert, tensor->name);
}

static gk_status run_stages(run *r, size_t n_stages, gk_error *err)
{
    gk_plan *plan = r->plan;
    GK_TRY(gk_blas_load(&r->blas, err));
    GK_TRY(r->state->keeping == GK_KEEPING ? resume(r, n_stages, err) : GK_OK);
    for (size_t step = 0; step < plan->n_steps; step++) { /* the first pass counted these, but only read them */
        if (plan->steps[step].stage >= r->handover.stage && is_deferred(plan, step))
            plan->resumed_weights -= gk_min(plan->resumed_weights, plan->steps[step].source->n_weights);
    }
    while (r->handover.stage < n_stages)
        GK_TRY(run_stage(r, err));
    for (size_t step = 0; step < plan->n_steps; step++) { /* a tensor is marked only if some expert got feedback */
        for (size_t i = 0; i < plan->n_outputs; i++)
            plan->outputs[i].tensors[step].feedback &= r->progress->matrices[step][GK_FACTOR_USABLE].count > 0;
    }
    GK_TRY(warn_of(r, GK_FACTOR_UNREACHED, "calibration never reached them", err));
    GK_TRY(warn_of(r, GK_FACTOR_FEW_INPUTS, "they had fewer tokens than a quarter of their row's length", err));
    return warn_of(r, GK_FACTOR_SINGULAR, "their covariance is singular (a more varied text would help)", err);
}

gk_status gk_feedback_run(gk_state *state, const gk_backend *backend, size_t threads, gk_feedback_tick *tick,
                          void *context, gk_error *err)
{
    gk_plan *plan = state->plan;
    const size_t n_stages = count_stages(plan);
    if (n_stages == 0 || state->record.publishing) /* an earlier run did it all */
        return GK_OK;
    run r = {.plan = plan,
             .state = state,
             .backend = backend,
             .threads = gk_feedback_threads(threads),
             .tick = tick,
             .context = context};
    const size_t note_bytes = sizeof *r.progress + plan->n_steps * sizeof *r.progress->matrices;
    char *folder = gk_path_folder(plan->paths[0]);
    r.progress = calloc(1, note_bytes);
    r.handover = (gk_handover){.folder = folder, .note = r.progress, .note_bytes = note_bytes};
    gk_session *session = plan->gatherer ? &plan->gatherer->session : &(gk_session){0};
    session->options.progress = while_gathering;
    session->options.context = &r;
    session->failure.status = GK_OK;
    const gk_status status = folder && r.progress ? run_stages(&r, n_stages, err) : gk_fail_memory(err);
    session->options.progress = NULL;
    if (status == GK_ERR_CANCELLED) /* the gatherer's own message names no file */
        gk_fail(err, status, "%s: cancelled, and not written", plan->paths[0]);
    gk_handover_close(&r.handover);
    free(r.progress);
    free(folder);
    return status;
}
