#include "tools/cli/watch/progress.h"

#include "libgguf/base/clock.h"
#include "tools/cli/print.h"

#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FULL "########################################"
#define EMPTY "----------------------------------------"
#define ERASE_REST "\033[K"

enum {
    TEXT_COLUMNS = 34
}; /* the most that the words around the bar take */

/* A line that wraps cannot be redrawn, so the bar shrinks with the window. */
static int bar_columns(void)
{
    struct winsize window;
    const int widest = sizeof FULL - 1;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0 || window.ws_col >= TEXT_COLUMNS + widest)
        return widest;
    return window.ws_col > TEXT_COLUMNS ? window.ws_col - TEXT_COLUMNS : 0;
}

static cli_text time_left(const cli_progress *bar, double fraction)
{
    if (fraction == 1)
        return (cli_text){"saving"};
    if (fraction == bar->first_fraction)
        return (cli_text){"starting"};
    const double elapsed = gk_now() - bar->started;
    cli_text left;
    const int seconds = (int)fmin(ceil(elapsed * (1 - fraction) / (fraction - bar->first_fraction)), 100 * 3600 - 1);
    if (seconds >= 3600)
        snprintf(left.text, sizeof left.text, "%d:%02d:%02d left", seconds / 3600, seconds / 60 % 60, seconds % 60);
    else
        snprintf(left.text, sizeof left.text, "%d:%02d left", seconds / 60, seconds % 60);
    return left;
}

cli_progress cli_progress_start(const char *label)
{
    return (cli_progress){.label = label, .started = gk_now(), .visible = cli_is_terminal(stderr)};
}

void cli_progress_show(cli_progress *bar, uint64_t done, uint64_t total)
{
    const double fraction = total ? (double)done / (double)total : 1;
    if (bar->has_shown ? fraction < bar->first_fraction : done > 0) /* it falls if saved work proves damaged */
        bar->first_fraction = fraction;
    bar->has_shown = true;
    if (!bar->visible)
        return;
    const int columns = bar_columns();
    const int filled = (int)(fraction * columns);
    const bool colour = cli_has_colour(stderr);
    fprintf(stderr, "\r%s [%s%.*s%s%.*s] %3d%%  %s" ERASE_REST, bar->label, colour ? "\033[32m" : "", filled, FULL,
            colour ? "\033[0m" : "", columns - filled, EMPTY, (int)(100 * fraction), time_left(bar, fraction).text);
}

void cli_progress_erase(const cli_progress *bar)
{
    if (bar->visible)
        fputs("\r" ERASE_REST, stderr);
}

double cli_progress_end(const cli_progress *bar)
{
    cli_progress_erase(bar);
    return gk_now() - bar->started;
}
