/* These functions encode metadata values, and find where an encoded one ends. */
#ifndef GK_LIBGGUF_CONTAINER_VALUE_H
#define GK_LIBGGUF_CONTAINER_VALUE_H

#include "libgguf/base/buffer.h"
#include "libgguf/container/cursor.h"

#include <ggufkit/gguf.h>

/* The size of a number or a bool, and the least size of a string or an array. 0 for no type. */
size_t gk_value_min_size(gk_value_type type);

/* Moves the cursor past one value, and sets *out to a view of it. An overrun is left for the caller to find. */
gk_status gk_value_take(gk_cursor *cursor, gk_value_type type, gk_value *out, gk_error *err);

void gk_put_u32(gk_buffer *buffer, uint32_t number);
void gk_put_u64(gk_buffer *buffer, uint64_t number);
void gk_put_string(gk_buffer *buffer, const char *data, size_t length);

/* Encodes what gk_writer_set() takes. */
gk_status gk_put_value(gk_buffer *buffer, gk_value_type type, const void *value, gk_error *err);

#endif
