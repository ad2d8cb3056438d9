/* Bytes that grow in memory. */
#ifndef GK_LIBGGUF_BASE_BUFFER_H
#define GK_LIBGGUF_BASE_BUFFER_H

#include <ggufkit/gguf.h>

/* All zeros is an empty buffer; free() its bytes. After a failure further puts do nothing, so a caller
 * may make many and then call gk_buffer_check() once. */
typedef struct gk_buffer {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
    gk_status status;
} gk_buffer;

/* Fails if memory ran out, or if the buffer would have passed the limit for a header. */
gk_status gk_buffer_check(const gk_buffer *buffer, gk_error *err);

void gk_put_bytes(gk_buffer *buffer, const void *bytes, size_t n_bytes);

#endif
