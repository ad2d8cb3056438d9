/* The two forms of `ggufkit diff`, and the verdicts that both show. */
#ifndef GK_TOOLS_COMMANDS_DIFF_REPORT_H
#define GK_TOOLS_COMMANDS_DIFF_REPORT_H

#include "tools/cli/options.h"

#include <ggufkit/diff.h>

typedef enum diff_verdict {
    DIFF_SAME,
    DIFF_ACCEPTED, /* by --ignore-key or --tolerance */
    DIFF_DIFFERENT,
    DIFF_UNKNOWN, /* it could not be read */
    DIFF_N_VERDICTS,
} diff_verdict;

typedef struct diff_report {
    const cli_args *args;
    const gk_diff *diff;
    bool headers_only;
    double tolerance; /* negative if there is none */
    size_t keys[DIFF_N_VERDICTS];
    size_t tensors[DIFF_N_VERDICTS];
} diff_report;

diff_verdict diff_key_verdict(const diff_report *report, const gk_key_diff *key);
diff_verdict diff_tensor_verdict(const diff_report *report, const gk_tensor_diff *tensor);

/* The command's exit status. */
int diff_status(const diff_report *report);

/* Two arrays' items at one position. */
typedef struct diff_item {
    size_t index;
    gk_value a;
    gk_value b;
} diff_item;

/* Finds the first items that differ, and returns how many it gave. */
size_t diff_items(const gk_key_diff *key, diff_item items[GK_DIFF_POSITIONS]);

void diff_print_text(const diff_report *report);

/* Returns CLI_EXIT_OK, or prints an error and returns its status. */
int diff_print_json(const diff_report *report);

#endif
