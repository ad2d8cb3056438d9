#include "libgguf/encode.h"

#include "libgguf/bounds.h"
#include "libgguf/error.h"
#include "libgguf/value.h"

#include <stdlib.h>

_Static_assert(sizeof(bool) == 1, "an array of bool is written as it lies in memory");

gk_status gk_buffer_check(const gk_buffer *buffer, gk_error *err)
{
    if (buffer->status == GK_ERR_UNSUPPORTED)
        return gk_fail(err, buffer->status, "the header would pass the limit of %d MiB", GK_MAX_HEADER_BYTES >> 20);
    return buffer->status == GK_OK ? GK_OK : gk_fail_memory(err);
}

void gk_put_bytes(gk_buffer *buffer, const void *bytes, size_t n_bytes)
{
    if (buffer->status != GK_OK || n_bytes == 0)
        return;
    if (!gk_range_fits(buffer->size, n_bytes, GK_MAX_HEADER_BYTES)) {
        buffer->status = GK_ERR_UNSUPPORTED;
        return;
    }
    if (!buffer->bytes || n_bytes > buffer->capacity - buffer->size) {
        size_t capacity = (size_t)gk_max(buffer->size + n_bytes, 2 * (uint64_t)buffer->capacity);
        uint8_t *larger = realloc(buffer->bytes, capacity);
        if (!larger) {
            buffer->status = GK_ERR_MEMORY;
            return;
        }
        buffer->bytes = larger;
        buffer->capacity = capacity;
    }
    memcpy(buffer->bytes + buffer->size, bytes, n_bytes);
    buffer->size += n_bytes;
}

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
