/* Histograms of the weights: one for each role, and a table with one for each tensor. */
#include "libgguf/base/checked.h"
#include "tools/commands/inspect/values.h"
#include "tools/commands/report/charts.h"
#include "tools/commands/report/page.h"

#include <ggufkit/encode.h>

#include <math.h>

enum {
    MOST_CARDS = 48, /* of matrices, and again of vectors */
    OPEN_ROWS = 32,  /* a longer table starts folded */
};

static void write_non_finite(gk_buffer *page, const gk_histogram *h)
{
    if (h->n_non_finite)
        html(page, " <span class=\"badge error\">%s not finite</span>", cli_grouped(h->n_non_finite).text);
}

/* ---- Roles ---- */

static void write_card(gk_buffer *page, const report_role *role, const gk_histogram *h)
{
    html(page, "<figure><figcaption>");
    html_code(page, role->first->pattern);
    html(page, "</figcaption>");
    chart_histogram(page, h);
    html(page, "<p class=\"axis\"><span>%s</span> <span>%s</span></p><p>", html_real(h->min).text,
         html_real(h->max).text);
    html_count(page, role->total.n_tensors, "tensor");
    html(page, ", %s<br>mean&nbsp;%s, SD&nbsp;%s", cli_size(role->total.n_bytes).text, html_real(h->mean).text,
         html_real(sqrt(h->variance)).text);
    write_non_finite(page, h);
    html(page, "</p></figure>\n");
}

static void write_cards(gk_buffer *page, const report_facts *facts, bool of_matrices)
{
    const char *start = of_matrices ? "<h3>Matrices, by role</h3>" : "<details><summary>Vectors, by role</summary>";
    const report_roles *all = &facts->roles;
    size_t count = 0;
    for (const report_role *role = all->roles; role < all->roles + all->n_roles; role++) {
        gk_histogram sum = {0};
        for (const report_member *member = role->first; role->has_matrices == of_matrices && member < role->end;
             member++)
            gk_histogram_add(&sum, &facts->histograms[member->tensor->index]);
        if (sum.n_bins && count++ == 0)
            html(page, "%s\n<div class=\"cards\">\n", start);
        if (sum.n_bins && count <= MOST_CARDS)
            write_card(page, role, &sum);
    }
    if (count == 0)
        return;
    html(page, "</div>\n");
    if (count > MOST_CARDS)
        html(page, "<p class=\"aside\">These are the first %d of %s roles.</p>\n", MOST_CARDS, cli_grouped(count).text);
    html(page, "%s", of_matrices ? "" : "</details>\n");
}

/* ---- Tensors ---- */

static const char *why_unread(const gk_tensor *tensor)
{
    if (tensor->n_weights == 0)
        return "empty";
    return gk_type_describe(tensor->type) ? "damaged" : "not decoded";
}

static void write_tensor(gk_buffer *page, const gk_tensor *tensor, const gk_histogram *h)
{
    const inspect_total total = inspect_total_of(tensor);
    html(page, "<tr><th scope=\"row\">");
    html_code(page, tensor->name);
    html(page, "</th><td>");
    if (h->n_bins)
        chart_histogram(page, h);
    html(page, "%s", h->n_read ? "" : why_unread(tensor));
    write_non_finite(page, h);
    html(page, "</td><td>");
    chart_type(page, &total);
    html(page, "</td><td>%s</td><td>%s</td>", inspect_shape(tensor).text, cli_size(tensor->n_bytes).text);
    const double figures[] = {h->min, h->max, h->mean, sqrt(h->variance)};
    for (size_t i = 0; i < GK_COUNT_OF(figures); i++)
        html(page, "<td>%s</td>", h->n_bins ? html_real(figures[i]).text : "");
    if (h->n_read == 0 || h->n_read == tensor->n_weights)
        html(page, "<td>%s</td></tr>\n", h->n_read ? "all" : "none");
    else
        html(page, "<td>%s</td></tr>\n", html_percent((double)h->n_read / (double)tensor->n_weights).text);
}

static void write_tensors(gk_buffer *page, const report_facts *facts)
{
    const size_t count = gk_model_tensor_count(facts->model);
    html(page, "<details%s><summary>", count <= OPEN_ROWS ? " open" : "");
    if (count > REPORT_MOST_TENSORS)
        html(page, "The first %s of ", cli_grouped(REPORT_MOST_TENSORS).text);
    html_count(page, count, "tensor");
    html(page, ", in file order</summary>\n");
    html_table(page, "names tensors tall", "Tensors", "Tensor|Histogram|Type|#Shape|#Size|#Min|#Max|#Mean|#SD|#Read");
    for (size_t i = 0; i < gk_min(count, REPORT_MOST_TENSORS); i++)
        write_tensor(page, gk_model_tensor(facts->model, i), &facts->histograms[i]);
    html_end_table(page);
    html(page, "</details>\n");
}

void report_write_weights(gk_buffer *page, const report_facts *facts)
{
    if (gk_model_tensor_count(facts->model) == 0) {
        html(page, "<p>The file holds no tensor.</p>\n");
        return;
    }
    uint64_t n_read = 0;
    bool is_sampled = false;
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(facts->model, i)); i++) {
        n_read += facts->histograms[i].n_read;
        is_sampled |= facts->histograms[i].n_read && facts->histograms[i].n_read < tensor->n_weights;
    }
    html(page,
         "<p>Each histogram runs from the least weight to the greatest, with a line at zero. Counts are on a "
         "logarithmic scale, so that outliers show.</p>\n<p class=\"aside\">%s of %s weights were read.",
         cli_grouped(n_read).text, cli_grouped(facts->summary.all.n_weights).text);
    if (is_sampled)
        html(page,
             " A tensor of more than %s weights is sampled: that many are read, in %d evenly spaced runs. Its "
             "figures are those of the sample, and its true extremes may lie further out.",
             cli_grouped(GK_SAMPLE_WEIGHTS).text, GK_SAMPLE_RUNS);
    html(page, "</p>\n");
    write_cards(page, facts, true);
    write_cards(page, facts, false);
    write_tensors(page, facts);
}
