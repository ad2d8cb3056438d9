/* ggufkit calibrate */
#include "tools/commands.h"
#include "tools/print.h"

static const cli_option options[] = {{0}};

static int run(const cli_args *args)
{
    (void)args;
    return cli_error("calibrate is not built yet");
}

const cli_command cli_calibrate = {.name = "calibrate",
                                   .operands = "MODEL TEXT OUT",
                                   .min_operands = 3,
                                   .max_operands = 3,
                                   .summary = "Run a model on a text, and write its importance matrix",
                                   .options = options,
                                   .run = run};
