/* `place --json`. */
#include "tools/cli/json.h"
#include "tools/cli/findings.h"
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
        cli_json_append(&array,
                        json_pack("{so ss sI sI sI sI sI sI so so}", "name", cli_json_string(device->name), "kind",
                                  device->kind, "size", (json_int_t)device->size, "margin", (json_int_t)device->margin,
                                  "weight_bytes", (json_int_t)device->weight_bytes, "kv_bytes",
                                  (json_int_t)device->kv_bytes, "state_bytes", (json_int_t)device->state_bytes,
                                  "compute_bytes", (json_int_t)device->compute_bytes, "buffers",
                                  json_sizes(device->buffers, device->n_buffers), "kv_buffers",
                                  json_sizes(device->kv_buffers, device->n_kv_buffers)));
    return array;
}

static void print_tensor(const gk_placement *placement, size_t index)
{
    const gk_placed_tensor *placed = gk_placement_tensor(placement, index);
    cli_json_entry();
    cli_json_put("{\"name\": ", cli_json_string(placed->tensor->name));
    printf(", \"class\": \"%s\", \"layer\": %" PRId64 ", \"op\": \"%s\", \"copy\": %s, \"bytes\": %" PRIu64,
           placed->tensor_class, placed->layer, placed->op, cli_json_bool(placed->is_copy), placed->tensor->n_bytes);
    cli_json_put(", \"device\": ", cli_json_string(placed->device));
    fputs(", \"parts\": [", stdout);
    const gk_placed_part *part;
    for (size_t i = 0; (part = gk_placement_part(placement, index, i)); i++) {
        cli_json_put(i ? ", {\"device\": " : "{\"device\": ", cli_json_string(part->device->name));
        printf(", \"buffer\": %zu, \"offset\": %" PRIu64 ", \"bytes\": %" PRIu64 "}", part->buffer, part->offset,
               part->n_bytes);
    }
    fputs("]}", stdout);
}

int place_print_json(const gk_placement *placement, const gk_findings *findings)
{
    cli_json_begin();
    cli_json_put(",\n  \"flags\": ", json_texts(placement, gk_placement_argument));
    cli_json_put(",\n  \"devices\": ", json_devices(placement));
    cli_json_put(",\n  \"caveats\": ", json_texts(placement, gk_placement_caveat));
    cli_json_put(",\n  \"findings\": ", cli_json_findings(findings));
    cli_json_open("tensors", '[');
    for (size_t i = 0; gk_placement_tensor(placement, i); i++)
        print_tensor(placement, i);
    fputs("\n  ]", stdout);
    return cli_json_end(cli_findings_status(findings));
}
