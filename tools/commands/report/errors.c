/* Each tensor's error against the base, worst first, and the tensors that could not be compared. */
#include "libgguf/base/checked.h"
#include "libgguf/base/paths.h"
#include "tools/commands/inspect/values.h"
#include "tools/commands/report/charts.h"
#include "tools/commands/report/page.h"

#include <math.h>
#include <stdlib.h>

#define SHOWN_ROWS 10 /* the rest are folded */

typedef const gk_tensor_diff *entry;

static int worst_first(const void *a, const void *b)
{
    const entry x = *(const entry *)a;
    const entry y = *(const entry *)b;
    if (x->error->relative != y->error->relative)
        return x->error->relative < y->error->relative ? 1 : -1;
    return (x->b->index > y->b->index) - (x->b->index < y->b->index);
}

static void write_rows(gk_buffer *page, const char *label, const entry *diffs, size_t count, double worst)
{
    html_table(page, count > SHOWN_ROWS ? "names tall" : "names", label,
               "Tensor|#Relative error|Type|Base|#RMS error|#Largest|#Cosine");
    for (size_t i = 0; i < count; i++) {
        const gk_weight_error *error = diffs[i]->error;
        const inspect_total total = inspect_total_of(diffs[i]->b);
        html(page, "<tr><th scope=\"row\">");
        html_code(page, diffs[i]->b->name);
        html(page, "</th><td class=\"n\">%s", html_percent(error->relative).text);
        chart_bar(page, error->relative, worst);
        html(page, "</td><td>");
        chart_type(page, &total);
        html(page, "</td><td>%s</td><td class=\"n\">%s</td><td class=\"n\">%s</td><td class=\"n\">",
             inspect_type_name(diffs[i]->a->type).text, html_real(error->rms).text, html_real(error->max).text);
        if (!isnan(error->cosine))
            html(page, "%.6f</td></tr>\n", error->cosine);
        else
            html(page, "%s</td></tr>\n", html_real(error->cosine).text);
    }
    html_end_table(page);
}

static void write_ranking(gk_buffer *page, const report_facts *facts, entry *diffs, size_t count)
{
    const double worst = report_worst_error(facts);
    const size_t n_listed = gk_min(count, REPORT_MOST_TENSORS);
    qsort(diffs, count, sizeof(entry), worst_first);
    write_rows(page, "The largest errors", diffs, gk_min(count, SHOWN_ROWS), worst);
    if (count <= SHOWN_ROWS)
        return;
    html(page, "<details><summary>The %s %s</summary>\n", n_listed < count ? "next" : "other",
         cli_grouped(n_listed - SHOWN_ROWS).text);
    write_rows(page, "The other errors", diffs + SHOWN_ROWS, n_listed - SHOWN_ROWS, worst);
    html(page, "</details>\n");
}

static void write_reason(gk_buffer *page, const gk_tensor_diff *diff)
{
    if (!diff->a || !diff->b)
        html(page, "Only in %s", diff->a ? "the base" : "this model");
    else if (diff->changes & GK_DIFF_SHAPE)
        html(page, "It is %s, but %s in the base", inspect_shape(diff->b).text, inspect_shape(diff->a).text);
    else
        html(page, "Its values cannot be decoded");
}

static void write_uncompared(gk_buffer *page, const gk_diff *all, size_t count)
{
    html(page, "<details%s><summary>", count <= SHOWN_ROWS ? " open" : "");
    html_count(page, count, "tensor");
    html(page, " could not be compared</summary>\n");
    html_table(page, "names tall", "Tensors that were not compared", "Tensor|Why");
    const gk_tensor_diff *diff;
    for (size_t i = 0, shown = 0; shown < REPORT_MOST_TENSORS && (diff = gk_diff_tensor(all, i)); i++) {
        if (!diff->changes || diff->error)
            continue;
        shown++;
        html(page, "<tr><th scope=\"row\">");
        html_code(page, (diff->b ? diff->b : diff->a)->name);
        html(page, "</th><td>");
        write_reason(page, diff);
        html(page, "</td></tr>\n");
    }
    html_end_table(page);
    html(page, "</details>\n");
}

void report_write_errors(gk_buffer *page, const report_facts *facts)
{
    html(page, "<p>The base is ");
    html_code(page, gk_path_base(gk_model_shard_path(facts->base, 0)));
    if (!facts->diff) {
        html(page, ". This model's data is damaged, so the two were not compared.</p>\n");
        return;
    }
    entry *diffs = calloc(gk_model_tensor_count(facts->model), sizeof(entry));
    if (!diffs) {
        page->status = GK_ERR_MEMORY;
        return;
    }
    size_t n_differing = 0;
    size_t n_same = 0;
    size_t n_uncompared = 0;
    const gk_tensor_diff *diff;
    for (size_t i = 0; (diff = gk_diff_tensor(facts->diff, i)); i++) {
        if (diff->error)
            diffs[n_differing++] = diff;
        else
            ++*(diff->changes ? &n_uncompared : &n_same);
    }

    html(page, ". Tensors with the same bytes in both: %s.", cli_grouped(n_same).text);
    if (n_differing) {
        html(page, " Over every weight of the ");
        html_count(page, n_differing, "tensor");
        html(page,
             " listed here, worst first, the relative error is <b>%s</b>.</p>\n<p class=\"aside\">Relative error is "
             "the length of the difference over the length of the base's tensor. It counts all weights alike, so it "
             "does not say how well the model answers: <code>ggufkit eval</code> measures that.",
             html_percent(gk_diff_total(facts->diff)->relative).text);
    }
    html(page, "</p>\n");
    if (n_differing)
        write_ranking(page, facts, diffs, n_differing);
    if (n_uncompared)
        write_uncompared(page, facts->diff, n_uncompared);
    free(diffs);
}
