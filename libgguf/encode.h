/* Builds the bytes of a header in memory. */
#ifndef GK_LIBGGUF_ENCODE_H
#define GK_LIBGGUF_ENCODE_H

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
void gk_put_u32(gk_buffer *buffer, uint32_t number);
void gk_put_u64(gk_buffer *buffer, uint64_t number);
void gk_put_string(gk_buffer *buffer, const char *data, size_t length);

/* Encodes what gk_writer_set() takes. */
gk_status gk_put_value(gk_buffer *buffer, gk_value_type type, const void *value, gk_error *err);

#endif
