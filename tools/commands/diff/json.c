/* `diff --json`. Like inspect's, the document is printed as it is made. */
#include "libgguf/base/checked.h"
#include "tools/commands/diff/report.h"
#include "tools/commands/inspect/values.h"

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

/* Leaves the object open. */
static bool start_entry(bool is_first, json_t *name, uint32_t changes, diff_verdict verdict)
{
    static const struct {
        uint32_t bit;
        const char *word;
    } words[] = {{GK_DIFF_REMOVED, "removed"}, {GK_DIFF_ADDED, "added"},   {GK_DIFF_TYPE, "type"},
                 {GK_DIFF_SHAPE, "shape"},     {GK_DIFF_VALUES, "values"}, {GK_DIFF_BYTES, "bytes"},
                 {GK_DIFF_UNREAD, "unread"}};
    printf("%s\n    {\"name\": ", is_first ? "" : ",");
    const bool printed = cli_json_print(name);
    fputs(", \"changes\": [", stdout);
    for (size_t i = 0, n = 0; i < GK_COUNT_OF(words); i++)
        if (changes & words[i].bit)
            printf("%s\"%s\"", n++ ? ", " : "", words[i].word);
    printf("], \"accepted\": %s", truth(verdict == DIFF_ACCEPTED));
    return printed;
}

static bool print_member(const char *name, json_t *value)
{
    printf(", \"%s\": ", name);
    return cli_json_print(value);
}

/* ---- Keys ---- */

static bool print_key_side(const char *side, const gk_key *key)
{
    gk_array array;
    if (!key)
        return print_member(side, json_null());
    printf(", \"%s\": {\"type\": \"%s\", ", side, inspect_value_type(&key->value).text);
    if (gk_value_array(&key->value, &array)) {
        printf("\"count\": %zu}", array.count);
        return true;
    }
    fputs("\"value\": ", stdout);
    const bool printed = inspect_print_json_value(&key->value);
    putchar('}');
    return printed;
}

static bool print_items(const gk_key_diff *key)
{
    diff_item items[GK_DIFF_POSITIONS];
    bool ok = true;
    printf(", \"differing\": %zu, \"first\": %zu, \"last\": %zu, \"items\": [", key->n_differing, key->positions[0],
           key->last_position);
    for (size_t i = 0, n = diff_items(key, items); i < n; i++) {
        printf("%s{\"index\": %zu, \"a\": ", i ? ", " : "", items[i].index);
        ok &= inspect_print_json_value(&items[i].a);
        fputs(", \"b\": ", stdout);
        ok &= inspect_print_json_value(&items[i].b);
        putchar('}');
    }
    putchar(']');
    return ok;
}

static bool print_keys(const diff_report *report)
{
    const gk_key_diff *key;
    bool ok = true;
    for (size_t i = 0, n = 0; ok && (key = gk_diff_key(report->diff, i)); i++) {
        const gk_key *either = key->a ? key->a : key->b;
        if (!key->changes)
            continue;
        ok = start_entry(n++ == 0, cli_json_bytes(either->name, either->name_length), key->changes,
                         diff_key_verdict(report, key)) &&
             print_key_side("a", key->a) && print_key_side("b", key->b) && (!key->n_differing || print_items(key));
        putchar('}');
    }
    return ok;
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

static bool print_tensors(const diff_report *report)
{
    const gk_tensor_diff *tensor;
    bool ok = true;
    for (size_t i = 0, n = 0; ok && (tensor = gk_diff_tensor(report->diff, i)); i++) {
        if (!tensor->changes)
            continue;
        ok = start_entry(n++ == 0, cli_json_string((tensor->a ? tensor->a : tensor->b)->name), tensor->changes,
                         diff_tensor_verdict(report, tensor)) &&
             print_member("a", tensor_side(tensor->a)) && print_member("b", tensor_side(tensor->b)) &&
             print_member("error", error_of(tensor->error, false));
        putchar('}');
    }
    return ok;
}

bool diff_print_json(const diff_report *report)
{
    const bool passes = diff_status(report) == CLI_EXIT_OK;
    printf("{\n  \"schema\": %d,\n  \"same\": %s,\n  \"accepted\": %s,\n  \"headers_only\": %s,\n", CLI_JSON_SCHEMA,
           truth(passes && !report->keys[DIFF_ACCEPTED] && !report->tensors[DIFF_ACCEPTED]), truth(passes),
           truth(report->headers_only));
    printf("  \"same_keys\": %zu,\n  \"same_tensors\": %zu,\n  \"metadata\": [", report->keys[DIFF_SAME],
           report->tensors[DIFF_SAME]);
    bool ok = print_keys(report);
    fputs("\n  ],\n  \"tensors\": [", stdout);
    ok = ok && print_tensors(report);
    fputs("\n  ],\n  \"error\": ", stdout);
    ok = ok && cli_json_print(error_of(gk_diff_total(report->diff), true));
    puts("\n}");
    return ok;
}
