/* ggufkit backends: the devices that can encode, the optional libraries, and why any cannot be used. */
#include "libgguf/base/checked.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"

#include <ggufkit/backend.h>

#include <string.h>

static void print_device(void *context, const gk_device_info *info)
{
    (void)context;
    printf("%-7s %-8s ", info->backend, info->name ? info->name : "-");
    if (info->name)
        cli_print_padded(stdout, info->description, 0);
    if (info->memory)
        printf(", %s", cli_size(info->memory).text);
    if (info->max_buffer)
        printf(", buffers up to %s", cli_size(info->max_buffer).text);
    if (info->name && info->is_software)
        fputs(", software (slower than the cpu backend)", stdout);
    if (info->problem)
        printf("%sunavailable: %s", info->name ? "; " : "", info->problem);
    putchar('\n');
}

/* Adds a device to the JSON list, under its backend. On failure *context becomes NULL. */
static void add_device(void *context, const gk_device_info *info)
{
    json_t **list = context;
    json_t *backend = json_array_get(*list, json_array_size(*list) - 1);
    bool failed = false;
    if (!backend || strcmp(json_string_value(json_object_get(backend, "name")), info->backend) != 0) {
        backend = json_pack("{ss sb so s[]}", "name", info->backend, "available", false, "reason",
                            cli_json_string_or_null(info->problem), "devices");
        failed = json_array_append_new(*list, backend) != 0;
    }
    if (!failed && !info->problem)
        failed = json_object_set_new(backend, "available", json_true()) ||
                 json_object_set_new(backend, "reason", json_null());
    if (!failed && info->name)
        failed = json_array_append_new(json_object_get(backend, "devices"),
                                       json_pack("{ss so sb so sb sI sI}", "name", info->name, "description",
                                                 cli_json_string(info->description), "available", !info->problem,
                                                 "reason", cli_json_string_or_null(info->problem), "software",
                                                 info->is_software, "memory", (json_int_t)info->memory, "max_buffer",
                                                 (json_int_t)info->max_buffer));
    if (failed) {
        json_decref(*list);
        *list = NULL;
    }
}

static gk_status load_llama(gk_error *err)
{
    const gk_runner *runner;
    return cli_load_runner(&runner, err);
}

/* These are loaded after the devices are listed, because libllama may bring a Vulkan loader that replaces the system's.
 */
static const struct library {
    const char *name;
    const char *use;
    gk_status (*load)(gk_error *err);
} libraries[] = {
    {"llama", "runs models, for eval, calibrate and --calibration", load_llama},
    {"openblas", "gathers covariances, and rounds with error feedback", gk_openblas_load},
};

static void print_libraries(void)
{
    for (const struct library *library = libraries; library < libraries + GK_COUNT_OF(libraries); library++) {
        gk_error err;
        const bool works = library->load(&err) == GK_OK;
        printf("%-16s %s%s\n", library->name, works ? "" : "unavailable: ", works ? library->use : err.message);
    }
}

static json_t *list_libraries(void)
{
    json_t *list = json_array();
    for (const struct library *library = libraries; library < libraries + GK_COUNT_OF(libraries); library++) {
        gk_error err;
        const bool works = library->load(&err) == GK_OK;
        cli_json_append(&list, json_pack("{ss sb so}", "name", library->name, "available", works, "reason",
                                         cli_json_string_or_null(works ? NULL : err.message)));
    }
    return list;
}

static int run(const cli_args *args)
{
    gk_backend *best;
    gk_error err;
    if (gk_backend_open("auto", &best, &err) != GK_OK)
        return cli_fail(&err);
    int status = CLI_EXIT_OK;
    if (cli_flag(args, "--json")) {
        json_t *list = json_array();
        gk_backend_list_devices(add_device, &list);
        status = cli_json_print_document(
            json_pack("{ss so so}", "auto", gk_backend_name(best), "backends", list, "libraries", list_libraries()));
    } else {
        gk_backend_list_devices(print_device, NULL);
        putchar('\n');
        print_libraries();
        printf("\nauto picks %s: ", gk_backend_name(best));
        cli_print_padded(stdout, gk_backend_device(best), 0);
        putchar('\n');
    }
    gk_backend_close(best);
    return status;
}

static const cli_option options[] = {
    {.name = "--json", .help = "print one JSON document"},
    {0},
};

const cli_command cli_backends = {
    .name = "backends",
    .operands = "",
    .summary = "List the devices that can encode, and what is missing and why",
    .options = options,
    .run = run,
};
