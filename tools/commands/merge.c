/* ggufkit merge */
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/cli/watch/watcher.h"
#include "tools/commands/edit/report.h"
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

static int consume(const cli_args *args)
{
    gk_consumption job = {.shard = cli_operand(args, 0),
                          .output = cli_operand(args, 1),
                          .flags = cli_rewrite_flags(args),
                          .dry_run = cli_flag(args, "--dry-run")};
    cli_watcher watcher = {.warnings = &job.warnings};
    job.run = cli_watcher_start(&watcher, "Merging");
    gk_error err;
    const gk_status status = gk_consume_shards(&job, &err);
    cli_watcher_end(&watcher, status);
    int exit_status;
    if (status == GK_OK)
        exit_status = (cli_flag(args, "--json") ? cli_consumption_json : cli_consumption_text)(&job, watcher.seconds);
    else
        exit_status = cli_fail(&err);
    gk_warnings_clear(&job.warnings);
    cli_die_if_signalled();
    return exit_status;
}

static int run(const cli_args *args)
{
    if (cli_flag(args, "--delete-shards"))
        return consume(args);
    gk_error err;
    if (gk_check_no_consumption(cli_operand(args, 1), &err) != GK_OK)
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
