/* llama.cpp multiplies by most matrices through one function, which also applies their ".scale" and any adapter. */
#ifndef GK_LIBGGUF_ARCH_PRODUCTS_H
#define GK_LIBGGUF_ARCH_PRODUCTS_H

#include "libgguf/arch/outline.h"

/* Whether the graph of a model with these keys uses a matrix in some other way, so that it can take neither. */
bool gk_is_used_bare(const gk_outline *outline, const char *name);

#endif
