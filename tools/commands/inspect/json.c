/* `inspect --json`. The document is printed piece by piece: as a tree, an array of bytes would take dozens of times its
 * size, and Jansson has no integer above INT64_MAX. */
#include "tools/cli/options.h"
#include "tools/commands/inspect/inspect.h"

#include <inttypes.h>

static void print_keys(const gk_model *model, bool as_types)
{
    const gk_key *key;
    cli_json_open(as_types ? "metadata_types" : "metadata", '{');
    for (size_t i = 0; (key = gk_model_key(model, i)); i++) {
        cli_json_entry();
        cli_json_put("", cli_json_bytes(key->name, key->name_length));
        if (as_types)
            printf(": \"%s\"", inspect_value_type(&key->value).text);
        else
            inspect_put_json_value(": ", &key->value);
    }
    cli_json_close('}');
}

int inspect_print_json(const gk_model *model, const inspect_summary *summary)
{
    cli_json_begin();
    printf(",\n  \"version\": %" PRIu32 ",\n  \"alignment\": %" PRIu32, gk_model_version(model),
           gk_model_alignment(model));
    printf(",\n  \"parameters\": %" PRIu64 ",\n  \"bits_per_weight\": %.4f", summary->all.n_weights,
           inspect_bits_per_weight(&summary->all));

    cli_json_open("files", '[');
    for (size_t i = 0; i < gk_model_shard_count(model); i++) {
        cli_json_entry();
        cli_json_put("", json_pack("{so sI}", "path", cli_json_string(gk_model_shard_path(model, i)), "bytes",
                                   (json_int_t)gk_model_shard_size(model, i)));
    }
    cli_json_close(']');

    cli_json_open("types", '[');
    for (const inspect_total *total = summary->types; total < summary->types + summary->n_types; total++) {
        cli_json_entry();
        cli_json_put("", json_pack("{ss sI sI sI}", "type", inspect_type_name(total->type).text, "tensors",
                                   (json_int_t)total->n_tensors, "parameters", (json_int_t)total->n_weights, "bytes",
                                   (json_int_t)total->n_bytes));
    }
    cli_json_close(']');
    print_keys(model, false);
    print_keys(model, true);

    const gk_tensor *tensor;
    cli_json_open("tensors", '[');
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) {
        cli_json_entry();
        cli_json_put("", json_pack("{so ss sI so sI sI sI}", "name", cli_json_string(tensor->name), "type",
                                   inspect_type_name(tensor->type).text, "type_id", (json_int_t)tensor->type, "shape",
                                   inspect_json_shape(tensor), "file", (json_int_t)tensor->shard, "offset",
                                   (json_int_t)tensor->offset, "bytes", (json_int_t)tensor->n_bytes));
    }
    cli_json_close(']');
    return cli_json_end(CLI_EXIT_OK);
}
