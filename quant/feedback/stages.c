/* Brings the covariances to hand a stage at a time, from a text or from a calibration file. */
#include "libgguf/base/checked.h"
#include "quant/feedback/feedback.h"
#include "quant/feedback/inputs.h"

enum {
    /* A target sees one chunk in this many, and at least LEAST_SAMPLE_CHUNKS, before it chooses the types. */
    CHUNKS_PER_SAMPLE = 4,
    LEAST_SAMPLE_CHUNKS = 16,
};

static gk_status gather(gk_plan *plan, gk_handover *handover, gk_scratch *scratch, gk_error *err)
{
    gk_gatherer *g = plan->gatherer;
    const gk_stage *stage = &g->inputs.stages[handover->stage];
    gk_recorder record = {&g->inputs, stage->first_input, stage->end_input, true, .scratch = scratch};
    gk_status status = gk_record_declare(&record, &g->session, err);
    if (status == GK_OK)
        status = gk_scratch_lay_out(scratch, record.writer, err);
    if (status == GK_OK)
        status = gk_gatherer_run(g, handover, &record, err);
    gk_writer_free(record.writer);
    GK_TRY(status);
    GK_TRY(gk_model_open(scratch->path, &plan->calibration, err));
    for (gk_step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        if (step->is_calibrated && step->stage == handover->stage)
            GK_TRY(gk_calibration_find(plan->calibration, step->source, &step->covariance, err));
    }
    return GK_OK;
}

gk_status gk_with_stage(gk_plan *plan, gk_handover *handover, gk_stage_task *task, void *context, gk_error *err)
{
    if (!plan->gatherer)
        return task(context, handover->stage, err);
    gk_scratch scratch = {.folder = handover->folder};
    gk_status status = gather(plan, handover, &scratch, err);
    if (status == GK_OK)
        status = task(context, handover->stage, err);
    for (gk_step *step = plan->steps; step < plan->steps + plan->n_steps; step++)
        step->covariance = NULL;
    gk_model_close(plan->calibration);
    plan->calibration = NULL;
    gk_scratch_close(&scratch);
    return status;
}

gk_status gk_sample_stages(gk_plan *plan, gk_stage_task *task, void *context, gk_error *err)
{
    gk_gatherer *g = plan->gatherer;
    gk_session *session = &g->session;
    if (plan->effort != GK_EFFORT_BEST)
        g->n_chunks = gk_min(session->n_chunks, gk_max(LEAST_SAMPLE_CHUNKS, session->n_chunks / CHUNKS_PER_SAMPLE));
    for (size_t stage = 0; stage < g->inputs.n_stages; stage++)
        session->total += gk_gatherer_work(g, stage);
    gk_handover handover = {.folder = g->folder};
    gk_status status = gk_session_report(session, err);
    while (status == GK_OK && handover.stage < g->inputs.n_stages) {
        status = gk_handover_begin(&handover, NULL, err);
        if (status == GK_OK)
            status = gk_with_stage(plan, &handover, task, context, err);
        if (status == GK_OK)
            status = gk_handover_end(&handover, false, 0, err);
    }
    gk_handover_close(&handover);
    g->n_chunks = session->n_chunks;
    return status == GK_OK ? gk_session_finish(session, err) : status;
}

gk_status gk_read_importance(const gk_plan *plan, const gk_step *step, uint64_t expert, size_t n, float *importance,
                             bool *is_weighted, gk_error *err)
{
    const uint64_t length = step->source->shape[0];
    *is_weighted = step->importance && step->reached[expert];
    if (!*is_weighted)
        return GK_OK;
    if (!step->importance->is_ones || !step->covariance)
        return gk_imatrix_read(plan->imatrix, step->importance, expert * length, n, importance, err);
    float count;
    GK_TRY(gk_calibration_read_sums(plan->calibration, step->covariance, expert, length, &count, importance, err));
    *is_weighted = false;
    for (size_t i = 0; i < length && count > 0; i++) {
        importance[i] /= count;
        *is_weighted |= importance[i] > 0;
    }
    return GK_OK;
}
