/* The matrices' types and bits, and their errors: a row for each layer and a column for each role. */
#include "libgguf/base/checked.h"
#include "tools/commands/inspect/values.h"
#include "tools/commands/report/charts.h"
#include "tools/commands/report/page.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_COLUMNS = 16, /* further roles start another table */
    MOST_TABLES = 8,
    MOST_ROWS = 512, /* llama.cpp's limit on layers */
    TALL_ROWS = 64,  /* past this, a table scrolls under its head */
    MOST_LOOSE = 24,
    LONGEST_LABEL = 48,
};

/* A cell holds several tensors if each expert has its own. */
typedef struct cell {
    inspect_total total;
    bool is_mixed;
    bool has_error;
    double error; /* the worst */
} cell;

typedef struct row {
    int64_t first, last; /* layers */
    cell cells[MOST_COLUMNS];
} row;

typedef struct table {
    const report_role *roles[MOST_COLUMNS];
    const report_member *next[MOST_COLUMNS];
    size_t n_columns;
} table;

typedef struct map {
    gk_buffer *page;
    const report_facts *facts;
    double worst_error;
    uint64_t n_shown; /* tensors */
} map;

/* ---- Cells ---- */

static void add_tensor(map *m, cell *c, const gk_tensor *tensor)
{
    const inspect_total part = inspect_total_of(tensor);
    const gk_weight_error *error = report_error_of(m->facts, tensor);
    c->is_mixed |= c->total.n_tensors && c->total.type != tensor->type;
    c->total.type = tensor->type;
    inspect_add(&c->total, &part);
    if (error) {
        c->error = fmax(c->error, error->relative);
        c->has_error = true;
    }
    m->n_shown++;
}

static void write_cell(const map *m, const char *element, const cell *c)
{
    if (!c->total.n_tensors) {
        html(m->page, "<%s></%s>", element, element);
        return;
    }
    html(m->page, "<%s class=\"%s\"><b>%s", element, chart_bits_class(&c->total),
         c->is_mixed ? "mixed" : inspect_type_name(c->total.type).text);
    if (c->total.n_tensors > 1)
        html(m->page, " ×%s", cli_grouped(c->total.n_tensors).text);
    html(m->page, "</b> <span>%.2f</span>", inspect_bits_per_weight(&c->total));
    if (c->has_error) {
        html(m->page, " <i>%s</i>", html_percent(c->error).text);
        chart_bar(m->page, c->error, m->worst_error);
    }
    html(m->page, "</%s>", element);
}

/* ---- Tables ---- */

/* Fills a row with the lowest layer that any column has left. Returns false if none has any. */
static bool take_row(map *m, table *t, row *out)
{
    *out = (row){.first = INT64_MAX};
    for (size_t i = 0; i < t->n_columns; i++)
        if (t->next[i] < t->roles[i]->end && t->next[i]->layer < out->first)
            out->first = t->next[i]->layer;
    for (size_t i = 0; i < t->n_columns; i++)
        for (; t->next[i] < t->roles[i]->end && t->next[i]->layer == out->first; t->next[i]++)
            add_tensor(m, &out->cells[i], t->next[i]->tensor);
    out->last = out->first;
    return out->first != INT64_MAX;
}

static bool continues(const row *above, const row *below)
{
    for (size_t i = 0; i < MOST_COLUMNS; i++) {
        const cell *a = &above->cells[i];
        const cell *b = &below->cells[i];
        if (a->total.type != b->total.type || a->total.n_tensors != b->total.n_tensors || a->is_mixed != b->is_mixed ||
            inspect_bits_per_weight(&a->total) != inspect_bits_per_weight(&b->total) || a->has_error != b->has_error ||
            a->error != b->error)
            return false;
    }
    return below->first == above->last + 1;
}

static size_t fill_rows(map *m, table *t, row *rows)
{
    size_t n_rows = 0;
    while (n_rows < MOST_ROWS && take_row(m, t, &rows[n_rows])) {
        if (n_rows > 0 && continues(&rows[n_rows - 1], &rows[n_rows]))
            rows[n_rows - 1].last++;
        else
            n_rows++;
    }
    return n_rows;
}

/* Writes a name without the ".weight" that nearly every name ends in. */
static void write_label(gk_buffer *page, const char *name)
{
    const char *suffix = strrchr(name, '.');
    const size_t length = suffix && strcmp(suffix, ".weight") == 0 ? (size_t)(suffix - name) : strlen(name);
    html(page, "<code>");
    html_text(page, name, length, LONGEST_LABEL);
    html(page, "</code>");
}

static void write_table(map *m, table *t, row *rows)
{
    const report_member *first = t->roles[0]->first;
    const size_t n_rows = fill_rows(m, t, rows);
    html(m->page, "<h3>Layers of ");
    html_name(m->page, first->pattern, first->stack_length + 1);
    html(m->page, "</h3>\n");
    html_table(m->page, n_rows > TALL_ROWS ? "map tall" : "map", "Types by layer and role", NULL);
    html(m->page, "<thead><tr><th scope=\"col\">Layer</th>");
    for (size_t i = 0; i < t->n_columns; i++) {
        const char *rest = t->roles[i]->first->pattern + first->stack_length;
        html(m->page, "<th scope=\"col\">");
        write_label(m->page, rest[1] ? rest + strlen("*.") : rest);
        html(m->page, "</th>");
    }
    html(m->page, "</tr></thead><tbody>\n");
    for (const row *r = rows; r < rows + n_rows; r++) {
        html(m->page, "<tr><th scope=\"row\">%" PRId64, r->first);
        if (r->last > r->first)
            html(m->page, "–%" PRId64, r->last);
        html(m->page, "</th>");
        for (size_t i = 0; i < t->n_columns; i++)
            write_cell(m, "td", &r->cells[i]);
        html(m->page, "</tr>\n");
    }
    html_end_table(m->page);
    if (n_rows > TALL_ROWS)
        html(m->page, "<p class=\"aside\">Scroll the table for all of its %zu rows.</p>\n", n_rows);
}

/* Whether two roles belong to one stack of layers. For example, "blk" and "v.blk" are different stacks. */
static bool in_one_stack(const report_role *a, const report_role *b)
{
    return a->first->stack_length == b->first->stack_length &&
           memcmp(a->first->pattern, b->first->pattern, a->first->stack_length) == 0;
}

static void write_tables(map *m)
{
    const report_roles *all = &m->facts->roles;
    table tables[MOST_TABLES] = {0};
    for (const report_role *role = all->roles; role < all->roles + all->n_roles; role++) {
        for (table *t = tables; role->has_matrices && role->first->layer >= 0 && t < tables + MOST_TABLES; t++) {
            if (t->n_columns == 0 || (t->n_columns < MOST_COLUMNS && in_one_stack(t->roles[0], role))) {
                t->roles[t->n_columns] = role;
                t->next[t->n_columns++] = role->first;
                break;
            }
        }
    }
    row *rows = malloc(MOST_ROWS * sizeof *rows);
    if (!rows)
        m->page->status = GK_ERR_MEMORY;
    for (table *t = tables; rows && t < tables + MOST_TABLES && t->n_columns; t++)
        write_table(m, t, rows);
    free(rows);
}

static void write_loose(map *m)
{
    const report_roles *all = &m->facts->roles;
    size_t count = 0;
    for (const report_role *role = all->roles; role < all->roles + all->n_roles && count < MOST_LOOSE; role++) {
        if (!role->has_matrices || role->first->layer >= 0)
            continue;
        cell c = {0};
        add_tensor(m, &c, role->first->tensor);
        html(m->page, "%s<div><dt>", count++ ? "" : "<h3>Outside the layers</h3>\n<dl class=\"loose\">\n");
        write_label(m->page, role->first->pattern);
        html(m->page, "</dt>");
        write_cell(m, "dd", &c);
        html(m->page, "</div>\n");
    }
    html(m->page, "%s", count ? "</dl>\n" : "");
}

void report_write_map(gk_buffer *page, const report_facts *facts)
{
    const report_roles *all = &facts->roles;
    uint64_t n_matrices = 0;
    for (size_t i = 0; i < all->n_roles; i++)
        n_matrices += all->roles[i].has_matrices ? all->roles[i].total.n_tensors : 0;
    if (n_matrices == 0) {
        html(page, "<p>The file holds no matrix.</p>\n");
        return;
    }

    map m = {page, facts, report_worst_error(facts), 0};
    html(page, "<p>Each cell gives a matrix's type and its bits per weight");
    if (facts->diff)
        html(page, ", then its <i>relative error</i>, for which a full bar is %s", html_percent(m.worst_error).text);
    html(page, ". Layers that are alike share a row. Vectors, such as norms and biases, are under "
               "<a href=\"#weights\">Weights</a>.</p>\n");
    chart_bits_legend(page);
    write_tables(&m);
    write_loose(&m);
    if (m.n_shown < n_matrices)
        html(page, "<p class=\"aside\">The map has room for %s of the %s matrices.</p>\n", cli_grouped(m.n_shown).text,
             cli_grouped(n_matrices).text);
}
