/* Takes the tensors that get feedback from the input to the outputs, one covariance at a time. */
#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "quant/feedback/feedback.h"
#include "quant/feedback/panel.h"
#include "quant/importance/blas.h"
#include "quant/kernels/decode.h"
#include "quant/run/tiles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WORK_PER_WEIGHT = 16, /* about how much slower feedback is than plain rounding */
    PANELS_PER_TICK = 8,  /* for each thread */
};

/* Counts the matrices whose factors are in one state. */
typedef struct matrix_count {
    size_t count;
    const gk_tensor *first;
    uint64_t first_expert;
} matrix_count;

typedef struct run {
    gk_plan *plan;
    const gk_partial_files *partials;
    const gk_backend *backend;
    const gk_blas *blas;
    size_t threads;
    gk_feedback_tick *tick;
    void *context;
    uint64_t work_done;
    matrix_count matrices[GK_FACTOR_STATES];

    /* The current matrix. */
    gk_factor factor;
    size_t step;
    uint64_t expert, first_row, end_row;
} run;

static bool gets_feedback(const gk_plan *plan, size_t step)
{
    bool any = false;
    for (size_t i = 0; i < plan->n_outputs; i++)
        any |= plan->outputs[i].tensors[step].feedback;
    return any;
}

uint64_t gk_feedback_work(const gk_plan *plan)
{
    uint64_t work = 0;
    for (size_t step = 0; step < plan->n_steps; step++)
        work += gets_feedback(plan, step) ? WORK_PER_WEIGHT * plan->steps[step].source->n_weights : 0;
    return work;
}

/* ---- One panel ---- */

/* Encodes a panel as it would be with no feedback. `importance` has room for a row. */
static gk_status encode_plainly(const run *r, const gk_panel *panel, const gk_planned_tensor *tensor, float *importance,
                                void *target, gk_error *err)
{
    const gk_step *step = &r->plan->steps[r->step];
    const size_t n = r->factor.n;
    const bool weighted = tensor->weighted && step->reached[r->expert];
    if (weighted)
        GK_TRY(gk_imatrix_read(r->plan->imatrix, step->importance, r->expert * n, n, importance, err));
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
        if (!tensor->feedback || !gk_is_first_of_its_type(plan, output, r->step))
            continue;
        GK_TRY(r->factor.state == GK_FACTOR_USABLE
                   ? gk_panel_encode(&panel, tensor->type, target, err)
                   : encode_plainly(r, &panel, tensor, target + n_weights, target, err));
        GK_TRY(gk_tile_deliver(r->partials, range, tensor->type, target, err));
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
    matrix_count *t = &r->matrices[r->factor.state];
    if (t->count++ == 0)
        *t = (matrix_count){1, source, r->expert};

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
    return plan->steps[step].covariance == covariance && gets_feedback(plan, step);
}

/* Writes step `first` and every later tensor that shares its covariance. If no expert can use feedback, those tensors
 * are no longer marked as getting it. */
static gk_status write_sharers(run *r, size_t first, gk_error *err)
{
    gk_plan *plan = r->plan;
    const gk_tensor *covariance = plan->steps[first].covariance;
    const size_t usable_before = r->matrices[GK_FACTOR_USABLE].count;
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
    for (size_t step = first; step < plan->n_steps && r->matrices[GK_FACTOR_USABLE].count == usable_before; step++) {
        for (size_t i = 0; i < plan->n_outputs && plan->steps[step].covariance == covariance; i++)
            plan->outputs[i].tensors[step].feedback = false;
    }
    return GK_OK;
}

/* ---- The whole ---- */

static gk_status warn_of(gk_plan *plan, const matrix_count *t, const char *reason, gk_error *err)
{
    if (t->count == 0)
        return GK_OK;
    char expert[48] = "";
    if (t->first->shape[2] > 1)
        snprintf(expert, sizeof expert, "expert %" PRIu64 " of ", t->first_expert);
    return gk_warn(&plan->warnings, err, "%s: matrices that get no error feedback, since %s: %zu, starting with %s'%s'",
                   gk_model_shard_path(plan->model, 0), reason, t->count, expert, t->first->name);
}

gk_status gk_feedback_run(gk_plan *plan, const gk_partial_files *partials, const gk_backend *backend, size_t threads,
                          gk_feedback_tick *tick, void *context, gk_error *err)
{
    if (!plan->calibration)
        return GK_OK;
    run r = {.plan = plan,
             .partials = partials,
             .backend = backend,
             .threads = gk_feedback_threads(threads),
             .tick = tick,
             .context = context};
    GK_TRY(gk_blas_load(&r.blas, err));
    for (size_t step = 0; step < plan->n_steps; step++) {
        size_t first = 0;
        while (first < step && !is_fed_by(plan, first, plan->steps[step].covariance))
            first++;
        if (first == step && gets_feedback(plan, step))
            GK_TRY(write_sharers(&r, step, err));
    }
    GK_TRY(warn_of(plan, &r.matrices[GK_FACTOR_UNREACHED], "calibration never reached them", err));
    GK_TRY(warn_of(plan, &r.matrices[GK_FACTOR_FEW_INPUTS],
                   "they had fewer tokens than a quarter of their row's length", err));
    return warn_of(plan, &r.matrices[GK_FACTOR_SINGULAR],
                   "their covariance is singular (a more varied text would help)", err);
}
