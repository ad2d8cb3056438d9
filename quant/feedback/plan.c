#include "quant/feedback/feedback.h"

gk_status gk_plan_open_calibration(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    (void)plan;
    return options->calibration ? gk_fail(err, GK_ERR_UNSUPPORTED, "error feedback is not built yet") : GK_OK;
}

gk_status gk_plan_assign_feedback(gk_plan *plan, gk_error *err)
{
    (void)plan, (void)err;
    return GK_OK;
}
bool gk_type_takes_feedback(gk_type type)
{
    (void)type;
    return false;
}
gk_status gk_feedback_importance(const gk_plan *plan, size_t step, uint64_t expert, float *importance, bool *usable,
                                 gk_error *err)
{
    (void)plan, (void)step, (void)expert, (void)importance, (void)err;
    *usable = false;
    return GK_OK;
}
uint64_t gk_feedback_work(const gk_plan *plan)
{
    (void)plan;
    return 0;
}
gk_status gk_feedback_run(gk_plan *plan, const gk_drafts *drafts, const gk_backend *backend, size_t threads,
                          gk_feedback_tick *tick, void *context, gk_error *err)
{
    (void)plan, (void)drafts, (void)backend, (void)threads, (void)tick, (void)context, (void)err;
    return GK_OK;
}
