/* ggufkit quantize */
#include "quant/backend.h"
#include "tools/commands.h"
#include "tools/print.h"
#include "tools/quantize_progress.h"
#include "tools/quantize_report.h"

#include <ggufkit/backend.h>
#include <ggufkit/quantize.h>

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MAX_THREADS = 65536
};

static const cli_option options[] = {
    {"--imatrix", "FILE", "weight the errors by this importance matrix (GGUF or .dat)", false},
    {"--pure", NULL, "use the mix's main type for every matrix", false},
    {"--tensor-type", "REGEX=TYPE", "give TYPE to the matrices that match; the first match wins", true},
    {"--output-tensor-type", "TYPE", "give TYPE to the output matrix", false},
    {"--token-embedding-type", "TYPE", "give TYPE to the token embedding", false},
    {"--allow-requantize", NULL, "accept quantized input, at a cost in quality", false},
    {"--threads", "N", "worker threads (default: one for each usable CPU)", false},
    {"--backend", "NAME", "where to encode: auto (the default) or cpu", false},
    {"--dry-run", NULL, "show each tensor's type and the exact size, and write nothing", false},
    {"--json", NULL, "print the result as JSON", false},
    {"--force", NULL, "replace OUT if it exists", false},
    {"--no-check", NULL, "accept input that looks unfinished or mismatched", false},
    {0},
};

static void print_types(void)
{
    fputs("\nTypes, in any letter case (Q3_K, Q4_K and Q5_K mean the _M mix):", stdout);
    for (size_t i = 0; gk_mix_name(i); i++)
        printf("%s%s", i % 10 ? " " : "\n  ", gk_mix_name(i));
    puts("\n\nExample:\n  ggufkit quantize model-f16.gguf model-q4.gguf Q4_K_M --imatrix imatrix.gguf");
}

/* ---- Signals ---- */

static atomic_int caught_signal;

static void catch_signal(int number)
{
    caught_signal = number;
}

/* A signal that the caller ignores, as nohup does, stays ignored. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) != 0 || action.sa_handler == SIG_IGN)
            continue;
        action.sa_handler = catch_signal;
        action.sa_flags = SA_RESTART;
        sigaction(numbers[i], &action, NULL);
    }
}

static bool on_progress(void *bar, uint64_t done, uint64_t total)
{
    cli_progress_show(bar, done, total);
    return !caught_signal;
}

/* ---- The job ---- */

static gk_status make_plan(const cli_args *args, const gk_model *model, gk_plan **plan, gk_error *err)
{
    const size_t n_patterns = cli_count(args, "--tensor-type");
    const char **patterns = calloc(n_patterns + 1, sizeof *patterns);
    if (!patterns)
        return gk_fail_memory(err);
    for (size_t i = 0; i < n_patterns; i++)
        patterns[i] = cli_nth_value(args, "--tensor-type", i);

    const gk_plan_options request = {
        .size = sizeof request,
        .flags = (cli_flag(args, "--pure") ? GK_PLAN_PURE : 0) |
                 (cli_flag(args, "--allow-requantize") ? GK_PLAN_ALLOW_REQUANTIZE : 0) |
                 (cli_flag(args, "--force") ? GK_PLAN_REPLACE : 0) |
                 (cli_flag(args, "--no-check") ? GK_PLAN_NO_CHECK : 0),
        .type = cli_operand(args, 2),
        .imatrix = cli_value(args, "--imatrix"),
        .tensor_types = patterns,
        .n_tensor_types = n_patterns,
        .output_tensor_type = cli_value(args, "--output-tensor-type"),
        .token_embedding_type = cli_value(args, "--token-embedding-type"),
    };
    const gk_status status = gk_plan_create(model, cli_operand(args, 1), &request, plan, err);
    free(patterns);
    return status;
}

/* Prints those from number `first`, and returns how many there are in all. */
static size_t print_warnings(const gk_plan *plan, size_t first)
{
    for (; gk_plan_warning(plan, first); first++)
        cli_warning("%s", gk_plan_warning(plan, first));
    return first;
}

static int carry_out(const cli_args *args, const gk_model *model, gk_plan *plan, const gk_backend *backend,
                     size_t threads)
{
    cli_outcome outcome = {.model = model,
                           .plan = plan,
                           .output = cli_operand(args, 1),
                           .backend = backend->name,
                           .device = backend->device,
                           .dry_run = cli_flag(args, "--dry-run")};
    const size_t n_warnings = print_warnings(plan, 0);
    cli_warn_of_fallbacks(plan);

    if (!outcome.dry_run) {
        cli_progress bar = cli_progress_start(gk_plan_type(plan));
        const gk_run_options how = {.size = sizeof how, .threads = threads, .progress = on_progress, .context = &bar};
        gk_error err;
        catch_signals();
        const gk_status status = gk_plan_run(plan, backend, &how, &err);
        outcome.seconds = cli_progress_end(&bar);
        if (status != GK_OK)
            return cli_fail(&err);
        caught_signal = 0; /* too late: the output is whole, so say so */
        print_warnings(plan, n_warnings);
    }
    return cli_flag(args, "--json") ? cli_report_json(&outcome) : cli_report_text(&outcome);
}

static int run(const cli_args *args)
{
    uint64_t threads = 0;
    if (!cli_number(args, "--threads", 1, MAX_THREADS, &threads))
        return CLI_EXIT_ERROR;

    gk_backend *backend = NULL;
    gk_model *model = NULL;
    gk_plan *plan = NULL;
    gk_error err;
    const bool ready = gk_backend_open(cli_value(args, "--backend"), &backend, &err) == GK_OK &&
                       gk_model_open(cli_operand(args, 0), &model, &err) == GK_OK &&
                       make_plan(args, model, &plan, &err) == GK_OK;
    const int status = ready ? carry_out(args, model, plan, backend, threads) : cli_fail(&err);
    gk_plan_free(plan);
    gk_model_close(model);
    gk_backend_close(backend);

    /* Dying of the signal, now that all is tidy, lets a shell's loop over many types stop too. */
    if (caught_signal) {
        signal(caught_signal, SIG_DFL);
        raise(caught_signal);
    }
    return status;
}

const cli_command cli_quantize = {
    .name = "quantize",
    .operands = "IN OUT TYPE",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "Quantize a model to one of llama.cpp's types",
    .options = options,
    .print_details = print_types,
    .run = run,
};
