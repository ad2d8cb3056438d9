/* ggufkit merge */
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/commands/edit/rewrite.h"

static const cli_option options[] = {
    {"--delete-shards", NULL, "delete each shard once its data is safe; if stopped, run it again", false},
    CLI_REWRITE_OPTIONS,
    {0},
};

static void print_details(void)
{
    puts("\nSHARD is any shard of the set.\n"
         "\nExample:\n  ggufkit merge model-00001-of-00003.gguf model.gguf --delete-shards");
}

static int run(const cli_args *args)
{
    if (cli_flag(args, "--delete-shards"))
        return cli_merge_and_delete(args);
    gk_error err;
    if (gk_merge_check_finished(cli_operand(args, 1), &err) != GK_OK)
        return cli_fail(&err);
    return cli_rewrite(args, "Merging", (gk_rewrite_options){0});
}

const cli_command cli_merge = {
    .name = "merge",
    .operands = "SHARD OUT",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Join a model's shards into one file",
    .options = options,
    .print_details = print_details,
    .run = run,
};
