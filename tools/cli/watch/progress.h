/* A progress bar on stderr, which shows only on a terminal. */
#ifndef GK_TOOLS_CLI_WATCH_PROGRESS_H
#define GK_TOOLS_CLI_WATCH_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct cli_progress {
    const char *label;
    double started;        /* seconds */
    double first_fraction; /* what an earlier run had done */
    bool has_shown;
    bool visible;
} cli_progress;

cli_progress cli_progress_start(const char *label);
void cli_progress_show(cli_progress *bar, uint64_t done, uint64_t total);

/* Makes room for a message, until the next showing. */
void cli_progress_erase(const cli_progress *bar);

/* Erases the bar, and returns the seconds since its start. */
double cli_progress_end(const cli_progress *bar);

#endif
