/* `layout FILE --json`. */
#include "tools/commands/layout/layout.h"

#include <inttypes.h>

static void print_files(const gk_model *model)
{
    cli_json_open("files", '[');
    for (size_t i = 0; i < gk_model_shard_count(model); i++) {
        cli_json_entry();
        cli_json_put("{\"path\": ", cli_json_string(gk_model_shard_path(model, i)));
        printf(", \"bytes\": %" PRIu64 ", \"alignment\": %" PRIu32 ", \"data_offset\": %" PRIu64 "}",
               gk_model_shard_size(model, i), gk_model_shard_alignment(model, i), gk_model_shard_data_offset(model, i));
    }
    cli_json_close(']');
}

static void print_split(const gk_tensor_layout *t, size_t n_devices)
{
    const gk_cut *cut = t->cut;
    if (!cut) {
        fputs("null", stdout);
        return;
    }
    printf("{\"axis\": %d, \"parts\": [", cut->axis);
    for (size_t i = 0; i < cut->n_segments; i++)
        printf("%s{\"length\": %" PRIu64 ", \"unit\": %" PRIu64 ", \"head\": %" PRIu64 ", \"rounds\": %" PRIu32 "}",
               i ? ", " : "", cut->segments[i].length, cut->segments[i].unit, cut->segments[i].head,
               cut->n_parts[i] ? cut->n_parts[i] : 1);
    printf("], \"slices\": %s, \"on_blocks\": %s, \"on_heads\": %s, \"sound\": %s}",
           inspect_bracketed(t->slices, n_devices).text, cli_json_bool(!t->cuts_block), cli_json_bool(!t->cuts_head),
           cli_json_bool(!layout_cut_flaw(t)));
}

static void print_tensors(const layout_report *report)
{
    const gk_tensor_layout *t;
    cli_json_open("tensors", '[');
    for (size_t i = 0; (t = gk_layout_tensor(report->layout, i)); i++) {
        const gk_tensor *tensor = t->tensor;
        const gk_shape shape = gk_tensor_shape(tensor);
        cli_json_entry();
        cli_json_put("{\"name\": ", cli_json_string(tensor->name));
        printf(", \"type\": \"%s\", \"shape\": %s, \"strides\": %s, \"file\": %zu, \"offset\": %" PRIu64
               ", \"bytes\": %" PRIu64 ", \"padding\": %" PRIu64 ", \"split\": ",
               inspect_type_name(tensor->type).text, inspect_bracketed(shape.lengths, shape.n_dims).text,
               t->strides ? inspect_bracketed(t->strides, shape.n_dims).text : "null", tensor->shard, tensor->offset,
               tensor->n_bytes, t->padding);
        print_split(t, report->options->n_devices);
        putchar('}');
    }
    cli_json_close(']');
}

static void print_view(const char *member, const gk_view *base, const gk_view *view, bool mirrored)
{
    printf(", \"%s\": {\"base\": %s, ", member, inspect_bracketed(base->shape, base->n_dims).text);
    layout_print_view_members(view, mirrored, ", ");
    putchar('}');
}

static void print_views(const layout_report *report)
{
    const gk_tensor_layout *t;
    cli_json_open("views", '[');
    for (size_t i = 0; (t = gk_layout_tensor(report->layout, i)); i++) {
        for (const gk_graph_view *view = t->views; view < t->views + t->n_views; view++) {
            cli_json_entry();
            cli_json_put("{\"tensor\": ", cli_json_string(t->tensor->name));
            printf(", \"name\": \"%s\", \"of\": \"%s\", \"type\": \"%s\", \"view\": \"%s\", \"mirrored\": %s",
                   view->name, view->of_weight ? "weight" : "output", gk_type_name(view->many->type), view->steps,
                   cli_json_bool(view->mirrored));
            print_view("one_token", view->one_base, view->one, view->mirrored);
            print_view("many_tokens", view->many_base, view->many, view->mirrored);
            putchar('}');
        }
    }
    cli_json_close(']');
}

int layout_print_json(const layout_report *report)
{
    cli_json_begin();
    printf(",\n  \"contiguous\": %s,\n  \"tokens\": %" PRIu64 ",\n  \"devices\": %zu",
           cli_json_bool(report->is_contiguous), report->options->n_tokens, report->options->n_devices);
    print_files(report->model);
    print_tensors(report);
    print_views(report);
    return layout_end_document(report->findings);
}
