/* What the other layers need from the type table, beyond <ggufkit/types.h>. */
#ifndef GK_LIBGGUF_CONTAINER_TYPES_H
#define GK_LIBGGUF_CONTAINER_TYPES_H

#include <ggufkit/types.h>

#include <stdbool.h>

/* Every known id is below this. Some below it are unknown. */
#define GK_TYPE_ID_LIMIT 44
GK_API gk_type gk_type_id_limit(void);

/* Takes any letter case. Returns false if no type has the name. */
GK_API bool gk_type_from_name(const char *name, gk_type *out);

/* The size of `n_weights` weights. Returns false for an unknown type, a count that is no multiple of the
 * block, or a size past 64 bits. */
GK_API bool gk_type_size(gk_type type, uint64_t n_weights, uint64_t *n_bytes);

/* True for a known type with more than one weight in a block. */
GK_API bool gk_type_is_quantized(gk_type type);

#endif
