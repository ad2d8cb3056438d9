#include "quant/run/run.h"

#include "libgguf/base/options.h"
#include "libgguf/container/shards.h"
#include "quant/run/publish.h"

gk_status gk_plan_check_files(gk_plan *plan, gk_error *err)
{
    /* Some outputs may exist already. A resumed run and a part check for themselves whether those are their own, and
     * after an interrupted set of shards the run checks the names once it has repaired that set. */
    const bool has_journal = gk_journal_exists(plan->paths[0]);
    gk_output_options options = gk_plan_output_options(plan);
    const bool was_interrupted = gk_publish_was_interrupted(plan);
    options.force |= was_interrupted || plan->n_parts || ((plan->flags & GK_PLAN_RESUME) && has_journal);
    for (size_t i = 0; i < plan->n_files; i++) {
        const gk_status status = gk_output_check(plan->paths[i], &options, err);
        if (status == GK_ERR_EXISTS && has_journal)
            return gk_fail(err, status,
                           "%s: the output already exists, and an earlier run left unfinished work; "
                           "`resume` `replace` continues it, `replace` discards it",
                           plan->paths[i]);
        GK_TRY(status);
        gk_split named;
        if (!plan->in_place && !gk_plan_writes_shards(plan) && gk_split_of_path(plan->paths[i], &named) &&
            named.count > 1)
            GK_TRY(gk_warn_or_fail(gk_plan_is_drop_in(plan), &plan->warnings, err,
                                   "%s: it is a shard's name, and the output is a whole model in one file",
                                   plan->paths[i]));
    }
    for (size_t i = 0; gk_plan_writes_shards(plan) && !was_interrupted && i < plan->n_outputs; i++)
        GK_TRY(gk_plan_check_stale(plan, &plan->outputs[i].summary, &plan->warnings, err));
    return GK_OK;
}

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
