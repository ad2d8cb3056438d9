/* What Granite's families share. */
#ifndef GK_LIBGGUF_IMPORT_FAMILIES_GRANITE_H
#define GK_LIBGGUF_IMPORT_FAMILIES_GRANITE_H

#include "libgguf/import/import.h"

extern const gk_tensor_map gk_granite_experts[]; /* with the router and the shared expert */
extern const gk_key_map gk_granite_multipliers[];

#endif
