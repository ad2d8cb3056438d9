#include "libgguf/container/serialize.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/error.h"
#include "libgguf/container/value.h"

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
    GK_TRY(gk_value_check_type(list->type, depth, err));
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
