/* What `quantize` says about a plan, carried out or not. */
#ifndef GK_TOOLS_COMMANDS_QUANTIZE_REPORT_H
#define GK_TOOLS_COMMANDS_QUANTIZE_REPORT_H

#include <ggufkit/quantize.h>

typedef struct cli_outcome {
    const gk_model *model;
    const gk_plan *plan;
    const char *backend;
    const char *device;
    bool dry_run;
    double seconds;
    double resumed; /* the share of the weights that an earlier run had done */
} cli_outcome;

/* One warning for each output, type and cause. */
void cli_warn_of_fallbacks(const gk_plan *plan);

/* Each prints to stdout, and returns the exit status. */
int cli_report_text(const cli_outcome *outcome);
int cli_report_json(const cli_outcome *outcome);

#endif
