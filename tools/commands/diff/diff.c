/* ggufkit diff: how two models differ, and whether that is accepted. */
#include "libgguf/base/checked.h"
#include "tools/cli/commands.h"
#include "tools/cli/input.h"
#include "tools/commands/diff/report.h"
#include "tools/commands/inspect/values.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* fnmatch() stops at a NUL, so only the pattern "*" matches a name that holds one. */
static bool matches(const char *pattern, const gk_key_diff *diff)
{
    const gk_key *key = diff->a ? diff->a : diff->b;
    return strlen(key->name) == key->name_length ? fnmatch(pattern, key->name, 0) == 0 : strcmp(pattern, "*") == 0;
}

diff_verdict diff_key_verdict(const diff_report *report, const gk_key_diff *key)
{
    const char *pattern;
    for (size_t i = 0; key->changes && (pattern = cli_nth_value(report->args, "--ignore-key", i)); i++)
        if (matches(pattern, key))
            return DIFF_ACCEPTED;
    return key->changes ? DIFF_DIFFERENT : DIFF_SAME;
}

diff_verdict diff_tensor_verdict(const diff_report *report, const gk_tensor_diff *tensor)
{
    if (tensor->changes & GK_DIFF_UNREAD)
        return DIFF_UNKNOWN;
    const gk_weight_error *error = tensor->error;
    /* A tiny error can round to 0 in a double, so a tolerance of 0 also requires that no weight differs. */
    if (error && error->relative <= report->tolerance && (report->tolerance > 0 || error->n_differing == 0))
        return DIFF_ACCEPTED;
    return tensor->changes ? DIFF_DIFFERENT : DIFF_SAME;
}

int diff_status(const diff_report *report)
{
    if (report->keys[DIFF_DIFFERENT] || report->tensors[DIFF_DIFFERENT])
        return CLI_EXIT_FOUND;
    return report->tensors[DIFF_UNKNOWN] ? CLI_EXIT_ERROR : CLI_EXIT_OK;
}

size_t diff_items(const gk_key_diff *key, diff_item items[GK_DIFF_POSITIONS])
{
    gk_array a;
    gk_array b;
    size_t n = 0;
    if (!key->n_differing || !gk_value_array(&key->a->value, &a) || !gk_value_array(&key->b->value, &b))
        return 0;
    for (diff_item item = {0};
         n < gk_min(key->n_differing, GK_DIFF_POSITIONS) && gk_array_next(&a, &item.a) && gk_array_next(&b, &item.b);
         item.index++)
        if (item.index == key->positions[n])
            items[n++] = item;
    return n;
}

static void warn_of_unmatched_patterns(const diff_report *report)
{
    const char *pattern;
    for (size_t i = 0; (pattern = cli_nth_value(report->args, "--ignore-key", i)); i++) {
        size_t at = 0;
        while (gk_diff_key(report->diff, at) && !matches(pattern, gk_diff_key(report->diff, at)))
            at++;
        if (!gk_diff_key(report->diff, at))
            cli_warning("--ignore-key '%s' matches no key of either model", pattern);
    }
}

static int print_report(diff_report *report, const gk_model *a)
{
    const gk_key_diff *key;
    const gk_tensor_diff *tensor;
    const gk_tensor *unread = NULL;
    for (size_t i = 0; (key = gk_diff_key(report->diff, i)); i++)
        report->keys[diff_key_verdict(report, key)]++;
    for (size_t i = 0; (tensor = gk_diff_tensor(report->diff, i)); i++) {
        report->tensors[diff_tensor_verdict(report, tensor)]++;
        unread = !unread && tensor->changes & GK_DIFF_UNREAD ? tensor->a : unread;
    }
    warn_of_unmatched_patterns(report);

    if (!cli_flag(report->args, "--json"))
        diff_print_text(report);
    else if (diff_print_json(report) != CLI_EXIT_OK)
        return CLI_EXIT_ERROR;
    if (unread)
        cli_error("%s: tensor '%s': its data cannot be compared, since this release does not know type id %u; "
                  "--headers-only compares the rest",
                  gk_model_shard_path(a, unread->shard), unread->name, (unsigned)unread->type);
    return diff_status(report);
}

static bool parse_tolerance(const char *text, double *out)
{
    char *end;
    const double number = strtod(text, &end);
    const bool is_percent = strcmp(end, "%") == 0;
    *out = is_percent ? number / 100 : number;
    return end != text && (!*end || is_percent) && isfinite(number) && number >= 0;
}

static int run(const cli_args *args)
{
    diff_report report = {.args = args, .headers_only = cli_flag(args, "--headers-only"), .tolerance = -1};
    const char *tolerance = cli_value(args, "--tolerance");
    uint64_t threads = 0;
    if (!cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads))
        return CLI_EXIT_ERROR;
    if (tolerance && !parse_tolerance(tolerance, &report.tolerance))
        return cli_error("--tolerance takes a relative error such as 0.05 or 5%%, not '%s'", tolerance);
    if (tolerance && report.tolerance >= 1 && !strchr(tolerance, '%'))
        cli_warning("--tolerance %s accepts even a tensor of zeros; for a percentage, write %s%%", tolerance,
                    tolerance);
    if (tolerance && report.headers_only)
        return cli_error("--tolerance needs the weights, which --headers-only does not read");

    const gk_diff_options options = {.size = sizeof options, .threads = threads, .headers_only = report.headers_only};
    gk_error err;
    gk_model *a = NULL;
    gk_model *b = NULL;
    gk_diff *diff = NULL;
    const bool compared = cli_open_model(cli_operand(args, 0), &a, &err) == GK_OK &&
                          cli_open_model(cli_operand(args, 1), &b, &err) == GK_OK &&
                          gk_diff_models(a, b, &options, &diff, &err) == GK_OK;
    report.diff = diff;
    const int status = compared ? print_report(&report, a) : cli_fail(&err);
    gk_diff_free(diff);
    gk_model_close(a);
    gk_model_close(b);
    return status;
}

static void print_details(void)
{
    puts("\nThe exit status is 1 if the models differ. Errors are those of B, taking A as the truth.\n\n"
         "Examples:\n  ggufkit diff old.gguf new.gguf\n"
         "  ggufkit diff f16.gguf q8.gguf --tolerance 1% --ignore-key 'general.*'");
}

static const cli_option options[] = {
    {.name = "--headers-only", .help = "compare keys, names, types and shapes, and read no weights"},
    {.name = "--tolerance", .value = "X", .help = "accept a tensor, of any type, whose relative error is at most X"},
    {.name = "--ignore-key", .value = "GLOB", .help = "accept any change to the keys that match", .repeats = true},
    {.name = "--threads", .value = "N", .help = "worker threads (default: one for each usable CPU)"},
    {.name = "--json", .help = "print one JSON document"},
    {0},
};

const cli_command cli_diff = {
    .name = "diff",
    .operands = "A B",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Compare two models' metadata, tensors and weights",
    .options = options,
    .print_details = print_details,
    .run = run,
};
