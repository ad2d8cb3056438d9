/* ggufkit layout: where a model's tensors lie, and which views of a tensor need a copy. */
#include "tools/commands/layout/layout.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/sizes.h"
#include "tools/cli/commands.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"

#include <ggufkit/check.h>

#include <string.h>

static const char *const shape_options[] = {"--shape", "--view", "--type", "--mirrored", NULL};
static const char *const file_options[] = {"--tokens", "--devices", "-ts", "--all", NULL};

static bool refuse_any(const cli_args *args, const char *const *names, const char *why)
{
    for (; *names; names++) {
        if (cli_flag(args, *names)) {
            cli_error("%s %s", *names, why);
            return true;
        }
    }
    return false;
}

static bool read_options(const cli_args *args, gk_layout_options *options, float shares[GK_MAX_GPUS])
{
    uint64_t n_devices = 0;
    if (!cli_number(args, "--tokens", 2, GK_MAX_BATCH_TOKENS, &options->n_tokens) ||
        !cli_number(args, "--devices", 1, GK_MAX_GPUS, &n_devices))
        return false;
    if (!cli_flag(args, "-ts")) {
        options->n_devices = n_devices;
        return true;
    }
    options->shares = shares;
    gk_error err;
    if (gk_parse_shares(cli_value(args, "-ts"), shares, GK_MAX_GPUS, &options->n_devices, &err) != GK_OK) {
        cli_fail(&err);
        return false;
    }
    if (n_devices && n_devices != options->n_devices) {
        cli_error("-ts has %zu shares, but --devices is %zu", options->n_devices, (size_t)n_devices);
        return false;
    }
    return true;
}

static bool is_contiguous(const gk_findings *findings)
{
    static const char *const breaks[] = {"gap", "overlap", "order", "offset"};
    const gk_finding *finding;
    for (size_t i = 0; (finding = gk_findings_get(findings, i)); i++)
        for (size_t k = 0; k < GK_COUNT_OF(breaks); k++)
            if (strcmp(finding->rule->id, breaks[k]) == 0)
                return false;
    return true;
}

static int audit(const cli_args *args, const gk_model *model, const gk_layout_options *options, gk_findings *findings)
{
    gk_error err;
    gk_layout *layout;
    if (gk_layout_new(model, options, findings, &layout, &err) != GK_OK)
        return cli_fail(&err);
    const layout_report report = {model, layout, gk_layout_get_options(layout), findings, is_contiguous(findings)};
    const int status =
        cli_flag(args, "--json") ? layout_print_json(&report) : layout_print_text(&report, cli_flag(args, "--all"));
    gk_layout_free(layout);
    return status;
}

static int run_file(const cli_args *args)
{
    gk_layout_options options = {.size = sizeof options};
    float shares[GK_MAX_GPUS];
    if (!read_options(args, &options, shares))
        return CLI_EXIT_ERROR;

    gk_error err;
    gk_findings *findings;
    gk_model *model = NULL;
    const bool opened = gk_findings_new(&findings, &err) == GK_OK &&
                        gk_model_open_extents(cli_operand(args, 0), cli_transport(), findings, &model, &err) == GK_OK;
    const int status = opened ? audit(args, model, &options, findings) : cli_fail(&err);
    gk_model_close(model);
    gk_findings_free(findings);
    return status;
}

static int run(const cli_args *args)
{
    if (cli_operand(args, 0))
        return refuse_any(args, shape_options, "does not go with a FILE") ? CLI_EXIT_ERROR : run_file(args);
    if (!cli_flag(args, "--shape"))
        return cli_error("layout needs a FILE or --shape; see 'ggufkit layout --help'");
    return refuse_any(args, file_options, "goes with a FILE, not with --shape") ? CLI_EXIT_ERROR : layout_shape(args);
}

static void print_details(void)
{
    puts("\nSteps, joined by dots. Dimensions are in NumPy's order, and a negative one counts from the end:\n"
         "  narrow(DIM,START,LENGTH)  select(DIM,INDEX)   transpose(DIM,DIM)  permute(DIM...)\n"
         "  reshape(SIZE...)          broadcast(SIZE...)  contiguous()\n"
         "\nExamples:\n"
         "  ggufkit layout model.gguf -ts 3,1\n"
         "  ggufkit layout --shape 8,48 --view 'narrow(1,0,16).transpose(0,1)'");
}

static const cli_option options[] = {
    {.name = "--tokens", .value = "N", .help = "show the file's views at N tokens beside one (default: 512)"},
    {.name = "--devices", .value = "N", .help = "cut the file's tensors evenly over N devices (default: 2)"},
    {.name = "-ts", .value = "A,B", .help = "cut them by these shares instead, as llama.cpp does"},
    {.name = "--all", .help = "give each of the file's tensors a row, and do not fold layers"},
    {.name = "--shape",
     .value = "SIZES",
     .help = "in place of a file, a tensor such as 8,48, with the row length last"},
    {.name = "--view", .value = "STEPS", .help = "take this view of the shape"},
    {.name = "--type", .value = "TYPE", .help = "the shape's tensor type (default: F32)"},
    {.name = "--mirrored", .help = "every device of a tensor split holds the shape whole"},
    {.name = "--json", .help = "print one JSON document"},
    {0},
};

const cli_command cli_layout = {
    .name = "layout",
    .operands = "(FILE | --shape SIZES)",
    .max_operands = 1,
    .summary = "Show extents, strides, views and tensor-split cuts",
    .options = options,
    .print_details = print_details,
    .run = run,
};
