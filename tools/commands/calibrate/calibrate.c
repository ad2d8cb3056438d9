/* ggufkit calibrate */
#include "libgguf/base/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MOST_NAMED_EXPERTS = 8, /* in a warning; the JSON has them all */
};

static const cli_option options[] = {
    CLI_MEASURING_OPTIONS,
    {"--covariance", NULL, "add the covariances that 'quantize --calibration' needs", false},
    {"--memory", "SIZE", "hold at most this much covariance at a time (default: half of memory)", false},
    {"--backend", "NAME", "where to multiply: auto (the default), cpu, cuda or vulkan", false},
    {"--device", "NAME", "the GPU to use: a number or name from 'ggufkit backends'", false},
    {"--merge", NULL, "add importance matrices together: the operands are OUT FILE...", false},
    {"--resume", NULL, "continue a run that was stopped, if there is one", false},
    {"--force", NULL, "replace OUT if it exists", false},
    {0},
};

/* How many of the unreached experts, from number `first`, are of one tensor. */
static size_t count_of_tensor(const gk_calibration *result, size_t first)
{
    size_t end = first;
    while (end < result->n_unreached && result->unreached[end].tensor == result->unreached[first].tensor)
        end++;
    return end - first;
}

static void warn_of_unreached(const gk_calibration *result)
{
    for (size_t first = 0, count; (count = count_of_tensor(result, first)) > 0; first += count) {
        const gk_unreached_expert *list = result->unreached + first;
        char numbers[MOST_NAMED_EXPERTS * 24] = "";
        for (size_t i = 0, at = 0; i < count && i < MOST_NAMED_EXPERTS; i++, at = strlen(numbers))
            snprintf(numbers + at, sizeof numbers - at, "%s%" PRIu64, i ? ", " : "", list[i].expert);
        cli_warning("tensor '%s': the text never reached %zu of %" PRIu64 " experts: %s%s", list->tensor->name, count,
                    list->tensor->shape[2], numbers, count > MOST_NAMED_EXPERTS ? ", ..." : "");
    }
}

static int print_json(const gk_calibration *result, const char *output, bool has_covariance)
{
    json_t *unreached = json_array();
    for (size_t first = 0, count; (count = count_of_tensor(result, first)) > 0; first += count) {
        const gk_unreached_expert *list = result->unreached + first;
        json_t *experts = json_array();
        for (size_t i = 0; i < count; i++)
            cli_json_append(&experts, json_integer((json_int_t)list[i].expert));
        cli_json_append(&unreached,
                        json_pack("{so so}", "tensor", cli_json_string(list->tensor->name), "experts", experts));
    }
    return cli_json_print_document(
        json_pack("{so sI sI sI sI sb sI so sI so}", "output", cli_json_string(output), "bytes",
                  (json_int_t)result->bytes, "chunks", (json_int_t)result->n_chunks, "context",
                  (json_int_t)result->chunk_tokens, "tensors", (json_int_t)result->n_tensors, "covariance",
                  has_covariance, "groups", (json_int_t)result->n_groups, "unreached", unreached, "resumed_layers",
                  (json_int_t)result->n_resumed_layers, "calibrated_on", cli_json_device_use(&result->ran_on)));
}

static int report(const cli_args *args, const gk_calibration *result)
{
    const char *output = cli_operand(args, cli_flag(args, "--merge") ? 0 : 2);
    const bool has_covariance = result->has_covariance;
    warn_of_unreached(result);
    cli_warn_of_device_use(&result->ran_on);
    if (result->skips_prediction)
        cli_warning("the layers for multi-token prediction have no entries, since this libllama cannot run them");
    if (cli_flag(args, "--json"))
        return print_json(result, output, has_covariance);
    cli_print_padded(stdout, output, 0);
    printf(": %s, the inputs of %zu tensors over %" PRIu64 " chunk%s of %" PRIu64 " tokens",
           cli_size(result->bytes).text, result->n_tensors, result->n_chunks, result->n_chunks == 1 ? "" : "s",
           result->chunk_tokens);
    if (result->n_groups == 0)
        printf(", %s covariances", has_covariance ? "with" : "without");
    else if (has_covariance)
        printf(", with covariances gathered in %zu group%s", result->n_groups, result->n_groups == 1 ? "" : "s");
    if (*result->ran_on.backend) {
        fputs(", ", stdout);
        cli_print_device_use(&result->ran_on);
    }
    if (result->n_resumed_layers > 0)
        printf(", resumed after layer %zu", result->n_resumed_layers);
    putchar('\n');
    return CLI_EXIT_OK;
}

static int merge(const cli_args *args, size_t n_operands)
{
    const char *name, *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        if (strcmp(name, "--merge") != 0 && strcmp(name, "--force") != 0 && strcmp(name, "--json") != 0)
            return cli_error("%s has no effect with --merge, which runs no model", name);
    }
    const char **paths = calloc(n_operands, sizeof *paths);
    for (size_t i = 1; paths && i < n_operands; i++)
        paths[i - 1] = cli_operand(args, i);
    const gk_measure_options how = {sizeof how, .flags = cli_flag(args, "--force") ? GK_MEASURE_REPLACE : 0};
    gk_calibration *result = NULL;
    gk_error err;
    const gk_status status =
        paths ? gk_merge_calibrations(paths, cli_operand(args, 0), &how, &result, &err) : gk_fail_memory(&err);
    const int exit_status = result && status == GK_OK ? report(args, result) : cli_fail(&err);
    gk_calibration_free(result);
    free((void *)paths);
    return exit_status;
}

static int run(const cli_args *args)
{
    size_t n_operands = 1;
    while (cli_operand(args, n_operands))
        n_operands++;
    if (cli_flag(args, "--merge"))
        return merge(args, n_operands);
    if (n_operands != 3)
        return cli_error("calibrate takes MODEL TEXT OUT, or --merge OUT FILE...");
    cli_measuring measuring;
    if (!cli_measuring_read(&measuring, args, "Calibrating") || !cli_measuring_read_memory(&measuring, args))
        return CLI_EXIT_ERROR;
    const char *device = cli_value(args, "--device");
    if (device && (strchr(device, ',') || strcasecmp(device, "all") == 0))
        return cli_error("calibrate uses one GPU, so --device takes one number or name");
    cli_measuring_use_backend(&measuring,
                              (gk_backend_options){.name = cli_value(args, "--backend"), .devices = device});
    measuring.options.flags |= cli_flag(args, "--covariance") ? GK_MEASURE_COVARIANCE : 0;
    measuring.options.flags |= cli_flag(args, "--force") ? GK_MEASURE_REPLACE : 0;
    measuring.options.flags |= cli_flag(args, "--resume") ? GK_MEASURE_RESUME : 0;

    gk_model *model;
    const gk_runner *runner = NULL;
    gk_calibration *result = NULL;
    gk_error err;
    gk_status status = cli_open_to_run(cli_operand(args, 0), &model, &err);
    if (status == GK_OK)
        status = cli_load_runner(&runner, &err);
    if (status == GK_OK)
        status =
            gk_calibrate(runner, model, cli_operand(args, 1), cli_operand(args, 2), &measuring.options, &result, &err);
    cli_watcher_end(&measuring.watcher, status);
    const int exit_status = status == GK_OK ? report(args, result) : cli_fail(&err);
    gk_calibration_free(result);
    gk_model_close(model);
    return exit_status;
}

static void print_details(void)
{
    puts("\nWith 'auto' as TEXT, the model writes its own.\n\nExamples:\n"
         "  ggufkit calibrate model-f16.gguf text.txt imatrix.gguf --chunks 64\n"
         "  ggufkit calibrate --merge imatrix.gguf prose.gguf code.gguf");
}

const cli_command cli_calibrate = {
    .name = "calibrate",
    .operands = "MODEL TEXT OUT",
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .summary = "Run a model on a text, and write its importance matrix",
    .options = options,
    .print_details = print_details,
    .run = run,
};
