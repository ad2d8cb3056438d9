/* `diff --json`. */
#include "libgguf/base/checked.h"
#include "tools/commands/diff/report.h"
#include "tools/commands/inspect/values.h"

/* Prints the members that a key and a tensor both have, and leaves the object open. */
static void start_entry(json_t *name, uint32_t changes, diff_verdict verdict)
{
    static const struct {
        uint32_t bit;
        const char *word;
    } words[] = {{GK_DIFF_REMOVED, "removed"}, {GK_DIFF_ADDED, "added"},   {GK_DIFF_TYPE, "type"},
                 {GK_DIFF_SHAPE, "shape"},     {GK_DIFF_VALUES, "values"}, {GK_DIFF_BYTES, "bytes"},
                 {GK_DIFF_UNREAD, "unread"}};
    cli_json_entry();
    cli_json_put("{\"name\": ", name);
    fputs(", \"changes\": [", stdout);
    for (size_t i = 0, n = 0; i < GK_COUNT_OF(words); i++)
        if (changes & words[i].bit)
            printf("%s\"%s\"", n++ ? ", " : "", words[i].word);
    printf("], \"accepted\": %s", cli_json_bool(verdict == DIFF_ACCEPTED));
}

/* ---- Keys ---- */

static void print_key_side(const char *side, const gk_key *key)
{
    gk_array array;
    printf(", \"%s\": %s", side, key ? "{" : "null");
    if (!key)
        return;
    printf("\"type\": \"%s\"", inspect_value_type(&key->value).text);
    if (gk_value_array(&key->value, &array))
        printf(", \"count\": %zu", array.count);
    else
        inspect_put_json_value(", \"value\": ", &key->value);
    putchar('}');
}

static void print_items(const gk_key_diff *key)
{
    diff_item items[GK_DIFF_POSITIONS];
    printf(", \"differing\": %zu, \"first\": %zu, \"last\": %zu, \"items\": [", key->n_differing, key->positions[0],
           key->last_position);
    for (size_t i = 0, n = diff_items(key, items); i < n; i++) {
        printf("%s{\"index\": %zu", i ? ", " : "", items[i].index);
        inspect_put_json_value(", \"a\": ", &items[i].a);
        inspect_put_json_value(", \"b\": ", &items[i].b);
        putchar('}');
    }
    putchar(']');
}

static void print_keys(const diff_report *report)
{
    const gk_key_diff *key;
    for (size_t i = 0; (key = gk_diff_key(report->diff, i)); i++) {
        const gk_key *either = key->a ? key->a : key->b;
        if (!key->changes)
            continue;
        start_entry(cli_json_bytes(either->name, either->name_length), key->changes, diff_key_verdict(report, key));
        print_key_side("a", key->a);
        print_key_side("b", key->b);
        if (key->n_differing)
            print_items(key);
        putchar('}');
    }
}

/* ---- Tensors ---- */

static json_t *tensor_side(const gk_tensor *tensor)
{
    if (!tensor)
        return json_null();
    return json_pack("{ss so}", "type", inspect_type_name(tensor->type).text, "shape", inspect_json_shape(tensor));
}

static json_t *error_of(const gk_weight_error *error, bool is_total)
{
    if (!error)
        return json_null();
    json_t *object = json_pack("{so so so sI so sI sI sI sI}", "rms", cli_json_real(error->rms), "relative",
                               cli_json_real(error->relative), "max", cli_json_real(error->max), "max_index",
                               (json_int_t)error->max_index, "cosine", cli_json_real(error->cosine), "weights",
                               (json_int_t)error->n_weights, "differing", (json_int_t)error->n_differing, "nonfinite_a",
                               (json_int_t)error->n_nonfinite_a, "nonfinite_b", (json_int_t)error->n_nonfinite_b);
    if (is_total)
        json_object_del(object, "max_index");
    return object;
}

static void print_tensors(const diff_report *report)
{
    const gk_tensor_diff *tensor;
    for (size_t i = 0; (tensor = gk_diff_tensor(report->diff, i)); i++) {
        if (!tensor->changes)
            continue;
        start_entry(cli_json_string((tensor->a ? tensor->a : tensor->b)->name), tensor->changes,
                    diff_tensor_verdict(report, tensor));
        cli_json_put(", \"a\": ", tensor_side(tensor->a));
        cli_json_put(", \"b\": ", tensor_side(tensor->b));
        cli_json_put(", \"error\": ", error_of(tensor->error, false));
        putchar('}');
    }
}

int diff_print_json(const diff_report *report)
{
    const bool passes = diff_status(report) == CLI_EXIT_OK;
    cli_json_begin();
    printf(",\n  \"same\": %s,\n  \"accepted\": %s,\n  \"headers_only\": %s,\n",
           cli_json_bool(passes && !report->keys[DIFF_ACCEPTED] && !report->tensors[DIFF_ACCEPTED]),
           cli_json_bool(passes), cli_json_bool(report->headers_only));
    printf("  \"same_keys\": %zu,\n  \"same_tensors\": %zu", report->keys[DIFF_SAME], report->tensors[DIFF_SAME]);
    cli_json_open("metadata", '[');
    print_keys(report);
    fputs("\n  ]", stdout);
    cli_json_open("tensors", '[');
    print_tensors(report);
    cli_json_put("\n  ],\n  \"error\": ", error_of(gk_diff_total(report->diff), true));
    return cli_json_end(CLI_EXIT_OK);
}
