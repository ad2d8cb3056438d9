/* ggufkit report: one HTML page that shows a model. */
#include "tools/cli/commands.h"
#include "tools/commands/report/page.h"

#include <stdlib.h>

/* The output must be no file of any input. Output options name only one model, so this checks for each. */
static gk_status check_output(const report_facts *facts, const char *path, gk_output_options output, gk_error *err)
{
    gk_output_options against = {.size = sizeof against, .force = true, .source = facts->base};
    GK_TRY(gk_output_check(path, &against, err));
    against.source = facts->projector;
    GK_TRY(gk_output_check(path, &against, err));
    return gk_output_check(path, &output, err);
}

static gk_status save(const report_facts *facts, const char *path, const gk_output_options *output, gk_error *err)
{
    gk_buffer page = {0};
    report_write_page(&page, facts);
    gk_status status = gk_buffer_check(&page, err);
    if (status == GK_OK)
        status = gk_output_save(path, page.bytes, page.size, output, err);
    free(page.bytes);
    return status;
}

static gk_status make(report_facts *facts, const cli_args *args, gk_error *err)
{
    const char *path = cli_operand(args, 1);
    GK_TRY(report_open(facts, cli_operand(args, 0), cli_value(args, "--base"), err));
    const gk_output_options output = {
        .size = sizeof output, .force = cli_flag(args, "--force"), .source = facts->model};
    GK_TRY(check_output(facts, path, output, err)); /* fail before reading the weights */
    GK_TRY(report_gather(facts, err));
    return save(facts, path, &output, err);
}

static void warn(const report_facts *facts)
{
    const size_t n_errors = gk_findings_count(facts->findings, GK_SEVERITY_ERROR);
    if (n_errors)
        cli_warning("the model has %zu error%s, which the page lists", n_errors, n_errors == 1 ? "" : "s");
    if (!facts->is_intact && (facts->base || facts->is_deep))
        cli_warning("%s had no effect, since the model's data is damaged", facts->base ? "--base" : "--deep");
    if (gk_findings_count(facts->placement_findings, GK_SEVERITY_ERROR))
        cli_warning("the model cannot be placed as asked, and the page says why");
    else if (!facts->placement && facts->request.is_given)
        cli_warning("the page has no placement: %s", facts->unplaced.message);
}

static int run(const cli_args *args)
{
    uint64_t threads = 0;
    report_facts facts = {.is_deep = cli_flag(args, "--deep")};
    if (!cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads) || !place_read_request(args, &facts.request))
        return CLI_EXIT_ERROR;
    facts.threads = (size_t)threads;

    gk_error err;
    const int status = make(&facts, args, &err) == GK_OK ? CLI_EXIT_OK : cli_fail(&err);
    if (status == CLI_EXIT_OK)
        warn(&facts);
    report_free_facts(&facts);
    return status;
}

static void print_details(void)
{
    puts("\nThe options from --device on are those of 'ggufkit place'. The exit status is 0 whenever the page is\n"
         "written, whatever it says of the model.\n"
         "\nExamples:\n  ggufkit report model-Q4_K_M.gguf report.html --base model-f16.gguf\n"
         "  ggufkit report model.gguf report.html --device CUDA0=24GiB -c 32768 --fit");
}

static const cli_option options[] = {
    {.name = "--base", .value = "FILE", .help = "show each tensor's error against the model that it was made from"},
    {.name = "--deep", .help = "check every weight, as 'check --deep' does, and not only a sample"},
    {.name = "--threads", .value = "N", .help = "worker threads (default: one for each usable CPU)"},
    {.name = "--force", .help = "replace OUT.html if it exists"},
    PLACE_OWN_OPTIONS,
    PLACE_LLAMA_OPTIONS,
    {0},
};

const cli_command cli_report = {
    .name = "report",
    .operands = "FILE OUT.html",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Write one self-contained HTML page that shows a model",
    .options = options,
    .print_details = print_details,
    .run = run,
};
