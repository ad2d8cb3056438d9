/* A report in JUnit's XML: a suite for each model, and in it a case for each rule that found anything. */
#include "tools/commands/check/report.h"

#include "libgguf/base/xml.h"
#include "tools/cli/findings.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

#include <stdio.h>
#include <string.h>

typedef struct suite {
    const gk_finding *firsts[GK_MAX_RULES]; /* of each rule */
    size_t n_cases;
    size_t n_failures;
    size_t n_errors;
} suite;

static suite suite_of(const check_report *report, const check_result *result)
{
    suite s = {.n_errors = result->error.status != GK_OK};
    for (size_t i = result->first; i < result->end; i++) {
        const gk_finding *finding = gk_findings_get(report->findings, i);
        if (s.firsts[finding->rule->index])
            continue;
        s.firsts[finding->rule->index] = finding;
        s.n_cases++;
        s.n_failures += finding->severity >= report->failing;
    }
    s.n_cases += s.n_errors || s.n_cases == 0; /* the case that stands for the check as a whole */
    return s;
}

static void open_element(const char *element, const char *name, const suite *s)
{
    printf("%s name=\"", element);
    gk_print_xml(stdout, name);
    printf("\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\">\n", s->n_cases, s->n_failures, s->n_errors);
}

static void open_case(const check_result *result, const char *name)
{
    fputs("    <testcase classname=\"", stdout);
    gk_print_xml(stdout, result->path);
    printf("\" name=\"%s\">", name);
}

static void print_rule(const check_report *report, const check_result *result, const gk_finding *first)
{
    const bool fails = first->severity >= report->failing;
    open_case(result, first->rule->id);
    if (fails) {
        printf("<failure type=\"%s\" message=\"", gk_severity_name(first->severity));
        gk_print_xml(stdout, cli_describe_finding(first).message);
    }
    fputs(fails ? "\">" : "<system-out>", stdout);
    for (size_t i = result->first; i < result->end; i++) {
        const gk_finding *finding = gk_findings_get(report->findings, i);
        if (finding->rule != first->rule)
            continue;
        gk_print_xml(stdout, finding->file ? finding->file : result->path);
        printf(": %s: ", gk_severity_name(finding->severity));
        gk_print_xml(stdout, cli_describe_finding(finding).message);
        putchar('\n');
    }
    gk_print_xml(stdout, first->rule->remedy);
    puts(fails ? "</failure></testcase>" : "</system-out></testcase>");
}

static void print_suite(const check_report *report, const check_result *result)
{
    const suite s = suite_of(report, result);
    open_element("  <testsuite", result->path, &s);
    for (size_t rule = 0; rule < GK_MAX_RULES; rule++)
        if (s.firsts[rule])
            print_rule(report, result, s.firsts[rule]);
    if (s.n_errors) {
        open_case(result, "check");
        fputs("<error message=\"", stdout);
        gk_print_xml(stdout, cli_spell(result->error.message).message);
        puts("\"/></testcase>");
    } else if (result->first == result->end) {
        open_case(result, "check");
        puts("</testcase>");
    }
    puts("  </testsuite>");
}

int check_print_junit(const check_report *report)
{
    suite all = {0};
    for (size_t i = 0; i < report->n_results; i++) {
        const suite s = suite_of(report, &report->results[i]);
        all.n_cases += s.n_cases;
        all.n_failures += s.n_failures;
        all.n_errors += s.n_errors;
    }
    puts("<?xml version=\"1.0\" encoding=\"UTF-8\"?>");
    open_element("<testsuites", "ggufkit check", &all);
    for (size_t i = 0; i < report->n_results; i++)
        print_suite(report, &report->results[i]);
    puts("</testsuites>");
    return CLI_EXIT_OK;
}
