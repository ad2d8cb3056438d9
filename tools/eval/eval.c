/* ggufkit eval */
#include "tools/commands.h"
#include "tools/print.h"

static const cli_option options[] = {{0}};

static int run(const cli_args *args)
{
    (void)args;
    return cli_error("eval is not built yet");
}

const cli_command cli_eval = {.name = "eval",
                              .operands = "BASE QUANTIZED TEXT",
                              .min_operands = 3,
                              .max_operands = 3,
                              .summary = "Measure how far a quantized model strays from its source",
                              .options = options,
                              .run = run};
