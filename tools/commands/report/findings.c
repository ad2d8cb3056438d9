/* The page's findings, most severe first. Each rule's cause and remedy are given once. */
#include "tools/cli/findings.h"
#include "libgguf/base/paths.h"
#include "tools/cli/print.h"
#include "tools/commands/report/page.h"

#include <string.h>

enum {
    SHOWN_OF_A_RULE = 5, /* the rest are folded */
    MOST_OF_A_RULE = 100,
    LONG_FOLDER = 256, /* a message that is too long loses its middle, which may cut a longer folder */
};

void report_write_verdict(gk_buffer *page, const gk_findings *findings)
{
    for (int severity = GK_SEVERITY_ERROR; severity >= GK_SEVERITY_NOTE; severity--) {
        const size_t count = gk_findings_count(findings, severity);
        if (count) {
            html(page, "<span class=\"badge %s\">", gk_severity_name(severity));
            html_count(page, count, gk_severity_name(severity));
            html(page, "</span> ");
        } else if (severity == GK_SEVERITY_ERROR) {
            html(page, "<span class=\"badge passed\">No errors found</span> ");
        }
    }
}

void report_write_message(gk_buffer *page, const gk_model *model, const char *message)
{
    const gk_error spelt = cli_spell(message);
    message = spelt.message;
    const char *path = gk_model_shard_path(model, 0);
    gk_error folder; /* escaped as the message is */
    gk_fail(&folder, GK_OK, "%.*s", (int)(gk_path_base(path) - path), path);
    const size_t length = strlen(folder.message);
    if (length > LONG_FOLDER && strncmp(message, folder.message, LONG_FOLDER) == 0 && strrchr(message, '/'))
        message = strrchr(message, '/') + 1;
    html(page, "<bdi dir=\"ltr\">");
    for (const char *found; length > 1 && (found = strstr(message, folder.message)); message = found + length)
        html_text(page, message, (size_t)(found - message), SIZE_MAX);
    html_text(page, message, strlen(message), SIZE_MAX);
    html(page, "</bdi>");
}

static void write_finding(gk_buffer *page, const gk_model *model, const gk_finding *finding)
{
    const char *file = finding->file && gk_model_shard_count(model) > 1 ? gk_path_base(finding->file) : NULL;
    const char *place = finding->tensor ? finding->tensor : finding->key ? finding->key : file;
    html(page, "<li>");
    if (place) {
        html_code(page, place);
        html(page, ": ");
    }
    report_write_message(page, model, finding->message);
    html(page, "</li>\n");
}

static void write_rule(gk_buffer *page, const gk_model *model, const gk_findings *findings, const gk_rule *rule,
                       size_t total)
{
    const char *severity = gk_severity_name(rule->severity);
    html(page, "<article class=\"finding %s\">\n<h3><span class=\"badge %s\">%s</span> <code>%s</code></h3>\n<p>",
         severity, severity, severity, rule->id);
    html_sentence(page, rule->cause);
    html(page, "</p>\n<ul>\n");
    const gk_finding *finding;
    for (size_t i = 0, shown = 0; shown < MOST_OF_A_RULE && (finding = gk_findings_get(findings, i)); i++) {
        if (finding->rule != rule)
            continue;
        if (shown++ == SHOWN_OF_A_RULE)
            html(page, "</ul>\n<details><summary>%s more</summary>\n<ul>\n", cli_grouped(total - SHOWN_OF_A_RULE).text);
        write_finding(page, model, finding);
    }
    if (total > MOST_OF_A_RULE)
        html(page, "<li>And %s more, which <code>ggufkit check --whole</code> lists.</li>\n",
             cli_grouped(total - MOST_OF_A_RULE).text);
    html(page, "</ul>%s\n<p><b>Remedy.</b> ", total > SHOWN_OF_A_RULE ? "</details>" : "");
    html_sentence(page, rule->remedy);
    html(page, "</p>\n</article>\n");
}

void report_list_findings(gk_buffer *page, const gk_model *model, const gk_findings *findings)
{
    size_t totals[GK_MAX_RULES] = {0};
    for (size_t i = 0; gk_findings_get(findings, i); i++)
        totals[gk_findings_get(findings, i)->rule->index]++;
    for (int severity = GK_SEVERITY_ERROR; severity >= GK_SEVERITY_NOTE; severity--)
        for (size_t rule = 0; rule < GK_MAX_RULES; rule++)
            if (totals[rule] && gk_rule_get(rule)->severity == (gk_severity)severity)
                write_rule(page, model, findings, gk_rule_get(rule), totals[rule]);
}

void report_write_findings(gk_buffer *page, const report_facts *facts)
{
    html(page, "<p>");
    report_write_verdict(page, facts->findings);
    html(page, "The headers were checked by the rules of <code>ggufkit check</code>. ");
    if (!facts->is_intact)
        html(page, "The file is damaged, so its weights could not all be checked.");
    else if (facts->is_deep)
        html(page, "Every weight of a known type was checked for NaN, infinity and zeros.");
    else
        html(page, "Of the weights, only those read for the histograms were checked, for NaN and infinity; "
                   "<code>--deep</code> checks them all.");
    html(page, "</p>\n");
    report_list_findings(page, facts->model, facts->findings);
}
