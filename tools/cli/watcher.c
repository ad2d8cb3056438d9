#include "tools/cli/watcher.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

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
static void allow_open_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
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

/* ---- The bar ---- */

#define FULL "########################################"
#define EMPTY "----------------------------------------"
#define ERASE_REST "\033[K"
#define TEXT_COLUMNS 36 /* the most that the words around the bar take */

/* A line that wraps cannot be redrawn, so the bar shrinks with the window. */
static int bar_columns(void)
{
    struct winsize window;
    const int widest = sizeof FULL - 1;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0 || window.ws_col >= TEXT_COLUMNS + widest)
        return widest;
    return window.ws_col > TEXT_COLUMNS ? window.ws_col - TEXT_COLUMNS : 0;
}

static cli_text time_left(const cli_watcher *watcher, double fraction)
{
    if (fraction == 1)
        return (cli_text){"saving"};
    if (fraction == watcher->first_fraction)
        return (cli_text){"starting"};
    const double elapsed = gk_now() - watcher->started;
    cli_text left;
    const int seconds =
        (int)fmin(ceil(elapsed * (1 - fraction) / (fraction - watcher->first_fraction)), 100 * 3600 - 1);
    if (seconds >= 3600)
        snprintf(left.text, sizeof left.text, "%d:%02d:%02d left", seconds / 3600, seconds / 60 % 60, seconds % 60);
    else
        snprintf(left.text, sizeof left.text, "%d:%02d left", seconds / 60, seconds % 60);
    return left;
}

static void draw_bar(const cli_watcher *watcher, double fraction)
{
    const int columns = bar_columns();
    const int filled = (int)(fraction * columns);
    const bool colour = cli_has_colour(stderr);
    fprintf(stderr, "\r%s [%s%.*s%s%.*s] %3d%%  %s" ERASE_REST, watcher->label, colour ? "\033[32m" : "", filled, FULL,
            colour ? "\033[0m" : "", columns - filled, EMPTY, (int)(100 * fraction), time_left(watcher, fraction).text);
}

static void erase_bar(const cli_watcher *watcher)
{
    if (watcher->has_bar)
        fputs("\r" ERASE_REST, stderr);
}

/* ---- The run ---- */

void cli_watcher_warn(const cli_watcher *watcher, const char *message)
{
    erase_bar(watcher);
    cli_warning("%s", message);
}

void cli_watcher_print_warnings(cli_watcher *watcher)
{
    for (; watcher->plan && gk_plan_warning(watcher->plan, watcher->n_printed); watcher->n_printed++)
        cli_watcher_warn(watcher, gk_plan_warning(watcher->plan, watcher->n_printed));
}

json_t *cli_json_warnings(const gk_plan *plan)
{
    json_t *warnings = json_array();
    for (size_t i = 0; gk_plan_warning(plan, i); i++)
        cli_json_append(&warnings, cli_json_string(cli_spell(gk_plan_warning(plan, i)).message));
    return warnings;
}

bool cli_watcher_progress(void *context, uint64_t done, uint64_t total)
{
    cli_watcher *watcher = context;
    cli_watcher_print_warnings(watcher);
    const double fraction = total ? (double)done / (double)total : 1;
    /* The share that was resumed falls if the saved work proves to be damaged. */
    if (watcher->has_reported ? fraction < watcher->first_fraction : done > 0)
        watcher->first_fraction = fraction;
    watcher->has_reported = true;
    if (watcher->has_bar)
        draw_bar(watcher, fraction);
    return !caught_signal;
}

void cli_watcher_start(cli_watcher *watcher)
{
    watcher->started = gk_now();
    watcher->has_bar = cli_is_terminal(stderr);
    allow_open_files();
    handle_signals(catch_signal);
}

void cli_watcher_end(cli_watcher *watcher, gk_status status)
{
    cli_watcher_print_warnings(watcher);
    erase_bar(watcher);
    watcher->has_bar = false;
    watcher->seconds = gk_now() - watcher->started;
    if (status == GK_OK)
        caught_signal = 0; /* the signal came too late: the output is whole, and the command says so */
}

gk_status cli_watch_plan(cli_watcher *watcher, gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err)
{
    cli_watcher_start(watcher);
    const gk_run_options how = {sizeof how, threads, cli_watcher_progress, watcher};
    const gk_status status = gk_plan_run(plan, backend, &how, err);
    cli_watcher_end(watcher, status);
    return status;
}
