/* Shards that an earlier run left under an output's prefix. One of another count has another name, so no new file
 * replaces it, and whoever uploads PREFIX-* would send both sets. */
#include "libgguf/files.h"
#include "libgguf/shards.h"
#include "libgguf/sink.h"
#include "quant/plan.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gk_status add_stale(gk_plan *plan, const char *path, gk_error *err)
{
    gk_output_options options = gk_plan_output_options(plan);
    options.force = true;
    const gk_status status = gk_sink_check(path, &options, err);
    if (status != GK_OK && status != GK_ERR_ARGUMENT)
        return status;
    if (status == GK_ERR_ARGUMENT)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: it would lie among the new shards, and is an input or no regular file; use another prefix",
                       path);
    if (!gk_plan_may_replace(plan))
        return gk_fail(err, GK_ERR_EXISTS,
                       "%s: an earlier set of shards with this prefix already exists; use --force to remove it", path);
    return gk_append_string(&plan->stale, path, err);
}

/* Sets *found if `name`, in the output's folder, is a shard with its prefix and another count. */
static gk_status consider(gk_plan *plan, const gk_planned_output *output, const char *name, bool *found, gk_error *err)
{
    gk_split split;
    if (!gk_split_of_path(name, &split) || split.count == output->n_files)
        return GK_OK;
    char *path = gk_split_path(&split, output->paths[0]);
    if (!path)
        return gk_fail_memory(err);
    gk_status status = GK_OK;
    if (strcmp(gk_path_base(path), name) == 0) {
        *found = true;
        status = plan->flags & GK_PLAN_KEEP_SPLIT && !plan->rewrite ? GK_OK : add_stale(plan, path, err);
    }
    free(path);
    return status;
}

static gk_status fail_to_list(const gk_planned_output *output, int code, gk_error *err)
{
    return gk_fail_system(err, code, "%s: cannot list its folder", output->paths[0]);
}

/* Under `quantize --keep-split`, as in llama-quantize, an earlier set stays. */
static gk_status search(gk_plan *plan, const gk_planned_output *output, gk_error *err)
{
    char *folder = gk_path_folder(output->paths[0]);
    if (!folder)
        return gk_fail_memory(err);
    DIR *listing = opendir(folder);
    const int code = errno;
    free(folder);
    if (!listing) /* a folder may let us write, and not list */
        return gk_is_no_answer(code) ? fail_to_list(output, code, err) : GK_OK;
    const size_t n_before = gk_count_strings((const char *const *)plan->stale);
    bool found = false;
    gk_status status = GK_OK;
    while (status == GK_OK) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            status = errno ? fail_to_list(output, errno, err) : GK_OK;
            break;
        }
        status = consider(plan, output, entry->d_name, &found, err);
    }
    closedir(listing);
    if (status != GK_OK || !found)
        return status;
    const size_t count = gk_count_strings((const char *const *)plan->stale) - n_before;
    if (count == 0)
        return gk_warn(&plan->warnings, err, "%s: shards of another set have the same prefix, and stay",
                       output->paths[0]);
    return gk_warn(&plan->warnings, err, "%s: the new set replaces an earlier one with the same prefix, of %zu file%s",
                   output->paths[0], count, count == 1 ? "" : "s");
}

gk_status gk_plan_find_stale(gk_plan *plan, gk_error *err)
{
    for (size_t i = 0; i < plan->n_outputs; i++)
        GK_TRY(search(plan, &plan->outputs[i].summary, err));
    return GK_OK;
}

gk_status gk_plan_remove_stale(gk_plan *plan, gk_error *err)
{
    for (char **path = plan->stale; path && *path; path++) {
        if (unlink(*path) == 0 || errno == ENOENT)
            continue;
        gk_error cause;
        gk_fail_system(&cause, errno, "%s: cannot remove this shard of an earlier set", *path);
        GK_TRY(gk_warn(&plan->warnings, err, "%s", cause.message));
    }
    return GK_OK;
}
