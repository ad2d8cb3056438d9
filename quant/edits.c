#include "quant/edits.h"

#include "libgguf/shards.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct gk_edit {
    char *key; /* owns the string's bytes too */
    gk_value_type type;
    union {
        uint32_t u32;
        float f32;
        bool truth;
        gk_string string;
    } value;
} edit;

/* Moves *text past `prefix`, if it starts so. */
static bool take(const char **text, const char *prefix)
{
    const bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

static gk_status parse_value(edit *item, const char *text, bool lenient, gk_warnings *warnings, gk_error *err)
{
    char *end;
    if (take(&text, "int:")) {
        const long long number = strtoll(text, &end, 10);
        if (end == text || *end || number > UINT32_MAX || number < (lenient ? -(long long)UINT32_MAX : 0))
            return gk_fail(err, GK_ERR_ARGUMENT, "an int is a whole number from 0 to %" PRIu32, UINT32_MAX);
        item->type = GK_VALUE_U32;
        item->value.u32 = (uint32_t)llabs(number);
        if (number < 0)
            return gk_warn(warnings, err, "--override-kv: key '%s' gets %" PRIu32 ", since an int has no sign",
                           item->key, item->value.u32);
    } else if (take(&text, "float:")) {
        item->type = GK_VALUE_F32;
        item->value.f32 = (float)strtod(text, &end);
        if (end == text || *end || !isfinite(item->value.f32))
            return gk_fail(err, GK_ERR_ARGUMENT, "a float is a finite number, such as 0.5 or 1e-5");
    } else if (take(&text, "bool:")) {
        item->type = GK_VALUE_BOOL;
        item->value.truth = strcmp(text, "true") == 0;
        if (!item->value.truth && strcmp(text, "false") != 0)
            return gk_fail(err, GK_ERR_ARGUMENT, "a bool is true or false");
    } else if (take(&text, "str:")) {
        item->type = GK_VALUE_STRING;
        item->value.string = (gk_string){text, strlen(text)};
    } else {
        return gk_fail(err, GK_ERR_ARGUMENT, "the value must start with int:, float:, bool: or str:");
    }
    return GK_OK;
}

static gk_status parse(edit *item, bool lenient, gk_warnings *warnings, gk_error *err)
{
    char *equals = strchr(item->key, '=');
    if (!equals || equals == item->key)
        return gk_fail(err, GK_ERR_ARGUMENT, "expected KEY=TYPE:VALUE");
    *equals = '\0';
    if (gk_key_is_split(&(gk_key){.name = item->key, .name_length = strlen(item->key)}))
        return gk_fail(err, GK_ERR_ARGUMENT, "the split keys describe the output's files, and cannot be set");
    return parse_value(item, equals + 1, lenient, warnings, err);
}

gk_status gk_edits_add(gk_edits *edits, const char *text, const gk_model *model, bool lenient, gk_warnings *warnings,
                       gk_error *err)
{
    edit *list = realloc(edits->list, (edits->count + 1) * sizeof *list);
    if (!list)
        return gk_fail_memory(err);
    edits->list = list;
    edit *item = &list[edits->count++];
    *item = (edit){.key = strdup(text)};
    if (!item->key)
        return gk_fail_memory(err);
    const gk_status status = parse(item, lenient, warnings, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "--override-kv '%s'", text);

    const gk_value *old = gk_model_find_value(model, item->key);
    if (!old || old->type == item->type)
        return GK_OK;
    return gk_warn(warnings, err, "--override-kv: key '%s' changes from %s to %s, which llama.cpp may refuse",
                   item->key, gk_value_type_name(old->type), gk_value_type_name(item->type));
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
            return edits->list[i].value.u32;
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
