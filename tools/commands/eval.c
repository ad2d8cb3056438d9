/* ggufkit eval */
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const cli_option options[] = {
    CLI_MEASURING_OPTIONS,
    {"--max-kld", "X", "exit 1 if the KL divergence is above X", false},
    {"--min-top1", "X", "exit 1 if top-token agreement is below X, from 0 to 1", false},
    {0},
};

typedef struct limits {
    double max_kld, min_top1;
} limits;

static bool read_limit(const cli_args *args, const char *name, double most, const char *range, double *out)
{
    const char *text = cli_value(args, name);
    if (!text)
        return true;
    char *end;
    *out = strtod(text, &end);
    if (end > text && !*end && isfinite(*out) && *out >= 0 && *out <= most)
        return true;
    cli_error("%s takes a number %s, not '%s'", name, range, text);
    return false;
}

static int print_json(const gk_evaluation *e, bool passed)
{
    return cli_json_print_document(json_pack(
        "{so so so so so so so so sI sI sI sb}", "kld", cli_json_real(e->kld), "kld_error", cli_json_real(e->kld_error),
        "top1_agreement", cli_json_real(e->top1_agreement), "top1_agreement_error",
        cli_json_real(e->top1_agreement_error), "perplexity", cli_json_real(e->perplexity), "perplexity_error",
        cli_json_real(e->perplexity_error), "base_perplexity", cli_json_real(e->base_perplexity),
        "base_perplexity_error", cli_json_real(e->base_perplexity_error), "chunks", (json_int_t)e->n_chunks, "context",
        (json_int_t)e->chunk_tokens, "scored_tokens", (json_int_t)e->n_scored, "passed", passed));
}

static int print_text(const gk_evaluation *e)
{
    printf("KL divergence    %.6f +- %.6f\n", e->kld, e->kld_error);
    printf("Same top token   %.2f%% +- %.2f%%\n", 100 * e->top1_agreement, 100 * e->top1_agreement_error);
    printf("Perplexity       %.4f +- %.4f\n", e->perplexity, e->perplexity_error);
    printf("Base perplexity  %.4f +- %.4f\n", e->base_perplexity, e->base_perplexity_error);
    printf("Scored tokens    %s, in %" PRIu64 " chunk%s of %" PRIu64 "\n", cli_grouped(e->n_scored).text, e->n_chunks,
           e->n_chunks == 1 ? "" : "s", e->chunk_tokens);
    return CLI_EXIT_OK;
}

static int report(const cli_args *args, const gk_evaluation *e, limits asked)
{
    const bool strays = e->kld > asked.max_kld;
    const bool disagrees = e->top1_agreement < asked.min_top1;
    const int status = cli_flag(args, "--json") ? print_json(e, !strays && !disagrees) : print_text(e);
    if (strays)
        cli_error("the KL divergence, %g, is above --max-kld %g", e->kld, asked.max_kld);
    if (disagrees)
        cli_error("top-token agreement, %g, is below --min-top1 %g", e->top1_agreement, asked.min_top1);
    return status == CLI_EXIT_OK && (strays || disagrees) ? CLI_EXIT_FOUND : status;
}

static gk_status evaluate(const cli_args *args, const gk_measure_options *how, gk_model *models[2], gk_evaluation *out,
                          gk_error *err)
{
    const gk_runner *runner;
    GK_TRY(cli_open_to_run(cli_operand(args, 0), &models[0], err));
    GK_TRY(cli_open_to_run(cli_operand(args, 1), &models[1], err));
    GK_TRY(cli_load_runner(&runner, err));
    return gk_evaluate(runner, models[0], models[1], cli_operand(args, 2), how, out, err);
}

static int run(const cli_args *args)
{
    cli_measuring measuring;
    limits asked = {.max_kld = INFINITY};
    if (!cli_measuring_read(&measuring, args, "Evaluating") ||
        !read_limit(args, "--max-kld", INFINITY, "of 0 or more", &asked.max_kld) ||
        !read_limit(args, "--min-top1", 1, "from 0 to 1", &asked.min_top1))
        return CLI_EXIT_ERROR;

    gk_model *models[2] = {NULL, NULL};
    gk_evaluation result = {.size = sizeof result};
    gk_error err;
    const gk_status status = evaluate(args, &measuring.options, models, &result, &err);
    cli_watcher_end(&measuring.watcher, status);
    const int exit_status = status == GK_OK ? report(args, &result, asked) : cli_fail(&err);
    gk_model_close(models[0]);
    gk_model_close(models[1]);
    cli_die_if_signalled();
    return exit_status;
}

static void print_details(void)
{
    puts("\nExample:\n  ggufkit eval model-f16.gguf model-q4.gguf held-out.txt --chunks 32 --max-kld 0.05");
}

const cli_command cli_eval = {
    .name = "eval",
    .operands = "BASE QUANTIZED TEXT",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "Measure how far a quantized model strays from its source",
    .options = options,
    .print_details = print_details,
    .run = run,
};
