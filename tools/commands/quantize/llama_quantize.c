/* The command when it is called by the name llama-quantize: that tool's arguments, and its habits. */
#include "libgguf/base/paths.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/commands/quantize/job.h"

#include <ggufkit/encode.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const cli_option options[] = {
    CLI_JOB_OPTIONS,
    {"--tensor-type-file", "FILE", "take more REGEX=TYPE rules from a file", true},
    {"--max-buffer-size", "MiB", "accepted for scripts: weights are always held a few MiB at a time", false},
    {0},
};

static void print_types(void)
{
    puts("\nThis is ggufkit " GGUFKIT_VERSION ". The allowed quantization types, by number or name:");
    for (size_t i = 0; gk_mix_name(i); i++) {
        const gk_mix *mix = gk_mix_find(gk_mix_name(i));
        if (mix->copies)
            printf("          %-9s : each tensor keeps its type\n", mix->name);
        else if (!mix->has_large_ends)
            printf("  %2u  or  %-9s : mostly %s\n", (unsigned)mix->file_type, mix->name, gk_type_name(mix->type));
        if (mix->alias)
            printf("  %2u  or  %-9s : alias for %s\n", (unsigned)mix->file_type, mix->alias, mix->name);
    }
}

static bool is_integer(const char *text, long *number)
{
    char *end;
    *number = strtol(text, &end, 10);
    return end > text && !*end;
}

/* Finds a mix by name or by number. Sets *label to what llama-quantize calls it in a default output's name. */
static const gk_mix *find_mix(const char *text, const char **label)
{
    long number;
    const bool numbered = is_integer(text, &number);
    const char *name = numbered ? gk_file_type_name((uint64_t)number) : text;
    const gk_mix *mix = name ? gk_mix_find(name) : NULL;
    if (mix)
        *label = mix->alias && (numbered || strcasecmp(text, mix->alias) == 0) ? mix->alias : mix->name;
    return mix;
}

/* Patterns and files of patterns keep their order. llama-quantize ignores both under a float type, and ignores all
 * overrides under COPY. So do we, because a script's outputs must not change with the tool. */
static void take_overrides(const cli_args *args, const gk_mix *mix, cli_job *job)
{
    if (mix->copies)
        job->plan.output_tensor_type = job->plan.token_embedding_type = NULL;
    const char *name;
    const char *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        const bool is_pattern = strcmp(name, "--tensor-type") == 0;
        const bool is_file = strcmp(name, "--tensor-type-file") == 0;
        const bool is_role = strcmp(name, "--output-tensor-type") == 0 || strcmp(name, "--token-embedding-type") == 0;
        if (is_role ? mix->copies : (is_pattern || is_file) && !gk_type_is_quantized(mix->type))
            cli_warning("%s '%s' has no effect with %s ('ggufkit quantize' would apply it)", name, value, mix->name);
        else if (is_pattern)
            cli_job_add_pattern(job, value);
        else if (is_file)
            cli_job_add_recipe(job, value);
    }
}

static int run(const cli_args *args)
{
    const char *label = NULL;
    const size_t type_at = find_mix(cli_operand(args, 1), &label) || !cli_operand(args, 2) ? 1 : 2;
    const gk_mix *mix = find_mix(cli_operand(args, type_at), &label);
    if (!mix)
        return cli_error("'%s' is not a type (see 'llama-quantize --help')", cli_operand(args, type_at));
    long threads = 0;
    const char *thread_count = cli_operand(args, type_at + 1);
    if (thread_count && !is_integer(thread_count, &threads))
        return cli_error("'%s' is not a number of threads", thread_count);
    if (cli_operand(args, type_at + 2))
        return cli_error("unexpected argument '%s'", cli_operand(args, type_at + 2));

    uint64_t unused;
    if (!cli_number(args, "--max-buffer-size", 1, INT32_MAX, &unused))
        return CLI_EXIT_ERROR;

    cli_job job =
        cli_job_from(args, (gk_plan_options){.type = mix->name, .flags = GK_PLAN_REPLACE | GK_PLAN_LLAMA_QUANTIZE});
    char *beside_input =
        gk_aprintf("%.*sggml-model-%s.gguf", (int)(gk_path_base(job.input) - job.input), job.input, label);
    job.out_of_memory |= !beside_input;
    if (!job.dry_run)
        job.output = type_at == 2 ? cli_operand(args, 1) : beside_input;
    job.plan.threads = threads > 0 ? (size_t)threads : 0;
    take_overrides(args, mix, &job);
    const int status = cli_job_run(&job);
    free(beside_input);
    return status;
}

const cli_command cli_llama_quantize = {
    .name = "llama-quantize",
    .is_program = true,
    .operands = "IN [OUT] TYPE [THREADS]",
    .min_operands = 2,
    .max_operands = 4,
    .summary = "Quantize a model to OUT, or to ggml-model-TYPE.gguf beside IN, replacing any such file",
    .options = options,
    .print_details = print_types,
    .run = run,
};
