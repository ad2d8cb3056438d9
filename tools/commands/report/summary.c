/* The headline figures, what the model is, and the types that it is made of. */
#include "libgguf/base/checked.h"
#include "tools/commands/report/charts.h"
#include "tools/commands/report/page.h"

#include <ggufkit/quantize.h>

#include <inttypes.h>
#include <stdlib.h>

enum {
    LONGEST_FACT = 80,
    MOST_TYPES = 64, /* more than exist, but a damaged file can have any number of unknown ids */
};

static cli_text rounded_count(uint64_t count)
{
    static const char units[] = "KMBT";
    if (count < 1000)
        return cli_grouped(count);
    double amount = (double)count / 1000;
    size_t unit = 0;
    for (; amount >= 999.5 && units[unit + 1]; unit++)
        amount /= 1000;
    cli_text out;
    snprintf(out.text, sizeof out.text, "%.*f %c", amount < 9.995 ? 2 : amount < 99.95, amount, units[unit]);
    return out;
}

static void write_fact(gk_buffer *page, const char *label, const char *text)
{
    html(page, "<div><dt>%s</dt><dd>%s</dd></div>\n", label, text);
}

static void write_value(gk_buffer *page, const char *label, const gk_value *value)
{
    uint64_t number;
    if (gk_value_uint(value, &number)) {
        write_fact(page, label, cli_grouped(number).text);
    } else if (value) {
        html(page, "<div><dt>%s</dt><dd>", label);
        html_value(page, value, LONGEST_FACT);
        html(page, "</dd></div>\n");
    }
}

static void write_headlines(gk_buffer *page, const report_facts *facts)
{
    const inspect_total *all = &facts->summary.all;
    const gk_weight_error *error = facts->diff ? gk_diff_total(facts->diff) : NULL;
    uint64_t file_type;
    const bool has_type = gk_value_uint(gk_model_find_value(facts->model, "general.file_type"), &file_type);
    const char *mix = has_type ? gk_file_type_name(file_type) : NULL;

    html(page, "<dl class=\"tiles\">\n");
    if (mix)
        write_fact(page, "File type", mix);
    write_fact(page, "Size", cli_size(facts->summary.file_bytes).text);
    write_fact(page, "Parameters", rounded_count(all->n_weights).text);
    if (all->n_weights)
        html(page, "<div><dt>Bits per weight</dt><dd>%.2f</dd></div>\n", inspect_bits_per_weight(all));
    if (error)
        write_fact(page, "Weight error", html_percent(error->relative).text);
    html(page, "</dl>\n");
}

static void write_facts(gk_buffer *page, const report_facts *facts)
{
    const gk_model *model = facts->model;
    gk_array tokens;
    html(page, "<div>\n<h3>Model</h3>\n<dl class=\"facts\">\n");
    write_value(page, "Kind", gk_model_find_value(model, "general.type"));
    write_value(page, "Architecture", gk_model_find_value(model, "general.architecture"));
    for (const inspect_hyperparameter *row = inspect_hyperparameters; row->label; row++)
        write_value(page, row->label, gk_model_arch_value(model, row->suffix));
    write_value(page, "Tokenizer", gk_model_find_value(model, "tokenizer.ggml.model"));
    if (gk_value_array(gk_model_find_value(model, "tokenizer.ggml.tokens"), &tokens)) {
        write_fact(page, "Vocabulary", cli_grouped(tokens.count).text);
        write_fact(page, "Chat template", gk_model_find_value(model, "tokenizer.chat_template") ? "yes" : "no");
    }
    const gk_value *licence = gk_model_find_value(model, "general.license");
    if (licence) { /* it may name a file */
        gk_value value = *licence;
        void *storage = report_scrub(page, model, "general.license", &value);
        write_value(page, "Licence", &value);
        free(storage);
    }
    write_fact(page, "Bytes", cli_grouped(facts->summary.file_bytes).text);
    if (gk_model_shard_count(model) > 1)
        write_fact(page, "Shards", cli_grouped(gk_model_shard_count(model)).text);
    html(page, "<div><dt>Format</dt><dd>GGUF %" PRIu32 ", aligned to %" PRIu32 "</dd></div>\n</dl>\n</div>\n",
         gk_model_version(model), gk_model_alignment(model));
}

static void write_total(gk_buffer *page, const inspect_total *total, const inspect_total *all)
{
    html(page, "</th><td class=\"n\">%s", cli_size(total->n_bytes).text);
    chart_bar(page, (double)total->n_bytes, (double)all->n_bytes);
    html(page, "</td><td class=\"n\">%.2f</td><td class=\"n\">%s</td><td class=\"n\">%s</td></tr>\n",
         inspect_bits_per_weight(total), cli_grouped(total->n_tensors).text, cli_grouped(total->n_weights).text);
}

static void write_types(gk_buffer *page, const inspect_summary *summary)
{
    html(page, "<div>\n<h3>Types</h3>\n");
    html_table(page, "", "Types", "Type|#Size|#Bits|#Tensors|#Parameters");
    for (size_t i = 0; i < gk_min(summary->n_types, MOST_TYPES); i++) {
        html(page, "<tr><th scope=\"row\">");
        chart_type(page, &summary->types[i]);
        write_total(page, &summary->types[i], &summary->all);
    }
    html(page, "<tr class=\"total\"><th scope=\"row\">All");
    write_total(page, &summary->all, &summary->all);
    html_end_table(page);
    if (summary->n_types > MOST_TYPES)
        html(page, "<p class=\"aside\">These are the largest %d of %s types.</p>\n", MOST_TYPES,
             cli_grouped(summary->n_types).text);
    html(page, "</div>\n");
}

void report_write_summary(gk_buffer *page, const report_facts *facts)
{
    write_headlines(page, facts);
    html(page, "<div class=\"pair\">\n");
    write_facts(page, facts);
    if (facts->summary.n_types)
        write_types(page, &facts->summary);
    html(page, "</div>\n");
}
