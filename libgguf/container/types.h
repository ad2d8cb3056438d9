/* What the other layers need from the type table, beyond <ggufkit/types.h>. */
#ifndef GK_LIBGGUF_CONTAINER_TYPES_H
#define GK_LIBGGUF_CONTAINER_TYPES_H

#include <ggufkit/types.h>

/* gk_type_id_limit() as a constant, for the length of an array that is indexed by type. */
#define GK_TYPE_ID_LIMIT 44

#endif
