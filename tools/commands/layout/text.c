/* `layout FILE` for people: tables of the tensors, their views and their cuts, with like layers on one row. */
#include "libgguf/base/checked.h"
#include "libgguf/base/fold.h"
#include "tools/cli/findings.h"
#include "tools/commands/layout/layout.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_COLUMNS = 8,
    WIDEST_NAME_COLUMN = 44, /* a longer name pushes out only its own row */
    SHOWN_RANGES = 3,
};

#define FOLDED_PREFIX "blk.*."

/* ---- Tables ---- */

/* A row's text holds its cells, separated by tabs. The tensor's name is printed before them, and its layers after
 * them. */
typedef struct table {
    char title[160];
    char headings[128];
    const char *alignments; /* an 'l' or an 'r' for each cell */
    bool has_offsets;       /* offsets differ between layers, so they are not part of a row's text */
    gk_fold rows;
} table;

/* Prints a row's name, and returns its width. With a NULL stream it only measures. */
static size_t print_name(FILE *stream, const gk_fold_row *row)
{
    const char *name = row->count > 1 ? row->name_in_layer : row->first->name;
    const size_t used = row->count > 1 ? cli_print_escaped(stream, FOLDED_PREFIX, strlen(FOLDED_PREFIX)) : 0;
    return used + cli_print_escaped(stream, name, strlen(name));
}

static void measure_cells(const char *cells, size_t widths[MAX_COLUMNS])
{
    for (size_t i = 0; *cells; i++) {
        const size_t length = strcspn(cells, "\t");
        widths[i] = gk_max(widths[i], length);
        cells += length + (cells[length] != '\0');
    }
}

static void print_cells(const table *t, const char *cells, const size_t widths[MAX_COLUMNS], bool ends_line)
{
    for (size_t i = 0; *cells; i++) {
        const int length = (int)strcspn(cells, "\t");
        const bool is_last = cells[length] == '\0';
        const int left_width = is_last && ends_line ? 0 : -(int)widths[i];
        printf("  %*.*s", t->alignments[i] == 'r' ? (int)widths[i] : left_width, length, cells);
        cells += length + !is_last;
    }
}

static void print_layers(const gk_fold_row *row)
{
    size_t n_ranges = 0;
    fputs("  ", stdout);
    for (size_t first = 0; first < GK_FOLD_LAYERS; first++) {
        if (!gk_fold_has_layer(row, first) || gk_fold_has_layer(row, first - 1))
            continue;
        if (n_ranges == SHOWN_RANGES) {
            printf(",... (%zu)", row->count);
            return;
        }
        size_t last = first;
        while (gk_fold_has_layer(row, last + 1))
            last++;
        printf("%s%zu", n_ranges++ ? "," : "", first);
        if (last > first)
            printf("-%zu", last);
    }
}

/* Prints the table if it has rows, and frees them. False if memory ran out. */
static bool finish(table *t, bool is_sharded)
{
    const gk_fold *rows = &t->rows;
    size_t name_width = strlen("Tensor");
    size_t widths[MAX_COLUMNS] = {0};
    bool any_folded = false;
    measure_cells(t->headings, widths);
    for (size_t i = 0; i < rows->count; i++) {
        name_width = gk_max(name_width, gk_min(print_name(NULL, &rows->rows[i]), WIDEST_NAME_COLUMN));
        measure_cells(rows->rows[i].text, widths);
        any_folded |= rows->rows[i].count > 1;
    }

    if (rows->count) {
        const bool colour = cli_has_colour(stdout);
        printf("\n%s\n%s%-*s", t->title, colour ? "\033[1m" : "", (int)name_width, "Tensor");
        print_cells(t, t->headings, widths, !any_folded && !t->has_offsets);
        if (t->has_offsets)
            printf("  %12s%s", any_folded ? "First offset" : "Offset", is_sharded ? "  Shard" : "");
        printf("%s%s\n", any_folded ? "  Layers" : "", colour ? "\033[0m" : "");
    }
    for (size_t i = 0; i < rows->count; i++) {
        const gk_fold_row *row = &rows->rows[i];
        printf("%*s", (int)(name_width - gk_min(name_width, print_name(stdout, row))), "");
        print_cells(t, row->text, widths, row->count == 1 && !t->has_offsets);
        if (t->has_offsets)
            printf("  %12" PRIu64, row->first->offset);
        if (t->has_offsets && is_sharded)
            printf("  %5zu", row->first->shard + 1);
        if (row->count > 1)
            print_layers(row);
        putchar('\n');
    }
    const bool ok = !rows->is_incomplete;
    gk_fold_free(&t->rows);
    return ok;
}

/* ---- Rows ---- */

static void add_tensor(const gk_tensor_layout *t, table *to)
{
    const gk_tensor *tensor = t->tensor;
    gk_fold_add(&to->rows, t, 0, "%s\t%s\t%s\t%" PRIu64 "\t%" PRIu64, inspect_type_name(tensor->type).text,
                inspect_shape(tensor).text,
                tensor->n_dims && t->strides ? inspect_joined(t->strides, gk_tensor_shape(tensor).n_dims, ", ").text
                                             : "-",
                tensor->n_bytes, t->padding);
}

static const char *density(const gk_view *view)
{
    return gk_view_copy_bytes(view) ? "strided" : "contiguous";
}

static void add_view(const gk_tensor_layout *t, const gk_graph_view *view, table *to)
{
    const gk_view *many = view->many;
    gk_fold_add(&to->rows, t, 0, "%s\t%s\t%s\t%s\t%s\t%s", view->name,
                inspect_bracketed(many->shape, many->n_dims).text, inspect_bracketed(many->strides, many->n_dims).text,
                density(view->one), density(many),
                gk_view_copy_bytes(many) ? cli_size(gk_view_copy_bytes(many)).text : "-");
}

/* With even shares, layers differ only in which device gets the first slice. Unless the slices are shown `by_device`,
 * that rotation is undone, so that the layers fold into one row. */
static void add_cut(const gk_tensor_layout *t, size_t n_devices, bool by_device, table *to)
{
    uint64_t slices[GK_MAX_GPUS];
    uint64_t units[GK_MAX_SEGMENTS];
    for (size_t i = 0; i < n_devices; i++)
        slices[i] = t->slices[(i + (by_device ? 0 : t->cut->rotation)) % n_devices];
    for (size_t i = 0; i < t->cut->n_segments; i++)
        units[i] = t->cut->segments[i].unit;
    gk_fold_add(&to->rows, t, 0, "%d\t%s\t%s\t%s", t->cut->axis, inspect_joined(units, t->cut->n_segments, ", ").text,
                inspect_joined(slices, n_devices, " + ").text, layout_cut_flaw(t) ? layout_cut_flaw(t) : "ok");
}

/* ---- The whole ---- */

static void print_summary(const gk_model *model, uint64_t n_bytes, uint64_t padding, bool contiguous)
{
    fputs("File        ", stdout);
    cli_print_padded(stdout, gk_model_shard_path(model, 0), 0);
    if (gk_model_shard_count(model) > 1)
        printf(" (%zu shards)", gk_model_shard_count(model));
    printf("\nData        %s from byte %" PRIu64 ", with %s of padding to an alignment of %" PRIu32 "\n",
           cli_size(n_bytes).text, gk_model_shard_data_offset(model, 0), cli_size(padding).text,
           gk_model_alignment(model));
    printf("Tensors     %s\n", cli_grouped(gk_model_tensor_count(model)).text);
    printf("Contiguous  %s\n", contiguous ? "yes" : "no");
}

int layout_print_text(const layout_report *report, bool all)
{
    const bool by_device = report->options->shares || all;
    const uint64_t n_tokens = report->options->n_tokens;
    table tensors = {"Extents: row length first, and strides in bytes",
                     "Type\tShape\tStrides\tBytes\tPadding",
                     "lllrr",
                     true,
                     {.keep_apart = all}};
    table views = {.alignments = "lllllr", .rows.keep_apart = all};
    table splits = {.alignments = "rlll", .rows.keep_apart = all};
    snprintf(views.title, sizeof views.title, "Views at %" PRIu64 " tokens: row length last, and strides in elements",
             n_tokens);
    snprintf(views.headings, sizeof views.headings, "View\tShape\tStrides\t1 token\t%" PRIu64 " tokens\tCopy",
             n_tokens);
    snprintf(splits.title, sizeof splits.title, "Cuts of -sm tensor over %zu devices", report->options->n_devices);
    snprintf(splits.headings, sizeof splits.headings, "Axis\tUnit\tSlices%s\tVerdict", by_device ? " by device" : "");
    uint64_t n_bytes = 0;
    uint64_t padding = 0;
    const gk_tensor_layout *t;
    for (size_t i = 0; (t = gk_layout_tensor(report->layout, i)); i++) {
        n_bytes = gk_min(n_bytes + t->tensor->n_bytes, INT64_MAX);
        padding += t->padding;
        add_tensor(t, &tensors);
        for (size_t k = 0; k < t->n_views; k++)
            add_view(t, &t->views[k], &views);
        if (t->cut)
            add_cut(t, report->options->n_devices, by_device, &splits);
    }

    print_summary(report->model, n_bytes, padding, report->is_contiguous);
    bool ok = finish(&tensors, gk_model_shard_count(report->model) > 1);
    ok &= finish(&views, false);
    ok &= finish(&splits, false);
    cli_print_findings(report->findings);
    return ok ? cli_findings_status(report->findings) : cli_error("out of memory");
}
