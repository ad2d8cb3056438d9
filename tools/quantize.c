/* ggufkit quantize */
#include "tools/commands.h"
#include "tools/print.h"
#include "tools/quantize_job.h"

static const cli_option options[] = {
    CLI_JOB_OPTIONS,
    {"--recipe", "FILE", "take types from a file of REGEX=TYPE lines, or from another GGUF", true},
    {"--save-recipe", "FILE", "with --dry-run, write the tensors' types as a recipe", false},
    {"--threads", "N", "worker threads (default: one for each usable CPU)", false},
    {"--backend", "NAME", "where to encode: auto (the default) or cpu", false},
    {"--json", NULL, "print the result as JSON", false},
    {"--force", NULL, "replace OUT if it exists, or a stopped run's work", false},
    {0},
};

static void print_types(void)
{
    fputs("\nTypes, in any letter case (Q3_K, Q4_K and Q5_K mean the _M mix):", stdout);
    for (size_t i = 0; gk_mix_name(i); i++)
        printf("%s%s", i % 10 ? " " : "\n  ", gk_mix_name(i));
    puts("\n\nExamples:\n  ggufkit quantize model-f16.gguf model-q4.gguf Q4_K_M --imatrix imatrix.gguf\n"
         "  ggufkit quantize model-f16.gguf 'model-{type}.gguf' IQ3_M,Q4_K_M,Q8_0 --imatrix imatrix.gguf");
}

static int run(const cli_args *args)
{
    uint64_t threads = 0;
    if (!cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads))
        return CLI_EXIT_ERROR;
    if (cli_flag(args, "--save-recipe") && !cli_flag(args, "--dry-run"))
        return cli_error("--save-recipe needs --dry-run (a model that has been written is itself a recipe)");

    cli_job job = cli_job_from(args);
    job.output = cli_operand(args, 1);
    job.plan.type = cli_operand(args, 2);
    job.plan.flags |= cli_flag(args, "--force") ? GK_PLAN_REPLACE : 0;
    job.backend = cli_value(args, "--backend");
    job.save_recipe = cli_value(args, "--save-recipe");
    job.threads = threads;
    job.json = cli_flag(args, "--json");

    /* A pattern on the command line is an exception to any recipe. */
    const char *value;
    for (size_t i = 0; (value = cli_nth_value(args, "--tensor-type", i)); i++)
        cli_job_add_pattern(&job, value);
    for (size_t i = 0; (value = cli_nth_value(args, "--recipe", i)); i++)
        cli_job_add_recipe(&job, value);
    return cli_job_run(&job);
}

const cli_command cli_quantize = {
    .name = "quantize",
    .operands = "IN OUT TYPE[,TYPE]...",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "Quantize a model to one or more of llama.cpp's types",
    .options = options,
    .print_details = print_types,
    .run = run,
};
