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
static gk_status split(const char *text, gk_merge_adapter *out, gk_error *err)
{
    struct stat facts;
    const char *colon = stat(text, &facts) != 0 ? strrchr(text, ':') : NULL;
    char *end = NULL;
    const double scale = colon ? strtod(colon + 1, &end) : 1;
    const bool has_scale = colon && end > colon + 1 && !*end;
    char *start = colon ? strndup(text, (size_t)(colon - text)) : NULL;
    const bool has_bad_scale =
        start && !has_scale && (stat(start, &facts) == 0 || (end > colon + 1 && !end[strspn(end, "0123456789,.%x")]));
    const char *name = has_scale ? start : text;
    *out = (gk_merge_adapter){name ? strdup(name) : NULL, has_scale ? scale : 1};
    free(start);
    if (!out->name)
        return gk_fail_memory(err);
    if (has_bad_scale)
        return gk_fail(err, GK_ERR_ARGUMENT, "--lora: the scale after ':' must be a number, such as 0.5, not '%.20s'",
                       colon + 1);
    return GK_OK;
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
    for (size_t i = 0; adapters && status == GK_OK && i < count; i++)
        status = split(cli_nth_value(job->args, "--lora", i), &adapters[i], err);
    const gk_adapter_options options = {
        .size = sizeof options, .adapters = adapters, .transport = cli_transport(), .base = base, .warn = warn};
    if (status == GK_OK)
        status = gk_model_merge(model, &options, err);
    for (size_t i = 0; adapters && i < count; i++)
        free((char *)adapters[i].name);
    free(adapters);
    return status;
}
