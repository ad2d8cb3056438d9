/* ggufkit inspect: what a model's header says. */
#include "tools/commands/inspect/inspect.h"

#include "tools/cli/commands.h"
#include "tools/cli/input.h"

#include <stdlib.h>

static int run(const cli_args *args)
{
    gk_error err;
    gk_model *model;
    if (cli_open_model(cli_operand(args, 0), &model, &err) != GK_OK)
        return cli_fail(&err);

    inspect_summary summary = {0};
    int status = CLI_EXIT_OK;
    if (!inspect_summarize(model, &summary))
        status = cli_error("out of memory");
    else if (cli_flag(args, "--json"))
        status = inspect_print_json(model, &summary);
    else
        inspect_print_text(model, &summary, cli_flag(args, "--whole"));
    free(summary.types);
    gk_model_close(model);
    return status;
}

static const cli_option options[] = {
    {.name = "--whole", .help = "do not shorten long strings and arrays"},
    {.name = "--json", .help = "print one JSON document, with every value whole"},
    {0},
};

const cli_command cli_inspect = {
    .name = "inspect",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Show a model's summary, metadata and tensors",
    .options = options,
    .run = run,
};
