/* What `check` found in each model, and the formats that it is printed in. */
#ifndef GK_TOOLS_COMMANDS_CHECK_REPORT_H
#define GK_TOOLS_COMMANDS_CHECK_REPORT_H

#include <ggufkit/findings.h>

typedef struct check_result {
    const char *path;  /* as the command line gave it */
    size_t first, end; /* its findings */
    size_t counts[GK_SEVERITY_ERROR + 1];
    gk_error error; /* unless its status is GK_OK, why the check could not be finished */
} check_result;

typedef struct check_report {
    gk_findings *findings;
    check_result *results; /* one a model */
    size_t n_results;
    gk_severity failing; /* the least severity that fails a model */
    bool is_whole;       /* text leaves out no finding */
} check_report;

/* Returns the exit status that this model alone would give. */
int check_status(const check_report *report, const check_result *result);

/* Prints one model's result. Unlike the other formats, text is printed as soon as each model is done. */
void check_print_text(const check_report *report, const check_result *result);

/* Each of these prints one document. The exit status that it returns says only whether the printing worked. */
int check_print_json(const check_report *report);
int check_print_junit(const check_report *report);
int check_print_sarif(const check_report *report);
int check_print_rules(bool as_json);

#endif
