#include "tools/commands/calibrate/measuring.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/paths.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Signals are not caught until there is work to count, so one ends a wait on a pipe, or the tokenizing of a long text,
 * at once. No file exists before then. */
static bool on_progress(void *context, uint64_t done, uint64_t total)
{
    cli_measuring *measuring = context;
    if (total <= 1)
        return true;
    if (!measuring->watcher.has_reported)
        cli_watcher_start(&measuring->watcher);
    const bool goes_on = cli_watcher_progress(&measuring->watcher, done, total);
    if (measuring->is_for_plan && done == total) {
        cli_watcher_end(&measuring->watcher, GK_ERR_CANCELLED); /* more work follows, so no signal has come too late */
        cli_stop_catching_signals();
    }
    return goes_on;
}

bool cli_measuring_read(cli_measuring *measuring, const cli_args *args, const char *label)
{
    *measuring =
        (cli_measuring){.options = {.size = sizeof measuring->options, .progress = on_progress, .context = measuring},
                        .watcher.label = label};
    gk_measure_options *options = &measuring->options;
    uint64_t threads = 0;
    if (!cli_number(args, "--chunks", 1, UINT32_MAX, &options->max_chunks) ||
        !cli_number(args, "--context", GK_LEAST_CHUNK_TOKENS, INT32_MAX, &options->chunk_tokens) ||
        !cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads))
        return false;
    options->threads = threads;
    options->flags |= cli_flag(args, "--parse-special") ? GK_MEASURE_PARSE_SPECIAL : 0;
    const char *name, *value; /* a release has no such option */
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);)
        options->flags |= strcmp(name, "--no-check") == 0 ? GK_MEASURE_NO_CHECK : 0;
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

/* ---- Devices ---- */

static bool uses_vulkan;

/* ggml leaves out some Vulkan devices, and numbers the rest. Its variable takes the numbers that ggufkit shows. */
void cli_measuring_use_backend(cli_measuring *measuring, gk_backend_options backend)
{
    const char *devices = backend.devices ? backend.devices : "";
    const size_t n_letters = strncasecmp(devices, "vulkan", 6) == 0 ? 6 : 0;
    const bool is_auto = !backend.name || strcasecmp(backend.name, "auto") == 0;
    uses_vulkan = is_auto ? n_letters > 0 : strcasecmp(backend.name, "vulkan") == 0;
    char number[8] = "", rest = ',';
    if (uses_vulkan && sscanf(devices + n_letters, "%7[0-9]%c", number, &rest) > 0 && rest == ',') {
        setenv("GGML_VK_VISIBLE_DEVICES", number, 1);
        backend.devices = "Vulkan0";
    }
    measuring->options.backend = is_auto ? "auto" : backend.name;
    measuring->options.devices = backend.devices;
    measuring->options.max_buffer = backend.max_buffer;
}

void cli_print_device_use(const gk_device_use *use)
{
    printf("on %s%s", use->backend, *use->device ? " (" : "");
    cli_print_padded(stdout, use->device, 0);
    fputs(*use->device ? ")" : "", stdout);
}

json_t *cli_json_device_use(const gk_device_use *use)
{
    if (!use || !*use->backend)
        return json_null();
    return json_pack("{ss so so}", "backend", use->backend, "device",
                     *use->device ? cli_json_string(use->device) : json_null(), "fallback",
                     *use->fallback ? cli_json_string(use->fallback) : json_null());
}

void cli_warn_of_device_use(const gk_device_use *use)
{
    if (use && *use->fallback)
        cli_warning("%s calibration ran on the CPU: %s", *use->device ? "some of the" : "the", use->fallback);
}

/* ---- Opening ---- */

gk_status cli_load_runner(const gk_runner **out, gk_error *err)
{
    if (!uses_vulkan)
        setenv("GGML_DISABLE_VULKAN", "1", 0); /* ggml would start every driver */
    /* By default OpenMP's threads spin so long for each other that, on a busy machine, writing a text takes tens of
     * times as long. This count is as quick on an idle one, where a passive wait is a quarter slower. */
    if (!getenv("OMP_WAIT_POLICY"))
        setenv("GOMP_SPINCOUNT", "300", 0);
    return gk_runner_load(out, err);
}

gk_status cli_open_to_run(const char *name, gk_model **out, gk_error *err)
{
    if (!gk_name_is_url(name))
        return gk_model_open(name, out, err);
    *out = NULL;
    char *shown = gk_name_shown(name);
    gk_fail(err, GK_ERR_UNSUPPORTED,
            "%s: a model can only be run from uncompressed GGUF files on this machine: download it first",
            shown ? shown : "a URL");
    free(shown);
    return GK_ERR_UNSUPPORTED;
}
