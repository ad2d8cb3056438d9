/* `layout FILE --json`. The document is printed as it is made, since a tree of it would take longer than the audit. */
#include "tools/cli/json.h"
#include "libgguf/container/model.h"
#include "libgguf/layout/ggml.h"
#include "tools/commands/inspect/values.h"
#include "tools/commands/layout/layout.h"

#include <inttypes.h>

/* Starts an array's next object, on a line of its own, with a member that is text from outside. */
static bool start_entry(size_t *count, const char *member, const char *text)
{
    printf("%s\n    {\"%s\": ", (*count)++ ? "," : "", member);
    return cli_json_print(cli_json_string(text));
}

static void end_array(size_t count)
{
    fputs(count ? "\n  ]" : "]", stdout);
}

static bool print_files(const gk_model *model)
{
    size_t count = 0;
    fputs(",\n  \"files\": [", stdout);
    for (size_t i = 0; i < gk_model_shard_count(model); i++) {
        if (!start_entry(&count, "path", gk_model_shard_path(model, i)))
            return false;
        printf(", \"bytes\": %" PRIu64 ", \"alignment\": %" PRIu32 ", \"data_offset\": %" PRIu64 "}",
               gk_model_shard_size(model, i), gk_model_shard_alignment(model, i), gk_model_shard_data_offset(model, i));
    }
    end_array(count);
    return true;
}

static void print_split(const gk_layout *layout, const gk_tensor *tensor)
{
    gk_split split;
    if (!gk_layout_split(layout, tensor, &split)) {
        fputs("null", stdout);
        return;
    }
    const gk_cut *cut = &split.cut;
    printf("{\"axis\": %d, \"parts\": [", cut->axis);
    for (size_t i = 0; i < cut->n_segments; i++)
        printf("%s{\"length\": %" PRIu64 ", \"unit\": %" PRIu64 ", \"head\": %" PRIu64 "}", i ? ", " : "",
               cut->segments[i].length, cut->segments[i].unit, cut->segments[i].head);
    printf("], \"slices\": %s, \"on_blocks\": %s, \"on_heads\": %s, \"sound\": %s}",
           layout_bracketed(split.slices, layout->options.n_devices).text, layout_json_bool(split.on_blocks),
           layout_json_bool(split.on_heads), layout_json_bool(gk_split_is_sound(&split)));
}

static bool print_tensors(const gk_layout *layout)
{
    size_t count = 0;
    fputs(",\n  \"tensors\": [", stdout);
    for (size_t i = 0; i < gk_model_tensor_count(layout->model); i++) {
        const gk_tensor *tensor = gk_model_tensor(layout->model, i);
        const gk_shape shape = gk_tensor_shape(tensor);
        uint64_t strides[GK_MAX_STORED_DIMS];
        if (!start_entry(&count, "name", tensor->name))
            return false;
        printf(", \"type\": \"%s\", \"shape\": %s, \"strides\": %s, \"file\": %zu, \"offset\": %" PRIu64
               ", \"bytes\": %" PRIu64 ", \"padding\": %" PRIu64 ", \"split\": ",
               inspect_type_name(tensor->type).text, layout_bracketed(shape.lengths, shape.n_dims).text,
               gk_tensor_strides(tensor, strides) ? layout_bracketed(strides, shape.n_dims).text : "null",
               tensor->shard, tensor->offset, tensor->n_bytes, gk_layout_padding(layout, tensor));
        print_split(layout, tensor);
        putchar('}');
    }
    end_array(count);
    return true;
}

static void print_view(const char *member, const gk_runtime_view *view)
{
    printf(", \"%s\": {\"base\": %s, ", member, layout_bracketed(view->base.shape, view->base.n_dims).text);
    layout_print_view_members(&view->view, view->mirrored, ", ");
    putchar('}');
}

static bool print_views(const gk_layout *layout)
{
    size_t count = 0;
    fputs(",\n  \"views\": [", stdout);
    for (size_t i = 0; i < gk_model_tensor_count(layout->model); i++) {
        const gk_tensor *tensor = gk_model_tensor(layout->model, i);
        gk_runtime_views one, many;
        gk_layout_views(layout, tensor, &one, &many, NULL); /* a failure is among the findings */
        for (size_t k = 0; k < many.count; k++) {
            const gk_runtime_view *view = &many.at[k];
            if (!start_entry(&count, "tensor", tensor->name))
                return false;
            printf(", \"name\": \"%s\", \"of\": \"%s\", \"type\": \"%s\", \"view\": \"%s\", \"mirrored\": %s",
                   view->name, view->of_weight ? "weight" : "output", gk_type_name(view->view.type), view->steps,
                   layout_json_bool(view->mirrored));
            print_view("one_token", &one.at[k]);
            print_view("many_tokens", view);
            putchar('}');
        }
    }
    end_array(count);
    return true;
}

bool layout_print_json(const gk_layout *layout, const gk_findings *findings, bool contiguous)
{
    printf("{\n  \"schema\": %d,\n  \"contiguous\": %s,\n  \"tokens\": %" PRIu64 ",\n  \"devices\": %zu",
           CLI_JSON_SCHEMA, layout_json_bool(contiguous), layout->options.n_tokens, layout->options.n_devices);
    return print_files(layout->model) && print_tensors(layout) && print_views(layout) && layout_end_document(findings);
}
