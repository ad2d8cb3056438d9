#include "libgguf/base/buffer.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdlib.h>
#include <string.h>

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
