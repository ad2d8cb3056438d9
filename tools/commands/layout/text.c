/* `layout FILE` for people: tables of the tensors, their views and their cuts, with like layers on one row. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/model.h"
#include "libgguf/layout/fold.h"
#include "libgguf/layout/ggml.h"
#include "tools/cli/findings.h"
#include "tools/commands/inspect/values.h"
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

/* A row's text is its cells, with tabs between. Before them comes the tensor's name, and after them its layers. */
typedef struct table {
    char title[160];
    char headings[128];
    const char *alignments; /* an 'l' or an 'r' for each cell */
    bool has_offsets;       /* those differ from layer to layer, so they are no cell */
    gk_fold rows;
} table;

/* With a NULL stream it only counts. */
static size_t print_name(FILE *stream, const gk_fold_row *row)
{
    const char *name = row->count > 1 ? gk_name_in_layer(row->first->name) : row->first->name;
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
    for (size_t first = 0; first < GK_MAX_LAYERS; first++) {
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
    const bool ok = !rows->lost_one;
    gk_fold_free(&t->rows);
    return ok;
}

/* ---- Rows ---- */

static void add_tensor(const gk_layout *layout, const gk_tensor *tensor, table *t)
{
    uint64_t strides[GK_MAX_STORED_DIMS];
    const bool has_strides = tensor->n_dims && gk_tensor_strides(tensor, strides);
    gk_fold_add(&t->rows, tensor, 0, "%s\t%s\t%s\t%" PRIu64 "\t%" PRIu64, inspect_type_name(tensor->type).text,
                inspect_shape(tensor).text,
                has_strides ? layout_joined(strides, gk_tensor_shape(tensor).n_dims, ", ").text : "-", tensor->n_bytes,
                gk_layout_padding(layout, tensor));
}

static const char *density(const gk_runtime_view *view)
{
    return gk_view_is_contiguous(&view->view) ? "contiguous" : "strided";
}

static void add_views(const gk_layout *layout, const gk_tensor *tensor, table *t)
{
    gk_runtime_views one, many;
    gk_layout_views(layout, tensor, &one, &many, NULL); /* a failure is among the findings */
    for (size_t i = 0; i < many.count; i++) {
        const gk_view *view = &many.at[i].view;
        const uint64_t copy_bytes = gk_view_copy_bytes(view);
        gk_fold_add(&t->rows, tensor, 0, "%s\t%s\t%s\t%s\t%s\t%s", many.at[i].name,
                    layout_bracketed(view->shape, view->n_dims).text,
                    layout_bracketed(view->strides, view->n_dims).text, density(&one.at[i]), density(&many.at[i]),
                    copy_bytes ? cli_size(copy_bytes).text : "-");
    }
}

static const char *verdict(const gk_split *split)
{
    if (split->cut.fault)
        return "aborts";
    if (!split->on_blocks || !split->on_heads)
        return split->on_blocks ? "cuts a head" : "cuts a block";
    if (split->parts_gate_from_up)
        return "parts gate from up";
    return split->n_idle ? "idles a device" : "ok";
}

/* With even shares only the order of the slices turns from layer to layer, so they fold if left unturned. */
static bool shows_devices(const gk_layout *layout, const table *t)
{
    return layout->options.shares || t->rows.keep_apart;
}

static void add_split(const gk_layout *layout, const gk_tensor *tensor, table *t)
{
    gk_split split;
    if (!gk_layout_split(layout, tensor, &split))
        return;
    const size_t n_devices = layout->options.n_devices;
    uint64_t slices[GK_MAX_GPUS];
    uint64_t units[GK_MAX_SEGMENTS];
    for (size_t i = 0; i < n_devices; i++)
        slices[i] = split.slices[(i + (shows_devices(layout, t) ? 0 : split.cut.rotation)) % n_devices];
    for (size_t i = 0; i < split.cut.n_segments; i++)
        units[i] = split.cut.segments[i].unit;
    gk_fold_add(&t->rows, tensor, 0, "%d\t%s\t%s\t%s", split.cut.axis,
                layout_joined(units, split.cut.n_segments, ", ").text, layout_joined(slices, n_devices, " + ").text,
                verdict(&split));
}

/* ---- The whole ---- */

static void print_summary(const gk_layout *layout, bool contiguous)
{
    const gk_model *model = layout->model;
    uint64_t n_bytes = 0;
    uint64_t padding = 0;
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        n_bytes = gk_min(n_bytes + gk_model_tensor(model, i)->n_bytes, INT64_MAX);
        padding += gk_layout_padding(layout, gk_model_tensor(model, i));
    }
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

bool layout_print_text(const gk_layout *layout, const gk_findings *findings, bool contiguous, bool all)
{
    const uint64_t n_tokens = layout->options.n_tokens;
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
    snprintf(splits.title, sizeof splits.title, "Cuts of -sm tensor over %zu devices", layout->options.n_devices);
    snprintf(splits.headings, sizeof splits.headings, "Axis\tUnit\tSlices%s\tVerdict",
             shows_devices(layout, &splits) ? " by device" : "");
    for (size_t i = 0; i < gk_model_tensor_count(layout->model); i++) {
        const gk_tensor *tensor = gk_model_tensor(layout->model, i);
        add_tensor(layout, tensor, &tensors);
        add_views(layout, tensor, &views);
        add_split(layout, tensor, &splits);
    }

    print_summary(layout, contiguous);
    bool ok = finish(&tensors, gk_model_shard_count(layout->model) > 1);
    ok &= finish(&views, false);
    ok &= finish(&splits, false);
    if (gk_findings_get(findings, 0))
        putchar('\n');
    cli_print_findings(findings);
    return ok;
}
