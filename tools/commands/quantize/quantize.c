/* ggufkit quantize */
#include "tools/commands/quantize/quantize.h"

#include "libgguf/base/checked.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"

#include <stdlib.h>
#include <string.h>

static const cli_option options[] = {
    CLI_QUANTIZE_OPTIONS,
    {0},
};

void cli_print_mixes(void)
{
    fputs("\nTypes, in any letter case (Q3_K, Q4_K and Q5_K mean the _M mix):", stdout);
    for (size_t i = 0; gk_mix_name(i); i++)
        printf("%s%s", i % 10 ? " " : "\n  ", gk_mix_name(i));
    putchar('\n');
}

static void print_details(void)
{
    cli_print_mixes();
    puts("\nExamples:\n  ggufkit quantize model-f16.gguf model-q4.gguf Q4_K_M --imatrix imatrix.gguf\n"
         "  ggufkit quantize model-f16.gguf 'model-{type}.gguf' IQ3_M,Q4_K_M,Q8_0 --imatrix imatrix.gguf\n"
         "  ggufkit quantize model-f16.gguf model-4g.gguf --target-size 4G --imatrix imatrix.gguf");
}

bool cli_shard_limits(const cli_args *args, const char *size_option, const char *count_option, uint64_t *max_bytes,
                      uint64_t *max_tensors)
{
    if (!cli_bytes(args, size_option, max_bytes) || !cli_number(args, count_option, 1, UINT32_MAX, max_tensors))
        return false;
    if (cli_flag(args, size_option) && *max_tensors)
        cli_error("give %s or %s, not both", size_option, count_option);
    else if (cli_flag(args, size_option) && !*max_bytes)
        cli_error("%s must be more than 0", size_option);
    else
        return true;
    return false;
}

bool cli_read_part(const cli_args *args, uint32_t *number, uint32_t *count)
{
    const char *text = cli_value(args, "--part");
    if (!text)
        return true;
    char *end;
    const unsigned long part = strtoul(text, &end, 10);
    const unsigned long n_parts = *end == '/' ? strtoul(end + 1, &end, 10) : 0;
    if (*end || text[strspn(text, "0123456789/")] || part < 1 || part > n_parts || n_parts > UINT32_MAX) {
        cli_error("--part takes K/N, with K from 1 to N, not '%s'", text);
        return false;
    }
    *number = (uint32_t)part;
    *count = (uint32_t)n_parts;
    return true;
}

bool cli_has_target(const cli_args *args)
{
    return cli_flag(args, "--target-size") || cli_flag(args, "--target-bpw");
}

static bool read_target(const cli_args *args, gk_plan_options *plan)
{
    const char *bits = cli_value(args, "--target-bpw");
    char *end = NULL;
    if (bits)
        plan->target_bits_per_weight = strtod(bits, &end);
    if (!cli_bytes(args, "--target-size", &plan->target_bytes))
        return false;
    if (cli_flag(args, "--target-size") && !plan->target_bytes)
        plan->target_bytes = 1; /* 0 would mean no target, and this is refused with the size that can be met */
    if (!bits || (!*end && !bits[strspn(bits, "0123456789.")] && plan->target_bits_per_weight > 0))
        return true;
    cli_error("--target-bpw takes a number above 0, such as 4.5, not '%s'", bits);
    return false;
}

/* Whether the text is a type, or starts a list of types. */
static bool names_types(const char *text)
{
    char first[32] = "";
    const size_t length = strcspn(text, ",");
    if (length < sizeof first)
        memcpy(first, text, length);
    return !strpbrk(text, "./") && gk_mix_find(first);
}

int cli_quantize_run(const cli_args *args, cli_input_opener *open_input)
{
    const char *out = cli_operand(args, 1);
    if ((open_input || !cli_operand(args, 2)) && names_types(out))
        return cli_error("'%s' is a type, and OUT must come before it; a file of that name is ./%s", out, out);
    uint64_t threads = 0;
    uint64_t max_buffer = 0;
    gk_plan_options plan = {.type = cli_operand(args, 2),
                            .calibration = cli_value(args, "--calibration"),
                            .recipe_path = cli_value(args, "--save-recipe")};
    if (!cli_shard_limits(args, "--split-max-size", "--split-max-tensors", &plan.max_shard_bytes,
                          &plan.max_shard_tensors))
        return CLI_EXIT_ERROR;
    if (!cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads) || !cli_bytes(args, "--max-buffer", &max_buffer))
        return CLI_EXIT_ERROR;
    if (cli_flag(args, "--save-recipe") && !cli_flag(args, "--dry-run"))
        return cli_error("--save-recipe needs --dry-run (a model that has been written is itself a recipe)");
    if (!cli_read_part(args, &plan.part, &plan.n_parts) || !read_target(args, &plan))
        return CLI_EXIT_ERROR;
    plan.threads = threads;
    plan.flags |= cli_flag(args, "--force") ? GK_PLAN_REPLACE : 0;
    plan.flags |= cli_flag(args, "--metadata-shard") ? GK_PLAN_METADATA_SHARD : 0;

    cli_job job = cli_job_from(args, plan);
    job.output = out;
    job.open_input = open_input;
    job.args = args;
    job.backend.name = cli_value(args, "--backend");
    job.backend.devices = cli_value(args, "--device");
    job.backend.max_buffer = gk_max(max_buffer, cli_flag(args, "--max-buffer")); /* 0 would mean no limit */
    job.json = cli_flag(args, "--json");

    /* A pattern on the command line is an exception to any recipe. */
    const char *value;
    for (size_t i = 0; (value = cli_nth_value(args, "--tensor-type", i)); i++)
        cli_job_add_pattern(&job, value);
    for (size_t i = 0; (value = cli_nth_value(args, "--recipe", i)); i++)
        cli_job_add_recipe(&job, value);
    return cli_job_run(&job);
}

static int run(const cli_args *args)
{
    if (!cli_operand(args, 2) && !cli_has_target(args))
        return cli_error("too few arguments: give a TYPE or a target (usage: ggufkit quantize %s)",
                         cli_quantize.operands);
    return cli_quantize_run(args, NULL);
}

const cli_command cli_quantize = {
    .name = "quantize",
    .operands = "IN OUT [TYPE[,TYPE]...]",
    .min_operands = 2,
    .max_operands = 3,
    .summary = "Quantize a model to one or more of llama.cpp's types",
    .options = options,
    .print_details = print_details,
    .run = run,
};
