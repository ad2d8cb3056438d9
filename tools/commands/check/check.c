/* ggufkit check: whether models are sound. */
#include "libgguf/base/checked.h"
#include "libgguf/base/paths.h"
#include "tools/cli/commands.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/commands/check/report.h"

#include <ggufkit/check.h>
#include <ggufkit/deep.h>
#include <ggufkit/measure.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct format {
    const char *name;
    int (*print)(const check_report *report); /* NULL for text */
} format;

static const format formats[] = {
    {"text", NULL}, {"json", check_print_json}, {"sarif", check_print_sarif}, {"junit", check_print_junit}};

typedef struct operand {
    const char *name;
    char *path;   /* the name without a URL's credentials and query */
    bool is_done; /* it was checked as a shard of an earlier operand */
} operand;

typedef struct job {
    const format *format;
    gk_policy *policy;
    gk_model *base;
    const gk_runner *runner; /* for --load */
    bool is_deep;
    gk_deep_options deep;
    operand *operands;
    size_t n_operands;
    check_report report;
} job;

static const format *choose_format(const cli_args *args)
{
    const bool wants_json = cli_flag(args, "--json");
    const char *name = cli_value(args, "--format");
    if (!name)
        name = wants_json ? "json" : "text";
    for (size_t i = 0; i < GK_COUNT_OF(formats); i++) {
        if (strcasecmp(name, formats[i].name) != 0)
            continue;
        if (!wants_json || formats[i].print == check_print_json)
            return &formats[i];
        cli_error("--json contradicts --format %s", name);
        return NULL;
    }
    cli_error("--format: '%s' is not text, json, sarif or junit", name);
    return NULL;
}

/* Returns whether every rule that was asked for could be applied. */
static bool examine(job *j, size_t index, gk_error *err)
{
    gk_findings *findings = j->report.findings;
    gk_model *model;
    gk_model_open_checked(j->operands[index].name, cli_transport(), findings, &model, err);
    for (size_t i = index + 1; model && i < j->n_operands; i++)
        j->operands[i].is_done = j->operands[i].is_done || gk_model_has_shard(model, j->operands[i].path);

    const gk_condition condition = model ? gk_model_condition(model) : GK_CONDITION_BROKEN;
    const bool is_base = j->base && gk_model_has_shard(j->base, j->operands[index].path);
    if (j->base && !is_base && condition != GK_CONDITION_BROKEN)
        gk_check_base(model, j->base, findings, err);
    if (j->is_deep && condition == GK_CONDITION_SOUND)
        gk_check_weights(model, &j->deep, findings, err);
    if (j->runner && condition == GK_CONDITION_SOUND)
        gk_check_loading(j->runner, model, findings, err);
    if (j->policy)
        gk_policy_apply(j->policy, condition == GK_CONDITION_BROKEN ? NULL : model, findings, err);
    gk_model_close(model);
    return condition <= (j->is_deep || j->runner ? GK_CONDITION_SOUND : GK_CONDITION_MISPLACED);
}

static int check_model(job *j, size_t index)
{
    check_report *report = &j->report;
    check_result *result = &report->results[report->n_results++];
    *result = (check_result){.path = j->operands[index].path, .first = report->n_results > 1 ? result[-1].end : 0};
    const bool is_complete = examine(j, index, &result->error);
    const gk_finding *finding;
    for (result->end = result->first; (finding = gk_findings_get(report->findings, result->end)); result->end++)
        result->counts[finding->severity]++;

    if (!j->format->print)
        check_print_text(report, result);
    const int status = check_status(report, result);
    if (status == CLI_EXIT_ERROR)
        cli_fail(&result->error);
    else if (status == CLI_EXIT_OK && !is_complete)
        cli_warning("%s: the policy lets its damage pass, but that damage kept other rules from running", result->path);
    return status;
}

static int check_all(job *j, const cli_args *args)
{
    gk_error err;
    const char *policy = cli_value(args, "--policy"), *base = cli_value(args, "--base");
    if ((cli_flag(args, "--load") && gk_runner_load(&j->runner, &err) != GK_OK) ||
        (policy && gk_policy_read(policy, &j->policy, &err) != GK_OK) ||
        (base && cli_open_model(base, &j->base, &err) != GK_OK) || gk_findings_new(&j->report.findings, &err) != GK_OK)
        return cli_fail(&err);
    const gk_rule *rule;
    for (size_t i = 0; j->policy && !j->is_deep && (rule = gk_rule_get(i)); i++)
        if (rule->reads_weights && gk_policy_severity(j->policy, rule, &(gk_severity){0}))
            cli_warning("the policy grades %s, which only --deep looks for", rule->id);
    j->operands = calloc(j->n_operands, sizeof *j->operands);
    j->report.results = calloc(j->n_operands, sizeof *j->report.results);
    if (!j->operands || !j->report.results)
        return cli_error("out of memory");
    for (size_t i = 0; i < j->n_operands; i++) {
        j->operands[i].name = cli_operand(args, i);
        if (!(j->operands[i].path = gk_name_shown(j->operands[i].name)))
            return cli_error("out of memory");
    }

    int worst = CLI_EXIT_OK;
    for (size_t i = 0; i < j->n_operands; i++) {
        const int status = j->operands[i].is_done ? CLI_EXIT_OK : check_model(j, i);
        worst = status > worst ? status : worst;
    }
    return j->format->print && j->format->print(&j->report) != CLI_EXIT_OK ? CLI_EXIT_ERROR : worst;
}

static int list_rules(const job *j)
{
    if (j->n_operands > 0)
        return cli_error("--list-rules takes no FILE");
    if (j->format->print && j->format->print != check_print_json)
        return cli_error("--list-rules prints text or json, not %s", j->format->name);
    return check_print_rules(j->format->print != NULL);
}

static int run(const cli_args *args)
{
    uint64_t n_threads = 0;
    job j = {.format = choose_format(args), .is_deep = cli_flag(args, "--deep")};
    if (!j.format || !cli_number(args, "--threads", 1, CLI_MAX_THREADS, &n_threads))
        return CLI_EXIT_ERROR;
    while (cli_operand(args, j.n_operands))
        j.n_operands++;
    if (cli_flag(args, "--list-rules"))
        return list_rules(&j);
    if (j.n_operands == 0)
        return cli_error("check needs a FILE (see 'ggufkit check --help')");

    j.deep = (gk_deep_options){.size = sizeof j.deep, .threads = (size_t)n_threads};
    j.report.failing = cli_flag(args, "--strict") ? GK_SEVERITY_WARNING : GK_SEVERITY_ERROR;
    j.report.is_whole = cli_flag(args, "--whole");
    const int status = check_all(&j, args);
    gk_policy_free(j.policy);
    gk_model_close(j.base);
    gk_findings_free(j.report.findings);
    free(j.report.results);
    for (size_t i = 0; j.operands && i < j.n_operands; i++)
        free(j.operands[i].path);
    free(j.operands);
    return status;
}

static void print_details(void)
{
    puts("\nExits 0 if every model passes, 1 if one has an error, and 2 if a file or the policy cannot be read.");
}

static const cli_option options[] = {
    {.name = "--deep", .help = "also read the weights, for NaN, infinity and zeros"},
    {.name = "--load", .help = "also have libllama load each model and run a few tokens"},
    {.name = "--strict", .help = "fail on warnings too"},
    {.name = "--base", .value = "MODEL", .help = "check that each projector or adapter fits this model"},
    {.name = "--policy", .value = "FILE", .help = "take limits and severities from a file"},
    {.name = "--format", .value = "NAME", .help = "text (the default), json, sarif or junit"},
    {.name = "--json", .help = "the same as --format json"},
    {.name = "--whole", .help = "in text, list every finding of a rule that has many"},
    {.name = "--threads", .value = "N", .help = "how many threads --deep uses (default: one for each CPU)"},
    {.name = "--list-rules", .help = "print each rule's id, severity, cause and remedy"},
    {0},
};

const cli_command cli_check = {
    .name = "check",
    .operands = "FILE...",
    .max_operands = SIZE_MAX,
    .summary = "Find what is wrong with models, before a runtime does",
    .options = options,
    .print_details = print_details,
    .run = run,
};
