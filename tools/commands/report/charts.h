/* The page's pictures. Each repeats figures that stand beside it as text. */
#ifndef GK_TOOLS_COMMANDS_REPORT_CHARTS_H
#define GK_TOOLS_COMMANDS_REPORT_CHARTS_H

#include "tools/commands/inspect/summary.h"
#include "tools/commands/report/html.h"

#include <ggufkit/deep.h>

/* The class that colours a total by its bits per weight. */
const char *chart_bits_class(const inspect_total *total);

/* Which colour means what. */
void chart_bits_legend(gk_buffer *page);

/* A type's name on its colour. */
void chart_type(gk_buffer *page, const inspect_total *total);

/* A bar that is filled to `value` out of `full`. */
void chart_bar(gk_buffer *page, double value, double full);

/* Counts on a logarithmic scale, with a line at zero. The histogram has bins. */
void chart_histogram(gk_buffer *page, const gk_histogram *histogram);

#endif
