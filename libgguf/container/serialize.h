/* Builds the bytes of a header in memory. */
#ifndef GK_LIBGGUF_CONTAINER_SERIALIZE_H
#define GK_LIBGGUF_CONTAINER_SERIALIZE_H

#include "libgguf/base/buffer.h"

#include <ggufkit/gguf.h>

void gk_put_u32(gk_buffer *buffer, uint32_t number);
void gk_put_u64(gk_buffer *buffer, uint64_t number);
void gk_put_string(gk_buffer *buffer, const char *data, size_t length);

/* Encodes what gk_writer_set() takes. */
gk_status gk_put_value(gk_buffer *buffer, gk_value_type type, const void *value, gk_error *err);

#endif
