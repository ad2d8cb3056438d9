/* `inspect --json`. The document is printed as it is made: as a tree, an array of bytes would take dozens
 * of times its size, and Jansson has no integer above INT64_MAX. */
#include "tools/cli/json.h"
#include "tools/commands/inspect/inspect.h"

#include <inttypes.h>

static bool print_key_name(const gk_model *model, size_t index)
{
    const gk_key *key = gk_model_key(model, index);
    bool printed = cli_json_print(cli_json_bytes(key->name, key->name_length));
    fputs(": ", stdout);
    return printed;
}

typedef struct inspected {
    const gk_model *model;
    const inspect_summary *summary;
} inspected;

static bool print_key(const inspected *in, size_t index)
{
    return print_key_name(in->model, index) && inspect_print_json_value(&gk_model_key(in->model, index)->value);
}

static bool print_key_type(const inspected *in, size_t index)
{
    return print_key_name(in->model, index) &&
           cli_json_print(json_string(inspect_value_type(&gk_model_key(in->model, index)->value).text));
}

static bool print_file(const inspected *in, size_t index)
{
    return cli_json_print(json_pack("{so sI}", "path", cli_json_string(gk_model_shard_path(in->model, index)), "bytes",
                                    (json_int_t)gk_model_shard_size(in->model, index)));
}

static bool print_type(const inspected *in, size_t index)
{
    const inspect_total *total = &in->summary->types[index];
    return cli_json_print(json_pack("{ss sI sI sI}", "type", inspect_type_name(total->type).text, "tensors",
                                    (json_int_t)total->n_tensors, "parameters", (json_int_t)total->n_weights, "bytes",
                                    (json_int_t)total->n_bytes));
}

static bool print_tensor(const inspected *in, size_t index)
{
    const gk_tensor *tensor = gk_model_tensor(in->model, index);
    return cli_json_print(json_pack("{so ss sI so sI sI sI}", "name", cli_json_string(tensor->name), "type",
                                    inspect_type_name(tensor->type).text, "type_id", (json_int_t)tensor->type, "shape",
                                    inspect_json_shape(tensor), "file", (json_int_t)tensor->shard, "offset",
                                    (json_int_t)tensor->offset, "bytes", (json_int_t)tensor->n_bytes));
}

/* An array or an object, as `brackets` says, with one entry on each line. */
static bool print_member(const inspected *in, const char *name, const char *brackets, size_t count,
                         bool (*print_entry)(const inspected *, size_t))
{
    printf(",\n  \"%s\": %c", name, brackets[0]);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? ",\n    " : "\n    ", stdout);
        if (!print_entry(in, i))
            return false;
    }
    printf("%s%c", count ? "\n  " : "", brackets[1]);
    return true;
}

bool inspect_print_json(const gk_model *model, const inspect_summary *summary)
{
    const inspected in = {model, summary};
    printf("{\n  \"schema\": %d,\n  \"version\": %" PRIu32 ",\n  \"alignment\": %" PRIu32 ",\n", CLI_JSON_SCHEMA,
           gk_model_version(model), gk_model_alignment(model));
    printf("  \"parameters\": %" PRIu64 ",\n  \"bits_per_weight\": %.4f", summary->all.n_weights,
           inspect_bits_per_weight(&summary->all));
    bool ok = print_member(&in, "files", "[]", gk_model_shard_count(model), print_file) &&
              print_member(&in, "types", "[]", summary->n_types, print_type) &&
              print_member(&in, "metadata", "{}", gk_model_key_count(model), print_key) &&
              print_member(&in, "metadata_types", "{}", gk_model_key_count(model), print_key_type) &&
              print_member(&in, "tensors", "[]", gk_model_tensor_count(model), print_tensor);
    if (ok)
        fputs("\n}\n", stdout);
    return ok;
}
