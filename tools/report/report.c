/* ggufkit report */
#include "tools/commands.h"
#include "tools/print.h"

static const cli_option options[] = {{0}};

static int run(const cli_args *args)
{
    (void)args;
    return cli_error("report is not built yet");
}

const cli_command cli_report = {.name = "report",
                                .operands = "FILE OUT.html",
                                .min_operands = 2,
                                .max_operands = 2,
                                .summary = "Write a page that shows a model",
                                .options = options,
                                .run = run};
