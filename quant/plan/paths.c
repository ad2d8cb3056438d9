/* The names of a plan's files. */
#include "libgguf/base/buffer.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/shards.h"
#include "libgguf/io/files.h"
#include "quant/plan/plan.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TYPE_FIELD "{type}"

gk_status gk_plan_fill_name(const gk_plan *plan, size_t output, const char *pattern, char **path, gk_error *err)
{
    if (plan->n_outputs > 1 && !strstr(pattern, TYPE_FIELD)) {
        gk_fail(err, GK_ERR_ARGUMENT, "%s: several types need " TYPE_FIELD " in this name", pattern);
        return GK_ERR_ARGUMENT;
    }
    const char *type = plan->outputs[output].mix->name;
    gk_buffer name = {0};
    for (const char *field; (field = strstr(pattern, TYPE_FIELD)); pattern = field + strlen(TYPE_FIELD)) {
        gk_put_bytes(&name, pattern, (size_t)(field - pattern));
        gk_put_bytes(&name, type, strlen(type));
    }
    gk_put_bytes(&name, pattern, strlen(pattern) + 1);
    if (name.status != GK_OK) {
        free(name.bytes);
        return gk_fail_memory(err);
    }
    *path = (char *)name.bytes;
    return GK_OK;
}

gk_output_options gk_plan_output_options(const gk_plan *plan)
{
    return (gk_output_options){.size = sizeof(gk_output_options),
                               .force = plan->in_place || gk_plan_may_replace(plan),
                               .source = plan->in_place ? NULL : plan->model,
                               .inputs = (const char *const *)plan->inputs.items};
}

/* llama-quantize opens its output in place, and so writes through a symbolic link. */
static gk_status follow_link(char **path, gk_error *err)
{
    struct stat file;
    if (stat(*path, &file) == 0 && !S_ISREG(file.st_mode)) /* a later check refuses it, under the name that was given */
        return GK_OK;
    char *target = gk_path_follow(*path);
    if (!target)
        return gk_fail_memory(err);
    free(*path);
    *path = target;
    return GK_OK;
}

static gk_status name_file(const gk_plan *plan, size_t output, size_t shard, const char *pattern, char **path,
                           gk_error *err)
{
    if (plan->rewrite)
        *path = strdup(plan->in_place ? gk_model_shard_path(plan->model, shard) : pattern);
    else
        GK_TRY(gk_plan_fill_name(plan, output, pattern, path, err));
    if (*path && **path && gk_plan_writes_shards(plan) && !plan->in_place) {
        char *name = *path;
        *path = gk_split_path(&(gk_split){.number = shard, .count = plan->outputs[output].summary.n_files}, name);
        free(name);
    }
    if (!*path)
        return gk_fail_memory(err);
    return gk_plan_is_drop_in(plan) || plan->in_place ? follow_link(path, err) : GK_OK;
}

/* Returns why an output's name must be a mistake, or NULL. */
static const char *fault_of_name(const gk_plan *plan, const char *path)
{
    static const char *const packed[] = {".gz", ".zst", ".xz", ".bz2", ".zip"};
    const char *name = gk_path_base(path);
    const char *ending = strrchr(name, '.');
    if (strcmp(path, "-") == 0)
        return "a model is not written to standard output; give a file's name";
    for (size_t i = 0; ending && i < GK_COUNT_OF(packed); i++) {
        if (strcasecmp(ending, packed[i]) == 0)
            return "the name says that it is compressed, and an output never is";
    }
    const bool is_folder = (*path && !*name) || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    return is_folder && gk_plan_writes_shards(plan) ? "it is a folder; add a name for the shards to start with" : NULL;
}

gk_status gk_plan_name_files(gk_plan *plan, const char *pattern, gk_error *err)
{
    const char *fault = plan->in_place ? NULL : fault_of_name(plan, pattern);
    if (fault)
        GK_TRY(gk_warn_or_fail(gk_plan_is_drop_in(plan), &plan->warnings, err, "%s: %s", pattern, fault));
    plan->paths = calloc(plan->n_files + 1, sizeof *plan->paths);
    if (!plan->paths)
        return gk_fail_memory(err);
    for (size_t i = 0; i < plan->n_outputs; i++) {
        gk_output *output = &plan->outputs[i];
        char **paths = plan->paths + output->first_file;
        for (size_t shard = 0; shard < output->summary.n_files; shard++)
            GK_TRY(name_file(plan, i, shard, pattern, &paths[shard], err));
        output->summary.paths = (const char *const *)paths;
    }
    return GK_OK;
}
