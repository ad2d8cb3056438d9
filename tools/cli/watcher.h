/* Watches a long run: shows its warnings and, on a terminal, a progress bar, and lets a signal stop it tidily. */
#ifndef GK_TOOLS_CLI_WATCHER_H
#define GK_TOOLS_CLI_WATCHER_H

#include "tools/cli/json.h"

#include <ggufkit/quantize.h>

/* Set the first two fields, and zero the rest. */
typedef struct cli_watcher {
    const char *label;
    const gk_plan *plan; /* whose warnings are printed as they come; or NULL */
    size_t n_printed;
    bool has_bar, has_reported;
    double first_fraction; /* the share of the work that an earlier run had done */
    double started;
    double seconds; /* set at the end */
} cli_watcher;

void cli_watcher_warn(const cli_watcher *watcher, const char *message);

/* Prints those of the plan's warnings that are new. */
void cli_watcher_print_warnings(cli_watcher *watcher);
json_t *cli_json_warnings(const gk_plan *plan);

/* Signals are caught from the start on. The second function is the run's callback, with the watcher as its context. */
void cli_watcher_start(cli_watcher *watcher);
bool cli_watcher_progress(void *context, uint64_t done, uint64_t total);
void cli_watcher_end(cli_watcher *watcher, gk_status status);

/* Starts the watcher, runs the plan, and ends the watcher. */
gk_status cli_watch_plan(cli_watcher *watcher, gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err);

/* Call this after cleaning up. If a signal stopped the run, the process dies of it, so that a shell's loop stops too.
 */
void cli_die_if_signalled(void);

/* From now on a signal ends the process at once, and so does one that was caught already. */
void cli_stop_catching_signals(void);

#endif
