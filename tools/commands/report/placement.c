/* Where llama.cpp puts the model, and how much of a GPU it needs. */
#include "tools/commands/place/place.h"
#include "tools/commands/report/charts.h"
#include "tools/commands/report/page.h"

#include "tools/cli/print.h"
#include <stdlib.h>
#include <string.h>

static void print_arguments(FILE *stream, const void *placement)
{
    place_print_arguments(stream, placement);
}

static void write_arguments(gk_buffer *page, const gk_placement *placement)
{
    size_t room = sizeof "\n";
    for (size_t i = 0; gk_placement_argument(placement, i); i++)
        room += strlen(gk_placement_argument(placement, i)) * strlen("'\\''") + strlen("'' ");
    html(page, "<pre class=\"flags\">");
    html_printed(page, room, print_arguments, placement);
    html(page, "</pre>\n");
}

static void write_devices(gk_buffer *page, const gk_placement *placement, bool counts_cache)
{
    const gk_placed_device *device;
    bool has_sizes = false;
    for (size_t i = 0; (device = gk_placement_device(placement, i)); i++)
        has_sizes |= device->size > 0;
    html(page, "<div>\n<h3>Memory</h3>\n");
    html_table(page, "", "Memory on each device",
               has_sizes ? "Device|#Weights|#KV cache, state|#Compute|#Total|#Size"
                         : "Device|#Weights|#KV cache, state|#Compute|#Total");
    for (size_t i = 0; (device = gk_placement_device(placement, i)); i++) {
        const uint64_t used = device->used_bytes;
        html(page, "<tr><th scope=\"row\">");
        html_code(page, device->name);
        html(page, "</th><td class=\"n\">%s</td><td class=\"n\">%s</td><td class=\"n\">%s</td><td class=\"n\">%s",
             cli_size(device->weight_bytes).text,
             counts_cache ? cli_size(device->kv_bytes + device->state_bytes).text : "–",
             counts_cache || device->compute_bytes ? cli_size(device->compute_bytes).text : "–", cli_size(used).text);
        if (device->size)
            chart_bar(page, (double)used, (double)device->size);
        if (has_sizes)
            html(page, "</td><td class=\"n\">%s", device->size ? cli_size(device->size).text : "–");
        html(page, "</td></tr>\n");
    }
    html_end_table(page);
    html(page, "</div>\n");
}

static void write_runs(gk_buffer *page, const gk_placement *placement)
{
    place_run *runs = place_runs(placement);
    if (!runs) {
        page->status = GK_ERR_MEMORY;
        return;
    }
    html(page, "<div>\n<h3>Layers</h3>\n");
    html_table(page, "tall", "The devices of each layer", "Weights|Devices");
    for (const place_run *run = runs; run->label[0]; run++) {
        html(page, "<tr><th scope=\"row\">%s</th><td>%s", run->label, run->holders ? "" : "none");
        size_t device = 0;
        for (uint32_t holders = run->holders; holders; holders >>= 1, device++) {
            if (holders & 1) {
                html_code(page, gk_placement_device(placement, device)->name);
                html(page, "%s", holders > 1 ? ", " : "");
            }
        }
        html(page, "</td></tr>\n");
    }
    html_end_table(page);
    html(page, "</div>\n");
    free(runs);
}

static void write_needs(gk_buffer *page, const report_needs *needs)
{
    html(page, "<h3>GPU memory, by layers offloaded and context</h3>\n");
    html_table(page, "brief", "GPU memory needed", NULL);
    html(page, "<thead><tr><th scope=\"col\">Layers</th>");
    for (size_t i = 0; i < needs->n_contexts; i++)
        html(page, "<th scope=\"col\" class=\"n\">%s tokens</th>", cli_grouped(needs->contexts[i]).text);
    html(page, "</tr></thead><tbody>\n");
    for (size_t share = 0; share < needs->n_shares; share++) {
        html(page, "<tr><th scope=\"row\"><code>-ngl %zu</code></th>", (size_t)needs->gpu_layers[share]);
        for (size_t i = 0; i < needs->n_contexts; i++)
            html(page, "<td class=\"n\">%s</td>", cli_size(needs->bytes[share][i]).text);
        html(page, "</tr>\n");
    }
    html_end_table(page);
}

void report_write_placement(gk_buffer *page, const report_facts *facts)
{
    const gk_placement *placement = facts->placement;
    if (!placement) {
        html(page, "<p>The model cannot be placed: ");
        report_write_message(page, facts->model, facts->unplaced.message);
        html(page, ".</p>\n");
        return;
    }
    const bool counts_cache = place_counts_context(placement);
    html(page, "<p>Where llama.cpp puts the model%s, given these flags:</p>\n",
         facts->request.is_given ? "" : " on a machine with one large enough GPU");
    write_arguments(page, placement);
    report_list_findings(page, facts->model, facts->placement_findings);
    html(page, "<div class=\"pair\">\n");
    write_runs(page, placement);
    write_devices(page, placement, counts_cache);
    html(page, "</div>\n");
    report_write_memory(page, &facts->memory, placement);
    if (facts->needs.n_shares)
        write_needs(page, &facts->needs);

    html(page, "<p class=\"aside\">Compute buffers are estimates. Not counted: %sthe driver's own memory.",
         counts_cache ? "" : "the context in the table (give <code>-c</code>), and ");
    for (size_t i = 0; gk_placement_caveat(placement, i); i++) {
        html(page, " ");
        html_sentence(page, cli_spell(gk_placement_caveat(placement, i)).message);
    }
    html(page, "</p>\n");
}
