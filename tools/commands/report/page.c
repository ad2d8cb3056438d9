#include "tools/commands/report/page.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/paths.h"
#include "tools/commands/report/style.h"

#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_TITLE = 100
};

static const struct {
    const char *id;
    const char *heading;
    void (*write)(gk_buffer *page, const report_facts *facts);
    bool needs_base;
} sections[] = {
    {"summary", "Summary", report_write_summary, false},
    {"findings", "Findings", report_write_findings, false},
    {"map", "Layer map", report_write_map, false},
    {"error", "Error", report_write_errors, true},
    {"placement", "Placement", report_write_placement, false},
    {"weights", "Weights", report_write_weights, false},
    {"metadata", "Metadata", report_write_metadata, false},
};

/* Writes the model's name, or its file's name if it has none. Returns whether it has one. */
static bool write_title(gk_buffer *page, const gk_model *model)
{
    gk_string name = {0};
    void *storage = NULL;
    const gk_value *stored = gk_model_find_value(model, "general.name");
    if (stored) {
        gk_value value = *stored;
        storage = report_scrub(page, model, "general.name", &value);
        gk_value_string(&value, &name);
    }
    const bool has_name = name.length > 0;
    if (!has_name) {
        name.data = gk_path_base(gk_model_shard_path(model, 0));
        name.length = strlen(name.data);
    }
    html_text(page, name.data, name.length, LONGEST_TITLE);
    free(storage);
    return has_name;
}

/* The policy allows our style sheet and nothing else. The empty icon keeps a browser from asking a server for one. */
static void write_head(gk_buffer *page, const gk_model *model)
{
    html(page,
         "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
         "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src '%s'; img-src data:; "
         "base-uri 'none'; form-action 'none'\">\n"
         "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
         "<meta name=\"generator\" content=\"ggufkit " GGUFKIT_VERSION "\">\n"
         "<link rel=\"icon\" href=\"data:,\">\n<title>",
         report_style_digest);
    write_title(page, model);
    html(page, ": model report</title>\n<style>");
    gk_put_bytes(page, report_style, strlen(report_style));
    html(page, "</style>\n</head>\n");
}

static void write_header(gk_buffer *page, const report_facts *facts)
{
    html(page, "<header>\n<p class=\"kicker\">GGUF model report</p>\n<h1><bdi>");
    const bool has_name = write_title(page, facts->model);
    html(page, "</bdi></h1>\n<p class=\"file\">");
    if (has_name)
        html_code(page, gk_path_base(gk_model_shard_path(facts->model, 0)));
    html(page, " ");
    report_write_verdict(page, facts->findings);
    html(page, "</p>\n<nav aria-label=\"Sections\">");
    for (size_t i = 0; i < GK_COUNT_OF(sections); i++)
        if (facts->base || !sections[i].needs_base)
            html(page, "<a href=\"#%s\">%s</a> ", sections[i].id, sections[i].heading);
    html(page, "</nav>\n</header>\n");
}

void report_write_page(gk_buffer *page, const report_facts *facts)
{
    write_head(page, facts->model);
    html(page, "<body>\n");
    write_header(page, facts);
    html(page, "<main>\n");
    for (size_t i = 0; i < GK_COUNT_OF(sections); i++) {
        if (sections[i].needs_base && !facts->base)
            continue;
        html(page, "<section id=\"%s\">\n<h2>%s</h2>\n", sections[i].id, sections[i].heading);
        sections[i].write(page, facts);
        html(page, "</section>\n");
    }
    html(page, "</main>\n<footer>Made by ggufkit " GGUFKIT_VERSION ". This page holds no script and loads nothing."
               "</footer>\n</body>\n</html>\n");
}
