/* These functions find where an encoded metadata value ends. */
#ifndef GK_LIBGGUF_CONTAINER_VALUE_H
#define GK_LIBGGUF_CONTAINER_VALUE_H

#include "libgguf/container/cursor.h"

/* The size of a number or a bool, and the least size of a string or an array. 0 for no type. */
size_t gk_value_min_size(gk_value_type type);

/* Fails for a number that is no type, or for an array that lies inside `depth` others if that is too many. */
gk_status gk_value_check_type(gk_value_type type, unsigned depth, gk_error *err);

/* Moves the cursor past one value, and sets *out to a view of it. An overrun is left for the caller to find. */
gk_status gk_value_take(gk_cursor *cursor, gk_value_type type, gk_value *out, gk_error *err);

#endif
