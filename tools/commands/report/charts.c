#include "tools/commands/report/charts.h"

#include "libgguf/base/checked.h"
#include "tools/commands/inspect/values.h"

#include <math.h>

enum {
    HEIGHT = 40,    /* of a histogram, in its own units */
    LEAST_BAR = 2,  /* so that one outlier shows */
    LEAST_BINS = 9, /* the least width of a histogram, so that a constant shows as a narrow bar */
};

static const struct {
    double below;
    const char *class_name;
    const char *label;
} shades[] = {
    {2, "b1", "under 2"}, {3, "b2", "2"},      {4, "b3", "3"},        {5, "b4", "4"},
    {6, "b5", "5"},       {8, "b6", "6 to 7"}, {16, "b8", "8 to 15"}, {INFINITY, "b16", "16 or more"},
};

const char *chart_bits_class(const inspect_total *total)
{
    size_t i = 0;
    while (i + 1 < GK_COUNT_OF(shades) && inspect_bits_per_weight(total) >= shades[i].below)
        i++;
    return shades[i].class_name;
}

void chart_bits_legend(gk_buffer *page)
{
    html(page, "<p class=\"legend\">Bits per weight:");
    for (size_t i = 0; i < GK_COUNT_OF(shades); i++)
        html(page, " <span class=\"type %s\">%s</span>", shades[i].class_name, shades[i].label);
    html(page, "</p>\n");
}

void chart_type(gk_buffer *page, const inspect_total *total)
{
    html(page, "<span class=\"type %s\">%s</span>", chart_bits_class(total), inspect_type_name(total->type).text);
}

void chart_bar(gk_buffer *page, double value, double full)
{
    const double share = value <= 0 ? 0 : value < full ? value / full : 1; /* NaN fills it */
    html(page, "<svg class=\"bar\" aria-hidden=\"true\"><rect width=\"%.1f%%\" height=\"100%%\"/></svg>", 100 * share);
}

void chart_histogram(gk_buffer *page, const gk_histogram *histogram)
{
    /* Heights follow the counts in the sample. On a logarithmic scale, counts that were scaled up to the whole tensor
     * would make even one sampled weight a tall bar. */
    const double per_weight = (double)(histogram->n_read - histogram->n_non_finite) / histogram->n_weights;
    const int n_bins = (int)histogram->n_bins;
    const int margin = n_bins < LEAST_BINS ? (LEAST_BINS - n_bins) / 2 : 0;
    double peak = 0;
    for (int bin = 0; bin < n_bins; bin++)
        peak = fmax(peak, histogram->counts[bin]);

    html(page,
         "<svg class=\"hist\" viewBox=\"%d 0 %d %d\" preserveAspectRatio=\"none\" role=\"img\" "
         "aria-label=\"Histogram from %s to %s\"><path d=\"M0 %d",
         -margin, n_bins + 2 * margin, HEIGHT, html_real(histogram->min).text, html_real(histogram->max).text, HEIGHT);
    long level = 0;
    for (int bin = 0; bin < n_bins; bin++) {
        const double count = histogram->counts[bin];
        const long height = lround(HEIGHT * log1p(count * per_weight) / log1p(peak * per_weight));
        const long bar = count > 0 && height < LEAST_BAR ? LEAST_BAR : height;
        if (bar != level)
            html(page, "H%dV%ld", bin, HEIGHT - bar);
        level = bar;
    }
    html(page, "H%dV%dz\"/>", n_bins, HEIGHT);
    if (histogram->first < 0 && histogram->max > 0)
        html(page, "<path class=\"zero\" d=\"M%.0f 0V%d\"/>", -histogram->first, HEIGHT);
    html(page, "</svg>");
}
