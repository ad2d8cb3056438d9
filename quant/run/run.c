/* Runs a plan of either kind. */
#include "libgguf/base/options.h"
#include "quant/run/publish.h"

gk_status gk_plan_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err)
{
    gk_run_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    if (!backend && !plan->rewrite)
        return gk_fail(err, GK_ERR_ARGUMENT, "no backend was given; gk_backend_open() gives one");
    if (!plan->can_run)
        return gk_fail(err, GK_ERR_ARGUMENT, "this plan has no output, so it can only be read");
    GK_TRY(gk_publish_recover(plan, err));
    return plan->kind->run(plan, backend, &ours, err);
}
