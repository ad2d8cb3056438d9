#include "tools/cli/json.h"
#include "tools/cli/findings.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"
#include "tools/commands/place/place.h"

#include <inttypes.h>

static json_t *json_sizes(const uint64_t *sizes, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        cli_json_append(&array, json_integer((json_int_t)sizes[i]));
    return array;
}

static json_t *json_texts(const gk_placement *placement, const char *(*get)(const gk_placement *, size_t))
{
    json_t *array = json_array();
    for (size_t i = 0; get(placement, i); i++)
        cli_json_append(&array, cli_json_string(get == gk_placement_caveat ? cli_spell(get(placement, i)).message
                                                                           : get(placement, i)));
    return array;
}

static json_t *json_devices(const gk_placement *placement)
{
    json_t *array = json_array();
    const gk_placed_device *device;
    for (size_t i = 0; (device = gk_placement_device(placement, i)); i++)
        cli_json_append(&array, json_pack("{so ss sI sI sI sI so so}", "name", cli_json_string(device->name), "kind",
                                          device->kind, "size", (json_int_t)device->size, "margin",
                                          (json_int_t)device->margin, "weight_bytes", (json_int_t)device->weight_bytes,
                                          "kv_bytes", (json_int_t)device->kv_bytes, "buffers",
                                          json_sizes(device->buffers, device->n_buffers), "kv_buffers",
                                          json_sizes(device->kv_buffers, device->n_kv_buffers)));
    return array;
}

static bool print_after(const char *text, json_t *value)
{
    fputs(text, stdout);
    return cli_json_print(value);
}

/* A line at a time: as a tree, the tensors would take twice as long as all the rest. */
static bool print_tensor(const gk_placement *placement, size_t index)
{
    const gk_placed_tensor *placed = gk_placement_tensor(placement, index);
    bool printed =
        print_after(index ? ",\n    {\"name\": " : "\n    {\"name\": ", cli_json_string(placed->tensor->name));
    printf(", \"class\": \"%s\", \"layer\": %" PRId64 ", \"op\": \"%s\", \"copy\": %s, \"bytes\": %" PRIu64,
           placed->tensor_class, placed->layer, placed->op, placed->is_copy ? "true" : "false",
           placed->tensor->n_bytes);
    printed &= print_after(", \"device\": ", cli_json_string(placed->device));
    fputs(", \"parts\": [", stdout);
    const gk_placed_part *part;
    for (size_t i = 0; (part = gk_placement_part(placement, index, i)); i++) {
        printed &= print_after(i ? ", {\"device\": " : "{\"device\": ", cli_json_string(part->device->name));
        printf(", \"buffer\": %zu, \"offset\": %" PRIu64 ", \"bytes\": %" PRIu64 "}", part->buffer, part->offset,
               part->n_bytes);
    }
    fputs("]}", stdout);
    return printed;
}

int place_print_json(const gk_placement *placement, const gk_findings *findings)
{
    printf("{\n  \"schema\": %d", CLI_JSON_SCHEMA);
    bool printed = print_after(",\n  \"flags\": ", json_texts(placement, gk_placement_argument));
    printed &= print_after(",\n  \"devices\": ", json_devices(placement));
    printed &= print_after(",\n  \"caveats\": ", json_texts(placement, gk_placement_caveat));
    printed &= print_after(",\n  \"findings\": ", cli_json_findings(findings));
    fputs(",\n  \"tensors\": [", stdout);
    for (size_t i = 0; printed && gk_placement_tensor(placement, i); i++)
        printed = print_tensor(placement, i);
    puts("\n  ]\n}");
    return printed ? CLI_EXIT_OK : cli_error("out of memory");
}
