#include "tools/cli/checkpoint.h"

#include "tools/cli/input.h"
#include "tools/cli/print.h"

#include <stdlib.h>
#include <string.h>

static void warn(void *context, const char *message)
{
    (void)context;
    cli_warning("%s", message);
}

/* An option's values, ended by NULL, in an array from calloc(). */
static const char **list_values(const cli_args *args, const char *name)
{
    size_t count = 0;
    while (cli_nth_value(args, name, count))
        count++;
    const char **values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = cli_nth_value(args, name, i);
    return values;
}

static bool names_projector(const cli_args *args)
{
    const char *name, *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        if (strcmp(name, "--mmproj") == 0 || strcmp(name, "-mm") == 0)
            return true;
    }
    return false;
}

static gk_status open_component(const char *name, gk_component component, const gk_checkpoint_options *how,
                                gk_model **out, gk_error *err)
{
    if (component == GK_COMPONENT_TEXT) /* or the adapter, if the folder holds one */
        return gk_checkpoint_open(name, how, out, err);
    gk_checkpoint *checkpoint;
    GK_TRY(gk_checkpoint_load(name, how, &checkpoint, err));
    const gk_status status = gk_checkpoint_model(checkpoint, component, out, err);
    gk_checkpoint_free(checkpoint);
    return status;
}

gk_status cli_open_checkpoint(const cli_args *args, const char *name, gk_component component, const char *types,
                              const char *base, gk_model **out, gk_error *err)
{
    const char **settings = list_values(args, "--set-config");
    const char **skipped = list_values(args, "--skip-tensor");
    const char **files = list_values(args, "--skip-file");
    const gk_checkpoint_options how = {.size = sizeof how,
                                       .transport = cli_transport(),
                                       .architecture = cli_value(args, "--architecture"),
                                       .pre_tokenizer = cli_value(args, "--pre-tokenizer"),
                                       .settings = settings,
                                       .skipped_tensors = skipped,
                                       .skipped_files = files,
                                       .types = types,
                                       .base = base,
                                       .opens_projector = names_projector(args),
                                       .warn = warn};
    const gk_status status =
        settings && skipped && files ? open_component(name, component, &how, out, err) : gk_fail_memory(err);
    free(settings);
    free(skipped);
    free(files);
    return status;
}
