#include "tools/cli/findings.h"

#include "tools/cli/json.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

gk_error cli_describe_finding(const gk_finding *finding)
{
    gk_error text = cli_spell(finding->message);
    if (finding->tensor)
        gk_fail_in(&text, GK_ERR_FORMAT, "tensor '%.200s'", finding->tensor);
    if (finding->key)
        gk_fail_in(&text, GK_ERR_FORMAT, "key '%.200s'", finding->key);
    return text;
}

static void print_finding(const gk_finding *finding, bool colour)
{
    static const int colours[] = {[GK_SEVERITY_NOTE] = 36, [GK_SEVERITY_WARNING] = 33, [GK_SEVERITY_ERROR] = 31};
    if (finding->file) {
        cli_print_padded(stdout, finding->file, 0);
        fputs(": ", stdout);
    }
    if (colour)
        printf("\033[1;%dm%s:\033[0m ", colours[finding->severity], gk_severity_name(finding->severity));
    else
        printf("%s: ", gk_severity_name(finding->severity));
    printf("%s [%s]\n", cli_describe_finding(finding).message, finding->rule->id);
}

void cli_print_some_findings(const gk_findings *findings, size_t first, size_t end, size_t most)
{
    size_t totals[GK_MAX_RULES] = {0};
    for (size_t i = first; i < end && gk_findings_get(findings, i); i++)
        totals[gk_findings_get(findings, i)->rule->index]++;

    const bool colour = cli_has_colour(stdout);
    size_t shown[GK_MAX_RULES] = {0};
    for (size_t i = first; i < end && gk_findings_get(findings, i); i++) {
        const gk_finding *finding = gk_findings_get(findings, i);
        const size_t rule = finding->rule->index;
        if (shown[rule] == most)
            continue;
        print_finding(finding, colour);
        if (++shown[rule] == 1)
            printf("    %s\n", finding->rule->remedy);
        if (shown[rule] == most && totals[rule] > most)
            printf("    ... and %s more of [%s], which --json lists\n", cli_grouped(totals[rule] - most).text,
                   finding->rule->id);
    }
}

void cli_print_findings(const gk_findings *findings)
{
    if (gk_findings_get(findings, 0))
        putchar('\n');
    cli_print_some_findings(findings, 0, SIZE_MAX, CLI_MOST_OF_A_RULE);
}

/* A missing file, tensor or key becomes an empty string, so that every finding has the same fields and types. */
static json_t *json_place(const char *name)
{
    return cli_json_string(name ? name : "");
}

json_t *cli_json_finding(const gk_finding *finding)
{
    return json_pack("{ss ss so so so ss ss}", "rule", finding->rule->id, "severity",
                     gk_severity_name(finding->severity), "file", json_place(finding->file), "tensor",
                     json_place(finding->tensor), "key", json_place(finding->key), "message",
                     cli_spell(finding->message).message, "remedy", finding->rule->remedy);
}

json_t *cli_json_findings(const gk_findings *findings)
{
    json_t *array = json_array();
    for (size_t i = 0; array && gk_findings_get(findings, i); i++)
        cli_json_append(&array, cli_json_finding(gk_findings_get(findings, i)));
    return array;
}

int cli_findings_status(const gk_findings *findings)
{
    return gk_findings_count(findings, GK_SEVERITY_ERROR) ? CLI_EXIT_FOUND : CLI_EXIT_OK;
}
