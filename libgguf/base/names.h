/* A hash table from names to indexes. It points to the names, so they must stay where they are. */
#ifndef GK_LIBGGUF_BASE_NAMES_H
#define GK_LIBGGUF_BASE_NAMES_H

#include <ggufkit/base.h>

#include <stddef.h>
#include <stdint.h>

#define GK_NOT_FOUND SIZE_MAX

/* All zeros is an empty table. */
typedef struct gk_names {
    struct gk_name_slot *slots;
    size_t capacity; /* a power of two, at least twice the count */
    size_t count;
} gk_names;

size_t gk_names_find(const gk_names *names, const char *name, size_t length);

/* Adds a name, or gives it another index, which may be GK_NOT_FOUND. The latter cannot fail. */
gk_status gk_names_put(gk_names *names, const char *name, size_t length, size_t index, gk_error *err);

void gk_names_free(gk_names *names);

#endif
