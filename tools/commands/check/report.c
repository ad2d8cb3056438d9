/* Reports and the list of rules, as text and as JSON. */
#include "tools/commands/check/report.h"

#include "tools/cli/findings.h"
#include "tools/cli/json.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

static const char *const verdicts[] = {
    [CLI_EXIT_OK] = "passed", [CLI_EXIT_FOUND] = "failed", [CLI_EXIT_ERROR] = "unchecked"};

int check_status(const check_report *report, const check_result *result)
{
    if (result->error.status != GK_OK)
        return CLI_EXIT_ERROR;
    for (gk_severity severity = report->failing; severity <= GK_SEVERITY_ERROR; severity++)
        if (result->counts[severity])
            return CLI_EXIT_FOUND;
    return CLI_EXIT_OK;
}

void check_print_text(const check_report *report, const check_result *result)
{
    cli_print_some_findings(report->findings, result->first, result->end,
                            report->is_whole ? SIZE_MAX : CLI_MOST_OF_A_RULE);
    if (result->error.status == GK_OK) {
        cli_print_padded(stdout, result->path, 0);
        printf(": %s", verdicts[check_status(report, result)]);
        for (int severity = GK_SEVERITY_ERROR; severity >= GK_SEVERITY_NOTE; severity--) {
            const size_t count = result->counts[severity];
            if (count)
                printf(", %s %s%s", cli_grouped(count).text, gk_severity_name(severity), count == 1 ? "" : "s");
        }
        putchar('\n');
    }
    fflush(stdout); /* so that a log has it before the next model's error */
}

int check_print_json(const check_report *report)
{
    json_t *models = json_array();
    for (size_t i = 0; i < report->n_results; i++) {
        const check_result *result = &report->results[i];
        cli_json_append(&models, json_pack("{so ss ss}", "file", cli_json_string(result->path), "result",
                                           verdicts[check_status(report, result)], "error",
                                           cli_spell(result->error.message).message));
    }
    return cli_json_print_document(
        json_pack("{so so}", "models", models, "findings", cli_json_findings(report->findings)));
}

int check_print_rules(bool as_json)
{
    json_t *rules = as_json ? json_array() : NULL;
    const gk_rule *rule;
    for (size_t i = 0; (rule = gk_rule_get(i)); i++) {
        const char *severity = gk_severity_name(rule->severity);
        if (as_json)
            cli_json_append(&rules, json_pack("{ss ss ss ss}", "rule", rule->id, "severity", severity, "cause",
                                              rule->cause, "remedy", rule->remedy));
        else
            printf("%s (%s)\n    %s\n    %s\n", rule->id, severity, rule->cause, rule->remedy);
    }
    return as_json ? cli_json_print_document(json_pack("{so}", "rules", rules)) : CLI_EXIT_OK;
}
