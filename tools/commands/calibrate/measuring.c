#include "tools/commands/calibrate/measuring.h"

#include "libgguf/base/checked.h"
#include "quant/measure/runnable.h"
#include "quant/measure/session.h"
#include "tools/cli/input.h"

#include <stdlib.h>

/* Until there is work to count, no file exists and signals are not caught. So one ends a wait on a pipe, or the
 * tokenizing of a long text, at once. */
static bool on_progress(void *context, uint64_t done, uint64_t total)
{
    static const gk_warnings none;
    cli_measuring *measuring = context;
    if (total <= 1)
        return true;
    if (!measuring->watching.progress) {
        measuring->watcher.warnings = &none;
        measuring->watching = cli_watcher_start(&measuring->watcher, measuring->label);
    }
    return measuring->watching.progress(measuring->watching.context, done, total);
}

bool cli_measuring_read(cli_measuring *measuring, const cli_args *args, const char *label)
{
    *measuring = (cli_measuring){
        .options = {.size = sizeof measuring->options, .progress = on_progress, .context = measuring}, .label = label};
    gk_measure_options *options = &measuring->options;
    uint64_t threads = 0;
    if (!cli_number(args, "--chunks", 1, UINT32_MAX, &options->max_chunks) ||
        !cli_number(args, "--context", GK_LEAST_CHUNK_TOKENS, INT32_MAX, &options->chunk_tokens) ||
        !cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads))
        return false;
    options->threads = threads;
    options->flags |= cli_flag(args, "--parse-special") ? GK_MEASURE_PARSE_SPECIAL : 0;
    options->flags |= cli_flag(args, "--no-check") ? GK_MEASURE_NO_CHECK : 0;
    return true;
}

bool cli_measuring_read_memory(cli_measuring *measuring, const cli_args *args)
{
    uint64_t bytes = 0;
    if (!cli_bytes(args, "--memory", &bytes))
        return false;
    measuring->options.memory = gk_max(bytes, cli_flag(args, "--memory")); /* 0 would mean the default */
    return true;
}

void cli_measuring_end(cli_measuring *measuring, gk_status status)
{
    if (measuring->watching.progress)
        cli_watcher_end(&measuring->watcher, status);
}

gk_status cli_load_runner(const gk_runner **out, gk_error *err)
{
    setenv("GGML_DISABLE_VULKAN", "1", 0); /* models run on the CPU, and ggml would start every driver */
    return gk_runner_load(out, err);
}

gk_status cli_open_to_run(const char *name, gk_model **out, gk_error *err)
{
    *out = NULL;
    GK_TRY(gk_check_runnable_name(name, err));
    return cli_open_model(name, out, err);
}
