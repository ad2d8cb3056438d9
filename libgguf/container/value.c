#include "libgguf/container/value.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/error.h"

typedef enum number_kind {
    NOT_AN_INTEGER,
    UNSIGNED,
    SIGNED,
} number_kind;

typedef struct value_row {
    const char *name;
    size_t min_size;
    number_kind kind;
} value_row;

static const value_row value_types[] = {
    [GK_VALUE_U8] = {"u8", 1, UNSIGNED},
    [GK_VALUE_U16] = {"u16", 2, UNSIGNED},
    [GK_VALUE_U32] = {"u32", 4, UNSIGNED},
    [GK_VALUE_U64] = {"u64", 8, UNSIGNED},
    [GK_VALUE_I8] = {"i8", 1, SIGNED},
    [GK_VALUE_I16] = {"i16", 2, SIGNED},
    [GK_VALUE_I32] = {"i32", 4, SIGNED},
    [GK_VALUE_I64] = {"i64", 8, SIGNED},
    [GK_VALUE_F32] = {"f32", 4, NOT_AN_INTEGER},
    [GK_VALUE_F64] = {"f64", 8, NOT_AN_INTEGER},
    [GK_VALUE_BOOL] = {"bool", 1, NOT_AN_INTEGER},
    [GK_VALUE_STRING] = {"string", 8, NOT_AN_INTEGER}, /* its length */
    [GK_VALUE_ARRAY] = {"array", 12, NOT_AN_INTEGER},  /* its items' type, and their count */
};

static value_row row_of(gk_value_type type)
{
    return (uint32_t)type < GK_COUNT_OF(value_types) ? value_types[type] : (value_row){0};
}

const char *gk_value_type_name(gk_value_type type)
{
    return row_of(type).name;
}

size_t gk_value_min_size(gk_value_type type)
{
    return row_of(type).min_size;
}

/* Fails for a number that is no type, or for an array that lies inside `depth` others if that is too many. */
static gk_status check_type(gk_value_type type, unsigned depth, gk_error *err)
{
    if (!row_of(type).name)
        return gk_fail(err, GK_ERR_FORMAT, "%u is not a value type", (unsigned)type);
    if (type == GK_VALUE_ARRAY && depth >= GK_MAX_NESTING)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "arrays are nested past the limit of %d", GK_MAX_NESTING);
    return GK_OK;
}

static gk_status skip_values(gk_cursor *cursor, gk_value_type type, uint64_t count, unsigned depth, gk_error *err)
{
    GK_TRY(check_type(type, depth, err));
    if (type != GK_VALUE_STRING && type != GK_VALUE_ARRAY) {
        gk_cursor_take(cursor, count, gk_value_min_size(type));
        return GK_OK;
    }
    gk_cursor_has(cursor, count, gk_value_min_size(type)); /* refuses an absurd count at once */
    for (uint64_t i = 0; i < count && !cursor->wanted; i++) {
        if (type == GK_VALUE_STRING) {
            gk_cursor_string(cursor);
        } else {
            gk_value_type item_type = gk_cursor_u32(cursor);
            uint64_t n_items = gk_cursor_u64(cursor);
            GK_TRY(skip_values(cursor, item_type, n_items, depth + 1, err));
        }
    }
    return GK_OK;
}

gk_status gk_value_take(gk_cursor *cursor, gk_value_type type, gk_value *out, gk_error *err)
{
    size_t start = cursor->at;
    gk_status status = skip_values(cursor, type, 1, 0, err);
    *out = (gk_value){type, cursor->bytes + start, cursor->at - start};
    return status;
}

static gk_cursor cursor_on(const gk_value *value)
{
    return (gk_cursor){.bytes = value->bytes, .size = value->n_bytes};
}

/* Widens any integer to 64 bits of two's complement. */
static bool read_integer(const gk_value *value, uint64_t *bits, bool *is_negative)
{
    value_row row = value ? row_of(value->type) : (value_row){0};
    if (row.kind == NOT_AN_INTEGER)
        return false;
    gk_cursor cursor = cursor_on(value);
    uint64_t sign = UINT64_C(1) << (8 * row.min_size - 1);
    *bits = gk_cursor_number(&cursor, row.min_size);
    *is_negative = row.kind == SIGNED && (*bits & sign);
    if (*is_negative)
        *bits |= ~(sign - 1);
    return true;
}

bool gk_value_uint(const gk_value *value, uint64_t *out)
{
    uint64_t bits;
    bool is_negative;
    if (!read_integer(value, &bits, &is_negative) || is_negative)
        return false;
    *out = bits;
    return true;
}

bool gk_value_int(const gk_value *value, int64_t *out)
{
    uint64_t bits;
    bool is_negative;
    if (!read_integer(value, &bits, &is_negative) || (!is_negative && bits > INT64_MAX))
        return false;
    memcpy(out, &bits, sizeof *out);
    return true;
}

static bool has_type(const gk_value *value, gk_value_type type)
{
    return value && value->type == type;
}

bool gk_value_float(const gk_value *value, double *out)
{
    if (has_type(value, GK_VALUE_F64)) {
        memcpy(out, value->bytes, sizeof *out);
        return true;
    }
    if (!has_type(value, GK_VALUE_F32))
        return false;
    float narrow;
    memcpy(&narrow, value->bytes, sizeof narrow);
    *out = narrow;
    return true;
}

bool gk_value_bool(const gk_value *value, bool *out)
{
    if (!has_type(value, GK_VALUE_BOOL))
        return false;
    *out = *(const uint8_t *)value->bytes != 0; /* as ggml reads it */
    return true;
}

bool gk_value_string(const gk_value *value, gk_string *out)
{
    if (!has_type(value, GK_VALUE_STRING))
        return false;
    gk_cursor cursor = cursor_on(value);
    *out = gk_cursor_string(&cursor);
    return true;
}

bool gk_value_array(const gk_value *value, gk_array *out)
{
    if (!has_type(value, GK_VALUE_ARRAY))
        return false;
    gk_cursor cursor = cursor_on(value);
    out->type = gk_cursor_u32(&cursor);
    out->count = (size_t)gk_cursor_u64(&cursor);
    out->bytes = cursor.bytes + cursor.at;
    out->n_bytes = cursor.size - cursor.at;
    return true;
}

bool gk_array_next(gk_array *array, gk_value *item)
{
    gk_cursor cursor = {.bytes = array->bytes, .size = array->n_bytes};
    if (array->count == 0 || gk_value_take(&cursor, array->type, item, NULL) != GK_OK || cursor.wanted)
        return false;
    array->count--;
    array->bytes = cursor.bytes + cursor.at;
    array->n_bytes -= cursor.at;
    return true;
}

/* ---- Encoding ---- */

_Static_assert(sizeof(bool) == 1, "an array of bool is written as it lies in memory");

void gk_put_u32(gk_buffer *buffer, uint32_t number)
{
    gk_put_bytes(buffer, &number, sizeof number);
}

void gk_put_u64(gk_buffer *buffer, uint64_t number)
{
    gk_put_bytes(buffer, &number, sizeof number);
}

void gk_put_string(gk_buffer *buffer, const char *data, size_t length)
{
    gk_put_u64(buffer, length);
    gk_put_bytes(buffer, data, length);
}

static gk_status put_items(gk_buffer *buffer, const gk_list *list, unsigned depth, gk_error *err)
{
    GK_TRY(check_type(list->type, depth, err));
    if (list->type == GK_VALUE_STRING) {
        const gk_string *strings = list->items;
        for (size_t i = 0; i < list->count; i++)
            gk_put_string(buffer, strings[i].data, strings[i].length);
    } else if (list->type == GK_VALUE_ARRAY) {
        const gk_list *lists = list->items;
        for (size_t i = 0; i < list->count; i++) {
            gk_put_u32(buffer, lists[i].type);
            gk_put_u64(buffer, lists[i].count);
            GK_TRY(put_items(buffer, &lists[i], depth + 1, err));
        }
    } else { /* a count so large that it could wrap is past the limit anyway */
        size_t count = (size_t)gk_min(list->count, GK_MAX_HEADER_BYTES + 1);
        gk_put_bytes(buffer, list->items, count * gk_value_min_size(list->type));
    }
    return gk_buffer_check(buffer, err);
}

gk_status gk_put_value(gk_buffer *buffer, gk_value_type type, const void *value, gk_error *err)
{
    return put_items(buffer, &(gk_list){type, 1, value}, 0, err);
}
