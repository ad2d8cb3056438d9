#include "quant/plan/edits.h"

#include "libgguf/container/shards.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct gk_edit {
    char *key; /* owns the string's bytes too */
    gk_value_type type;
    union {
        gk_scalar scalar;
        gk_string string;
    } value;
} edit;

gk_typing_name gk_typing_name_of(gk_typing typing)
{
    gk_typing_name name;
    snprintf(name.text, sizeof name.text, "%s%s", gk_value_type_name(typing.type), typing.is_array ? "[]" : "");
    return name;
}

gk_status gk_edit_check_name(const gk_key *key, gk_error *err)
{
    if (gk_key_is_split(key))
        return gk_fail(err, GK_ERR_ARGUMENT, "the split keys describe the output's files, and cannot be set");
    return GK_OK;
}

gk_status gk_edit_warn_of_type(const char *key, const gk_value *old, gk_typing typing, gk_warnings *warnings,
                               gk_error *err)
{
    const gk_typing own = old ? gk_typing_of(old) : typing;
    if (own.type == typing.type && own.is_array == typing.is_array)
        return GK_OK;
    return gk_warn(warnings, err, "key '%s' changes from %s to %s, which llama.cpp may refuse", key,
                   gk_typing_name_of(own).text, gk_typing_name_of(typing).text);
}

static gk_status parse_int(edit *item, const char *text, bool lenient, gk_warnings *warnings, gk_error *err)
{
    const bool has_sign = lenient && *text == '-';
    if (gk_scalar_parse(GK_VALUE_U32, text + has_sign, &item->value.scalar, NULL) != GK_OK)
        return gk_fail(err, GK_ERR_ARGUMENT, "an int is a whole number from 0 to %" PRIu32, UINT32_MAX);
    if (!has_sign || item->value.scalar.u32 == 0)
        return GK_OK;
    return gk_warn(warnings, err, "`key_overrides`: key '%s' gets %" PRIu32 ", since an int has no sign", item->key,
                   item->value.scalar.u32);
}

static gk_status parse_value(edit *item, const char *text, bool lenient, gk_warnings *warnings, gk_error *err)
{
    gk_typing typing;
    if (gk_typing_take(&text, &typing) && !typing.is_array) {
        item->type = typing.type;
        switch (typing.type) {
        case GK_VALUE_U32:
            return parse_int(item, text, lenient, warnings, err);
        case GK_VALUE_STRING:
            item->value.string = (gk_string){text, strlen(text)};
            return GK_OK;
        case GK_VALUE_F32:
        case GK_VALUE_BOOL:
            return gk_scalar_parse(item->type, text, &item->value.scalar, err);
        default:
            break;
        }
    }
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "expected one value after int:, float:, bool: or str: ('ggufkit edit' sets other types)");
}

static gk_status parse(edit *item, bool lenient, gk_warnings *warnings, gk_error *err)
{
    char *equals = strchr(item->key, '=');
    if (!equals || equals == item->key)
        return gk_fail(err, GK_ERR_ARGUMENT, "expected KEY=TYPE:VALUE");
    *equals = '\0';
    GK_TRY(gk_edit_check_name(&(gk_key){.name = item->key, .name_length = strlen(item->key)}, err));
    return parse_value(item, equals + 1, lenient, warnings, err);
}

gk_status gk_edits_add(gk_edits *edits, const char *text, const gk_model *model, bool lenient, gk_warnings *warnings,
                       gk_error *err)
{
    edit *list = gk_grow(edits->list, edits->count, sizeof *list);
    if (!list)
        return gk_fail_memory(err);
    edits->list = list;
    edit *item = &list[edits->count++];
    *item = (edit){.key = strdup(text)};
    if (!item->key)
        return gk_fail_memory(err);
    GK_TRY(gk_fail_in(err, parse(item, lenient, warnings, err), "`key_overrides` '%s'", text));
    return gk_edit_warn_of_type(item->key, gk_model_find_value(model, item->key), (gk_typing){item->type, false},
                                warnings, err);
}

gk_status gk_edits_apply(const gk_edits *edits, gk_writer *writer, gk_error *err)
{
    for (size_t i = 0; i < edits->count; i++) {
        const edit *item = &edits->list[i];
        GK_TRY(gk_writer_remove(writer, item->key, err));
        GK_TRY(gk_writer_set(writer, item->key, item->type, &item->value, err));
    }
    return GK_OK;
}

uint32_t gk_edits_u32_or(const gk_edits *edits, const char *key, uint32_t fallback)
{
    for (size_t i = edits->count; i-- > 0;) {
        if (edits->list[i].type == GK_VALUE_U32 && strcmp(edits->list[i].key, key) == 0)
            return edits->list[i].value.scalar.u32;
    }
    return fallback;
}

void gk_edits_clear(gk_edits *edits)
{
    for (size_t i = 0; i < edits->count; i++)
        free(edits->list[i].key);
    free(edits->list);
    *edits = (gk_edits){0};
}
