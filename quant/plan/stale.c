/* Finds shards that an earlier run left under an output's prefix. A set with another count has other names, so the new
 * files do not replace it, and whoever uploads PREFIX-* would send both sets. */
#include "libgguf/container/shards.h"
#include "libgguf/io/files.h"
#include "quant/plan/plan.h"

typedef struct search {
    const gk_plan *plan;
    const gk_planned_output *output;
    size_t count;
    gk_warnings *warnings;
} search;

/* Under `quantize --keep-split`, as in llama-quantize, an earlier set stays. */
static bool leaves_earlier_sets(const gk_plan *plan)
{
    return (plan->flags & GK_PLAN_KEEP_SPLIT) && !plan->rewrite;
}

static gk_status check_shard(void *context, const char *path, const gk_split *split, gk_error *err)
{
    search *s = context;
    s->count += split->count != s->output->n_files;
    if (split->count == s->output->n_files || leaves_earlier_sets(s->plan))
        return GK_OK;
    gk_output_options options = gk_plan_output_options(s->plan);
    options.force = true;
    const gk_status status = gk_output_check(path, &options, err);
    if (status == GK_ERR_ARGUMENT)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: it would lie among the new shards, and is an input or no regular file; use another prefix",
                       path);
    if (status == GK_OK && !gk_plan_may_replace(s->plan))
        return gk_fail(err, GK_ERR_EXISTS,
                       "%s: an earlier set of shards with this prefix already exists; use `replace` to remove it",
                       path);
    return status;
}

gk_status gk_plan_check_stale(const gk_plan *plan, const gk_planned_output *output, gk_warnings *warnings,
                              gk_error *err)
{
    search s = {.plan = plan, .output = output};
    GK_TRY(gk_visit_shards(output->paths[0], "", check_shard, &s, err));
    if (s.count == 0 || !warnings)
        return GK_OK;
    if (leaves_earlier_sets(plan))
        return gk_warn(warnings, err, "%s: shards of another set have the same prefix, and stay", output->paths[0]);
    return gk_warn(warnings, err, "%s: the new set replaces an earlier one with the same prefix, of %zu file%s",
                   output->paths[0], s.count, s.count == 1 ? "" : "s");
}

static gk_status remove_shard(void *context, const char *path, const gk_split *split, gk_error *err)
{
    search *s = context;
    gk_error cause;
    if (split->count == s->output->n_files ||
        (check_shard(s, path, split, &cause) == GK_OK && gk_remove_file(path, &cause) == GK_OK))
        return GK_OK;
    return gk_warn(s->warnings, err, "a shard of an earlier set stays: %s", cause.message);
}

gk_status gk_plan_remove_stale(gk_plan *plan, const gk_planned_output *output, gk_error *err)
{
    search s = {.plan = plan, .output = output, .warnings = &plan->warnings};
    return leaves_earlier_sets(plan) ? GK_OK : gk_visit_shards(output->paths[0], "", remove_shard, &s, err);
}
