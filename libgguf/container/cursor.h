/* Reads little-endian fields from bytes in memory. After an overrun every read gives zeros or NULL, so a
 * caller may read a group of fields and then test once. */
#ifndef GK_LIBGGUF_CONTAINER_CURSOR_H
#define GK_LIBGGUF_CONTAINER_CURSOR_H

#include "libgguf/base/checked.h"

#include <ggufkit/gguf.h>

#include <string.h>

typedef struct gk_cursor {
    const uint8_t *bytes;
    size_t size;
    size_t at;
    uint64_t wanted; /* after an overrun, the size that would have avoided it; 0 until then */
} gk_cursor;

/* Whether `count` items of `item_size` bytes are left. If not, that is an overrun. */
static inline bool gk_cursor_has(gk_cursor *cursor, uint64_t count, uint64_t item_size)
{
    if (cursor->wanted)
        return false;
    uint64_t end;
    if (!gk_mul(count, item_size, &end) || !gk_add(cursor->at, end, &end))
        end = UINT64_MAX;
    if (end > cursor->size)
        cursor->wanted = end;
    return end <= cursor->size;
}

static inline const uint8_t *gk_cursor_take(gk_cursor *cursor, uint64_t count, uint64_t item_size)
{
    if (!gk_cursor_has(cursor, count, item_size))
        return NULL;
    const uint8_t *start = cursor->bytes + cursor->at;
    cursor->at += (size_t)(count * item_size);
    return start;
}

/* An unsigned number of up to 8 bytes. The build refuses big-endian machines. */
static inline uint64_t gk_cursor_number(gk_cursor *cursor, size_t n_bytes)
{
    uint64_t number = 0;
    const uint8_t *bytes = gk_cursor_take(cursor, 1, n_bytes);
    if (bytes)
        memcpy(&number, bytes, n_bytes);
    return number;
}

static inline uint32_t gk_cursor_u32(gk_cursor *cursor)
{
    return (uint32_t)gk_cursor_number(cursor, 4);
}

static inline uint64_t gk_cursor_u64(gk_cursor *cursor)
{
    return gk_cursor_number(cursor, 8);
}

/* Reads a string, which is empty after an overrun. */
static inline gk_string gk_cursor_string(gk_cursor *cursor)
{
    uint64_t length = gk_cursor_u64(cursor);
    const uint8_t *data = gk_cursor_take(cursor, length, 1);
    return data ? (gk_string){(const char *)data, (size_t)length} : (gk_string){"", 0};
}

#endif
