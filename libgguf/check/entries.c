#include "libgguf/base/text.h"
#include "libgguf/check/check.h"
#include "libgguf/container/container.h"
#include "libgguf/container/cursor.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/shards.h"

#include <inttypes.h>

/* The types that ggml once had, by their ids. */
static const char *const removed_types[] = {
    [4] = "Q4_2",      [5] = "Q4_3",        [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",
    [33] = "Q4_0_8_8", [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8",
};

static bool is_utf8(gk_string text)
{
    return gk_is_utf8(text.data, text.length);
}

static void check_text(const gk_key *key, gk_where where, gk_findings *findings)
{
    gk_string text;
    gk_array array;
    if (!is_utf8((gk_string){key->name, key->name_length}))
        gk_report(findings, GK_RULE_INVALID_UTF8, where, "its name is not UTF-8");
    if (gk_value_string(&key->value, &text) && !is_utf8(text))
        gk_report(findings, GK_RULE_INVALID_UTF8, where, "its value is not UTF-8");
    if (!gk_value_array(&key->value, &array) || array.type != GK_VALUE_STRING)
        return;

    size_t n_bad = 0;
    size_t first = 0;
    gk_cursor cursor = {.bytes = array.bytes, .size = array.n_bytes};
    for (size_t i = 0; i < array.count; i++)
        if (!is_utf8(gk_cursor_string(&cursor)) && n_bad++ == 0)
            first = i;
    if (n_bad == 1)
        gk_report(findings, GK_RULE_INVALID_UTF8, where, "item %zu is not UTF-8", first);
    else if (n_bad > 1)
        gk_report(findings, GK_RULE_INVALID_UTF8, where, "item %zu and %zu more are not UTF-8", first, n_bad - 1);
}

static void check_type(gk_type type, gk_where where, gk_findings *findings)
{
#define WHICH "its type is %s (id %" PRIu32 "), which "
    const char *name = gk_type_name(type);
    if (type < GK_COUNT_OF(removed_types) && removed_types[type])
        gk_report(findings, GK_RULE_REMOVED_TYPE, where, WHICH "ggml has removed", removed_types[type], type);
    else if (type == GK_TYPE_Q8_1 || type == GK_TYPE_Q8_K)
        gk_report(findings, GK_RULE_ACTIVATION_TYPE, where, WHICH "ggml cannot use for weights", name, type);
    else if (type == GK_TYPE_Q2_0 || type == GK_TYPE_F8_E4M3)
        gk_report(findings, GK_RULE_RECENT_TYPE, where, WHICH "llama.cpp build 9222 cannot load", name, type);
    else if (!name)
        gk_report(findings, GK_RULE_UNKNOWN_TYPE, where, "unknown type id %" PRIu32, type);
}

/* We accept any integer type in a split key, but llama.cpp needs one type. In a later shard it reads only split.no. */
static void check_split_keys(const gk_header *header, const char *path, gk_findings *findings)
{
    gk_split split;
    if (gk_split_read(header, &split, NULL) != GK_OK)
        return;
    const struct {
        const char *name;
        gk_value_type type;
        bool is_read;
    } keys[] = {
        {GK_KEY_SPLIT_COUNT, GK_VALUE_U16, split.number == 0},
        {GK_KEY_SPLIT_NO, GK_VALUE_U16, split.count > 1},
        {GK_KEY_SPLIT_TENSORS, GK_VALUE_I32, split.count > 1 && split.number == 0},
    };
    for (size_t i = 0; i < GK_COUNT_OF(keys); i++) {
        const gk_value *value = gk_header_find(header, keys[i].name);
        if (keys[i].is_read && value && value->type != keys[i].type)
            gk_report(findings, GK_RULE_SHARD_KEYS, (gk_where){.file = path, .key = keys[i].name},
                      "its type is %s, and llama.cpp needs %s", gk_value_type_name(value->type),
                      gk_value_type_name(keys[i].type));
    }
}

void gk_check_entries(const gk_header *header, const char *path, gk_findings *findings)
{
    for (size_t i = 0; i < header->n_keys; i++) {
        const gk_key *key = &header->keys[i];
        const gk_where where = {.file = path, .key = key->name};
        const gk_refusal refusal = gk_key_refusal(key);
        if (refusal.cause && refusal.rule != GK_RULE_ALIGNMENT) /* extents.c reports that one */
            gk_report(findings, refusal.rule, where, "%s", refusal.cause);
        check_text(key, where, findings);
    }
    check_split_keys(header, path, findings);

    for (size_t i = 0; i < header->n_tensors; i++) {
        const gk_tensor *tensor = &header->tensors[i];
        const gk_where where = {.file = path, .tensor = tensor->name};
        if (!is_utf8(gk_text_of(tensor->name)))
            gk_report(findings, GK_RULE_INVALID_UTF8, where, "its name is not UTF-8");
        check_type(tensor->type, where, findings);
    }
}
