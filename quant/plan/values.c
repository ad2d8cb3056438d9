#include "quant/plan/values.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "libgguf/documents/json.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACE " \t\r\n"

/* The names that gguf-py and llama-quantize give types, which are accepted beside those that `inspect` prints. */
static const struct {
    const char *names[3];
    int64_t least; /* these two are for integers */
    uint64_t most;
} types[] = {
    [GK_VALUE_U8] = {{"u8", "uint8"}, 0, UINT8_MAX},
    [GK_VALUE_I8] = {{"i8", "int8"}, INT8_MIN, INT8_MAX},
    [GK_VALUE_U16] = {{"u16", "uint16"}, 0, UINT16_MAX},
    [GK_VALUE_I16] = {{"i16", "int16"}, INT16_MIN, INT16_MAX},
    [GK_VALUE_U32] = {{"u32", "uint32", "int"}, 0, UINT32_MAX},
    [GK_VALUE_I32] = {{"i32", "int32"}, INT32_MIN, INT32_MAX},
    [GK_VALUE_U64] = {{"u64", "uint64"}, 0, UINT64_MAX},
    [GK_VALUE_I64] = {{"i64", "int64"}, INT64_MIN, INT64_MAX},
    [GK_VALUE_F32] = {.names = {"f32", "float32", "float"}},
    [GK_VALUE_F64] = {.names = {"f64", "float64"}},
    [GK_VALUE_BOOL] = {.names = {"bool"}},
    [GK_VALUE_STRING] = {.names = {"string", "str"}},
};

static bool is_blank(const char *text)
{
    return text[strspn(text, SPACE)] == '\0';
}

static bool is_word(const char *text, const char *word)
{
    return strncasecmp(text, word, strlen(word)) == 0 && is_blank(text + strlen(word));
}

/* ---- Types ---- */

static bool take_type(const char **text, gk_value_type type, const char *name, gk_typing *typing)
{
    if (!name || strncasecmp(*text, name, strlen(name)) != 0)
        return false;
    const char *rest = *text + strlen(name);
    const bool has_brackets = strncmp(rest, "[]", 2) == 0;
    rest += has_brackets ? 2 : 0;
    if (*rest++ != ':')
        return false;
    *typing = (gk_typing){type, has_brackets || (type != GK_VALUE_STRING && *rest == '[')};
    *text = rest;
    return true;
}

bool gk_typing_take(const char **text, gk_typing *typing)
{
    for (size_t type = 0; type < GK_COUNT_OF(types); type++) {
        for (size_t i = 0; i < GK_COUNT_OF(types[type].names); i++) {
            if (take_type(text, (gk_value_type)type, types[type].names[i], typing))
                return true;
        }
    }
    return false;
}

gk_typing gk_typing_of(const gk_value *value)
{
    gk_array array;
    return gk_value_array(value, &array) ? (gk_typing){array.type, true} : (gk_typing){value->type, false};
}

/* ---- Scalars ---- */

static gk_status parse_integer(gk_value_type type, const char *text, gk_scalar *out, gk_error *err)
{
    char *end;
    bool fits;
    errno = 0;
    if (*text == '-') {
        const long long number = strtoll(text, &end, 10);
        fits = number >= types[type].least;
        out->u64 = (uint64_t)number;
    } else {
        out->u64 = strtoull(text, &end, 10);
        fits = out->u64 <= types[type].most;
    }
    if (fits && errno == 0 && end > text && is_blank(end))
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s holds a whole number from %" PRId64 " to %" PRIu64 ", not '%.40s'",
                   gk_value_type_name(type), types[type].least, types[type].most, text);
}

static gk_status parse_float(gk_value_type type, const char *text, gk_scalar *out, gk_error *err)
{
    char *end;
    errno = 0;
    const double number = type == GK_VALUE_F32 ? (out->f32 = strtof(text, &end)) : (out->f64 = strtod(text, &end));
    const bool in_range = errno != ERANGE || (number != 0 && isfinite(number)); /* a subnormal is no failure */
    if (end == text || !is_blank(end) || (in_range && !isfinite(number)))
        return gk_fail(err, GK_ERR_ARGUMENT, "a float is a finite number, such as 0.5 or 1e-5, not '%.40s'", text);
    if (!in_range)
        return gk_fail(err, GK_ERR_ARGUMENT, "a float is a finite number, and %.40s is out of the range of %s", text,
                       gk_value_type_name(type));
    return GK_OK;
}

gk_status gk_scalar_parse(gk_value_type type, const char *text, gk_scalar *out, gk_error *err)
{
    text += strspn(text, SPACE "\f\v"); /* all that strtoull() skips, since it would take a minus after them */
    if (type == GK_VALUE_F32 || type == GK_VALUE_F64)
        return parse_float(type, text, out, err);
    if (type != GK_VALUE_BOOL)
        return parse_integer(type, text, out, err);
    out->truth = is_word(text, "true");
    if (out->truth || is_word(text, "false"))
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "a bool is true or false, not '%.40s'", text);
}

static gk_status put_scalar(gk_value_type type, const char *text, gk_buffer *encoded, gk_error *err)
{
    gk_scalar scalar = {0};
    GK_TRY(gk_scalar_parse(type, text, &scalar, err));
    return gk_put_value(encoded, type, &scalar, err);
}

static gk_status put_string(const char *text, gk_buffer *encoded, gk_error *err)
{
    const size_t length = strlen(text);
    const size_t n_sound = gk_utf8_span(text, length);
    if (n_sound < length)
        return gk_fail(err, GK_ERR_ARGUMENT, "the text is not UTF-8, from byte %zu on", n_sound);
    return gk_put_value(encoded, GK_VALUE_STRING, &(gk_string){text, length}, err);
}

/* ---- Arrays ---- */

static gk_status put_strings(const char *text, gk_buffer *encoded, gk_error *err)
{
    gk_error fault;
    json_t *array;
    const gk_status status = gk_json_load((gk_string){text, strlen(text)}, JSON_ALLOW_NUL, NULL, &array, &fault);
    if (status != GK_OK && status != GK_ERR_FORMAT)
        return gk_fail(err, status, "%s", fault.message);
    bool are_strings = json_is_array(array);
    gk_put_u64(encoded, json_array_size(array));
    for (size_t i = 0; are_strings && i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        are_strings = json_is_string(item);
        gk_put_string(encoded, json_string_value(item), json_string_length(item));
    }
    const bool is_json = array != NULL;
    json_decref(array);
    if (are_strings)
        return gk_buffer_check(encoded, err);
    return gk_fail(err, GK_ERR_ARGUMENT, "an array of strings is JSON, such as [\"a\", \"b\"]%s%s", is_json ? "" : ": ",
                   is_json ? "" : fault.message);
}

/* Splits `list` in place. Jansson cannot parse it, since Jansson has no u64 and would round an f32 twice. */
static gk_status put_scalars(gk_value_type type, char *list, gk_buffer *encoded, gk_error *err)
{
    list += strspn(list, SPACE);
    if (*list == '[') {
        char *close = strrchr(list++, ']');
        if (!close || !is_blank(close + 1))
            return gk_fail(err, GK_ERR_ARGUMENT, "the array does not end with ]");
        *close = '\0';
    } else if (!*list) {
        return gk_fail(err, GK_ERR_ARGUMENT, "an empty array is written []");
    }
    size_t count = !is_blank(list);
    for (const char *c = list; *c; c++)
        count += *c == ',';
    gk_put_u64(encoded, count);
    for (size_t i = 0; i < count; i++)
        GK_TRY(gk_fail_in(err, put_scalar(type, strsep(&list, ","), encoded, err), "item %zu", i));
    return gk_buffer_check(encoded, err);
}

gk_status gk_value_parse(gk_typing typing, const char *text, gk_buffer *encoded, gk_error *err)
{
    if (typing.type == GK_VALUE_ARRAY)
        return gk_fail(err, GK_ERR_ARGUMENT, "it holds nested arrays, which cannot be typed in; give it another type");
    if (!typing.is_array)
        return typing.type == GK_VALUE_STRING ? put_string(text, encoded, err)
                                              : put_scalar(typing.type, text, encoded, err);
    gk_put_u32(encoded, typing.type);
    if (typing.type == GK_VALUE_STRING)
        return put_strings(text, encoded, err);
    char *list = strdup(text);
    const gk_status status = list ? put_scalars(typing.type, list, encoded, err) : gk_fail_memory(err);
    free(list);
    return status;
}
