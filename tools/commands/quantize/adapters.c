/* --lora FILE[:SCALE] */
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/commands/quantize/job.h"

#include <ggufkit/merge.h>

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void warn(void *context, const char *message)
{
    (void)context;
    cli_warning("%s", message);
}

/* What follows the last colon is a scale if it is a number, unless the whole names a file. */
static gk_merge_adapter split(const char *text)
{
    const char *colon = strrchr(text, ':');
    struct stat facts;
    char *end = NULL;
    const double scale = colon ? strtod(colon + 1, &end) : 1;
    const bool has_scale = colon && end > colon + 1 && !*end && stat(text, &facts) != 0;
    return (gk_merge_adapter){has_scale ? strndup(text, (size_t)(colon - text)) : strdup(text), has_scale ? scale : 1};
}

gk_status cli_merge_adapters(const cli_job *job, gk_model **model, gk_error *err)
{
    size_t count = 0;
    while (job->args && cli_nth_value(job->args, "--lora", count))
        count++;
    const char *base = job->args ? cli_value(job->args, "--base") : NULL;
    if (base && (job->open_input ? count > 0 : count == 0))
        return gk_fail(err, GK_ERR_ARGUMENT, "--base has no effect %s",
                       count ? "with --lora here, since the checkpoint is the base" : "without --lora");
    gk_merge_adapter *adapters = calloc(count + 1, sizeof *adapters);
    gk_status status = adapters ? GK_OK : gk_fail_memory(err);
    for (size_t i = 0; adapters && status == GK_OK && i < count; i++) {
        adapters[i] = split(cli_nth_value(job->args, "--lora", i));
        status = adapters[i].name ? GK_OK : gk_fail_memory(err);
    }
    const gk_merge_options options = {
        .size = sizeof options, .adapters = adapters, .transport = cli_transport(), .base = base, .warn = warn};
    if (status == GK_OK)
        status = gk_model_merge(model, &options, err);
    for (size_t i = 0; adapters && i < count; i++)
        free((char *)adapters[i].name);
    free(adapters);
    return status;
}
