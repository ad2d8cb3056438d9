/* What every command that writes a model does while it runs: it shows progress and warnings, and stops tidily on a
 * signal. */
#ifndef GK_TOOLS_CLI_WATCH_WATCHER_H
#define GK_TOOLS_CLI_WATCH_WATCHER_H

#include "quant/plan/warnings.h"
#include "tools/cli/watch/progress.h"

#include <ggufkit/quantize.h>

/* Set the first, and zero the rest. */
typedef struct cli_watcher {
    const gk_warnings *warnings;
    size_t n_printed;
    cli_progress bar;
    double seconds; /* set at the end */
} cli_watcher;

void cli_watcher_print_warnings(cli_watcher *watcher);

/* Catches signals from now on, and returns the options for the run. */
gk_run_options cli_watcher_start(cli_watcher *watcher, const char *label);
void cli_watcher_end(cli_watcher *watcher, gk_status status);

/* Runs a plan between those two. */
gk_status cli_watch_plan(cli_watcher *watcher, const char *label, gk_plan *plan, const gk_backend *backend,
                         size_t threads, gk_error *err);

/* Call it when all is tidy. If a signal stopped the run, the process dies of it, so that a shell's loop stops too. */
void cli_die_if_signalled(void);

/* For between two runs, while there is nothing to tidy: a signal ends the process at once, as does one caught already.
 */
void cli_stop_catching_signals(void);

#endif
