/* ggufkit eval */
#include "libgguf/base/error.h"
#include "libgguf/base/paths.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const cli_option options[] = {
    CLI_MEASURING_OPTIONS,
    {"--max-kld", "X", "exit 1 if the KL divergence is above X", false},
    {"--min-top1", "X", "exit 1 if top-token agreement is below X, from 0 to 1", false},
    {"--plot", "FILE", "draw divergence against size, as SVG", false},
    {"--force", NULL, "replace the plot if it exists", false},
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

/* Each array has an item for each quantized model. */
typedef struct job {
    const cli_args *args;
    limits asked;
    size_t count;
    const char **operands; /* all of them, and NULL */
    gk_model *base, **models;
    gk_evaluation *results, **result_list;
    gk_plot_point *points;
} job;

static bool passes(const job *j, size_t index)
{
    return j->results[index].kld <= j->asked.max_kld && j->results[index].top1_agreement >= j->asked.min_top1;
}

static json_t *measures_json(const gk_evaluation *e, bool passed)
{
    return json_pack("{so so so so so so so sb}", "kld", cli_json_real(e->kld), "kld_error",
                     cli_json_real(e->kld_error), "kld_99", cli_json_real(e->kld_99), "top1_agreement",
                     cli_json_real(e->top1_agreement), "top1_agreement_error", cli_json_real(e->top1_agreement_error),
                     "perplexity", cli_json_real(e->perplexity), "perplexity_error", cli_json_real(e->perplexity_error),
                     "passed", passed);
}

/* Returns one object with the members of both, or NULL if memory has run out. It takes both. */
static json_t *joined(json_t *first, json_t *second)
{
    if (json_object_update_new(first, second) == 0)
        return first;
    json_decref(first);
    return NULL;
}

static int print_json(const job *j, bool passed)
{
    json_t *files = json_array();
    for (size_t i = 0; i < j->count; i++) {
        json_t *file =
            json_pack("{so sI}", "file", cli_json_string(j->operands[1 + i]), "bytes", (json_int_t)j->points[i].bytes);
        cli_json_append(&files, joined(file, measures_json(&j->results[i], passes(j, i))));
    }
    const gk_evaluation *e = j->results;
    json_t *shared = json_pack("{so so sI sI sI sb so}", "base_perplexity", cli_json_real(e->base_perplexity),
                               "base_perplexity_error", cli_json_real(e->base_perplexity_error), "chunks",
                               (json_int_t)e->n_chunks, "context", (json_int_t)e->chunk_tokens, "scored_tokens",
                               (json_int_t)e->n_scored, "passed", passed, "files", files);
    return cli_json_print_document(j->count == 1 ? joined(measures_json(e, passed), shared) : shared);
}

static void print_table(const job *j)
{
    puts("      Size  KL divergence            99th percentile  Same top  Perplexity  File");
    for (size_t i = 0; i < j->count; i++) {
        const gk_evaluation *e = &j->results[i];
        printf("%10s  %9.6f +- %-10.6f  %15.6f  %7.2f%%  %10.4f  ", cli_size(j->points[i].bytes).text, e->kld,
               e->kld_error, e->kld_99, 100 * e->top1_agreement, e->perplexity);
        cli_print_padded(stdout, j->operands[1 + i], 0);
        putchar('\n');
    }
    putchar('\n');
}

static void print_one(const gk_evaluation *e)
{
    printf("KL divergence    %.6f +- %.6f\n", e->kld, e->kld_error);
    printf("99th percentile  %.6f\n", e->kld_99);
    printf("Same top token   %.2f%% +- %.2f%%\n", 100 * e->top1_agreement, 100 * e->top1_agreement_error);
    printf("Perplexity       %.4f +- %.4f\n", e->perplexity, e->perplexity_error);
}

static int print_text(const job *j)
{
    const gk_evaluation *e = j->results;
    if (j->count == 1)
        print_one(e);
    else
        print_table(j);
    printf("Base perplexity  %.4f +- %.4f\n", e->base_perplexity, e->base_perplexity_error);
    printf("Scored tokens    %s, in %" PRIu64 " chunk%s of %" PRIu64 "\n", cli_grouped(e->n_scored).text, e->n_chunks,
           e->n_chunks == 1 ? "" : "s", e->chunk_tokens);
    return CLI_EXIT_OK;
}

static int report(const job *j)
{
    bool passed = true;
    for (size_t i = 0; i < j->count; i++)
        passed &= passes(j, i);
    const int status = cli_flag(j->args, "--json") ? print_json(j, passed) : print_text(j);
    for (size_t i = 0; i < j->count; i++) {
        const gk_evaluation *e = &j->results[i];
        const char *name = j->operands[1 + i];
        if (e->kld > j->asked.max_kld)
            cli_error("%s: the KL divergence, %g, is above --max-kld %g", name, e->kld, j->asked.max_kld);
        if (e->top1_agreement < j->asked.min_top1)
            cli_error("%s: top-token agreement, %g, is below --min-top1 %g", name, e->top1_agreement,
                      j->asked.min_top1);
    }
    return status == CLI_EXIT_OK && !passed ? CLI_EXIT_FOUND : status;
}

static gk_status open_models(job *j, gk_error *err)
{
    for (size_t i = 0; i < j->count + 2; i++)
        j->operands[i] = cli_operand(j->args, i);
    GK_TRY(cli_open_to_run(j->operands[0], &j->base, err));
    for (size_t i = 0; i < j->count; i++) {
        GK_TRY(cli_open_to_run(j->operands[1 + i], &j->models[i], err));
        j->result_list[i] = &j->results[i];
        j->results[i].size = sizeof *j->results;
        j->points[i].label = gk_path_base(j->operands[1 + i]);
        for (size_t shard = 0; shard < gk_model_shard_count(j->models[i]); shard++)
            j->points[i].bytes += gk_model_shard_size(j->models[i], shard);
    }
    return GK_OK;
}

static gk_status check_plot(const job *j, const char *path, gk_output_options *output, gk_error *err)
{
    *output = (gk_output_options){sizeof *output, cli_flag(j->args, "--force"), j->base, j->operands};
    for (size_t i = 0; i <= j->count; i++) {
        output->source = i < j->count ? j->models[i] : j->base;
        GK_TRY(gk_output_check(path, output, err));
    }
    return GK_OK;
}

static gk_status evaluate(job *j, const gk_measure_options *how, gk_error *err)
{
    if (!j->operands || !j->models || !j->results || !j->result_list || !j->points)
        return gk_fail_memory(err);
    GK_TRY(open_models(j, err));
    const char *plot = cli_value(j->args, "--plot");
    gk_output_options output;
    GK_TRY(plot ? check_plot(j, plot, &output, err) : GK_OK);
    const gk_runner *runner;
    GK_TRY(cli_load_runner(&runner, err));
    GK_TRY(gk_evaluate_each(runner, j->base, (const gk_model *const *)j->models, j->count, j->operands[j->count + 1],
                            how, j->result_list, err));
    for (size_t i = 0; i < j->count; i++)
        j->points[i].kld = j->results[i].kld;
    return plot ? gk_plot_divergence(j->points, j->count, plot, &output, err) : GK_OK;
}

static int run(const cli_args *args)
{
    cli_measuring measuring;
    job j = {.args = args, .asked.max_kld = INFINITY, .count = 1};
    if (!cli_measuring_read(&measuring, args, "Evaluating") ||
        !read_limit(args, "--max-kld", INFINITY, "of 0 or more", &j.asked.max_kld) ||
        !read_limit(args, "--min-top1", 1, "from 0 to 1", &j.asked.min_top1))
        return CLI_EXIT_ERROR;
    if (cli_flag(args, "--force") && !cli_flag(args, "--plot"))
        return cli_error("--force has no effect without --plot");
    while (cli_operand(args, j.count + 2))
        j.count++;
    j.operands = calloc(j.count + 3, sizeof *j.operands);
    j.models = calloc(j.count, sizeof(gk_model *));
    j.results = calloc(j.count, sizeof *j.results);
    j.result_list = calloc(j.count, sizeof(gk_evaluation *));
    j.points = calloc(j.count, sizeof *j.points);

    gk_error err;
    const gk_status status = evaluate(&j, &measuring.options, &err);
    cli_watcher_end(&measuring.watcher, status);
    const int exit_status = status == GK_OK ? report(&j) : cli_fail(&err);
    gk_model_close(j.base);
    for (size_t i = 0; j.models && i < j.count; i++)
        gk_model_close(j.models[i]);
    free((void *)j.operands);
    free((void *)j.models);
    free(j.results);
    free((void *)j.result_list);
    free(j.points);
    return exit_status;
}

static void print_details(void)
{
    puts("\nExample:\n  ggufkit eval model-f16.gguf model-q4.gguf held-out.txt --chunks 32 --max-kld 0.05");
}

const cli_command cli_eval = {
    .name = "eval",
    .operands = "BASE QUANTIZED... TEXT",
    .min_operands = 3,
    .max_operands = SIZE_MAX,
    .summary = "Measure how far quantized models stray from their source",
    .options = options,
    .print_details = print_details,
    .run = run,
};
