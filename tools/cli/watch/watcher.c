#include "tools/cli/watch/watcher.h"

#include "libgguf/base/checked.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>

/* ---- The process ---- */

static atomic_int caught_signal;

static void catch_signal(int number)
{
    caught_signal = number;
    cli_cancel_reads();
}

/* A signal that the caller ignores, as nohup does, stays ignored. */
static void handle_signals(void (*handler)(int))
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < GK_COUNT_OF(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) != 0 || action.sa_handler == SIG_IGN)
            continue;
        action.sa_handler = handler;
        action.sa_flags = SA_RESTART;
        sigaction(numbers[i], &action, NULL);
    }
}

/* Many types of a model in many shards pass the usual soft limit. If this fails, opening a file says so. */
static void allow_open_files(const gk_plan *plan)
{
    rlim_t wanted = 64; /* the inputs and the journal */
    for (size_t i = 0; gk_plan_output(plan, i); i++)
        wanted += gk_plan_output(plan, i)->n_files;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
        limit.rlim_cur = gk_min(wanted, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void cli_die_if_signalled(void)
{
    if (caught_signal) {
        signal(caught_signal, SIG_DFL);
        raise(caught_signal);
    }
}

void cli_stop_catching_signals(void)
{
    handle_signals(SIG_DFL);
    cli_die_if_signalled();
}

/* ---- The run ---- */

void cli_watcher_print_warnings(cli_watcher *watcher)
{
    for (; watcher->n_printed < watcher->warnings->count; watcher->n_printed++) {
        cli_progress_erase(&watcher->bar);
        cli_warning("%s", watcher->warnings->messages[watcher->n_printed]);
    }
}

static bool on_progress(void *context, uint64_t done, uint64_t total)
{
    cli_watcher *watcher = context;
    cli_watcher_print_warnings(watcher);
    cli_progress_show(&watcher->bar, done, total);
    return !caught_signal;
}

gk_run_options cli_watcher_start(cli_watcher *watcher, const char *label)
{
    watcher->bar = cli_progress_start(label);
    handle_signals(catch_signal);
    return (gk_run_options){.size = sizeof(gk_run_options), .progress = on_progress, .context = watcher};
}

void cli_watcher_end(cli_watcher *watcher, gk_status status)
{
    cli_watcher_print_warnings(watcher);
    watcher->seconds = cli_progress_end(&watcher->bar);
    if (status == GK_OK)
        caught_signal = 0; /* too late: the output is whole, so say so */
}

gk_status cli_watch_plan(cli_watcher *watcher, const char *label, gk_plan *plan, const gk_backend *backend,
                         size_t threads, gk_error *err)
{
    allow_open_files(plan);
    gk_run_options how = cli_watcher_start(watcher, label);
    how.threads = threads;
    const gk_status status = gk_plan_run(plan, backend, &how, err);
    cli_watcher_end(watcher, status);
    return status;
}
