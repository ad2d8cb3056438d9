/* The page's charts. Each one repeats figures that the page also gives as text. */
#ifndef GK_TOOLS_COMMANDS_REPORT_CHARTS_H
#define GK_TOOLS_COMMANDS_REPORT_CHARTS_H

#include "tools/commands/inspect/summary.h"
#include "tools/commands/report/html.h"

#include <ggufkit/deep.h>

/* Returns the CSS class that colours a total by its bits per weight. */
const char *chart_bits_class(const inspect_total *total);

/* Writes the legend of those colours. */
void chart_bits_legend(gk_buffer *page);

/* Writes a type's name on its colour. */
void chart_type(gk_buffer *page, const inspect_total *total);

/* Draws a bar that is filled to `value` out of `full`. */
void chart_bar(gk_buffer *page, double value, double full);

/* Draws the counts on a logarithmic scale, with a line at zero. The histogram must have bins. */
void chart_histogram(gk_buffer *page, const gk_histogram *histogram);

#endif
