/* What `place` reads: a GGUF model or a checkpoint, with the types that it would be written in. */
#include "tools/cli/input.h"
#include "libgguf/base/checked.h"
#include "tools/cli/checkpoint.h"
#include "tools/cli/print.h"
#include "tools/commands/place/place.h"

#include <ggufkit/quantize.h>

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A remote name that does not say what it is. It is a checkpoint if it has a configuration, unless it is a repository
 * that holds a GGUF too and no type is asked for. */
static gk_status open_either(const cli_args *args, const char *name, gk_component component, const char *mix,
                             gk_model **out, gk_error *err)
{
    const bool is_on_hub = fnmatch("hf://*", name, FNM_CASEFOLD) == 0;
    const bool tries_gguf_first = !is_on_hub || (!mix && component == GK_COMPONENT_TEXT);
    gk_error second;
    if (tries_gguf_first) {
        const gk_status status = cli_open_model(name, out, err);
        if (status == GK_OK || (!is_on_hub && !mix))
            return status;
        const gk_status other = cli_open_checkpoint(args, name, component, mix, NULL, out, &second);
        if (other != GK_ERR_IO)
            *err = second;
        return other == GK_ERR_IO ? status : other;
    }
    const gk_status status = cli_open_checkpoint(args, name, component, mix, NULL, out, err);
    return status == GK_ERR_IO && cli_open_model(name, out, &second) == GK_OK ? GK_OK : status;
}

static gk_status open_any(const cli_args *args, const char *name, gk_component component, const char *mix,
                          gk_model **out, gk_error *err)
{
    struct stat facts;
    if (stat(name, &facts) == 0 && S_ISDIR(facts.st_mode))
        return cli_open_checkpoint(args, name, component, mix, NULL, out, err);
    const bool is_unclear = strstr(name, "://") && fnmatch("*.gguf*", name, FNM_CASEFOLD) != 0;
    return is_unclear ? open_either(args, name, component, mix, out, err) : cli_open_model(name, out, err);
}

/* Lists the type that a mix gives each tensor, in an array from malloc(). */
static gk_status plan_types(const gk_model *model, const char *mix, gk_type **out, gk_error *err)
{
    if (strchr(mix, ','))
        return gk_fail(err, GK_ERR_ARGUMENT, "'%s': only one type can be placed at a time", mix);
    const gk_plan_options how = {.size = sizeof how, .flags = GK_PLAN_ALLOW_REQUANTIZE | GK_PLAN_NO_CHECK, .type = mix};
    gk_plan *plan;
    GK_TRY(gk_plan_create(model, NULL, &how, &plan, err));
    gk_type *types = *out = calloc(gk_model_tensor_count(model) + 1, sizeof *types);
    const gk_planned_tensor *tensor;
    for (size_t i = 0; types && (tensor = gk_plan_tensor(plan, 0, i)); i++)
        types[tensor->source->index] = tensor->type;
    gk_plan_free(plan);
    return types ? GK_OK : gk_fail_memory(err);
}

gk_status place_open(const cli_args *args, const char *name, gk_component component, const char *mix, place_input *out,
                     gk_error *err)
{
    static const cli_option for_checkpoints[] = {CLI_CHECKPOINT_OPTIONS};
    GK_TRY(open_any(args, name, component, mix, &out->model, err));
    const char *precision = gk_checkpoint_precision(out->model);
    for (size_t i = 0; !precision && component == GK_COMPONENT_TEXT && i < GK_COUNT_OF(for_checkpoints); i++)
        if (cli_flag(args, for_checkpoints[i].name))
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: it is no checkpoint, so %s does not apply",
                           gk_model_shard_path(out->model, 0), for_checkpoints[i].name);
    return mix || precision ? plan_types(out->model, mix ? mix : precision, &out->types, err) : GK_OK;
}

void place_close(place_input *input)
{
    free(input->types);
    gk_model_close(input->model);
}
