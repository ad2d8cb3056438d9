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

gk_status cli_checkpoint_options(const cli_args *args, gk_checkpoint_options *how, gk_error *err)
{
    *how = (gk_checkpoint_options){.size = sizeof *how,
                                   .transport = cli_transport(),
                                   .architecture = cli_value(args, "--architecture"),
                                   .pre_tokenizer = cli_value(args, "--pre-tokenizer"),
                                   .settings = cli_list_values(args, "--set-config"),
                                   .skipped_tensors = cli_list_values(args, "--skip-tensor"),
                                   .skipped_files = cli_list_values(args, "--skip-file"),
                                   .opens_projector = names_projector(args),
                                   .warn = warn};
    return how->settings && how->skipped_tensors && how->skipped_files ? GK_OK : gk_fail_memory(err);
}

void cli_checkpoint_options_free(gk_checkpoint_options *how)
{
    free((void *)how->settings);
    free((void *)how->skipped_tensors);
    free((void *)how->skipped_files);
}

gk_status cli_open_checkpoint(const cli_args *args, const char *name, gk_component component, const char *types,
                              const char *base, gk_model **out, gk_error *err)
{
    gk_checkpoint_options how;
    gk_status status = cli_checkpoint_options(args, &how, err);
    how.types = types;
    how.base = base;
    if (status == GK_OK)
        status = open_component(name, component, &how, out, err);
    cli_checkpoint_options_free(&how);
    return status;
}
