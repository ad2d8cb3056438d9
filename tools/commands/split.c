/* ggufkit split */
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/commands/edit/rewrite.h"
#include "tools/commands/quantize/quantize.h"

static const cli_option options[] = {
    CLI_SHARD_OPTIONS("--"),
    CLI_REWRITE_OPTIONS,
    {0},
};

static void print_details(void)
{
    puts("\nThe shards are PREFIX-00001-of-0000N.gguf and so on, as llama.cpp expects.\n"
         "\nExample:\n  ggufkit split model.gguf upload/model --max-size 50G --metadata-shard");
}

static int run(const cli_args *args)
{
    gk_rewrite_options request = {.flags = cli_flag(args, "--metadata-shard") ? GK_PLAN_METADATA_SHARD : 0};
    if (!cli_shard_limits(args, "--max-size", "--max-tensors", &request.max_shard_bytes, &request.max_shard_tensors))
        return CLI_EXIT_ERROR;
    if (!request.max_shard_bytes && !request.max_shard_tensors && !request.flags)
        return cli_error("split needs --max-size, --max-tensors or --metadata-shard (see 'ggufkit split --help')");
    return cli_rewrite(args, "Splitting", request);
}

const cli_command cli_split = {
    .name = "split",
    .operands = "IN PREFIX",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Cut a model into shards",
    .options = options,
    .print_details = print_details,
    .run = run,
};
