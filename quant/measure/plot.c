/* Draws divergence against size, as SVG. */
#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"
#include "libgguf/base/xml.h"

#include <ggufkit/measure.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LEAST_KLD 1e-6 /* anything less is drawn here, since the axis is logarithmic */

enum {
    WIDTH = 720,
    HEIGHT = 440,
    LEFT = 72,
    RIGHT = 610,
    TOP = 24,
    BOTTOM = 388,
    LABEL_BYTES = 48,
    LINE = 12
};

typedef struct axes {
    double unit; /* bytes */
    double step; /* between the ticks of size, in that unit */
    double first, last;
    double low, high; /* powers of ten */
} axes;

static double log_of(const gk_plot_point *point)
{
    return log10(point->kld > LEAST_KLD && isfinite(point->kld) ? point->kld : LEAST_KLD);
}

static axes fit_axes(const gk_plot_point *points, size_t count)
{
    double least = INFINITY, most = 0;
    axes a = {.low = INFINITY, .high = -INFINITY};
    for (const gk_plot_point *point = points; point < points + count; point++) {
        least = fmin(least, (double)point->bytes);
        most = fmax(most, (double)point->bytes);
        a.low = fmin(a.low, floor(log_of(point)));
        a.high = fmax(a.high, floor(log_of(point)) + 1);
    }
    a.unit = most >= 2e9 ? 1e9 : 1e6;
    const double span = fmax(fmax(most - least, most / 10), 1) / a.unit;
    const double power = pow(10, floor(log10(span / 4)));
    a.step = power * (span / power > 16 ? 5 : span / power > 8 ? 2 : 1);
    a.first = floor(least / a.unit / a.step);
    a.last = floor(most / a.unit / a.step) + 1;
    return a;
}

static double x_of(const axes *a, double ticks)
{
    return LEFT + (RIGHT - LEFT) * (ticks - a->first) / (a->last - a->first);
}

static double y_of(const axes *a, double power)
{
    return BOTTOM - (BOTTOM - TOP) * (power - a->low) / (a->high - a->low);
}

static void draw_axes(FILE *svg, const axes *a)
{
    for (int i = 0; i <= (int)(a->last - a->first); i++)
        fprintf(svg, "<text x='%.0f' y='%d' text-anchor='middle'>%g</text>\n", x_of(a, a->first + i), BOTTOM + 18,
                (a->first + i) * a->step);
    for (int i = 0; i <= (int)(a->high - a->low); i++) {
        const double y = y_of(a, a->low + i);
        fprintf(svg, "<path d='M%d,%.0fH%d' stroke='#ddd'/><text x='%d' y='%.0f' text-anchor='end'>%g</text>\n", LEFT,
                y, RIGHT, LEFT - 6, y + 4, pow(10, a->low + i));
    }
    fprintf(svg, "<path d='M%d,%dV%dH%d' stroke='#888' fill='none'/>\n", LEFT, TOP, BOTTOM, RIGHT);
    fprintf(svg, "<text x='%d' y='%d' text-anchor='middle'>Size, %s</text>\n", (LEFT + RIGHT) / 2, BOTTOM + 40,
            a->unit > 1e6 ? "GB" : "MB");
    fprintf(svg,
            "<text x='%d' y='16' text-anchor='middle' transform='rotate(-90)'>KL divergence (lower is better)</text>\n",
            -(TOP + BOTTOM) / 2);
}

static int compare_points(const void *a, const void *b)
{
    return (log_of(a) < log_of(b)) - (log_of(a) > log_of(b));
}

/* The points go from the top down, and a label moves down until it is clear of the one before. */
static void draw_points(FILE *svg, const axes *a, const gk_plot_point *points, size_t count)
{
    double clear = 0;
    for (const gk_plot_point *point = points; point < points + count; point++) {
        const double x = x_of(a, (double)point->bytes / a->unit / a->step), y = y_of(a, log_of(point));
        const double label_y = fmin(fmax(y - 6, clear), HEIGHT);
        clear = label_y + LINE;
        char label[LABEL_BYTES];
        gk_escape(label, sizeof label, point->label, strlen(point->label));
        fprintf(svg, "<path d='M%.0f,%.0fL%.0f,%.0f' stroke='#aaa'/><circle cx='%.0f' cy='%.0f' r='4' fill='#0072b2'/>",
                x, y, x + 16, label_y, x, y);
        fprintf(svg, "<text x='%.0f' y='%.0f' font-size='11'>", x + 18, label_y + 4);
        gk_print_xml(svg, label);
        fputs("</text>\n", svg);
    }
}

gk_status gk_plot_divergence(const gk_plot_point *points, size_t count, const char *path,
                             const gk_output_options *options, gk_error *err)
{
    if (count == 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: there is nothing to draw", path);
    char *text = NULL;
    size_t length = 0;
    gk_plot_point *sorted = malloc(count * sizeof *sorted);
    FILE *svg = sorted ? open_memstream(&text, &length) : NULL;
    bool is_whole = svg != NULL;
    if (svg) {
        qsort(memcpy(sorted, points, count * sizeof *sorted), count, sizeof *sorted, compare_points);
        const axes a = fit_axes(sorted, count);
        fprintf(svg,
                "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' width='%d' font-family='sans-serif' "
                "font-size='12' fill='#222'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
                WIDTH, HEIGHT, WIDTH);
        draw_axes(svg, &a);
        draw_points(svg, &a, sorted, count);
        fputs("</svg>\n", svg);
        is_whole = !ferror(svg);
        is_whole &= fclose(svg) == 0 && text;
    }
    const gk_status status = is_whole ? gk_output_save(path, text, length, options, err) : gk_fail_memory(err);
    free(sorted);
    free(text);
    return status;
}
